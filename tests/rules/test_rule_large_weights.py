"""Folds of weights that are too large to be in memory whole."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from files.models import custom, model_of

ROWS, COLUMNS = 2051, 3001
RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((ROWS, COLUMNS), np.float32)
ROW, COLUMN = WEIGHT[0] + 1, WEIGHT[:, :1] + 1
INDICES = RANDOM.integers(-ROWS, ROWS, 1500)


def folded(nodes, **constants):
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in {"w": WEIGHT, **constants}.items()]
    graph = fastsim.simplify(model_of([*nodes, custom(nodes[-1].output)], initializers=tensors)).to_proto().graph
    (node,) = graph.node
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return [arrays[name] for name in node.input]


@pytest.mark.parametrize(
    ("op", "attributes", "operands", "expected"),
    [
        ("Cast", {"to": TensorProto.FLOAT16}, [], lambda: WEIGHT.astype(np.float16)),
        ("Mul", {}, [np.float32(3)], lambda: WEIGHT * np.float32(3)),
        ("Sub", {}, [ROW], lambda: WEIGHT - ROW),
        ("Add", {}, [COLUMN], lambda: WEIGHT + COLUMN),
        ("Add", {}, [ROW[None, None]], lambda: WEIGHT + ROW[None, None]),
        ("Clip", {}, [np.float32(-1), np.float32(1)], lambda: WEIGHT.clip(-1, 1)),
        ("Concat", {"axis": 0}, [ROW[None]], lambda: np.vstack([WEIGHT, ROW])),
        ("Concat", {"axis": 1}, [COLUMN], lambda: np.hstack([WEIGHT, COLUMN])),
        ("Gather", {}, [INDICES], lambda: WEIGHT[INDICES]),
        ("Gather", {"axis": 1}, [INDICES[:9]], lambda: WEIGHT[:, INDICES[:9]]),
        ("Slice", {}, [[-1, 5], [0, 900], [0, 1], [-3, 1]], lambda: WEIGHT[-1:0:-3, 5:900]),
    ],
)
def test_a_fold_in_pieces_equals_numpy(op, attributes, operands, expected):
    constants = {f"k{index}": operand for index, operand in enumerate(operands)}
    (result,) = folded([helper.make_node(op, ["w", *constants], ["r"], **attributes)], **constants)
    np.testing.assert_array_equal(result, expected(), strict=True)


def test_a_split_of_a_transposed_weight():
    nodes = [helper.make_node("Transpose", ["w"], ["t"]), helper.make_node("Split", ["t", "k"], ["a", "b"], axis=1)]
    for result, expected in zip(folded(nodes, k=[51, 2000]), np.hsplit(WEIGHT.T, [51]), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
