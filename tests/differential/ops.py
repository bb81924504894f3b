"""Common operators: their output shapes, and their spellings in each opset. Axes are given from the front."""

import math

import numpy as np

from .dims import FEEDS, NON_FINITE, TYPICAL, at_least, broadcast, each, is_fixed, per_feed, replaced, sizes
from .dtypes import BOOL, CODE, F32, I32, I64
from .values import Value

END = 2**63 - 1
PREDICATES = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")


def spelled(b, axis, rank):
    return axis - rank if b.opset >= 11 and b.chance(0.35) else axis


def _with_axes(b, op, x, axes, shape, input_since, **attributes):
    if b.opset >= input_since:
        return b.op(op, [x, b.ints(axes)], shape, **attributes)
    return b.op(op, [x], shape, axes=axes, **attributes)


def _same_elements(x, y):
    y.contents = x.contents if y.rank < 2 else None
    return y


def apply(b, op, *operands, **attributes):
    """An element-wise operator. Operands that are plain numbers become scalars of the last tensor's type."""
    dtype = [operand for operand in operands if isinstance(operand, Value)][-1].dtype
    operands = [operand if isinstance(operand, Value) else b.constant(operand, dtype) for operand in operands]
    shape = operands[0].shape
    for operand in operands[1:]:
        if operand.shape != shape:
            shape = broadcast(shape, operand.shape)
            b.require(shape is not None and (b.opset >= 8 or op not in ("Min", "Max", "Sum", "Mean")))
    dtype = BOOL if op in PREDICATES else operands[op == "Where"].dtype
    return b.op(op, operands, shape, dtype, **attributes)


def commuted(b, op, x, y):
    return apply(b, op, *b.shuffled([x, y]))


def require_finite(b):
    b.require(per_feed(feed != NON_FINITE for feed in FEEDS), "the result is undefined for NaN")


def cast(b, x, dtype):
    if x.is_float and dtype.kind in "iu" and x.contents is None:
        # The result is undefined for what does not fit.
        b.require(dtype in (I32, I64))
        require_finite(b)
    return b.op("Cast", [x], x.shape, dtype, to=CODE[dtype])


def clip(b, x, low, high):
    if b.opset < 11:
        return b.op("Clip", [x], min=low if low is None else float(low), max=high if high is None else float(high))
    return b.op("Clip", [x, *(bound if bound is None else b.constant(bound, x.dtype) for bound in (low, high))])


def positive(b, x):
    return apply(b, "Add", apply(b, "Abs", x), 1)


def transpose(b, x, perm):
    perm = list(perm)
    implied = perm == list(range(x.rank))[::-1] and (not perm or b.chance(0.5))
    return b.op("Transpose", [x], [x.shape[axis] for axis in perm], perm=None if implied else perm)


def squeeze(b, x, axes):
    axes = axes if b.opset >= 11 else sorted(axes)  # onnx's older inference relies on the order.
    shape = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    implied = is_fixed(*shape) and 1 not in shape and b.chance(0.3)
    axes = None if implied else [spelled(b, axis, x.rank) for axis in axes]
    return _same_elements(x, _with_axes(b, "Squeeze", x, axes, shape, 13))


def unsqueeze(b, x, axes):
    rank, dims = x.rank + len(axes), iter(x.shape)
    shape = [1 if axis in axes else next(dims) for axis in range(rank)]
    return _same_elements(x, _with_axes(b, "Unsqueeze", x, [spelled(b, axis, rank) for axis in axes], shape, 13))


def flatten(b, x, axis):
    shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return b.op("Flatten", [x], shape, axis=axis if axis == x.rank else spelled(b, axis, x.rank))


def reshape(b, x, target, shape, allowzero=None):
    """Reshapes to `shape` by a target that may hold 0 and -1, in the feeds where it does mean that shape."""
    target = b.ints(target)
    for axis, (entry, dim) in enumerate(zip(target.contents, shape, strict=True)):
        if entry == -1:
            b.require(at_least(math.prod(replaced(shape, axis)), 1))
        elif not allowzero:
            copied = x.shape[axis] if axis < x.rank else None
            means_dim = each(lambda entry, copied, dim: (entry or copied) == dim, entry, copied, dim)
            b.require(sizes(means_dim)[TYPICAL])
            b.draft.surprises |= {feed for feed in FEEDS if not sizes(means_dim)[feed]}
    return _same_elements(x, b.op("Reshape", [x, target], shape, allowzero=allowzero))


def expand(b, x, target):
    target = b.ints(target)
    shape = broadcast(x.shape, target.contents)
    b.require(shape is not None)
    return b.op("Expand", [x, target], shape)


def tile(b, x, repeats):
    repeats = b.ints(repeats)
    return b.op("Tile", [x, repeats], [dim * times for dim, times in zip(x.shape, repeats.contents, strict=True)])


def constant_of_shape(b, shape, fill, dtype):
    shape = b.ints(shape)
    implied = dtype == F32 and fill == 0 and b.chance(0.5)
    value = None if implied else b.tensor(np.array([fill]).astype(dtype))
    return b.op("ConstantOfShape", [shape], shape.contents, dtype, value=value)


def concat(b, parts, axis):
    first = parts[0]
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in parts))
    return b.op("Concat", parts, shape, axis=spelled(b, axis, first.rank))


def split(b, x, axis, lengths):
    outputs = [b.value(x.dtype, replaced(x.shape, axis, length)) for length in lengths]
    axis = None if axis == 0 and b.chance(0.5) else spelled(b, axis, x.rank)
    if len(set(lengths)) == 1 and (not is_fixed(*lengths) or b.chance(0.5)):
        if b.opset >= 18:
            b.require(at_least(lengths[0], 1))
        b.node("Split", [x], outputs, axis=axis, num_outputs=len(lengths) if b.opset >= 18 else None)
    elif b.opset >= 13:
        b.node("Split", [x, b.ints(lengths)], outputs, axis=axis)
    else:
        b.node("Split", [x], outputs, axis=axis, split=lengths)
    return outputs


def gather(b, x, indices, axis):
    shape = replaced(x.shape, axis, *indices.shape)
    return b.op("Gather", [x, indices], shape, axis=None if axis == 0 and b.chance(0.5) else spelled(b, axis, x.rank))


def _slice_length(size, start, end, step):
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return len(range(min(max(start, 0), size), min(max(end, 0), size), step))
    return len(range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step))


def slice_(b, x, axes, starts, ends, steps=None):
    computed = [bounds for bounds in (starts, ends) if isinstance(bounds, Value)]
    numbers = [bounds.contents if isinstance(bounds, Value) else bounds for bounds in (starts, ends)]
    shape = list(x.shape)
    for axis, start, end, step in zip(axes, *numbers, steps or [1] * len(axes), strict=True):
        b.require(step > 0 or end != END)  # onnxruntime reads that as "down to the first".
        shape[axis] = each(_slice_length, shape[axis], start, end, step)
    implied = list(axes) == list(range(len(axes))) and b.chance(0.4)
    axes = None if implied else [spelled(b, axis, x.rank) for axis in axes]
    if b.opset < 10:
        b.require(not computed and set(steps or [1]) == {1})
        return b.op("Slice", [x], shape, starts=starts, ends=ends, axes=axes)
    narrow = not computed and max(map(abs, [*starts, *ends])) < 2**31 and b.chance(0.15)
    return b.op("Slice", [x, *(b.ints(v, I32 if narrow else I64) for v in (starts, ends, axes, steps))], shape)


def pad(b, x, pads, mode=None, fill=None):
    computed = isinstance(pads, Value)
    amounts = pads.contents if computed else pads
    shape = []
    for dim, before, after in zip(x.shape, amounts[: x.rank], amounts[x.rank :], strict=True):
        shape.append(dim + before + after)
        b.require(each(lambda size, m, n: size > max(-m, 0) + max(-n, 0) or min(m, n) >= 0, dim, before, after))
        if mode not in (None, "constant"):
            b.require(each(lambda size, m, n: size > max(m, n) and min(m, n) >= 0, dim, before, after))
    if b.opset < 11:
        b.require(not computed)
        return b.op("Pad", [x], shape, pads=pads, mode=mode, value=fill if fill is None else float(fill))
    axes = None
    if b.opset >= 18 and not computed and b.chance(0.4):
        axes = b.shuffled([axis for axis in range(x.rank) if pads[axis] or pads[axis + x.rank]] or [0])
        pads = [pads[axis + side] for side in (0, x.rank) for axis in axes]
        axes = [spelled(b, axis, x.rank) for axis in axes]
    fill = fill if fill is None else b.constant(fill, x.dtype)
    return b.op("Pad", [x, b.ints(pads), fill, b.ints(axes)], shape, mode=mode)


def reduce(b, op, x, axes, keepdims):
    b.require_elements(*(x.shape[axis] for axis in axes))
    shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape) if keepdims or axis not in axes]
    implied = len(axes) == x.rank and b.chance(0.4)
    axes = None if implied else [spelled(b, axis, x.rank) for axis in axes]
    keepdims = None if keepdims and b.chance(0.5) else int(keepdims)
    return _with_axes(b, op, x, axes, shape, 13 if op == "ReduceSum" else 18, keepdims=keepdims)


def resize(b, x, scales, mode="nearest"):
    b.require_elements(x.size)
    shape = [each(lambda size, scale: int(size * scale), *pair) for pair in zip(x.shape, scales, strict=True)]
    b.require_elements(*shape)
    if b.opset < 9:
        b.require(min(scales) >= 1)
        return b.op("Upsample", [x], shape, mode=mode, scales=[float(scale) for scale in scales])
    if b.opset < 11:
        b.require(min(scales) >= 1 or b.opset == 10)
        return b.op("Resize" if b.opset == 10 else "Upsample", [x, b.constant(scales, F32)], shape, mode=mode)

    axes = b.shuffled([axis for axis, scale in enumerate(scales) if scale != 1]) if b.opset >= 18 else None
    axes = b.sometimes(axes or None, 0.3)
    listed = axes or range(x.rank)
    nothing = b.constant([], F32) if b.opset < 13 or b.chance(0.2) else None
    if is_fixed(*shape) and b.chance(0.5):
        operands = [x, nothing, nothing, b.ints([shape[axis] for axis in listed])]
    else:
        operands = [x, nothing, b.constant([scales[axis] for axis in listed], F32)]
    return b.op(
        "Resize",
        operands,
        shape,
        mode=mode,
        axes=axes,
        coordinate_transformation_mode=b.choice([None, "asymmetric", "align_corners", "pytorch_half_pixel"]),
        nearest_mode=b.choice([None, "floor", "ceil"]),
    )


def matmul(b, x, y):
    b.require_elements(x.size, y.size)
    batch = broadcast(x.shape[:-2], y.shape[:-2])
    b.require(batch is not None)
    return b.op("MatMul", [x, y], (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.rank > 1 else ())))
