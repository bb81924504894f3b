//! How operators are written out in others, for the opsets and the runtimes that lack them. A file for each family.

mod attention;
mod elementwise;
mod indexing;
mod norms;

pub use norms::{group_norm_per_channel, groups};

use crate::ir::{Node, Op};
use crate::rewrite::Rewrite;

/// The node has its required inputs. What stands in for it is written for the graph's opset.
pub type Expansion = fn(Node) -> Rewrite;

pub fn of(op: Op) -> Option<Expansion> {
    [attention::of, elementwise::of, indexing::of, norms::of].into_iter().find_map(|family| family(op))
}
