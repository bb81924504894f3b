"""Measures what the lossy steps cost."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper

from fastsim.checking.comparison import Tolerance, compare, tensors
from fastsim.checking.session import Values
from fastsim.checking.signature import tensor_type
from fastsim.files import walks
from fastsim.report import Drift

_LOWEST_HALF = float(np.finfo(np.float16).min)
_ROWS_AT_ONCE = 64
NOT_FINITE = "has a NaN or an infinity that the original does not"


def round_every_half(graph: GraphProto) -> bool:
    """Makes onnxruntime round each float16 result, as a GPU does. Returns whether there is any.

    Its CPU computes most operators in float32 and stays there from one to the next, which hides an overflow. It has
    a float16 kernel for Identity, which it does not widen if the node has a neighbour of that kind.
    """
    declared = (*graph.value_info, *graph.output)
    halves = {value.name for value in declared if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    nodes: list[NodeProto] = []
    has_halves = bool(halves)
    for node in graph.node:
        for subgraph in walks.subgraphs(node):
            has_halves |= round_every_half(subgraph)
        nodes.append(node)
        for slot, name in enumerate(node.output):
            if name in halves and node.op_type != "DequantizeLinear":
                node.output[slot], rounded = f"fastsim.wide.{name}", f"fastsim.rounded.{name}"
                nodes.append(helper.make_node("Identity", [node.output[slot]], [rounded]))
                nodes.append(helper.make_node("Identity", [rounded], [name]))
    walks.replace_nodes(graph, nodes)
    return has_halves


def retyped(feed: Values, graph: GraphProto) -> Values:
    """The feed in the types that `graph` takes."""
    arrays = (value for value in graph.input if isinstance(feed.get(value.name), np.ndarray))
    with np.errstate(all="ignore"):
        return feed | {
            value.name: feed[value.name].astype(helper.tensor_dtype_to_np_dtype(tensor_type(value).elem_type))
            for value in arrays
        }


def measure(name: str, runs: list[tuple[Any, Any]], tolerance: Tolerance | None) -> tuple[Drift, str]:
    """The drift of one output over pairs of expected and actual values, and what is wrong with it, if anything."""
    largest, errors, squares, faults = 0.0, 0.0, 0.0, []
    divergences: list[float] = []
    agreements: list[bool] = []
    for expected_value, actual_value in runs:
        wanted, got = dict(tensors(expected_value)), dict(tensors(actual_value))
        for place in wanted.keys() | got.keys():
            expected, actual = wanted.get(place), got.get(place)
            if expected is None or actual is None or expected.shape != actual.shape:
                # Such as a detector that finds one box more.
                largest = errors = math.inf
                faults += ["has another shape"] if tolerance else []
                continue
            actual = _like(expected, actual)
            faults += [compare(expected, actual, tolerance).fault] if tolerance else []
            if expected.dtype.kind not in "fiub":
                largest = max(largest, compare(expected, actual, Tolerance(0, 0, 0)).largest)
                continue
            if has_new_infinity(expected, actual):
                faults.insert(0, NOT_FINITE)
                largest = errors = math.inf
                continue
            is_counted = np.isfinite(expected) & (expected > np.float64(_LOWEST_HALF))
            counted = expected[is_counted].astype(np.float64)
            distance = np.abs(counted - actual[is_counted])
            largest = max(largest, float(distance.max(initial=0)))
            errors, squares = errors + float(distance @ distance), squares + float(counted @ counted)
            if _are_logits(name, expected):
                _compare_predictions(expected, actual, divergences, agreements)
    fault = next(filter(None, faults), "")
    share = math.sqrt(errors / squares) if squares else math.inf if errors else 0.0
    kl, top1 = (float(np.mean(values)) if values else None for values in (divergences, agreements))
    return Drift(name, largest, share, kl, top1, not fault), fault


def relative(expected: Any, actual: Any) -> float:
    return measure("", [(expected, actual)], None)[0].relative


def has_new_infinity(expected: Any, actual: Any) -> bool:
    """Or a new NaN."""
    got = dict(tensors(actual))
    pairs = ((it, got[place]) for place, it in tensors(expected) if place in got and it.dtype.kind == "f")
    return any(old.shape == new.shape and (np.isfinite(old) & ~np.isfinite(new)).any() for old, new in pairs)


def _like(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[Any]:
    """`actual` in the original's type, and with the original's masks where it has float16's."""
    with np.errstate(all="ignore"):
        actual = actual.astype(expected.dtype)
    if expected.dtype.kind != "f":
        return actual
    return np.where((expected < _LOWEST_HALF) & (actual == _LOWEST_HALF), expected, actual)


def _are_logits(name: str, value: NDArray[Any]) -> bool:
    return "logit" in name.lower() and value.dtype.kind == "f" and value.ndim > 0 and value.shape[-1] > 1


def _compare_predictions(
    expected: NDArray[Any], actual: NDArray[Any], divergences: list[float], agreements: list[bool]
) -> None:
    """Appends the KL divergence of each row, and whether its top token is the same."""
    expected, actual = (value.reshape(-1, value.shape[-1]) for value in (expected, actual))
    for start in range(0, len(expected), _ROWS_AT_ONCE):
        with np.errstate(all="ignore"):
            want, got = (_log_softmax(value[start : start + _ROWS_AT_ONCE]) for value in (expected, actual))
            divergence = np.where(np.exp(want) > 0, np.exp(want) * (want - got), 0).sum(1)
        is_defined = ~np.isnan(want).any(1)
        divergences += np.maximum(divergence[is_defined], 0).tolist()
        agreements += (want.argmax(1) == got.argmax(1))[is_defined].tolist()


def _log_softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    result: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return result
