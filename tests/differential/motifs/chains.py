"""Neighbouring nodes that may be one."""

import math

from .. import ops, steps
from ..dtypes import ALL, BOOL, FLOATS, NUMBERS
from .registry import motif


@motif(4)
def casts(b):
    x = b.pick(steady=b.chance(0.7))
    return ops.cast(b, ops.cast(b, x, b.choice(ALL)), b.choice([x.dtype, b.dtype()]))


@motif(7)
def reshapes(b):
    x = b.pick()
    y = steps.walk(b, x, steps.RESHAPES, b.randint(1, 3))
    return steps.reshape_to(b, y, [[dim] for dim in x.shape]) if b.chance(0.25) else steps.walk(b, y, steps.RESHAPES, 1)


@motif(3)
def reshape_transpose_reshape(b):
    """Merges axes, moves them and splits them again; or the other way round, as a channel shuffle does."""
    x = b.pick(ranks=[3, 4])
    if b.chance(0.25):
        return steps.reshape(b, steps.transpose(b, steps.reshape(b, x)))
    at = b.randint(0, x.rank - 2)
    groups = [[dim] for dim in x.shape]
    groups[at : at + 2] = [list(x.shape[at : at + 2])]
    perm = b.shuffled(range(len(groups)))
    moved = ops.transpose(b, steps.reshape_to(b, x, groups), perm)
    if b.chance(0.2):
        groups[at].reverse()
    return steps.reshape_to(b, moved, [[dim] for axis in perm for dim in groups[axis]])


@motif(1)
def split_transpose_merge(b):
    parts = [b.randint(2, 3), 2]
    others = [[b.dim()], [b.dim()]]
    x = b.like(b.dtype(), [*others[0], math.prod(parts), *others[1]])
    split = steps.reshape_to(b, x, [others[0], parts[:1], parts[1:], others[1]])
    y = ops.transpose(b, split, b.choice([(3, 1, 2, 0), (3, 2, 1, 0), (0, 2, 1, 3)]))
    return steps.reshape_to(b, y, [y.shape[:1], y.shape[1:3], y.shape[3:]])


@motif(5)
def slices(b):
    x = b.pick(ranks=range(1, 5))
    if b.chance(0.4):  # Long enough for two cuts to leave something.
        x = b.like(x.dtype, [b.dim() + 4, *x.shape[1:]])
    axes = b.sometimes([0], 0.6)
    return steps.slice_(b, steps.slice_(b, x, axes), axes)


@motif(2)
def nested_concat(b):
    x = b.pick(ranks=range(1, 5))
    axis = steps.any_axis(b, x)
    return steps.concat(b, steps.concat(b, x, axis), b.sometimes(axis, 0.8))


@motif(2)
def concat_of_split(b):
    x = b.pick(ranks=range(1, 5))
    axis = steps.any_axis(b, x)
    parts = steps.split_up(b, x, axis)
    if len({part.shape for part in parts}) == 1 and b.chance(0.2):
        return ops.concat(b, parts, steps.any_axis(b, x))
    return ops.concat(b, b.choice([parts, parts, parts, parts[::-1], parts[1:] or parts, [x, *parts]]), axis)


@motif(2)
def reduce_then_unsqueeze(b):
    x = b.pick(NUMBERS, range(1, 5))
    axes = steps.some_axes(b, x)
    y = ops.reduce(b, b.choice(steps.PLAIN_REDUCTIONS + steps.OTHER_REDUCTIONS[:3]), x, axes, b.chance(0.15))
    return ops.unsqueeze(b, y, b.shuffled(axes) if b.chance(0.75) else b.rng.sample(range(x.rank), len(axes)))


@motif(1)
def log_of_softmax(b):
    # Bounded, since Softmax underflows to 0 where LogSoftmax stays finite.
    x = b.op("Tanh", [b.pick(FLOATS, range(1, 5))])
    return b.op("Log", [steps.softmax(b, x, "Softmax")])


@motif(1)
def where_not(b):
    x = b.pick()
    return ops.apply(b, "Where", b.op("Not", [steps.partner(b, x, BOOL)]), x, steps.partner(b, x))


@motif(4)
def clamps(b):
    x = b.pick(NUMBERS)
    bounds = [-1.5, -1, 0, 0, 0.5, 1, 6] if x.dtype.kind != "u" else [0, 1, 2, 6]
    for _ in range(b.randint(2, 3)):
        low, high = sorted([b.choice(bounds), b.choice(bounds)], reverse=b.opset >= 11 and b.chance(0.05))
        match b.choice(["Relu", "Clip", "Clip", "Min", "Max"]):
            case "Relu":
                x = b.op("Relu", [x])
            case "Clip":
                x = ops.clip(b, x, b.sometimes(low, 0.8), b.sometimes(high, 0.8))
            case op:
                bound = high if op == "Min" else low
                x = ops.commuted(b, op, x, b.constant(b.choice([bound, bound, [bound], [[bound]]]), x.dtype))
    return x
