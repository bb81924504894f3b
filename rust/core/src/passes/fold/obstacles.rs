//! Why nodes that depend only on constants are still there.

use rustc_hash::FxHashMap;

use crate::Host;
use crate::ir::{NodeId, Reason};

#[derive(Clone, Default)]
pub struct Obstacles {
    /// These are not tried again.
    pub failures: FxHashMap<NodeId, String>,
    /// Nor are these, whose results half precision would spoil.
    pub(super) roundings: FxHashMap<NodeId, Reason>,
    /// The bytes that folding a node would have added, with those it is connected to, as of the last plan.
    pub growth: FxHashMap<NodeId, u64>,
    /// For those that would have fitted alone, the bytes that all of them would have added.
    pub(super) crowding: FxHashMap<NodeId, u64>,
    /// The estimated work of the plans so far.
    pub(super) work_done: u64,
}

impl Obstacles {
    pub fn explain(&self, node: NodeId, host: &dyn Host) -> Option<String> {
        if let Some(failure) = self.failures.get(&node) {
            return Some(format!("folding it failed: {failure}"));
        }
        if let Some(Reason(reason)) = self.roundings.get(&node) {
            return Some(format!("onnxruntime computes it in float32, and if it were stored {reason}"));
        }
        let (own, remedy) = (rounded(*self.growth.get(&node)?), host.phrase("raise {max_growth}"));
        Some(match self.crowding.get(&node) {
            Some(&all) => format!("folding would add {own}, and {} with the folds like it: {remedy}", rounded(all)),
            None => format!("folding would add {own}: {remedy}"),
        })
    }

    pub(super) fn blocks(&self, node: NodeId) -> bool {
        self.failures.contains_key(&node) || self.roundings.contains_key(&node)
    }

    pub(super) fn count(&self) -> usize {
        self.failures.len() + self.roundings.len()
    }

    pub(super) fn blame_work(&mut self, node: NodeId, subject: &str, steps: u64, limit: u64) {
        let (steps, limit) = (steps.div_ceil(1_000_000_000), limit / 1_000_000_000);
        self.failures
            .insert(node, format!("{subject} would take {steps} billion steps, and the limit is {limit} billion"));
    }
}

fn rounded(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} KB", bytes.div_ceil(1000)),
        _ => format!("{} MB", bytes.div_ceil(1_000_000)),
    }
}
