"""Finds inputs on which the original runs, by trying them.

Each goal is a series of attempts, of which the first that works is kept. All goals advance together,
so that a model that accepts the first attempts has its weights read once.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastsim.checking.comparison import has_nan, is_telling
from fastsim.checking.data import Masking, Style, generate
from fastsim.checking.given import Given
from fastsim.checking.session import RunError, Values
from fastsim.checking.signature import Dim, Role, read_inputs, total_stride
from fastsim.checking.sizes import FIRST_STEP, ON_A_CACHE, PLANS, Layout, Plan, Sizer
from fastsim.checking.stages import Runner
from fastsim.files import walks

_MIN_RUNS = 2
_SEEDS_PER_RUN = 3
_NEAR_RETREATS = 3
"""A plan itself, then with one token, then with one sequence."""
_STAGED_WIDTH = 8
"""How many attempts a goal may make in one pass over the weights of a large model."""


class _Attempt(NamedTuple):
    layout: Layout
    switches: dict[str, bool]
    style: Style
    masking: Masking = Masking.HOLE
    repeat: int = 0
    """Tells apart attempts that differ only in their data."""

    def key(self) -> object:
        return tuple(self.layout.shapes.values()), tuple(self.switches.values()), self.style, self.masking, self.repeat

    def label(self) -> str:
        sizes = {dim.name: size for dim, size in self.layout.sizes.items()}
        settings = {**sizes, **self.switches, **({"masks": self.masking.value} if self.masking.value else {})}
        return ", ".join(f"{name}={value}" for name, value in settings.items()) or "fixed sizes"


class Trial(NamedTuple):
    """Inputs on which the original runs, and what it makes of them."""

    label: str
    feed: Values
    outputs: Values


class Search:
    """One search for trials."""

    def __init__(self, runner: Runner, given: Given, may_be_empty: bool, generates: bool = False) -> None:
        """With `generates`, only such inputs are tried as a generator gives."""
        self._generates = generates
        self.obstacle = ""
        """Why attempts were of no use."""
        self._runner = runner
        self._given = given
        inputs = read_inputs(runner.model.graph, given.shapes)
        self._open = [spec for spec in inputs if spec.name not in given.arrays]
        self.noisy = [it.name for it in self._open if it.dtype.kind == "f" and not (it.is_mask or it.is_sequence)]
        """The inputs that get noise."""
        has_image = any(isinstance(dim, Dim) and dim.role == Role.SPACE for it in inputs for dim in it.dims)
        self._sizer = Sizer(inputs, given.shapes, total_stride(runner.model.graph) if has_image else 1)
        self._tries_empty_cache = may_be_empty and any(dim.role == Role.CACHE for dim in self._sizer.free)
        self._maskings = self._harder_maskings()
        self._worked: dict[object, bool] = {}
        self._found: list[tuple[_Attempt, Trial]] = []

    def find(self, runs: int) -> list[Trial]:
        """At least `runs` trials where the model allows; none if it gives nothing to compare. Raises LoadError."""
        settings = self._switch_settings()
        usual = [self._from_plan(plan, switches) for switches in settings for plan in PLANS]
        self._pursue([*usual, *(goal for switches in settings for goal in self._attention_goals(switches))])
        if self._found and self._open:
            untried = [it for it in self._maskings if all(attempt.masking is not it for attempt, _ in self._found)]
            self._pursue([self._found[0][0]._replace(masking=masking)] for masking in untried)
            self._vary_dims()
            if any(has_nan(trial.outputs) for _, trial in self._found):  # a Log or Sqrt of negative data, say
                self._pursue([[self._found[0][0]._replace(style=Style.POSITIVE)]])
            self._pursue(self._reseeded(index) for index in range(len(self._found), max(runs, _MIN_RUNS)))
        return [trial for _, trial in self._found]

    def sample(self, plan: Plan) -> list[Trial]:
        """A new trial for each setting of the switches, as near to `plan` as the model allows. Raises LoadError."""
        known = len(self._found)
        self._pursue(self._from_plan(plan, switches) for switches in self._switch_settings())
        return [trial for _, trial in self._found[known:]]

    def _switch_settings(self) -> list[dict[str, bool]]:
        """All off and all on; several switches also alternate."""
        names = [spec.name for spec in self._open if spec.is_switch]
        patterns = ((False, False), (True, True), (False, True), (True, False))
        return [{name: pattern[index % 2] for index, name in enumerate(names)} for pattern in patterns]

    def _from_plan(self, plan: Plan, switches: dict[str, bool]) -> Iterator[_Attempt]:
        has_integers = any(spec.dtype.kind in "iu" for spec in self._open)
        styles = list(Style)[: 3 if has_integers else 2 if self._open else 1]
        return (_Attempt(layout, switches, style) for style in styles for layout in self._sizer.attempts(plan))

    def _harder_maskings(self) -> list[Masking]:
        if not any(spec.is_mask for spec in self._open):
            return []
        # A runtime's own attention takes a length from the mask, and may read out of bounds where that is 0.
        is_standard = not any(
            "Attention" in node.op_type and node.domain for node in walks.model_nodes(self._runner.model)
        )
        return [Masking.LEFT_PADDING, Masking.EVERYTHING] if is_standard else [Masking.LEFT_PADDING]

    def _attention_goals(self, switches: dict[str, bool]) -> Iterator[list[_Attempt]]:
        """Where forms of attention differ: several tokens on a cache under each mask, and a first step without one."""
        cases = [(ON_A_CACHE, masking) for masking in self._maskings]
        if self._tries_empty_cache:
            cases.append((FIRST_STEP, next(iter(self._maskings), Masking.HOLE)))
        for plan, masking in cases:
            layouts = islice(self._sizer.attempts(plan), _NEAR_RETREATS)
            yield [_Attempt(layout, switches, Style.VARIED, masking) for layout in layouts]

    def _vary_dims(self) -> None:
        """Gives a second size to each dim that has had only one."""
        for dim in self._sizer.free:
            if len({attempt.layout.sizes[dim] for attempt, _ in self._found}) == 1:
                base = self._found[0][0]
                self._pursue([[base._replace(layout=layout) for layout in self._sizer.variations(base.layout, dim)]])

    def _reseeded(self, index: int) -> list[_Attempt]:
        base = self._found[index % len(self._found)][0]
        return [base._replace(repeat=index * _SEEDS_PER_RUN + retry) for retry in range(_SEEDS_PER_RUN)]

    def _pursue(self, goals: Iterable[Iterable[_Attempt]]) -> None:
        """Works on all goals in rounds, until each has met an attempt that works or has none left."""
        pending = [(attempt for attempt in goal if self._is_worth_trying(attempt)) for goal in goals]
        width = 1
        while batches := [(goal, batch) for goal in pending if (batch := list(islice(goal, width)))]:
            self._try([attempt for _, batch in batches for attempt in batch])
            pending = [goal for goal, batch in batches if not any(self._worked[attempt.key()] for attempt in batch)]
            if self._runner.is_staged:
                width = min(2 * width, _STAGED_WIDTH)

    def _is_worth_trying(self, attempt: _Attempt) -> bool:
        layout = attempt.layout
        is_batch = layout.shapes.get("attention_mask", (1,))[0] > 1
        is_unheard_of = attempt.masking is Masking.EVERYTHING or (is_batch and layout.past > 0 and layout.new > 1)
        return self._worked.get(attempt.key(), True) and not (self._generates and is_unheard_of)

    def _try(self, attempts: list[_Attempt]) -> None:
        fresh = list({attempt.key(): attempt for attempt in attempts if attempt.key() not in self._worked}.values())
        if not fresh:
            return
        feeds = [self._feed(attempt, len(self._worked) + index) for index, attempt in enumerate(fresh)]
        for attempt, feed, outcome in zip(fresh, feeds, self._runner.run(feeds), strict=True):
            label = attempt.label()
            self._worked[attempt.key()] = False
            if isinstance(outcome, RunError):
                self.obstacle = self.obstacle or f"the original does not run on any inputs tried ({label}): {outcome}"
            elif not is_telling(outcome):
                self.obstacle = "the original gives only empty or NaN outputs"
            else:
                self._worked[attempt.key()] = True
                self._found.append((attempt, Trial(label, feed, outcome)))

    def _feed(self, attempt: _Attempt, seed: int) -> Values:
        # A generator's sliding window does not count a hole.
        masking = Masking.LEFT_PADDING if self._generates else attempt.masking
        generated = {spec.name: generate(spec, attempt.layout, attempt.style, masking, seed) for spec in self._open}
        switches = {name: np.full(attempt.layout.shapes[name], value) for name, value in attempt.switches.items()}
        return generated | switches | self._given.arrays
