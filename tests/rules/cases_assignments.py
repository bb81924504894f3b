"""ScatterNDs that overwrite all their data."""

from functools import partial

from harness import Family

family = Family()
fires, declines = (partial(add, "scatter-of-everything") for add in (family.fires, family.declines))
ROWS = "float[3,N] x, float[3,N] u"
BLOCKS = "float[N,5] x, float[N,2] u, float[N,3] v"


def assign(result, data, updates, first, last, step=1):
    """`data[:, first:last] = updates`, as PyTorch writes it."""
    return f"""
        @dims = Shape({data}) @n = Gather(@dims, 0) @size = Shape({updates})
        @rows = Range(0, @n, 1) @column = Unsqueeze(@rows, [1]) @r = Expand(@column, @size) @ru = Unsqueeze(@r, [-1])
        @columns = Range({first}, {last}, {step}) @c = Expand(@columns, @size) @cu = Unsqueeze(@c, [-1])
        @at = Concat<axis=-1>(@ru, @cu) {result} = ScatterND({data}, @at, {updates})
    """.replace("@", f"{result}_")


fires("constant rows", ROWS, "a = ScatterND(x, int64[3,1]{0,1,2}, u) y = Neg(a)", "Neg(u)")
fires("from the end", ROWS, "a = ScatterND(x, int64[3,1]{-3,-2,-1}, u) y = Neg(a)", "Neg(u)")
fires("a dynamic size", "float[N,5] x, float[N,5] u", f"{assign('a', 'x', 'u', 0, 5)} y = Neg(a)", "Neg(u)")
fires("blocks", BLOCKS, assign("a", "x", "v", 2, 5) + assign("y", "a", "u", 0, 2), "Concat<axis=1>(u, v)")
fires(
    "a row and the rest",
    "float[3,N] x, float[N] u, float[2,N] v",
    "a = ScatterND(x, [0], u) y = ScatterND(a, int64[2,1]{1,2}, v)",
    "Concat<axis=0>(Unsqueeze(u, [0]), v)",
)
fires(
    "a slice of a Range",
    "float[N,2] x, float[N,2] u, float[3,2] v",
    """c = Concat<axis=0>(v, x) s = Shape(c) n = Gather(s, 0) r = Range(0, n, 1)
    rest = Slice(r, [3], [9223372036854775807]) at = Unsqueeze(rest, [1]) a = ScatterND(c, at, u)
    y = ScatterND(a, int64[3,1]{0,1,2}, v)""",
    "Concat<axis=0>(v, u)",
)
declines("a part", BLOCKS, assign("y", "x", "v", 2, 5), because="not overwritten")
declines(
    "blocks that overlap", BLOCKS, assign("a", "x", "v", 1, 4) + assign("y", "a", "u", 0, 2), because="not overwritten"
)
declines("backwards", "float[N,5] x, float[N,5] u", assign("y", "x", "u", 4, -1, -1), because="range")
declines("a shuffle", ROWS, "y = ScatterND(x, int64[3,1]{0,2,1}, u)", because="range")
declines("a sum", ROWS, 'y = ScatterND<reduction="add">(x, int64[3,1]{0,1,2}, u)', because="combines")
declines(
    "transposed",
    "float[2,2] x, float[2,2] u",
    "y = ScatterND(x, int64[2,2,2]{0,0,1,0,0,1,1,1}, u)",
    because="in order",
)
declines(
    "the half-written tensor is read",
    BLOCKS,
    assign("y2", "x", "v", 2, 5) + assign("y", "y2", "u", 0, 2),
    because="not overwritten",
)
