"""Memory follows the graph, not the weights."""

import os
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper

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


@pytest.mark.parametrize(
    ("line", "share"),
    [
        ("--dtype float16", 1 / 2),
        ("--quantize int8", 1 / 4),
        ("--quantize int4 --dtype float16 --target onnxruntime", 1 / 8),
    ],
)
def test_narrowing_holds_no_weight_whole(folder, line, share):
    """A table, a matrix and a transposed one, each of 150 MB."""
    with (folder / "data").open("wb") as file:
        for index in range(3):
            file.seek(index * WEIGHT_BYTES)
            file.write(np.full(SIDE, index + 1, np.float32).tobytes())
        file.truncate(3 * WEIGHT_BYTES)
    tensors = [
        external(name, [SIDE, SIDE], location="data", offset=index * WEIGHT_BYTES) for index, name in enumerate("abc")
    ]
    nodes = [
        helper.make_node("Gather", ["a", "ids"], ["x"]),
        helper.make_node("MatMul", ["x", "b"], ["hidden"]),
        helper.make_node("Transpose", ["c"], ["turned"]),
        helper.make_node("MatMul", ["hidden", "turned"], ["y"]),
    ]
    ids = value("ids", (1, 1), TensorProto.INT64)
    write(model_of(nodes, [ids], [value("y", (1, 1, SIDE))], tensors), folder / "in.onnx")
    process = run_command(
        "in.onnx", "out.onnx", "--weights", "external", *line.split(), prelude=PEAK_MEMORY, cwd=folder
    )
    assert peak_megabytes(process) < 140
    assert share <= os.path.getsize(folder / "out.onnx.data") / (3 * WEIGHT_BYTES) < 1.4 * share
