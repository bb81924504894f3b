"""Dead code, equal constants, equal nodes, shared sizes and local functions."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,2] x"

fires("dead-code", "a chain", X, "a = Add(x, float[2]) b = Abs(a) y = Neg(x)", "Neg(x)")
POOL = "y, y2 = MaxPool<kernel_shape=[2]>(x)"
fires("dead-indices", "unread", "float[N,2,4] x", POOL.replace("y2", "indices"), "MaxPool")
fires(
    "dead-indices",
    "read only by dead code",
    "float[N,2,4] x",
    f"{POOL.replace('y2', 'indices')} unread = Neg(indices)",
    "MaxPool",
)
declines("dead-indices", "an output", "float[N,2,4] x", POOL, "MaxPool")
fires("dead-code", "an optional output", X, "y, m, d = LayerNormalization(x, float[2])", "LayerNormalization")
fires(
    "dead-code",
    "an optional output in the middle",
    X,
    "y, m, y2 = LayerNormalization(x, float[2])",
    "LayerNormalization",
)
declines("dead-code", "a part of a Split", X, "a, y = Split<axis=1>(x)", "Split<axis=1>(x).1")
declines("dead-code", "a required output", X, "v, y = TopK(x, [1])", "TopK(x, [1]).1")
BRANCHES = """If(c) <
    then_branch = t () => (float[N,2] a, float[N,2] b) { a = Exp(x) b = Abs(x) },
    else_branch = e () => (float[N,2] d, float[N,2] f) { d = Sin(x) f = Neg(x) }>"""
TRIPS = """Loop(3, "", x) <body = b (int64 i, bool go, float[N,2] v) =>
    (bool on, float[N,2] w, float[N,2] s, float[N,2] t) { on = Identity(go) w = Neg(v) s = Exp(v) t = Abs(v) }>"""
fires(
    "dead-code",
    "an output of an If",
    f"{X}, bool c",
    f"u, y = {BRANCHES}",
    "If<else_branch={Neg},then_branch={Abs}>(c)",
)
fires(
    "dead-code",
    "an output of an If that only dead code reads",
    f"{X}, bool c",
    f"u, y = {BRANCHES} unread = Neg(u)",
    "If<else_branch={Neg},then_branch={Abs}>(c)",
)
fires(
    "dead-indices",
    "returned by a branch, and then unread",
    "float[N,2,4] x, bool c",
    """u, y = If(c) <
    then_branch = t () => (int64[N,2,3] i, float[N,2,3] a) { a, i = MaxPool<kernel_shape=[2]>(x) },
    else_branch = e () => (int64[N,2,3] j, float[N,2,3] b) { n = Neg(x) b, j = MaxPool<kernel_shape=[2]>(n) }>""",
    "If<else_branch={Neg MaxPool},then_branch={MaxPool}>(c)",
)
declines("dead-code", "the outputs of an If", f"{X}, bool c", f"y, y2 = {BRANCHES}", "If")
fires("dead-code", "what a Loop stacks", X, f"k, u, y = {TRIPS}", "Loop<body={Identity Neg Abs}>(3, _, x).1")
declines("dead-code", "what a Loop carries", X, f"k, y, y2 = {TRIPS}", "Loop")
declines("dead-code", "an unused input", f"{X}, float z", "y = Neg(x)", "Neg")

fires("merge-constants", "equal", X, "a = Add(x, [2.0,3.0]) y = Mul(a, [2.0,3.0])", "Add Mul")
declines("merge-constants", "other dims", X, "a = Add(x, [2.0]) y = Mul(a, 2.0)", "Add Mul")
declines("merge-constants", "the sign of zero", X, "y = Mul(x, 0.0) y2 = Mul(x, -0.0)", "Mul(x, 0.0); Mul(x, -0.0)")
declines(
    "merge-constants",
    "the same bytes in another type",
    X,
    "a = Mul(x, 0.0) y = Gather<axis=1>(a, int32{0})",
    "Mul Gather",
)

fires("merge-nodes", "a chain", X, "a = Neg(x) b = Neg(x) c = Abs(a) d = Abs(b) y = Add(c, d)", "Neg Abs Add")
fires(
    "merge-nodes",
    "among many readers",
    X,
    " ".join(f"a{n} = Elu<alpha={n % 10}.0>(x)" for n in range(11)) + " y = Sum(a0,a1,a2,a3,a4,a5,a6,a7,a8,a9,a10)",
    "Elu " * 10 + "Sum",
)
fires(
    "merge-nodes",
    "attributes in another order",
    X,
    "a = Selu<alpha=1.0, gamma=2.0>(x) b = Selu<gamma=2.0, alpha=1.0>(x) y = Add(a, b)",
    "Selu Add",
)
declines(
    "merge-nodes", "other attributes", X, "a = Elu<alpha=1.0>(x) b = Elu<alpha=2.0>(x) y = Add(a, b)", "Elu Elu Add"
)
declines(
    "merge-nodes",
    "the sign of an attribute",
    X,
    "y = LeakyRelu<alpha=0.0>(x) y2 = LeakyRelu<alpha=-0.0>(x)",
    "LeakyRelu LeakyRelu",
)
declines("merge-nodes", "an omitted input", X, 'a = Clip(x, 1.0) b = Clip(x, "", 1.0) y = Add(a, b)', "Clip Clip Add")
declines(
    "merge-nodes",
    "more parts",
    "float[6] x",
    "a, b = Split(x) c, d, e = Split(x) y = Concat<axis=0>(a, c)",
    "Split Split Concat",
)
declines(
    "merge-nodes",
    "random",
    X,
    "a = RandomNormalLike<seed=1.0>(x) b = RandomNormalLike<seed=1.0>(x) y = Add(a, b)",
    because="it is random",
)

SIZES = "s = Shape(x) t = Shape(z) a = Gather(s, 0) b = Gather(t, 1) y = Range(0, a, 1) y2 = Range(1, b, 1)"
fires("share-sizes", "one name", f"{X}, float[3,N] z", SIZES, "Shape Gather Range Range")
declines("share-sizes", "two names", f"{X}, float[3,M] z", SIZES, because="it depends on dim `N` of input `x`")
declines(
    "share-sizes",
    "distinct_dims",
    f"{X}, float[3,N] z",
    SIZES,
    distinct_dims=True,
    because="it depends on dim `N` of input `x`",
)
fires(
    "share-sizes",
    "a shorter route",
    "float[N,M,2] x",
    """s = Shape(x) n = Gather(s, 0) m = Gather(s, 1) a = Unsqueeze(n, [0]) b = Unsqueeze(m, [0])
    y = Concat<axis=0>(b, a)""",
    "Gather(Shape(x), [1,0])",
)


def function(text, opset=17):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {text} '


LEAKY = function("Leaky <slope: float = 0.5> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }")
OUTER = function("Outer <k> (v) => (w) { u = local.Leaky<slope: float = @k>(v) w = Neg(u) }")
for title, nodes, functions, expected in [
    ("an attribute", "y = local.Leaky<slope=0.25>(x)", LEAKY, "LeakyRelu<alpha=0.25>(x)"),
    ("a default", "y = local.Leaky(x)", LEAKY, "LeakyRelu<alpha=0.5>(x)"),
    ("nested", "y = local.Outer<k=0.25>(x)", LEAKY + OUTER, "Neg(LeakyRelu<alpha=0.25>(x))"),
    (
        "names that clash",
        "u = local.Twice(x) y = local.Twice(u)",
        function("Twice (v) => (w) { u = Neg(v) w = Relu(u) }"),
        "Relu(Neg(Relu(Neg(x))))",
    ),
    (
        "an omitted argument",
        'y = local.Bound(x, "", 1.0)',
        function("Bound (v, low, high) => (w) { w = Clip(v, low, high) }"),
        "Clip(x, _, 1.0)",
    ),
    (
        "an unused result",
        "a, y = local.Both(x)",
        function("Both (v) => (p, q) { p = Neg(v) q = Abs(v) }"),
        "Abs(x)",
    ),
    (
        "a subgraph that reads an argument",
        "y = local.Choose(x, bool{0})",
        function(
            """Choose (v, c) => (w) { w = If(c) <
                then_branch = t () => (float[?,2] a) { a = Neg(v) },
                else_branch = e () => (float[?,2] b) { b = Abs(v) }> }"""
        ),
        "Abs(x)",
    ),
]:
    fires("inline-functions", title, X, nodes, expected, functions=functions)
fires(
    "inline-functions",
    "another opset, in which its operators are the same",
    X,
    "y = local.Old(x)",
    "Neg(x)",
    functions=function("Old (v) => (w) { w = Neg(v) }", opset=16),
)
declines(
    "inline-functions",
    "skipped",
    X,
    "y = local.Leaky(x)",
    "Leaky",
    functions=LEAKY,
    skip="inline-functions",
    because="fastsim does not know this operator",
)
fires("dead-code", "a function", X, "y = Neg(x)", "Neg(x)", functions=LEAKY)

# A small table stands in for one of a vocabulary. Removing the Identity pays for the Transpose.
TABLE = [row * 8 + column for row in range(32) for column in range(8)]
HEAD = [row * 8 + column for column in range(8) for row in range(32)]


def scored(head, relay="h = Identity(e)"):
    table, head = (",".join(map(str, numbers)) for numbers in (TABLE, head))
    return f"e = Gather(float[32,8]{{{table}}}, i) {relay} y = MatMul(h, float[8,32]{{{head}}})"


fires("tie-weights", "a head", "int64[N,2] i", scored(HEAD), "Gather Transpose MatMul")
declines("tie-weights", "one element differs", "int64[N,2] i", scored([*HEAD[:-1], 0]), "Gather MatMul")
declines("tie-weights", "no node to spare", "int64[N,2] i", scored(HEAD, "h = Neg(e)"), "Gather Neg MatMul")
