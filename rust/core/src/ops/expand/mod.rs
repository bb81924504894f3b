//! How operators are written out in others, for the opsets and the runtimes that lack them. A file for each family.
//!
//! An expansion may write an operator that needs one in turn. Where a runtime takes some forms of an operator, the
//! expansion of the others leads to those if it can.

mod activations;
mod attention;
mod elementwise;
mod indexing;
mod linear;
mod loops;
mod norms;
mod quantized;
mod ranks;
mod recurrent;
mod reductions;
mod views;

pub use attention::Operands;
pub use norms::{group_norm_per_channel, groups};
pub use ranks::lower_rank;

use crate::ir::{Known, Node, Op, Reason, Value, ensure};
use crate::rewrite::Rewrite;

/// The node has its required inputs. What stands in for it is written for the graph's opset, which is at least this.
pub type Expansion = fn(Node) -> Rewrite;
pub const LOWEST_OPSET: i64 = 11;

/// What is unrolled has at most so many steps, and a loop so many nodes in all.
const MAX_STEPS: i64 = 512;
const MAX_UNROLLED_NODES: usize = 8192;

/// Before opset 14, a 0 in the target of a Reshape copies a dim of its input.
pub const EMPTY_AXIS: Reason = Reason("it would be wrong where a dim is 0");
pub const NOT_FIXED: Reason = Reason("writing it out takes fixed sizes");

pub fn of(op: Op) -> Option<Expansion> {
    let families = [
        activations::of,
        attention::of,
        elementwise::of,
        indexing::of,
        linear::of,
        loops::of,
        norms::of,
        quantized::of,
        recurrent::of,
        reductions::of,
        views::of,
    ];
    families.into_iter().find_map(|family| family(op))
}

/// Whether each of the two is written in the other, so that one of them is needed.
pub fn are_dual(a: Op, b: Op) -> bool {
    use Op::*;
    let pairs = [(Greater, Less), (Max, Min), (Pow, Sqrt), (ReduceMax, ReduceMin), (ReduceMean, ReduceSum)];
    pairs.contains(&(a, b)) || pairs.contains(&(b, a))
}

/// The operators that have one.
pub fn names() -> impl Iterator<Item = &'static str> {
    Op::ALL.iter().filter(|&&op| of(op).is_some()).map(|op| op.name())
}

fn fixed_size(value: Value, axis: usize) -> Known<i64> {
    value.shape()?.get(axis).and_then(|dim| dim.fixed()).filter(|&size| size > 0).ok_or(NOT_FIXED)
}

fn ensure_floats(node: Node) -> Known<()> {
    ensure(node.input(0).dtype()?.is_float(), "it is written out only for floats")
}

fn ensure_few_steps(steps: i64) -> Known<()> {
    ensure(steps <= MAX_STEPS, "it is unrolled only up to 512 steps")
}
