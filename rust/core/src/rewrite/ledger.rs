//! Which rules may run, and what they have done.

use rustc_hash::FxHashMap;

use super::Rule;
use crate::Options;

/// One applied rewrite.
#[derive(Clone, Debug)]
pub struct Step {
    pub rule: &'static str,
    pub subject: String,
}

/// Every edit is admitted here first. So one counter both ends a cycle of rules and can stop a run after any
/// number of steps, which is how a wrong one is found by bisection.
pub struct Ledger {
    skipped: Vec<String>,
    is_exact: bool,
    pub counts: FxHashMap<&'static str, u64>,
    pub steps: u64,
    pub limit: u64,
    pub trace: Option<Vec<Step>>,
}

impl Ledger {
    pub fn new(options: &Options) -> Self {
        Self {
            skipped: options.skip.clone(),
            is_exact: options.exact,
            counts: FxHashMap::default(),
            steps: 0,
            limit: options.stop_after.unwrap_or(u64::MAX),
            trace: options.trace.then(Vec::new),
        }
    }

    pub fn allows(&self, rule: &Rule) -> bool {
        let is_skipped = self.skipped.iter().any(|name| name == rule.name);
        !(is_skipped || (rule.rounds && self.is_exact))
    }

    pub fn is_spent(&self) -> bool {
        self.steps >= self.limit
    }

    /// If this returns true, the caller must make the edit.
    pub fn admit(&mut self, rule: &Rule, subject: impl FnOnce() -> String) -> bool {
        if self.is_spent() || !self.allows(rule) {
            return false;
        }
        self.steps += 1;
        *self.counts.entry(rule.name).or_default() += 1;
        if let Some(trace) = &mut self.trace {
            trace.push(Step { rule: rule.name, subject: subject() });
        }
        true
    }
}
