"""What the encoder and the inliner owe to other tools."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import fastsim
from harness import build, parse

PARTS = 128
ONES = f"[{','.join('1' * PARTS)}]"
NAMES = ", ".join(f"part{index}" for index in range(PARTS))
X = f"float[{PARTS},16] x"
FIRST = (
    '<domain: "local", opset_import: ["": 17]> Parts (v, n) => (w) { s = SplitToSequence(v, n) w = SequenceLength(s) }'
)


@pytest.mark.parametrize(
    ("nodes", "opset", "options"),
    [
        (f"{NAMES} = Split(h, {ONES}) y = Sum({NAMES})", 17, {}),
        (
            f"n = Constant<value = int64[{PARTS}] {{{ONES[1:-1]}}}>() {NAMES} = Split(h, n) y = Sum({NAMES})",
            17,
            {"keep": "Constant"},
        ),
        (f"s = SplitToSequence(h, {ONES}) y = ConcatFromSequence<axis=1>(s)", 17, {"keep": "SplitToSequence"}),
        (f"n = local.Parts(h, {ONES}) y = Neg(n)", 17, {"skip": "inline-functions"}),
        (f"k = OneHot({ONES}, 32, [0.0,1.0]) y = Add(h, k)", 9, {"keep": "OneHot"}),
        (f"s = Shape(h) k = Gather(s, {ONES}) y = Neg(k)", 17, {"keep": "Shape"}),
    ],
    ids=["split", "constant node", "sequence", "function", "one-hot", "followed"],
)
def test_operands_that_inference_reads_stay_inline(nodes, opset, options, tmp_path):
    model = build(X, f"h = MatMul(x, float[16,32]) {nodes}", opset, FIRST if "local." in nodes else "")
    path = tmp_path / "out.onnx"
    fastsim.simplify(model, path, weights="external", **options)
    stored = onnx.load(path, load_external_data=False)
    assert [list(it.dims) for it in stored.graph.initializer if it.external_data] == [[16, 32]]
    onnx.shape_inference.infer_shapes(stored, strict_mode=True, data_prop=True)
    onnxruntime.InferenceSession(path).run(None, {"x": np.ones((PARTS, 16), np.float32)})


def shard(node):
    configuration = node.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    for device, name in enumerate([*node.input, *node.output]):
        configuration.sharding_spec.add(tensor_name=name, device=[device])


def specs(model):
    [[configuration]] = [node.device_configurations for node in model.graph.node]
    assert (configuration.configuration_id, configuration.pipeline_stage) == ("pair", 1)
    return [(spec.tensor_name, *spec.device) for spec in configuration.sharding_spec]


def test_a_sharding_spec_follows_its_tensor_or_goes_with_it():
    model = build("float[4] x, float[4] z", "a = Identity(x) b = Add(a, z) y = Identity(b)")
    shard(model.graph.node[1])
    assert specs(fastsim.simplify(model).to_proto()) == [("z", 1), ("y", 2)]


def test_a_sharding_spec_follows_inlining():
    minus = '<domain: "local", opset_import: ["": 17]> Minus (x, z) => (w) { w = Sub(x, z) }'
    model = build("float[4] x, float[4] z", "y = local.Minus(z, x)", 17, minus)
    shard(model.functions[0].node[0])
    assert specs(fastsim.simplify(model).to_proto()) == [("z", 0), ("x", 1), ("y", 2)]
    [kept] = fastsim.simplify(model, skip="inline-functions").to_proto().functions
    assert kept.node[0].device_configurations == model.functions[0].node[0].device_configurations


def doubling(levels, leaf):
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    calls = [
        f"{header} F{n} (v) => (w) {{ u = local.F{n - 1}(v) w = local.F{n - 1}(u) }}" for n in range(1, levels + 1)
    ]
    model = parse(
        "float[4] x", f"y = local.F{levels}(x)", 17, f"{header} F0 (v) => (w) {{ w = Sin(v) }} {' '.join(calls)}"
    )
    model.functions[0].node[0].CopyFrom(leaf)
    return model


@pytest.mark.parametrize(("levels", "text"), [(20, ""), (12, "." * 2**20)], ids=["nodes", "bytes"])
def test_inlining_has_a_limit(levels, text):
    model = doubling(levels, helper.make_node("Sin", ["v"], ["w"], doc_string=text))
    with pytest.raises(fastsim.ModelError, match=r"more than 500000 nodes or 256 MiB.*inline-functions"):
        fastsim.simplify(model)
    assert fastsim.simplify(model, skip="inline-functions").to_proto().functions
