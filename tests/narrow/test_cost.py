"""`calibrate`, and what `check` says of a lossy result."""

import json

import numpy as np
import pytest

import fastsim
from fastsim.checking import stages

from .support import error, model, run, weight

UNEVEN = np.where(np.arange(256) % 32, 1, 10) * weight(200, 256, seed=3)
LAYERS = {
    "a layer": ("", "y = MatMul(x, w)"),
    "a transposed layer": ("", "t = Transpose(w) y = Gemm<transB=1>(x, t)"),
    "a weight on the left": ("", "t = Transpose(w) u = Transpose(x) y = MatMul(t, u)"),
    "stacked weights": ("", "s = Reshape(w, [4,256,16]) y = MatMul(x, s)"),
    "a branch": (
        ", bool c",
        "y = If(c) <then_branch = a () => (float[n,64] t) { t = MatMul(x, w) },"
        " else_branch = b () => (float[n,64] e) { e = MatMul(x, float[256,64]) }>",
    ),
}


def calibrated_share(original, calibrate, **given):
    """The error with calibration as a share of that without."""
    results = (fastsim.simplify(original, quantize="int4", calibrate=it).to_proto() for it in (calibrate, False))
    calibrated, plain = (error(run(original, **given), run(result, **given)) for result in results)
    return calibrated / plain


@pytest.mark.parametrize("is_staged", [False, True])
@pytest.mark.parametrize(("inputs", "nodes"), LAYERS.values(), ids=LAYERS)
def test_calibration_favours_the_channels_that_were_large(inputs, nodes, is_staged, monkeypatch):
    monkeypatch.setattr(stages, "STAGE_ELEMENTS", 1000 if is_staged else stages.STAGE_ELEMENTS)
    original = model(f"float[n,256] x{inputs}", nodes, opset=21, w=weight(256, 64))
    assert calibrated_share(original, {"x": UNEVEN.astype(np.float32)}, x=UNEVEN, c=True) < 0.75


@pytest.mark.parametrize("form", [{}, {"target": "onnxruntime"}, {"target": "tensorrt"}, {"block_size": 128}], ids=str)
@pytest.mark.parametrize("bits", ["int4", "int8"])
@pytest.mark.parametrize(("channels", "columns"), [(256, 200), (150, 19)])
def test_error_feedback_gains_from_channels_that_move_together(channels, columns, bits, form):
    if form.get("target") == "tensorrt":
        channels -= channels % 32
    x = weight(4000, 8, seed=1) @ weight(8, channels, seed=2) + weight(4000, channels, seed=3) / 20
    original = model(f"float[n,{channels}] x", "y = MatMul(x, w)", opset=21, w=weight(channels, columns))
    results = [
        fastsim.simplify(original, quantize=bits, calibrate=it, **form).to_proto() for it in ({"x": x[200:]}, False)
    ]
    calibrated, plain = (error(run(original, x=x[:200]), run(result, x=x[:200])) for result in results)
    # At eight bits, onnxruntime's rounding of the input does as much as that of the weight.
    assert calibrated < (0.5 if bits == "int4" else 0.8) * plain


def test_calibration_makes_its_own_inputs_and_repeats():
    nodes = "e = Gather(table, input_ids) y = MatMul(e, w)"
    original = model("int64[b,n] input_ids", nodes, opset=21, w=weight(256, 64), table=UNEVEN.astype(np.float32))
    options = {"quantize": "int4", "keep": ["Gather"]}
    plain, first, second = (
        fastsim.simplify(original, calibrate=it, **options).to_proto() for it in (False, True, True)
    )
    ids = {"input_ids": np.arange(200)[None]}
    assert error(run(original, **ids), run(first, **ids)) < 0.75 * error(run(original, **ids), run(plain, **ids))
    assert first == second


@pytest.mark.parametrize(
    ("nodes", "calibrate", "message"),
    [
        ("y = MatMul(x, w)", {"z": np.zeros(3)}, "no input 'z'"),
        ("y = MatMul(x, w)", {"x": np.zeros((3, 256))}, "the calibration input 'x' cannot be float64"),
        ("y = MatMul(x, w)", "absent.npz", "cannot read inputs from absent.npz"),
        ("u = local.Odd(x) y = MatMul(u, w)", True, "could not run the model.*Odd"),
    ],
)
def test_calibration_that_cannot_be_done_is_an_error(nodes, calibrate, message):
    with pytest.raises(fastsim.OptionError, match=message):
        fastsim.simplify(model("float[n,256] x", nodes, 21, w=weight(256, 64)), quantize="int4", calibrate=calibrate)


def test_the_check_reports_the_drift_that_there_is():
    original = model("float[n,256] x", "y = MatMul(x, w)", opset=21, w=weight(256, 64))
    original.graph.node[0].output[0] = original.graph.output[0].name = "logits"
    x = 4 * weight(300, 256, seed=5)
    result = fastsim.simplify(original, quantize="int4", check_inputs={"x": x})
    (expected,), (actual,) = run(original, x=x), run(result.to_proto(), optimized=True, x=x)
    want, got = (np.exp(it) / np.exp(it).sum(1, keepdims=True) for it in (expected, actual))

    check = result.report.check
    (drift,) = check.drifts
    assert (check.status, check.differences[0].largest) == ("passed", 0)
    assert drift.relative == pytest.approx(error([expected], [actual]), rel=1e-3)
    assert drift.unoptimized == pytest.approx(error([expected], run(result.to_proto(), x=x)), rel=1e-3)
    assert drift.kl == pytest.approx((want * np.log(want / got)).sum(1).mean(), rel=1e-3)
    assert drift.top1 == (want.argmax(1) == got.argmax(1)).mean() < 1
    assert f"KL divergence {drift.kl:.3g}" in str(result.report)
    assert json.loads(json.dumps(result.report.to_dict()))["check"]["drifts"] == [drift._asdict()]


def test_a_tolerance_that_was_given_binds_the_lossy_steps(tmp_path):
    original = model("float[n,256] x", "y = MatMul(x, w)", opset=21, w=weight(256, 64))
    assert fastsim.simplify(original, quantize="int8", check_rtol=0.02).report.check.status == "passed"
    with pytest.raises(fastsim.CheckError, match="output 'y' differs by") as failure:
        fastsim.simplify(original, tmp_path / "out.onnx", quantize="int4", check_rtol=0.02)
    assert "narrower types cause it" in str(failure.value)
    assert not list(tmp_path.iterdir())


def test_the_check_finds_an_overflow_that_onnxruntime_would_hide():
    nodes = "a = Mul(x, 600.0) b = Abs(a) y = Sqrt(b)"
    original, x = model("float[8,8] x", nodes), 4000 * weight(8, 8)
    with pytest.raises(fastsim.CheckError, match="NaN or an infinity that the original does not"):
        fastsim.simplify(original, dtype="float16", check_inputs={"x": x})
    assert fastsim.simplify(original, dtype="float16", check_inputs={"x": x / 400}).report.check.status == "passed"


def test_the_check_feeds_the_new_types_and_passes_over_masks():
    nodes = "e = Gather(float[5,8], ids) y = Where(m, e, float{-3.4028234e38})"
    original = model("int64[3] ids, bool[3,8] m", nodes)
    check = fastsim.simplify(original, dtype="float16", io_types={"int64": "int32"}, check_rtol=0.01).report.check
    assert check.status == "passed"
    assert 0 < check.drifts[0].largest < 0.01
