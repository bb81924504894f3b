"""The engine behind `--check`: finding inputs, running in stages and judging differences."""

import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from fastsim.checking import stages
from fastsim.checking.reference import Reference
from fastsim.errors import OptionError
from fastsim.files import walks
from fastsim.options import Request
from fastsim.report import Check

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1]>'


class Model:
    """A subject made from text and named weights. It counts how often each weight is read."""

    def __init__(self, text: str, **weights: np.ndarray) -> None:
        self.proto = onnx.parser.parse_model(HEADER + text)
        self.proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
        self.whole = self.proto.SerializeToString()
        self.reads = Counter[int]()
        self._weights: list[bytes] = []
        for tensor in walks.model_tensors(self.proto):
            array = numpy_helper.to_array(tensor)
            if array.nbytes >= 1024:
                reference = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
                reference.data_location = onnx.TensorProto.EXTERNAL
                for key, value in (("location", "weights"), ("offset", len(self._weights)), ("length", array.nbytes)):
                    reference.external_data.add(key=key, value=str(value))
                tensor.CopyFrom(reference)
                self._weights.append(array.tobytes())

    def skeleton(self) -> bytes:
        return self.proto.SerializeToString()

    def read_weight(self, index: int) -> bytes:
        self.reads[index] += 1
        return self._weights[index]


def weight(*shape: int, seed: int = 0, dtype: type = np.float32) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(shape) / math.sqrt(shape[0])).astype(dtype)


def check(original: Model, candidate: Model | None = None, **settings: Any) -> Check:
    request = Request(check_shapes=settings.pop("shapes", None), check_runs=settings.pop("runs", 1))
    request = request.read({f"check_{name}": value for name, value in settings.items()})
    return Reference(original, request).compare(candidate or original)


def tried(result: Check, name: str) -> set[str]:
    """The values that a dim or a switch took in a check that passed."""
    assert result.status == "passed", result.reason
    return {dict(item.split("=") for item in run.split(", "))[name] for run in result.runs}


def unary(body: str, dtype: str = "float") -> Model:
    return Model(f"g ({dtype}[N, 4] x) => ({dtype}[?, ?] y) {{ {body} }}")


def scaled(factor: float, dtype: str = "float") -> Model:
    return unary(f"k = Constant<value = double {{{factor!r}}}>() c = CastLike(k, x) y = Mul(x, c)", dtype)


# Verdicts


def test_reports_the_largest_difference_of_each_output() -> None:
    text = "g (float[3] x) => (float[3] a, float[3] b) <float k = {%s}> { a = Neg(x) b = Add(x, k) }"
    result = check(Model(text % 1), Model(text % 1.5))
    assert result.status == "failed"
    assert "'b'" in result.reason
    assert result.differences == (("a", 0, True), ("b", pytest.approx(0.5), False))


@pytest.mark.parametrize(
    ("dtype", "rounding", "fault"), [("float16", 2e-3, 5e-2), ("float", 1e-5, 1e-3), ("double", 1e-12, 1e-7)]
)
def test_default_tolerance_follows_the_type(dtype: str, rounding: float, fault: float) -> None:
    reference = Reference(scaled(1.0, dtype), Request())
    rounded = reference.compare(scaled(1 + rounding, dtype))
    assert rounded.status == "passed"
    assert rounded.differences[0].largest > 0
    assert reference.compare(scaled(1 + fault, dtype)).status == "failed"


def test_half_precision_weights_loosen_a_float_output() -> None:
    text = "g (float[N, 32] x) => (float[N, 32] y) { h = Cast<to=10>(x) m = MatMul(h, w) y = Cast<to=1>(m) }"
    w = weight(32, 32, dtype=np.float16)
    assert check(Model(text, w=w), Model(text, w=np.nextafter(w, np.float16(9)))).status == "passed"
    assert check(Model(text, w=w), Model(text, w=w.T)).status == "failed"


def test_given_tolerances_replace_the_defaults() -> None:
    assert check(scaled(1.0), scaled(1.01), rtol=0.02).status == "passed"
    assert check(scaled(1.0), scaled(1.01), atol=0.1).status == "passed"
    assert check(scaled(1.0), scaled(1.000001), rtol=0).status == "failed"


def test_masked_scores_do_not_hide_a_fault() -> None:
    text = "g (float[2] x) => (float[2] y) <float[2] k = {%s, -3.4e38}> { y = Add(x, k) }"
    assert check(Model(text % 0), Model(text % 1)).status == "failed"


def test_integers_must_be_equal_however_large() -> None:
    text = "g (int64[2] x) => (int64[2] y) <int64 k = {%d}> { y = Add(x, k) }"
    assert check(Model(text % 2**60), Model(text % (2**60 + 1))).differences[0].within_tolerance is False


@pytest.mark.parametrize("body", ["y = Transpose(x)", "r = Sqrt(x) y = Mul(r, r)"])
def test_another_shape_or_a_new_nan_is_infinitely_far(body: str) -> None:
    assert check(unary("y = Identity(x)"), unary(body)).differences == (("y", math.inf, False),)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Unheard(x)", "does not load"),
        ("s = Constant<value_ints=[2, 4]>() y = Reshape(x, s)", "does not run (N=1)"),
    ],
)
def test_a_broken_candidate_fails_silently(body: str, reason: str, capfd: pytest.CaptureFixture[str]) -> None:
    result = check(unary("y = Identity(x)"), unary(body))
    assert result.status == "failed"
    assert reason in result.reason
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Unheard(x)", "does not load"),
        ("i = Constant<value_ints=[9999]>() y = Gather(x, i)", "does not run"),
        ("y = RandomNormalLike(x)", "random"),
        ("y = RandomNormalLike<seed=1.0>(x)", "random"),
        ("z = Sub(x, x) y = Div(z, z)", "empty or NaN"),
        ("z = Constant<value_ints=[0]>() y = Slice(x, z, z)", "empty or NaN"),
    ],
)
def test_an_original_that_proves_nothing_is_unchecked(body: str, reason: str) -> None:
    result = check(unary(body))
    assert result.status == "unchecked"
    assert reason in result.reason


def test_noise_that_the_given_inputs_turn_off_is_not_random() -> None:
    model = Model(
        "g (float[4] x, float gain) => (float[4] y) { r = RandomNormalLike(x) n = Mul(r, gain) y = Add(x, n) }"
    )
    assert check(model).status == "unchecked"
    assert check(model, inputs={"gain": np.float32(0)}).status == "passed"


@pytest.mark.parametrize(
    ("signature", "body", "wrong"),
    [
        ("(float[N] x) => (seq(float[N]) y)", "y = SequenceConstruct(x, x)", "y = SequenceConstruct(x)"),
        ("(seq(float[N]) x) => (float[?] y)", "y = ConcatFromSequence<axis=0>(x)", "y = Constant<value_floats=[1.]>()"),
        ("(float[N] x) => (optional(float[N]) y)", "y = Optional(x)", "n = Neg(x) y = Optional(n)"),
        ("(string[N] x) => (string[N] y)", "y = Identity(x)", "y = StringConcat(x, x)"),
        (
            "(float[N, 2] x) => (seq(map(int64, float)) y)",
            "y = ai.onnx.ml.ZipMap<classlabels_int64s=[1, 2]>(x)",
            "y = ai.onnx.ml.ZipMap<classlabels_int64s=[2, 1]>(x)",
        ),
    ],
)
def test_values_other_than_numeric_tensors(signature: str, body: str, wrong: str) -> None:
    original = Model(f"g {signature} {{ {body} }}")
    assert check(original).status == "passed"
    result = check(original, Model(f"g {signature} {{ {wrong} }}"))
    assert result.status == "failed"
    assert result.differences


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (bfloat16[2] y) { y = Cast<to=16>(x) }",
        "g (bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }",
        "g (map(int64, float) x) => (float[1, 1] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1]>(x) }",
    ],
)
def test_types_that_cannot_cross_to_numpy_are_unchecked(text: str) -> None:
    result = check(Model(text))
    assert result.status == "unchecked"
    assert result.reason


# Finding inputs

DECODER = """
g (int64[%s] input_ids, int64[%s] attention_mask, int64[%s] position_ids, float[%s] past_key) => (float[?, ?, ?] y)
<int64[1] one = {1}, int64[1] two = {2}> {
    tokens = Gather(vocabulary, input_ids)
    places = Gather(positions, position_ids)
    new = Add(tokens, places)
    old = Squeeze(past_key, one)
    all = Concat<axis=1>(old, new)
    mask = Cast<to=1>(attention_mask)
    column = Unsqueeze(mask, two)
    y = Mul(all, column)
}"""


def decoder(ids: str, mask: str, past: str, text: str = DECODER) -> Model:
    return Model(text % (ids, mask, ids, past), vocabulary=weight(6, 8), positions=weight(16, 8))


@pytest.mark.parametrize(
    "dims",
    [
        ("batch, seq", "batch, total", "batch, 1, past, 8"),
        ("batch, seq", 'batch, "past + 1"', "batch, 1, past, 8"),
        ("?, ?", "?, ?", "?, 1, ?, 8"),
        ("-1, -1", "-1, -1", "-1, 1, -1, 8"),
        ("u0, u1", "u2, u3", "u4, 1, u5, 8"),
        ("batch, 2", "batch, total", "batch, 1, 7, 8"),
    ],
)
def test_a_decoder_needs_no_help_and_a_dropped_mask_shows(dims: tuple[str, str, str]) -> None:
    reference = Reference(decoder(*dims), Request())
    result = reference.compare(decoder(*dims))
    assert result.status == "passed", result.reason
    assert len(set(result.runs)) >= 3
    assert reference.compare(decoder(*dims, DECODER.replace("Mul(all, column)", "Identity(all)"))).status == "failed"


def test_group_query_attention_gets_several_batches_and_lengths() -> None:
    result = check(
        Model("""
        g (float[batch, seq, 48] x, int64[batch, total] attention_mask, float[batch, 1, past, 16] past_key,
           float[batch, 1, past, 16] past_value) => (float[?, ?, ?] y) <int64[1] one = {1}, int64 axis = {1}> {
            count = ReduceSum<keepdims=0>(attention_mask, one)
            last = Sub(count, one)
            lengths = Cast<to=6>(last)
            shape = Shape(attention_mask)
            width = Gather(shape, axis)
            all = Cast<to=6>(width)
            y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(
                x, "", "", past_key, past_value, lengths, all)
        }""")
    )
    assert all(len(tried(result, dim)) >= 2 for dim in ("batch", "seq", "past", "total"))


def test_finds_the_only_image_size_and_the_channels() -> None:
    text = """g (float[n, c, h, w] x) => (float[?, ?, ?, ?] y) {
        patches = Conv<strides=[16, 16]>(x, kernel)
        y = Add(patches, places)
    }"""
    result = check(Model(text, kernel=weight(1, 5, 16, 16), places=weight(14, 14)))
    assert "224" in tried(result, "h")
    assert len(tried(result, "n")) >= 2


@pytest.mark.parametrize(
    ("stride", "heights"), [(1, {"16", "24", "8"}), (4, {"32", "48", "16"}), (16, {"64", "96", "32"})]
)
def test_images_are_only_as_large_as_the_strides_call_for(stride: int, heights: set[str]) -> None:
    text = f"""g (float[1, 3, h, w] x) => (float[?, ?, ?, ?] y) {{
        small = Conv<strides=[{stride}, {stride}]>(x, kernel)
        y = MaxPool<kernel_shape=[4, 4], strides=[4, 4], ceil_mode=1, pads=[1, 1, 1, 1]>(small)
    }}"""
    assert tried(check(Model(text, kernel=weight(2, 3, 1, 1))), "h") == heights


def test_both_values_of_a_switch_are_tried() -> None:
    text = """g (float[N] x, bool[1] on) => (float[N] y) {
        y = If(on) <then_branch = t () => (float[N] a) { a = %s(x) }, else_branch = e () => (float[N] b) { b = %s(x) }>
    }"""
    reference = Reference(Model(text % ("Neg", "Abs")), Request())
    assert "on=True" in reference.compare(Model(text % ("Exp", "Abs"))).reason
    assert "on=False" in reference.compare(Model(text % ("Neg", "Exp"))).reason


def test_a_fault_behind_nan_is_found_with_positive_data() -> None:
    text = "g (float[64] x) => (float[64] a, float b) { a = Neg(x) l = Log(x) b = %s<keepdims=0>(l) }"
    assert check(Model(text % "ReduceSum"), Model(text % "ReduceMean")).status == "failed"


def test_runs_are_many_and_repeatable() -> None:
    first = check(scaled(1.0), scaled(2.0), runs=7)
    assert len(first.runs) == 7
    assert first == check(scaled(1.0), scaled(2.0), runs=7)


def test_an_input_with_a_default_is_fed_only_if_given() -> None:
    original = Model("g (float[2] x, float k) => (float[2] y) <float k = {2}> { y = Mul(x, k) }")
    frozen = Model("g (float[2] x) => (float[2] y) <float k = {2}> { y = Mul(x, k) }")
    assert check(original, frozen).status == "passed"
    assert check(original, frozen, inputs={"k": np.float32(3)}).status == "failed"


# What the user gives


def test_the_other_inputs_are_made_to_fit_a_file(tmp_path: Path) -> None:
    np.savez(tmp_path / "real.npz", attention_mask=np.ones((4, 6), np.int64))
    result = check(decoder("batch, seq", "batch, total", "batch, 1, past, 8"), inputs=tmp_path / "real.npz")
    assert tried(result, "batch") == {"4"}
    assert tried(result, "total") == {"6"}
    assert len(tried(result, "seq")) >= 2


def test_given_values_are_the_ones_used() -> None:
    result = check(scaled(1.0), scaled(2.0), inputs={"x": np.full((1, 4), 100, np.float32)})
    assert result.differences[0].largest == 100
    assert result.runs == ("N=1",)


def test_a_shape_for_the_only_input() -> None:
    assert tried(check(scaled(1.0), shapes={"": [9, 4]}), "N") == {"9"}


@pytest.mark.parametrize(
    "settings",
    [
        {"inputs": {"z": np.ones((1, 4), np.float32)}},
        {"inputs": {"x": np.ones((1, 4), np.float64)}},
        {"inputs": {"x": np.ones(4, np.float32)}},
        {"inputs": "missing.npz"},
        {"inputs": __file__},
        {"shapes": {"x": [1, 5]}},
    ],
)
def test_a_misfit_is_refused_with_the_models_inputs(settings: dict[str, Any]) -> None:
    with pytest.raises(OptionError, match=r"the model takes x: float32\[N, 4\]"):
        check(scaled(1.0), **settings)


def test_pickles_are_refused(tmp_path: Path) -> None:
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    with pytest.raises(OptionError, match="cannot read"):
        check(scaled(1.0), inputs=tmp_path / "objects.npz")


def test_a_missing_library_is_refused() -> None:
    with pytest.raises(OptionError, match="nowhere"):
        Reference(scaled(1.0), Request(custom_libraries=["./nowhere.so"]))


# Stages

WIDTH = 128
LAYERS = {f"w{index}": weight(WIDTH, WIDTH, seed=index) for index in range(4)}
W = LAYERS["w0"]
CHAIN = """g (float[N, 128] x) => (float[N, 128] y, float[N, 128] x, float[128, 128] t) {
    t = Transpose(w3)
    pair = SequenceConstruct(x, x)
    a = MatMul(x, w0)
    b = local.Layer(a, w1)
    c = MatMul(b, w2)
    d = MatMul(c, t)
    zero = Constant<value_int=0>()
    skip = SequenceAt(pair, zero)
    y = Add(d, skip)
}
<domain: "local", opset_import: ["": 21]>
Layer (x, w) => (y) { m = MatMul(x, w) y = Tanh(m) }"""
MERGED = """g (float[N, 128] x, bool on) => (float[N, 128] z) {
    p = Abs(x)
    y = If(on) <
        then_branch = t () => (float[N, 128] b) { a = MatMul(p, w0) b = MatMul(a, w1) },
        else_branch = e () => (float[N, 128] b) { a = MatMul(x, w2) b = MatMul(a, w3) }>
    z = Add(y, p)
}"""


@pytest.fixture
def loads(monkeypatch: pytest.MonkeyPatch) -> list[int]:
    """How many weights each session has held."""
    counts = []
    load = stages.Session

    def counting(model: onnx.ModelProto, *rest: Any) -> stages.Session:
        counts.append(sum(map(walks.is_weight, walks.model_tensors(model))))
        return load(model, *rest)

    monkeypatch.setattr(stages, "Session", counting)
    return counts


@pytest.mark.parametrize("text", [CHAIN, MERGED], ids=["chain", "merged"])
def test_stages_hold_one_layer_and_agree_with_the_whole(
    text: str, loads: list[int], monkeypatch: pytest.MonkeyPatch
) -> None:
    reference = Reference(Model(text, **LAYERS), Request(check_rtol=0))
    assert loads == [len(LAYERS)]
    monkeypatch.setattr(stages, "STAGE_ELEMENTS", WIDTH * WIDTH + 10)
    assert reference.compare(Model(text, **LAYERS)).status == "passed"
    assert max(loads[1:]) == 1
    assert reference.compare(Model(text, **LAYERS | {"w2": LAYERS["w0"]})).status == "failed"


def test_a_weight_that_is_transposed_ahead_of_the_runs_is_still_judged() -> None:
    text = "g (float[N, 128] x) => (float[N, 128] y) { t = Transpose<perm=[%s]>(w) h = MatMul(x, t) y = MatMul(h, w) }"
    stored = Model("g (float[N, 128] x) => (float[N, 128] y) { h = MatMul(x, t) y = MatMul(h, w) }", t=W.T.copy(), w=W)
    assert check(Model(text % "1, 0", w=W), stored, rtol=0).status == "passed"
    assert check(stored, Model(text % "0, 1", w=W)).status == "failed"


def test_staged_weights_are_read_once_for_all_runs_and_leave_no_files(
    monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.setattr(stages, "STAGE_ELEMENTS", WIDTH * WIDTH)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    original = Model(MERGED, **LAYERS)
    assert len(Reference(original, Request()).compare(Model(MERGED, **LAYERS)).runs) == 6
    assert list(original.reads.values()) == [1, 1, 1, 1]
    assert not list(tmp_path.iterdir())
