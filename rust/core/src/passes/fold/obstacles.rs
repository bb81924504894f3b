//! Why nodes that depend only on constants are still there.

use rustc_hash::FxHashMap;

use crate::ir::NodeId;

#[derive(Default)]
pub struct Obstacles {
    /// These are not tried again.
    pub failures: FxHashMap<NodeId, String>,
    /// The bytes that folding a node would have added, with those it is connected to, as of the last plan.
    pub growth: FxHashMap<NodeId, u64>,
    /// The estimated work of the plans so far.
    pub(super) work_done: u64,
}

impl Obstacles {
    pub(super) fn blame_work(&mut self, node: NodeId, subject: &str, steps: u64, limit: u64) {
        let (steps, limit) = (steps.div_ceil(1_000_000_000), limit / 1_000_000_000);
        self.failures
            .insert(node, format!("{subject} would take {steps} billion steps, and the limit is {limit} billion"));
    }
}
