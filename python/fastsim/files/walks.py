"""Walks over the nodes and tensors of a protobuf model, subgraphs included."""

from collections.abc import Iterable, Iterator

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from _attribute_graphs(attribute)


def _attribute_graphs(attribute: AttributeProto) -> Iterator[GraphProto]:
    if attribute.HasField("g"):
        yield attribute.g
    yield from attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def model_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)
        for default in function.attribute_proto:
            for graph in _attribute_graphs(default):
                yield from nested_nodes(graph.node)


def replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """`nodes` may include the graph's own."""
    copies = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def stored_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    """The initializers of this graph alone."""
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def held_tensors(node: NodeProto) -> Iterator[TensorProto]:
    """The tensors in a node's attributes and the initializers of its subgraphs, one level deep."""
    for attribute in node.attribute:
        yield from _attribute_tensors(attribute)


def _attribute_tensors(attribute: AttributeProto) -> Iterator[TensorProto]:
    if attribute.HasField("t"):
        yield attribute.t
    if attribute.HasField("sparse_tensor"):
        yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
    yield from attribute.tensors
    for graph in _attribute_graphs(attribute):
        yield from stored_tensors(graph)


def model_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from stored_tensors(model.graph)
    for node in model_nodes(model):
        yield from held_tensors(node)
    for function in model.functions:
        for default in function.attribute_proto:
            yield from _attribute_tensors(default)


def escape_invalid_text(message: Message) -> None:
    """Spell out the bytes of names that are not UTF-8, which onnxruntime's Python side cannot take or give."""

    def escaped(text: str | bytes) -> str:
        return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text

    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                escape_invalid_text(child)
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            if isinstance(value, bytes):
                setattr(message, field.name, escaped(value))
            elif bytes in map(type, value):
                value[:] = list(map(escaped, value))


def stored_names(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {sparse.values.name for sparse in graph.sparse_initializer}


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = stored_names(graph) | {value.name for value in graph.input}
        for inner in graph.node:
            names += (name for name in reads(inner) if name not in local)
            local.update(inner.output)
        names += (value.name for value in graph.output if value.name not in local)
    return list(dict.fromkeys(names))


def is_weight(tensor: TensorProto) -> bool:
    """Whether the skeleton leaves this tensor's bytes out."""
    return tensor.data_location == TensorProto.EXTERNAL


def weight_index(tensor: TensorProto) -> int:
    """What the skeleton has in place of a weight's offset."""
    return _external(tensor, "offset")


def weight_size(tensor: TensorProto) -> int:
    return _external(tensor, "length")


def _external(tensor: TensorProto, key: str) -> int:
    return next(int(entry.value) for entry in tensor.external_data if entry.key == key)


def may_be_random(node: NodeProto) -> bool:
    if node.op_type == "Dropout":
        return len(node.input) > 2 and bool(node.input[2])  # it has a training mode
    return node.op_type.startswith("Random") or node.op_type in {"Bernoulli", "Multinomial", "Sampling"}
