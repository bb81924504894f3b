"""Options as people type them, and as messages name them."""

import ast
import pydoc
import re
import shlex

import numpy as np
import onnx
import pytest

import fastsim
from fastsim.cli import arguments, main
from fastsim.options import OPTIONS, Request
from fastsim.options.option import Option

MODEL = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 21]> g (float[n] x) => (float[n] y) { y = Neg(x) }')


def from_flags(line):
    return arguments.to_request(arguments.parser().parse_args(shlex.split(line)))


@pytest.mark.parametrize(
    ("name", "expected", "values", "lines"),
    [
        ("target", "onnxruntime", ["ONNX Runtime", "ort"], ["--target onnx-runtime"]),
        ("dtype", "float16", ["FP16", "half", np.float16, np.dtype("float16"), "torch.float16"], ["--dtype fp16"]),
        ("dtype", "float32", ["fp32", "float", np.float32], ["--dtype=Float32"]),
        ("quantize", "int4", ["INT4", 4, "4-bit"], ["--quantize q4"]),
        ("quantize", "int8", [np.int8], ["--quantize 8"]),
        ("block_size", 64, [np.int64(64)], ["--block-size 64"]),
        ("block_size", 32, [None], [""]),
        ("calibrate", True, [True, {}], ["--calibrate", "--calibrate --check"]),
        ("calibrate", None, [False, None], [""]),
        ("calibrate", "real.npz", ["real.npz"], ["--calibrate real.npz"]),
        ("inputs", ("a,b",), ["a,b", ["a,b"]], ["--inputs a,b"]),
        ("keep_layers", ("lm_head", "*.0.*"), [["lm_head", "*.0.*"]], ["--keep-layers lm_head --keep-layers *.0.*"]),
        ("dims", [("a", 1), ("Max(1, n)", 2)], [{"a": 1, "Max(1, n)": 2}], ["--dim 'a=1, Max(1, n)=2'"]),
        (
            "io_types",
            [("float32", "float16"), ("int64", "int32")],
            [{np.float32: "fp16", "int64": np.dtype("int32")}, "fp32 = fp16, int64:int32"],
            ["--io-types float32=float16 int64=int32", "--io-types float=half,i64=i32"],
        ),
    ],
)
def test_every_way_to_write_a_value_gives_the_same(name, expected, values, lines):
    requests = [*(Request().read({name: value}) for value in values), *map(from_flags, lines)]
    assert [getattr(request, name) for request in requests] == [expected] * len(requests)


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"target": "tpu"}, "--target tpu", "{target} .*onnxruntime, .*ncnn"),
        ({"dtype": float}, "--dtype int8", "{dtype} .*float16, float32"),
        ({"quantize": True}, "--quantize int3", "{quantize} .*int4, int8"),
        ({"block_size": 0}, "--block-size 0", "{block_size} .*at least 1"),
        ({"block_size": 64}, "--block-size 64", "{block_size} does nothing without {quantize}"),
        ({"calibrate": True}, "--calibrate", "{calibrate} does nothing without {dtype} or {quantize} or "),
        ({"calibrate": True, "dtype": "float32"}, "--calibrate --dtype float32", "{calibrate} does nothing without"),
        ({"calibrate": [1]}, "--calibrate out.onnx", "{calibrate} "),
        ({"keep_layers": "a"}, "--keep-layers a", "{keep_layers} does nothing without {dtype} or {quantize}"),
        ({"io_types": "float16"}, "--io-types float16", "{io_types} .*FROM=TO"),
        ({"io_types": ["i64=i32", "i64=i8"]}, "--io-types i64=i32 i64=i8", "{io_types}:.*two types"),
        ({"check_rtol": -1}, "--check-rtol nan", "{check_rtol} .*finite"),
        ({"outputs": 5}, "--dim 5", "(outputs|--dim):? "),
        ({"exact": True, "dtype": "fp16"}, "--exact --dtype fp16", "{exact}.* rules out {dtype}"),
        ({"exact": True, "io_types": "i64=i32"}, "--exact --io-types i64=i32", "{exact}.* rules out {io_types}"),
        ({"reuse_weights": True, "quantize": 4}, "--reuse-weights --quantize 4", "{reuse_weights}.* out {quantize}"),
    ],
)
def test_a_refusal_names_keywords_in_python_and_flags_in_the_command(options, flags, message, capsys):
    with pytest.raises(fastsim.OptionError, match="^" + message.format(**{name: name for name in OPTIONS})) as raised:
        fastsim.simplify(MODEL, **options)
    assert "--" not in str(raised.value)
    assert main(["in.onnx", *flags.split()]) == 2
    spelled = {name: Request(is_command=True).spell(name) for name in OPTIONS}
    assert re.search(message.format(**spelled), capsys.readouterr().err)


@pytest.mark.parametrize(
    ("option", "values", "flag", "keyword"),
    [
        ("opset", ["17"], "--opset 17", "opset=17"),
        ("exact", [], "--exact", "exact=True"),
        ("max_growth", [], "--max-growth", "max_growth"),
        ("list_rules", [], "--list-rules", "fastsim.rules()"),
        ("skip", ["gelu"], "--skip gelu", 'skip="gelu"'),
        ("outputs", ["12", "b"], "--outputs 12 b", 'outputs=["12", "b"]'),
        ("initializer_inputs", ["keep"], "--initializer-inputs keep", 'initializer_inputs="keep"'),
        ("dims", ["a=...", "b + 1=2"], "--dim a=... 'b + 1=2'", 'dims={"a": ..., "b + 1": 2}'),
        ("input_shapes", ["x:0:..."], "--input-shape x:0:...", 'input_shapes={"x:0": ...}'),
        ("input_shapes", ["x:1,n"], "--input-shape x:1,n", 'input_shapes={"x": [1, "n"]}'),
    ],
)
def test_spelling(option, values, flag, keyword):
    assert (Request(is_command=True).spell(option, values), Request().spell(option, values)) == (flag, keyword)


def test_a_name_from_a_model_stays_a_name_in_both_spellings():
    name = "a\"b' $(c)\\"
    assert from_flags(Request(is_command=True).spell("outputs", [name])).outputs == (name,)
    assert ast.literal_eval(Request().spell("outputs", [name]).partition("=")[2]) == name


def test_one_declaration_makes_a_keyword_a_flag_and_its_help(monkeypatch):
    monkeypatch.setitem(OPTIONS, "be_bold", Option("rewriting", "take 1% more risks"))
    assert (from_flags("").be_bold, from_flags("--be-bold").be_bold) == (False, True)
    assert fastsim.simplify(MODEL, be_bold=True)._request.be_bold
    assert "take 1% more risks" in arguments.parser().format_help()


def test_help_shows_every_keyword():
    text = pydoc.render_doc(fastsim.simplify, renderer=pydoc.plaintext)
    assert all(f"{name}=" in text and f"\n        {name}: " in text for name in OPTIONS)


def test_an_empty_option_conflicts_with_nothing():
    assert fastsim.simplify(MODEL, exact=True, io_types={}, keep_layers=[], calibrate=False).report.after.nodes == 1


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'trace'"):
        fastsim.simplify(MODEL, trace=True)
