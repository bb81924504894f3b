"""A simplified model that has not been written anywhere yet."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from fastsim import _core
from fastsim.errors import OptionError, RejectedError
from fastsim.files import saving
from fastsim.files.destination import Destination
from fastsim.files.loading import Input
from fastsim.options import Path, Request, Weights
from fastsim.report import Check, Example, Explanation, Report, Summary

if TYPE_CHECKING:
    import onnx


class Rejection(NamedTuple):
    """Why a result is not written. It becomes an error once the reports are."""

    kind: type[RejectedError]
    lines: list[str]

    def error(self, report: Report) -> RejectedError:
        error = self.kind(*self.lines)
        error.report = report
        return error


class Result:
    """What `simplify` returns. It refers to the input's weights, and keeps those files open for as long as it lives."""

    def __init__(self, model: _core.Model, source: Input, request: Request, notes: list[str]) -> None:
        self._model = model
        self._source = source
        self._request = request
        self._notes = notes
        asked = (*request.explain, *request.forbid, *request.without)
        self._explanations = {operator: self._explain(operator) for operator in asked}
        self._rejection: Rejection | None = None
        self._check: Check | None = None
        self._saved: saving.Saved | None = None

    def save(self, path: Path, *, weights: Weights | None = None) -> None:
        """Write the model. `weights` is "auto", "inline" or "external"; by default, what `simplify` was given."""
        request = self._request.read({"weights": weights})
        request.ensure_consistent()
        self._write(Destination(path, self._source), request, lambda *_: None)

    def _write(self, destination: Destination, request: Request, progress: saving.Progress) -> None:
        with saving.Transaction() as transaction:
            transaction.stage(self._model, destination, request, progress)
            (self._saved,) = transaction.commit()

    def to_proto(self) -> "onnx.ModelProto":
        """A new `ModelProto`, with all its weights loaded."""
        from fastsim.files.protos import Unfilled

        proto = Unfilled(self._model).fill()
        self._model.ensure_unchanged()
        return proto

    def _into_proto(self) -> "onnx.ModelProto":
        """The last use of a result, so that each weight that was fetched from a `ModelProto` is freed as it goes."""
        from fastsim.files.protos import Unfilled

        if not self._source.loans:
            return self.to_proto()
        unfilled = Unfilled(self._model)
        del self._model
        return unfilled.fill()

    @property
    def report(self) -> Report:
        """What was done, the last save included."""
        facts = self._model.report()
        saved = self._saved or saving.Saved((), self._model.encode().model_bytes, ())
        return Report(
            before=Summary(facts.before, self._model.input_bytes),
            after=Summary(facts.after, saved.size),
            rules=dict(facts.rules),
            explanations=dict(self._explanations),
            check=self._check,
            notes=(*facts.notes, *self._notes, *saved.notes),
            warnings=tuple(facts.warnings),
            files=saved.files,
        )

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from fastsim.page import notebook

        return notebook.render(self.report)

    def _explain(self, operator: str) -> tuple[Explanation, ...]:
        return tuple(Explanation(it.operator, it.nodes, it.reason, it.example) for it in self._model.explain(operator))

    # What only the page asks for.

    @property
    def _name(self) -> str:
        return os.path.basename(self._source.path or "The model")

    def _examples(self) -> list[Example]:
        return [Example(step, step.subject) for step in self._model.report().examples]

    def _remainder(self) -> list[Explanation]:
        """Why each node of the result is still there."""
        groups: list[Explanation] = []
        for name in dict.fromkeys(operator.rpartition(".")[2] for operator in self._model.report().after):
            with suppress(OptionError):  # A new operator with a dot in its name is not found by the last part of it.
                groups += self._explain(name)
        return groups
