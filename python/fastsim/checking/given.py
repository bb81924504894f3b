"""Reads the inputs and shapes that the user gave, and refuses those that do not fit the model."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ValueInfoProto, helper

from fastsim.checking.interface import Settings
from fastsim.checking.signature import fixed_size, tensor_type
from fastsim.errors import OptionError
from fastsim.files import walks
from fastsim.files.arrays import read_npz


class Given(NamedTuple):
    """What is not left to the search."""

    arrays: dict[str, NDArray[Any]]
    shapes: dict[str, tuple[int, ...]]
    """Includes the shapes of `arrays`."""


class _MisfitError(Exception):
    """Something given does not fit. The caller adds what would."""


def read_given(graph: GraphProto, settings: Settings) -> Given:
    declared = {value.name: value for value in graph.input}
    defaults = walks.stored_names(graph)
    required = [value for value in graph.input if value.name not in defaults]
    given = Given({}, {})
    try:
        for name, shape in (settings.shapes or {}).items():
            if not name and len(required) != 1:
                raise _MisfitError("a test shape needs the name of its input")
            value = _find(declared, name or required[0].name)
            given.shapes[value.name] = _checked_shape(value, tuple(shape))
        for name, data in _load(settings.inputs, declared).items():
            array = given.arrays[name] = _checked_array(_find(declared, name), data, settings.purpose)
            if given.shapes.setdefault(name, array.shape) != array.shape:
                raise _MisfitError(f"the check input '{name}' does not have its test shape {list(given.shapes[name])}")
    except _MisfitError as misfit:
        raise OptionError(f"{misfit}; the model takes {', '.join(map(_describe, required)) or 'no inputs'}") from None
    return given


def _load(
    inputs: str | os.PathLike[str] | Mapping[str, ArrayLike] | None, declared: dict[str, ValueInfoProto]
) -> Mapping[str, ArrayLike]:
    if inputs is None or isinstance(inputs, Mapping):
        return inputs or {}
    try:
        return read_npz(os.fspath(inputs), lambda name: _find(declared, name))
    except OptionError as error:
        raise _MisfitError(error.args[0]) from None


def _find(declared: dict[str, ValueInfoProto], name: str) -> ValueInfoProto:
    if name not in declared:
        raise _MisfitError(f"there is no input '{name}' to feed")
    return declared[name]


def _checked_array(value: ValueInfoProto, data: ArrayLike, purpose: str) -> NDArray[Any]:
    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise _MisfitError(f"the {purpose} input '{value.name}' is not an array: {error}") from None
    if array.dtype.kind == "U":  # the only form in which strings are stored without pickle
        array = array.astype(object)
    if array.dtype != helper.tensor_dtype_to_np_dtype(tensor_type(value).elem_type):
        raise _MisfitError(f"the {purpose} input '{value.name}' cannot be {array.dtype}")
    _checked_shape(value, array.shape)
    return array


def _checked_shape(value: ValueInfoProto, shape: tuple[int, ...]) -> tuple[int, ...]:
    kind = tensor_type(value)
    sizes = [fixed_size(dim) for dim in kind.shape.dim] if kind.HasField("shape") else [None] * len(shape)
    if len(sizes) != len(shape) or any(n < 0 or size not in (None, n) for size, n in zip(sizes, shape, strict=True)):
        raise _MisfitError(f"'{value.name}' cannot have the shape {list(shape)}")
    return shape


def _describe(value: ValueInfoProto) -> str:
    kind = tensor_type(value)
    dims = ", ".join(dim.dim_param or "?" if (n := fixed_size(dim)) is None else str(n) for dim in kind.shape.dim)
    shape = f"[{dims}]" if kind.HasField("shape") else ""
    return f"{value.name}: {helper.tensor_dtype_to_np_dtype(kind.elem_type)}{shape}"
