"""Decides whether two values agree."""

import math
from collections.abc import Iterator, Sequence, Set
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
_DEQUANTIZERS = {"DequantizeLinear", "MatMulNBits"}
_NOISE_FACTOR = 8
"""A rewrite rounds anew in many places, and a few draws of the noise do not show its whole tail."""
_DROWNED = 0.5
"""An allowance of this share of an output's size would let any fault pass."""


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * abs(expected)`."""

    rtol: float | None
    atol: float | None
    least_rtol: float
    """What the arithmetic inside the model calls for, however wide its outputs are."""
    is_floor: bool = False
    """Whether the default holds also where less was given."""

    def optimized(self, operators: Set[str]) -> "Tolerance":
        """For a default session. That reorders sums, and rounds the inputs of quantized layers to 8 bits."""
        least = self.least_rtol if operators.isdisjoint(_DEQUANTIZERS) else _QUANTIZED_RTOL
        return self._replace(least_rtol=least, is_floor=True)

    def allowed(self, expected: NDArray[Any]) -> NDArray[np.float64]:
        """The difference allowed for each element of `expected`, all of which are finite."""
        magnitude: NDArray[np.float64] = np.abs(expected.astype(np.float64))
        if expected.dtype.kind != "f":
            return np.full_like(magnitude, self.atol or 0)
        default = max(_RTOL_BY_ITEMSIZE[expected.itemsize], self.least_rtol)
        rtol, scale = default if self.rtol is None else self.rtol, _scale(expected)
        given = (rtol * scale if self.atol is None else self.atol) + rtol * magnitude
        return np.maximum(given, default * scale + default * magnitude) if self.is_floor else given


def _scale(expected: NDArray[Any]) -> float:
    """Rounding errors follow the size of the terms of a sum, not of its result; hence the size of a whole output.

    Masked scores, which lie near the end of the type's range, say nothing about that.
    """
    magnitude = np.abs(expected)
    return float(magnitude[magnitude < np.finfo(expected.dtype).max / 4].max(initial=0))


EXACT = Tolerance(0, 0, 0)


def least_rtol(model: ModelProto, operators: Set[str]) -> float:
    """How much honest rounding inside `model` may change its outputs."""
    stored = list(walks.model_tensors(model))
    weight_types = {tensor.data_type for tensor in stored if walks.is_weight(tensor)}
    if weight_types and not operators.isdisjoint(_QUANTIZERS):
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
    noise: float = 0.0
    """How far the original itself moves, where only that excuses the difference."""
    is_drowned: bool = False
    """Whether that is so far that agreement proves nothing."""


def compare(expected: Any, actual: Any, tolerance: Tolerance, moved: Sequence[Any] = ()) -> Gap:
    """Compares tensors, or sequences, maps and optionals of them. `moved` are other values that the original gave."""
    wanted, got, others = dict(tensors(expected)), dict(tensors(actual)), [dict(tensors(it)) for it in moved]
    if wanted.keys() != got.keys():
        return Gap(math.inf, "holds other items")
    return widest(
        [_compare_tensors(wanted[at], got[at], tolerance, [it[at] for it in others if at in it]) for at in wanted]
    )


def widest(gaps: list[Gap]) -> Gap:
    """The largest difference and the first fault."""
    return Gap(
        max((gap.largest for gap in gaps), default=0.0),
        next((gap.fault for gap in gaps if gap.fault), ""),
        max((gap.noise for gap in gaps), default=0.0),
        any(gap.is_drowned for gap in gaps),
    )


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


def _compare_tensors(
    expected: NDArray[Any], actual: NDArray[Any], tolerance: Tolerance, moved: list[NDArray[Any]]
) -> Gap:
    if expected.dtype != actual.dtype or expected.shape != actual.shape:
        return Gap(math.inf, f"was {expected.dtype}{list(expected.shape)} and is {actual.dtype}{list(actual.shape)}")
    moved = [it.ravel() for it in moved if it.shape == expected.shape and it.dtype.kind == "f"]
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
    largest, worst = float(distance.max()), np.argmax(distance - allowed)
    if distance[worst] <= allowed[worst]:
        return Gap(largest)
    noise, spread = _movement(expected, [it[finite] for it in moved])
    # By the norm too: one element that flips in the original is no excuse for a fault in all of them.
    excess = np.where(distance > allowed, distance, 0)
    if excess.max() <= _NOISE_FACTOR * noise and _norm(excess) <= _NOISE_FACTOR * spread:
        # Where a Sigmoid finds nothing, all that is left is its rounding. That output is empty, not chaotic.
        is_drowned = _NOISE_FACTOR * spread > _DROWNED * _norm(expected) and noise > _RTOL_BY_ITEMSIZE[4]
        return Gap(largest, noise=noise, is_drowned=is_drowned)
    return Gap(largest, f"differs by {distance[worst]:.3g} where {allowed[worst]:.3g} is allowed")


def _movement(expected: NDArray[Any], moved: list[NDArray[Any]]) -> tuple[float, float]:
    """The largest difference from `expected`, and the largest norm of one."""
    with np.errstate(all="ignore"):
        distances = [np.nan_to_num(np.abs(expected.astype(np.float64) - it), posinf=0) for it in moved]
    return max((float(it.max()) for it in distances), default=0.0), max(map(_norm, distances), default=0.0)


def _norm(vector: NDArray[Any]) -> float:
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(vector.astype(np.float64)))
