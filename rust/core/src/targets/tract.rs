//! tract 0.23. The operators are those that its ONNX front end registers, less the ones that it gets wrong.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::dim::Dim;
use crate::ir::Op::*;
use crate::ir::{Known, Node, Trait, ensure};

pub static TARGET: Target = Target {
    name: "tract",
    title: "tract",
    importer: Some(Importer {
        operators: Operators::Beyond(OPERATORS),
        takes,
        misreads: forms::weights_in_blocks,
        ..IMPORTER
    }),
    fails_in_half: |node| (node.op() == Gemm).then_some("tract would mix the types of a Gemm"),
    off: &["zero-state"],
    solves_dims: true,
    ..BASE
};

const OPERATORS: &str = "And ArgMax ArgMin Attention BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor \
    BlackmanWindow Cast CastLike Celu Compress ConstantOfShape ConvInteger CumSum DepthToSpace DequantizeLinear DFT \
    DynamicQuantizeLinear Equal EyeLike GatherElements GatherND Greater GreaterOrEqual GridSample GroupNormalization \
    GRU HammingWindow HannWindow Hardmax If IsInf IsNaN Less LessOrEqual LpNormalization LSTM MatMulInteger Mean \
    MeanVarianceNormalization MelWeightMatrix Mish Mod Multinomial NonMaxSuppression NonZero Not OneHot Or \
    QLinearConv QLinearMatMul QuantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range \
    RMSNormalization RNN RotaryEmbedding Scan Scatter ScatterElements ScatterND Shape Shrink \
    SimplifiedLayerNormalization Size Softsign SpaceToDepth STFT Swish ThresholdedRelu Tile TopK Trilu Where Xor \
    ai.onnx.ml.ArrayFeatureExtractor ai.onnx.ml.CategoryMapper ai.onnx.ml.LinearClassifier \
    ai.onnx.ml.LinearRegressor ai.onnx.ml.Normalizer ai.onnx.ml.TreeEnsembleClassifier com.microsoft.BiasGelu \
    com.microsoft.FastGelu com.microsoft.GroupQueryAttention com.microsoft.MatMulNBits \
    com.microsoft.MultiHeadAttention com.microsoft.QuickGelu com.microsoft.SkipLayerNormalization";

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Pad => forms::plain_pad(node),
        op if op.is(Trait::Recurrent) => {
            let has_fixed_batch = node.input(0).shape().is_ok_and(|shape| shape.get(1).and_then(Dim::fixed).is_some());
            ensure(has_fixed_batch || node.optional_input(5).is_some(), "of a dynamic batch without a state")
        }
        _ => Ok(()),
    }
}
