//! The order of the work.

mod converge;
mod narrow;
mod serve;
mod validate;

use self::narrow::Narrowing;
pub use self::validate::rules;
use crate::ir::{self, Model, NEWEST_OPSET, Node, OLDEST_OPSET};
use crate::own_rules::OwnRules;
use crate::passes::fold::{self, Budget};
use crate::passes::legalize::Legality;
use crate::passes::names::CONVERT_OPSET;
use crate::passes::{annotate, dce, inline, interface, legalize};
use crate::proto::Decoded;
use crate::report::{Explainer, Explanation, Findings, Report, count_operators};
use crate::rewrite::Ledger;
use crate::targets::Target;
use crate::{Host, Options, Result, weights};

pub struct Simplified {
    pub model: Model,
    pub report: Report,
    ledger: Ledger,
    findings: Findings,
    legality: Legality,
}

#[derive(Clone)]
struct Run<'a> {
    options: &'a Options,
    host: &'a dyn Host,
    model: Model,
    report: Report,
    ledger: Ledger,
    findings: Findings,
    own: OwnRules,
    /// Of tensors that share their bytes in the input, which a footprint counts twice.
    shared_bytes: u64,
    /// The nodes that the model had once it was inlined and converted. No result has more, unless it is to generate: a
    /// cache in place is worth any number.
    most_nodes: usize,
    /// How many are left. There are none until the model has been simplified as it came.
    rounds_of_writing_out: usize,
}

/// Only changes the inputs and outputs as `options` asks: this is the model that a result has to agree with.
pub fn prepare(decoded: Decoded, options: &Options, host: &dyn Host) -> Result<Simplified> {
    let mut run = Run::start(decoded, options, host)?;
    weights::cancellable(|| host.poll(), || run.set_interface())?;
    if !options.outputs.is_empty() {
        dce::remove_dead_code(&mut run.model.graph, &mut Ledger::unrestricted());
    }
    Ok(run.into())
}

pub fn simplify(decoded: Decoded, options: &Options, host: &dyn Host) -> Result<Simplified> {
    Run::start(decoded, options, host)?.finish()
}

impl From<Run<'_>> for Simplified {
    fn from(Run { model, report, ledger, findings, options, .. }: Run) -> Self {
        Self { model, report, ledger, findings, legality: Legality::of(options) }
    }
}

impl<'a> Run<'a> {
    fn start(decoded: Decoded, options: &'a Options, host: &'a dyn Host) -> Result<Self> {
        validate::ensure_target_reads(options, host)?;
        let Decoded { mut model, stored_bytes, .. } = decoded;
        let shared_bytes = fold::footprint(&model.graph).saturating_sub(stored_bytes);
        let own = OwnRules::read(&options.rules, &model, options.opset.unwrap_or(model.graph.opset))?;
        let rules = validate::rule_set(&own.rules, options, host)?;
        model.graph.locks = validate::locks(&model, options)?;
        let report = Report { before: count_operators(&model), ..Report::default() };
        let ledger = Ledger::new(rules, validate::policy(options), options.stop_after, options.trace);
        Ok(Self {
            options,
            host,
            model,
            report,
            ledger,
            findings: Findings::default(),
            own,
            shared_bytes,
            most_nodes: if Target::of(options).generates { usize::MAX / 2 } else { 0 },
            rounds_of_writing_out: 0,
        })
    }

    fn finish(mut self) -> Result<Simplified> {
        let (options, host) = (self.options, self.host);
        if !self.model.has_training_info {
            weights::cancellable(|| host.poll(), || self.rewrite())?;
        }
        self.report.finish(&self.model, &mut self.ledger, options);
        self.own.tell(&mut self.report, &self.ledger);
        self.findings.tell(&mut self.report, &self.model, &self.ledger, options, host);
        let mut result = Simplified::from(self);
        let illegal = result.explainer(host).illegal_nodes();
        result.report.warnings.extend(illegal);
        Ok(result)
    }

    fn rewrite(&mut self) -> Result<()> {
        let (options, host) = (self.options, self.host);
        let narrowing = options.narrows().then(|| Narrowing::new(&self.model, options, host)).transpose()?;
        if Legality::of(options).restricts() {
            let values =
                self.model.graph.main().nodes().flat_map(Node::outputs).chain(self.model.graph.main().inputs());
            self.findings.given_names = values.map(|value| value.name().clone()).collect();
        }
        let is_resized = self.set_interface()?;
        inline::inline_functions(&mut self.model, &mut self.ledger, host)?;
        dce::remove_dead_definitions(&mut self.model, &mut self.ledger);
        let stated = self.model.graph.opset;
        if let Some(opset) = options.opset.filter(|&opset| opset != stated) {
            dce::remove_dead_code(&mut self.model.graph, &mut self.ledger);
            if legalize::should_simplify_first(&self.model, opset, options, host)? {
                self.converge_built_in(self.budget(), &[])?;
            }
            self.convert_opset(opset)?;
        }
        self.verify();
        if (OLDEST_OPSET..=NEWEST_OPSET).contains(&self.model.graph.opset) {
            let mut budget = self.budget();
            self.simplify_losslessly(budget)?;
            self.serve(stated, budget)?;
            if let Some(narrowing) = narrowing {
                narrowing.run(&mut self.model, &mut self.ledger, &mut self.report)?;
                budget = Budget::new(0, None);
            }
            self.ledger.policy.is_final = true;
            if options.narrows() || Target::of(options).generates {
                self.converge_built_in(budget, &[])?;
            }
            interface::declare_outputs(&mut self.model, options, host)?;
            while annotate::annotate(&mut self.model.graph, is_resized) {
                self.converge_built_in(budget, &[])?;
            }
            if Target::of(options).solves_dims {
                annotate::name_only_inputs(&mut self.model.graph);
            }
        } else {
            narrowing.into_iter().for_each(|narrowing| narrowing.pass_over(&mut self.report));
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

    fn budget(&self) -> Budget {
        Budget::new(fold::footprint(&self.model.graph).saturating_sub(self.shared_bytes), self.options.max_growth)
    }

    /// Says whether a dim that was fixed has changed.
    fn set_interface(&mut self) -> Result<bool> {
        let (options, host) = (self.options, self.host);
        self.findings.fixed_defaults = interface::settle_defaults(&mut self.model, options.defaults_are_constants);
        interface::choose_outputs(&mut self.model.graph, &options.outputs)?;
        interface::drop_outputs(&mut self.model.graph, &options.dropped_outputs)?;
        let is_resized = interface::set_inputs(&mut self.model, options, host)?;
        self.keep_last_token().map(|()| is_resized)
    }

    /// All nodes change their opset at once, so this is one step.
    fn convert_opset(&mut self, opset: i64) -> Result<()> {
        let current = self.model.graph.opset;
        let subject = |_: &_| format!("the change from opset {current} to {opset}");
        let convert = |model: &mut Model| legalize::convert(model, opset, self.options, self.host);
        let warning = self.ledger.edit(&mut self.model, &CONVERT_OPSET, subject, convert).transpose()?;
        self.report.warnings.extend(warning.flatten());
        Ok(())
    }

    fn verify(&self) {
        debug_assert_eq!(ir::verify(&self.model), Ok(()));
    }
}

impl Simplified {
    /// Why the nodes of an operator that are left are still there.
    pub fn explain(&self, op: &str, host: &dyn Host) -> Result<Vec<Explanation>> {
        if !self.report.before.keys().any(|known| known.rsplit('.').next() == Some(op)) {
            validate::ensure_operator(&self.model, op)?;
        }
        weights::cancellable(|| host.poll(), || Ok(self.explainer(host).explain(op)))
    }

    /// What one rule says of each node that is left, where it says anything. Tests of near misses ask this.
    pub fn objections(&self, rule: &str, host: &dyn Host) -> Vec<String> {
        self.explainer(host).objections(rule)
    }

    fn explainer<'a>(&'a self, host: &'a dyn Host) -> Explainer<'a> {
        let Self { model, ledger, findings, legality, .. } = self;
        Explainer { graph: &model.graph, ledger, findings, legality, host }
    }
}
