//! The names of the passes, and the rules of the families that fit in one file.
//!
//! On a node, rules are tried in the order of this table.

use super::{
    activations, arithmetic, chains, clamps, cleanup, control, factors, norms, padding, sequences, transposes, views,
};
use crate::ir::Class;
use crate::ir::Op::*;
use crate::rewrite::On::{self, Ops};
use crate::rewrite::Rule;

pub static INLINE_FUNCTIONS: Rule = Rule::pass("inline-functions", "Replace calls of local functions by their bodies");
pub static CONVERT_OPSET: Rule = Rule::pass("convert-opset", "Say the same in the opset that was asked for");
pub static DEAD_CODE: Rule =
    Rule::pass("dead-code", "Remove unused nodes, initializers, optional outputs, functions and opset imports");
pub static DEAD_INDICES: Rule =
    Rule::pass("dead-indices", "Also the unused indices of a MaxPool, which changes its kernel").rounds();
pub static MERGE_CONSTANTS: Rule = Rule::pass("merge-constants", "Store equal constants once");
pub static TIE_WEIGHTS: Rule = Rule::pass("tie-weights", "Store a table once if a layer has its exact transpose");
pub static MERGE_NODES: Rule = Rule::pass("merge-nodes", "Compute equal nodes once");
pub static FOLD: Rule = Rule::pass("fold-constants", "Compute ahead what depends only on constants and fixed shapes");
pub static FOLD_HALF: Rule = Rule::pass("fold-half-precision", "Also fold float16 and bfloat16 arithmetic").rounds();
pub static SHARE_SIZES: Rule = Rule::pass("share-sizes", "Compute each dynamic size once, and by the shortest route");
pub static CANCEL_TRANSPOSES: Rule =
    Rule::pass("cancel-transposes", "Cancel Transposes across a region that can take another layout");
pub static CANCEL_ACROSS_SUMS: Rule = Rule::pass(
    "cancel-transposes-across-sums",
    "Also let such a region hold Softmax, Hardmax, and reductions, Pow, Min and Max of floats",
)
.rounds();

pub(super) static PASSES: &[&Rule] = &[
    &INLINE_FUNCTIONS,
    &CONVERT_OPSET,
    &DEAD_CODE,
    &DEAD_INDICES,
    &MERGE_CONSTANTS,
    &TIE_WEIGHTS,
    &MERGE_NODES,
    &FOLD,
    &FOLD_HALF,
    &SHARE_SIZES,
    &CANCEL_TRANSPOSES,
    &CANCEL_ACROSS_SUMS,
];

#[rustfmt::skip]
pub(super) static LOCAL: &[Rule] = &[
    Rule::new("constant-node", Ops(&[Constant]), cleanup::constant_node,
        "Write a Constant node as an initializer"),
    Rule::new("identity", Ops(&[Identity]), cleanup::identity,
        "Remove an Identity"),
    Rule::new("dropout", Ops(&[Dropout]), cleanup::dropout,
        "Remove a Dropout that is not in training mode"),
    Rule::new("cast-like", Ops(&[CastLike]), cleanup::cast_like,
        "Turn a CastLike into a Cast"),
    Rule::new("noop-cast", Ops(&[Cast]), cleanup::noop_cast,
        "Remove a Cast to the same type"),
    Rule::new("noop-reshape", Ops(&[Expand, Flatten, Reshape, Squeeze, Tile, Unsqueeze]), cleanup::noop_reshape,
        "Remove a Reshape, Flatten, Squeeze, Expand or Tile that keeps the shape"),
    Rule::new("noop-slice", Ops(&[Slice]), cleanup::noop_slice,
        "Remove a Slice that takes everything"),
    Rule::new("noop-pad", Ops(&[Pad]), cleanup::noop_pad,
        "Remove a Pad that adds nothing"),
    Rule::new("noop-resize", Ops(&[Resize, Upsample]), cleanup::noop_resize,
        "Remove a Resize to the same size"),
    Rule::new("noop-transpose", Ops(&[Transpose]), transposes::noop_transpose,
        "Remove a Transpose that moves nothing"),
    Rule::new("single-operand", Ops(&[Concat, Max, Mean, Min, Split, Sum]), cleanup::single_operand,
        "Remove a Concat, Sum, Mean, Min or Max of one operand, or a Split into one part"),
    Rule::new("empty-concat-operand", Ops(&[Concat]), cleanup::empty_concat_operand,
        "Drop the empty operands of a Concat"),
    Rule::new("unit-reduction", Ops(&[ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum]), cleanup::unit_reduction,
        "Remove a reduction over axes of size 1"),
    Rule::new("unit-sum", Ops(&[ReduceMean, ReduceSum]), cleanup::unit_sum,
        "Also a sum or mean of floats, which turns -0.0 into 0.0").rounds(),
    Rule::new("zero-state", Ops(&[GRU, LSTM, RNN]), cleanup::zero_state,
        "Drop an initial state that is zero at every size"),
    Rule::new("zero-bias", Ops(&[Conv, ConvTranspose, Gemm, LayerNormalization]), cleanup::zero_bias,
        "Drop a bias of zeros").rounds(),

    Rule::new("neutral-operand", Ops(&[Add, And, Div, Mul, Or, Pow, Sub, Xor]), arithmetic::neutral_operand,
        "Remove x*1, x/1, x-0, Pow(x,1), And true, Or false, and x+0 on integers"),
    Rule::new("add-zero", Ops(&[Add, Sub]), arithmetic::add_zero,
        "Remove x+0 on floats, which turns -0.0 into 0.0").rounds(),
    Rule::new("constant-where", Ops(&[Where]), arithmetic::constant_where,
        "Remove a Where that always chooses the same operand"),
    Rule::new("where-not", Ops(&[Where]), arithmetic::where_not,
        "Swap a Where's operands instead of negating its condition"),
    Rule::new("expand-before-broadcast", On::Class(Class::Broadcast), arithmetic::expand_before_broadcast,
        "Skip an Expand where the next operator broadcasts anyway"),
    Rule::new("expand-before-pow-or-max", Ops(&[Max, Min, Pow]), arithmetic::expand_before_pow_or_max,
        "Also before Pow, and before Min or Max of floats").rounds(),
    Rule::new("repeated-function", Ops(&[Abs, Ceil, Floor, Relu, Round, Sign]), arithmetic::repeated_function,
        "Apply Relu, Abs, Ceil, Floor, Round or Sign once instead of twice"),
    Rule::new("double-negation", Ops(&[Neg, Not]), arithmetic::double_negation,
        "Remove Not of Not, and Neg of Neg"),
    Rule::new("merge-casts", Ops(&[Cast]), arithmetic::merge_casts,
        "Skip a lossless Cast before another"),
    Rule::new("merge-clamps", Ops(&[Clip, Max, Min, Relu]), clamps::merge_clamps,
        "Make one Clip of Relu, Clip, Min and Max in a row, and one Min or Max of two"),
    Rule::new("merge-clamps-at-zero", Ops(&[Clip, Max, Min, Relu]), clamps::merge_clamps_at_zero,
        "Also where a Min or Max with zero may decide the sign of a zero").rounds(),

    Rule::new("merge-transposes", Ops(&[Transpose]), transposes::merge_transposes,
        "Make one Transpose of two, or none"),
    Rule::new("reshape-transpose-reshape", On::Class(Class::View), views::reshape_transpose_reshape,
        "Make one Transpose of a Transpose between a Reshape and its inverse"),
    Rule::new("reshape-target", Ops(&[Reshape]), views::reshape_target,
        "Give a Reshape a constant target"),
    Rule::new("expand-target", Ops(&[Expand]), views::expand_target,
        "Give an Expand a constant target"),
    Rule::new("merge-views", Ops(&[Flatten, Reshape, Squeeze, Transpose, Unsqueeze]), views::merge_views,
        "Make one node of Reshape, Flatten, Squeeze, Unsqueeze and Transposes of unit axes in a row"),
    Rule::new("shape-source", Ops(&[Shape]), views::shape_source,
        "Read a Shape from an earlier tensor that has it too"),
    Rule::new("merge-slices", Ops(&[Slice]), chains::merge_slices,
        "Make one Slice of two"),
    Rule::new("merge-concats", Ops(&[Concat]), chains::merge_concats,
        "Make one Concat of nested ones"),
    Rule::new("concat-of-split", Ops(&[Concat]), chains::concat_of_split,
        "Read the input of a Split instead of joining all its parts again"),
    Rule::new("reduce-then-unsqueeze", Ops(&[Unsqueeze]), chains::reduce_then_unsqueeze,
        "Keep the dims in a reduction instead of adding them back"),
    Rule::new("log-softmax", Ops(&[Log]), chains::log_softmax,
        "Turn Log of Softmax into LogSoftmax").rounds(),
    Rule::new("known-sequence", Ops(&[ConcatFromSequence, SequenceAt, SequenceErase, SequenceInsert, SequenceLength]),
        sequences::known_sequence,
        "Resolve operators on a sequence whose elements are known"),
    Rule::new("element-of-split", Ops(&[SequenceAt]), sequences::element_of_split,
        "Turn an element of a SplitToSequence into a Slice or a Gather"),
    Rule::new("known-optional", Ops(&[OptionalGetElement, OptionalHasElement]), sequences::known_optional,
        "Resolve operators on an optional whose element is known"),

    Rule::new("constant-if", Ops(&[If]), control::constant_if,
        "Replace an If by the branch that it always takes"),
    Rule::new("empty-loop", Ops(&[Loop]), control::empty_loop,
        "Remove a Loop that makes no trips"),

    Rule::new("pad-into-conv", Ops(&[Conv]), padding::pad_into_conv,
        "Move zero padding into a Conv, which a runtime may then sum in another order").rounds(),
    Rule::new("pad-into-integer-conv", Ops(&[ConvInteger, QLinearConv]), padding::pad_into_integer_conv,
        "Move padding with the zero point into a ConvInteger or QLinearConv"),
    Rule::new("pad-into-average-pool", Ops(&[AveragePool]), padding::pad_into_average_pool,
        "Move zero padding into an AveragePool").rounds(),
    Rule::new("transpose-into-gemm", Ops(&[Gemm, MatMul]), transposes::transpose_into_gemm,
        "Let a Gemm transpose its own operand").rounds(),

    Rule::new("layer-norm", Ops(&[Div, Mul]), norms::layer_norm,
        "Recognise LayerNormalization as PyTorch writes it").rounds().writes(LayerNormalization, 17),
    Rule::new("keras-layer-norm", Ops(&[Add]), norms::keras_layer_norm,
        "Recognise LayerNormalization as Keras writes it").rounds().writes(LayerNormalization, 17),
    Rule::new("rms-norm", Ops(&[Div, Mul]), norms::rms_norm,
        "Recognise RMSNormalization").rounds().writes(RMSNormalization, 23),
    Rule::new("norm-casts", Ops(&[Cast]), norms::norm_casts,
        "Drop the Casts to and from float32 around a normalisation").rounds(),
    Rule::new("norm-scale", Ops(&[Mul]), norms::norm_scale,
        "Make a Mul after a normalisation its scale").rounds(),
    Rule::new("norm-bias", Ops(&[Add]), norms::norm_bias,
        "Make an Add after a LayerNormalization its bias").rounds(),
    Rule::new("gelu", Ops(&[Div, Mul]), activations::gelu,
        "Recognise Gelu, with Erf or with Tanh").rounds().writes(Gelu, 20),
    Rule::new("hard-sigmoid", Ops(&[Clip, Div, Mul]), activations::hard_sigmoid,
        "Recognise HardSigmoid").rounds(),
    Rule::new("hard-swish", Ops(&[Mul]), activations::hard_swish,
        "Recognise HardSwish").rounds().writes(HardSwish, 14),

    Rule::new("fuse-batch-norm", Ops(&[BatchNormalization]), factors::fuse_batch_norm,
        "Fuse a BatchNormalization into the weight before it, leaving an Add if no bias is within reach").rounds(),
    Rule::new("fuse-add", Ops(&[Add, Sub]), factors::fuse_add,
        "Fuse an Add or Sub for each channel into the bias or the Add before it, also through views").rounds(),
    Rule::new("fuse-mul", Ops(&[Div, Mul]), factors::fuse_mul,
        "Fuse a Mul or Div for each channel into the weight or the Mul before it, also through views, Relu and pools").rounds(),
    Rule::new("fuse-mul-before", Ops(&[Conv, ConvTranspose, Gemm, MatMul]), factors::fuse_mul_before,
        "Fuse a Mul or Div for each channel into the weight after it").rounds(),
    Rule::new("matmul-add", Ops(&[Add]), factors::matmul_add,
        "Make a Gemm of a MatMul of matrices and an Add").rounds(),
];
