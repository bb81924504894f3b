"""Checks the result of a job, and finds the rewrite that is to blame for a failure."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING

from fastsim import _core
from fastsim.checking.interface import Settings
from fastsim.checking.reference import Reference
from fastsim.files.saving import wants_data_file
from fastsim.report import Check

if TYPE_CHECKING:
    from fastsim.run import Job


def judge(job: Job, result: _core.Model) -> tuple[Check, str | None]:
    """The verdict, and what is to blame if it is a failure."""
    request = job.request
    settings = Settings(
        inputs=request.check_inputs,
        shapes=request.check_shapes,
        rtol=request.check_rtol,
        atol=request.check_atol,
        runs=request.check_runs,
        may_be_empty=not request.nonempty_dims,
        custom_libraries=request.custom_libraries,
        measures_drift=request.is_lossy,
    )
    job.observer.stage("Running the original")
    reference = Reference(job.build(rewrite=False).encode(indexed=True), settings)
    job.observer.stage("Running the result")
    is_external = wants_data_file(result, job.source, request.weights)
    if not request.is_lossy:
        return _judge_lossless(job, reference, result, is_external)
    lossless = job.lossless()
    verdict, blame = _judge_lossless(lossless, reference, lossless.build(), is_external)
    if verdict.status != "passed":
        return verdict, blame
    job.observer.stage("Measuring the drift")
    verdict = reference.measure(result.encode(indexed=True), verdict, is_external=is_external)
    if verdict.status != "failed":
        return verdict, None
    remedy = f": {request.spell('keep_layers')} spares single layers" if request.dtype or request.quantize else ""
    return verdict, f"The lossless steps pass, so the narrower types cause it{remedy}."


def _judge_lossless(job: Job, reference: Reference, result: _core.Model, is_external: bool) -> tuple[Check, str | None]:
    encoded = result.encode(indexed=True)
    verdict = reference.compare(encoded, is_external=is_external)
    if verdict.status != "failed":
        return verdict, None
    if is_external and not verdict.differences and reference.compare(encoded).status == "passed":
        return verdict, f"The data file causes it: {job.request.spell('weights', ['inline'])} avoids it."
    return verdict, _blame(job, reference, result.report()["steps"])


def _blame(job: Job, reference: Reference, steps: int) -> str:
    def fails(count: int) -> bool:
        job.observer.stage(f"Looking for the cause: trying the first {count:,} of {steps:,} rewrites")
        return reference.compare(job.build(stop_after=count).encode(indexed=True)).status == "failed"

    spell = job.request.spell
    trace = job.build(stop_after=bisect_left(range(steps), True, key=fails), trace=True).report()["trace"]
    if not trace:
        return "No rule causes it" + (": converting the opset does." if job.request.opset else ".")
    rule, subject = trace[-1]
    blame = f"The rule {rule} causes it, at {subject}: {spell('skip', [rule])} avoids it."
    if any(name == rule and accuracy == "rounds" for name, _, accuracy in _core.rules()):
        blame += f" That rule rounds, and some models magnify the last bits; {spell('exact')} turns off all such rules."
    return blame
