"""Bad input gets one line with the cause and the remedy, and nothing is written."""

import io
import os
import zipfile

import pytest
from onnx import AttributeProto, TensorProto, helper

import fastsim
from fastsim.cli import main
from files.models import FLOAT, assert_one_line, custom, external, field, holding, layers, model_of, names, write

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 8192\n"
GRAPH, NODE, INITIALIZER, ATTRIBUTE, SUBGRAPH, RAW_DATA = 7, 1, 5, 5, 6, 9


def archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        zipped.writestr("data.pkl", "weights")
    return file.getvalue()


def with_graph_fields(fields):
    return model_of([custom(["x"])]).SerializeToString() + field(GRAPH, fields)


def nested(depth):
    """Built by hand, because protobuf stops at a lesser depth."""
    graph = b""
    attribute = AttributeProto(name="body", type=AttributeProto.GRAPH).SerializeToString()
    for level in range(depth):
        node = custom([], [f"v{level}"]).SerializeToString()
        graph = field(NODE, node + field(ATTRIBUTE, attribute + field(SUBGRAPH, graph)))
        graph += field(12, field(1, f"v{level}".encode()))
    return with_graph_fields(graph)


def calling(bodies):
    """A model that calls `F0`. Each function calls, one after the other, those that its entry lists."""
    functions = []
    for number, callees in enumerate(bodies):
        nodes = [custom([f"v{at}"], [f"v{at + 1}"], op=f"F{callee}") for at, callee in enumerate(callees)]
        nodes.append(helper.make_node("Sin", [f"v{len(callees)}"], ["out"]))
        functions.append(helper.make_function("test", f"F{number}", ["v0"], ["out"], nodes, model_of([]).opset_import))
    return model_of([custom(["x"], op="F0")], functions=functions)


def tensor(dims, **fields):
    return holding(TensorProto(name="w", data_type=FLOAT, dims=dims, **fields))


EXPLODING = calling([*([number + 1] * 2 for number in range(40)), []])
CASES = {
    "empty": (b"", "empty"),
    "truncated": (layers().SerializeToString()[:5000], "truncated", "download"),
    "pointer": (POINTER, "git lfs pull"),
    "web page": (b"\n<!DOCTYPE html>\n<html></html>", "web page", "raw file"),
    "zip": (archive(), "zip", "unpack"),
    "text": (b"just some words\n", "not an ONNX model"),
    "zeros": (bytes(4096), "not an ONNX model"),
    "no graph": (b"\x08\x0a", "no graph"),
    "cycle": (model_of([custom(["y"], ["a"]), custom(["a"])]), "cycle"),
    "own input": (model_of([custom(["y"])]), "cycle"),
    "undefined value": (model_of([custom(["ghost"])]), "ghost", "defines"),
    "undefined output": (model_of([]), '"y"', "not defined"),
    "defined twice": (model_of([custom(["x"]), custom(["x"])]), "more than once"),
    "nesting": (nested(65), "nested", "64"),
    "deep nesting": (nested(3000), "nested", "64"),
    "rank": (tensor([1] * 65, raw_data=bytes(4)), "64 axes"),
    "recursive function": (calling([[0]]), "cycle"),
    "mutual recursion": (calling([[1], [0]]), "cycle"),
    "exploding functions": (EXPLODING, "--skip inline-functions"),
    "lying graph length": (b"\x08\x0a" + field(GRAPH, b"abc", 2**62), "truncated"),
    "lying data length": (with_graph_fields(field(INITIALIZER, field(RAW_DATA, b"", 2**40)) + b"\x12\0"), "corrupt"),
    "lying dims": (tensor([2**40], raw_data=bytes(4)), "has 4 bytes"),
    "lying dims of typed data": (tensor([2**40], float_data=[1]), "has 4 bytes"),
    "overflowing dims": (tensor([2**62, 2**62], raw_data=bytes(4)), "impossible dims"),
    "negative dims": (tensor([-1], raw_data=bytes(4)), "impossible dims"),
    "missing data": (holding(external("w", [4], location="gone")), "gone", "beside the model"),
    "no location": (holding(external("w", [4])), "no location"),
    "pointer as data": (holding(external("w", [4], location="pointer")), "git lfs pull"),
    "short data": (holding(external("w", [2**40], location="data")), "truncated", "download"),
    "lying external length": (holding(external("w", [4], location="data", length=32)), "has 32 bytes"),
    "offset past the end": (holding(external("w", [4], location="data", offset=2**64 - 1)), "truncated"),
    "negative offset": (holding(external("w", [4], location="data", offset=-4)), "not a size"),
    "folder as data": (holding(external("w", [4], location="folder")), "folder, not a file"),
    "pipe as data": (holding(external("w", [4], location="pipe")), "not a regular file"),
    "null in a location": (holding(external("w", [4], location="da\0ta")), "cannot read the data file"),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pointer").write_bytes(POINTER)
    (tmp_path / "data").write_bytes(bytes(64))
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    return tmp_path


@pytest.mark.parametrize("case", CASES)
def test_bad_models(folder, capfd, monkeypatch, case):
    model, *words = CASES[case]
    monkeypatch.chdir(folder)
    (folder / "in.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    before = names(folder)
    assert main(["in.onnx", "out.onnx"]) == 1
    output, message = capfd.readouterr()
    assert_one_line(message, "in.onnx", *words)
    assert (output, names(folder)) == ("", before)
    with pytest.raises(fastsim.ModelError):
        fastsim.simplify("in.onnx")


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "No such file"), ("folder", "holds no .onnx file"), ("pipe", "not a regular file")]
)
def test_paths_that_are_no_model(folder, name, cause):
    with pytest.raises(fastsim.ModelError, match=cause):
        fastsim.simplify(folder / name)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone/out.onnx", "does not exist"), ("folder", "not a folder"), ("pipe", "not a regular file")]
)
def test_paths_that_cannot_take_a_model(folder, name, cause):
    with pytest.raises(fastsim.SaveError, match=cause):
        fastsim.simplify(layers(), folder / name)


def test_a_model_cut_at_any_byte_is_refused():
    data = layers(width=2).SerializeToString()
    # Without its last field, an opset import that no node uses, it is still a model.
    whole = len(data) - len(field(8, helper.make_opsetid("test", 1).SerializeToString()))
    for length in set(range(len(data))) - {whole}:
        with pytest.raises(fastsim.ModelError, match=r"truncated|empty"):
            fastsim.simplify(data[:length])


def test_models_at_the_limits_are_accepted(tmp_path):
    result = fastsim.simplify(nested(64), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes().count(b"Opaque") == 65
    with pytest.raises(fastsim.FastsimError, match=r"use save\(\)"):
        result.to_proto()
    assert len(fastsim.simplify(tensor([1] * 64, raw_data=bytes(4))).to_proto().graph.initializer[0].dims) == 64


def test_the_remedy_for_exploding_functions_works(tmp_path):
    result = fastsim.simplify(write(EXPLODING, tmp_path / "in.onnx"), skip="inline-functions")
    assert len(result.to_proto().functions) == len(EXPLODING.functions)
