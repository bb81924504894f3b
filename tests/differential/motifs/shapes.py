"""Shape arithmetic, and the operators that it feeds."""

import math

from .. import measures, ops, steps
from ..dims import at_least, each, replaced
from ..dtypes import BOOL, F32, I8, I32, I64
from ..measures import as_scalar, as_vector, calculate, holding, vector
from .registry import motif


@motif(4)
def bare_expression(b):
    value = measures.expression(b, b.randint(1, 4))
    if b.chance(0.15):  # Lossy casts must not be seen through.
        return ops.cast(b, ops.cast(b, calculate(b, "Mul", value, 100), b.choice([I8, BOOL])), I64)
    return value


@motif(2)
def comparison(b):
    first, second = measures.condition(b), measures.condition(b)
    chosen = calculate(b, b.choice(["And", "Or"]), first, second) if b.chance(0.3) else first
    x = b.pick()
    return ops.apply(b, "Where", chosen, x, steps.partner(b, x))


@motif(2)
def whole_shape_arithmetic(b):
    x = b.pick(ranks=range(1, 5))
    shape = measures.shape_of(b, x)
    match b.randint(0, 4):
        case 0:
            total = holding(ops.reduce(b, "ReduceProd", shape, [0], True), [x.size])
            return ops.reshape(b, x, total, (x.size,))
        case 1:
            order = b.shuffled(range(x.rank))
            dims = [x.shape[axis] for axis in order]
            return ops.reshape(b, x, holding(ops.gather(b, shape, b.ints(order), 0), dims), dims)
        case 2:
            shape = calculate(
                b, b.choice(["Add", "Mul", "Min", "Max", "Div"]), shape, [b.randint(1, 2) for _ in x.shape]
            )
            return ops.constant_of_shape(b, shape, 1, b.dtype())
        case 3:
            shape = ops.unsqueeze(b, shape, [0])
    moves = (steps.slice_, steps.split, steps.gather, steps.concat, steps.tile, steps.transpose, steps.shape)
    return steps.walk(b, shape, (*moves, steps.reduce, steps.binary, steps.expand), b.randint(1, 3))


@motif(5)
def computed_reshape(b):
    x = b.pick(ranks=range(1, 5))
    match b.randint(0, 3):
        case 0:  # Splitting the last axis into heads.
            last = x.shape[-1]
            b.require(each(lambda size: size % 2 == 0, last) if x.rank > 1 else False)
            halved = calculate(b, "Div", measures.dim_of(b, x, x.rank - 1), 2)
            target = vector(b, [measures.dims_of(b, x, 0, x.rank - 1), 2, halved])
            return ops.reshape(b, x, target, target.contents)
        case 1:  # Flattening, some work, and back.
            y = steps.walk(b, steps.flatten(b, x), [steps.unary, steps.cast], 1)
            return ops.reshape(b, y, measures.shape_of(b, x), x.shape)
        case 2:
            kept = b.randint(1, x.rank)
            target = vector(b, [measures.dims_of(b, x, 0, kept), -1])
            return ops.reshape(b, x, target, (*x.shape[:kept], math.prod(x.shape[kept:])))
    return steps.reshape(b, x)


@motif(3)
def pytorch_expand(b):
    """`x.expand(n, -1)`: each -1 becomes 1 by way of ConstantOfShape, Equal and Where."""
    x = b.pick(ranks=range(1, 4))
    target = vector(b, [b.dim() if dim == 1 else b.choice([-1, dim]) for dim in (1, *x.shape)])
    ones = holding(ops.constant_of_shape(b, measures.shape_of(b, target), 1, I64), [1] * target.size)
    is_kept = calculate(b, "Equal", target, calculate(b, "Mul", ones, -1))
    return ops.expand(b, x, calculate(b, "Where", is_kept, ones, target))


@motif(3)
def computed_slice(b):
    x = b.pick(ranks=range(1, 5))
    start = as_vector(b, measures.expression(b, b.randint(0, 2))) if b.chance(0.4) else [b.randint(0, 1)]
    end = as_vector(b, measures.expression(b, b.randint(0, 2))) if b.chance(0.8) else [ops.END]
    return ops.slice_(b, x, [steps.any_axis(b, x)], start, end, b.choice([None, [1], [1], [2], [-1]]))


@motif(2)
def growing_cache(b):
    """Appends to a past that may be empty, and cuts the new part off again."""
    x = b.pick(ranks=range(1, 5))
    axis = steps.any_axis(b, x)
    past = b.like(x.dtype, replaced(x.shape, axis, b.dim()))
    present = ops.concat(b, [past, x], axis)
    # The second is a near miss: `[-n:]` is everything where n is 0.
    start = measures.dim_of(b, past, axis) if b.chance(0.5) else calculate(b, "Neg", measures.dim_of(b, x, axis))
    y = ops.slice_(b, present, [axis], as_vector(b, start), [ops.END])
    return b.choice([y, measures.shape_of(b, y)])


@motif(2)
def computed_pad(b):
    x = b.pick(ranks=range(1, 4))
    axis = steps.any_axis(b, x)
    if b.chance(0.5):
        amount = measures.count(b)
    else:  # Up to a multiple of the window.
        amount = calculate(b, "Mod", calculate(b, "Sub", 3, calculate(b, "Mod", measures.dim_of(b, x, axis), 3)), 3)
    return ops.pad(b, x, vector(b, replaced([0] * 2 * x.rank, axis + x.rank, amount)))


@motif(3)
def computed_size(b):
    x = b.pick(ranks=range(1, 4))
    size = measures.count(b)
    match b.randint(0, 2):
        case 0:
            y = ops.tile(b, x, vector(b, replaced([1] * x.rank, steps.any_axis(b, x), size)))
        case 1:
            y = ops.expand(b, x, vector(b, [size, *[1] * x.rank]))
        case _:
            y = ops.constant_of_shape(b, vector(b, [size, b.dim()]), b.randint(0, 2), b.dtype())
    return measures.shape_of(b, y) if b.chance(0.4) else y


@motif(3)
def positions(b):
    """A Range over dims, and the causal mask made of it."""
    start = as_scalar(b, measures.count(b)) if b.chance(0.3) else b.ints(b.choice([0, 0, 1]))
    limit = measures.expression(b, b.randint(0, 1))
    limit = as_scalar(b, calculate(b, "Add", limit, start) if b.chance(0.4) else limit)
    step = b.choice([1, 1, 1, 2, -1])
    bounds = [start, limit] if step > 0 else [limit, start]
    length = each(lambda first, last: len(range(first, last, step)), *(bound.contents[0] for bound in bounds))
    b.require(at_least(16, length))
    dtype = b.choice([I64, I64, I64, I32, F32])
    bounds = [bound if dtype == I64 else ops.cast(b, bound, dtype) for bound in bounds]
    result = b.op("Range", [*bounds, b.constant(step, dtype)], (length,))
    if b.chance(0.4):
        return ops.apply(b, b.choice(ops.PREDICATES), ops.unsqueeze(b, result, [1]), result)
    return measures.shape_of(b, result) if b.chance(0.3) else result


@motif(4)
def shape_of_anything(b):
    """Turns what inference believes into an output."""
    x = b.pick(ranks=range(7))
    return measures.shape_of(b, x) if b.chance(0.8) else holding(b.op("Size", [x], (), I64), [x.size])
