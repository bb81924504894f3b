"""Writes one scope of a random model, node by node, and keeps the pool of values that later nodes may read."""

import itertools
import math
import random

import numpy as np
from onnx import NodeProto, TensorProto, helper

from . import dtypes
from .dims import FEEDS, TYPICAL, Varying, at_least, concrete, is_fixed, sizes
from .dtypes import ALL, BOOL, CODE, F16, F32, F64, FLOATS, I32, I64, MAX_ELEMENTS, PREFIX, U8
from .values import Unfit, Value

# The newest that onnxruntime runs is found out at run time; opsets where much changed come up more often.
POPULAR_OPSETS = (9, 11, 12, 13, 13, 14, 17, 17, 18, 20, 21, 23, 23)
MAX_RANK = 6


class Draft:
    """What all the scopes of one model share."""

    def __init__(self, seed, newest_opset, motifs):
        self.motifs = motifs
        self.rng = rng = random.Random(seed)
        self.opset = min(newest_opset, rng.choice([rng.randint(7, newest_opset), rng.choice(POPULAR_OPSETS)]))
        self.ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", self.opset)])
        if rng.random() < 0.6:
            self.ir_version = max(self.ir_version, rng.choice([8, 10]))
        self.float = rng.choices(FLOATS, [8, 1, 1])[0]
        self.dynamic_dims = [self.new_dynamic_dim() for _ in range(rng.choice([0, 1, 2, 2, 3, 3]))]
        self.inputs = []
        self.defaults = []  # initializers that are inputs too
        self.functions = []
        self.reads = []
        self.discards = []  # (feed, reason)
        self.surprises = set()  # the feeds in which values may have other shapes than the generator thinks
        self.input_numbers = itertools.count()

    def new_dynamic_dim(self):
        rng = self.rng
        return Varying((rng.randint(2, 4), rng.randint(1, 5), rng.choice([1, 1, 2]), rng.choice([0, 0, 0, 1, 3])))


class Builder:
    def __init__(self, draft, outer=None, *, function=False):
        self.draft, self.rng, self.opset = draft, draft.rng, draft.opset
        self.choice, self.randint = draft.rng.choice, draft.rng.randint
        nested = outer and not function
        self.depth = outer.depth + 1 if outer else 0
        self.in_function = function or bool(outer and outer.in_function)
        self.closed = function or bool(outer and outer.closed)  # no graph input can be read
        self.pool = list(outer.pool) if nested else []
        self.constants = list(outer.constants) if nested else []  # (value, array)
        self.nodes, self.initializers, self.computed = [], [], []
        # Sibling scopes use the same names, and a function those of the main graph: inlining must rename.
        self._suffix = f"_{self.depth}" if nested else ""
        self._numbers = itertools.count()

    def attempt(self, motif, *arguments):
        """Runs a motif, or takes back all that it wrote and returns None if it turns out unfit."""
        draft = self.draft
        lists = [self.nodes, self.initializers, self.computed, self.pool, self.constants]
        lists += [draft.inputs, draft.defaults, draft.functions, draft.reads, draft.discards]
        lengths = list(map(len, lists))
        try:
            return motif(self, *arguments)
        except Unfit:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return None

    def require(self, condition, reason="the graph needs other sizes"):
        """Gives up the feeds in which the condition is false, or the motif if the typical feed is one of them."""
        if condition is True:
            return
        holds = sizes(condition)
        if not holds[TYPICAL]:
            raise Unfit
        self.draft.discards += [(feed, reason) for feed in FEEDS if not holds[feed]]

    def require_elements(self, *dims):
        for dim in dims:
            self.require(at_least(dim, 1), "onnxruntime is unreliable on this empty tensor")

    # Random choices

    def chance(self, probability):
        return self.rng.random() < probability

    def sometimes(self, value, probability=0.5):
        """The value, or None, which stands for an omitted input or attribute."""
        return value if self.chance(probability) else None

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def some(self, items):
        return self.rng.sample(list(items), self.randint(1, len(items)))

    def dim(self):
        if self.draft.dynamic_dims and self.chance(0.4):
            return self.choice(self.draft.dynamic_dims)
        return self.choice([1, 1, 2, 2, 3, 3, 4])

    def dtype(self, among=ALL):
        usual = [dtype for dtype in (*[self.draft.float] * 8, I64, I64, I32, BOOL, U8) if dtype in among]
        return self.choice(usual if usual and self.chance(0.9) else among)

    def array(self, dtype, shape):
        self.require(math.prod(shape) <= MAX_ELEMENTS)
        return dtypes.random_array(self.rng, dtype, shape)

    # Sources of values

    def value(self, dtype, shape, container=""):
        return Value(f"{PREFIX[dtype]}{next(self._numbers)}{self._suffix}", dtype, tuple(shape), container)

    def input(self, dtype, shape, contents=None):
        if self.closed:
            self.require(is_fixed(*shape, *(contents or ())))
            return self.constant(self.array(dtype, shape) if contents is None else np.reshape(contents, shape), dtype)
        value = Value(f"{PREFIX[dtype]}_in{next(self.draft.input_numbers)}", dtype, tuple(shape), contents=contents)
        self._limit_size(value)
        self.draft.inputs.append(value)
        self._offer(value)
        return value

    def overridable(self, array):
        """An input with a default, which looks like a constant and is none."""
        self.require(not self.closed and self.draft.ir_version > 3)
        value = self.input(array.dtype, array.shape)
        self.draft.defaults.append(self.tensor(array, value.name))
        return value

    def tensor(self, array, name=""):
        if array.dtype in (F32, F64, I64, I32) and self.chance(0.15):
            return helper.make_tensor(name, CODE[array.dtype], array.shape, array.ravel().tolist())
        return TensorProto(name=name, data_type=CODE[array.dtype], dims=array.shape, raw_data=array.tobytes())

    def constant(self, data, dtype):
        """A constant in any of its spellings. One that exists already is either shared or written again."""
        array = np.asarray(data).astype(dtype)
        if self.chance(0.6):
            for value, known in self.constants:
                if known.shape == array.shape and known.dtype == dtype and known.tobytes() == array.tobytes():
                    return value
        value = self.value(dtype, array.shape)
        self._limit_size(value)
        if dtype.kind in "ib" and array.ndim < 2:
            value.contents = tuple(array.ravel().tolist())
        needs_node = self.in_function or (self.depth and self.draft.ir_version == 3)
        if needs_node and self.opset < 9 and not value.is_float:
            raise Unfit
        if needs_node or (self.opset >= 9 and self.chance(0.2)):
            self.nodes.append(helper.make_node("Constant", [], [value.name], **self._constant_attribute(array)))
        else:
            self.initializers.append(self.tensor(array, value.name))
        self.constants.append((value, array))
        return value

    def _constant_attribute(self, array):
        kind = {F32: "value_float", I64: "value_int"}.get(array.dtype)
        if kind and self.opset >= 12 and array.size and array.ndim < 2 and self.chance(0.4):
            return {kind + "s" * array.ndim: array.tolist()}
        return {"value": self.tensor(array)}

    def ints(self, numbers, dtype=I64):
        """An operand such as axes or a target shape: omitted, computed already, or a constant to write."""
        return numbers if numbers is None or isinstance(numbers, Value) else self.constant(numbers, dtype)

    def weights(self, dtype, shape):
        """Random elements: a constant, often a tied one, or an input where the shape is dynamic."""
        if not is_fixed(*shape):
            return self.input(dtype, shape)
        if dtype.kind == "f" and self.chance(0.3):
            for value, _ in self.constants:
                if value.dtype == dtype and value.shape == tuple(shape):
                    return value
        return self.constant(self.array(dtype, shape), dtype)

    def pick(self, among=ALL, ranks=range(5), *, steady=False, where=None):
        """A live value, most often the latest that fits, or else a new input. No rule may round a steady one."""
        fitting = [
            value
            for value in self.pool
            if value.rank in ranks
            and value.dtype in among
            and not (steady and value.tolerance)
            and (value.contents is None or self.chance(0.15))
            and (where is None or where(value))
        ]
        if fitting and self.chance(0.93):
            return fitting[-1] if self.chance(0.6) else self.choice(fitting)
        rank = max(self.choice(ranks), self.choice(ranks))
        for _ in range(8):
            shape = [self.randint(1, 3) if self.closed else self.dim() for _ in range(rank)]
            if where is None or where(Value("", F16, tuple(shape))):
                return self.input(self.dtype(among), shape)
        raise Unfit

    def like(self, dtype, shape):
        """A value of just this type and shape."""
        fitting = [value for value in self.pool if value.dtype == dtype and value.shape == tuple(shape)]
        if fitting and self.chance(0.6):
            return self.choice(fitting)
        return self.input(dtype, shape) if self.chance(0.5) else self.weights(dtype, shape)

    # Nodes

    def op(self, op, inputs, shape=None, dtype=None, /, **attributes):
        """A node of one output, which has the shape and type of the first input unless told."""
        output = self.value(inputs[0].dtype if dtype is None else dtype, inputs[0].shape if shape is None else shape)
        self.node(op, inputs, [output], **attributes)
        return output

    def node(self, op, inputs, outputs, hidden_sources=(), /, **attributes):
        """Inputs, outputs and attributes that are None are omitted."""
        inputs = list(inputs)
        keep_empty_names = op != "Squeeze" and self.chance(0.15)  # onnxruntime's Squeeze rejects one.
        while inputs and inputs[-1] is None and not (keep_empty_names and self._runs(op, inputs, outputs, ())):
            inputs.pop()
        attributes = {name: value for name, value in attributes.items() if value is not None}
        if not self._runs(op, inputs, outputs, attributes):
            raise Unfit
        sources = [value for value in inputs if value] + list(hidden_sources)
        for output in filter(None, outputs):
            self._limit_size(output)
            output.inherit_error(op, sources)
        return self.append(op, inputs, outputs, attributes)

    def append(self, op, inputs, outputs, attributes, domain=None):
        """Adds a node with no questions asked."""
        node = NodeProto(op_type=op, domain=domain, input=_names(inputs), output=_names(outputs))
        for name, value in attributes.items():
            node.attribute.append(helper.make_attribute(name, value))
        self.nodes.append(node)
        self.draft.reads += inputs
        for output in outputs:
            if output and not output.container:
                self.computed.append(output)
                self._offer(output)
        return node

    def withdraw(self, *values):
        """Keeps values that the generator cannot describe from being read again or becoming outputs."""
        for items in self.pool, self.computed:
            items[:] = [item for item in items if item not in values]

    def _offer(self, value):
        if 0 not in concrete(value.shape, TYPICAL):
            self.pool.append(value)

    def _runs(self, op, inputs, outputs, attributes):
        return dtypes.runs(op, self.opset, _types(inputs), _types(outputs), tuple(attributes))

    def _limit_size(self, value):
        if value.rank > MAX_RANK or max(sizes(value.size)) > MAX_ELEMENTS:
            raise Unfit


def _names(values):
    return [value.name if value else "" for value in values]


def _types(values):
    return tuple(value and value.type_string for value in values)
