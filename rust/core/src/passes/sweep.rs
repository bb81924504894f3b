//! One walk over the graph in topological order that infers each node afresh and rewrites it.
//!
//! Rules look backwards, so whatever a node's rewrite enables lies ahead of the walk, or among the nodes that the
//! patch itself touched, which go on a worklist. The exception is a value that loses its other users later on; the
//! next sweep sees to that. Because the last sweep changes nothing and starts from no facts, it is exactly what a
//! second run would do.

use std::collections::BTreeSet;

use super::constants::Constants;
use super::cse::Cse;
use super::fold;
use super::names;
use super::sizes::Sizes;
use crate::infer::Inference;
use crate::ir::{Graph, Node, NodeId, Op, ScopeId};
use crate::rewrite::{Ledger, LoopDetector, Patch, Rule, RuleSet};
use crate::{Result, weights};

/// Real models converge in fewer than ten sweeps. A fold whose size depends on an earlier one takes two more.
pub const MAX_SWEEPS: u64 = 200;

/// Operators that would be recognised if an opset were asked for, each after that opset.
pub type OutOfReach = BTreeSet<(i64, Op)>;

/// A checked patch, and the rule whose step it will be.
type Proposal<'r> = (&'r Rule, Patch);

pub fn sweep(graph: &mut Graph, inference: &mut Inference, ledger: &mut Ledger) -> Result<OutOfReach> {
    let (constants, cse, sizes, out_of_reach) = Default::default();
    let rules = &*ledger.rules.clone();
    let early_steps = Some(ledger.steps);
    let mut sweep = Sweep { early_steps, rules, inference, ledger, constants, cse, sizes, out_of_reach, visits: 0 };
    sweep.scope(graph, ScopeId::MAIN)?;
    weights::checkpoint().map(|()| sweep.out_of_reach)
}

struct Sweep<'a, 'h> {
    rules: &'a RuleSet,
    inference: &'a mut Inference<'h>,
    ledger: &'a mut Ledger,
    constants: Constants,
    cse: Cse,
    sizes: Sizes,
    out_of_reach: OutOfReach,
    visits: u64,
    /// The ledger's steps as the sweep began, until a rule of the late phase has found that there were no more.
    early_steps: Option<u64>,
}

impl<'a> Sweep<'a, '_> {
    fn scope(&mut self, graph: &mut Graph, scope: ScopeId) -> Result<()> {
        let mut next = graph.scope(scope).nodes().next().map(|node| node.id);
        let mut worklist = Vec::new();
        while let Some(node) = next {
            // A patch removes only its own node and earlier ones.
            next = graph.node(node).next().map(|node| node.id);
            worklist.push(node);
            let mut loops = LoopDetector::new(LoopDetector::STEPS);
            while let Some(node) = worklist.pop() {
                if !graph.node(node).is_removed()
                    && let Some((rule, patch)) = self.visit(graph, node)?
                {
                    worklist.extend(self.ledger.apply(graph, rule, node, patch).into_iter().rev());
                    loops.count_round(self.ledger)?;
                }
            }
        }
        Ok(())
    }

    fn visit(&mut self, graph: &mut Graph, id: NodeId) -> Result<Option<Proposal<'a>>> {
        self.visits += 1;
        if self.visits.is_multiple_of(256) {
            weights::checkpoint()?;
        }
        self.constants.merge_inputs(graph, id, self.ledger)?;
        let bodies = self.inference.enter(graph, id)?;
        if !bodies.is_empty() {
            // Before the bodies: nodes that move out of one must not have been seen there.
            if let Some(proposal) = self.by_rules(graph.node(id)) {
                return Ok(Some(proposal));
            }
            bodies.into_iter().try_for_each(|body| self.scope(graph, body))?;
            return self.inference.node(graph, id).map(|()| None);
        }
        self.inference.node(graph, id)?;
        let node = graph.node(id);
        if !node.is_open() || self.ledger.is_spent() {
            return Ok(self.by_rules(node));
        }
        let proposal = None
            .or_else(|| self.by_pass(&names::MERGE_NODES, node, || self.cse.merge(node)))
            .or_else(|| self.by_pass(&names::FOLD, node, || fold::at_once(node, self.ledger)))
            .or_else(|| self.by_pass(&names::SHARE_SIZES, node, || self.sizes.reuse(node)))
            .or_else(|| self.by_rules(node))
            .or_else(|| self.by_pass(&names::SHARE_SIZES, node, || self.sizes.shorten(node)));
        if proposal.is_none() {
            self.cse.remember(node);
            self.sizes.remember(node);
        }
        Ok(proposal)
    }

    fn by_pass(&self, rule: &'a Rule, node: Node, find: impl FnOnce() -> Option<Patch>) -> Option<Proposal<'a>> {
        Some((rule, self.ledger.allows(rule).then(find)??.checked(node, &self.ledger.policy).ok()?))
    }

    fn by_rules(&mut self, node: Node) -> Option<Proposal<'a>> {
        // Only users' rules are tried on unknown operators.
        if node.is_kept() || self.ledger.is_spent() {
            return None;
        }
        // After any change there is another sweep, so a rule that waits gets its turn.
        let is_quiet = self.early_steps.is_none_or(|steps| steps == self.ledger.steps);
        let mut rules = self.rules.tried_on(node.op()).filter(|rule| is_quiet || !rule.is_late);
        let policy = &self.ledger.policy;
        rules.find_map(|rule| match rule.needs_opset(node.opset(), policy) {
            None => {
                let patch = rule.propose(node, policy).ok()?;
                self.early_steps.take_if(|_| rule.is_late);
                Some((rule, patch))
            }
            Some((op, opset)) => {
                if !self.out_of_reach.contains(&(opset, op)) && rule.propose(node, policy).is_ok() {
                    self.out_of_reach.insert((opset, op));
                }
                None
            }
        })
    }
}
