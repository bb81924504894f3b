"""A small language model as optimum exports one, under several styles of mask, and a loop that generates with it."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

import harness

WORDS, HEADS, SHARED, SIZE, LAYERS = 50, 4, 2, 8, 2
LOWEST = "-3.4028234663852886e38"

PADDING = "real = Cast<to=9>(attention_mask) kept = Unsqueeze(real, [1,2])"
CHOSEN = "infinite = Div(-1.0, 0.0) bias = Where(allowed, 0.0, infinite)"
# Each makes `bias` of `rows` and `columns`, the positions of the queries and the keys.
MASKS = {
    "chosen": f"{PADDING} causal = LessOrEqual(columns, rows) allowed = And(causal, kept) {CHOSEN}",
    "looked up": f"""real = Cast<to=9>(attention_mask) flat = Flatten<axis=2>(real) sequences = Range(0, batch, 1)
        each = Reshape(sequences, [-1,1,1,1]) starts = Mul(each, total) places = Add(starts, columns)
        found = Gather(flat, places) kept = Squeeze(found, [4]) causal = LessOrEqual(columns, rows)
        allowed = And(causal, kept) {CHOSEN}""",
    "two terms": f"""late = Greater(columns, rows) future = Where(late, {LOWEST}, 0.0) ones = Cast<to=1>(attention_mask)
        wide = Unsqueeze(ones, [1,2]) hidden = Sub(1.0, wide) padded = Mul(hidden, -10000.0)
        bias = Add(future, padded)""",
    "a triangle": f"""{PADDING} new1 = Unsqueeze(new, [0]) total1 = Unsqueeze(total, [0])
        sides = Concat<axis=0>(new1, total1)
        full = Expand({LOWEST}, sides) border = Add(past, 1) future = Trilu(full, border)
        bias = Where(kept, future, {LOWEST})""",
    "a window with its padding filled in": f"""late = Greater(columns, rows) first = Sub(rows, 3)
        early = LessOrEqual(columns, first) outside = Or(late, early) causal = Where(outside, {LOWEST}, 0.0)
        ones = Cast<to=1>(attention_mask) wide = Unsqueeze(ones, [1,2]) both = Add(causal, wide)
        padded = Equal(both, 0.0) bias = Where(padded, {LOWEST}, causal)""",
    "a window": f"""{PADDING} causal = LessOrEqual(columns, rows) first = Sub(rows, 3) near = Greater(columns, first)
        both = And(causal, near) allowed = And(both, kept) {CHOSEN}""",
}
# Each with part of the reason.
OTHER_MASKS = {
    "both ways": (f"{PADDING} any = GreaterOrEqual(rows, 0) allowed = And(any, kept) {CHOSEN}", "later tokens"),
    "a prefix": (
        f"""{PADDING} causal = LessOrEqual(columns, rows) prefix = Less(columns, 2) either = Or(causal, prefix)
        allowed = And(either, kept) {CHOSEN}""",
        "later tokens",
    ),
    "one ahead": (
        MASKS["chosen"].replace(
            "causal = LessOrEqual(columns, rows)", "r = Add(rows, 1) causal = LessOrEqual(columns, r)"
        ),
        "later tokens",
    ),
    "up to the last query": (
        MASKS["chosen"].replace(
            "causal = LessOrEqual(columns, rows)", "r = Gather(queries, -1) causal = LessOrEqual(columns, r)"
        ),
        "later tokens",
    ),
    "not itself": (MASKS["chosen"].replace("LessOrEqual", "Less"), "earlier tokens"),
    "the first sequence's padding": (MASKS["looked up"].replace("Mul(each, total)", "Mul(each, 0)"), "not proved"),
    "a slope": (
        MASKS["chosen"].replace("bias =", "flat =") + " d = Sub(columns, rows) f = Cast<to=1>(d) bias = Add(flat, f)",
        "earlier tokens",
    ),
}


def _layer(n):
    def heads(x, count):
        return f"""{x}0_{n} = MatMul(normal{n}, float[{HEADS * SIZE},{count * SIZE}])
        {x}1_{n} = Add({x}0_{n}, float[{count * SIZE}]) {x}2_{n} = Reshape({x}1_{n}, [0,0,{count},{SIZE}])
        {x}{n} = Transpose<perm=[0,2,1,3]>({x}2_{n})"""

    def rotated(x):
        return f"""{x}a{n}, {x}b{n} = Split<axis=3>({x}{n}) {x}c{n} = Neg({x}b{n})
        {x}d{n} = Concat<axis=3>({x}c{n}, {x}a{n})
        {x}e{n} = Mul({x}{n}, cos) {x}f{n} = Mul({x}d{n}, sin) {x}r{n} = Add({x}e{n}, {x}f{n})"""

    def cached(x, part):
        return f"""present_{n}_{part} = Concat<axis=2>(past_{n}_{part}, {x}) u{x} = Unsqueeze(present_{n}_{part}, [2])
        e{x} = Expand(u{x}, [1,1,{HEADS // SHARED},1,1]) all_{part}{n} = Reshape(e{x}, [0,{HEADS},-1,{SIZE}])"""

    return f"""normal{n} = LayerNormalization(h{n}, float[{HEADS * SIZE}]) {heads("q", HEADS)} {heads("k", SHARED)}
    {heads("v", SHARED)} {rotated("q")} {rotated("k")} {cached(f"kr{n}", "key")} {cached(f"v{n}", "value")}
    kt{n} = Transpose<perm=[0,1,3,2]>(all_key{n}) product{n} = MatMul(qr{n}, kt{n}) scores{n} = Mul(product{n}, 0.25)
    masked{n} = Add(scores{n}, bias) soft{n} = Softmax(masked{n}) nan{n} = IsNaN(soft{n})
    weights{n} = Where(nan{n}, 0.0, soft{n}) mixed{n} = MatMul(weights{n}, all_value{n})
    back{n} = Transpose<perm=[0,2,1,3]>(mixed{n}) merged{n} = Reshape(back{n}, [0,0,{HEADS * SIZE}])
    out{n} = MatMul(merged{n}, float[{HEADS * SIZE},{HEADS * SIZE}]) h{n + 1} = Add(h{n}, out{n})"""


def decoder(mask=MASKS["chosen"]):
    caches = [(n, part) for n in range(LAYERS) for part in ("key", "value")]
    pasts = ", ".join(f"float[batch,{SHARED},past,{SIZE}] past_{n}_{part}" for n, part in caches)
    model = harness.parse(
        f"int64[batch,new] input_ids, int64[batch,total] attention_mask, int64[batch,new] position_ids, {pasts}",
        f"""h0 = Gather(float[{WORDS},{HEADS * SIZE}], input_ids) sizes = Shape(input_ids) batch = Gather(sizes, 0)
        new = Gather(sizes, 1) cache = Shape(past_0_key) past = Gather(cache, 2) total = Add(past, new)
        queries = Range(past, total, 1) rows = Reshape(queries, [1,1,-1,1]) keys = Range(0, total, 1)
        columns = Reshape(keys, [1,1,1,-1]) {mask} places_ = Cast<to=1>(position_ids) deep = Unsqueeze(places_, [1,3])
        half = Mul(deep, float[{SIZE // 2}]) angles = Concat<axis=3>(half, half) cos = Cos(angles) sin = Sin(angles)
        {" ".join(map(_layer, range(LAYERS)))} logits = MatMul(h{LAYERS}, float[{HEADS * SIZE},{WORDS}])""",
    )
    graph, rng = model.graph, np.random.default_rng(0)
    for weight in (it for it in graph.initializer if len(it.dims) == 2):
        weight.CopyFrom(numpy_helper.from_array(rng.normal(0, 0.3, weight.dims).astype(np.float32), weight.name))
    graph.output.append(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", "new", WORDS]))
    for n, part in caches:
        shape = ["batch", SHARED, "total", SIZE]
        graph.output.append(helper.make_tensor_value_info(f"present_{n}_{part}", onnx.TensorProto.FLOAT, shape))
    names = {f"past_{n}_{part}": f"past_key_values.{n}.{part}" for n, part in caches}
    names |= {f"present_{n}_{part}": f"present.{n}.{part}" for n, part in caches}
    for value in (*graph.input, *graph.output):
        value.name = names.get(value.name, value.name)
    for listed in (it for node in graph.node for it in (node.input, node.output)):
        listed[:] = [names.get(name, name) for name in listed]
    return model


def generate(model, prompts, *, side="left", room=0, steps=4):
    """The logits of each step for each prompt. With `room`, the caches are buffers of that length."""
    session, length = harness.session(model), max(map(len, prompts))
    pad = {"left": lambda it: (length - len(it), 0), "right": lambda it: (0, length - len(it))}[side]
    tokens, mask = (np.array([np.pad(f(it), pad(it)) for it in prompts]) for f in (np.array, np.ones_like))
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[3].type.tensor_type.elem_type)
    empty = np.full((len(prompts), SHARED, room, SIZE), 100, dtype)
    caches, found = {value.name: empty for value in model.graph.input[3:]}, []
    for _ in range(steps):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]
        logits, *presents = session.run(
            None, dict(caches, input_ids=tokens, attention_mask=mask, position_ids=positions)
        )
        found.append(logits[:, -1])
        caches, tokens = dict(zip(caches, presents, strict=True)), logits[:, -1:].argmax(-1)
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    return np.stack(found, 1)


def write_export(folder):
    folder.mkdir()
    onnx.save(decoder(MASKS["a window"]), folder / "model.onnx")
    files = {
        "config": {"n_positions": 64, "vocab_size": 7, "eos_token_id": [49, 48]},
        "tokenizer": {},
        "tokenizer_config": {},
    }
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder
