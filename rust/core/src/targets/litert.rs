//! LiteRT, through onnx2tf 2.6. The operators are those that its direct back end lowers to built-in ones.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::ir::Op::*;
use crate::ir::{Known, Node, ensure};

pub static TARGET: Target = Target {
    name: "litert",
    title: "LiteRT",
    importer: Some(Importer { operators: Operators::Beyond(OPERATORS), takes, ..IMPORTER }),
    ..BASE
};

const OPERATORS: &str = "AffineGrid And ArgMax ArgMin Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor \
    BlackmanWindow Cast CastLike Celu CenterCropPad Col2Im Compress ConstantOfShape ConvInteger CumProd CumSum \
    DeformConv DepthToSpace DequantizeLinear Det DFT DynamicQuantizeLinear Equal EyeLike GatherElements GatherND \
    GlobalLpPool Greater GreaterOrEqual GridSample GroupNormalization GRU HammingWindow HannWindow If IsInf IsNaN \
    Less LessOrEqual Loop LpNormalization LpPool LSTM MaxRoiPool MaxUnpool Mean MeanVarianceNormalization \
    MelWeightMatrix Mish Mod NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot OptionalHasElement Or \
    QLinearConv QLinearMatMul QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range \
    ReverseSequence RNN RoiAlign Scatter ScatterElements ScatterND Shape Shrink Size SoftmaxCrossEntropyLoss \
    Softsign SpaceToDepth STFT TensorScatter ThresholdedRelu Tile TopK Trilu Unique Upsample Where Xor";

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Conv => ensure(node.input(0).rank() != Ok(3) || node.int("group").unwrap_or(1) == 1, "of one axis, in groups"),
        Mod => ensure(!node.flag("fmod"), "that truncates"),
        Pad => ensure(node.text_or("mode", "") != "wrap", "that wraps"),
        Slice => forms::forward_slice(node),
        _ => forms::softmax_on_one_axis(node),
    }
}
