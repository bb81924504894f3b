"""onnxsim's `simplify`, and the meaning of the arguments that its command shares with it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fastsim.api import rules
from fastsim.compat.common import FOLDING, attempt, fixed_shapes, refuse_others, rules_for
from fastsim.errors import OptionError
from fastsim.files.loading import GivenModel
from fastsim.options import Path, Request, Shape
from fastsim.options import readers as read

if TYPE_CHECKING:
    import onnx

# The key None stands for the only input.
Shapes: TypeAlias = Mapping[str, Shape] | Mapping[str | None, Shape]

NO_THRESHOLD = "1.5GB"

# All the passes that onnxsim runs by default.
OPTIMIZERS: Mapping[str, Sequence[str]] = {
    "eliminate_common_subexpression": ["merge-nodes", "share-sizes"],
    "eliminate_consecutive_idempotent_ops": ["repeated-function", "merge-views"],
    "eliminate_deadend": ["dead-code"],
    "eliminate_duplicate_initializer": ["merge-constants"],
    "eliminate_identity": ["identity"],
    "eliminate_if_with_const_cond": ["constant-if"],
    "eliminate_loop_with_const_trip_count": ["empty-loop", "single-trip"],
    "eliminate_nop_cast": ["noop-cast"],
    "eliminate_nop_concat": ["single-operand"],
    "eliminate_nop_dropout": ["dropout"],
    "eliminate_nop_expand": ["noop-reshape"],
    "eliminate_nop_flatten": ["noop-reshape"],
    "eliminate_nop_pad": ["noop-pad"],
    "eliminate_nop_reduce": ["unit-reduction", "unit-sum"],
    "eliminate_nop_reshape": ["noop-reshape"],
    "eliminate_nop_split": ["single-operand"],
    "eliminate_nop_transpose": ["noop-transpose"],
    "eliminate_nop_with_unit": ["neutral-operand", "add-zero"],
    "eliminate_optional_get_element": ["known-optional"],
    "eliminate_optional_has_element": ["known-optional"],
    "eliminate_sequence_at_construct": ["known-sequence"],
    "eliminate_sequence_length_construct": ["known-sequence"],
    "eliminate_shape_gather": ["share-sizes", "shape-source"],
    "eliminate_shape_op": ["share-sizes", "shape-source"],
    "eliminate_slice_after_shape": ["share-sizes", "shape-source"],
    "eliminate_unused_initializer": ["dead-code"],
    "extract_constant_to_initializer": ["constant-node"],
    "fuse_add_bias_into_conv": ["fuse-add"],
    "fuse_attention": ["attention"],
    "fuse_bn_into_conv": ["fuse-batch-norm"],
    "fuse_concat_into_reshape": ["reshape-target"],
    "fuse_consecutive_concats": ["merge-concats"],
    "fuse_consecutive_log_softmax": ["log-softmax"],
    "fuse_consecutive_mul": ["fuse-mul"],
    "fuse_consecutive_reduce_unsqueeze": ["reduce-then-unsqueeze"],
    "fuse_consecutive_reshapes": ["merge-views"],
    "fuse_consecutive_slices": ["merge-slices"],
    "fuse_consecutive_squeeze_unsqueeze": ["merge-views"],
    "fuse_consecutive_squeezes": ["merge-views"],
    "fuse_consecutive_transposes": ["merge-transposes", "cancel-transposes", "cancel-transposes-across-sums"],
    "fuse_consecutive_unsqueezes": ["merge-views"],
    "fuse_gelu": ["gelu"],
    "fuse_gqa": ["attention"],
    "fuse_layer_norm": ["layer-norm", "keras-layer-norm"],
    "fuse_matmul_add_bias_into_gemm": ["matmul-add"],
    "fuse_mul_into_conv": ["fuse-mul"],
    "fuse_pad_into_conv": ["pad-into-conv"],
    "fuse_pad_into_pool": ["pad-into-average-pool"],
    "fuse_preceding_mul_into_conv": ["fuse-mul-before"],
    "fuse_reshape_family": ["merge-views"],
    "fuse_rms_norm": ["rms-norm"],
    "fuse_rope": ["rotary-embedding"],
    "fuse_split_gather_concat": ["concat-of-split"],
    "fuse_transpose_into_gemm": ["transpose-into-gemm"],
    "rewrite_where": ["where-not"],
    # No rule of ours stands for these.
    "eliminate_nop_monotone_argmax": [],
    "eliminate_nop_softmax": [],
    "eliminate_reshape_around_elementwise": [],
    "eliminate_reshape_family_on_constant": [],
    "fuse_consecutive_reduce": [],
    "fuse_lp_normalization": [],
    "fuse_qkv": [],
    "nop": [],
    "rewrite_arg_reduce_select_last_index": [],
    "rewrite_bool_where": [],
}

HARMLESS: Mapping[str, Sequence[object]] = {
    "certify": [None, False],
    "check_gradients": [False],
    "check_hazards": [False],
    "custom_rewriter": [None],
    "external_data_threshold": ["100MB"],
    "extra_optimizers": [None, []],
    "function_rewrite_rules": [None, []],
    "gemm_fusion_backend": ["ort_cpu"],
    "gradient_precision": ["fp32"],
    "import_custom_schemas": [True],
    "initializers_as_constants": [True],
    "input_fill": ["random"],
    "merge_ort_profile": [False],
    "ort_profile": [None],
    "profile": [None],
    "providers": [None, ["CPUExecutionProvider"]],
    "range_opt": [False],
    "skip_shape_inference": [False],
}


def simplify(
    model: GivenModel,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes | None = None,
    test_input_shapes: Shapes | None = None,
    skipped_optimizers: Iterable[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: Path | None = None,
    include_subgraph: bool = False,
    unused_output: Iterable[str] | None = None,
    tensor_size_threshold: str = NO_THRESHOLD,
    mutable_initializer: bool = False,
    *,
    inline_functions: bool = False,
    input_shapes: Shapes | None = None,
    target_opset_version: int | Literal["latest"] | None = None,
    check_rtol: float | None = None,
    check_atol: float | None = None,
    output_path: Path | None = None,
    **others: object,
) -> tuple[onnx.ModelProto, bool]:
    """Take the place of `onnxsim.simplify`.

    Returns the simplified model and True, or, if a check ran and failed, the original and False. Dynamic shapes and
    subgraphs are always handled, so `dynamic_input_shape` and `include_subgraph` change nothing.
    """
    refuse_others("onnxsim", {"skip_shape_inference": bool(skip_shape_inference), **others}, HARMLESS)
    if input_shapes and overwrite_input_shapes:
        raise OptionError("input_shapes is the old name of overwrite_input_shapes: give only one")
    skip = skipped_rules(
        all_optimizers=not perform_optimization,
        optimizers=skipped_optimizers,
        batch_norm=skip_fuse_bn,
        folding=skip_constant_folding,
    )
    request = Request(
        input_shapes=overwritten(_by_name(overwrite_input_shapes or input_shapes)),
        overwrite_fixed_dims=True,
        dropped_outputs=read.names(unused_output),
        initializer_inputs="keep" if mutable_initializer else "constants",
        opset=target_opset(target_opset_version),
        skip=read.words(skip if inline_functions else [*skip, "inline-functions"]),
        max_growth=None if tensor_size_threshold == NO_THRESHOLD else read.growth(tensor_size_threshold),
        custom_libraries=libraries(custom_lib),
        **checking(check_n, _by_name(test_input_shapes)),
    ).read({"check_inputs": input_data or None, "check_rtol": check_rtol, "check_atol": check_atol})
    result = attempt(model, output_path, request, for_proto=True)
    return (result._into_proto(), True) if result else (_original(model), False)


def skipped_rules(
    *, all_optimizers: bool, optimizers: Iterable[str] | None, batch_norm: bool, folding: bool
) -> list[str]:
    skip = rules_for("onnxsim", optimizers, OPTIMIZERS)
    if all_optimizers:
        # Folding is not one of its optimizers, and ours needs the other two.
        skip += [rule.name for rule in rules() if rule.name not in (*FOLDING, "constant-node", "dead-code")]
    return [*skip, *(["fuse-batch-norm"] if batch_norm else []), *(FOLDING if folding else [])]


def overwritten(pairs: Iterable[tuple[str, Shape]]) -> list[tuple[str, Shape]]:
    """To onnxsim, a size that is not positive leaves its dim as it is."""
    return [(name, [None if isinstance(size, int) and size <= 0 else size for size in shape]) for name, shape in pairs]


def checking(check_n: object, shapes: Sequence[tuple[str, Shape]]) -> dict[str, Any]:
    """What these add to a request."""
    runs = read.integer(check_n, "check_n")
    if runs < 0:
        raise OptionError(f"check_n cannot be negative, as {runs} is")
    return {"check_shapes": fixed_shapes(shapes) or None} | ({"check": True, "check_runs": runs} if runs else {})


def target_opset(version: int | str | None) -> int | None:
    if version == "latest":
        from onnx.defs import onnx_opset_version

        return onnx_opset_version()
    return None if version is None else read.integer(version, "the opset")


def libraries(path: Path | None) -> list[str]:
    if not path:
        return []
    if not os.path.isfile(path):
        raise OptionError(f"the library of custom operators {os.fspath(path)} does not exist")
    # The loader would look for a bare name everywhere but here.
    return [os.path.abspath(path)]


def _by_name(shapes: Shapes | None) -> list[tuple[str, Shape]]:
    if isinstance(shapes, Mapping):
        return read.input_shapes({name or "": shape for name, shape in shapes.items()})
    return read.input_shapes(shapes)


def _original(model: GivenModel) -> onnx.ModelProto:
    """Many scripts save the model without a look at `ok`. They are better off with a slow one than a wrong one."""
    import onnx

    if isinstance(model, str | os.PathLike):
        return onnx.load(os.path.expanduser(model))
    return model if isinstance(model, onnx.ModelProto) else onnx.ModelProto.FromString(bytes(model))
