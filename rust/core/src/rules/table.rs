//! Every rule, once. `--list-rules`, `--skip`, the report and `docs/rules.md` all come from here.
//!
//! On a node, rules are tried in the order of this table.

use super::{
    activations, arithmetic, chains, clamps, cleanup, control, fusions, norms, padding, sequences, transposes, views,
};
use crate::ir::Op::{self, *};
use crate::ir::{Class, Node};
use crate::rewrite::On::{self, Ops};
use crate::rewrite::{Pattern, Rewrite, Rule};

const fn pass(name: &'static str, description: &'static str) -> Rule {
    Rule { name, description, rounds: false, pattern: None }
}

const fn rule(name: &'static str, on: On, rewrite: fn(Node) -> Rewrite, description: &'static str) -> Rule {
    Rule { name, description, rounds: false, pattern: Some(Pattern { on, rewrite, needs: None }) }
}

impl Rule {
    const fn rounds(mut self) -> Self {
        self.rounds = true;
        self
    }

    const fn writes(mut self, op: Op, opset: i64) -> Self {
        if let Some(pattern) = &mut self.pattern {
            pattern.needs = Some((op, opset));
        }
        self
    }
}

pub const INLINE_FUNCTIONS: Rule = pass("inline-functions", "Replace calls of local functions by their bodies");
pub const DEAD_CODE: Rule =
    pass("dead-code", "Remove unused nodes, initializers, optional outputs, functions and opset imports");
pub const DEAD_INDICES: Rule =
    pass("dead-indices", "Also the unused indices of a MaxPool, which changes its kernel").rounds();
pub const MERGE_CONSTANTS: Rule = pass("merge-constants", "Store equal constants once");
pub const MERGE_NODES: Rule = pass("merge-nodes", "Compute equal nodes once");
pub const FOLD: Rule = pass("fold-constants", "Compute ahead what depends only on constants and fixed shapes");
pub const FOLD_HALF: Rule = pass("fold-half-precision", "Also fold float16 and bfloat16 arithmetic").rounds();
pub const SHARE_SIZES: Rule = pass("share-sizes", "Compute each dynamic size once, and by the shortest route");
pub const CANCEL_TRANSPOSES: Rule =
    pass("cancel-transposes", "Cancel Transposes across a region that can take another layout");
pub const CANCEL_ACROSS_SUMS: Rule = pass(
    "cancel-transposes-across-sums",
    "Also let such a region hold Softmax, and reductions, Pow, Min and Max of floats",
)
.rounds();

#[rustfmt::skip]
pub static RULES: &[Rule] = &[
    INLINE_FUNCTIONS, DEAD_CODE, DEAD_INDICES, MERGE_CONSTANTS, MERGE_NODES, FOLD, FOLD_HALF, SHARE_SIZES,
    CANCEL_TRANSPOSES, CANCEL_ACROSS_SUMS,

    rule("constant-node", Ops(&[Constant]), cleanup::constant_node,
        "Write a Constant node as an initializer"),
    rule("identity", Ops(&[Identity]), cleanup::identity,
        "Remove an Identity"),
    rule("dropout", Ops(&[Dropout]), cleanup::dropout,
        "Remove a Dropout that is not in training mode"),
    rule("cast-like", Ops(&[CastLike]), cleanup::cast_like,
        "Turn a CastLike into a Cast"),
    rule("noop-cast", Ops(&[Cast]), cleanup::noop_cast,
        "Remove a Cast to the same type"),
    rule("noop-reshape", Ops(&[Expand, Flatten, Reshape, Squeeze, Tile, Unsqueeze]), cleanup::noop_reshape,
        "Remove a Reshape, Flatten, Squeeze, Expand or Tile that keeps the shape"),
    rule("noop-slice", Ops(&[Slice]), cleanup::noop_slice,
        "Remove a Slice that takes everything"),
    rule("noop-pad", Ops(&[Pad]), cleanup::noop_pad,
        "Remove a Pad that adds nothing"),
    rule("noop-resize", Ops(&[Resize, Upsample]), cleanup::noop_resize,
        "Remove a Resize to the same size"),
    rule("noop-transpose", Ops(&[Transpose]), transposes::noop_transpose,
        "Remove a Transpose that moves nothing"),
    rule("single-operand", Ops(&[Concat, Max, Mean, Min, Split, Sum]), cleanup::single_operand,
        "Remove a Concat, Sum, Mean, Min or Max of one operand, or a Split into one part"),
    rule("empty-concat-operand", Ops(&[Concat]), cleanup::empty_concat_operand,
        "Drop the empty operands of a Concat"),
    rule("unit-reduction", Ops(&[ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum]), cleanup::unit_reduction,
        "Remove a reduction over axes of size 1"),
    rule("unit-sum", Ops(&[ReduceMean, ReduceSum]), cleanup::unit_sum,
        "Also a sum or mean of floats, which turns -0.0 into 0.0").rounds(),
    rule("zero-state", Ops(&[GRU, LSTM, RNN]), cleanup::zero_state,
        "Drop an initial state that is zero at every size"),
    rule("zero-bias", Ops(&[Conv, ConvTranspose, Gemm, LayerNormalization]), cleanup::zero_bias,
        "Drop a bias of zeros").rounds(),

    rule("neutral-operand", Ops(&[Add, And, Div, Mul, Or, Pow, Sub, Xor]), arithmetic::neutral_operand,
        "Remove x*1, x/1, x-0, Pow(x,1), And true, Or false, and x+0 on integers"),
    rule("add-zero", Ops(&[Add, Sub]), arithmetic::add_zero,
        "Remove x+0 on floats, which turns -0.0 into 0.0").rounds(),
    rule("constant-where", Ops(&[Where]), arithmetic::constant_where,
        "Remove a Where that always chooses the same operand"),
    rule("where-not", Ops(&[Where]), arithmetic::where_not,
        "Swap a Where's operands instead of negating its condition"),
    rule("expand-before-broadcast", On::Class(Class::Broadcast), arithmetic::expand_before_broadcast,
        "Skip an Expand where the next operator broadcasts anyway"),
    rule("expand-before-pow-or-max", Ops(&[Max, Min, Pow]), arithmetic::expand_before_pow_or_max,
        "Also before Pow, and before Min or Max of floats").rounds(),
    rule("repeated-function", Ops(&[Abs, Ceil, Floor, Relu, Round, Sign]), arithmetic::repeated_function,
        "Apply Relu, Abs, Ceil, Floor, Round or Sign once instead of twice"),
    rule("double-negation", Ops(&[Neg, Not]), arithmetic::double_negation,
        "Remove Not of Not, and Neg of Neg"),
    rule("merge-casts", Ops(&[Cast]), arithmetic::merge_casts,
        "Skip a lossless Cast before another"),
    rule("merge-clamps", Ops(&[Clip, Max, Min, Relu]), clamps::merge_clamps,
        "Make one Clip of Relu, Clip, Min and Max in a row"),
    rule("merge-clamps-at-zero", Ops(&[Clip, Max, Min, Relu]), clamps::merge_clamps_at_zero,
        "Also where a Min or Max with zero may decide the sign of a zero").rounds(),

    rule("merge-transposes", Ops(&[Transpose]), transposes::merge_transposes,
        "Make one Transpose of two, or none"),
    rule("reshape-transpose-reshape", On::Class(Class::View), views::reshape_transpose_reshape,
        "Make one Transpose of a Transpose between a Reshape and its inverse"),
    rule("reshape-target", Ops(&[Reshape]), views::reshape_target,
        "Give a Reshape a constant target"),
    rule("expand-target", Ops(&[Expand]), views::expand_target,
        "Give an Expand a constant target"),
    rule("merge-views", Ops(&[Flatten, Reshape, Squeeze, Transpose, Unsqueeze]), views::merge_views,
        "Make one node of Reshape, Flatten, Squeeze, Unsqueeze and Transposes of unit axes in a row"),
    rule("shape-source", Ops(&[Shape]), views::shape_source,
        "Read a Shape from an earlier tensor that has it too"),
    rule("merge-slices", Ops(&[Slice]), chains::merge_slices,
        "Make one Slice of two"),
    rule("merge-concats", Ops(&[Concat]), chains::merge_concats,
        "Make one Concat of nested ones"),
    rule("concat-of-split", Ops(&[Concat]), chains::concat_of_split,
        "Read the input of a Split instead of joining all its parts again"),
    rule("reduce-then-unsqueeze", Ops(&[Unsqueeze]), chains::reduce_then_unsqueeze,
        "Keep the dims in a reduction instead of adding them back"),
    rule("log-softmax", Ops(&[Log]), chains::log_softmax,
        "Turn Log of Softmax into LogSoftmax").rounds(),
    rule("known-sequence", Ops(&[ConcatFromSequence, SequenceAt, SequenceErase, SequenceInsert, SequenceLength]),
        sequences::known_sequence,
        "Resolve operators on a sequence whose elements are known"),
    rule("element-of-split", Ops(&[SequenceAt]), sequences::element_of_split,
        "Turn an element of a SplitToSequence into a Slice or a Gather"),
    rule("known-optional", Ops(&[OptionalGetElement, OptionalHasElement]), sequences::known_optional,
        "Resolve operators on an optional whose element is known"),

    rule("constant-if", Ops(&[If]), control::constant_if,
        "Replace an If by the branch that it always takes"),
    rule("empty-loop", Ops(&[Loop]), control::empty_loop,
        "Remove a Loop that makes no trips"),

    rule("pad-into-conv", Ops(&[Conv]), padding::pad_into_conv,
        "Move zero padding into a Conv, which a runtime may then sum in another order").rounds(),
    rule("pad-into-average-pool", Ops(&[AveragePool]), padding::pad_into_average_pool,
        "Move zero padding into an AveragePool").rounds(),
    rule("fuse-batch-norm", Ops(&[BatchNormalization]), fusions::fuse_batch_norm,
        "Fuse a BatchNormalization into the Conv, ConvTranspose or Gemm before it").rounds(),
    rule("fuse-add", Ops(&[Add]), fusions::fuse_add,
        "Fuse an Add for each channel into a layer's bias").rounds(),
    rule("fuse-mul", Ops(&[Mul]), fusions::fuse_mul,
        "Fuse a Mul for each channel into a layer's weight").rounds(),
    rule("matmul-add", Ops(&[Add]), fusions::matmul_add,
        "Make a Gemm of a MatMul of matrices and an Add").rounds(),
    rule("transpose-into-gemm", Ops(&[Gemm, MatMul]), transposes::transpose_into_gemm,
        "Let a Gemm transpose its own operand").rounds(),

    rule("layer-norm", Ops(&[Div, Mul]), norms::layer_norm,
        "Recognise LayerNormalization as PyTorch writes it").rounds().writes(LayerNormalization, 17),
    rule("keras-layer-norm", Ops(&[Add]), norms::keras_layer_norm,
        "Recognise LayerNormalization as Keras writes it").rounds().writes(LayerNormalization, 17),
    rule("rms-norm", Ops(&[Div, Mul]), norms::rms_norm,
        "Recognise RMSNormalization").rounds().writes(RMSNormalization, 23),
    rule("norm-casts", Ops(&[Cast]), norms::norm_casts,
        "Drop the Casts to and from float32 around a normalisation").rounds(),
    rule("norm-scale", Ops(&[Mul]), norms::norm_scale,
        "Make a Mul after a normalisation its scale").rounds(),
    rule("norm-bias", Ops(&[Add]), norms::norm_bias,
        "Make an Add after a LayerNormalization its bias").rounds(),
    rule("gelu", Ops(&[Div, Mul]), activations::gelu,
        "Recognise Gelu, with Erf or with Tanh").rounds().writes(Gelu, 20),
    rule("hard-sigmoid", Ops(&[Clip, Div, Mul]), activations::hard_sigmoid,
        "Recognise HardSigmoid").rounds(),
    rule("hard-swish", Ops(&[Mul]), activations::hard_swish,
        "Recognise HardSwish").rounds().writes(HardSwish, 14),
];
