//! Apache TVM 0.27, through the ONNX front end of Relax. The operators are those of its map of converters.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::ir::{Known, Node, Op, ensure};

pub static TARGET: Target = Target {
    name: "tvm",
    title: "TVM",
    importer: Some(Importer {
        operators: Operators::Beyond(OPERATORS),
        takes,
        misreads: forms::weights_in_blocks,
        ..IMPORTER
    }),
    ..BASE
};

const OPERATORS: &str = "AffineGrid And ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast \
    CastLike Compress ConcatFromSequence ConstantOfShape CumSum DepthToSpace DequantizeLinear DynamicQuantizeLinear \
    Equal EyeLike GatherElements GatherND GlobalLpPool Greater GreaterOrEqual GridSample GroupNormalization Hardmax \
    If IsInf IsNaN Less LessOrEqual LpPool MatMulInteger MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Mish \
    Mod NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or QuantizeLinear Range \
    RMSNormalization RoiAlign Scatter ScatterElements ScatterND SequenceAt SequenceConstruct SequenceEmpty \
    SequenceErase SequenceInsert SequenceLength Shape Shrink Size Softsign SpaceToDepth SplitToSequence \
    ThresholdedRelu Tile TopK Trilu Unique Upsample Where Xor com.microsoft.Attention com.microsoft.BiasGelu \
    com.microsoft.EmbedLayerNormalization com.microsoft.FastGelu com.microsoft.SkipLayerNormalization";

fn takes(node: Node) -> Known<()> {
    let has_stated_shape = node.op() == Op::Expand && node.input(1).constant().is_ok();
    ensure(!has_stated_shape || node.input(0).fixed_shape().is_ok(), "of a dynamic tensor to a constant shape")
}
