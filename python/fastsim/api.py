"""The public functions, and the run that they share with the command."""

import os
from typing import TYPE_CHECKING, NamedTuple

from fastsim import _core
from fastsim.errors import SaveError
from fastsim.files import reports
from fastsim.files.loading import GivenModel
from fastsim.job import Observer
from fastsim.options import OPTIONS, Options, Path, Request
from fastsim.result import Result
from fastsim.run import run

if TYPE_CHECKING:
    from typing_extensions import Unpack


def simplify(model: GivenModel, output: Path | None = None, **options: "Unpack[Options]") -> Result:
    """Simplify an ONNX model, and save it if `output` is given. The input is never changed, unless it is `output`.

    Raises:
        FastsimError: Or one of its subclasses. Nothing has been written then.

    Args:
        model: A path, the bytes of a model file, an `onnx.ModelProto`, or a folder of models.
        output: Where to write the result: a file, or for a folder another folder.
    """
    for name in sorted(options.keys() - OPTIONS.keys()):
        raise TypeError(f"simplify() got an unexpected keyword argument {name!r}")
    result = carry_out(model, output, Request().read(options), Observer())
    if result._rejection:
        raise result._rejection.error(result.report)
    return result


def carry_out(model: GivenModel, output: Path | None, request: Request, observer: Observer) -> Result:
    """What the command and `simplify` both do: run on a model or on a folder, and write the page."""
    page = None if request.html is None else reports.Page(request.spell("html"), request.html, model, output)
    if isinstance(model, str | os.PathLike) and os.path.isdir(folder := os.path.expanduser(os.fsdecode(model))):
        from fastsim.folders import run_folder

        result: Result = run_folder(folder, output, request, observer)
    else:
        result = run(model, output, request, observer)
    if page:
        from fastsim.page.document import render

        faults = result._rejection.lines if result._rejection else []
        try:
            page.write(render(result._name, request, result.report, result._examples(), result._remainder(), faults))
        except SaveError as failure:
            if not faults:
                raise
            faults += failure.args
    return result


def _describe_keywords() -> None:
    """Editors find the keywords in `Options`. This shows them to `help` and `inspect`, without importing either."""
    keywords = ", ".join(f"{name}={option.keyword_default!r}" for name, option in OPTIONS.items())
    vars(simplify)["__text_signature__"] = f"(model, output=None, *, {keywords})"
    lines = (simplify.__doc__ or "output:").rstrip().splitlines()
    indent = lines[-1].partition("output:")[0]
    for name, option in OPTIONS.items():
        example = f", as in {option.as_keyword(name, [option.example])}" if option.example else ""
        lines.append(f"{indent}{name}: {option.help[0].upper()}{option.help[1:]}{example}.")
    simplify.__doc__ = "\n".join(lines)


_describe_keywords()


class Rule(NamedTuple):
    name: str
    description: str
    rounds: bool
    """Whether it can change a result: by rounding, or as a lossy rule does. `exact` leaves on only `convert-opset`."""


def rules() -> list[Rule]:
    """Every rule that `skip` can name."""
    return [Rule(rule.name, rule.description, rule.accuracy != "exact") for rule in _core.rules()]
