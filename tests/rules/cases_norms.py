"""LayerNormalization and RMSNormalization, written out."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,3,10] x"
NORM = "LayerNormalization<axis=-1,epsilon=0.01>"


def deviation(axes="[-1]", square="Pow(d, 2.0)", epsilon="0.01"):
    return f"""m = ReduceMean<axes={axes}>(x) d = Sub(x, m) q = {square}
    v = ReduceMean<axes={axes}>(q) e = Add(v, {epsilon}) r = Sqrt(e) """


PLAIN = deviation() + "y = Div(d, r)"
fires("layer-norm", "a division", X, PLAIN, f"{NORM}(x, float[10])")
fires(
    "layer-norm",
    "a reciprocal",
    X,
    deviation(square="Mul(d, d)") + "i = Reciprocal(r) y = Mul(i, d)",
    f"{NORM}(x, float[10])",
)
fires(
    "layer-norm",
    "two axes",
    X,
    deviation("[2,1]") + "y = Div(d, r)",
    "LayerNormalization<axis=-2,epsilon=0.01>(x, float[3,10])",
)
declines("layer-norm", "opset 16", X, PLAIN, opset=16, because="needs opset=17")
declines(
    "layer-norm",
    "not the last axis",
    X,
    deviation("[1]") + "y = Div(d, r)",
    because="the mean is not over the last axes",
)
declines(
    "layer-norm",
    "another power",
    X,
    deviation(square="Pow(d, 4.0)") + "y = Div(d, r)",
    "ReduceMean Sub Pow ReduceMean Add Sqrt Div",
)
declines("layer-norm", "not centred", X, deviation() + "y = Div(x, r)", "ReduceMean Sub Pow ReduceMean Add Sqrt Div")
declines("layer-norm", "a dynamic axis", "float[2,N] x", PLAIN, because="the normalised axes are dynamic")
declines(
    "layer-norm",
    "an epsilon that adds an axis",
    X,
    deviation(epsilon="float[1,1,1,1]{0.01}") + "y = Div(d, r)",
    "ReduceMean Sub Pow ReduceMean Add Sqrt Div",
)
declines(
    "layer-norm",
    "doubles",
    "double[N,10] x",
    deviation(epsilon="double{0.01}") + "y = Div(d, r)",
    because="its type is not float32 or float16",
)
declines(
    "layer-norm",
    "a scale of ones would grow the file",
    "float[1,32768] x",
    PLAIN,
    because="a scale of ones would grow the file",
)


def keras(gain, beta="float[10]", mean="m"):
    return deviation() + f"{gain} a = Mul(x, g) b = Mul({mean}, g) c = Sub({beta}, b) y = Add(a, c)"


GAIN = "i = Reciprocal(r) g = Mul(i, float[10])"
fires("keras-layer-norm", "with gamma", X, keras(GAIN), f"{NORM}(x, float[10], float[10])")
fires("keras-layer-norm", "without gamma", X, keras("g = Div(1.0, r)"), f"{NORM}(x, float[10], float[10])")
declines(
    "keras-layer-norm",
    "beta on another axis",
    X,
    keras(GAIN, beta="float[3,1]"),
    because="the operand does not have the shape of the normalised axes",
)
declines(
    "keras-layer-norm",
    "not the mean",
    X,
    keras(GAIN, mean="v"),
    "ReduceMean Sub Pow ReduceMean Add Sqrt Reciprocal Mul Mul Mul Sub Add",
)

ROOT = "q = Mul(x, x) v = ReduceMean(q, [-1]) e = Add(0.01, v) r = Sqrt(e)"
RMS = "RMSNormalization<axis=-1,epsilon=0.01>(x, float[10])"
fires("rms-norm", "a division", X, f"{ROOT} y = Div(x, r)", RMS, opset=23)
fires("rms-norm", "with a scale", X, f"{ROOT} i = Div(1.0, r) n = Mul(x, i) y = Mul(float[10], n)", RMS, opset=23)
declines("rms-norm", "opset 22", X, f"{ROOT} y = Div(x, r)", opset=22, because="needs opset=23")
declines(
    "rms-norm",
    "not the reciprocal",
    X,
    f"{ROOT} i = Div(2.0, r) y = Mul(x, i)",
    "Mul ReduceMean Add Sqrt Div Mul",
    opset=23,
)

PAIRS = "float[N,2] x"
UNIT = "n = LayerNormalization(x, [1.0,1.0])"
fires("norm-scale", "a vector", PAIRS, f"{UNIT} y = Mul(n, [2.0,3.0])", "LayerNormalization(x, [2.0,3.0])")
fires("norm-scale", "leading ones", PAIRS, f"{UNIT} y = Mul(float[1,2]{{2,3}}, n)", "LayerNormalization(x, [2.0,3.0])")
declines(
    "norm-scale",
    "it has a scale",
    PAIRS,
    "n = LayerNormalization(x, float[2]) y = Mul(n, float[2])",
    "LayerNormalization Mul",
    skip="fuse-mul",
)
declines(
    "norm-scale",
    "it has a bias",
    PAIRS,
    "n = LayerNormalization(x, [1.0,1.0], float[2]) y = Mul(n, float[2])",
    "LayerNormalization Mul",
    skip="fuse-mul",
)
declines(
    "norm-scale",
    "it adds an axis",
    PAIRS,
    f"{UNIT} y = Mul(n, float[1,1,2])",
    because="the operand does not have the shape of the normalised axes",
)
fires("norm-bias", "a vector", PAIRS, f"{UNIT} y = Add(n, [2.0,3.0])", "LayerNormalization(x, [1.0,1.0], [2.0,3.0])")
declines("norm-bias", "a residual", PAIRS, f"{UNIT} y = Add(n, x)", because="a size is not fixed")
declines("norm-bias", "read elsewhere", PAIRS, f"{UNIT} y = Add(n, float[2]) y2 = Neg(n)", because="read elsewhere")
declines(
    "norm-bias",
    "RMS has none",
    PAIRS,
    "n = RMSNormalization(x, float[2]) y = Add(n, float[2])",
    "RMSNormalization Add",
    opset=23,
)


def widened(scale="[1.0,1.0,1.0]", to=10):
    return f"w = Cast<to=1>(x) n = LayerNormalization(w, {scale}) y = Cast<to={to}>(n)"


fires("norm-casts", "float16", "float16[N,3] x", widened(), "LayerNormalization(x, [1.0,1.0,1.0])")
declines(
    "norm-casts", "a scale in float32", "float16[N,3] x", widened(scale="float[3]"), "Cast LayerNormalization Cast"
)
declines("norm-casts", "to another type", "float16[N,3] x", widened(to=11), "Cast LayerNormalization Cast")
