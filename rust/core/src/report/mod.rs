//! What a run found and did.

mod explain;
mod illegal;
mod notes;

use std::collections::BTreeMap;
use std::fmt::Display;

pub use explain::{Explainer, Explanation};
pub use notes::Findings;
use rustc_hash::FxHashMap;

use crate::Options;
use crate::ir::{Model, Node, Operation};
use crate::rewrite::{Ledger, Step};

#[derive(Clone, Default)]
pub struct Report {
    /// Nodes by operator, in all scopes and functions. Operators outside the default domain carry their domain.
    pub before: BTreeMap<String, u64>,
    pub after: BTreeMap<String, u64>,
    /// How often each rule fired, in the order of the table.
    pub rules: Vec<(String, u64)>,
    /// What the user should know about the result.
    pub notes: Vec<String>,
    /// What looks wrong with the input.
    pub warnings: Vec<String>,
    /// Whether its caches may be buffers that are longer than their contents.
    pub has_cache_in_place: bool,
    pub sweeps: u64,
    pub steps: u64,
    /// Every step, if that was asked for.
    pub trace: Vec<Step>,
    /// The first step of each rule that fired.
    pub examples: Vec<Step>,
}

impl Report {
    pub(crate) fn finish(&mut self, model: &Model, ledger: &mut Ledger, options: &Options) {
        let history = std::mem::take(&mut ledger.history);
        for rule in ledger.rules.iter() {
            self.rules.extend(ledger.counts.get(&rule.name).map(|&count| (rule.name.to_string(), count)));
            self.examples.extend(history.iter().find(|step| step.rule == rule.name).cloned());
        }
        (self.after, self.steps) = (count_operators(model), ledger.steps);
        self.trace = if options.trace { history } else { Vec::new() };
    }
}

pub(crate) fn count_operators(model: &Model) -> BTreeMap<String, u64> {
    // Not by names: comparing the empty domain takes some processors hundreds of cycles.
    let mut counts = FxHashMap::<_, (&Operation, u64)>::default();
    for operation in model.roots().flat_map(|root| model.graph.scope(root).all_nodes()).map(Node::operation) {
        counts.entry((operation.op, &operation.foreign)).or_insert((operation, 0)).1 += 1;
    }
    let mut by_label = BTreeMap::new();
    for (operation, count) in counts.into_values() {
        let (domain, name) = (operation.domain(), operation.op_type());
        let label = if domain.is_empty() { name.to_string() } else { format!("{domain}.{name}") };
        *by_label.entry(label).or_default() += count;
    }
    by_label
}

/// For a sentence on `count` things.
pub fn some_of(count: usize, first: impl Display) -> String {
    if count == 1 { first.to_string() } else { format!("{first} and {} more", count - 1) }
}
