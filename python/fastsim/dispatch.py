"""What the command and `simplify` both do: run on a model or on a folder, and write the page."""

from __future__ import annotations

import os

from fastsim.errors import RejectedError, SaveError
from fastsim.files import reports
from fastsim.files.loading import GivenModel
from fastsim.options import Path, Request
from fastsim.result import Result
from fastsim.run import Observer, run


def carry_out(model: GivenModel, output: Path | None, request: Request, observer: Observer | None = None) -> Result:
    if request.html is not None:
        reports.ensure_harmless(request.spell("html"), request.html, reports.PAGE, model, output)
    try:
        result = _run(model, output, request, observer or Observer())
    except RejectedError as error:
        try:
            # Off the error, which would otherwise keep the model's files open, and could not be pickled.
            _write_page(vars(error).pop("_result"), model, output, request, error)
        except SaveError as failure:
            error.args = (*error.args, *failure.args)
        raise
    _write_page(result, model, output, request)
    return result


def _run(model: GivenModel, output: Path | None, request: Request, observer: Observer) -> Result:
    if isinstance(model, str | os.PathLike) and os.path.isdir(folder := os.path.expanduser(os.fsdecode(model))):
        from fastsim.folders import run_folder

        return run_folder(folder, output, request, observer)
    return run(model, output, request, observer)


def _write_page(
    result: Result, model: GivenModel, output: Path | None, request: Request, rejection: RejectedError | None = None
) -> None:
    if request.html is not None:
        from fastsim.page.document import render

        reports.write(
            request.spell("html"), request.html, reports.PAGE, model, output, render(result, request, rejection)
        )
