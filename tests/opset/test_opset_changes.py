"""The conversions that do more than move an attribute, at dynamic sizes and with near misses."""

import numpy as np
import onnx
import pytest
from samples import assert_close, run, written

import fastsim
from harness import assert_agree, build, operators

X, IMAGE = "float[N,4] x", "float[1,1,5,7] x"
HEADS = "float[B,S,8] q, float[B,S,4] k, float[B,S,4] v"
PAST = "float[B,1,P,4] pk, float[B,1,P,4] pv"
GROUPED = "Attention<q_num_heads=2, kv_num_heads=1"


def converted(model, opset, *, sizes=(0, 1, 2, 5), rounds=False, **options):
    result = fastsim.simplify(model, opset=opset, **options).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == opset
    assert_agree(model, result, sizes, rounds=rounds)
    assert fastsim.simplify(result, opset=opset, **options).to_proto() == result, "a second run changed it"
    return result


@pytest.mark.parametrize("opset", [11, 13, 19])
@pytest.mark.parametrize(
    ("scales", "count"), [("[1.0,1.0,0.6,0.6]", 1), ("[1.0,1.0,1.7,2.5]", 1), ("[1.0,1.0,0.6,1.7]", 2)]
)
def test_a_nearest_resize_of_opset_10_rounds_up_where_it_shrinks(scales, count, opset):
    result = converted(build(IMAGE, f"y = Resize(x, {scales})", 10), opset)
    assert operators(result).split() == ["Resize"] * count


def test_a_nearest_resize_of_opset_10_may_have_its_scales_only_at_run_time():
    sample = written(f"{IMAGE}, float[4] s", "y = Resize(x, s)", 10)
    result = fastsim.simplify(sample.model, opset=13).to_proto()
    for scales in ([1, 1, 0.6, 1.7], [1, 1, 2.5, 0.45]):
        feeds = {**sample.feeds, "s": np.float32(scales)}
        assert_close(run(result, feeds), run(sample.model, feeds), str(scales))


@pytest.mark.parametrize("opset", [21, 17])
@pytest.mark.parametrize("shape", ["2,4,3", "N,4,M"])
def test_group_normalization_of_opset_18_has_a_scale_for_each_group(shape, opset):
    model = written("float[2,4,3] x", "y = GroupNormalization<num_groups=2>(x, float[2], float[2])", 18)
    for dim, size in zip(model.model.graph.input[0].type.tensor_type.shape.dim, shape.split(","), strict=True):
        if size.isalpha():
            dim.dim_param = size
    result = fastsim.simplify(model.model, opset=opset).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert_close(run(result, model.feeds), run(model.model, model.feeds), shape)


def test_stale_value_info_does_not_mislead():
    model = build("float[2,3,4] x", "a = Neg(x) y = Softmax<axis=1>(a)", 11)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [2, 12]))
    result = fastsim.simplify(model, opset=13).to_proto()
    del model.graph.value_info[:]
    assert_agree(model, result)


def test_old_broadcasting_finds_ranks_through_other_old_nodes():
    old = written("float[27] x", "a = Reshape<shape=[3,3,3]>(x) y = Add<broadcast=1, axis=0>(a, float[3])", 4)
    new = written("float[27] x", "a = Reshape(x, k) y = Add(a, float[3,1,1]) k = Identity([3,3,3])", 9)
    assert_close(run(fastsim.simplify(old.model, opset=13).to_proto(), old.feeds), run(new.model, new.feeds), "")


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(
    ("inputs", "nodes", "source"),
    [
        (X, "y = LayerNormalization(x, float[4], float[4])", 17),
        ("float16[N,2,4] x", "y, y2, y3 = LayerNormalization<axis=1>(x, float16[2,4])", 17),
        (X, "y = RMSNormalization<epsilon=0.1>(x, float[4])", 23),
        ("float[N,4,M] x", "y = GroupNormalization<num_groups=2>(x, float[4], float[4])", 21),
        (X, 'a = Gelu(x) b = Gelu<approximate="tanh">(a) c = HardSwish(b) y = Mish(c)', 20),
        ("float[N,M] x", "y = Trilu<upper=0>(x, 1) y2 = Trilu(x)", 14),
        ("float[N,M,2] x", "y = Shape<start=-2>(x) y2 = Shape<end=1>(x) y3 = Softmax<axis=1>(x)", 15),
        ("float[N,M] x", "y, y2, y3 = Split<num_outputs=3, axis=1>(x)", 18),
        ("float[N,M] x", "y = Pad(x, [1,2], 0.5, [-1])", 18),
        ("float[N,3,4] x", "s = Shape<end=1>(x) t = Concat<axis=0>([12], s) y = Reshape<allowzero=1>(x, t)", 15),
        ("int64[N] x, int64[N] z", "y = Max(x, z) y2 = Clip(x, 2, 3) y3 = LessOrEqual(x, z)", 13),
        ("float[B,2,S,4] x, float[B,S,2] c, float[B,S,2] s", "y = RotaryEmbedding<interleaved=1>(x, c, s)", 23),
        (f"{HEADS}, {PAST}", f'y, y2, y3 = {GROUPED}, is_causal=1>(q, k, v, "", pk, pv)', 23),
        (f"{HEADS}, bool[B,1,S,S] m", f"y = {GROUPED}, softcap=2.0>(q, k, v, m)", 24),
    ],
)
def test_lowering_keeps_dims_dynamic(inputs, nodes, source, opset):
    # onnxruntime runs these originals only on inputs that are large enough.
    sizes = (3, 5) if any(name in nodes for name in ("Attention", "GroupNormalization", "Split")) else (0, 1, 5)
    converted(build(inputs, nodes, source), opset, sizes=sizes, rounds=True)


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_rows_that_are_wholly_masked_agree(masked):
    sample = written("float[1,1,2,4] q, float[2,2] m", "y = Attention(q, q, q, m)", 23)
    feeds = {**sample.feeds, "m": np.float32([[masked, masked], [0, masked]])}
    assert_close(run(fastsim.simplify(sample.model, opset=13).to_proto(), feeds), run(sample.model, feeds), "")


@pytest.mark.parametrize(
    ("shape", "entries", "is_copied"),
    [
        ("N,2,3,M", "n, [6], m", False),
        ("N,6,M", "n, [2,3], m", False),
        ("2,3,N,4,M", "[6], n, [2,2,1], m", False),
        ("N,M", "m, n", True),
        ("N,M,2", "m, [2], n", True),
    ],
)
def test_a_reshape_keeps_its_zeros(shape, entries, is_copied):
    n, m = (shape.split(",").index(name) for name in "NM")
    sizes = f"s = Shape(x) n = Gather(s, [{n}]) m = Gather(s, [{m}])"
    model = build(f"float[{shape}] x", f"{sizes} t = Concat<axis=0>({entries}) y = Reshape<allowzero=1>(x, t)", 14)
    assert ("Expand" in operators(converted(model, 11))) == is_copied
    assert "Expand" not in operators(converted(model, 13, sizes=(1, 2), nonempty_dims=True))


def test_a_refusal_gives_the_lowest_opset_for_the_whole_model():
    model = build(X, 'a = Einsum<equation="ij->ji">(x) b = Cos(a) y = Pad<mode="wrap">(b, [1,0,1,0])', 21)
    with pytest.raises(fastsim.OptionError, match=r"Pad is in the way.*the lowest that would do is opset=19"):
        fastsim.simplify(model, opset=11)
    converted(model, 19, sizes=(1, 2))


def test_simplifying_first_removes_what_cannot_be_lowered():
    model = build("int32[N,2] x", "k = BitwiseAnd(int32[2]{6,7}, int32[2]{3,5}) y = Mul(x, k)", 18)
    assert operators(converted(model, 11)) == "Mul"


def test_a_lowered_model_has_the_ir_of_its_opset_and_no_offer_of_a_higher_one():
    result = fastsim.simplify(build(X, "y = HardSwish(x)", 21), opset=11)
    assert (result.to_proto().ir_version, result.report.notes) == (6, ())


def test_a_plugin_does_not_turn_into_the_standard_operator_of_its_name():
    model = written(X, "y = Gelu(x)", 17).model
    assert operators(fastsim.simplify(model, opset=19).to_proto()) == "Gelu"
    with pytest.raises(fastsim.OptionError, match=r"Gelu is in the way.*the highest that would do is opset=19"):
        fastsim.simplify(model, opset=20)


def test_an_operator_that_onnxruntime_loses_gets_a_warning():
    model = build(X, "y = RandomNormalLike(x)", 17)
    assert not fastsim.simplify(model, opset=21).report.warnings
    assert "cannot run RandomNormalLike from opset 22" in fastsim.simplify(model, opset=23).report.warnings[0]


def test_converting_is_listed_as_rounding_and_an_exact_run_does_it_all_the_same():
    model = build("float[N,64] x", "y = LayerNormalization(x, float[64])", 17)
    assert next(rule.rounds for rule in fastsim.rules() if rule.name == "convert-opset")
    assert "LayerNormalization" not in operators(converted(model, 13, sizes=(1, 2), rounds=True, exact=True))
    with pytest.raises(fastsim.CheckError, match=r"convert-opset causes it, .* writes an operator out\.$"):
        fastsim.simplify(model, opset=13, exact=True, check_rtol=0)
