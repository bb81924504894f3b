"""Runs the cases of every family in this folder, and holds the rule table to having them."""

import importlib
from pathlib import Path

import pytest

import fastsim
import harness

MODULES = [importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("cases_*.py"))]
CASES = [case for module in MODULES for case in module.family.cases]
# What runs only when an option asks for it has its tests in tests/opset, tests/targets and tests/narrow.
ON_REQUEST = {
    *("convert-opset", "convert-floats", "convert-interface", "quantize-weights", "rotate-stream", "whiten-head"),
    *("cache-in-place", "pack-projections", "provider-operators", "quantize-cache", "select-early"),
    *("skip-norm", "write-out"),
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(case):
    harness.check(case)


def test_every_rule_has_a_case_that_fires_and_a_near_miss():
    wanted = {(rule.name, fires) for rule in fastsim.rules() if rule.name not in ON_REQUEST for fires in (True, False)}
    assert {(case.rule, case.fires) for case in CASES if case.rule not in ON_REQUEST} == wanted


@pytest.mark.parametrize(
    ("nodes", "keywords", "complaint"),
    [
        ("a = Relu(x) y = Min(a, -1.0)", {}, "say `because`"),
        ("a = Relu(x) y = Min(a, -1.0)", {"because": "read elsewhere"}, "the rule objects"),
        ("a = Neg(x) y = Min(a, -1.0)", {"because": "do not overlap"}, "the rule objects"),
        ("a = Relu(x) y = Min(a, [1.0,2.0])", {"expected": "Relu Min"}, "the original does not run"),
    ],
)
def test_the_harness_refuses_a_near_miss_that_shows_nothing(nodes, keywords, complaint):
    with pytest.raises(AssertionError, match=complaint):
        harness.check(harness.Case("merge-clamps", False, "", "float[N] x", nodes, **keywords))
