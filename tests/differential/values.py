"""What the generator knows of a value, including how far simplifying may move it."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import helper

from .dtypes import CODE, F16, TOLERANCE, TYPE_STRING

# These copy or select their elements, so that no rule may change a bit of what they give.
PRESERVING = {
    *("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad"),
    *("Slice", "Concat", "Split", "Gather", "GatherElements", "GatherND", "ConstantOfShape", "Where", "Trilu"),
    *("Neg", "Abs", "Relu", "Clip", "Min", "Max", "Floor", "Ceil", "Round", "Sign", "Cast", "CastLike", "TopK"),
    *("SequenceConstruct", "SequenceEmpty", "SequenceAt", "SequenceInsert", "SequenceErase", "SplitToSequence"),
    *("ConcatFromSequence", "Optional", "OptionalGetElement", "If", "Loop", "Scan", "Constant"),
}
# These turn an error in the last bit into a large one, as does whatever makes integers or booleans of floats.
DISCONTINUOUS = {"Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax", "ThresholdedRelu", "Shrink"}
# These give integers or booleans that do not depend on the elements of the floats that they read.
BLIND = {"Shape", "Size", "SequenceLength", "OptionalHasElement", "Dropout", "If", "Loop", "Scan"}
# onnxruntime's vector and scalar code differ on these, so their last bits depend on an element's place.
PLACE_DEPENDENT = {
    *("Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh"),
    *("Tanh", "Asinh", "Acosh", "Atanh", "Sigmoid", "Softplus", "Elu", "Selu", "Celu", "Gelu", "Mish", "Swish"),
}


class Unfit(Exception):
    """The motif cannot go on with this opset, type or shape. What it wrote is taken back."""


@dataclass(eq=False, slots=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple
    container: str = ""  # "seq" or "optional"
    contents: tuple | None = None  # the elements of a small tensor, as dims
    tolerance: float = 0  # how far rules that round may move the elements
    wobbles: bool = False  # whether onnxruntime's own habits may move them too

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    @property
    def type_string(self):
        return f"{self.container}({TYPE_STRING[self.dtype]})" if self.container else TYPE_STRING[self.dtype]

    def declared(self, dims):
        return helper.make_tensor_value_info(self.name, CODE[self.dtype], dims)

    def inherit_error(self, op, sources):
        """Takes on the error of `op` and its operands; refuses to let that error become a false alarm."""
        tolerance = max((source.tolerance for source in sources), default=0)
        if tolerance and op not in BLIND and (op in DISCONTINUOUS or not self.is_float):
            raise Unfit
        if not self.is_float:
            return
        # onnxruntime widens float16 across neighbouring nodes, and may drop a Cast to it altogether.
        rounds = op not in PRESERVING or (op in ("Cast", "CastLike") and self.dtype == F16)
        if tolerance or rounds:
            self.tolerance = max(tolerance, TOLERANCE[self.dtype])
        self.wobbles = op in PLACE_DEPENDENT or (rounds and self.dtype == F16) or any(s.wobbles for s in sources)
