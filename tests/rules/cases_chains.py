"""Two operators in a row that are one."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,8] x"

for title, first, second, expected in [
    ("two axes", "[1], [3], [0]", "[2], [-1], [-1]", "[1,2], [3,-1], [0,1]"),
    ("one dynamic axis", "[1], [4]", "[1], [9]", "[2], [4], [0]"),
    ("from the end of a fixed axis", "[-6], [-1], [1]", "[-3], [-1], [1]", "[4], [6], [1]"),
    ("steps", "[1], [8], [1], [2]", "[1], [9], [1], [2]", "[3], [8], [1], [4]"),
    ("nothing is left", "[1], [3]", "[4], [6]", "[5], [3], [0]"),
    ("backwards on another axis", "[1], [3]", "[-1], [-9], [1], [-1]", "[1,-1], [3,-9], [0,1], [1,-1]"),
    ("int32 indices", "int32[1]{1}, int32[1]{4}", "int32[1]{1}, int32[1]{2}", "[2], [3], [0]"),
]:
    fires("merge-slices", title, X, f"a = Slice(x, {first}) y = Slice(a, {second})", f"Slice(x, {expected})")
fires(
    "merge-slices",
    "attributes",
    X,
    "a = Slice<starts=[1], ends=[3]>(x) y = Slice<starts=[2], ends=[5], axes=[1]>(a)",
    "Slice<axes=[0,1],ends=[3,5],starts=[1,2]>(x)",
    opset=9,
)
declines(
    "merge-slices",
    "from the end of a dynamic axis",
    X,
    "a = Slice(x, [1], [4]) y = Slice(a, [0], [-1])",
    because="both cut one dynamic axis, and one counts from its end",
)
declines(
    "merge-slices",
    "backwards",
    X,
    "a = Slice(x, [1], [6], [1]) y = Slice(a, [3], [0], [1], [-1])",
    because="both cut one axis, and one runs backwards",
)
declines(
    "merge-slices",
    "computed bounds",
    f"{X}, int64[1] e",
    "a = Slice(x, [0], e) y = Slice(a, [1], [3], [1])",
    because="its bounds are computed",
)
declines(
    "merge-slices",
    "the first is an output",
    X,
    "y = Slice(x, [1], [4]) y2 = Slice(y, [1], [2])",
    because="read elsewhere",
)

PAIR = f"{X}, float[N,8] z"
fires(
    "merge-concats", "one axis", PAIR, "a = Concat<axis=1>(x, z) y = Concat<axis=-1>(z, a)", "Concat<axis=-1>(z, x, z)"
)
declines(
    "merge-concats",
    "two axes",
    PAIR,
    "a = Concat<axis=0>(x, z) b = Neg(a) y = Concat<axis=1>(a, b)",
    "Concat Neg Concat",
)
declines(
    "merge-concats",
    "the first is an output",
    PAIR,
    "y = Concat<axis=1>(x, z) y2 = Concat<axis=1>(y, x)",
    "Concat Concat",
)

SPLIT = "a, b = Split<axis=1>(x)"
fires("concat-of-split", "alone", X, f"{SPLIT} c = Concat<axis=-1>(a, b) y = Neg(c)", "Neg(x)")
fires("concat-of-split", "among others", PAIR, f"{SPLIT} y = Concat<axis=1>(z, a, b, z)", "Concat<axis=1>(z, x, z)")
declines("concat-of-split", "swapped", X, f"{SPLIT} y = Concat<axis=1>(b, a)", "Split Concat")
declines("concat-of-split", "another axis", X, f"{SPLIT} y = Concat<axis=0>(a, b)", "Split Concat")
declines(
    "concat-of-split",
    "a part is missing",
    X,
    "a, b, c = Split<axis=1>(x, [2,2,4]) y = Concat<axis=1>(a, b)",
    "Split Concat",
)

SUM = "a = ReduceSum<keepdims=0>(x, [-1])"
fires("reduce-then-unsqueeze", "inputs", X, f"{SUM} y = Unsqueeze(a, [1])", "ReduceSum<keepdims=1>(x, [-1])")
fires(
    "reduce-then-unsqueeze",
    "attributes",
    X,
    "a = ReduceMean<keepdims=0>(x) y = Unsqueeze<axes=[1,0]>(a)",
    "ReduceMean<keepdims=1>(x)",
    opset=11,
)
fires(
    "reduce-then-unsqueeze",
    "ArgMax",
    X,
    "a = ArgMax<keepdims=0>(x) y = Unsqueeze(a, [0])",
    "ArgMax<keepdims=1>(x)",
    runs_if=lambda N: N > 0,
)
declines(
    "reduce-then-unsqueeze",
    "another axis",
    X,
    f"{SUM} y = Unsqueeze(a, [0])",
    because="it adds other axes than were reduced",
)
declines(
    "reduce-then-unsqueeze",
    "more axes",
    X,
    f"{SUM} y = Unsqueeze(a, [1,2])",
    because="it adds other axes than were reduced",
)
declines(
    "reduce-then-unsqueeze", "read elsewhere", X, f"{SUM} y = Unsqueeze(a, [1]) y2 = Neg(a)", because="read elsewhere"
)

fires("log-softmax", "the axis is kept", X, "a = Softmax<axis=0>(x) y = Log(a)", "LogSoftmax<axis=0>(x)")
fires("log-softmax", "over trailing axes", "float[N,2,3] x", "a = Softmax(x) y = Log(a)", "LogSoftmax(x)", opset=11)
declines("log-softmax", "the Softmax is an output", X, "y = Softmax(x) y2 = Log(y)", because="read elsewhere")
