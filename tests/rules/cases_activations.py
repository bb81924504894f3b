"""Gelu, HardSigmoid and HardSwish, written out."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,8] x"


def erf(scaled="Div(x, 1.4142135)", one="1.0", rest="p = Mul(x, g) y = Mul(p, 0.5)"):
    return f"s = {scaled} e = Erf(s) g = Add(e, {one}) {rest}"


def tanh(cube, factor=0.044715):
    return f"""{cube} k = Mul(c, {factor}) p = Add(x, k) s = Mul(p, 0.7978845608)
    t = Tanh(s) g = Add(1.0, t) h = Mul(x, 0.5) y = Mul(h, g)"""


fires("gelu", "Erf", X, erf(), "Gelu(x)", opset=20)
fires("gelu", "another order", X, erf("Mul(0.70710678, x)", rest="h = Mul(g, 0.5) y = Mul(x, h)"), "Gelu(x)", opset=20)
fires("gelu", "Tanh of a Pow", X, tanh("c = Pow(x, 3.0)"), "Gelu<approximate=tanh>(x)", opset=20)
fires("gelu", "Tanh of products", X, tanh("q = Mul(x, x) c = Mul(x, q)"), "Gelu<approximate=tanh>(x)", opset=20)
declines("gelu", "opset 19", X, erf(), opset=19, because="needs opset=20")
declines("gelu", "nearly the root of 2", X, erf("Div(x, 1.414)"), "Div Erf Add Mul Mul", opset=20)
declines("gelu", "another gate", f"{X}, float[N,8] z", erf("Div(z, 1.4142135)"), "Div Erf Add Mul Mul", opset=20)
declines(
    "gelu",
    "a constant adds an axis",
    X,
    erf(one="float[1,1,1]{1}"),
    opset=20,
    because="a constant broadcasts its operand",
)
declines("gelu", "a square", X, tanh("c = Pow(x, 2.0)"), "Pow Mul Add Mul Tanh Add Mul Mul", opset=20)
declines("gelu", "another factor", X, tanh("c = Pow(x, 3.0)", 0.0447), "Pow Mul Add Mul Tanh Add Mul Mul", opset=20)

RELU6 = "a = Add(x, 3.0) c = Clip(a, 0.0, 6.0)"
GATE = "HardSigmoid<alpha=0.1667,beta=0.5>(x)"
fires("hard-sigmoid", "a sixth of Relu6", X, f"{RELU6} y = Div(c, 6.0)", GATE)
fires("hard-sigmoid", "times x", X, f"{RELU6} p = Mul(x, c) y = Div(p, 6.0)", f"Mul(x, {GATE})", opset=13)
LINE = "p = Mul(x, 0.2) a = Add(p, 0.4)"
fires("hard-sigmoid", "a clipped line", X, f"{LINE} y = Clip(a, 0.0, 1.0)", "HardSigmoid<alpha=0.2,beta=0.4>(x)")
declines("hard-sigmoid", "another bound", X, f"{LINE} y = Clip(a, 0.0, 2.0)", "Mul Add Clip")
declines("hard-sigmoid", "another divisor", X, f"{RELU6} y = Div(c, 5.0)", "Add Clip Div")
declines("hard-sigmoid", "the Clip is read elsewhere", X, f"{RELU6} y = Div(c, 6.0) y2 = Neg(c)", "Add Clip Div Neg")
declines("hard-sigmoid", "integers", "int64[N] x", "a = Add(x, 3) c = Clip(a, 0, 6) y = Div(c, 6)", "Add Clip Div")

SWISH = "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, x)"
fires("hard-swish", "a gate", X, SWISH, "HardSwish(x)", opset=14)
fires("hard-swish", "written out", X, f"{RELU6} p = Mul(x, c) y = Div(p, 6.0)", "HardSwish(x)")
declines("hard-swish", "opset 13", X, SWISH, opset=13, because="needs opset=14")
declines("hard-swish", "the default slope", X, "g = HardSigmoid(x) y = Mul(g, x)", "HardSigmoid Mul")
declines(
    "hard-swish",
    "another intercept",
    X,
    "g = HardSigmoid<alpha=0.16666667, beta=0.4>(x) y = Mul(g, x)",
    "HardSigmoid Mul",
)
declines(
    "hard-swish",
    "it gates another value",
    f"{X}, float[8] z",
    "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, z)",
    "HardSigmoid Mul",
)
