"""Neither the page nor the JSON report takes the place of a model's file."""

import os
from pathlib import Path

import pytest

from fastsim.cli import main
from files.models import answer, assert_one_line, layers, snapshot, write


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(layers(), Path("dir/m.onnx"))


@pytest.mark.parametrize("kind", ["html", "json"])
@pytest.mark.parametrize(
    ("line", "prepare"),
    [
        ("dir/m.onnx dir/m.onnx --weights external --KIND dir/m.onnx.data", None),
        ("dir/m.onnx out --weights external --KIND ./out.data", None),
        ("dir/m.onnx o.onnx --weights external --KIND r", lambda name: os.symlink("o.onnx.data", "r")),
        ("dir/m.onnx o.onnx --weights external --KIND o.onnx.data", lambda name: os.symlink(name, "o.onnx.data")),
        ("dir dir --weights external --KIND dir/m.onnx.data", None),
        ("dir out --weights external --KIND out/m.onnx.data", None),
        ("dir/m.onnx --KIND dir/w/r.KIND", lambda name: write(layers(), Path("dir/m.onnx"), f"w/{name}")),
        ("dir/m.onnx --KIND r.KIND", lambda name: write(layers(), Path("neighbour.onnx.bak"), name)),
        ("dir/m.onnx --KIND r.KIND", lambda name: write(layers(), Path(name))),
        ("dir/m.onnx --KIND r.KIND", lambda name: os.link("dir/m.onnx", name)),
        ("dir/m.onnx --KIND r.KIND", lambda name: (write(layers(), Path("x/n.onnx"), "w"), os.link("x/w", name))),
        ("dir/m.onnx --html r.KIND --json ./r.KIND", None),
    ],
)
def test_a_collision_is_refused_before_any_work(kind, line, prepare, capsys):
    if prepare:
        prepare(f"r.{kind}")
    before = snapshot(Path())
    assert main(line.replace("KIND", kind).split()) == 2
    assert_one_line(capsys.readouterr().err)
    assert snapshot(Path()) == before


def test_a_name_that_only_the_save_turns_into_the_weights(capsys):
    os.symlink("o.onnx.data", "page.html")
    os.symlink("elsewhere.html", "o.onnx.data")
    assert main(["dir/m.onnx", "o.onnx", "--weights", "external", "--html", "page.html"]) == 2
    assert answer(Path("o.onnx")) == answer(layers())
