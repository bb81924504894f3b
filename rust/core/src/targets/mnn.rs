//! MNN 3.6. The operators are those that its converter lists, less the ones that it gets wrong.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::ir::Op::*;
use crate::ir::{Known, Node, ensure};

pub static TARGET: Target = Target {
    name: "mnn",
    title: "MNN",
    importer: Some(Importer {
        operators: Operators::Beyond(OPERATORS),
        takes,
        best_opset: forms::AXES_AS_ATTRIBUTES,
        newest_opset: 22,
        misreads: forms::weights_in_blocks,
        ..IMPORTER
    }),
    off: &["transpose-into-gemm", "views-around-product"],
    rules: &[&forms::STATE_DEFAULTS, &forms::TRIM_CONSTANTS],
    ..BASE
};

const OPERATORS: &str = "And ArgMax ArgMin BitShift Cast CastLike Celu Compress ConcatFromSequence ConstantOfShape \
    CumSum DepthToSpace DequantizeLinear Det DynamicQuantizeLinear Equal Expm1 EyeLike GatherElements GatherND \
    GlobalLpPool Greater GreaterOrEqual GridSample GRU If LessOrEqual Log1p Loop LpNormalization LSTM MaxRoiPool \
    MaxUnpool MeanVarianceNormalization Mod NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Or \
    QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range ReverseSequence RNN RoiAlign \
    Scatter ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert \
    SequenceLength Shape Size SoftmaxCrossEntropyLoss Softsign SpaceToDepth SplitToSequence STFT ThresholdedRelu \
    Tile TopK Trilu Unique Upsample Where Xor";

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Gemm => ensure(
            !node.flag("transA") && node.float("alpha").is_none_or(|it| it == 1.0),
            "with a factor, or that transposes its input",
        ),
        MatMul => ensure(node.inputs().all(|operand| operand.rank() != Ok(1)), "of a vector"),
        Mod => ensure(!node.input(0).dtype().is_ok_and(|it| it.is_float()), "of floats"),
        Pad => forms::plain_pad(node),
        // Its integer kernels then mistake the layout of their operands.
        DequantizeLinear => ensure(node.input(0).constant().is_ok(), "of computed values"),
        Resize => forms::plain_resize(node),
        MaxPool => forms::plain_pool(node),
        _ => forms::reset_after_product(node),
    }
}
