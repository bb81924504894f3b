//! Other types of floats for weights and arithmetic, and other types at the interface.
//!
//! This decides and edits the graph. The weights stay references, and are converted while they are saved.

mod attention;
mod calibration;
mod flow;
mod inputs;
mod interface;
mod islands;
mod magnitudes;
mod masks;
mod poles;
mod ranges;
mod retype;
mod sites;

use std::collections::BTreeMap;

use indexmap::IndexSet;

pub use self::interface::{convert_interface, retype_port};
use self::masks::Scores;
pub use self::masks::{goes_to_scores, is_mask_like};
pub use self::ranges::Ranges;
pub use self::retype::converted;
use self::sites::{Hold, Site};
use crate::ir::{DType, Graph, Model, NodeId, Op, Value, ValueId};
use crate::options::Exclusions;
use crate::report::{Report, some_of};
use crate::rewrite::{Ledger, Rule};
use crate::targets::Target;
use crate::{Host, Options, Result};

pub static CONVERT_FLOATS: Rule =
    Rule::pass("convert-floats", "Give weights and arithmetic another type of floats").lossy();
pub static CONVERT_INTERFACE: Rule = Rule::pass("convert-interface", "Give inputs and outputs other types").lossy();

/// For a model whose values have their facts. Afterwards they need to be inferred anew.
pub fn convert(
    model: &mut Model,
    options: &Options,
    host: &dyn Host,
    excluded: &Exclusions,
    ranges: &mut Ranges,
    ledger: &mut Ledger,
    report: &mut Report,
) -> Result<()> {
    let Some((target, float)) =
        options.dtype.and_then(|it| Some((it, it.float()?))).filter(|_| ledger.allows(&CONVERT_FLOATS))
    else {
        return Ok(());
    };
    let (graph, mut sites) = (&model.graph, Vec::new());
    sites::collect(graph.main(), excluded, Target::of(options), &mut sites);
    let may_not_fit = |&value: &ValueId| graph.value(value).dtype().is_ok_and(|own| !own.fits_in(target));
    ranges.scan(graph, sites.iter().flat_map(|site| &site.reads).map(|read| read.value).filter(may_not_fit))?;
    let scores = Scores::find(&sites);
    if target == DType::F16 {
        let measured = if options.calibrate { calibration::measure(model, &sites, host)? } else { Default::default() };
        magnitudes::hold_unfit(graph, &mut sites, ranges, &scores, &measured)?;
    }
    islands::plan(graph, &mut sites, ranges, &scores, target, float);
    if target == DType::F16 {
        inputs::hold_raw(graph, &mut sites, &wide_inputs(graph, options));
    }
    report.notes.extend(held_nodes(graph, &sites, target));
    if retype::is_needed(graph, &sites, target) {
        let subject = |_: &Graph| format!("the change to {target}");
        ledger.edit(&mut model.graph, &CONVERT_FLOATS, subject, |graph| retype::retype(graph, &sites, ranges, target));
    }
    Ok(())
}

/// The inputs that callers will feed in other floats than float16.
fn wide_inputs(graph: &Graph, options: &Options) -> Vec<ValueId> {
    let fed_as = |own: DType| options.io_types.iter().find(|pair| pair.0 == own).map_or(own, |pair| pair.1);
    let is_wide = |input: &Value| input.dtype().is_ok_and(|own| own.is_float() && fed_as(own) != DType::F16);
    graph.main().inputs().filter(is_wide).map(|input| input.id).collect()
}

/// A sentence for each reason for which nodes do not take `target`.
fn held_nodes(graph: &Graph, sites: &[Site], target: DType) -> Vec<String> {
    let mut held = BTreeMap::<(Hold, i32), IndexSet<NodeId>>::new();
    // A Cast at the border of an island is not part of it, and neither is a node of which only a parameter stays.
    for site in sites.iter().filter(|site| site.op != Op::Cast && !site.is_parameter) {
        let mut dtypes =
            site.values().filter_map(|value| Some(Hold::dtype(site.hold, graph.value(value).dtype().ok()?, target)));
        if let Some((hold, dtype)) = site.hold.zip(dtypes.find(|&dtype| dtype != target)) {
            held.entry((hold, dtype.0)).or_default().insert(site.node);
        }
    }
    let sentence = |((hold, dtype), nodes): ((Hold, i32), IndexSet<NodeId>)| {
        let which = some_of(nodes.len(), graph.node(nodes[0]).describe());
        format!("Nodes stay in {} where {}: {which}.", DType(dtype), hold.reason())
    };
    held.into_iter().map(sentence).collect()
}
