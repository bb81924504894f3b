"""Nodes and operands that do nothing."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
X = "float[N,4] x"
IMAGE = "float[N,2,4,4] x"

fires("constant-node", "a tensor", X, "c = Constant<value = float {2}>() y = Mul(x, c)", "Mul(x, 2.0)")
fires("constant-node", "a list", X, "c = Constant<value_ints = [-1]>() y = Reshape(x, c)", "Reshape(x, [-1])")
fires("constant-node", "a float", X, "c = Constant<value_float = 2.0>() y = Mul(x, c)", "Mul(x, 2.0)")
declines(
    "constant-node",
    "a string attribute",
    "",
    'c = Constant<value_string = "7">() y = Cast<to=7>(c)',
    because="it is sparse, or a string attribute",
)

fires("identity", "before a node", X, "a = Identity(x) y = Neg(a)", "Neg(x)")
fires("identity", "before an output", X, "a = Neg(x) y = Identity(a)", "Neg(x)")
declines(
    "identity",
    "from an input to an output",
    X,
    "y = Identity(x)",
    "Identity(x)",
    because="an output needs a node of its own",
)
declines(
    "identity",
    "between two outputs",
    X,
    "y = Neg(x) y2 = Identity(y)",
    "Neg Identity",
    because="an output needs a node of its own",
)

fires("dropout", "with a ratio attribute", X, "a = Dropout<ratio=0.5>(x) y = Neg(a)", "Neg(x)", opset=10)
fires("dropout", "training is off", X, "a = Dropout(x, 0.5, bool{0}) y = Neg(a)", "Neg(x)")
fires("dropout", "the mask is read", "float[2] x", "a, y2 = Dropout(x) y = Neg(a)", "Neg(x); [True,True]")
declines("dropout", "training", X, "a = Dropout(x, 0.0, bool{1}) y = Neg(a)", because="it may be in training mode")
declines(
    "dropout",
    "the mode is an input",
    f"{X}, bool t",
    "a = Dropout(x, 0.0, t) y = Neg(a)",
    because="it may be in training mode",
)
declines(
    "dropout",
    "a mask before opset 12",
    "float[2] x",
    "a, y2 = Dropout(x) y = Neg(a)",
    opset=11,
    because="its mask is read, and is unspecified before opset 12",
)
declines("dropout", "a mask of dynamic size", X, "a, y2 = Dropout(x) y = Neg(a)", because="a size is not fixed")

fires("cast-like", "a known type", f"{X}, double[1] z", "y = CastLike(x, z)", "Cast<to=11>(x)")
declines("cast-like", "it is kept", f"{X}, double[1] z", "y = CastLike(x, z)", "CastLike", keep="CastLike")
fires("noop-cast", "the same type", X, "a = Cast<to=1>(x) y = Neg(a)", "Neg(x)")
declines("noop-cast", "another type", X, "a = Cast<to=11>(x) y = Neg(a)", because="it changes the element type")

for call in ("Reshape(x, [0,4])", "Reshape(x, [-1,4])", "Flatten(x)", "Expand(x, [1,4])", "Tile(x, [1,1])"):
    fires("noop-reshape", call, X, f"a = {call} y = Neg(a)", "Neg(x)")
for call in ("Reshape(x, [4,-1])", "Flatten<axis=0>(x)", "Expand(x, [1,1,4])", "Tile(x, [2,1])"):
    declines("noop-reshape", call, X, f"a = {call} y = Neg(a)", because="it changes the shape")
declines(
    "noop-reshape",
    "N may be 1",
    X,
    "a = Expand(x, [5,4]) y = Neg(a)",
    because="it changes the shape",
    runs_if=lambda N: N in (1, 5),
)
declines(
    "noop-reshape", "a dim that may be 1", X, "a = Squeeze(x) y = Size(a) y2 = Shape(a)", because="a rank is unknown"
)
declines(
    "noop-reshape",
    "other dims",
    "float[N,M] x, float[M,N] z",
    "s = Shape(z) a = Reshape(x, s) y = Neg(a)",
    because="it changes the shape",
    runs_if=lambda N, M: (N == 0) == (M == 0),
)

fires("noop-slice", "to the end", X, "a = Slice(x, [0], [9223372036854775807]) y = Neg(a)", "Neg(x)")
fires("noop-slice", "attributes", X, "a = Slice<starts=[-4], ends=[9], axes=[1]>(x) y = Neg(a)", "Neg(x)", opset=9)
fires("noop-slice", "reversing one element", "float[1] x", "a = Slice(x, [0], [-9], [0], [-1]) y = Neg(a)", "Neg(x)")
declines("noop-slice", "reversing", X, "a = Slice(x, [-1], [-9], [1], [-1]) y = Neg(a)", because="it reverses an axis")
declines(
    "noop-slice", "a dynamic dim may be longer", X, "a = Slice(x, [0], [4]) y = Neg(a)", because="it changes the shape"
)

fires("noop-pad", "an input", X, "a = Pad(x, [0,0,0,0]) y = Neg(a)", "Neg(x)")
fires("noop-pad", "an attribute", X, "a = Pad<pads=[0,0,0,0]>(x) y = Neg(a)", "Neg(x)", opset=10)
fires("noop-pad", "with axes", X, 'a = Pad(x, [0,0], "", [-1]) y = Neg(a)', "Neg(x)", opset=18)
declines("noop-pad", "it crops what it adds", X, "a = Pad(x, [0,1,0,-1]) y = Neg(a)", "Pad Neg")

fires("noop-resize", "scales", IMAGE, 'a = Resize(x, "", [1.0,1.0,1.0,1.0]) y = Neg(a)', "Neg(x)")
fires("noop-resize", "sizes", "float[2,4] x", 'a = Resize(x, "", "", [2,4]) y = Neg(a)', "Neg(x)")
fires("noop-resize", "Upsample", IMAGE, "a = Upsample(x, [1.0,1.0,1.0,1.0]) y = Neg(a)", "Neg(x)", opset=9)
declines(
    "noop-resize",
    "a factor near 1",
    IMAGE,
    'a = Resize<mode="linear">(x, "", [1.0,1.0,1.1,1.0]) y = Neg(a)',
    because="a factor is not 1",
)
declines(
    "noop-resize",
    "a crop",
    "float[2,4] x",
    """a = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, [0.0,0.0,1.0,0.5], "", [2,4])
    y = Neg(a)""",
    because="its coordinates are shifted or cropped",
)

for call in ("Concat<axis=0>", "Sum", "Mean", "Min", "Max", "Split<axis=1>"):
    fires("single-operand", call, X, f"a = {call}(x) y = Neg(a)", "Neg(x)")
declines("single-operand", "one operand twice", X, "a = Sum(x, x) y = Neg(a)", "Sum Neg")
declines("single-operand", "one part of two is read", X, "a, b = Split<axis=1>(x) y = Neg(a)", "Split Neg")

EMPTY = f"{X}, float[N,0] z"
fires("empty-concat-operand", "one of three", EMPTY, "y = Concat<axis=-1>(x, z, x)", "Concat<axis=-1>(x, x)")
fires("empty-concat-operand", "all", EMPTY, "a = Concat<axis=1>(z, z) y = Neg(a)", "Neg(z)")
declines(
    "empty-concat-operand", "empty on another axis", "float[2,0] x, float[3,0] z", "y = Concat<axis=0>(x, z)", "Concat"
)

UNIT = "float[N,1,4] x"
for op in ("ReduceMax", "ReduceMin", "ReduceProd"):
    fires("unit-reduction", op, UNIT, f"a = {op}<axes=[-2]>(x) y = Neg(a)", "Neg(x)")
fires("unit-reduction", "integers", "int32[N,1] x", "a = ReduceSum(x, [1]) y = Neg(a)", "Neg(x)")
fires("unit-reduction", "no dims kept", UNIT, "y = ReduceMax<keepdims=0>(x, [1])", "Squeeze(x, [1])", opset=18)
fires("unit-reduction", "no axes", X, "a = ReduceMax<noop_with_empty_axes=1>(x) y = Neg(a)", "Neg(x)", opset=18)
declines("unit-reduction", "all axes", UNIT, "a = ReduceMax(x) y = Neg(a)", "ReduceMax Neg")
declines("unit-reduction", "a norm", UNIT, "a = ReduceL1<axes=[1]>(x) y = Neg(a)", "ReduceL1 Neg")
for op in ("ReduceSum", "ReduceMean"):
    nodes = f"a = {op}<axes=[1]>(x) y = Neg(a)"
    fires("unit-sum", op, UNIT, nodes, "Neg(x)", opset=11)
    declines("unit-sum", f"{op} over a dynamic axis", "float[2,N] x", nodes, f"{op} Neg", opset=11)
    declines("unit-reduction", f"{op} turns -0.0 into 0.0", UNIT, nodes, f"{op} Neg", opset=11, exact=True)

STEPS = "float[3,2,2] x"
GRU = 'y = GRU<hidden_size=1>(x, float[1,3,2], float[1,3,1], "", "", h)'
LSTM = 'y = LSTM<hidden_size=1>(x, float[1,4,2], float[1,4,1], "", "", h, h)'
ZEROS = "h = ConstantOfShape([1,2,1])"
declines("zero-state", "GRU", STEPS, f"{ZEROS} {GRU}", because="importers want")
fires("zero-state", "LSTM", STEPS, f"{ZEROS} {LSTM}", "LSTM<hidden_size=1>(x, float[1,4,2], float[1,4,1])")
fires(
    "zero-state",
    "tiled to the batch",
    "float[3,N,2] x",
    f"n = Shape<start=1, end=2>(x) s = Concat<axis=0>([1], n, [1]) h = Tile(float[1,1,1]{{0}}, s) {LSTM}",
    "LSTM",
    nonempty_dims=True,
)
fires(
    "zero-state",
    "cut from a larger one, at a dynamic batch",
    "float[3,N,2] x",
    f"""n = Shape<start=1, end=2>(x) s = Concat<axis=0>([2], n, [1]) z = ConstantOfShape(s)
    i = Identity(z) j = Identity(i) k = Identity(j) h = Slice(k, [0], [1], [0]) {LSTM}""",
    "Shape Concat Expand LSTM",
    nonempty_dims=True,
)
declines("zero-state", "nearly zero", STEPS, f"h = Expand(1.0e-9, [1,2,1]) {GRU}", "GRU")

fires("zero-bias", "Conv", IMAGE, "y = Conv(x, float[2,2,1,1], [0.0,0.0])", "Conv(x, float[2,2,1,1])")
fires("zero-bias", "Gemm", X, "y = Gemm(x, float[4,2], [0.0,0.0])", "Gemm(x, float[4,2])")
declines("zero-bias", "Gemm needs one before opset 11", X, "y = Gemm(x, float[4,2], [0.0,0.0])", "Gemm", opset=10)
declines(
    "zero-bias",
    "a recurrent layer",
    "float[3,1,2] x",
    "y = RNN<hidden_size=1>(x, float[1,1,2], float[1,1,1], float[1,2]{0,0})",
    "RNN",
)
declines("zero-bias", "nearly zero", IMAGE, "y = Conv(x, float[2,2,1,1], [0.0,1.0e-9])", "Conv")
