//! Telling a rule that loops from one that has much to do.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Ledger, Rule};
use crate::{Error, Result};

/// Counts rounds of work that each led to the next. Rules that still fire in the second half are the loop.
pub struct LoopDetector {
    limit: u64,
    rounds: u64,
    halfway: FxHashMap<Cow<'static, str>, u64>,
}

impl LoopDetector {
    /// How many rewrites one node may set off.
    pub const STEPS: u64 = 1024;
    /// Real models take fewer than ten.
    pub const SWEEPS: u64 = 64;

    pub fn new(limit: u64) -> Self {
        Self { limit, rounds: 0, halfway: FxHashMap::default() }
    }

    pub fn count_round(&mut self, ledger: &Ledger) -> Result<()> {
        self.rounds += 1;
        if self.rounds == self.limit / 2 {
            self.halfway = ledger.counts.clone();
        }
        if self.rounds != self.limit {
            return Ok(());
        }
        let is_busy = |rule: &&Rule| ledger.counts.get(&rule.name) != self.halfway.get(&rule.name);
        let mut busy = ledger.rules.iter().filter(is_busy);
        // The user's rules come first in the set.
        let Some(rule) = busy.next().filter(|rule| rule.is_own()) else { return Ok(()) };
        let cause = match busy.map(|other| &*other.name).collect::<Vec<_>>().join(", ") {
            others if others.is_empty() => "it applies again to what it has written".into(),
            others => format!("it takes turns with {others}; change it, or skip the rule that undoes it"),
        };
        Err(Error::Option(format!("the rule {} loops: {cause}", rule.name)))
    }
}
