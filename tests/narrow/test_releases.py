"""Results in the onnxruntime that is installed, as users open it. `make releases` runs this file in older ones."""

import itertools
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import fastsim

from .support import error, feed_for, model, weight

INSTALLED = int(onnxruntime.__version__.split(".")[1])
LEVELS = onnxruntime.GraphOptimizationLevel
LONE = "a = Abs(x) h = MatMul(a, w) t = Neg(h)"
LAYERS = {
    "a lone layer": ("float[4,128] x", f"{LONE} y = Softsign(t)", (128, 128)),
    "a biased layer": ("float[4,128] x", "a = Abs(x) h = Gemm(a, w, float[128]) y = Neg(h)", (128, 128)),
    "both branches": (
        "float[4,128] x, bool c",
        f"y = If(c) <then_branch = p () => (float[4,128] t) {{ {LONE} }},"
        " else_branch = q () => (float[4,128] e) { r = Relu(x) g = MatMul(r, w) e = Neg(g) }>",
        (128, 128),
    ),
    "a branch that owns its weight": (
        "float[4,128] x, bool c",
        f"y = If(c) <then_branch = p () => (float[4,128] t) {{ {LONE} }},"
        " else_branch = q () => (float[4,128] e) { e = Neg(x) }>",
        (128, 128),
    ),
    "a table of three blocks": ("int64[9] ids", "y = Gather(w, ids)", (9, 96)),
    "a tied table": ("int64[9] ids", "e = Gather(w, ids) a = Abs(e) t = Transpose(w) y = MatMul(a, t)", (9, 96)),
    "a table in two pieces": (
        "int64[9] ids",
        "i = Mul(ids, 200) e = Gather(w, i) a = Abs(e) t = Transpose(w) y = MatMul(a, t)",
        (2048, 128),
    ),
    "a large tied table of three blocks": (
        "int64[9] ids",
        "e = Gather(w, ids) a = Abs(e) t = Transpose(w) y = MatMul(a, t)",
        (2048, 96),
    ),
}


def needed(result):
    (release,) = re.findall(r"needs onnxruntime 1\.(\d+)", " ".join(result.report.notes))
    return int(release)


def run(built, feed, level=LEVELS.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level, options.intra_op_num_threads = level, 4, 1
    return onnxruntime.InferenceSession(built.SerializeToString(), options).run(None, feed)


# Only large weights have float16 scales.
LAYERS |= {
    f"{name}, large": (inputs.replace("128", "512"), nodes.replace("128", "512"), (512, 512))
    for name, (inputs, nodes, dims) in LAYERS.items()
    if dims == (128, 128)
}


@pytest.mark.parametrize("target", ["onnxruntime", None])
@pytest.mark.parametrize("bits", ["int4", "int8"])
@pytest.mark.parametrize(("inputs", "nodes", "dims"), LAYERS.values(), ids=LAYERS)
def test_quantized_weights_are_right_in_every_session(inputs, nodes, dims, bits, target):
    original = model(inputs, nodes, opset=21, w=weight(*dims))
    original.ir_version = 10
    if nodes.count(", w)") == 1 and "If" in nodes:
        branch = next(it.g for it in original.graph.node[0].attribute if it.name == "then_branch")
        branch.initializer.append(original.graph.initializer.pop())
    feed = feed_for(original, ids=np.arange(9), c=True)
    quantize, half = {"quantize": bits}, {"dtype": "float16"}
    for steps in ([quantize], [quantize | half], [half, quantize], [quantize, half], [quantize, {"max_growth": "1GB"}]):
        built = original
        for options in steps:
            result = fastsim.simplify(built, target=target, **options)
            built = result.to_proto()
        assert target is None or needed(result) == 23
        for level in (
            LEVELS.ORT_DISABLE_ALL,
            LEVELS.ORT_ENABLE_BASIC,
            LEVELS.ORT_ENABLE_EXTENDED,
            LEVELS.ORT_ENABLE_ALL,
        ):
            allowed = {"int4": 0.2, "int8": 0.03}[bits]
            assert error(run(original, feed), run(built, feed, level)) < allowed, (steps, level)


def test_a_table_states_its_zero_points():
    """CUDA takes missing ones for 0."""
    for name, bits in itertools.product(["a table of three blocks", "a tied table"], ["int4", "int8"]):
        inputs, nodes, dims = LAYERS[name]
        result = fastsim.simplify(model(inputs, nodes, w=weight(*dims)), target="onnxruntime", quantize=bits)
        (lookup,) = (node for node in result.to_proto().graph.node if node.op_type == "GatherBlockQuantized")
        assert len(lookup.input) == 4


ATTENTION = (
    """y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1{}>(x, x, x, "", "", last, total)"""
)
HEAD = "(float[1,2,16] x) => (float[1,2,16] y) <int32[1] last = {1}, int32 total = {2}>"
# The imports, the graph, and the first release.
NEEDS = [
    ('"": 13', f"{HEAD} {{ y = Relu(x) }}", 12),
    ('"": 21', f"{HEAD} {{ y = LpNormalization(x) }}", 20),
    ('"": 23', f"{HEAD} {{ y = LpNormalization(x) }}", 25),
    ('"": 24', f"{HEAD} {{ y = Relu(x) }}", 24),
    ('"": 26', f"{HEAD} {{ y = Relu(x) }}", 25),
    ('"": 27', f"{HEAD} {{ y = Relu(x) }}", 32),
    ('"": 13, "ai.onnx.ml": 4', f"{HEAD} {{ y = ai.onnx.ml.Binarizer(x) }}", 17),
    ('"": 13, "com.microsoft": 1', f"{HEAD} {{ {ATTENTION.format('')} }}", 18),
    ('"": 13, "com.microsoft": 1', f"{HEAD} {{ {ATTENTION.format(', softcap=9.0')} }}", 20),
    ('"": 13', "(int8[2] x, int8[2] z) => (int8[2] y) { y = Max(x, z) }", 24),
    ('"": 13', "(double[2] x) => (double[2] y) { y = Cos(x) }", 29),
]


@pytest.mark.parametrize(("imports", "graph", "release"), NEEDS)
def test_a_result_runs_from_the_release_that_the_report_names(imports, graph, release):
    original = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]> g {graph}")
    result = fastsim.simplify(original, target="onnxruntime")
    assert needed(result) == release
    if release <= INSTALLED:
        assert run(result.to_proto(), feed_for(original))
    else:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(result.to_proto(), feed_for(original))
