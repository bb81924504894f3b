"""Nodes that do nothing, or nearly nothing; duplicates; constants to fold."""

import math

import numpy as np

from .. import measures, ops, steps
from ..dims import is_fixed, replaced
from ..dtypes import BOOL, CODE, F32, F64, FLOATS, NUMBERS
from .registry import grow, motif


def filled(b, fill, dtype, shape):
    """A tensor that holds one number, in any of the ways that exporters write it, or a near miss."""
    if not is_fixed(*shape) or b.chance(0.2):
        target = measures.vector(b, shape)
        match b.randint(0, 2):
            case 0:
                return ops.expand(b, b.constant(fill, dtype), target)
            case 1 if shape:
                return ops.tile(b, b.constant(np.full([1] * len(shape), fill), dtype), target)
        return ops.constant_of_shape(b, target, fill, dtype)
    array = np.full(shape, fill).astype(dtype)
    if dtype.kind == "f" and b.chance(0.08):
        return b.overridable(array)
    if array.size > 1 and b.chance(0.1):
        array.flat[-1] = 3 if dtype != BOOL else not fill
    return b.constant(array, dtype)


@motif(6)
def neutral_operand(b):
    x = b.pick(NUMBERS)
    op, number = b.choice([("Mul", 1), ("Div", 1), ("Add", 0), ("Sub", 0), ("Pow", 1), ("Mul", 1), ("Mul", 0)])
    if x.is_float and b.chance(0.35):
        number = b.choice([0.999999, 0.999999, -1] if number else [1e-9, 1e-9, -0.0])
    other = filled(b, number, x.dtype, b.choice([(), steps.broadcastable(b, x.shape)]))
    if op in ("Div", "Pow") and b.chance(0.1):
        return ops.apply(b, op, other, ops.positive(b, x))
    return ops.apply(b, op, x, other) if op in ("Div", "Pow") else ops.commuted(b, op, x, other)


@motif(2)
def neutral_boolean(b):
    x = b.pick([BOOL])
    other = filled(b, b.chance(0.5), BOOL, steps.broadcastable(b, x.shape))
    return ops.commuted(b, b.choice(["And", "Or", "And", "Or", "Xor"]), x, other)


@motif(2)
def where_on_constant(b):
    x = b.pick()
    condition = filled(b, b.chance(0.5), BOOL, steps.broadcastable(b, x.shape))
    return ops.apply(b, "Where", condition, *b.shuffled([x, steps.partner(b, x)]))


@motif(1)
def tempting_identity(b):
    """Identities of real numbers that NaN and infinity break."""
    x = b.pick(FLOATS, steady=True)
    if b.chance(0.4):
        return ops.apply(b, "Where", b.op("IsNaN", [x], x.shape, BOOL), 0, x)
    if b.chance(0.3):
        return b.op("Not", [ops.apply(b, b.choice(ops.PREDICATES), x, steps.partner(b, x))])
    return ops.apply(b, b.choice(["Sub", "Equal", "Max", "GreaterOrEqual"]), x, x)


@motif(3)
def identity_or_dropout(b):
    x = b.pick()
    if not x.is_float or b.chance(0.3):
        return b.op("Identity", [x])
    y = b.value(x.dtype, x.shape)
    if b.opset < 12:
        b.node("Dropout", [x], [y], ratio=b.sometimes(0.3))
        return y
    # Training drops nothing at a ratio of 0, so that its result can be compared.
    training = b.choice([None, False, False, True])
    ratio = b.constant(0, F32) if training else b.sometimes(b.constant(0.3, F32))
    mode = None if training is None else b.constant(training, BOOL)
    b.node("Dropout", [x, ratio, mode], [y, b.value(BOOL, x.shape)][: b.randint(1, 2)])
    return y


@motif(2)
def idle_cast(b):
    x = b.pick()
    if b.opset < 15 or b.chance(0.5):
        return ops.cast(b, x, x.dtype)
    like = b.pick([x.dtype, *FLOATS] if x.is_float else NUMBERS)
    return b.op("CastLike", [x, like], x.shape, like.dtype)


@motif(8)
def idle_movement(b):
    x = b.pick(ranks=range(1, 5))
    axis = steps.any_axis(b, x)
    match b.randint(0, 9):
        case 0:
            return steps.reshape_to(b, x, [[dim] for dim in x.shape])
        case 1:
            return ops.flatten(b, b.pick(ranks=[2]), b.choice([1, 1, 1, 0, 2]))
        case 2:
            target = [b.choice([1, dim]) for dim in x.shape[axis:]]
            return ops.expand(b, x, measures.shape_of(b, x) if b.chance(0.3) else measures.vector(b, target))
        case 3:
            end = b.choice([[ops.END], [2**31 - 1], [4], [-1], measures.vector(b, [x.shape[axis]])])
            return ops.slice_(b, x, [axis], [b.choice([0, 0, -ops.END, -4])], end, b.choice([None, [1], [2]]))
        case 4:
            return ops.slice_(b, x, [axis], [-1], [-ops.END], [-1])
        case 5:
            pads = [0] * 2 * x.rank
            if b.chance(0.3):  # The same shape, shifted.
                pads[axis], pads[axis + x.rank] = 1, -1
            return ops.pad(b, x, pads, b.choice([None, "edge"]), b.sometimes(1))
        case 6:
            return ops.tile(b, x, [1] * x.rank)
        case 7:
            return ops.resize(b, x, replaced([1] * x.rank, axis, b.choice([1, 1, 1, 1.125])))
        case 8:
            return ops.split(b, x, axis, [x.shape[axis]])[0]
    empty = [b.weights(x.dtype, replaced(x.shape, axis, 0)) for _ in range(b.randint(0, 2))]
    return ops.concat(b, b.shuffled([x, *empty, *[x] * b.randint(0, 1)]), axis)


@motif(3)
def expand_before_broadcast(b):
    y = b.pick(ranks=range(1, 5))
    x = b.like(y.dtype, [b.choice([1, 1, dim]) for dim in y.shape[b.randint(0, y.rank) :]])
    target = measures.shape_of(b, y) if b.chance(0.5) else measures.vector(b, steps.broadcastable(b, y.shape))
    if y.is_float and b.chance(0.15):
        return ops.apply(b, "Pow", ops.positive(b, y), ops.expand(b, b.constant(b.randint(2, 3), y.dtype), target))
    other = ops.expand(b, steps.partner(b, y), target) if b.chance(0.25) else y
    return steps.combine(b, ops.expand(b, x, target), other)


@motif(2)
def reduction_over_ones(b):
    x = b.pick(NUMBERS, range(1, 5), where=lambda x: 1 in x.shape)
    axes = b.some([axis for axis, dim in enumerate(x.shape) if dim == 1 or b.chance(0.1)])
    op = b.choice(steps.PLAIN_REDUCTIONS * 2 + steps.OTHER_REDUCTIONS[:-1])
    if b.opset >= 18 and b.chance(0.2):
        b.require_elements(x.size)
        noop = b.randint(0, 1)
        return b.op(op, [x, b.sometimes(b.ints([]))], x.shape if noop else [1] * x.rank, noop_with_empty_axes=noop)
    return ops.reduce(b, op, x, axes, b.chance(0.7))


@motif(3)
def applied_twice(b):
    x = b.pick(steady=b.chance(0.7))
    op = "Not" if x.dtype == BOOL else b.choice([*steps.STEADY_UNARY, "Neg", "Sigmoid", "LeakyRelu"])
    return b.op(op if b.chance(0.85) else b.choice(steps.STEADY_UNARY), [b.op(op, [x])])


@motif(4)
def duplicate(b):
    """The same step twice, by winding the random numbers back."""
    x = b.pick()
    step = b.choice(steps.ELEMENTWISE + steps.RESHAPES + steps.ALONG_AXES)
    state = b.rng.getstate()
    first = step(b, x)
    b.rng.setstate(state)
    second = step(b, x)
    return steps.combine(b, first, second) if first.dtype == second.dtype else second


@motif(2)
def near_duplicate(b):
    x = b.pick(FLOATS)
    match b.randint(0, 4):
        case 0:
            pair = [b.op("LeakyRelu", [x], alpha=alpha) for alpha in b.choice([(0.0, -0.0), (0.1, 0.2), (None, 0.01)])]
        case 1:
            pair = [ops.clip(b, x, 0.5, None), ops.clip(b, x, None, 0.5)]
        case 2:
            y, op = steps.partner(b, x), b.choice(["Sub", "Add", "Mul", "Max"])
            pair = [ops.apply(b, op, x, y), ops.apply(b, op, y, x)]
        case 3:
            pair = [ops.apply(b, "Mul", x, zero) for zero in (0.0, -0.0)]
        case _:
            x, array = ops.unsqueeze(b, x, [x.rank, x.rank + 1]), b.array(x.dtype, (2,))
            pair = [ops.apply(b, "Add", x, b.constant(array.reshape(shape), x.dtype)) for shape in [(1, 2), (2, 1)]]
    return b.choice(pair)


@motif(1)
def random_twins(b):
    """Two equal random nodes must go on giving different numbers."""
    b.require(b.depth == 0)
    if b.chance(0.5):
        twins = [
            b.op(op, [], (2,), F64, shape=[2], dtype=CODE[F64])
            for op in [b.choice(["RandomUniform", "RandomNormal"])] * 2
        ]
    else:
        like = b.weights(F64, (2,))
        twins = [b.op(op, [like]) for op in [b.choice(["RandomUniformLike", "RandomNormalLike"])] * 2]
    difference = ops.apply(b, "Sub", *twins)
    difference.tolerance = 0
    result = ops.cast(b, difference, BOOL)
    for value in (*twins, difference):
        value.tolerance, value.wobbles = math.inf, True
    b.withdraw(*twins, difference)
    return result


@motif(12)
def constant_subgraph(b):
    """Any other motifs, with nothing but constants to read."""
    b.require(not b.closed)
    live, b.pool, b.closed = b.pool, [], True
    try:
        for _ in range(b.randint(1, 2)):
            result = grow(b)
    finally:
        live += b.pool
        b.pool, b.closed = live, False
    if b.chance(0.5):
        return b.attempt(steps.combine, result, b.input(result.dtype, result.shape)) or result
    return result
