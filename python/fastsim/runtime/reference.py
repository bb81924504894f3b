"""Folding without onnxruntime.

`onnx.reference` gives wrong values for several operators, such as Softmax before opset 13. So it is trusted only with
those below, each of which `tests/test_reference_folds.py` compares with onnxruntime at every version and type.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fastsim.errors import Refusal
from fastsim.runtime import Evaluated

NEWEST_OPSET = 26

_SINGLE = {TensorProto.FLOAT}
_FLOATS = {*_SINGLE, TensorProto.FLOAT16}
_NUMBERS = {*_FLOATS, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64}
_BOOL = {TensorProto.BOOL}
_ALL = {*_NUMBERS, *_BOOL, TensorProto.INT8, TensorProto.UINT8}

# The oldest opset, the types of the data, and the operators.
_AGREEING = (
    (7, _FLOATS, "Exp Log Sqrt Reciprocal Sin Cos Tanh Sigmoid Floor Ceil Relu Pow MatMul Gemm Div"),
    (9, _FLOATS, "Erf"),
    (9, _SINGLE | {TensorProto.INT64}, "Sign"),
    (11, _FLOATS, "Round"),
    (13, _FLOATS, "Softmax"),
    (7, _SINGLE, "ReduceSum ReduceMean ReduceL2 ReduceMax ReduceMin"),
    (7, _NUMBERS, "Abs Neg Add Sub Mul"),
    (9, _NUMBERS, "Where"),
    (11, _NUMBERS, "Range"),
    (12, _NUMBERS, "Min Max"),
    (13, _NUMBERS, "Clip Equal Less Greater"),
    (14, _NUMBERS, "CumSum"),
    (14, _SINGLE | {TensorProto.INT64}, "Trilu"),
    (16, _NUMBERS, "LessOrEqual GreaterOrEqual"),
    (7, _BOOL, "Not And Or Xor"),
    (7, _ALL, "Cast Identity Reshape Transpose Concat Gather Tile"),
    (8, _ALL, "Expand"),
    (10, _ALL, "Slice"),
    (13, _ALL, "Squeeze Unsqueeze"),
    (9, {TensorProto.INT64}, "ConstantOfShape"),
)
AGREEING = {op: (oldest, types) for oldest, types, operators in _AGREEING for op in operators.split()}


def evaluate(model: bytes) -> list[Evaluated]:
    """Refuses more than one node: the core then splits its batch, and each node runs just as it is tested."""
    proto = onnx.ModelProto.FromString(model)
    if len(proto.graph.node) != 1:
        raise Refusal("one node at a time")
    if not _is_tested(proto):
        raise Refusal("it takes onnxruntime, since onnx.reference is not known to compute it correctly")
    from onnx.reference import ReferenceEvaluator

    dtypes = [helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in proto.graph.output]
    with np.errstate(all="ignore"):
        arrays = [np.asarray(*pair) for pair in zip(ReferenceEvaluator(proto).run(None, {}), dtypes, strict=True)]
    return [Evaluated(list(array.shape), numpy_helper.from_array(array).raw_data) for array in arrays]


def _is_tested(model: onnx.ModelProto) -> bool:
    (node,) = model.graph.node
    if node.domain or node.op_type not in AGREEING:
        return False
    oldest, types = AGREEING[node.op_type]
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    data = node.input[-1 if node.op_type == "Where" else 0]
    return (
        oldest <= opset <= min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        and any(tensor.name == data and tensor.data_type in types for tensor in model.graph.initializer)
        # Some releases of onnx go wrong on empty operands, and on reductions that are to do nothing.
        and all(0 not in tensor.dims for tensor in model.graph.initializer)
        and not any(attribute.name == "noop_with_empty_axes" and attribute.i for attribute in node.attribute)
        and all(value.type.tensor_type.elem_type in _ALL for value in model.graph.output)
    )
