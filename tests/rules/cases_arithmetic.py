"""Element-wise operators with an operand that makes no difference, and clamps in a row."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,4] x"

for call in ("Mul(x, 1.0)", "Mul([1.0,1.0,1.0,1.0], x)", "Div(x, 1.0)", "Sub(x, 0.0)", "Add(x, -0.0)", "Pow(x, 1)"):
    fires("neutral-operand", call, X, f"a = {call} y = Neg(a)", "Neg(x)")
for call in ("And(x, bool{1})", "Or(bool{0}, x)", "Xor(x, bool{0})"):
    fires("neutral-operand", call, "bool[N] x", f"a = {call} y = Not(a)", "Not(x)")
fires("neutral-operand", "integers", "int64[N] x", "a = Add(0, x) y = Neg(a)", "Neg(x)")
fires("neutral-operand", "ones at every size", X, "s = Shape(x) o = Expand(1.0, s) a = Mul(x, o) y = Neg(a)", "Neg(x)")
for call in ("Mul(x, 0.999999)", "Div(1.0, x)", "Sub(0.0, x)", "Pow(1.0, x)"):
    declines("neutral-operand", call, X, f"a = {call} y = Neg(a)", f"{call[:3]} Neg")
for call in ("Add(x, 0.0)", "Sub(x, -0.0)"):
    declines("neutral-operand", call, X, f"a = {call} y = Neg(a)", f"Neg({call})", exact=True)
for call in ("Mul(x, 0.0)", "Sub(x, x)", "Div(x, x)"):
    declines("neutral-operand", f"{call} may be NaN", X, f"y = {call}", call)
declines("neutral-operand", "it adds an axis", X, "a = Mul(x, float[1,1,1]{1}) y = Neg(a)", because="may broadcast")
declines(
    "neutral-operand",
    "it broadcasts a dynamic dim",
    "float[N] x",
    "a = Mul(x, [1.0,1.0]) y = Neg(a)",
    because="may broadcast",
    runs_if=lambda N: N in (1, 2),
)

fires("add-zero", "on the left", X, "a = Add(0.0, x) y = Neg(a)", "Neg(x)")
fires("add-zero", "minus -0.0", X, "a = Sub(x, -0.0) y = Neg(a)", "Neg(x)")
declines("add-zero", "nearly zero", X, "a = Add(x, 1.0e-9) y = Neg(a)", "Add Neg")
declines("add-zero", "it broadcasts", "float[N,1] x", "a = Add(x, [0.0,0.0]) y = Neg(a)", because="may broadcast")

PAIR = "float[N,2] x, float[N,2] z"
fires("constant-where", "true", PAIR, "a = Where(bool{1}, x, z) y = Neg(a)", "Neg(x)")
fires("constant-where", "false", PAIR, "a = Where(bool[2]{0,0}, x, z) y = Neg(a)", "Neg(z)")
declines(
    "constant-where",
    "mixed",
    PAIR,
    "a = Where(bool[2]{0,1}, x, z) y = Neg(a)",
    because="an operand is not filled with one number",
)
declines(
    "constant-where",
    "the other operand broadcasts",
    "float[2] x, float[N,2] z",
    "a = Where(bool{1}, x, z) y = Neg(a)",
    because="may broadcast",
)
declines(
    "constant-where",
    "a guard against NaN",
    X,
    "c = IsNaN(x) y = Where(c, 0.0, x)",
    "IsNaN Where",
    because="an operand is not filled with one number",
)
fires("where-not", "swapped", f"{PAIR}, bool[2] c", "n = Not(c) y = Where(n, x, z)", "Where(c, z, x)")
declines(
    "where-not", "another condition", f"{PAIR}, bool[2] c", "n = Xor(c, bool[2]{0,1}) y = Where(n, x, z)", "Xor Where"
)

ROW = f"{X}, float[4] z"
EXPANDED = "s = Shape(x) e = Expand(z, s)"
for op in ("Add", "Less", "Sum", "PRelu"):
    fires("expand-before-broadcast", op, ROW, f"{EXPANDED} y = {op}(x, e)", f"{op}(x, z)")
fires("expand-before-broadcast", "one of two", ROW, f"{EXPANDED} y = Add(e, e)", "Add(z, Expand(z, Shape(x)))")
declines("expand-before-broadcast", "it decides the shape", ROW, f"{EXPANDED} y = Add(e, z)", "Shape Expand Add")
declines("expand-before-broadcast", "PRelu's data", ROW, f"{EXPANDED} y = PRelu(e, x)", "Shape Expand PRelu")
declines("expand-before-broadcast", "Pow", ROW, f"{EXPANDED} y = Pow(x, e)", "Shape Expand Pow", exact=True)
declines(
    "expand-before-broadcast",
    "a constant divisor of 0 does not load",
    "int64[N] x, bool c",
    """y = If(c) <
        then_branch = t () => (int64[N] a) { s = Shape(x) z = Expand(0, s) a = Div(x, z) },
        else_branch = e () => (int64[N] b) { b = Neg(x) }>""",
    because="it would leave a constant divisor of 0",
    runs_if=lambda N: N == 0,
)
fires("expand-before-pow-or-max", "an exponent", X, "s = Shape(x) e = Expand(3.0, s) y = Pow(x, e)", "Pow(x, 3.0)")
fires("expand-before-pow-or-max", "a bound", X, "s = Shape(x) e = Expand(0.0, s) y = Max(e, x)", "Max(0.0, x)")
declines("expand-before-pow-or-max", "it decides the shape", ROW, f"{EXPANDED} y = Pow(e, 2.0)", "Shape Expand Pow")

for op in ("Abs", "Ceil", "Floor", "Relu", "Round", "Sign"):
    fires("repeated-function", op, X, f"a = {op}(x) y = {op}(a)", f"{op}(x)")
declines("repeated-function", "not idempotent", X, "a = Tanh(x) y = Tanh(a)", "Tanh Tanh")
declines("repeated-function", "two functions", X, "a = Floor(x) y = Abs(a)", "Floor Abs")
fires("double-negation", "Neg", X, "a = Neg(x) b = Neg(a) y = Abs(b)", "Abs(x)")
fires("double-negation", "Not", "bool[N] x", "a = Not(x) b = Not(a) y = Cast<to=1>(b)", "Cast<to=1>(x)")
fires("double-negation", "into an output", X, "a = Neg(x) y = Neg(a)", "Identity(x)")
declines("double-negation", "a node between", X, "a = Neg(x) b = Relu(a) y = Neg(b)", "Neg Relu Neg")

fires("merge-casts", "through a wider float", X, "a = Cast<to=11>(x) y = Cast<to=10>(a)", "Cast<to=10>(x)")
fires("merge-casts", "through a wider integer", "int32[N] x", "a = Cast<to=7>(x) y = Cast<to=1>(a)", "Cast<to=1>(x)")
fires("merge-casts", "there and back", "bool[N] x", "a = Cast<to=1>(x) b = Cast<to=9>(a) y = Not(b)", "Not(x)")
declines(
    "merge-casts", "through float16", X, "a = Cast<to=10>(x) y = Cast<to=11>(a)", because="the cast before it is lossy"
)
declines(
    "merge-casts",
    "through bool",
    "int32[N] x",
    "a = Cast<to=9>(x) y = Cast<to=7>(a)",
    because="the cast before it is lossy",
)
declines(
    "merge-casts",
    "int32 does not fit float32",
    "int32[N] x",
    "a = Cast<to=1>(x) y = Cast<to=7>(a)",
    because="the cast before it is lossy",
)
declines(
    "merge-casts",
    "a float does not wrap",
    "int16[N] x",
    "a = Cast<to=1>(x) y = Cast<to=3>(a)",
    because="it may overflow",
)
declines(
    "merge-casts",
    "to text",
    "int16[N] x",
    "a = Cast<to=1>(x) y = Cast<to=8>(a)",
    because="its result depends on the type that it casts from",
)

fires("merge-clamps", "Relu and Min", X, "a = Relu(x) y = Min(a, 6.0)", "Clip(x, 0.0, 6.0)")
fires("merge-clamps", "Max and Min", X, "a = Max(-1.0, x) y = Min(a, 1.0)", "Clip(x, -1.0, 1.0)")
fires("merge-clamps", "infinity stays", X, "a = Relu(x) y = Max(a, 2.0)", "Clip(x, 2.0, inf)")
fires("merge-clamps", "an omitted bound", X, 'a = Clip(x, "", 6.0) y = Relu(a)', "Clip(x, 0.0, 6.0)")
fires("merge-clamps", "attributes", X, "a = Relu(x) y = Clip<max=6.0>(a)", "Clip<max=6,min=0>(x)", opset=9)
fires("merge-clamps", "integers", "int64[N] x", "a = Max(x, 2) y = Min(a, 3)", "Clip(x, 2, 3)")
fires("merge-clamps", "the second does nothing", X, "a = Clip(x, 0.0, 6.0) y = Relu(a)", "Clip(x, 0.0, 6.0)")
declines(
    "merge-clamps",
    "disjoint ranges",
    X,
    "a = Clip(x, 0.0, 1.0) y = Clip(a, 2.0, 3.0)",
    because="its range and that of the clamp before it do not overlap",
)
declines(
    "merge-clamps", "reversed bounds", X, "a = Clip(x, 2.0, 1.0) y = Relu(a)", because="its bounds are reversed, or NaN"
)
declines("merge-clamps", "the first is an output", X, "y = Relu(x) y2 = Min(y, 6.0)", because="read elsewhere")
declines(
    "merge-clamps", "a bound that broadcasts", X, "a = Relu(x) y = Min(a, float[1,1,1]{6})", because="may broadcast"
)
declines(
    "merge-clamps",
    "a bound at run time",
    f"{X}, float z",
    "a = Relu(x) y = Min(a, z)",
    because="an operand is not filled with one number",
)
declines(
    "merge-clamps",
    "doubles before opset 12",
    "double[N] x",
    "a = Relu(x) y = Min(a, double{6})",
    opset=11,
    because="runtimes have no Clip for its type at this opset",
)
declines(
    "merge-clamps",
    "float16 with an omitted bound",
    "float16[N,4] x",
    "a = Relu(x) y = Clip(a, float16{15360})",
    because="an omitted bound depends on whether the runtime widens float16",
)
MAX_ZERO = "a = Max(x, 0.0) y = Min(a, 6.0)"
declines("merge-clamps", "Max may decide the sign of a zero", X, MAX_ZERO, "Max Min", exact=True)
fires("merge-clamps-at-zero", "Max with zero", X, MAX_ZERO, "Clip(x, 0.0, 6.0)")
declines(
    "merge-clamps-at-zero",
    "ranges that only touch",
    X,
    "a = Max(x, 0.0) y = Min(a, 0.0)",
    because="its range and that of the clamp before it do not overlap",
)
fires("merge-clamps", "old defaults spare float16", "float16[N,4] x", "a = Clip(x) y = Relu(a)", None, opset=10)

fires("merge-clamps", "Min of Min", X, "a = Min(x, [1.0,2.0,3.0,4.0]) y = Min(2.5, a)", "Min(x, [1.0,2.0,2.5,2.5])")
fires("merge-clamps", "Max of Max", "int64[N,2] x", "a = Max([1,4], x) y = Max(a, [3,2])", "Max(x, [3,4])")
fires(
    "merge-clamps",
    "bounds that add an axis",
    X,
    "a = Max(x, float[4]) y = Max(a, float[1,1,1])",
    "Max(x, float[1,1,4])",
)
fires("merge-clamps-at-zero", "a zero among the bounds", X, "a = Max(x, [0.0,2.0,-3.0,4.0]) y = Max(a, -1.0)", "Max")
declines(
    "merge-clamps",
    "bounds on two axes",
    "float[4,4] x",
    "a = Min(x, float[4]) y = Min(a, float[4,1])",
    because="different axes",
)
declines(
    "merge-clamps",
    "a NaN among the bounds",
    X,
    "n = Sqrt([1.0,-1.0,2.0,3.0]) a = Min(x, n) y = Min(a, 2.0)",
    because="NaN",
)
declines("merge-clamps", "Min of Max", X, "a = Max(x, float[4]) y = Min(a, float[4])", because="not a scalar")

# A node is skipped only if it then goes.
NEGATED, WIDENED = "n = Not(c) y = Where(n, x, 2.0)", "a = Cast<to=11>(x) y = Cast<to=10>(a)"
fires("where-not", "two readers", f"{X}, bool[4] c", f"{NEGATED} y2 = Where(n, 3.0, x)", "Where Where")
declines("where-not", "the Not stays", f"{X}, bool[4] c", f"{NEGATED} y2 = Cast<to=1>(n)", because="read elsewhere")
fires("merge-casts", "two readers", X, f"{WIDENED} y2 = Cast<to=9>(a)", "Cast Cast")
fires(
    "merge-casts",
    "a shared one is undone",
    X,
    "a = Cast<to=11>(x) b = Cast<to=1>(a) y = Neg(b) y2 = Neg(a)",
    "Cast Neg Neg",
)
declines("merge-casts", "the first stays", X, f"{WIDENED} y2 = Neg(a)", because="read elsewhere")
