"""Small models for these tests, and ways of looking at what was written."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fastsim.runtime.sessions import open_session

FLOAT = TensorProto.FLOAT
# Has a process end its output with its peak memory, as in `1234 kB`. Not `ru_maxrss`, which a child inherits.
PEAK_MEMORY = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].splitlines()[0]))
"""


def value(name, shape=(2,), dtype=FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def custom(inputs, outputs=("y",), op="Opaque", **attributes):
    """An operator that nothing is known about, so that whatever it reads must stay."""
    return helper.make_node(op, inputs, outputs, domain="test", **attributes)


def model_of(nodes, inputs=None, outputs=None, initializers=(), functions=(), **graph_fields):
    inputs = [value("x")] if inputs is None else inputs
    outputs = [value("y")] if outputs is None else outputs
    graph = helper.make_graph(nodes, "main", inputs, outputs, initializers, **graph_fields)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("test", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def holding(*tensors):
    return model_of([custom(["x", *(tensor.name for tensor in tensors)])], initializers=tensors)


def layers(seed=0, width=32):
    """A model that runs. Simplifying it transposes one weight, which changes the data file."""
    random = np.random.default_rng(seed)
    shapes = {"first": (width, width), "second": (width, width), "bias": (width,)}
    arrays = {name: random.integers(-4, 5, shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Transpose", ["first"], ["turned"]),
        helper.make_node("MatMul", ["x", "turned"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "second"], ["product"]),
        helper.make_node("Max", ["product", "bias"], ["y"]),
    ]
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    return model_of(nodes, [value("x", (1, width))], [value("y", (1, width))], tensors)


def external(name, dims, dtype=FLOAT, **entries):
    tensor = TensorProto(name=name, dims=dims, data_type=dtype, data_location=TensorProto.EXTERNAL)
    for key, entry in entries.items():
        tensor.external_data.add(key=key, value=str(entry))
    return tensor


def write(model, path, location=None):
    """Write a model, with the weights of 1 KiB and more at `location` if that is given."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    path.parent.mkdir(parents=True, exist_ok=True)
    if location:
        data = b""
        for tensor in model.graph.initializer:
            if len(raw := tensor.raw_data) >= 1024:
                place = {"location": location, "offset": len(data), "length": len(raw)}
                tensor.CopyFrom(external(tensor.name, tensor.dims, tensor.data_type, **place))
                data += raw
        (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / location).write_bytes(data)
    path.write_bytes(model.SerializeToString())
    return path


def graph_at(path):
    return onnx.ModelProto.FromString(path.read_bytes()).graph


def places(path):
    """The external-data entries of each initializer that has any."""
    tensors = graph_at(path).initializer
    return {each.name: {it.key: it.value for it in each.external_data} for each in tensors if each.external_data}


def locations(path):
    return {place["location"] for place in places(path).values()}


def answer(model):
    """What onnxruntime makes of a fixed input. The weights are small integers, so every order of sums agrees."""
    session = open_session(model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model), threads=1)
    width = session.get_inputs()[0].shape[1]
    return session.run(None, {"x": np.arange(width, dtype=np.float32)[None] % 7})[0].tolist()


def names(folder):
    return sorted(os.listdir(folder))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def command(*arguments, prelude=""):
    """The `fastsim` command, in a Python that runs `prelude` first."""
    lines = ["import os, signal, sys", "from fastsim.cli import main", textwrap.dedent(prelude), "sys.exit(main())"]
    return [sys.executable, "-c", "\n".join(lines), *map(str, arguments)]


def run_command(*arguments, prelude="", timeout=60, **options):
    line = command(*arguments, prelude=prelude)
    return subprocess.run(line, capture_output=True, text=True, timeout=timeout, check=False, **options)


def peak_megabytes(process):
    assert process.returncode == 0, process.stderr
    return int(process.stdout.split()[-2]) / 1000


def assert_one_line(message, *words):
    assert message.startswith("fastsim: error: "), message
    assert message.count("\n") == 1, message
    assert all(word in message for word in words), message


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body, length=None):
    """A length-delimited protobuf field, for what protobuf itself would refuse to write."""
    return varint(number << 3 | 2) + varint(len(body) if length is None else length) + body
