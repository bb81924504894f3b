"""Fills, and sizes that need not be computed."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,4] x"


def filled(number, dtype="float"):
    return f"s = Shape(x) f = ConstantOfShape<value={dtype}[1] {{{number}}}>(s)"


fires("fill-as-scalar", "an operand", X, f"{filled(3)} y = Sub(f, x)", "Sub(3.0, x)")
fires("fill-as-scalar", "a choice", f"{X}, bool[4] c", f"{filled(3)} y = Where(c, x, f)", "Where(c, x, 3.0)")
declines(
    "fill-as-scalar", "it broadcasts the other", f"{X}, float[4] z", f"{filled(3)} y = Add(f, z)", because="its shape"
)
declines("fill-as-scalar", "an exponent", X, f"{filled(3)} y = Pow(x, f)", because="round otherwise")
declines("fill-as-scalar", "a tie of zeros", X, f"{filled(0)} y = Max(x, f)", because="round otherwise")

fires("function-of-fill", "a Cast", X, f"{filled(3, 'int64')} y = Cast<to=1>(f)", "Expand(3.0, Shape(x))")
fires("function-of-fill", "two in a row", X, f"{filled(4)} r = Sqrt(f) y = Neg(r)", "Expand(-2.0, Shape(x))")
declines("function-of-fill", "out of range", X, f"{filled(300)} y = Cast<to=3>(f)", because="does not fit")
declines(
    "function-of-fill",
    "the fill stays",
    X,
    f"{filled(3)} y = Neg(f) y2 = Concat<axis=0>(f, x)",
    because="read elsewhere",
)

fires("arithmetic-on-fills", "times zero", X, f"{filled(1)} m = Mul(f, 0.0) a = Add(x, m) y = Abs(a)", "Abs(x)")
fires("arithmetic-on-fills", "two fills", X, f"{filled(1)} e = Expand(2.0, s) y = Less(f, e)", "Expand(True, Shape(x))")
fires(
    "arithmetic-on-fills",
    "a number at run time",
    f"{X}, float[1,1,1] z",
    f"{filled(2)} y = Mul(z, f)",
    "Shape Mul Expand",
)
declines("arithmetic-on-fills", "a row", X, f"{filled(2)} y = Mul(f, float[4])", "Shape ConstantOfShape Mul")
declines(
    "arithmetic-on-fills",
    "a slope",
    f"{X}, float[1,1] z",
    f"{filled(-2)} y = PRelu(f, z)",
    "Shape ConstantOfShape PRelu",
)
declines(
    "function-of-fill",
    "a bound",
    "float[N] x, float z",
    f"{filled(2)} y = Clip(z, f)",
    "Shape ConstantOfShape Clip",
    runs_if=lambda N: N == 1,
)
for op in ("Div", "Mod"):
    declines(
        "arithmetic-on-fills",
        f"{op} by integer zeros",
        f"{X}, int64[1] z",
        f"{filled(0, 'int64')} y = {op}(z, f)",
        because="divisor of 0",
        runs_if=lambda N: N == 0,
    )

IMAGE = "float[1,2,H,W] x"


def resized(sizes, attributes='mode="linear"', source="x", empty='""'):
    return f"s = Shape({source}) t = {sizes} y = Resize<{attributes}>({source}, {empty}, {empty}, t)"


def has_pixels(H, W):
    return H * W > 0


SMALL = "c = Slice(x, [0,0], [8,8], [2,3])"
for title, nodes, expected, opset in [
    ("whole ratios", resized("Mul(s, [1,1,2,3])", source="c"), "Slice Resize", 13),
    ("opset 11", resized("Mul(s, [1,1,2,3])", source="c", empty="float[0]{}"), "Slice Resize", 11),
    ("half", "e = Tile(c, [1,1,2,2])" + resized("Div(s, [1,1,2,2])", source="e"), "Slice Tile Resize", 13),
    (
        "named axes",
        's = Shape<start=3>(c) t = Mul(s, [2]) y = Resize<axes=[-1]>(c, "", "", t)',
        "Resize<axes=[-1]>(Slice(x, [0,0], [8,8], [2,3]), _, [2.0])",
        18,
    ),
]:
    fires("resize-scales", title, IMAGE, f"{SMALL} {nodes}", expected, opset=opset, runs_if=has_pixels)
declines("resize-scales", "any length", IMAGE, resized("Mul(s, [1,1,2,3])"), because="beyond 2^24", runs_if=has_pixels)
declines(
    "resize-scales",
    "half of any size",
    IMAGE,
    resized("Div(s, [1,1,2,2])"),
    because="multiple",
    runs_if=lambda H, W: min(H, W) > 1,
)
declines("resize-scales", "one more", IMAGE, resized("Add(s, [0,0,1,1])"), because="multiple", runs_if=has_pixels)


def in_floats(factor):
    """As PyTorch computes the sizes for `scale_factor`."""
    return f"""s = Shape(x) h = Gather(s, 2) f = Cast<to=1>(h) m = Mul(f, {factor}) d = Floor(m) u = Unsqueeze(d, [0])
        c = Cast<to=7>(u) lead = Slice(s, [0], [2]) w = Gather(s, [3]) t = Concat<axis=0>(lead, c, w)
        y = Resize(x, "", "", t)"""


fires("resize-scales", "in floats", IMAGE, in_floats(2.0), "Resize(x, _, [1.0,1.0,2.0,1.0])", runs_if=has_pixels)
declines("resize-scales", "rounded down in floats", IMAGE, in_floats(1.5), because="multiple", runs_if=has_pixels)

AXES = f"{X}, bool[1] c"
fires("noop-pad", "axes at run time", AXES, 'a = Cast<to=7>(c) p = Pad(x, [0,0], "", a) y = Neg(p)', "Neg(x)", opset=18)
declines(
    "noop-pad", "a border on axes at run time", AXES, 'a = Cast<to=7>(c) y = Pad(x, [0,1], "", a)', "Cast Pad", opset=18
)
