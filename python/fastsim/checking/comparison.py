"""Decides whether two values agree."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from fastsim.files import walks

_RTOL_BY_ITEMSIZE = {2: 1e-2, 4: 1e-4, 8: 1e-9}
# Where each layer rounds coarsely, one changed bit flips a rounding step, and that flips more in the next layer.
_HALF_PRECISION_RTOL = 3e-2
_QUANTIZED_RTOL = 8e-2
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * abs(expected)`."""

    rtol: float | None
    atol: float | None
    least_rtol: float
    """What the arithmetic inside the model calls for, however wide its outputs are."""

    def allowed(self, expected: NDArray[Any]) -> NDArray[np.float64]:
        """The difference allowed for each element of `expected`, all of which are finite."""
        magnitude: NDArray[np.float64] = np.abs(expected.astype(np.float64))
        if expected.dtype.kind != "f":
            return np.full_like(magnitude, self.atol or 0)
        rtol = max(_RTOL_BY_ITEMSIZE[expected.itemsize], self.least_rtol) if self.rtol is None else self.rtol
        # Rounding errors follow the size of the terms of a sum, not of its result; hence the output's scale.
        # Masked scores, which lie near the end of the type's range, say nothing about that.
        scale = magnitude[magnitude < float(np.finfo(expected.dtype).max) / 4].max(initial=0)
        return (rtol * scale if self.atol is None else self.atol) + rtol * magnitude


EXACT = Tolerance(0, 0, 0)


def least_rtol(model: ModelProto) -> float:
    """How much honest rounding inside `model` may change its outputs."""
    stored = list(walks.model_tensors(model))
    weight_types = {tensor.data_type for tensor in stored if walks.is_weight(tensor)}
    if weight_types and any(node.op_type in _QUANTIZERS for node in walks.model_nodes(model)):
        return _QUANTIZED_RTOL
    if weight_types & {TensorProto.FLOAT16, TensorProto.BFLOAT16}:
        return _HALF_PRECISION_RTOL
    types = {tensor.data_type for tensor in stored} | {value.type.tensor_type.elem_type for value in model.graph.input}
    return _RTOL_BY_ITEMSIZE[4] if TensorProto.FLOAT in types else 0


class Gap(NamedTuple):
    """How two values differ."""

    largest: float = 0.0
    fault: str = ""
    """What is beyond the tolerance, if anything."""


def compare(expected: Any, actual: Any, tolerance: Tolerance) -> Gap:
    """Compares tensors, or sequences, maps and optionals of them."""
    wanted, got = dict(tensors(expected)), dict(tensors(actual))
    if wanted.keys() != got.keys():
        return Gap(math.inf, "holds other items")
    return widest([_compare_tensors(wanted[place], got[place], tolerance) for place in wanted])


def widest(gaps: list[Gap]) -> Gap:
    """The largest difference and the first fault."""
    return Gap(max((gap.largest for gap in gaps), default=0.0), next((gap.fault for gap in gaps if gap.fault), ""))


def is_telling(value: Any) -> bool:
    """Whether agreeing with `value` would prove anything."""
    return any(np.isfinite(t).any() if t.dtype.kind == "f" else t.size for _, t in tensors(value))


def has_nan(value: Any) -> bool:
    return any(tensor.dtype.kind == "f" and np.isnan(tensor).any() for _, tensor in tensors(value))


def tensors(value: Any, place: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], NDArray[Any]]]:
    """The tensors in a value, each with the indices and keys that lead to it."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors(item, (*place, key))
    elif isinstance(value, float):  # the float32 values of a map arrive as Python's floats
        yield place, np.asarray(value, np.float32)
    elif value is not None:
        yield place, np.asarray(value, object if isinstance(value, str) else None)


def _compare_tensors(expected: NDArray[Any], actual: NDArray[Any], tolerance: Tolerance) -> Gap:
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return Gap(math.inf, f"was {expected.dtype}{list(expected.shape)} and is {actual.dtype}{list(actual.shape)}")
    expected, actual = expected.ravel(), actual.ravel()
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    if same.all():
        return Gap()
    if expected.dtype.kind not in "fiub":
        return Gap(math.inf, "has other elements")
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not (same | finite).all():
        return Gap(math.inf, "has NaN or infinity in other places")
    expected, actual = expected[finite], actual[finite]
    with np.errstate(over="ignore"):
        distance = np.abs(expected.astype(np.float64) - actual.astype(np.float64))
        allowed = tolerance.allowed(expected)
    if expected.dtype.kind != "f":  # float64 cannot tell large integers apart
        distance = np.maximum(distance, expected != actual)
    worst = np.argmax(distance - allowed)
    if distance[worst] <= allowed[worst]:
        return Gap(float(distance.max()))
    return Gap(float(distance.max()), f"differs by {distance[worst]:.3g} where {allowed[worst]:.3g} is allowed")
