"""Generate small layers, in one model or each in its own: `python -m benches.layers {model,folder} COUNT PATH`."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 32


def stack(layers: int, random: np.random.Generator) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="layers")
    for index in range(layers):
        weight = random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH
        graph.initializer.append(numpy_helper.from_array(weight, f"w{index}"))
        name = f"/model/layer.{index}/"
        graph.node.add(op_type="MatMul", name=f"{name}MatMul", input=[f"v{index}", f"w{index}"], output=[f"p{index}"])
        graph.node.add(op_type="Tanh", name=f"{name}Tanh", input=[f"p{index}"], output=[f"v{index + 1}"])
    for ports, index in ((graph.input, 0), (graph.output, layers)):
        ports.append(helper.make_tensor_value_info(f"v{index}", TensorProto.FLOAT, ["n", WIDTH]))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def main() -> None:
    form, count, path = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    random = np.random.default_rng(0)
    if form == "model":
        onnx.save(stack(count, random), path)
        return
    path.mkdir()
    for name in (f"{index}.onnx" for index in range(count)):
        onnx.save(stack(1, random), path / name, save_as_external_data=True, location=f"{name}.data")


if __name__ == "__main__":
    main()
