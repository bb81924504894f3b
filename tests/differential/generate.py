"""From a seed to a valid model, and the feeds to run it on."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, helper

from .builder import Builder, Draft
from .dims import FEEDS, NON_FINITE, ONES, TYPICAL, concrete, is_fixed
from .dtypes import random_array
from .motifs import grow
from .motifs.control import FUNCTION_DOMAIN
from .motifs.registry import MOTIFS
from .motifs.wide import WIDE_MOTIFS
from .runtime import newest_opset


@dataclass
class Case:
    seed: int
    model: ModelProto
    feeds: dict  # for each of `FEEDS` that is left, arrays by name
    values: dict  # by name, the `Value`s of the main graph that could be outputs
    raised_opset: int | None
    discarded: Counter
    surprises: set  # the feeds in which the values need not have their shapes
    is_mislabelled: bool  # whether dims of one name may differ
    is_lossy: bool  # whether it is for `dtype` and `quantize`


def generate(seed, is_lossy=False):
    draft = Draft(seed, newest_opset(), MOTIFS + WIDE_MOTIFS * is_lossy)
    b = Builder(draft)
    nodes = b.randint(4, 14)  # The last motif adds a few more.
    while sum(node.op_type != "Constant" for node in b.nodes) < nodes or not b.computed:
        grow(b)

    outputs = _outputs(b)
    discards = dict(draft.discards)
    feeds = {feed: _arrays(b, feed) for feed in FEEDS if feed not in discards}
    raised = b.randint(draft.opset, newest_opset()) if b.chance(0.08) else None
    values = {value.name: value for value in b.computed + outputs}
    if ONES in feeds and b.chance(0.3) and any(array.ndim == 0 for array in feeds[ONES].values()):
        feeds[ONES] = {name: np.atleast_1d(array) for name, array in feeds[ONES].items()}
        draft.surprises.add(ONES)
    is_mislabelled = b.chance(0.4)
    model = _model(b, outputs, is_mislabelled)
    if b.chance(0.25):
        _store_stale_shapes(b, model.graph, values)
    discarded = Counter(discards.values())
    return Case(seed, model, feeds, values, raised, discarded, draft.surprises, is_mislabelled, is_lossy)


def _store_stale_shapes(b, graph, values):
    """As a model keeps them whose inputs were made dynamic after it was traced."""
    inputs, outputs = ({info.name: info for info in infos} for infos in (graph.input, graph.output))
    for name, value in values.items():
        stale = value.declared(concrete(value.shape, TYPICAL))
        if name in outputs and name not in inputs:
            outputs[name].CopyFrom(stale)
        elif name not in inputs and b.chance(0.7):
            graph.value_info.append(stale)


def _outputs(b):
    """Most of the values that nothing reads, the rest being dead; and a few others of any sort."""
    read = set(b.draft.reads)
    outputs = [value for value in b.computed[:-1] if b.chance(0.04 if value in read else 0.9)] + b.computed[-1:]
    sources = b.draft.inputs + [value for value, _ in b.constants]
    if sources and b.chance(0.05):
        outputs.append(b.choice(sources))
    return b.shuffled(outputs)


def _arrays(b, feed):
    defaulted = {tensor.name for tensor in b.draft.defaults}
    arrays = {}
    for value in b.draft.inputs:
        shape = concrete(value.shape, feed)
        if value.contents is not None:
            arrays[value.name] = np.array(concrete(value.contents, feed), value.dtype).reshape(shape)
        elif value.name not in defaulted or b.chance(0.7):
            arrays[value.name] = random_array(b.rng, value.dtype, shape, feed == NON_FINITE)
    return arrays


def _model(b, outputs, is_mislabelled):
    draft, names = b.draft, {}

    def label():
        return b.choice(["n0", "n0", "n1"]) if is_mislabelled else f"n{len(names)}"

    def input_dim(dim):
        if is_fixed(dim) and b.chance(0.95):
            return dim
        return b.choice([None, None, "?"]) if b.chance(0.12) else names.setdefault(dim, label())

    def output_dim(dim):
        return b.sometimes(dim if is_fixed(dim) else names.get(dim))

    inputs = [value.declared([input_dim(dim) for dim in value.shape]) for value in draft.inputs]
    declared = {info.name: info for info in inputs}
    outputs = [
        declared.get(value.name) or value.declared([output_dim(dim) for dim in value.shape]) for value in outputs
    ]
    if draft.ir_version == 3 or b.chance(0.02):
        inputs += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in b.initializers]
    graph = helper.make_graph(b.nodes, "main", inputs, outputs, b.initializers + draft.defaults)

    opsets = [helper.make_opsetid("", draft.opset)]
    if draft.functions:
        opsets.append(helper.make_opsetid(FUNCTION_DOMAIN, 1))
    if any(node.domain == "com.microsoft" for node in b.nodes):
        opsets.append(helper.make_opsetid("com.microsoft", 1))
    elif b.chance(0.05):
        opsets.append(helper.make_opsetid(b.choice(["ai.onnx.ml", "com.microsoft"]), 1))
    return ModelProto(ir_version=draft.ir_version, graph=graph, opset_import=opsets, functions=draft.functions)
