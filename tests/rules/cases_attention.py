"""Attention, rotary embedding, and the forms that other tools look for.

`tests/test_attention.py` has whole layers under every mask.
"""

from functools import partial

from harness import Family

family = Family()
# onnxruntime's Attention refuses an empty batch, and a run without tokens.
fires, declines = (partial(add, opset=23, asks=True, nonempty_dims=True) for add in (family.fires, family.declines))

QKV = "float[B,2,S,4] q, float[B,2,T,4] k, float[B,2,T,3] v"
SCORES = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)"
REST = "p = Softmax(m) y = MatMul(p, v)"
PLAIN = f"{SCORES} m = Div(s, 2.0) {REST}"

fires("attention", "a scale on the scores", QKV, PLAIN, "Attention<scale=0.5>(q, k, v)")
fires(
    "attention",
    "a scale on both operands",
    QKV,
    f"t = Transpose<perm=[0,1,3,2]>(k) a = Mul(q, 0.5) b = Mul(t, 0.25) m = MatMul(a, b) {REST}",
    "Attention<scale=0.125>(q, k, v)",
)
fires(
    "attention",
    "a soft cap",
    QKV,
    f"{SCORES} a = Div(s, 8.0) b = Tanh(a) m = Mul(b, 4.0) {REST}",
    "Attention<scale=0.5,softcap=4>(q, k, v)",
)
fires("attention", "one head for all", QKV.replace("2,T", "1,T"), PLAIN, "Attention<scale=0.5>(q, k, v)")
fires(
    "attention",
    "no axis of heads",
    "float[B,S,4] q, float[B,4,T] k, float[B,T,3] v",
    f"m = MatMul(q, k) {REST}",
    "Attention<kv_num_heads=1,q_num_heads=1,scale=1>(q, Transpose<perm=[0,2,1]>(k), v)",
)
fires(
    "attention",
    "Softmax in float32",
    QKV.replace("float", "float16"),
    f"{SCORES} m = Cast<to=1>(s) w = Softmax(m) p = Cast<to=10>(w) y = MatMul(p, v)",
    "Attention<scale=1,softmax_precision=1>(q, k, v)",
)


def repeated(axis):
    target = "[1,1,2,1,1]" if axis == 2 else "[1,2,1,1,1]"
    return " ".join(
        f"{x}1 = Unsqueeze({x}0, [{axis}]) {x}2 = Expand({x}1, {target}) {x} = Reshape({x}2, [0,4,-1,4])" for x in "kv"
    )


GROUPED = "float[B,4,S,4] q, float[B,2,T,4] k0, float[B,2,T,4] v0"
fires("attention", "grouped heads", GROUPED, f"{repeated(2)} {PLAIN}", "Attention<scale=0.5>(q, k0, v0)")
fires(
    "attention",
    "heads that are repeated in turn stay repeated",
    GROUPED,
    f"{repeated(1)} {PLAIN}",
    "Unsqueeze Expand Reshape Unsqueeze Expand Reshape Attention",
)

CACHED = "float[B,2,S,4] q, float[B,2,S,4] k0, float[B,2,S,4] v0, float[B,2,P,4] a, float[B,2,P,4] b"
JOINED = "k = Concat<axis=2>(a, k0) v = Concat<axis=2>(b, v0) y2 = Identity(k) y3 = Identity(v)"
fires("attention", "a cache", CACHED, f"{JOINED} {PLAIN}", "Attention")
fires(
    "attention",
    "a mask that is cut to the present keys",
    f"{CACHED}, bool[S,12] x",
    f"""{JOINED} {SCORES} n = Shape<start=2, end=3>(k) c = Slice(x, [0], n, [1]) z = Where(c, 0.0, -1.0e9)
    m = Add(s, z) {REST}""",
    None,
)
fires(
    "attention",
    "a mask that is cut from a table",
    CACHED,
    f"""{JOINED} {SCORES} i = Shape<start=2, end=3>(a) j = Shape<start=2, end=3>(k) table = Greater(float[12,12], 0.0)
    c = Slice(table, i, j, [0]) x = Slice(c, [0], j, [1]) m = Where(x, s, -1.0e9) {REST}""",
    None,
)

FOLDED = "float[B,2,3,4] q0, float[B,2,5,4] k0, float[B,2,5,4] v0, float[B,2,1,5] z0, bool[B,1,3,5] x"
fires(
    "attention",
    "a bias on folded heads, then a mask",
    FOLDED,
    """q = Reshape(q0, [-1,3,4]) k = Reshape(k0, [-1,5,4]) v = Reshape(v0, [-1,5,4]) z = Reshape(z0, [-1,1,5])
    t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) a = Add(s, z) u = Reshape(a, [-1,2,3,5]) m = Where(x, u, -3.0e38)
    w = Softmax(m) p = Reshape(w, [-1,3,5]) r = MatMul(p, v) y = Reshape(r, [-1,2,3,4])""",
    "Where ReduceMax Mul Sub Attention",
)


def summed(scores, mixed="bhij,bhjd->bhid"):
    return f'm = Einsum<equation="{scores}">(q, k) p = Softmax(m) y = Einsum<equation="{mixed}">(p, v)'


SQUARE = "float[2,2,3,3] q, float[2,2,3,3] k, float[2,2,3,3] v"
fires("attention", "Einsums", QKV, summed("bhid, bhjd -> bhij"), "Attention<scale=1>(q, k, v)")
fires(
    "attention",
    "Einsums of transposed operands",
    SQUARE,
    summed("bhid,bhdj->bhij", "bhij,bhdj->bhid"),
    "Transpose Transpose Attention",
)
for equation in ("bhid,bhjd->bhji", "bhid,hbjd->bhij", "bhid,bhje->bhij", "bhdi,bhdj->bhij"):
    declines("attention", equation, SQUARE, summed(equation), because="not a product")
declines(
    "attention",
    "an Einsum that broadcasts its features",
    QKV.replace("4] k", "1] k"),
    summed("bhid,bhjd->bhij"),
    because="not a product",
)

declines("attention", "another axis", QKV, f"{SCORES} p = Softmax<axis=2>(s) y = MatMul(p, v)", because="last axis")
declines("attention", "a negative scale", QKV, f"{SCORES} m = Mul(s, -1.0) {REST}", because="not positive")
declines("attention", "weights as an output", QKV, f"{PLAIN} y2 = Neg(p)", because="weights are read elsewhere")
declines("attention", "scores as an output", QKV, f"{PLAIN} y2 = Neg(m)", because="scores are read elsewhere")
declines("attention", "no product", QKV, f"{SCORES} m = Relu(s) {REST}", because="not a product")
declines("attention", "keys for every batch", QKV.replace("B,2,T", "1,2,T"), PLAIN, because="batch may be broadcast")
declines("attention", "doubles", QKV.replace("float", "double"), f"{SCORES} m = Identity(s) {REST}", because="type")
declines(
    "attention",
    "a mask with more queries",
    f"{QKV.replace('S', '1')}, float[3,T] x",
    f"{SCORES} m = Add(s, x) {REST}",
    because="larger than its scores",
)
declines(
    "attention",
    "scores replaced by a small number",
    f"{QKV}, bool[S,T] x",
    f"{SCORES} m = Where(x, s, -5.0) {REST}",
    because="cannot stand for",
)
declines(
    "attention",
    "values with more heads than the queries",
    "float[B,1,S,4] q, float[B,1,T,4] k, float[B,1,T,3] w",
    f"v = Expand(w, [1,2,1,1]) {PLAIN}",
    because="queries may be broadcast",
)
declines(
    "attention",
    "weights with one more axis",
    QKV.replace("B", "2"),
    f"{SCORES} w = Softmax(s) p = Unsqueeze(w, [2]) y = MatMul(p, v)",
    because="queries may be broadcast",
)
BIASED = f"{SCORES} a = Add(s, x)"
declines("attention", "a mask scaled up", f"{QKV}, float[T] x", f"{BIASED} m = Mul(a, 2.0) {REST}", because="after its")
declines(
    "attention",
    "a cap after the mask",
    f"{QKV}, float[T] x",
    f"{BIASED} b = Tanh(a) m = Mul(b, 0.5) {REST}",
    because="capped after",
)
declines("attention", "a scalar mask", QKV, f"{SCORES} m = Add(s, 3.0) {REST}", because="one number")
declines(
    "attention",
    "a floor that float16 cannot hold",
    f"{QKV}, float[S,T] x".replace("float", "float16"),
    f"""{SCORES} a = Add(s, x) c = Cast<to=1>(a) m = Max(c, -3.0e38) w = Softmax(m) p = Cast<to=10>(w)
    y = MatMul(p, v)""",
    because="not a product",
)
declines("attention", "an early opset", QKV, PLAIN, opset=22, because="needs opset=23")

fires, declines = (partial(add, opset=23, asks=True) for add in (family.fires, family.declines))
X = "float[B,2,3,4] x, float[B,1,3,2] f"
TABLES = "d = Concat<axis=-1>(f, f) c = Cos(d) s = Sin(d)"
HALVES = "x1 = Slice(x, [0], [2], [3]) x2 = Slice(x, [2], [4], [3])"
TURNED = "n = Neg(x2) r = Concat<axis=-1>(n, x1) a = Mul(x, c) b = Mul(r, s) y = Add(a, b)"
FUSED = "Concat Cos Sin Squeeze Slice Squeeze Slice RotaryEmbedding"
MEMBERS = "a = Mul(x1, c) b = Mul(x2, s) l = Sub(a, b) g = Mul(x2, c) h = Mul(x1, s) u = Add(g, h)"
CS = "float[B,2,3,4] x, float[B,1,3,2] c, float[B,1,3,2] s"

fires("rotary-embedding", "halves", X, f"{TABLES} {HALVES} {TURNED}", FUSED)
fires("rotary-embedding", "a Split", X, f"{TABLES} x1, x2 = Split<axis=3, num_outputs=2>(x) {TURNED}", FUSED)
fires(
    "rotary-embedding",
    "each half by itself",
    CS,
    f"{HALVES} {MEMBERS} y = Concat<axis=3>(l, u)",
    "RotaryEmbedding(x, Squeeze(c, [1]), Squeeze(s, [1]))",
)
fires(
    "rotary-embedding",
    "interleaved",
    CS,
    f"""x1 = Slice(x, [0], [4], [3], [2]) x2 = Slice(x, [1], [4], [3], [2]) {MEMBERS}
    l1 = Unsqueeze(l, [4]) u1 = Unsqueeze(u, [4]) j = Concat<axis=4>(l1, u1) y = Reshape(j, [0,2,3,4])""",
    "RotaryEmbedding<interleaved=1>(x, Squeeze(c, [1]), Squeeze(s, [1]))",
)
fires(
    "rotary-embedding",
    "a part of each head",
    CS.replace("4] x", "6] w"),
    f"""x = Slice(w, [0], [4], [3]) z = Slice(w, [4], [6], [3]) {HALVES} {MEMBERS}
    j = Concat<axis=3>(l, u) y = Concat<axis=3>(j, z)""",
    "RotaryEmbedding<num_heads=2,rotary_embedding_dim=4>(w, Squeeze(c, [1]), Squeeze(s, [1]))",
)
fires(
    "rotary-embedding",
    "pairs on an axis of their own",
    "float[B,3,8] w, float[B,3,1,2] c, float[B,3,1,2] s",
    f"""x = Reshape(w, [0,3,2,2,2]) x1 = Gather<axis=4>(x, 0) x2 = Gather<axis=4>(x, 1) {MEMBERS}
    l1 = Unsqueeze(l, [4]) u1 = Unsqueeze(u, [4]) j = Concat<axis=4>(l1, u1) y = Reshape(j, [0,3,8])""",
    "RotaryEmbedding<interleaved=1,num_heads=2>(w, Squeeze(c, [2]), Squeeze(s, [2]))",
)
fires(
    "rotary-embedding",
    "one head from a convolution",
    "float[2,4,3] w, float[3,2] c, float[3,2] s",
    f"e = Unsqueeze(w, [1]) x = Transpose<perm=[0,1,3,2]>(e) {HALVES} {MEMBERS} y = Concat<axis=3>(l, u)",
    "Transpose Expand Expand RotaryEmbedding Unsqueeze",
)
declines(
    "rotary-embedding",
    "halves with angles of their own",
    X.replace("2] f", "4] d"),
    f"c = Cos(d) s = Sin(d) {HALVES} {TURNED}",
    because="different angles",
)
declines(
    "rotary-embedding",
    "a table whose halves differ",
    "float[1,2,3,4] x",
    f"c = Identity(float[1,1,3,4]) s = Identity(float[1,1,3,4]) {HALVES} {TURNED}",
    because="different angles",
)
declines(
    "rotary-embedding",
    "angles for each head",
    X.replace("1,3,2", "2,3,2"),
    f"{TABLES} {HALVES} {TURNED}",
    because="from head to head",
)
declines(
    "rotary-embedding",
    "the wrong half negated",
    X,
    f"{TABLES} {HALVES} {TURNED.replace('Neg(x2)', 'Neg(x1)').replace('(n, x1)', '(n, x2)')}",
    "Concat Cos Sin Split Neg Concat Mul Mul Add",
)

IMAGE = "float[2,4,3,W] x"


def grouped(groups, target="d"):
    ones, zeros = (",".join(number for _ in range(groups)) for number in ("1.0", "0.0"))
    return f"""g = Reshape(x, [0,{groups},-1]) n = InstanceNormalization<epsilon=0.1>(g, [{ones}], [{zeros}])
    d = Shape(x) r = Reshape(n, {target})"""


# What other tools find by its nodes stays as it is written.
declines = family.declines
TWICE = f"{grouped(2)} e = Relu(r) g2 = Reshape(e, [0,2,-1]) n2 = InstanceNormalization(g2, [1.0,2.0], [0.0,0.0])"
NORMS = f"{TWICE} d2 = Shape(e) y = Reshape(n2, d2)"
KEPT = "Reshape InstanceNormalization Shape Reshape Relu Reshape InstanceNormalization Shape Reshape"
for rule in ("shape-source", "reshape-target"):
    declines(rule, "a group norm", IMAGE, NORMS, KEPT, because="group norm", nonempty_dims=True)
declines(
    "merge-views",
    "a group norm",
    IMAGE,
    f"{grouped(2)} y = Reshape(r, [2,4,-1])",
    because="group norm",
    nonempty_dims=True,
)
declines(
    "merge-views",
    "an attention of one head",
    "float[B,3,4] x, float[B,1,4,3] k",
    "r = Reshape(x, [0,3,1,4]) q = Transpose<perm=[0,2,1,3]>(r) y = MatMul(q, k)",
    because="pnnx",
    nonempty_dims=True,
)
declines(
    "shape-source",
    "a layer and its quantizer",
    "float[N,2,W] x",
    "c = Conv(x, float[3,2,1]) q = QuantizeLinear(c, 0.5) y = DequantizeLinear(q, 0.5) y2 = Shape(y)",
    because="may be fused",
    nonempty_dims=True,
)
declines(
    "concat-of-split",
    "a Split that stays",
    "float[N,4] x",
    "a, b = Split<axis=1>(x) c = Relu(b) y = Concat<axis=1>(a, b, c)",
    because="would stay",
)

RESIDUAL = "a = Add(x, z) y = LayerNormalization(a, float[4])"
BOTH = "float[B,S,4] x, float[B,S,4] z"
family.fires("residual-sum", "for onnxruntime", BOTH, RESIDUAL, "Sum LayerNormalization", target="onnxruntime")
declines("residual-sum", "no target", BOTH, RESIDUAL, because="target turns that off")
declines("residual-sum", "a bias", "float[B,S,4] x, float[4] z", RESIDUAL, because="rank 3", target="onnxruntime")
