"""What quantizing does for a language model: bits by the kind of layer, `max_size`, and changes of basis."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from fastsim.checking import stages, writing
from fastsim.options import Request

from .decoders import ATTENTIONS, NORMS, VOCABULARY, decoder, tokens
from .support import error, model, narrow, operators, run, weight

INT4 = {"target": "onnxruntime", "quantize": "int4"}
UNQUANTIZED = {"quantize": "int4", "skip": ["quantize-weights"], "calibrate": True}


def drift(original, result, attention="apart"):
    given = tokens(attention)
    return error(run(original, **given), run(result, optimized=True, **given))


def kinds(report):
    """The bits that each kind of layer got."""
    notes = (note.partition(": ") for note in report.notes if " bits in blocks of " in note)
    return {kind: set(map(int, re.findall(r"with (\d) bits", forms))) for kind, _, forms in notes}


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize("attention", ATTENTIONS)
@pytest.mark.parametrize("norm", NORMS)
def test_changes_of_basis_lose_nothing_and_add_no_product_to_a_block(norm, attention, is_tied):
    original = decoder(norm, attention, is_tied=is_tied)
    # Fusing would make an operator of a written-out norm.
    result = fastsim.simplify(original, keep=["ReduceMean"], **UNQUANTIZED)
    assert (result.report.rules["rotate-stream"], result.report.rules["whiten-head"]) == (1, 1)
    assert result.report.after.operators["MatMul"] == result.report.before.operators["MatMul"] + 2 + is_tied
    assert drift(original, result.to_proto(), attention) < 2e-5


@pytest.mark.parametrize("norm", ["RMSNormalization", "LayerNormalization", "a written-out layer norm"])
@pytest.mark.parametrize(
    "changes",
    [
        {"outputs": "y2 = Identity(n) y3 = Identity(x1) y4 = Identity(x0)"},
        {"outputs": "y2 = Relu(x2)"},
        {"outputs": "y2 = ReduceMean(x1, [1])"},
        {"outputs": "y2 = Mul(x1, x2) y3 = Slice(r0, [3], [9], [2])"},
        {"outputs": "y2 = MatMul(x1, wq0)"},
        {"lookup": "e = Gather(table, input_ids) x0 = Tanh(e)"},
        {"lookup": "e = Gather(table, input_ids) c = Mul(e, 8.0) l = Add(c, float[64]) x0 = Sub(l, 0.5)"},
    ],
    ids=str,
)
def test_whatever_else_meets_the_stream_gets_it_unrotated(changes, norm):
    original = decoder(norm, blocks=3, **changes)
    result = fastsim.simplify(original, **UNQUANTIZED)
    assert result.report.rules["rotate-stream"] == 1
    assert [it.name for it in result.to_proto().graph.output] == [it.name for it in original.graph.output]
    assert drift(original, result.to_proto()) < 2e-5


def test_a_kept_layer_is_not_rotated():
    original = decoder(blocks=3)
    result = fastsim.simplify(original, keep_layers=["wd1", "wk0"], **UNQUANTIZED)
    before, after = ({it.name: it.raw_data for it in m.graph.initializer} for m in (original, result.to_proto()))
    assert [name for name in ("wd0", "wd1", "wk0", "wk1") if before[name] == after[name]] == ["wd1", "wk0"]
    assert drift(original, result.to_proto()) < 2e-5


@pytest.mark.parametrize(
    "nodes",
    [
        "a = RMSNormalization(x, float[64]) h = MatMul(a, w) r = Add(x, h) n = RMSNormalization(r, float[64])"
        " y = MatMul(n, float[64,64])",
        "h = MatMul(x, w) r = Add(x, h) a = LayerNormalization(r, float[64]) g = MatMul(a, float[64,64]) s = Add(a, g)"
        " n = LayerNormalization(s, float[64]) y = MatMul(n, float[64,512])",
    ],
    ids=["no head", "norms behind the sums"],
)
def test_an_encoder_is_not_rotated(nodes):
    original = model("int64[b,s] input_ids", f"x = Gather(float[2048,64], input_ids) {nodes}", 23, w=weight(64, 64))
    result = fastsim.simplify(original, keep=["Gather"], **UNQUANTIZED)
    assert "rotate-stream" not in result.report.rules
    assert drift(original, result.to_proto()) < 2e-5


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_kinds_come_from_the_graph(attention):
    report = fastsim.simplify(decoder(attention=attention), max_size="1MB", **INT4).report
    apart = {"Query projections", "Key projections", "Value projections"}
    first = apart if "wq" in ATTENTIONS[attention] else {"Packed projections of attention"}
    others = {"Output projections of attention", "Gate projections", "Up projections", "Down projections", "Heads"}
    assert kinds(report).keys() == first | others


def test_the_bytes_that_a_head_and_the_scales_save_go_where_they_matter():
    original = decoder(blocks=8)
    result, report = narrow(original, **INT4)
    got = kinds(report)
    assert (got["Heads"], got["Query projections"]) == ({4, 8}, {4})
    assert 8 in got["Value projections"]
    # Five bits and an eighth for the layers, and nine and a quarter for the table.
    sizes = {it.name: np.prod(it.dims) for it in original.graph.initializer}
    plain = sum(size * (9.25 if name == "table" else 5.125 if name[0] == "w" else 32) for name, size in sizes.items())
    assert sum(len(it.raw_data) for it in result.graph.initializer) <= plain / 8
    assert drift(original, result) < 0.2


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_table_in_two_pieces_has_every_row(dtype):
    table = weight(VOCABULARY, 120)
    original = model(f"{dtype}[n] ids", "y = Gather(w, ids) t = Transpose(w) y2 = MatMul(y, t)", w=table)
    result, _ = narrow(original, **INT4)
    assert operators(result).count("GatherBlockQuantized") == 2
    ids = np.arange(-VOCABULARY, VOCABULARY)
    for optimized in (False, True):
        rows, scores = run(result, optimized=optimized, ids=ids)
        assert np.abs(rows - table[ids]).max() < 0.12
        assert error([table[ids] @ table.T], [scores]) < 0.12


@pytest.mark.parametrize("form", [INT4, {"quantize": "int4"}, INT4 | {"dtype": "float16"}], ids=str)
@pytest.mark.parametrize("is_staged", [False, True])
def test_each_step_of_calibration_lowers_the_drift(form, is_staged, monkeypatch):
    monkeypatch.setattr(stages, "STAGE_ELEMENTS", 50_000 if is_staged else stages.STAGE_ELEMENTS)
    original = decoder("LayerNormalization", blocks=4)
    steps = [{}, {"calibrate": True, "skip": ["rotate-stream", "whiten-head"]}, {"calibrate": True}]
    results = [fastsim.simplify(original, **form, **step).to_proto() for step in steps]
    plain, fed_back, turned = (drift(original, result) for result in results)
    assert max(turned, fed_back) < 0.85 * plain
    # In the standard form the table has eight bits, and little to gain.
    assert turned < fed_back or "target" not in form


def test_a_second_run_leaves_a_calibrated_result_as_it_is():
    narrow(decoder(), calibrate=True, **INT4)


@pytest.mark.parametrize("weights", ["inline", "external"])
@pytest.mark.parametrize("form", [INT4, INT4 | {"calibrate": True}, {"quantize": "int8"}], ids=str)
def test_more_room_gives_less_drift_and_too_little_is_refused(form, weights, tmp_path):
    original, drifts = decoder(blocks=4), []
    with pytest.raises(fastsim.OptionError, match="max_size: the smallest size") as refusal:
        fastsim.simplify(original, max_size="10KB", **form)
    least = round(float(re.findall(r"([\d.]+)MB", str(refusal.value))[0]) * 1e6)
    with pytest.raises(fastsim.OptionError):
        fastsim.simplify(original, max_size=least - 1000, **form)
    for limit in (least, least + 60_000, least + 200_000):
        result = fastsim.simplify(original, tmp_path / "out.onnx", max_size=limit, weights=weights, **form)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= limit
        drifts.append(drift(original, result.to_proto()))
    assert drifts[0] > drifts[1] > drifts[2]


@pytest.mark.parametrize("size", ["10%", "0", "large", -5])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises(fastsim.OptionError, match="must be a size such as 80MB"):
        fastsim.simplify(decoder(), max_size=size, **INT4)


def counting_model(rows=256):
    """After any token, it all but surely writes the next higher one."""
    table = 4 * weight(rows, 64)
    nodes = "e = Gather(table, input_ids) y = MatMul(e, head) y2 = Concat<axis=1>(past, e)"
    built = model(
        "int64[b,s] input_ids, float[b,p,64] past", nodes, table=table, head=8 * np.roll(table, 1, 0).T.copy()
    )
    built.graph.node[-1].output[0] = "present"
    built.graph.output[1].CopyFrom(helper.make_tensor_value_info("present", TensorProto.FLOAT, ["b", "t", 64]))
    onnx.checker.check_model(built)
    return built


def test_a_model_with_few_positions_is_calibrated_on_those():
    original = counting_model()
    original.graph.initializer.append(numpy_helper.from_array(weight(40, 64) / 10, "places"))
    original.graph.input.append(helper.make_tensor_value_info("position_ids", TensorProto.INT64, ["b", "s"]))
    original.graph.node[0].output[0] = "token"
    original.graph.node.insert(1, helper.make_node("Gather", ["places", "position_ids"], ["place"]))
    original.graph.node.insert(2, helper.make_node("Add", ["token", "place"], ["e"]))
    result = fastsim.simplify(original, calibrate=True, **INT4).to_proto()
    assert error(run(original), run(result)) < 0.2


def test_a_model_with_a_cache_writes_its_own_text(monkeypatch):
    written, prompts = [], writing.Decoder.prompts
    monkeypatch.setattr(writing.Decoder, "prompts", lambda *given: written.append([*prompts(*given)]) or written[-1])
    first, second = (fastsim.simplify(counting_model(), calibrate=True, **INT4).to_proto() for _ in range(2))
    *texts, starts = (feed["input_ids"] for feed in written[0][-1])
    assert [text.shape for text in texts] == [(1, writing.LENGTH)] * writing.SEQUENCES
    assert (np.diff(np.concatenate(texts)) % 256 == 1).mean() > 0.98
    assert starts.shape[1] == 1
    assert first == second
    fastsim.simplify(counting_model(), calibrate={"input_ids": texts[0]}, **INT4)
    assert len(written) == 2


def test_a_size_may_be_a_float_and_is_not_cut_short():
    assert [Request().read({"max_size": size}).max_size for size in (80e6, "1.001MB")] == [80_000_000, 1_001_000]


@pytest.mark.parametrize("dtype", [TensorProto.BFLOAT16, TensorProto.DOUBLE])
def test_weights_that_become_float32_change_their_basis_in_that_type(dtype):
    original = decoder()
    for tensor in (it for it in original.graph.initializer if it.data_type == TensorProto.FLOAT):
        numbers = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(dtype))
        tensor.CopyFrom(numpy_helper.from_array(numbers, tensor.name))
    original.graph.output[0].type.tensor_type.elem_type = dtype
    widening = {"dtype": "float32", "io_types": {helper.tensor_dtype_to_np_dtype(dtype).name: "float32"}}
    result = fastsim.simplify(original, **UNQUANTIZED, **widening)
    assert result.report.rules["rotate-stream"] == 1
    assert drift(fastsim.simplify(original, **widening).to_proto(), result.to_proto()) < 2e-5
