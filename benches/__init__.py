"""Benchmarks. `docs/performance.md` has the method and the current figures."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
