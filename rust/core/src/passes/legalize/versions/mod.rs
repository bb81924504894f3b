//! What each version of each standard operator changed, read from ONNX's changelog.
//!
//! A version that is not listed cannot be crossed. These are left out on purpose:
//! - Pad 2 and Tile 6, whose earlier versions are not specified well enough to say what they mean;
//! - Scan 9, which lost its batch axis and the lengths of its sequences;
//! - the first version of each operator, below which it is written out, if it has an expansion.
//!
//! Where the specification changed and onnxruntime computes the same at both versions, the meaning counts as the
//! same: OneHot 11 for negative indices, ConvTranspose 11 for the side that is padded more.

mod attention;
pub mod experiments;
mod indexing;
mod layers;
pub mod legacy;
mod norms;
mod reshape;
mod resize;
mod types;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::ir::{NEWEST_OPSET, Node};
use crate::ops::expand::{self, LOWEST_OPSET};
use crate::ops::schema::{Signature, history, in_force};
use crate::rewrite::Rewrite;

/// Takes a node across one version of its operator, or says why it cannot. The node has its required inputs.
pub type Conversion = fn(Node) -> Rewrite;

/// In a direction without a conversion, a node keeps its meaning provided that it fits the signature on the other
/// side, once it is rid of attributes that only state their defaults.
pub struct Change {
    opset: i64,
    operators: &'static str,
    pub up: Option<Conversion>,
    pub down: Option<Conversion>,
}

pub fn change(operator: &[u8], opset: i64) -> Option<&'static Change> {
    static INDEX: LazyLock<FxHashMap<(&[u8], i64), &Change>> = LazyLock::new(|| {
        let entries = |change: &'static Change| {
            change.operators.split(' ').map(move |name| ((name.as_bytes(), change.opset), change))
        };
        CHANGES.iter().flat_map(entries).collect()
    });
    INDEX.get(&(operator, opset)).copied()
}

/// Whether a node of the standard domain that is written for opset `from` can stand as it is in a graph of `to`.
pub fn means_the_same(node: Node, from: i64, to: i64) -> bool {
    let versions = history(node.op_type());
    let is_crossed = |version: &&Signature| (from >= version.since) != (to >= version.since);
    let is_harmless = |version: &Signature| {
        let needs_nothing = |change: &Change| {
            if to > from { change.up.is_none() } else { to >= LOWEST_OPSET && change.down.is_none() }
        };
        change(node.op_type(), version.since).is_some_and(needs_nothing)
            && in_force(versions, to).is_some_and(|reached| reached.misfit(node).is_none())
    };
    from.max(to) <= NEWEST_OPSET && versions.iter().filter(is_crossed).all(is_harmless)
}

const fn same(opset: i64, operators: &'static str) -> Change {
    Change { opset, operators, up: None, down: None }
}

const fn up(opset: i64, operators: &'static str, up: Conversion) -> Change {
    Change { up: Some(up), ..same(opset, operators) }
}

const fn down(opset: i64, operators: &'static str, down: Conversion) -> Change {
    Change { down: Some(down), ..same(opset, operators) }
}

const fn both(opset: i64, operators: &'static str, up: Conversion, down: Conversion) -> Change {
    Change { opset, operators, up: Some(up), down: Some(down) }
}

/// No model is lowered below opset 11, so the rows up to there hold only upwards.
#[rustfmt::skip]
static CHANGES: &[Change] = &[
    same(2, "Split"),
    up(2, "GlobalLpPool LpPool", legacy::whole_power),
    same(3, "GRU"),
    up(4, "Concat", legacy::state_concat_axis),
    up(5, "Reshape", legacy::shape_to_input),
    same(6, "Gemm"),
    up(6, "Cast", legacy::number_type),
    up(6, "Selu", legacy::state_selu_constants),
    up(6, "Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid InstanceNormalization \
        LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Sigmoid Sqrt Sub Sum Tanh",
        legacy::drop_consumed_inputs),
    same(7, "AveragePool"),
    up(7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor", legacy::broadcast_from_the_end),
    up(7, "BatchNormalization Dropout", legacy::is_test),
    up(7, "Gemm", legacy::drop_broadcast),
    up(7, "GRU LSTM RNN", legacy::drop_output_sequence),
    up(7, "PRelu", legacy::slopes_by_channel),
    up(7, "Upsample", legacy::list_scales),
    same(8, "Max MaxPool Mean Min Sum"),
    same(9, "Cast Constant Flatten Gemm Greater Less MatMul PRelu"),
    up(9, "BatchNormalization", norms::batch_by_channel),
    up(9, "Upsample", resize::scales_to_input),
    same(10, "AveragePool MaxPool"),
    up(10, "Dropout", layers::mask_is_unused),
    up(10, "Slice", indexing::slice_bounds_to_inputs),
    up(10, "TopK", indexing::count_to_input),
    up(10, "Upsample", resize::upsample_to_resize),
    same(11, "ArgMax ArgMin AveragePool Compress Concat Constant Conv ConvTranspose DepthToSpace Equal Flatten \
        Gather Gemm Hardmax If LogSoftmax Loop LpPool MaxPool MaxUnpool NonMaxSuppression OneHot ReduceL1 \
        ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum \
        ReduceSumSquare Scan Slice Softmax Split Squeeze TopK Unsqueeze"),
    up(11, "Clip", types::bounds_to_inputs),
    up(11, "Pad", indexing::pads_to_input),
    up(11, "Resize", resize::spell_out_sampling),
    up(11, "Scatter", indexing::scatter_elements),
    same(12, "ArgMax ArgMin GatherND MaxPool ReduceMax ReduceMin"),
    down(12, "Clip Max Min", types::select_integers),
    down(12, "Constant", types::constant_as_tensor),
    both(12, "Dropout", layers::ratio_to_input, layers::dropout_is_inference),
    down(12, "Pow", types::exponent_like_base),
    same(13, "Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Erf Exp Expand \
        Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less Log Loop MatMul \
        Max Mean Min Mod Mul Neg NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal ReduceL1 ReduceL2 \
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare Relu Reshape \
        ScatterElements ScatterND Shape Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss SpaceToDepth Sqrt \
        Sub Sum Tanh Tile Transpose"),
    down(13, "DequantizeLinear QuantizeLinear", types::is_per_tensor),
    both(13, "Hardmax LogSoftmax Softmax", layers::softmax_on_one_axis, layers::softmax_on_last_axes),
    both(13, "ReduceSum Split Squeeze Unsqueeze", indexing::list_to_input, indexing::list_to_attribute),
    both(13, "Resize", resize::omit_empty_operands, resize::give_empty_operands),
    up(13, "MeanVarianceNormalization", norms::state_axes),
    same(14, "Add CumSum Div GRU Identity LSTM Mul RNN Relu Sub"),
    both(14, "BatchNormalization", norms::batch_is_inference, norms::batch_is_inference),
    down(14, "Reshape", reshape::copy_zeros),
    same(15, "BatchNormalization Pow"),
    down(15, "Shape", indexing::slice_shape),
    same(16, "GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan ScatterElements ScatterND Where"),
    both(16, "RoiAlign", resize::keep_unshifted_regions, resize::regions_are_unshifted),
    same(18, "OptionalGetElement OptionalHasElement"),
    down(18, "LpPool", layers::is_not_dilated),
    down(18, "Pad", indexing::pad_all_axes),
    both(18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd \
        ReduceSumSquare", indexing::list_to_input, indexing::list_to_attribute),
    down(18, "Resize", resize::resize_all_axes),
    down(18, "ScatterElements ScatterND", indexing::scatter_adds_or_multiplies),
    both(18, "Split", indexing::count_parts, indexing::size_parts),
    same(19, "Constant DequantizeLinear Equal Identity If Loop Reshape Scan Shape Size"),
    down(19, "AveragePool", layers::is_not_dilated),
    down(19, "Cast CastLike QuantizeLinear", types::drop_saturation),
    down(19, "Pad", indexing::pad_does_not_wrap),
    down(19, "Resize", resize::is_not_symmetric),
    same(20, "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin"),
    both(20, "DFT", layers::signal_axis_to_input, layers::signal_axis_to_attribute),
    both(20, "GridSample", resize::grid_modes_of_any_rank, resize::grid_modes_of_images),
    same(21, "Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QLinearMatMul \
        Reshape Scan Shape Size Squeeze Transpose Unsqueeze"),
    both(21, "GroupNormalization", norms::groups_to_channels, expand::group_norm_per_channel),
    down(21, "QuantizeLinear", types::type_by_zero_point),
    same(22, "Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu \
        EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish \
        InstanceNormalization LSTM LpNormalization MaxRoiPool MaxUnpool Mish Multinomial \
        NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike RoiAlign \
        Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu"),
    down(22, "AveragePool LpPool MaxPool", layers::windows_start_inside),
    same(23, "Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape Size Squeeze \
        Transpose Unsqueeze"),
    down(23, "DequantizeLinear QuantizeLinear", types::computes_like_scale),
    same(24, "Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear Reshape Scan \
        Shape Size SplitToSequence Squeeze TopK Transpose Unsqueeze"),
    both(24, "Attention", attention::mask_is_not_broadcast, attention::pad_mask),
    both(24, "Cast CastLike", types::infinity_is_unchanged, types::infinity_is_unchanged),
    same(25, "Attention Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad \
        QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze"),
    same(27, "Range"),
    same(28, "BitShift Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional OptionalGetElement \
        OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp ReverseSequence SpaceToDepth Unique"),
    down(28, "Mod", types::floored_is_of_integers),
    same(29, "CausalConvWithState LinearAttention ScatterElements"),
    down(29, "GatherND ScatterND", types::widen_indices),
    down(29, "MeanVarianceNormalization", norms::state_axes),
    down(29, "Gemm", layers::multiplies_matrices),
    both(29, "HammingWindow", layers::state_coefficients, layers::has_old_coefficients),
];
