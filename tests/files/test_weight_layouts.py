"""Where weights are read from and written to."""

import itertools
import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fastsim
from files.models import (
    answer,
    custom,
    external,
    holding,
    layers,
    locations,
    model_of,
    names,
    places,
    snapshot,
    write,
)

TRANSPOSES = [
    ((64, 64), (1, 0)),
    ((67, 131), (1, 0)),
    ((1031, 517), (1, 0)),
    ((3, 5003), (1, 0)),
    ((5003, 3), (1, 0)),
    ((1, 2000), (1, 0)),
    ((3, 5), (1, 0)),
    ((0, 5), (1, 0)),
    *(((9, 33, 17), order) for order in itertools.permutations(range(3))),
    ((16, 7, 3, 5), (2, 3, 1, 0)),
    ((4, 1, 9, 6, 11), (3, 0, 4, 1, 2)),
]


@pytest.mark.parametrize("location", [None, "in.data"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_transposed_weights_equal_numpys(tmp_path, dtype, location):
    random = np.random.default_rng(0)
    tensors, nodes, expected = [], [], []
    for number, (shape, order) in enumerate(TRANSPOSES):
        array = np.frombuffer(random.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
        tensors.append(numpy_helper.from_array(array, f"w{number}"))
        nodes.append(helper.make_node("Transpose", [f"w{number}"], [f"t{number}"], perm=order))
        expected.append(array.transpose(order))
    model = model_of([*nodes, custom([node.output[0] for node in nodes])], initializers=tensors)
    result = fastsim.simplify(write(model, tmp_path / "in.onnx", location), tmp_path / "out.onnx")
    for graph in (onnx.load(tmp_path / "out.onnx").graph, result.to_proto().graph):
        (node,) = graph.node
        written = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for name, array in zip(node.input, expected, strict=True):
            assert (written[name].shape, written[name].tobytes()) == (array.shape, array.tobytes())


@pytest.mark.parametrize(
    ("location", "weights", "data"),
    [
        (None, "auto", []),
        (None, "inline", []),
        (None, "external", ["out.onnx.data"]),
        ("weights.bin", "auto", ["out.onnx.data"]),
        ("weights.bin", "inline", []),
        ("sub/folder/weights.bin", "external", ["out.onnx.data"]),
        ("./weights.bin", "auto", ["out.onnx.data"]),
        ("model.onnx_data", "auto", ["out.onnx_data"]),
    ],
)
def test_ways_of_saving(tmp_path, location, weights, data):
    source = write(layers(), tmp_path / "in" / "model.onnx", location)
    before, out = snapshot(source.parent), tmp_path / "out.onnx"
    for _ in range(2):
        report = fastsim.simplify(source, out, weights=weights).report
        assert names(tmp_path) == ["in", "out.onnx", *data]
        assert report.files == tuple(str(tmp_path / name) for name in ["out.onnx", *data])
        assert report.after.size == sum(map(os.path.getsize, report.files))
        assert locations(out) == set(data)
        assert answer(out) == answer(layers())
        onnx.checker.check_model(out, full_check=True)
    assert snapshot(source.parent) == before


def test_large_tensors_are_aligned_and_small_ones_inline(tmp_path):
    sizes = {"small": 1023, "least": 1024, "odd": 1025, "large": 2**20, "between": 1027, "larger": 2**20 + 1}
    tensors = [numpy_helper.from_array(np.full(size, 7, np.uint8), name) for name, size in sizes.items()]
    fastsim.simplify(holding(*tensors), tmp_path / "out.onnx", weights="external")
    found = places(tmp_path / "out.onnx")
    assert set(found) == set(sizes) - {"small"}
    for name, place in found.items():
        assert int(place["length"]) == sizes[name]
        assert int(place["offset"]) % (2**16 if sizes[name] >= 2**20 else 16) == 0


def test_no_data_file_is_written_without_a_large_tensor(tmp_path):
    fastsim.simplify(layers(width=4), tmp_path / "out.onnx", weights="external")
    assert names(tmp_path) == ["out.onnx"]


@pytest.mark.parametrize(
    ("entries", "start"),
    [({}, 0), ({"offset": 12}, 3), ({"length": 2000}, 0), ({"length": 0}, 0), ({"checksum": "0" * 40}, 0)],
)
def test_offset_and_length_are_optional(tmp_path, entries, start):
    array = np.arange(600, dtype=np.float32)
    array.tofile(tmp_path / "data")
    source = write(holding(external("w", [500], location="data", **entries)), tmp_path / "in.onnx")
    (tensor,) = fastsim.simplify(source).to_proto().graph.initializer
    assert tensor.raw_data == array[start : start + 500].tobytes()


def test_external_tensors_in_constant_nodes_and_subgraphs(tmp_path):
    array = np.arange(1000, dtype=np.float32)
    array.tofile(tmp_path / "data")
    inner = model_of([custom(["deep"], ["y"])], [], initializers=[external("deep", [500], location="data")]).graph
    constant = helper.make_node("Constant", [], ["k"], value=external("k", [500], location="data", offset=2000))
    source = write(model_of([constant, custom(["k"], body=inner)]), tmp_path / "in.onnx")
    fastsim.simplify(source, tmp_path / "out.onnx")
    (tmp_path / "data").unlink()
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert graph.node[0].attribute[0].g.initializer[0].raw_data + graph.initializer[0].raw_data == array.tobytes()


def test_tensors_that_share_bytes_go_on_sharing_them(tmp_path):
    np.arange(512, dtype=np.float32).tofile(tmp_path / "data")
    tied = holding(external("flat", [512], location="data"), external("square", [16, 32], location="data"))
    fastsim.simplify(write(tied, tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").read_bytes() == (tmp_path / "data").read_bytes()


@pytest.mark.parametrize(("out", "location"), [("in/out.onnx", "sub/data"), ("out.onnx", "in/sub/data")])
def test_reused_weights_stay_where_they_are(tmp_path, out, location):
    source = write(layers(), tmp_path / "in" / "model.onnx", "sub/data")
    before, out = snapshot(tmp_path), tmp_path / out
    fastsim.simplify(source, out, reuse_weights=True)
    assert snapshot(tmp_path) == {**before, out: out.read_bytes()}
    assert locations(out) == {location}
    assert {name: place["offset"] for name, place in places(out).items()} == {"first": "0", "second": "4096"}
    assert answer(out) == answer(layers())


def test_reuse_is_refused_from_another_folder_or_with_inline(tmp_path):
    source = write(layers(), tmp_path / "in" / "model.onnx", "data")
    (tmp_path / "i").mkdir()
    before = snapshot(tmp_path)
    with pytest.raises(fastsim.SaveError, match="under the model's folder"):
        fastsim.simplify(source, tmp_path / "i" / "out.onnx", reuse_weights=True)
    with pytest.raises(fastsim.OptionError, match="inline"):
        fastsim.simplify(source, tmp_path / "out.onnx", reuse_weights=True, weights="inline")
    assert snapshot(tmp_path) == before


def test_reuse_is_refused_once_the_data_file_is_replaced(tmp_path):
    result = fastsim.simplify(write(layers(), tmp_path / "in.onnx", "data"), reuse_weights=True)
    (tmp_path / "data").rename(tmp_path / "moved")
    (tmp_path / "data").write_bytes(bytes(8192))
    with pytest.raises(fastsim.SaveError, match="replaced or removed"):
        result.save(tmp_path / "out.onnx")


@pytest.fixture
def cached(tmp_path):
    """A model as the Hugging Face cache keeps it: links into a folder of blobs."""
    model = write(layers(), tmp_path / "snapshots" / "main" / "model.onnx", "model.onnx_data")
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(model.parent.iterdir())):
        path.rename(tmp_path / "blobs" / str(number))
        path.symlink_to(f"../../blobs/{number}")
    return model


@pytest.mark.parametrize("out", ["out.onnx", "snapshots/main/out.onnx", "snapshots/main/model.onnx"])
def test_the_hugging_face_cache(tmp_path, cached, out):
    blobs = snapshot(tmp_path / "blobs")
    fastsim.simplify(cached, tmp_path / out)
    assert answer(tmp_path / out) == answer(layers())
    onnx.checker.check_model(tmp_path / out)
    assert snapshot(tmp_path / "blobs") == blobs


def test_reuse_is_refused_in_the_hugging_face_cache(cached):
    with pytest.raises(fastsim.SaveError, match="under the model's folder"):
        fastsim.simplify(cached, cached.with_name("out.onnx"), reuse_weights=True)


@pytest.mark.parametrize("location", ["../data", "sub/../../data", "../in2/data", "link", "{}/data", "{}/in/data", ""])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    source = write(holding(external("w", [512], location=location.format(tmp_path))), tmp_path / "in" / "model.onnx")
    for folder in ("", "in", "in2"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "data").write_bytes(bytes(2048))
    (tmp_path / "in" / "link").symlink_to("../data")
    with pytest.raises(fastsim.ModelError, match="outside the model's folder"):
        fastsim.simplify(source)


def test_external_data_needs_the_models_path(tmp_path, monkeypatch):
    source = write(layers(), tmp_path / "in.onnx", "data")
    monkeypatch.chdir(tmp_path)
    for model in (source.read_bytes(), onnx.load(source, load_external_data=False)):
        with pytest.raises(fastsim.ModelError, match="pass the model's path"):
            fastsim.simplify(model)
    assert answer(fastsim.simplify(onnx.load(source)).to_proto()) == answer(layers())
