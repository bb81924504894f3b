"""Views on both sides of a Concat, a Transpose or a matrix product."""

from harness import Family

family = Family()
fires, declines = family.fires, family.declines


def stack(axis, view):
    return f"a = Unsqueeze(x, [{axis}]) b = Unsqueeze(z, [{axis}]) c = Concat<axis={axis}>(a, b) y = {view}"


PAIR, COLUMNS = "float[N,3] x, float[N,3] z", "float[N,1] x, float[N,1] z"
fires("views-around-concat", "a stack and its Flatten", PAIR, stack(1, "Flatten(c)"), "Concat<axis=1>(x, z)")
fires("views-around-concat", "columns", COLUMNS, stack(2, "Flatten(c)"), "Concat<axis=1>(x, z)")
fires("views-around-concat", "rows", PAIR, stack(0, "Flatten<axis=2>(c)"), "Concat<axis=0>(x, z)")
declines("views-around-concat", "interleaved", PAIR, stack(2, "Flatten(c)"), because="interleave")
declines("views-around-concat", "the stack is read", PAIR, stack(1, "Flatten(c) y2 = Neg(c)"), because="read elsewhere")


def moved(split, perm, joined, source="x", result="y"):
    return f"a = Reshape({source}, {split}) t = Transpose<perm={perm}>(a) {result} = Reshape(t, {joined})"


IMAGE = "float[N,6,2,5] x"
fires(
    "view-beside-transpose",
    "the head of a detector",
    IMAGE,
    moved([0, 2, 3, 2, 5], [0, 3, 4, 1, 2], [0, 20, 3]),
    "Reshape(Transpose<perm=[0,2,3,1]>(x), [0,20,3])",
)
fires(
    "view-beside-transpose",
    "the result has the runs",
    "float[N,24] x",
    moved([0, 6, 4], [0, 2, 1], [0, 4, 2, 3]),
    "Transpose<perm=[0,3,1,2]>(Reshape(x, [0,2,3,4]))",
)
fires(
    "view-beside-transpose",
    "a batch of one stays in front",
    "float[1,6,2,5] x",
    moved([6, 10], [1, 0], [20, 3]),
    "Reshape(Transpose<perm=[0,2,3,1]>(x), [20,3])",
)
declines(
    "view-beside-transpose",
    "a channel shuffle",
    IMAGE,
    moved([0, 2, 3, 10], [0, 2, 1, 3], [0, 6, 2, 5]),
    because="parts axes",
)
declines(
    "view-beside-transpose",
    "before a group norm",
    IMAGE,
    moved([0, 6, 10], [0, 2, 1], [0, 2, 30], result="g")
    + " n = InstanceNormalization(g, float[2], float[2]) y = Reshape(n, [0,10,6])",
    because="group norm",
)

TOKENS = "float[N,3,4] x"
ROWS = "r = Reshape(x, [-1,4])"
BACK = "y = Reshape(p, [-1,3,5])"
for title, product, expected in [
    ("a Gemm", "Gemm(r, float[4,5], float[5])", "MatMul Add"),
    ("a transposed weight", "Gemm<transB=1>(r, float[5,4])", "MatMul(x, float[4,5])"),
    ("a MatMul", "MatMul(r, float[4,5])", "MatMul(x, float[4,5])"),
]:
    fires("views-around-product", title, TOKENS, f"{ROWS} p = {product} {BACK}", expected)
fires(
    "views-around-product",
    "two products share the rows",
    TOKENS,
    f"{ROWS} p = Gemm(r, float[4,5], float[5]) {BACK} q = MatMul(r, float[4,2]) y2 = Reshape(q, [-1,3,2])",
    "MatMul Add MatMul",
)
for title, nodes, because in [
    ("a factor", f"p = Gemm<alpha=2.0>(r, float[4,5]) {BACK}", "no factors"),
    ("other leading axes", "p = MatMul(r, float[4,5]) y = Reshape(p, [3,-1,5])", "leading axes"),
    ("the rows are read", f"p = Gemm(r, float[4,5], float[5]) {BACK} y2 = Neg(r)", "read elsewhere"),
]:
    declines("views-around-product", title, TOKENS, f"{ROWS} {nodes}", because=because)
declines(
    "views-around-product",
    "a bias for each row",
    "float[2,3,4] x",
    f"{ROWS} p = Gemm(r, float[4,5], float[6,1]) {BACK}",
    because="row to row",
)
