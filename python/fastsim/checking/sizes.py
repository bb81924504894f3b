"""Proposes sizes for the dynamic dims of a model, the likeliest and cheapest first."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from fastsim.checking.signature import Dim, Input, Role

Sizes = dict[Dim, int]


class Plan(NamedTuple):
    """A size for each role."""

    batch: int
    length: int
    cache: int
    image: tuple[int, int]
    channels: int = 3
    spread: bool = True
    """Whether dims in the same role differ. Equal sizes would hide a rewrite that confuses two of them."""


PLANS = (
    Plan(batch=2, length=5, cache=3, image=(64, 96)),
    Plan(batch=1, length=7, cache=4, image=(96, 64)),
    Plan(batch=3, length=1, cache=6, image=(32, 128)),
)
"""Each role varies, and is 1 somewhere if that is usual. GroupQueryAttention accepts the last two."""

ON_A_CACHE = Plan(batch=2, length=3, cache=5, image=(64, 64))
FIRST_STEP = Plan(batch=2, length=6, cache=0, image=(64, 64))
PROMPT = Plan(batch=1, length=64, cache=0, image=(64, 64), spread=False)
"""As near to real use as generated inputs come: no model has ever seen a cache of random numbers."""

_PLANNED_STRIDE, _LEAST_STRIDE = 32, 8
"""The plans' images suit a model that shrinks them 32 times. For one that does so less, they are smaller in proportion:
its coarsest maps still have several rows, and attention over its finest takes megabytes rather than gigabytes."""
_IMAGES = ((224, 224), (32, 128), (48, 192), (256, 256), (28, 28), (32, 32), (336, 336), (384, 384), (512, 512))
_LARGE_IMAGES = ((518, 518), (640, 640))
_LENGTHS = (2, 3, 4, 16, 64, 77, 128, 256, 512)
_AUDIO_FRAMES = (1500, 3000)


class Layout(NamedTuple):
    """The shapes of one run."""

    shapes: dict[str, tuple[int, ...]]
    sizes: Sizes
    past: int
    """How many tokens the cache holds."""
    new: int
    """How many tokens this run adds."""


class Sizer:
    """Turns plans into shapes that agree with each other and with those that the user gave."""

    def __init__(self, inputs: list[Input], given: dict[str, tuple[int, ...]], stride: int) -> None:
        self._stride = min(max(stride, _LEAST_STRIDE), _PLANNED_STRIDE)
        self._inputs = inputs
        self._given = given
        self._bound: Sizes = {
            dim: size
            for spec in inputs
            for dim, size in zip(spec.dims, given.get(spec.name, ()), strict=False)
            if isinstance(dim, Dim)
        }
        self._dims = list(dict.fromkeys(dim for spec in inputs for dim in spec.dims if isinstance(dim, Dim)))
        self._past = _past_dim(inputs)
        self._new = _token_dim(inputs)
        names = {dim.name for dim in self._dims}
        self._formulas = {dim: terms for dim in self._dims if (terms := _parse_formula(dim.name, names))}
        self.free = [
            dim for dim in self._dims if dim not in self._bound and dim not in self._formulas and dim.role != Role.TOTAL
        ]
        """The dims from which the others follow."""

    def attempts(self, plan: Plan) -> Iterator[Layout]:
        """The plan itself, then ever larger retreats from it. Many coincide on any one model."""
        height, width = (side * self._stride // _PLANNED_STRIDE for side in plan.image)
        has_tokens = any(spec.dtype.kind == "i" for spec in self._inputs)
        for retreat in chain(_near_retreats(plan._replace(image=(height, width))), _retreats(plan, has_tokens)):
            seen = Counter[Role]()
            sizes = {}
            for dim in self.free:
                sizes[dim] = _size(retreat, dim.role, seen[dim.role])
                seen[dim.role] += 1
            yield self._layout(sizes)

    def variations(self, layout: Layout, dim: Dim) -> Iterator[Layout]:
        """Layouts like one that works, with another size for `dim`."""
        size = layout.sizes[dim]
        free = {other: layout.sizes[other] for other in self.free}
        twins = [other for other in free if other.role == dim.role and free[other] == size]
        for moved in (twins, [dim]):  # twins may have to stay equal, like the sides of a square image
            for other_size in (size + 1, size + min(size, 32), size - 1):
                if other_size > 0:
                    yield self._layout(free | dict.fromkeys(moved, other_size))

    def _layout(self, free: Sizes) -> Layout:
        sizes = free | self._bound

        def size_of(dim: int | Dim) -> int:
            return sizes.get(dim, 1) if isinstance(dim, Dim) else dim

        totals = [size for dim, size in self._bound.items() if dim.role == Role.TOTAL]
        if totals and self._past in free:  # a given mask leaves the cache no choice
            if self._new in free:
                sizes |= {dim: min(free[dim], max(totals[0] - 1, 1)) for dim in free if dim == self._new}
            sizes |= {dim: max(totals[0] - size_of(self._new), 0) for dim in free if dim.role == Role.CACHE}
        past, new = size_of(self._past), size_of(self._new)
        for dim in self._dims:
            if dim.role == Role.TOTAL:
                sizes.setdefault(dim, past + new)
        by_name = {dim.name: size for dim, size in sizes.items()}
        for dim, terms in self._formulas.items():
            sizes.setdefault(dim, sum(math.prod(by_name.get(f) or _number(f) for f in term) for term in terms))
        shapes = {spec.name: tuple(map(size_of, spec.dims)) for spec in self._inputs}
        return Layout(shapes | self._given, {dim: sizes[dim] for dim in self._dims}, past, new)


def _near_retreats(plan: Plan) -> Iterator[Plan]:
    for start in (plan, plan._replace(spread=False)):
        yield start
        yield start._replace(length=1)  # many decoders take one token at a time once they have a cache
        yield start._replace(batch=1)
        yield start._replace(cache=0)  # the first step of a merged decoder


def _retreats(plan: Plan, has_tokens: bool) -> Iterator[Plan]:
    yield from _near_retreats(plan)
    single = plan._replace(batch=1, spread=False)
    yield single._replace(length=1)
    yield single._replace(cache=0)
    yield from (single._replace(image=image) for image in _IMAGES)
    yield from (single._replace(length=length) for length in _LENGTHS)
    yield single._replace(image=_IMAGES[0], length=77)
    yield from (single._replace(channels=channels) for channels in (1, 4))
    yield from (single._replace(image=image) for image in _LARGE_IMAGES)
    if not has_tokens:  # attention over so many tokens would take gigabytes
        yield from (single._replace(length=length) for length in _AUDIO_FRAMES)


def _size(plan: Plan, role: Role, ordinal: int) -> int:
    """The size of a model's `ordinal`th dim in this role."""
    step = ordinal % 4 if plan.spread else 0
    match role:
        case Role.BATCH:
            return plan.batch + step
        case Role.SPACE:
            return plan.image[ordinal % 2]
        case Role.CHANNELS:
            return plan.channels
        case Role.CACHE:
            return plan.cache
        case _:
            return plan.length + 4 * step


def _past_dim(inputs: list[Input]) -> int | Dim:
    """The dim that counts cached tokens; in a cache of fixed length, the one before the size of a head."""
    caches = [spec for spec in inputs if spec.is_cache]
    dynamic = (dim for spec in caches for dim in spec.dims if isinstance(dim, Dim) and dim.role == Role.CACHE)
    return next(dynamic, caches[0].dims[-2] if caches else 0)


def _token_dim(inputs: list[Input]) -> int | Dim:
    """The dim that counts new tokens: the second of the ids or embeddings, or else of the first other input."""
    others = [spec for spec in inputs if len(spec.dims) >= 2 and not spec.is_cache and not spec.is_mask]
    tokens = [spec for spec in others if "input_ids" in spec.name or "inputs_embeds" in spec.name] or others
    if not tokens:
        return 1
    dims = tokens[0].dims
    lengths = (dim for dim in dims if isinstance(dim, Dim) and dim.role == Role.LENGTH)
    return next(lengths, dims[1])


def _parse_formula(name: str, names: set[str]) -> list[list[str]]:
    """The terms and factors of a name such as `2*s0 + s1`, or nothing if it is not made of other dims."""
    terms = [[factor.strip() for factor in term.split("*")] for term in name.split("+")]
    factors = [factor for term in terms for factor in term]
    return terms if len(factors) > 1 and all(f in names or f.isdecimal() for f in factors) else []


def _number(factor: str) -> int:
    return int(factor) if factor.isdecimal() else 0
