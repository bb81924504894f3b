"""What early converters wrote: ONNX's experiments, `spatial=0`, and functions with imports of their own."""

import onnx
import pytest

import fastsim
from harness import assert_agree, operators, parse

IMAGE = "float[N,2,5,6] x"


def converted(model, opset, rank=4):
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None] * rank))
    result = fastsim.simplify(model, opset=opset).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert fastsim.simplify(result, opset=opset).to_proto() == result, "a second run changed it"
    return result


def norm(shape):
    return f"y = BatchNormalization<spatial=0, epsilon=0.1>(x{f', float[{shape}]' * 4})"


@pytest.mark.parametrize(("source", "opset"), [(7, 10), (8, 13), (7, 21)])
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = ImageScaler<scale=0.5, bias=[-1.0,2.0]>(x)", "Mul Add"),
        ("y = ImageScaler<bias=[-1.0,2.0]>(x)", "Add"),
        ("y = Affine<alpha=2.0, beta=-3.0>(x)", "Mul Add"),
        ("a = Affine<beta=1.0>(x) y = Scale<scale=3.0>(a)", "Add Mul"),
        ("y = ScaledTanh<alpha=1.7, beta=0.6>(x)", "Mul Tanh Mul"),
        ("y = ParametricSoftplus<alpha=0.3, beta=20.0>(x)", "Mul Softplus Mul"),
        ("y = Crop<border=[1,2,3,1]>(x)", "Slice"),
        ("y = Crop<border=[2,1,0,0]>(x)", "Slice"),
        ("y = Crop<border=[2,1,0,1], scale=[2,3]>(x)", "Slice"),
        ("y = DynamicSlice(x, [1], [-1], [3])", "Slice"),
        ("y = DynamicSlice(x, [0,1], [9,2])", "Slice"),
        ("y = MeanVarianceNormalization(x)", "MeanVarianceNormalization"),
        ("y = MeanVarianceNormalization<across_channels=1>(x)", "MeanVarianceNormalization"),
        ("y = MeanVarianceNormalization<normalize_variance=0>(x)", "ReduceMean Sub"),
        ("y = MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)", "ReduceMean Sub"),
        (norm("2,5,6"), "Mul Add"),
    ],
)
def test_an_old_operator_is_written_out(nodes, expected, source, opset):
    model = parse(IMAGE, nodes, source)
    result = converted(model, opset)
    assert operators(result) == expected
    assert_agree(model, result, (1, 3), rounds=True)


def test_later_conversions_know_the_shapes_behind_an_experiment():
    model = parse(IMAGE, "a = Scale<scale=2.0>(x) b = Crop<border=[0,0,5,4]>(a) y = Softmax(b)", 9)
    result = converted(model, 13)
    assert operators(result) == "Mul Slice Softmax"
    assert_agree(model, result, (1, 3), rounds=True)


def test_an_experiment_stays_while_it_exists_and_a_later_plugin_of_its_name_too():
    for source, opset in [(7, 9), (11, 13)]:
        assert operators(fastsim.simplify(parse(IMAGE, "y = Affine(x)", source), opset=opset).to_proto()) == "Affine"


@pytest.mark.parametrize(("shape", "rank"), [("N,2", 2), ("N,2,5,6", 4)])
def test_lists_of_parameters_are_by_channel_whatever_spatial_says(shape, rank):
    result = converted(parse(f"float[{shape}] x", norm("2"), 7), 13, rank)
    assert operators(result) == "BatchNormalization"
    assert_agree(parse(f"float[{shape}] x", norm("2").replace("spatial=0, ", ""), 7), result, rounds=True)


@pytest.mark.parametrize(
    ("inputs", "nodes", "why"),
    [
        (IMAGE, "y = Crop<border=[1,2]>(x)", "four sizes"),
        (IMAGE, "y = Crop<border=[1,2,-1,0]>(x)", "negative"),
        (IMAGE, "y = Crop<border=[0,0,0,0], scale=[1]>(x)", "two sizes"),
        (IMAGE, "y = ScaledTanh(x)", "alpha or beta"),
        (IMAGE, "y = Affine()", "number of inputs"),
        (IMAGE, "y = DynamicSlice(x)", "number of inputs"),
        (IMAGE, "y = ConstantFill(x)", "was an experiment"),
        (IMAGE, norm("60"), "do not fit"),
        (IMAGE, norm("2,5,6").replace("y", "y, y2, y3, y4, y5", 1), "cannot train"),
        ("float[2,2] x", "y = ImageScaler<bias=[1.0,2.0]>(x)", "four axes"),
    ],
)
def test_what_has_no_clear_meaning_is_refused(inputs, nodes, why):
    with pytest.raises(fastsim.OptionError, match=f"is in the way.*{why}"):
        fastsim.simplify(parse(inputs, nodes, 8), opset=13)


def function(name, imports, body):
    return f'<domain: "local", opset_import: [{imports}]> {name} (v) => (w) {{ {body} }}'


@pytest.mark.parametrize(
    ("imports", "body", "expected"),
    [
        ('"": 18, "local": 21', "w = Tanh(v)", "Tanh"),
        ('"": 11, "local": 21', "w = local.Inner(v)", "Neg"),
        ('"": 13', "w = Tanh(v)", "Tanh"),
        ('"": 13', "w = Relu(v)", "Relu"),
        ('"": 21', "w = Transpose<perm=[0,1,3,2]>(v)", "Transpose"),
    ],
)
def test_a_function_is_inlined_if_its_imports_differ_harmlessly(imports, body, expected):
    functions = function("Outer", imports, body) + function("Inner", '"": 18', "w = Neg(v)")
    model = parse(IMAGE, "y = local.Outer(x)", 18, functions)
    result = converted(model, 17)
    assert (operators(result), len(result.functions)) == (expected, 0)
    assert_agree(model, result)


def test_an_idle_import_does_not_keep_another_function_from_being_inlined():
    idle = function("Idle", '"": 18, "com.microsoft": 7', "w = Neg(v)")
    busy = function("Busy", '"": 18, "com.microsoft": 1', "w = com.microsoft.Gelu(v)")
    result = converted(parse(IMAGE, "a = local.Busy(x) y = local.Idle(a)", 18, idle + busy), 17)
    assert {entry.domain: entry.version for entry in result.opset_import} == {"": 17, "com.microsoft": 1}


@pytest.mark.parametrize(
    ("imports", "body"),
    [
        ('"": 11', "w = Softmax(v)"),
        ('"": 17', "w = ReduceMean<axes=[1]>(v)"),
        ('"": 20', "w = Gelu(v)"),
        ('"": 99', "w = Neg(v)"),
        ('"": 18, "local": 2', "w = local.Plugin(v)"),
    ],
)
def test_a_function_stays_if_its_imports_matter(imports, body):
    model = parse(IMAGE, "y = local.Outer(x)", 18, function("Outer", imports, body))
    assert operators(fastsim.simplify(model).to_proto()) == "Outer"
    with pytest.raises(fastsim.OptionError, match='the function "Outer" was not inlined'):
        fastsim.simplify(model, opset=21)
