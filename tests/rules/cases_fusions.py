"""Padding before a layer, and arithmetic after it, that the layer can take over."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
IMAGE = "float[N,2,4,4] x"
ROWS = "float[N,4] x"
PADDED = "p = Pad(x, [0,0,1,0,0,0,1,1])"
WEIGHT = "float[4,2,3,3]"

for title, nodes, opset, pads in [
    ("an input", f"{PADDED} y = Conv(p, {WEIGHT})", 17, "1,0,1,1"),
    ("an attribute", f"p = Pad<pads=[0,0,1,0,0,0,1,1]>(x) y = Conv(p, {WEIGHT})", 10, "1,0,1,1"),
    ("axes", f"p = Pad(x, [1,2], 0.0, [-1]) y = Conv(p, {WEIGHT})", 18, "0,1,0,2"),
    ("its own pads", f"{PADDED} y = Conv<pads=[1,1,0,0]>(p, {WEIGHT})", 17, "2,1,1,1"),
    ("VALID", f'{PADDED} y = Conv<auto_pad="VALID">(p, {WEIGHT})', 17, "1,0,1,1"),
]:
    fires("pad-into-conv", title, IMAGE, nodes, f"Conv<pads=[{pads}]>(x, {WEIGHT})", opset=opset)
fires(
    "pad-into-conv", "an image that may be empty", "float[1,2,H,W] x", f"{PADDED} y = Conv(p, float[4,2,1,1])", "Conv"
)
for title, pad, because in [
    ("another fill", "Pad(x, [0,0,1,1,0,0,1,1], 1.0)", "does not fill with zeros"),
    ("reflection", 'Pad<mode="reflect">(x, [0,0,1,1,0,0,1,1])', "does not fill with zeros"),
    ("batches", "Pad(x, [1,0,1,1,0,0,1,1])", "adds batches"),
    ("a crop", "Pad(x, [0,0,-1,1,0,0,1,1])", "the Pad crops"),
]:
    declines("pad-into-conv", title, IMAGE, f"p = {pad} y = Conv(p, {WEIGHT})", because=because)
declines(
    "pad-into-conv",
    "SAME",
    IMAGE,
    f'{PADDED} y = Conv<auto_pad="SAME_UPPER">(p, {WEIGHT})',
    because="it chooses its own padding",
)
declines(
    "pad-into-conv", "read elsewhere", IMAGE, f"{PADDED} y = Conv(p, {WEIGHT}) y2 = Neg(p)", because="read elsewhere"
)


def pooled(attributes):
    return f"{PADDED} y = AveragePool<{attributes}>(p)"


fires(
    "pad-into-average-pool",
    "the zeros count",
    IMAGE,
    pooled("kernel_shape=[2,2]"),
    "AveragePool<count_include_pad=1,kernel_shape=[2,2],pads=[1,0,1,1]>(x)",
)
OWN = "kernel_shape=[3,3], pads=[1,1,0,0]"
fires("pad-into-average-pool", "its own pads count", IMAGE, pooled(f"{OWN}, count_include_pad=1"), "AveragePool")
declines(
    "pad-into-average-pool",
    "its own pads do not count",
    IMAGE,
    pooled(OWN),
    because="its own padding does not count toward the average",
)
declines(
    "pad-into-average-pool",
    "ceil_mode",
    IMAGE,
    pooled("kernel_shape=[2,2], strides=[2,2], ceil_mode=1"),
    because="it rounds its size up",
)
declines(
    "pad-into-average-pool",
    "as wide as the kernel",
    IMAGE,
    pooled("kernel_shape=[1,2]"),
    because="the padding is as wide as the kernel",
)
declines("pad-into-average-pool", "MaxPool", IMAGE, f"{PADDED} y = MaxPool<kernel_shape=[2,2]>(p)", "Pad MaxPool")
declines(
    "pad-into-average-pool",
    "an image that may be empty",
    "float[1,2,H,4] x",
    pooled("kernel_shape=[2,2]"),
    because="runtimes do not pool an empty image",
)
declines(
    "pad-into-average-pool",
    "a global pool sums in another order",
    IMAGE,
    pooled("kernel_shape=[6,5]"),
    exact=True,
    because="exact=True",
)

STATISTICS = "float[4], float[4], float[4], float[4]"
CONV = f"a = Conv(x, {WEIGHT})"
LAYERS = {
    "Conv": (IMAGE, CONV),
    "Conv with groups and a bias": (IMAGE, "a = Conv<group=2>(x, float[4,1,3,3], float[4])"),
    "ConvTranspose": (IMAGE, "a = ConvTranspose(x, float[2,4,2,2], float[4])"),
    "ConvTranspose with groups": ("float[N,4,3,3] x", "a = ConvTranspose<group=2>(x, float[4,2,2,2])"),
    "Gemm": (ROWS, "a = Gemm(x, float[4,4])"),
    "Gemm with attributes": (ROWS, "a = Gemm<alpha=0.5, beta=2.0, transB=1>(x, float[4,4], float[1,4])"),
}
for title, (inputs, layer) in LAYERS.items():
    op, channels = title.split()[0], "float[4]" if inputs == ROWS else "float[4,1,1]"
    fires("fuse-batch-norm", title, inputs, f"{layer} y = BatchNormalization<epsilon=0.1>(a, {STATISTICS})", op)
    fires("fuse-add", title, inputs, f"{layer} y = Add({channels}, a)", op)
    fires("fuse-mul", title, inputs, f"{layer} y = Mul(a, {channels})", op)

NORM = f"y = BatchNormalization(a, {STATISTICS})"
declines(
    "fuse-batch-norm",
    "training",
    IMAGE,
    f"{CONV} y, m, v = BatchNormalization<training_mode=1>(a, {STATISTICS})",
    because="it is in training mode",
)
declines("fuse-batch-norm", "read elsewhere", IMAGE, f"{CONV} {NORM} y2 = Neg(a)", because="read elsewhere")
declines(
    "fuse-batch-norm",
    "a weight at run time",
    f"{IMAGE}, {WEIGHT} w",
    f"a = Conv(x, w) {NORM}",
    because="an operand is not a constant",
)
declines(
    "fuse-batch-norm",
    "a bias for each row",
    "float[2,4] x",
    f"a = Gemm(x, float[4,4], float[2,4]) {NORM}",
    because="one value for each channel",
)

for rule, op, infinite in [("fuse-add", "Add", "so large"), ("fuse-mul", "Mul", "not finite")]:
    fires(rule, "a scalar", IMAGE, f"{CONV} y = {op}(a, 2.0)", "Conv")
    declines(
        rule,
        "along the width",
        IMAGE,
        f"a = Conv(x, float[4,2,1,1]) y = {op}(a, float[4])",
        because="one value for each channel",
    )
    declines(
        rule, "it adds an axis", IMAGE, f"{CONV} y = {op}(a, float[1,1,4,1,1])", because="one value for each channel"
    )
    declines(rule, "not finite", IMAGE, f"{CONV} i = Div(1.0, 0.0) y = {op}(a, i)", because=infinite)
declines("fuse-add", "a wide bias for a scalar", "float[N,1] x", "a = Gemm(x, float[1,8192]) y = Add(a, 2.0)", "Gemm")
declines(
    "fuse-add",
    "a wide bias for two scalars",
    "float[N,1] x",
    "a = Gemm(x, float[1,8192], 1.0) y = Add(a, 2.0)",
    because="a bias of its own would grow the file",
)
declines(
    "fuse-add",
    "a shared bias",
    "float[N,1] x, float[N,1] z",
    """w = Identity(float[1,8192]) b = Identity(float[8192])
    a = Gemm(x, w, b) y = Add(a, 2.0) c = Gemm(z, w, b) y2 = Add(c, 3.0)""",
    because="a bias of its own would grow the file",
)
declines(
    "fuse-mul",
    "a shared weight",
    "float[N,32] x",
    "w = Identity(float[32,32]) a = Gemm(x, w) b = Mul(a, 2.0) y = Gemm(b, w)",
    because="the weight is shared",
)
UNROLLED = " ".join(f"a{i} = Gemm(x{i}, w) b{i} = Mul(a{i}, 0.0{i + 11}) x{i + 1} = Tanh(b{i})" for i in range(40))
declines(
    "fuse-mul",
    "a small weight that many share",
    "float[N,15] x0",
    f"w = Identity(float[15,15]) {UNROLLED} y = Neg(x40)",
    because="the weight is shared",
)
declines(
    "fuse-mul",
    "float16 would overflow",
    "float16[N,1] x",
    "w = Cast<to=10>(float[1,1]{300}) c = Cast<to=10>(300.0) a = Gemm(x, w) y = Mul(a, c)",
    because="the weight would overflow",
)

PRODUCT = "p = MatMul(x, float[4,3])"
fires("matmul-add", "a bias", ROWS, f"{PRODUCT} y = Add([1.0,2.0,3.0], p)", "Gemm(x, float[4,3], [1.0,2.0,3.0])")
fires(
    "matmul-add",
    "all dynamic",
    "float[M,K] x, float[K,N] w, float[M,1] b",
    "p = MatMul(x, w) y = Add(p, b)",
    "Gemm(x, w, b)",
)
fires("matmul-add", "an unused beta", f"{ROWS}, float[3] b", "p = Gemm<beta=3.0>(x, float[4,3]) y = Add(p, b)", "Gemm")
declines(
    "matmul-add", "rank 3", "float[N,2,4] x", f"{PRODUCT} y = Add(p, float[3])", because="Gemm takes only matrices"
)
declines(
    "matmul-add",
    "the addend may enlarge it",
    ROWS,
    f"{PRODUCT} y = Add(p, float[2,3])",
    because="the addend may enlarge the product",
    runs_if=lambda N: N in (1, 2),
)
declines(
    "matmul-add",
    "integers",
    "int32[N,2] x, int32[2,2] w",
    "p = MatMul(x, w) y = Add(p, x)",
    because="runtimes have Gemm only for floats",
)
declines("matmul-add", "read elsewhere", ROWS, f"{PRODUCT} y = Add(p, float[3]) y2 = Neg(p)", because="read elsewhere")

INTEGER, BYTES, BORDER = "pad-into-integer-conv", "uint8[N,2,4,4] x", "[0,0,1,0,0,0,1,2]"
KERNEL = "uint8[2,2,1,2]{1,2,3,4,5,6,7,8}"
LINEAR = f"y = QLinearConv(p, 0.5, uint8{{3}}, {KERNEL}, 0.25, uint8{{2}}, 0.5, uint8{{100}})"
fires(
    INTEGER,
    "no zero point",
    BYTES,
    f"p = Pad(x, {BORDER}) y = ConvInteger(p, {KERNEL})",
    "ConvInteger<pads=[1,0,1,2]>(x, uint8[2,2,1,2])",
)
fires(
    INTEGER,
    "a zero point at run time",
    f"{BYTES}, uint8 z",
    f"p = Pad(x, {BORDER}, z) y = ConvInteger(p, {KERNEL}, z)",
    "ConvInteger",
)
fires(INTEGER, "QLinearConv", BYTES, f"p = Pad(x, {BORDER}, uint8{{3}}) {LINEAR}", "QLinearConv")
declines(INTEGER, "zeros beside a zero point", BYTES, f"p = Pad(x, {BORDER}) {LINEAR}", because="the zero point")
declines(
    INTEGER,
    "a fill with no zero point",
    BYTES,
    f"p = Pad(x, {BORDER}, uint8{{3}}) y = ConvInteger(p, {KERNEL})",
    because="zeros",
)
declines(
    INTEGER,
    "zeros beside one at run time",
    f"{BYTES}, uint8 z",
    f"p = Pad(x, {BORDER}) y = ConvInteger(p, {KERNEL}, z)",
    because="one number",
)
