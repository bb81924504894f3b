//! GroupNormalization, written out as an InstanceNormalization between two Reshapes.

use crate::ir::{Class, DType, Known, Node, Op, Reason, Tensor, User, Value, ensure, matches};
use crate::rewrite::On::Ops;
use crate::rewrite::{Rewrite, Rule};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    Rule::new("group-norm", Ops(&[Op::Reshape]), group_norm,
        "Recognise GroupNormalization").rounds().writes(Op::GroupNormalization, 21),
];

/// The most channels for which a scale and a bias are stored that no Mul is about to pay for.
const MODEST_CHANNELS: i64 = 512;

fn readers(value: Value<'_>) -> impl Iterator<Item = Node<'_>> {
    value.uses().filter_map(move |(user, _)| if let User::Node(id) = user { Some(value.graph.node(id)) } else { None })
}

/// Whether a node is one of the two Reshapes of a written-out group norm, or the Shape that the second reads.
/// onnxruntime's optimizers and pnnx find the norm only by those very nodes, so the rules for views leave them be.
pub fn frames_group_norm(node: Node) -> bool {
    let closes = |node: Node| {
        let norm = node.optional_input(0).and_then(Value::any_producer).filter(|_| node.op() == Op::Reshape);
        norm.is_some_and(|norm| {
            norm.op() == Op::InstanceNormalization
                && norm.input(0).any_producer().is_some_and(|it| it.op() == Op::Reshape)
        })
    };
    let opens = |norm: Node| norm.op() == Op::InstanceNormalization && readers(norm.output()).take(1).any(closes);
    match node.op() {
        Op::Reshape => closes(node) || readers(node.output()).take(1).any(opens),
        Op::Shape => node.output().use_count() <= 4 && readers(node.output()).any(closes),
        _ => false,
    }
}

fn group_norm(closing: Node) -> Rewrite {
    let norm = closing.input(0).only_from(Op::InstanceNormalization)?;
    let opening = norm.input(0).producer()?;
    matches(opening.op().class() == Class::View)?;
    let (x, dtype) = (opening.input(0), closing.output().dtype()?);
    ensure(matches!(dtype, DType::F16 | DType::F32), "its type is not float32 or float16")?;
    ensure(x.shape()? == closing.output().shape()?, "it does not restore the shape that was normalised")?;
    let ([batch, channels, ..], [grouped_batch, groups, ..]) = (x.shape()?, norm.input(0).shape()?) else {
        return Err(Reason::NO_MATCH);
    };
    let (channels, groups) = channels.fixed().zip(groups.fixed()).ok_or(Reason("its channels are dynamic"))?;
    ensure(batch == grouped_batch && groups > 0 && channels % groups == 0, "its groups are not whole channels")?;
    let is_scaled = closing.output().use_count() == 1 && readers(closing.output()).all(|next| next.op() == Op::Mul);
    let has_room = channels <= MODEST_CHANNELS || (is_scaled && channels <= 1 << 16);
    ensure(has_room, "a scale for each channel would grow the file")?;
    let by_channel = |slot| {
        let by_group = norm.input(slot).constant().ok().filter(|it| it.dims() == [groups]);
        let by_group = by_group.ok_or(Reason("its scale or its bias is computed"))?.floats()?;
        let repeated = by_group.into_iter().flat_map(|value| std::iter::repeat_n(value, (channels / groups) as usize));
        Known::Ok(Tensor::from_floats(dtype, &[channels], repeated))
    };
    let fused = closing.make(Op::GroupNormalization, [x]).input(1, by_channel(1)?).input(2, by_channel(2)?);
    Ok(fused.attribute("epsilon", norm.float("epsilon").unwrap_or(1e-5)).attribute("num_groups", groups).into())
}
