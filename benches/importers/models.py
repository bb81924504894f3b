"""Small models of the kinds that importers stumble over, written as exporters write them."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

_STEPS, _IMAGE = "float[1,5,8] x", "float[1,4,8,8] x"
_LSTM = "LSTM<hidden_size=4>(t, W[1,16,8], W[1,16,4], W[1,32])"
_ATTENTION = "m = MatMul(q, kt) p = Softmax<axis=-1>(m)"

# The inputs and the nodes, at opset 17. `W[2,3]` is a random weight, and `[2,3]` or `0.5` a constant.
KINDS = {
    "lstm": (
        _STEPS,
        f"""t = Transpose<perm=[1,0,2]>(x) s, h, c = {_LSTM} q = Squeeze(s, [1])
        b = Transpose<perm=[1,0,2]>(q) y = MatMul(b, W[4,6])""",
    ),
    "lstm_of_one_step": (
        "float[1,8,1] x",
        f"""v = Conv(x, W[8,8,1]) u = Transpose<perm=[0,2,1]>(v) t = Transpose<perm=[1,0,2]>(u) s, h, c = {_LSTM}
        q = Squeeze(s, [1]) b = Transpose<perm=[1,0,2]>(q) m = MatMul(b, W[4,8]) g = Mul(u, m)
        w = Transpose<perm=[0,2,1]>(g) y = Conv(w, W[6,8,1])""",
    ),
    "gru_with_state": (
        _STEPS,
        """t = Transpose<perm=[1,0,2]>(x) z = Expand(0.0, [1,1,4])
        s, y2 = GRU<hidden_size=4, linear_before_reset=1>(t, W[1,12,8], W[1,12,4], W[1,24], "", z)
        q = Squeeze(s, [1]) y = Transpose<perm=[1,0,2]>(q)""",
    ),
    "two_unsqueezes": (
        f"{_IMAGE}, float[1,4] z",
        "a = Unsqueeze(z, [2]) b = Unsqueeze(a, [3]) c = Conv(x, W[4,4,1,1]) y = Add(c, b)",
    ),
    "windows": (
        _IMAGE,
        """c = Conv(x, W[4,4,1,1]) r = Reshape(c, [1,4,2,4,2,4]) t = Transpose<perm=[0,2,4,3,5,1]>(r)
        w = Reshape(t, [-1,16,4]) y = MatMul(w, W[4,4])""",
    ),
    "packed_attention": (
        _STEPS,
        f"""a = MatMul(x, W[8,24]) r = Reshape(a, [1,5,3,2,4]) t = Transpose<perm=[2,0,3,1,4]>(r)
        q = Gather(t, 0) k = Gather(t, 1) v = Gather(t, 2) kt = Transpose<perm=[0,1,3,2]>(k) {_ATTENTION}
        y = MatMul(p, v)""",
    ),
    "nan_guard": (
        _IMAGE,
        f"""q = Tanh(x) kt = Transpose<perm=[0,1,3,2]>(x) {_ATTENTION}
        n = IsNaN(p) w = Where(n, 0.0, p) y = MatMul(w, x)""",
    ),
    "one_hot": (_STEPS, "i = ArgMax<axis=2, keepdims=0>(x) h = OneHot(i, 8, [0.0,1.0]) y = MatMul(h, W[8,3])"),
    "group_norm": (
        _IMAGE,
        """r = Reshape(x, [0,2,-1]) n = InstanceNormalization(r, [1.0,1.0], [0.0,0.0]) s = Shape(x)
        b = Reshape(n, s) m = Mul(b, W[4,1,1]) y = Add(m, W[4,1,1])""",
    ),
    "strided_slices": (
        _IMAGE,
        "a = Slice(x, [0,0], [8,8], [2,3], [2,2]) b = Slice(x, [1,0], [8,8], [2,3], [2,2]) y = Concat<axis=1>(a, b)",
    ),
    "shared_token": (
        _STEPS,
        """k = Neg(W[1,1,8]) a = MatMul(x, W[8,8]) b = Concat<axis=1>(k, a) c = MatMul(b, W[8,8])
        y = Concat<axis=1>(k, c)""",
    ),
    "embedding": (
        "int64[1,5] input_ids",
        "e = Gather(W[20,8], input_ids) m = ReduceSum(e, [2]) d = Sub(e, m) y = MatMul(d, W[8,3])",
    ),
    "dynamo_gelu": (
        _STEPS,
        """m = MatMul(x, W[8,8]) d = Div(m, 1.4142135381698608) e = Erf(d) a = Add(e, 1.0) h = Mul(0.5, a)
        g = Mul(m, h) y = Add(g, x)""",
    ),
    "loop": (
        _STEPS,
        """go = Greater(1, 0) y = Loop<body = b (int64 i, bool c, float[1,5,8] v) => (bool d, float[1,5,8] w) {
        d = Identity(c) m = MatMul(v, W[8,8]) w = Tanh(m) }>(3, go, x)""",
    ),
}


def build(kind: str) -> onnx.ModelProto:
    (inputs, nodes), rng, constants = KINDS[kind], np.random.default_rng(0), list[onnx.TensorProto]()

    def lift(literal: re.Match[str]) -> str:
        numbers = np.array([float(it) if "." in it else int(it) for it in literal[0].strip("W[]").split(",")])
        array = rng.normal(0, 0.5, numbers) if literal[0][0] == "W" else numbers if "[" in literal[0] else numbers[0]
        typed = np.asarray(array, np.float32 if array.dtype.kind == "f" else np.int64)
        constants.append(numpy_helper.from_array(typed, f"constant{len(constants)}"))
        return str(constants[-1].name)

    literal = re.compile(r"W?\[[^\]]*\]|(?<![\w.])\d[\d.]*")
    nodes = re.sub(r"(?<=[\w>])\([^()]*\)", lambda arguments: literal.sub(lift, arguments[0]), nodes)
    outputs = ", ".join(sorted(set(re.findall(r"\by\d?\b", nodes))))
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g ({inputs}) => ({outputs}) {{{nodes}}}')
    model.graph.initializer.extend(constants)
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def prepare(model: onnx.ModelProto, folder: Path) -> Path:
    """Saves a model of fixed input shapes, beside inputs for it and the outputs that onnxruntime gives."""
    rng, stored, feed = np.random.default_rng(1), {tensor.name for tensor in model.graph.initializer}, {}
    for value in (value for value in model.graph.input if value.name not in stored):
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        if not all(shape):
            raise SystemExit(f"the input {value.name} needs a fixed shape")
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        whole = rng.integers(1, 20, shape) if value.name == "input_ids" else np.ones(shape)
        feed[value.name] = (rng.standard_normal(shape) if dtype.kind == "f" else whole).astype(dtype)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    wanted = dict(zip((output.name for output in model.graph.output), session.run(None, feed), strict=True))
    folder.mkdir(parents=True, exist_ok=True)
    for name, arrays in (("feed", feed), ("wanted", wanted)):
        np.savez(folder / name, allow_pickle=False, **arrays)
    onnx.save(model, folder / "raw.onnx")
    return folder / "raw.onnx"
