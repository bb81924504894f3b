"""The original's outputs, and the verdict on a candidate."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, TypeVar, cast

from fastsim.checking import caches, drift, generation, noise, remarks
from fastsim.checking.comparison import EXACT, Gap, Tolerance, compare, least_rtol, widest
from fastsim.checking.given import read_given
from fastsim.checking.search import Search, Trial
from fastsim.checking.session import LoadError, Mode, Outcome, RunError, Subject, Values
from fastsim.checking.signature import UnfeedableError
from fastsim.checking.sizes import PROMPT, Plan
from fastsim.checking.stages import Runner
from fastsim.files import walks
from fastsim.options import Request
from fastsim.report import Check, Difference, Drift, is_cache
from fastsim.runtime.isolated import IsolationError

_Run = TypeVar("_Run")

_REDRAWS = 12
"""Enough that a single random bit is unlikely to pass for a constant."""
_ONLY_BY_DEFAULT = "only in a default session of onnxruntime, "


class Reference:
    """Inputs on which the original runs, and its outputs. Any number of candidates can be compared with it."""

    def __init__(self, original: Subject, request: Request) -> None:
        """Runs the original. Raises OptionError if the given inputs do not fit it."""
        self.trials: list[Trial] = []
        self._original = original
        self._request = request
        self._is_for_onnxruntime = (request.target or "onnxruntime").startswith("onnxruntime")
        self._generates = request.target == "onnxruntime-genai"
        self._is_bounded = request.check_rtol is not None or request.check_atol is not None
        self._is_generated = True
        self._lifelike = 0
        """So many of the last trials give the figures of the drift. With 0, all do."""
        self._noisy_caches: set[int] = set()
        """The trials whose cache we made up."""
        self._clipped: set[int] = set()
        """Those of them that a cache of 8 bits cannot hold. They only have to run."""
        self._noise: dict[int, list[Values]] = {}
        """What the original makes of a trial under other last bits. Measured only where a candidate needs it."""
        try:
            with closing(Runner(original, request.custom_libraries)) as runner:
                operators = {node.op_type for node in walks.model_nodes(runner.model)}
                self._tolerance = Tolerance(request.check_rtol, request.check_atol, least_rtol(runner.model, operators))
                self._optimized_tolerance = self._tolerance.optimized(operators)
                given = read_given(runner.model.graph, request.check_inputs, request.check_shapes or {}, "check")
                search = Search(runner, given, not request.nonempty_dims, self._generates)
                self.trials = search.find(request.check_runs)
                made_up = list(filter(is_cache, search.noisy))
                noisy = [any(trial.feed[name].size for name in made_up) for trial in self.trials]
                if request.last_token or (request.target or "").startswith("onnxruntime-"):
                    steps = list(generation.steps(runner, self.trials))
                    self.trials, noisy = self.trials + steps, noisy + [all(noisy)] * len(steps)
                self._noisy_caches = {index for index, is_noisy in enumerate(noisy) if is_noisy}
                self._obstacle = _randomness(runner, self.trials) if self.trials else search.obstacle
                if request.is_lossy and not self._obstacle:
                    # Where one token of each is scored, it takes many prompts to measure anything.
                    plan = PROMPT._replace(batch=32, length=16) if self._generates or request.last_token else PROMPT
                    lifelike = _lifelike(runner, search, self.trials, plan)
                    self.trials, self._lifelike = self.trials + lifelike, len(lifelike)
                    has_noise = any(self.trials[-1].feed[name].size for name in search.noisy)
                    self._is_generated = has_noise or not given.arrays
        except UnfeedableError as error:
            self._obstacle = str(error)
        except LoadError as error:
            self._obstacle = f"the original does not load in onnxruntime: {error}"
        except OSError as error:
            self._obstacle = _trouble(error)

    def compare(self, candidate: Subject, *, is_external: bool = False, as_users: bool = True) -> Check:
        """Runs `candidate` on the same inputs, as if saved with a data file or without. Not to load or run fails.

        With `as_users`, a candidate that is meant for onnxruntime also runs in a default session.
        """
        if self._obstacle:
            return Check("unchecked", self._obstacle)
        check = Check("passed", runs=tuple(trial.label for trial in self.trials))
        modes = list(Mode) if as_users and self._is_for_onnxruntime else [Mode.PLAIN]
        try:
            with closing(Runner(candidate, self._request.custom_libraries, is_external)) as runner:
                plain, *optimized = map(self._comparable, runner.run_each([it.feed for it in self.trials], modes))
            check = self._compare_plain(check, plain)
            return self._compare_optimized(check, *optimized) if optimized and check.status == "passed" else check
        except LoadError as error:
            return _judged(check, f"the result does not load: {error}")
        except (OSError, IsolationError) as error:
            return Check("unchecked", _trouble(error))

    def measure(self, candidate: Subject, passed: Check, *, is_external: bool = False) -> Check:
        """Adds the drift of a lossy `candidate` to the check that its lossless steps have `passed`."""
        try:
            plain, *optimized = map(self._comparable, self._run_lossy(candidate, is_external))
            if fault := self._failure_to_run(plain):
                return _judged(passed, fault)
            check = self._with_drifts(passed, plain, [trial.outputs for trial in self.trials])
            if optimized and check.status == "passed":
                check = self._measure_optimized(check, plain, *optimized)
        except LoadError as error:
            return _judged(passed, f"the result does not load: {error}")
        except (OSError, IsolationError) as error:
            return Check("unchecked", _trouble(error))
        if check.status != "passed" or check.caveat or self._is_bounded:
            return check
        return check._replace(caveat=remarks.on_large_drift(check.drifts, self._request, self._is_generated))

    def _comparable(self, outcomes: list[Outcome]) -> list[Outcome]:
        return list(map(generation.without_padding, self.trials, outcomes)) if self._generates else outcomes

    def _failure_to_run(self, outcomes: list[Outcome]) -> str:
        failures = ((trial, it) for trial, it in zip(self.trials, outcomes, strict=True) if isinstance(it, RunError))
        return next((f"the result does not run ({trial.label}): {error}" for trial, error in failures), "")

    # Lossless candidates

    def _compare_plain(self, check: Check, outcomes: list[Outcome]) -> Check:
        if fault := self._failure_to_run(outcomes):
            return _judged(check, fault)
        outputs = cast("list[Values]", outcomes)
        gaps = [self._gaps(index, it, self._tolerance) for index, it in enumerate(outputs)]
        if not self._is_bounded:
            for index in self._measure_noise(gaps):
                gaps[index] = self._gaps(index, outputs[index], self._tolerance, self._noise[index])
        worst = {name: widest([run[name] for run in gaps]) for name in gaps[0]}
        differences = tuple(Difference(name, gap.largest, not gap.fault) for name, gap in worst.items())
        check = check._replace(differences=differences, notes=remarks.on_noise(worst))
        if fault := next(self._faults(gaps), ""):
            return _judged(check, fault)
        if drowned := next((name for name in worst if all(run[name].is_drowned for run in gaps)), None):
            moved = f"a change in the last bits moves the original's own '{drowned}' by {worst[drowned].noise:.3g}"
            return check._replace(status="unchecked", reason=f"{moved}, which would hide any fault")
        return check

    def _compare_optimized(self, check: Check, outcomes: list[Outcome]) -> Check:
        """The result answers only for what the optimiser does not do to the original as well."""
        outcomes, check = self._excuse_failures(outcomes, [trial.outputs for trial in self.trials], check)
        if fault := self._failure_to_run(outcomes):
            return _judged(check, _ONLY_BY_DEFAULT + fault)
        outputs, tolerance = cast("list[Values]", outcomes), self._optimized_tolerance
        gaps = [self._gaps(index, it, tolerance) for index, it in enumerate(outputs)]
        self._measure_noise(gaps)
        for index, run in enumerate(gaps):
            if not any(gap.fault for gap in run.values()):
                continue
            own = self._optimized_outputs[index]
            run |= self._gaps(index, outputs[index], tolerance, [*self._noise.get(index, ()), own])
            for name in [name for name, gap in run.items() if gap.fault]:
                if not compare(own[name], outputs[index][name], tolerance).fault:
                    run[name] = Gap()
        fault = next(self._faults(gaps), "")
        return _judged(check, fault and _ONLY_BY_DEFAULT + fault)

    def _gaps(self, index: int, outputs: Values, tolerance: Tolerance, moved: Sequence[Values] = ()) -> dict[str, Gap]:
        def gap(name: str, expected: Any) -> Gap:
            if name not in outputs:
                return Gap(math.inf, "is missing")
            return compare(expected, outputs[name], tolerance, [it[name] for it in moved])

        return {name: gap(name, expected) for name, expected in self.trials[index].outputs.items()}

    def _faults(self, gaps: list[dict[str, Gap]]) -> Iterator[str]:
        for trial, run in zip(self.trials, gaps, strict=True):
            yield from (f"output '{name}' {gap.fault} ({trial.label})" for name, gap in run.items() if gap.fault)

    def _measure_noise(self, gaps: list[dict[str, Gap]]) -> list[int]:
        """Does so for the trials with a difference that rounding might explain, and returns those."""
        doubtful = [i for i, run in enumerate(gaps) if any(it.fault and it.largest < math.inf for it in run.values())]
        if fresh := [index for index in doubtful if index not in self._noise]:
            with closing(Runner(noise.NudgedWeights(self._original), self._request.custom_libraries)) as runner:
                self._noise |= zip(fresh, noise.sample(runner, [self.trials[index] for index in fresh]), strict=True)
        return doubtful

    # The original in a default session, which is run only if a candidate goes wrong in one

    @cached_property
    def _optimized(self) -> list[Outcome]:
        with closing(Runner(self._original, self._request.custom_libraries)) as runner:
            return runner.run([trial.feed for trial in self.trials], Mode.DEFAULT)

    @property
    def _optimized_outputs(self) -> list[Values]:
        pairs = zip(self.trials, self._optimized, strict=True)
        return [trial.outputs if isinstance(own, RunError) else own for trial, own in pairs]

    def _excuse_failures(
        self, outcomes: list[Outcome], stand_ins: Sequence[Outcome], check: Check
    ) -> tuple[list[Outcome], Check]:
        """Takes the stand-in for each trial on which the original does not run in a default session either."""
        excused = {
            index: outcome
            for index, outcome in enumerate(outcomes)
            if isinstance(outcome, RunError) and isinstance(self._optimized[index], RunError)
        }
        caveat = next((remarks.on_shared_failure(self.trials[index], error) for index, error in excused.items()), "")
        outcomes = [stand_ins[index] if index in excused else outcome for index, outcome in enumerate(outcomes)]
        return outcomes, check._replace(caveat=caveat, default_session=len(excused) < len(outcomes))

    # Lossy candidates

    def _run_lossy(self, candidate: Subject, is_external: bool) -> list[list[Outcome]]:
        """The outcomes with each float16 result rounded, and then those of the model as it is, in a default session."""
        libraries, modes = self._request.custom_libraries, list(Mode) if self._is_for_onnxruntime else [Mode.PLAIN]
        with closing(Runner(candidate, libraries, is_external)) as runner:
            scales = caches.Scales(runner.model.graph, candidate, self.trials[0].feed)
            clipped = {index for index in self._noisy_caches if scales.clips(self.trials[index].feed)}
            self._clipped = clipped if len(clipped) < len(self.trials) else set()
            feeds = [drift.retyped(scales.quantize(trial.feed), runner.model.graph) for trial in self.trials]
            groups = runner.run_each(feeds, modes[:1] if drift.round_every_half(runner.model.graph) else modes)
        if rest := modes[len(groups) :]:
            with closing(Runner(candidate, libraries, is_external)) as runner:
                groups += runner.run_each(feeds, rest)
        return [list(map(scales.restore, outcomes)) for outcomes in groups]

    def _measure_optimized(self, plain_check: Check, plain: list[Outcome], outcomes: list[Outcome]) -> Check:
        outcomes, passed = self._excuse_failures(outcomes, plain, plain_check)
        if fault := self._failure_to_run(outcomes):
            return _judged(passed, _ONLY_BY_DEFAULT + fault)
        check = self._with_drifts(passed, outcomes, [trial.outputs for trial in self.trials])
        if check.status == "failed":
            check = self._with_drifts(passed, outcomes, self._optimized_outputs)
        pairs = zip(check.drifts, plain_check.drifts, strict=True)
        check = check._replace(drifts=tuple(it._replace(unoptimized=off.relative) for it, off in pairs))
        if check.status == "failed":
            return _judged(check, _ONLY_BY_DEFAULT + check.reason)
        runs = zip(self.trials, cast("list[Values]", plain), cast("list[Values]", outcomes), strict=True)
        notes = (*check.notes, *remarks.on_hidden_drift(check.drifts))
        return check._replace(caveat=check.caveat or remarks.on_optimizer_drift(self._measurable(runs)), notes=notes)

    def _with_drifts(self, passed: Check, outcomes: list[Outcome], expected: list[Values]) -> Check:
        runs = self._measurable(zip(expected, cast("list[Values]", outcomes), strict=True))
        found = [self._drift(name, [(old[name], new[name]) for old, new in runs]) for name in expected[0]]
        reason = next((f"output '{it.output}' {fault}" for it, fault in found if fault), "")
        return _judged(passed._replace(drifts=tuple(it for it, _ in found)), reason)

    def _measurable(self, runs: Iterable[_Run]) -> list[_Run]:
        return [run for index, run in enumerate(runs) if index not in self._clipped]

    def _drift(self, name: str, runs: list[tuple[object, object]]) -> tuple[Drift, str]:
        overall, fault = drift.measure(name, runs, self._tolerance if self._is_bounded else None)
        return (overall, fault) if fault or not self._lifelike else drift.measure(name, runs[-self._lifelike :], None)


def _judged(passed: Check, fault: str) -> Check:
    return passed._replace(status="failed", reason=fault, caveat="") if fault else passed


def _lifelike(runner: Runner, search: Search, tried: list[Trial], plan: Plan) -> list[Trial]:
    """New trials that are nearer to real use than those `tried`, if there are any."""
    if sampled := search.sample(plan):
        return [noise.steadied(runner, trial, search.noisy) for trial in sampled]
    if (first := noise.steadied(runner, tried[0], search.noisy)) is tried[0]:
        return []
    return [first, *(noise.steadied(runner, trial, search.noisy) for trial in tried[1:])]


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


def _trouble(error: OSError | IsolationError) -> str:
    if isinstance(error, IsolationError):
        return f"a default session of onnxruntime could not be run: {error}"
    return f"the weights could not be copied to a temporary folder: {error}"
