"""Transposes next to each other or to a matrix product, and each handler of the pass that cancels them."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,3,4] x"

fires("noop-transpose", "the identity", X, "a = Transpose<perm=[0,1,2]>(x) y = Neg(a)", "Neg(x)")
fires("noop-transpose", "unit axes swap", "float[1,N,1] x", "a = Transpose(x) y = Neg(a)", "Neg(x)")
declines(
    "noop-transpose", "a square", "float[N,N] x", "a = Transpose(x) y = Neg(a)", because="no Transpose within reach"
)
declines(
    "noop-transpose",
    "a unit axis moves",
    "float[1,4] x",
    "a = Transpose(x) y = Neg(a)",
    because="no Transpose within reach",
)

THERE = "t = Transpose<perm=[2,0,1]>(x)"
fires("merge-transposes", "into one", X, f"{THERE} y = Transpose(t)", "Transpose<perm=[1,0,2]>(x)")
fires("merge-transposes", "into none", X, f"{THERE} a = Transpose<perm=[1,2,0]>(t) y = Neg(a)", "Neg(x)")
declines(
    "merge-transposes", "a node between", X, f"{THERE} a = CumSum(t, 0) y = Transpose(a)", "Transpose CumSum Transpose"
)

MATRICES = "float[K,M] x, float[K,N] z"
fires("transpose-into-gemm", "MatMul", MATRICES, "t = Transpose(x) y = MatMul(t, z)", "Gemm<transA=1>(x, z)")
fires(
    "transpose-into-gemm",
    "the flag flips",
    MATRICES,
    "t = Transpose(z) y = Gemm<transA=1, transB=1>(x, t)",
    "Gemm<transA=1,transB=0>(x, z)",
)
declines(
    "transpose-into-gemm",
    "opset 10 needs a bias",
    MATRICES,
    "t = Transpose(x) y = MatMul(t, z)",
    "Transpose MatMul",
    opset=10,
)
declines(
    "transpose-into-gemm",
    "rank 3",
    f"{X}, float[2,4] z",
    "t = Transpose(z) y = MatMul(x, t)",
    because="Gemm takes only matrices",
)
declines(
    "transpose-into-gemm",
    "integers",
    "int32[2,3] x",
    "t = Transpose(x) y = MatMul(t, x)",
    because="runtimes have Gemm only for floats",
)


def between(nodes, back="1,2,0"):
    """`nodes` compute `a` from `t`, which is [4,N,3]."""
    return f"{THERE} {nodes} y = Transpose<perm=[{back}]>(a)"


def cancels(call, expected, *, inputs=X, back="1,2,0", opset=17, rule="cancel-transposes"):
    fires(rule, f"{call} at opset {opset}", inputs, between(f"a = {call}", back), expected, opset=opset)


def stays(call, *, inputs=X, back="1,2,0", opset=17, rule="cancel-transposes"):
    declines(
        rule,
        f"{call} at opset {opset}",
        inputs,
        between(f"a = {call}", back),
        opset=opset,
        because="no Transpose within reach",
    )


cancels("Relu(t)", "Relu(x)")
cancels("Clip(t, 0.0, 1.0)", "Clip(x, 0.0, 1.0)")
cancels("Add(t, 2.0)", "Add(x, 2.0)")
cancels("Add(t, float[3])", "Add(x, float[1,3,1])")
cancels("PRelu(t, float[4,1,1])", "PRelu(x, float[1,1,4])")
cancels("Add(t, z)", "Add(x, Reshape(z, [1,3,1]))", inputs=f"{X}, float[3] z")
cancels("Add(t, z)", "Add(x, Transpose<perm=[1,2,0]>(z))", inputs=f"{X}, float[4,N,3] z")
cancels("Where(c, t, 0.0)", "Where(c, x, 0.0)", inputs=f"{X}, bool c")
cancels("Concat<axis=-1>(t, t)", "Concat<axis=1>(x, x)")
cancels("Concat<axis=0>(t, float[1,2,3])", "Concat<axis=2>(x, float[2,3,1])", inputs="float[2,3,4] x")
cancels("Tile(t, [1,2,3])", "Tile(x, [2,3,1])")
cancels("Slice(t, [1], [3])", "Slice(x, [1], [3], [2])")
cancels("Slice(t, int32[1]{1}, int32[1]{3})", "Slice(x, [1], [3], [2])")
cancels("Slice(t, [2], [0], [-1], [-1])", "Slice(x, [2], [0], [1], [-1])")
cancels("Slice<starts=[1], ends=[3]>(t)", "Slice<axes=[2],ends=[3],starts=[1]>(x)", opset=9)
cancels("Pad(t, [1,0,2,3,0,-1])", "Pad(x, [0,2,1,0,-1,3])")
cancels("Pad<pads=[1,0,2,3,0,0]>(t)", "Pad<pads=[0,2,1,0,0,3]>(x)", opset=10)
cancels('Pad<mode="reflect">(t, [1,2], "", [-1])', "Pad<mode=reflect>(x, [1,2], _, [1])", opset=18)
cancels("Unsqueeze(t, [1])", "Unsqueeze(x, [0])", back="1,2,3,0")
cancels("Unsqueeze<axes=[-1]>(t)", "Unsqueeze<axes=[1]>(x)", back="1,3,2,0", opset=11)
cancels("Squeeze(t, [-1])", "Squeeze(x, [1])", inputs="float[N,1,4] x", back="1,0", opset=17)
cancels("Gather<axis=2>(t, -1)", "Gather<axis=1>(x, -1)", back="1,0")
cancels("ArgMax(t)", "ArgMax<axis=2>(x)", inputs="float[2,3,4] x")
cancels("ArgMin<axis=-1, keepdims=0>(t)", "ArgMin<axis=1,keepdims=0>(x)", inputs="int32[N,3,4] x", back="1,0")
cancels("ReduceSum(t, [0])", "ReduceSum(x, [2])", inputs="int32[N,3,4] x")
cancels("QuantizeLinear(t, 0.5)", "QuantizeLinear(x, 0.5)")
cancels("QuantizeLinear<axis=-1>(t, [0.5,1.0,2.0])", "QuantizeLinear<axis=1>(x, [0.5,1.0,2.0])")
cancels("DequantizeLinear(t, [0.5,2.0])", "DequantizeLinear<axis=0>(x, [0.5,2.0])", inputs="int8[2,3,4] x")
cancels('Resize(t, "", [1.0,1.0,2.0])', "Resize(x, _, [1.0,2.0,1.0])")
cancels('Resize(t, "", "", [4,2,5])', "Resize(x, _, _, [2,5,4])", inputs="float[2,3,4] x")
cancels('Resize<axes=[0]>(t, "", [2.0])', "Resize<axes=[2]>(x, _, [2.0])", opset=18)
cancels("Resize(t, [1.0,1.0,2.0])", "Resize(x, [1.0,2.0,1.0])", opset=10)
cancels("Upsample(t, [1.0,1.0,2.0])", "Upsample(x, [1.0,2.0,1.0])", opset=9)
stays('Resize<mode="linear">(t, "", [1.0,1.0,2.0])')
stays("Upsample<scales=[1.0,1.0,2.0]>(t)", opset=8)
stays("Gather<axis=2>(t, [0,2])")
stays("Hardmax(t)", opset=11)
stays("Tile(t, r)", inputs=f"{X}, int64[3] r")
stays("Pad(t, p)", inputs=f"{X}, int64[6] p")
stays("DequantizeLinear<axis=0, block_size=2>(t, float[2,2,3])", inputs="int8[2,3,4] x", opset=21)
stays("CumSum(t, 0)")

SUMS = "cancel-transposes-across-sums"
cancels("Pow(t, 3.0)", "Pow(x, 3.0)", rule=SUMS)
cancels("Min(t, 0.0)", "Min(x, 0.0)", rule=SUMS)
cancels("Softmax(t)", "Softmax<axis=1>(x)", rule=SUMS)
cancels("LogSoftmax<axis=0>(t)", "LogSoftmax<axis=2>(x)", rule=SUMS)
cancels("ReduceMean<axes=[0,-1]>(t)", "ReduceMean<axes=[2,1]>(x)", rule=SUMS)
cancels("ReduceL2<keepdims=0>(t, [2])", "ReduceL2<keepdims=0>(x, [1])", back="1,0", opset=18, rule=SUMS)
stays("Softmax(t)", opset=11, rule=SUMS)
stays("Softmax<axis=2>(t)", opset=11, rule=SUMS)
SWAP = "Transpose<perm=[1,0,2]>"
fires(
    SUMS,
    "the last axis stays",
    X,
    f"t = {SWAP}(x) a = Softmax<axis=2>(t) y = {SWAP}(a)",
    "Softmax<axis=2>(x)",
    opset=11,
)

RULE = "cancel-transposes"
fires(RULE, "a fork and a join", X, between("p = Relu(t) q = Abs(t) a = Sub(p, q)"), "Sub(Relu(x), Abs(x))")
fires(RULE, "Split", X, between("p, q = Split(t) a = Sub(p, q)"), "Sub(Split<axis=2>(x), Split<axis=2>(x).1)")
fires(RULE, "Shape", X, between("a = Relu(t) y2 = Shape<start=1>(t)"), "Relu(x); Gather(Shape(x), [0,1])")
fires(RULE, "an output inside", X, between("a = Relu(t) y2 = Identity(a)"), "Relu(x); Transpose<perm=[2,0,1]>(Relu(x))")
fires(RULE, "two leave one", X, between("a = Relu(t)", "2,1,0"), "Transpose<perm=[1,0,2]>(Relu(x))")
fires(
    RULE,
    "two operands",
    f"{X}, float[N,3,4] z",
    "t = Transpose(x) u = Transpose(z) y = Add(t, u)",
    "Transpose<perm=[2,1,0]>(Add(x, z))",
)
declines(RULE, "no gain", X, f"{THERE} y = Relu(t)", because="no Transpose within reach")
declines(
    RULE, "both layouts are read", "float[N,N] x", "t = Transpose(x) y = Add(t, x)", because="no Transpose within reach"
)
declines(RULE, "the operator is kept", X, between("a = Relu(t)"), keep="Relu", because="keep names it")

# A node is skipped only if it then goes.
SHARED = f"{THERE} y = Transpose<perm=[0,2,1]>(t)"
fires("merge-transposes", "all readers merge", X, f"{SHARED} y2 = Transpose(t)", "Transpose Transpose")
fires(
    "merge-transposes",
    "a shared one is undone",
    X,
    f"{THERE} a = Transpose<perm=[1,2,0]>(t) y = Neg(a) y2 = CumSum(t, 0)",
    "Transpose Neg CumSum",
)
declines("merge-transposes", "the first stays", X, f"{SHARED} y2 = CumSum(t, 0)", because="read elsewhere")
PRODUCT = "t = Transpose(x) y = MatMul(t, z)"
fires("transpose-into-gemm", "two products", MATRICES, f"{PRODUCT} y2 = MatMul(t, x)", "Gemm Gemm")
declines(
    "transpose-into-gemm", "the Transpose stays", MATRICES, f"{PRODUCT} y2 = CumSum(t, 0)", because="read elsewhere"
)

HARDMAX = "a = Transpose<perm=[1,0]>(x) h = Hardmax<axis=1>(a) y = Transpose<perm=[1,0]>(h)"
fires("cancel-transposes-across-sums", "a Hardmax, which ranks NaN by its place", "float[3,5] x", HARDMAX, "Hardmax")
