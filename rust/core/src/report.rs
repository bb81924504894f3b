//! What a run found and did.

use std::collections::BTreeMap;

use bstr::BStr;
use rustc_hash::FxHashMap;

use crate::ir::Model;
use crate::rewrite::Step;

#[derive(Default)]
pub struct Report {
    /// Nodes by operator, in all scopes and functions. Operators outside the default domain carry their domain.
    pub before: BTreeMap<String, u64>,
    pub after: BTreeMap<String, u64>,
    /// How often each rule fired, in the order of the table.
    pub rules: Vec<(&'static str, u64)>,
    /// What the user should know about the result.
    pub notes: Vec<String>,
    /// What looks wrong with the input.
    pub warnings: Vec<String>,
    pub sweeps: u64,
    pub steps: u64,
    /// Every step, if that was asked for.
    pub trace: Vec<Step>,
}

pub(crate) fn count_operators(model: &Model) -> BTreeMap<String, u64> {
    let mut counts = FxHashMap::<(&BStr, &BStr), u64>::default();
    for node in model.roots().flat_map(|root| model.graph.scope(root).all_nodes()) {
        *counts.entry((node.domain(), node.op_type())).or_default() += 1;
    }
    let label =
        |(domain, name): (&BStr, &BStr)| if domain.is_empty() { name.to_string() } else { format!("{domain}.{name}") };
    counts.into_iter().map(|(op, count)| (label(op), count)).collect()
}
