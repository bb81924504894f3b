"""What onnxruntime's optimiser gets wrong in a valid model, once simplifying has cleared its view."""

from .graphs import scopes


def optimiser_bug(model):
    """The known bug that the model runs into, or None."""
    nodes = [node for scope in scopes(model) for node in scope.node]
    has_transpose = any(node.op_type == "Transpose" for node in nodes)
    if has_transpose and any(node.op_type == "Pad" and any(node.input[3:]) for node in nodes):
        return "onnxruntime moves a Transpose through a Pad and ignores its axes"
    return None
