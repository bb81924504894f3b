"""Attention, rotary embedding and group norms as exporters write them, and now and then with one thing amiss."""

import math

import numpy as np

from .. import ops
from ..dims import is_fixed
from ..dtypes import BOOL, F16, F32
from ..ops import apply, commuted
from .registry import motif

BY_TOKEN = (0, 2, 1, 3)


def _amiss(b):
    return b.chance(0.04)


def _heads(b, dtype, batch, tokens, heads, size):
    """A new input as `[batch, heads, tokens, size]`."""
    if b.chance(0.2):
        return b.input(dtype, (batch, heads, tokens, size))
    if b.chance(0.25):
        order, sizes = b.shuffled(range(4)), (batch, heads, tokens, size)
        return ops.transpose(b, b.input(dtype, [sizes[axis] for axis in order]), [order.index(at) for at in range(4)])
    x = b.input(dtype, (batch, tokens, heads * size))
    x = ops.reshape(b, x, [0, 0, heads, b.choice([size, -1])], (batch, tokens, heads, size))
    return ops.transpose(b, x, BY_TOKEN)


def _cut(b, x, start, end, step=None):
    return ops.slice_(b, x, [x.rank - 1], [start], [end], step and [step])


def _members(b, x, is_interleaved):
    half = x.shape[-1] // 2
    if not is_interleaved:
        return ops.split(b, x, 3, [half, half]) if b.chance(0.3) else (_cut(b, x, 0, half), _cut(b, x, half, ops.END))
    if b.chance(0.5):
        return _cut(b, x, 0, ops.END, 2), _cut(b, x, 1, ops.END, 2)
    pairs = ops.reshape(b, x, [0, 0, 0, half, 2], (*x.shape[:3], half, 2))
    return [ops.gather(b, pairs, b.ints(index), 4) for index in (0, 1)]


def _joined(b, first, second, is_interleaved):
    last = first.rank - 1
    if is_interleaved == _amiss(b):
        return ops.concat(b, [first, second], last)
    stacked = ops.concat(b, [ops.unsqueeze(b, member, [last + 1]) for member in (first, second)], last + 1)
    return ops.reshape(b, stacked, [0] * last + [-1], (*first.shape[:last], 2 * first.shape[last]))


def _rotation(b, dtype, batch, tokens, size):
    """A function that rotates `[batch, heads, tokens, size]`, always by the same tables."""
    turned = b.choice([size, size, 2])
    is_interleaved, is_doubled = b.chance(0.3), b.chance(0.6)
    angles = b.weights(dtype, (b.choice([batch, 1]), tokens, turned // 2))
    if is_doubled:
        angles = _joined(b, angles, b.input(dtype, angles.shape) if _amiss(b) else angles, is_interleaved)
    cos, sin = (ops.unsqueeze(b, b.op(op, [angles]), [1]) for op in ("Cos", "Sin"))

    def rotate(whole):
        x = whole if turned == size else _cut(b, whole, 0, turned)
        first, second = _members(b, x, is_interleaved)[:: -1 if _amiss(b) else 1]
        if is_doubled:
            crossed = _joined(b, b.op("Neg", [second]), first, is_interleaved)
            x = commuted(b, "Add", commuted(b, "Mul", x, cos), commuted(b, "Mul", crossed, sin))
        else:
            lower = apply(b, "Sub", commuted(b, "Mul", first, cos), commuted(b, "Mul", second, sin))
            upper = commuted(
                b, "Add", commuted(b, "Mul", second, cos), commuted(b, "Mul", first, cos if _amiss(b) else sin)
            )
            x = _joined(b, lower, upper, is_interleaved)
        return x if turned == size else ops.concat(b, [x, _cut(b, whole, turned, ops.END)], 3)

    return rotate


def _repeated(b, x, copies):
    batch, heads, tokens, size = x.shape
    if copies == 1 or (heads == 1 and b.chance(0.3)):
        return x
    axis = 1 if b.chance(0.1) else 2
    x, target = ops.unsqueeze(b, x, [axis]), [copies if at == axis else 1 for at in range(5)]
    x = b.choice([ops.expand, ops.tile])(b, x, target)
    return ops.reshape(b, x, [0, heads * copies, -1, size], (batch, heads * copies, tokens, size))


def _masked(b, scores):
    """Random masks on few keys hide whole rows often."""
    shape = [dim if b.chance(0.7) else 1 for dim in scores.shape][b.choice([0, 0, 1, 2]) :]
    if b.chance(0.2):
        return commuted(b, "Add", scores, b.weights(scores.dtype, shape))
    fill = b.constant(
        b.choice([-np.inf, np.finfo(scores.dtype).min, -1e9 if scores.dtype == F32 else -1e4, -2]), scores.dtype
    )
    allowed = b.input(BOOL, shape)
    if b.chance(0.3):
        return apply(b, "Where", allowed, *b.shuffled([scores, fill]))
    return commuted(b, "Add", scores, apply(b, "Where", allowed, 0, fill))


def _weights(b, scores):
    if b.chance(0.15):
        scores = apply(b, "Mul", b.op("Tanh", [apply(b, "Div", scores, 2)]), 3)
    for _ in range(b.choice([0, 1, 1, 1, 1, 2] if scores.dtype == F32 else [0, 1, 1])):
        scores = _masked(b, scores)
    scores = apply(b, "Div", scores, 2) if b.chance(0.1) else scores
    axis = scores.rank - (2 if _amiss(b) else 1)
    weights = b.op("Softmax", [scores], axis=ops.spelled(b, axis, scores.rank))
    if b.chance(0.5):
        weights = apply(b, "Where", b.op("IsNaN", [weights], weights.shape, BOOL), int(_amiss(b)), weights)
    return weights


def _folded(b, x):
    return ops.reshape(b, x, [-1, *x.shape[2:]], (x.shape[0] * x.shape[1], *x.shape[2:]))


@motif(6)
def attention(b):
    b.require(b.opset >= 23 and not b.closed)
    dtype, batch, tokens = b.choice([F32, F32, F32, F16]), b.dim(), b.dim()
    shared, copies, size = b.randint(1, 2), b.randint(1, 2), b.choice([2, 4])
    is_crossed = b.chance(0.2)
    new = b.dim() if is_crossed else tokens
    # onnxruntime's Attention takes an empty cache, but no empty batch and no run without tokens.
    b.require_elements(batch, tokens, new)
    # The result that matters here is for finite inputs, of which a mask alone makes NaN.
    ops.require_finite(b)
    earlier = len(b.computed)
    q = _heads(b, dtype, batch, tokens, shared * copies, size)
    k, v = (_heads(b, dtype, batch, new, shared, own) for own in (size, b.choice([size, 3])))
    if not is_crossed and b.chance(0.6):
        q, k = map(_rotation(b, dtype, batch, tokens, size), (q, k))
    present = []
    if b.chance(0.5):
        past = b.dim()
        k, v = present = [ops.concat(b, [b.input(dtype, (batch, shared, past, x.shape[3])), x], 2) for x in (k, v)]
    k, v = _repeated(b, k, copies), _repeated(b, v, copies)
    is_folded = is_fixed(tokens, k.shape[2]) and q.shape[1] == k.shape[1] == v.shape[1] and b.chance(0.3)
    by_head = (*q.shape[:3], k.shape[2])
    if is_folded:
        q, k, v = (_folded(b, x) for x in (q, k, v))
    k = ops.transpose(b, k, [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    q, k = (apply(b, "Mul", x, -0.5 if _amiss(b) else 0.5) if b.chance(0.4) else x for x in (q, k))
    scores = ops.matmul(b, q, k)
    scores = apply(b, "Div", scores, 4) if b.chance(0.6) else scores
    if is_folded and b.chance(0.5):
        scores = _masked(b, scores) if dtype == F32 and b.chance(0.3) else scores
        weights = _folded(b, _weights(b, ops.reshape(b, scores, [-1, *by_head[1:]], by_head)))
    else:
        weights = _weights(b, scores)
    result = ops.matmul(b, weights, v)
    # Inner values hold infinities, and what reads one is a near miss that would come too often.
    b.withdraw(*(value for value in b.computed[earlier:] if value not in (result, *present)))
    b.draft.reads[:] = [value for value in b.draft.reads if value not in present]
    if is_folded or b.chance(0.2):
        return result
    result = ops.transpose(b, result, BY_TOKEN)
    return ops.reshape(b, result, [0, 0, -1], (batch, tokens, result.shape[2] * result.shape[3]))


@motif(2)
def group_norm(b):
    b.require(b.opset >= 21 or b.chance(0.1))
    groups, each = b.randint(1, 3), b.randint(1, 2)
    x = b.input(F32, (b.dim(), groups * each, 3, *[b.dim()][: b.randint(0, 1)]))
    b.require_elements(x.size)
    within = math.prod(x.shape[1:])
    groups = 3 if _amiss(b) else groups
    grouped = ops.reshape(b, x, [0, groups, -1], (x.shape[0], groups, within // groups))
    plain = [b.constant([value] * groups, F32) if b.chance(0.8) else b.weights(F32, [groups]) for value in (1, 0)]
    normalised = b.op("InstanceNormalization", [grouped, *plain], epsilon=0.1)
    shape = b.op("Shape", [x], (x.rank,), np.dtype("int64"))
    shape.contents = x.shape
    result = ops.reshape(b, normalised, shape, x.shape)
    for op in b.choice([["Mul", "Add"], ["Mul", "Add"], ["Add", "Mul"], ["Mul"], []]):
        by_channel = (x.shape[1], *[1] * (x.rank - 2))
        result = commuted(b, op, result, b.weights(F32, x.shape[2:] if _amiss(b) else by_channel))
    return result
