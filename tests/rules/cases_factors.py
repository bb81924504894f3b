"""Factors and offsets on their way into the nearest weight."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
IMAGE, ROWS, TOKENS = "float[N,2,4,4] x", "float[N,4] x", "float[N,3,4] x"
CONV = "a = Conv(x, float[4,2,1,1], float[4])"
PRODUCT = "a = MatMul(x, float[4,6])"
MISFIT, SHARED = "one value for each channel", "the weight is shared"


def norm(value, channels=4, gain=None):
    return f"BatchNormalization({value}, {gain or f'float[{channels}]'}{f', float[{channels}]' * 3})"


# Back into a MatMul, and through views.
fires("fuse-mul", "MatMul", TOKENS, f"{PRODUCT} y = Mul(a, float[6])", "MatMul")
fires("fuse-mul", "a batch of weights", TOKENS, "a = MatMul(x, float[2,1,4,6]) y = Div(a, float[6])", "MatMul")
fires("fuse-mul", "MatMul with its bias", TOKENS, f"{PRODUCT} b = Add(a, float[6]) y = Mul(float[6], b)", "MatMul Add")
fires("fuse-mul", "a temperature", ROWS, f"{PRODUCT} b = Div(a, 0.7) y = Softmax(b)", "MatMul Softmax")
declines("fuse-mul", "the rows of a MatMul", TOKENS, f"{PRODUCT} y = Mul(a, float[3,1])", because=MISFIT)
declines("fuse-mul", "a vector as the weight", TOKENS, "a = MatMul(x, float[4]) y = Mul(a, float[3])", "MatMul Mul")
declines("fuse-mul", "the layer divides", IMAGE, f"{CONV} y = Div(2.0, a)", "Conv Div")
declines("fuse-mul", "a divisor of 0", IMAGE, f"{CONV} y = Div(a, 0.0)", because="not finite")
declines("fuse-mul", "integers", "int32[N,4] x", "a = MatMul(x, int32[4,4]) y = Div(a, int32{2})", "MatMul Div")
fires("fuse-add", "Sub", IMAGE, f"{CONV} y = Sub(a, float[4,1,1])", "Conv")
fires("fuse-add", "Sub from a constant", IMAGE, f"{CONV} y = Sub(1.0, a)", "Conv")
declines("fuse-add", "no bias for a Sub", TOKENS, f"{PRODUCT} y = Sub(1.0, a)", "MatMul Sub")
fires(
    "fuse-add", "a MatMul and a view", ROWS, f"{PRODUCT} u = Unsqueeze(a, [2]) y = Add(u, float[6,1])", "Gemm Unsqueeze"
)
fires("fuse-batch-norm", "MatMul", ROWS, f"{PRODUCT} y = {norm('a', 6)}", "Gemm")
for title, inputs, layer, view, back, expected in [
    ("a unit axis", ROWS, "a = Gemm(x, float[4,6])", "Unsqueeze(a, [2])", "Squeeze(n, [2])", "Gemm"),
    ("merged rows", TOKENS, PRODUCT, "Flatten<axis=2>(a)", "Reshape(n, [-1,3,6])", "MatMul Add"),
    ("Transposes", TOKENS, PRODUCT, "Transpose<perm=[0,2,1]>(a)", "Transpose<perm=[0,2,1]>(n)", "MatMul Add"),
]:
    fires("fuse-batch-norm", title, inputs, f"{layer} v = {view} n = {norm('v', 6)} y = {back}", expected)
HEADS = f"{PRODUCT} v = Reshape(a, [0,3,2,3])"
fires("fuse-mul", "each head", TOKENS, f"{HEADS} y = Mul(v, float[2,1])", "MatMul Reshape")
fires("fuse-mul", "each element of a head", TOKENS, f"{HEADS} y = Mul(v, float[3])", "MatMul Reshape")
declines("fuse-mul", "each token", TOKENS, f"{HEADS} y = Mul(v, float[3,1,1])", because=MISFIT)
LAST = f"{CONV} t = Transpose<perm=[0,2,3,1]>(a)"
fires("fuse-add", "channels last", IMAGE, f"{LAST} y = Add(t, float[4])", "Conv Transpose")
declines("fuse-add", "a Transpose puts the height there", IMAGE, f"{LAST} y = Add(t, float[4,1,1])", because=MISFIT)
declines("fuse-mul", "a flat image", IMAGE, f"{CONV} v = Flatten(a) y = Mul(v, float[64])", because="not an axis")
declines(
    "fuse-mul", "the view is read elsewhere", TOKENS, f"{HEADS} y = Mul(v, 2.0) y2 = Neg(v)", because="read elsewhere"
)
fires("fuse-batch-norm", "a crop", IMAGE, f"{CONV} s = Slice(a, [1], [3], [2]) y = {norm('s')}", "Conv Slice")
fires(
    "fuse-mul",
    "a crop that names all channels",
    IMAGE,
    f"{CONV} s = Slice(a, [0,1], [9,3], [1,2]) y = Mul(s, float[4,1,1])",
    "Conv Slice",
)
declines(
    "fuse-mul",
    "some of the channels",
    IMAGE,
    f"{CONV} s = Slice(a, [1], [3], [1]) y = Mul(s, float[2,1,1])",
    because="along its channels",
)
declines(
    "fuse-batch-norm",
    "reversed channels",
    IMAGE,
    f"{CONV} s = Slice(a, [-1], [-9], [1], [-1]) y = {norm('s')}",
    because="along its channels",
)

# Through operators that are homogeneous.
for call in ("Relu(a)", "LeakyRelu(a)", "PRelu(a, float[4,1,1])", "MaxPool<kernel_shape=[2,2]>(a)", "GlobalMaxPool(a)"):
    op, nodes = call.split("(")[0].split("<")[0], f"{CONV} r = {call}"
    fires("fuse-mul", op, IMAGE, f"{nodes} y = Mul(r, float[4,1,1])", f"Conv {op}")
    declines(
        "fuse-mul",
        f"{op} and a sign",
        IMAGE,
        f"{nodes} y = Mul(r, float[4,1,1]{{1,2,-1,3}})",
        because="only a positive",
    )
    declines("fuse-add", op, IMAGE, f"{nodes} y = Add(r, 1.0)", f"Conv {op} Add")
AVERAGE = f"{CONV} r = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)"
fires("fuse-mul", "an average takes any sign", IMAGE, f"{AVERAGE} y = Mul(r, -2.0)", "Conv AveragePool")
fires("fuse-batch-norm", "an average with padding", IMAGE, f"{AVERAGE} y = {norm('r')}", "Conv AveragePool Add")
fires("fuse-batch-norm", "after Relu", IMAGE, f"{CONV} r = Relu(a) y = {norm('r')}", "Conv Relu Add")
declines(
    "fuse-batch-norm",
    "after Relu with a sign",
    IMAGE,
    f"{CONV} r = Relu(a) y = {norm('r', gain='[1.0,-1.0,1.0,1.0]')}",
    because="only a positive",
)
declines(
    "fuse-batch-norm",
    "after Relu6",
    IMAGE,
    f"{CONV} r = Clip(a, 0.0, 6.0) y = {norm('r')}",
    because="no weight before it",
)
declines(
    "fuse-mul",
    "a pool along the channels",
    TOKENS,
    f"{PRODUCT} r = MaxPool<kernel_shape=[3], pads=[1,1]>(a) y = Mul(r, float[6])",
    because="along its channels",
)

# Into normalisations, and into other arithmetic.
for call, channels, opset in [
    ("InstanceNormalization(x, float[2], float[2])", "float[2,1,1]", 17),
    (norm("x", 2), "float[2,1,1]", 17),
    ("GroupNormalization<num_groups=1>(x, float[2], float[2])", "float[2,1,1]", 21),
    ("LayerNormalization(x, float[4], float[4])", "float[4]", 17),
]:
    op, nodes = call.split("(")[0].split("<")[0], f"a = {call} b = Mul(a, {channels}) y = Add(b, {channels})"
    for rule in ("fuse-mul", "fuse-add"):
        fires(rule, op, "float[3,2,4,4] x", nodes, op, opset=opset)
    declines(
        "fuse-mul",
        f"{op} and another axis",
        "float[3,2,4,4] x",
        f"a = {call} y = Mul(a, float[4,1])",
        because=MISFIT,
        opset=opset,
    )
fires(
    "fuse-mul",
    "RMSNormalization",
    "float[3,4] x",
    "a = RMSNormalization(x, float[4]) y = Mul(a, 2.0)",
    "RMSNormalization",
    opset=23,
)
fires("fuse-mul", "two factors", ROWS, "a = Mul(x, 3.0) y = Div(a, [1.0,2.0,4.0,6.0])", "Mul(x, [3.0,1.5,0.75,0.5])")
fires("fuse-mul", "two divisors", ROWS, "a = Div(x, 3.0) y = Div(a, 2.0)", "Div(x, 6.0)")
fires("fuse-mul", "past a Sub", ROWS, "a = Mul(x, 3.0) b = Sub(1.0, a) y = Mul(b, 2.0)", "Sub(2.0, Mul(x, 6.0))")
fires("fuse-add", "two offsets", ROWS, "a = Sub(x, 3.0) y = Add(1.0, a)", "Sub(x, 2.0)")
fires("fuse-add", "an offset after a Sub", ROWS, "a = Sub(3.0, x) y = Sub(a, 1.0)", "Sub(2.0, x)")
declines("fuse-mul", "factors on two axes", TOKENS, "a = Mul(x, float[4]) y = Mul(a, float[3,1])", because=MISFIT)
declines("fuse-mul", "the first enlarges", "float[N,1] x", "a = Mul(x, float[4]) y = Mul(a, 2.0)", because=MISFIT)
declines("fuse-mul", "factors overflow", ROWS, "a = Mul(x, 1.0e30) y = Mul(a, 1.0e10)", because="would overflow")
declines("fuse-mul", "factors underflow", ROWS, "a = Mul(x, 1.0e-30) y = Mul(a, 1.0e-13)", because="would underflow")
declines(
    "fuse-add",
    "rounding by a large offset",
    ROWS,
    "a = Add(x, 12582912.0) y = Sub(a, 12582912.0)",
    because="rounds its operand",
)
declines("fuse-add", "a guard against 0", ROWS, "a = Sub(1.0, x) y = Add(a, 1.0e-9)", because="rounded away")
declines("fuse-add", "integers", "int64[N] x", "a = Add(x, 1) y = Add(a, 2)", "Add Add")

COMPUTED = f"{IMAGE}, float[4,2,1,1] w"
fires("fuse-add", "a weight at run time", COMPUTED, "a = Conv(x, w) y = Add(a, float[4,1,1])", "Conv")
fires(
    "fuse-add",
    "a quantized weight",
    IMAGE,
    "w = DequantizeLinear(int8[4,2,1,1], 0.5) a = Conv(x, w, float[4]) y = Add(a, 2.0)",
    "DequantizeLinear Conv",
)
declines(
    "fuse-add",
    "a bias at run time",
    f"{COMPUTED}, float[4] b",
    "a = Conv(x, w, b) y = Add(a, 2.0)",
    because="not a constant",
)
declines("fuse-mul", "a weight at run time", COMPUTED, "a = Conv(x, w) y = Mul(a, 2.0)", because="not a constant")

# Forward.
BEFORE, WIDE = "fuse-mul-before", "float[N,4,3,3] x"
for title, inputs, factor, layer in [
    ("Conv with padding", WIDE, "float[4,1,1]", "Conv<pads=[1,1,1,1]>(a, float[2,4,3,3], float[2])"),
    ("Conv with groups", WIDE, "float[4,1,1]", "Conv<group=2>(a, float[6,2,2,2])"),
    ("Conv of each channel", WIDE, "float[1,4,1,1]", "Conv<group=4>(a, float[4,1,2,2])"),
    ("ConvTranspose with groups", WIDE, "float[4,1,1]", "ConvTranspose<group=2>(a, float[4,3,2,2])"),
    ("Gemm", ROWS, "float[4]", "Gemm(a, float[4,4], float[4])"),
    ("Gemm transposed", "float[4,4] x", "float[4,1]", "Gemm<transA=1, transB=1>(a, float[4,4])"),
    ("MatMul", TOKENS, "float[4]", "MatMul(a, float[4,4])"),
    ("MatMul and a scalar", TOKENS, "255.0", "MatMul(a, float[2,1,4,5])"),
]:
    fires(BEFORE, title, inputs, f"a = Div(x, {factor}) y = {layer}", title.split()[0])
fires(
    BEFORE,
    "through Relu and Flatten",
    IMAGE,
    "a = Mul(x, float[2,1,1]) r = Relu(a) f = Flatten(r) y = Gemm(f, float[32,3])",
    "Relu Flatten Gemm",
)
fires(
    BEFORE,
    "channels last",
    "float[N,3,3,3] x",
    "a = Mul(x, float[3]) t = Transpose<perm=[0,3,1,2]>(a) y = Conv(t, float[2,3,1,1])",
    "Transpose Conv",
)
NEXT = "y = Conv<pads=[1,1,1,1]>(a, float[2,2,3,3])"
fires(BEFORE, "the mean stays", IMAGE, f"c = Sub(x, float[2,1,1]) a = Div(c, float[2,1,1]) {NEXT}", "Sub Conv")
declines(BEFORE, "an offset", IMAGE, f"a = Add(x, 2.0) {NEXT}", "Add Conv")
declines(BEFORE, "along the width", IMAGE, f"a = Mul(x, float[4]) {NEXT}", because=MISFIT)
declines(BEFORE, "a sign before Relu", IMAGE, f"m = Mul(x, -2.0) a = Relu(m) {NEXT}", because="only a positive")
declines(BEFORE, "read elsewhere", IMAGE, f"a = Mul(x, 2.0) {NEXT} y2 = Neg(a)", because="read elsewhere")
declines(
    BEFORE,
    "a tied weight",
    "int64[N] x",
    "w = Identity(float[32,32]) e = Gather(w, x) a = Mul(e, 2.0) y = MatMul(a, w)",
    because=SHARED,
)

# What other tools look for.
QKV = "q = MatMul(x, float[4,4]) k = MatMul(x, float[4,4]) t = Transpose<perm=[0,2,1]>(k)"
for title, scores in [
    ("q", "a = Mul(q, 0.5) s = MatMul(a, t)"),
    ("k", "a = Div(t, 2.0) p = MatMul(q, a) s = Add(p, float[3,3])"),
    ("capped scores", "p = MatMul(q, t) a = Mul(p, 0.5) b = Div(a, 30.0) c = Tanh(b) s = Mul(c, 30.0)"),
]:
    declines(
        "fuse-mul", f"a scale on {title}", TOKENS, f"{QKV} {scores} y = Softmax(s)", because="scale of an attention"
    )
fires(
    "fuse-mul",
    "no Softmax",
    TOKENS,
    f"{QKV} a = Mul(q, 0.5) y = MatMul(a, t)",
    "MatMul(MatMul(x, float[4,4]), Transpose<perm=[0,2,1]>(MatMul(x, float[4,4])))",
)
GELU = "s = Div(x, 1.4142135) e = Erf(s) g = Add(e, 1.0) p = Mul(x, g) a = Mul(p, 0.5)"
declines(BEFORE, "Gelu's half", TOKENS, f"{GELU} y = MatMul(a, float[4,4])", because="part of a Gelu")
declines("fuse-mul", "Gelu's half", TOKENS, f"{GELU} y = Mul(a, 3.0)", because="part of a Gelu")
ROOT = "q = Mul(x, x) m = ReduceMean<axes=[-1]>(q) e = Add(m, 0.001) r = Sqrt(e)"
for title, normalized in [("divides", "n = Div(x, r)"), ("multiplies", "i = Reciprocal(r) n = Mul(x, i)")]:
    declines(
        BEFORE,
        f"the gain of a norm that {title}",
        TOKENS,
        f"{ROOT} {normalized} a = Mul(float[4], n) y = MatMul(a, float[4,4])",
        because="part of a normalisation",
    )
GROUPS = """g = Reshape(x, [0,2,16]) i = InstanceNormalization(g, [1.0,1.0], [0.0,0.0])
    n = Reshape(i, [0,2,4,4]) a = Mul(n, float[2,1,1])"""
declines(
    "fuse-mul",
    "a group for each channel",
    "float[3,2,4,4] x",
    f"{GROUPS} y = Add(a, float[2,1,1])",
    because="GroupNormalization",
)
declines(BEFORE, "the gain of groups", "float[3,2,4,4] x", f"{GROUPS} {NEXT}", because="part of a normalisation")
declines(
    BEFORE,
    "behind DequantizeLinear",
    "uint8[N,2,4,4] x",
    f"d = DequantizeLinear(x, 0.5) a = Mul(d, 2.0) {NEXT}",
    because="quantized",
)

# The range of the weight's type.
HALF, UNDER = "float16[N,2] x", "would underflow"
for title, weight, factor in [
    ("all weights", "0.002,0.001,0.003,0.002", "half{0.00003}"),
    ("one channel", "0.7,0.3,0.9,0.6", "half[2]{1,0.000001}"),
    ("a channel of the other side", "1,1,0.0001,0.0001", "half{0.001}"),
    ("one weight", "1,1,1,0.0001", "half{0.0002}"),
]:
    weight = f"half[2,2]{{{weight}}}"
    declines("fuse-mul", f"float16 loses {title}", HALF, f"a = Gemm(x, {weight}) y = Mul(a, {factor})", because=UNDER)
    declines(BEFORE, f"float16 loses {title}", HALF, f"a = Mul(x, {factor}) y = Gemm(a, {weight})", because=UNDER)
HALVES = "a = Gemm(x, half[2,2], half[2]{1,900})"
fires("fuse-mul", "float16 holds it", HALF, f"{HALVES} y = Mul(a, half[2]{{0.01,0}})", "Gemm")
declines(
    "fuse-mul", "a float16 bias overflows", HALF, f"{HALVES} y = Mul(a, half{{100}})", because="bias would overflow"
)
declines(
    "fuse-batch-norm",
    "float16 loses a channel",
    HALF,
    f"{HALVES} y = BatchNormalization(a, half[2]{{1,0.0001}}, half[2], half[2], half[2]{{1,60000}})",
    because=UNDER,
)
LARGE = "a = Gemm(x, float[4,512])"
fires("fuse-mul", "float32 holds an extreme factor", ROWS, f"{LARGE} y = Mul(a, 1.0e-20)", "Gemm")
declines("fuse-mul", "float32 underflows", ROWS, f"{LARGE} y = Mul(a, 1.0e-44)", because=UNDER)
declines(
    "fuse-mul",
    "float32 overflows",
    "float[N,1] x",
    "a = Gemm(x, float[1,1]{1e35}) y = Mul(a, 1.0e5)",
    because="would overflow",
)
STEPS = " ".join(f"a{i + 1} = Mul(a{i}, 1.0e-8)" for i in range(6))
fires("fuse-mul", "ordinary factors add up", ROWS, f"a0 = Gemm(x, float[4,512]) {STEPS} y = Neg(a6)", "Gemm Mul Neg")

# Offsets that are there for their rounding, or have to cancel exactly.
ROUNDED = "a = Mul(x, 3.0) b = Add(a, 12582912.0) c = Sub(b, 12582912.0)"
declines("fuse-mul", "offsets that round", ROWS, f"{ROUNDED} y = Mul(c, 0.3)", because="so large")
declines("fuse-batch-norm", "offsets that round", ROWS, f"{ROUNDED} y = {norm('c')}", because="so large")
declines(
    "fuse-mul",
    "a mask from bytes",
    "bool[N,4] x",
    "k = Where(x, 255.0, 0.0) a = Div(k, 255.0) b = Sub(1.0, a) y = Mul(b, -1.0e6)",
    because="magnif",
)
