"""`quantize`, in standard ONNX and in onnxruntime's operators."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastsim

from .support import error, model, narrow, operators, run, weight, weight_bytes

FORMS = {"standard": {}, "onnxruntime": {"target": "onnxruntime"}}
ALLOWED = {"int4": 0.11, "int8": 0.012}
either_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)

# The inputs, the nodes, the dims of `w`, and onnxruntime's operators for them.
CASES = {
    "a MatMul": ("float[2,n,64] x", "y = MatMul(x, w)", (64, 48), "MatMulNBits"),
    "a vector": ("float[64] x", "y = MatMul(x, w)", (64, 48), "MatMulNBits"),
    "odd sizes": ("float[n,77] x", "y = MatMul(x, w)", (77, 19), "MatMulNBits"),
    "a transposed weight": ("float[2,n,70] x", "t = Transpose(w) y = MatMul(x, t)", (35, 70), "MatMulNBits"),
    "a Gemm": ("float[n,77] x", "y = Gemm<transB=1>(x, w, float[19])", (19, 77), "MatMulNBits"),
    "every attribute of Gemm": (
        "float[64,3] x",
        "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, float[3,1])",
        (64, 48),
        "Transpose MatMulNBits Mul Add",
    ),
    "a shared weight": (
        "float[n,64] x",
        "h = MatMul(x, w) r = Abs(h) y = MatMul(r, w)",
        (64, 64),
        "MatMulNBits Abs MatMulNBits",
    ),
    "a table": ("int64[2,n] x", "y = Gather(w, x)", (40, 128), "GatherBlockQuantized"),
    "a table of odd width": ("int32[n] x", "y = Gather(w, x)", (41, 119), "GatherBlockQuantized Slice"),
    "both branches": (
        "float[3,64] x, bool c",
        "y = If(c) <then_branch = a () => (float[3,48] t) { t = MatMul(x, w) },"
        " else_branch = b () => (float[3,48] e) { n = Abs(x) e = MatMul(n, w) }>",
        (64, 48),
        "If MatMulNBits Abs MatMulNBits",
    ),
    "a weight on the left": ("float[64,n] x", "y = MatMul(w, x)", (48, 64), "DequantizeLinear MatMul"),
    "stacked weights": ("float[3,n,64] x", "y = MatMul(x, w)", (3, 64, 21), "DequantizeLinear MatMul"),
}


@either_form
@pytest.mark.parametrize("bits", ALLOWED)
@pytest.mark.parametrize(("inputs", "nodes", "dims", "expected"), CASES.values(), ids=CASES)
def test_a_weight_is_stored_once_in_blocks(inputs, nodes, dims, expected, bits, form):
    original = model(inputs, nodes, opset=21, w=weight(*dims))
    result, report = narrow(original, quantize=bits, **form)
    assert report.rules["quantize-weights"] == 1
    if form:
        assert operators(result) == expected
    else:
        assert operators(result).count("DequantizeLinear") == 1
        assert [entry.domain for entry in result.opset_import] == [""]
    assert weight_bytes(result) < weight_bytes(original) * {"int4": 0.24, "int8": 0.4}[bits]
    for optimized in (False, True):
        assert (
            0
            < error(run(original), run(result, optimized=optimized))
            < ALLOWED[bits] * (1 + ("shared" in nodes or "Abs" in nodes))
        )


@either_form
@pytest.mark.parametrize("width", [64, 75])
def test_a_tied_table_is_stored_once_with_eight_bits(width, form):
    nodes = "e = Gather(w, ids) t = Transpose(w) y = MatMul(e, t)"
    original = model("int64[2,n] ids", nodes, opset=21, w=weight(90, width))
    result, report = narrow(original, quantize="int4", **form)
    assert weight_bytes(result) < weight_bytes(original) * 0.38
    assert any("8 bits" in note for note in report.notes)
    assert error(run(original), run(result, optimized=True)) < ALLOWED["int8"]


@pytest.mark.parametrize("target", [None, "onnxruntime", "openvino", "tensorrt"])
@pytest.mark.parametrize("bits", ALLOWED)
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_blocks_of_zeros_and_of_one_sign_are_restored(dtype, bits, target):
    w = weight(96, 20)
    w[:32], w[32:64, :5], w[32:64, 5:10], w[:, 19] = 0, np.abs(w[32:64, :5]), -0.5, 1e-30
    original = model("float[n,96] x", "y = MatMul(x, w)", opset=21, w=w)
    result, _ = narrow(original, quantize=bits, dtype=dtype, target=target)
    scales = numpy_helper.to_array(result.graph.initializer[1])
    assert scales.dtype == (dtype if dtype and target in ("openvino", "tensorrt") else "float32")
    assert (scales > 0).all()
    (restored,) = run(result, x=np.eye(96))
    assert not restored[:32, :19].any()
    assert error([w], [restored]) < ALLOWED[bits]


@either_form
def test_smaller_blocks_cost_bytes_and_save_error(form):
    original = model("float[n,512] x", "y = MatMul(x, w)", opset=21, w=weight(512, 64))
    results = [narrow(original, quantize="int4", block_size=size, **form)[0] for size in (16, 64, 256)]
    sizes, errors = [weight_bytes(it) for it in results], [error(run(original), run(it)) for it in results]
    assert sizes[0] > sizes[1] > sizes[2]
    assert errors[0] < errors[1] < errors[2] < 0.13


def test_the_gain_of_a_norm_says_which_rows_matter():
    gain, w = np.where(np.arange(256) % 32, 1, 10).astype(np.float32), weight(256, 64)
    known = model("float[64,256] x", "n = LayerNormalization(x, g) y = MatMul(n, w)", 21, w=w, g=gain)
    hidden = model("float[64,256] x, float[256] g", "n = LayerNormalization(x, g) y = MatMul(n, w)", 21, w=w)
    errors = [error(run(it, g=gain), run(narrow(it, quantize="int4")[0], g=gain)) for it in (known, hidden)]
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize("odd", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_stays_with_a_warning(odd):
    w = weight(64, 64)
    w[40, 3] = odd
    original = model("float[n,64] x", "h = MatMul(x, float[64,64]) y = MatMul(h, w)", opset=21, w=w)
    result, report = narrow(original, quantize="int4")
    assert operators(result) == "DequantizeLinear MatMul MatMul"
    assert report.warnings == ('weights stay floats where they hold NaN, infinity or the largest floats: "w"',)


@pytest.mark.parametrize(
    ("nodes", "w", "options", "reason"),
    [
        ("y = MatMul(x, w) y2 = Add(x, w)", weight(64, 64), {}, "other operators"),
        ("h = Slice(x, [0], [8], [1]) y = MatMul(h, w)", weight(8, 64), {}, "too short"),
        ("d = Cast<to=11>(x) y = MatMul(d, w)", weight(64, 64, dtype=np.float64), {}, "doubles"),
        ("y = MatMul(x, w)", weight(64, 64), {"keep": ["MatMul"]}, "kept"),
        ("[last] y = MatMul(x, w)", weight(64, 64), {"keep_layers": ["l*t"]}, "kept"),
    ],
)
def test_a_weight_stays_for_a_stated_reason(nodes, w, options, reason):
    original = model("float[64,64] x", nodes, opset=21, w=w)
    result, report = narrow(original, quantize="int8", **options)
    assert any(reason in note for note in report.notes)
    assert error(run(original), run(result)) == 0


@pytest.mark.parametrize(
    ("nodes", "w", "reason"),
    [
        ("y = Add(x, rows)", np.triu(np.full((64, 64), -1e9, np.float32), 1), "masks"),
        ("h = Sub(1.0, rows) b = Mul(h, -1.0e9) s = Add(x, b) y = Softmax(s)", np.tri(64, dtype=np.float32), "masks"),
        ("t = Transpose(rows) s = Gemm(x, x, t) y = Softmax(s)", weight(64, 64), "biases"),
        ("a = Mul(x, rows) y = Sin(a)", weight(64, 64), "angles"),
        ("b = Greater(rows, 0.0) y = Where(b, x, 0.0)", weight(64, 64), "compared"),
        ("s = Add(x, rows) h = MatMul(s, x) y = Softmax(h)", weight(64, 64), None),
    ],
)
def test_only_a_table_of_embeddings_is_quantized(nodes, w, reason):
    original = model("float[64,64] x, int64[64] at", f"rows = Gather(w, at) {nodes}", opset=21, w=w)
    result, report = narrow(original, quantize="int8")
    assert ("DequantizeLinear" in operators(result)) == (reason is None)
    assert reason is None or any(reason in note for note in report.notes)


def test_a_small_weight_is_quantized_in_float16_too():
    original = model("float[n,200] x", "y = MatMul(x, w)", w=weight(200, 2))
    result, report = narrow(original, quantize="int4", dtype="float16", target="onnxruntime")
    assert "MatMulNBits" in operators(result)
    assert not report.warnings


@pytest.mark.parametrize("bits", ALLOWED)
@pytest.mark.parametrize("name", ["a MatMul", "a table", "a weight on the left", "odd sizes", "stacked weights"])
def test_tensorrt_gets_signed_codes_in_whole_blocks_and_no_zero_points(name, bits):
    inputs, nodes, dims, _ = CASES[name]
    original = model(inputs, nodes, opset=21, w=weight(*dims))
    result, report = narrow(original, quantize=bits, target="tensorrt")
    if name in ("odd sizes", "stacked weights"):
        assert any("single matrices that the block divides" in note for note in report.notes)
        return
    codes, scales = result.graph.initializer
    assert codes.data_type == onnx.TensorProto.DataType.Value(bits.upper())
    assert (numpy_helper.to_array(scales) > 0).all()
    assert 0 < error(run(original), run(result, optimized=True)) < ALLOWED[bits]


def test_a_weight_is_spared_by_the_name_that_it_had_before_a_fold():
    nodes = "t = Transpose(up_weight) h = MatMul(x, t) y = MatMul(h, float[64,64])"
    original = model("float[2,n,64] x", nodes, opset=21, up_weight=weight(64, 64))
    result = fastsim.simplify(original, quantize="int4", keep_layers=["up_*"]).to_proto()
    assert operators(result) == "MatMul DequantizeLinear MatMul"


@pytest.mark.parametrize(("target", "is_narrowed"), [(None, False), ("onnxruntime", False), ("openvino", True)])
def test_the_scales_of_a_quantized_model_take_float16_where_that_is_safe(target, is_narrowed):
    original = model("float[n,64] x", "y = MatMul(x, w)", opset=21, w=weight(64, 48))
    quantized, _ = narrow(original, quantize="int4", target=target)
    result, report = narrow(quantized, quantize="int8", dtype="float16", target=target)
    assert report.warnings[0].startswith("nothing was quantized")
    assert (weight_bytes(result) < weight_bytes(quantized)) == is_narrowed
    assert error(run(quantized), run(result)) < 1e-2


@pytest.mark.parametrize("weights", ["inline", "external"])
def test_a_saved_file_holds_what_the_proto_does(weights, tmp_path):
    nodes = "t = Transpose(a) h = MatMul(x, t) y = MatMul(h, b)"
    onnx.save(model("float[2,n,1000] x", nodes, a=weight(1100, 1000), b=weight(1100, 900)), tmp_path / "in.onnx")
    options = {"quantize": "int4", "dtype": "float16", "target": "onnxruntime", "weights": weights}
    result = fastsim.simplify(tmp_path / "in.onnx", tmp_path / "out.onnx", **options)
    saved, held = onnx.load(tmp_path / "out.onnx"), result.to_proto()
    assert [it.raw_data for it in saved.graph.initializer] == [it.raw_data for it in held.graph.initializer]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'opset=21.*target="onnxruntime"'),
        ({"opset": 28}, "onnxruntime has no DequantizeLinear from opset 28 on"),
        ({"opset": 21, "block_size": 48}, "power of two from 16 to 256, and not 48"),
        ({"opset": 21, "keep_layers": ["lm_head"]}, 'no node or weight "lm_head"'),
        ({"opset": 21, "exact": True}, "rules out"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(fastsim.OptionError, match=message):
        fastsim.simplify(model("float[n,64] x", "y = MatMul(x, float[64,64])"), quantize="int4", **options)
