"""Forms that importers need, and the rules of single targets."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines

X, IMAGE = "float[N,3] x", "float[1,2,3,3] x, float[1,2,1,1] z"

fires("state-defaults", "an axis", X, "y = Softmax(x)", "Softmax<axis=-1>(x)", target="mnn")
declines("state-defaults", "it is stated", X, "y = Softmax<axis=0>(x)", "Softmax<axis=0>(x)", target="mnn")

fires("trim-constants", "a scalar", X, "y = Sub(float[1,1]{2}, x)", "Sub(2.0, x)", target="mnn")
fires("trim-constants", "a vector", X, "y = Add(x, float[1,3]{1,2,3})", "Add(x, [1.0,2.0,3.0])", target="opencv")
declines("trim-constants", "more axes", X, "y = Add(x, float[1,1,3])", because="adds axes", target="mnn")

SHARED = "a = Tanh(x) k = Neg(float[{}]) b = Concat<axis=0>(k, a) c = Tanh(b) y = Concat<axis=0>(k, c)"
fires("copy-constants", "two Concats", X, SHARED.format("1,3"), "Tanh Concat Tanh Concat", target="opencv")
declines("copy-constants", "a large one", X, SHARED.format("90000,3"), because="too large", target="opencv")

fires(
    "plain-lookup", "a table", "int64[N] i", "y = Gather<axis=0>(float[5,3], i)", "Gather(float[5,3], i)", target="ncnn"
)
declines("plain-lookup", "no table", "float[2,3] x", "y = Gather<axis=0>(x, 1)", "Slice Squeeze", target="ncnn")

GELU = "e = Erf(x) a = Add(e, 1.0) h = Mul(0.5, a) y = Mul(x, h)"
fires("gelu-order", "dynamo's", X, GELU, "Mul(Mul(x, Add(Erf(x), 1.0)), 0.5)", target="opencv")
declines("gelu-order", "a shared gate", X, f"{GELU} y2 = Sin(h)", because="read elsewhere", target="opencv")

LENGTH = "l = ReduceL2<axes=[1]>(x) c = Clip(l, 0.001) e = Expand(c, [1,3]) y = Div(x, e)"
declines("expand-before-broadcast", "a normalisation", X, LENGTH, because="pnnx")

NORM = "y = LayerNormalization(x, {})"
fires("state-bias", "none", X, NORM.format("[1.0,2.0,3.0]"), "LayerNormalization", target="ncnn")
declines("state-bias", "a computed scale", f"{X}, float[3] s", NORM.format("s"), because="computed", target="ncnn")

RESIDUAL = "c = Conv(x, float[2,2,1,1]) y = Add(c, z)"
fires("expand-residual", "a bias", IMAGE, RESIDUAL, "Conv Expand Add", target="opencv")
declines("expand-residual", "a batch", IMAGE.replace("1,2,3", "N,2,3"), RESIDUAL, because="not fixed", target="opencv")

fires("reshape-target", "a known -1", "float[2,6] x", "y = Reshape(x, [-1,4])", "Reshape(x, [3,4])")
declines("reshape-target", "an open -1", X, "y = Reshape(x, [-1,1])", "Reshape(x, [-1,1])")

LSTM = "s, h, c = LSTM<hidden_size=2>(t, float[1,8,3], float[1,8,2]) q = Squeeze(s, [1])"
AROUND = f"t = Transpose<perm=[1,0,2]>(x) {LSTM} y = Transpose<perm=[1,0,2]>(q)"
declines("noop-transpose", "around a recurrent layer", "float[1,1,3] x", AROUND, because="pnnx")
declines("merge-views", "behind a recurrent layer", "float[1,4,3] x", AROUND, "Transpose LSTM Squeeze Transpose")

GRU = 'y, y2 = GRU<hidden_size=2>(x, float[1,6,3], float[1,6,2], "", "", {})'
declines("zero-state", "it is handed on", "float[4,1,3] x", GRU.format("float[1,1,2]{0,0}"), because="importers want")

LAYER = "a = Transpose<perm=[1,0,2]>(x) m = MatMul(a, float[3,2]) b = Add(m, [1.0,2.0]) y = Transpose<perm=[1,0,2]>(b)"
fires("cancel-transposes", "across a layer", "float[1,N,3] x", LAYER, "Add(MatMul(x, float[3,2]), [1.0,2.0])")
declines("cancel-transposes", "for ncnn", "float[1,4,3] x", LAYER, "Transpose MatMul Add Transpose", target="ncnn")
declines("cancel-transposes", "rows on two axes", "float[2,N,3] x", LAYER, "Transpose MatMul Add Transpose")

FOUND = "c = Greater(x, 0.0) n = NonZero(c) t = Transpose(n)"
PARTS = f"{FOUND} y = Slice(t, [0], [1], [1]) y2 = Slice(t, [1], [2], [1])"
declines("slices-to-split", "values decide the size", "float[2,3] x", PARTS, because="TVM")
declines(
    "expand-target",
    "values decide the size",
    "float[3] x",
    f"{FOUND} s = Shape(t) m = Mul(s, [1,2]) y = Expand(t, m)",
    because="TVM",
)
