"""Folds that must not happen, in models that a case cannot express."""

import onnx
import pytest

from harness import build, operators, parse, simplify


@pytest.mark.parametrize("call", ["Div([1,2], [1,0])", "Gather([1,2], [0,7])"])
def test_a_fold_that_fails_is_a_warning_and_the_others_go_on(call):
    model = parse("", f"y = {call} y2 = Pow([2,3], [2,2])")
    for output in model.graph.output:
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.INT64, [2]))
    result, report = simplify(model, runs=False)
    op = call.partition("(")[0]
    assert operators(result) == op
    assert [op in warning for warning in report.warnings] == [True]


def test_the_default_of_an_input_is_not_folded():
    model = build("float[N,4] x", "e = Exp(2.0) a = Add(x, e) y = Mul(a, 3.0)")
    default = model.graph.initializer[0].name
    model.graph.input.append(onnx.helper.make_tensor_value_info(default, onnx.TensorProto.FLOAT, []))
    result, _ = simplify(model)
    assert operators(result) == "Exp Add Mul"
