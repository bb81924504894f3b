//! Forms of operators that several importers refuse or misread, and rules that several need.

use crate::ir::Op::*;
use crate::ir::{Known, Node, Trait, ensure};
use crate::ops::schema::{history, in_force};
use crate::rewrite::On::Ops;
use crate::rewrite::{Draft, Rewrite, Rule};

#[rustfmt::skip]
pub static STATE_DEFAULTS: Rule = Rule::new("state-defaults",
    Ops(&[ArgMax, ArgMin, Gather, LogSoftmax, ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin,
        ReduceProd, ReduceSum, ReduceSumSquare, Resize, Softmax]), state_defaults,
    "For importers that have other defaults than ONNX, state an operator's axis, mode and `keepdims`");

fn state_defaults(node: Node) -> Rewrite {
    const STATED: [&str; 5] = ["axis", "coordinate_transformation_mode", "keepdims", "mode", "nearest_mode"];
    let defaults = in_force(history(node.op_type()), node.opset()).into_iter().flat_map(|it| it.defaults());
    let mut missing = defaults
        .filter_map(|it| {
            Some((*STATED.iter().find(|&&name| it.name == name && node.attribute(name).is_none())?, it.value))
        })
        .peekable();
    crate::ir::matches(missing.peek().is_some())?;
    Ok(missing.fold(node.draft(), |draft: Draft, (name, value)| draft.attribute(name, value)).into())
}

/// It neither wraps nor crops.
pub fn plain_pad(node: Node) -> Known<()> {
    ensure(node.text_or("mode", "") != "wrap", "that wraps")?;
    let crops = node.padding().is_ok_and(|all| all.iter().any(|(a, b)| a.bounds().max.min(b.bounds().max) < 0));
    ensure(!crops, "that crops")
}

pub fn forward_slice(node: Node) -> Known<()> {
    ensure(node.slicings().unwrap_or_default().iter().all(|cut| cut.step > 0), "that runs backwards")
}

/// Before opset 13, importers take a Softmax for that of later ones.
pub fn softmax_on_one_axis(node: Node) -> Known<()> {
    let spans_more =
        |axis: usize| node.input(0).shape().is_ok_and(|shape| shape[axis + 1..].iter().any(|dim| *dim != 1));
    ensure(
        !node.op().is(Trait::Softmax) || node.opset() >= 13 || !node.axis_or(1).is_ok_and(spans_more),
        "over several axes",
    )
}

/// As in PyTorch.
pub fn reset_after_product(node: Node) -> Known<()> {
    ensure(node.op() != GRU || node.flag("linear_before_reset"), "that resets its state before the product")
}
