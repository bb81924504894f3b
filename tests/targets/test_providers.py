"""Results for WebGPU and CUDA, against the lists of their kernels. `FASTSIM_MODELS` may name more models."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from benches.importers import models
from decoders import LAYERS, MASKS, OTHER_MASKS, decoder, generate

import fastsim
import harness
from fastsim.files import walks

LISTS = Path(__file__).parents[2] / "rust/core/src/targets/onnxruntime"
PROVIDERS = ("webgpu", "cuda")
MODELS = {
    **{kind: lambda kind=kind: models.build(kind) for kind in models.KINDS},
    "decoder": decoder,
    **{path: lambda path=path: path for path in os.environ.get("FASTSIM_MODELS", "").split()},
}


def without_kernel(model, provider):
    """The operators of a model that have no kernel at its opset, whatever their types."""
    rows = (line.split() for line in (LISTS / f"{provider}.txt").read_text().splitlines() if line[0] != "#")
    kernels = {name: [it.split(":") for it in versions] for name, *versions in rows}
    opset = next(it.version for it in model.opset_import if not it.domain)
    names = {f"{node.domain}.{node.op_type}".lstrip(".") for node in walks.model_nodes(model)} - {"Constant"}
    in_force = {name: [types for since, types in kernels.get(name, []) if int(since) <= opset][-1:] for name in names}
    return {name for name, types in in_force.items() if not any(types)}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("name", MODELS)
def test_no_kernel_is_lost(provider, name):
    given = MODELS[name]()
    result = fastsim.simplify(given, target=f"onnxruntime-{provider}")
    original = onnx.load(given, load_external_data=False) if isinstance(given, str) else given
    skeleton = onnx.ModelProto.FromString(result._model.encode(indexed=True).skeleton())
    assert without_kernel(skeleton, provider) <= without_kernel(original, provider)


def test_the_result_for_the_cpu_would_lose_some():
    assert "Attention" in without_kernel(fastsim.simplify(decoder(), target="onnxruntime").to_proto(), "webgpu")


@pytest.mark.parametrize(
    "mask", [*MASKS.values(), *(mask for mask, _ in OTHER_MASKS.values())], ids=[*MASKS, *OTHER_MASKS]
)
def test_attention_is_onnxruntimes_own_under_any_mask(mask):
    result = fastsim.simplify(model := decoder(mask), target="onnxruntime-webgpu", check=True)
    operators = result.report.after.operators
    assert result.report.check.status == "passed"
    assert (operators["com.microsoft.MultiHeadAttention"], operators["com.microsoft.RotaryEmbedding"]) == (
        LAYERS,
        2 * LAYERS,
    )
    assert result.to_proto().opset_import[0].version == 17
    prompts = [[7, 3, 9, 4], [5, 6]]
    np.testing.assert_allclose(generate(result.to_proto(), prompts), generate(model, prompts), rtol=1e-3, atol=1e-3)


def test_a_capped_attention_is_written_out():
    model = harness.build("float[2,2,3,4] x", "y = Attention<softcap=2.0>(x, x, x)", 23)
    report = fastsim.simplify(model, target="onnxruntime-cuda", check=True).report
    assert not [name for name in report.after.operators if "Attention" in name]
    assert report.check.status == "passed"


def test_what_stays_on_the_cpu_is_named():
    report = fastsim.simplify(harness.build("float[N,2,2] x", "y = Det(x)"), target="onnxruntime-webgpu").report
    assert ["leaves to the CPU each Det" in warning for warning in report.warnings] == [True]
