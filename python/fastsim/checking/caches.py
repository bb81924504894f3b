"""A KV cache of 8 bits, as the floats that it stands for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from fastsim.checking.session import LoadError, Outcome, RunError, Subject, Values
from fastsim.files import walks
from fastsim.runtime import sessions

_SLOTS = ((3, 1, 12), (4, 2, 13))
"""Of GroupQueryAttention, for keys and for values: the past, the present and the scales."""


def require_kernel(graph: GraphProto) -> None:
    """Raises LoadError where onnxruntime is too old for the model's cache. 1.27 would run it, and be wrong."""
    if sessions.RELEASE < (1, 28) and _attentions(graph):
        raise LoadError("a cache of 8 bits needs onnxruntime 1.28 or later; upgrade it")


def _attentions(graph: GraphProto) -> list[NodeProto]:
    """Those whose cache has scales."""
    return [it for it in graph.node if it.op_type == "GroupQueryAttention" and any(it.input[_SLOTS[-1][-1] :][:1])]


class Scales:
    """Those of a model's quantized caches. They convert only where the original has floats."""

    def __init__(self, graph: GraphProto, subject: Subject, feed: Values) -> None:
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self._by_port: dict[str, NDArray[Any]] = {}
        for node in _attentions(graph):
            for past, present, scales in _SLOTS:
                name, tensor = node.input[past], stored.get(node.input[scales])
                if tensor and name in feed and feed[name].dtype.kind == "f":
                    self._by_port |= dict.fromkeys((name, node.output[present]), _numbers(tensor, subject))

    def quantize(self, feed: Values) -> Values:
        return feed | {name: np.clip(it, -128, 127).astype(np.int8) for name, it in self._codes(feed).items()}

    def clips(self, feed: Values) -> bool:
        return any(np.abs(codes).max(initial=0) > 127 for codes in self._codes(feed).values())

    def restore(self, outcome: Outcome) -> Outcome:
        if isinstance(outcome, RunError):
            return outcome
        return outcome | {name: outcome[name] * self._by_port[name] for name in outcome.keys() & self._by_port.keys()}

    def _codes(self, feed: Values) -> Values:
        return {name: np.rint(feed[name] / self._by_port[name]) for name in feed.keys() & self._by_port.keys()}


def _numbers(tensor: TensorProto, subject: Subject) -> NDArray[Any]:
    if not walks.is_weight(tensor):
        return numpy_helper.to_array(tensor)
    return np.frombuffer(subject.read_weight(walks.weight_index(tensor)), "<f4").reshape(tensor.dims)
