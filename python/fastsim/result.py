"""A simplified model that has not been written anywhere yet."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from fastsim import _core
from fastsim.errors import OptionError
from fastsim.files import saving
from fastsim.files.destination import Destination
from fastsim.files.loading import Input
from fastsim.options import Path, Request, Weights
from fastsim.report import Check, Explanation, Report, Summary
from fastsim.steps import Step

if TYPE_CHECKING:
    import onnx


class Result:
    """What `simplify` returns. It refers to the input's weights, and keeps those files open for as long as it lives."""

    def __init__(self, model: _core.Model, source: Input, request: Request, notes: list[str]) -> None:
        self._model = model
        self._source = source
        self._request = request
        self._notes = notes
        self._explanations = {
            operator: tuple(Explanation(*group) for group in model.explain(operator))
            for operator in (*request.explain, *request.forbid)
        }
        self._check: Check | None = None
        self._saved: saving.Saved | None = None

    def save(self, path: Path, *, weights: Weights | None = None) -> None:
        """Write the model. `weights` is "auto", "inline" or "external"; by default, what `simplify` was given."""
        request = self._request.read({"weights": weights})
        request.ensure_consistent()
        with saving.Transaction() as transaction:
            transaction.stage(self._model, Destination(path, self._source), request, lambda *_: None)
            (self._saved,) = transaction.commit()

    def to_proto(self) -> onnx.ModelProto:
        """A new `ModelProto`, with all its weights loaded."""
        from fastsim.files.protos import to_proto

        proto = to_proto(self._model)
        self._model.ensure_unchanged()
        return proto

    @property
    def report(self) -> Report:
        """What was done, the last save included."""
        facts = self._model.report()
        saved = self._saved or saving.Saved((), self._model.encode().model_bytes, ())
        return Report(
            before=Summary(facts["before"], self._model.input_bytes),
            after=Summary(facts["after"], saved.size),
            rules=dict(facts["rules"]),
            explanations=dict(self._explanations),
            check=self._check,
            notes=(*facts["notes"], *self._notes, *saved.notes),
            warnings=tuple(facts["warnings"]),
            files=saved.files,
        )

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from fastsim.page import notebook

        return notebook.render(self.report)

    # What only the page asks for.

    @property
    def _name(self) -> str:
        return os.path.basename(self._source.path or "The model")

    def _examples(self) -> list[Step]:
        """The first step of each rule that fired."""
        return [Step.read(step) for step in self._model.report()["examples"]]

    def _remainder(self) -> list[Explanation]:
        """Why each node of the result is still there."""
        names = dict.fromkeys(operator.rpartition(".")[2] for operator in self._model.report()["after"])
        return [Explanation(*group) for name in names for group in self._explain(name)]

    def _explain(self, operator: str) -> list[tuple[str, int, str, str]]:
        try:
            return self._model.explain(operator)
        except OptionError:  # A new operator with a dot in its name is not found by the last part of it.
            return []
