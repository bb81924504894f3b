"""Writes the lists of kernels that onnxruntime's providers for WebGPU and CUDA have for floats.

`python tests/opset/providers.py webgpu` needs onnxruntime-ep-webgpu and any Vulkan driver. With `cuda` it needs
onnxruntime-gpu[cuda,cudnn], and a GPU or a mock of the calls that set one up.

The provider is offered each version of each operator, because `get_all_opkernel_def` leaves out WebGPU, and needs
TensorRT to list CUDA.
"""

import os
import sys
from collections import defaultdict
from pathlib import Path

import onnxruntime
from onnx import AttributeProto, TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

FOLDER = Path(__file__).parents[2] / "rust/core/src/targets/onnxruntime"
HEADER = """\
# The kernels of onnxruntime {}'s provider for {}. tests/opset/providers.py writes this.
# An operator, then each of its versions with the float types that it has there: 1 is float32, and 10 float16.
# A version that takes no floats has 0.
"""
FLOATS = {"tensor(float)": TensorProto.FLOAT, "tensor(float16)": TensorProto.FLOAT16}
OLDEST_OPSET, NEWEST_OPSET = 7, 25
SAMPLES = {AttributeProto.INT: 1, AttributeProto.INTS: [1, 1], AttributeProto.FLOAT: 1.0, AttributeProto.STRING: "i->i"}


def schemas():
    wanted = [it for it in get_all_operator_schema() if it.domain in ("", "com.microsoft")]
    # Of the versions before the oldest opset, only the last is ever in force.
    by_version = sorted(wanted, key=lambda it: it.since_version)
    latest = {(it.domain, it.name, max(it.since_version, OLDEST_OPSET)): it for it in by_version}
    return [it for it in latest.values() if it.since_version <= NEWEST_OPSET and not it.deprecated]


def main_types(schema):
    """The float types of its first port that takes any, and that port's variable. An output's goes first."""
    shared = [port for port in schema.inputs if port.typeStr in {output.typeStr for output in schema.outputs}]
    for port in (*shared, *schema.inputs, *schema.outputs):
        if floats := [FLOATS[name] for name in port.types if name in FLOATS]:
            return port.typeStr, floats
    return "", [0]


def sample(schema, dtype, count):
    """One node with so many inputs of unknown shapes, which is enough to be placed."""

    def type_of(port):
        if dtype and port.typeStr == main_types(schema)[0]:
            return dtype
        names = ("int64", "float16" if dtype == TensorProto.FLOAT16 else "float", "float", "uint8", "int32", "bool")
        return TensorProto.DataType.Value(next((it for it in names if f"tensor({it})" in port.types), "float").upper())

    ports = [schema.inputs[min(slot, len(schema.inputs) - 1)] for slot in range(count)]
    inputs = [helper.make_tensor_value_info(f"x{slot}", type_of(port), None) for slot, port in enumerate(ports)]
    outputs = [f"y{slot}" for slot in range(max(schema.min_output, 1))]
    settings = {name: SAMPLES.get(int(it.type)) for name, it in schema.attributes.items() if it.required}
    # As PyTorch has it. CUDA takes no other GRU.
    settings |= {"linear_before_reset": 1} if "linear_before_reset" in schema.attributes else {}
    node = helper.make_node(schema.name, [it.name for it in inputs], outputs, domain=schema.domain, **settings)
    graph = helper.make_graph([node], "sample", inputs, [helper.make_empty_tensor_value_info(outputs[0])])
    versions = {
        "": 17,
        "com.microsoft": 1,
        schema.domain: max(schema.since_version, 1 if schema.domain else OLDEST_OPSET),
    }
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*it) for it in versions.items()], ir_version=10)


def prober(provider):
    options, providers = onnxruntime.SessionOptions(), None
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    if provider == "cuda":
        onnxruntime.preload_dlls()
        providers = ["CUDAExecutionProvider"]
    else:
        import onnxruntime_ep_webgpu as plugin

        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [it for it in onnxruntime.get_ep_devices() if it.ep_name == plugin.get_ep_name()]
        options.add_provider_for_devices(devices, {})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

    def is_placed(schema, dtype, count):
        try:
            model = sample(schema, dtype, count).SerializeToString()
            session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
        except Exception as error:  # onnxruntime's errors share no narrower base
            # A kernel that objects to the sample's attributes has been found.
            return f"{provider}/" in str(error) or "during initialization" in str(error)
        nodes = [node for part in session.get_provider_graph_assignment_info() for node in part.get_nodes()]
        # Otherwise the operator's function was placed.
        return [node.op_type for node in nodes] == [schema.name]

    def has(schema, dtype):
        # Some need one of their optional inputs.
        counts = range(schema.min_input, min(schema.max_input, schema.min_input + 2) + 1)
        return any(is_placed(schema, dtype, count) for count in counts)

    return has


def main(provider):
    has, versions = prober(provider), defaultdict(list)
    for schema in sorted(schemas(), key=lambda it: (it.domain, it.name, it.since_version)):
        types = ",".join(str(dtype) for dtype in sorted(main_types(schema)[1]) if has(schema, dtype))
        versions[f"{schema.domain}.{schema.name}".lstrip(".")].append(f"{schema.since_version}:{types}")
    lines = [f"{name} {' '.join(own)}\n" for name, own in versions.items() if not all(it[-1] == ":" for it in own)]
    (FOLDER / f"{provider}.txt").write_text(HEADER.format(onnxruntime.__version__, provider) + "".join(lines))


if __name__ == "__main__":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    main(sys.argv[1])
