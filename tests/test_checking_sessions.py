"""The check also runs a result as users do, in a default session, and survives a crash there."""

import sys

import numpy as np
import onnxruntime
import pytest

import fastsim
from fastsim.checking import stages
from fastsim.checking.reference import Reference
from fastsim.options import Request
from fastsim.runtime import isolated
from harness import parse
from test_checking import Model, unary, weight

# Stands in for a faulty optimiser in the child process, wherever a model has the operator `trigger`.
FAULTY = """
import os, signal, sys
sys.path[:] = sys.argv[1:]
from fastsim.runtime import isolated, sessions
real_open, real_run = sessions.open_default_session, sessions.run

def open_session(path, libraries):
    if {trigger!r}.encode() in open(path, "rb").read():
        {fault}
    return real_open(path, libraries)

sessions.open_default_session = open_session
isolated.serve()
"""
FAULTS = {
    "crashes": "import ctypes; ctypes.string_at(0)",
    "no such fusion": "raise RuntimeError('no such fusion')",
    "differs": "sessions.run = lambda *arguments: [2 * it for it in real_run(*arguments)]",
}
PLAIN, TRIGGERING = "y = Relu(x)", "z = Sub(x, x) y = Max(x, z)"


@pytest.fixture
def plant(monkeypatch):
    return lambda fault, trigger="Max": monkeypatch.setattr(
        isolated, "_SERVE", FAULTY.format(fault=fault, trigger=trigger)
    )


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_of_only_the_default_session_fails_and_is_called_so(plant, words):
    plant(FAULTS[words])
    check = Reference(unary(PLAIN), Request()).compare(unary(TRIGGERING))
    assert (check.status, check.default_session) == ("failed", True)
    assert check.reason.startswith("only in a default session")
    assert words in check.reason


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_that_the_original_has_too_is_not_the_results(plant, words):
    plant(FAULTS[words])
    check = Reference(unary(TRIGGERING), Request()).compare(unary(TRIGGERING))
    assert check.status == "passed"
    assert (words in check.caveat) == (not check.default_session) == (words != "differs")


@pytest.mark.parametrize(("target", "status"), [("onnxruntime", "failed"), ("ncnn", "passed")])
def test_the_default_session_is_for_results_that_onnxruntime_will_run(plant, target, status):
    plant(FAULTS["differs"])
    assert Reference(unary(PLAIN), Request(target=target)).compare(unary(TRIGGERING)).status == status


@pytest.mark.parametrize("options", [{}, {"io_types": {"float32": "float16"}}], ids=["lossless", "lossy"])
def test_the_rule_that_misleads_the_optimiser_is_named(plant, options):
    plant(FAULTS["crashes"], "Gemm")
    model = parse("float[3,4] x", "h = MatMul(x, float[4,5]) y = Add(h, float[5])", 17)
    with pytest.raises(fastsim.CheckError, match=r"(?s)onnxruntime crashes.*optimiser off. The rule \S+ misleads"):
        fastsim.simplify(model, check=True, **options)


def test_a_process_that_does_not_start_is_no_verdict(monkeypatch, tmp_path):
    reference = Reference(unary(PLAIN), Request())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(tmp_path / "absent"))
        assert "does not start" in reference.compare(unary(PLAIN)).reason
        assert reference.compare(unary("y = Absent(x)")).status == "failed"
    monkeypatch.setattr(isolated, "_SERVE", "import absent")
    check = reference.compare(unary(PLAIN))
    assert check.status == "unchecked"
    assert "No module named 'absent'" in check.reason


def test_equality_is_not_asked_of_the_optimiser(plant):
    plant("sessions.run = lambda *arguments: [1.000001 * it for it in real_run(*arguments)]")
    assert Reference(unary(PLAIN), Request(check_rtol=0)).compare(unary(TRIGGERING)).status == "passed"


BRANCH = """g (float[4,128] given, bool flag) => (float[4,128] y) {
    v = Cast<to=%(code)d>(given)
    z = If(flag) <
        then_branch = t () => (%(type)s[4,128] p) <%(type)s[4,128] x, %(type)s[4,128] s> {
            x = Gelu(v) s = %(layer)s p = Add(s, v) },
        else_branch = e () => (%(type)s[4,128] q) { q = MatMul(v, other) }>
    y = Cast<to=1>(z)
}"""
LONE_LAYER = "com.microsoft.MatMulNBits<bits=8, block_size=32, accuracy_level=4, K=128, N=128>(x, codes, scales)"


@pytest.mark.parametrize("is_staged", [False, True])
def test_the_drift_is_that_of_a_default_session(is_staged, monkeypatch):
    """onnxruntime widens a lone float16 MatMulNBits in a branch, and then prepacks it wrongly."""
    rng, other = np.random.default_rng(0), weight(128, 128)
    codes, scales = rng.integers(0, 256, (128, 4, 32), np.uint8), rng.uniform(1e-3, 2e-3, (128, 4)).astype(np.float16)
    w = ((codes - np.float32(128)) * scales[..., None]).reshape(128, 128).T
    original = Model(BRANCH % {"code": 1, "type": "float", "layer": "MatMul(x, w)"}, w=w, other=other)
    text = BRANCH % {"code": 10, "type": "float16", "layer": LONE_LAYER}
    result = Model(text, codes=codes, scales=scales, other=other.astype(np.float16))
    feed = {"given": 2 * weight(4, 128), "flag": np.array(True)}
    expected, actual = (onnxruntime.InferenceSession(it.whole).run(None, feed)[0] for it in (original, result))
    truth = np.linalg.norm(actual - expected) / np.linalg.norm(expected)

    monkeypatch.setattr(stages, "STAGE_ELEMENTS", 20_000 if is_staged else stages.STAGE_ELEMENTS)
    reference = Reference(original, Request(quantize="int8").read({"check_inputs": feed}))
    check = reference.measure(result, reference.compare(original, as_users=False))
    (drift,) = check.drifts
    assert drift.relative == pytest.approx(truth, rel=0.02)
    assert drift.unoptimized < 0.01
    assert check.caveat.startswith("Only in a default session") == (truth > 0.1)


def test_drift_that_only_the_optimiser_causes_is_not_called_passed(plant):
    plant(FAULTS["differs"], "Cast")
    model = parse("float[3,4] x", "y = MatMul(x, float[4,5])", 17)
    report = fastsim.simplify(model, dtype="float16", check=True).report
    assert report.check.drifts[0].relative == pytest.approx(1, abs=0.01)
    assert "Only in a default session of onnxruntime, y drifts by" in str(report)
    assert "passed" not in str(report)
    with pytest.raises(fastsim.CheckError, match="only in a default session"):
        fastsim.simplify(model, dtype="float16", check_rtol=0.05)
