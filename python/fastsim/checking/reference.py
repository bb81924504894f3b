"""The original's outputs, and the verdict on a candidate."""

import math
from contextlib import closing
from typing import cast

from fastsim.checking import drift
from fastsim.checking.comparison import EXACT, Gap, Tolerance, compare, least_rtol, widest
from fastsim.checking.given import read_given
from fastsim.checking.search import Search, Trial
from fastsim.checking.session import LoadError, RunError, Subject, Values
from fastsim.checking.signature import UnfeedableError
from fastsim.checking.sizes import PROMPT
from fastsim.checking.stages import Runner
from fastsim.files import walks
from fastsim.options import Request
from fastsim.report import Check, Difference, Drift

_REDRAWS = 12
"""Enough that a single random bit is unlikely to pass for a constant."""


class Reference:
    """Inputs on which the original runs, and its outputs. Any number of candidates can be compared with it."""

    def __init__(self, original: Subject, request: Request) -> None:
        """Runs the original. Raises OptionError if the given inputs do not fit it."""
        self._libraries = request.custom_libraries
        self._trials: list[Trial] = []
        self._lifelike = 0
        """So many of the last trials give the figures of the drift. With 0, all do."""
        try:
            with closing(Runner(original, self._libraries)) as runner:
                self._tolerance = Tolerance(request.check_rtol, request.check_atol, least_rtol(runner.model))
                given = read_given(runner.model.graph, request.check_inputs, request.check_shapes or {}, "check")
                search = Search(runner, given, may_be_empty=not request.nonempty_dims)
                self._trials = search.find(request.check_runs)
                if self._trials and request.is_lossy:
                    lifelike = search.sample(PROMPT)
                    self._trials, self._lifelike = self._trials + lifelike, len(lifelike)
                self._obstacle = _randomness(runner, self._trials) if self._trials else search.obstacle
        except UnfeedableError as error:
            self._obstacle = str(error)
        except LoadError as error:
            self._obstacle = f"the original does not load in onnxruntime: {error}"
        except OSError as error:
            self._obstacle = _file_trouble(error)

    def compare(self, candidate: Subject, *, is_external: bool = False) -> Check:
        """Runs `candidate` on the same inputs, as if saved with a data file or without. Not to load or run fails."""
        if self._obstacle:
            return Check("unchecked", self._obstacle)
        passed = Check("passed", runs=tuple(trial.label for trial in self._trials))
        if isinstance(outcomes := self._run(candidate, passed, is_external, is_lossy=False), Check):
            return outcomes
        gaps: dict[str, list[Gap]] = {name: [] for name in self._trials[0].outputs}
        faults = []
        for trial, outcome in zip(self._trials, outcomes, strict=True):
            for name in gaps:
                gap = self._gap(name, trial, outcome)
                gaps[name].append(gap)
                if gap.fault:
                    faults.append(f"output '{name}' {gap.fault} ({trial.label})")
        worst = {name: widest(found) for name, found in gaps.items()}
        differences = tuple(Difference(name, gap.largest, not gap.fault) for name, gap in worst.items())
        return _judged(passed._replace(differences=differences), next(iter(faults), ""))

    def measure(self, candidate: Subject, passed: Check, *, is_external: bool = False) -> Check:
        """Adds the drift of a lossy `candidate` to the check that its lossless steps have `passed`."""
        if isinstance(outcomes := self._run(candidate, passed, is_external, is_lossy=True), Check):
            return outcomes
        runs = list(zip((trial.outputs for trial in self._trials), outcomes, strict=True))
        found = [self._drift(name, [(old[name], new[name]) for old, new in runs]) for name in runs[0][0]]
        reason = next((f"output '{it.output}' {fault}" for it, fault in found if fault), "")
        return _judged(passed._replace(drifts=tuple(it for it, _ in found)), reason)

    def _run(self, candidate: Subject, passed: Check, is_external: bool, *, is_lossy: bool) -> list[Values] | Check:
        """The outputs for each trial, or the verdict if there are none."""
        feeds = [trial.feed for trial in self._trials]
        try:
            with closing(Runner(candidate, self._libraries, is_external)) as runner:
                if is_lossy:
                    drift.round_every_half(runner.model.graph)
                    feeds = [drift.retyped(feed, runner.model.graph) for feed in feeds]
                outcomes = runner.run(feeds)
        except LoadError as error:
            return _judged(passed, f"the result does not load: {error}")
        except OSError as error:
            return Check("unchecked", _file_trouble(error))
        for trial, outcome in zip(self._trials, outcomes, strict=True):
            if isinstance(outcome, RunError):
                return _judged(passed, f"the result does not run ({trial.label}): {outcome}")
        return cast("list[Values]", outcomes)

    def _drift(self, name: str, runs: list[tuple[object, object]]) -> tuple[Drift, str]:
        is_bounded = self._tolerance.rtol is not None or self._tolerance.atol is not None
        overall, fault = drift.measure(name, runs, self._tolerance if is_bounded else None)
        return (overall, fault) if fault or not self._lifelike else drift.measure(name, runs[-self._lifelike :], None)

    def _gap(self, name: str, trial: Trial, outputs: Values) -> Gap:
        if name not in outputs:
            return Gap(math.inf, "is missing")
        return compare(trial.outputs[name], outputs[name], self._tolerance)


def _judged(passed: Check, fault: str) -> Check:
    return passed._replace(status="failed", reason=fault) if fault else passed


def _randomness(runner: Runner, trials: list[Trial]) -> str:
    """Says so if the outputs are random. A random operator alone is no proof: its noise may be scaled by 0."""
    operators = sorted({node.op_type for node in walks.model_nodes(runner.model) if walks.may_be_random(node)})
    if not operators:
        return ""
    again = trials * math.ceil(_REDRAWS / len(trials))
    # The first trial alone unmasks most random models, at a fraction of the cost.
    for batch in (again[:1], again[1:]):
        for trial, outcome in zip(batch, runner.run([trial.feed for trial in batch]), strict=True):
            if isinstance(outcome, RunError) or compare(trial.outputs, outcome, EXACT).fault:
                return f"the original is random ({', '.join(operators)})"
    return ""


def _file_trouble(error: OSError) -> str:
    return f"the weights could not be copied to a temporary folder: {error}"
