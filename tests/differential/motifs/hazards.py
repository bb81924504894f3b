"""What is easily got wrong although each node is plain: whole numbers, unknown operators, dummy caches, twins."""

import numpy as np

from .. import ops
from ..dims import each
from ..dtypes import F32, F64, I64
from .registry import motif

# Products and quotients of these are whole, or just miss it.
NUMBERS = (3, 7, 10, 30, 49, 255, 1000, 0.1, 0.3, 1 / 3, 1e-7, 1, 0.5)


@motif(4)
def arithmetic_before_a_step(b):
    """No bit may change on the way, so the values have no tolerance and nothing else reads them."""
    x = ops.cast(b, b.input(I64, [b.dim(), 4]), b.choice([F32, F32, F64]))
    for _ in range(b.randint(2, 4)):
        op, number = b.choice(["Mul", "Div", "Mul", "Div", "Add", "Sub"]), b.choice(NUMBERS)
        result = ops.apply(b, op, *([x, number] if op == "Div" else b.shuffled([x, number])))
        if b.chance(0.2):
            b.withdraw(result)
            result = ops.transpose(b, result, [1, 0]) if b.chance(0.5) else b.op("Relu", [result])
        b.withdraw(x, result)
        x, result.tolerance = result, 0
    match b.choice(["Floor", "Ceil", "Round", "Sign", "Cast", "Equal", "Less"]):
        case "Cast":
            return b.op("Cast", [ops.clip(b, x, -1e9, 1e9)], x.shape, I64, to=7)
        case "Equal" | "Less" as op:
            return ops.apply(b, op, x, b.randint(-3, 3))
        case op:
            return b.op(op, [x])


@motif(1)
def unknown_operator(b):
    """onnxruntime has it, and fastsim does not know it."""
    b.require(b.depth == 0)
    x = b.pick([F32], range(2, 5))
    b.require_elements(x.size)
    y = b.value(F32, x.shape)
    y.inherit_error("Trilu", [x])
    b.append("Trilu", [x], [y], {}, "com.microsoft")
    return y


@motif(1)
def dummy_cache(b):
    """While a cache is empty, its other dims may be anything."""
    new, length = b.pick(ranks=range(2, 5)), b.draft.new_dynamic_dim()
    b.require_elements(new.size)
    axis = b.rng.randrange(new.rank)
    dims = [each(lambda dim, length: dim if length else 1 + (dim == 1), dim, length) for dim in new.shape]
    past = b.input(new.dtype, (*dims[:axis], length, *dims[axis + 1 :]))
    shape = (*new.shape[:axis], length + new.shape[axis], *new.shape[axis + 1 :])
    return b.op("Concat", b.shuffled([past, new]), shape, axis=axis)


@motif(1)
def table_stored_twice(b):
    table = b.array(F32, (32, 8))
    head = np.ascontiguousarray(table.T)
    head[-1, -1] += b.chance(0.2)
    rows = ops.gather(b, b.constant(table, F32), b.input(I64, (2,), (3, 5)), 0)
    return ops.matmul(b, b.op("Identity", [rows]), b.constant(head, F32))
