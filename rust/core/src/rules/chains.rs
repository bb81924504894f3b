//! Two operators in a row that are one.

use crate::ir::{Known, Node, Op, Param, Reason, Value, ensure, matches};
use crate::ops::axes::is_reduction;
use crate::ops::precision::{Magnifier, ensure_may_round};
use crate::rewrite::Rewrite;

/// Merging stops here, or a chain of Concats would be copied once for each of its links.
const MAX_OPERANDS: usize = 256;

#[derive(Clone, Copy)]
struct Cut {
    axis: usize,
    start: i64,
    end: i64,
    step: i64,
}

fn fixed_cuts(slice: Node) -> Known<Vec<Cut>> {
    let cut = |slicing: &crate::ir::Slicing| {
        Some(Cut { axis: slicing.axis, start: slicing.start.fixed()?, end: slicing.end.fixed()?, step: slicing.step })
    };
    slice.slicings()?.iter().map(cut).collect::<Option<_>>().ok_or(Reason("its bounds are computed"))
}

pub fn merge_slices(outer: Node) -> Rewrite {
    let inner = outer.input(0).only_from(Op::Slice)?;
    let (mut cuts, source) = (fixed_cuts(inner)?, inner.input(0));
    for second in fixed_cuts(outer)? {
        match cuts.iter_mut().find(|first| first.axis == second.axis) {
            Some(first) => {
                *first = compose(
                    *first,
                    second,
                    source.shape()?[second.axis].fixed(),
                    inner.output().shape()?[second.axis].fixed(),
                )?
            }
            None => cuts.push(second),
        }
    }
    let column = |field: fn(&Cut) -> i64| cuts.iter().map(field).collect();
    let merged = outer
        .draft()
        .inputs([source])
        .param(Param::Starts, column(|cut| cut.start))
        .param(Param::Ends, column(|cut| cut.end));
    let merged = merged.axes(cuts.iter().map(|cut| cut.axis));
    Ok(if cuts.iter().all(|cut| cut.step == 1) { merged } else { merged.param(Param::Steps, column(|cut| cut.step)) }
        .into())
}

/// One cut for two on the same axis, given that axis's size before each if it is fixed.
fn compose(first: Cut, second: Cut, before: Option<i64>, between: Option<i64>) -> Known<Cut> {
    ensure(first.step > 0 && second.step > 0, "both cut one axis, and one runs backwards")?;
    let from_front = |index: i64, size: Option<i64>| match index {
        0.. => Ok(index),
        _ => size
            .map(|size| (index + size).max(0))
            .ok_or(Reason("both cut one dynamic axis, and one counts from its end")),
    };
    let start = from_front(first.start, before)?;
    let in_source = |index| Known::Ok(start.saturating_add(from_front(index, between)?.saturating_mul(first.step)));
    let step = first.step.checked_mul(second.step).ok_or(Reason("the steps overflow"))?;
    Ok(Cut {
        start: in_source(second.start)?,
        end: in_source(second.end)?.min(from_front(first.end, before)?),
        step,
        ..first
    })
}

pub fn merge_concats(outer: Node) -> Rewrite {
    let (axis, mut operands, mut room) =
        (outer.axis_or(0)?, Vec::new(), MAX_OPERANDS.saturating_sub(outer.input_slots().len()));
    let inner_of = |operand: Value| {
        operand.only_from(Op::Concat).ok().filter(|inner| inner.axis_or(0) == Ok(axis)).map(|inner| inner.id)
    };
    matches(outer.inputs().any(|operand| inner_of(operand).is_some()))?;
    for operand in outer.inputs() {
        match inner_of(operand).map(|inner| outer.graph.node(inner)).filter(|inner| inner.input_slots().len() <= room) {
            Some(inner) => {
                room -= inner.input_slots().len();
                operands.extend(inner.inputs());
            }
            None => operands.push(operand),
        }
    }
    matches(!operands.iter().copied().eq(outer.inputs()))?;
    Ok(outer.draft().inputs(operands).into())
}

/// Only where a node goes: tools that see the Split stay would find one more reader of its input, and no gain.
pub fn concat_of_split(concat: Node) -> Rewrite {
    let (axis, count) = (concat.axis_or(0)?, concat.input_slots().len());
    let (mut operands, mut slot, mut refusal) = (Vec::new(), 0, Reason::NO_MATCH);
    while slot < count {
        let is_whole = |split: &Node| {
            let mut parts = split.outputs().enumerate();
            split.axis_or(0) == Ok(axis) && parts.all(|(index, part)| concat.optional_input(slot + index) == Some(part))
        };
        let split = concat.input(slot).produced_by(Op::Split).ok().filter(is_whole);
        let gains =
            |split: &Node| split.output_slots().len() == count || split.outputs().all(|part| part.use_count() == 1);
        match split.filter(gains) {
            Some(split) => {
                operands.push(split.input(0));
                slot += split.output_slots().len();
            }
            None => {
                refusal = split.map_or(refusal, |_| Reason("the Split would stay for its other readers"));
                operands.push(concat.input(slot));
                slot += 1;
            }
        }
    }
    ensure(!operands.iter().copied().eq(concat.inputs()), refusal.0)?;
    Ok(concat.draft().inputs(operands).into())
}

pub fn reduce_then_unsqueeze(unsqueeze: Node) -> Rewrite {
    let reduce = unsqueeze.input(0).producer()?;
    matches(is_reduction(reduce.op()) && !reduce.keeps_dims())?;
    unsqueeze.input(0).ensure_private()?;
    let (reduced, added) = (reduce.reduced_axes()?, unsqueeze.unsqueezed_axes()?);
    ensure(
        reduced.len() == added.len() && reduced.iter().all(|axis| added.contains(axis)),
        "it adds other axes than were reduced",
    )?;
    Ok(reduce.draft().attribute("keepdims", 1).into())
}

pub fn log_softmax(log: Node) -> Rewrite {
    let softmax = log.input(0).only_from(Op::Softmax)?;
    // Where the Softmax underflows, its Log is infinite, and the LogSoftmax is not.
    ensure_may_round(log.output(), &[Magnifier::Comparison, Magnifier::WholeNumber])?;
    Ok(softmax.draft().op(Op::LogSoftmax).into())
}
