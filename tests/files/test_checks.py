"""The check, on files as they are really read and written."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fastsim
from fastsim.runtime import sessions
from files.models import field, layers, model_of, places, value, write


@pytest.mark.parametrize("weights", ["auto", "inline", "external"])
@pytest.mark.parametrize("location", [None, "in.data"])
def test_the_result_is_checked_with_the_tensors_in_a_data_file_that_are_saved_there(
    tmp_path, monkeypatch, location, weights
):
    loaded, open_session = [], sessions.open_session

    def watching(path, **options):
        loaded.append(set(places(tmp_path / path)))
        return open_session(path, **options)

    monkeypatch.setattr(sessions, "open_session", watching)
    source, out = write(layers(), tmp_path / "in.onnx", location), tmp_path / "out.onnx"
    assert fastsim.simplify(source, out, weights=weights, check=True).report.check.status == "passed"
    assert loaded[-1] == set(places(out))


def test_a_result_that_loads_only_inline_fails_and_the_blame_says_so(tmp_path, monkeypatch):
    open_session = sessions.open_session

    def refusing(path, **options):
        assert not places(tmp_path / path), "cannot parse data from external tensors"
        return open_session(path, **options)

    monkeypatch.setattr(sessions, "open_session", refusing)
    with pytest.raises(fastsim.CheckError, match=r'(?s)does not load.*weights="inline" avoids it'):
        fastsim.simplify(layers(), weights="external", check=True)


@pytest.mark.parametrize("name", ["INPUT", "OUTPUT", "INNER", "NODE", "WEIGHT", "DIM"])
def test_a_name_that_is_not_utf8(name):
    nodes = [
        helper.make_node("Identity", ["INPUT"], ["INNER"]),
        helper.make_node("MatMul", ["INNER", "WEIGHT"], ["OUTPUT"], name="NODE"),
    ]
    weight = numpy_helper.from_array(np.ones((32, 32), np.float32), "WEIGHT")
    model = model_of(nodes, [value("INPUT", ("DIM", 32))], [value("OUTPUT", ("DIM", 32))], [weight])
    report = fastsim.simplify(
        model.SerializeToString().replace(name.encode(), b"\xff" + name[1:].encode()), check=True
    ).report
    assert report.check.status == "passed", report.check.reason
    assert "check passed" in str(report)


def test_ifs_nested_deeper_than_protobuf_parses_are_unchecked():
    def branch(name, body):
        attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        return field(5, attribute.SerializeToString() + field(6, body))

    def leaf(op, name):
        return helper.make_graph([helper.make_node(op, ["x"], [name])], name, [], [value(name)]).SerializeToString()

    graph = leaf("Abs", "inner")
    for level in range(40):
        choice = helper.make_node("If", [f"c{level}"], [f"y{level}"]).SerializeToString()
        choice += branch("then_branch", graph) + branch("else_branch", leaf("Neg", f"n{level}"))
        graph = field(1, choice) + helper.make_graph([], "g", [], [value(f"y{level}")]).SerializeToString()
    inputs = [value("x"), *(value(f"c{level}", (), onnx.TensorProto.BOOL) for level in range(40))]
    graph += onnx.GraphProto(input=inputs).SerializeToString()
    model = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 21)]).SerializeToString()
    check = fastsim.simplify(model + field(7, graph), check=True).report.check
    assert check.status == "unchecked"
    assert "nest" in check.reason


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE", "BOOL", "FLOAT16", "BFLOAT16", "UINT8", "INT64", "FLOAT8E4M3FN"])
def test_onnxruntime_hands_back_every_byte_of_a_fold(kind):
    dtype = getattr(onnx.TensorProto, kind)
    node = helper.make_node("Cast", ["w"], ["y"], to=dtype)
    weight = numpy_helper.from_array(np.ones(3, np.float32), "w")
    ((dims, data),) = sessions.evaluate(model_of([node], [], [value("y", (3,), dtype)], [weight]).SerializeToString())
    assert numpy_helper.to_array(onnx.TensorProto(data_type=dtype, dims=dims, raw_data=data)).all()
    assert len(data) == 3 * {"FLOAT": 4, "DOUBLE": 8, "INT64": 8, "FLOAT16": 2, "BFLOAT16": 2}.get(kind, 1)
