"""Importers conflict with one another, so they live in environments of their own, under `build/importers`."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

HOME = Path(__file__).parents[2] / "build" / "importers"
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}


class Environment(NamedTuple):
    name: str
    packages: str
    is_bare: bool = True
    """Installed without their dependencies, which are PyTorch and telemetry clients."""
    python: str = sys.executable


QUICK = Environment(
    "quick", "numpy opencv-python-headless==5.1.0.95 mnn==3.6.1 tract==0.23.9 pnnx ncnn openvino==2026.5.*"
)
OLD_OPENCV = Environment("opencv4", "numpy opencv-python-headless==4.13.0.92")
ENVIRONMENTS = {
    "opencv4": OLD_OPENCV,
    **dict.fromkeys(["opencv5", "mnn", "tract", "ncnn", "openvino"], QUICK),
    "litert": Environment("litert", "onnx2tf==2.6.9", False, os.environ.get("PYTHON312", "python3.12")),
    "tvm": Environment("tvm", "onnx apache-tvm==0.27.0.post1", False),
}


def target_of(importer: str) -> str:
    return importer.rstrip("45")


@cache
def python_of(environment: Environment) -> Path:
    folder = HOME / environment.name
    stamp, python = folder / "packages.txt", folder / "bin" / "python"
    if not stamp.exists() or stamp.read_text() != environment.packages:
        subprocess.run([environment.python, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        install = ["install", "--quiet", "--no-compile", *["--no-deps"] * environment.is_bare]
        pip = [sys.executable, "-m", "pip", "--python", str(python)]
        subprocess.run([*pip, *install, *environment.packages.split()], check=True)
        stamp.write_text(environment.packages)
    return python


def verdicts(importer: str, models: Sequence[Path]) -> list[str]:
    """For each model "ok", or what went wrong."""
    worker = [python_of(ENVIRONMENTS[importer]), Path("-I"), Path(__file__).with_name("worker.py")]
    run = subprocess.run([*worker, importer, *models], stdout=subprocess.PIPE, check=True, env=os.environ | QUIET)
    found = dict(item for line in run.stdout.splitlines() if line[:1] == b"{" for item in json.loads(line).items())
    return [found[str(model)] for model in models]
