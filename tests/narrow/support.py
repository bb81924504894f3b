"""Small models in the harness's notation, and ways to run and to look at what becomes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import fastsim
import harness
from fastsim.files import walks


def model(inputs, nodes, opset=17, **weights):
    """`weights` are further initializers. The outputs get the types that ONNX infers."""
    built = harness.parse(inputs, nodes, opset)
    built.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    if "com.microsoft." in nodes:
        built.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return onnx.shape_inference.infer_shapes(built)


def weight(*dims, seed=0, dtype=np.float32):
    return (np.random.default_rng(seed).standard_normal(dims) / 4).astype(dtype)


def narrow(original, **options):
    """The result and the report. The result is valid, has the same outputs, and a second run leaves it as it is."""
    outcome = fastsim.simplify(original, **options)
    result = outcome.to_proto()
    onnx.checker.check_model(result, full_check=True)
    for ours, theirs in ((result.graph.input, original.graph.input), (result.graph.output, original.graph.output)):
        assert [value.name for value in ours] == [value.name for value in theirs]
        assert "io_types" in options or types(ours) == types(theirs)
    again = fastsim.simplify(result, **options).to_proto()
    assert operators(again) == operators(result)
    assert [it.raw_data for it in again.graph.initializer] == [it.raw_data for it in result.graph.initializer]
    return result, outcome.report


def types(values):
    return [helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or 1).name for value in values]


def operators(model):
    return " ".join(node.op_type for node in walks.model_nodes(model))


def wide_operators(model):
    """Those that give float32, but for Casts."""

    def of_graph(graph):
        declared = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            if node.op_type != "Cast" and declared.get(node.output[0]) == TensorProto.FLOAT:
                yield node.op_type
            for subgraph in walks.subgraphs(node):
                yield from of_graph(subgraph)

    return " ".join(of_graph(model.graph))


def weight_bytes(model):
    return sum(len(tensor.raw_data) for tensor in walks.model_tensors(model))


def feed_for(model, **given):
    rng, feed = np.random.default_rng(1), {}
    for value, dtype in zip(model.graph.input, types(model.graph.input), strict=True):
        shape = [dim.dim_value or 3 for dim in value.type.tensor_type.shape.dim]
        drawn = rng.standard_normal(shape) if "float" in dtype else rng.integers(0, 2, shape)
        feed[value.name] = np.asarray(given.get(value.name, drawn)).astype(dtype)
    return feed


def run(model, *, optimized=False, **given):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed_for(model, **given))


def run_rounding(model, **given):
    """With every tensor rounded to its type, which onnxruntime's CPU does not do."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feed_for(model, **given))


def error(expected, actual):
    """The greatest root mean square difference of any output, as a share of that output's own."""
    pairs = [(np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in zip(expected, actual, strict=True)]
    assert all(a.shape == b.shape for a, b in pairs)
    return np.max([np.linalg.norm(a - b) / max(np.linalg.norm(a), 1e-30) for a, b in pairs])
