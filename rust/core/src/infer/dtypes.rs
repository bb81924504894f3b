//! Element types.

use crate::ir::{DType, Node, Op, Trait};

pub fn of_output(node: Node, slot: usize) -> Option<DType> {
    use Op::*;
    let input = |slot| node.optional_input(slot)?.dtype().ok();
    let given = |name| node.dtype_attribute(name);
    match (node.op(), slot) {
        (And | Equal | Greater | GreaterOrEqual | IsInf | IsNaN | Less | LessOrEqual | OptionalHasElement, _) => {
            Some(DType::BOOL)
        }
        (ArgMax | ArgMin | NonMaxSuppression | NonZero | SequenceLength | Shape | Size, _) | (MaxPool | TopK, 1) => {
            Some(DType::I64)
        }
        (ConvInteger | MatMulInteger, _) | (EmbedLayerNormalization, 1) => Some(DType::I32),
        (Cast, _) => given("to"),
        (ConstantOfShape, _) => Some(node.fill_value().dtype()),
        (Bernoulli | EyeLike | RandomNormalLike | RandomUniformLike, _) => given("dtype").or(input(0)),
        (RandomNormal | RandomUniform, _) => given("dtype").or(Some(DType::F32)),
        (Multinomial, _) => given("dtype").or(Some(DType::I32)),
        // Before opset 10 the specification and onnxruntime disagree on the mask's type.
        (Dropout, 1) => (node.opset() >= 10).then_some(DType::BOOL),
        (DynamicQuantizeLinear, 1)
        | (DynamicQuantizeMatMul, _)
        | (SkipLayerNormalization | SkipSimplifiedLayerNormalization, 1 | 2) => Some(DType::F32),
        (DynamicQuantizeLinear, _) => Some(DType::U8),
        (QuantizeLinear | OrtQuantizeLinear, _) if node.optional_input(2).is_none() => {
            given("output_dtype").or(Some(DType::U8))
        }
        (DequantizeLinear, _) => given("output_dtype").or(input(1)),
        (LayerNormalization | SimplifiedLayerNormalization, 1..) => given("stash_type").or(Some(DType::F32)),
        (QGemm, _) if node.optional_input(8).is_none() => Some(DType::F32),
        (QGemm, _) => input(8),
        (QLinearConv | QLinearMatMul, _) => input(7),
        (BatchNormalization, 1..) => input(3),
        (Attention, 2) => input(2),
        (GroupQueryAttention, 1 | 2) if node.optional_input(3).is_some() => input(3),
        (op, _) if op.is(Trait::Quantizes) => input(2),
        (EmbedLayerNormalization | GatherBlockQuantized | MatMulIntegerToFloat | OneHot | QAttention, _) => input(2),
        (CastLike | OrtDequantizeLinear | QLinearConcat | QLinearWhere | Where, _) => input(1),
        (RMSNormalization | SimplifiedLayerNormalization, _) => input(1),
        // These tell the type again behind an operator that is unknown.
        (Add | Conv | ConvTranspose | Div | Gemm | MatMul | Mul | Sub, _) => input(0).or(input(1)),
        _ => input(0),
    }
}
