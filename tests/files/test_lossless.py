"""What fastsim has no reason to change comes out as it went in."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper

import fastsim
from files.models import FLOAT, custom, field, holding, layers, model_of, snapshot, value, varint, write

KEEP_FUNCTIONS = {"skip": "inline-functions"}
# One field of each wire type.
UNKNOWN = b"".join(
    [
        varint(900 << 3) + varint(2**63 + 5),
        varint(901 << 3 | 1) + b"\xff" * 8,
        field(902, b"\xfffuture"),
        varint(903 << 3 | 5) + b"\xfe" * 4,
    ]
)
DTYPES = [name for name, code in TensorProto.DataType.items() if 0 < code <= 23 and name != "STRING"]


def messages(message):
    yield message
    for descriptor, values in message.ListFields():
        if descriptor.message_type:
            for child in [values] if isinstance(values, Message) else values:
                yield from messages(child)


def without_hints(model):
    """Inferred `value_info` is the one thing that may be added."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for graph in [each for each in messages(model) if isinstance(each, onnx.GraphProto)]:
        graph.ClearField("value_info")
    return model


def assert_survives(model, **options):
    for source in (model.SerializeToString(), model):
        assert without_hints(fastsim.simplify(source, **options).to_proto()) == without_hints(model)


def floats(name, *elements):
    return numpy_helper.from_array(np.array(elements, np.float32), name)


def sparse(name):
    return helper.make_sparse_tensor(floats(name, 1, 2), numpy_helper.from_array(np.array([1, 7]), "at"), [3, 4])


def branch(name, op):
    return helper.make_graph([helper.make_node(op, ["x"], [name], name=f"{name} node")], name, [], [value(name)])


def function():
    body = helper.make_node("LeakyRelu", ["a"], ["b"])
    body.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    defaults = [helper.make_attribute("slope", 0.25)]
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_function("test", "Leak", ["a"], ["b"], [body], opsets, ["spare"], defaults, overload="v2")


def everything():
    """A model with a message of each kind."""
    tensor_type = helper.make_tensor_type_proto(FLOAT, ["n", None, 3])
    types = {
        "list": helper.make_sequence_type_proto(tensor_type),
        "maybe": helper.make_optional_type_proto(helper.make_sequence_type_proto(tensor_type)),
        "table": helper.make_map_type_proto(TensorProto.STRING, tensor_type),
        "scattered": helper.make_sparse_tensor_type_proto(FLOAT, [3, 4]),
        "shapeless": helper.make_tensor_type_proto(FLOAT, None),
        "scalar": helper.make_tensor_type_proto(FLOAT, []),
    }
    inputs = [value("x"), value("c", (), TensorProto.BOOL), *map(helper.make_value_info, types, types.values())]
    attributes = {
        "f": 1.5,
        "i": -(2**63),
        "s": b"\xff\0",
        "t": floats("inner", 3),
        "g": branch("body", "Cos"),
        "fs": [0.0, float("inf")],
        "ints": [-1, 2**40],
        "ss": [b"", b"b"],
        "ts": [floats("one", 4), floats("two", 5)],
        "gs": [branch("left", "Sin"), branch("right", "Tan")],
        "sp": sparse("held"),
        "sps": [sparse("listed")],
        "tp": tensor_type,
        "tps": [tensor_type, types["table"]],
    }
    nodes = [
        helper.make_node("If", ["c"], ["u"], then_branch=branch("yes", "Relu"), else_branch=branch("no", "Neg")),
        helper.make_node("Leak", ["u"], ["v"], domain="test", overload="v2", slope=0.5),
        custom(["v", "", "w", "thin", "list", "maybe", "table"], ["y", "", "unread"], name="last", **attributes),
    ]
    weights = [floats("w", 1, 2), floats("scale", 0.5)]
    model = model_of(nodes, inputs, None, weights, [function()], sparse_initializer=[sparse("thin")])
    model.graph.quantization_annotation.add(tensor_name="u").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="scale"
    )
    model.producer_name, model.producer_version, model.domain, model.model_version = "maker", "1.0", "org.example", -7
    return model


def test_every_kind_of_message():
    assert_survives(everything(), **KEEP_FUNCTIONS)


def test_doc_strings_metadata_and_denotations():
    model = everything()
    for number, message in enumerate(list(messages(model))):
        for name in {"doc_string", "denotation"} & set(message.DESCRIPTOR.fields_by_name):
            setattr(message, name, f"{name} {number} ü")
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="place", value=str(number))
    assert_survives(model, **KEEP_FUNCTIONS)


@pytest.mark.parametrize("kind", sorted({message.DESCRIPTOR.name for message in messages(everything())}))
def test_unknown_fields(kind):
    model = everything()
    for message in [each for each in messages(model) if each.DESCRIPTOR.name == kind]:
        message.MergeFromString(UNKNOWN)
    written = without_hints(fastsim.simplify(model, **KEEP_FUNCTIONS).to_proto()).SerializeToString()
    assert written.count(UNKNOWN) == model.SerializeToString().count(UNKNOWN) > 0
    assert_survives(model, **KEEP_FUNCTIONS)


@pytest.mark.parametrize("count", [0, 5, 4099])
@pytest.mark.parametrize("is_raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_elements_of_every_type(tmp_path, dtype, is_raw, count):
    code = TensorProto.DataType.Value(dtype)
    numbers = np.arange(count) % 7 - (0 if dtype.startswith("U") else 3)
    array = numbers.astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(array, "w") if is_raw else helper.make_tensor("w", code, [count], array)
    result = fastsim.simplify(holding(tensor).SerializeToString())
    for weights in ("inline", "external"):
        result.save(tmp_path / "out.onnx", weights=weights)
        (written,) = onnx.load(tmp_path / "out.onnx").graph.initializer
        assert (written.data_type, list(written.dims)) == (code, [count])
        assert numpy_helper.to_array(written).tobytes() == numpy_helper.to_array(tensor).tobytes()


@pytest.mark.parametrize("weights", ["inline", "external"])
def test_strings_stay_inline(tmp_path, weights):
    words = TensorProto(name="words", data_type=TensorProto.STRING, dims=[3], string_data=[b"", b"\xff", b"a" * 5000])
    fastsim.simplify(holding(words), tmp_path / "out.onnx", weights=weights)
    assert list(onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer) == [words]


def test_a_model_with_training_graphs_is_passed_through():
    model = layers()
    model.graph.initializer.append(floats("rate", 0.1))
    training = model.training_info.add()
    training.algorithm.CopyFrom(
        helper.make_graph([helper.make_node("Mul", ["bias", "rate"], ["next"])], "step", [], [value("next", [32])])
    )
    training.update_binding.add(key="bias", value="next")
    result = fastsim.simplify(model)
    assert result.to_proto() == model
    assert any("training" in note for note in result.report.notes)


def test_names_that_are_not_utf8():
    model = model_of([custom(["in@@", "w@@"], ["out@@"], op="Op@@", name="node@@")], [value("in@@", ["dim@@"])])
    model.graph.output[0].name = "out@@"
    model.graph.initializer.append(floats("w@@", 1))
    model.graph.name, model.producer_name = "graph@@", "maker@@"
    broken = onnx.ModelProto.FromString(model.SerializeToString().replace(b"@@", b"\xff\xc0"))
    assert_survives(broken)
    assert "Op" in str(fastsim.simplify(broken).report)


def test_nodes_out_of_order_are_sorted():
    reader = helper.make_graph([custom(["b"], ["inner"])], "reader", [], [value("inner")])
    nodes = [custom(["x"], ["a"]), custom(["a"], ["b"]), custom([], ["c"], body=reader), custom(["c"], ["y"])]
    assert list(fastsim.simplify(model_of(nodes[::-1])).to_proto().graph.node) == nodes


@pytest.mark.parametrize("build", [layers, everything])
def test_every_kind_of_input_gives_the_same_bytes_and_stays_unchanged(tmp_path, build):
    model = build()
    data = model.SerializeToString()
    path = write(model, tmp_path / "in" / "model.onnx")
    written = set()
    for source in (path, str(path), data, bytearray(data), model):
        fastsim.simplify(source, tmp_path / "out.onnx")
        written.add((tmp_path / "out.onnx").read_bytes())
    assert len(written) == 1
    assert model.SerializeToString() == data
    assert snapshot(path.parent) == {path: data}


def test_a_result_does_not_follow_later_edits_of_its_proto():
    model = layers()
    result = fastsim.simplify(model)
    expected = result.to_proto()
    model.Clear()
    assert result.to_proto() == expected
