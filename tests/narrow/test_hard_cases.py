"""Sizes, changes of basis and calibration, on models and samples that are unlike the usual ones."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fastsim

from .decoders import VOCABULARY, WIDTH, decoder, tokens
from .support import error, model, operators, run, weight, weight_bytes

INT4 = {"target": "onnxruntime", "quantize": "int4"}
UNQUANTIZED = {"quantize": "int4", "skip": ["quantize-weights"], "calibrate": True}


def shared_layer():
    steps = " ".join(f"h{at} = Gemm<alpha=0.5>(x{at}, w, x{at}) x{at + 1} = Tanh(h{at})" for at in range(60))
    built = model("float[b,64] x0", f"{steps} y = Relu(x60)", w=weight(64, 64))
    return onnx.compose.add_prefix(built, "/encoder/layer_groups.0/layers.0/attention/", rename_initializers=False)


def shared_table():
    steps = (f"j{at} = Add(i, {at + 1}) g{at} = Gather(w, j{at}) y{at} = MatMul(g{at}, t)" for at in range(30))
    return model("int64[b] i", f"t = Transpose(w) {' '.join(steps)}", w=weight(VOCABULARY, WIDTH))


def long_dims():
    steps = " ".join(f"x{at + 1} = Sin(x{at})" for at in range(200))
    dims = ",".join(letter * 80 for letter in "abc")
    built = model(f"float[{dims},64] x0", f"{steps} y = MatMul(x200, w)", w=weight(64, 64))
    del built.graph.value_info[:]
    return built


@pytest.mark.parametrize("weights", ["inline", "external"])
@pytest.mark.parametrize("form", [INT4, INT4 | {"dtype": "float16"}, {"quantize": "int4", "opset": 21}], ids=str)
@pytest.mark.parametrize("build", [shared_layer, shared_table, long_dims])
def test_the_size_holds_where_the_graph_outweighs_the_weights(build, form, weights, tmp_path):
    with pytest.raises(fastsim.OptionError) as refusal:
        fastsim.simplify(build(), max_size=1, **form)
    least = round(float(re.findall(r"([\d.]+)MB", str(refusal.value))[0]) * 1e6)
    fastsim.simplify(build(), tmp_path / f"{'m' * 100}.onnx", max_size=least, weights=weights, **form)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= least


def head(scale):
    return model("float[b,64] x", "y = Gemm<transB=1>(x, w)", w=scale * weight(4096, 64))


@pytest.mark.parametrize(("original", "products"), [(head(1), 2), (head(0.001), 1), (shared_table(), 30)])
def test_a_head_is_cut_in_two_only_if_that_saves_what_it_adds(original, products):
    assert operators(fastsim.simplify(original, **INT4).to_proto()).count("MatMulNBits") == products


def test_the_matrices_that_undo_a_basis_come_out_of_the_budget_in_float16_too():
    original = decoder(blocks=16, outputs="y2 = Identity(x1)")
    plain, calibrated = (
        weight_bytes(fastsim.simplify(original, dtype="float16", **INT4, **step).to_proto())
        for step in ({}, {"calibrate": True})
    )
    assert calibrated < plain + WIDTH * WIDTH


@pytest.mark.parametrize("is_tied", [True, False])
def test_rows_that_are_compared_stay_exact(is_tied):
    original = decoder(blocks=3, is_tied=is_tied, outputs="z = Equal(x0, 0.0) y2 = Cast<to=1>(z)")
    table = next(it for it in original.graph.initializer if it.name == "table")
    rows = numpy_helper.to_array(table).copy()
    rows[:500, ::2] = 0
    table.CopyFrom(numpy_helper.from_array(rows, "table"))
    expected = run(original, **tokens())[1]
    assert expected.any()
    for options in (UNQUANTIZED, INT4 | {"calibrate": True}):
        result = fastsim.simplify(original, **options)
        assert result.report.rules["rotate-stream"] == 1
        np.testing.assert_array_equal(run(result.to_proto(), **tokens())[1], expected)


@pytest.mark.parametrize(("columns", "is_head"), [(256, True), (255, False)])
def test_a_wide_model_with_few_tokens_has_a_head(columns, is_head):
    original = decoder(is_tied=False)
    for tensor in original.graph.initializer:
        if dims := {"table": (256, WIDTH), "head": (WIDTH, columns)}.get(tensor.name):
            tensor.CopyFrom(numpy_helper.from_array(weight(*dims), tensor.name))
    original.graph.output[0].type.tensor_type.shape.dim[2].dim_value = columns
    result, ids = fastsim.simplify(original, **UNQUANTIZED), np.arange(256)[None]
    assert ("rotate-stream" in result.report.rules) == is_head
    assert error(run(original, input_ids=ids), run(result.to_proto(), input_ids=ids)) < 2e-5


@pytest.mark.parametrize(
    ("rows", "is_enough"),
    [
        (np.zeros((500, 64)), False),
        (np.ones((500, 64)), False),
        (np.full((500, 64), np.nan), False),
        (weight(1, 64), False),
        (weight(40, 64), True),
    ],
    ids=["zeros", "ones", "NaN", "one row", "enough"],
)
def test_a_sample_that_shows_too_little_is_not_fitted_to(rows, is_enough):
    original = model("float[b,64] x", "h = MatMul(x, float[64,64]) r = Sin(h) y = MatMul(r, float[64,64])")
    result = fastsim.simplify(original, calibrate={"x": rows.astype(np.float32)}, **INT4)
    assert (result.to_proto() != fastsim.simplify(original, **INT4).to_proto()) == is_enough
    assert ["2 of 2 layers saw fewer than 32" in it for it in result.report.warnings] == ([] if is_enough else [True])


def test_a_text_of_one_token_over_and_over_is_warned_of():
    report = fastsim.simplify(decoder(), calibrate={"input_ids": np.zeros((4, 256), np.int64)}, **INT4).report
    assert "saw fewer than 32 different tokens" in report.warnings[0]
