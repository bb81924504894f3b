"""However a `ModelProto` goes in and comes out, the result is the model that would have been saved."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from fastsim import compat
from files.models import PEAK_MEMORY, answer, custom, layers, model_of, peak_megabytes, run_command, value, write

SIDE = 160
UNKNOWN_FIELD = b"\xf8\x07\x05"


def weights():
    """Large weights in each form, which are copied, renamed, reshaped, transposed, sliced and merged."""
    random = np.random.default_rng(0)
    names = ("plain", "labelled", "turned", "flat", "cut", "equal")
    tensors = {name: numpy_helper.from_array(random.random((SIDE, SIDE), np.float32), name) for name in names}
    tensors["labelled"].doc_string = "kept"
    tensors["labelled"].metadata_props.add(key="also", value="kept")
    tensors["labelled"].data_location = TensorProto.DEFAULT
    tensors["labelled"].MergeFromString(UNKNOWN_FIELD)
    tensors["equal"].raw_data = tensors["plain"].raw_data
    tensors["floats"] = helper.make_tensor("floats", TensorProto.FLOAT, [SIDE, SIDE], random.random(SIDE * SIDE))
    tensors["varints"] = helper.make_tensor("varints", TensorProto.INT64, [SIDE, SIDE], [1, 2] * (SIDE * SIDE // 2))
    tensors["strings"] = helper.make_tensor("strings", TensorProto.STRING, [SIDE, SIDE], [b"a"] * SIDE * SIDE)
    lists = [numpy_helper.from_array(np.array([number]), f"n{number}") for number in (-1, 0, 150)]
    nodes = [
        helper.make_node("Transpose", ["turned"], ["a"]),
        helper.make_node("Reshape", ["flat", "n-1"], ["b"]),
        helper.make_node("Slice", ["cut", "n0", "n150"], ["c"]),
        helper.make_node("Constant", [], ["d"], value=numpy_helper.from_array(random.random((SIDE, SIDE)))),
        custom(["x", *"abcd", "plain", "labelled", "equal", "floats", "varints", "strings"]),
    ]
    return model_of(nodes, initializers=[*tensors.values(), *lists])


@pytest.mark.parametrize(
    "door", [lambda it: fastsim.simplify(it).to_proto(), lambda it: compat.simplify(it)[0], compat.slim]
)
def test_the_result_is_the_saved_model(tmp_path, door):
    model = weights()
    before = model.SerializeToString()
    fastsim.simplify(before, tmp_path / "out.onnx")
    saved = onnx.load(tmp_path / "out.onnx")
    assert len(saved.graph.node) == 1
    assert door(model).SerializeToString() == saved.SerializeToString()
    assert model.SerializeToString() == before


def test_borrowed_weights_are_saved_and_narrowed(tmp_path):
    model = layers(width=SIDE)
    result, is_right = compat.simplify(model, output_path=tmp_path / "out.onnx")
    assert is_right
    assert result == onnx.load(tmp_path / "out.onnx")
    assert answer(tmp_path / "out.onnx") == answer(model)
    assert compat.slim(model, dtype="fp16") == compat.slim(model.SerializeToString(), dtype="fp16")


@pytest.mark.parametrize("raw_data", [b"", b"short"])
def test_a_borrowed_weight_of_the_wrong_size_is_refused(raw_data):
    model = layers(width=SIDE)
    model.graph.initializer[0].raw_data = raw_data
    with pytest.raises(fastsim.ModelError, match=f'"first" has {len(raw_data)} bytes'):
        compat.simplify(model)


@pytest.mark.parametrize("call", ["fastsim.compat.simplify(model)", "fastsim.simplify(model).to_proto()"])
def test_the_weights_are_held_twice_the_callers_included(tmp_path, call):
    """Of 24 weights of 9 MB, every other one is transposed."""
    side, names = 1500, [f"w{index}" for index in range(24)]
    tensors = [numpy_helper.from_array(np.full((side, side), n, np.float32), name) for n, name in enumerate(names)]
    turns = [helper.make_node("Transpose", [name], [f"{name}t"]) for name in names[::2]]
    model = model_of([*turns, custom([*names[1::2], *(turn.output[0] for turn in turns)])], [value("x")], None, tensors)
    path = write(model, tmp_path / "in.onnx", "data")

    def peak(work):
        prelude = f"{PEAK_MEMORY}\nimport onnx, fastsim.compat\nmodel = onnx.load({str(path)!r})\n{work}"
        return peak_megabytes(run_command("--version", prelude=prelude))

    assert peak(call) - peak("") < 1.25 * (tmp_path / "data").stat().st_size / 1e6
    (tmp_path / "data").unlink()
