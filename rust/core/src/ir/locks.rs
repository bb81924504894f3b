//! The parts of a graph that edits must leave as they are.

use super::{Node, Op, ValueId};

#[derive(Clone, Default)]
pub struct Locks {
    pub operators: Vec<Op>,
    /// Whether the weights in data files are locked.
    pub data_files: bool,
    /// Weights that count as shared, although one node reads each.
    pub weights: Vec<ValueId>,
}

impl Node<'_> {
    /// Whether its operator is locked.
    pub fn is_kept(self) -> bool {
        self.graph.locks.operators.contains(&self.operation().op)
    }

    /// Whether rewrites may look into this node and absorb it.
    pub fn is_open(self) -> bool {
        self.op() != Op::Unknown && !self.is_kept()
    }
}
