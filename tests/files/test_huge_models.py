"""Sizes past the limits of protobuf and of 32 bits. Each needs up to 5 GB of memory or 9 GB of disk."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from files.models import (
    PEAK_MEMORY,
    custom,
    external,
    graph_at,
    holding,
    model_of,
    names,
    peak_megabytes,
    places,
    run_command,
    write,
)

pytestmark = pytest.mark.soak

PIECES, PIECE_BYTES = 18, 2**27


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def stored(path, name, dtype):
    place = places(path)[name]
    data = np.memmap(path.with_name(place["location"]), np.uint8, "r", int(place["offset"]), (int(place["length"]),))
    return data.view(dtype)


def test_a_model_that_crosses_2_gib_by_folding(folder):
    nodes = [helper.make_node("Expand", [f"k{number}", "shape"], [f"w{number}"]) for number in range(PIECES)]
    tensors = [numpy_helper.from_array(np.float32([number + 1]), f"k{number}") for number in range(PIECES)]
    tensors.append(numpy_helper.from_array(np.int64([PIECE_BYTES // 4]), "shape"))
    model = model_of([*nodes, custom([node.output[0] for node in nodes])], initializers=tensors)
    result, out = fastsim.simplify(model, max_growth="3GB"), folder / "out.onnx"
    with pytest.raises(fastsim.SaveError, match='weights="external"'):
        result.save(out, weights="inline")
    assert names(folder) == []
    result.save(out)
    assert any("2 GiB" in note for note in result.report.notes)
    (node,) = graph_at(out).node
    for number, name in enumerate(node.input):
        array = stored(out, name, np.float32)
        assert (array.nbytes, array.min(), array.max()) == (PIECE_BYTES, number + 1, number + 1)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_one_tensor_over_4_gib(folder, is_transposed):
    shape, random = (65_539, 65_543), np.random.default_rng(0)
    rows, columns = (np.append(random.choice(size - 1, 2000, replace=False), size - 1) for size in shape)
    marks = random.integers(1, 256, len(rows), np.uint8)
    data = np.memmap(folder / "data", np.uint8, "w+", shape=shape)
    data[rows, columns] = marks
    data.flush()
    del data
    nodes = [helper.make_node("Transpose" if is_transposed else "Identity", ["w"], ["t"]), custom(["t"])]
    model = model_of(nodes, initializers=[external("w", shape, TensorProto.UINT8, location="data")])
    out = folder / "out.onnx"
    process = run_command(write(model, folder / "in.onnx"), out, "-q", prelude=PEAK_MEMORY, timeout=600)
    assert peak_megabytes(process) < 300
    (node,), (tensor,) = graph_at(out).node, graph_at(out).initializer
    array = stored(out, node.input[0], np.uint8).reshape(tensor.dims)
    assert np.array_equal((array.T if is_transposed else array)[rows, columns], marks)
    assert np.count_nonzero(array) == len(marks)


@pytest.mark.parametrize(
    ("node", "dtype", "expect"),
    [
        (helper.make_node("Cast", ["w"], ["r"], to=TensorProto.FLOAT16), np.float16, lambda rows: rows),
        (helper.make_node("Concat", ["w", "v"], ["r"], axis=1), np.float32, lambda rows: np.c_[rows, [0, 0]]),
    ],
)
def test_a_fold_of_a_weight_over_1_gib(folder, node, dtype, expect):
    shape = (20_000, 16_000)
    ends = np.random.default_rng(0).integers(1, 1000, (2, shape[1]))
    data = np.memmap(folder / "data", np.float32, "w+", shape=shape)
    data[[0, -1]] = ends
    data.flush()
    del data
    tensors = [external("w", shape, location="data"), external("v", [shape[0], 1], location="data", offset=2**20)]
    model, out = model_of([node, custom(["r"])], initializers=tensors), folder / "out.onnx"
    process = run_command(write(model, folder / "in.onnx"), out, "-q", prelude=PEAK_MEMORY, timeout=600)
    assert peak_megabytes(process) < 300
    assert np.array_equal(stored(out, "r", dtype).reshape(shape[0], -1)[[0, -1]], expect(ends))


def piece(number):
    return bytes([number + 1]) * PIECE_BYTES


def test_to_proto_past_the_limit_of_protobuf(folder):
    with (folder / "data").open("wb") as file:
        file.writelines(map(piece, range(PIECES)))
    tensors = [
        external(f"w{number}", [PIECE_BYTES], TensorProto.UINT8, location="data", offset=number * PIECE_BYTES)
        for number in range(PIECES)
    ]
    written = fastsim.simplify(write(holding(*tensors), folder / "in.onnx")).to_proto().graph.initializer
    assert [tensor.raw_data == piece(int(tensor.name[1:])) for tensor in written] == [True] * PIECES
    assert not any(map(onnx.external_data_helper.uses_external_data, written))


def test_a_proto_past_the_limit_of_protobuf(folder):
    model = model_of([custom([f"w{number}" for number in range(PIECES)])])
    for number in range(PIECES):
        fields = {"dims": [PIECE_BYTES], "data_type": TensorProto.UINT8, "raw_data": piece(number)}
        model.graph.initializer.add(name=f"w{number}", **fields)
    fastsim.simplify(model, folder / "out.onnx")
    for number in range(PIECES):
        assert stored(folder / "out.onnx", f"w{number}", np.uint8).tobytes() == piece(number)
