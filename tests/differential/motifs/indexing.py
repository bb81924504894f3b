"""Parts of an axis, assignments to them, the views around both, and fills."""

import itertools
import math

import numpy as np

from .. import measures, ops, steps
from ..dims import at_least, is_fixed, replaced
from ..dtypes import F32, FLOATS, I64, NUMBERS
from .registry import motif


def _with_long_axis(b):
    x = b.pick(ranks=range(1, 4))
    axis = steps.any_axis(b, x)
    if not is_fixed(x.shape[axis]) or x.shape[axis] < 3:
        x = b.like(x.dtype, replaced(x.shape, axis, b.dim() + 4 if b.chance(0.2) else b.choice([3, 4, 6])))
    return x, axis


def _bounds(b, size):
    """Extents that tile an axis of this size, or that now and then miss by one."""
    cuts = [0, *sorted(b.rng.sample(range(1, size), min(size - 1, b.randint(1, 2)))), size]
    return [(max(start - b.chance(0.07), 0), end) for start, end in itertools.pairwise(cuts)]


def _cut(b, x, axis, start, end):
    """`x[start:end]`, with the bounds spelled from either end where that means the same."""
    size = x.shape[axis]
    if is_fixed(size) and start >= 0:
        start = b.choice([start, start - size]) if start < size else start
        end = b.choice([end, end - size if end < size else ops.END])
    return ops.slice_(b, x, [axis], [start], [end], b.sometimes([1]) if b.opset >= 10 else None)


def _in_shape(b, x, shape):
    return x if x.shape == tuple(shape) else steps.reshape_to(b, x, [[dim] for dim in shape])


@motif(4)
def tiling_slices(b):
    x, axis = _with_long_axis(b)
    size = x.shape[axis] if is_fixed(x.shape[axis]) else 4
    parts = [
        steps.walk(b, _cut(b, x, axis, *extent), [steps.unary, steps.slice_], b.randint(0, 1))
        for extent in b.shuffled(_bounds(b, size))
    ]
    return ops.concat(b, parts, axis) if len({replaced(part.shape, axis) for part in parts}) == 1 else parts[-1]


@motif(3)
def part_of_concat(b):
    x = b.pick(ranks=range(1, 4))
    axis = steps.any_axis(b, x)
    parts = b.shuffled([x, *(b.like(x.dtype, replaced(x.shape, axis, b.dim())) for _ in range(b.randint(1, 2)))])
    whole, lengths = ops.concat(b, parts, axis), [part.shape[axis] for part in parts]
    if is_fixed(*lengths) and b.chance(0.25):
        return b.choice(ops.split(b, whole, axis, b.choice([lengths, lengths[::-1]])))
    if b.chance(0.4):
        return b.choice([steps.gather, steps.slice_])(b, whole)
    start, end = sorted(b.rng.sample(range(len(parts) + 1), 2))
    start, end = (measures.vector(b, [sum(lengths[:joint])]) for joint in (start, end))
    return ops.slice_(b, whole, [axis], start, end)


@motif(3)
def single_elements(b):
    x = b.pick(ranks=range(1, 5))
    axis = steps.any_axis(b, x)
    size = x.shape[axis]
    if is_fixed(size) and b.chance(0.5):
        parts = b.shuffled(ops.split(b, x, axis, [1] * size))
    else:
        index = b.choice([0, 1, -1, -2])
        b.require(at_least(size, index + 1 if index >= 0 else -index))
        parts = [ops.slice_(b, x, [axis], [index], [index + 1 or ops.END])]
    results = [ops.squeeze(b, part, [axis]) if b.chance(0.85) else steps.reshape(b, part) for part in parts]
    return results[-1]


@motif(2)
def gather_in_order(b):
    x = b.pick(ranks=range(1, 4))
    axis = steps.any_axis(b, x)
    size = x.shape[axis]
    if not is_fixed(size):
        return ops.gather(b, x, _range(b, 0, size), axis)
    order = b.shuffled(range(size)) if b.chance(0.2) else range(size)
    shape = b.choice([(size,), (1, size), (size, 1), () if size == 1 else (size,)])
    return ops.gather(b, x, b.constant(np.reshape(order, shape), I64), axis)


@motif(3)
def windows(b):
    x, axis = _with_long_axis(b)
    length, new_axis = b.randint(1, 2), b.choice([axis, axis, axis + 1, 0, None])
    starts = [b.randint(0, 3 - length) for _ in range(b.randint(2, 4))]
    parts = [_cut(b, x, axis, start, start + length) for start in starts]
    if new_axis is None:
        return ops.concat(b, parts, axis)
    return ops.concat(b, [ops.unsqueeze(b, part, [new_axis]) for part in parts], new_axis)


def _range(b, start, end, step=1):
    first, last = (measures.as_scalar(b, measures.vector(b, [bound])) for bound in (start, end))
    return b.op("Range", [first, last, b.ints(step)], [(end - start) * step], I64)


def _assign(b, x, axis, start, end):
    """`x[..., start:end] = updates`, with an index for each position up to that axis."""
    positions = (*x.shape[:axis], end - start)
    columns = []
    for at, dim in enumerate(positions):
        first = start if at == axis else 0
        count = _range(b, first + dim - 1, first - 1, -1) if b.chance(0.05) else _range(b, first, first + dim)
        count = _in_shape(b, count, [dim, *[1] * (axis - at)])
        columns.append(ops.unsqueeze(b, ops.expand(b, count, measures.vector(b, positions)), [axis + 1]))
    updates = b.like(x.dtype, replaced(x.shape, axis, end - start))
    reduction = b.sometimes("add", 0.1) if b.opset >= 16 and x.dtype == F32 else None
    indices = ops.concat(b, columns, axis + 1) if axis else columns[0]
    return b.op("ScatterND", [x, indices, updates], reduction=reduction)


@motif(3)
def assignments(b):
    x = b.pick(ranks=range(1, 4))
    b.require_elements(x.size)
    axis = steps.any_axis(b, x)
    size = x.shape[axis]
    extents = _bounds(b, size) if is_fixed(size) and size > 1 and b.chance(0.7) else [(0, size)]
    for extent in b.shuffled(extents)[b.chance(0.1) and len(extents) > 1 :]:
        x = _assign(b, x, axis, *extent)
    return x


@motif(2)
def flattened_stack(b):
    x = b.pick(ranks=range(1, 4))
    axis = b.randint(0, x.rank)
    parts = [x, *(b.like(x.dtype, x.shape) for _ in range(b.randint(1, 2)))]
    stack = ops.concat(b, [ops.unsqueeze(b, part, [axis]) for part in parts], axis)
    at = min(b.choice([axis, axis, max(axis - 1, 0)]), x.rank - 1)
    groups = [[dim] for dim in stack.shape]
    groups[at : at + 2] = [list(stack.shape[at : at + 2])]
    return steps.reshape_to(b, stack, groups)


def _grouped(b, dims):
    groups = [[dims[0]]]
    for dim in dims[1:]:
        groups[-1].append(dim) if b.chance(0.4) else groups.append([dim])
    return groups


@motif(3)
def transposed_runs(b):
    """The same factors, grouped in one way before the Transpose and in another after it."""
    dims = [b.dim() for _ in range(b.randint(3, 5))]
    x = b.like(b.dtype(), [math.prod(group) for group in _grouped(b, dims)])
    runs = b.shuffled(_grouped(b, range(len(dims))))
    moved = ops.transpose(b, _in_shape(b, x, dims), itertools.chain(*runs))
    return steps.reshape_to(b, moved, _grouped(b, moved.shape))


@motif(3)
def products_of_rows(b):
    x = b.pick(FLOATS, [3, 4])
    *leading, depth = x.shape
    b.require_elements(x.size)
    rows = steps.reshape_to(b, x, [leading, [depth]])
    for _ in range(b.choice([1, 1, 2])):
        width, is_transposed = b.randint(1, 3), b.sometimes(1, 0.3)
        if b.chance(0.3):
            product = ops.matmul(b, rows, b.weights(x.dtype, (depth, width)))
        else:
            weight = b.weights(x.dtype, (width, depth) if is_transposed else (depth, width))
            bias = b.weights(x.dtype, b.choice([(width,), (width,), (1, width), (rows.shape[0], 1)]))
            operands, alpha = [rows, weight, b.sometimes(bias, 0.8)], b.sometimes(2.0, 0.1)
            product = b.op("Gemm", operands, (rows.shape[0], width), transB=is_transposed, alpha=alpha)
        result = _in_shape(b, product, [*(leading[::-1] if b.chance(0.15) else leading), width])
    return result


@motif(2)
def resize_to_computed_sizes(b):
    b.require(b.opset >= 11)
    x = b.pick(FLOATS, [2, 4], where=lambda value: not is_fixed(*value.shape))
    b.require_elements(x.size)
    sizes = measures.calculate(b, "Mul", measures.shape_of(b, x), [1] * (x.rank - 2) + [b.randint(1, 3), 2])
    if b.chance(0.25):
        sizes = measures.calculate(b, b.choice(["Add", "Div"]), sizes, [1] * (x.rank - 1) + [2])
        b.require(sizes.contents[:-2] == x.shape[:-2])
    elif b.chance(0.3):
        there = ops.apply(b, "Mul", ops.cast(b, sizes, F32), b.constant([1] * (x.rank - 1) + [2], F32))
        there.tolerance = 0  # These products are exact.
        sizes = measures.holding(ops.cast(b, there, I64), (*sizes.contents[:-1], sizes.contents[-1] * 2))
        b.withdraw(there)
    nothing = b.constant([], F32) if b.opset < 13 else None
    return b.op(
        "Resize",
        [x, nothing, nothing, sizes],
        sizes.contents,
        mode=b.choice(["nearest", "linear", "cubic"]) if x.dtype == F32 else None,
        coordinate_transformation_mode=b.choice([None, "asymmetric", "align_corners", "pytorch_half_pixel"]),
        nearest_mode=b.choice([None, "floor", "ceil"]),
    )


@motif(4)
def fills(b):
    x = b.pick(NUMBERS, range(1, 4), where=lambda value: not is_fixed(*value.shape))
    shape = measures.shape_of(b, x)

    def filled():
        number = b.choice([0, 1, 1, 2, 3])
        if b.chance(0.3):
            return ops.expand(b, b.constant(number, x.dtype), shape)
        return ops.constant_of_shape(b, shape, number, x.dtype)

    def with_uniform(b, fill):
        return steps.combine(b, fill, filled() if b.chance(0.4) else b.weights(x.dtype, b.choice([(), (1,)])))

    fill = filled()
    fill = b.attempt(b.choice([with_uniform, with_uniform, steps.unary, steps.cast, steps.lopsided]), fill) or fill
    return steps.combine(b, fill, x) if fill.dtype == x.dtype and b.chance(0.6) else fill


@motif(1)
def pad_on_any_axes(b):
    b.require(b.opset >= 18)
    x = b.pick(NUMBERS, range(1, 5))
    axis, after = steps.any_axis(b, x), b.choice([0, 0, 0, 1])
    operands = [x, b.ints([0, after]), None, b.input(I64, (1,), (axis,))]
    return b.op("Pad", operands, replaced(x.shape, axis, x.shape[axis] + after))
