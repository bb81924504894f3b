//! Element-wise operators with an operand that makes no difference.
//!
//! Constants are neutral only if exactly so. `x*0`, `x-x` and `x/x` are not here, because of NaN and infinity.

use super::transposes::ensure_all_read_past;
use super::{ensure_same_shape, in_either_order};
use crate::dim::broadcast;
use crate::ir::{DType, Known, Node, Number, Op, Reason, Value, ensure, matches};
use crate::rewrite::{Patch, Rewrite};
use crate::targets::protected::expands_length;

fn operand_beside(node: Node, is_neutral: impl Fn(Number) -> bool) -> Rewrite {
    let keep = |operand, other: Value| {
        matches(other.fill().is_ok_and(&is_neutral))?;
        ensure_same_shape(node, operand).map(|()| Patch::forward(operand))
    };
    let commutes = !matches!(node.op(), Op::Div | Op::Pow | Op::Sub);
    if commutes { in_either_order(node, keep) } else { keep(node.input(0), node.input(1)) }
}

pub fn neutral_operand(node: Node) -> Rewrite {
    let neutral: f64 = match node.op() {
        Op::And | Op::Div | Op::Mul | Op::Pow => 1.0,
        // The zero that leaves the sign of -0.0 alone.
        Op::Add => -0.0,
        _ => 0.0,
    };
    operand_beside(node, |number| match number {
        Number::Int(number) => number == neutral as i64,
        Number::Float(number) => number.to_bits() == neutral.to_bits(),
    })
}

pub fn add_zero(node: Node) -> Rewrite {
    operand_beside(node, |number| number.to_f64() == 0.0)
}

pub fn constant_where(node: Node) -> Rewrite {
    let chosen = node.input(if node.input(0).fill()? == Number::Int(0) { 2 } else { 1 });
    ensure_same_shape(node, chosen)?;
    Ok(Patch::forward(chosen))
}

fn without_expand(node: Node) -> Rewrite {
    let skip = |slot: usize| {
        let source = node.input(slot).produced_by(Op::Expand)?.input(0);
        let mut shapes =
            node.inputs().enumerate().map(|(index, input)| if index == slot { source } else { input }.shape());
        let shape = shapes.try_fold(Vec::new(), |shape, next| broadcast(&shape, next?).ok_or(Reason::NO_MATCH))?;
        matches(shape == node.output().shape()?)?;
        Known::Ok(Patch::rewire(node, slot, source))
    };
    // PRelu broadcasts its slope only. The cap keeps a Sum of thousands of operands linear.
    (usize::from(node.op() == Op::PRelu)..node.input_slots().len().min(8))
        .find_map(|slot| skip(slot).ok())
        .ok_or(Reason::NO_MATCH)
}

pub fn expand_before_broadcast(node: Node) -> Rewrite {
    let breaks_ties = matches!(node.op(), Op::Max | Op::Min) && node.output().dtype()?.is_float();
    matches(node.op() != Op::Pow && !breaks_ties)?;
    let normalizes = node.op() == Op::Div && node.input(1).produced_by(Op::Expand).is_ok_and(expands_length);
    ensure(!normalizes, "pnnx finds a normalisation by this Expand")?;
    without_expand(node)
}

/// Given a scalar operand, runtimes square and cube by multiplying, and break a tie of 0.0 and -0.0 the other way.
pub fn expand_before_pow_or_max(node: Node) -> Rewrite {
    without_expand(node)
}

pub fn repeated_function(outer: Node) -> Rewrite {
    outer.input(0).produced_by(outer.op())?;
    Ok(Patch::forward(outer.input(0)))
}

pub fn double_negation(outer: Node) -> Rewrite {
    Ok(Patch::forward(outer.input(0).produced_by(outer.op())?.input(0)))
}

pub fn where_not(node: Node) -> Rewrite {
    let not = node.input(0).produced_by(Op::Not)?;
    ensure_all_read_past(not, |reader, slot| reader.op() == Op::Where && slot == 0)?;
    Ok(node.draft().inputs([not.input(0), node.input(2), node.input(1)]).into())
}

/// `Cast(Cast(x))` needs only the outer cast when the inner one loses nothing.
pub fn merge_casts(outer: Node) -> Rewrite {
    let inner = outer.input(0).produced_by(Op::Cast)?;
    let (from, via, to) = (inner.input(0).dtype()?, inner.output().dtype()?, outer.output().dtype()?);
    ensure_casts_directly(from, via, to)?;
    if from != to {
        let is_direct = |to| ensure_casts_directly(from, via, to).is_ok();
        ensure_all_read_past(inner, |reader, _| {
            reader.op() == Op::Cast && reader.dtype_attribute("to").is_some_and(is_direct)
        })?;
    }
    Ok(Patch::rewire(outer, 0, inner.input(0)))
}

fn ensure_casts_directly(from: DType, via: DType, to: DType) -> Known<()> {
    ensure(from.fits_in(via), "the cast before it is lossy")?;
    ensure(to.is_float() || to.integer_range().is_some(), "its result depends on the type that it casts from")?;
    // An integer that is out of range wraps, but a float does not.
    ensure(from.is_float() || !via.is_float() || to.is_float() || from.fits_in(to), "it may overflow")
}
