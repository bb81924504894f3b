//! Poles that float16 would hit: it makes 1 of 0.9999, and 0 of the difference between two large means.

use super::flow::carries;
use crate::ir::{DType, Node, Op, Trait, Value};
use crate::ops::precision::Magnifier;

const MAX_VISITS: usize = 16;

/// Whether the node's operand may be nearer to its pole than float16 can tell.
pub fn is_near(node: Node) -> bool {
    // A root or a divisor is safe while it is computed with a small relative error, which a difference is not.
    let is_always = node.op().is(Trait::Pole) && !matches!(node.op(), Op::Reciprocal | Op::Sqrt);
    let is_exposed = |slot| Magnifier::at(node, slot) == Some(Magnifier::Pole);
    is_always || (0..2).any(|slot| is_exposed(slot) && node.optional_input(slot).is_some_and(is_difference))
}

/// Whether the value is a difference, behind guards, factors and powers at most.
fn is_difference(value: Value) -> bool {
    use Op::*;
    let mut pending = vec![value];
    for _ in 0..MAX_VISITS {
        let Some(value) = pending.pop() else { break };
        let Some(node) = value.any_producer().filter(|_| value.dtype().is_ok_and(DType::is_float)) else { continue };
        match node.op() {
            Sub => return true,
            Add | Sum if node.inputs().any(is_negated) => return true,
            Abs | Add | Clip | Div | Max | Min | Mul | Neg | Pow | Relu | Sum | Where => {}
            _ if carries(node) => {}
            _ => continue,
        }
        pending.extend(node.inputs());
    }
    false
}

fn is_negated(value: Value) -> bool {
    let is_negative = |value: Value| value.scalar().is_ok_and(|number| number.to_f64() < 0.0);
    let negates = |node: Node| node.op() == Op::Neg || (node.op() == Op::Mul && node.inputs().any(is_negative));
    is_negative(value) || value.any_producer().is_some_and(negates)
}
