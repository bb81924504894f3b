"""Slices, Splits and Gathers."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines
END = 2**63 - 1
X = "float[N,6] x"


def cuts(*bounds, source="x", axis=1):
    """Slices of one axis, which are the outputs."""
    names = ["y", *(f"y{number}" for number in range(2, len(bounds) + 1))]
    return " ".join(f"{y} = Slice({source}, [{a}], [{b}], [{axis}])" for y, (a, b) in zip(names, bounds, strict=True))


SPLIT = "Split<axis=1>(x, [2,4])"
fires("slices-to-split", "two parts", X, cuts((0, 2), (2, END)), f"{SPLIT}; {SPLIT}.1")
fires("slices-to-split", "from the end, in another order", X, cuts((-4, 9), (0, -4), axis=-1), f"{SPLIT}.1; {SPLIT}")
fires("slices-to-split", "three parts, as attributes", X, cuts((2, 3), (3, 6), (0, 2)), "Split", opset=11)
fires("slices-to-split", "beside another Slice", X, cuts((0, 2), (2, 6), (1, 3)), "Split Slice")
fires(
    "slices-to-split",
    "a part is read in between",
    X,
    "a = Slice(x, [3], [6], [1]) n = Neg(a) b = Slice(x, [0], [3], [1]) y = Concat<axis=1>(n, b)",
    "Split Neg Concat",
)
declines("slices-to-split", "a gap", X, cuts((0, 2), (3, 6)), because="gap")
declines("slices-to-split", "an overlap", X, cuts((0, 3), (2, 6)), because="overlap")
declines("slices-to-split", "a dynamic size", X, cuts((0, 2), (2, END), axis=0), because="not fixed")
declines(
    "slices-to-split",
    "one runs backwards",
    X,
    "y = Slice(x, [0], [3], [1]) y2 = Slice(x, [5], [2], [1], [-1])",
    because="skips",
)
declines(
    "slices-to-split",
    "one cuts two axes",
    X,
    "y = Slice(x, [0], [3], [1]) y2 = Slice(x, [3,1], [6,2], [1,0])",
    because="several axes",
)
declines(
    "slices-to-split",
    "they merge with later Slices",
    X,
    "a = Slice(x, [0], [3], [1]) b = Slice(x, [3], [6], [1]) y = Slice(a, [1], [2], [1]) y2 = Slice(b, [1], [2], [1])",
    "Slice Slice",
)

PAIR = "float[N,2] x, float[N,3] z"
JOINED = "c = Concat<axis=1>(x, z)"
for title, nodes, expected in [
    ("an operand", f"a = Slice(c, [2], [{END}], [1]) y = Neg(a)", "Neg(z)"),
    ("within an operand", "y = Slice(c, [-2], [5], [1])", "Slice(z, [1], [3], [1])"),
    ("an element", "y = Gather<axis=1>(c, -1)", "Gather<axis=1>(z, 2)"),
    ("a Split", "a, b = Split<axis=1>(c, [2,3]) y = Neg(a) y2 = Abs(b)", "Neg(x); Abs(z)"),
]:
    fires("part-of-concat", title, PAIR, f"{JOINED} {nodes}", expected)
fires(
    "part-of-concat",
    "two of three",
    PAIR,
    "c = Concat<axis=1>(x, z, x) y = Slice(c, [2], [7], [1])",
    "Concat<axis=1>(z, x)",
)
fires(
    "part-of-concat",
    "behind a dynamic operand",
    "float[N,2] x, float[3,2] z",
    f"c = Concat<axis=0>(x, z) a = Slice(c, [-3], [{END}]) y = Neg(a)",
    "Neg(z)",
)
fires(
    "part-of-concat",
    "an element of a stack",
    "float[N,2] x, float[N,2] z",
    "a = Unsqueeze(x, [1]) b = Unsqueeze(z, [1]) c = Concat<axis=1>(a, b) g = Gather<axis=1>(c, 1) y = Neg(g)",
    "Neg(z)",
)
declines("part-of-concat", "across the joint", PAIR, f"{JOINED} y = Slice(c, [1], [3], [1])", because="operands meet")
declines("part-of-concat", "another axis", PAIR, f"{JOINED} y = Slice(c, [0], [2], [0])", "Concat Slice")
declines(
    "part-of-concat",
    "the first operand may be shorter",
    "float[N,2] x, float[3,2] z",
    "c = Concat<axis=0>(x, z) y = Slice(c, [0], [2])",
    because="operands meet",
)

fires("gather-in-order", "an axis of size 1", "float[N,1,3] x", "y = Gather<axis=1>(x, -1)", "Squeeze(x, [1])")
fires("gather-in-order", "rows of indices", X, "y = Gather<axis=1>(x, int64[2,3]{0,1,2,3,4,5})", "Reshape(x, [0,2,3])")
LENGTH = "s = Shape(x) n = Gather(s, 0)"
fires("gather-in-order", "a Range", X, f"{LENGTH} r = Range(0, n, 1) g = Gather(x, r) y = Neg(g)", "Neg(x)")
declines("gather-in-order", "a shuffle", X, "y = Gather<axis=1>(x, [0,1,2,3,5,4])", because="order")
declines(
    "gather-in-order",
    "a shifted Range",
    X,
    f"{LENGTH} m = Sub(n, 1) r = Range(-1, m, 1) y = Gather(x, r)",
    because="order",
)
declines("gather-in-order", "a repeat", "float[N,1] x", "y = Gather<axis=1>(x, [0,0])", "Gather")

PACKED = "float[3,N,4] x"
UNPACKED = "a, b, c = Split(x) y = Squeeze(a, [0]) n = Neg(y) y2 = Squeeze(b, [0])"
ONE = "a = Slice(x, [{}], [{}], [{}]) y = Squeeze(a, [{}])".format
fires("select-by-gather", "a Slice", PACKED, ONE(1, 2, 0, 0), "Gather<axis=0>(x, 1)")
fires("select-by-gather", "a Gather", PACKED, "a = Gather(x, [2]) y = Squeeze(a, [0])", "Gather<axis=0>(x, 2)")
fires(
    "select-by-gather",
    "a Split",
    PACKED,
    f"{UNPACKED} d = Squeeze(c, [0]) y3 = Add(n, d)",
    "Gather Gather Gather Neg Add",
)
for title, bounds, index in [("the last", (-1, END), -1), ("the second", (1, 2), 1)]:
    fires(
        "select-by-gather",
        f"{title} of a dynamic axis",
        X,
        ONE(*bounds, 0, 0),
        f"Gather<axis=0>(x, {index})",
        runs_if=lambda N: N > 1,
    )
declines("select-by-gather", "all but the first", X, ONE(1, END, 0, 0), because="every size", runs_if=lambda N: N == 2)
declines("select-by-gather", "a part keeps its axis", PACKED, f"{UNPACKED} y3 = Add(n, c)", because="keeps its axis")
declines("select-by-gather", "another axis", "float[3,N,1] x", ONE(1, 2, 0, 2), "Slice Squeeze")
declines("select-by-gather", "many short blocks", "float[N,T,4] x", ONE(1, 2, 2, 2), because="slower")
declines(
    "select-by-gather",
    "from the end at opset 10",
    X,
    "a = Slice(x, [-2], [-1]) y = Squeeze<axes=[0]>(a)",
    because="opset 11",
    opset=10,
    runs_if=lambda N: N > 1,
)


def windows(starts, length, new_axis):
    each = (f"s{i} = Slice(x, [{i}], [{i + length}], [1]) u{i} = Unsqueeze(s{i}, [{new_axis}])" for i in starts)
    return f"{' '.join(each)} y = Concat<axis={new_axis}>({', '.join(f'u{i}' for i in starts)})"


fires("windows-to-gather", "stacked ahead", X, windows([0, 1, 3], 2, 1), "Gather<axis=1>(x, int64[3,2])")
fires("windows-to-gather", "stacked behind", X, windows([0, 1, 3], 2, 2), "Gather<axis=1>(x, int64[2,3])")
fires("windows-to-gather", "windows that tile", X, windows([0, 2, 4], 2, 1), "Reshape(x, [0,3,2])")
fires(
    "windows-to-gather",
    "joined",
    X,
    """a = Slice(x, [4], [6], [1]) b = Slice(x, [5], [0], [1], [-2]) c = Gather<axis=1>(x, [0])
    y = Concat<axis=1>(a, b, c)""",
    "Gather<axis=1>(x, [4,5,5,3,1,0])",
)
declines(
    "windows-to-gather",
    "a dynamic axis",
    X,
    "a = Slice(x, [0], [2]) b = Slice(x, [1], [3]) c = Slice(x, [0], [3]) y = Concat<axis=0>(a, b, c)",
    because="beyond the end",
)
declines("windows-to-gather", "many short blocks", "float[100,6] x", windows([0, 1, 3], 2, 1), because="slower")
declines("windows-to-gather", "long windows", "float[1,200,128] x", windows([0, 1], 100, 1), because="grow the file")
declines(
    "windows-to-gather",
    "stacked elsewhere",
    "float[2,6] x",
    windows([0, 1], 2, 0),
    "Slice Unsqueeze Slice Unsqueeze Concat",
)

fires(
    "noop-slice", "the last n of n", X, f"s = Shape<end=1>(x) m = Neg(s) a = Slice(x, m, [{END}]) y = Abs(a)", "Abs(x)"
)
declines(
    "noop-slice",
    "the last m of n",
    "float[N,6] x, float[M] z",
    f"s = Shape(z) m = Neg(s) y = Slice(x, m, [{END}])",
    because="changes the shape",
)
