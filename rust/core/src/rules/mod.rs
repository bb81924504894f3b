//! The rules: plain functions that read the graph and return a patch, or a reason for declining.
//! `docs/adding-a-rule.md` has the law that they obey.

mod activations;
mod arithmetic;
mod attention;
mod chains;
mod clamps;
mod cleanup;
mod control;
mod factors;
mod indexing;
mod norms;
mod padding;
mod sequences;
mod table;
mod transposes;
mod views;

pub use attention::product_after;

use crate::ir::{Known, Node, Value, ensure};
use crate::rewrite::Rule;

/// In the order in which they are tried. A family that has a folder of its own has its rows there.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    [table::LOCAL, indexing::RULES, attention::RULES].into_iter().flatten()
}

/// The first order of a commutative node's operands that `matcher` accepts, or else the more telling refusal.
fn in_either_order<'g, T>(node: Node<'g>, matcher: impl Fn(Value<'g>, Value<'g>) -> Known<T>) -> Known<T> {
    let (a, b) = (node.input(0), node.input(1));
    matcher(a, b).or_else(|first| matcher(b, a).map_err(|second| first.or(second.0)))
}

/// That `node` yields the shape of its operand `value`, and so does not broadcast it.
fn ensure_same_shape(node: Node, value: Value) -> Known<()> {
    let others_are_scalars = node.inputs().all(|input| input == value || input.rank() == Ok(0));
    ensure(
        others_are_scalars || node.output().shape()? == value.shape()?,
        "it may broadcast its operand to a larger shape",
    )
}
