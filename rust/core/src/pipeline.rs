//! The order of the work.

use crate::explain::{Explainer, Explanation};
use crate::infer::{Claim, Inference};
use crate::ir::{self, Graph, Model, NEWEST_OPSET, Node, OLDEST_OPSET, Op, ScopeId};
use crate::narrow::Narrowing;
use crate::notes::Findings;
use crate::own_rules::OwnRules;
use crate::passes::fold::{self, Budget};
use crate::passes::sweep::sweep;
use crate::passes::{annotate, dce, hypotheses, inline, interface, opset, tie, transpose};
use crate::proto::Decoded;
use crate::report::{Report, count_operators};
use crate::rewrite::{Ledger, LoopWatch, Rule};
use crate::rules::table::CONVERT_OPSET;
use crate::targets::Profile;
use crate::{Host, Options, Result, validate, weights};

/// Real models converge in fewer than ten sweeps. A fold whose size depends on an earlier one takes two more.
pub const MAX_SWEEPS: u64 = 200;
/// No node is rewritten this often unless rules undo each other.
const MAX_STEPS_PER_NODE: u64 = 64;

/// Claims that are taken for proved, each with the scope in which it is.
type Supposed = [(ScopeId, Claim)];

#[derive(Clone)]
pub struct Simplified {
    pub model: Model,
    pub report: Report,
    ledger: Ledger,
    findings: Findings,
    own: OwnRules,
    /// Of tensors that share their bytes in the input, which a footprint counts twice.
    shared_bytes: u64,
    /// The nodes that the model had once it was inlined and converted. No result has more.
    most_nodes: usize,
}

/// Only changes the inputs and outputs as `options` asks: this is the model that a result has to agree with.
pub fn prepare(decoded: Decoded, options: &Options, host: &dyn Host) -> Result<Simplified> {
    let mut run = Simplified::start(decoded, options, Vec::new(), host)?;
    weights::watching(|| host.poll(), || run.set_interface(options, host))?;
    if !options.outputs.is_empty() {
        dce::remove_dead_code(&mut run.model.graph, &mut Ledger::unrestricted());
    }
    Ok(run)
}

pub fn simplify(decoded: Decoded, options: &Options, host: &dyn Host) -> Result<Simplified> {
    simplify_with(Vec::new(), decoded, options, host)
}

/// `own_rules` are tried ahead of the built-in ones.
pub fn simplify_with(own_rules: Vec<Rule>, decoded: Decoded, options: &Options, host: &dyn Host) -> Result<Simplified> {
    let mut run = Simplified::start(decoded, options, own_rules, host)?;
    if !run.model.has_training_info {
        weights::watching(|| host.poll(), || run.rewrite(options, host))?;
    }
    run.report.finish(&run.model, &mut run.ledger, options);
    run.own.tell(&mut run.report, &run.ledger);
    run.findings.tell(&mut run.report, &run.model, &run.ledger, options, host);
    Ok(run)
}

impl Simplified {
    fn start(decoded: Decoded, options: &Options, own_rules: Vec<Rule>, host: &dyn Host) -> Result<Self> {
        let Decoded { mut model, stored_bytes, .. } = decoded;
        let shared_bytes = fold::footprint(&model.graph).saturating_sub(stored_bytes);
        let own = OwnRules::read(&options.rules, &model, options.opset.unwrap_or(model.graph.opset))?;
        let rules = validate::rule_set([own.rules.clone(), own_rules].concat(), options, host)?;
        model.graph.policy = validate::policy(&model, options)?;
        let report = Report { before: count_operators(&model), ..Report::default() };
        let ledger = Ledger::new(rules, options.stop_after, options.trace);
        Ok(Self { model, report, ledger, findings: Findings::default(), own, shared_bytes, most_nodes: 0 })
    }

    fn rewrite(&mut self, options: &Options, host: &dyn Host) -> Result<()> {
        let narrowing = Narrowing::new(&self.model, options, host)?;
        let is_resized = self.set_interface(options, host)?;
        inline::inline_functions(&mut self.model, &mut self.ledger, host)?;
        dce::remove_dead_definitions(&mut self.model, &mut self.ledger);
        let stated = self.model.graph.opset;
        if let Some(opset) = options.opset.filter(|&opset| opset != stated) {
            dce::remove_dead_code(&mut self.model.graph, &mut self.ledger);
            if opset::should_simplify_first(&self.model, opset, options, host)? {
                self.converge_built_in(self.budget(options), &[], options, host)?;
            }
            self.convert_opset(opset, options, host)?;
        }
        self.verify();
        if (OLDEST_OPSET..=NEWEST_OPSET).contains(&self.model.graph.opset) {
            let mut budget = self.budget(options);
            self.simplify_losslessly(budget, options, host)?;
            if let Some(narrowing) = narrowing {
                narrowing.run(&mut self.model, &mut self.ledger, &mut self.report)?;
                budget = Budget::new(0, None);
                self.converge_built_in(budget, &[], options, host)?;
            }
            interface::declare_outputs(&mut self.model, options, host)?;
            while annotate::annotate(&mut self.model.graph, is_resized) {
                self.converge_built_in(budget, &[], options, host)?;
            }
        } else {
            dce::remove_dead_code(&mut self.model.graph, &mut self.ledger);
            interface::declare_outputs(&mut self.model, options, host)?;
        }
        if self.model.graph.opset < stated {
            // Whoever lowers the opset needs no offer of a higher one.
            self.findings.out_of_reach.clear();
        }
        dce::remove_dead_definitions(&mut self.model, &mut self.ledger);
        interface::mark_defaults(&mut self.model);
        self.verify();
        Ok(())
    }

    fn simplify_losslessly(&mut self, budget: Budget, options: &Options, host: &dyn Host) -> Result<()> {
        self.own.add_imports(&mut self.model);
        self.converge(budget, &[], options, host)?;
        self.own.remove_unused_imports(&mut self.model);
        let wants_attention =
            options.opset.map_or_else(|| Profile::of(options.target).gains_by("Attention"), |it| it >= 23);
        if !wants_attention {
            return Ok(());
        }
        let mut supposed = hypotheses::for_attention(&self.model.graph);
        while !supposed.is_empty() {
            let mut trial = self.clone();
            trial.ledger.limit = u64::MAX;
            let proved = trial.grant_requests(budget, &supposed, options, host)?;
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
        self.grant_requests(budget, &supposed, options, host).map(drop)
    }

    /// Writes the operators that an opset or a target was asked for. Returns those of `supposed` that the result proves.
    fn grant_requests(
        &mut self,
        budget: Budget,
        supposed: &Supposed,
        options: &Options,
        host: &dyn Host,
    ) -> Result<Vec<(ScopeId, Claim)>> {
        self.model.graph.policy.grants_requests = true;
        let mut proved = self.converge_built_in(budget, supposed, options, host)?;
        // Only a model that has converged shows which operators of a higher opset it holds.
        if let Some(opset) = self.opset_for_target(options, host)? {
            self.convert_opset(opset, options, host)?;
            proved = self.converge_built_in(budget, supposed, options, host)?;
        }
        self.model.graph.policy.goes_by_names = true;
        let (graph, rules) = (&self.model.graph, &self.ledger.rules);
        let is_wanted = |node: Node| {
            let mut requested = rules.tried_on(node.op()).filter(|rule| rule.needs_request && node.is_open());
            requested.any(|rule| rule.needs_opset(graph).is_none() && rule.propose(node).is_ok())
        };
        if graph.main().all_nodes().any(is_wanted) {
            proved = self.converge_built_in(budget, supposed, options, host)?;
        }
        Ok(proved)
    }

    fn budget(&self, options: &Options) -> Budget {
        Budget::new(fold::footprint(&self.model.graph).saturating_sub(self.shared_bytes), options.max_growth)
    }

    /// Says whether a dim that was fixed has changed.
    fn set_interface(&mut self, options: &Options, host: &dyn Host) -> Result<bool> {
        self.findings.fixed_defaults = interface::settle_defaults(&mut self.model, options.defaults_are_constants);
        interface::choose_outputs(&mut self.model.graph, &options.outputs)?;
        interface::drop_outputs(&mut self.model.graph, &options.dropped_outputs)?;
        interface::set_inputs(&mut self.model, options, host)
    }

    /// The lowest opset that has all the operators which the target gains by and the model can be converted for.
    fn opset_for_target(&self, options: &Options, host: &dyn Host) -> Result<Option<i64>> {
        let gaining = self.findings.out_of_reach.iter().filter(|(_, op)| Profile::of(options.target).gains_by(op));
        let wanted = |highest| gaining.clone().map(|&(opset, _)| opset).rfind(|&opset| opset <= highest);
        match wanted(NEWEST_OPSET) {
            Some(opset) if options.opset.is_none() => Ok(wanted(opset::reachable(&self.model, opset, options, host)?)),
            _ => Ok(None),
        }
    }

    /// All nodes change their opset at once, so this is one step.
    fn convert_opset(&mut self, opset: i64, options: &Options, host: &dyn Host) -> Result<()> {
        let current = self.model.graph.opset;
        let subject = |_: &_| format!("the change from opset {current} to {opset}");
        let convert = |model: &mut Model| opset::convert(model, opset, options, host);
        let warning = self.ledger.edit(&mut self.model, &CONVERT_OPSET, subject, convert).transpose()?;
        self.report.warnings.extend(warning.flatten());
        Ok(())
    }

    /// Without the user's rules, which are written for the model at one opset and with its own types.
    fn converge_built_in(
        &mut self,
        budget: Budget,
        supposed: &Supposed,
        options: &Options,
        host: &dyn Host,
    ) -> Result<Vec<(ScopeId, Claim)>> {
        let built_in = self.ledger.rules.only(|rule| !rule.is_own()).into();
        let all = std::mem::replace(&mut self.ledger.rules, built_in);
        let outcome = self.converge(budget, supposed, options, host);
        self.ledger.rules = all;
        outcome
    }

    /// Sweeps until nothing changes. The passes that plan ahead run only then, on facts that are complete. Returns
    /// those of `supposed` that the result proves.
    fn converge(
        &mut self,
        budget: Budget,
        supposed: &Supposed,
        options: &Options,
        host: &dyn Host,
    ) -> Result<Vec<(ScopeId, Claim)>> {
        let mut inference = Inference::new(&mut self.model.graph, &self.model.opset_imports, options, host);
        inference.suppose(&mut self.model.graph, supposed);
        let (nodes, values, _) = self.model.graph.capacity();
        self.most_nodes = self.most_nodes.max(count_nodes(&self.model.graph));
        let asked_limit = self.ledger.limit;
        let most_steps = MAX_STEPS_PER_NODE * (nodes + values) as u64 + LoopWatch::STEPS;
        self.ledger.limit = asked_limit.min(self.ledger.steps + most_steps);
        // Proofs outlive the nodes that gave them, until the graph is at rest. Then it is read afresh, as a second run would.
        let mut fresh_at = supposed.is_empty().then_some(self.ledger.steps);
        self.findings.out_of_reach.clear();
        tie::reserve(&mut self.model.graph, &self.ledger);
        self.own.go_first(&mut self.model.graph, &mut inference, &mut self.ledger)?;
        let (mut sweeps, mut watch) = (0, LoopWatch::new(LoopWatch::SWEEPS));
        loop {
            let (Model { graph, opset_imports, .. }, ledger) = (&mut self.model, &mut self.ledger);
            dce::remove_dead_code(graph, ledger);
            graph.policy.spare_nodes = self.most_nodes.saturating_sub(count_nodes(graph));
            let steps = ledger.steps;
            let out_of_reach = sweep(graph, &mut inference, ledger)?;
            sweeps += 1;
            watch.count_round(ledger)?;
            let mut has_more = inference.learn(graph) && sweeps < MAX_SWEEPS;
            if ledger.steps == steps && !has_more {
                has_more = fold::planned(graph, opset_imports, budget, &mut self.findings.obstacles, ledger, host)?;
            }
            if ledger.steps == steps && !has_more {
                transpose::cancel_transposes(graph, ledger);
            }
            if ledger.steps == steps && !has_more {
                tie::tie_weights(graph, ledger);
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

    fn verify(&self) {
        debug_assert_eq!(ir::verify(&self.model), Ok(()), "in {}", self.model.graph.main());
    }

    /// Why the nodes of an operator that are left are still there.
    pub fn explain(&self, op: &str, host: &dyn Host) -> Result<Vec<Explanation>> {
        if !self.report.before.keys().any(|known| known.rsplit('.').next() == Some(op)) {
            validate::ensure_operator(&self.model, op)?;
        }
        let (graph, ledger, obstacles) = (&self.model.graph, &self.ledger, &self.findings.obstacles);
        weights::watching(|| host.poll(), || Ok(Explainer { graph, ledger, obstacles, host }.explain(op)))
    }

    /// What one rule says of each node that is left, where it says anything. Tests of near misses ask this.
    pub fn objections(&self, rule: &str, host: &dyn Host) -> Vec<String> {
        let (graph, ledger, obstacles) = (&self.model.graph, &self.ledger, &self.findings.obstacles);
        Explainer { graph, ledger, obstacles, host }.objections(rule)
    }
}

/// Constant nodes stand for initializers, and do not count.
fn count_nodes(graph: &Graph) -> usize {
    graph.main().all_nodes().filter(|node| node.op() != Op::Constant).count()
}
