"""Generate a graph of an extreme form: `python -m benches.shapes FORM NODES PATH`."""

import sys
from pathlib import Path

import onnx
from onnx import TensorProto, helper

TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n", 3, 4])


def chain(graph: onnx.GraphProto, count: int) -> None:
    """Each node reads the one before. Transposes cancel across an activation, and an Identity goes."""
    swap = helper.make_attribute("perm", [0, 2, 1])
    for index in range(count):
        op = ("Transpose", "Tanh", "Transpose", "Identity", "LRN")[index % 5]
        node = graph.node.add(op_type=op, input=[f"v{index}" if index else "x"], output=[f"v{index + 1}"])
        node.attribute.extend({"Transpose": [swap], "LRN": [helper.make_attribute("size", 1)]}.get(op, []))
    graph.node[-1].output[0] = "y"


def fan(graph: onnx.GraphProto, count: int) -> None:
    """Every branch reads the input and one scalar, and one node reads them all."""
    graph.initializer.append(helper.make_tensor("one", TensorProto.FLOAT, [], [1]))
    for index in range(count // 2):
        graph.node.add(op_type="Mul", input=["x", "one"], output=[f"a{index}"])
        node = graph.node.add(op_type="LeakyRelu", input=[f"a{index}"], output=[f"b{index}"])
        node.attribute.append(helper.make_attribute("alpha", float(index)))
    graph.node.add(op_type="Sum", input=[f"b{index}" for index in range(count // 2)], output=["y"])


def subgraphs(graph: onnx.GraphProto, count: int) -> None:
    """A chain of Ifs, whose branches read the value before them."""
    graph.input.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    for index in range(count // 5):
        node = graph.node.add(op_type="If", input=["flag"], output=[f"v{index + 1}"])
        for name, op in (("then_branch", "Tanh"), ("else_branch", "Sigmoid")):
            branch = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            branch.name = name
            branch.node.add(op_type="Identity", input=[f"v{index}" if index else "x"], output=["copy"])
            branch.node.add(op_type=op, input=["copy"], output=["result"])
            branch.output.add(name="result", type=TENSOR)
    graph.node[-1].output[0] = "y"


def main() -> None:
    form, count, path = sys.argv[1:]
    model = onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 18)])
    model.graph.name = form
    model.graph.input.add(name="x", type=TENSOR)
    model.graph.output.add(name="y", type=TENSOR)
    {"chain": chain, "fan": fan, "subgraphs": subgraphs}[form](model.graph, int(count))
    Path(path).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
