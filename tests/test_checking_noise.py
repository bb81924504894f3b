"""The check allows for how far the original itself moves under other last bits, and for no more."""

import numpy as np
import pytest

from fastsim.checking.reference import Reference
from fastsim.options import Request
from test_checking import Model, check, weight

# The two layers cancel but for a trace, so the output is made of last bits.
CANCELLING = """g (%s) => (float[?, ?] y) <float k = {%s}> {
    %s  a = MatMul(x, v)  b = MatMul(x, w)  d = Sub(a, b)  y = Mul(d, k)
}"""
SOURCES = {"floats": ("float[16, 64] x", ""), "tokens": ("int64[16] ids", "x = Gather(table, ids)")}
V = weight(64, 64)
W = V + weight(64, 64, seed=1) / 5000


def cancelling(source, v=V, factor=1.0):
    inputs, start = SOURCES[source]
    return Model(CANCELLING % (inputs, factor, start), v=v, w=W, table=weight(32, 64, seed=2))


@pytest.mark.parametrize("source", SOURCES)
def test_last_bits_that_a_model_magnifies_pass_and_a_fault_does_not(source):
    reference = Reference(cancelling(source), Request())
    rounded = cancelling(source, np.nextafter(V, np.float32(9)))
    passed = reference.compare(rounded)
    assert passed.status == "passed", passed.reason
    assert "allows for the original" in passed.notes[0]
    assert reference.compare(cancelling(source, factor=1.05)).status == "failed"
    assert check(cancelling(source), rounded, rtol=1e-4).status == "failed"


def test_an_empty_detection_map_passes():
    text = """g (float[64, 64] x) => (float[64, 64] y) <float low = {%s}> {
        h = MatMul(x, w)  l = Add(h, low)  y = Sigmoid(l)
    }"""
    reference = Reference(Model(text % -14, w=V / 10), Request())
    assert reference.compare(Model(text % -14, w=np.nextafter(V / 10, np.float32(9)))).status == "passed"
    assert reference.compare(Model(text % -12, w=V / 10)).status == "failed"


def test_one_element_that_flips_does_not_excuse_all():
    text = """g (float[4096] x) => (float[4096] y) <float k = {10}, float c = {%s}> {
        m = Mul(x, k)  f = Floor(m)  y = Add(f, c)
    }"""
    x = np.full(4096, 0.55, np.float32)
    x[:8] = 0.1
    assert check(Model(text % 0), Model(text % 1), inputs={"x": x}).status == "failed"


def test_an_original_that_is_all_noise_proves_nothing():
    text = "g (float[64] x) => (float[64] y) <float k = {%s}> { m = Mul(x, k) y = Sin(m) }"
    result = check(Model(text % "1e8"), Model(text % "1.1e8"))
    assert result.status == "unchecked"
    assert "last bits" in result.reason


@pytest.mark.parametrize(("gain", "is_quieter"), [(1, False), (60, True)])
def test_drift_is_measured_on_noise_that_the_original_is_steady_under(gain, is_quieter):
    text = "g (float[N, 64] x) => (float[?, ?] y) { h = MatMul(x, w) s = Mul(h, h) y = Sin(s) }"
    reference = Reference(Model(text, w=gain * V), Request(quantize="int8"))
    assert ("noise=" in reference.trials[-1].label) == is_quieter
