//! The order of the work.

use crate::explain::{Explainer, Explanation};
use crate::infer::Inference;
use crate::ir::{self, Model, NEWEST_OPSET, OLDEST_OPSET, Op, Policy, Scope, Status};
use crate::passes::fold::{self, Budget, Obstacles};
use crate::passes::sweep::{Dispatch, OutOfReach, sweep};
use crate::passes::{annotate, dce, inline, interface, opset, transpose};
use crate::proto::Decoded;
use crate::report::{Report, count_operators};
use crate::rewrite::Ledger;
use crate::rules::RULES;
use crate::{Error, Host, Options, Result};

/// Real models settle in fewer than ten sweeps.
const MAX_SWEEPS: u64 = 200;
/// No node is rewritten this often unless rules undo each other.
const MAX_STEPS_PER_NODE: u64 = 64;
const MAX_WARNINGS: usize = 10;

pub struct Simplified {
    pub model: Model,
    pub report: Report,
    ledger: Ledger,
    obstacles: Obstacles,
}

/// Only changes the inputs and outputs as `options` asks: this is the model that a result has to agree with.
pub fn prepare(decoded: Decoded, options: &Options) -> Result<Simplified> {
    let mut run = Simplified::start(decoded.model, options)?;
    run.set_interface(options)?;
    if !options.outputs.is_empty() {
        dce::remove_dead_code(&mut run.model.graph, &mut Ledger::new(&Options::default()));
    }
    Ok(run)
}

pub fn simplify(decoded: Decoded, options: &Options, host: &dyn Host) -> Result<Simplified> {
    // Tensors that share their bytes are counted twice by a footprint.
    let shared_bytes = fold::footprint(&decoded.model.graph).saturating_sub(decoded.stored_bytes);
    let mut run = Simplified::start(decoded.model, options)?;
    if run.model.has_training_info {
        run.report
            .notes
            .push("The model has training graphs, which refer to its tensors by name, so it is left as it is.".into());
        return run.leave_unchanged(options);
    }
    let is_resized = run.set_interface(options)?;
    inline::inline_functions(&mut run.model, &mut run.ledger, host)?;
    dce::remove_dead_definitions(&mut run.model, &mut run.ledger);
    if let Some(opset) = options.opset {
        opset::raise_opset(&mut run.model, opset, options, host)?;
    }
    run.verify();
    match run.model.graph.opset {
        OLDEST_OPSET..=NEWEST_OPSET => {
            let budget =
                Budget::new(fold::footprint(&run.model.graph).saturating_sub(shared_bytes), options.max_growth);
            run.settle(budget, options, host)?;
            annotate::annotate(&mut run.model.graph, options.distinct_dims, is_resized);
        }
        opset => {
            dce::remove_dead_code(&mut run.model.graph, &mut run.ledger);
            run.note_foreign_opset(opset);
        }
    }
    dce::remove_dead_definitions(&mut run.model, &mut run.ledger);
    interface::mark_defaults(&mut run.model);
    run.verify();
    run.finish_report(options);
    Ok(run)
}

impl Simplified {
    fn start(mut model: Model, options: &Options) -> Result<Self> {
        if let Some(name) = options.skip.iter().find(|name| RULES.iter().all(|rule| rule.name != *name)) {
            return Err(Error::Option(format!("there is no rule {name:?} to skip; --list-rules shows them all")));
        }
        let mut kept = Vec::new();
        for name in &options.keep {
            ensure_operator(&model, name)?;
            kept.extend(Op::ALL.iter().filter(|op| op.name() == name));
        }
        model.graph.policy = Policy { kept, reuses_data_files: options.reuse_weights };
        let report = Report { before: count_operators(&model), ..Report::default() };
        let ledger = Ledger::new(options);
        Ok(Self { model, report, ledger, obstacles: Obstacles::default() })
    }

    fn leave_unchanged(mut self, options: &Options) -> Result<Self> {
        let edits =
            [options.outputs.len(), options.dropped_outputs.len(), options.dims.len(), options.input_shapes.len()];
        if options.opset.is_some() || edits != [0; 4] {
            return Err(Error::Option(
                "the inputs, outputs and opset of a model with training graphs cannot be changed".into(),
            ));
        }
        self.report.after = self.report.before.clone();
        Ok(self)
    }

    fn set_interface(&mut self, options: &Options) -> Result<bool> {
        let fixed = interface::settle_defaults(&mut self.model, options.defaults_are_constants);
        if fixed > 0 {
            self.report.notes.push(format!(
                "{fixed} initializers that were also listed as inputs became constants; --initializer-inputs keep keeps them."
            ));
        }
        interface::choose_outputs(&mut self.model.graph, &options.outputs)?;
        interface::drop_outputs(&mut self.model.graph, &options.dropped_outputs)?;
        interface::pin(&mut self.model.graph, options)
    }

    /// Sweeps until nothing changes. The passes that plan ahead run only then, on facts that are complete.
    fn settle(&mut self, budget: Budget, options: &Options, host: &dyn Host) -> Result<()> {
        let dispatch = Dispatch::new();
        let mut inference = Inference::new(&mut self.model.graph, &self.model.opset_imports, options, host);
        let (nodes, values, _) = self.model.graph.capacity();
        self.ledger.limit = self.ledger.limit.min(self.ledger.steps + MAX_STEPS_PER_NODE * (nodes + values) as u64 + 1);
        loop {
            let (Model { graph, opset_imports, .. }, ledger) = (&mut self.model, &mut self.ledger);
            dce::remove_dead_code(graph, ledger);
            let steps = ledger.steps;
            let out_of_reach = sweep(graph, &dispatch, &mut inference, ledger, host)?;
            self.report.sweeps += 1;
            let mut has_more = false;
            if ledger.steps == steps {
                has_more = fold::planned(graph, opset_imports, budget, &mut self.obstacles, ledger, host)?;
            }
            if ledger.steps == steps {
                transpose::cancel_transposes(graph, ledger);
            }
            if self.report.sweeps >= MAX_SWEEPS {
                ledger.limit = ledger.steps;
            }
            let is_settled = ledger.steps == steps && !has_more;
            self.verify();
            if is_settled {
                self.note_out_of_reach(&out_of_reach);
                return Ok(());
            }
        }
    }

    fn verify(&self) {
        debug_assert_eq!(ir::verify(&self.model), Ok(()));
    }

    fn note_foreign_opset(&mut self, opset: i64) {
        let has_standard_nodes = self.model.graph.main().all_nodes().any(|node| node.domain().is_empty());
        self.report.warnings.extend(match opset {
            0 => has_standard_nodes.then(|| "the model imports no standard opset; only dead code is removed".into()),
            ..OLDEST_OPSET => {
                Some(format!("opset {opset} is too old to simplify; --opset {OLDEST_OPSET} or later converts it first"))
            }
            _ => Some(format!(
                "opset {opset} is newer than {NEWEST_OPSET}, the last that fastsim knows; only dead code is removed"
            )),
        });
    }

    fn note_out_of_reach(&mut self, operators: &OutOfReach) {
        let offers: Vec<String> = operators.iter().map(|(opset, name)| format!("{name} (--opset {opset})")).collect();
        if !offers.is_empty() {
            self.report.notes.push(format!("A higher opset would let fastsim recognise {}.", offers.join(", ")));
        }
    }

    fn finish_report(&mut self, options: &Options) {
        let (report, main) = (&mut self.report, self.model.graph.main());
        let mut warnings =
            main.all_nodes().filter_map(|node| match (node.status(), self.obstacles.failures.get(&node.id)) {
                (Status::Malformed(defect), _) => {
                    Some(format!("{} is malformed, and is left as it is: {defect}", node.describe()))
                }
                (_, failure) => Some(format!("{} could not be folded: {}", node.describe(), failure?)),
            });
        report.warnings.extend(warnings.by_ref().take(MAX_WARNINGS));
        report.warnings.extend(
            Some(warnings.count())
                .filter(|&more| more > 0)
                .map(|more| format!("{more} more nodes are malformed or could not be folded")),
        );
        if self.ledger.is_spent() && options.stop_after.is_none() {
            report
                .warnings
                .push("the rules did not settle; the result is sound, but a second run may simplify it further".into());
        }
        if !self.model.functions.is_empty() && self.ledger.allows(&crate::rules::table::INLINE_FUNCTIONS) {
            report.notes.push("Some functions stay, because their opsets or their calls do not fit the model.".into());
        }
        if options.reuse_weights {
            let is_reused = |value: ir::Value| value.constant().is_ok() && value.editable().is_err();
            let behind = main.all_nodes().filter(|node| node.op() == Op::Transpose && is_reused(node.input(0))).count();
            report.notes.push(match (main.all_scopes().flat_map(Scope::initializers).any(is_reused), behind) {
                (false, _) => "No weight is in a data file, so there is none to reuse.".into(),
                (true, 0) => "The weights are reused: none was transposed or rescaled.".into(),
                _ => format!("The weights are reused: none was transposed or rescaled. {behind} stay behind a Transpose, where quantizers skip them."),
            });
        }
        report.after = count_operators(&self.model);
        report.rules = RULES.iter().filter_map(|rule| Some((rule.name, *self.ledger.counts.get(rule.name)?))).collect();
        (report.steps, report.trace) = (self.ledger.steps, self.ledger.trace.take().unwrap_or_default());
    }

    /// Why the nodes of an operator that are left are still there.
    pub fn explain(&self, op: &str) -> Result<Vec<Explanation>> {
        if !self.report.before.keys().any(|known| known.rsplit('.').next() == Some(op)) {
            ensure_operator(&self.model, op)?;
        }
        let dispatch = Dispatch::new();
        Ok(Explainer {
            graph: &self.model.graph,
            dispatch: &dispatch,
            ledger: &self.ledger,
            obstacles: &self.obstacles,
        }
        .explain(op))
    }
}

/// A misspelt operator would be kept, or forbidden, without any effect.
fn ensure_operator(model: &Model, name: &str) -> Result<()> {
    let mut nodes = model.roots().flat_map(|root| model.graph.scope(root).all_nodes());
    // SequenceMap is the one standard operator that counts as unknown.
    if name == "SequenceMap" || Op::ALL.iter().any(|op| op.name() == name) || nodes.any(|node| node.op_type() == name) {
        return Ok(());
    }
    let similar = Op::ALL.iter().find(|op| op.name().eq_ignore_ascii_case(name));
    let hint = similar.map(|op| format!("; did you mean {}?", op.name())).unwrap_or_default();
    Err(Error::Option(format!("neither ONNX nor this model has an operator {name:?}{hint}")))
}
