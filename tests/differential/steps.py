"""Steps apply one operator to a given value, with random parameters. Motifs string them together."""

import math

import numpy as np

from . import measures, ops
from .dims import at_least, each, is_fixed, per_feed, replaced, sizes
from .dtypes import BOOL, F32, I8, I32, I64, U8

STEADY_UNARY = ("Relu", "Abs", "Neg", "Floor", "Ceil", "Round", "Sign", "Identity")
SMOOTH_UNARY = (
    *("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Atan", "Asinh", "Softplus", "Softsign", "Elu", "Selu", "Celu"),
    *("LeakyRelu", "HardSigmoid", "HardSwish", "Gelu", "Mish", "Swish", "ThresholdedRelu", "Shrink"),
)
PLAIN_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
OTHER_REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceLogSum")


def any_axis(b, x):
    b.require(x.rank > 0)
    return b.rng.randrange(x.rank)


def some_axes(b, x):
    b.require(x.rank > 0)
    return b.some(range(x.rank)) if b.chance(0.5) else [any_axis(b, x)]


def broadcastable(b, shape):
    """A shape that broadcasts against this one: often shorter, often with ones, now and then larger."""
    if b.chance(0.25):
        return shape
    dims = [1 if b.chance(0.35) else b.dim() if dim == 1 and b.chance(0.2) else dim for dim in shape]
    if b.chance(0.1):  # Dynamic dims that are 1 in some feeds only.
        dims = [per_feed(b.choice([1, size]) for size in sizes(dim)) for dim in dims]
    return (b.choice([1, 2]), *dims) if b.chance(0.07) else tuple(dims[b.randint(0, len(dims)) :])


def partner(b, x, dtype=None):
    return b.like(x.dtype if dtype is None else dtype, broadcastable(b, x.shape))


def unary(b, x):
    if x.dtype == BOOL:
        return b.op("Not", [x])
    if not x.is_float:
        return b.op(b.choice(["Abs", "Neg", "Sign", "Relu", "BitwiseNot", "Identity"]), [x])
    match b.randint(0, 9):
        case 0:
            return b.op(b.choice(["Log", "Sqrt", "Reciprocal", "Acosh"]), [ops.positive(b, x)])
        case 1:
            bounded = ops.clip(b, x, -0.9, 0.9)
            return b.op(b.choice(["Exp", "Exp", "Tan", "Asin", "Acos", "Atanh", "Sinh", "Cosh"]), [bounded])
        case 2:
            return ops.clip(b, x, b.sometimes(-1), b.sometimes(1))
        case 3 | 4 | 5:
            return b.op(b.choice(SMOOTH_UNARY), [x])
    return b.op(b.choice(STEADY_UNARY), [x])


def combine(b, x, y):
    if x.dtype == BOOL:
        return ops.commuted(b, b.choice(["And", "Or", "Xor", "Equal"]), x, y)
    if b.chance(0.7):
        return ops.commuted(b, b.choice(["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"]), x, y)
    match b.randint(0, 3):
        case 0:
            return ops.commuted(b, b.choice(ops.PREDICATES), x, y)
        case 1:
            return ops.apply(b, "Where", partner(b, x, BOOL), x, y)
        case 2 if x.is_float:
            return ops.apply(b, b.choice(["Sum", "Mean", "Max"]), x, y, partner(b, x))
        case 2:
            return ops.commuted(b, b.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), x, y)
    return ops.apply(b, "Div", x, ops.positive(b, y) if x.is_float else b.choice([2, 3]))


def binary(b, x):
    return combine(b, x, partner(b, x))


def lopsided(b, x):
    """Element-wise operators whose operands play different parts."""
    match b.randint(0, 4):
        case 0:
            slope = [b.choice([1, dim]) for dim in x.shape[b.randint(0, x.rank) :]]
            return b.op("PRelu", [x, b.weights(x.dtype, slope)])
        case 1:
            return ops.apply(b, "Pow", x, b.constant(b.choice([2, 3]), b.choice([x.dtype, x.dtype, I64])))
        case 2:
            return ops.apply(b, "Mod", x, b.choice([2, 3, -3]), fmod=1 if x.is_float else b.sometimes(1))
        case 3:
            return ops.apply(b, "BitShift", x, 1, direction=b.choice(["LEFT", "RIGHT"]))
    return b.op(b.choice(["IsNaN", "IsInf"]), [x], x.shape, BOOL)


def cast(b, x):
    return ops.cast(b, x, b.dtype())


def transpose(b, x):
    return ops.transpose(b, x, b.shuffled(range(x.rank)))


def squeeze(b, x):
    axes = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    return ops.squeeze(b, x, b.some(axes)) if axes else unsqueeze(b, x)


def unsqueeze(b, x):
    added = b.choice([1, 1, 2])
    return ops.unsqueeze(b, x, b.rng.sample(range(x.rank + added), added))


def flatten(b, x):
    b.require(x.rank > 0)
    return ops.flatten(b, x, b.randint(0, x.rank))


def reshape_to(b, x, groups):
    """Reshapes to the product of each group of dims, with a target spelled in any way that means it."""
    shape = [math.prod(group) for group in groups]
    allowzero = b.sometimes(1, 0.2) if b.opset >= 14 else None
    dynamic = [axis for axis, dim in enumerate(shape) if not is_fixed(dim)]
    inferred = b.sometimes(b.choice(dynamic or range(len(shape))), 0.4) if shape else None
    entries = []
    for axis, (group, dim) in enumerate(zip(groups, shape, strict=True)):
        if axis == inferred:
            entries.append(-1)
        elif not allowzero and x.shape[axis : axis + 1] == (dim,) and b.chance(0.35):
            entries.append(0)
        elif is_fixed(dim) and (not group or b.chance(0.9)):
            entries.append(dim)
        else:
            entries.append(measures.product(b, group))
    return ops.reshape(b, x, measures.vector(b, entries), shape, allowzero)


def reshape(b, x):
    factors = []
    for dim in x.shape:
        if dim != 1:
            factors += [2, dim // 2] if is_fixed(dim) and dim > 2 and dim % 2 == 0 and b.chance(0.5) else [dim]
    groups = []
    for factor in b.shuffled(factors) if b.chance(0.2) else factors:
        if groups and b.chance(0.35):
            groups[-1].append(factor)
        else:
            groups.append([factor])
    if b.chance(0.3):
        groups.insert(b.randint(0, len(groups)), [])
    return reshape_to(b, x, groups)


def slice_(b, x, axes=None):
    axes = axes or some_axes(b, x)[:2]
    ranges = []
    for _ in axes:
        if b.opset >= 10 and b.chance(0.15):
            ranges.append((b.choice([-1, -2, 2, 9]), b.choice([-ops.END, -ops.END - 1, -9, 0]), b.choice([-1, -1, -2])))
        else:
            start, end = b.choice([0, 0, 0, 1, 1, -1, -2, -9]), b.choice([ops.END, ops.END, 2**31 - 1, 9, 3, 2, 1, -1])
            ranges.append((start, end, b.choice([1, 1, 1, 2, 3]) if b.opset >= 10 else 1))
    starts, ends, strides = map(list, zip(*ranges, strict=True))
    return ops.slice_(b, x, axes, starts, ends, b.sometimes(strides) if set(strides) == {1} else strides)


def pad(b, x):
    b.require(x.rank > 0)
    mode = b.choice([None, None, None, "constant", "constant", "reflect", "edge", "wrap" if b.opset >= 19 else None])
    return ops.pad(
        b, x, [b.choice([0, 0, 0, 0, 0, 1, 1, 2, -1]) for _ in range(2 * x.rank)], mode, b.choice([None, 0, 1])
    )


def tile(b, x):
    b.require(x.rank > 0)
    return ops.tile(b, x, [b.choice([1, 1, 2]) for _ in x.shape])


def expand(b, x):
    target = [b.dim() if dim == 1 else b.choice([1, dim]) for dim in (1, *x.shape)]
    return ops.expand(b, x, measures.vector(b, target[b.choice([0, 1, 1, x.rank]) :]))


def concat(b, x, axis=None):
    axis = any_axis(b, x) if axis is None else axis
    others = [
        b.like(x.dtype, replaced(x.shape, axis, b.choice([b.dim(), x.shape[axis]]))) for _ in range(b.randint(1, 2))
    ]
    return ops.concat(b, b.shuffled([x, *others]), axis)


def split_up(b, x, axis):
    dim = x.shape[axis]
    if not is_fixed(dim):
        b.require(each(lambda size: size % 2 == 0, dim))
        return ops.split(b, x, axis, [dim // 2] * 2)
    cuts = [0, *sorted(b.rng.sample(range(1, dim), min(max(dim - 1, 0), b.randint(1, 2)))), dim]
    return ops.split(b, x, axis, np.diff(cuts).tolist())


def split(b, x):
    return b.choice(split_up(b, x, any_axis(b, x)))


def gather(b, x):
    axis = any_axis(b, x)
    size = max(1, min(sizes(x.shape[axis])))
    b.require(at_least(x.shape[axis], size))
    shape = b.choice([(), (), (), (1,), (2,), (2, 1), (size,)])
    indices = [b.randint(-size if b.opset >= 11 else 0, size - 1) for _ in range(math.prod(shape))]
    return ops.gather(b, x, b.constant(np.reshape(indices, shape), b.choice([I64, I64, I32])), axis)


def reduce(b, x):
    op = b.choice(PLAIN_REDUCTIONS * 2 + OTHER_REDUCTIONS * x.is_float)
    return ops.reduce(b, op, ops.positive(b, x) if op == "ReduceLogSum" else x, some_axes(b, x), b.chance(0.5))


def arg_extreme(b, x):
    axis, keepdims = any_axis(b, x), b.randint(0, 1)
    b.require_elements(x.size)
    return b.op(
        b.choice(["ArgMax", "ArgMin"]),
        [x],
        replaced(x.shape, axis, *[1] * keepdims),
        I64,
        axis=ops.spelled(b, axis, x.rank) or None,
        keepdims=keepdims,
        select_last_index=b.sometimes(1, 0.2),
    )


def softmax(b, x, op=None):
    axis = ops.spelled(b, any_axis(b, x), x.rank)
    op = op or b.choice(["Softmax", "Softmax", "LogSoftmax", "Hardmax"])
    return b.op(op, [x], axis=b.sometimes(axis, 0.7) if x.rank > 1 else axis)


def resize(b, x):
    b.require(x.rank > 0)
    if x.rank == 4 and x.is_float and b.chance(0.4):
        return ops.resize(b, x, [1, 1, b.choice([1, 2]), b.choice([1.5, 2])], "linear")
    return ops.resize(b, x, [b.choice([1, 1, 1, 2, 1.5, 0.5]) for _ in x.shape])


def quantize(b, x):
    """QuantizeLinear, DequantizeLinear or both, per tensor or per axis."""
    axis = b.sometimes(any_axis(b, x), 0.7) if b.opset >= 13 else None
    shape = () if axis is None else (x.shape[axis],)
    b.require(is_fixed(*shape) and x.dtype in (F32, I8, U8))
    dtype = b.choice([I8, U8]) if x.is_float else x.dtype
    scale = b.constant(abs(b.array(F32, shape)) / 8 + 0.05, F32)
    zero = b.weights(dtype, shape) if dtype == I8 or b.chance(0.5) else None
    axis = None if axis is None or (axis == 1 and b.chance(0.5)) else ops.spelled(b, axis, x.rank)
    if x.is_float:
        ops.require_finite(b)
        x = b.op("QuantizeLinear", [x, scale, zero], x.shape, dtype, axis=axis)
        if b.chance(0.2):
            return x
    return b.op("DequantizeLinear", [x, scale, zero], x.shape, F32, axis=axis)


def shape(b, x):
    return measures.shape_of(b, x) if b.chance(0.5) else measures.dims_of(b, x, any_axis(b, x), x.rank)


ELEMENTWISE = (unary, unary, unary, binary, binary, binary, lopsided, cast)
RESHAPES = (reshape, reshape, squeeze, unsqueeze, flatten)
ALONG_AXES = (
    *(concat, split, pad, slice_, tile, squeeze, unsqueeze, reduce, reduce),
    *(arg_extreme, softmax, resize, gather, quantize),
)


def walk(b, x, steps, length):
    """Applies up to `length` of these steps in a row; those that do not fit are left out."""
    for _ in range(length):
        x = b.attempt(b.choice(steps), x) or b.attempt(b.choice(steps), x) or x
    return x
