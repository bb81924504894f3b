//! A Reshape with `allowzero`, for the opsets in which a 0 in the target copies a dim of the input.

use crate::dim::Dim;
use crate::ir::{DType, Node, Op};
use crate::ops::expand::EMPTY_AXIS;
use crate::rewrite::Rewrite;
use crate::rewrite::{Builder, Term};

/// Takes the cheapest form that is right at every size.
pub fn copy_zeros(node: Node) -> Rewrite {
    let draft = node.draft().without_attribute("allowzero");
    let source = node.input(0).shape().ok();
    if !node.flag("allowzero") || source.is_some_and(|shape| shape.iter().all(Dim::is_nonzero)) {
        return Ok(draft.into());
    }
    let target = node.input(1).elements().map_err(|_| EMPTY_AXIS)?;
    let may_be_zero: Vec<usize> = (0..target.len()).filter(|&axis| !target[axis].is_nonzero()).collect();
    let is_in_place = |&axis: &usize| source.and_then(|shape| shape.get(axis)) == Some(&target[axis]);
    // A 0 beside a -1 is not allowed.
    if target.iter().any(|entry| *entry == -1) || may_be_zero.iter().all(is_in_place) {
        return Ok(draft.into());
    }
    let builder = Builder::new(node);
    let wanted = builder.term(node.input(1), DType::I64);
    if let [only] = may_be_zero[..] {
        return Ok(draft.input(1, wanted.updated(&[only as i64], builder.list(&[-1]))).into());
    }
    let x = builder.input(0)?;
    let mut axes = source.unwrap_or_default().iter().enumerate();
    let origin = |&to: &usize| Some((axes.find(|(_, dim)| **dim == target[to])?.0, to));
    Ok(match may_be_zero.iter().map(origin).collect::<Option<Vec<_>>>() {
        Some(moves) => lined_up(&builder, x, wanted, target.len(), &moves),
        None => expanded(&builder, x, wanted),
    }
    .into())
}

/// Where each doubtful dim only moves `(from, to)` another axis, axes of size 1 line the two up so that a 0 copies it.
fn lined_up<'s>(
    builder: &'s Builder,
    x: Term<'s>,
    wanted: Term<'s>,
    rank: usize,
    moves: &[(usize, usize)],
) -> Term<'s> {
    // The new target is picked from the old one, followed by a 0 and a 1.
    let (copy, one) = (rank as i64, rank as i64 + 1);
    let (mut picks, mut added, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
    for axis in 0..rank {
        let Some(&(from, _)) = moves.iter().find(|&&(_, to)| to == axis) else {
            picks.push(axis as i64);
            continue;
        };
        while from + added.len() < picks.len() {
            added.push((from + added.len()) as i64);
        }
        while picks.len() < from + added.len() {
            dropped.push(picks.len() as i64);
            picks.push(one);
        }
        picks.push(copy);
    }
    let view = |x: Term<'s>, op, axes: &[i64]| if axes.is_empty() { x } else { x.along(op, axes) };
    let target = wanted.concat(&[builder.list(&[0, 1])], 0).gather(builder.list(&picks), 0);
    view(view(x, Op::Unsqueeze, &added).with(Op::Reshape, target), Op::Squeeze, &dropped)
}

/// The smallest entry becomes -1 and any other 0 becomes 1, which an Expand then stretches to 0.
fn expanded<'s>(builder: &'s Builder, x: Term<'s>, wanted: Term<'s>) -> Term<'s> {
    let nonzero = wanted.compare(Op::Equal, wanted.number(0.0)).select(wanted.number(1.0), wanted);
    let smallest = wanted.cast(DType::F32).map(Op::ArgMin);
    let target = nonzero.apply(Op::ScatterElements, &[smallest, builder.list(&[-1])], |scatter| scatter);
    x.with(Op::Reshape, target).with(Op::Expand, wanted.map(Op::Abs))
}
