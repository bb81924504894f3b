"""A folder loads as the original did, also where its other files rely on the data files."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import fastsim
from files.models import answer, external, graph_at, layers, locations, names, places, snapshot, write

OUTS = pytest.mark.parametrize("out", [Path("out"), Path("export")], ids=["elsewhere", "in place"])
WAYS = pytest.mark.parametrize("options", [{}, {"weights": "inline"}, {"dtype": "float16"}], ids=str)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chunked(path):
    model = layers()
    path.parent.mkdir(parents=True)
    for tensor, suffix in zip(model.graph.initializer, ["_data", "_data_1"], strict=False):
        path.with_name(path.name + suffix).write_bytes(tensor.raw_data)
        tensor.CopyFrom(external(tensor.name, tensor.dims, location=path.name + suffix))
    path.write_bytes(model.SerializeToString())


def configure(**settings):
    Path("export/config.json").write_text(json.dumps({"model_type": "é", "transformers.js_config": settings}))


def assert_fetches_its_data(folder, name):
    """As transformers.js reads its configuration."""
    config = json.loads((folder / "config.json").read_text())
    count = config["transformers.js_config"].get("use_external_data_format", 0)
    count = count.get(name, count.get("model", 0)) if isinstance(count, dict) else count
    fetched = {f"{name}_data" + (f"_{number}" if number else "") for number in range(count)}
    assert locations(folder / "onnx" / name) <= fetched <= set(names(folder / "onnx"))
    assert config["model_type"] == "é"


@OUTS
@WAYS
@pytest.mark.parametrize("location", ["model.onnx.data", "model.onnx_data"])
def test_a_backup_keeps_its_weights(out, options, location):
    shutil.copy(write(layers(), Path("export/model.onnx"), location), "export/model.onnx.bak")
    for _ in range(2):
        fastsim.simplify("export", out, **options)
        assert answer(out / "model.onnx.bak") == answer(layers())
        assert np.allclose(answer(out / "model.onnx"), answer(layers()), rtol=0, atol=4 if "dtype" in options else 0)
    assert options or locations(out / "model.onnx") == {location}


@OUTS
@WAYS
def test_the_offsets_of_genai_stay_true(out, options):
    path = write(layers(), Path("export/model.onnx"), "model.onnx.data")
    shared = [{"name": name, "data_file": it["location"], **it} for name, it in places(path).items()]
    for entry in shared:
        del entry["location"]
    decoder = {"filename": "model.onnx", "shared_initializers": shared}
    Path("export/genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))
    fastsim.simplify("export", out, **options)
    decoder = json.loads((out / "genai_config.json").read_text())["model"]["decoder"]
    assert decoder == {"filename": "model.onnx"} | ({} if options else {"shared_initializers": shared})
    tensors = {tensor.name: tensor.raw_data for tensor in onnx.load(out / "model.onnx").graph.initializer}
    for entry in decoder.get("shared_initializers", ()):
        data = (out / entry["data_file"]).read_bytes()
        assert data[int(entry["offset"]) :][: int(entry["length"])] == tensors[entry["name"]]


@OUTS
@WAYS
@pytest.mark.parametrize("count", [2, {"model.onnx": 2, "model_q4.onnx": 2}, {"model": 2}], ids=str)
def test_transformers_js_finds_its_chunks(out, options, count):
    chunked(Path("export/onnx/model.onnx"))
    configure(use_external_data_format=count)
    report = fastsim.simplify("export", out, **options).report
    assert_fetches_its_data(out, "model.onnx")
    assert not report.warnings
    assert options or len(locations(out / "onnx/model.onnx")) == 2
    assert np.allclose(answer(out / "onnx/model.onnx"), answer(layers()), rtol=0, atol=4 if "dtype" in options else 0)


@OUTS
@pytest.mark.parametrize(("location", "weights"), [(None, "external"), ("model.onnx_data", "inline")])
def test_transformers_js_learns_of_another_layout(out, location, weights):
    write(layers(), Path("export/onnx/model.onnx"), location)
    configure(**({"use_external_data_format": True} if location else {}))
    fastsim.simplify("export", out, weights=weights)
    assert_fetches_its_data(out, "model.onnx")


@OUTS
@pytest.mark.parametrize("location", ["weights.pb", "model.data"])
def test_a_data_file_keeps_its_name(out, location):
    write(layers(), Path("export/unet/model.onnx"), location)
    for _ in range(2):
        fastsim.simplify("export", out)
        assert set(names(out / "unet")) == {"model.onnx", location}
        assert len(graph_at(out / "unet/model.onnx").node) == 3
        assert answer(out / "unet/model.onnx") == answer(layers())


def test_a_kept_name_is_not_given_to_another_model():
    write(layers(1), Path("export/a.onnx"))
    write(layers(2), Path("export/b.onnx"), "a.onnx.data")
    fastsim.simplify("export", "out", weights="external")
    assert [answer(Path("out", name)) for name in ("a.onnx", "b.onnx")] == [answer(layers(1)), answer(layers(2))]


def test_chunks_in_a_snapshot_of_the_hub_cache_in_place():
    chunked(Path("blobs/model.onnx"))
    Path("export").mkdir()
    for name in names("blobs"):
        os.symlink(f"../blobs/{name}", f"export/{name}")
    before = snapshot(Path("blobs"))
    fastsim.simplify("export", "export")
    assert snapshot(Path("blobs")) == before
    assert len(locations(Path("export/model.onnx"))) == 2
    assert answer(fastsim.simplify("export/model.onnx").to_proto()) == answer(layers())


def test_a_model_whose_data_stays_can_be_saved_alone_or_inline():
    chunked(Path("export/model.onnx"))
    result = fastsim.simplify("export")
    result.models["model.onnx"].save("alone.onnx")
    result.save("out", weights="inline")
    assert names("out") == ["model.onnx"]
    assert answer(Path("alone.onnx")) == answer(Path("out/model.onnx")) == answer(layers())


def test_what_no_configuration_can_say_is_refused():
    write(layers(), Path("export/model.onnx"), "model.bin")
    configure(session_options={"externalData": [{"path": "model.bin", "data": "model.bin"}]})
    with pytest.raises(fastsim.SaveError, match=r"config\.json names the data file model\.bin"):
        fastsim.simplify("export", "out", weights="inline")
    assert not Path("out").exists()
