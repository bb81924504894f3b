"""Factors and offsets, what they may pass on the way to a weight, and what they may not."""

from .. import ops, steps
from ..dims import is_fixed
from ..dtypes import F32, FLOATS, I32, NUMBERS, U8
from .registry import motif
from .weights import batch_norm, conv, conv_transpose, gemm, image, pool, window


def _along_one_axis(b, x):
    """The shape of a constant with a number for each index on one axis of `x`, or with a single number."""
    axes = [axis for axis in (1, 1, x.rank - 1, x.rank - 1, *range(x.rank)) if 0 <= axis < x.rank]
    axes = [axis for axis in axes if is_fixed(x.shape[axis])]
    if not axes or b.chance(0.25):
        return (1,) * b.randint(0, x.rank)
    axis = b.choice(axes)
    return (*[1] * b.choice([0, axis]), x.shape[axis], *[1] * (x.rank - 1 - axis))


def _arithmetic(b, x, op):
    numbers = b.array(x.dtype, _along_one_axis(b, x))
    constant = b.constant(abs(numbers) + 0.5 if op == "Div" or b.chance(0.6) else numbers, x.dtype)
    return ops.apply(b, op, x, constant) if op == "Div" else ops.commuted(b, op, x, constant)


def factor(b, x):
    return _arithmetic(b, x, b.choice(["Mul", "Mul", "Div"]))


def offset(b, x):
    return _arithmetic(b, x, b.choice(["Add", "Add", "Sub"]))


def positive_batch_norm(b, x):
    b.require(x.rank >= 2 and is_fixed(x.shape[1]))
    return b.op(
        "BatchNormalization", [x, *(b.constant(abs(b.array(x.dtype, x.shape[1:2])) + 0.5, x.dtype) for _ in range(4))]
    )


def _rectifier(b, x):
    return b.op(b.choice(["Relu", "Relu", "LeakyRelu", "Abs"]), [x])


def _pool(b, x):
    b.require(x.rank in (3, 4))
    return pool(b, x)


def _matmul(b, x):
    b.require(x.rank > 0)
    return ops.matmul(b, x, b.weights(x.dtype, (x.shape[-1], b.choice([1, 2, 3, 4, 6]))))


def _norm(b, x):
    b.require(x.rank >= 3 and x.dtype == F32)
    b.require_elements(x.size)
    op, size = b.choice([("InstanceNormalization", x.shape[1]), ("LayerNormalization", x.shape[-1])])
    return b.op(op, [x, b.weights(F32, (size,)), b.weights(F32, (size,))], epsilon=0.5)


def _layer(b, x):
    layers = [_matmul, _norm]
    if x.rank == 2:
        layers = [_matmul, gemm]
    elif x.rank in (3, 4) and is_fixed(x.shape[1]) and x.shape[1] > 0:
        layers += [conv, conv, conv_transpose]
    return b.choice(layers)(b, x)


CARRIERS = [
    *(steps.transpose, steps.reshape, steps.flatten, steps.squeeze, steps.unsqueeze, steps.slice_),
    *(_rectifier, _rectifier, _pool),
]


@motif(6)
def factor_after_layer(b):
    y = b.choice([_layer, _layer, _layer, factor, offset])(b, image(b, (2, 3, 4)))
    for _ in range(b.randint(1, 2)):
        y = steps.walk(b, y, [*CARRIERS, offset], b.randint(0, 2))
        y = steps.walk(b, y, [factor, factor, offset, batch_norm, positive_batch_norm], 1)
    return y


@motif(4)
def factor_before_layer(b):
    x = factor(b, image(b, (2, 3, 4)))
    return _layer(b, steps.walk(b, x, [*CARRIERS, offset], b.choice([0, 0, 1, 2])))


@motif(2)
def padded_integer_conv(b):
    x = b.input(U8, [b.dim(), b.randint(1, 2), b.randint(2, 4), b.randint(2, 4)])
    b.require_elements(x.size)
    zero = b.choice([None, 0, 3, 3])
    pads = [b.choice([0, 1, 2]) if axis % 4 >= 2 else 0 for axis in range(8)]
    b.require(b.opset >= 11)
    x = ops.pad(b, x, pads, None, zero if b.chance(0.8) else 1)
    dims, attributes = window(b, x, dilated=True)
    weight, shape = b.weights(U8, (2, x.shape[1], *attributes["kernel_shape"])), (x.shape[0], 2, *dims)
    if zero is None or b.chance(0.5):
        return b.op(
            "ConvInteger", [x, weight, None if zero is None else b.constant(zero, U8)], shape, I32, **attributes
        )
    step, zero = b.constant(0.25, F32), b.constant(zero, U8)
    return b.op("QLinearConv", [x, step, zero, weight, step, zero, step, zero], shape, **attributes)


@motif(2)
def bounds_in_a_row(b):
    y, op = b.pick(NUMBERS if b.chance(0.5) else FLOATS), b.choice(["Min", "Max"])
    for _ in range(b.randint(2, 3)):
        bound = b.constant(b.array(y.dtype, _along_one_axis(b, y)), y.dtype)
        y = ops.commuted(b, op if b.chance(0.9) else "Min", y, bound)
    return y
