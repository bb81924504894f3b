"""Saving harms neither the input nor another model, and notices when the input changes."""

import os

import onnx
import pytest

import fastsim
from fastsim.files import destination
from files.models import answer, graph_at, layers, locations, names, snapshot, write


@pytest.mark.parametrize("weights", ["auto", "inline", "external"])
@pytest.mark.parametrize("location", [None, "model.onnx.data", "model.onnx_data", "other.bin"])
def test_in_place(tmp_path, location, weights):
    path = write(layers(), tmp_path / "model.onnx", location)
    notes = fastsim.simplify(path, path, weights=weights).report.notes
    assert len(graph_at(path).node) == 3
    assert answer(path) == answer(layers())
    onnx.checker.check_model(path)
    assert set(names(tmp_path)) == {"model.onnx", location, *locations(path)} - {None}
    assert any("no longer reads" in note for note in notes) == (location not in {None, *locations(path)})


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("location", [None, "in.onnx.data", "out.onnx.data"])
def test_a_link_to_the_input_is_replaced_and_not_followed(tmp_path, link, location):
    source, out = write(layers(), tmp_path / "in.onnx", location), tmp_path / "out.onnx"
    before = snapshot(tmp_path)
    link(source, out)
    fastsim.simplify(source, out)
    assert not out.samefile(source)
    assert before.items() <= snapshot(tmp_path).items()
    assert answer(out) == answer(layers())


def test_an_input_that_is_a_link_to_the_output(tmp_path):
    out = write(layers(), tmp_path / "out.onnx", "out.onnx.data")
    (tmp_path / "in.onnx").symlink_to(out)
    fastsim.simplify(tmp_path / "in.onnx", out)
    assert names(tmp_path) == ["in.onnx", "out.onnx", "out.onnx.data"]
    assert answer(tmp_path / "in.onnx") == answer(layers())


def test_a_link_at_the_data_files_name_is_not_followed(tmp_path):
    (tmp_path / "precious").write_bytes(b"precious")
    (tmp_path / "out.onnx.data").symlink_to("precious")
    fastsim.simplify(layers(), tmp_path / "out.onnx", weights="external")
    assert (tmp_path / "precious").read_bytes() == b"precious"
    assert answer(tmp_path / "out.onnx") == answer(layers())


@pytest.mark.parametrize(
    ("reader", "location"),
    [
        ("in.model", "out.onnx.data"),
        ("in.model", "sub/../out.onnx.data"),
        ("neighbour.onnx", "out.onnx.data"),
        ("NEIGHBOUR.ONNX", "./out.onnx.data"),
    ],
)
def test_a_data_file_that_another_model_reads_is_left_alone(tmp_path, reader, location):
    write(layers(seed=1), tmp_path / reader, location)
    source = write(layers(), tmp_path / "in.model", location if reader == "in.model" else "in.data")
    before, out = snapshot(tmp_path), tmp_path / "out.onnx"
    for _ in range(2):
        notes = fastsim.simplify(source, out).report.notes
        assert locations(out) == {"out.onnx.data.1"}
        assert any("belongs to another model" in note for note in notes)
        assert before.items() <= snapshot(tmp_path).items()
        assert answer(out) == answer(layers())


@pytest.mark.parametrize("name", ["backup.onnx", "model.onnx.bak", "model.onnx.20240131", "model.onnx~", "old"])
def test_a_copy_of_the_input_keeps_its_weights_through_a_save_in_place(tmp_path, name):
    path = write(layers(), tmp_path / "model.onnx", "model.onnx.data")
    (tmp_path / name).write_bytes(path.read_bytes())
    fastsim.simplify(path, path)
    assert answer(path) == answer(tmp_path / name) == answer(layers())


def test_offsets_in_a_genai_config_keep_their_bytes(tmp_path):
    path = write(layers(), tmp_path / "model.onnx", "model.onnx.data")
    (tmp_path / "genai_config.json").write_text('{"shared_initializers": [{"data_file": "model.onnx.data"}]}')
    before = (tmp_path / "model.onnx.data").read_bytes()
    fastsim.simplify(path, path)
    assert (tmp_path / "model.onnx.data").read_bytes() == before
    assert answer(path) == answer(layers())


def test_neighbours_that_are_no_models_are_no_obstacle(tmp_path):
    out = write(layers(seed=1), tmp_path / "out.onnx", "out.onnx.data")
    (tmp_path / "text.onnx").write_text("no model")
    (tmp_path / "folder.onnx").mkdir()
    (tmp_path / "dangling.onnx").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe.onnx")
    fastsim.simplify(layers(), out, weights="external")
    assert locations(out) == {"out.onnx.data"}


def test_other_files_in_the_folder_are_not_parsed(tmp_path, monkeypatch):
    out = write(layers(seed=1), tmp_path / "out.onnx", "out.onnx.data")
    for byte in b"\x08 ":
        (tmp_path / f"{byte}.bin").write_bytes(bytes([byte]) * 1000)
    parsed = []
    monkeypatch.setattr(destination, "data_of", lambda model: parsed.append(model) or set())
    fastsim.simplify(layers(), out, weights="external")
    assert set(parsed) == {str(out)}


@pytest.mark.parametrize("name", ["in.data", "neighbour.data"])
def test_a_data_file_is_refused_as_the_output(tmp_path, name):
    source = write(layers(), tmp_path / "in.onnx", "in.data")
    write(layers(seed=1), tmp_path / "neighbour.onnx", "neighbour.data")
    before = snapshot(tmp_path)
    with pytest.raises(fastsim.SaveError, match="keeps its weights there"):
        fastsim.simplify(source, tmp_path / name)
    assert snapshot(tmp_path) == before


def test_a_name_in_another_case_is_the_same_file_where_the_file_system_says_so(tmp_path, monkeypatch):
    source = write(layers(), tmp_path / "in.onnx", "in.data")
    fastsim.simplify(source, tmp_path / "IN.DATA", weights="inline")
    assert answer(tmp_path / "IN.DATA") == answer(source)
    (tmp_path / "IN.DATA").unlink()
    monkeypatch.setattr(os.path, "lexists", lambda path: os.path.basename(path).lower() in names(tmp_path))
    with pytest.raises(fastsim.SaveError, match="keeps its weights there"):
        fastsim.simplify(source, tmp_path / "IN.DATA")


def overwrite(path):
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    # The clock may not have ticked since the file was made.
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))


@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, 100)], ids=["changes", "shrinks"])
@pytest.mark.parametrize("location", [None, "in.data"])
def test_an_input_that_changes_after_loading(tmp_path, location, change):
    result = fastsim.simplify(write(layers(), tmp_path / "in.onnx", location))
    out = write(layers(seed=1), tmp_path / "out.onnx", "out.onnx.data")
    change(tmp_path / (location or "in.onnx"))
    before = snapshot(tmp_path)
    for use in (lambda: result.save(out), result.to_proto):
        with pytest.raises(fastsim.FastsimError, match="changed after it was opened"):
            use()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("location", [None, "model.onnx.data"])
def test_a_result_outlives_its_input(tmp_path, location):
    path = write(layers(), tmp_path / "model.onnx", location)
    result = fastsim.simplify(path, path)
    for out, weights in [(path, "external"), (tmp_path / "copy.onnx", "auto"), (path, "inline")]:
        result.save(out, weights=weights)
        assert answer(out) == answer(layers())
    for file in list(tmp_path.iterdir()):
        file.unlink()
    assert answer(result.to_proto()) == answer(layers())
