"""What a model's inputs probably mean, judged by their names, their layout and the weights that they meet."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto, helper

from fastsim.files import walks


class Role(Enum):
    """What a dynamic dim counts."""

    BATCH = auto()
    LENGTH = auto()
    SPACE = auto()
    CHANNELS = auto()
    CACHE = auto()
    """Tokens already seen."""
    TOTAL = auto()
    """Tokens already seen plus new ones."""


class Dim(NamedTuple):
    """A dynamic dim. One without a name of its own is called after its first place, such as `image[2]`."""

    name: str
    role: Role


class Input(NamedTuple):
    """One input of a model."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | Dim, ...]
    is_sequence: bool
    table_rows: int | None
    """The size of the smallest table in which its elements are looked up."""

    @property
    def is_switch(self) -> bool:
        return self.dtype == bool and not self.is_sequence and all(dim == 1 for dim in self.dims)

    @property
    def is_mask(self) -> bool:
        return "mask" in self.name.lower() and len(self.dims) > 0

    @property
    def is_cache(self) -> bool:
        """Whether it holds the past of self-attention, which grows with each step."""
        return len(self.dims) >= 3 and bool(_CACHE.search(self.name)) and not _ENCODER.search(self.name)


class UnfeedableError(Exception):
    """An input has a type for which no data can be made."""


_CACHE = re.compile("past|cache", re.IGNORECASE)
_ENCODER = re.compile("encoder|cross", re.IGNORECASE)
_ROLES_BY_NAME = (("batch", Role.BATCH), ("channel", Role.CHANNELS), ("height|width", Role.SPACE))
_STRIDES = ("strides", "blocksize")
_ENLARGES = ("ConvTranspose", "DepthToSpace", "MaxUnpool")
_KEEPS_SHAPE = {"Identity", "Cast", "Add", "Sub", "Mul", "Div"}
_KEEPS_VALUES = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand"}


def tensor_type(value: ValueInfoProto) -> TypeProto.Tensor:
    """The type of a tensor, or of the tensors in a sequence or an optional."""
    kind = value.type
    while (wrapper := kind.WhichOneof("value")) in ("optional_type", "sequence_type"):
        kind = getattr(kind, wrapper).elem_type
    if kind.tensor_type.elem_type not in helper.get_all_tensor_dtypes():
        raise UnfeedableError(f"input '{value.name}' is not a tensor of a known type")
    return kind.tensor_type


def fixed_size(dim: TensorShapeProto.Dimension) -> int | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None


def read_inputs(graph: GraphProto, given: dict[str, tuple[int, ...]]) -> list[Input]:
    """The inputs to feed: those without a default, and those with a `given` shape."""
    defaults = walks.stored_names(graph)
    values = [value for value in graph.input if value.name in given or value.name not in defaults]
    demands = _Demands(graph, [value.name for value in values])
    drafts = [_draft(value, given.get(value.name), demands) for value in values]
    has_cache = any(draft.is_cache for draft in drafts)

    # A name takes its role from an ordinary input if it can: caches and masks borrow their dims from those.
    named = dict(demands.named_sizes(drafts))
    known: dict[object, int | Dim] = dict(named.items())
    inputs = {}
    for draft in sorted(drafts, key=lambda draft: (draft.is_mask, bool(_CACHE.search(draft.name)))):
        seen = Counter[Role]()
        dims = list(draft.dims)
        if draft.is_cache and isinstance(head := dims[-1], Dim):  # genai's builder declares no size for the heads
            dims[-1] = demands.size(draft, len(dims) - 1) or named.get(head.name) or head
        settled = draft._replace(dims=tuple(dims))
        for axis, dim in enumerate(dims):
            if not isinstance(dim, Dim):
                continue
            role = _guess_role(settled, axis, dim.name, has_cache)
            seen[role] += 1
            if not dim.name and (size := demands.size(draft, axis)):
                dims[axis] = size
            else:  # nameless dims in the same role move together, as those of ids and their mask must
                key = dim.name or (role, seen[role])
                dims[axis] = known.setdefault(key, Dim(dim.name or f"{draft.name}[{axis}]", role))
        inputs[draft.name] = draft._replace(dims=tuple(dims))
    return [inputs[value.name] for value in values]


def total_stride(graph: GraphProto) -> int:
    """By how much the strides along one path shrink an image, at most."""
    strides: dict[str, int] = {}
    for node in walks.nested_nodes(graph.node):
        own = max((max(it.ints, default=it.i) for it in node.attribute if it.name in _STRIDES), default=1)
        own = 1 if node.op_type in _ENLARGES else max(own, 1)
        strides |= dict.fromkeys(
            node.output, own * max((strides.get(name, 1) for name in node.input if name), default=1)
        )
    return max(strides.values(), default=1)


def _draft(value: ValueInfoProto, given: tuple[int, ...] | None, demands: "_Demands") -> Input:
    """An input as it is declared, before its dims have their roles."""
    kind = tensor_type(value)
    dims: list[int | Dim] = []
    for dim in kind.shape.dim:
        size = fixed_size(dim)
        dims.append(Dim("" if dim.dim_param == "?" else dim.dim_param, Role.LENGTH) if size is None else size)
    if not kind.HasField("shape"):
        dims = [Dim("", Role.LENGTH)] * (2 if given is None else len(given))
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
    return Input(value.name, dtype, tuple(dims), value.type.HasField("sequence_type"), demands.rows.get(value.name))


def _guess_role(draft: Input, axis: int, name: str, has_cache: bool) -> Role:
    for pattern, role in _ROLES_BY_NAME:
        if re.search(pattern, name, re.IGNORECASE):
            return role
    rank = len(draft.dims)
    is_last_dynamic = not any(isinstance(dim, Dim) for dim in draft.dims[axis + 1 :])
    if draft.is_mask and has_cache and axis == rank - 1 and not _ENCODER.search(draft.name):
        return Role.TOTAL
    if draft.is_cache:
        return Role.CACHE if axis > 0 and is_last_dynamic else Role.BATCH
    if axis == 0 and not re.search("seq|len|time", name, re.IGNORECASE):
        return Role.BATCH
    if rank < 4 or _CACHE.search(draft.name) or (draft.is_mask and has_cache):
        return Role.LENGTH
    has_channels_last = draft.dims[-1] in (1, 3, 4)
    return Role.CHANNELS if axis == 1 and not has_channels_last else Role.SPACE


class _Demands:
    """What the first weights that an input meets ask of it."""

    def __init__(self, graph: GraphProto, inputs: Collection[str]) -> None:
        self.rows: dict[str, int] = {}
        self._sizes: dict[tuple[str, int], int] = {}
        weights: dict[str, Sequence[int]] = {tensor.name: tensor.dims for tensor in graph.initializer}
        same_shape = {name: name for name in inputs}
        same_values = dict(same_shape)
        attended: dict[str, tuple[list[str], int]] = {}  # the caches and the heads behind an attention's result
        for node in walks.nested_nodes(graph.node):
            weights |= {tensor.name: tensor.dims for body in walks.subgraphs(node) for tensor in body.initializer}
            op, output = node.op_type, next(iter(node.output), "")
            first, second = [*node.input, "", ""][:2]
            numbers = {attribute.name: attribute.i for attribute in node.attribute}
            if op == "Constant" and node.attribute:
                weights[output] = node.attribute[0].t.dims
            elif op in ("Identity", "Cast", "DequantizeLinear") and first in weights:
                weights[output] = weights[first]
            elif op in ("Gather", "GatherBlockQuantized") and second in same_values and weights.get(first):
                rows = weights[first][numbers.get("axis", 0) % len(weights[first])]
                self.rows[same_values[second]] = min(rows, self.rows.get(same_values[second], rows))
            elif first in same_shape and len(weight := weights.get(second, ())) >= 2:
                if op == "Conv":
                    self._sizes[same_shape[first], 1] = weight[1] * numbers.get("group", 1)
                elif op == "MatMul":
                    self._sizes[same_shape[first], -1] = weight[-2]
                elif op == "Gemm" and not numbers.get("transA"):
                    self._sizes[same_shape[first], -1] = weight[1 if numbers.get("transB") else 0]
            if op == "GroupQueryAttention" and numbers.get("num_heads"):
                attended[output] = [same_shape[it] for it in node.input[3:5] if it in same_shape], numbers["num_heads"]
            elif first in attended and op in _KEEPS_SHAPE:
                attended[output] = attended[first]
            elif first in attended and op in ("MatMul", "MatMulNBits"):
                (caches, heads), weight = attended[first], weights.get(second, ())
                width = numbers.get("K", weight[0] if len(weight) == 2 else 0)
                self._sizes |= {(cache, -1): width // heads for cache in caches}
            if op in _KEEPS_SHAPE and first in same_shape:
                same_shape[output] = same_shape[first]
            if op in _KEEPS_VALUES and first in same_values:
                same_values[output] = same_values[first]

    def size(self, draft: Input, axis: int) -> int | None:
        """The only size that this axis can have, although it is declared dynamic."""
        return self._sizes.get((draft.name, axis)) or self._sizes.get((draft.name, axis - len(draft.dims)))

    def named_sizes(self, drafts: list[Input]) -> Iterator[tuple[str, int]]:
        for draft in drafts:
            for axis, dim in enumerate(draft.dims):
                if isinstance(dim, Dim) and dim.name and (size := self.size(draft, axis)):
                    yield dim.name, size
