"""One request for several models. A name of a dim, an input or a plugin operator need occur in only one of them."""

from collections.abc import Mapping
from typing import NamedTuple

from fastsim.errors import OptionError
from fastsim.files.loading import Input
from fastsim.job import Job, Observer
from fastsim.options import Request

_NAMING_OPERATORS = ("keep", "explain", "forbid", "without")


class _Names(NamedTuple):
    dims: set[str]
    inputs: set[str]
    plugins: set[str]


def requests_for(paths: Mapping[str, str], request: Request) -> dict[str, Request]:
    if not any(getattr(request, option) for option in ("dims", "input_shapes", "input_values", *_NAMING_OPERATORS)):
        return dict.fromkeys(paths, request)
    names = {model: _read_names(path, request) for model, path in paths.items()}
    anywhere = _Names(*(set().union(*sets) for sets in zip(*names.values(), strict=True)))
    by_input = [*request.input_shapes, *request.input_values]
    for pins, known, kind in ((request.dims, anywhere.dims, "dim"), (by_input, anywhere.inputs, "input")):
        for name in (name for name, _ in pins if name and name not in known):
            raise OptionError(f"no model has the {kind} {name!r}; their {kind}s are: {', '.join(sorted(known))}")
    return {model: _narrowed(request, own, anywhere.plugins - own.plugins) for model, own in names.items()}


def _narrowed(request: Request, own: _Names, foreign: set[str]) -> Request:
    return request.replace(
        dims=[(name, size) for name, size in request.dims if name in own.dims],
        input_shapes=[(name, shape) for name, shape in request.input_shapes if not name or name in own.inputs],
        input_values=[(name, value) for name, value in request.input_values if name in own.inputs],
        **{option: [op for op in getattr(request, option) if op not in foreign] for option in _NAMING_OPERATORS},
    )


def _read_names(path: str, request: Request) -> _Names:
    import onnx

    with Input(path) as source:
        model = Job(source, Request(), Observer()).build(rewrite=False)
    inputs = onnx.ModelProto.FromString(model.encode(indexed=True).skeleton()).graph.input
    dims = {str(dim.dim_param) for value in inputs for dim in value.type.tensor_type.shape.dim} - {"", "?"}
    operators = {operator.rpartition(".")[2] for operator in model.report().before}
    plugins = {operator for operator in operators if not onnx.defs.has(operator)}
    return _Names(dims.union(*map(_summands, dims)), {*request.inputs, *(str(value.name) for value in inputs)}, plugins)


def _summands(dim: str) -> list[str]:
    """The names through which the core pins a dim such as `past + new`."""
    terms = [term.strip() for term in dim.split("+")]
    return [] if any(not term or term.isdigit() for term in terms) else terms
