"""Sequences and optionals whose elements are known."""

from onnx import helper

from .. import measures, ops, steps
from ..dims import is_fixed, replaced
from ..dtypes import BOOL, CODE, I32, I64
from .registry import motif


def _wrapped(b, container, op, inputs, like, **attributes):
    result = b.value(like.dtype, (), container)
    b.node(op, inputs, [result], **attributes)
    return result


def _position(b, index, length):
    index = index - length if index < length and b.chance(0.4) else index
    return b.input(I64, (), (index,)) if b.chance(0.1) else b.constant(index, b.choice([I64, I64, I32]))


def _start(b, x, axis):
    """A sequence, and the shapes of its elements."""
    dim = x.shape[axis]
    if b.chance(0.15):
        return _wrapped(b, "seq", "SequenceEmpty", [], x, dtype=CODE[x.dtype]), []
    if not is_fixed(dim) or b.chance(0.6):
        items = [x, *(b.like(x.dtype, replaced(x.shape, axis, b.choice([dim, 2]))) for _ in range(b.randint(0, 2)))]
        return _wrapped(b, "seq", "SequenceConstruct", items, x), [item.shape for item in items]
    split, lengths = b.choice([(None, [1] * dim), (2, [2] * (dim // 2) + [1] * (dim % 2)), ([1, dim - 1],) * 2])
    keepdims = b.sometimes(0) if split is None else None
    axis_attribute = ops.spelled(b, axis, x.rank)
    sequence = _wrapped(b, "seq", "SplitToSequence", [x, b.ints(split)], x, axis=axis_attribute, keepdims=keepdims)
    return sequence, [replaced(x.shape, axis, *[length] * (keepdims != 0)) for length in lengths]


@motif(5)
def sequence(b):
    x = b.pick(ranks=range(1, 4))
    axis = steps.any_axis(b, x)
    items, shapes = _start(b, x, axis)
    for _ in range(b.randint(not shapes, 2)):
        if len(shapes) > 1 and b.chance(0.4):
            index = b.sometimes(b.rng.randrange(len(shapes)), 0.7)
            position = None if index is None else _position(b, index, len(shapes))
            items = _wrapped(b, "seq", "SequenceErase", [items, position], x)
            shapes.pop(-1 if index is None else index)
        else:
            item = b.like(x.dtype, shapes[0] if shapes else x.shape)
            index = b.sometimes(b.randint(0, len(shapes)))
            position = None if index is None else _position(b, index, len(shapes))
            items = _wrapped(b, "seq", "SequenceInsert", [items, item, position], x)
            shapes.insert(len(shapes) if index is None else index, item.shape)

    first = shapes[0]
    match b.randint(0, 4):
        case 0:
            return b.op("SequenceLength", [items], (), I64)
        case 1 if len(set(shapes)) == 1:
            shape = (*first[:axis], len(shapes), *first[axis:])
            return b.op("ConcatFromSequence", [items], shape, axis=ops.spelled(b, axis, len(shape)), new_axis=1)
        case 2 if len(first) == x.rank:
            shape = replaced(first, axis, sum(shape[axis] for shape in shapes))
            return b.op("ConcatFromSequence", [items], shape, axis=ops.spelled(b, axis, x.rank))
    index = b.rng.randrange(len(shapes))
    return b.op("SequenceAt", [items, _position(b, index, len(shapes))], shapes[index])


@motif(2)
def sequence_of_dynamic_parts(b):
    x = b.pick(ranks=range(1, 4))
    axis = steps.any_axis(b, x)
    parts = b.shuffled([x, *(b.like(x.dtype, replaced(x.shape, axis, b.dim())) for _ in range(b.randint(1, 2)))])
    whole = steps.walk(b, ops.concat(b, parts, axis), [steps.unary], b.randint(0, 1))
    b.require_elements(whole.size)
    lengths = measures.vector(b, [part.shape[axis] for part in parts])
    items = _wrapped(b, "seq", "SplitToSequence", [whole, lengths], whole, axis=ops.spelled(b, axis, x.rank))
    for index in b.some(range(len(parts))):
        element = b.op("SequenceAt", [items, _position(b, index, len(parts))], parts[index].shape)
    return element


@motif(2)
def optional(b):
    x = b.pick()
    if b.chance(0.2):
        empty = _wrapped(b, "optional", "Optional", [], x, type=helper.make_tensor_type_proto(CODE[x.dtype], None))
        return b.op("OptionalHasElement", [empty], (), BOOL)
    wrapped = x if b.opset >= 18 and b.chance(0.3) else _wrapped(b, "optional", "Optional", [x], x)
    if b.chance(0.4):
        return b.op("OptionalHasElement", [wrapped], (), BOOL)
    return b.op("OptionalGetElement", [wrapped], x.shape)
