"""The public functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fastsim import _core
from fastsim import request as read
from fastsim.loading import Source
from fastsim.request import CheckRequest, InitializerInputs, Path, Request, Shape, Weights
from fastsim.result import Result
from fastsim.run import run


def simplify(
    model: Source,
    output: Path | None = None,
    *,
    input_shapes: Mapping[str, Shape] | Shape | None = None,
    dims: Mapping[str, int] | None = None,
    distinct_dims: bool = False,
    nonempty_dims: bool = False,
    outputs: str | Iterable[str] | None = None,
    initializer_inputs: InitializerInputs = "auto",
    exact: bool = False,
    opset: int | None = None,
    skip: str | Iterable[str] | None = None,
    keep: str | Iterable[str] | None = None,
    max_growth: int | str | None = None,
    explain: str | Iterable[str] | None = None,
    forbid: str | Iterable[str] | None = None,
    weights: Weights = "auto",
    reuse_weights: bool = False,
    check: bool = False,
    check_inputs: Path | Mapping[str, Any] | None = None,
    check_rtol: float | None = None,
    check_atol: float | None = None,
) -> Result:
    """Simplify an ONNX model, and save it if `output` is given. The input is never changed, unless it is `output`.

    Args:
        model: A path, the bytes of a model file, or an `onnx.ModelProto`.
        output: Where to write the result.
        input_shapes: Shapes by input name, or the shape of the only input. An entry is a size, a dim name, or None
            to leave that dim as it is.
        dims: Sizes by dim name, bound across all inputs.
        distinct_dims: Do not assume that dims of one name are equal.
        nonempty_dims: Assume that no dim of an input is 0.
        outputs: Cut the model at these tensors.
        initializer_inputs: Whether initializers that are also inputs are "constants", or defaults to "keep". "auto"
            takes them for constants only if every initializer is an input.
        exact: Turn off the rules that round.
        opset: Raise the opset to this first.
        skip: Rules to turn off.
        keep: Operators to leave unfolded and unfused.
        max_growth: How much folding may add: bytes, or text such as "64MB" or "10%".
        explain: Operators for which the report says why they stay.
        forbid: Operators that must not stay.
        weights: "inline", "external", or "auto" to keep the input's layout.
        reuse_weights: Write only a new graph, which points at the input's data files.
        check: Run the original and the result in onnxruntime, and compare. The next three imply it.
        check_inputs: Arrays by input name, or the path of an `.npz` file.
        check_rtol: The relative tolerance.
        check_atol: The absolute tolerance.

    Raises:
        FastsimError: Or one of its subclasses. Nothing has been written then.
    """
    checking = CheckRequest(inputs=check_inputs, rtol=check_rtol, atol=check_atol)
    is_checked = check or any(setting is not None for setting in (check_inputs, check_rtol, check_atol))
    request = Request(
        input_shapes=read.input_shapes(input_shapes),
        dims=read.dims((dims or {}).items()),
        distinct_dims=bool(distinct_dims),
        nonempty_dims=bool(nonempty_dims),
        outputs=read.names(outputs),
        initializer_inputs=read.one_of("initializer_inputs", initializer_inputs, read.INITIALIZER_INPUTS),
        exact=bool(exact),
        opset=None if opset is None else read.integer(opset, "the opset"),
        skip=read.words(skip),
        keep=read.words(keep),
        max_growth=read.growth(max_growth),
        explain=read.words(explain),
        forbid=read.words(forbid),
        weights=read.one_of("weights", weights, read.WEIGHTS),
        reuse_weights=bool(reuse_weights),
        check=checking if is_checked else None,
    )
    return run(model, output, request)


class Rule(NamedTuple):
    name: str
    description: str
    rounds: bool
    """Whether its result is equal in real arithmetic only. `exact` turns such rules off."""


def rules() -> list[Rule]:
    """Every rule that `skip` can name."""
    return [Rule(*rule) for rule in _core.rules()]
