"""One run from start to end: load, simplify, explain, check, save."""

from __future__ import annotations

from typing import Any

from fastsim import _core, saving
from fastsim.destination import Destination
from fastsim.errors import CheckError, ForbiddenError, ModelError, RejectedError
from fastsim.host import Host, require_runtime
from fastsim.loading import Input, Source
from fastsim.request import CheckRequest, Path, Request
from fastsim.result import Result
from fastsim.verdict import Check


class Observer:
    """Is told how a run is getting on. This one does nothing about it."""

    wants_steps = False

    def stage(self, description: str) -> None:
        pass

    def detail(self, description: str) -> None:
        pass

    def progress(self, done: int, total: int) -> None:
        pass


def run(model: Source, output: Path | None, request: Request, observer: Observer | None = None) -> Result:
    observer = observer or Observer()
    saving.ensure_compatible(request.weights, request.reuse_weights)
    if request.exact or request.check:
        require_runtime("--check" if request.check else "--exact")
    with Input(model) as source:
        job = _Job(source, request, observer)
        observer.stage("Simplifying")
        simplified = job.build(trace=observer.wants_steps)
        facts = simplified.report()
        for rule, subject in facts["trace"]:
            observer.detail(f"{rule}: {subject}")
        observer.detail(f"{facts['steps']:,} rewrites in {facts['sweeps']} sweeps; {len(source.data_files)} data files")
        result = Result(simplified, source, request, sorted(job.host.notes))
        # Before the check, which may take minutes.
        destination = None if output is None else Destination(output, source)
        if left := [group for operator in request.forbid for group in result._explanations[operator]]:
            raise _rejected(ForbiddenError("forbidden operators are left:", *(f"  {group}" for group in left)), result)
        if request.check:
            result._check, blame = job.check(simplified, request.check)
            if blame:
                raise _rejected(
                    CheckError(f"the check failed, so nothing was written: {result._check.reason}", blame), result
                )
    if destination:
        observer.stage("Saving")
        result._save(destination, request.weights, observer.progress)
    return result


def _rejected(error: RejectedError, result: Result) -> RejectedError:
    error.report = result.report
    return error


class _Job:
    def __init__(self, source: Input, request: Request, observer: Observer) -> None:
        self.source = source
        self.request = request
        self.observer = observer
        self.host = Host(source)

    def build(self, **options: Any) -> _core.Model:
        try:
            return _core.Model(self.source.contents, self.request, self.host, **options)
        except ModelError as error:
            raise ModelError(f"{self.source.name}: {error.args[0]}") from None

    def check(self, simplified: _core.Model, wanted: CheckRequest) -> tuple[Check, str | None]:
        """The verdict, and what is to blame if it is a failure."""
        from fastsim.checking import Reference, Settings

        self.observer.stage("Running the original")
        settings = Settings(**wanted._asdict(), custom_libraries=self.request.custom_libraries)
        reference = Reference(self.build(rewrite=False).encode(indexed=True), settings)
        self.observer.stage("Running the result")
        verdict = reference.compare(simplified.encode(indexed=True))
        if verdict.status != "failed":
            return verdict, None

        # The result after `good` rewrites agrees with the original, and the one after `bad` does not.
        good, bad = -1, simplified.report()["steps"]
        while bad - good > 1:
            middle = (good + bad) // 2
            self.observer.stage(f"Looking for the cause among {bad - good:,} rewrites")
            if reference.compare(self.build(stop_after=middle).encode(indexed=True)).status == "failed":
                bad = middle
            else:
                good = middle
        if steps := self.build(stop_after=bad, trace=True).report()["trace"]:
            rule, subject = steps[-1]
            blame = f"The rule {rule} causes it, at {subject}: --skip {rule} avoids it."
            if any(name == rule and rounds for name, _, rounds in _core.rules()):
                blame += " That rule rounds, and some models magnify the last bits; --exact turns off all such rules."
            return verdict, blame
        return verdict, "No rule causes it" + (": converting the opset does." if self.request.opset else ".")
