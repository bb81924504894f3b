"""Inference of onnxruntime's own operators, against the types and shapes that it really gives."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from test_inference import assert_facts_hold, parse, shapes, simplified, untyped

SCALES = "float s = {0.5}, uint8 z = {3}, int8 signed = {1}"
HIDDEN = "float[b,t,16] x"
PAST = "float[b,2,p,8] pk, float[b,2,p,8] pv"
CACHE = "float[b,1,p,8] pk, float[b,1,p,8] pv, int32[b] last, int32 total"
TABLES = "int32[b,t] ids, float[4,8] words, float[9,8] places, float[2,8] kinds, float[8] g"
PACKED = f"{HIDDEN}, float[16,48] w, float[48] c"
GROUPS = "num_heads=2, kv_num_heads=1"
# In the expected shapes, for a size that inference does not claim to know.
ANY = None


def inferred(inputs, node, **given):
    outputs, _, call = node.partition(" = ")
    model = parse(f"({inputs}) => () <{SCALES}> {{ {outputs} = com.microsoft.{call} }}")
    untyped(model, *(name for name in outputs.split(", ") if name != '""'))
    found = assert_facts_hold(model, (1, 2, 3), **given)
    return [shape and [ANY if str(dim).startswith("unk__") else dim for dim in shape] for shape in found]


def each(*cases):
    return pytest.mark.parametrize(("inputs", "node", "expected"), cases, ids=[node for _, node, _ in cases])


@each(
    (HIDDEN, "y = Gelu(x)", ["b", "t", 16]),
    (HIDDEN, "y = QuickGelu(x)", ["b", "t", 16]),
    (HIDDEN, "y = FastGelu(x)", ["b", "t", 16]),
    (f"{HIDDEN}, float[16] c", "y = FastGelu(x, c)", ["b", "t", 16]),
    (f"{HIDDEN}, float[16] c", "y = BiasGelu(x, c)", ["b", "t", 16]),
    (f"{HIDDEN}, int64[b,t] i, float[9,4] c", "y = RotaryEmbedding(x, i, c, c)", ["b", "t", 16]),
    ("float[b,2,t,8] x, int64[1] i, float[9,4] c", "y = RotaryEmbedding(x, i, c, c)", ["b", 2, "t", 8]),
)
def test_activations(inputs, node, expected):
    assert inferred(inputs, node) == [expected]


@each(
    ("float[b,m,4] x, float[4,n] w", "y = FusedMatMul(x, w)", ["b", "m", "n"]),
    ("float[b,4,m] x, float[n,4] w", "y = FusedMatMul<transA=1, transB=1>(x, w)", ["b", "m", "n"]),
    ("float[b,4,m] x, float[4,n] w", "y = TransposeMatMul<transA=1>(x, w)", ["b", "m", "n"]),
    ("float[m,4] x, float[n,4] w, float[n] c", 'y = FusedGemm<transB=1, activation="Relu">(x, w, c)', ["m", "n"]),
    ("float[b,2,7] x, float[3,2,3] w", 'y = FusedConv<strides=[2], activation="Relu">(x, w)', ["b", 3, 3]),
    ("float[b,2,2] x", "y = Inverse(x)", ["b", 2, 2]),
    ("float[b,2,3,3] x, float[b,m,n,2] g", "y = GridSample(x, g)", ["b", 2, "m", "n"]),
    (
        f"{HIDDEN}, uint8[24] w, float[3] c",
        "y = MatMulBnb4<K=16, N=3, block_size=16, quant_type=1>(x, w, c)",
        ["b", "t", 3],
    ),
    ("float[4] x, float[b,4,n] w", "y = FusedMatMul<transA=1>(x, w)", ["b", "n"]),
    ("float[b,m,4] x, float[4] w", "y = FusedMatMul<transB=1>(x, w)", ["b", "m"]),
    ("float[m,b,5,4] x, float[b,5,4,n] w", "y = FusedMatMul<transBatchA=1>(x, w)", ["b", 5, "m", "n"]),
    ("float[4,b,5,m] x, float[b,5,4,n] w", "y = FusedMatMul<transBatchA=1, transA=1>(x, w)", ["b", 5, "m", "n"]),
    ("float[b,m,4] x, float[4,b,n] w", "y = FusedMatMul<transBatchB=1>(x, w)", ["b", "m", "n"]),
    ("float[b,m,4] x, float[n,b,4] w", "y = FusedMatMul<transBatchB=1, transB=1>(x, w)", ["b", "m", "n"]),
    (
        f"{HIDDEN}, uint8[3,1,8] w, float[3] c",
        "y = MatMulNBits<K=16, N=3, bits=4, block_size=16>(x, w, c)",
        ["b", "t", 3],
    ),
    (
        "float16[16] x, uint8[3,1,8] w, float16[3] c",
        'y = MatMulNBits<K=16, N=3, bits=4, block_size=16>(x, w, c, "", "", c)',
        [3],
    ),
    (f"{HIDDEN}, uint8[16,n] w", "y = DynamicQuantizeMatMul(x, w, s)", ["b", "t", "n"]),
    (f"{HIDDEN}, int8[16,n] w, float[n] c", "y = DynamicQuantizeMatMul(x, w, s, signed, c)", ["b", "t", "n"]),
    ("uint8[b,t,4] x, uint8[4,n] w", "y = MatMulIntegerToFloat(x, w, s, s)", ["b", "t", "n"]),
    ("uint8[t,4] x, int8[4,n] w, float[n] c", "y = MatMulIntegerToFloat(x, w, s, s, z, signed, c)", ["t", "n"]),
    ("uint8[m,4] x, uint8[4,n] w", "y = QGemm(x, s, z, w, s, z)", ["m", "n"]),
    ("uint8[4,m] x, uint8[n,4] w", 'y = QGemm<transA=1, transB=1>(x, s, z, w, s, z, "", s, z)', ["m", "n"]),
)
def test_matrix_products(inputs, node, expected):
    assert inferred(inputs, node) == [expected]


@each(
    ("float[n] x", "y = QuantizeLinear(x, s)", ["n"]),
    ("float[n] x", "y = QuantizeLinear(x, s, signed)", ["n"]),
    ("uint8[n] x", "y = DequantizeLinear(x, s, z)", ["n"]),
    ("int16[n] x", "y = DequantizeLinear(x, s)", ["n"]),
    ("uint8[n] x", "y = QLinearSigmoid(x, s, z, s, z)", ["n"]),
    ("int8[n] x", "y = QLinearLeakyRelu(x, s, signed, s, signed)", ["n"]),
    ("uint8[m,n] x", "y = QLinearSoftmax<opset=13>(x, s, z, s, z)", ["m", "n"]),
    ("uint8[m,1] x, uint8[n] w", "y = QLinearAdd(x, s, z, w, s, z, s, z)", ["m", "n"]),
    ("uint8[m,1] x, uint8[n] w", "y = QLinearMul(x, s, z, w, s, z, s, z)", ["m", "n"]),
    ("bool[b,1,1] c, uint8[m,1] x, uint8[n] w", "y = QLinearWhere(c, x, s, z, w, s, z, s, z)", ["b", "m", "n"]),
    ("uint8[2,m] x, uint8[2,n] w", "y = QLinearConcat<axis=-1>(s, z, x, s, z, w, s, z)", [2, "m+n"]),
    ("uint8[b,3,h,w] x", "y = QLinearGlobalAveragePool(x, s, z, s, z)", ["b", 3, 1, 1]),
    ("uint8[b,h,w,3] x", "y = QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", None),
    ("uint8[b,3,7] x", "y = QLinearAveragePool<kernel_shape=[2], strides=[2]>(x, s, z, s, z)", ["b", 3, 3]),
    (
        "uint8[b,3,7] x",
        "y = QLinearAveragePool<kernel_shape=[2], strides=[2], ceil_mode=1>(x, s, z, s, z)",
        ["b", 3, 4],
    ),
    ("uint8[b,7,3] x", "y = QLinearAveragePool<kernel_shape=[2], channels_last=1>(x, s, z, s, z)", None),
    ("uint8[4,16] w, int64[b,t] i, float[4,2] c", "y = GatherBlockQuantized<block_size=16>(w, i, c)", ["b", "t", 32]),
    (
        "uint8[4,16] w, int32[t] i, float16[4,1] c",
        "y = GatherBlockQuantized<block_size=16, bits=8>(w, i, c)",
        ["t", 16],
    ),
)
def test_quantized_operators(inputs, node, expected):
    assert inferred(inputs, node) == [expected]


@pytest.mark.parametrize(("axis", "expected"), [(0, ["t", 32]), (1, [4, "t"])])
def test_gathering_from_a_table_of_four_bit_integers(axis, expected):
    call = f"com.microsoft.GatherBlockQuantized<block_size=16, gather_axis={axis}>(w, i, c)"
    model = untyped(parse(f"(int64[t] i, float[4,2] c) => () {{ y = {call} }}"), "y")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4, 32], bytes(range(64)), raw=True))
    assert assert_facts_hold(model, (1, 3)) == [expected]


@each(
    (f"{HIDDEN}, float[16] g", "y = SkipLayerNormalization(x, x, g)", [["b", "t", 16]]),
    (
        f"{HIDDEN}, float[t,16] skip, float[16] g",
        'y, "", "", sum = SkipLayerNormalization(x, skip, g, g, g)',
        [["b", "t", 16]] * 2,
    ),
    ("float16[t,16] x, float16[16] g", 'y, "", "", sum = SkipSimplifiedLayerNormalization(x, x, g)', [["t", 16]] * 2),
    (
        f"{HIDDEN}, float[16] g",
        "y, mean, scale = SkipLayerNormalization(x, x, g)",
        [["b", "t", 16], ["b", "t", 1], ["b", "t", 1]],
    ),
    (TABLES, 'y, mask = EmbedLayerNormalization(ids, "", words, places, "", g, g)', [["b", "t", 8], ["b"]]),
    (
        TABLES,
        "y, mask, sum = EmbedLayerNormalization(ids, ids, words, places, kinds, g, g, ids)",
        [["b", "t", 8], ["b"], ["b", "t", 8]],
    ),
)
def test_normalizations(inputs, node, expected):
    assert inferred(inputs, node) == expected


@each(
    (PACKED, "y = Attention<num_heads=2>(x, w, c)", [["b", "t", 16]]),
    (PACKED, "y = Attention<num_heads=2, qkv_hidden_sizes=[20,20,8]>(x, w, c)", [["b", "t", 8]]),
    (
        f"{PACKED}, float[2,b,2,p,8] past",
        'y, present = Attention<num_heads=2, unidirectional=1>(x, w, c, "", past)',
        [["b", "t", 16], [2, "b", 2, ANY, 8]],
    ),
    ("uint8[b,t,16] x, uint8[16,24] w, float[24] c", "y = QAttention<num_heads=2>(x, w, c, s, s)", [["b", "t", 8]]),
    (
        "uint8[b,t,16] x, uint8[16,24] w, float[24] c, float[2,b,2,p,4] past",
        'y, present = QAttention<num_heads=2>(x, w, c, s, s, "", z, z, past)',
        [["b", "t", 8], [2, "b", 2, ANY, 4]],
    ),
    (f"{HIDDEN}, float[b,p,16] k, float[b,p,6] v", "y = MultiHeadAttention<num_heads=2>(x, k, v)", [["b", "t", 6]]),
    (f"{HIDDEN}, {PAST}", "y = MultiHeadAttention<num_heads=2>(x, pk, pv)", [["b", "t", 16]]),
    (
        f"{HIDDEN}, {PAST}",
        'y, k, v = MultiHeadAttention<num_heads=2>(x, x, x, "", "", "", pk, pv)',
        [["b", "t", 16], ["b", 2, ANY, ANY], ["b", 2, ANY, 8]],
    ),
)
def test_attention(inputs, node, expected):
    assert inferred(inputs, node) == expected


@pytest.mark.parametrize(
    ("inputs", "operands"), [("float[b,t,2,3,8] x", "x"), (f"{HIDDEN}, float[c,p,2,2,8] k", "x, k")]
)
def test_packed_multi_head_attention(inputs, operands):
    """Only GPUs have these kernels, so the expected shape is that of the operator's documentation."""
    model = parse(f"({inputs}) => () {{ y = com.microsoft.MultiHeadAttention<num_heads=2>({operands}) }}")
    assert shapes(simplified(untyped(model, "y")))["y"] == ["b", "t", 16]


@pytest.mark.parametrize(
    ("inputs", "operands"),
    [(f"{HIDDEN}, float[b,t,8] kv", "x, kv, kv"), ("float[b,t,32] x", 'x, "", ""')],
    ids=["separate", "packed"],
)
@pytest.mark.parametrize(
    ("past", "length"),
    [
        ("pk, pv", lambda sizes: sizes["p"] + sizes["t"]),
        ("pk, pv", lambda sizes: sizes["t"]),
        ('"", ""', lambda sizes: sizes["t"]),
    ],
    ids=["growing cache", "preallocated cache", "no cache"],
)
def test_group_query_attention(inputs, operands, past, length):
    node = f"y, k, v = GroupQueryAttention<{GROUPS}>({operands}, {past}, last, total)"
    found = inferred(
        f"{inputs}, {CACHE}", node, total=length, last=lambda sizes: np.full(sizes["b"], length(sizes) - 1)
    )
    assert found == [["b", "t", 16], ["b", 1, ANY, 8], ["b", 1, ANY, 8]]
