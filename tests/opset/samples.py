"""Models of one node with inputs to run them on: ONNX's node tests, and forms that those no longer have."""

import functools
import warnings
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from harness import parse

X, IMAGE = "float[2,3,4] x", "float[1,2,5,5] x"
TRIP = "d = Identity(c) x_out = Mul(x_in, x_in)"
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
# Each is tried at every opset at which it is valid.
WRITTEN = [
    *[(X, f"y = Reduce{kind}<axes=[2,0], keepdims=0>(x)") for kind in REDUCTIONS],
    (X, "y = Clip<min=0.7, max=1.2>(x)"),
    (X, "y = Dropout<ratio=0.3>(x)"),
    (X, "y = Pad<pads=[0,1,0,0,0,2], value=1.5>(x)"),
    (X, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)"),
    (X, "y, y2 = Split<axis=2, split=[1,3]>(x)"),
    (X, "y, y2 = Split<axis=2>(x)"),
    (X, "y, y2 = TopK<k=2>(x)"),
    (X, "y = Unsqueeze<axes=[1,4]>(x)"),
    (X, "y = RandomNormalLike<seed=1.0>(x)"),
    (X, "y = RandomUniformLike<seed=1.0>(x)"),
    (X, "y = Bernoulli<seed=1.0>(x)"),
    (X, "y = GroupNormalization<num_groups=1>(x, float[1], float[1])"),
    ("float[2,1,4] x", "y = Squeeze<axes=[1]>(x)"),
    ("float[2,4] x", "y = Multinomial<seed=1.0, sample_size=5>(x)"),
    ("", "y = RandomNormal<seed=1.0, shape=[3]>()"),
    ("", "y = RandomUniform<seed=1.0, shape=[3]>()"),
    (IMAGE, "y = GlobalLpPool(x)"),
    (IMAGE, "y = MaxRoiPool<pooled_shape=[2,2]>(x, float[1,5]{0,0,0,3,3})"),
    (IMAGE, "y = RoiAlign<output_height=2, output_width=2>(x, float[1,4]{1,0,3,3}, [0])"),
    (IMAGE, "y = Upsample<scales=[1.0,1.0,1.5,2.0]>(x)"),
    (IMAGE, "y = Resize(x, [1.0,1.0,0.6,1.7])"),
    (IMAGE, "y = Resize(x, float[0]{}, [1.0,1.0,0.6,1.7])"),
    (f"{IMAGE}, float[1,3,3,2] g", 'y = GridSample<mode="bicubic">(x, g)'),
    ("float[1,4,6,1] x", "y = DFT(x)"),
    (X, "y = Optional(x)"),
    (X, f"y = Loop(3, bool{{1}}, x) <body = b (int64 i, bool c, {X}_in) => (bool d, {X}_out) {{ {TRIP} }}>"),
    ("float[1,4,2,2] x", "y = DepthToSpace<blocksize=2>(x)"),
    ("int64[3] x", "y = OneHot([-1,1,7], 3, [0.0,1.0])"),
    (IMAGE, 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, float[2,1,3,3])'),
]


@dataclass
class Sample:
    name: str
    model: onnx.ModelProto
    feeds: dict

    def at(self, opset):
        """The same node in a model of another opset, or None if it is not valid there."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.opset_import[0].version, model.ir_version = opset, 10
        try:
            model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            for output in model.graph.output:
                if not output.HasField("type"):
                    output.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = model.ir_version, {"": opset}
            if not onnx.defs.get_schema(model.graph.node[0].op_type, opset).deprecated:
                onnx.checker.check_node(model.graph.node[0], context)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, onnx.defs.SchemaError):
            return None
        return model


def written(inputs, nodes, opset=17):
    model, rng = parse(inputs, nodes, opset), np.random.default_rng(0)
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    feeds = {name: rng.uniform(0.1, 2, [dim.dim_value for dim in it.shape.dim]) for name, it in types.items()}
    dtypes = {name: helper.tensor_dtype_to_np_dtype(it.elem_type) for name, it in types.items()}
    return Sample(nodes, model, {name: array.astype(dtypes[name]) for name, array in feeds.items()})


def _of_case(case):
    """Later operands of integers become constants, as they are in real models."""
    model, feeds = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    del model.graph.input[:]
    for slot, (declared, value) in enumerate(zip(case.model.graph.input, case.data_sets[0][0], strict=True)):
        value = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        value = np.asarray(value) if isinstance(value, np.generic) else value
        if slot and isinstance(value, np.ndarray) and value.dtype == np.int64:
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            model.graph.input.append(declared)
            feeds[declared.name] = value
    return Sample(case.name, model, feeds)


@functools.cache
def by_operator():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases() if len(case.model.graph.node) == 1]
    cases = [case for case in cases if [entry.domain for entry in case.model.opset_import] == [""]]
    samples = defaultdict(list)
    for sample in [*(written(*text) for text in WRITTEN), *map(_of_case, cases)]:
        samples[sample.model.graph.node[0].op_type].append(sample)
    return samples


def run(model, feeds):
    """The outputs in onnxruntime, or None if it lacks the operator at this opset or for these types."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except Exception:  # The errors of onnxruntime have no base of their own.
        return None


def assert_close(actual, wanted, label):
    assert len(actual) == len(wanted), label
    for new, old in zip(actual, wanted, strict=True):
        if isinstance(old, list):
            assert_close(new, old, label)
        elif old is not None and old.dtype.kind == "f":
            assert (new.dtype, new.shape) == (old.dtype, old.shape), label
            tolerance = 1e-2 if old.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(new, old, rtol=10 * tolerance, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(new, old, err_msg=label, strict=True)
