"""Timing whole processes. A child inherits its parent's peak memory, so the parent must stay small."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

FASTSIM = str(Path(sys.executable).with_name("fastsim"))
# A process is stopped once it holds this share of the memory that was available when it started. The rest is a margin:
# a peer allocates gigabytes at a time, and the watcher may not get to run once memory is short.
MEMORY_SHARE = 0.5
OUT_OF_MEMORY, OUT_OF_TIME = "stopped: out of memory", "stopped: out of time"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    problem: str = ""


class Figures(NamedTuple):
    """Medians over several runs."""

    seconds: float
    fastest: float
    slowest: float
    cpu_seconds: float
    megabytes: float
    runs: int
    problem: str


def measure(command: Sequence[str | Path], timeout: float = float("inf")) -> Run:
    # So that an earlier run's write-back does not fall on this one.
    os.sync()
    done, problems = threading.Event(), list[str]()
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    threading.Thread(target=_watch, args=(child.pid, start + timeout, done, problems), daemon=True).start()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    done.set()
    child.returncode = os.waitstatus_to_exitcode(status)
    problem = problems[0] if problems else "failed" if child.returncode else ""
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6, problem)


def _watch(pid: int, deadline: float, done: threading.Event, problems: list[str]) -> None:
    allowance = MEMORY_SHARE * psutil.virtual_memory().available
    with suppress(psutil.NoSuchProcess):
        while not done.wait(0.1):
            process = psutil.Process(pid)
            is_too_large = process.memory_info().rss > allowance
            if is_too_large or time.perf_counter() > deadline:
                problems.append(OUT_OF_MEMORY if is_too_large else OUT_OF_TIME)
                process.kill()


def summarize(runs: Sequence[Run]) -> Figures:
    seconds = [run.seconds for run in runs]
    cpu_seconds = statistics.median(run.cpu_seconds for run in runs)
    megabytes = statistics.median(run.megabytes for run in runs)
    problem = max(run.problem for run in runs)
    return Figures(statistics.median(seconds), min(seconds), max(seconds), cpu_seconds, megabytes, len(runs), problem)
