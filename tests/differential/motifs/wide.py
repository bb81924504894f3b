"""Layers and tables that are large enough to be quantized. Only the lossy modes draw them."""

import numpy as np

from ..dims import is_fixed
from ..dtypes import F16, F32, I64

WIDTHS = [16, 20, 32, 48, 77, 96]


def _weight(b, dtype, shape):
    """Not through `b.constant`, which keeps tensors small."""
    b.require(not b.in_function and not (b.depth and b.draft.ir_version == 3))
    value = b.value(dtype, shape)
    array = np.random.default_rng(b.randint(0, 2**30)).standard_normal(shape) / 4
    b.initializers.append(b.tensor(array.astype(dtype), value.name))
    return value


def _inner(b, op, inputs, dtype, shape, **attributes):
    """A node whose result no other motif reads."""
    output = b.value(dtype, shape)
    output.inherit_error(op, inputs)
    b.append(op, inputs, [output], attributes)
    b.withdraw(output)
    return output


def _product(b, x, weight, is_transposed):
    shape = (*x.shape[:-1], weight.shape[not is_transposed])
    if x.rank == 2 and b.chance(0.6):
        bias = _weight(b, x.dtype, b.choice([shape[-1:], (1, 1)]))
        return _inner(
            b, "Gemm", [x, weight, bias], x.dtype, shape, transB=int(is_transposed), alpha=b.choice([1.0, 0.5])
        )
    if is_transposed:
        weight = _inner(b, "Transpose", [weight], x.dtype, weight.shape[::-1])
    return _inner(b, "MatMul", [x, weight], x.dtype, shape)


def wide_layers(b):
    x = b.pick([F32, F16], [1, 2, 3], where=lambda x: is_fixed(x.shape[-1]))
    b.require_elements(x.size)
    rows, columns = b.choice(WIDTHS), b.choice(WIDTHS)
    hidden = _product(b, x, _weight(b, x.dtype, (x.shape[-1], rows)), False)
    weight = _weight(b, x.dtype, (rows, columns))
    if b.chance(0.4):
        ids = _inner(b, "ArgMax", [hidden], I64, x.shape[:-1], axis=x.rank - 1, keepdims=0)
        hidden = _inner(b, "Gather", [weight, ids], x.dtype, (*ids.shape, columns))
    else:
        hidden = _product(b, _inner(b, "Tanh", [hidden], x.dtype, hidden.shape), weight, False)
    if b.chance(0.4):
        hidden = _product(b, hidden, weight, True)
    return b.op("MatMul", [hidden, _weight(b, x.dtype, (hidden.shape[-1], x.shape[-1]))], x.shape)


WIDE_MOTIFS = [wide_layers] * 40
