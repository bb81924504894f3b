"""`dtype` and `io_types`."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from fastsim.compat import slim
from fastsim.files import walks

from .support import error, model, narrow, operators, run, run_rounding, types, weight, wide_operators

LOWEST = "float{-3.4028234e38}"
LAYER = "m0 = MatMul(x, float[8,8]) h = Abs(m0)"
LARGE = 3000 * weight(3, 8)
HOLED = [[1, 1, 0, 1, 0, 1, 1, 1], [0] * 8, [1] * 8]

# The inputs beside `x`, the nodes, the operators that stay in float32, a word of the reason, and the data to feed.
CASES = {
    "layers": ("", f"{LAYER} r = Relu(h) y = MatMul(r, float[8,4])", "", "", {}),
    "an RMS norm": (
        "",
        f"{LAYER} p = Pow(h, 2.0) m = ReduceMean<axes=[-1]>(p) e = Add(m, 1.0e-12) s = Sqrt(e) i = Reciprocal(s)"
        " n = Mul(h, i) g = Mul(n, float[8]) y = MatMul(g, float[8,4])",
        "Pow ReduceMean Add Sqrt Reciprocal Mul",
        "norm",
        {"x": LARGE * [[1], [0], [1]]},
    ),
    "a layer norm": (
        "",
        f"{LAYER} a = ReduceMean<axes=[-1]>(h) d = Sub(h, a) p = Mul(d, d) m = ReduceMean<axes=[-1]>(p)"
        " e = Add(m, 1.0e-5) s = Sqrt(e) n = Div(d, s) y = Mul(n, float[8])",
        "ReduceMean Sub Mul ReduceMean Add Sqrt Div",
        "norm",
        {"x": LARGE},
    ),
    "a length": (
        "",
        f"{LAYER} l = ReduceL2<axes=[-1]>(h) c = Clip(l, 1.0e-12) n = Div(h, c) y = Neg(n)",
        "ReduceL2 Clip Div",
        "norm",
        {"x": LARGE * [[1], [0], [1]]},
    ),
    "a cube": (
        "",
        "p = Pow(x, 3.0) a = Add(x, p) t = Tanh(a) y = Mul(x, t)",
        "Pow Add Tanh",
        "overflow",
        {"x": LARGE},
    ),
    "an exponential": (
        "",
        "e = Exp(x) s = ReduceSum(e, [1]) d = Div(e, s) y = MatMul(d, float[8,4])",
        "Exp ReduceSum Div",
        "overflow",
        {"x": LARGE / 50},
    ),
    "rotary angles": (
        "int64[3,1] at",
        "f = Cast<to=1>(at) a = MatMul(f, float[1,8]) c = Cos(a) y = Mul(x, c)",
        "MatMul Cos",
        "angles",
        {"at": [[4001], [70001], [3]]},
    ),
    "angles of a float": (
        "float[3,1] time",
        "a = Mul(time, float[8]) c = Sin(a) y = Add(x, c)",
        "Mul Sin",
        "angles",
        {"time": [[999.3], [4001], [3]]},
    ),
    "sizes": (
        "int64[1] n",
        "f = Cast<to=1>(n) r = Sqrt(f) y = Div(x, r)",
        "Sqrt Div",
        "sizes",
        {"n": [100001]},
    ),
    "a bias by position": (
        "int64[8] at",
        f"{LAYER} f = Cast<to=1>(at) b = Mul(f, 0.7) s = Add(h, b) p = Softmax<axis=1>(s) y = Neg(p)",
        "Mul Add Softmax",
        "positions",
        {"at": 9000 + np.arange(8)},
    ),
    "scales": (
        "float[2] by",
        "s = Mul(by, 1.0001) y = Resize(x, float[0], s)",
        "Mul",
        "scales",
        {"by": [1, 300.1]},
    ),
    "a large constant": (
        "",
        "a = Mul(x, 1.0e6) b = Abs(a) h = MatMul(b, float[8,8]) t = Softsign(h) y = Neg(t)",
        "Mul Abs MatMul Softsign",
        "too large",
        {},
    ),
    "a large fill": (
        "int64[2] n",
        "c = ConstantOfShape<value=float[1]{1e6}>(n) y = Concat<axis=0>(x, c)",
        "ConstantOfShape Concat",
        "too large",
        {"n": [3, 8]},
    ),
    "a sharp softmax": ("", f"{LAYER} s = Mul(h, -1.0e6) y = Softmax<axis=1>(s)", "Mul Softmax", "too large", {}),
    "a small constant": (
        "",
        "a = Abs(x) e = Add(a, 1.0e-9) l = Log(e) y = Neg(l)",
        "Abs Add Log",
        "small",
        {"x": 0 * LARGE},
    ),
    "a mask by Where": (
        "bool[3,8] m",
        f"{LAYER} b = Where(m, 0.0, {LOWEST}) s = Add(h, b) y = Softmax<axis=1>(s)",
        "",
        "",
        {"m": HOLED, "x": LARGE / 1e6},
    ),
    "a mask by Mul": (
        "int64[3,8] m",
        f"{LAYER} f = Cast<to=1>(m) i = Sub(1.0, f) b = Mul(i, -1.0e9) s = Add(h, b) y = Softmax<axis=1>(s)",
        "Sub",
        "counts",
        {"m": HOLED, "x": LARGE / 1e6},
    ),
    "a mask that is given": (
        "float[3,8] m",
        f"{LAYER} s = Add(h, m) p = Softmax<axis=1>(s) y = Neg(p)",
        "Add Softmax",
        "mask",
        {"m": (1 - np.array(HOLED)) * -3e38},
    ),
    "a mask that a Gemm adds": (
        "float[3,8] m",
        "s = Gemm(x, float[8,8], m) p = Softmax<axis=1>(s) y = Neg(p)",
        "Gemm Softmax",
        "mask",
        {"m": (1 - np.array(HOLED)) * -3e38},
    ),
    "wide bounds": ("", f"{LAYER} y = Clip(h, 0.5, float{{3.4028234e38}})", "", "", {}),
    "branches": (
        "bool c",
        f"{LAYER} y = If(c) <then_branch = a () => (float[3,8] t) {{ t = MatMul(h, float[8,8]) }},"
        " else_branch = b () => (float[3,8] e) { e = Neg(x) }>",
        "",
        "",
        {"c": True},
    ),
    "a branch that overflows": (
        "bool c",
        "i = If(c) <then_branch = a () => (float[3,8] t) { t = Mul(x, x) },"
        " else_branch = b () => (float[3,8] e) { e = Abs(x) }> y = Sqrt(i)",
        "If Mul Abs Sqrt",
        "overflow",
        {"c": True, "x": LARGE},
    ),
    "a loop that counts": (
        "int64 n, bool go",
        "y, y2 = Loop(n, go, x, 2047.0) <body = b (int64 i, bool c, float[3,8] s, float k) =>"
        " (bool d, float[3,8] t, float l) { d = Identity(c) t = MatMul(s, float[8,8]) l = Add(k, 1.0) }>",
        "Add",
        "counts",
        {"n": 4, "go": True},
    ),
    "a scan": (
        "",
        "y, y2 = Scan<num_scan_inputs=1, body = b (float[8] s, float[8] r) => (float[8] t, float[8] o)"
        " { t = Add(s, r) o = Tanh(t) }>(float[8], x)",
        "",
        "",
        {},
    ),
    "a sequence": (
        "int64 at",
        f"{LAYER} q = SequenceConstruct(h, x) s = SequenceAt(q, at) y = Neg(s)",
        "SequenceAt",
        "sequences",
        {},
    ),
    "an operator without float16": ("", f"{LAYER} c = Celu(h) y = Neg(c)", "Celu", "no float16", {}),
    "quantized arithmetic": (
        "",
        "q = QuantizeLinear(x, 0.03, int8{0}) d = DequantizeLinear(q, 0.03, int8{0}) y = MatMul(d, float[8,8])",
        "DequantizeLinear MatMul",
        "quantized",
        {},
    ),
}


@pytest.mark.parametrize(("inputs", "nodes", "wide", "reason", "given"), CASES.values(), ids=CASES)
def test_float16_keeps_wide_what_must_be_and_no_more(inputs, nodes, wide, reason, given):
    original = model(", ".join(filter(None, ["float[3,8] x", inputs])), nodes, opset=16)
    result, report = narrow(original, dtype="float16")
    assert wide_operators(result) == wide
    notes = [note for note in report.notes if "stay in float32" in note]
    assert any(reason in note for note in notes) if wide else not notes
    expected = run(original, **given)
    assert error(expected, run(result, **given)) < 1e-2
    if "Quantize" not in nodes:  # the reference has it only from opset 19
        assert error(expected, run_rounding(result, **given)) < 1e-2


@pytest.mark.parametrize(("perm", "wide"), [("1,0,2", "Transpose"), ("1,2,0", "Transpose"), ("0,2,1", "")])
def test_onnxruntime_can_optimise_a_transposed_batch_before_a_layer(perm, wide):
    nodes = f"r = Relu(x) s = Reshape(r, [8,8,8]) t = Transpose<perm=[{perm}]>(s) y = MatMul(t, float[8,4])"
    original = model("float[64,8] x", nodes)
    result, _ = narrow(original, dtype="float16")
    assert wide_operators(result) == wide
    assert error(run(original), run(result, optimized=True)) < 1e-2


def test_a_mask_gets_the_lowest_float16():
    original = model("float[3,8] x, bool[3,8] m", CASES["a mask by Where"][1])
    result, _ = narrow(original, dtype="float16")
    assert min(numpy_helper.to_array(tensor).min() for tensor in result.graph.initializer) == -65504


def test_fused_attention_takes_float16_and_its_mask():
    nodes = f"n = RMSNormalization(x, float[8]) b = Where(m, 0.0, {LOWEST}) y = Attention(n, n, n, b)"
    original = model("float[1,2,3,8] x, bool[3,3] m", nodes, opset=23)
    result, _ = narrow(original, dtype="float16")
    assert {"Attention", "RMSNormalization"}.isdisjoint(wide_operators(result).split())
    mask = [[1, 0, 0], [0, 0, 0], [1, 1, 1]]
    assert error(run(original, m=mask), run(result, m=mask)) < 1e-2


def test_weights_become_what_numpy_makes_of_them_and_stay_tied():
    table = weight(300, 700)
    nodes = "e = Gather(table, ids) t = Transpose(table) y = MatMul(e, t) u = Transpose(own) y2 = MatMul(e, u)"
    result, _ = narrow(model("int64[n] ids", nodes, table=table, own=2 * table), dtype="float16")
    stored = [numpy_helper.to_array(tensor).tobytes() for tensor in result.graph.initializer]
    assert stored == [table.astype(np.float16).tobytes(), (2 * table).T.astype(np.float16).tobytes()]


def test_one_large_element_keeps_its_weight_wide():
    large = weight(64, 64)
    large[63, 62] = 7e4
    original = model("float[3,64] x", "h = MatMul(x, float[64,64]) y = MatMul(h, large)", large=large)
    result, _ = narrow(original, dtype="float16")
    assert sorted(tensor.data_type for tensor in result.graph.initializer) == [TensorProto.FLOAT, TensorProto.FLOAT16]
    assert error(run(original), run_rounding(result)) < 1e-2


@pytest.mark.parametrize("source", [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_any_floats_convert(source, dtype):
    values = np.round(weight(32, 32) * 64) / 64
    nodes = f"c = Cast<to={source}>(x) h = MatMul(c, w) r = Relu(h) y = Cast<to=1>(r)"
    original = model("float[3,32] x", nodes)
    original.graph.initializer.append(helper.make_tensor("w", source, values.shape, values.ravel()))
    result, _ = narrow(original, dtype=dtype)
    (stored,) = map(numpy_helper.to_array, result.graph.initializer)
    assert stored.dtype == dtype
    assert np.array_equal(stored, values)
    assert operators(result) == ("MatMul Relu" if dtype == "float32" else "Cast MatMul Relu Cast")
    x = weight(3, 32)
    assert error([np.maximum(x @ values, 0)], run(result, x=x)) < 1e-2


def test_an_unknown_operator_keeps_its_types_inside_and_out():
    nodes = f"{LAYER} u = local.Odd<body = b () => (float[3,8] t) {{ t = Neg(h) }}>(h) y = Relu(h)"
    original = model("float[3,8] x", nodes)
    original.graph.output.append(helper.make_tensor_value_info("u", TensorProto.FLOAT, [3, 8]))
    result, report = narrow(original, dtype="float16")
    declared = {value.name: value.type.tensor_type.elem_type for value in result.graph.value_info}
    read = {node.op_type: declared.get(node.input[0]) for node in walks.model_nodes(result)}
    assert (read["Odd"], read["Neg"], read["Relu"]) == (TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.FLOAT16)
    assert any("unknown" in note for note in report.notes)


@pytest.mark.parametrize("options", [{"keep": ["Gemm"]}, {"keep_layers": ["seco*"]}, {"keep_layers": ["w"]}])
def test_a_spared_layer_and_the_sum_that_it_feeds_stay_wide(options):
    nodes = f"{LAYER} [second] g = Gemm(h, w) r = Sub(h, g) n = Softsign(r) y = MatMul(n, float[8,4])"
    original = model("float[3,8] x", nodes, w=1000 * weight(8, 8))
    result, _ = narrow(original, dtype="float16", **options)
    assert wide_operators(result) == "Gemm Sub Softsign"
    assert error(run(original, x=LARGE), run_rounding(result, x=LARGE)) < 1e-2


def test_a_model_in_float16_is_left_alone():
    nodes = "w = Cast<to=1>(x) s = Softmax(w) y = Cast<to=10>(s)"
    original = model("float16[3,8] h", f"x = Neg(h) {nodes}")
    result, report = narrow(original, dtype="float16")
    assert operators(result) == operators(original)
    assert not report.rules


CACHE = ("int64[n] ids, float[m,8] past", "e = Gather(float[5,8], ids) y = Concat<axis=0>(past, e) y2 = Shape(y)")


def test_other_types_at_the_interface_spare_the_casts():
    original = model(*CACHE)
    assert operators(narrow(original, dtype="float16")[0]).count("Cast") == 2
    result, _ = narrow(original, dtype="float16", io_types={"float32": "float16", "int64": "int32"})
    assert operators(result) == "Gather Concat Shape Cast"
    assert (types(result.graph.input), types(result.graph.output)) == (["int32", "float16"], ["float16", "int32"])
    assert error(run(original), run(result)) < 1e-3


def test_types_can_change_places_and_the_arithmetic_stays():
    original = model("float[3] a, float16[3] b", "c = Cast<to=1>(b) y = Add(a, c) y2 = Neg(b) y3 = Neg(y)")
    original.graph.output.append(original.graph.input[0])
    result = fastsim.simplify(original, io_types={"float32": "float16", "float16": "float32"}).to_proto()
    assert types(result.graph.input) == ["float16", "float32"]
    assert types(result.graph.output) == ["float16", "float32", "float16", "float16"]
    assert error(run(original), run(result)) < 1e-3


def test_a_default_changes_its_type_with_its_input():
    original = model("float[3] x, float[3] d", "y = Add(x, d)", d=np.array([1, 2, 3], np.float32))
    result, _ = narrow(original, io_types={"float32": "float16"}, initializer_inputs="keep")
    assert numpy_helper.to_array(result.graph.initializer[0]).tobytes() == np.array([1, 2, 3], np.float16).tobytes()


def test_a_type_that_the_interface_lacks_gets_a_warning():
    report = fastsim.simplify(model(*CACHE), io_types={"int32": "int64"}).report
    assert "convert-interface" not in report.rules
    assert report.warnings == ("no input or output is a tensor of int32",)


def test_onnxslims_dtype_converts_the_interface_too():
    result = slim(model(*CACHE), dtype="fp16")
    onnx.checker.check_model(result, full_check=True)
    assert types(result.graph.input) == ["int64", "float16"]
    assert "Cast" not in operators(result)


@pytest.mark.parametrize("operator", ["SkipSimplifiedLayerNormalization", "SkipLayerNormalization"])
@pytest.mark.parametrize(
    ("before", "after", "is_wide"),
    [
        ("b = Mul(x, 1000.0)", "t = Mul(s, 200.0) y = LayerNormalization(t, float[8])", True),
        ("e = Exp(x) b = Mul(e, e)", "y = Neg(n)", True),
        ("b = Mul(x, 1000.0)", "t = Mul(n, 200.0) y = LayerNormalization(t, float[8])", False),
    ],
    ids=["its sum grows", "it reads an exponential", "its norm is bounded"],
)
def test_a_norm_that_adds_is_as_safe_as_an_add_and_a_norm(operator, before, after, is_wide):
    nodes = f'{before} n, "", "", s = com.microsoft.{operator}(b, x, float[8]) {after}'
    original = model("float[2,3,8] x", nodes)
    original.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    feed = {"x": np.linspace(0, 7, 48, dtype=np.float32).reshape(2, 3, 8)}
    result = fastsim.simplify(original, dtype="float16", check_inputs=feed, skip="norm-scale")
    assert result.report.check.drifts[0].relative < 0.01
    assert any("stay in float32" in note for note in result.report.notes) == is_wide
