//! A node on tensors of many axes, as one on tensors of few. Neighbouring axes that it treats alike are merged.
//!
//! The new node reads past the views before it, and its result is given its old shape by a Reshape. So once all
//! readers have been rewritten too, no tensor of the high rank is left.

use std::ops::Range;

use super::views::target;
use crate::dim::Dim;
use crate::ir::{Class, Known, Node, Op, Param, Reason, Trait, Value, ensure};
use crate::ops::axes::{self, Mapping, data_slots, moved_runs};
use crate::rewrite::{Builder, Draft, Expr, Rewrite, Term};

const TOO_MANY: Reason = Reason("too many of its axes have a meaning of their own");

/// `limit` is at least 4.
pub fn lower_rank(node: Node, limit: usize) -> Rewrite {
    let builder = Builder::new(node);
    let results = match node.op() {
        op if op.class() == Class::View => vec![builder.value(unviewed(node.input(0)))?],
        Op::Transpose => vec![transposed(&builder, node, limit)?],
        _ => merged(&builder, node, limit)?,
    };
    let restored =
        results.into_iter().zip(node.outputs()).map(|(result, old)| Ok(result.reshape(&target(old.shape()?)?)));
    Ok(builder.outputs(&restored.collect::<Known<Vec<_>>>()?))
}

fn unviewed(mut value: Value<'_>) -> Value<'_> {
    while let Some(view) = value.any_producer().filter(|node| node.op().class() == Class::View) {
        value = view.input(0);
    }
    value
}

fn viewed<'s>(builder: &'s Builder, value: Value, dims: &[Dim]) -> Known<Term<'s>> {
    Ok(builder.value(unviewed(value))?.reshape(&target(dims)?))
}

/// While there are too many runs of axes, the one that belongs next is swapped with all that stand in its way.
fn transposed<'s>(builder: &'s Builder, node: Node, limit: usize) -> Known<Term<'s>> {
    let shape = node.input(0).shape()?;
    let (mut sizes, mut perm) = moved_runs(shape, &node.permutation()?);
    let mut result = builder.value(unviewed(node.input(0)))?;
    let mut step = |sizes: &[Dim], order: &[usize]| {
        let (sizes, order) = moved_runs(sizes, &order.iter().copied().collect());
        // Converters take a leading 1 for the batch.
        let batch = usize::from(shape[0] == 1 && sizes.len() < limit);
        let order: Vec<i64> = (0..batch).chain(order.iter().map(|axis| axis + batch)).map(|it| it as i64).collect();
        result = result.reshape(&target(&[vec![Dim::ONE; batch], sizes].concat())?).transpose(&order);
        Known::Ok(())
    };
    while sizes.len() > limit {
        let place = usize::from(perm[0] == 0);
        let swap: Vec<usize> =
            (0..place).chain([perm[place]]).chain((place..sizes.len()).filter(|&axis| axis != perm[place])).collect();
        step(&sizes, &swap)?;
        let swap: crate::ir::Permutation = swap.into_iter().collect();
        (sizes, perm) = moved_runs(&swap.apply(&sizes), &swap.inverse().then(&perm));
    }
    step(&sizes, &perm).map(|()| result)
}

/// For a node that keeps its axes in order.
fn merged<'s>(builder: &'s Builder, node: Node, limit: usize) -> Known<Vec<Term<'s>>> {
    let operands: Vec<Value> = data_slots(node).map(|slot| node.input(slot)).collect();
    let mapping = Mapping::of(node).map_err(|_| TOO_MANY)?;
    let keeps_rank = matches!(mapping, Mapping::Same | Mapping::Fixed | Mapping::Product);
    let rank = if keeps_rank { node.output() } else { node.input(0) }.rank()?;
    let padded =
        |value: Value| Known::Ok([&vec![Dim::ONE; rank.saturating_sub(value.rank()?)], value.shape()?].concat());
    let shapes: Vec<Vec<Dim>> = operands.iter().map(|&operand| padded(operand)).collect::<Known<_>>()?;
    let result = node.output().shape()?;
    let is_own = |axis: usize| match node.op() {
        Op::Expand => false,
        Op::MatMul => axis + 2 >= rank,
        _ if keeps_rank => axes::source(node, 0, axis).is_err(),
        _ => axes::destination(node, axis).is_err(),
    };
    // Axes can be merged if the same operands are broadcast along both.
    let spans =
        |axis: usize| shapes.iter().map(|shape| shape[axis] != 1).chain([keeps_rank && result[axis] != 1]).collect();
    let kinds: Vec<Option<Vec<bool>>> = (0..rank).map(|axis| (!is_own(axis)).then(|| spans(axis))).collect();
    let groups = group(kinds, limit).ok_or(TOO_MANY)?;
    let grouped = |shape: &[Dim]| groups.iter().map(|axes| Dim::product(&shape[axes.clone()])).collect::<Vec<_>>();
    let moved = |axis: usize| groups.iter().position(|axes| axes.contains(&axis)).unwrap_or(0);

    let mut draft = node.draft();
    for (slot, (&operand, shape)) in operands.iter().zip(&shapes).enumerate() {
        let is_matrix = node.op() == Op::MatMul && operand.rank()? <= 2;
        ensure(!is_matrix || operand.rank()? == 2, TOO_MANY.0)?;
        if !is_matrix && operand.rank()? > 0 {
            draft = draft.input(slot, viewed(builder, operand, &grouped(shape))?);
        }
    }
    let draft = match node.op() {
        Op::Expand => draft.input(
            1,
            builder.list(
                &grouped(result)
                    .iter()
                    .zip(grouped(&shapes[0]))
                    .map(|(to, from)| if *to == from { Some(1) } else { to.fixed() })
                    .collect::<Option<Vec<_>>>()
                    .ok_or(super::NOT_FIXED)?,
            ),
        ),
        _ => with_axes(node, draft, groups.len(), moved)?,
    };
    let typed = |(result, old): (Expr, Value)| Ok(builder.term(result, old.dtype()?));
    draft.outputs(node.output_slots().len()).into_iter().zip(node.outputs()).map(typed).collect()
}

/// At most `limit` runs of axes. Only those of one kind are merged, from the back; `None` is a kind of its own.
fn group(mut kinds: Vec<Option<Vec<bool>>>, limit: usize) -> Option<Vec<Range<usize>>> {
    let mut groups: Vec<Range<usize>> = (0..kinds.len()).map(|axis| axis..axis + 1).collect();
    while groups.len() > limit {
        let is_unit = |kind: &Vec<bool>| !kind.contains(&true);
        let fits = |&at: &usize| {
            kinds[at - 1].as_ref().zip(kinds[at].as_ref()).is_some_and(|(a, b)| a == b || is_unit(a) || is_unit(b))
        };
        let Some(at) = (1..groups.len()).rfind(fits) else {
            // An axis of size 1 can join even one that has a meaning.
            let at = kinds.iter().rposition(|kind| kind.as_ref().is_some_and(is_unit))?;
            let (unit, _) = (groups.remove(at), kinds.remove(at));
            let other = &mut groups[at.saturating_sub(1)];
            *other = other.start.min(unit.start)..other.end.max(unit.end);
            continue;
        };
        groups[at - 1].end = groups.remove(at).end;
        kinds[at - 1] = kinds.remove(at).max(kinds[at - 1].take());
    }
    Some(groups)
}

/// The draft with its parameters for a tensor of `rank` axes, among which each old one is where `moved` says.
fn with_axes(node: Node, draft: Draft, rank: usize, moved: impl Fn(usize) -> usize) -> Known<Draft> {
    Ok(match node.op() {
        op if op == Op::MatMul || matches!(op.class(), Class::Broadcast | Class::Unary) => draft,
        op if op.class() == Class::Reduce => draft.axes(node.reduced_axes()?.into_iter().map(moved)),
        op if op.is(Trait::Softmax) && node.opset() >= 13 => draft.attribute("axis", moved(node.axis_or(-1)?) as i64),
        op if op.is(Trait::Softmax) => draft.attribute("axis", moved(node.axis_or(1)?) as i64),
        Op::Gather if node.input(1).rank()? > 1 => return Err(TOO_MANY),
        Op::ArgMax | Op::ArgMin | Op::Concat | Op::Gather | Op::Split => {
            draft.attribute("axis", moved(node.axis_or(0)?) as i64)
        }
        Op::Slice => {
            let cuts: Vec<_> =
                node.slicings()?.into_iter().filter(|cut| axes::source(node, 0, cut.axis).is_err()).collect();
            let column = |field: fn(&crate::ir::Slicing) -> Option<i64>| {
                cuts.iter().map(field).collect::<Option<Vec<_>>>().ok_or(super::NOT_FIXED)
            };
            let bounded = draft
                .param(Param::Starts, column(|cut| cut.start.fixed())?)
                .param(Param::Ends, column(|cut| cut.end.fixed())?);
            bounded.axes(cuts.iter().map(|cut| moved(cut.axis))).param(Param::Steps, column(|cut| Some(cut.step))?)
        }
        Op::Pad => {
            let mut pads = vec![0; 2 * rank];
            for (axis, (before, after)) in node.padding()?.into_iter().enumerate() {
                pads[moved(axis)] += before.fixed().ok_or(super::NOT_FIXED)?;
                pads[rank + moved(axis)] += after.fixed().ok_or(super::NOT_FIXED)?;
            }
            draft.param(Param::Pads, pads).input(3, Expr::Omitted)
        }
        _ => return Err(TOO_MANY),
    })
}
