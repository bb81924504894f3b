"""onnxslim's `slim`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fastsim.api import rules
from fastsim.compat.common import FOLDING, attempt, fixed_shapes, refuse_others, rules_for
from fastsim.errors import OptionError
from fastsim.files.loading import GivenModel
from fastsim.options import Path, Request, Shape
from fastsim.options import readers as read

if TYPE_CHECKING:
    import onnx

_BESIDES_FUSION: Mapping[str, Sequence[str]] = {
    "constant_folding": FOLDING,
    "dead_node_elimination": ["dead-code"],
    "subexpression_elimination": ["merge-nodes", "share-sizes"],
    "weight_tying": ["merge-constants"],
}
_NOT_FUSION = {"constant-node", "identity", *(rule for group in _BESIDES_FUSION.values() for rule in group)}

OPTIMIZATIONS: Mapping[str, Sequence[str]] = {
    **_BESIDES_FUSION,
    "graph_fusion": [rule.name for rule in rules() if rule.name not in _NOT_FUSION],
}

PATTERNS: Mapping[str, Sequence[str]] = {
    "EliminationConcat": ["merge-concats"],
    "EliminationReshape": ["merge-views"],
    "EliminationReshapeAs": ["reshape-target"],
    "EliminationSlice": ["merge-slices"],
    "EliminationTranspose": ["merge-transposes", "cancel-transposes", "cancel-transposes-across-sums"],
    "EliminationTransposeAsReshape": ["merge-views"],
    "EliminationTransposeViewTranspose": ["reshape-transpose-reshape"],
    "EliminationUnsqueeze": ["merge-views"],
    "FusionConcatReshape": ["reshape-target"],
    "FusionConvAdd": ["fuse-add"],
    "FusionConvBN": ["fuse-batch-norm"],
    "FusionConvMul": ["fuse-mul"],
    "FusionConvTransposeAdd": ["fuse-add"],
    "FusionConvTransposeBN": ["fuse-batch-norm"],
    "FusionConvTransposeMul": ["fuse-mul"],
    "FusionGelu": ["gelu"],
    "FusionGemm": ["matmul-add"],
    "FusionGemmAdd": ["fuse-add"],
    "FusionGemmMul": ["fuse-mul"],
    "FusionPadConv": ["pad-into-conv"],
    "FusionReduce": ["reduce-then-unsqueeze"],
}

HARMLESS: Mapping[str, Sequence[object]] = {
    "dump_to_disk": [None, False],
    "inspect": [None, False],
    "no_shape_infer": [None, False],
}

_TYPE_SUFFIXES = (":fp16", ":fp32", ":int32", ":bool")


def slim(
    model: GivenModel,
    output_model: Path | None = None,
    *,
    model_check: bool = False,
    model_check_inputs: Iterable[str] | None = None,
    input_shapes: Iterable[str] | Mapping[str, Shape] | None = None,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    skip_optimizations: Iterable[str] | None = None,
    skip_fusion_patterns: Iterable[str] | None = None,
    no_constant_folding: bool = False,
    dtype: str | None = None,
    size_threshold: int | None = None,
    save_as_external_data: bool = False,
    verbose: bool = False,
    **others: object,
) -> onnx.ModelProto | None:
    """Take the place of `onnxslim.slim`.

    Returns the simplified model, or None if it was saved to `output_model` or if a check ran and failed.
    """
    refuse_others("onnxslim", others, HARMLESS)
    inputs, outputs = read.names(inputs), read.names(outputs)
    if typed := [name for name in (*inputs, *outputs) if name.endswith(_TYPE_SUFFIXES)]:
        raise OptionError(
            f"fastsim takes the types of inputs and outputs from the graph: name {', '.join(typed)} without a type"
        )
    skip = [
        "inline-functions",
        *rules_for("onnxslim", skip_optimizations, OPTIMIZATIONS),
        *rules_for("onnxslim", skip_fusion_patterns, PATTERNS),
        *(FOLDING if no_constant_folding else []),
    ]
    request = Request(
        input_shapes=(
            read.input_shapes(input_shapes)
            if isinstance(input_shapes, Mapping)
            else read.named_shapes(read.names(input_shapes))
        ),
        overwrite_fixed_dims=True,
        inputs=inputs,
        outputs=outputs,
        initializer_inputs="constants",
        skip=read.words(skip),
        max_growth=read.growth(size_threshold or None),
        weights="external" if save_as_external_data and output_model else "auto",
        check=bool(model_check),
        **_checking(read.names(model_check_inputs)),
    ).read({"dtype": dtype})
    if request.dtype:
        # onnxslim converts the inputs and outputs too.
        request = request.replace(io_types=[("float32" if request.dtype == "float16" else "float16", request.dtype)])
    result = attempt(model, output_model or None, request, for_proto=not output_model)
    if result and verbose:
        print(result.report)
    return result._into_proto() if result and not output_model else None


def _checking(entries: Sequence[str]) -> dict[str, Any]:
    """Each entry is `NAME:SHAPE` or `NAME:FILE.npy`."""
    shapes = fixed_shapes(read.named_shapes(entry for entry in entries if not entry.endswith(".npy")))
    arrays = {}
    for name, _, path in (entry.rpartition(":") for entry in entries if entry.endswith(".npy")):
        from fastsim.files.arrays import read_npy

        arrays[name] = read_npy(path)
    return {"check_inputs": arrays or None, "check_shapes": shapes or None}
