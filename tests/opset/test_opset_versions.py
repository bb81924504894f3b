"""Every version of every operator in ONNX's schemas is crossed and compared in onnxruntime, or refused by name."""

import itertools

import onnx
import onnxruntime
import pytest
import signatures
from samples import assert_close, by_operator, run, written

import fastsim

NEWEST, LOWEST_TARGET, OLDEST_RUN = 29, 11, 7
SCHEMAS = [schema for schema in signatures.schemas() if schema.since_version <= NEWEST]
VERSIONS = [(schema.name, schema.since_version) for schema in SCHEMAS]
FIRST = dict(reversed(VERSIONS))
CHANGES = [(name, version) for name, version in VERSIONS if version > FIRST[name]]

NEVER_CROSSED = {("Pad", 2), ("Tile", 6), ("Scan", 9)}
WRITTEN_OUT = {
    *("Attention", "CastLike", "Celu", "Gelu", "GreaterOrEqual", "GroupNormalization", "HardSwish"),
    *("LayerNormalization", "LessOrEqual", "Mish", "RMSNormalization", "RotaryEmbedding", "Swish", "Trilu"),
}
# onnxruntime lacks these, so they have a test of their own.
GATED = {"GeGLU", "SwiGLU"}
# What onnxruntime cannot run at these opsets is compared after the way back.
WITH_MISSING_KERNELS = (22, 28, 29)
# onnxruntime writes the lowest float for a masked score at some opsets and minus infinity at others, and it takes
# no short mask at opset 24.
UNSTEADY = ("qk_matmul_bias_3d_mask_causal", "qk_matmul_bias_4d_mask_causal", "mask4d_padded_kv")

X, IMAGE = "float[2,3,4] x", "float[1,2,4,4] x"
NORM = "(x, float[3], float[3], float[3], float[3])"
# What onnxruntime cannot run, each with what it means at opset 9.
OLD_FORMS = {
    ("BatchNormalization", 6): (
        X,
        f"y = BatchNormalization<consumed_inputs=[0], is_test=1>{NORM}",
        f"y = BatchNormalization{NORM}",
    ),
    ("Cast", 6): (X, 'y = Cast<to="INT32">(x)', "y = Cast<to=6>(x)"),
    ("Concat", 4): (X, "y = Concat(x, x)", "y = Concat<axis=1>(x, x)"),
    ("Dropout", 6): (X, "y = Dropout<consumed_inputs=[0], is_test=1>(x)", "y = Identity(x)"),
    ("Dropout", 7): (X, "y = Dropout<is_test=1>(x)", "y = Identity(x)"),
    ("GlobalLpPool", 2): (IMAGE, "y = GlobalLpPool<p=3.0>(x)", "y = GlobalLpPool<p=3>(x)"),
    ("LpPool", 2): (IMAGE, "y = LpPool<p=3.0, kernel_shape=[2,2]>(x)", "y = LpPool<p=3, kernel_shape=[2,2]>(x)"),
    ("PRelu", 7): ("float[2,3,3] x", "n = Neg(x) y = PRelu(n, float[3])", "n = Neg(x) y = PRelu(n, float[3,1])"),
    ("Reshape", 5): (X, "y = Reshape<shape=[0,-1]>(x)", "y = Reshape(x, [0,-1])"),
    ("Selu", 6): (X, "y = Selu(x)", "y = Selu<alpha=1.6732, gamma=1.0507>(x)"),
    ("Upsample", 7): (
        IMAGE,
        'y = Upsample<height_scale=2.0, width_scale=3.0, mode="bilinear">(x)',
        'y = Upsample<mode="linear">(x, [1.0,1.0,2.0,3.0])',
    ),
    **{
        (name, 7): ("float[3,3,3] x", f"y = {name}<broadcast=1, axis=1>(x, float[3])", f"y = {name}(x, float[3,1])")
        for name in ("Add", "Div", "Greater", "Less", "Mul", "Pow", "Sub")
    },
}

pytestmark = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32) or onnx.defs.onnx_opset_version() < NEWEST,
    reason="older libraries lack the later opsets",
)


def convert(model, opset):
    """The node is kept, so that no rule takes it out of the conversion's way."""
    kept = [node.op_type for node in model.graph.node]
    return fastsim.simplify(model, opset=opset, exact=True, keep=kept).to_proto()


def valid_samples(name, opset):
    steady = (sample for sample in by_operator()[name] if not sample.name.endswith(UNSTEADY))
    return ((sample, model) for sample in steady if (model := sample.at(opset)) is not None)


def compared(name, source, target):
    """Yields the name of each sample that is converted and agrees."""
    for sample, model in valid_samples(name, source):
        # Where onnxruntime lacks the version, the same node at an opset that it has says what is meant.
        stand_ins = (sample.at(opset) for opset in (source, max(target, OLDEST_RUN)))
        wanted = next(filter(None, (run(it, sample.feeds) for it in stand_ins if it is not None)), None)
        if wanted is None:
            continue
        try:
            result = convert(model, target)
        except fastsim.OptionError as refusal:
            assert f"{name} is in the way" in str(refusal)  # noqa: PT017
            continue
        assert result.opset_import[0].version == target
        onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
        actual = run(result, sample.feeds)
        if actual is None and target > source and target in WITH_MISSING_KERNELS:
            actual = run(convert(result, source), sample.feeds)
        assert actual is not None, f"{sample.name} no longer runs"
        assert_close(actual, wanted, sample.name)
        yield sample.name


def is_compared(name, source, target, how_many):
    return bool(list(itertools.islice(compared(name, source, target), how_many)))


def assert_refused(name, source, target):
    node = onnx.helper.make_node(name, ["x"], ["y"])
    model = written(X, "y = Identity(x)", source).model
    model.graph.node[0].CopyFrom(node)
    with pytest.raises(fastsim.OptionError, match=f"{name} is in the way.* that would do is .*opset.{source}"):
        convert(model, target)


def test_the_signatures_are_those_of_onnx():
    assert {signatures.line(schema) for schema in SCHEMAS} <= set(signatures.PATH.read_text().splitlines())


@pytest.fixture(params=[2, pytest.param(None, marks=pytest.mark.soak)], ids=["some", "all"])
def how_many(request):
    return request.param


def test_each_version_is_raised_to_or_refused(how_many):
    untried = []
    for name, version in CHANGES:
        if (name, version) in NEVER_CROSSED:
            assert_refused(name, version - 1, version)
        elif (name, version) in OLD_FORMS:
            inputs, old, new = OLD_FORMS[name, version]
            old, new = written(inputs, old, version - 1), written(inputs, new, 9)
            assert_close(run(convert(old.model, 9), old.feeds), run(new.model, new.feeds), name)
        elif not is_compared(name, version - 1, max(version, OLDEST_RUN), how_many):
            untried.append((name, version))
    assert not untried


def test_each_version_is_lowered_from_or_refused(how_many):
    untried = []
    for name, version in VERSIONS:
        if version <= LOWEST_TARGET or name in GATED or (name, version) == ("HammingWindow", 29):
            continue
        if (name, version) in NEVER_CROSSED or (version == FIRST[name] and name not in WRITTEN_OUT):
            assert_refused(name, version, version - 1)
        elif not is_compared(name, version, version - 1, how_many if name not in WRITTEN_OUT else None):
            untried.append((name, version))
    assert not untried


def test_each_operator_goes_all_the_way_up_and_down(how_many):
    """A conversion has to leave the node as the next one expects it."""
    for name in {name for name, version in CHANGES if version > OLDEST_RUN} - {name for name, _ in NEVER_CROSSED}:
        oldest, count = max(FIRST[name], OLDEST_RUN), how_many and 1
        assert oldest >= 21 or is_compared(name, oldest, 21, count), name
        if name not in ("Scatter", "Upsample"):  # They were deprecated by then.
            is_compared(name, 21, LOWEST_TARGET, count)


@pytest.mark.parametrize(
    ("gated", "plain"),
    [
        ("y = SwiGLU<alpha=0.5>(x, z)", "g = Swish<alpha=0.5>(x) y = Mul(g, z)"),
        ('y = GeGLU<approximate="tanh">(x, z)', 'g = Gelu<approximate="tanh">(x) y = Mul(g, z)'),
    ],
)
def test_gated_activations_are_written_out(gated, plain):
    gated, plain = (written(f"{X}, float[2,3,4] z", *text) for text in [(gated, NEWEST), (plain, 24)])
    assert_close(run(convert(gated.model, 13), gated.feeds), run(plain.model, plain.feeds), gated.name)


def test_a_hamming_window_with_the_new_defaults_is_refused():
    with pytest.raises(fastsim.OptionError, match=r"HammingWindow is in the way.*25/46"):
        convert(written("int64 x", "y = HammingWindow(x)", NEWEST).model, 17)
