"""Transposes that cancel, directly or across a region, and some that do not."""

from .. import ops, steps
from ..dtypes import FLOATS
from .registry import motif
from .weights import gemm


def inverse(perm):
    return sorted(range(len(perm)), key=perm.__getitem__)


def _leave(b, x, perm):
    """Transposes back, also where the region has dropped or added axes."""
    if x.rank == len(perm) and b.chance(0.85):
        return ops.transpose(b, x, inverse(perm))
    return steps.transpose(b, x)


@motif(3)
def pair(b):
    x = b.pick(ranks=range(1, 5))
    perm = b.shuffled(range(x.rank))
    return _leave(b, ops.transpose(b, x, perm), perm)


@motif(2)
def moving_ones(b):
    x = b.pick(ranks=range(2, 5), where=lambda x: 1 in x.shape)
    x = steps.walk(b, x, steps.RESHAPES, b.randint(0, 1))
    perm = [axis for axis, dim in enumerate(x.shape) if dim != 1]
    for axis in sorted(set(range(x.rank)) - set(perm)):
        perm.insert(b.randint(0, len(perm)), axis)
    return steps.walk(b, ops.transpose(b, x, perm), steps.RESHAPES, b.randint(0, 1))


@motif(16)
def sandwich(b):
    x = b.pick(ranks=range(2, 5), steady=b.chance(0.3))
    perm = b.shuffled(range(x.rank))
    region = [ops.transpose(b, x, perm)]
    for _ in range(b.randint(1, 4)):
        source = b.choice(region) if b.chance(0.25) else region[-1]
        if b.chance(0.25):
            added = b.attempt(_join, source, region, perm)
        else:
            added = steps.walk(b, source, b.choice([steps.ELEMENTWISE, steps.ALONG_AXES, steps.ALONG_AXES]), 1)
        region.append(added or source)
    if b.chance(0.15):
        b.attempt(steps.shape, b.choice(region))
    if b.chance(0.25):
        _leave(b, b.choice(region), perm)
    return _leave(b, region[-1], perm)


def _join(b, x, region, perm):
    """Brings in another branch of the region, or another Transpose."""
    if x.rank == len(perm) and b.chance(0.6):
        perm = perm if b.chance(0.85) else b.shuffled(perm)
        y = ops.transpose(b, b.like(x.dtype, [x.shape[axis] for axis in inverse(perm)]), perm)
    else:
        y = b.choice(region)
    b.require(y.dtype == x.dtype)
    if y.shape == x.shape and b.chance(0.4):
        return ops.concat(b, [x, y], steps.any_axis(b, x))
    return steps.combine(b, x, y)


@motif(3)
def into_product(b):
    x = b.pick(FLOATS, [2, 2, 3])
    if b.chance(0.6):
        x = ops.transpose(b, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    if x.rank == 2 and b.chance(0.5):
        return gemm(b, x, transposed_weight=b.chance(0.5))
    weight = b.weights(x.dtype, (b.randint(1, 3), x.shape[-1]))
    if b.chance(0.3):  # A tied embedding.
        steps.gather(b, weight)
    return ops.matmul(b, x, ops.transpose(b, weight, [1, 0]))
