"""Reads the inputs and shapes that the user gave, and refuses those that do not fit the model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ValueInfoProto, helper

from fastsim.checking.signature import fixed_size, tensor_type
from fastsim.errors import OptionError
from fastsim.files import walks
from fastsim.files.arrays import read_npz


class Given(NamedTuple):
    """What is not left to the search."""

    arrays: dict[str, NDArray[Any]]
    shapes: dict[str, tuple[int, ...]]
    """Includes the shapes of `arrays`."""


def read_given(
    graph: GraphProto, inputs: str | Mapping[str, ArrayLike] | None, shapes: Mapping[str, Sequence[int]], purpose: str
) -> Given:
    """`inputs` may be an .npz file. In `shapes`, "" names the only input. `purpose` is for messages."""
    declared = {value.name: value for value in graph.input}
    defaults = walks.stored_names(graph)
    required = [value for value in graph.input if value.name not in defaults]
    given = Given({}, {})
    try:
        for name, shape in shapes.items():
            if not name and len(required) != 1:
                raise OptionError("a test shape needs the name of its input")
            value = _find(declared, name or required[0].name)
            given.shapes[value.name] = _checked_shape(value, tuple(shape))
        arrays = read_npz(inputs, lambda name: _find(declared, name)) if isinstance(inputs, str) else inputs or {}
        for name, data in arrays.items():
            array = given.arrays[name] = _checked_array(_find(declared, name), data, purpose)
            if given.shapes.setdefault(name, array.shape) != array.shape:
                raise OptionError(f"the check input '{name}' does not have its test shape {list(given.shapes[name])}")
    except OptionError as misfit:
        takes = ", ".join(map(_describe, required)) or "no inputs"
        raise OptionError(f"{misfit.args[0]}; the model takes {takes}") from None
    return given


def _find(declared: dict[str, ValueInfoProto], name: str) -> ValueInfoProto:
    if name not in declared:
        raise OptionError(f"there is no input '{name}' to feed")
    return declared[name]


def _checked_array(value: ValueInfoProto, data: ArrayLike, purpose: str) -> NDArray[Any]:
    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise OptionError(f"the {purpose} input '{value.name}' is not an array: {error}") from None
    if array.dtype.kind == "U":  # the only form in which strings are stored without pickle
        array = array.astype(object)
    if array.dtype != helper.tensor_dtype_to_np_dtype(tensor_type(value).elem_type):
        raise OptionError(f"the {purpose} input '{value.name}' cannot be {array.dtype}")
    _checked_shape(value, array.shape)
    return array


def _checked_shape(value: ValueInfoProto, shape: tuple[int, ...]) -> tuple[int, ...]:
    kind = tensor_type(value)
    sizes = [fixed_size(dim) for dim in kind.shape.dim] if kind.HasField("shape") else [None] * len(shape)
    if len(sizes) != len(shape) or any(n < 0 or size not in (None, n) for size, n in zip(sizes, shape, strict=True)):
        raise OptionError(f"'{value.name}' cannot have the shape {list(shape)}")
    return shape


def _describe(value: ValueInfoProto) -> str:
    kind = tensor_type(value)
    dims = ", ".join(dim.dim_param or "?" if (n := fixed_size(dim)) is None else str(n) for dim in kind.shape.dim)
    shape = f"[{dims}]" if kind.HasField("shape") else ""
    return f"{value.name}: {helper.tensor_dtype_to_np_dtype(kind.elem_type)}{shape}"
