"""Arithmetic on shapes as exporters write it. Every value here knows its `contents` in each feed."""

import operator
from functools import reduce

from . import ops
from .dims import at_least, each, is_fixed
from .dtypes import BOOL, F32, I32, I64


def _truncating_div(m, n):
    return abs(m) // abs(n) * (1 if (m < 0) == (n < 0) else -1)


ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncating_div,
    "Mod": operator.mod,
    "Min": min,
    "Max": max,
    "Equal": operator.eq,
    "Less": operator.lt,
    "Greater": operator.gt,
    "LessOrEqual": operator.le,
    "GreaterOrEqual": operator.ge,
    "Where": lambda condition, m, n: m if condition else n,
    "Neg": operator.neg,
    "Abs": abs,
    "Not": operator.not_,
    "And": operator.and_,
    "Or": operator.or_,
}


def holding(value, contents):
    value.contents = tuple(contents)
    return value


def calculate(b, op, *operands):
    operands = [b.ints(operand) for operand in operands]
    result = ops.apply(b, op, *operands)
    columns = [operand.contents * (result.size if operand.size == 1 else 1) for operand in operands]
    return holding(result, (each(ARITHMETIC[op], *row) for row in zip(*columns, strict=True)))


def as_scalar(b, value):
    if value.rank == 0:
        return value
    return ops.squeeze(b, value, [0]) if b.chance(0.7) else ops.reshape(b, value, [], ())


def as_vector(b, value):
    if value.rank == 1:
        return value
    return ops.unsqueeze(b, value, [0]) if b.chance(0.8) else ops.reshape(b, value, [b.choice([1, -1])], (1,))


def shape_of(b, x):
    return holding(b.op("Shape", [x], (x.rank,), I64), x.shape)


def dims_of(b, x, start, end):
    """A vector of the dims from `start` up to `end`."""
    first = b.choice([start, start - x.rank])
    last = b.choice([end, end - x.rank if end < x.rank else ops.END])
    if b.opset >= 15 and b.chance(0.5):
        result = b.op("Shape", [x], (end - start,), I64, start=first or None, end=None if last == ops.END else last)
    else:
        result = ops.slice_(b, shape_of(b, x), [0], [first], [last])
    return holding(result, x.shape[start:end])


def dim_of(b, x, axis):
    """One dim, as a scalar or as a vector of one element."""
    if b.chance(0.35):
        return dims_of(b, x, axis, axis + 1)
    index = ops.spelled(b, axis, x.rank)
    return holding(ops.gather(b, shape_of(b, x), b.ints(b.choice([index, [index]])), 0), [x.shape[axis]])


def measure(b, dim):
    """This dim, read from any tensor that has it."""
    known = [value for value in b.pool if value.contents == (dim,) and value.dtype == I64 and value.rank < 2]
    if known and b.chance(0.5):
        return b.choice(known)
    places = [(x, axis) for x in b.pool for axis in range(x.rank) if x.shape[axis] == dim]
    if not places:
        return b.input(I64, (1,), (dim,))
    result = dim_of(b, *b.choice(places))
    return _detour(b, result) if b.chance(0.15) else result


def _detour(b, size):
    """The same size again, after steps that cancel."""
    k = b.randint(1, 3)
    match b.randint(0, 4):
        case 0:
            return calculate(b, "Sub", calculate(b, "Add", size, k), k)
        case 1:
            return calculate(b, "Div", calculate(b, "Mul", size, k), k)
        case 2 if b.opset >= 12:
            return calculate(b, "Max", size, 0)
        case 3:
            return calculate(b, "Neg", calculate(b, "Neg", size))
    there = holding(ops.cast(b, size, b.choice([I32, F32, I64])), size.contents)
    return holding(ops.cast(b, there, I64), size.contents)


def product(b, dims):
    return reduce(lambda m, n: calculate(b, "Mul", m, n), [measure(b, dim) for dim in dims])


def vector(b, entries):
    """Joins numbers, dims to be measured and computed values into one vector."""
    if all(isinstance(entry, int) for entry in entries):
        return b.ints(entries)
    parts = [
        b.ints([entry]) if isinstance(entry, int) else as_vector(b, entry if is_fixed(entry) else measure(b, entry))
        for entry in entries
    ]
    if len(parts) == 1 and b.chance(0.5):
        return parts[0]
    return holding(ops.concat(b, parts, 0), (dim for part in parts for dim in part.contents))


def any_size(b):
    x = b.pick(ranks=range(1, 5))
    if b.chance(0.1):
        return holding(b.op("Size", [x], (), I64), [x.size])
    return dim_of(b, x, b.rng.randrange(x.rank))


def expression(b, steps):
    """A random integer expression of dims, which may well be negative."""
    value = any_size(b)
    for _ in range(steps):
        value = b.attempt(_extend, value) or value
    return value


def _extend(b, value):
    op = b.choice(["Add", "Add", "Sub", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Where", "Cast"])
    if op in ("Neg", "Abs"):
        return calculate(b, op, value)
    if op == "Cast":
        return _scaled_as_float(b, value)
    if op in ("Div", "Mod"):
        divisor = calculate(b, "Add", any_size(b), 1) if b.chance(0.2) else b.choice([1, 2, 2, 3, -2])
        return calculate(b, op, value, divisor)
    other = any_size(b) if b.chance(0.3) else b.choice([-1, 0, 1, 1, 2, 3])
    if op == "Where":
        return calculate(b, op, calculate(b, b.choice(ops.PREDICATES), value, other), b.randint(0, 3), value)
    return calculate(b, op, *b.shuffled([value, other]))


def _scaled_as_float(b, value):
    """`int(size * scale)`, as in a traced interpolation. These products are exact."""
    scale = b.choice([0.5, 1.0, 1.5, 2.0])
    scaled = holding(ops.apply(b, "Mul", ops.cast(b, value, F32), scale), ())
    scaled.tolerance = 0
    result = ops.cast(b, scaled, I64)
    b.withdraw(scaled)
    return holding(result, [each(lambda size: int(size * scale), *value.contents)])


def count(b):
    """An expression that is small and not negative."""
    value = expression(b, b.randint(0, 2))
    b.require(at_least(value.contents[0], 0))
    b.require(at_least(12, value.contents[0]))
    return value


def condition(b):
    """A boolean of one element: constant, fed, or a comparison of dims that may or may not be decidable."""
    match b.randint(0, 4):
        case 0 | 1:
            return b.constant(b.choice([True, False, [True], [False]]), BOOL)
        case 2:
            return b.input(BOOL, (), (each(lambda size: size % 2 == 0, b.draft.new_dynamic_dim()),))
    other = any_size(b) if b.chance(0.3) else b.randint(-1, 3)
    result = calculate(b, b.choice(ops.PREDICATES), expression(b, b.randint(0, 1)), other)
    return calculate(b, "Not", result) if b.chance(0.2) else result
