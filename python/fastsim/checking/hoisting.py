"""Takes the Transposes of weights out of the runs, in each of which an unoptimised session would do them again."""

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from fastsim.files import walks

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT)


def hoist_transposes(model: ModelProto) -> ModelProto | None:
    """Makes their results inputs of `model`, and returns a model that computes those, if there are any."""
    graph = model.graph
    defaults = {value.name for value in graph.input}
    weights = {
        tensor.name: tensor
        for tensor in graph.initializer
        if walks.is_weight(tensor) and tensor.data_type in _FLOATS and tensor.name not in defaults
    }

    def is_hoisted(node: NodeProto) -> bool:
        is_transpose = node.op_type == "Transpose" and not node.domain and len(node.input) == len(node.output) == 1
        return is_transpose and node.input[0] in weights

    places = [place for place, node in enumerate(graph.node) if is_hoisted(node)]
    if not places:
        return None
    nodes = [graph.node[place] for place in places]
    results = [helper.make_tensor_value_info(it.output[0], weights[it.input[0]].data_type, None) for it in nodes]
    sources = {node.input[0]: weights[node.input[0]] for node in nodes}
    ahead = GraphProto(name="ahead", node=nodes, output=results, initializer=sources.values())
    graph.input.extend(results)
    for place in reversed(places):
        del graph.node[place]
    return ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import, graph=ahead)
