//! ncnn, through its converter pnnx, as of October 2026. It has no integers, comparisons or choices.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::Options;
use crate::ir::Op::*;
use crate::ir::{DType, Known, Node, Reason, Tensor, Trait, ensure, matches};
use crate::rewrite::On::Ops;
use crate::rewrite::{Rewrite, Rule};

pub static TARGET: Target = Target {
    name: "ncnn",
    title: "ncnn",
    importer: Some(Importer {
        operators: Operators::Beyond(OPERATORS),
        takes,
        misreads,
        best_opset: forms::AXES_AS_ATTRIBUTES,
        max_rank: 4,
        folds_sizes: true,
        ..IMPORTER
    }),
    has_implicit_batch: true,
    off: &["select-by-gather", "windows-to-gather", "zero-bias"],
    rules: &[&forms::STATE_DEFAULTS, &STATE_BIAS, &PLAIN_LOOKUP],
    ..BASE
};

const OPERATORS: &str = "Celu GridSample GroupNormalization GRU LSTM Mish Mod RMSNormalization RNN Shrink Swish";

fn misreads(options: &Options) -> Option<&'static str> {
    (options.dtype == Some(DType::F16))
        .then_some("the Casts that {dtype=float16} writes; pnnx itself stores weights in float16")
}

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Gather if node.input(0).constant().is_ok() => Ok(()),
        Gather => ensure(node.input(1).rank() == Ok(0), "of several indices")
            .and(ensure(node.axis_or(0) != Ok(0), "on the first axis, which may be its batch")),
        InstanceNormalization => ensure(node.input(0).rank() != Ok(3) || is_pytorch_group_norm(node), "of rank 3"),
        AveragePool | MaxPool => forms::plain_pool(node),
        ReduceSum => ensure(node.optional_input(1).is_none(), "with its axes as an input"),
        Resize => ensure(!node.flag("antialias"), "that smooths").and(forms::nearest_rounds_down(node, true)),
        Pad if node.optional_input(2).is_some_and(|fill| !fill.is_filled_with(0.0)) => Err(Reason("with a value")),
        Max | Min => ensure(node.input_slots().len() == 2, "of more than two operands"),
        Pad => forms::plain_pad(node).and(ensure(
            !node.padding().is_ok_and(|all| all.iter().take(2).any(|(a, b)| *a != 0 || *b != 0)),
            "of the channels",
        )),
        Pow => ensure(
            !node.input(1).scalar().is_ok_and(|it| it.to_f64().fract() == 0.0 && it.to_f64() != 2.0),
            "with a whole exponent",
        ),
        Split => ensure(node.optional_input(1).is_some() || node.attribute("split").is_some(), "without sizes"),
        Slice => ensure(node.slicings().unwrap_or_default().iter().all(|cut| cut.step == 1), "with steps"),
        op if op.is(Trait::Recurrent) => {
            forms::reset_after_product(node).and(ensure(has_pytorch_views(node), "in another form than PyTorch's"))
        }
        _ => forms::softmax_on_one_axis(node),
    }
}

fn is_pytorch_group_norm(norm: Node) -> bool {
    let target = norm.input(0).produced_by(Reshape).and_then(|reshape| reshape.input(1).constant()?.integers());
    matches!(target.as_deref(), Ok([0, _, -1])) && norm.output().readers().any(super::protected::frames_group_norm)
}

/// pnnx finds a recurrent layer together with the views that drop the axis of its directions.
fn has_pytorch_views(layer: Node) -> bool {
    let is_expected = |view: Node| match layer.text_or("direction", "forward") == "forward" {
        true => view.op() == Squeeze,
        false => view.op() == Transpose && view.output().readers().all(|next| next.op() == Reshape),
    };
    let gives_state = layer.output_slots().skip(1).flatten().any(|state| state.is_used());
    let sequence = layer.optional_output(0).filter(|sequence| sequence.use_count() == 1 && !sequence.is_output());
    sequence.is_some_and(|sequence| sequence.readers().all(is_expected))
        && (!gives_state || layer.optional_input(5).is_some())
}

#[rustfmt::skip]
static STATE_BIAS: Rule = Rule::new("state-bias", Ops(&[LayerNormalization]), state_bias,
    "For ncnn, give a LayerNormalization that has no bias one of zeros").rounds();

fn state_bias(norm: Node) -> Rewrite {
    matches(norm.optional_input(2).is_none())?;
    let scale = norm.input(1).constant().map_err(|_| Reason("its scale is computed"))?;
    let zeros = Tensor::from_floats(scale.dtype(), scale.dims(), std::iter::repeat_n(0.0, scale.count() as usize));
    Ok(norm.draft().input(2, zeros).into())
}

#[rustfmt::skip]
static PLAIN_LOOKUP: Rule = Rule::new("plain-lookup", Ops(&[Gather]), plain_lookup,
    "For ncnn, drop `axis=0` from the Gather of a table, which pnnx then takes for an embedding");

fn plain_lookup(gather: Node) -> Rewrite {
    matches(gather.int("axis") == Some(0))?;
    ensure(gather.input(0).constant().is_ok(), "it reads no table")?;
    Ok(gather.draft().without_attribute("axis").into())
}
