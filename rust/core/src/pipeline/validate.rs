//! Holding the options against the model, and resolving them into what the passes ask: a rule set, a policy and locks.

use crate::ir::{Locks, Model, Op};
use crate::passes::legalize::Legality;
use crate::passes::names::CONVERT_OPSET;
use crate::rewrite::{Accuracy, Ban, Policy, Rule, RuleSet};
use crate::targets::Target;
use crate::{Error, Host, Options, Result, floats, passes, quantize, targets};

/// Every built-in rule, in the order in which they are tried. The names to skip, the report and `docs/rules.md` all
/// come from here.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let of_targets = targets::rules();
    let lossy = [
        &quantize::WHITEN_HEAD,
        &quantize::ROTATE_STREAM,
        &quantize::QUANTIZE_CACHE,
        &floats::CONVERT_FLOATS,
        &quantize::QUANTIZE_WEIGHTS,
        &floats::CONVERT_INTERFACE,
    ];
    passes::names::ALL.iter().copied().chain(crate::rules::all()).chain(of_targets).chain(lossy)
}

pub fn rule_set(own_rules: &[Rule], options: &Options, host: &dyn Host) -> Result<RuleSet> {
    // The user's rule wins a name, so that no file of rules breaks when a release adds a rule.
    let built_in = rules().filter(|rule| own_rules.iter().all(|own| own.name != rule.name));
    let all: Vec<Rule> = own_rules.iter().cloned().chain(built_in.cloned()).collect();
    if let Some(name) = options.skip.iter().find(|&name| all.iter().all(|rule| rule.name != *name)) {
        let remedy = host.phrase("{list_rules} shows them all");
        return Err(Error::Option(format!("there is no rule {name:?} to skip; {remedy}")));
    }
    let is_skipped = |rule: &Rule| options.skip.iter().any(|name| rule.name == *name);
    if options.opset.is_some() && is_skipped(&CONVERT_OPSET) {
        return Err(Error::Option(host.phrase("{opset} cannot go with {skip=convert-opset}")));
    }
    Ok(RuleSet::new(all, |rule| {
        if is_skipped(rule) {
            Some(Ban::Skip)
        } else if Target::of(options).turns_off(&rule.name) {
            Some(Ban::Target)
        } else {
            // An opset that the user or a target asks for is not to be had in another way.
            let is_optional = rule.name != CONVERT_OPSET.name;
            (options.exact && rule.accuracy != Accuracy::Exact && is_optional).then_some(Ban::Exact)
        }
    }))
}

pub fn ensure_target_reads(options: &Options, host: &dyn Host) -> Result<()> {
    let Target { title, importer: Some(importer), .. } = Target::of(options) else { return Ok(()) };
    let last = importer.newest_opset;
    let form = match options.opset {
        Some(opset) if opset > last => Some(format!("opset {opset}; the newest that it takes is {last}")),
        _ => (importer.misreads)(options).map(|form| host.phrase(form)),
    };
    form.map_or(Ok(()), |form| Err(Error::Option(format!("{title} cannot read {form}"))))
}

pub fn policy(options: &Options) -> Policy {
    let takes_constant = Target::of(options).takes_constant;
    Policy {
        folds_quantize: options.fold_quantize,
        lacking: Legality::of(options).lacking(),
        keeps_layouts_of_layers: Target::of(options).has_implicit_batch,
        takes_constant,
        ..Policy::default()
    }
}

pub fn locks(model: &Model, options: &Options) -> Result<Locks> {
    let edits = [
        options.outputs.len(),
        options.dropped_outputs.len(),
        options.dims.len(),
        options.input_shapes.len(),
        options.inputs.len(),
        usize::from(options.narrows() || options.last_token),
    ];
    if model.has_training_info && (options.opset.is_some() || edits != [0; 6]) {
        let cause = "the inputs, outputs, types and opset of a model with training graphs cannot be changed";
        return Err(Error::Option(cause.into()));
    }
    options.keep.iter().chain(&options.without).try_for_each(|name| ensure_operator(model, name))?;
    let operators = Op::ALL.iter().copied().filter(|op| options.keep.iter().any(|name| name == op.name())).collect();
    Ok(Locks { operators, data_files: options.reuse_weights, weights: Vec::new() })
}

/// A misspelt operator would be kept, or forbidden, without any effect.
pub fn ensure_operator(model: &Model, name: &str) -> Result<()> {
    let mut nodes = model.roots().flat_map(|root| model.graph.scope(root).all_nodes());
    // SequenceMap is the one standard operator that counts as unknown.
    if name == "SequenceMap" || Op::ALL.iter().any(|op| op.name() == name) || nodes.any(|node| node.op_type() == name) {
        return Ok(());
    }
    let similar = Op::ALL.iter().find(|op| op.name().eq_ignore_ascii_case(name));
    let hint = similar.map(|op| format!("; did you mean {}?", op.name())).unwrap_or_default();
    Err(Error::Option(format!("neither ONNX nor this model has an operator {name:?}{hint}")))
}

#[test]
fn targets_turn_off_rules_that_exist() {
    let mut off = targets::ALL.iter().flat_map(|target| target.off);
    assert_eq!(off.find(|&&name| rules().all(|rule| rule.name != name)), None);
}
