"""ONNX's version converter, with errors that name the operator in its way."""

from bisect import bisect_left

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

    def fails(last: int) -> bool:
        del proto.graph.node[:]
        proto.graph.node.extend(nodes[: last + 1])
        try:
            version_converter.convert_version(proto, opset)
        except (RuntimeError, version_converter.ConvertError):
            return True
        return False

    return nodes[bisect_left(range(len(nodes) - 1), True, key=fails)].op_type if nodes else "the graph"
