"""Timing a few commands side by side, for the benchmarks that state a ratio."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeAlias

from benches.measure import FASTSIM, Figures, Run, measure, summarize
from fastsim import _core

# Given an empty folder for what it writes. To have only a part of it timed, it writes the file `seconds` there.
Command: TypeAlias = Callable[[Path], Sequence[str | Path]]

FOLDER = Path("build", "bench")


def generated(path: Path, module: str, *arguments: object) -> Path:
    """A model that is made once, and in another process, because every child inherits the peak memory of this one."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", module, *map(str, arguments), path], check=True)
    return path


def decoder(size: str) -> Path:
    return generated(FOLDER / size / "model.onnx", "benches.decoder", size)


def name_of(model: Path) -> str:
    return model.resolve().parent.name if model.name == "model.onnx" else model.name


def _locations(model: Path) -> list[bytes]:
    with model.open("rb") as file:
        return _core.data_locations(file.fileno())


def data_files(model: Path) -> list[Path]:
    with ProcessPoolExecutor(1) as pool:
        return [model.parent / os.fsdecode(name) for name in pool.submit(_locations, model).result()]


def fastsim(model: Path, *options: str) -> Command:
    return lambda folder: [FASTSIM, model, folder / "out.onnx", *options]


def cp(model: Path) -> Command:
    files = data_files(model) or [model]
    return lambda folder: ["cp", *files, folder]


def race(commands: Mapping[str, Command], runs: int, beside: Path) -> dict[str, Figures]:
    """The commands take turns, in an order that rotates. The first also runs once untimed, to fill the page cache."""

    def once(name: str) -> Run:
        with tempfile.TemporaryDirectory(dir=beside.parent) as folder:
            run, own = measure(commands[name](Path(folder))), Path(folder, "seconds")
            return run._replace(seconds=float(own.read_text())) if own.exists() else run

    names = list(commands)
    once(names[0])
    done: dict[str, list[Run]] = {name: [] for name in names}
    for turn in range(runs):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            done[name].append(once(name))
    return {name: summarize(its) for name, its in done.items()}


def show(title: str, figures: Mapping[str, Figures]) -> None:
    """Each command against the first."""
    base_name, base = next(iter(figures.items()))
    print(f"\n{title}\n  {'':40}{'seconds':>9}{'range':>17}{'CPU s':>8}{'peak MB':>9}  time against {base_name}")
    for name, it in figures.items():
        spread, ratio = f"{it.fastest:.2f} to {it.slowest:.2f}", it.problem or f"{it.seconds / base.seconds:.2f}"
        print(f"  {name:40}{it.seconds:9.2f}{spread:>17}{it.cpu_seconds:8.2f}{it.megabytes:9.0f}  {ratio}", flush=True)


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--runs", type=int, default=5)
    return result
