"""No rule rounds ahead of a reader that would magnify it."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,4] x"
MERGED = "a = Mul(x, 1000.0) b = Div(a, 30.0)"

for reader, because in [
    ("Floor(r)", "made whole"),
    ("Cast<to=7>(r)", "made whole"),
    ("Mod<fmod=1>(r, 100.0)", "made whole"),
    ("Greater(r, 500.0)", "compared"),
    ("IsInf(r)", "compared"),
    ("QuantizeLinear(r, 1.0)", "compared"),
    ("Sin(r)", "an angle"),
    ("Log(r)", "pole"),
    ("Div(1.0, r)", "pole"),
    ("Pow(r, -0.5)", "pole"),
]:
    nodes = f"{MERGED} t = Transpose(b) r = Abs(t) y = {reader}"
    declines("fuse-mul", f"before {reader}", X, nodes, because=because, runs_if=lambda N: N > 0)
declines("fuse-mul", "before a large factor", X, f"{MERGED} c = Sub(x, b) y = Mul(c, 1.0e6)", because="large factor")
declines(
    "fuse-mul",
    "before a branch",
    f"{X}, bool c",
    f"{MERGED} y = If<then_branch = t () => (float[?,4] p) {{ p = Neg(b) }}, "
    "else_branch = e () => (float[?,4] q) { q = Round(b) }>(c)",
    because="made whole",
)
declines(
    "fuse-mul",
    "an outer product of positions and frequencies",
    "float[N,1] x",
    "a = MatMul(x, float[1,4]) b = Mul(a, 0.3) y = Cos(b)",
    because="an angle",
)
declines(
    "fuse-mul",
    "the mean of whole numbers",
    "float[N,1,3] x",
    "a = Conv(x, float[1,1,3]{1,1,1}) b = Div(a, 3.0) y = Floor(b)",
    because="made whole",
)
fires("fuse-mul", "a layer before the step", X, f"{MERGED} c = MatMul(x, float[4,4]) y = Sigmoid(b) y2 = Sign(c)", None)
fires("fuse-mul", "a layer before a Log", X, "a = MatMul(x, float[4,4]) b = Mul(a, 0.3) c = Exp(b) y = Log(c)", None)
declines("fuse-add", "a guard", X, "p = Sigmoid(x) a = Sub(1.0, p) b = Add(a, 1.0e-7) y = Log(b)", because="pole")
declines(
    "fuse-mul", "0 behind a Relu", X, "a = Mul(x, 4.0) b = Relu(a) y = Mul(b, [0.0,1.0,1.0,1.0])", because="positive"
)
declines(
    "hard-sigmoid",
    "before a Floor",
    X,
    "a = Add(x, 3.0) c = Clip(a, 0.0, 6.0) d = Div(c, 6.0) y = Floor(d)",
    because="made whole",
)

HALF = "float16[N,2] x"
for title, constant, reader, because in [
    ("frequencies", "Exp(half[2]{-0.3,-0.7})", "a = Mul(x, c) y = Sin(a)", "an angle"),
    ("a sum of squares", "Mul(half[2]{300,2}, half[2]{300,2})", "a = Mul(x, c) y = Softsign(a)", "overflow"),
    ("a tiny guard", "Mul(half[1]{1e-4}, half[1]{1e-4})", "a = Abs(x) b = Add(a, c) y = Log(b)", "pole"),
]:
    declines("fold-half-precision", title, HALF, f"c = {constant} {reader}", because=because)
declines(
    "fold-constants", "a narrowed angle", HALF, "c = Cast<to=10>(0.3) a = Mul(x, c) y = Sin(a)", because="an angle"
)
fires("fold-constants", "an angle that fits", HALF, "c = Cast<to=10>(0.25) a = Mul(x, c) y = Sin(a)", "Mul Sin")
fires("fold-half-precision", "a divisor", HALF, "c = Sqrt(half[1]{48}) y = Div(x, c)", "Div")
declines(
    "fold-half-precision",
    "a guard beside 1",
    HALF,
    "c = Sub(half[1]{1}, half[1]{1e-4}) m = Min(x, c) d = Sub(half[1]{1}, m) y = Log(d)",
    because="pole",
)
declines(
    "fold-half-precision",
    "Fourier features",
    HALF,
    "c = Mul(half[2,2]{9.7,3.1,5.3,8.9}, half[1]{6.283}) a = MatMul(x, c) y = Sin(a)",
    because="an angle",
)

VOTES = "a = MatMul(x, float[4,1]{1,1,1,1}) b = Div(a, 10.0)"
declines("fuse-mul", "a share of votes", X, f"{VOTES} y = Greater(b, 0.7)", because="compared")
declines("fuse-mul", "a cosine", X, f"{VOTES} y = Acos(b)", because="pole")
declines(
    "fuse-mul",
    "corners from a box",
    "float[N,2] x",
    f"{MERGED} c = MatMul(b, float[2,2]{{1,0,0.5,1}}) y = Floor(c)",
    because="made whole",
)
declines(
    "fuse-add", "a small offset behind a large one", X, "a = Sub(x, 1.0e6) y = Add(a, 0.1)", because="rounded away"
)
declines("log-softmax", "before a test", X, "a = Softmax(x) b = Log(a) y = IsInf(b)", because="compared")
