"""ONNX's version converter, with errors that name the operator in its way."""

import onnx
from onnx import version_converter


def convert(model: bytes, opset: int) -> bytes:
    proto = onnx.ModelProto.FromString(model)
    if opset > onnx.defs.onnx_opset_version():
        raise ValueError(f"the installed onnx package knows opsets up to {onnx.defs.onnx_opset_version()}")
    try:
        return bytes(version_converter.convert_version(proto, opset).SerializeToString())
    except (RuntimeError, version_converter.ConvertError) as error:
        # Its messages start with the place of a failed assertion in its source.
        cause = str(error).rpartition("failed: ")[2]
        raise ValueError(f"{_obstacle(proto, opset)} is in the way: {cause}") from None


def _obstacle(proto: onnx.ModelProto, opset: int) -> str:
    """The operator of the first node that makes the conversion fail, found by bisection."""
    nodes = list(proto.graph.node)
    del proto.graph.output[:]
    good, bad = 0, len(nodes)
    while bad - good > 1:
        middle = (good + bad) // 2
        del proto.graph.node[:]
        proto.graph.node.extend(nodes[:middle])
        try:
            version_converter.convert_version(proto, opset)
            good = middle
        except (RuntimeError, version_converter.ConvertError):
            bad = middle
    return nodes[bad - 1].op_type if nodes else "the graph"
