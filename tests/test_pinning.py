"""The options that change a model's inputs and outputs, or what is assumed of them."""

import shlex

import onnx
import pytest

import fastsim
from fastsim import cli
from fastsim.errors import OptionError
from test_inference import operators, parse, shapes, simplified

IMAGE = '(float[batch,3,h,w] "data:0") => (float[batch,3,h,w] y) { y = Exp("data:0") }'
DECODER = """
    (float[batch,new] ids, float[batch,past] cache, float[batch,"past + new"] mask, float["past + 1"] extra)
    => (float[batch,total] y) { both = Concat<axis=1>(cache, ids) y = Mul(both, mask) }"""
COMPARISON = "(float[n] a, float[n] b) => (bool[1] y) <int64 zero = {0}> { s = Shape(a) t = Shape(b) y = %s }"
CHAIN = "(float[n,2] x, float[n,2] z) => (float[n,2] y) { a = Exp(x) b = Abs(a) y = Add(b, z) }"


def pinned(text, **options):
    return shapes(simplified(parse(text), **options))


@pytest.fixture
def command(tmp_path, capsys):
    """Runs the command. Gives the shapes in its result, or its complaint about usage."""

    def run(text, *arguments):
        source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
        onnx.save(parse(text), source)
        status = cli.main([str(source), str(result), *arguments])
        assert status == (cli.DONE if result.exists() else cli.USAGE)
        return shapes(onnx.load(result).graph) if result.exists() else " ".join(capsys.readouterr().err.split())

    return run


@pytest.mark.parametrize(
    "shape", [{"data:0": [1, 3, 8, 9]}, [1, 3, 8, 9], (1, None, 8, 9), {"data:0": "1,3,8,9"}, ["1", -1, 8, 9]]
)
def test_outputs_follow_a_pinned_input(shape):
    assert pinned(IMAGE, input_shapes=shape) == {"data:0": [1, 3, 8, 9], "y": [1, 3, 8, 9]}


@pytest.mark.parametrize(
    "argument",
    ["data:0:1,3,8,9", "1,3,8,9", "data:0:[1, 3, 8, 9]", "(1,3,8,9)", "data:0:1x3x8x9", "1,?,8,9,", " 1, -1, 8, 9 "],
)
def test_shapes_as_people_type_them(command, argument):
    assert command(IMAGE, "--input-shape", argument)["y"] == [1, 3, 8, 9]


@pytest.mark.parametrize("flag", ["--input-shape", "--overwrite-input-shape"])
@pytest.mark.parametrize(
    "line",
    [
        "data:0=1,3,8,9",
        "data:0=[1,3,8,9]",
        "data:0[1,3,8,9]",
        "data:0=(1, 3, 8, 9)",
        "data:0:[1, 3, 8, 9]",
        "data:0=1x3x8x9",
        "data:0:1X3X8X9",
        "data:0:1*3*8*9",
        "data:0:Nx3x8x9",
        "1 3 8 9",
        "\"'data:0':1x3x8x9\"",
        "'data:0 = 1 3 8 9'",
        """'{"data:0": [1, 3, 8, 9]}'""",
    ],
)
def test_the_shapes_of_other_tools(command, flag, line):
    assert command(IMAGE, flag, *shlex.split(line))["y"] == ["batch" if "N" in line else 1, 3, 8, 9]


@pytest.mark.parametrize(
    "text",
    ["ids:1x2,cache:1x3", "ids[1,2],cache[1,3]", "ids:1,2;cache:1,3", "ids=1,2 cache=1,3", "ids(1,2) cache(1,3)"],
)
def test_several_shapes_in_one_argument(command, text):
    assert command(DECODER, "--input-shape", text)["both"] == pinned(DECODER, input_shapes=text)["both"] == [1, 5]


@pytest.mark.parametrize(
    "text", ["data 1,3,8,9", "[1,3,8,9", "1,3,8,9)", "1,3,8px,9", "1,3,*,9", "1,3,8,9;", "n=1,3,h=8,9", "1,3,8x9,9"]
)
def test_a_slip_does_not_become_the_name_of_a_dim(command, text):
    assert "error" in command(IMAGE, "--input-shape", text)


@pytest.mark.parametrize("name", ["box2", "max_len", "x", "past + 1", "2*n", "Max(1, n)", "batch size"])
def test_names_that_look_like_something_else(name):
    assert pinned("(float[] x) => (float[] y) { y = Exp(x) }", input_shapes=f"x:{name}")["y"] == [name]


def test_an_entry_may_be_a_name_or_leave_the_dim_alone(command):
    assert command(IMAGE, "--input-shape", "?,3,side,side")["data:0"] == ["batch", 3, "side", "side"]


@pytest.mark.parametrize("between", [[], ["--input-shape"]])
def test_several_shapes(command, between):
    assert command(DECODER, "--input-shape", "ids:1,2", *between, "cache:1,3")["both"] == [1, 5]


def test_a_shape_pins_only_its_own_input():
    assert pinned(CHAIN, input_shapes={"x": [1, 2]})["z"] == ["n", 2]


def test_a_shape_gives_a_rank_to_an_input_without_one():
    assert pinned("(float[] x) => (float[] y) { y = Exp(x) }", input_shapes=[2, "n"])["y"] == [2, "n"]


def test_pinning_folds_the_arithmetic_on_sizes():
    model = parse("(float[n,m] x) => (float[?,?] y) { s = Shape(x) t = Add(s, s) y = ConstantOfShape(t) }")
    assert operators(simplified(model))["Shape"] == 1
    assert not operators(simplified(model, dims={"n": 1, "m": 2}))


def test_a_dim_is_bound_in_all_inputs():
    found = pinned(DECODER, dims={"batch": 2})
    assert [found[name] for name in ("ids", "mask", "y")] == [[2, "new"], [2, "past + new"], [2, "total"]]


def test_a_sum_is_bound_once_all_its_names_are():
    assert pinned(DECODER, dims={"past": 3})["mask"] == ["batch", "past + new"]
    found = pinned(DECODER, dims={"past": 3, "new": 2})
    assert (found["mask"], found["y"]) == (["batch", 5], ["batch", 5])


def test_a_name_with_a_number_in_it_is_bound_only_as_a_whole():
    assert pinned(DECODER, dims={"past": 3})["extra"] == ["past + 1"]
    assert pinned(DECODER, dims={"past": 3, "past + 1": 9})["extra"] == [9]


def test_a_size_given_for_a_sum_wins():
    assert pinned(DECODER, dims={"past": 3, "new": 2, "past + new": 1})["mask"] == ["batch", 1]


@pytest.mark.parametrize(
    "arguments",
    [
        ["batch=1", "past=0", "past + 1=4"],
        ["batch=1", "--dim", "past=0", "--dim", "past + 1=4", "batch=1"],
        ["batch=1,past=0,past + 1=4"],
        ["batch = 1, past = 0, past + 1 = 4,"],
    ],
)
def test_dims_as_people_type_them(command, arguments):
    found = command(DECODER, "--dim", *arguments)
    assert (found["cache"], found["extra"]) == ([1, 0], [4])


def test_a_dim_name_may_hold_colons_and_commas(command):
    text = '(float["x:0", "Max(1, n)"] x) => (float[?,?] y) { y = Exp(x) }'
    assert command(text, "--dim", "x:0=2", "Max(1, n)=3")["y"] == [2, 3]


def test_pinning_does_not_make_a_stale_hint_believed():
    text = "(float[n] x) => (float[?] y) <float[7] a> { a = custom.Thing(x) y = Exp(a) }"
    assert pinned(text, dims={"n": 2})["y"] == [""]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (IMAGE, {"input_shapes": {"data": [1]}}, 'no input "data"; its inputs are: data:0 [batch,3,h,w]'),
        (IMAGE, {"input_shapes": [1, 3]}, "rank 2 does not fit the input data:0 [batch,3,h,w], of rank 4"),
        (IMAGE, {"input_shapes": [1, 4, 8, 8]}, "axis 1 of the input data:0 [batch,3,h,w] is fixed at 3"),
        (IMAGE, {"input_shapes": [-2, 3, 8, 8]}, "cannot be -2"),
        (IMAGE, {"input_shapes": [1.5, 3, 8, 8]}, "must be a whole number, not 1.5"),
        (IMAGE, {"input_shapes": 5}, "must be a list of sizes"),
        (IMAGE, {"input_shapes": [1, 3, 8, 8], "dims": {"batch": 2}}, 'contradicts the size 2 given for "batch"'),
        (CHAIN, {"input_shapes": [1, 2]}, "needs the name of its input; the inputs are: x [n,2], z [n,2]"),
        (IMAGE, {"dims": {"size": 1}}, 'no input has a dim named "size"; the named dims are: batch, h, w'),
        (IMAGE, {"dims": {"batch": -1}}, "cannot be -1"),
        (IMAGE, {"dims": {"batch": 2**31}}, "between 0 and 2147483647"),
        (IMAGE, {"dims": {"batch": 2**70}}, "too large"),
        (IMAGE, {"dims": {0: 1}}, "a name must be a string"),
        (CHAIN, {"outputs": "c"}, 'no tensor "c"; its outputs are: y'),
        (CHAIN, {"initializer_inputs": "yes"}, "must be one of auto, constants, keep"),
    ],
)
def test_a_refusal_says_what_the_model_has(text, options, message):
    with pytest.raises(OptionError) as refusal:
        fastsim.simplify(parse(text), **options)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dim", "batch"], "--dim takes NAME=SIZE"),
        (["--dim", "batch=one"], "must be a whole number"),
        (["--dim", "batch=1", "batch=2"], "given two sizes"),
        (["--input-shape", "1,3,8,8", "data:0:2,3,8,8"], "given two shapes"),
        (["--input-shape", "1,3,,8"], "must be a whole number"),
        (["--input-shape", "data:1,3,8,8"], "its inputs are: data:0"),
    ],
)
def test_a_wrong_argument_is_a_usage_error(command, arguments, message):
    assert message in command(IMAGE, *arguments)


def test_equal_names_are_equal_sizes_only_on_request():
    model = parse(COMPARISON % "Equal(s, t)")
    assert not operators(simplified(model, distinct_dims=False))
    assert operators(simplified(model)) == operators(simplified(model, distinct_dims=True)) == {"Shape": 2, "Equal": 1}


def test_no_inner_tensor_gets_an_ambiguous_name(command):
    assert command(CHAIN, "--no-distinct-dims")["a"] == ["n", 2]
    found = command(CHAIN, "--distinct-dims")
    assert found["a"][0] != "n"
    assert found["x"] == found["z"] == found["y"] == ["n", 2]


def test_nonempty_dims_rules_zero_out(command):
    text = COMPARISON % "Greater(s, zero)"
    assert operators(simplified(parse(text)))["Greater"] == 1
    assert not operators(simplified(parse(text), nonempty_dims=True))
    assert "s" not in command(text, "--nonempty-dims")


def test_outputs_cut_the_model_and_keep_its_inputs():
    graph = simplified(parse(CHAIN), outputs="a", distinct_dims=False)
    assert operators(graph) == {"Exp": 1}
    assert shapes(graph) == {"x": ["n", 2], "z": ["n", 2], "a": ["n", 2]}
    assert graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_outputs_come_once_each_in_the_order_given():
    assert [output.name for output in simplified(parse(CHAIN), outputs=["y", "a", "y"]).output] == ["y", "a"]


def test_outputs_combine_with_pinning(command):
    found = command(CHAIN, "--outputs", "a", "--dim", "n=4")
    assert found == {"x": [4, 2], "z": [4, 2], "a": [4, 2]}


def with_defaults(*listed):
    inputs = "".join(f", float[1,1] {name}" for name in listed)
    body = "<float[1,1] v = {2}, float[1,1] w = {3}> { a = Add(v, w) b = MatMul(x, w) y = Mul(b, a) }"
    return parse(f"(float[n,1] x{inputs}) => (float[n,1] y) {body}")


@pytest.mark.parametrize(
    ("listed", "reading", "kept"),
    [("vw", "auto", ""), ("v", "auto", "v"), ("vw", "keep", "vw"), ("v", "constants", "")],
)
def test_initializers_that_are_inputs(listed, reading, kept):
    graph = simplified(with_defaults(*listed), initializer_inputs=reading)
    assert [value.name for value in graph.input] == ["x", *kept]
    assert operators(graph)["Add"] == bool(kept)


def test_the_report_says_when_inputs_became_constants():
    assert any("initializer" in note for note in fastsim.simplify(with_defaults("v", "w")).report.notes)


def test_a_second_run_keeps_the_defaults():
    first = fastsim.simplify(with_defaults("v", "w"), initializer_inputs="keep").to_proto()
    assert [value.name for value in simplified(first).input] == ["x", "v", "w"]


def test_a_default_does_not_count_as_a_second_input():
    assert shapes(simplified(with_defaults("v"), input_shapes=[4, 1]))["y"] == [4, 1]
