"""A run has three steps: simplify a model, stage its files, and commit all that is staged."""

from __future__ import annotations

from typing import Any

from fastsim import _core
from fastsim.errors import CheckError, ForbiddenError, ModelError, RejectedError
from fastsim.files.destination import Destination
from fastsim.files.loading import GivenModel, Input
from fastsim.files.saving import Transaction
from fastsim.options import Path, Request
from fastsim.result import Result
from fastsim.runtime.host import Host, require_runtime
from fastsim.steps import Step


class Observer:
    """Is told how a run is getting on. This one does nothing about it."""

    wants_steps = False

    def stage(self, description: str) -> None:
        pass

    def detail(self, description: str) -> None:
        pass

    def progress(self, done: int, total: int) -> None:
        pass


def run(model: GivenModel, output: Path | None, request: Request, observer: Observer | None = None) -> Result:
    observer = observer or Observer()
    result, destination = simplify(model, output, request, observer)
    if destination:
        with Transaction() as transaction:
            stage(result, destination, transaction, observer)
            commit([result], transaction)
    return result


def simplify(
    model: GivenModel, output: Path | None, request: Request, observer: Observer
) -> tuple[Result, Destination | None]:
    """A result that passes the request's tests, and the place for it. Nothing is written."""
    request.ensure_consistent()
    for option, is_wanted in (
        ("check", request.wants_check),
        ("calibrate", request.calibrate),
        ("exact", request.exact),
    ):
        if is_wanted:
            require_runtime(request.spell(option))
    with Input(model) as source:
        job = Job(source, request, observer)
        result = job.simplify()
        # Before the check, which may take minutes.
        destination = None if output is None else Destination(output, source)
        if left := [group for operator in request.forbid for group in result._explanations[operator]]:
            raise _rejected(ForbiddenError("forbidden operators are left:", *(f"  {group}" for group in left)), result)
        if request.wants_check:
            from fastsim.checking.plugins import judge_around_plugins

            result._check, blame = judge_around_plugins(job, result._model)
            if blame:
                failure = f"the check failed, so nothing was written: {result._check.reason}"
                raise _rejected(CheckError(failure, blame), result)
    return result, destination


def stage(result: Result, destination: Destination, transaction: Transaction, observer: Observer) -> None:
    """Write a result under temporary names."""
    observer.stage("Saving")
    transaction.stage(result._model, destination, result._request, observer.progress)


def commit(results: list[Result], transaction: Transaction) -> None:
    """Put results in place. They are in the order in which they were staged."""
    for result, saved in zip(results, transaction.commit(), strict=True):
        result._saved = saved


def _rejected(error: RejectedError, result: Result) -> RejectedError:
    error.report, error._result = result.report, result
    return error


class Job:
    """An open model and what is asked of it. The check builds it several times over."""

    def __init__(self, source: Input, request: Request, observer: Observer) -> None:
        self.source = source
        self.request = request
        self.observer = observer
        self.host = Host(source, request)

    def build(self, *, rewrite: bool = True, **changes: Any) -> _core.Model:
        """`changes` are made to the request, for this once."""
        try:
            return _core.Model(self.source.contents, self.request.replace(**changes), self.host, rewrite=rewrite)
        except ModelError as error:
            raise ModelError(f"{self.source.name}: {error.args[0]}") from None

    def lossless(self) -> Job:
        return Job(self.source, self.request.lossless(), self.observer)

    def simplify(self) -> Result:
        self.observer.stage("Simplifying")
        model = self.build(trace=self.observer.wants_steps)
        # Only now, since options that do not fit the model should not have to wait for it.
        if self.request.calibrate:
            from fastsim.checking.calibration import mean_squares

            self.observer.stage("Calibrating")
            model = self.build(trace=self.observer.wants_steps, mean_squares=mean_squares(self))
        facts, data_files = model.report(), len(self.source.data_files)
        for step in map(Step.read, facts["trace_effects"]):
            for line in step.lines():
                self.observer.detail(line)
        self.observer.detail(f"{facts['steps']:,} rewrites in {facts['sweeps']} sweeps; {data_files} data files")
        return Result(model, self.source, self.request, sorted(self.host.notes))
