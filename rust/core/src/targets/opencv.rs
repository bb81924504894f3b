//! OpenCV's module dnn. A result is for both 4.13 and 5.1, so this is what both take.

use super::{BASE, IMPORTER, Importer, Target, forms};
use crate::ir::Op::*;
use crate::ir::{Known, Node, ensure};

pub static TARGET: Target = Target {
    name: "opencv",
    title: "OpenCV",
    importer: Some(Importer { operators: OPERATORS, takes, ..IMPORTER }),
    rules: &[&forms::STATE_DEFAULTS],
    ..BASE
};

const OPERATORS: &str = "ArgMax ArgMin Cast Celu ConstantOfShape CumSum DepthToSpace DequantizeLinear Equal \
    GatherElements Greater GreaterOrEqual GroupNormalization GRU Less LessOrEqual LSTM Mean Mish Mod Not QLinearConv \
    QLinearMatMul QuantizeLinear Range Scatter ScatterElements ScatterND Shape Shrink Softsign SpaceToDepth Swish \
    ThresholdedRelu Tile TopK Upsample Where";

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Einsum => ensure(node.inputs().all(|operand| operand.rank() != Ok(1)), "of a vector"),
        InstanceNormalization => ensure(node.input(0).rank() != Ok(3), "of rank 3"),
        Pad => forms::plain_pad(node),
        Resize => ensure(
            node.text_or("mode", "") != "cubic" && !node.input(0).rank().is_ok_and(|rank| rank != 4),
            "that is cubic, or of another rank than 4",
        ),
        Slice => forms::forward_slice(node),
        Unsqueeze => ensure(!node.unsqueezed_axes().is_ok_and(|axes| axes.len() > 1), "of several axes"),
        _ => forms::reset_after_product(node).and(forms::softmax_on_one_axis(node)),
    }
}
