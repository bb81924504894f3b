"""Folds that must not happen, and the limits on their growth and their work."""

import itertools

import numpy as np
import onnx
import pytest

import fastsim
from harness import build, operators, parse, simplify


@pytest.mark.parametrize("call", ["Div([1,2], [1,0])", "Gather([1,2], [0,7])"])
def test_a_fold_that_fails_is_a_warning_and_the_others_go_on(call):
    model = parse("", f"y = {call} y2 = Pow([2,3], [2,2])")
    for output in model.graph.output:
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.INT64, [2]))
    result, report = simplify(model, runs=False)
    op = call.partition("(")[0]
    assert operators(result) == op
    assert [op in warning for warning in report.warnings] == [True]


def test_the_default_of_an_input_is_not_folded():
    model = build("float[N,4] x", "e = Exp(2.0) a = Add(x, e) y = Mul(a, 3.0)")
    default = model.graph.initializer[0].name
    model.graph.input.append(onnx.helper.make_tensor_value_info(default, onnx.TensorProto.FLOAT, []))
    result, _ = simplify(model)
    assert operators(result) == "Exp Add Mul"


def ranges(*lengths):
    """Each takes 8 bytes for an element once it is folded."""
    return " ".join(f"r{i} = Range({i}, {i + n}, 1) y{i} = Gather(r{i}, x)" for i, n in enumerate(lengths))


@pytest.mark.parametrize(
    ("lengths", "reasons"),
    [
        ((6000, 64), ["folding would add 48 KB: raise max_growth"]),
        ((1000, 64, 1000), ["folding would add 8 KB, and 16 KB with the folds like it: raise max_growth"]),
        ((9000, 6000, 64), ["folding would add 72 KB: raise max_growth", "folding would add 48 KB: raise max_growth"]),
    ],
)
def test_a_small_fold_gets_past_large_ones_and_each_is_blamed_for_its_own_bytes(lengths, reasons):
    result, report = simplify(build("int64[N] x", ranges(*lengths)), explain=["Range"])
    assert [node.output[0] for node in result.graph.node if node.op_type == "Range"] == [
        f"r{index}" for index, length in enumerate(lengths) if length > 64
    ]
    assert [explanation.reason for explanation in report.explanations["Range"]] == reasons


def test_a_small_fold_gets_past_a_large_one_that_reads_it():
    nodes = "r = Range(0, 64, 1) y = Gather(r, x) t = Tile(r, [100]) y2 = Gather(t, x)"
    result, _ = simplify(build("int64[N] x", nodes))
    assert operators(result) == "Gather Tile Gather"


def summed(*calls):
    """Each call reads generated operands, `a` or `image`, and only the sum of its result is wanted."""
    fills = "a = Expand(float[1,2048], [2048,2048]) big = Expand(float[8192,1], [8192,8192])"
    fills += " image = Expand(float[1,1,1,2048], [1,1,2048,2048]) filter = Expand(float[1,1,1,1024], [1,1,1024,1024])"
    sums = " ".join(f"c{i} = {call} y{i} = ReduceSum<keepdims=0>(c{i})" for i, call in enumerate(calls))
    model = parse("", f"{fills} {sums} y{len(calls)} = Exp(2.0)")
    for output in model.graph.output:
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    return model


@pytest.mark.parametrize(
    ("call", "billions"),
    [
        ("MatMul(big, big)", 557),
        ("Gemm<transA=1>(big, big)", 557),
        ('Einsum<equation="...j, jk -> ...k">(big, big)', 557),
        ("Conv(image, filter)", 1102),
        ("MaxPool<kernel_shape=[1024,1024]>(image)", 8814),
    ],
)
def test_a_node_that_would_take_too_long_stays_with_a_warning(call, billions):
    result, report = simplify(summed(call), runs=False)
    (warning,) = report.warnings
    assert f"could not be folded: it would take {billions} billion steps, and the limit is 68 billion" in warning
    assert operators(result).endswith(f"Expand {call.partition('(')[0].partition('<')[0]} ReduceSum")


def test_nodes_that_together_would_take_too_long_stay_and_quick_ones_are_folded():
    result, report = simplify(summed("MatMul(a, a)", *(f"MatMul(c{i}, a)" for i in range(9))), runs=False)
    assert (operators(result).count("MatMul"), "Exp" in operators(result).split()) == (10, False)
    assert "this model's folds would take 92 billion steps, and the limit is 68 billion" in report.warnings[0]


def test_the_limit_on_work_grows_with_the_model():
    def limit(weight):
        model = summed("MatMul(big, big)")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
        model.graph.output.append(onnx.helper.make_tensor_value_info("weight", onnx.TensorProto.UINT8, weight.shape))
        return fastsim.simplify(model).report.warnings[0].split()[-2]

    assert [limit(np.zeros(size, np.uint8)) for size in (1, 10_000_000)] == ["68", "79"]


@pytest.mark.parametrize(("rounds", "warns"), [(5, False), (210, True)])
def test_folds_that_each_wait_for_the_last_stop_with_a_warning(rounds, warns):
    """The length of each Range is known only once the sum of the one before has been computed."""
    step = "r{0} = Range(0.0, n{0}, 1.0) n{1} = ReduceSum<keepdims=0>(r{0})"
    steps = " ".join(step.format(index, index + 1) for index in range(rounds))
    report = fastsim.simplify(build("", f"n0 = Abs(3.0) {steps} y = Neg(n{rounds})")).report
    assert ["stops after 200 sweeps" in warning for warning in report.warnings] == [True] * warns
    assert (report.after.nodes > 0) == warns


@pytest.mark.parametrize("copies", [2, 12])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_equal_chains_of_any_length_are_merged_in_a_few_sweeps(copies, is_interleaved):
    places = sorted(itertools.product(range(copies), range(300)), key=lambda place: place[is_interleaved])
    chains = " ".join(f"v{copy}_{at + 1} = Tanh({f'v{copy}_{at}' if at else 'x'})" for copy, at in places)
    result = fastsim.simplify(
        build("float[2] x", f"{chains} y = Sum({', '.join(f'v{it}_300' for it in range(copies))})")
    )
    assert (result.report.after.operators["Tanh"], result.report.warnings) == (300, ())
    assert result._model.report().sweeps <= 4
