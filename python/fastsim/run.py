"""One model from start to end: simplify it, judge the result, and save it."""

from typing import TYPE_CHECKING

from fastsim import _core
from fastsim.errors import CheckError, ForbiddenError
from fastsim.files.destination import Destination
from fastsim.files.loading import GivenModel, Input
from fastsim.job import Job, Observer
from fastsim.options import Path, Request
from fastsim.result import Rejection, Result
from fastsim.runtime.host import Host, require_runtime

if TYPE_CHECKING:
    from fastsim.checking.calibration import Calibrator


def run(
    model: GivenModel, output: Path | None, request: Request, observer: Observer, *, borrows: bool = False
) -> Result:
    """A result that fails the request's tests comes back with its rejection, and is not saved."""
    request.ensure_consistent()
    needs_runtime = {"check": request.wants_check, "calibrate": request.calibrate, "exact": request.exact}
    for option in filter(needs_runtime.get, needs_runtime):
        require_runtime(request.spell(option))
    with Input(model, borrows=borrows) as source:
        job = Job(source, request, observer)
        result = _simplify(job)
        # Before the check, which may take minutes.
        destination = None if output is None else Destination(output, source)
        forbidden = dict.fromkeys([*request.forbid, *request.without])
        if left := [f"  {group}" for operator in forbidden for group in result._explanations[operator]]:
            result._rejection = Rejection(ForbiddenError, ["forbidden operators are left:", *left])
        elif request.wants_check:
            from fastsim.checking.verdict import judge

            result._check, blame = judge(job, result._model, _ObservingHost(job))
            if blame:
                failure = f"the check failed, so nothing was written: {result._check.reason}"
                result._rejection = Rejection(CheckError, [failure, blame])
    if destination and not result._rejection:
        observer.stage("Saving")
        result._write(destination, request, observer.progress)
    return result


class _ObservingHost(Host):
    def __init__(self, job: Job) -> None:
        super().__init__(job.source, job.request)
        self._job = job
        self._calibrator: Calibrator | None = None

    def observe(self, model: _core.Encoded) -> tuple[object, ...]:
        from fastsim.checking.calibration import Calibrator

        self._calibrator = self._calibrator or Calibrator(self._job)
        return self._calibrator.observe(model)

    def announce(self, stage: str) -> None:
        self._job.observer.stage(stage)


def _simplify(job: Job) -> Result:
    source, request, observer = job
    host = _ObservingHost(job)
    observer.stage("Simplifying")
    model = job.build(host, trace=observer.wants_steps)
    facts = model.report()
    for step in facts.trace:
        for line in (f"{step.rule}: {step.subject}", *step.changes()):
            observer.detail(line)
    observer.detail(f"{facts.steps:,} rewrites in {facts.sweeps} sweeps; {len(source.data_files)} data files")
    return Result(model, source, request, sorted(host.notes))
