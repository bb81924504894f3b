"""The node tests of the onnx package, as a check on inference, on folding and on float16.

Each way of running them is one test, which gives every case a verdict. `pytest -s` prints the tally.
"""

import ctypes
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim

INFERRED, FOLDED, NARROWED = "inferred", "folded", "runs in float16"
DEPARTS = "folded to what onnxruntime gives, which is not the expected output"
# Why a case may stay unfolded: words in fastsim's explanation, and the reason for the skip.
EXCUSES = {
    "is under development": "onnxruntime does not have the opset yet",
    "NOT_IMPLEMENTED": "onnxruntime has no kernel",
    "[ONNXRuntimeError]": "onnxruntime refuses the node",
    "as far as int64 holds them": "a division of uint64 is not risked in onnxruntime",
    "is not known beforehand": "the result is strings, or of a size that only evaluation tells",
    "stays tied": "tied weights stay tied",
    "stay quantized": "quantized weights stay quantized",
    "it is random": "random stays random",
    "control flow is not run ahead": "control flow is not run ahead",
    "opset is not one that fastsim simplifies": "the standard opset is absent, or older than 7",
    "does not know this operator": "the operator is not one that fastsim knows",
}


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def as_array(value):
    """None for a sequence or an empty optional."""
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def prepared(case, is_constant, is_symbolic=False):
    """The case's model without its `value_info`, and the size for which each dim name stands."""
    model, sizes = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)
    graph = model.graph
    del graph.input[:], graph.value_info[:]
    for index, (declared, value) in enumerate(zip(case.model.graph.input, case.data_sets[0][0], strict=True)):
        array = as_array(value)
        if array is None or not declared.type.HasField("tensor_type"):
            graph.input.append(declared)
        elif is_constant(index, array):
            graph.initializer.append(value if isinstance(value, TensorProto) else numpy_helper.from_array(array))
            graph.initializer[-1].name = declared.name
        else:
            names = {f"n{index}_{axis}": size for axis, size in enumerate(array.shape)}
            sizes.update(names)
            shape = list(names) if is_symbolic else array.shape
            graph.input.append(helper.make_tensor_value_info(declared.name, declared.type.tensor_type.elem_type, shape))
    return model, sizes


def hide_outputs(model):
    """Feeds them to an unknown operator, so that only inference can say what they are."""
    graph = model.graph
    graph.node.append(helper.make_node("Sink", [output.name for output in graph.output], ["sunk"], domain="test"))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("sunk", TensorProto.FLOAT, []))
    model.opset_import.append(helper.make_opsetid("test", 1))


def hidden_outputs(graph):
    return next(node for node in graph.node if node.op_type == "Sink").input


def size_of(dim, sizes):
    """A name that is no formula stands for one size throughout, so the first sight of it is left to the caller."""
    if not dim.dim_param:
        return dim.dim_value if dim.HasField("dim_value") else None
    functions = {"min": min, "max": max, "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1)}
    try:
        return eval(dim.dim_param, {"__builtins__": functions}, sizes)
    except NameError:
        return None


def expectations(case):
    for declared, value in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
        is_tensor = declared.type.HasField("tensor_type")
        yield (declared.type.tensor_type.elem_type, as_array(value)) if is_tensor else (None, None)


def judge_inference(case, is_constant, is_symbolic):
    model, sizes = prepared(case, is_constant, is_symbolic)
    hide_outputs(model)
    result = fastsim.simplify(model)
    assert not [warning for warning in result.report.warnings if "malformed" in warning]
    graph = result.to_proto().graph
    types = {value.name: value.type for value in [*graph.input, *graph.value_info]}
    types.update({it.name: helper.make_tensor_type_proto(it.data_type, it.dims) for it in graph.initializer})
    verdicts = set()
    for name, (dtype, expected) in zip(hidden_outputs(graph), expectations(case), strict=True):
        inferred = types.get(name, onnx.TypeProto())
        if dtype is None:
            assert not inferred.HasField("tensor_type"), f"{name} is no tensor"
            verdicts.add("an output is a sequence or an optional")
            continue
        assert inferred.tensor_type.elem_type in (dtype, 0), f"{name} is of type {dtype}"
        if not inferred.tensor_type.HasField("shape"):
            verdicts.add("only the type is known" if inferred.tensor_type.elem_type else "nothing is known")
            continue
        dims = inferred.tensor_type.shape.dim
        assert len(dims) == expected.ndim, f"{name} has the rank {expected.ndim}, not {len(dims)}"
        for dim, size in zip(dims, expected.shape, strict=True):
            claimed = size_of(dim, sizes)
            assert claimed in (size, None), f"{name} has the shape {expected.shape}, not {helper.printable_dim(dim)}"
            if claimed is None:
                sizes[dim.dim_param] = size
                verdicts.add("only the rank and some sizes are known")
    return min(verdicts, default=INFERRED)


def assert_agrees(case, tensor, dtype, expected):
    actual = numpy_helper.to_array(tensor)
    assert (tensor.data_type, actual.shape) == (dtype, expected.shape)
    if dtype == TensorProto.STRING:
        assert actual.tolist() == numpy_helper.to_array(numpy_helper.from_array(expected)).tolist()
    elif "float" in actual.dtype.name:
        # onnx's own runner allows two steps of bfloat16.
        rtol = max(case.rtol, 2**-6) if dtype == TensorProto.BFLOAT16 else case.rtol
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def runtime_output(case, index, dtype):
    """Read as bytes, since onnxruntime hands over no arrays of the narrow types."""
    value = session(prepared(case, is_always_constant)[0]).run_with_ort_values(None, {})[index]
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=dtype, dims=value.shape(), raw_data=data))


def judge_folding(case):
    model, _ = prepared(case, is_always_constant)
    if model.graph.input or not all(output.type.HasField("tensor_type") for output in model.graph.output):
        return "an input or an output is a sequence or an optional"
    hide_outputs(model)
    graph, verdict = fastsim.simplify(model, max_growth="1GB", fold_quantize=True).to_proto().graph, FOLDED
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for index, (name, (dtype, expected)) in enumerate(zip(hidden_outputs(graph), expectations(case), strict=True)):
        try:
            if name in constants:
                assert_agrees(case, constants[name], dtype, expected)
        except AssertionError:
            assert_agrees(case, constants[name], dtype, runtime_output(case, index, dtype))
            verdict = DEPARTS
    if set(hidden_outputs(graph)) <= set(constants):
        return verdict
    report = fastsim.simplify(
        model, max_growth="1GB", fold_quantize=True, explain={node.op_type for node in graph.node} - {"Sink"}
    ).report
    reasons = [group.reason for groups in report.explanations.values() for group in groups]
    excuse = next((excuse for words, excuse in EXCUSES.items() if words in " ".join(reasons)), None)
    assert excuse, f"it is not folded: {reasons}"
    return excuse


def tally(cases, judge):
    verdicts, faults = Counter(), []
    for case in cases:
        try:
            verdicts[judge(case)] += 1
        except (AssertionError, fastsim.FastsimError) as fault:
            faults.append(f"{case.name}: {' '.join(str(fault).split())[:300]}")
    print("", *(f"{count:5}  {verdict}" for verdict, count in verdicts.most_common()), sep="\n")
    assert not faults, "\n".join(faults)
    return verdicts


def is_always_constant(index, array):
    return True


def is_never_constant(index, array):
    return False


def is_parameter(index, array):
    """Axes, pads, scales and the like, which exporters write as constants."""
    return index > 0 and array.ndim <= 1


@pytest.mark.parametrize(
    ("is_constant", "is_symbolic", "floor"),
    [(is_never_constant, False, 1750), (is_never_constant, True, 1600), (is_parameter, True, 1850)],
    ids=["fixed dims", "symbolic dims", "symbolic dims and constant parameters"],
)
def test_inference_never_contradicts_the_expected_output(cases, is_constant, is_symbolic, floor):
    assert tally(cases, lambda case: judge_inference(case, is_constant, is_symbolic))[INFERRED] >= floor


def test_folding_gives_the_expected_output(cases):
    assert tally(cases, judge_folding)[FOLDED] >= 1550


def judge_float16(case):
    model, _ = prepared(case, is_parameter)
    arrays = dict(zip((value.name for value in case.model.graph.input), case.data_sets[0][0], strict=False))
    if not any(
        value.type.tensor_type.elem_type == TensorProto.FLOAT for value in (*model.graph.input, *model.graph.output)
    ):
        return "it has no float32"

    def run(it):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        feed = {value.name: as_array(arrays[value.name]) for value in it.graph.input}
        return onnxruntime.InferenceSession(it.SerializeToString(), options).run(None, feed)

    try:
        run(model)
    except Exception:
        return "the original does not run"
    if any(not it.domain and it.version < 7 for it in model.opset_import):
        return "its opset is too old"
    result = fastsim.simplify(model, dtype="float16")
    try:
        run(result.to_proto())
    except Exception as error:
        raise AssertionError(error) from None
    return NARROWED if "convert-floats" in result.report.rules else "it stays in float32"


def test_every_operator_that_is_given_float16_runs(cases):
    assert tally(cases, judge_float16)[NARROWED] >= 500
