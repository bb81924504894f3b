"""What a target writes out, what it warns of, and what it refuses."""

import re

import numpy as np
import pytest

import fastsim
import harness
from fastsim import _core

X, IMAGE, STEPS = "float[N,3] x", "float[2,4,6,6] x", "float[4,1,3] x"
SPLIT = "r = Reshape(x, [2,4,2,3,2,3])"
GRU = "GRU<hidden_size=2>(x, float[1,6,3], float[1,6,2])"


def ranks(model):
    return [len(value.type.tensor_type.shape.dim) for value in model.graph.value_info]


@pytest.mark.parametrize(
    ("target", "inputs", "nodes", "gone"),
    [
        ("mnn", X, "y = IsNaN(x)", "IsNaN"),
        ("mnn", X, "y = Gemm<transA=1>(x, x)", "Gemm"),
        ("mnn", IMAGE, "q = QuantizeLinear(x, 0.25, int8{3}) y = DequantizeLinear(q, 0.25, int8{3})", "QuantizeLinear"),
        ("opencv", "int64[N] i", "y = OneHot(i, 5, [0.0,1.0])", "OneHot"),
        ("opencv", "float[N,2,3] x", "y = InstanceNormalization(x, float[2], float[2])", "InstanceNormalization"),
        ("opencv", X, "y = Unsqueeze(x, [2,3])", "Unsqueeze"),
        ("ncnn", X, "y = Pow(x, 3.0)", "Pow"),
        ("ncnn", STEPS, f"y = {GRU}", "GRU"),
        ("litert", IMAGE, "y = Slice(x, [5], [1], [3], [-2])", None),
        ("ncnn", IMAGE, "y = Slice(x, [1,0], [6,6], [2,3], [2,2])", None),
        ("ncnn", "float[2,641] x", "y = Slice(x, [0], [641], [1], [2])", None),
        ("ncnn", "float[2,641] x", "y = Slice(x, [2], [641], [1], [3])", None),
        ("ncnn", X, "y = ReduceSum(x, [1])", "ReduceSum"),
        ("litert", "float[N,4,9] x", "y = Conv<group=2, pads=[1,2], strides=[2]>(x, float[6,2,3], float[6])", None),
        ("mnn", X, "y = MatMul(x, float[3])", None),
        ("tract", IMAGE, "y = Pad(x, [0,0,-1,1,0,0,0,0])", "Pad"),
        ("tvm", STEPS, f"y = {GRU}", "GRU"),
        ("tensorrt", X, "y, y2, y3 = LayerNormalization(x, float[3])", "LayerNormalization"),
    ],
)
def test_what_a_target_lacks_is_written_out(target, inputs, nodes, gone):
    model = harness.build(inputs, nodes)
    result, report = harness.simplify(model, target=target, runs=False)
    harness.assert_agree(model, result, sizes=(1, 2, 5), rounds=True)
    assert "write-out" in report.rules
    assert gone not in harness.operators(result).split()
    assert not report.warnings
    assert "write-out" not in fastsim.simplify(model, target="openvino").report.rules


@pytest.mark.parametrize(
    "nodes",
    [
        f"{SPLIT} t = Transpose<perm=[0,2,4,3,5,1]>(r)",
        f"{SPLIT} t = Transpose<perm=[5,3,1,4,2,0]>(r)",
        f"{SPLIT} t = Add(r, float[4,1,1,2,3])",
        f"{SPLIT} t = Softmax<axis=3>(r)",
        f"{SPLIT} t = ReduceMean<axes=[2,3]>(r)",
        f"{SPLIT} t = MatMul(r, float[3,5])",
        f"{SPLIT} t = Gather<axis=2>(r, 1)",
        f"{SPLIT} a = Slice(r, [1], [3], [3]) t = Concat<axis=3>(a, r)",
        "u = Unsqueeze(x, [2]) t = Expand(u, [1,1,3,1,1])",
    ],
)
def test_tensors_of_too_many_axes_get_fewer(nodes):
    model = harness.build(IMAGE, f"{nodes} f = Reshape(t, [2,-1]) y = Tanh(f)")
    result, report = harness.simplify(model, target="ncnn")
    assert max(ranks(result)) <= 4 < max(ranks(fastsim.simplify(model).to_proto()))
    assert not report.warnings


@pytest.mark.parametrize("target", [it for it in _core.targets() if not it.startswith("onnxruntime-")])
def test_nothing_is_fused_that_the_target_lacks(target):
    nodes = "p = Pow(x, 2.0) m = ReduceMean(p, [-1]) a = Add(m, 0.001) r = Sqrt(a) d = Div(x, r) y = Mul(d, float[3])"
    report = harness.simplify(harness.build(X, nodes, 23), target=target)[1]
    assert "write-out" not in report.rules
    assert not report.warnings


def test_the_opset_moves_only_where_it_has_to():
    def opset(nodes, given, target):
        return fastsim.simplify(harness.build(X, nodes, given), target=target).to_proto().opset_import[0].version

    assert [opset("y = Relu(x)", 24, target) for target in ("tensorrt", "mnn", "tvm")] == [21, 17, 24]
    assert [opset(f"y = {operator}(x)", 9, "mnn") for operator in ("Relu", "IsNaN")] == [9, 11]


def test_tract_gets_names_for_the_dims_of_inputs_and_no_others():
    model = harness.build("float[N,?,3] x", "a = Concat<axis=0>(x, x) y = Tanh(a)")
    result = fastsim.simplify(model, target="tract").to_proto()
    assert [dim.dim_param for dim in result.graph.input[0].type.tensor_type.shape.dim] == ["N", "input0_axis1", ""]
    assert not result.graph.value_info
    assert fastsim.simplify(model).to_proto().graph.value_info


BACKBONE = "a = Tanh(x) b = Sin(a) c = Cos(b) d = Exp(c) e = Sin(d)"


@pytest.mark.parametrize(
    ("inputs", "nodes", "option"),
    [
        (X, f"{BACKBONE} g = Greater(e, 0.0) y = NonZero(g)", "outputs"),
        ("float[N,3] w", f"x = CumSum(w, 1) {BACKBONE} y = Neg(e)", "inputs"),
    ],
)
def test_a_warning_offers_a_cut_that_works(inputs, nodes, option):
    model = harness.build(inputs, nodes)
    warnings = fastsim.simplify(model, target="ncnn").report.warnings
    assert warnings
    (names,) = {re.search(rf'ncnn takes no .*`{option}="(.*)"`', warning)[1] for warning in warnings}
    assert not fastsim.simplify(model, target="ncnn", **{option: names}).report.warnings


def test_a_warning_offers_the_dim_or_the_value_to_pin():
    layer = harness.build("float[T,1,3] x", f"y = {GRU}")
    (warning,) = fastsim.simplify(layer, target="tvm").report.warnings
    assert re.fullmatch(r"TVM takes no GRU, such as .*: .*dim `T` of input `x`: pin it with `dims=.*", warning)
    assert not fastsim.simplify(layer, target="tvm", dims={"T": 3}).report.warnings

    branches = (
        "then_branch = a () => (float[N,3] t) { t = Neg(x) }, else_branch = b () => (float[N,3] e) { e = Sin(x) }"
    )
    choice = harness.build(f"{X}, bool c", f"y = If<{branches}>(c)")
    (warning,) = fastsim.simplify(choice, target="opencv").report.warnings
    assert "input `c`: pin it with `input_values" in warning
    assert not fastsim.simplify(choice, target="opencv", input_values={"c": np.True_}).report.warnings


@pytest.mark.parametrize(
    ("target", "options"),
    [
        *((target, {"quantize": "int8"}) for target in ("mnn", "tract", "tvm")),
        ("opencv", {"quantize": "int4"}),
        ("ncnn", {"dtype": "float16"}),
        ("mnn", {"opset": 23}),
    ],
)
def test_a_form_that_the_target_misreads_is_refused(target, options):
    model = harness.build("float[N,32] x", "y = MatMul(x, float[32,32])", 21)
    with pytest.raises(fastsim.OptionError, match="cannot read"):
        fastsim.simplify(model, target=target, **options)
    assert fastsim.simplify(model, target="openvino", **options).report.rules


def test_no_converter_is_offered_for_an_ordinary_rule():
    report = fastsim.simplify(harness.build(X, "a = Add(x, 2.0) b = Sin(a) y = Mul(b, 2.0)")).report
    assert "merge-constants" in report.rules
    assert not report.notes
