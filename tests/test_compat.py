"""Calls and command lines that were written for onnxsim and onnxslim."""

import importlib.util
import inspect
import os
import sys

import numpy as np
import onnx
import pytest

import fastsim
from fastsim import compat
from fastsim.cli import main
from fastsim.compat import like_onnxsim, like_onnxslim, simplify, slim
from fastsim.runtime.host import Host

MODEL = """<ir_version: 9, opset_import: ["": 17]>
g (float[n,1,4,4] x) => (float[n,1,4,4] y, float[n,1,4,4] extra)
<float[1,1,1,1] w = {2}, float[1] scale = {3}, float[1] bias = {4}, float[1] mean = {5}, float[1] variance = {6},
 float c = {1}> {
    same = Identity(x)
    convolved = Conv(same, w)
    normal = BatchNormalization(convolved, scale, bias, mean, variance)
    floor = Exp(c)
    y = PRelu(normal, floor)
    extra = Sin(x)
}"""
GROWING = """<ir_version: 9, opset_import: ["": 17]>
g (float[1000] x) => (float[1000] y) <float[2] c = {1, 2}, int64[1] times = {500}> {
    tiled = Tile(c, times)
    y = Add(x, tiled)
}"""
SIMPLE = {"Conv", "PRelu", "Sin"}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = onnx.parser.parse_model(MODEL)
    onnx.save(proto, "in.onnx")
    return proto


@pytest.fixture
def _wrong_folds(monkeypatch):
    evaluate = Host.evaluate
    monkeypatch.setattr(
        Host, "evaluate", lambda *args: [it._replace(data=bytes(len(it.data))) for it in evaluate(*args)]
    )


def operators(model):
    return {node.op_type for node in model.graph.node}


def input_shape(model):
    return [dim.dim_param or dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]


def command(flags):
    assert main(f"in.onnx out.onnx {flags}".split()) == 0
    return onnx.load("out.onnx")


def test_simplify_returns_a_new_model_and_ok(model):
    result, ok = simplify(model)
    assert ok is True
    assert operators(result) == SIMPLE
    assert model == onnx.load("in.onnx")
    assert simplify("in.onnx", 3, output_path="out.onnx") == (result, True)
    assert onnx.load("out.onnx") == result


def test_positional_arguments_are_in_onnxsims_order():
    parameters = inspect.signature(simplify).parameters.values()
    assert " ".join(it.name for it in parameters if it.kind == it.POSITIONAL_OR_KEYWORD) == (
        "model check_n perform_optimization skip_fuse_bn overwrite_input_shapes test_input_shapes skipped_optimizers "
        "skip_constant_folding skip_shape_inference input_data dynamic_input_shape custom_lib include_subgraph "
        "unused_output tensor_size_threshold mutable_initializer"
    )


@pytest.mark.parametrize(
    ("arguments", "flags", "expected"),
    [
        ({"skip_fuse_bn": True}, "--skip-fuse-bn", {*SIMPLE, "BatchNormalization"}),
        ({"skip_constant_folding": True}, "--skip-constant-folding", {*SIMPLE, "Exp"}),
        (
            {"skipped_optimizers": ["eliminate_identity"]},
            "--skip-optimization eliminate_identity",
            {*SIMPLE, "Identity"},
        ),
        ({"perform_optimization": False}, "--skip-optimization", {*SIMPLE, "Identity", "BatchNormalization"}),
        ({"unused_output": ["extra"], "check_n": 1}, "1 --unused-output extra", SIMPLE - {"Sin"}),
        ({"dynamic_input_shape": True, "include_subgraph": True}, "--dynamic-input-shape --include-subgraph", SIMPLE),
    ],
)
def test_onnxsims_switches(model, arguments, flags, expected):
    assert operators(simplify(model, **arguments)[0]) == expected
    assert operators(command(flags)) == expected


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [("x", [2, 1, 8, 8], [2, 1, 8, 8]), (None, [1, 1, 4, 4], [1, 1, 4, 4]), ("x", [0, -1, 8, 8], ["n", 1, 8, 8])],
)
def test_overwriting_shapes_changes_fixed_dims_too(model, name, sizes, expected):
    for keyword in ("overwrite_input_shapes", "input_shapes"):
        assert input_shape(simplify(model, 1, **{keyword: {name: sizes}})[0]) == expected
    result = command(f"--overwrite-input-shape {f'{name}:' if name else ''}{','.join(map(str, sizes))}")
    assert input_shape(result) == expected
    onnx.checker.check_model(result, full_check=True)


def test_test_shapes_reach_the_check_and_not_the_model(model, capsys):
    assert input_shape(simplify(model, 1, test_input_shapes={"x": [7, 1, 4, 4]})[0]) == ["n", 1, 4, 4]
    assert input_shape(command("5 --test-input-shape 7,1,4,4 -v")) == ["n", 1, 4, 4]
    text = capsys.readouterr().out
    assert "check passed" in text
    assert text.count("Ran with n=7") == 5


@pytest.mark.parametrize(("check_n", "is_checked"), [(0, False), (2, True)])
def test_a_trailing_number_asks_for_a_check(capsys, check_n, is_checked):
    command(str(check_n))
    assert ("check passed" in capsys.readouterr().out) == is_checked


def test_their_flags_mix_with_ours_in_any_order():
    assert main(["--skip-fuse-bn", "in.onnx", "--exact", "out.onnx", "1", "--keep", "Exp"]) == 0
    assert operators(onnx.load("out.onnx")) == {*SIMPLE, "BatchNormalization", "Exp"}


def test_size_thresholds_limit_folding():
    growing = onnx.parser.parse_model(GROWING)
    onnx.save(growing, "in.onnx")
    assert "Tile" not in operators(simplify(growing)[0]) | operators(command("--no-large-tensor 1M"))
    assert "Tile" in operators(simplify(growing, tensor_size_threshold="1KB")[0])
    assert "Tile" in operators(command("--no-large-tensor"))
    assert "Tile" in operators(slim(growing, size_threshold=1000))


def test_saving_as_external_data():
    onnx.save(onnx.parser.parse_model(GROWING), "in.onnx")
    command("--save-as-external-data")
    assert slim("in.onnx", "slim.onnx", save_as_external_data=True) is None
    assert {"out.onnx.data", "slim.onnx.data"} <= set(os.listdir())


def test_defaults_of_inputs_are_constants_unless_mutable(model):
    model.graph.input.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.FLOAT, []))
    assert len(simplify(model)[0].graph.input) == len(slim(model).graph.input) == 1
    assert len(simplify(model, mutable_initializer=True)[0].graph.input) == 2


def test_functions_stay_unless_asked():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17, "local": 1]>
        g (float[2] x) => (float[2] y) { y = local.Wave(x) }
        <domain: "local", opset_import: ["": 17]> Wave (a) => (b) { b = Sin(a) }""")
    assert operators(simplify(model)[0]) == operators(slim(model)) == {"Wave"}
    assert operators(simplify(model, inline_functions=True)[0]) == {"Sin"}


def test_target_opset(model):
    assert simplify(model, target_opset_version=18)[0].opset_import[0].version == 18
    assert command("--target-opset 18").opset_import[0].version == 18
    assert like_onnxsim.target_opset("latest") == onnx.defs.onnx_opset_version()


def test_the_custom_library_reaches_onnxruntime(model):
    with open("operators.so", "w") as file:
        file.write("not a library")
    with pytest.raises(fastsim.OptionError, match=r"load library.*operators\.so"):
        simplify(model, 1, custom_lib="operators.so")
    assert main(["in.onnx", "out.onnx", "1", "--custom-lib", "operators.so"]) == 2


def test_ok_is_true_with_a_warning_if_nothing_could_be_checked(model):
    model.graph.node[-1].op_type = "RandomNormalLike"
    with pytest.warns(UserWarning, match="could not be checked"):
        assert simplify(model, 1)[1]


@pytest.mark.usefixtures("_wrong_folds")
def test_ok_is_false_only_if_a_check_ran_and_failed(model):
    assert simplify(model)[1]
    for source in (model, "in.onnx"):
        with pytest.warns(UserWarning, match="fold-constants"):
            assert simplify(source, 1, output_path="out.onnx") == (model, False)
    with pytest.warns(UserWarning, match="fold-constants"):
        assert slim(model, model_check=True) is None
    assert main(["in.onnx", "out.onnx", "1"]) == 3
    assert not os.path.exists("out.onnx")


@pytest.mark.usefixtures("_wrong_folds")
def test_given_inputs_are_the_ones_checked(model):
    # With these, PRelu never uses the slope that was folded wrongly.
    large = np.full((1, 1, 4, 4), 100, np.float32)
    np.save("large.npy", large)
    assert simplify(model, 1, input_data={"x": large})[1]
    assert slim(model, model_check=True, model_check_inputs=["x:large.npy"]) is not None


def test_slim_as_exporters_call_it(model):
    assert compat.__version__ == fastsim.__version__
    assert operators(slim(model)) == SIMPLE
    onnx.save(slim("in.onnx"), "in.onnx")
    assert onnx.load("in.onnx") == slim(model)


def test_slim_saves_instead_of_returning(model, capsys):
    assert slim(model=model, output_model="out.onnx", no_shape_infer=False, dtype=None, verbose=True) is None
    assert operators(onnx.load("out.onnx")) == SIMPLE
    assert "Wrote out.onnx" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"skip_fusion_patterns": ["FusionConvBN"]}, {*SIMPLE, "BatchNormalization"}),
        ({"skip_optimizations": ["graph_fusion"]}, {*SIMPLE, "BatchNormalization"}),
        ({"skip_optimizations": ["constant_folding"]}, {*SIMPLE, "Exp"}),
        ({"no_constant_folding": True}, {*SIMPLE, "Exp"}),
        ({"outputs": ["normal"]}, {"Conv"}),
        ({"model_check": True, "model_check_inputs": ["x:3,1,4,4"]}, SIMPLE),
    ],
)
def test_onnxslims_switches(model, arguments, expected):
    assert operators(slim(model, **arguments)) == expected


@pytest.mark.parametrize("shapes", [["x:2,1,8,8"], {"x": [2, 1, 8, 8]}])
def test_slim_sets_input_shapes(model, shapes):
    assert input_shape(slim(model, input_shapes=shapes)) == [2, 1, 8, 8]


def test_the_peers_own_defaults_are_taken(model):
    """Wrappers pass every argument on, with these values unless their caller gave others."""
    theirs = {
        "certify": None,
        "check_atol": 1e-5,
        "check_gradients": False,
        "check_hazards": False,
        "check_rtol": 1e-4,
        "custom_rewriter": None,
        "external_data_threshold": "100MB",
        "extra_optimizers": None,
        "function_rewrite_rules": None,
        "gemm_fusion_backend": "ort_cpu",
        "gradient_precision": "fp32",
        "import_custom_schemas": True,
        "initializers_as_constants": True,
        "input_fill": "random",
        "merge_ort_profile": False,
        "ort_profile": None,
        "profile": None,
        "providers": None,
        "range_opt": False,
    }
    assert simplify(model, **theirs) == simplify(model)
    assert operators(command("--external-data-threshold 100MB --input-fill random")) == SIMPLE
    unset = dict.fromkeys(["dtype", "inputs", "outputs", "input_shapes", "size_threshold", "model_check_inputs"])
    assert slim(model, **unset, inspect=False, dump_to_disk=False, no_shape_infer=False) == slim(model)


def test_slim_without_an_output_has_nothing_to_save_externally(model):
    assert slim(model, save_as_external_data=True) == slim(model)
    assert os.listdir() == ["in.onnx"]


def test_an_empty_tuple_asks_for_nothing():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Sin(x) }'
    )
    assert simplify(model, extra_optimizers=(), function_rewrite_rules=(), providers=("CPUExecutionProvider",))[1]


@pytest.mark.parametrize(
    ("name", "body", "kept"),
    [
        ("eliminate_nop_concat", "t = Concat<axis=0>(x)", "Concat"),
        ("eliminate_nop_with_unit", "k = Constant<value_float=1.0>() t = Mul(x, k)", "Mul"),
        ("eliminate_nop_reduce", "t = ReduceMax<axes=[0]>(x)", "ReduceMax"),
        ("rewrite_where", "c = IsNaN(x) n = Not(c) s = Cos(x) t = Where(n, x, s)", "Not"),
    ],
)
def test_skipping_one_of_onnxsims_passes(name, body, kept):
    text = f'<ir_version: 9, opset_import: ["": 17]> g (float[1,2] x) => (float[1,2] y) {{ {body} y = Sin(t) }}'
    for skipped in ([], [name]):
        model, _ = simplify(onnx.parser.parse_model(text), skipped_optimizers=skipped)
        assert any(node.op_type == kept for node in model.graph.node) == bool(skipped)


def test_every_translation_names_rules_that_exist():
    tables = (like_onnxsim.OPTIMIZERS, like_onnxslim.OPTIMIZATIONS, like_onnxslim.PATTERNS)
    named = {rule for table in tables for group in table.values() for rule in group}
    assert named <= {rule.name for rule in fastsim.rules()}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (simplify, {"skip_shape_inference": True}, "skip_shape_inference"),
        (simplify, {"providers": ["CUDAExecutionProvider"]}, "providers"),
        (simplify, {"nonsense": None}, "nonsense"),
        (simplify, {"skipped_optimizers": ["nonsense"]}, "nonsense"),
        (simplify, {"check_n": -1}, "check_n"),
        (simplify, {"test_input_shapes": {"x": [-1, 1, 4, 4]}}, "every dim"),
        (simplify, {"custom_lib": "absent.so"}, "absent.so"),
        (simplify, {"input_shapes": {"x": [1]}, "overwrite_input_shapes": {"x": [2]}}, "only one"),
        (slim, {"dtype": "int8"}, "dtype"),
        (slim, {"inputs": ["x:fp16"]}, "inputs"),
        (slim, {"outputs": ["y:fp16"]}, "without a type"),
        (slim, {"skip_fusion_patterns": ["Nonsense"]}, "Nonsense"),
        (simplify, {"gemm_fusion_backend": "webgpu"}, "gemm_fusion_backend"),
        (slim, {"model_check_inputs": ["x:absent.npy"]}, "absent.npy"),
    ],
)
def test_arguments_without_a_translation_are_refused(model, function, arguments, message):
    with pytest.raises(fastsim.OptionError, match=message):
        function(model, **arguments)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--emit-mlir", "unknown argument --emit-mlir"),
        ("--providers CUDAExecutionProvider", "unknown argument --providers"),
        ("--model_check", "use --check"),
        ("--size-threshold=5", "use --max-growth"),
        ("third.onnx", "number of check runs"),
        ("1 2", "unknown argument 2"),
        ("--unused-output nonsense", "no output"),
        ("--custom-lib absent.so", "absent.so"),
        ("--save-as-external-data --weights inline", "only one"),
        ("--overwrite-input-shape 1,1,4,4 --input-shape 1,1,4,4", "only one"),
    ],
)
def test_flags_without_a_translation_are_refused(capsys, flags, message):
    assert main(f"in.onnx out.onnx {flags}".split()) == 2
    assert message in capsys.readouterr().err
    assert not os.path.exists("out.onnx")


def test_slim_cuts_at_inputs():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { s = Sin(x) y = Neg(s) }'
    )
    assert [node.op_type for node in compat.slim(model, inputs=["s"]).graph.node] == ["Neg"]
    with pytest.raises(fastsim.OptionError, match="without a type"):
        compat.slim(model, inputs=["s:fp16"])


def test_the_recipe_for_exporters_that_import_onnxslim(tmp_path, monkeypatch):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { s = Identity(x) y = Neg(s) }'
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert sys.modules.get("onnxslim") is not compat
    monkeypatch.setitem(sys.modules, "onnxslim", compat)
    # ultralytics logs the version and passes a proto; optimum looks for the module and passes a path.
    import onnxslim
    from onnxslim import slim

    assert onnxslim.__version__
    assert importlib.util.find_spec("onnxslim")
    assert len(onnxslim.slim(model).graph.node) == len(slim(str(tmp_path / "model.onnx")).graph.node) == 1
