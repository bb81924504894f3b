"""Raising the opset before simplifying."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fastsim
from harness import build, describe, operators, parse, simplify

X = "float[N,4] x"
HARD_SWISH = "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, x)"


def opsets(model):
    return {entry.domain: entry.version for entry in model.opset_import}


def declared(model):
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    return model


def test_attributes_become_inputs():
    model = build(X, "a = Add(x, float[4]) b = Clip<min=0.0, max=1.0>(a) y = Unsqueeze<axes=[0]>(b)", opset=9)
    result, _ = simplify(model, opset=18)
    assert opsets(result) == {"": 18}
    assert operators(result) == "Add Clip Unsqueeze"


def test_softmax_keeps_its_old_meaning():
    result, _ = simplify(build("float[2,3,4] x", "y = Softmax(x)", opset=11), opset=13)
    assert "Softmax" in operators(result)


def test_subgraphs_are_converted():
    nodes = """y = If(c) <
        then_branch = t () => (float[N,1] a) { a = ReduceSum<axes=[1]>(x) },
        else_branch = e () => (float[N,1] b) { k = Mul(x, float[4]) b = ReduceMax<axes=[1]>(k) }>"""
    result, _ = simplify(build(f"{X}, bool c", nodes, opset=11), opset=18)
    assert describe(result) == "If<else_branch={Mul ReduceMax},then_branch={ReduceSum}>(c)"


def test_labels_survive():
    def labels(model):
        graph = model.graph
        parts = [model, graph, *graph.node, *graph.input, *graph.output]
        texts = [(part.doc_string, list(part.metadata_props)) for part in parts]
        return texts, model.producer_name, graph.name, [(node.name, list(node.output)) for node in graph.node]

    model = build(X, '["first"] a = Neg(x) ["second"] y = Unsqueeze<axes=[0]>(a)', opset=11)
    model.producer_name = "an exporter"
    for index, part in enumerate([model, model.graph, *model.graph.node, *model.graph.input, *model.graph.output]):
        part.doc_string = f"text {index}"
        part.metadata_props.add(key="index", value=str(index))
    result, _ = simplify(model, opset=17)
    assert labels(result) == labels(model)


def test_functions_are_inlined_and_converted():
    lift = '<domain: "local", opset_import: ["": 11]> Lift (v) => (w) { w = Unsqueeze<axes=[0]>(v) }'
    result, _ = simplify(build(X, "y = local.Lift(x)", 11, lift), opset=17)
    assert describe(result) == "Unsqueeze(x, [0])"


def test_a_function_that_stays_is_named():
    flip = '<domain: "local", opset_import: ["": 13]> Flip (v) => (w) { w = Neg(v) }'
    with pytest.raises(fastsim.FastsimError, match="Flip"):
        fastsim.simplify(build(X, "y = local.Flip(x)", 13, flip), opset=17, skip="inline-functions")


def test_sparse_initializers_survive():
    model = declared(parse(X, "y = Add(x, w)", opset=11))
    values, indices = numpy_helper.from_array(np.float32([2]), "w"), numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    result = fastsim.simplify(model, opset=17).to_proto()
    assert list(result.graph.sparse_initializer) == list(model.graph.sparse_initializer)
    assert list(result.graph.node[0].input) == ["x", "w"]


def test_unknown_operators_survive():
    model = declared(parse(X, "a = local.Mystery<level=3, table = float[2] {1,2}>(x) y = Clip<min=0.0>(a)", opset=9))
    result, _ = simplify(model, runs=False, opset=17)
    assert opsets(result) == {"": 17, "local": 1}
    assert describe(result).startswith("Clip(Mystery<level=3,table=[1.0,2.0]>(x), 0.0")


def test_an_impossible_conversion_names_the_operator():
    nodes = "a = Neg(x) b, m, v, p, q = BatchNormalization(a, float[4], float[4], float[4], float[4]) y = Abs(b)"
    with pytest.raises(fastsim.FastsimError, match="BatchNormalization is in the way"):
        fastsim.simplify(declared(parse(X, nodes, opset=8)), opset=17)


@pytest.mark.parametrize("opset", [10, onnx.defs.onnx_opset_version() + 100])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(fastsim.FastsimError, match=r"only as far as 11|knows opsets up to"):
        fastsim.simplify(build(X, "y = Neg(x)", opset=13), opset=opset)


def test_a_note_offers_the_opset_that_would_recognise_an_operator():
    model = build(X, HARD_SWISH, opset=13)
    _, report = simplify(model)
    assert ["HardSwish (opset=14)" in note for note in report.notes] == [True]
    result, report = simplify(model, opset=14)
    assert (describe(result), report.notes) == ("HardSwish(x)", ())


def test_no_opset_is_offered_for_a_rule_that_is_off():
    _, report = simplify(build(X, HARD_SWISH, opset=13), exact=True)
    assert report.notes == ()


@pytest.mark.parametrize("dtype", ["float16", "double"])
def test_attributes_become_inputs_of_the_type_that_is_computed_in(dtype):
    model = build(f"{dtype}[N,4] x", "a = Pad<pads=[0,1,0,1], value=1.5>(x) y = Neg(a)", opset=9)
    simplify(model, opset=17)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_a_flattening_softmax_is_converted_only_where_empty_axes_survive(op):
    model = build("float[2,N,M] x", f"y = {op}<axis=1>(x)", opset=11)
    with pytest.raises(fastsim.OptionError, match=rf"{op}.* is in the way.*opset=14"):
        fastsim.simplify(model, opset=13)
    simplify(model, opset=14)
    simplify(model, opset=13, nonempty_dims=True)
    simplify(build("float[N,3,4] x", f"y = {op}<axis=1>(x)", opset=11), opset=13)
