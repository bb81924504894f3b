"""What the check tells: where a NaN starts, which outputs matter, and when "passed" would mislead."""

import re

import numpy as np
import onnx
import pytest

import fastsim
from fastsim.checking import stages
from fastsim.folders.result import _merged
from fastsim.job import Job
from fastsim.report import Check, Difference, Drift, Report, Summary
from narrow.support import model, weight

# Only loud inputs overflow, so no weight gives it away.
LAYERS = "a = MatMul({}, u) big = MatMul(a, w) b = Abs(big) c = Sqrt(b) {} = MatMul(c, v)"
PLACES = {
    "graph": LAYERS.format("x", "y"),
    "branch": f"""y = If(on) <then_branch = t () => (float[8,64] p) {{ {LAYERS.format("x", "p")} }},
        else_branch = e () => (float[8,64] q) {{ q = Neg(x) }}>""",
    "loop": f"""y = Loop(int64{{2}}, on, x) <body = l (int64 i, bool go, float[8,64] s) => (bool on2, float[8,64] t) {{
        on2 = Identity(go) {LAYERS.format("s", "t")} }}>""",
}


@pytest.mark.parametrize("is_staged", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_an_overflow_names_its_node_and_what_spares_it(place, is_staged, monkeypatch):
    monkeypatch.setattr(stages, "STAGE_ELEMENTS", 5000 if is_staged else stages.STAGE_ELEMENTS)
    weights = {"u": weight(64, 64), "w": 8 * weight(64, 64, seed=1), "v": weight(64, 64, seed=2)}
    original = model("float[8,64] x, bool on", PLACES[place], **weights)
    original.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [8, 64]))
    options = {"dtype": "float16", "check_inputs": {"x": 8000 * weight(8, 64), "on": np.array(True)}}
    with pytest.raises(fastsim.CheckError, match=r'starts at MatMul "big": keep_layers=.* avoids it') as failure:
        fastsim.simplify(original, **options)
    names = re.findall(r'"(\w+)"', str(failure.value).partition("keep_layers=")[2])
    assert names[0] == "big"
    assert fastsim.simplify(original, keep_layers=names, **options).report.check.status == "passed"


def test_an_output_that_does_not_fit_its_new_type_has_no_layer_to_spare():
    original = model("float[4] x", "y = Exp(x)")
    with pytest.raises(fastsim.CheckError, match=r'starts at Cast "y"\.$'):
        fastsim.simplify(original, io_types={"float32": "float16"}, check_inputs={"x": np.float32([1, 2, 3, 20])})


def test_a_plugin_is_not_bisected_for(monkeypatch):
    header = '<domain: "rules", opset_import: ["": 17, "plugin": 1]>'
    rule = f"""{header} gate_from (x) => (y) {{ s = Sigmoid(x) y = Mul(x, s) }}
        {header} gate_to (x) => (y) {{ y = plugin.Gate(x) }}"""
    builds, build = [], Job.build
    monkeypatch.setattr(Job, "build", lambda *given, **changes: builds.append(changes) or build(*given, **changes))
    report = fastsim.simplify(model("float[4] x", "s = Sigmoid(x) y = Mul(x, s)"), rules=rule, check=True).report
    assert "lacks an operator" in report.check.reason
    assert not any("stop_after" in changes for changes in builds)


def sentences(check):
    empty = Summary({}, 0)
    return str(Report(empty, empty, {}, {}, check, (), (), ())).split("\n\n")[-1].splitlines()


def test_answers_come_first_and_caches_take_one_line():
    sizes = {"present.0.key": 0.3, "representation": 0.2, "present.0.value": 0.1, "logits": 0.01}
    differences = tuple(Difference(name, size, True) for name, size in sizes.items())
    assert sentences(Check("passed", differences=differences)) == [
        "Largest difference in logits: 0.01",
        "Largest difference in representation: 0.2",
        "Largest difference in 2 caches: 0.3",
        "The check passed.",
    ]
    drifts = tuple(Drift(name, 1, size, None, None, True) for name, size in sizes.items())
    assert sentences(Check("passed", differences=differences, drifts=drifts))[1:4] == [
        "Drift in logits: 1%, at most 1",
        "Drift in representation: 20%, at most 1",
        "Drift in 2 caches: at most 30%",
    ]


@pytest.mark.parametrize(("given", "words"), [(None, "random inputs may be the cause"), (1, "check_rtol")])
def test_a_large_drift_is_not_called_passed(given, words):
    original = model("float[8,256] x", "h = MatMul(x, w) y = Sin(h)", opset=21, w=20 * weight(256, 64))
    inputs = given and {"x": 4 * weight(8, 256)}
    report = fastsim.simplify(original, quantize="int4", check=True, check_inputs=inputs).report
    assert report.check.status == "passed"
    assert words in str(report).splitlines()[-1]
    assert "passed" not in str(report)


def test_a_folder_says_each_note_once():
    notes = dict.fromkeys("abcde", ("All.", "Most.")) | {"f": ("All.", "Two."), "g": ("Two.", "All.", "One.")}
    assert _merged(notes) == ["All.", "a, b, c and 2 more: Most.", "f, g: Two.", "g: One."]
