"""Reshape and its relatives, and the targets of Reshape and Expand."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,M,6] x"
DIMS = "n = Shape<end=1>(x) m = Shape<start=1, end=2>(x)"


def reshaped(*entries):
    return f"{DIMS} t = Concat<axis=0>({', '.join(entries)}) y = Reshape(x, t)"


fires("reshape-target", "dims in place", X, reshaped("n", "m", "[2,3]"), "Reshape(x, [0,0,2,3])")
fires(
    "reshape-target",
    "one dim moves",
    "float[N,6] x",
    reshaped("[3]", "n", "[2]"),
    "Reshape(x, [3,-1,2])",
    runs_if=lambda N: N > 0,
)
fires("reshape-target", "it had -1", X, reshaped("n", "[-1]"), "Reshape(x, [0,-1])", runs_if=lambda N: N > 0)
MERGED = f"{DIMS} p = Mul(m, [6]) t = Concat<axis=0>(n, p) y = Reshape(x, t)"
declines("reshape-target", "-1 beside a dim that may be 0", X, MERGED, because="-1 would be ambiguous where a dim is 0")
fires("reshape-target", "-1 beside a dim that is not 0", X, MERGED, "Reshape(x, [0,-1])", nonempty_dims=True)
declines(
    "reshape-target",
    "two dims move",
    X,
    reshaped("m", "n", "[6]"),
    nonempty_dims=True,
    because="two of its dims are dynamic and change place",
)

fires(
    "expand-target",
    "a kept dim",
    "float[N,1] x",
    "n = Shape<end=1>(x) t = Concat<axis=0>([2], n, [3]) y = Expand(x, t)",
    "Expand(x, [2,1,3])",
)
declines(
    "expand-target",
    "a dynamic size",
    f"{X}, float[6] z",
    "s = Shape(x) y = Expand(z, s)",
    because="it expands to a dynamic size",
)

fires("merge-views", "there and back", X, "a = Unsqueeze(x, [0]) b = Squeeze(a, [0]) y = Neg(b)", "Neg(x)")
declines(
    "merge-views", "two Unsqueezes", X, "a = Unsqueeze(x, [0]) y = Unsqueeze(a, [-1])", expected="Unsqueeze Unsqueeze"
)
fires(
    "merge-views",
    "two Unsqueezes of one dynamic dim",
    "float[N,3] x",
    "a = Unsqueeze(x, [0]) y = Unsqueeze(a, [-1])",
    "Reshape(x, [1,-1,3,1])",
)
fires(
    "merge-views",
    "two Squeezes with attributes",
    "float[1,N,1] x",
    "a = Squeeze<axes=[0]>(x) y = Squeeze<axes=[1]>(a)",
    "Squeeze<axes=[0,2]>(x)",
    opset=11,
)
fires("merge-views", "two Reshapes", X, "a = Reshape(x, [0,0,2,3]) y = Reshape(a, [-1,3])", "Reshape(x, [-1,3])")
fires(
    "merge-views",
    "a 0 is resolved",
    "float[4,6] x",
    "a = Reshape(x, [2,12]) y = Reshape(a, [0,3,4])",
    "Reshape(x, [2,3,4])",
)
fires(
    "merge-views",
    "a Transpose of a unit axis",
    "float[N,1,6] x",
    "a = Transpose<perm=[1,0,2]>(x) y = Reshape(a, [-1,3])",
    "Reshape(x, [-1,3])",
)
SWAPPED = f"{DIMS} t = Concat<axis=0>(m, n, [6]) a = Flatten<axis=0>(x) y = Reshape<allowzero=1>(a, t)"
fires("merge-views", "a computed target with allowzero", X, SWAPPED, "Shape Shape Concat Reshape")
declines(
    "merge-views",
    "a 0 would copy another dim",
    X,
    "a = Unsqueeze(x, [0]) y = Reshape(a, [0,0,0,2,3])",
    opset=13,
    because="a 0 in its target would copy another dim",
)
declines(
    "merge-views", "the first is an output", X, "y = Unsqueeze(x, [0]) y2 = Unsqueeze(y, [0])", because="read elsewhere"
)
MASK = "a = Unsqueeze(x, [1]) y = Unsqueeze(a, [2])"
declines(
    "merge-views",
    "an attention mask",
    "int64[N,M] x",
    MASK,
    because="onnxruntime finds attention layers by these two Unsqueezes of the mask",
)
fires("merge-views", "floats are no attention mask", "float[N,3] x", MASK, "Reshape")
declines("merge-views", "a real Transpose", X, "a = Transpose(x) y = Reshape(a, [-1])", "Transpose Reshape")

fires(
    "reshape-transpose-reshape",
    "merged and split again",
    "float[2,3,4,5] x",
    "a = Reshape(x, [2,3,20]) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, [2,4,5,3])",
    "Transpose<perm=[0,2,3,1]>(x)",
)
fires(
    "reshape-transpose-reshape",
    "split and merged again",
    "float[N,6,5] x",
    "a = Reshape(x, [0,2,3,5]) b = Transpose<perm=[0,3,1,2]>(a) y = Reshape(b, [0,5,6])",
    "Transpose<perm=[0,2,1]>(x)",
)
declines(
    "reshape-transpose-reshape",
    "a channel shuffle",
    "float[N,6,5] x",
    "a = Reshape(x, [0,2,3,5]) b = Transpose<perm=[0,2,1,3]>(a) y = Reshape(b, [0,6,5])",
    "Reshape Transpose Reshape",
)
declines(
    "reshape-transpose-reshape",
    "split another way",
    "float[2,3,4,5] x",
    "a = Reshape(x, [2,3,20]) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, [2,5,4,3])",
    "Transpose Reshape",
)

fires("shape-source", "through two nodes", X, "a = Relu(x) b = Add(a, 2.0) y = Shape(b)", "Shape(x)")
declines("shape-source", "a broadcast", "float[N,1] x, float[M] z", "a = Add(x, z) y = Shape(a)", "Add Shape")
