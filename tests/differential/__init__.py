"""Differential testing: simplify seeded random graphs and compare them with their originals in onnxruntime.

    PYTHONPATH=tests python -m differential --graphs 100000 --jobs 2 --all-rules
    PYTHONPATH=tests python -m differential --replay 1234

`generate` turns a seed into a model and its feeds, by composing the `motifs`. `check` holds the simplifier to its
contract on one such case, `shrink` cuts a failing case down, and `campaign` does all this for many seeds, in
`worker` processes that may die. A new rewrite needs a motif that writes its pattern and its near misses.
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
