//! Tensors that are one number throughout, and too large or too dynamic to be folded.

use crate::dim::broadcast;
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Expr, Patch, Rewrite};

/// Keeps a Sum of thousands of operands linear.
const MAX_OPERANDS: usize = 8;

/// The number that fills the operand at `slot`, as a scalar.
fn element(node: Node, slot: usize) -> Known<Tensor> {
    let operand = node.input(slot);
    // Given a scalar, runtimes square and cube by multiplying, and break a tie of 0.0 and -0.0 the other way.
    let (dtype, number) = (operand.dtype()?, operand.fill().map_err(|_| Reason::NO_MATCH)?);
    let may_tie = matches!(node.op(), Op::Max | Op::Min) && dtype.is_float() && number.to_f64() == 0.0;
    ensure(!may_tie && node.op() != Op::Pow, "runtimes round otherwise with a scalar operand")?;
    Ok(Tensor::from_numbers(dtype, &[], [number]))
}

pub fn fill_as_scalar(node: Node) -> Rewrite {
    // Min, Max, Sum and Mean broadcast since opset 8.
    matches(node.opset() >= 8 && node.input_slots().len() <= MAX_OPERANDS)?;
    let as_scalar = |slot: usize| {
        matches(node.input(slot).any_producer().is_some())?;
        let scalar = element(node, slot)?;
        let mut others = node.inputs().enumerate().filter(|&(at, _)| at != slot).map(|(_, other)| other.shape());
        let shape = others.try_fold(Vec::new(), |shape, next| broadcast(&shape, next?).ok_or(Reason::NO_MATCH))?;
        ensure(shape == node.output().shape()?, "the fill gives the result its shape")?;
        Ok(Patch::rewire(node, slot, scalar))
    };
    // PRelu broadcasts its slope only.
    let mut refusal = Reason::NO_MATCH;
    for slot in usize::from(node.op() == Op::PRelu)..node.input_slots().len() {
        match as_scalar(slot) {
            Ok(patch) => return Ok(patch),
            Err(Reason(reason)) => refusal = refusal.or(reason),
        }
    }
    Err(refusal)
}

/// `f(fill(c, shape))` is `Expand(f(c), shape)`, and folding does the rest. By now, all but one of several fills are
/// scalars.
pub fn fill_last(node: Node) -> Rewrite {
    let mut large = node.input_slots().enumerate().filter(|(_, input)| input.is_some_and(|input| !input.is_single()));
    let (Some((slot, Some(filled))), None) = (large.next(), large.next()) else { return Err(Reason::NO_MATCH) };
    let shape = stated_shape(filled)?;
    // These take their shape from the first operand alone, and a slope must not have more axes than that.
    matches(!matches!(node.op(), Op::CastLike | Op::PRelu) && (node.op() != Op::Clip || slot == 0))?;
    let scalar = element(node, slot)?;
    filled.ensure_private()?;
    let dtype = node.output().dtype()?;
    ensure(dtype.as_float().is_some() || dtype.integer_range().is_some(), "runtimes lack an Expand for its type")?;
    // What a float out of range turns into is up to the runtime's loop.
    let is_defined =
        |number: f64| dtype.integer_range().is_none_or(|it| (it.min as f64..it.max as f64).contains(&number));
    let casts_float = node.op() == Op::Cast && scalar.dtype().is_float() && dtype != DType::BOOL;
    ensure(!casts_float || is_defined(filled.fill()?.to_f64()), "the number does not fit its new type")?;
    Ok(node.make(Op::Expand, [Expr::from(node.draft().input(slot, scalar)), shape.into()]).into())
}

/// The operand that states the shape of `filled`.
fn stated_shape(filled: Value<'_>) -> Known<Value<'_>> {
    let node = filled.producer()?;
    match node.op() {
        Op::ConstantOfShape => Ok(node.input(0)),
        Op::Expand if node.input(0).is_single() && node.input(0).rank()? <= node.input(1).elements()?.len() => {
            Ok(node.input(1))
        }
        _ => Err(Reason::NO_MATCH),
    }
}
