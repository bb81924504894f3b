"""Element types, random arrays of them, and which operators onnxruntime can run on them."""

import math
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

FLOATS = F32, F64, F16 = tuple(map(np.dtype, ["float32", "float64", "float16"]))
SIGNED = I64, I32, I16, I8 = tuple(map(np.dtype, ["int64", "int32", "int16", "int8"]))
UNSIGNED = U64, U32, U16, U8 = tuple(map(np.dtype, ["uint64", "uint32", "uint16", "uint8"]))
BOOL = np.dtype("bool")
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, BOOL)

# A value's name starts with its type, which makes a shrunk model easy to read.
PREFIX = {F32: "f", F64: "d", F16: "h", BOOL: "b"} | dict.fromkeys(SIGNED, "i") | dict.fromkeys(UNSIGNED, "u")
FLOAT_OF_PREFIX = {PREFIX[dtype]: dtype for dtype in FLOATS}
CODE = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in ALL}
TYPE_STRING = {dtype: f"tensor({onnx.TensorProto.DataType.Name(code).lower()})" for dtype, code in CODE.items()}

# What rounding may cost. Attributes such as epsilon are float32 even on doubles, so doubles get little less.
TOLERANCE = {F16: 4e-3, F32: 1e-5, F64: 1e-6}

MAX_ELEMENTS = 1500
_STOCK_SIZE = 50_000


def random_array(rng, dtype, shape, non_finite=False):
    """Cut from a fixed stock of numbers, which is many times faster than drawing them."""
    start = rng.randrange(_STOCK_SIZE - MAX_ELEMENTS)
    return _stock(dtype, non_finite)[start : start + math.prod(shape)].reshape(shape).copy()


@cache
def _stock(dtype, non_finite):
    rng = np.random.RandomState(0)  # Its stream is the same in every version of numpy.
    if dtype.kind == "f":
        unusual = [np.nan, np.inf, -np.inf, -0.0] if non_finite else [0.0, -0.0, 1, -1, 0.5, 2, -2.5, 3.5, -4, 7]
        numbers = rng.uniform(-2, 2, _STOCK_SIZE)
        return np.where(rng.rand(_STOCK_SIZE) < 0.15, rng.choice(unusual, _STOCK_SIZE), numbers).astype(dtype)
    if dtype == BOOL:
        return rng.rand(_STOCK_SIZE) < 0.5
    # A few integers are too wide for a byte, so that a lossy Cast shows.
    numbers = rng.randint(-4 if dtype.kind == "i" else 0, 7, _STOCK_SIZE)
    return np.where(rng.rand(_STOCK_SIZE) < 0.05, numbers * 67, numbers).astype(dtype)


@cache
def _kernels():
    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            kernels[kernel.op_name].append((kernel.version_range, kernel.type_constraints))
    return kernels


@cache
def runs(op, opset, inputs, outputs, attributes):
    """Whether a node with these type strings (None where omitted) is both valid and implemented."""
    if not onnx.defs.has(op, opset):
        return False
    schema = onnx.defs.get_schema(op, opset)
    if schema.deprecated or not set(attributes) <= set(schema.attributes):
        return False
    if not schema.min_input <= len(inputs) <= schema.max_input or len(outputs) > schema.max_output:
        return False

    bound = set()
    for formals, actuals in (schema.inputs, inputs), (schema.outputs, outputs):
        for position, actual in enumerate(actuals):
            formal = formals[min(position, len(formals) - 1)]
            if actual is None and formal.option != formal.option.Optional:
                return False
            if actual is not None:
                if actual not in formal.types:
                    return False
                bound.add((formal.type_str, actual))

    widened = {(name, actual.replace("float16", "float")) for name, actual in bound}
    # A kernel with no last version serves only its first.
    version = schema.since_version
    kernels = [types for (first, last), types in _kernels()[op] if first == version or first < version <= last < 1000]
    if not kernels:  # onnxruntime then expands the operator's definition.
        defined = schema.has_function or schema.has_context_dependent_function
        return defined and (op == "CastLike" or TYPE_STRING[F64] not in inputs)
    return any(
        all(actual in types.get(name, [actual]) for name, actual in binding)
        for types in kernels
        for binding in (bound, widened)
    )
