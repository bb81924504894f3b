"""Whether two arrays agree as closely as the contract promises."""

import random

import numpy as np
from onnx import helper
from onnx.numpy_helper import from_array

from . import runtime
from .dtypes import CODE, F32, FLOAT_OF_PREFIX, TOLERANCE
from .graphs import assign, copied, scopes
from .values import PRESERVING


def difference(expected, actual, tolerance, signed_zeros):
    """How the arrays differ, in a few words, or None. A tolerance of 0 asks for the same bits."""
    if actual.dtype != expected.dtype:
        return "an output has another dtype"
    if actual.shape != expected.shape:
        return "an output has another shape"
    if actual.tobytes() == expected.tobytes():
        return None
    if expected.dtype.kind != "f":
        return "values differ"
    if not np.array_equal(np.isnan(actual), np.isnan(expected)):
        return "NaNs differ"
    error = _distance(expected, actual)
    if error > (tolerance and tolerance * _magnitude(expected)):
        return "last bits differ" if error <= TOLERANCE[expected.dtype] * _magnitude(expected) else "values differ"
    if signed_zeros and not tolerance and (np.signbit(actual) != np.signbit(expected))[expected == 0].any():
        return "signs of zero differ"
    return None


def brief(array):
    elements = np.array2string(array.ravel(), max_line_width=120, separator=", ", threshold=100, edgeitems=20)
    return f"{array.dtype}{list(array.shape)} {elements}"


def _magnitude(array):
    return float(np.abs(array[np.isfinite(array)]).max(initial=1))


def _distance(a, b):
    with np.errstate(all="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a.astype(float) - b)).max(initial=0)


def is_ill_conditioned(model, feed, name, expected, actual):
    """Whether rounding errors in the original would move this output about as far as it has moved.

    Cancellation, overflow, or normalising a constant row can magnify the last bit beyond any fixed tolerance.
    """
    if not np.isfinite(expected).all():
        return True
    try:
        noisy = [runtime.load(_with_noise(model, random.Random(seed)))(feed)[name] for seed in range(4)]
    except Exception:  # Noise excuses nothing where it cannot be measured.
        return False
    moved = np.max([_distance(expected, array) for array in noisy])
    return not np.isfinite(moved) or _distance(expected, actual) <= 4 * moved


def _is_float(name):
    return name[:1] in FLOAT_OF_PREFIX


def _with_noise(model, rng):
    """The model with a small relative and absolute error added to each result of float arithmetic."""
    model = copied(model)
    for scope in scopes(model)[::-1]:
        # Arithmetic on sizes may pass through floats, and must stay exact.
        sizes = {node.input[0] for node in scope.node if node.op_type == "Cast" and not _is_float(node.output[0])}
        nodes = []
        for node in scope.node:
            rounds = _is_float(node.input[0]) if node.op_type.startswith("Cast") else node.op_type not in PRESERVING
            nodes.append(node)
            for index, name in enumerate(node.output):
                if rounds and _is_float(name) and name not in sizes:
                    node.output[index] = f"{name}_clean"
                    nodes += _noise(name, FLOAT_OF_PREFIX[name[0]], rng)
        assign(scope.node, nodes)
    return model


def _noise(name, dtype, rng):
    """Nodes that compute `name` as `clean + (clean + 1) * error`.

    The error is the sine of a large multiple of the value, as onnxruntime lacks random operators in new opsets.
    """
    numbers = {"pitch": rng.uniform(1e3, 1e4), "phase": rng.uniform(0, 7), "bound": TOLERANCE[dtype] / 4}
    steps = [("Constant", [], key, {"value": from_array(np.float32(number))}) for key, number in numbers.items()]
    steps += [
        ("Cast", ["clean"], "wide", {"to": CODE[F32]}),
        ("Mul", ["wide", "pitch"], "fast", {}),
        ("Add", ["fast", "phase"], "angle", {}),
        ("Sin", ["angle"], "wave", {}),
        ("Mul", ["wave", "bound"], "error", {}),
        ("Mul", ["wide", "error"], "scaled", {}),
        ("Add", ["scaled", "error"], "offset", {}),
        ("Add", ["wide", "offset"], "total", {}),
    ]
    nodes = [
        helper.make_node(op, [f"{name}_{key}" for key in inputs], [f"{name}_{output}"], **attributes)
        for op, inputs, output, attributes in steps
    ]
    return [*nodes, helper.make_node("Cast", [f"{name}_total"], [name], to=CODE[dtype])]
