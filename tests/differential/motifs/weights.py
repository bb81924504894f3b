"""Layers with weights, and the neighbours that may be folded into them."""

import math

from .. import ops, steps
from ..dims import at_least, is_fixed, replaced
from ..dtypes import F32, FLOATS, I32, NUMBERS
from .cleanup import filled
from .registry import motif


def image(b, ranks=(3, 4, 4)):
    """A batch with a fixed number of channels."""
    fitting = [x for x in b.pool if x.is_float and x.rank in ranks and x.shape[1] in (1, 2, 3, 4)]
    if fitting and b.chance(0.6):
        return fitting[-1]
    channels = b.choice([1, 2, 2, 3, 4])
    spatial = [b.choice([channels, 3, 4, b.dim() + 2]) for _ in range(b.choice(ranks) - 2)]
    return b.input(b.dtype(FLOATS), [b.dim(), channels, *spatial])


def _bias(b, dtype, shape):
    return b.choice([lambda: None, lambda: filled(b, 0, dtype, shape), *[lambda: b.weights(dtype, shape)] * 2])()


def window(b, x, *, dilated, ceil_mode=None):
    """Random attributes of a sliding window, and the spatial dims that they give."""
    spatial = x.shape[2:]
    kernel = [b.choice([1, 2, 2, 3, 3]) for _ in spatial]
    strides = [b.choice([1, 1, 1, 2]) for _ in spatial]
    auto_pad = None if ceil_mode else b.choice([*[None] * 6, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    explicit = auto_pad in (None, "NOTSET")
    dilations = [b.choice([1, 1, 1, 2]) if dilated and explicit else 1 for _ in spatial]
    pads = [b.randint(0, min(size - 1, 1)) for size in kernel * 2] if explicit and b.chance(0.5) else None
    dims = []
    for axis, (dim, size, stride, dilation) in enumerate(zip(spatial, kernel, strides, dilations, strict=True)):
        b.require_elements(dim)
        # onnxruntime and the specification part ways where a window would hold nothing but padding.
        b.require(size >= stride or not (ceil_mode or auto_pad in ("SAME_UPPER", "SAME_LOWER")))
        b.require(at_least(dim, dilation))
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            dims.append((dim + stride - 1) // stride)
            continue
        room = dim + (sum(pads[axis :: len(spatial)]) if pads else 0) - (size - 1) * dilation - 1
        b.require(at_least(room, 0))
        dims.append((room + (stride - 1 if ceil_mode else 0)) // stride + 1)
        b.require(at_least(dim + (pads[axis] if pads else 0) - 1, (dims[-1] - 1) * stride))
    return dims, {
        "kernel_shape": kernel,
        "strides": strides if max(strides) > 1 else b.sometimes(strides),
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": pads,
        "auto_pad": auto_pad,
        "ceil_mode": ceil_mode,
    }


def _groups(b, channels):
    return b.choice([count for count in (1, 1, 2, channels) if channels % count == 0])


def conv(b, x):
    dims, attributes = window(b, x, dilated=True)
    group = _groups(b, x.shape[1])
    channels = group * b.randint(1, 2 if group > 1 else 4)
    weight = b.weights(x.dtype, (channels, x.shape[1] // group, *attributes["kernel_shape"]))
    attributes["kernel_shape"] = b.sometimes(attributes["kernel_shape"], 0.7)
    operands = [x, weight, _bias(b, x.dtype, (channels,))]
    for _ in range(b.choice([1, 1, 1, 1, 2])):  # The second shares the weights of the first.
        y = b.op("Conv", operands, (x.shape[0], channels, *dims), group=group, **attributes)
        attributes["kernel_shape"] = weight.shape[2:]
    return y


def conv_transpose(b, x):
    b.require_elements(x.size)
    group, per_group = _groups(b, x.shape[1]), b.randint(1, 2)
    kernel, strides = ([b.randint(1, 2) for _ in x.shape[2:]] for _ in range(2))
    extra = [b.randint(0, stride - 1) for stride in strides]
    crop = [b.randint(0, size - 1) for size in kernel]
    dims = [(n - 1) * s + k + e - c for n, s, k, e, c in zip(x.shape[2:], strides, kernel, extra, crop, strict=True)]
    return b.op(
        "ConvTranspose",
        [x, b.weights(x.dtype, (x.shape[1], per_group, *kernel)), _bias(b, x.dtype, (group * per_group,))],
        (x.shape[0], group * per_group, *dims),
        group=group,
        strides=strides,
        output_padding=extra if any(extra) else None,
        pads=crop + [0] * len(crop) if any(crop) else None,
    )


def pool(b, x, op=None):
    op = op or b.choice(["AveragePool", "MaxPool", "MaxPool", "LpPool"])
    b.require_elements(x.shape[1])
    dims, attributes = window(b, x, dilated=b.chance(0.3), ceil_mode=b.sometimes(1, 0.2))
    if op == "AveragePool":
        attributes["count_include_pad"] = b.choice([None, 0, 1, 1])
    return b.op(op, [x], (*x.shape[:2], *dims), **attributes)


def gemm(b, x, transposed_weight=False):
    b.require_elements(x.size)
    trans_a, trans_b = b.sometimes(1, 0.2), b.sometimes(1)
    rows, inner = x.shape[::-1] if trans_a else x.shape
    columns = b.randint(1, 4)
    shape = (columns, inner) if trans_b else (inner, columns)
    weight = ops.transpose(b, b.like(x.dtype, shape[::-1]), [1, 0]) if transposed_weight else b.weights(x.dtype, shape)
    bias = _bias(b, x.dtype, b.choice([(columns,), (columns,), (1, columns), (), (rows, 1), (rows, columns)]))
    scales = {"alpha": b.sometimes(0.5, 0.3), "beta": b.sometimes(b.choice([2.0, 0.0]), 0.3)}
    return b.op("Gemm", [x, weight, bias], (rows, columns), transA=trans_a, transB=trans_b, **scales)


def batch_norm(b, x):
    shape = x.shape[1:2]
    b.require(x.rank >= 2 and is_fixed(*shape))
    scale, bias, mean = (b.weights(x.dtype, shape) for _ in range(3))
    operands = [x, b.input(x.dtype, shape) if b.chance(0.05) else scale, bias, mean]
    operands.append(b.constant(abs(b.array(x.dtype, shape)) + 0.25, x.dtype))
    epsilon = b.choice([None, 1e-3, 0.1])
    if b.opset < 14 or b.chance(0.9):
        return b.op("BatchNormalization", operands, epsilon=epsilon)
    # onnxruntime updates the running statistics in place, so each feed must bring its own.
    b.require(not b.closed)
    b.require_elements(x.size)
    operands[3:] = [b.op("Abs", [b.input(x.dtype, shape)]) for _ in range(2)]
    b.withdraw(*operands[3:])
    outputs = [b.value(x.dtype, dims) for dims in (x.shape, shape, shape)]
    b.node("BatchNormalization", operands, outputs, epsilon=0.1, training_mode=1)
    return outputs[0]


def scale_or_shift(b, x):
    per_channel = (x.shape[1], *[1] * (x.rank - 2))
    along_width, enlarging = x.shape[-1:], (1,) * (x.rank + 1)
    shape = b.choice([per_channel, per_channel, (1, *per_channel), (1, *per_channel), (), (1,), along_width, enlarging])
    return ops.commuted(b, b.choice(["Add", "Add", "Mul", "Mul", "Sub"]), x, b.weights(x.dtype, shape))


@motif(11)
def layer_and_followers(b):
    layer = b.choice([conv, conv, conv, conv_transpose, conv_transpose, gemm, gemm, pool])
    y = layer(b, b.pick(FLOATS, [2]) if layer is gemm else image(b))
    return steps.walk(b, y, [batch_norm, scale_or_shift], b.randint(1, 3))


@motif(6)
def padded_layer(b):
    x = image(b)
    pads = [b.choice([0, 1, 1, 2]) if axis % x.rank >= 2 else 0 for axis in range(2 * x.rank)]
    if b.chance(0.15):
        pads[b.rng.randrange(len(pads))] = b.choice([1, -1])
    x = ops.pad(b, x, pads, b.choice([*[None] * 5, "constant", "edge"]), b.choice([None, None, 0, 0, 0, 1]))
    op = b.choice(["Conv", "Conv", "AveragePool", "AveragePool", "MaxPool"])
    return conv(b, x) if op == "Conv" else pool(b, x, op)


@motif(4)
def matmul_and_add(b):
    x = b.pick(FLOATS if b.chance(0.9) else NUMBERS, b.choice([[2], [2], [1, 2, 3]]))
    y = ops.matmul(b, x, b.weights(x.dtype, (x.shape[-1], b.randint(1, 4))))
    y = ops.commuted(b, "Add", y, b.weights(y.dtype, y.shape[-1:]) if b.chance(0.5) else steps.partner(b, y))
    return steps.walk(b, y, [batch_norm], b.chance(0.2))


@motif(4)
def recurrent(b):
    x = b.pick([F32], [3], where=lambda x: is_fixed(x.shape[2]))
    b.require_elements(x.size)
    op, gates = b.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction = b.choice([None, None, "reverse", "bidirectional"])
    (length, batch, width), ways, hidden = x.shape, 1 + (direction == "bidirectional"), b.randint(1, 2)
    state_shape = (ways, batch, hidden)
    operands = [x, b.weights(F32, (ways, gates * hidden, width)), b.weights(F32, (ways, gates * hidden, hidden))]
    operands.append(_bias(b, F32, (ways, 2 * gates * hidden)))
    operands.append(b.constant([1] * batch, I32) if is_fixed(batch) and b.chance(0.15) else None)
    states = 1 + (op == "LSTM")
    operands += [_initial_state(b, state_shape) if b.chance(0.8) else None for _ in range(states)]
    if op == "LSTM" and b.chance(0.2):
        operands.append(_bias(b, F32, (ways, 3 * hidden)))
    outputs = [b.value(F32, shape) for shape in [(length, *state_shape), *[state_shape] * states]]
    outputs = outputs[: b.randint(1, len(outputs))]
    outputs[:-1] = [b.sometimes(output, 0.7) for output in outputs[:-1]]
    b.node(op, operands, outputs, hidden_size=hidden, direction=direction)
    b.draft.reads += [b.sometimes(output) for output in outputs[:-1]]  # What counts as read is left unused.
    return outputs[-1]


def _initial_state(b, shape):
    fill = b.choice([0, 0, 0, 0, 0.5])
    match b.randint(0, 4):
        case 0:  # One layer's share of the state of a stack.
            stack = filled(b, fill, F32, replaced(shape, 0, 2 * shape[0]))
            return ops.slice_(b, stack, [0], [shape[0]], [ops.END])
        case 1:
            return ops.transpose(b, filled(b, fill, F32, (shape[1], shape[0], shape[2])), [1, 0, 2])
        case 2 if is_fixed(*shape):
            return ops.reshape(b, filled(b, fill, F32, (math.prod(shape),)), shape, shape)
        case 3 if shape[2] == 2:  # Not filled with one number, whatever it was before.
            return ops.pad(b, filled(b, fill, F32, replaced(shape, 2, 1)), [0, 0, 0, 0, 0, 1], fill=b.randint(0, 1))
    return filled(b, fill, F32, shape)
