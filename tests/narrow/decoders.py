"""Small language models with the outliers of trained ones, in the forms that exporters and targets give them."""

import numpy as np

from .support import model, weight

WIDTH, VOCABULARY = 64, 2048

NORMS = {
    "RMSNormalization": "{y} = RMSNormalization({x}, {y}_gain)",
    "LayerNormalization": "{y} = LayerNormalization({x}, {y}_gain, {y}_bias)",
    "SimplifiedLayerNormalization": "{y} = SimplifiedLayerNormalization({x}, {y}_gain)",
    "a written-out RMS norm": (
        "{y}_s = Pow({x}, 2.0) {y}_m = ReduceMean({y}_s, [-1]) {y}_e = Add({y}_m, 0.00001) {y}_r = Sqrt({y}_e)"
        " {y}_i = Div(1.0, {y}_r) {y}_u = Mul({x}, {y}_i) {y} = Mul({y}_gain, {y}_u)"
    ),
    "a written-out layer norm": (
        "{y}_a = ReduceMean({x}, [-1]) {y}_c = Sub({x}, {y}_a) {y}_s = Mul({y}_c, {y}_c)"
        " {y}_m = ReduceMean({y}_s, [-1]) {y}_e = Add({y}_m, 0.00001) {y}_r = Sqrt({y}_e) {y}_u = Div({y}_c, {y}_r)"
        " {y}_g = Mul({y}_u, {y}_gain) {y} = Add({y}_g, {y}_bias)"
    ),
}
_APART = "q# = MatMul(a#, wq#) k# = MatMul(a#, wk#) v# = MatMul(a#, wv#)"
_PACKED = "p# = MatMul(a#, wp#)"
_FUSED = "m# = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(q#, k#, v#)"
_WRITTEN = "t# = Transpose<perm=[0,2,1]>(k#) s# = MatMul(q#, t#) e# = Softmax(s#) m# = MatMul(e#, v#)"
ATTENTIONS = {
    "apart": f"{_APART} {_FUSED}",
    "written out": f"{_APART} {_WRITTEN}",
    "packed": f"{_PACKED} q#, k#, v# = Split<axis=-1, num_outputs=3>(p#) {_FUSED}",
    "grouped": (
        f"{_PACKED} m#, k#, v# = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>"
        '(p#, "", "", "", "", last, total)'
    ),
}
_REST = "o# = MatMul(m#, wo#) r# = Add(x#, o#)"
_FEED_FORWARD = "g# = MatMul(b#, wg#) u# = MatMul(b#, wu#) f# = Tanh(g#) h# = Mul(f#, u#) d# = MatMul(h#, wd#)"
_COLUMNS = {"wq": 1, "wk": 1, "wv": 1, "wp": 3, "wo": 1, "wg": 2, "wu": 2}


def decoder(norm="RMSNormalization", attention="apart", *, is_tied=True, outputs="", blocks=2, lookup=None):
    """`outputs` are further nodes, which may read the stream `x0`, `x1` and so on, and its last norm `n`."""
    rng, weights = np.random.default_rng(0), {}
    nodes = [lookup or "x0 = Gather(table, input_ids)"]

    def normed(x, y):
        weights[f"{y}_gain"] = np.where(np.arange(WIDTH) % 16, rng.uniform(0.3, 1, WIDTH), 3).astype(np.float32)
        weights[f"{y}_bias"] = weight(WIDTH, seed=len(weights))
        return NORMS[norm].format(x=x, y=y)

    for at in range(blocks):
        steps = [normed(f"x{at}", f"a{at}"), ATTENTIONS[attention], _REST, normed(f"r{at}", f"b{at}"), _FEED_FORWARD]
        nodes.append(" ".join([*steps, f"x{at + 1} = Add(r#, d#)"]).replace("#", str(at)))
        for name, columns in _COLUMNS.items():
            weights[f"{name}{at}"] = weight(WIDTH, columns * WIDTH, seed=len(weights)) / 4
        weights[f"wd{at}"] = weight(2 * WIDTH, WIDTH, seed=len(weights)) / 4
    head = "head = Transpose(table) " if is_tied else ""
    nodes += [normed(f"x{blocks}", "n"), f"{head}y = MatMul(n, head)", outputs]
    weights["table"] = weight(VOCABULARY, WIDTH) + 2 * weight(VOCABULARY, 2, seed=1) @ weight(2, WIDTH) + weight(WIDTH)
    if not is_tied:
        weights["head"] = weight(WIDTH, VOCABULARY, seed=2) + weight(WIDTH, 1)
    text = " ".join(nodes)
    inputs = "int64[b,s] input_ids" + (", int32[b] last, int32 total" if attention == "grouped" else "")
    return model(inputs, text, opset=23, **{name: it for name, it in weights.items() if name in text})


def tokens(attention="apart", length=96):
    ids = np.random.default_rng(5).integers(0, VOCABULARY, (1, length))
    lengths = {"last": np.array([length - 1], np.int32), "total": np.array(length, np.int32)}
    return {"input_ids": ids} | (lengths if attention == "grouped" else {})
