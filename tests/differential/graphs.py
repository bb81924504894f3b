"""Small questions about ONNX protos, and small edits."""


def copied(message):
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def assign(field, messages):
    """Replaces the contents of a repeated field, possibly with some of its own."""
    messages = [copied(message) for message in messages]
    del field[:]
    field.extend(messages)


def subgraphs(node):
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def scopes(model):
    """The main graph, the functions and all the subgraphs, each before those that it holds."""
    found = [model.graph, *model.functions]
    for scope in found:
        found += [graph for node in scope.node for graph in subgraphs(node)]
    return found


def operators(model):
    """The type of every node but the Constants, which are initializers by another name."""
    return [node.op_type for scope in scopes(model) for node in scope.node if node.op_type != "Constant"]


def names_read(node):
    names = set(node.input)
    for graph in subgraphs(node):
        names.update(*map(names_read, graph.node), (output.name for output in graph.output))
    return names


def callers_inputs(graph):
    """The inputs, less the initializers where an exporter has listed every one of them."""
    initializers = {tensor.name for tensor in graph.initializer}
    habit = initializers <= {info.name for info in graph.input}
    return [info for info in graph.input if not (habit and info.name in initializers)]
