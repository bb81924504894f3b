//! What a node demands of its operands' dims, and what a run that succeeds therefore proves.

use super::linear;
use crate::dim::Dim;
use crate::ir::{Fact, Known, Node, Op, Reason, Value};
use crate::ops::weights::summed_from_end;

#[derive(Clone)]
pub enum Claim {
    Equal(Dim, Dim),
    Nonzero(Dim),
    /// The first is not 0 unless the second is.
    NonzeroIf(Dim, Dim),
}

/// Tells `found` the claims of a node whose first output is `result`. Broadcasting has none: either size may be 1.
pub fn of(node: Node, result: Option<&Fact>, found: &mut impl FnMut(Claim)) {
    let mut found = |claim: Claim| {
        let is_news = match &claim {
            Claim::Equal(a, b) => a != b,
            Claim::Nonzero(dim) => dim.fixed().is_none(),
            Claim::NonzeroIf(dim, other) => !dim.is_nonzero_if(std::slice::from_ref(other)),
        };
        if is_news {
            found(claim);
        }
    };
    // What is not known proves nothing.
    _ = match node.op() {
        Op::Attention => attention(node, &mut found),
        Op::Concat => concat(node, &mut found),
        Op::Conv => channels(node).map(found),
        Op::Gemm | Op::MatMul => summed_axes(node).map(found),
        Op::Reshape => reshape(node, result, &mut found),
        _ => Ok(()),
    };
}

fn size(value: Value, axis: usize) -> Known<Dim> {
    value.shape()?.get(axis).cloned().ok_or(Reason::NO_MATCH)
}

fn summed_axes(product: Node) -> Known<Claim> {
    let summed = |slot| {
        size(product.input(slot), product.input(slot).rank()?.saturating_sub(1 + summed_from_end(product, slot)))
    };
    Ok(Claim::Equal(summed(0)?, summed(1)?))
}

fn channels(conv: Node) -> Known<Claim> {
    Ok(Claim::Equal(size(conv.input(0), 1)?, size(conv.input(1), 1)? * conv.int("group").unwrap_or(1)))
}

/// onnxruntime does not look at the other dims of an empty operand.
fn concat(node: Node, found: &mut impl FnMut(Claim)) -> Known<()> {
    let shapes = node.inputs().filter_map(|operand| operand.shape().ok()).filter(|shape| shape.len() > 1);
    let (axis, mut filled) = (node.axis_or(0)?, shapes.filter(|shape| shape.iter().all(Dim::is_nonzero)));
    let first = filled.next().ok_or(Reason::NO_MATCH)?;
    let pairs = filled.flat_map(|shape| first.iter().zip(shape).enumerate()).filter(|&(at, _)| at != axis);
    pairs.for_each(|(_, (a, b))| found(Claim::Equal(a.clone(), b.clone())));
    Ok(())
}

fn reshape(node: Node, result: Option<&Fact>, found: &mut impl FnMut(Claim)) -> Known<()> {
    let shape = result.and_then(|fact| fact.shape.as_deref()).ok_or(Reason::NO_MATCH)?;
    let (source, open) = (node.input(0).shape()?, super::open_axis(node));
    // A 0 beyond the source's axes has nothing to copy.
    let is_nonzero = |&axis: &usize| open.map_or(axis >= source.len() && !node.flag("allowzero"), |open| axis != open);
    (0..shape.len()).filter(is_nonzero).for_each(|axis| found(Claim::Nonzero(shape[axis].clone())));
    if source.iter().any(|dim| !dim.is_nonzero_if(shape)) {
        found(Claim::NonzeroIf(Dim::product(source), Dim::product(shape)));
    }
    Ok(())
}

/// As onnxruntime checks them.
fn attention(node: Node, found: &mut impl FnMut(Claim)) -> Known<()> {
    let [queries, keys, values] = [0, 1, 2].map(|slot| linear::by_head(node, slot).map_err(|_| Reason::NO_MATCH));
    let ([batch, _, tokens, _], [key_batch, _, new, _], [value_batch, _, also_new, _]) = (queries?, keys?, values?);
    let mut total = new.clone();
    if let Some((past_keys, past_values)) = node.optional_input(4).zip(node.optional_input(5)) {
        found(Claim::Equal(size(past_keys, 0)?, value_batch.clone()));
        found(Claim::Equal(size(past_values, 0)?, value_batch.clone()));
        found(Claim::Equal(size(past_keys, 2)?, size(past_values, 2)?));
        total = total + size(past_keys, 2)?;
    }
    found(Claim::Equal(batch.clone(), key_batch));
    found(Claim::Equal(batch.clone(), value_batch));
    found(Claim::Equal(new.clone(), also_new));
    [batch, tokens, new].into_iter().for_each(|dim| found(Claim::Nonzero(dim)));
    // With the lengths of the keys given, a mask may stop short.
    if let Some(mask) = node.optional_input(3).filter(|_| node.optional_input(6).is_none()) {
        mask.shape()?.iter().for_each(|dim| found(Claim::Nonzero(dim.clone())));
        found(Claim::Equal(mask.shape()?.last().ok_or(Reason::NO_MATCH)?.clone(), total));
    }
    Ok(())
}
