//! Forms of operators that several importers refuse or misread, and rules that several need.

use crate::Options;
use crate::dim::Dim;
use crate::ir::Op::*;
use crate::ir::{Known, Node, Reason, Tensor, Trait, ensure};
use crate::ops::schema::{history, in_force};
use crate::rewrite::On::Ops;
use crate::rewrite::{Draft, Patch, Rewrite, Rule};

/// Later, reductions, Pad and Resize have their axes, and Split its parts, in ways that some importers pass over.
pub const AXES_AS_ATTRIBUTES: i64 = 17;

#[rustfmt::skip]
pub static STATE_DEFAULTS: Rule = Rule::new("state-defaults",
    Ops(&[ArgMax, ArgMin, Gather, InstanceNormalization, LayerNormalization, LogSoftmax, OneHot, Pad,
        ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin,
        ReduceProd, ReduceSum, ReduceSumSquare, Resize, Softmax]), state_defaults,
    "For importers that have other defaults than ONNX, state an operator's axis, mode, `epsilon` and `keepdims`");

fn state_defaults(node: Node) -> Rewrite {
    const STATED: [&str; 6] = ["axis", "coordinate_transformation_mode", "epsilon", "keepdims", "mode", "nearest_mode"];
    // pnnx takes neither a lookup that states its axis, nor an interpolation that says how to round.
    let is_idle = |name: &str| match node.op() {
        Gather => node.input(0).constant().is_ok(),
        _ => name == "nearest_mode" && node.text_or("mode", "nearest") != "nearest",
    };
    let defaults = in_force(history(node.op_type()), node.opset()).into_iter().flat_map(|it| it.defaults());
    let mut missing = defaults
        .filter_map(|it| {
            Some((
                *STATED.iter().find(|&&name| it.name == name && node.attribute(name).is_none() && !is_idle(name))?,
                it.value,
            ))
        })
        .peekable();
    crate::ir::matches(missing.peek().is_some())?;
    Ok(missing.fold(node.draft(), |draft: Draft, (name, value)| draft.attribute(name, value)).into())
}

#[rustfmt::skip]
pub static TRIM_CONSTANTS: Rule = Rule::new("trim-constants", Ops(&[Add, Div, Mul, Sub]), trim_constants,
    "For MNN and OpenCV, write a scalar or a vector that has further axes of size 1 without them");

fn trim_constants(node: Node) -> Rewrite {
    let is_padded = |&slot: &usize| {
        let dims = node.input(slot).constant().map_or(&[][..], Tensor::dims);
        matches!(dims, [padding @ .., _] if !padding.is_empty() && padding.iter().all(|&size| size == 1))
    };
    let slot = (0..2).find(is_padded).ok_or(Reason::NO_MATCH)?;
    ensure(node.input(1 - slot).rank()? >= node.input(slot).rank()?, "it adds axes to the result")?;
    let constant = node.input(slot).replaceable()?;
    let length = [constant.count() as i64];
    Ok(Patch::rewire(node, slot, constant.reshaped(if length == [1] { &[] } else { &length })))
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

pub fn weights_in_blocks(options: &Options) -> Option<&'static str> {
    options.quantize.map(|_| "weights in blocks, which {quantize} writes; quantize with its own tools")
}

pub fn plain_pool(node: Node) -> Known<()> {
    let any = |name, usual| node.ints(name).unwrap_or_default().iter().any(|&it| it != usual);
    let counts_overhang = node.flag("ceil_mode") && node.flag("count_include_pad") && any("pads", 0);
    ensure(!any("dilations", 1), "with dilations")
        .and(ensure(!counts_overhang, "that rounds up and counts its padding"))
}

pub fn plain_resize(node: Node) -> Known<()> {
    ensure(node.text_or("mode", "") != "cubic" && !node.flag("antialias"), "that is cubic or smooths")
}

/// As in PyTorch. Unless `is_strict`, also by whole factors, where all ways to round agree.
pub fn nearest_rounds_down(resize: Node, is_strict: bool) -> Known<()> {
    let is_down = resize.text_or("nearest_mode", "") == "floor"
        && resize.text_or("coordinate_transformation_mode", "") == "asymmetric";
    let is_fractional =
        |(from, to): (&Dim, &Dim)| from.fixed().zip(to.fixed()).is_some_and(|(a, b)| a > 0 && b % a != 0);
    let has_fraction = resize
        .input(0)
        .shape()
        .unwrap_or_default()
        .iter()
        .zip(resize.output().shape().unwrap_or_default())
        .any(is_fractional);
    let is_nearest = resize.opset() >= 11 && resize.text_or("mode", "nearest") == "nearest";
    ensure(!is_nearest || is_down || !(is_strict || has_fraction), "that rounds to the nearest pixel")
}
