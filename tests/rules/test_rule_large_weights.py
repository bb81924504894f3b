"""Folds of weights that are too large to be in memory whole."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from fastsim.runtime import sessions
from fastsim.runtime.host import Host
from files.models import custom, model_of, value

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


SHUFFLE = RANDOM.permutation(COLUMNS)


@pytest.mark.parametrize(
    ("text", "operands", "expected"),
    [
        ("r = Gather<axis=1>(w, a)", [SHUFFLE], lambda: WEIGHT[:, SHUFFLE]),
        ("t = Transpose(w) r = Gather(t, a)", [SHUFFLE], lambda: WEIGHT.T[SHUFFLE]),
        ("t = Gather<axis=1>(w, a) r = Transpose(t)", [SHUFFLE], lambda: WEIGHT.T[SHUFFLE]),
        ("r = Slice(w, a, b, c, d)", [[9999, -2050], [-9999, 2**62], [1, 0], [-2, 1]], lambda: WEIGHT[1:, ::-2]),
        ("r = Pad(w, a)", [[2, -3, -5, 1]], lambda: np.pad(WEIGHT[:-5, 3:], [(2, 0), (0, 1)])),
        ("r = Pad(w, a, b)", [[0, 2, 0, 3], np.float32(7)], lambda: np.pad(WEIGHT, 3, constant_values=7)[3:-3, 1:]),
        (
            "s = Slice(w, a, b, a) t = Slice(w, b, c, a) r = Concat<axis=1>(t, s)",
            [[1], [1500], [COLUMNS]],
            lambda: np.hstack([WEIGHT[:, 1500:], WEIGHT[:, 1:1500]]),
        ),
    ],
)
def test_elements_are_moved_as_they_are_read(text, operands, expected, monkeypatch):
    monkeypatch.setattr(Host, "evaluate", None)
    (result,) = folded(nodes_of(text), **dict(zip("abcd", operands, strict=False)))
    np.testing.assert_array_equal(result, expected(), strict=True)


def nodes_of(text):
    return onnx.parser.parse_graph(f"g () => () {{ {text} }}").node


def test_a_long_series_of_moves():
    steps = " ".join(f"w{step + 1} = Pad(w{step}, a)" for step in range(20))
    (result,) = folded(nodes_of(steps), w0=WEIGHT[:400], a=[0, 1, 0, -1])
    np.testing.assert_array_equal(result, np.pad(WEIGHT[:400, :-20], [(0, 0), (20, 0)]), strict=True)


@pytest.mark.parametrize("text", ["r = MatMul(w, a)", "r = MatMul(a, w)"])
def test_a_batch_of_matrices_times_a_vector(text):
    (result,) = folded(nodes_of(text), w=np.ones((40, 40, 64, 64), np.float32), a=np.ones(64, np.float32))
    np.testing.assert_array_equal(result, np.full((40, 40, 64), 64, np.float32), strict=True)


def random(*dims):
    return RANDOM.standard_normal(dims, np.float32)


@pytest.mark.parametrize(
    ("text", "operands"),
    [
        ("p = MatMul(a, b) q = Mul(p, c) r = Add(w, q)", [(ROWS, 160), (160, COLUMNS), ()]),
        ("p = MatMul(a, b) q = Transpose(p) r = Add(w, q)", [(COLUMNS, 160), (160, ROWS)]),
        ("r = Gemm<transA=1, transB=1>(a, b, w)", [(8, ROWS), (COLUMNS, 8)]),
        ("n = ReduceL2<axes=[1]>(w) u = Div(w, n) r = Mul(u, a)", [(ROWS, 1)]),
        ("n = ReduceL2<axes=[0]>(w) r = Div(w, n)", []),
        ("p = MatMul(a, b) v = Add(w, p) n = ReduceL2<axes=[1]>(v) r = Div(v, n)", [(ROWS, 4), (4, COLUMNS)]),
        ("v = Reshape(w, b) r = Mul(v, a)", [(293, 1), [7, 293, COLUMNS]]),
        ("p = MatMul(a, b) v = Reshape(p, d) r = Add(v, c)", [(ROWS, 4), (4, 3000), (ROWS, 30, 100), [0, 30, -1]]),
        ("p = MatMul(a, b) q = MatMul(a, c) v = Concat<axis=1>(p, q) r = Add(w, v)", [(ROWS, 4), (4, 1001), (4, 2000)]),
        ("t = Transpose(w) r = Tanh(t)", []),
    ],
)
def test_a_chain_goes_to_the_runtime_in_bands_and_equals_the_whole(text, operands, monkeypatch):
    arrays = {"w": WEIGHT} | {
        name: random(*it) if isinstance(it, tuple) else np.int64(it) for name, it in zip("abcd", operands, strict=False)
    }
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    whole = model_of(nodes_of(text), [], [onnx.ValueInfoProto(name="r")], tensors)
    whole.opset_import[0].version = 17
    _, expected = sessions.evaluate(whole.SerializeToString())[-1]

    traffic, evaluate = [], Host.evaluate

    def counted(host, model):
        results = evaluate(host, model)
        traffic.append((len(model), sum(len(elements) for _, elements in results)))
        return results

    monkeypatch.setattr(Host, "evaluate", counted)
    whole.graph.output[0].CopyFrom(value("y"))
    whole.graph.node.append(custom(["r"]))
    (result,) = fastsim.simplify(whole, exact=True).to_proto().graph.initializer
    is_equal = result.raw_data == expected
    assert is_equal
    assert max(map(sum, traffic)) < WEIGHT.nbytes / 2
    assert sum(returned for _, returned in traffic) < 1.01 * len(expected), "an intermediate came back"
