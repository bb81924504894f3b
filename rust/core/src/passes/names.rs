//! The names under which the passes make their edits.

use crate::rewrite::Rule;

pub static INLINE_FUNCTIONS: Rule = Rule::pass("inline-functions", "Replace calls of local functions by their bodies");
pub static CONVERT_OPSET: Rule = Rule::pass(
    "convert-opset",
    "Convert to the opset that was asked for, also in an exact run. Only operators that it writes out round",
)
.rounds();
pub static WRITE_OUT: Rule =
    Rule::pass("write-out", "Write out in other operators what the target lacks, or what the result is to do without")
        .rounds();
pub static OWN_OPERATORS: Rule =
    Rule::pass("provider-operators", "For WebGPU and CUDA, write onnxruntime's own attention and rotation").rounds();
pub static CACHE_IN_PLACE: Rule =
    Rule::pass("cache-in-place", "For onnxruntime-genai, write each causal Attention as a GroupQueryAttention")
        .rounds();
pub static SELECT_EARLY: Rule = Rule::pass(
    "select-early",
    "Where only the last token's logits are wanted, run the last layers on that token alone",
)
.rounds();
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

pub static ALL: &[&Rule] = &[
    &INLINE_FUNCTIONS,
    &CONVERT_OPSET,
    &WRITE_OUT,
    &OWN_OPERATORS,
    &CACHE_IN_PLACE,
    &SELECT_EARLY,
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
