"""Checks many seeds, and says what was found."""

import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import onnx

from .check import Failure, Outcome, check, check_seed, rules, simplified_text
from .compare import brief
from .generate import Case, generate
from .graphs import operators
from .shrink import shrink
from .worker import Died, Stage, Worker

PROGRESS_SECONDS = 10
# These need options that only a lossy campaign gives, if any, or a rare pattern under one of the targets.
ASKED_FOR = (
    "cache-in-place",
    "pack-projections",
    "select-early",
    "expand-residual",
    "residual-sum",
    "rotate-stream",
    "whiten-head",
    "convert-floats",
    "convert-interface",
    "quantize-weights",
)


@dataclass
class Finding:
    """A failure on a shrunk case."""

    case: Case
    failure: Failure
    result: str

    def __str__(self):
        failure = self.failure
        mode = ", ".join(f"{option}={value}" for option, value in failure.mode.items()) or "default"
        lines = [f"--- seed {self.case.seed}, {mode}: {failure.kind}", onnx.printer.to_text(self.case.model)]
        for feed in self.case.feeds.values():
            lines += [f"feed {name} = {brief(array)}" for name, array in feed.items()]
        return "\n".join([*lines, self.result, failure.detail, ""])


def _survive(worker, function, *arguments):
    """The outcome of a check, also where it kills the worker."""
    try:
        return worker.call(function, *arguments)
    except Died as death:
        if death.stage == Stage.HARNESS:
            raise
        if death.stage == Stage.ORIGINAL:
            return Outcome(discarded=Counter(["the original kills onnxruntime (whole graphs)"]))
        return Outcome(Failure(str(death), "The mode is unknown."))


class Campaign:
    def __init__(self, simplifier="fastsim", is_lossy=False):
        self.simplifier, self.is_lossy = simplifier, is_lossy
        self.graphs = self.graphs_run = self.feeds_run = self.seconds = 0
        self.discarded, self.fired = Counter(), Counter()
        self.failures = defaultdict(dict)  # by kind, then by seed
        self._lock = threading.Lock()

    def run(self, seeds, jobs=1, seconds=None, progress=None):
        seeds, stop = iter(seeds), threading.Event()
        self._start = self._last_progress = time.monotonic()

        def work():
            with Worker() as worker:
                while not stop.is_set() and (seed := next(seeds, None)) is not None:
                    try:
                        outcome = _survive(worker, check_seed, self.simplifier, seed, self.is_lossy)
                    except Exception as error:
                        stop.set()
                        raise RuntimeError(f"could not check seed {seed}") from error
                    with self._lock:
                        self._record(seed, outcome, progress)
                    if seconds and self.seconds > seconds:
                        stop.set()

        with ThreadPoolExecutor(jobs) as threads:
            try:
                for future in [threads.submit(work) for _ in range(jobs)]:
                    future.result()
            finally:
                stop.set()
        return self

    def _record(self, seed, outcome, progress):
        self.graphs += 1
        self.graphs_run += outcome.feeds > 0
        self.feeds_run += outcome.feeds
        self.discarded += outcome.discarded
        self.fired += outcome.fired
        if outcome.failure:
            self.failures[outcome.failure.kind][seed] = outcome.failure
        now = time.monotonic()
        self.seconds = now - self._start
        if progress and now - self._last_progress > PROGRESS_SECONDS:
            self._last_progress = now
            progress(self.headline())

    def findings(self, per_kind=3):
        """Shrinks the first few failures of each kind. Those that come down to the same operators are one."""
        with Worker() as worker:

            def examine(case):
                return _survive(worker, check, self.simplifier, case).failure

            for failures in self.failures.values():
                seen = set()
                for seed in sorted(failures)[:per_kind]:
                    case, failure = shrink(generate(seed, self.is_lossy), failures[seed], examine, worker)
                    if (signature := frozenset(operators(case.model))) not in seen:
                        seen.add(signature)
                        yield Finding(case, failure, self._result(worker, case, failure))

    def _result(self, worker, case, failure):
        try:
            return "simplified " + worker.call(simplified_text, self.simplifier, case, failure.mode)
        except (Died, RuntimeError):
            return "There is no result."

    def silent_rules(self):
        return [name for name in rules(self.simplifier) if not self.fired[name] and name not in ASKED_FOR]

    def headline(self):
        failed = sum(map(len, self.failures.values()))
        return (
            f"{self.graphs} graphs in {self.seconds:.0f} s: {self.graphs_run} ran, on {self.feeds_run} feeds; "
            f"{failed} failed, in {len(self.failures)} ways"
        )

    def summary(self):
        sections = {
            "Times that each rule fired": self.fired.most_common(),
            "Rules that never fired": [(name, 0) for name in self.silent_rules()],
            "Feeds discarded": self.discarded.most_common(),
            "Failures": [
                (f"{kind} (seeds {', '.join(map(str, sorted(seeds)[:8]))})", len(seeds))
                for kind, seeds in self.failures.items()
            ],
        }
        lines = []
        for title, rows in sections.items():
            if rows:
                lines += [title, *(f"{count:9}  {name}" for name, count in rows)]
        return "\n".join([*lines, self.headline()])
