"""Checks the result of a job, and finds the rewrite or the layer that is to blame for a failure."""

import re
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onnx import ModelProto

from fastsim import _core
from fastsim.checking import drift, overflow
from fastsim.checking.reference import Reference
from fastsim.checking.session import LoadError, RunError
from fastsim.files import walks
from fastsim.files.saving import wants_data_file
from fastsim.job import Job
from fastsim.report import Check
from fastsim.runtime.host import Host

_UNREGISTERED = re.compile(r":(\w+)\(-?\d+\) is not a registered|No Op registered for (\w+)")
_MOST_LAYERS = 8
"""How many layers are spared one after the other, at a run each, in search of a finite result."""


def judge(job: Job, result: _core.Model, host: Host) -> tuple[Check, str | None]:
    """The verdict, and what is to blame if it is a failure. `host` is one that can build `result` again.

    A user's rule whose operator onnxruntime lacks is not to blame, and must not hide a rule that is.
    """
    job.observer.stage("Running the original")
    case = _Case(job, host, Reference(job.build(rewrite=False).encode(indexed=True), job.request), result)
    verdict, blame = case.examine()
    unrunnable: list[str] = []
    while rules := _writers_of_missing_operator(case.result, verdict):
        unrunnable += rules
        without = job._replace(request=job.request.replace(skip=(*job.request.skip, *unrunnable)))
        case = case._replace(job=without, result=without.build(host))
        verdict, blame = case.examine()
    if verdict.status == "failed":
        return verdict, blame()
    if unrunnable:
        rest = verdict.reason or "all else passes the check"
        return Check("unchecked", f"onnxruntime lacks an operator that the rule {unrunnable[0]} writes; {rest}"), None
    return verdict, None


def _writers_of_missing_operator(result: _core.Model, verdict: Check) -> list[str]:
    if verdict.status != "failed" or not (missing := _UNREGISTERED.search(verdict.reason)):
        return []
    built_in = {rule.name for rule in _core.rules()}
    steps = (step for step in result.report().examples if step.rule not in built_in)
    return [step.rule for step in steps if any(node.operator in missing.groups() for node in step.added)]


class _Case(NamedTuple):
    """A result that is to be judged."""

    job: Job
    host: Host
    reference: Reference
    result: _core.Model

    def examine(self) -> tuple[Check, Callable[[], str]]:
        """The verdict, and the search for what to blame, which takes many more runs."""
        job, reference, encoded = self.job, self.reference, self.result.encode(indexed=True)
        job.observer.stage("Running the result")
        if not job.request.is_lossy:
            verdict = reference.compare(encoded, is_external=self.is_external)
            return verdict, partial(self._blame_rewrite, self.result, verdict)
        lossless = job.lossless().build()
        verdict = reference.compare(lossless.encode(indexed=True), is_external=self.is_external, as_users=False)
        if verdict.status != "passed":
            return verdict, partial(self._blame_rewrite, lossless, verdict)
        job.observer.stage("Measuring the drift")
        verdict = reference.measure(encoded, verdict, is_external=self.is_external)
        return verdict, partial(self._blame_types, lossless, verdict)

    @property
    def is_external(self) -> bool:
        return wants_data_file(self.result, self.job.source, self.job.request.weights)

    def _blame_rewrite(self, lossless: _core.Model, verdict: Check) -> str:
        job, spell, steps = self.job.lossless(), self.job.request.spell, lossless.report().steps

        def fails(model: _core.Model) -> bool:
            encoded = model.encode(indexed=True)
            return self.reference.compare(encoded, as_users=verdict.default_session).status == "failed"

        def fails_after(count: int) -> bool:
            job.observer.stage(f"Looking for the cause: trying the first {count:,} of {steps:,} rewrites")
            return fails(job.build(stop_after=count))

        if self.is_external and (verdict.default_session or not verdict.differences) and not fails(lossless):
            return f"The data file causes it: {spell('weights', ['inline'])} avoids it."
        trace = job.build(stop_after=bisect_left(range(steps), True, key=fails_after), trace=True).report().trace
        if not trace:
            return "No rule causes it."
        rule, subject = trace[-1].rule, trace[-1].subject
        if rule == "convert-opset":  # which `exact` leaves on, and which cannot be skipped under `opset`
            return f"The rule {rule} causes it, at {subject}. It rounds where it writes an operator out."
        remedy = f"at {subject}: {spell('skip', [rule])} avoids it."
        if verdict.default_session:
            return f"The result is right with onnxruntime's optimiser off. The rule {rule} misleads that, {remedy}"
        blame = f"The rule {rule} causes it, {remedy}"
        if any(it.name == rule and it.accuracy == "rounds" for it in _core.rules()):
            blame += (
                f" That rule rounds, and some models magnify the last bits; {spell('exact')} turns off all such rules."
            )
        return blame

    def _blame_types(self, lossless: _core.Model, verdict: Check) -> str:
        request = self.job.request
        if verdict.default_session:
            wide = self.reference.compare(lossless.encode(indexed=True), is_external=self.is_external)
            if wide.status == "failed":
                return self._blame_rewrite(lossless, wide)
        elif drift.NOT_FINITE in verdict.reason:
            with suppress(LoadError, RunError, OSError):  # the probes' trouble does not change the verdict
                if origin := self._origin(self.result):
                    return self._blame_layer(lossless, origin)
        remedy = f": {request.spell('keep_layers')} spares single layers" if request.dtype or request.quantize else ""
        return f"The lossless steps pass, so the narrower types cause it{remedy}."

    def _blame_layer(self, lossless: _core.Model, origin: overflow.Origin) -> str:
        request = self.job.request
        known = _layer_names(lossless)
        start = f"The narrower types cause it, and it starts at {origin.start}"
        spared: list[str] = []
        left: overflow.Origin | None = origin
        while left and (request.dtype or request.quantize) and len(spared) < _MOST_LAYERS:
            if not (name := _next_to_spare(left, known, {*request.keep_layers, *spared})):
                break
            spared.append(name)
            left = self._origin(self.job.build(self.host, keep_layers=(*request.keep_layers, *spared)))
        if not spared:
            return f"{start}."
        if left:
            return f"{start}: {request.spell('keep_layers', spared[:1])} spares that, but is not enough."
        return f"{start}: {request.spell('keep_layers', [*request.keep_layers, *spared])} avoids it."

    def _origin(self, model: _core.Model) -> overflow.Origin | None:
        self.job.observer.stage("Looking for the first NaN or infinity")
        return overflow.find_origin(
            model.encode(indexed=True), self.reference.trials, self.job.request.custom_libraries
        )


def _layer_names(lossless: _core.Model) -> set[str]:
    """What `keep_layers` can name. It knows nothing of the nodes that the lossy steps add."""
    model = ModelProto.FromString(lossless.encode(indexed=True).skeleton())
    return {name for node in walks.model_nodes(model) for name in (node.name, *node.output)}


def _next_to_spare(origin: overflow.Origin, known: set[str], spared: set[str]) -> str | None:
    """The node where it starts, or the reader of a Cast. If that is spared already, its operand has lost too much."""
    named = [site for site in origin.path if known.intersection(site.names)]
    sites = [site for site in named if site.operator != "Cast"][:1] or named[:1]
    names = (next((name for name in site.names if name in known), None) for site in (*sites, *origin.upstream))
    return next((name for name in names if name and name not in spared), None)
