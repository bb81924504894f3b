//! TensorRT 10, by the list of operators and the source of its ONNX parser. None of this has been run.

use super::{BASE, IMPORTER, Importer, Operators, Quantized, Target, forms};
use crate::ir::Op::*;
use crate::ir::{Known, Node, Value, ensure};

pub static TARGET: Target = Target {
    name: "tensorrt",
    title: "TensorRT",
    importer: Some(Importer {
        operators: Operators::Beyond(OPERATORS),
        takes,
        newest_opset: 21,
        max_rank: 8,
        ..IMPORTER
    }),
    quantized: Quantized::Symmetric,
    ..BASE
};

const OPERATORS: &str = "And ArgMax ArgMin Cast CastLike Celu ConstantOfShape CumSum DeformConv DepthToSpace \
    DequantizeLinear Equal EyeLike GatherElements GatherND GlobalLpPool Greater GreaterOrEqual GridSample \
    GroupNormalization GRU Hardmax If IsInf IsNaN Less LessOrEqual Loop LpNormalization LpPool LSTM Mean \
    MeanVarianceNormalization Mish Mod NonMaxSuppression NonZero Not OneHot Or QuantizeLinear RandomNormal \
    RandomNormalLike RandomUniform RandomUniformLike Range ReverseSequence RNN RoiAlign Scan Scatter ScatterElements \
    ScatterND Shape Shrink Size Softsign SpaceToDepth ThresholdedRelu Tile TopK Trilu Upsample Where Xor";

fn takes(node: Node) -> Known<()> {
    const MAX_K: f64 = 3840.0;
    let has_more_results = node.output_slots().skip(1).flatten().any(Value::is_used);
    match node.op() {
        AveragePool | LpPool | MaxPool => {
            ensure(node.ints("dilations").unwrap_or_default().iter().all(|&it| it == 1), "with dilations")
                .and(ensure(!has_more_results, "that returns indices"))
        }
        DequantizeLinear | QuantizeLinear => {
            ensure(node.optional_input(2).is_none_or(|zero| zero.is_filled_with(0.0)), "with a zero point")
        }
        GridSample => ensure(!node.input(0).rank().is_ok_and(|rank| rank != 4), "of another rank than 4"),
        LayerNormalization => ensure(!has_more_results, "that returns its statistics"),
        LSTM => ensure(!node.flag("layout") && !node.flag("input_forget"), "with the batch first, or coupled gates"),
        Resize => forms::plain_resize(node),
        ScatterND => ensure(node.text_or("reduction", "none") == "none", "that reduces"),
        TopK => {
            let k = node.scalar_param("k", 1).ok().flatten();
            ensure(k.is_none_or(|k| k.to_f64() <= MAX_K), "of more than 3,840 elements")
        }
        _ => Ok(()),
    }
}
