"""Standard operators written out, as exporters do for opsets that lack them."""

import math

from .. import ops, steps
from ..dims import is_fixed
from ..dtypes import F16, F32, FLOATS
from ..ops import apply, commuted
from .registry import motif


def _about(b, x, number):
    """The pattern's own constant, now and then with another rank or a value that is not quite it."""
    number *= b.choice([1.02, 0.9]) if b.chance(0.04) else 1
    return b.constant(b.choice([[number], [[number]]]) if b.chance(0.08) else number, x.dtype)


def _same(b, x):
    """The value that the pattern reads again, or rarely an impostor."""
    return b.like(x.dtype, x.shape) if b.chance(0.05) else x


def _divided(b, x, divisor):
    if b.chance(0.5):
        return apply(b, "Div", x, _about(b, x, divisor))
    return commuted(b, "Mul", x, _about(b, x, 1 / divisor))


def _product(b, *factors):
    first, second, third = b.shuffled(factors)
    return commuted(b, "Mul", apply(b, "Mul", first, second), third)


def _square(b, x):
    return apply(b, "Pow", x, 2 if b.chance(0.95) else 4) if b.chance(0.6) else apply(b, "Mul", x, _same(b, x))


def _worth_writing(b, opset):
    """Spends few nodes on a pattern where the opset lacks its operator, though raising the opset needs some."""
    b.require(b.opset >= opset or b.chance(0.1))


def _normalised(b):
    """A value to normalise, and a function that averages over its last axes, or by mistake over others."""
    x = b.pick(FLOATS, range(1, 5), where=lambda x: x.shape[-1] != 1 and (is_fixed(x.shape[-1]) or b.chance(0.2)))
    axes = list(range(max(0, x.rank - b.choice([1, 1, 1, 2])), x.rank)) if b.chance(0.9) else steps.some_axes(b, x)

    def mean(y):
        return ops.reduce(b, "ReduceMean", y, axes if b.chance(0.96) else steps.some_axes(b, y), True)

    return x, mean, x.shape[min(axes) :]


def _stabilised(b, variance):
    epsilon = b.choice([1e-5, 1e-3, 0.1]) if variance.dtype != F16 else 0.01
    return b.op("Sqrt", [commuted(b, "Add", variance, _about(b, variance, epsilon))])


def _inverse(b, x):
    return b.op("Reciprocal", [x]) if b.chance(0.6) else apply(b, "Div", _about(b, x, 1), x)


def _parameter(b, x, shape):
    return b.weights(x.dtype, shape if b.chance(0.8) else steps.broadcastable(b, x.shape))


@motif(4)
def pytorch_layer_norm(b):
    _worth_writing(b, 17)
    x, mean, shape = _normalised(b)
    centre = mean(x)
    centred = apply(b, "Sub", _same(b, x), centre) if b.chance(0.96) else apply(b, "Sub", centre, x)
    deviation = _stabilised(b, mean(_square(b, centred)))
    y = apply(b, "Div", centred if b.chance(0.8) else apply(b, "Sub", x, centre), deviation)
    for op in "Mul", "Add":
        if b.chance(0.8):
            y = commuted(b, op, y, _parameter(b, y, shape))
    return y


@motif(3)
def keras_layer_norm(b):
    """`x * inv + (beta - mean * inv)`, where `inv` is `gamma / deviation`."""
    _worth_writing(b, 17)
    x, mean, shape = _normalised(b)
    centre = mean(x)
    inv = _inverse(b, _stabilised(b, mean(_square(b, apply(b, "Sub", x, centre)))))
    if b.chance(0.85):
        inv = commuted(b, "Mul", inv, _parameter(b, x, shape))
    if b.chance(0.5):
        offset = apply(b, "Sub", _parameter(b, x, shape), commuted(b, "Mul", centre, inv))
    else:
        offset = commuted(b, "Mul", b.op("Neg", [centre]), inv)
        offset = commuted(b, "Add", offset, _parameter(b, x, shape)) if b.chance(0.85) else offset
    return commuted(b, "Add", commuted(b, "Mul", _same(b, x), inv), offset)


@motif(5)
def rms_norm(b):
    _worth_writing(b, 23)
    x, mean, shape = _normalised(b)
    wide = ops.cast(b, x, F32) if x.dtype == F16 or b.chance(0.1) else x
    root = _stabilised(b, mean(_square(b, wide)))
    y = (
        apply(b, "Div", _same(b, wide), root)
        if b.chance(0.3)
        else commuted(b, "Mul", _same(b, wide), _inverse(b, root))
    )
    y = y if wide is x else ops.cast(b, y, x.dtype)
    return commuted(b, "Mul", y, _parameter(b, y, shape)) if b.chance(0.85) else y


@motif(6)
def gelu(b):
    _worth_writing(b, 20)
    x = b.pick(FLOATS)
    if b.chance(0.5):
        gate = b.op("Erf", [_divided(b, x, math.sqrt(2))])
    else:
        cube = apply(b, "Pow", x, 3) if b.chance(0.6) else _product(b, x, x, _same(b, x))
        inner = commuted(b, "Add", x, commuted(b, "Mul", cube, _about(b, x, 0.044715)))
        gate = b.op("Tanh", [commuted(b, "Mul", inner, _about(b, x, math.sqrt(2 / math.pi)))])
    return _product(b, _same(b, x), commuted(b, "Add", gate, _about(b, x, 1)), _about(b, x, 0.5))


@motif(4)
def hard_activation(b):
    x = b.pick(FLOATS)
    match b.randint(0, 3):
        case 0:
            gate = b.op(
                "HardSigmoid", [x], alpha=b.choice([1 / 6, 1 / 6, 1 / 6, None]), beta=b.choice([None, 0.5, 0.4])
            )
            return commuted(b, "Mul", _same(b, x), gate)
        case 1:
            line = commuted(b, "Add", _divided(b, x, b.choice([6, 5])), _about(b, x, 0.5))
            gate = ops.clip(b, line, 0, b.choice([1] * 9 + [2]))
        case _:
            relu6 = ops.clip(b, commuted(b, "Add", x, _about(b, x, 3)), 0, b.choice([6] * 9 + [5]))
            if b.chance(0.4):
                return _divided(b, commuted(b, "Mul", _same(b, x), relu6), 6)
            gate = _divided(b, relu6, 6)
    return commuted(b, "Mul", _same(b, x), gate) if b.chance(0.5) else gate
