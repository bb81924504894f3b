//! OpenVINO 2026.5. The operators are those that its ONNX front end registers.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::ir::Op::*;
use crate::ir::{Known, Node, ensure};

pub static TARGET: Target = Target {
    name: "openvino",
    title: "OpenVINO",
    importer: Some(Importer { operators: Operators::Beyond(OPERATORS), takes, ..IMPORTER }),
    is_offered: true,
    off: &["attention", "hard-sigmoid", "rotary-embedding"],
    ..BASE
};

const OPERATORS: &str = "AffineGrid And ArgMax ArgMin Attention BitShift BitwiseAnd BitwiseNot BitwiseOr \
    BitwiseXor BlackmanWindow Cast CastLike Celu CenterCropPad Col2Im Compress ConcatFromSequence ConstantOfShape \
    ConvInteger CumSum DeformConv DepthToSpace DequantizeLinear DFT DynamicQuantizeLinear Equal EyeLike \
    GatherElements GatherND GlobalLpPool Greater GreaterOrEqual GridSample GroupNormalization GRU HammingWindow \
    HannWindow Hardmax If IsInf IsNaN Less LessOrEqual Loop LpNormalization LpPool LSTM MatMulInteger MaxRoiPool \
    MaxUnpool Mean MeanVarianceNormalization Mish Mod Multinomial NegativeLogLikelihoodLoss NonMaxSuppression \
    NonZero Not OneHot Or QLinearConv QLinearMatMul QuantizeLinear RandomNormal RandomNormalLike RandomUniform \
    RandomUniformLike Range ReverseSequence RMSNormalization RNN RoiAlign RotaryEmbedding Scan Scatter \
    ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty SequenceInsert Shape Shrink \
    SimplifiedLayerNormalization Size SoftmaxCrossEntropyLoss Softsign SpaceToDepth SplitToSequence STFT Swish \
    TensorScatter ThresholdedRelu Tile TopK Trilu Unique Upsample Where Xor com.microsoft.Attention \
    com.microsoft.BiasAdd com.microsoft.BiasGelu com.microsoft.DequantizeLinear com.microsoft.DynamicQuantizeLSTM \
    com.microsoft.DynamicQuantizeMatMul com.microsoft.EmbedLayerNormalization com.microsoft.FastGelu \
    com.microsoft.FusedConv com.microsoft.FusedGemm com.microsoft.FusedMatMul com.microsoft.GatherBlockQuantized \
    com.microsoft.Gelu com.microsoft.GroupNorm com.microsoft.GroupQueryAttention com.microsoft.MatMulIntegerToFloat \
    com.microsoft.MatMulNBits com.microsoft.MultiHeadAttention com.microsoft.QLinearAdd \
    com.microsoft.QLinearAveragePool com.microsoft.QLinearConcat com.microsoft.QLinearLeakyRelu \
    com.microsoft.QLinearMul com.microsoft.QLinearReduceMean com.microsoft.QLinearSigmoid \
    com.microsoft.QLinearSoftmax com.microsoft.QLinearWhere com.microsoft.QuantizeLinear com.microsoft.QuickGelu \
    com.microsoft.RotaryEmbedding com.microsoft.SkipLayerNormalization \
    com.microsoft.SkipSimplifiedLayerNormalization";

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Pad => ensure(node.text_or("mode", "") != "wrap", "that wraps"),
        AveragePool => forms::plain_pool(node),
        Resize => ensure(!node.flag("antialias"), "that smooths"),
        _ => Ok(()),
    }
}
