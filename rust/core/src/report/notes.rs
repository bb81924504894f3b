//! The report's sentences: notes on what a run chose and what would do more, and warnings of what looks wrong.

use rustc_hash::FxHashSet;

use super::Report;
use crate::ir::{Model, NEWEST_OPSET, Name, OLDEST_OPSET, Op, Scope, Status, Value};
use crate::passes::fold::Obstacles;
use crate::passes::names::INLINE_FUNCTIONS;
use crate::passes::sweep::{MAX_SWEEPS, OutOfReach};
use crate::rewrite::Ledger;
use crate::targets::{self, Target};
use crate::{Host, Options};

const MAX_WARNINGS: usize = 10;

/// What the passes came across, and the model no longer shows.
#[derive(Clone, Default)]
pub struct Findings {
    /// How many inputs with defaults became constants.
    pub fixed_defaults: usize,
    pub out_of_reach: OutOfReach,
    pub obstacles: Obstacles,
    /// The names of the values that the model came with, if a cut may have to be offered.
    pub given_names: FxHashSet<Name>,
    /// After how many sweeps the run was ended although the rules had not converged.
    pub given_up_after: Option<u64>,
}

impl Findings {
    pub fn tell(&self, report: &mut Report, model: &Model, ledger: &Ledger, options: &Options, host: &dyn Host) {
        if model.has_training_info {
            let note = "The model has training graphs, which refer to its tensors by name, so it is left as it is.";
            return report.notes.push(note.into());
        }
        let has_functions = !model.functions.is_empty() && ledger.allows(&INLINE_FUNCTIONS);
        let notes = [
            self.fixed_defaults(host),
            self.out_of_reach(host),
            self.target(model, ledger, options, host),
            has_functions
                .then(|| "Some functions stay, because their opsets or their calls do not fit the model.".into()),
            options.reuse_weights.then(|| reused_weights(model.graph.main())),
        ];
        report.notes.extend(notes.into_iter().flatten());
        report.warnings.extend(foreign_opset(model, host));
        report.warnings.extend(self.faulty_nodes(model.graph.main()));
        if let Some(sweeps) = self.given_up_after {
            let cause = match sweeps {
                MAX_SWEEPS.. => format!("each change led to another, and fastsim stops after {MAX_SWEEPS} sweeps"),
                _ => "the rules kept undoing each other".into(),
            };
            report.warnings.push(format!("{cause}; the result is sound, but a second run may simplify it further"));
        }
    }

    fn fixed_defaults(&self, host: &dyn Host) -> Option<String> {
        let count = Some(self.fixed_defaults).filter(|&count| count > 0)?;
        let remedy = host.phrase("{initializer_inputs=keep} keeps them");
        Some(format!("{count} initializers that were also listed as inputs became constants; {remedy}."))
    }

    fn out_of_reach(&self, host: &dyn Host) -> Option<String> {
        let offer = |(opset, op): &(i64, Op)| format!("{} ({})", op.name(), host.spell("opset", &[&opset.to_string()]));
        let mut offers: Vec<_> = self.out_of_reach.iter().collect();
        offers.sort_by_key(|(opset, op)| (opset, op.name()));
        let offers: Vec<String> = offers.into_iter().map(offer).collect();
        (!offers.is_empty()).then(|| format!("Asking for an opset would let fastsim recognise {}.", offers.join(", ")))
    }

    /// What the target's result needs or, without a target, which one would gain.
    fn target(&self, model: &Model, ledger: &Ledger, options: &Options, host: &dyn Host) -> Option<String> {
        if options.target.is_some() {
            return (Target::of(options).needs)(model).map(|runtime| format!("The result needs {runtime} or later."));
        }
        let offer = |target: &&Target| {
            let gains = self.out_of_reach.iter().any(|(_, op)| target.gains_by.contains(op));
            let harm = target.off.iter().find(|&&rule| ledger.counts.contains_key(rule));
            let cause = match harm {
                _ if gains => "fuses what it runs faster".into(),
                Some(rule) => format!("turns off {rule}, whose result suits it less"),
                None => return None,
            };
            Some(format!("For {}, {} {cause}.", target.title, host.spell("target", &[target.name])))
        };
        let offers: Vec<String> = targets::ALL.iter().filter(|target| target.is_offered).filter_map(offer).collect();
        (!offers.is_empty()).then(|| offers.join(" "))
    }

    fn faulty_nodes(&self, main: Scope) -> Vec<String> {
        let mut all =
            main.all_nodes().filter_map(|node| match (node.status(), self.obstacles.failures.get(&node.id)) {
                (Status::Malformed(defect), _) => {
                    Some(format!("{} is malformed, and is left as it is: {defect}", node.describe()))
                }
                (_, failure) => failure.map(|failure| format!("{} could not be folded: {failure}", node.describe())),
            });
        let mut warnings: Vec<String> = all.by_ref().take(MAX_WARNINGS).collect();
        let more = Some(all.count()).filter(|&more| more > 0);
        warnings.extend(more.map(|more| format!("{more} more nodes are malformed or could not be folded")));
        warnings
    }
}

fn foreign_opset(model: &Model, host: &dyn Host) -> Option<String> {
    match model.graph.opset {
        OLDEST_OPSET..=NEWEST_OPSET => None,
        0 => {
            let has_standard_nodes = model.graph.main().all_nodes().any(|node| node.domain().is_empty());
            has_standard_nodes.then(|| "the model imports no standard opset; only dead code is removed".into())
        }
        opset @ ..OLDEST_OPSET => {
            let remedy = host.spell("opset", &[&OLDEST_OPSET.to_string()]);
            Some(format!("opset {opset} is too old to simplify; {remedy} or later converts it first"))
        }
        opset => Some(format!(
            "opset {opset} is newer than {NEWEST_OPSET}, the last that fastsim knows; only dead code is removed"
        )),
    }
}

fn reused_weights(main: Scope) -> String {
    let is_reused = |value: Value| value.constant().is_ok() && value.editable().is_err();
    let behind = main.all_nodes().filter(|node| node.op() == Op::Transpose && is_reused(node.input(0))).count();
    match (main.all_scopes().flat_map(Scope::initializers).any(is_reused), behind) {
        (false, _) => "No weight is in a data file, so there is none to reuse.".into(),
        (true, 0) => "The weights are reused: none was transposed or rescaled.".into(),
        _ => format!(
            "The weights are reused: none was transposed or rescaled. {behind} stay behind a Transpose, where quantizers skip them."
        ),
    }
}
