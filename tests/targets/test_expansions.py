"""Every operator that can be written out, against itself in onnxruntime."""

import numpy as np
import pytest

import fastsim
import harness
from fastsim import _core

X, PAIR, IMAGE = "float[N,3] x", "float[N,3] x, float[N,3] z", "float[N,4,3,2] x"
FLAGS, STEPS = "bool[N,1] x, bool[3] z", "float[4,2,3] x"
BODY = """body = b (int64 i, bool c, float[N,3] v) => (bool d, float[N,3] w, float[N,3] s) {
    d = Identity(c) f = Cast<to=1>(i) w = Add(v, f) s = Tanh(w) }"""
SCANNED = "body = b (float[2,3] s, float[2,3] v) => (float[2,3] t, float[2,3] w) { t = Sub(v, s) w = Tanh(t) }"
UNARY = """Abs Ceil Celu Cosh Elu Erf HardSigmoid HardSwish LeakyRelu Neg Reciprocal Relu Selu Shrink Sigmoid Sign Sinh
    Softplus Softsign Sqrt Tan Tanh ThresholdedRelu IsInf IsNaN"""
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min SumSquare"

# The inputs, the nodes, of which the last is written out, and perhaps the opset.
CASES = [
    *((X, f"y = {op}(x)") for op in UNARY.split()),
    *((X, f"y = {op}<alpha=0.7>(x)") for op in ("Celu", "Elu", "LeakyRelu", "Selu", "ThresholdedRelu")),
    *((PAIR, f"y = {op}(x, z)") for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Sub")),
    *((PAIR, f"y = {op}(x, z, 0.5)") for op in ("Mean", "Sum")),
    *((FLAGS, f"y = {op}(x, z)") for op in ("And", "Or", "Xor")),
    *((IMAGE, f"a = Abs(x) y = Reduce{op}<axes=[3,1], keepdims=0>(a)") for op in REDUCTIONS.split()),
    *((IMAGE, f"y = Global{kind}Pool(x)") for kind in ("Average", "Lp", "Max")),
    *((IMAGE, f"y = {op}<axis=1>(x)", opset) for op in ("Hardmax", "LogSoftmax", "Softmax") for opset in (11, 17)),
    *(
        (IMAGE, f"r = Round(x) y = Arg{op}<axis=1, select_last_index={last}>(r)")
        for op in ("Max", "Min")
        for last in "01"
    ),
    (FLAGS, "y = Not(x)"),
    (X, "y = QuantizeLinear(x, 0.03125, int8{-5})"),
    (X, "q = QuantizeLinear(x, 0.03125) y = DequantizeLinear(q, 0.5, uint8{7})"),
    ("int8[N,2,3] x", "y = DequantizeLinear(x, [0.5,2.0], int8[2]{1,-3})"),
    (X, "y = IsInf<detect_negative=0>(x)"),
    (X, "y = Shrink<bias=0.25, lambd=1.5>(x)"),
    (X, "y = PRelu(x, float[3])"),
    (X, "y = Mish(x)", 18),
    (X, "y = Gelu(x)", 20),
    (X, 'y = Gelu<approximate="tanh">(x)', 20),
    (X, "y = Swish<alpha=1.5>(x)", 24),
    (X, "y = Clip(x, -1.0, 2.0)"),
    (X, 'y = Clip(x, "", 2.0)'),
    ("float[N] x, int32[N] z", "y = CastLike(x, z)"),
    *((X, f"y = Pow(x, {exponent})") for exponent in (0.5, 3.0, -2.0)),
    *(("int64[N,3] x", f"s = Sub(x, 3) y = Mod<fmod={fmod}>(s, [2,-2,3])") for fmod in "01"),
    (IMAGE, "y = ReduceSum(x, [-1])"),
    (IMAGE, "y = BatchNormalization(x, float[4], float[4], float[4], float[4])"),
    (IMAGE, "y = InstanceNormalization(x, float[4], float[4])"),
    ("float[2,4,3,2] x", "y = MeanVarianceNormalization<axes=[0,2,3]>(x)"),
    (IMAGE, "y = GroupNormalization<num_groups=2>(x, float[4], float[4])", 21),
    (IMAGE, "y, y2, y3 = LayerNormalization<axis=2>(x, float[3,2], float[3,2])"),
    (X, "y = RMSNormalization(x, float[3])", 23),
    *((X, f"y = LpNormalization<p={power}>(x)") for power in "12"),
    ("float[2,4,3,2] x, float[2,2,5,2] z", "y = Attention<is_causal=1>(x, z, z)", 23),
    ("float[2,4,3,2] x", "y = RotaryEmbedding(x, float[2,3,1], float[2,3,1])", 23),
    (PAIR, "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, z, float[3])"),
    (PAIR, 'y = Einsum<equation="ij,kj->ik">(x, z)'),
    (PAIR, 'y = Einsum<equation="ij,ik">(x, z)'),
    (IMAGE, 'y = Einsum<equation="bchw,kcw->bkh">(x, float[5,4,2])'),
    (IMAGE, 'y = Einsum<equation="...hw,w,k->k...">(x, float[2], float[5])'),
    (IMAGE, 'y = Einsum<equation="bchw->wc">(x)'),
    ("float[N,1] x", "y = Expand(x, [2,1,3])"),
    (X, "y = Tile(x, [2,3])"),
    (X, "y = Tile(x, [1,601])"),
    (X, "y = Gather(x, [-1,0,-1])"),
    ("int64[N,3] x", "y = ArgMax<axis=1>(x)"),
    (STEPS, 'y = RNN<hidden_size=2>(x, float[1,2,3], float[1,2,2], "", int32[2]{4,4})'),
    *((X, f"y = Gather<axis=1>(x, {indices})") for indices in ("-1", "[2,0,1,1]", "int64[2,2]{0,2,2,1}")),
    ("float[5,6,2] x, int64[N,2] i", "j = Sub(i, 3) y = GatherND(x, j)"),
    ("int64[N,2] i", "j = Sub(i, 2) y = OneHot<axis=1>(j, 2, [0.5,3.0])"),
    *(
        ("float[2,4] x", f'y = Pad<mode="{mode}">(x, [1,-1,0,2])', 19)
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    (X, "y, y2 = Split<axis=1>(x, [1,2])"),
    *(("float[N,M] x", f"y = Trilu<upper={upper}>(x, 1)") for upper in "01"),
    *((IMAGE, f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)') for mode in ("CRD", "DCR")),
    ("float[N,3,4,6] x", "y = SpaceToDepth<blocksize=2>(x)"),
    (IMAGE, "y = Flatten(x)"),
    (X, "y = Unsqueeze(x, [0,3])"),
    ("float[N,1,3] x", "y = Squeeze(x, [1])"),
    (X, f'y, y2 = Loop<{BODY}>(3, "", x)'),
    (
        STEPS,
        f"y, y2 = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1], {SCANNED}>(float[2,3], x)",
    ),
    (STEPS, 'y, y2 = RNN<hidden_size=2, activations=["Relu"], direction="reverse">(x, float[1,2,3], float[1,2,2])'),
    *(
        (
            STEPS,
            f"y, y2 = GRU<hidden_size=2, linear_before_reset={it}>(x, float[1,6,3], float[1,6,2], float[1,12]{state})",
        )
        for it in "01"
        for state in ("", ', "", float[1,2,2]')
    ),
    (STEPS, "y, y2, y3 = LSTM<hidden_size=2>(x, float[1,8,3], float[1,8,2])"),
    (
        STEPS,
        """y, y2, y3 = LSTM<hidden_size=2, direction="bidirectional">(x, float[2,8,3], float[2,8,2], float[2,16], "",
        float[2,2,2], float[2,2,2], float[2,6])""",
    ),
]
# Only some of their forms are written out, for the targets that test_targets.py has.
BY_FORM = {"Conv", "MatMul", "Slice"}
# onnxruntime does not have their opset, so test_opset_versions.py lowers them, against ONNX's own results.
TOO_NEW = {"GeGLU", "SwiGLU"}


def operator_of(case):
    return harness.parse(*case).graph.node[-1].op_type


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(case[1].split())[:70])
def test_an_operator_is_written_out(case):
    model, operator = harness.build(*case), operator_of(case)
    result = fastsim.simplify(model, without=operator).to_proto()
    assert operator not in harness.operators(result).split()
    harness.assert_agree(model, result, sizes=(1, 2, 5), rounds=True)


def test_every_expansion_has_a_case():
    assert {*map(operator_of, CASES), *BY_FORM, *TOO_NEW} == set(_core.expansions())


@pytest.mark.parametrize(
    "operator", ["IsNaN", "IsInf", "Abs", "Neg", "Ceil", "Relu", "Sigmoid", "Softplus", "Erf", "Tanh"]
)
def test_extreme_values_stay_what_they_were(operator):
    model = harness.build("float[N] x", f"y = {operator}(x)")
    result = fastsim.simplify(model, without=operator).to_proto()
    feed = {"x": np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 100, -100, *np.linspace(-6, 6, 4001)], np.float32)}
    wanted, found = (harness.session(it).run(None, feed)[0] for it in (model, result))
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=5e-7)


def test_one_expansion_leads_to_the_next():
    model = harness.build(X, "y = Gelu(x)", 20)
    result, _ = harness.simplify(model, without=["Gelu", "Erf", "Tanh", "Sigmoid", "Sub", "Clip"])
    assert set(harness.operators(result).split()) <= {"Add", "Div", "Exp", "Max", "Min", "Mul", "Reciprocal"}


@pytest.mark.parametrize(
    ("inputs", "nodes", "without", "cause"),
    [
        (X, "y = Exp(x)", ["Exp"], "knows no way"),
        (PAIR, "y = Less(x, z)", ["Less", "Greater"], "leads back|not to be had"),
        (X, "y = ArgMax(x)", ["ArgMax"], r"fixed sizes; it depends on dim `N` of input `x`: pin it with `dims"),
        (X + ", int64 n", f'y, y2 = Loop<{BODY}>(n, "", x)', ["Loop"], "input `n`: pin it with `input_values"),
        (X, f'y, y2 = Loop<{BODY}>(513, "", x)', ["Loop"], "up to 512 steps"),
        ("float[513,1,1] x", "y = RNN<hidden_size=1>(x, float[1,1,1], float[1,1,1])", ["RNN"], "up to 512 steps"),
    ],
)
def test_what_cannot_be_written_out_fails_with_its_cause(inputs, nodes, without, cause, tmp_path):
    with pytest.raises(fastsim.ForbiddenError, match=cause):
        fastsim.simplify(harness.build(inputs, nodes), tmp_path / "out.onnx", without=without)
    assert not list(tmp_path.iterdir())


def test_the_longest_layer_is_unrolled():
    model = harness.build("float[512,1,2] x", "y = LSTM<hidden_size=2>(x, float[1,8,2], float[1,8,2])")
    harness.assert_agree(model, fastsim.simplify(model, without="LSTM").to_proto(), rounds=True)


def test_an_unrolled_loop_stores_its_weights_once():
    weight = f"w = Constant<value = float[32,32] {{{','.join(['0.03'] * 1024)}}}>()"
    body = (
        f"b (int64 i, bool c, float[2,32] v) => (bool d, float[2,32] n) {{ {weight} d = Identity(c) n = MatMul(v, w) }}"
    )
    model = harness.build("float[2,32] x", f'y = Loop<body = {body}>(20, "", x)')
    assert len(fastsim.simplify(model, target="opencv").to_proto().graph.initializer) == 1


def test_explain_and_forbid_offer_it():
    model = harness.build(X, "a = IsNaN(x) y = Exp(x) y2 = Not(a)")
    explanations = fastsim.simplify(model, explain=["IsNaN", "Exp"]).report.explanations
    assert "without" in explanations["IsNaN"][0].reason
    assert "without" not in explanations["Exp"][0].reason
    with pytest.raises(fastsim.ForbiddenError, match=r"without=.*IsNaN.* writes it out"):
        fastsim.simplify(model, forbid="IsNaN")
