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
    """The inputs, less the initializers where every one of them is listed, as an exporter may have done."""
    initializers = {tensor.name for tensor in graph.initializer}
    habit = initializers <= {info.name for info in graph.input}
    return [info for info in graph.input if not (habit and info.name in initializers)]


def with_constants(model, result):
    """A copy in which the initializers are constants that are no inputs of `result`."""
    model, kept = copied(model), {info.name for info in result.graph.input}
    assign(model.graph.input, [info for info in model.graph.input if info.name in kept])
    model.ir_version = max(model.ir_version, 4)
    return model
