"""Checks the result of a job, and finds the rewrite that is to blame for a failure."""

import re
from bisect import bisect_left

from fastsim import _core
from fastsim.checking.reference import Reference
from fastsim.files.saving import wants_data_file
from fastsim.job import Job
from fastsim.report import Check

_UNREGISTERED = re.compile(r":(\w+)\(-?\d+\) is not a registered|No Op registered for (\w+)")


def judge(job: Job, result: _core.Model) -> tuple[Check, str | None]:
    """The verdict, and what is to blame if it is a failure.

    A user's rule whose operator onnxruntime lacks is not to blame, and must not hide a rule that is.
    """
    verdict, blame = _judge_whole(job, result)
    if not (rules := _writers_of_missing_operator(result, verdict)):
        return verdict, blame
    without = job._replace(request=job.request.replace(skip=(*job.request.skip, *rules)))
    verdict, blame = judge(without, without.build())
    if verdict.status == "failed":
        return verdict, blame
    rest = verdict.reason or "all else passes the check"
    return Check("unchecked", f"onnxruntime lacks an operator that the rule {rules[0]} writes; {rest}"), None


def _writers_of_missing_operator(result: _core.Model, verdict: Check) -> list[str]:
    if verdict.status != "failed" or not (missing := _UNREGISTERED.search(verdict.reason)):
        return []
    built_in = {rule.name for rule in _core.rules()}
    steps = (step for step in result.report().examples if step.rule not in built_in)
    return [step.rule for step in steps if any(node.operator in missing.groups() for node in step.added)]


def _judge_whole(job: Job, result: _core.Model) -> tuple[Check, str | None]:
    request = job.request
    job.observer.stage("Running the original")
    reference = Reference(job.build(rewrite=False).encode(indexed=True), request)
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
    return verdict, _blame(job, reference, result.report().steps)


def _blame(job: Job, reference: Reference, steps: int) -> str:
    def fails(count: int) -> bool:
        job.observer.stage(f"Looking for the cause: trying the first {count:,} of {steps:,} rewrites")
        return reference.compare(job.build(stop_after=count).encode(indexed=True)).status == "failed"

    spell = job.request.spell
    trace = job.build(stop_after=bisect_left(range(steps), True, key=fails), trace=True).report().trace
    if not trace:
        return "No rule causes it" + (": converting the opset does." if job.request.opset else ".")
    rule, subject = trace[-1].rule, trace[-1].subject
    blame = f"The rule {rule} causes it, at {subject}: {spell('skip', [rule])} avoids it."
    if any(it.name == rule and it.accuracy == "rounds" for it in _core.rules()):
        blame += f" That rule rounds, and some models magnify the last bits; {spell('exact')} turns off all such rules."
    return blame
