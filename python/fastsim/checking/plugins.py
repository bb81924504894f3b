"""Checks a result in which the user's own rules have written operators that onnxruntime may lack."""

from __future__ import annotations

import copy
import re
from typing import TYPE_CHECKING

from fastsim import _core
from fastsim.checking.verdict import judge
from fastsim.report import Check
from fastsim.steps import Step

if TYPE_CHECKING:
    from fastsim.run import Job

_UNREGISTERED = re.compile(r":(\w+)\(-?\d+\) is not a registered|No Op registered for (\w+)")


def judge_around_plugins(job: Job, result: _core.Model) -> tuple[Check, str | None]:
    """As `judge`. A rule whose operator cannot be run is not to blame, and must not hide a rule that is."""
    verdict, blame = judge(job, result)
    if not (rules := _writers_of_missing_operator(result, verdict)):
        return verdict, blame
    without = copy.copy(job)
    without.request = job.request.replace(skip=(*job.request.skip, *rules))
    verdict, blame = judge_around_plugins(without, without.build())
    if verdict.status == "failed":
        return verdict, blame
    rest = verdict.reason or "all else passes the check"
    return Check("unchecked", f"onnxruntime lacks an operator that the rule {rules[0]} writes; {rest}"), None


def _writers_of_missing_operator(result: _core.Model, verdict: Check) -> list[str]:
    if verdict.status != "failed" or not (missing := _UNREGISTERED.search(verdict.reason)):
        return []
    built_in = {rule[0] for rule in _core.rules()}
    steps = (step for step in map(Step.read, result.report()["examples"]) if step.rule not in built_in)
    return [step.rule for step in steps if any(node.operator in missing.groups() for node in step.added)]
