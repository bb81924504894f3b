"""`--quantize-cache`."""

import numpy as np
import onnx
import pytest
from decoders import LAYERS, MASKS, OTHER_MASKS, SIZE, WORDS, decoder, generate
from onnx import numpy_helper

import fastsim
import harness
from fastsim.cli import main

PROMPTS = [[7, 3, 9, 4, 8, 11], [5, 6]]
BYTES = {"target": "onnxruntime-genai", "calibrate": True, "quantize_cache": True}


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def cache_types(model):
    return {value.type.tensor_type.elem_type for value in (*model.graph.input[3:], *model.graph.output[1:])}


@pytest.mark.parametrize(("style", "more"), [("chosen", {}), ("a window", {}), ("chosen", {"dtype": "float16"})])
def test_a_cache_of_bytes_gives_nearly_the_same_logits_under_any_padding(style, more):
    result = fastsim.simplify(model := decoder(MASKS[style]), **BYTES, **more)
    served, wanted = result.to_proto(), np.concatenate([generate(model, [prompt]) for prompt in PROMPTS])
    onnx.checker.check_model(served)
    assert (cache_types(served), result.report.warnings) == ({onnx.TensorProto.INT8}, ())
    assert f"needs onnxruntime 1.{29 if more else 28}" in result.report.notes[-1]
    for side, room in [("left", 0), ("left", 16), ("right", 16)]:
        assert 0 < error(generate(served, PROMPTS, side=side, room=room), wanted) < 0.03


def test_a_second_run_leaves_the_cache_as_it_is():
    served = fastsim.simplify(decoder(), **BYTES).to_proto()
    again = fastsim.simplify(served, check=True, **BYTES)
    assert (again.to_proto(), again.report.check.status) == (served, "passed")


def test_weights_are_calibrated_on_the_models_own_text_behind_a_cache_of_bytes(capsys, tmp_path):
    onnx.save(model := decoder(), tmp_path / "in.onnx")
    flags = ["--target", "genai", "--calibrate", "--quantize-cache", "--quantize", "int4", "-v"]
    assert main([str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx"), *flags]) == 0
    assert capsys.readouterr().err.count("Writing text") == 1
    prompts = np.random.default_rng(0).integers(0, WORDS, (64, 6)).tolist()
    plain = fastsim.simplify(model, target="genai", quantize="int4").to_proto()
    calibrated, plain, wanted = (
        generate(it, prompts, steps=1) for it in (onnx.load(tmp_path / "out.onnx"), plain, model)
    )
    assert error(calibrated, wanted) < error(plain, wanted)


def slowly_turning():
    """Its keys are large in one channel, and take 1,000 tokens to turn that into its partner."""
    model = decoder()
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.output[0] in ("half", "k1_0"):
            numbers = np.full(SIZE // 2, np.pi / 2000) if node.output[0] == "half" else np.eye(2 * SIZE)[1] * 40
            stored[node.input[1]].CopyFrom(numpy_helper.from_array(numbers.astype(np.float32), node.input[1]))
    return model


@pytest.mark.parametrize("skip", [[], ["rotary-embedding"]])
def test_keys_fit_at_positions_that_the_calibration_never_saw(skip):
    model, sample = slowly_turning(), np.random.default_rng(0).integers(0, WORDS, (16, 16))
    served = fastsim.simplify(model, **BYTES | {"calibrate": {"input_ids": sample}}, skip=skip).to_proto()
    feed = {value.name: np.zeros((1, 2, 0, SIZE), np.int8) for value in served.graph.input[3:]}
    feed |= {
        "input_ids": sample[:1],
        "attention_mask": np.ones((1, 16), int),
        "position_ids": np.arange(1000, 1016)[None],
    }
    (keys,) = harness.session(served).run(["present.0.key"], feed)
    assert 60 < np.abs(keys[0, 0, :, 1 + SIZE // 2].astype(int)).max() < 127


def test_the_check_compares_the_floats_that_the_cache_stands_for():
    check = fastsim.simplify(decoder(), check_rtol=0.1, check_atol=1.0, **BYTES).report.check
    assert (check.status, len(check.drifts)) == ("passed", 1 + 2 * LAYERS)
    assert all(0.002 < drift.relative < 0.04 for drift in check.drifts)
    with pytest.raises(fastsim.CheckError, match="narrower types"):
        fastsim.simplify(decoder(), check_rtol=1e-3, check_atol=1e-3, **BYTES)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (decoder(OTHER_MASKS["a prefix"][0]), "not written in place"),
        (harness.build("float[B,S,3] x", "y = MatMul(x, float[3,4])"), "takes none"),
    ],
    ids=["a prefix", "no cache"],
)
def test_any_other_cache_stays_and_the_report_says_why(model, reason):
    result = fastsim.simplify(model, **BYTES)
    assert reason in result.report.warnings[-1]
    assert result.to_proto() == fastsim.simplify(model, target="genai").to_proto()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": "onnxruntime"}, 'needs target="onnxruntime-genai"'),
        ({"calibrate": None}, "without calibrate"),
        ({"exact": True}, "rules out"),
    ],
)
def test_it_takes_a_calibration_and_the_target(changes, message):
    with pytest.raises(fastsim.OptionError, match=message):
        fastsim.simplify(decoder(), **BYTES | changes)
