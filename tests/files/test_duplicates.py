"""Constants that a model stores several times under one name."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import fastsim
from files.models import answer, external, model_of, value

# Older releases use the last copy at any size.
MOVES_TENSORS = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)


def stored_as(kinds, widths, folder):
    """Each letter is a copy: dense, external, sparse, or a Constant node."""
    model = model_of([], [value("x", (1, widths[0]))], [value("y", (1, widths[0]))])
    for number, (kind, width) in enumerate(zip(kinds, widths, strict=True)):
        tensor = numpy_helper.from_array(np.full(width, number + 1, np.float32), "w")
        if kind == "c":
            model.graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
        elif kind == "s":
            indices = numpy_helper.from_array(np.arange(width))
            model.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, indices, [width]))
        else:
            (folder / str(number)).write_bytes(tensor.raw_data)
            model.graph.initializer.append(tensor if kind == "d" else external("w", [width], location=number))
    model.graph.node.append(helper.make_node("Add", ["x", "w"], ["y"]))
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    return folder / "in.onnx"


@pytest.mark.parametrize("width", [2, 31, 32, 1000])
@pytest.mark.parametrize("kinds", ["dd", "ddd", "ee", "de", "ed", "dee", "dc", "cc", "ec", "ds", "sc", "dcs"])
def test_the_copy_that_onnxruntime_uses_is_kept(tmp_path, kinds, width):
    if width >= 32 and not MOVES_TENSORS:
        pytest.skip("this onnxruntime may choose another copy")
    source = stored_as(kinds, [width] * len(kinds), tmp_path)
    fastsim.simplify(source, out := tmp_path / "out.onnx")
    assert answer(out) == answer(source)
    graph = onnx.load(out).graph
    assert (len(graph.node), len(graph.initializer) + len(graph.sparse_initializer)) == (1, 1)


def test_copies_of_different_shapes_are_refused_as_onnxruntime_refuses_them(tmp_path):
    with pytest.raises(fastsim.ModelError, match="defined more than once"):
        fastsim.simplify(stored_as("dd", [2, 3], tmp_path))
