//! The rules of one run, and which of them are turned off.

use super::Rule;
use crate::ir::Op;

/// What turns a rule off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ban {
    Skip,
    Exact,
    Target,
}

#[derive(Default)]
pub struct RuleSet {
    rules: Vec<Rule>,
    /// Indices into `rules`, each with its cause.
    banned: Vec<(usize, Ban)>,
    /// For each operator, the indices of the rules that are tried on it.
    dispatch: Vec<Vec<usize>>,
}

impl RuleSet {
    /// On a node, rules are tried in the order given.
    pub fn new(rules: Vec<Rule>, ban: impl Fn(&Rule) -> Option<Ban>) -> Self {
        let bans: Vec<Option<Ban>> = rules.iter().map(ban).collect();
        let tried_on = |&op: &Op| (0..rules.len()).filter(|&at| bans[at].is_none() && rules[at].is_for(op)).collect();
        let dispatch = Op::ALL.iter().chain([&Op::Unknown]).map(tried_on).collect();
        let banned = bans.into_iter().enumerate().filter_map(|(at, ban)| Some((at, ban?))).collect();
        Self { rules, banned, dispatch }
    }

    /// The same set, with all rules but the `wanted` ones turned off too.
    pub fn only(&self, wanted: impl Fn(&Rule) -> bool) -> Self {
        Self::new(self.rules.clone(), |rule| if wanted(rule) { self.ban(rule) } else { Some(Ban::Skip) })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    pub fn ban(&self, rule: &Rule) -> Option<Ban> {
        self.banned.iter().find(|&&(at, _)| self.rules[at].name == rule.name).map(|&(_, ban)| ban)
    }

    /// The rules for `op` that are turned on.
    pub fn tried_on(&self, op: Op) -> impl DoubleEndedIterator<Item = &Rule> {
        self.dispatch[op as usize].iter().map(|&at| &self.rules[at])
    }

    /// The rules for `op` that are turned off.
    pub fn withheld_from(&self, op: Op) -> impl Iterator<Item = (&Rule, Ban)> {
        self.banned.iter().map(|&(at, ban)| (&self.rules[at], ban)).filter(move |(rule, _)| rule.is_for(op))
    }
}

impl Rule {
    fn is_for(&self, op: Op) -> bool {
        self.matcher.as_ref().is_some_and(|matcher| matcher.on.includes(op))
    }
}
