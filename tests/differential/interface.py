"""What a simplified model declares, held against the original and against the values that really flow."""

from onnx.helper import tensor_dtype_to_np_dtype

from .graphs import callers_inputs


def interface_change(original, result):
    """How the inputs or outputs have changed, in a few words, or None."""
    before, after = callers_inputs(original), result.input
    if list(after) not in (before, list(original.input)):
        return "the inputs have changed"
    if [info.name for info in original.output] != [info.name for info in result.output]:
        return "the names of the outputs have changed"
    for old, new in zip(original.output, result.output, strict=True):
        old, new = old.type.tensor_type, new.type.tensor_type
        if old.elem_type != new.elem_type or len(old.shape.dim) != len(new.shape.dim):
            return "the type of an output has changed"
        for was, now in zip(old.shape.dim, new.shape.dim, strict=True):
            # A dim may become the size that it always has, and one that was unknown may get a name.
            # A stale size may give way.
            if was != now and not now.HasField("dim_value") and was.dim_param:
                return "a declared dim of an output has changed"
    return None


class Claims:
    """The types and shapes that a graph states for its values, but for what it has only taken over from `original`."""

    def __init__(self, graph, original):
        self.claims, inherited = [], {info.name: info.type.tensor_type.shape.dim for info in original.output}
        used = {dim.dim_param for info in graph.value_info for dim in info.type.tensor_type.shape.dim}
        for info in (*graph.input, *graph.value_info, *graph.output):
            declared = info.type
            while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
                declared = getattr(declared, kind).elem_type
            tensor = declared.tensor_type
            dtype = tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
            dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim]
            if info in graph.input:
                dims = [dim if dim in used else "" for dim in dims]
            for axis, was in enumerate(inherited.get(info.name, ())):
                dims[axis] = "" if was == tensor.shape.dim[axis] else dims[axis]
            dims = None if info.name in inherited and not any(dim != "" for dim in dims) else dims
            self.claims.append(
                (info.name, dtype, dims if tensor.HasField("shape") and (dims or info in graph.value_info) else None)
            )

    def first_false(self, values):
        """The name of the first value that belies its declaration, and how it does, or None."""
        named = {}
        for name, dtype, dims in self.claims:
            value = values.get(name)
            for array in value if isinstance(value, list) else [] if value is None else [value]:
                if dtype is not None and array.dtype != dtype:
                    return name, f"is declared {dtype} and is {array.dtype}"
                if dims is not None and not _fits(dims, array.shape, named):
                    return name, f"is declared {dims} and is {list(array.shape)}, with {named}"
        return None


def _fits(dims, shape, named):
    return len(dims) == len(shape) and all(
        dim in ("", "?", -1) or size == (named.setdefault(dim, size) if isinstance(dim, str) else dim)
        for dim, size in zip(dims, shape, strict=True)
    )
