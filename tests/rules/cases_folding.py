"""What is computed ahead, and how much that may add to the file."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
FOLD = "fold-constants"
X = "float[N,4] x"

for call, expected in [
    ("Add([1,2], 3)", "[4,5]"),
    ("Div([-7,7], 2)", "[-3,3]"),
    ("Mod([-7,7], [3,-3])", "[2,-2]"),
    ("Mod<fmod=1>([-7,7], [3,-3])", "[-1,1]"),
    ("Div([1.0,-1.0,0.0], 0.0)", "[inf,-inf,nan]"),
    ("Neg(0.0)", "-0.0"),
    ("Cast<to=3>([200,-200])", "[-56,56]"),
    ("Cast<to=9>([0.5,-0.0,256.0])", "[True,False,True]"),
    ("Cast<to=1>(9007199791611905)", "9007200328482816.0"),
    ("Less(uint64{18446744073709551615}, uint64{1})", "False"),
    ('Slice([1.0,2.0,3.0], [2], [-9], "", [-1])', "[3.0,2.0,1.0]"),
    ('Clip([1.0,9.0], "", 2.0)', "[1.0,2.0]"),
    ("Range(5, 0, -2)", "[5,3,1]"),
    ("Transpose(float[2,3])", "float[3,2]"),
    ("MatMul(float[2,3], float[3,4])", "float[2,4]"),
]:
    fires(FOLD, call, "", f"y = {call}", expected)
fires(FOLD, "a fixed dim", X, "s = Shape(x) y = Gather(s, 1)", "4")
declines(FOLD, "a dynamic dim", X, "s = Shape(x) y = Gather(s, 0)", because="it depends on dim `N` of input `x`")
declines(FOLD, "kept", X, "e = Exp(2.0) y = Add(x, e)", "Exp Add", keep="Exp", because="keep names it")
for call in ("RandomUniform<shape=[4], seed=1.0>()", "RandomNormalLike<seed=1.0>(float[4])"):
    declines(FOLD, call, X, f"r = {call} y = Add(x, r)", because="it is random")
declines(
    FOLD,
    "Dropout in training",
    X,
    "r = Dropout<seed=1>(float[4], 0.5, bool{1}) y = Add(x, r)",
    "Dropout Add",
    because="it is random",
)

declines(
    FOLD,
    "DequantizeLinear",
    X,
    "w = DequantizeLinear(int8[4], 0.5) y = Add(x, w)",
    "DequantizeLinear Add",
    because="quantized weights stay quantized",
)
declines(
    FOLD,
    "a Cast that dequantizes",
    X,
    "w = Cast<to=1>(int8[4,64]) y = MatMul(x, w)",
    "Cast MatMul",
    because="quantized weights stay quantized",
)
QUANTIZED = "q = QuantizeLinear(float[4,3], 0.5, int8{0}) w = DequantizeLinear(q, 0.5, int8{0}) y = MatMul(x, w)"
declines(
    FOLD,
    "a weight's QuantizeLinear",
    X,
    QUANTIZED,
    "QuantizeLinear DequantizeLinear MatMul",
    because="fold_quantize=True",
)
fires(FOLD, "fold_quantize", X, QUANTIZED, "MatMul(x, DequantizeLinear(int8[4,3], 0.5, 0))", fold_quantize=True)

WIDE = "float[N,1,64] x"
TIED = "w = Identity(float[64,64]) a = MatMul(x, w)"
fires(FOLD, "a weight that dies", WIDE, "t = Transpose(float[64,64]) y = MatMul(x, t)", "MatMul(x, float[64,64])")
declines(
    FOLD,
    "a tied Transpose",
    WIDE,
    f"{TIED} t = Transpose(w) y = MatMul(a, t)",
    "MatMul Transpose MatMul",
    because="its weight is tied to another node, and stays tied",
)
declines(
    FOLD,
    "a tied Reshape",
    WIDE,
    f"{TIED} t = Reshape(w, [1,64,64]) y = MatMul(a, t)",
    "MatMul Reshape MatMul",
    because="its weight is tied to another node, and stays tied",
)
fires(
    FOLD,
    "Slices that together free a weight",
    WIDE,
    """w = Identity(float[64,256]) a = Slice(w, [0], [128], [1]) b = Slice(w, [128], [256], [1])
    y = MatMul(x, a) y2 = MatMul(x, b)""",
    "MatMul MatMul",
)


def ranges(*lengths):
    """Each takes 8 bytes for an element once it is folded."""
    return " ".join(f"r{i} = Range({i}, {i + n}, 1) y{i} = Gather(r{i}, x)" for i, n in enumerate(lengths))


INDEX = "int64[N] x"
fires(FOLD, "within the floor", INDEX, ranges(1000), "Gather")
declines(FOLD, "all or none", INDEX, ranges(1000, 1000), "Range Gather Range Gather", because="8 KB, and 16 KB with")
fires(FOLD, "within 2%", INDEX, ranges(1000, 1000) + " y = Gather(float[100000], x)", "Gather Gather Gather")
fires(FOLD, "max_growth in bytes", INDEX, ranges(1000, 1000), "Gather Gather", max_growth=20_000)
declines(FOLD, "max_growth of 0", INDEX, ranges(1000), "Range Gather", max_growth=0, because="folding would add 8 KB")
fires(FOLD, "max_growth beyond 1 MiB", INDEX, ranges(140_000), "Gather", max_growth="2MB")
fires(FOLD, "above 1 MiB counts against no other", INDEX, ranges(140_000, 1000), "Range Gather Gather")
fires(FOLD, "a large intermediate is free", "", "r = Range(0, 200000, 1) y = ReduceMax<keepdims=0>(r)", "199999")

HALF = "float16[N,4] x"
fires("fold-half-precision", "arithmetic", HALF, "c = Mul(float16[4], float16[4]) y = Add(x, c)", "Add")
declines("fold-half-precision", "moving elements", HALF, "c = Tile(float16[2], [2]) y = Add(x, c)", "Add")
