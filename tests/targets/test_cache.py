"""`--quantize-cache`."""

import json

import numpy as np
import onnx
import pytest
from decoders import LAYERS, MASKS, OTHER_MASKS, SIZE, WORDS, decoder, generate, write_export
from onnx import helper, numpy_helper

import fastsim
import harness
from fastsim.cli import main
from fastsim.runtime import sessions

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


def test_neighbours_share_a_scale_where_the_rotation_is_interleaved():
    model = fastsim.simplify(decoder(), target="genai").to_proto()
    for node in (it for it in model.graph.node if it.op_type == "RotaryEmbedding"):
        kept = [it for it in node.attribute if it.name != "interleaved"]
        node.ClearField("attribute")
        node.attribute.extend([*kept, helper.make_attribute("interleaved", 1)])
    graph = fastsim.simplify(model, **BYTES).to_proto().graph
    name = next(node.input[12] for node in graph.node if node.op_type == "GroupQueryAttention")
    pairs = next(numpy_helper.to_array(it) for it in graph.initializer if it.name == name).reshape(-1, 2)
    assert (pairs[:, 0] == pairs[:, 1]).all()
    assert len(set(pairs[:, 0])) == len(pairs)


def test_the_check_compares_the_floats_that_the_cache_stands_for():
    check = fastsim.simplify(decoder(), check_rtol=0.1, check_atol=1.0, **BYTES).report.check
    assert (check.status, len(check.drifts)) == ("passed", 1 + 2 * LAYERS)
    assert all(0.002 < drift.relative < 0.04 for drift in check.drifts)
    with pytest.raises(fastsim.CheckError, match="narrower types"):
        fastsim.simplify(decoder(), check_rtol=1e-3, check_atol=1e-3, **BYTES)


def test_the_check_counts_what_is_clipped_in_a_cache_that_the_user_gives():
    model, rng = decoder(), np.random.default_rng(0)
    given = {value.name: rng.normal(0, 50, (1, 2, 5, SIZE)).astype(np.float32) for value in model.graph.input[3:]}
    with pytest.raises(fastsim.CheckError, match="narrower types"):
        fastsim.simplify(model, check_inputs=given, check_rtol=0.1, check_atol=1.0, **BYTES)


@pytest.mark.parametrize("sample", [np.array([[7]]), np.zeros((4, 64), int)], ids=["one token", "all alike"])
def test_few_tokens_give_wide_scales_and_a_warning(sample):
    result = fastsim.simplify(model := decoder(), **BYTES | {"calibrate": {"input_ids": sample}})
    assert "fewer than 32 different tokens" in result.report.warnings[-1]
    assert error(generate(result.to_proto(), PROMPTS), generate(model, PROMPTS)) < 0.15


def test_the_cache_of_a_model_that_is_widened_is_quantized_too():
    half = fastsim.simplify(decoder(), target="genai", dtype="float16", io_types={"float32": "float16"}).to_proto()
    result = fastsim.simplify(half, dtype="float32", check=True, **BYTES)
    assert cache_types(result.to_proto()) == {onnx.TensorProto.INT8}
    assert 0 < result.report.check.drifts[0].relative < 0.04


@pytest.mark.parametrize("more", [{}, {"quantize": "int8"}])
def test_heads_need_no_declared_size_as_in_what_genai_builds(more, tmp_path):
    fastsim.simplify(write_export(tmp_path / "export"), built := tmp_path / "built", target="genai", **more)
    model = onnx.load(built / "model.onnx")
    del model.graph.value_info[:]
    for cache in (*model.graph.input[3:], *model.graph.output[1:]):
        cache.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, built / "model.onnx")
    result = fastsim.simplify(built, tmp_path / "out", check=True, **BYTES).models["model.onnx"]
    assert (cache_types(result.to_proto()), result.report.check.status) == ({onnx.TensorProto.INT8}, "passed")
    assert 0 < result.report.check.drifts[0].relative < 0.06
    assert json.loads((tmp_path / "out/genai_config.json").read_text())["model"]["decoder"]["head_size"] == SIZE


def test_nothing_is_measured_in_a_release_that_gets_the_cache_wrong(monkeypatch):
    monkeypatch.setattr(sessions, "RELEASE", (1, 27))
    assert cache_types(fastsim.simplify(decoder(), **BYTES).to_proto()) == {onnx.TensorProto.INT8}
    for more in ({"quantize": "int4"}, {"check": True}):
        with pytest.raises(fastsim.FastsimError, match=r"needs onnxruntime 1\.28"):
            fastsim.simplify(decoder(), **BYTES, **more)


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
        ({"io_types": "int8=int32"}, "has to stay int8"),
    ],
)
def test_it_takes_a_calibration_and_the_target(changes, message):
    with pytest.raises(fastsim.OptionError, match=message):
        fastsim.simplify(decoder(), **BYTES | changes)
