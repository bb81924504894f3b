"""What float16 cannot hold: as the graph tells it, as the weights do, and as `calibrate` measures it."""

import numpy as np
import onnx
import pytest

import fastsim
from test_attention import RUNS, STYLES, feeds, layer

from .support import error, model, narrow, operators, run, run_rounding, weight, wide_operators

LAYER = "h = MatMul(x, float[8,8])"
LAST = "y = MatMul(z, w)"
LOUD = 3e5 * weight(3, 8)
WEIGHTS = {"w": weight(8, 8), "bank": np.abs(weight(8, 8)), "huge": 1e5 * weight(8, 8).clip(-0.6, 0.6)}
WEIGHTS |= {"tall": 400 * weight(8, 8), "eye": np.eye(8, dtype=np.float32)}

# The nodes, the operators that stay in float32, and what to feed as `x`.
CASES = {
    "a Clip before a logit": (
        f"{LAYER} p = Sigmoid(h) c = Clip(p, 0.0001, 0.9999) r = Sub(1.0, c) o = Div(c, r) z = Log(o) {LAST}",
        "Sigmoid Clip Sub Div Log",
        200 * weight(3, 8),
    ),
    "a Min before a division": (
        f"c = Min(x, 0.99999) n = Neg(c) r = Add(n, 1.0) o = Reciprocal(r) z = Softsign(o) {LAST}",
        "Min Neg Add Reciprocal Softsign",
        8 * weight(3, 8),
    ),
    "a Clip before an Atanh": (f"c = Clip(x, -0.99999, 0.99999) z = Atanh(c) {LAST}", "Clip Atanh", LOUD),
    "a Clip before a layer": (f"z = Clip(x, 0.0001, 0.9999) {LAST}", "", None),
    "a divisor that is no difference": (f"{LAYER} a = Abs(h) d = Add(a, 1.0) z = Div(h, d) {LAST}", "", None),
    "the Log of a Softmax": (
        f"h = MatMul(x, eye) p = Softmax(h) g = Mul(p, 0.7) l = Log(g) z = Neg(l) {LAST}",
        "Softmax Mul Log",
        40 * weight(3, 8),
    ),
    "a one-pass variance": (
        "h = Add(x, 80.0) m = ReduceMean<axes=[1]>(h) s = Mul(h, h) a = ReduceMean<axes=[1]>(s) b = Mul(m, m)"
        f" v = Sub(a, b) e = Add(v, 0.001) r = Sqrt(e) z = Div(x, r) {LAST}",
        "Add ReduceMean Mul ReduceMean Mul Sub Add Sqrt Div",
        4 * weight(3, 8),
    ),
    "a power spectrum": (
        f"h = MatMul(x, w) p = Mul(h, h) b = MatMul(p, bank) r = Sqrt(b) z = Tanh(r) {LAST}",
        "MatMul Mul MatMul Sqrt Tanh",
        LOUD,
    ),
    "a filter bank that is computed": (
        f"p = Mul(x, x) t = Sigmoid(x) u = Transpose(t) k = MatMul(u, t) b = MatMul(p, k)"
        f" g = Max(b, 0.1) z = Log(g) {LAST}",
        "Mul MatMul Max Log",
        LOUD / 100,
    ),
    "a squared Relu": (f"{LAYER} r = Relu(h) z = Mul(r, r) {LAST}", "Mul", None),
    "raw inputs that are joined": (
        f"j = Concat<axis=0>(x, x) c = Sub(j, 40000.0) u = Div(c, 30000.0) z = Tanh(u) {LAST}",
        "Concat Sub Div",
        LOUD,
    ),
    "raw inputs that are only returned": ("y2 = Transpose(x) z = Neg(x) y = MatMul(z, w)", "Transpose", None),
    "the square of a difference that divides": (
        f"{LAYER} p = Tanh(h) c = Clip(p, -0.9999, 0.9999) q = Sub(1.0, c) t = Mul(q, q) y = Div(1.0, t)",
        "Tanh Clip Sub Mul Div",
        None,
    ),
    "a layer that overflows": (f"h = MatMul(x, huge) a = Abs(h) z = Softsign(a) {LAST}", "MatMul Abs Softsign", None),
    "two layers that do so together": (
        f"g = MatMul(x, tall) r = Relu(g) h = MatMul(r, tall) z = Softsign(h) {LAST}",
        "MatMul Softsign",
        None,
    ),
    "a norm between them": (
        "g = MatMul(x, tall) r = LayerNormalization(g, float[8]) z = MatMul(r, tall) y = Neg(z)",
        "",
        None,
    ),
    "sound that is scaled to integers": (
        f"s = Mul(x, 32768.0) a = Abs(s) z = Sqrt(a) {LAST}",
        "Mul Abs Sqrt",
        20 * weight(3, 8),
    ),
    "a Scatter that sums": (
        f'{LAYER} e = Expand(0, [3,8]) z = ScatterElements<reduction="add">(h, e, h) y = Softsign(z)',
        "ScatterElements Softsign",
        None,
    ),
    "an operator that is not known to be safe": (f"{LAYER} z = LpNormalization(h) {LAST}", "LpNormalization", None),
}


def with_weights(inputs, nodes):
    return model(inputs, nodes, **WEIGHTS)


@pytest.mark.parametrize(("nodes", "wide", "x"), CASES.values(), ids=CASES)
def test_what_may_not_fit_stays_wide(nodes, wide, x):
    original, given = with_weights("float[3,8] x", nodes), {} if x is None else {"x": x}
    result, _ = narrow(original, dtype="float16")
    assert wide_operators(result) == wide
    for actual in (run(result, optimized=True, **given), run_rounding(result, **given)):
        assert error(run(original, **given), actual) < 1e-2


def test_samples_of_sound_fill_their_type():
    original = with_weights("int16[3,8] x", f"f = Cast<to=1>(x) h = MatMul(f, tall) z = Softsign(h) {LAST}")
    assert wide_operators(narrow(original, dtype="float16")[0]) == "MatMul Softsign"


def test_a_tiny_bound_may_be_an_attribute():
    original = model("float[3,8] x", f"{LAYER} c = Clip<min=1.0e-12>(h) y = Div(h, c)", opset=10)
    result, _ = narrow(original, dtype="float16")
    assert wide_operators(result) == "Clip Div"


def test_a_mask_that_stays_wide_for_one_reader_is_not_narrowed_for_another():
    nodes = f"""{LAYER} b = Where(m, 0.0, float{{-3.4e38}}) s = Add(h, b) y = Softmax(s)
        t = Sub(b, h) p = Softmax(t) g = Mul(p, 0.7) y2 = Log(g)"""
    original = model("float[3,8] x, bool[3,8] m", nodes)
    given = {"m": np.zeros((3, 8))}
    assert error(run(original, **given), run_rounding(narrow(original, dtype="float16")[0], **given)) < 1e-2


FIRST = "h = MatMul(x, w) a = Abs(h) n = LayerNormalization(a, float[8]) z = MatMul(n, w) y = Neg(z)"
BRANCH = """z = If(c) <then_branch = a () => (float[3,8] t) { h = MatMul(x, w) t = Softsign(h) },
    else_branch = b () => (float[3,8] e) { e = Sigmoid(x) }>"""
LOOP = """z = Loop(2, c, x) <body = b (int64 i, bool d, float[3,8] s) => (bool e, float[3,8] t)
    { e = Identity(d) t = MatMul(s, eye) }>"""


@pytest.mark.parametrize(
    ("nodes", "x", "wide"),
    [
        (FIRST, LOUD, "MatMul Abs LayerNormalization"),
        (FIRST, LOUD / 1e3, ""),
        ("h = MatMul(x, w) y = MatMul(h, tall)", weight(3, 8) / 1e6, "MatMul MatMul"),
        (f"{BRANCH} {LAST}", LOUD, "MatMul Softsign Sigmoid"),
        (f"{LOOP} y = Softsign(z)", LOUD, "Loop MatMul Softsign"),
    ],
    ids=["a first layer overflows", "it fits", "it underflows", "in a branch", "in a loop"],
)
def test_calibration_keeps_wide_what_comes_near_a_limit(nodes, x, wide):
    original = with_weights("float[3,8] x, bool c", nodes)
    assert wide_operators(narrow(original, dtype="float16")[0]) == ""
    result, report = narrow(original, dtype="float16", calibrate={"x": x})
    assert sorted(wide_operators(result).split()) == sorted(wide.split())
    assert any("calibration saw" in note for note in report.notes) == bool(wide)
    assert error(run(original, x=x, c=True), run_rounding(result, x=x, c=True)) < 1e-2


def test_calibration_generates_inputs_and_passes_over_masks_and_empty_tensors():
    grown = " ".join(f"g{it + 1} = MatMul(g{it}, ten)" for it in range(6))
    nodes = f"""n = Greater(x, 99.0) k = Reshape(n, [-1]) y2 = Compress(x, k) g0 = Neg(x)
        {grown} t = Softsign(g6) b = Where(m, 0.0, float{{-3.4e38}}) s = Add(t, b) y = Softmax(s)"""
    original = model("float[3,8] x, bool[3,8] m", nodes, opset=18, ten=10 * np.eye(8, dtype=np.float32))
    assert not np.isfinite(run_rounding(narrow(original, dtype="float16")[0])[0]).all()
    result, _ = narrow(original, dtype="float16", calibrate=True)
    assert "Softmax" not in wide_operators(result)
    assert error(run(original), run_rounding(result)) < 1e-2


@pytest.mark.parametrize("is_guarded", [False, True], ids=["bare", "guarded"])
@pytest.mark.parametrize("style", STYLES)
def test_narrowing_keeps_every_row_of_a_fused_attention(style, is_guarded):
    original = layer(style, is_guarded=is_guarded)
    result, _ = narrow(original, dtype="float16", opset=23)
    assert "Attention" in operators(result)
    assert "Attention" not in wide_operators(result)
    for title, (mask, new) in RUNS.items():
        given = feeds(mask, new, np.float32)
        for expected, actual in zip(run(original, **given), run(result, optimized=True, **given), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-2, err_msg=title)


def test_a_widened_model_does_not_round_at_its_interface():
    original = model("float16[2] a, float16[2] b", "y = Add(a, b) y2 = Neg(y)")
    result = fastsim.simplify(original, dtype="float32", io_types={"float16": "float32"}).to_proto()
    assert operators(result) == "Add Neg"
    np.testing.assert_array_equal(run(result, a=[4e4, 7e4], b=[4e4, 0.5]), [[8e4, 70000.5], [-8e4, -70000.5]])


@pytest.mark.parametrize("imports", ["", '"": 1,'])
@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"quantize": "int4"}, {"io_types": {"float32": "float16"}}])
def test_a_model_without_standard_operators_is_passed_on(imports, options):
    original = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: [{imports} "ai.onnx.ml": 1]>
        g (float[N,2] x) => (float[N,1] y) {{ y = ai.onnx.ml.LinearRegressor<coefficients=[0.5,-1.0]>(x) }}""")
    result = fastsim.simplify(original, **options)
    assert "the model has no standard operators, so its types stay as they are" in result.report.warnings
    assert result.to_proto().graph.node == original.graph.node
