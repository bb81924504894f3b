"""Cuts a failing case down for as long as it fails in the same way.

No edit changes a shape or an integer, so the feeds stay valid and stay within the simplifier's assumptions.
"""

import time
from dataclasses import replace

import onnx
from onnx.numpy_helper import from_array

from . import runtime
from .dims import is_fixed
from .dtypes import FLOAT_OF_PREFIX
from .graphs import assign, copied, names_read, scopes
from .worker import Died, Stage, enter

SECONDS = 20


def shrink(case, failure, examine, worker):
    """The smallest case found, and its failure. `examine` gives the failure of a case, or None."""
    deadline = time.monotonic() + SECONDS
    while True:
        for candidate in _smaller(case, worker):
            if time.monotonic() > deadline:
                return case, failure
            found = examine(candidate)
            if found and found.kind == failure.kind:
                case, failure = candidate, found
                break
        else:
            return case, failure


def _smaller(case, worker):
    """Candidates, the boldest first."""
    if len(case.feeds) > 1:
        yield from (replace(case, feeds={key: feed}) for key, feed in case.feeds.items())
        return
    if (pruned := _pruned(case, copied(case.model))).model != case.model:
        yield pruned
    yield from _with_fewer_outputs(case)
    try:
        arrays = worker.call(_trace, case)
    except Died:
        arrays = {}
    yield from _with_a_node_cut(case, arrays)
    yield from _with_a_node_bypassed(case, arrays)


def _trace(case):
    """The real values of the main graph."""
    enter(Stage.ORIGINAL)
    (feed,) = case.feeds.values()
    inner = [onnx.ValueInfoProto(name=name) for name in _computed(case)]
    try:
        return feed | runtime.load(case.model, inner)(feed)
    except Exception:
        return {}


def _computed(case):
    return [name for node in case.model.graph.node for name in node.output if name in case.values]


def _with_fewer_outputs(case):
    outputs = list(case.model.graph.output)
    names = [info.name for info in outputs]
    choices = [[info] for info in outputs] if len(outputs) > 1 else []
    choices += [outputs[:index] + outputs[index + 1 :] for index in range(len(outputs)) if len(outputs) > 2]
    for kept in choices:
        yield _with_outputs(case, kept)
    for name in _computed(case):
        value = case.values[name]
        if name not in names:
            candidate = _with_outputs(case, [value.declared([None] * value.rank)])
            if len(candidate.model.graph.node) < len(case.model.graph.node):
                yield candidate


def _with_outputs(case, outputs):
    model = copied(case.model)
    assign(model.graph.output, outputs)
    return _pruned(case, model)


def _with_a_node_cut(case, arrays):
    """Puts inputs or constants that hold what a node gave in its place. A dead node simply goes."""
    ((key, feed),) = case.feeds.items()
    nodes = case.model.graph.node
    used = {info.name for info in case.model.graph.output}.union(*map(names_read, nodes))
    for index in reversed(range(len(nodes))):
        names = [name for name in nodes[index].output if name and name in used]
        if not all(name in arrays for name in names):
            continue
        for as_input in (True, False) if names and case.model.ir_version > 3 else (True,):
            model = copied(case.model)
            del model.graph.node[index]
            for name in names:
                value = case.values[name]
                if as_input:
                    model.graph.input.append(value.declared([dim if is_fixed(dim) else None for dim in value.shape]))
                else:
                    model.graph.initializer.append(from_array(arrays[name], name))
            cut = replace(case, model=model, feeds={key: feed | {name: arrays[name] for name in names}})
            yield _pruned(cut, model) if names else cut


def _with_a_node_bypassed(case, arrays):
    """Lets the readers of a float read one of its operands, in any scope. If that is invalid, the case is dropped."""
    for number, scope in enumerate(scopes(case.model)):
        for node in scope.node:
            old = node.output[0]
            for new in node.input[:2]:
                if old[:1] not in FLOAT_OF_PREFIX or new[:1] != old[:1]:
                    continue
                if old in arrays and (new not in arrays or arrays[new].shape != arrays[old].shape):
                    continue
                model = copied(case.model)
                for reader in scopes(model)[number].node:
                    reader.input[:] = [new if name == old else name for name in reader.input]
                if model != case.model:
                    yield _pruned(case, model)


def _pruned(case, model):
    """The case with this model, less all that no output needs."""
    for scope in scopes(model)[::-1]:
        is_graph = isinstance(scope, onnx.GraphProto)
        needed = {info.name for info in scope.output} if is_graph else set(scope.output)
        nodes = []
        for node in reversed(scope.node):
            if needed.intersection(filter(None, node.output)):
                needed |= names_read(node)
                nodes.append(node)
        assign(scope.node, nodes[::-1])
        if is_graph:
            assign(scope.initializer, [tensor for tensor in scope.initializer if tensor.name in needed])
    # The main graph came last, so `needed` is its own.
    assign(model.graph.input, [info for info in model.graph.input if info.name in needed])
    called = {node.op_type for scope in scopes(model) for node in scope.node}
    assign(model.functions, [function for function in model.functions if function.name in called])
    feeds = {key: {name: feed[name] for name in feed if name in needed} for key, feed in case.feeds.items()}
    return replace(case, model=model, feeds=feeds)
