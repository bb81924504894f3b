"""`--last-token`, and the target onnxruntime-genai with its configuration."""

import json
import subprocess

import decoders
import numpy as np
import onnx
import pytest
from benches.importers import environments
from decoders import LAYERS, MASKS, OTHER_MASKS, SHARED, SIZE, WORDS, decoder, generate, write_export

import fastsim
import harness

PROMPTS = [[7, 3, 9, 4, 8, 11], [5, 6]]
TARGET = "onnxruntime-genai"


def alone(model):
    return np.concatenate([generate(model, [prompt]) for prompt in PROMPTS])


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("style", MASKS)
def test_a_causal_attention_gets_its_cache_in_place(style):
    model = decoder(MASKS[style])
    result = fastsim.simplify(model, target=TARGET, check=True)
    served, report = result.to_proto(), result.report
    assert not report.warnings
    assert report.check.status == "passed"
    assert "step 3 after a prompt" in report.check.runs
    assert report.after.operators["com.microsoft.GroupQueryAttention"] == report.rules["pack-projections"] == LAYERS
    onnx.checker.check_model(served)
    for side in ("left", "right"):
        assert_close(generate(served, PROMPTS, side=side, room=16), alone(model))
    assert_close(generate(served, PROMPTS), alone(model))
    again = fastsim.simplify(served, target=TARGET)
    assert (again.to_proto(), again.report.warnings) == (served, ())


@pytest.mark.parametrize("style", OTHER_MASKS)
def test_any_other_attention_stays_and_the_report_says_why(style):
    mask, reason = OTHER_MASKS[style]
    result = fastsim.simplify(model := decoder(mask), target=TARGET)
    (warning,) = result.report.warnings
    assert reason in warning
    assert "com.microsoft.GroupQueryAttention" not in result.report.after.operators
    assert_close(generate(result.to_proto(), PROMPTS), generate(model, PROMPTS))


def test_projections_that_are_read_elsewhere_stay_apart():
    model = decoder()
    weight = next(node.input[1] for node in model.graph.node if node.output[0] == "k0_0")
    model.graph.node.append(onnx.helper.make_node("MatMul", ["h2", weight], ["other"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("other", onnx.TensorProto.FLOAT, [None] * 3))
    report = fastsim.simplify(model, target=TARGET, check=True).report
    assert (report.rules["pack-projections"], report.check.status) == (LAYERS - 1, "passed")


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"target": "onnxruntime"}, {"dims": {"batch": 2}}])
def test_only_the_last_token_is_scored(options):
    result = fastsim.simplify(model := decoder(), last_token=True, check=True, **options)
    last = result.to_proto()
    assert result.report.check.status == "passed"
    assert last.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
    assert last.graph.node[-1].op_type == ("Gather" if options.get("exact") else "MatMul")
    assert_close(generate(last, PROMPTS), generate(model, PROMPTS))


def test_the_last_token_is_selected_behind_what_mixes_tokens_or_is_read_elsewhere():
    for nodes in ("a = CumSum(x, 1)", "a = Softmax<axis=1>(x)", "a = Tanh(x) y2 = Neg(a)"):
        model = harness.build("float[B,S,3] x", f"{nodes} y = MatMul(a, float[3,4])")
        model.graph.output[0].name = model.graph.node[-1].output[0] = "logits"
        result = fastsim.simplify(model, last_token=True).to_proto()
        assert harness.operators(result).endswith("Gather MatMul")
        feed = {"x": np.random.default_rng(0).random((2, 5, 3), np.float32)}
        assert_close(harness.session(result).run(None, feed)[0], harness.session(model).run(None, feed)[0][:, -1:])


def test_a_model_without_a_cache_keeps_all_its_logits():
    model = harness.build("float[B,S,3] x", "y = MatMul(x, float[3,4])")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "logits"
    assert harness.operators(fastsim.simplify(model, target=TARGET).to_proto()) == "MatMul"


def test_a_model_without_logits_has_no_last_token():
    with pytest.raises(fastsim.OptionError, match=r"last_token.*no output `logits`"):
        fastsim.simplify(harness.build("float[N] x", "y = Relu(x)"), last_token=True)


@pytest.fixture
def export(tmp_path):
    return write_export(tmp_path / "export")


def test_a_folder_gets_its_configuration_and_keeps_what_the_user_put_there(export, tmp_path):
    fastsim.simplify(export, out := tmp_path / "out", target=TARGET)
    config = json.loads((out / "genai_config.json").read_text())
    sizes = {"num_key_value_heads": SHARED, "head_size": SIZE, "num_hidden_layers": LAYERS}
    assert config["model"].pop("decoder") == {"filename": "model.onnx", **sizes}
    tokens = {"bos_token_id": 49, "eos_token_id": [49, 48], "pad_token_id": 49}
    assert config["model"] == {"type": "decoder", "context_length": 64, "vocab_size": WORDS, **tokens}
    assert config["search"] == {"max_length": 64, "past_present_share_buffer": True}

    config["search"]["top_k"] = 3
    (export / "genai_config.json").write_text(json.dumps(config))
    fastsim.simplify(export, out, target=TARGET, skip="cache-in-place")
    search = json.loads((out / "genai_config.json").read_text())["search"]
    assert (search["top_k"], search["past_present_share_buffer"]) == (3, False)


@pytest.mark.parametrize(
    ("name", "contents", "lacking"),
    [
        ("tokenizer.json", None, "tokenizer.json"),
        ("config.json", None, "config.json"),
        ("config.json", "{", "no JSON object"),
        ("config.json", '{"n_positions": "8", "vocab_size": 8, "eos_token_id": 0}', "whole number"),
        ("config.json", '{"n_positions": 8, "vocab_size": 8}', "eos_token_id"),
        ("config.json", '{"eos_token_id": 0, "vocab_size": 8}', "max_position_embeddings"),
        ("model.onnx", harness.build("float[N] x", "y = Relu(x)").SerializeToString(), "past_key_values"),
    ],
    ids=range(7),
)
def test_a_folder_that_lacks_something_is_told_what(export, tmp_path, name, contents, lacking):
    (export / name).unlink()
    if contents:
        (export / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    with pytest.raises(fastsim.ModelError, match=lacking):
        fastsim.simplify(export, tmp_path / "out", target=TARGET)
    assert not (tmp_path / "out").exists()


GENERATE = """
import json, sys, numpy, onnxruntime_genai as genai
model, prompts = genai.Model(sys.argv[1]), json.loads(sys.argv[2])
settings = genai.GeneratorParams(model)
settings.set_search_options(batch_size=len(prompts), max_length=10)
generator = genai.Generator(model, settings)
generator.append_tokens(numpy.array([(prompt + [49] * 6)[:6] for prompt in prompts], "int32"))
while not generator.is_done():
    generator.generate_next_token()
print([generator.get_sequence(row)[6:].tolist() for row in range(len(prompts))])
"""


@pytest.mark.importers
@pytest.mark.parametrize("options", [{}, {"calibrate": True, "quantize_cache": True}])
def test_genai_generates_the_originals_tokens_in_a_padded_batch(export, tmp_path, options):
    fastsim.simplify(export, tmp_path / "out", target=TARGET, **options)
    python = environments.python_of(environments.Environment("genai", "onnxruntime-genai==0.18.*", is_bare=False))
    printed = subprocess.check_output([python, "-I", "-c", GENERATE, tmp_path / "out", json.dumps(PROMPTS)])
    assert json.loads(printed) == alone(onnx.load(export / "model.onnx")).argmax(-1).tolist()


@pytest.mark.parametrize("options", [{"target": TARGET}, {"target": "onnxruntime", "last_token": True}])
def test_calibration_makes_up_for_rounding_where_one_token_is_scored(options):
    model, prompts = decoder(), np.random.default_rng(0).integers(0, WORDS, (64, 6)).tolist()

    def error(**more):
        result = fastsim.simplify(model, quantize="int4", **options, **more).to_proto()
        return np.linalg.norm(generate(result, prompts, steps=1) - generate(model, prompts, steps=1))

    assert error(calibrate=True) < error()


def test_the_stream_stays_rotated_where_its_last_token_is_selected(monkeypatch):
    monkeypatch.setattr(decoders, "WORDS", 512)
    model, options = decoder(), {"quantize": "int4", "calibrate": True, "skip": ["quantize-weights", "whiten-head"]}
    plain, rotated = (fastsim.simplify(model, target=TARGET, **more) for more in ({}, options))
    assert rotated.report.rules["rotate-stream"] == 1
    assert rotated.report.after.operators["MatMul"] == plain.report.after.operators["MatMul"]
    assert_close(generate(rotated.to_proto(), PROMPTS), alone(model))


def residual_block(stream="x", norm="RMSNormalization<epsilon=0.5>", gain="float[32]"):
    nodes = f"p = MatMul(x, float[32,32]) s = Add({stream}, p) n = {norm}(s, {gain}) y = Mul(n, s)"
    return harness.build("float[B,S,32] x, float[1,S,32] shared", nodes, 23)


@pytest.mark.parametrize(
    ("block", "quantize", "is_fused"),
    [
        ({}, "int4", True),
        ({"norm": "RMSNormalization"}, "int8", True),
        ({}, None, False),
        ({"stream": "shared"}, "int4", False),
        ({"norm": "RMSNormalization<axis=1>"}, "int4", False),
        ({"norm": "RMSNormalization<epsilon=-0.001>"}, "int4", False),
        ({"gain": "float[1]"}, "int4", False),
    ],
    ids=str,
)
def test_a_norm_adds_a_quantized_layers_result_itself(block, quantize, is_fused):
    model, rng = residual_block(**block), np.random.default_rng(0)
    fused, apart = (fastsim.simplify(model, target=TARGET, quantize=quantize, skip=it) for it in ([], "skip-norm"))
    assert fused.report.after.nodes == apart.report.after.nodes - is_fused
    feed = {"x": rng.random((2, 5, 32), np.float32), "shared": rng.random((1, 5, 32), np.float32)}
    assert_close(*(harness.session(it.to_proto()).run(None, feed)[0] for it in (fused, apart)))


def test_the_last_token_of_a_quantized_model_is_selected_ahead_of_its_norms():
    model = residual_block()
    model.graph.output[0].name = model.graph.node[-1].output[0] = "logits"
    quantized = fastsim.simplify(model, target="onnxruntime", quantize="int4").to_proto()
    result = fastsim.simplify(quantized, target=TARGET, last_token=True).to_proto()
    assert harness.operators(result).endswith("SkipSimplifiedLayerNormalization Mul")


def test_changes_of_basis_take_eight_bits_unless_a_layer_is_kept(monkeypatch):
    monkeypatch.setattr(decoders, "WORDS", 1024)
    monkeypatch.setattr(decoders, "SIZE", 16)
    model, prompts = decoder(), np.random.default_rng(0).integers(0, 1024, (64, 6)).tolist()
    forms = [{"target": TARGET}, {"target": "onnxruntime"}, {"target": TARGET, "keep_layers": "out0"}]
    served, plain, kept = (fastsim.simplify(model, quantize="int4", calibrate=True, **it) for it in forms)
    assert any(note.startswith("Changes of basis: 1 with 8 bits") for note in served.report.notes)
    assert not any("Changes of basis" in note for note in (*plain.report.notes, *kept.report.notes))
    found, near, wanted = (generate(it, prompts, steps=1) for it in (served.to_proto(), plain.to_proto(), model))
    assert np.linalg.norm(found - wanted) < 1.2 * np.linalg.norm(near - wanted)
