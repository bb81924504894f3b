//! Weights as blocks of small integers.
//!
//! This decides and edits the graph. The weights stay references, and are quantized while they are saved.

mod calibration;
mod plan;
mod readers;
mod write;

use indexmap::IndexMap;

pub use self::calibration::{MeanSquares, measure};
pub use self::plan::{BLOCKED_OPSET, blocks_lost_at};
use self::plan::{NOT_FINITE, Settings};
use self::readers::Use;
use crate::floats::Ranges;
use crate::ir::{DType, Graph, Model, Name, Op};
use crate::options::{Exclusions, Quantize};
use crate::report::{Report, some_of};
use crate::rewrite::{Ledger, Rule};
use crate::targets::Target;
use crate::weights::Bits;
use crate::{Options, Result};

pub static QUANTIZE_WEIGHTS: Rule = Rule::pass("quantize-weights", "Store weights as blocks of small integers").lossy();

/// The first version of the format that has four-bit types.
const FOUR_BIT_IR_VERSION: i64 = 10;

/// For a model whose values have their facts. Afterwards they need to be inferred anew.
pub fn quantize(
    model: &mut Model,
    options: &Options,
    excluded: &Exclusions,
    ranges: &mut Ranges,
    measured: &MeanSquares,
    ledger: &mut Ledger,
    report: &mut Report,
) -> Result<()> {
    let bits = match options.quantize.filter(|_| ledger.allows(&QUANTIZE_WEIGHTS)) {
        Some(Quantize::Int4) => Bits::Four,
        Some(Quantize::Int8) => Bits::Eight,
        None => return Ok(()),
    };
    let (found, graph) = (&readers::find(&model.graph), &mut model.graph);
    ranges.scan(graph, found.keys().copied())?;
    let tables = found.iter().filter(|(_, readers)| readers.iter().any(|reader| reader.role == Use::Table));
    let settings = Settings {
        bits,
        block: options.block_size,
        target: Target::of(options),
        excluded,
        measured,
        vocabulary: tables.filter_map(|(&id, _)| Some(graph.value(id).constant().ok()?.count())).max().unwrap_or(0),
    };
    let (mut left, mut wider) = (IndexMap::<_, Vec<Name>>::new(), Vec::new());
    for (&id, readers) in found {
        let (weight, name) = (graph.value(id), graph.value(id).name().clone());
        let plan = match settings.plan(weight, readers, ranges) {
            Ok(plan) => plan,
            Err(reason) => {
                left.entry(reason.0).or_default().push(name);
                continue;
            }
        };
        let tensors = plan.tensors(weight, readers)?;
        if matches!(tensors[0].dtype(), DType::I4 | DType::U4) {
            model.ir_version = model.ir_version.max(FOUR_BIT_IR_VERSION);
        }
        let subject = |_: &Graph| format!("the weight {name:?}");
        ledger.edit(graph, &QUANTIZE_WEIGHTS, subject, |graph| plan.apply(graph, id, readers, tensors));
        wider.extend((plan.scheme.bits != bits).then_some(name));
    }
    model.import_where_used(Op::MatMulNBits.domain());

    if let [first, ..] = &wider[..] {
        let which = some_of(wider.len(), format_args!("{first:?}"));
        report.notes.push(format!("Tables that are tied to a layer, or small, have 8 bits: {which}."));
    }
    for (reason, names) in &left {
        let which = some_of(names.len(), format_args!("{:?}", names[0]));
        match *reason == NOT_FINITE.0 {
            true => report.warnings.push(format!("weights stay floats where {reason}: {which}")),
            false => report.notes.push(format!("Weights stay floats where {reason}: {which}.")),
        }
    }
    if found.is_empty() {
        report.warnings.push("nothing was quantized: no MatMul, Gemm or Gather reads a weight of floats".into());
    }
    Ok(())
}
