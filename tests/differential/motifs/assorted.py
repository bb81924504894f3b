"""Operators that no rewrite aims at. They exercise inference and folding, and stand between the other motifs."""

import math

import numpy as np

from .. import measures, ops, steps
from ..dims import is_fixed, replaced, sizes
from ..dtypes import BOOL, CODE, F32, FLOATS, I32, I64, NUMBERS, U8
from . import weights
from .registry import motif


@motif(14)
def any_steps(b):
    every = (*steps.ELEMENTWISE * 2, *steps.RESHAPES, *steps.ALONG_AXES, steps.expand, steps.transpose)
    return steps.walk(b, b.pick(), every, b.randint(1, 3))


@motif(3)
def joined(b):
    x = b.pick()
    return steps.combine(b, x, b.pick([x.dtype]))


@motif(2)
def matrix_product(b):
    x = b.pick(NUMBERS, range(1, 5))
    inner, columns = x.shape[-1], b.dim()
    y = b.like(x.dtype, b.choice([(inner,), (inner, columns), (*steps.broadcastable(b, x.shape[:-2]), inner, columns)]))
    if x.rank != 2 or y.rank != 2 or b.chance(0.3):
        return ops.matmul(b, x, y)
    b.require_elements(x.size, y.size)
    equation, shape = b.choice(
        [
            ("ij,jk->ki", (columns, x.shape[0])),
            ("ij, jk", (x.shape[0], columns)),
            ("...j,jk->...k", (x.shape[0], columns)),
            ("ij,jk->j", (inner,)),
        ]
    )
    return b.op("Einsum", [x, y], shape, equation=equation)


@motif(3)
def normalisation(b):
    x = weights.image(b)
    b.require_elements(x.size)
    op = b.choice(["LayerNormalization"] * 3 + ["RMSNormalization", "InstanceNormalization", "LRN", "LpNormalization"])
    axis = b.randint(1, x.rank - 1)
    match op:
        case "InstanceNormalization":
            return b.op(op, [x, *(b.weights(x.dtype, x.shape[1:2]) for _ in range(2))], epsilon=0.01)
        case "LRN":
            b.require(x.rank == 4)
            return b.op(op, [x], size=3)
        case "LpNormalization":
            return b.op(op, [ops.positive(b, x)], axis=axis, p=b.randint(1, 2))
    operands, outputs = [x, b.weights(x.dtype, x.shape[axis:])], [b.value(x.dtype, x.shape)]
    if op == "LayerNormalization":
        operands.append(b.sometimes(b.weights(x.dtype, x.shape[axis:])))
        statistics = [b.value(F32, (*x.shape[:axis], *[1] * (x.rank - axis))) for _ in range(b.randint(0, 2))]
        outputs += statistics
        b.draft.reads += statistics[: b.randint(0, 2)]  # What counts as read is left unused.
    b.node(op, operands, outputs, axis=ops.spelled(b, axis, x.rank), epsilon=0.01)
    return outputs[0]


@motif(3)
def pooling(b):
    x = weights.image(b)
    b.require_elements(x.size)
    if b.chance(0.3):
        op = b.choice(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
        return b.op(op, [x], (*x.shape[:2], *[1] * (x.rank - 2)))
    if b.chance(0.7):
        return weights.pool(b, x)
    dims, attributes = weights.window(b, x, dilated=False)
    ops.require_finite(b)
    outputs = [b.value(dtype, (*x.shape[:2], *dims)) for dtype in (x.dtype, I64)]
    b.node("MaxPool", [x], outputs, **attributes)
    b.draft.reads.append(b.choice(outputs))
    return outputs[0]


@motif(2)
def spatial(b):
    dtype, batch, height, width = b.dtype(FLOATS), b.dim(), b.dim(), b.dim()
    deep, wide = (batch, 4, height, width), (batch, 1, height * 2, width * 2)
    match b.randint(0, 3):
        case 0:
            return b.op("DepthToSpace", [b.like(dtype, deep)], wide, blocksize=2, mode=b.sometimes("CRD"))
        case 1:
            return b.op("SpaceToDepth", [b.like(dtype, wide)], deep, blocksize=2)
        case 2:
            b.require_elements(batch, height, width)
            ops.require_finite(b)
            return b.op("GridSample", [b.like(dtype, deep), b.input(dtype, (batch, 2, 3, 2))], (batch, 4, 2, 3))
    b.require_elements(batch)
    return b.op("Col2Im", [b.like(dtype, (batch, 4, 2)), b.ints([2, 3]), b.ints([2, 2])], (batch, 1, 2, 3))


@motif(4)
def indexing(b):
    x = b.pick(ranks=range(1, 5))
    b.require_elements(x.size)
    axis = steps.any_axis(b, x)
    least = [max(1, min(sizes(dim))) for dim in x.shape]
    index = b.rng.randrange(least[axis]) - (least[axis] if b.opset >= 11 and b.chance(0.3) else 0)
    corner = replaced(least, axis, 1)
    match b.randint(0, 3):
        case 0:
            return b.op(
                "GatherElements", [x, b.ints(np.full(corner, index))], corner, axis=ops.spelled(b, axis, x.rank)
            )
        case 1:
            operands = [x, b.ints(np.full(corner, index)), b.like(x.dtype, corner)]
            return b.op("ScatterElements" if b.opset >= 11 else "Scatter", operands, axis=ops.spelled(b, axis, x.rank))
    indices, rest = b.ints([[0] * axis + [index]]), (1, *x.shape[axis + 1 :])
    if b.chance(0.5):
        return b.op("GatherND", [x, indices], rest)
    return b.op(
        "ScatterND", [x, indices, b.like(x.dtype, rest)], reduction=b.sometimes("add", 0.2) if x.dtype == F32 else None
    )


@motif(2)
def top_k(b):
    x = b.pick(NUMBERS, range(1, 5), steady=True)
    b.require_elements(x.size)
    ops.require_finite(b)
    axis = steps.any_axis(b, x)
    k = b.choice([1, x.shape[axis]])
    outputs = [b.value(dtype, replaced(x.shape, axis, k)) for dtype in (x.dtype, I64)]
    if b.opset < 10:
        b.require(is_fixed(k))
        b.node("TopK", [x], outputs, axis=axis, k=k)
    else:
        b.node("TopK", [x, measures.vector(b, [k])], outputs, axis=ops.spelled(b, axis, x.rank), largest=b.sometimes(0))
    b.draft.reads.append(b.choice(outputs))
    return outputs[0]


@motif(2)
def sized_by_data(b):
    """Results whose length depends on their elements. Two such lengths must not be taken for equal."""
    x = b.pick(ranks=range(1, 4), steady=True)
    b.require_elements(x.size)
    ops.require_finite(b)
    match b.randint(0, 2):
        case 0:
            y = b.op("NonZero", [x], (x.rank, 1), I64)
        case 1:
            y = b.op("Unique", [x], (1,))
        case _:
            axis = steps.any_axis(b, x)
            y = b.op("Compress", [x, b.like(BOOL, x.shape[axis : axis + 1])], axis=ops.spelled(b, axis, x.rank))
    b.withdraw(y)
    return b.op("Shape", [y], (y.rank,), I64)


@motif(4)
def matrices(b):
    x = b.pick(NUMBERS, range(2, 5))
    match b.randint(0, 4):
        case 0:
            return b.op("Trilu", [x, b.ints(b.choice([None, 0, 1, -1]))], upper=b.sometimes(0))
        case 1:
            axis = b.ints(ops.spelled(b, steps.any_axis(b, x), x.rank), b.choice([I32, I64]))
            return b.op("CumSum", [x, axis], exclusive=b.sometimes(1), reverse=b.sometimes(1))
        case 2:
            dtype = b.choice([F32, I64])
            return b.op("EyeLike", [ops.flatten(b, x, 1)], None, dtype, dtype=CODE[dtype], k=b.sometimes(1))
        case 3:
            b.require_elements(x.size)
            lengths = ops.expand(b, measures.as_vector(b, measures.dim_of(b, x, 0)), measures.dims_of(b, x, 1, 2))
            return b.op("ReverseSequence", [x, lengths])
    batch = b.dim()
    b.require_elements(batch)
    return b.op("Det", [b.like(F32, (batch, 2, 2))], (batch,))


@motif(1)
def one_hot(b):
    x = b.pick([I64], range(1, 4))
    b.require_elements(x.size)
    b.require(b.opset >= 11)  # The meaning of negative indices changed there.
    axis, depth, dtype = b.randint(0, x.rank), b.randint(1, 3), b.choice([F32, I64])
    operands = [x, b.ints(b.choice([depth, [depth]])), b.constant([0, 2], dtype)]
    return b.op(
        "OneHot", operands, (*x.shape[:axis], depth, *x.shape[axis:]), dtype, axis=ops.spelled(b, axis, x.rank + 1)
    )


@motif(2)
def quantized_product(b):
    x = b.pick([F32], [2, 3], steady=True)
    b.require_elements(x.size)
    ops.require_finite(b)
    weight = b.weights(U8, (x.shape[-1], 2))
    if b.chance(0.3):
        return ops.matmul(b, x, steps.quantize(b, weight))
    quantized, scale, zero = outputs = [b.value(U8, x.shape), b.value(F32, ()), b.value(U8, ())]
    b.node("DynamicQuantizeLinear", [x], outputs)
    shape = (*x.shape[:-1], 2)
    if b.chance(0.3):
        step, origin = b.constant(0.25, F32), b.constant(3, U8)
        return b.op("QLinearMatMul", [quantized, step, zero, weight, step, origin, step, origin], shape)
    product = b.op("MatMulInteger", [quantized, weight, zero], shape, I32)
    return ops.apply(b, "Mul", ops.cast(b, product, F32), scale)


@motif(2)
def attention(b):
    b.require(b.opset >= 23)
    batch, length, total = b.dim(), b.dim(), b.dim()
    b.require_elements(math.prod([batch, length, total]))
    query = b.like(F32, (batch, 2, length, 2))
    if b.chance(0.4):
        return b.op("RotaryEmbedding", [query, *(b.like(F32, (batch, length, 1)) for _ in range(2))])
    operands = [query, b.like(F32, (batch, 2, total, 2)), b.like(F32, (batch, 2, total, 3))]
    return b.op("Attention", operands, (batch, 2, length, 3))


@motif(1)
def signal(b):
    size = b.randint(2, 4)
    if b.chance(0.5):
        return b.op(b.choice(["HannWindow", "HammingWindow", "BlackmanWindow"]), [b.ints(size)], (size,), F32)
    batch, onesided = b.dim(), b.randint(0, 1)
    b.require_elements(batch)
    shape = (batch, size // 2 + 1 if onesided else size, 2)
    return b.op("DFT", [b.like(F32, (batch, size, 1))], shape, onesided=onesided)
