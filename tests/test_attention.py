"""A decoder's attention layers under every style of mask, and the targets that ask for them."""

import numpy as np
import onnx
import pytest

import fastsim
from fastsim.runtime.sessions import open_session
from harness import build, operators, parse, simplify

HEADS, SHARED, SIZE = 4, 2, 4
LOWEST = {"float": "-3.4028234663852886e38", "float16": "-65504.0"}

# Each makes `masked` of `scores`, given `allowed`, `padding` (1 or 0) and `causal`.
STYLES = {
    "-inf": "bias = Where(allowed, zero, infinite) masked = Add(scores, bias)",
    "lowest": "bias = Where(allowed, zero, lowest) masked = Add(scores, bias)",
    "finite": "bias = Where(allowed, zero, finite) masked = Add(scores, bias)",
    "filled with -inf": "masked = Where(allowed, scores, infinite)",
    "times lowest": """kept = CastLike(padding, zero) hidden = Sub(one, kept) bias = Mul(hidden, lowest)
        masked = Add(scores, bias)""",
    "in integers": """hidden = Sub(1, padding) far = Mul(hidden, -10000) bias = CastLike(far, zero)
        masked = Add(scores, bias)""",
    "two terms": """late = Where(causal, zero, lowest) kept = CastLike(padding, zero) hidden = Sub(one, kept)
        padded = Mul(hidden, lowest) bias = Add(late, padded) masked = Add(scores, bias)""",
    "filled with lowest": "masked = Where(allowed, scores, lowest)",
    "scaled afterwards": "bias = Where(allowed, zero, lowest) low = Add(scores, bias) masked = Div(low, root)",
    "clamped": "bias = Where(allowed, zero, infinite) low = Add(scores, bias) masked = Max(low, lowest)",
}
# In float16 the lowest number does not swallow a score, so no added mask can stand for these.
ONLY_SINGLE = ("filled with lowest", "clamped")

# The mask of each sequence, and how many of its tokens are new.
RUNS = {
    "an empty cache": ([[1, 1, 1], [1, 1, 1]], 3),
    "left padding": ([[0, 0, 1, 1], [1, 1, 1, 1]], 4),
    "holes": ([[1, 0, 1, 0, 1]], 1),
    "a wholly masked sequence": ([[0, 0, 0], [0, 1, 1]], 2),
    "several new tokens on a cache": ([[0, 1, 1, 1, 1, 1], [1, 1, 0, 1, 1, 1]], 3),
}


def layer(style, dtype="float", is_guarded=False, opset=23):
    code, width = onnx.TensorProto.DataType.Value(dtype.upper()), HEADS * SIZE
    numbers = {"zero": "0.0", "one": "1.0", "finite": "-10000.0", "lowest": LOWEST[dtype], "root": "2.0"}
    constants = " ".join(f"{name} = Cast<to={code}>({number})" for name, number in numbers.items())
    cached = " ".join(
        f"""{x}1 = Reshape({x}, [0,0,{SHARED},{SIZE}]) {x}2 = Transpose<perm=[0,2,1,3]>({x}1)
        {present} = Concat<axis=2>(past_{x}, {x}2) {x}3 = Unsqueeze({present}, [2])
        {x}4 = Expand({x}3, [1,1,{HEADS // SHARED},1,1]) {x}5 = Reshape({x}4, [0,{HEADS},-1,{SIZE}])"""
        for x, present in (("k", "y2"), ("v", "y3"))
    )
    guard = "nan = IsNaN(soft) weights = Where(nan, zero, soft)" if is_guarded else "weights = Identity(soft)"
    model = parse(
        f"""{dtype}[B,S,{width}] q, {dtype}[B,S,{SHARED * SIZE}] k, {dtype}[B,S,{SHARED * SIZE}] v,
        {dtype}[B,{SHARED},P,{SIZE}] past_k, {dtype}[B,{SHARED},P,{SIZE}] past_v, int64[B,T] mask, bool[S,T] causal""",
        f"""{constants} minus = Div(-1.0, 0.0) infinite = Cast<to={code}>(minus)
        padding = Unsqueeze(mask, [1,2]) real = Cast<to=9>(padding) allowed = And(real, causal)
        q1 = Reshape(q, [0,0,{HEADS},{SIZE}]) q2 = Transpose<perm=[0,2,1,3]>(q1) {cached}
        k6 = Transpose<perm=[0,1,3,2]>(k5) product = MatMul(q2, k6) scores = Div(product, root)
        {STYLES[style]} soft = Softmax(masked) {guard}
        mixed = MatMul(weights, v5) back = Transpose<perm=[0,2,1,3]>(mixed) y = Reshape(back, [0,0,{width}])""",
        opset,
    )
    for output, rank in zip(model.graph.output, (3, 4, 4), strict=True):
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * rank))
    return model


def feeds(mask, new, dtype):
    rng, (batch, total) = np.random.default_rng(0), np.shape(mask)
    shapes = {"q": (batch, new, HEADS * SIZE)} | dict.fromkeys("kv", (batch, new, SHARED * SIZE))
    shapes |= dict.fromkeys(["past_k", "past_v"], (batch, SHARED, total - new, SIZE))
    floats = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    return floats | {"mask": np.int64(mask), "causal": np.tri(new, total, total - new, dtype=bool)}


@pytest.mark.parametrize("is_guarded", [False, True], ids=["bare", "guarded"])
@pytest.mark.parametrize("dtype", LOWEST)
@pytest.mark.parametrize("style", STYLES)
def test_every_row_agrees_under_every_mask(style, dtype, is_guarded):
    model = layer(style, dtype, is_guarded)
    result = fastsim.simplify(model, opset=23).to_proto()
    onnx.checker.check_model(result, full_check=True)
    is_fused = dtype == "float" or style not in ONLY_SINGLE
    assert {"Softmax", "Transpose"}.isdisjoint(operators(result).split()) == is_fused
    original, simplified = (open_session(it.SerializeToString(), threads=1) for it in (model, result))
    numpy_type, tolerance = (
        (np.float32, 1e-3 if style in ("finite", "in integers") else 1e-5) if dtype == "float" else (np.float16, 1e-2)
    )
    for title, (mask, new) in RUNS.items():
        given = feeds(mask, new, numpy_type)
        for old, fused in zip(original.run(None, given), simplified.run(None, given), strict=True):
            np.testing.assert_allclose(fused, old, atol=tolerance, err_msg=title)


def test_a_cache_stays_outside_if_the_new_keys_may_be_none():
    model = build(
        "float[1,2,3,4] q, float[1,2,N,4] k, float[1,2,N,4] v, float[1,2,5,4] past_k, float[1,2,5,4] past_v",
        """keys = Concat<axis=2>(past_k, k) values = Concat<axis=2>(past_v, v) t = Transpose<perm=[0,1,3,2]>(keys)
        scores = MatMul(q, t) weights = Softmax(scores) y = MatMul(weights, values)""",
        23,
    )
    assert operators(simplify(model, opset=23)[0]) == "Concat Concat Attention"


def test_the_last_reader_of_a_table_is_fused_too():
    turned = " ".join(
        f"""{x}0 = Transpose<perm=[0,2,1,3]>({x}) {x}1, {x}2 = Split<axis=3, num_outputs=2>({x}0) {x}3 = Neg({x}2)
        {x}4 = Concat<axis=3>({x}3, {x}1) {x}5 = Mul({x}0, cos) {x}6 = Mul({x}4, sin) {y} = Add({x}5, {x}6)"""
        for x, y in (("q", "y"), ("k", "y2"))
    )
    spare = " ".join(f"unread{count} = Neg(q)" for count in range(8))
    tables = "both = Concat<axis=2>(f, f) c = Cos(both) s = Sin(both) cos = Unsqueeze(c, [1]) sin = Unsqueeze(s, [1])"
    model = build("float[B,S,2,4] q, float[B,S,2,4] k, float[1,S,2] f", f"{spare} {tables} {turned}", 23)
    assert fastsim.simplify(model, opset=23).report.after.operators["RotaryEmbedding"] == 2


def test_explain_says_why_an_attention_stays():
    def reasons(model, **options):
        explanations = fastsim.simplify(model, explain="Softmax", **options).report.explanations
        return [it.reason.partition("; `without")[0] for it in explanations["Softmax"]]

    assert reasons(layer("-inf", is_guarded=True, opset=18)) == ["it is part of an Attention, which needs opset=23"]
    assert reasons(layer("-inf")) == ["it is part of an Attention, which needs opset=23"]
    assert reasons(layer("-inf"), exact=True) == ["the rule attention would remove it, but exact=True turns that off"]
    assert "added mask cannot stand for" in reasons(layer("filled with lowest", "float16"), opset=23)[0]


def opset_of(result):
    return result.to_proto().opset_import[0].version


def test_onnxruntime_gets_the_opset_that_it_gains_by():
    model = layer("lowest", opset=18)
    assert any('target="onnxruntime"' in note for note in fastsim.simplify(model).report.notes)
    result = fastsim.simplify(model, target="onnxruntime")
    assert (opset_of(result), result.report.after.operators["Attention"]) == (23, 1)
    assert result.report.notes == ("The result needs onnxruntime 1.28 or later.",)
    assert fastsim.simplify(result.to_proto(), target="onnxruntime").to_proto() == result.to_proto()
    assert opset_of(fastsim.simplify(model, target="onnxruntime", opset=21)) == 21
    assert opset_of(fastsim.simplify(build("float[N] x", "y = Relu(x)", 13), target="onnxruntime")) == 13


def test_the_opset_stops_where_onnxruntime_would_lose_an_operator():
    model = layer("lowest", opset=18)
    model.graph.node.append(onnx.helper.make_node("RandomNormalLike", ["q"], ["noise"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("noise", onnx.TensorProto.FLOAT, [None] * 3))
    assert opset_of(fastsim.simplify(model, target="onnxruntime")) == 18


def test_a_target_keeps_its_forms_and_is_offered():
    target, rule = "openvino", "hard-sigmoid"
    model = build("float[N] x", "a = Add(x, 3.0) c = Clip(a, 0.0, 6.0) m = Mul(x, c) y = Div(m, 6.0)", 13)
    report = fastsim.simplify(model).report
    assert rule in report.rules
    assert any(f'target="{target}" turns off {rule}' in note for note in report.notes)
    assert rule not in fastsim.simplify(model, target=target).report.rules
