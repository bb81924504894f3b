"""With no option given, a result agrees on inputs that belie what the model states, also in a default session."""

import numpy as np
import onnx
import onnxruntime
import pytest

import fastsim
from harness import operators, parse, session


def model(inputs, nodes, outputs="float[?,?] y", stated="", opset=18):
    result = parse(inputs, nodes, opset)
    declared = onnx.parser.parse_graph(
        f"g () => ({outputs}) <{stated}> {{}}" if stated else f"g () => ({outputs}) {{}}"
    )
    del result.graph.output[:]
    result.graph.output.extend(declared.output)
    result.graph.value_info.extend(declared.value_info)
    result.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return result


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def agreeing(original, *feeds, **options):
    result = fastsim.simplify(original, **options).to_proto()
    sessions = session(result), onnxruntime.InferenceSession(result.SerializeToString())
    for feed in feeds:
        wanted = session(original).run(None, feed)
        for runner in sessions:
            for old, new in zip(wanted, runner.run(None, feed), strict=True):
                assert (new.shape, new.dtype) == (old.shape, old.dtype)
                np.testing.assert_allclose(new, old, atol=1e-5) if old.dtype.kind == "f" else np.testing.assert_equal(
                    new, old
                )
    assert fastsim.simplify(result).to_proto() == result
    return result


SAME = "s = Shape<start=1>(a) t = Shape<end=1>(b) y2 = Equal(s, t)"
BOTH = "float[?,?] y, bool[1] y2"


def test_dims_of_one_name_may_differ():
    original = model("float[n,n] a, float[n,n] b", f"{SAME} y = Neg(a)", BOTH)
    assert "Equal" in operators(agreeing(original, {"a": noise(2, 3), "b": noise(4, 5)}))


@pytest.mark.parametrize(
    ("inputs", "node", "is_proved"),
    [
        ("float[2,k] a, float[l,3] b", "MatMul(a, b)", True),
        ("float[2,k] a, float[l,3] b", "Gemm(a, b)", True),
        ("float[3,k] a, float[l,3] b", "Add(a, b)", False),
    ],
)
def test_a_product_proves_its_dims_equal_for_earlier_nodes_too(inputs, node, is_proved):
    feed = {"a": noise(2, 3), "b": noise(3, 3)} if is_proved else {"a": noise(3, 3), "b": noise(1, 3)}
    result = agreeing(model(inputs, f"{SAME} y = {node}", BOTH), feed)
    assert ("Equal" not in operators(result)) == is_proved


def test_a_proof_stays_in_its_branch():
    branches = f"""then_branch = t () => (float[?,?] p, bool[1] q) {{ {SAME.replace("y2", "q")} p = MatMul(a, b) }},
        else_branch = e () => (float[?,?] u, bool[1] v) {{ u = Neg(a) {SAME.replace("y2", "v")} }}"""
    original = model("float[2,k] a, float[l,3] b, bool c", f"y, y2 = If<{branches}>(c)", BOTH)
    fitting, other = ({"a": noise(2, 3), "b": noise(rows, 3), "c": np.array(rows == 3)} for rows in (3, 4))
    (branching,) = agreeing(original, fitting, other).graph.node
    assert {it.name: len(it.g.node) for it in branching.attribute} == {"then_branch": 1, "else_branch": 4}


@pytest.mark.parametrize(("past", "is_proved"), [("1,k", True), ("p,k", False)])
def test_a_concat_proves_nothing_of_an_operand_that_may_be_empty(past, is_proved):
    # The two Reshapes show that neither operand lacks columns.
    nodes = """m = Transpose(a) y3 = Reshape(m, [0,-1,1]) n = Transpose(b) y4 = Reshape(n, [0,-1,1])
        y = Concat<axis=0>(a, b) s = Shape<start=1>(a) t = Shape<start=1>(b) y2 = Equal(s, t)"""
    original = model(f"float[{past}] a, float[2,k] b", nodes, f"{BOTH}, float[?,?,?] y3, float[?,?,?] y4")
    feed = {"a": noise(1, 3) if is_proved else noise(0, 5), "b": noise(2, 3)}
    assert ("Equal" not in operators(agreeing(original, feed))) == is_proved


def test_an_empty_operand_may_give_a_concat_its_shape():
    original = model("float[n,k] b", "c = Concat<axis=0>(float[0,3]{}, b) y = Shape(c)", "int64[2] y")
    agreeing(original, {"b": noise(0, 5)}, {"b": noise(2, 5)}, {"b": noise(0, 3)})


@pytest.mark.parametrize("rest", ["[-1]", "[4]"])
def test_a_computed_zero_copies_a_dim(rest):
    nodes = f"k = Shape<start=1, end=2>(x) t = Concat<axis=0>(k, k, {rest}) r = Reshape(z, t) y = Shape(r)"
    original = model("float[1,k] x, float[n,m,?] z", nodes, "int64[3] y")
    agreeing(original, {"x": noise(1, 0), "z": noise(2, 3, 4)}, {"x": noise(1, 2), "z": noise(4, 1, 4)})


@pytest.mark.parametrize("nodes", ["l = Reshape(t, [-1]) u = Unsqueeze(l, [1])", "d = Add(t, t) u = Reshape(d, [1,1])"])
def test_a_scalar_may_come_as_a_list(nodes):
    original = model("float[n,2] x, float t", f"{nodes} m = Mul(x, u) a = Add(m, t) s = Shape(x) y = Reshape(a, s)")
    result = agreeing(original, *({"x": noise(3, 2), "t": np.array(t, np.float32)} for t in (3, [3])))
    assert "Shape" not in operators(result)


@pytest.mark.parametrize("stated", ["float[1,3] h", "float h", "float[n,3] h"])
def test_stored_shapes_are_not_believed(stated):
    original = model("float[n,m] x", "h = com.microsoft.Trilu(x) y = Shape(h)", "int64[?] y", stated)
    agreeing(original, {"x": noise(2, 4)})


@pytest.mark.parametrize("nodes", ["y = Identity(h) g = Neg(h)", "y = Neg(h) g = Neg(h)", "y = Neg(h) g = Neg(y)"])
def test_a_stale_output_misleads_no_other_node(nodes):
    original = model("float[n,3] x", f"h = Exp(x) {nodes} e = Exp(g) y2 = Shape(e)", "float[1,3] y, int64[2] y2")
    agreeing(original, {"x": noise(4, 3)})


def test_an_output_that_cannot_be_checked_gains_no_reader():
    nodes = "h = com.microsoft.Trilu(x) y = Identity(h) y2 = Size(h)"
    result = agreeing(model("float[n,3] x", nodes, "float[1,3] y, int64 y2"), {"x": noise(4, 3)})
    assert [dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == [1, 3]


def test_an_output_of_two_dynamic_dims_becomes_dynamic():
    original = model(
        "float[n,4] a, float[m,4] b", "y = Concat<axis=0>(a, b) y2 = Shape(y)", "float[2,4] y, int64[2] y2"
    )
    agreeing(original, {"a": noise(2, 4), "b": noise(3, 4)})


def test_an_empty_operand_that_conflicts_is_dropped():
    nodes = "n = Shape<end=1>(x) k = Sub(n, n) s = Concat<axis=0>(k, k) e = ConstantOfShape(s) y = Concat<axis=0>(e, x)"
    agreeing(model("float[n,4] x", nodes), {"x": noise(2, 4)})


def test_a_view_stays_ahead_of_an_open_reshape_of_nothing():
    nodes = "f = Flatten<axis=2>(x) n = Shape<end=1>(x) t = Concat<axis=0>(n, [-1]) y = Reshape<allowzero=1>(f, t)"
    agreeing(model("float[n,2] x", nodes), {"x": noise(0, 2)}, {"x": noise(3, 2)})


def test_a_table_is_tied_although_a_factor_follows_its_copy():
    nodes = "e = Gather(table, i) a = Tanh(e) b = Identity(a) c = MatMul(b, head) y = Mul(c, 0.3)"
    original, table = model("int64[n] i", nodes), noise(64, 16)
    original.graph.initializer.extend(map(onnx.numpy_helper.from_array, (table, table.T), ("table", "head")))
    assert agreeing(original, {"i": np.array([1, 5])}).ByteSize() < 1.5 * table.nbytes


@pytest.mark.parametrize(
    ("nodes", "size", "stays"),
    [("y = Mul(x, w)", 16, True), ("y = MatMul(x, w)", 3, True), ("t = Transpose(w) y = MatMul(x, t)", 16, False)],
)
def test_a_lone_default_stays_an_input_unless_it_is_a_weight(nodes, size, stays):
    original = model(f"float[n,{size}] x, float[{size},{size}] w", nodes)
    original.graph.initializer.append(onnx.numpy_helper.from_array(noise(size, size), "w"))
    result = agreeing(original, {"x": noise(size, size)} | ({"w": -noise(size, size)} if stays else {}))
    assert len(result.graph.input) == 1 + stays


@pytest.mark.parametrize(
    "nodes",
    ["r = Slice(x, [1], [2], [0]) y = Squeeze(r, [0])", "s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, 1)"],
)
def test_no_gather_is_written_on_strings(nodes):
    words = np.array([["a", "b"], ["c", "d"]], object)
    assert "Gather" not in operators(agreeing(model("string[2,2] x", nodes, "string[2] y"), {"x": words}))


def test_a_crop_behind_a_resize_of_long_audio_stays():
    nodes = 'r = Resize(x, "", [1.0,3.0]) n = Shape<start=1>(x) e = Mul(n, [3]) c = Slice(r, [0], e, [1]) y = Shape(c)'
    agreeing(model("uint8[1,t] x", nodes, "int64[2] y"), {"x": np.zeros((1, 5_600_005), np.uint8)})


def test_attention_waits_for_a_request():
    nodes = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) w = Softmax(s) y = MatMul(w, k)"
    original = model("float[1,2,n,4] q, float[1,2,m,4] k", nodes, "float[?,?,?,?] y", opset=23)
    assert "Softmax" in operators(agreeing(original, {"q": noise(1, 2, 3, 4), "k": noise(1, 2, 0, 4)}))
    for request in ({"opset": 23}, {"target": "onnxruntime"}):
        assert operators(fastsim.simplify(original, **request).to_proto()) == "Attention"


@pytest.mark.parametrize("mask", [(3, 1, 2, 5), (1, 2, 2, 5), (2, 5)])
def test_an_attention_is_fused_with_no_node_to_spare(mask):
    nodes = "t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, t) a = Add(p, m) w = Softmax(a) y = MatMul(w, k)"
    dims = ",".join([*map(str, mask[:-2]), "t,s"]).replace("3", "b")
    original = model(f"float[b,2,t,4] q, float[b,2,s,4] k, float[{dims}] m", nodes, "float[?,?,?,?] y", opset=23)
    feed = {"q": noise(3, 2, 2, 4), "k": noise(3, 2, 5, 4), "m": noise(*mask)}
    assert "Attention" in operators(agreeing(original, feed, opset=23))


def test_a_rotation_is_fused_with_no_node_to_spare():
    nodes = """l, h = Split<axis=3, num_outputs=2>(x) a = Mul(l, c) b = Mul(h, s) d = Mul(h, c) e = Mul(l, s)
        f = Sub(a, b) g = Add(d, e) y = Concat<axis=3>(f, g)"""
    original = model("float[b,2,t,4] x, float[b,1,t,2] c, float[b,1,t,2] s", nodes, "float[?,?,?,?] y", opset=23)
    feed = {"x": noise(3, 2, 5, 4), "c": noise(3, 1, 5, 2), "s": -noise(3, 1, 5, 2)}
    assert "RotaryEmbedding" in operators(agreeing(original, feed, opset=23))


def decoder(layers=2):
    """Every input names its batch `b`, and each layer cuts the mask to its own present keys."""
    nodes = """f = Cast<to=1>(positions) a0 = Unsqueeze(f, [1,3]) a1 = Mul(a0, [0.5,0.25]) a = Concat<axis=3>(a1, a1)
        cos = Cos(a) sin = Sin(a) bias = Unsqueeze(mask, [1,2]) h0 = Identity(x)"""
    nodes += "".join(f" spare{count} = Neg(x)" for count in range(9))
    for at in range(layers):
        nodes += f""" m{at} = MatMul(h{at}, float[8,8]) r{at} = Reshape(m{at}, [0,0,2,4])
            u{at} = Transpose<perm=[0,2,1,3]>(r{at}) lo{at}, hi{at} = Split<axis=3, num_outputs=2>(u{at})
            n{at} = Neg(hi{at}) j{at} = Concat<axis=3>(n{at}, lo{at}) c{at} = Mul(u{at}, cos) d{at} = Mul(j{at}, sin)
            q{at} = Add(c{at}, d{at}) y1{at} = Concat<axis=2>(k{at}, q{at}) y2{at} = Concat<axis=2>(v{at}, u{at})
            l{at} = Shape<start=2, end=3>(y1{at}) b{at} = Slice(bias, [0], l{at}, [3])
            t{at} = Transpose<perm=[0,1,3,2]>(y1{at}) s{at} = MatMul(q{at}, t{at}) g{at} = Add(s{at}, b{at})
            w{at} = Softmax(g{at}) o{at} = MatMul(w{at}, y2{at}) p{at} = Transpose<perm=[0,2,1,3]>(o{at})
            h{at + 1} = Reshape(p{at}, [0,0,8])"""
    caches = ", ".join(f"float[b,2,p,4] {kind}{at}" for at in range(layers) for kind in "kv")
    present = ", ".join(f"float[b,2,?,4] y{kind}{at}" for at in range(layers) for kind in "12")
    inputs = f"float[b,s,8] x, int64[b,s] positions, float[b,t] mask, {caches}"
    return model(inputs, f"{nodes} y = Tanh(h{layers})", f"float[b,s,8] y, {present}", opset=23)


def decoder_feed(shared_batch, lengths=(2, 2)):
    feed = {"x": noise(3, 2, 8) / 4, "positions": np.tile([2, 3], (shared_batch, 1)), "mask": noise(shared_batch, 4)}
    return feed | {f"{kind}{at}": noise(3, 2, length, 4) for at, length in enumerate(lengths) for kind in "kv"}


def test_fused_layers_take_positions_and_masks_of_batch_one():
    result = agreeing(decoder(), decoder_feed(3), decoder_feed(1), decoder_feed(1, (0, 0)), opset=23)
    fused = [node for node in result.graph.node if node.op_type == "Attention"]
    assert operators(result).count("RotaryEmbedding") == 2
    assert [len(node.output) for node in fused] == [3, 3]
    assert fused[0].input[3] == fused[1].input[3]


def test_caches_of_two_lengths_are_served_by_default_and_refused_once_fused():
    feed = decoder_feed(3, (2, 1))
    agreeing(decoder(), feed)
    with pytest.raises(Exception, match="inconsistent"):
        session(fastsim.simplify(decoder(), opset=23).to_proto()).run(None, feed)


@pytest.mark.parametrize("batches", [(3, 3), (3, 1), (1, 3)])
def test_a_fused_attention_broadcasts_the_states_of_an_encoder(batches):
    spare = " ".join(f"spare{count} = Neg(x)" for count in range(9))
    nodes = f"""{spare} q = Tanh(x) k = Tanh(e) t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) w = Softmax(s)
        y = MatMul(w, k)"""
    original = model("float[b,2,s,4] x, float[b,2,s,4] e", nodes, "float[?,?,?,?] y", opset=23)
    feed = {"x": noise(batches[0], 2, 3, 4), "e": noise(batches[1], 2, 5, 4)}
    assert "Attention" in operators(agreeing(original, feed, opset=23))
