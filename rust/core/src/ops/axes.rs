//! How an operator's axes map from its operands to its results. Whoever follows an axis through a node asks here.

use std::ops::Range;

use super::weights::summed_from_end;
use crate::dim::Dim;
use crate::ir::{Class, Known, Node, Op, Permutation, Reason, Trait, Value, matches};

/// How the axes of a node's results stand to those of its first operand.
pub enum Mapping {
    /// They are the same, although the node may work along some. Broadcasting aligns them from the end.
    Same,
    /// The same, but each has a meaning by its place, and so they cannot be put in another order.
    Fixed,
    Dropped(Vec<usize>),
    /// These axes of the result are new.
    Added(Vec<usize>),
    /// This one gives way to so many.
    Replaced(usize, usize),
    Permuted(Permutation),
    /// They are merged and split, and the elements stay in their order.
    Regrouped,
    /// Of two matrices, or batches of them.
    Product,
}

impl Mapping {
    pub fn of(node: Node) -> Known<Self> {
        use Op::*;
        Ok(match node.op() {
            op if matches!(op.class(), Class::Unary | Class::Broadcast) || op.is(Trait::Softmax) => Self::Same,
            op if is_reduction(op) && node.keeps_dims() => Self::Same,
            op if is_reduction(op) => Self::Dropped(node.reduced_axes()?),
            Concat | DequantizeLinear | Pad | QuantizeLinear | Resize | Slice | Split | Tile | Upsample => Self::Same,
            Expand | LayerNormalization | MatMulNBits | RMSNormalization | SimplifiedLayerNormalization => Self::Fixed,
            op if op.is(Trait::Pool) => Self::Fixed,
            Squeeze => Self::Dropped(node.squeezed_axes()?),
            Unsqueeze => Self::Added(node.unsqueezed_axes()?),
            Shape => Self::Dropped((0..node.input(0).rank()?).collect()),
            Gather => Self::Replaced(node.axis_or(0)?, node.input(1).rank()?),
            Transpose => Self::Permuted(node.permutation()?),
            Flatten | Reshape => Self::Regrouped,
            Gemm | MatMul => Self::Product,
            _ => return Err(Reason::NO_MATCH),
        })
    }
}

pub fn is_reduction(op: Op) -> bool {
    op.class() == Class::Reduce || matches!(op, Op::ArgMax | Op::ArgMin)
}

/// The inputs that hold elements, and not axes, sizes or indices.
pub fn data_slots(node: Node) -> Range<usize> {
    let takes_all = node.op().class() == Class::Broadcast || matches!(node.op(), Op::Concat | Op::Gemm | Op::MatMul);
    0..if takes_all { node.input_slots().len() } else { 1 }
}

/// For a node that treats all positions on `axis` of its result alike and apart: the axis of the input at `slot` that
/// runs along it, or `None` if every position reads all of that input.
pub fn source(node: Node, slot: usize, axis: usize) -> Known<Option<usize>> {
    let (mapping, to) = (Mapping::of(node)?, node.output().shape()?);
    if !data_slots(node).contains(&slot) {
        return source(node, 0, axis).map(|_| None);
    }
    let from = node.input(slot).shape()?;
    let aligned = (axis + from.len()).checked_sub(to.len()).filter(|&own| from[own] != 1 || to[axis] == 1);
    let own = match mapping {
        Mapping::Same | Mapping::Fixed => return matches(!works_along(node, axis)?).map(|()| aligned),
        Mapping::Dropped(axes) => (0..from.len()).filter(|own| !axes.contains(own)).nth(axis),
        Mapping::Added(axes) => (0..to.len()).filter(|own| !axes.contains(own)).position(|own| own == axis),
        Mapping::Replaced(old, _) if axis < old => Some(axis),
        Mapping::Replaced(old, count) => (axis >= old + count).then(|| axis + 1 - count),
        Mapping::Permuted(perm) => perm.get(axis).copied(),
        Mapping::Regrouped => {
            let place = |dims: &[Dim], axis: usize| (dims[axis].clone(), Dim::product(&dims[axis + 1..]));
            (0..from.len()).rfind(|&own| place(from, own) == place(to, axis))
        }
        Mapping::Product => {
            // A vector leaves no axis in the result, so the others would not line up from the end.
            matches(node.inputs().take(2).all(|operand| operand.rank().is_ok_and(|rank| rank >= 2)))?;
            if slot == 2 || axis + 2 < to.len() {
                return Ok(aligned);
            }
            // The rows come from the first operand, and the columns from the second.
            return Ok((axis + 2 == to.len() + slot).then(|| from.len() - 2 + summed_from_end(node, slot)));
        }
    };
    own.map(Some).ok_or(Reason::NO_MATCH)
}

/// The axis of the result that runs along `axis` of the first input.
pub fn destination(node: Node, axis: usize) -> Known<usize> {
    (0..node.output().rank()?).find(|&own| source(node, 0, own) == Ok(Some(axis))).ok_or(Reason::NO_MATCH)
}

/// Whether a node that keeps its axes mixes, moves or tells apart the positions on this one.
fn works_along(node: Node, axis: usize) -> Known<bool> {
    let to = node.output().shape()?;
    let is_resized = || Known::Ok(node.input(0).shape()?.iter().nth_back(to.len() - 1 - axis) != Some(&to[axis]));
    Ok(match node.op() {
        op if matches!(op.class(), Class::Unary | Class::Broadcast) => false,
        op if is_reduction(op) => node.reduced_axes()?.contains(&axis),
        op if op.is(Trait::Pool) => axis >= 2,
        op if op.is(Trait::Softmax) && node.opset() < 13 => axis >= node.axis_or(1)?,
        op if op.is(Trait::Softmax) => axis == node.axis_or(-1)?,
        Op::LayerNormalization | Op::RMSNormalization | Op::SimplifiedLayerNormalization => {
            let spans = |operand: Value| operand.rank().is_ok_and(|rank| rank + axis < to.len());
            axis >= node.axis_or(-1)? || !node.inputs().skip(1).all(spans)
        }
        Op::MatMulNBits => axis + 1 == to.len(),
        Op::Concat | Op::Split => axis == node.axis_or(0)?,
        Op::Expand | Op::Tile => is_resized()?,
        Op::Pad => node.padding()?[axis] != (Dim::ZERO, Dim::ZERO),
        Op::Slice => {
            node.slicings()?.iter().any(|cut| cut.axis == axis && (cut.step != 1 || is_resized() != Ok(false)))
        }
        _ => true,
    })
}

/// For shapes of the same elements: the axis of `to` that `axis` of `from` is merged into, and for how many positions
/// there each of its own stays.
pub fn merged_into(from: &[Dim], axis: usize, to: &[Dim]) -> Option<(usize, i64)> {
    let merged = |own: usize| {
        let (size, stride) = (to[own].fixed()?, Dim::product(&to[own + 1..]));
        let end = (axis + 1..=from.len()).find(|&end| Dim::product(&from[end..]) == stride)?;
        let run = Dim::product(&from[axis + 1..end]).fixed()?;
        (size > 0 && size.checked_rem(run.checked_mul(from[axis].fixed()?)?) == Some(0)).then_some((own, run))
    };
    (0..to.len()).rev().find_map(merged)
}

/// For each dim of `coarse`, the consecutive axes of `fine` whose product it is. Axes of size 1 go with the next.
pub fn runs_of(fine: &[Dim], coarse: &[Dim]) -> Option<Vec<Range<usize>>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for (index, dim) in coarse.iter().enumerate() {
        let mut ends = if index + 1 == coarse.len() { fine.len() } else { start + 1 }..=fine.len();
        let end = ends.find(|&end| Dim::product(&fine[start..end]) == *dim).or((*dim == 1).then_some(start))?;
        runs.push(std::mem::replace(&mut start, end)..end);
    }
    (start == fine.len()).then_some(runs)
}

/// The sizes of the longest runs of axes that `perm` keeps together, and what it does to those. Axes of size 1 are
/// in no run.
pub fn moved_runs(shape: &[Dim], perm: &Permutation) -> (Vec<Dim>, Permutation) {
    let units: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] == 1).collect();
    let (dims, perm): (Vec<&Dim>, _) = (shape.iter().filter(|dim| **dim != 1).collect(), perm.without(&units));
    let mut runs: Vec<(usize, &[usize])> = perm.chunk_by(|a, b| a + 1 == *b).enumerate().collect();
    runs.sort_by_key(|(_, run)| run[0]);
    let sizes = runs.iter().map(|(_, run)| Dim::product(run.iter().map(|&axis| dims[axis]))).collect();
    (sizes, runs.iter().map(|&(place, _)| place).collect::<Permutation>().inverse())
}
