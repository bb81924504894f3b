"""onnxruntime as the judge, on one thread: unoptimised, or as users run it."""

from functools import cache

import onnx
import onnxruntime

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_OPTIONS.intra_op_num_threads = _OPTIONS.inter_op_num_threads = 1
_OPTIONS.log_severity_level = 4
# The planner takes two dims named "?" for equal; and none of this pays on tiny tensors.
_OPTIONS.enable_mem_reuse = _OPTIONS.enable_mem_pattern = _OPTIONS.enable_cpu_mem_arena = False
# A MatMul adds up in another order once its weight is packed, which happens as soon as folding makes it a constant.
_OPTIONS.add_session_config_entry("session.disable_prepacking", "1")

_AS_USERS = onnxruntime.SessionOptions()
_AS_USERS.intra_op_num_threads = _AS_USERS.inter_op_num_threads = 1
_AS_USERS.log_severity_level = 4


def load(model, also=(), *, as_users=False):
    """A function from a feed to the outputs by name, the inner values described by `also` included."""
    outputs = [info.name for info in model.graph.output]
    extra = [info for info in also if info.name not in outputs]
    # Protobuf merges messages that follow each other, which saves copying the model.
    data = model.SerializeToString() + onnx.ModelProto(graph=onnx.GraphProto(output=extra)).SerializeToString()
    options = _AS_USERS if as_users else _OPTIONS
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)
    names = outputs + [info.name for info in extra]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


@cache
def newest_opset():
    for opset in range(onnx.defs.onnx_opset_version(), 7, -1):
        text = f'<ir_version: 8, opset_import: ["": {opset}]> g (float[1] x) => (float[1] y) {{ y = Relu(x) }}'
        try:
            load(onnx.parser.parse_model(text))
        except Exception:
            continue
        return opset
    raise RuntimeError("onnxruntime loads no model at all")
