"""Memory follows the graph, not the weights."""

import os
import shutil

import pytest
from onnx import helper

from files.models import PEAK_MEMORY, external, model_of, peak_megabytes, run_command, value, write

SIDE = 6144
WEIGHT_BYTES = 4 * SIDE * SIDE


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_no_weight_is_ever_held_whole(folder):
    """One weight of 150 MB is copied and one transposed: from a data file into the model file, and back out."""
    with (folder / "data").open("wb") as file:
        file.write(b"not alike")
        file.truncate(2 * WEIGHT_BYTES)
    tensors = [
        external(name, [SIDE, SIDE], location="data", offset=index * WEIGHT_BYTES) for index, name in enumerate("ab")
    ]
    nodes = [
        helper.make_node("Transpose", ["b"], ["turned"]),
        helper.make_node("MatMul", ["x", "a"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "turned"], ["y"]),
    ]
    write(model_of(nodes, [value("x", (1, 1, SIDE))], [value("y", (1, 1, SIDE))], tensors), folder / "in.onnx")
    for line in ("in.onnx inline.onnx --weights inline --keep Transpose", "inline.onnx out.onnx --forbid Transpose"):
        process = run_command("--weights", "external", *line.split(), prelude=PEAK_MEMORY, cwd=folder)
        # The writer's buffers take up to 96 MiB.
        assert peak_megabytes(process) < 140
    assert min(os.path.getsize(folder / name) for name in ("inline.onnx", "out.onnx.data")) >= 2 * WEIGHT_BYTES
