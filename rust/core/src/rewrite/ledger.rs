//! The one gate for edits, and the record of what they did.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Patch, Policy, Rule, RuleSet};
use crate::ir::{Effect, Graph, NodeId};

/// One applied rewrite.
#[derive(Clone)]
pub struct Step {
    pub rule: Cow<'static, str>,
    pub subject: String,
    pub effect: Effect,
}

/// Every edit is admitted here first. So one counter both ends a cycle of rules and can stop a run after any
/// number of steps, which is how a wrong one is found by bisection.
#[derive(Clone)]
pub struct Ledger {
    pub rules: Arc<RuleSet>,
    pub policy: Policy,
    pub counts: FxHashMap<Cow<'static, str>, u64>,
    pub steps: u64,
    pub limit: u64,
    /// The first step of each rule, or every step if the run is traced.
    pub history: Vec<Step>,
    is_traced: bool,
}

impl Ledger {
    pub fn new(rules: RuleSet, policy: Policy, stop_after: Option<u64>, is_traced: bool) -> Self {
        let (counts, history, limit) = (FxHashMap::default(), Vec::new(), stop_after.unwrap_or(u64::MAX));
        Self { rules: rules.into(), policy, counts, steps: 0, limit, history, is_traced }
    }

    /// A ledger that admits everything.
    pub fn unrestricted() -> Self {
        Self::new(RuleSet::default(), Policy::default(), None, false)
    }

    pub fn allows(&self, rule: &Rule) -> bool {
        self.rules.ban(rule).is_none()
    }

    pub fn is_spent(&self) -> bool {
        self.steps >= self.limit
    }

    /// Makes `edit` as one step of `rule`, unless that is turned off or the run has had all its steps.
    pub fn edit<G: AsMut<Graph>, T>(
        &mut self,
        graph: &mut G,
        rule: &Rule,
        subject: impl FnOnce(&Graph) -> String,
        edit: impl FnOnce(&mut G) -> T,
    ) -> Option<T> {
        let recorded = self.history.len();
        if !self.admit(rule, || subject(graph.as_mut())) {
            return None;
        }
        let Some(step) = self.history.get_mut(recorded) else { return Some(edit(graph)) };
        graph.as_mut().start_recording();
        let result = edit(graph);
        step.effect = graph.as_mut().finish_recording();
        Some(result)
    }

    /// [`Self::edit`], for a step that is about one node.
    pub fn edit_node<T>(
        &mut self,
        graph: &mut Graph,
        rule: &Rule,
        node: NodeId,
        edit: impl FnOnce(&mut Graph) -> T,
    ) -> Option<T> {
        self.edit(graph, rule, |graph| graph.node(node).describe(), edit)
    }

    /// Applies a checked patch as one step. Returns the nodes that are new or changed, in order.
    pub fn apply(&mut self, graph: &mut Graph, rule: &Rule, anchor: NodeId, patch: Patch) -> Vec<NodeId> {
        self.policy.spare_nodes -= patch.debt;
        self.edit_node(graph, rule, anchor, |graph| super::apply(graph, anchor, patch)).unwrap_or_default()
    }

    /// For a step that touches no node, such as dropping an import. If this returns true, the caller must take it.
    pub fn admit(&mut self, rule: &Rule, subject: impl FnOnce() -> String) -> bool {
        if self.is_spent() || !self.allows(rule) {
            return false;
        }
        self.steps += 1;
        let count = self.counts.entry(rule.name.clone()).or_default();
        *count += 1;
        if *count == 1 || self.is_traced {
            self.history.push(Step { rule: rule.name.clone(), subject: subject(), effect: Effect::default() });
        }
        true
    }
}
