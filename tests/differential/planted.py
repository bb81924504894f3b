"""A simplifier with planted faults, to show that the harness finds them."""

import os
from types import SimpleNamespace

import onnx

from .graphs import assign, callers_inputs


class OptionError(Exception):
    pass


def rules():
    return [SimpleNamespace(name=name, description="", rounds=False) for name in ("add_to_sub", "never_fires")]


def simplify(data, *, exact=False, opset=None):
    if opset:
        raise OptionError("cannot raise the opset")
    model = onnx.load_from_string(data)
    if any(node.op_type == "Tile" for node in model.graph.node):
        os._exit(70)
    assign(model.graph.input, callers_inputs(model.graph))
    model.ir_version = max(model.ir_version, 4)
    sums = [node for node in model.graph.node if node.op_type == "Add" and node.output[0].startswith("f")]
    for node in sums:
        node.op_type = "Sub"
    return SimpleNamespace(to_proto=lambda: model, report=SimpleNamespace(rules={"add_to_sub": len(sums)}))
