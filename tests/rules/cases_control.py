"""Control flow whose course is known, and rules that work inside subgraphs or across their borders."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,2] x"
FLAGGED = f"{X}, bool c"


def branches(condition, then, otherwise="b = Abs(x)", output="y"):
    return f"""{output} = If({condition}) <
        then_branch = t () => (float[?,?] a) {{ {then} }}, else_branch = e () => (float[?,?] b) {{ {otherwise} }}>"""


def loop(arguments, body="w = Add(v, x)"):
    return f"""r = Loop({arguments}) <
        body = g (int64 i, bool go, float[?,2] v) => (bool more, float[?,2] w) {{ more = Identity(go) {body} }}>
    y = Neg(r)"""


fires("constant-if", "true", X, branches("bool{1}", "a = Neg(x)"), "Neg(x)")
fires("constant-if", "false", X, branches("bool[1]{0}", "a = Neg(x)"), "Abs(x)")
fires("constant-if", "on a dim", X, f"s = Shape<start=1>(x) c = Equal(s, [2]) {branches('c', 'a = Neg(x)')}", "Neg(x)")
fires("constant-if", "it returns an input", X, branches("bool{1}", "a = Identity(x)"), "Identity(x)")
fires(
    "constant-if",
    "two branches use one name",
    X,
    branches("bool{1}", "k = Neg(x) a = Relu(k)") + branches("bool{1}", "k = Abs(x) a = Ceil(k)", output="y2"),
    "Relu(Neg(x)); Ceil(Abs(x))",
)
declines(
    "constant-if", "an input", FLAGGED, branches("c", "a = Neg(x)"), because="its condition is known only at run time"
)
declines(
    "constant-if",
    "a dim may be 0",
    X,
    f"s = Shape<end=1>(x) c = Greater(s, [0]) {branches('c', 'a = Neg(x)')}",
    because="its condition is known only at run time",
)

fires("empty-loop", "no trips", X, loop('0, "", x'), "Neg(x)")
fires("empty-loop", "a false condition", X, loop("3, bool{0}, x"), "Neg(x)")
declines("empty-loop", "two trips", X, loop("2, bool{1}, x"), because="it may make a trip")
declines("empty-loop", "a condition at run time", FLAGGED, loop("3, c, x"), because="it may make a trip")
declines(
    "empty-loop",
    "it stacks",
    "float[2] x",
    'y = Loop(0, "") <body = g (int64 i, bool go) => (bool more, float[2] w) { more = Identity(go) w = Neg(x) }>',
    because="the shape of what it stacks in no trips is up to the runtime",
)


def stacking(arguments, outputs="y, y2", condition="Identity(go)"):
    return f"""{outputs} = Loop({arguments}) <
        body = g (int64 i, bool go, float[?,2] v) => (bool more, float[?,2] w, float[?,2] e) {{
            more = {condition} k = Cast<to=1>(i) w = Add(v, k) e = Abs(v) }}>"""


fires("single-trip", "a count of 1", X, loop('1, "", x'), "Neg(Add(x, x))")
fires(
    "single-trip",
    "the counter, and a stack",
    X,
    stacking("1, bool{1}, x"),
    "Add(x, 0.0); Unsqueeze(Abs(x), [0])",
    exact=True,
)
fires(
    "single-trip", "the body stops it", X, stacking('"", bool{1}, x', "r, y", "Not(bool{1})"), "Unsqueeze(Abs(x), [0])"
)
declines("single-trip", "two trips", X, loop('2, "", x'), because="another number of trips")
declines("single-trip", "it may not start", FLAGGED, loop("1, c, x"), because="another number of trips")


def carrying(outputs, second):
    """A Loop that carries two values. The body's first result is twice the first of them."""
    return f"""{outputs} = Loop(3, "", x, x) <
        body = g (int64 i, bool go, float[?,2] a, float[?,2] b) => (bool more, float[?,2] c, float[?,2] d) {{
            more = Identity(go) c = Add(a, a) d = {second} }}>"""


fires("dead-code", "a carried value", X, carrying("y, r", "Mul(a, b)"), "Loop<body={Identity Add}>(3, _, x)")
fires("dead-code", "the first carried value", X, carrying("r, y", "Abs(b)"), "Loop<body={Identity Abs}>(3, _, x)")
declines(
    "dead-code",
    "a later trip needs it",
    X,
    carrying("r, y", "Mul(a, b)"),
    "Loop<body={Identity Add Mul}>(3, _, x, x).1",
)
fires(
    "dead-code",
    "a Scan's state and one of its stacks",
    "float[3,2] x, float[2] z",
    """r, s, y = Scan(z, x) <num_scan_inputs = 1, scan_output_axes = [0, 1],
        body = g (float[2] a, float[2] v) => (float[2] b, float[2] c, float[2] d) {
            b = Add(a, v) c = Abs(b) d = Neg(v) }>""",
    "Scan<body={Neg},num_scan_inputs=1,scan_output_axes=[1]>(x)",
)

fires(
    "double-negation",
    "across a border",
    FLAGGED,
    f"n = Neg(x) {branches('c', 'k = Neg(n) a = Relu(k)')}",
    "If<else_branch={Abs},then_branch={Relu}>(c)",
)
fires(
    "neutral-operand",
    "a branch keeps a node for its output",
    FLAGGED,
    branches("c", "a = Mul(x, 1.0)"),
    "If<else_branch={Abs},then_branch={Identity}>(c)",
)
fires("neutral-operand", "in a loop", X, loop('2, "", x', "k = Mul(v, 1.0) w = Add(k, x)"), "Loop Neg")
declines(
    "neutral-operand",
    "a carried value varies",
    X,
    "s = Shape(x) o = Expand(1.0, s)" + loop('3, "", o', "k = Mul(x, v) w = Add(k, x)"),
    "Shape Expand Loop Neg",
)
declines(
    "merge-clamps",
    "a branch reads the first",
    FLAGGED,
    f"r = Relu(x) y2 = Min(r, 6.0) {branches('c', 'a = Neg(r)')}",
    because="read elsewhere",
)
declines(
    "log-softmax",
    "it would repeat in a loop",
    X,
    "s = Softmax(x)" + loop('2, "", x', "k = Log(s) w = Add(k, v)"),
    because="read elsewhere",
)
fires(
    "repeated-function",
    "in a Scan",
    "float[3,2] x",
    "y = Scan(x) <num_scan_inputs = 1, body = g (float[2] v) => (float[2] w) { k = Relu(v) w = Relu(k) }>",
    "Scan<body={Relu},num_scan_inputs=1>(x)",
)
fires(
    "merge-nodes",
    "a branch repeats an outer node",
    FLAGGED,
    f"y2 = Neg(x) {branches('c', 'k = Neg(x) a = Relu(k)')}",
    "If<else_branch={Abs},then_branch={Relu}>(c); Neg(x)",
)
declines("merge-nodes", "two branches", FLAGGED, branches("c", "k = Neg(x) a = Relu(k)", "k = Neg(x) b = Abs(k)"), "If")
fires(
    "fold-constants",
    "in a branch",
    FLAGGED,
    branches("c", "k = Exp(2.0) a = Add(x, k)"),
    "If<else_branch={Abs},then_branch={Add}>(c)",
)
