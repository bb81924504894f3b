//! Sweeping until nothing changes, at first by default and then with the fusions that were asked for.

use super::Run;
use crate::Result;
use crate::infer::{Claim, Inference};
use crate::ir::{Graph, Model, NEWEST_OPSET, Node, Op, ScopeId};
use crate::passes::fold::{self, Budget};
use crate::passes::legalize::Legality;
use crate::passes::sweep::{MAX_SWEEPS, sweep};
use crate::passes::{dce, hypotheses, legalize, tie, transpose};
use crate::rewrite::LoopDetector;
use crate::targets::Target;

/// No node is rewritten this often unless rules undo each other.
const MAX_STEPS_PER_NODE: u64 = 64;

/// Each with the scope in which it holds.
type Claims = Vec<(ScopeId, Claim)>;

impl Run<'_> {
    pub(super) fn simplify_losslessly(&mut self, budget: Budget) -> Result<()> {
        self.own.add_imports(&mut self.model);
        self.converge(budget, &[])?;
        self.own.remove_unused_imports(&mut self.model);
        let wants_attention = self.options.opset.map_or_else(
            || Target::of(self.options).gains_by.contains(&Op::Attention),
            |it| it >= Op::Attention.since(),
        );
        if !wants_attention {
            return Ok(());
        }
        let mut supposed = hypotheses::for_attention(&self.model.graph);
        while !supposed.is_empty() {
            let mut trial = self.clone();
            trial.ledger.limit = u64::MAX;
            let proved = trial.grant_requests(budget, &supposed)?;
            if proved.len() == supposed.len() {
                if trial.ledger.steps > self.ledger.limit {
                    break;
                }
                trial.ledger.limit = self.ledger.limit;
                *self = trial;
                return Ok(());
            }
            supposed = proved;
        }
        self.grant_requests(budget, &supposed).map(drop)
    }

    /// Writes the operators that an opset or a target was asked for. Returns those of `supposed` that the result proves.
    fn grant_requests(&mut self, budget: Budget, supposed: &[(ScopeId, Claim)]) -> Result<Claims> {
        self.ledger.policy.grants_requests = true;
        let mut proved = self.converge_built_in(budget, supposed)?;
        // Only a model that has converged shows which operators of a higher opset it holds.
        if let Some(opset) = self.opset_for_target()? {
            self.convert_opset(opset)?;
            proved = self.converge_built_in(budget, supposed)?;
        }
        self.ledger.policy.goes_by_names = true;
        let (graph, rules, policy) = (&self.model.graph, &self.ledger.rules, &self.ledger.policy);
        let is_wanted = |node: Node| {
            let mut requested = rules.tried_on(node.op()).filter(|rule| rule.needs_request() && node.is_open());
            requested.any(|rule| rule.needs_opset(graph.opset, policy).is_none() && rule.propose(node, policy).is_ok())
        };
        if graph.main().all_nodes().any(is_wanted) {
            proved = self.converge_built_in(budget, supposed)?;
        }
        Ok(proved)
    }

    /// The lowest opset that has all the operators which the target gains by and the model can be converted for.
    fn opset_for_target(&self) -> Result<Option<i64>> {
        let gaining =
            self.findings.out_of_reach.iter().filter(|(_, op)| Target::of(self.options).gains_by.contains(op));
        let wanted = |highest| gaining.clone().map(|&(opset, _)| opset).rfind(|&opset| opset <= highest);
        match wanted(NEWEST_OPSET) {
            Some(opset) if self.options.opset.is_none() => {
                Ok(wanted(legalize::reachable(&self.model, opset, self.options, self.host)?))
            }
            _ => Ok(None),
        }
    }

    /// Without the user's rules, which are written for the model at one opset and with its own types.
    pub(super) fn converge_built_in(&mut self, budget: Budget, supposed: &[(ScopeId, Claim)]) -> Result<Claims> {
        let built_in = self.ledger.rules.only(|rule| !rule.is_own()).into();
        let all = std::mem::replace(&mut self.ledger.rules, built_in);
        let outcome = self.converge(budget, supposed);
        self.ledger.rules = all;
        outcome
    }

    /// Sweeps until nothing changes. The passes that plan ahead run only then, on facts that are complete. Returns
    /// those of `supposed` that the result proves.
    fn converge(&mut self, budget: Budget, supposed: &[(ScopeId, Claim)]) -> Result<Claims> {
        let mut inference = Inference::new(&mut self.model.graph, &self.model.opset_imports, self.options, self.host);
        inference.suppose(&mut self.model.graph, supposed);
        let (nodes, values, _) = self.model.graph.capacity();
        self.most_nodes = self.most_nodes.max(count_nodes(&self.model.graph));
        let asked_limit = self.ledger.limit;
        let most_steps = MAX_STEPS_PER_NODE * (nodes + values) as u64 + LoopDetector::STEPS;
        self.ledger.limit = asked_limit.min(self.ledger.steps + most_steps);
        // Proofs outlive the nodes that gave them, until the graph is at rest. Then it is read afresh, as a second run would.
        let mut fresh_at = supposed.is_empty().then_some(self.ledger.steps);
        self.findings.out_of_reach.clear();
        tie::reserve(&mut self.model.graph, &self.ledger);
        self.own.go_first(&mut self.model.graph, &mut inference, &mut self.ledger)?;
        let (mut sweeps, mut loops) = (0, LoopDetector::new(LoopDetector::SWEEPS));
        loop {
            let (Model { graph, opset_imports, .. }, ledger) = (&mut self.model, &mut self.ledger);
            dce::remove_dead_code(graph, ledger);
            ledger.policy.spare_nodes = self.most_nodes.saturating_sub(count_nodes(graph));
            let steps = ledger.steps;
            let out_of_reach = sweep(graph, &mut inference, ledger)?;
            sweeps += 1;
            loops.count_round(ledger)?;
            let mut has_more = inference.learn(graph) && sweeps < MAX_SWEEPS;
            if ledger.steps == steps && !has_more {
                has_more =
                    fold::planned(graph, opset_imports, budget, &mut self.findings.obstacles, ledger, self.host)?;
            }
            if ledger.steps == steps && !has_more {
                transpose::cancel_transposes(graph, ledger);
            }
            if ledger.steps == steps && !has_more {
                tie::tie_weights(graph, ledger);
            }
            if ledger.steps == steps && !has_more && self.rounds_of_writing_out > 0 {
                legalize::write_out(graph, &Legality::of(self.options), ledger);
                self.rounds_of_writing_out -= usize::from(ledger.steps > steps);
            }
            let mut has_converged = ledger.steps == steps && !has_more;
            if has_converged {
                self.findings.out_of_reach.extend(out_of_reach);
                has_converged = fresh_at == Some(steps) || !inference.forget(graph);
                fresh_at = Some(steps);
            }
            if !has_converged && sweeps >= MAX_SWEEPS {
                // One more sweep, which changes nothing, leaves every value with its facts.
                ledger.limit = ledger.steps;
            }
            self.verify();
            if has_converged {
                break;
            }
        }
        self.report.sweeps += sweeps;
        if self.ledger.is_spent() && self.ledger.limit < asked_limit {
            self.findings.given_up_after = Some(sweeps);
        }
        self.ledger.limit = asked_limit;
        Ok(supposed.iter().filter(|claim| inference.proves(&self.model.graph, claim)).cloned().collect())
    }
}

/// Constant nodes stand for initializers, and do not count.
fn count_nodes(graph: &Graph) -> usize {
    graph.main().all_nodes().filter(|node| node.op() != Op::Constant).count()
}
