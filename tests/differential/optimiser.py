"""What onnxruntime's optimiser gets wrong in a valid model, once simplifying has cleared its view."""

from onnx import TensorProto, numpy_helper

from .graphs import operators, scopes


def drops_shared_half(model, error):
    """Whether it has fused a written-out Gelu whose `0.5 * x` is read elsewhere too, as it does in float32 as well."""
    return "is not a graph input" in str(error) and {"Pow", "Tanh"} <= set(operators(model))


def optimiser_bug(model):
    """The known bug that the model may run into, or None."""
    nodes = [node for scope in scopes(model) for node in scope.node]
    makers = {name: node.op_type for node in nodes for name in node.output}
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.value_info}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in nodes:
        first, second, *_ = *node.input, "", ""
        match node.op_type:
            case "Pad" if any(node.input[3:]) and "Transpose" in makers.values():
                return "onnxruntime moves a Transpose through a Pad and ignores its axes"
            case "MatMul" | "Gemm" if makers.get(second) == "DequantizeLinear":
                return "onnxruntime quantizes the other operand of a quantized weight too"
            case "MatMul" if any(
                makers.get(it) == "Transpose" and types.get(it) == TensorProto.FLOAT16 for it in node.input
            ):
                return "onnxruntime may crash as it fuses a Transpose into a MatMul of float16"
            case "Clip" if makers.get(first) == "Relu" and types.get(first) == TensorProto.DOUBLE:
                return "onnxruntime cannot fuse a Relu into a Clip of doubles"
            case "Pow" if makers.get(first) == "Sub" and second in constants and (constants[second] != 2).any():
                return "onnxruntime takes any power for the square in a LayerNormalization"
    return None
