"""Making inputs constants with `input_values`, and the explanations that offer it."""

import shlex

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastsim
from fastsim.cli import arguments, main
from fastsim.options import Request
from harness import assert_agree, build, operators, parse

BRANCHES = "<then_branch = t () => (float[N] p) { p = Neg(x) }, else_branch = e () => (float[N] q) { q = Abs(x) }>"
BY_RATE = ("float[N] x, int64 sr", f"c = Equal(sr, 16000) y = If(c) {BRANCHES}")
BODY = "<body = b (int64 i, bool go, float[N] v) => (bool on, float[N] w) { on = Identity(go) w = Neg(v) }>"


def constant(declaration, value, **options):
    model = parse(f"{declaration} v", "y = Identity(v)", 21)
    result = fastsim.simplify(model, input_values={"v": value}, **options).to_proto()
    assert not result.graph.input
    return numpy_helper.to_array(result.graph.initializer[0])


def from_flags(line):
    return arguments.to_request(arguments.parser().parse_args(shlex.split(line)))


@pytest.mark.parametrize(("rate", "left"), [(16000, "Neg"), (8000, "Abs")])
def test_a_value_removes_the_if_and_leaves_the_interface(rate, left):
    outcome = fastsim.simplify(build(*BY_RATE), input_values={"sr": rate}, check=True)
    result = outcome.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert ([value.name for value in result.graph.input], operators(result)) == (["x"], left)
    assert outcome.report.check.status == "passed"
    assert_agree(build("float[N] x", f"y = {left}(x)"), result)


def test_the_check_takes_the_branch_that_the_value_chooses():
    wrong = "r_from (x) => (y) { y = Neg(x) } r_to (x) => (y) { y = Exp(x) }"
    with pytest.raises(fastsim.CheckError):
        fastsim.simplify(build(*BY_RATE), input_values={"sr": 16000}, rules=wrong, check=True)


@pytest.mark.parametrize(
    ("declaration", "values", "expected"),
    [
        ("int64", [16000, "16000", "16_000", "1.6e4", 16000.0, [16000], np.int32(16000)], np.int64(16000)),
        ("bool[1]", [True, "true", "True", "1", "[TRUE]", np.bool_(True), np.ones(1, bool)], np.array([True])),
        ("bool", [False, "false", 0], np.array(False)),
        ("float", [0.5, "0.5", ".5", "'5e-1'", np.float16(0.5)], np.float32(0.5)),
        ("float16[2]", ["-inf,nan"], np.float16([-np.inf, np.nan])),
        ("double", [10**30], np.float64(1e30)),
        ("int32[2]", ["1,2", "[1, 2]", "(1,2,)", "[1 2]", (1, 2), range(1, 3), np.arange(1, 3)], np.int32([1, 2])),
        ("int64[N,2]", ["1,2", "[[1,2]]"], np.int64([[1, 2]])),
        ("int64[N,M]", ["[[1],[2]]", [np.ones(1), [2]]], np.int64([[1], [2]])),
        ("int64[N]", [3], np.int64([3])),
        ("int64[N]", ["[]", []], np.int64([])),
        ("uint8[2,300]", [255], np.full((2, 300), 255, np.uint8)),
        ("float[2,300]", [1], np.ones((2, 300), np.float32)),
        ("uint64", [2**64 - 1], np.uint64(2**64 - 1)),
        ("float[N,M,4]", [np.zeros((1, 0, 4))], np.zeros((1, 0, 4), np.float32)),
        ("float[]", ["1,2"], np.float32([1, 2])),
    ],
)
def test_a_value_is_read_by_the_inputs_type_and_shape(declaration, values, expected):
    for value in values:
        np.testing.assert_array_equal(constant(declaration, value), expected, strict=True)


@pytest.mark.parametrize(
    ("declaration", "value", "message"),
    [
        ("int8", 128, "int8, and takes whole numbers from -128 to 127, not 128"),
        ("uint64", -1, "from 0 to 18446744073709551615, not -1"),
        ("int64", 2**63, "not 9223372036854775808"),
        ("int64", 0.5, "whole numbers .* not 0.5"),
        ("int64", "nan", "not NaN"),
        ("bool", 2, "true or false, not 2"),
        ("float16", 1e5, "within its range"),
        ("int64[3]", "1,2", r"shape \[2\] does not fit the input v \[3\]"),
        ("int64", [[1]], "does not fit"),
        ("int64[N,M]", 1, "one number cannot fill.* dims"),
        ("float[100000,100000]", 1, "at most 64 MiB"),
        ("string", 1, "its type is string"),
        ("seq(float)", 1, "not a tensor"),
        *[
            ("double[N]", value, "the value of 'v' must be a number")
            for value in ["", "fast", "[1,2", "1,,2", "1e999", 10**400, [[1], [2, 3]], None, np.array(["1"]), 1j]
        ],
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_that_does_not_fit_is_refused(declaration, value, message):
    with pytest.raises(fastsim.OptionError, match=message):
        constant(declaration, value)


def test_a_command_line_is_read_as_people_type_it():
    expected = Request().read({"input_values": {"a:0": [1, 2], "b": True}}).input_values
    for line in ["a:0=1,2 b=true", "a:0=1,2,b=1", "a:0=[1, 2], b=True", "'a:0 = [1, 2]' --input-value b=1 b=true"]:
        assert from_flags(f"--input-value {line}").input_values == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("rate=1", 'no input "rate"; its inputs are: x [N], sr []'),
        ("16000", "--input-value takes NAME=VALUE"),
        ("sr=1 sr=2", "'sr' is given two values"),
        ("sr=1 --input-shape sr:1", "so --input-shape cannot name it too"),
        ("sr=1 --inputs x sr", "so --inputs cannot name it too"),
    ],
)
def test_the_command_refuses_what_contradicts_the_model_or_itself(flags, message, tmp_path, capsys):
    onnx.save(build(*BY_RATE), tmp_path / "in.onnx")
    assert main([str(tmp_path / "in.onnx"), "--input-value", *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_pinned_dims_say_what_a_number_fills():
    assert constant("int64[N,M]", 1, dims={"N": 1, "M": 3}).tolist() == [[1, 1, 1]]
    with pytest.raises(fastsim.OptionError, match="does not fit"):
        constant("int64[N]", [1, 2], dims={"N": 3})


def test_the_only_input_that_is_left_needs_no_name():
    result = fastsim.simplify(build(*BY_RATE), input_values={"sr": 1}, input_shapes=[5]).to_proto()
    assert list(map(onnx.helper.printable_value_info, result.graph.input)) == ["%x[FLOAT, 5]"]


def test_a_cut_does_not_need_an_input_that_has_a_value():
    model = build("float[N] x, float k", "a = Relu(x) y = Mul(a, k)")
    result = fastsim.simplify(model, inputs=["a"], input_values={"k": 2}, check=True).to_proto()
    assert_agree(build("float[N] a", "y = Mul(a, 2.0)"), result)


@pytest.mark.parametrize("kind", ["default", "output", "unused", "IR 3"])
def test_any_kind_of_input_takes_a_value(kind):
    model = build("float[N] x, float k", "y = Neg(x)" if kind == "unused" else "y = Mul(x, k)", 8)
    if kind == "default":
        model.graph.initializer.append(numpy_helper.from_array(np.float32(7), "k"))
    if kind == "output":
        model.graph.output.append(model.graph.input[1])
    model.ir_version = 3 if kind == "IR 3" else 8
    outcome = fastsim.simplify(model, input_values={"k": 2}, check=True)
    result = outcome.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert ([value.name for value in result.graph.input], outcome.report.check.status) == (["x"], "passed")
    assert [numpy_helper.to_array(it) for it in result.graph.initializer] == ([] if kind == "unused" else [2])


def reason(inputs, nodes, op):
    [group] = fastsim.simplify(parse(inputs, nodes), explain=op).report.explanations[op]
    return group.reason


@pytest.mark.parametrize(
    ("inputs", "nodes", "op", "offer"),
    [
        (*BY_RATE, "If", 'it depends on input `sr`: pin it with `input_values={"sr": ...}`'),
        (*BY_RATE, "Equal", 'input_values={"sr": ...}'),
        ("float[N] x, bool[1] a, bool b", f"c = And(b, a) y = If(c) {BRANCHES}", "If", '{"a": ..., "b": ...}'),
        ("float[N] x, int64 n", f"y = Loop(n, bool{{1}}, x) {BODY}", "Loop", "number of trips depends on input `n`"),
        ("int64[2] size", "y = Concat<axis=0>([1,3], size)", "Concat", '{"size": ...}'),
    ],
)
def test_an_explanation_offers_the_values_that_decide_a_node(inputs, nodes, op, offer):
    assert offer in reason(inputs, nodes, op)


@pytest.mark.parametrize(
    ("inputs", "nodes", "op"),
    [
        ("float[N] x, int64 n", f"s = Size(x) c = Less(s, n) y = If(c) {BRANCHES}", "If"),
        ("float[N] x, float k", f"c = Less(k, 0.5) y = If(c) {BRANCHES}", "If"),
        ("int64[1] token", "y = Gather(float[100,8], token)", "Gather"),
        ("int64[1,4] ids", "y = Neg(ids)", "Neg"),
        ("int64[64] ids", "y = Neg(ids)", "Neg"),
        ("int64[1] n", "r = RandomUniformLike<dtype=1>(n) y = Neg(r)", "Neg"),
    ],
)
def test_no_value_is_offered_where_data_has_a_say(inputs, nodes, op):
    assert "input_values" not in reason(inputs, nodes, op)
