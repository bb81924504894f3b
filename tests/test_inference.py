"""Inferred shapes, against what onnxruntime computes, and as they are written into `value_info`."""

import itertools
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper

import fastsim
from test_node_cases import hidden_outputs, hide_outputs, session, size_of

SIZES = (0, 1, 2, 3, 5)


def parse(text, opset=21):
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "custom": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")


def untyped(model, *names):
    """Makes outputs of these tensors, and declares nothing about them."""
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def shapes(graph):
    """What is stated of each tensor whose rank is."""
    values = [it for it in [*graph.input, *graph.value_info, *graph.output] if it.type.tensor_type.HasField("shape")]
    dims = {value.name: value.type.tensor_type.shape.dim for value in values}
    return {name: [it.dim_value if it.HasField("dim_value") else it.dim_param for it in dims[name]] for name in dims}


def operators(graph):
    inner = (operators(it.g) for node in graph.node for it in node.attribute if it.HasField("g"))
    return sum(inner, Counter(node.op_type for node in graph.node))


def runs(model, sizes, given):
    """The sizes, feeds and outputs of each run that onnxruntime completes."""
    runner, declared = session(model), shapes(model.graph)
    names = sorted({dim for it in model.graph.input for dim in declared[it.name] if isinstance(dim, str)})
    for chosen in itertools.product(sizes, repeat=len(names)):
        bound, feeds = dict(zip(names, chosen, strict=True)), {}
        for value in model.graph.input:
            shape = [bound.get(dim, dim) for dim in declared[value.name]]
            elements = given[value.name](bound) if value.name in given else np.arange(np.prod(shape)).reshape(shape) % 2
            feeds[value.name] = np.asarray(elements, helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        try:
            yield bound, feeds, runner.run(None, feeds)
        except Exception:  # onnxruntime's errors share no narrower base.
            continue


def assert_facts_hold(model, sizes=SIZES, **given):
    """Compares inference and the simplified model with onnxruntime. Returns the inferred shapes of the outputs."""
    hidden = onnx.ModelProto.FromString(model.SerializeToString())
    hide_outputs(hidden)
    result = fastsim.simplify(hidden, distinct_dims=False)
    graph, completed = result.to_proto().graph, list(runs(model, sizes, given))
    assert completed, "the original never runs"
    assert not [warning for warning in result.report.warnings if "malformed" in warning]
    types = {value.name: value.type for value in [*graph.input, *graph.value_info]}
    types.update({it.name: helper.make_tensor_type_proto(it.data_type, it.dims) for it in graph.initializer})
    for bound, _, outputs in completed:
        for name, actual in zip(hidden_outputs(graph), outputs, strict=True):
            inferred = types.get(name, onnx.TypeProto()).tensor_type
            assert inferred.elem_type in (0, helper.np_dtype_to_tensor_dtype(actual.dtype))
            if inferred.HasField("shape"):
                claimed = [size_of(dim, bound) for dim in inferred.shape.dim]
                assert len(claimed) == actual.ndim, f"{name} is {actual.shape}, not {claimed}, at {bound}"
                for dim, claim, size in zip(inferred.shape.dim, claimed, actual.shape, strict=True):
                    claim = bound.setdefault(dim.dim_param, size) if claim is None else claim
                    assert claim == size, f"{name} is {actual.shape}, not {claimed}, at {bound}"
    simplified = session(fastsim.simplify(model, exact=True).to_proto())
    for _, feeds, outputs in completed:
        for actual, expected in zip(simplified.run(None, feeds), outputs, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    return [shapes(graph).get(name) for name in hidden_outputs(graph)]


def one(inputs, body, constants="", opset=21):
    """A model whose output is `y`."""
    return untyped(parse(f"({inputs}) => () {f'<{constants}>' if constants else ''} {{ {body} }}", opset), "y")


def simplified(model, **options):
    return fastsim.simplify(model, **options).to_proto().graph


@pytest.mark.parametrize(
    ("inputs", "body", "constants", "expected"),
    [
        ("float[n,4] a, float[m,4] b", "y = Concat<axis=-2>(a, b)", "", ["n+m", 4]),
        ("float[n,m,4] x", "y = Flatten<axis=-1>(x)", "", ["n*m", 4]),
        ("float[n,m,6] x", "y = Reshape(x, s)", "int64[4] s = {0,-1,2,3}", ["n", "m", 2, 3]),
        ("float[n] a, float[m] b", "c = Add(a, b) d = Mul(c, a) y = Sub(b, d)", "", ["broadcast(n,m)"]),
        ("float[n] x", "y = Slice(x, s, e)", "int64[1] s = {0}, int64[1] e = {2}", ["min(2,n)"]),
        ("float[n] x", "y = Slice(x, s, e)", "int64[1] s = {1}, int64[1] e = {9223372036854775807}", ["max(0,n-1)"]),
        ("float[n,2] x", "y = Pad(x, p)", "int64[4] p = {1,0,2,-1}", ["n+3", 1]),
        ("float[n] x, float[m] z", "s = Shape(z) y = Tile(x, s)", "", ["n*m"]),
        ("float[n] x", "s = Size(x) y = Range(one, s, one)", "int64 one = {1}", ["max(0,n-1)"]),
        ("float[1,1,n] x", "y = Conv<strides=[2], pads=[1,1]>(x, w)", "float[1,1,3] w = {1,2,3}", [1, 1, "((n+1)//2)"]),
        ("float[1,1,n] x", "y = ConvTranspose<strides=[2]>(x, w)", "float[1,1,3] w = {1,2,3}", [1, 1, "2*n+1"]),
        ("float[n,m] x", 'y = Resize<axes=[-1]>(x, "", s)', "float[1] s = {2}", ["n", "unk__1"]),
        ("float[n,m] x", "y = CenterCropPad<axes=[0]>(x, s)", "int64[1] s = {3}", [3, "m"]),
    ],
)
def test_shapes_are_formulas_in_the_names_of_the_inputs(inputs, body, constants, expected):
    assert assert_facts_hold(one(inputs, body, constants)) == [expected]


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[2], strides=[2]",
        "kernel_shape=[3], strides=[2], ceil_mode=1",
        "kernel_shape=[2], strides=[2], dilations=[2], pads=[1,1], ceil_mode=1",
        'kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"',
    ],
)
def test_pools_down_to_inputs_narrower_than_the_kernel(operator, attributes):
    [shape] = assert_facts_hold(one("float[1,1,n] x", f"y = {operator}<{attributes}>(x)"))
    assert shape[:2] == [1, 1]


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(-1, -(2**63) + 1, -1), (-4, -9, -1), (9, 0, -2), (-3, 2**63 - 1, 2), (2, -1, 1), (2**31 - 1, -(2**31), -1)],
)
def test_slices_are_clamped(start, end, step):
    bounds = f"int64[1] s = {{{start}}}, int64[1] e = {{{end}}}, int64[1] t = {{{step}}}"
    [[length]] = assert_facts_hold(one("float[n] x", 'y = Slice(x, s, e, "", t)', bounds))
    assert "unk__" not in str(length)


def test_concat_takes_its_other_dims_from_an_input_that_has_elements():
    body = "c = Concat<axis=0>(past, new) y = Shape(c)"
    assert assert_facts_hold(one("float[0,n] past, float[2,m] new", body), (1, 2)) == [[2]]


def test_an_empty_list_of_lengths_splits_evenly():
    assert len(assert_facts_hold(one("float[n] x, int64[0] s", "y, z = Split(x, s)", opset=13))[0]) == 1


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[1,n,4] x", "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)"),
        ("float[1,1,2,4] x, float[1,1,p,4] past", 'a, k, v, y = Attention(x, x, x, "", past, past)'),
        ("float[1,1,n,4] x, float[1,1,3,4] past", 'a, k, v, y = Attention(x, x, x, "", past, past)'),
    ],
)
def test_attention_does_not_count_a_dynamic_dim_as_zero(inputs, body):
    [shape] = assert_facts_hold(one(inputs, body, opset=23), (1, 2))
    assert shape[0] == 1


def branches(yes, no):
    return f"y = If(c) <then_branch = yes () => (float[?,?] a) {{ {yes} }}, else_branch = no () => ({no}>"


def test_if_keeps_what_its_branches_agree_on():
    body = branches("a = Neg(x)", "float[?,?] b) { b = Concat<axis=1>(x, x) }")
    model = one("bool c, float[n,2] x", body)
    assert assert_facts_hold(model, c=lambda sizes: sizes["n"] > 2) == [["n", "unk__1"]]


def test_if_with_branches_of_two_ranks_has_only_a_type():
    model = one(
        "bool c, float[n,2] x", branches("a = Neg(x)", "float[?,?,?] b) { b = Unsqueeze(x, k) }"), "int64[1] k = {0}"
    )
    assert assert_facts_hold(model, c=lambda sizes: sizes["n"] > 2) == [None]


def test_a_size_is_known_inside_a_branch():
    body = branches("s = Shape(x) a = Reshape(x, s)", "float[?,?] b) { b = Abs(x) }")
    assert not {"Shape", "Reshape"} & set(operators(simplified(one("bool c, float[n,m] x", body))))


def test_what_a_branch_learns_does_not_leave_it():
    """`n - 3` is a size, and so not negative, only where the branch runs."""
    choice = branches("a = ConstantOfShape(d)", "float[?,?] b) { b = Abs(x) }").replace("y =", "z =")
    body = f"s = Shape(x) d = Sub(s, k) {choice} y = Less(d, zero)"
    model = untyped(one("bool c, float[n,5] x", body, "int64 k = {3}, int64 zero = {0}"), "z")
    assert assert_facts_hold(model, c=lambda sizes: sizes["n"] >= 3)[0] == [2]


def test_a_size_that_both_branches_give_has_the_bounds_of_neither():
    """Both give `n + 2`, but only the first has shown it to be at least 5."""
    first = "s = Shape(x) d = Sub(s, three) f = ConstantOfShape(d) a = Pad(f, five)"
    choice = branches(first, "float[?,?] b) { b = Pad(x, two) }").replace("y =", "z =")
    constants = "int64 three = {3}, int64 four = {4}, int64[4] five = {5,0,0,0}, int64[4] two = {2,0,0,0}"
    model = one("bool c, float[n,5] x", f"{choice} t = Shape<end=1>(z) y = Less(t, four)", constants)
    assert assert_facts_hold(model, c=lambda sizes: sizes["n"] >= 3) == [[1]]


def loop(step, trips="count"):
    header = "body (int64 i, bool go, float[?,?] state) => (bool on, float[?,?] next, float[?,?] row)"
    body = f'y, rows = Loop({trips}, "", x) <body = {header} {{ on = Identity(go) row = Abs(x) {step} }}>'
    return untyped(one("float[n,2] x, float[t] clock", f"count = Size(clock) {body}", "int64 three = {3}"), "rows")


def test_a_loop_keeps_the_shape_that_its_body_keeps():
    assert assert_facts_hold(loop("next = Add(state, x)", "three")) == [["n", 2], [3, "n", 2]]


def test_a_loop_forgets_only_the_dim_that_grows():
    [(length, width), _] = assert_facts_hold(loop("next = Concat<axis=0>(state, x)", "three"))
    assert length.startswith("unk__")
    assert width == 2


def test_a_loop_that_transposes_its_state_claims_neither_dim():
    assert all(dim.startswith("unk__") for dim in assert_facts_hold(loop("next = Transpose(state)"))[0])


def test_a_loop_may_make_no_trips():
    last, rows = assert_facts_hold(loop("next = Neg(state)"))
    assert (last, rows[0]) == (["n", 2], "t")


def test_scan_follows_its_axes():
    body = (
        "body (float[?] sum, float[?] item) => (float[?] next, float[?] row) { next = Add(sum, item) row = Neg(next) }"
    )
    scan = f"y, rows = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[1], body = {body}>(start, x)"
    model = untyped(one("float[n] start, float[n,t] x", scan), "rows")
    assert assert_facts_hold(model, (1, 2, 3)) == [["n"], ["n", "t"]]


def test_every_inner_tensor_is_described_in_the_users_names():
    model = parse("(float[batch,3] x) => (int64[?,?] y) { a = Transpose(x) b = Exp(a) y = ArgMax(b) }")
    graph = simplified(model)
    assert {value.name for value in graph.value_info} == {name for node in graph.node for name in node.output} - {"y"}
    assert all(set(shapes(graph)[value.name]) <= {"batch", 1, 3} for value in graph.value_info)
    assert shapes(graph)["y"] == [1, ""]


def test_stale_entries_are_replaced_or_dropped():
    body = "a = Exp(x) s = Shape(a) b = Reshape(z, s) y = Add(a, b)"
    model = one("float[n,4] x, float[m] z", body, "float[1,4] a, int64[7] gone")
    assert_facts_hold(model, (0, 1, 2, 4, 8))
    found = shapes(simplified(model))
    assert found["a"] == ["n", 4]
    assert "gone" not in found


def test_a_stale_output_is_mended_and_not_believed():
    graph = simplified(parse("(float[n] x) => (float[3] a, int64[1] y) { a = Exp(x) y = Shape(a) }"))
    assert shapes(graph)["a"] == ["n"]
    assert operators(graph)["Shape"] == 1


def test_two_sizes_never_share_a_name():
    body = "a = NonZero(x) b = NonZero(z) c = Concat<axis=0>(x, x) d = Exp(c) y = custom.Use(a, b, d)"
    model = one("float[n] x, float[unk__1] z, float[k] w", body)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "2*n"
    found = shapes(simplified(model))
    assert len({found["a"][1], found["b"][1], found["d"][0], "n", "unk__1", "2*n"}) == 6


def test_dims_without_a_name_are_equal_to_nothing():
    model = one("float[?] a, float[?] b", "s = Shape(a) t = Shape(b) y = Equal(s, t)")
    assert operators(simplified(model))["Equal"] == 1


@pytest.mark.parametrize("hint", ["float[2,4] a", "float[n,4] a", "float a"])
def test_only_the_type_is_believed_of_an_unknown_operator(hint):
    graph = simplified(one("float[n,8] x", "a = custom.Thing(x) b = Cast<to=1>(a) y = Shape(b)", hint))
    assert operators(graph) == {"Thing": 1, "Shape": 1}
    assert "a" not in shapes(graph)
    assert [(value.name, value.type.tensor_type.elem_type) for value in graph.value_info if value.name == "a"] == [
        ("a", 1)
    ]


def test_nothing_is_claimed_behind_an_unknown_operator_without_a_hint():
    graph = simplified(one("float[2] x", "a = custom.Thing(x) b = Exp(a) y = Shape(b)"))
    assert not {"a", "b"} & set(shapes(graph))
    assert operators(graph)["Shape"] == 1


@pytest.mark.parametrize(
    ("call", "defect"),
    [
        ("Add(x)", "an input is missing"),
        ('Concat<axis=0>(x, "")', "an input is missing"),
        ("Exp(x, x)", "too many inputs"),
        ("Add(x, z)", "conflict"),
        ("MatMul(x, x)", "conflict"),
        ('Einsum<equation="i->i">(x)', "conflict"),
        ("Concat(x, x)", "axis is missing"),
        ("Reshape(x, five)", "another number of elements"),
        ("Transpose<perm=[0,2,1]>(x)", "does not fit the rank"),
        ("Squeeze<axes=[0]>(x, five, five)", "too many inputs"),
        ('Scan<num_scan_inputs=1, body = body (float[3] e) => (float[3] o) { o = Neg(e) }>("", x)', ""),
    ],
)
def test_a_malformed_node_is_named_and_the_rest_is_simplified(call, defect):
    body = f"a = Identity(w) x = Abs(a) [culprit] b = {call} c = Identity(b) y = Exp(c)"
    result = fastsim.simplify(one("float[2,3] w, float[4] z", body, "int64[1] five = {5}"))
    [warning] = result.report.warnings
    assert all(words in warning for words in ("culprit", "malformed", defect))
    assert [node.name for node in result.to_proto().graph.node] == ["", "culprit", ""]


def test_each_size_is_computed_once():
    layer = """
        s{0} = Shape(h{0}) n{0} = Gather(s{0}, first) m{0} = Gather(s{0}, second) rows{0} = Mul(n{0}, m{0})
        r{0} = ConstantOfShape(rows{0}) p{0} = Concat<axis=0>(r{0}, flat{0}) flat{1} = Exp(p{0}) h{1} = Tanh(h{0})"""

    def arithmetic(layers):
        body = "".join(layer.format(index, index + 1) for index in range(layers)) + f" y = Neg(flat{layers})"
        model = one("float[n,m] h0, float[1] flat0", body, "int64[1] first = {0}, int64[1] second = {1}")
        assert assert_facts_hold(model, (0, 1, 2)) == [[f"{layers}*n*m+1"]]
        return {name: count for name, count in operators(simplified(model)).items() if name not in ("Concat", "Exp")}

    assert arithmetic(6) == arithmetic(2)
