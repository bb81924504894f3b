"""Measures how far the original itself moves when the last bits of its numbers do.

A rewrite that rounds anew changes no more than that. So where a model magnifies last bits, this is the floor under
any tolerance.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

from fastsim.checking.comparison import tensors
from fastsim.checking.search import Trial
from fastsim.checking.session import RunError, Subject, Values
from fastsim.checking.stages import Runner
from fastsim.files import walks

DRAWS = 4
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_ELEMENTS_AT_ONCE = 2**20
_STEADY_BITS = 100
"""By how many last bits the outputs of a steady model move, at most, when its inputs move by one."""
_QUIETER = (1 / 8, 1 / 64)


class NudgedWeights:
    """A subject whose float weights are each off by a last bit. For a model that takes tokens, nothing else can be."""

    def __init__(self, subject: Subject) -> None:
        self.skeleton = subject.skeleton
        self._subject = subject
        weights = filter(walks.is_weight, walks.model_tensors(ModelProto.FromString(subject.skeleton())))
        self._types = {walks.weight_index(tensor): tensor.data_type for tensor in weights}

    def read_weight(self, index: int) -> bytes:
        data = self._subject.read_weight(index)
        if self._types[index] not in _FLOATS:
            return data
        array = np.frombuffer(data, helper.tensor_dtype_to_np_dtype(self._types[index]))
        return _nudged(array, np.random.default_rng(index)).tobytes()


def nudged_feed(feed: Values, draw: int) -> Values:
    rng = np.random.default_rng(draw)

    def nudged(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(nudged, value))
        return _nudged(value, rng) if value.dtype.kind == "f" else value

    return {name: nudged(value) for name, value in feed.items()}


def _nudged(array: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Each element one step up or down. Whole numbers stay: they are masks, counts and zeros, which nothing rounds."""
    result = array.flatten()
    for start in range(0, result.size, _ELEMENTS_AT_ONCE):
        part = result[start : start + _ELEMENTS_AT_ONCE]
        steps = 2 * rng.integers(0, 2, part.size, np.int8) - 1
        with np.errstate(invalid="ignore"):
            steps *= np.abs(part - np.rint(part)) > 0
        part.view(f"i{part.itemsize}")[:] += steps
    return result.reshape(array.shape)


def steadied(runner: Runner, trial: Trial, noisy: Collection[str]) -> Trial:
    """The trial, or one in which the `noisy` inputs are smaller, if only then the original is steady.

    Noise that is louder than real inputs saturates a Softmax. Any change then decides near ties anew, and the drift
    that is measured is that of the noise.
    """
    if not any(tensor.size for name in noisy for _, tensor in tensors(trial.feed[name])):
        return trial
    (moved,) = runner.run([nudged_feed(trial.feed, 0)])
    if _is_steady(trial.outputs, moved):
        return trial
    for size in _QUIETER:
        feed = trial.feed | {name: np.asarray(trial.feed[name] * size, trial.feed[name].dtype) for name in noisy}
        outputs, moved = runner.run([feed, nudged_feed(feed, 0)])
        if not isinstance(outputs, RunError) and _is_steady(outputs, moved):
            return Trial(f"{trial.label}, noise={size:g}", feed, outputs)
    return trial


def _is_steady(outputs: Values, moved: Values | RunError) -> bool:
    others = {} if isinstance(moved, RunError) else dict(tensors(moved))
    floats = ((tensor, others.get(place)) for place, tensor in tensors(outputs) if tensor.dtype.kind == "f")
    return all(other is not None and _bits_between(tensor, other) <= _STEADY_BITS for tensor, other in floats)


def _bits_between(one: NDArray[Any], other: NDArray[Any]) -> float:
    """The root mean square of the difference, in last bits of that of `one`."""
    if one.shape != other.shape:
        return math.inf
    finite = np.isfinite(one) & np.isfinite(other)
    one, other, bit = one[finite].astype(np.float64), other[finite], float(np.finfo(one.dtype).eps)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(one - other) / np.linalg.norm(one) / bit))


def sample(runner: Runner, trials: Sequence[Trial]) -> list[list[Values]]:
    """For each trial, the outputs under several draws of the last bits of its inputs."""
    outcomes = runner.run([nudged_feed(trial.feed, draw) for trial in trials for draw in range(DRAWS)])
    groups = (outcomes[start : start + DRAWS] for start in range(0, len(outcomes), DRAWS))
    return [[outcome for outcome in group if not isinstance(outcome, RunError)] for group in groups]
