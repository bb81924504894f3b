"""Cutting a model with `inputs` and `outputs`."""

import numpy as np
import onnx
import pytest
from samples import assert_close, run, written

import fastsim
from harness import build, operators, parse

TWO_LAYERS = "a = MatMul(x, float[4,3]) b = Relu(a) c = MatMul(b, float[3,2]) y = Tanh(c)"
RESIDUAL = "a = Relu(x) b = Neg(a) y = Add(b, x)"


def cut(model, **options):
    result = fastsim.simplify(model, **options).to_proto()
    onnx.checker.check_model(result, full_check=True)
    return result


def inputs(model):
    return [onnx.helper.printable_value_info(value) for value in model.graph.input]


def test_two_halves_give_the_whole():
    model, feeds = build("float[N,4] x", TWO_LAYERS), {"x": np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)}
    front, back = cut(model, outputs=["b"]), cut(model, inputs=["b"], check=True)
    assert (inputs(back), operators(back), len(back.graph.initializer)) == (["%b[FLOAT, Nx3]"], "MatMul Tanh", 1)
    assert_close(run(back, {"b": run(front, feeds)[0]}), run(model, feeds), "")
    assert cut(back, inputs=["b"]) == back


def test_a_piece_from_the_middle():
    result = cut(build("float[N,4] x", TWO_LAYERS), inputs=["a"], outputs=["c"], check=True)
    assert (inputs(result), operators(result)) == (["%a[FLOAT, Nx3]"], "Relu MatMul")


def test_a_cut_that_does_not_separate_names_what_is_needed():
    model = build("float[N,4] x", RESIDUAL)
    with pytest.raises(fastsim.OptionError, match=r'does not separate.*still need "x"'):
        fastsim.simplify(model, inputs=["a"])
    assert inputs(cut(model, inputs=["a", "x"], check=True)) == ["%a[FLOAT, Nx4]", "%x[FLOAT, Nx4]"]


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ("2,4", "s = Shape(x) y = Reshape(a, s)"),
        ("2,4", "s = Size(x) f = Cast<to=1>(s) y = Div(a, f)"),
        ("N,4", "s = Shape(x) n = Gather(s, [1]) t = Concat<axis=0>([-1], n) y = Reshape(a, t)"),
        ("N,4", "b = Neg(x) s = Shape<start=1>(b) y = Expand(a, s)"),
        ("2,4", "y = Neg(a) y2 = Shape(x)"),
        (
            "2,4",
            """y = If(c) <then_branch = t () => (float[2,4] p) { s = Shape(x) p = Reshape(a, s) },
                          else_branch = e () => (float[2,4] q) { q = Neg(a) }>""",
        ),
    ],
)
def test_an_input_of_which_only_fixed_sizes_are_read_is_not_needed(shape, nodes):
    model = build(f"float[{shape}] x, bool c", f"a = Relu(x) {nodes}")
    result = cut(model, inputs=["a", "c"], check=True)
    feeds = {"x": np.ones((2, 4), np.float32), "c": np.array(True)}
    assert [value.name for value in result.graph.input] == ["a", "c"]
    assert_close(run(result, {"a": feeds["x"], "c": feeds["c"]}), run(model, feeds), nodes)


def test_an_input_of_which_a_dynamic_size_is_read_is_needed():
    with pytest.raises(fastsim.OptionError, match='still need "x"'):
        fastsim.simplify(build("float[N,4] x", "a = Relu(x) s = Shape(x) y = Expand(a, s)"), inputs=["a"])


def test_a_size_that_becomes_an_input_is_no_longer_fixed():
    result = cut(build("float[2,4] x", "s = Shape(x) t = Shape(x) y = Add(s, t)"), inputs=["s"])
    assert run(result, {"s": np.int64([10, 20])})[0].tolist() == [12, 24]


def test_an_unknown_name_is_refused():
    with pytest.raises(fastsim.OptionError, match='no tensor "nothing"'):
        fastsim.simplify(build("float[N,4] x", RESIDUAL), inputs=["nothing"])


def test_equal_dims_share_a_name():
    model = build("float[N,4] x", "a = Concat<axis=0>(x, x) b = Relu(a) c = Neg(a) y = Add(b, c)")
    first, second = (
        value.type.tensor_type.shape.dim[0].dim_param for value in cut(model, inputs=["b", "c"]).graph.input
    )
    assert first == second != "N"


@pytest.mark.parametrize(
    "pinning", [{"dims": {"N": 2}}, {"input_shapes": {"x": [2, 4]}}, {"input_shapes": {"b": [2, 3]}}]
)
def test_old_and_new_inputs_can_be_pinned(pinning):
    assert inputs(cut(build("float[N,4] x", TWO_LAYERS), inputs=["b"], **pinning)) == ["%b[FLOAT, 2x3]"]


def test_a_weight_becomes_an_input():
    result = cut(build("float[N,4] x", "y = MatMul(x, float[4,3])"), inputs=["x", "const1"], check=True)
    assert (inputs(result)[1], len(result.graph.initializer)) == ("%const1[FLOAT, 4x3]", 0)


def test_a_cut_behind_a_function_and_into_a_branch():
    lift = '<domain: "local", opset_import: ["": 17]> Lift (v) => (w) { w = Flatten<axis=0>(v) }'
    branches = (
        "then_branch = t () => (float[1,N] p) { p = Neg(a) }, else_branch = e () => (float[1,N] q) { q = Abs(a) }"
    )
    model = build("float[N] x, bool c", f"a = local.Lift(x) y = If(c) <{branches}>", 17, lift)
    assert inputs(cut(model, inputs=["a", "c"], check=True)) == ["%a[FLOAT, 1xN]", "%c[BOOL, scalar]"]


def test_one_output_of_several_is_cut():
    result = cut(build("float[4] x", "a, b = Split(x) y = Sub(a, b)"), inputs=["x", "a"])
    assert run(result, {"x": np.float32([0, 0, 1, 2]), "a": np.float32([5, 5])})[0].tolist() == [4, 3]


def test_a_sequence_joins_the_interface():
    model = build("float[4,2] x, int64[2] n", "s = SplitToSequence(x, n) a = SequenceAt(s, 1) y = Neg(a)")
    feeds = {"x": np.ones((4, 2), np.float32), "n": np.int64([1, 3])}
    [parts] = run(cut(model, outputs=["s"]), feeds)
    assert [part.shape for part in parts] == [(1, 2), (3, 2)]
    assert_close(run(cut(model, inputs=["s"]), {"s": parts}), run(model, feeds), "")
    assert len(cut(model, outputs=["a"]).graph.output[0].type.tensor_type.shape.dim) == 2


def test_a_rank_that_nothing_tells_is_asked_for():
    model = parse("float[6] x, int64[N] t", "a = Reshape(x, t) y = Size(a)")
    with pytest.raises(fastsim.OptionError, match='"a" cannot be an output, because its rank is unknown'):
        fastsim.simplify(model, outputs=["a"])
    with pytest.raises(fastsim.OptionError, match=r'"a" cannot be an input, because its rank is unknown.*input_shapes'):
        fastsim.simplify(model, inputs=["a"])
    assert inputs(cut(model, inputs=["a"], input_shapes={"a": [2, 3]})) == ["%a[FLOAT, 2x3]"]
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [3, 2]))
    assert onnx.helper.printable_value_info(cut(model, outputs=["a"]).graph.output[0]) == "%a[FLOAT, ?x?]"


def test_a_model_of_an_old_opset_is_cut():
    model = written("float[6] x", "a = Reshape<shape=[2,3]>(x) y = Neg(a)", 4).model
    assert inputs(cut(model, inputs=["a"], opset=13)) == ["%a[FLOAT, 2x3]"]


@pytest.mark.parametrize(
    "nodes",
    [
        """y = If(c) <then_branch = t () => (float[2] p) { p = Constant<value = float[2] {1, 2}>() },
                      else_branch = e () => (float[2] q) { q = Neg(x) }>""",
        """y = Loop(n, c) <body = b (int64 i, bool go) => (bool on, float[2] p) {
                      on = Constant<value = bool {1}>() p = Constant<value = float[2] {1, 2}>() }>""",
    ],
)
def test_an_untyped_output_of_a_subgraph_is_typed_once_it_is_a_constant(nodes):
    model = build("float[2] x, bool c, int64 n", nodes)
    for output in (output for attribute in model.graph.node[0].attribute for output in attribute.g.output):
        output.ClearField("type")
    onnx.checker.check_model(model, full_check=True)
    feeds = {"x": np.float32([3, 4]), "c": np.array(True), "n": np.array(2)}
    assert_close(run(cut(model), feeds), run(model, feeds), "")
