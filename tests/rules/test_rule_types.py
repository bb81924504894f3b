"""No rewrite brings in an operator that the opset or the runtime lacks for a type."""

import numpy as np
import onnx
import onnxruntime
import pytest

from harness import build, operators, parse, simplify

X = "float[2,3] x"
FLOAT8, INT4 = onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.INT4


def declared(model, *types):
    for output, type_ in zip(model.graph.output, types, strict=True):
        output.type.CopyFrom(type_)
    return model


def tensor(dtype, *dims):
    return onnx.helper.make_tensor_type_proto(dtype, dims)


def loaded(model):
    result, _ = simplify(model, runs=False)
    return result, onnxruntime.InferenceSession(result.SerializeToString(), providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(("dtype", "left"), [(FLOAT8, "Reshape Reshape"), (onnx.TensorProto.INT8, "Unsqueeze")])
def test_views(dtype, left):
    nodes = f"n = Cast<to={dtype}>(x) a = Reshape(n, [6]) b = Reshape(a, [2,1,3]) y = Cast<to=1>(b)"
    result, _ = simplify(build(X, nodes, opset=21))
    assert operators(result) == f"Cast {left} Cast"


@pytest.mark.parametrize(("dtype", "last"), [(FLOAT8, "Cast"), (onnx.TensorProto.INT8, "Transpose")])
def test_a_transpose_on_the_border_of_a_region(dtype, last):
    model = parse(f"{X}, float[2,3] z", f"a = Transpose(x) b = Transpose(z) s = Add(a, b) y = Cast<to={dtype}>(s)", 19)
    result, _ = loaded(declared(model, tensor(dtype, 3, 2)))
    assert result.graph.node[-1].op_type == last


@pytest.mark.parametrize(("dtype", "second"), [(INT4, "Cast"), (onnx.TensorProto.INT8, "Identity")])
def test_two_equal_outputs(dtype, second):
    model = parse(X, f"y = Cast<to={dtype}>(x) y2 = Cast<to={dtype}>(x)", 21)
    result, _ = loaded(declared(model, *[tensor(dtype, 2, 3)] * 2))
    assert operators(result) == f"Cast {second}"


@pytest.mark.parametrize(("opset", "second"), [(13, "SequenceConstruct"), (14, "Identity")])
def test_two_equal_sequences(opset, second):
    model = parse(X, "y = SequenceConstruct(x, x) y2 = SequenceConstruct(x, x)", opset)
    sequence = onnx.helper.make_sequence_type_proto(tensor(onnx.TensorProto.FLOAT, 2, 3))
    result, session = loaded(declared(model, sequence, sequence))
    assert operators(result) == f"SequenceConstruct {second}"
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(session.run(None, {"x": x}), [[x, x]] * 2)
