//! The weight of a layer, and which of its axes meet the channels that the layer reads and those that it computes.

use std::iter::successors;

use crate::ir::{DType, Known, Node, Op, Reason, Role, Trait, Value, matches};

/// The channels of a layer's operand or result.
pub struct Channels {
    /// How many axes follow them there.
    pub trailing: usize,
    /// The axis of the weight that runs over them.
    pub axis: usize,
}

impl Role {
    pub fn is_weight(self) -> bool {
        matches!(self, Self::Gain | Self::Kernel | Self::Matrix | Self::Recurrence)
    }
}

/// The input that is an operator's first weight.
pub fn slot(op: Op) -> Option<usize> {
    [Role::Matrix, Role::Kernel, Role::Gain, Role::Recurrence].into_iter().find_map(|role| op.slot_of(role))
}

pub fn of(layer: Node<'_>) -> Known<Value<'_>> {
    slot(layer.op()).and_then(|slot| layer.optional_input(slot)).ok_or(Reason::NO_MATCH)
}

/// Whether a product is one of those that calibration leaves among quantized layers, to undo a change of basis: by a
/// square matrix or a single column, which is stored in float16.
pub fn is_adapter(product: Node) -> bool {
    const NEAR: usize = 32;
    let Some(operand) = product.optional_input(1).filter(|_| matches!(product.op(), Op::MatMul | Op::Gemm)) else {
        return false;
    };
    let stored = operand.produced_by(Op::Cast).map_or(operand, |cast| cast.input(0)).constant();
    let is_in_blocks = |node: Node| {
        node.op().slot_of(Role::Scales).is_some() || (node.op() == Op::DequantizeLinear && node.flag("block_size"))
    };
    let mut near = [Node::previous, Node::next]
        .into_iter()
        .flat_map(|step| successors(Some(product), move |&it| step(it)).take(NEAR));
    stored.is_ok_and(|it| {
        it.dtype() == DType::F16 && matches!(it.dims(), &[rows, columns] if columns == rows || columns == 1)
    }) && near.any(is_in_blocks)
}

/// How many axes follow the one that a product sums over, in its left operand at slot 0 or in its right one.
pub fn summed_from_end(product: Node, slot: usize) -> usize {
    usize::from(if slot == 0 { product.flag("transA") } else { !product.flag("transB") })
}

/// For a matrix or a kernel. In a grouped convolution, axis 1 runs over the channels of one group.
pub fn summed(layer: Node) -> Known<Channels> {
    let rank = of(layer)?.rank()?;
    matches(rank >= 2)?;
    Ok(match layer.op().slot_of(Role::Matrix) {
        Some(slot) => Channels { trailing: summed_from_end(layer, 0), axis: rank - 1 - summed_from_end(layer, slot) },
        None => Channels { trailing: rank - 2, axis: usize::from(layer.op() != Op::ConvTranspose) },
    })
}

/// For a matrix, a kernel or a gain.
pub fn computed(layer: Node) -> Known<Channels> {
    let (op, rank, result) = (layer.op(), of(layer)?.rank()?, layer.output().rank()?);
    let trailing = result.checked_sub(if op.is(Trait::ChannelsFirst) { 2 } else { 1 }).ok_or(Reason::NO_MATCH)?;
    let axis = match (op.slot_of(Role::Gain), op.slot_of(Role::Matrix)) {
        (Some(_), _) => matches(rank == 1).map(|()| 0)?,
        (_, Some(_)) => summed(layer).map(|summed| 2 * rank - 3 - summed.axis)?,
        _ => 1 - summed(layer)?.axis,
    };
    Ok(Channels { trailing: if op.is(Trait::ChannelsFirst) { trailing } else { 0 }, axis })
}
