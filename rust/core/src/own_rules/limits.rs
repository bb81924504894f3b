//! How much users' rules may do in one run. These are counts, so that every machine refuses the same rules.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ir::{Known, Node, Reason};
use crate::{Error, weights};

/// For any model, and for each of its nodes.
const NODES: (usize, usize) = (100_000, 16);
const TRIES: (usize, usize) = (2_000_000, 100);
/// About the memory of a node.
const NODE_BYTES: usize = 256;

/// Shared by all the rules of a run.
#[derive(Default)]
pub struct Limits {
    model_nodes: AtomicUsize,
    written: AtomicUsize,
    tried: AtomicUsize,
}

impl Limits {
    /// The size of the model is known only once its functions are inlined.
    pub fn scale_to(&self, model_nodes: usize) {
        self.model_nodes.store(model_nodes, Relaxed);
    }

    /// New nodes are named after `anchor`, so the names in a loop grow until they outweigh the nodes.
    pub fn count_nodes(&self, rule: &str, anchor: Node, nodes: usize) -> Known<()> {
        let names = anchor.label().name.len() + anchor.outputs().map(|it| it.name().len()).max().unwrap_or(0);
        self.count(&self.written, nodes * (1 + names / NODE_BYTES), NODES, |limit| {
            format!("the rule {rule} loops, or writes too much: in this model, rules may write {limit} nodes")
        })
    }

    pub fn count_tries(&self, rule: &str, tries: usize) -> Known<()> {
        self.count(&self.tried, tries, TRIES, |limit| {
            format!(
                "the rule {rule} has too many ways to match: in this model, rules may take {limit} tries; split its \
                 pattern into smaller ones"
            )
        })
    }

    /// Ends the run once `total` is past its limit.
    fn count(
        &self,
        total: &AtomicUsize,
        more: usize,
        rate: (usize, usize),
        fault: impl Fn(usize) -> String,
    ) -> Known<()> {
        let limit = rate.0 + rate.1 * self.model_nodes.load(Relaxed);
        if total.fetch_add(more, Relaxed) + more <= limit {
            return Ok(());
        }
        weights::remember(Error::Option(fault(limit)));
        Err(Reason("your rules are past their limit"))
    }
}
