//! Weights as blocks of small integers, and a cache of bytes.
//!
//! This decides and edits the graph. Without calibration the weights stay references, and are quantized while they
//! are saved.

mod budget;
mod cache;
mod calibration;
mod kinds;
mod plan;
mod readers;
mod rotate;
mod stream;
mod whiten;
mod write;

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use self::budget::Piece;
pub use self::cache::{QUANTIZE_CACHE, quantize_cache};
use self::calibration::Calibration;
use self::kinds::Kind;
pub use self::plan::{BLOCKED_OPSET, blocks_lost_at};
use self::plan::{NOT_FINITE, Plan, Settings};
use self::readers::{Reader, Use};
pub use self::rotate::{ROTATE_STREAM, rotate};
pub use self::whiten::{WHITEN_HEAD, whiten};
use crate::floats::{Ranges, converted};
use crate::ir::{DType, Graph, Model, Name, Op, Tensor, ValueId};
use crate::options::{Exclusions, Quantize};
use crate::report::{Report, some_of};
use crate::rewrite::{Ledger, Rule};
use crate::targets::Target;
use crate::weights::Bits;
use crate::{Error, Host, Options, Result};

pub static QUANTIZE_WEIGHTS: Rule = Rule::pass("quantize-weights", "Store weights as blocks of small integers").lossy();

/// The first version of the format that has four-bit types.
const FOUR_BIT_IR_VERSION: i64 = 10;

/// Small matrices that change the basis of other weights. Their error would add to all of those, so they get no fewer than 8 bits.
pub type Adapters = IndexSet<ValueId>;

/// What the lossy steps work with.
pub struct Context<'a> {
    pub options: &'a Options,
    pub host: &'a dyn Host,
    pub excluded: &'a Exclusions<'a>,
    pub ledger: &'a mut Ledger,
    pub report: &'a mut Report,
    pub adapters: Adapters,
}

/// A weight that is to be quantized.
struct Weight {
    id: ValueId,
    readers: Vec<Reader>,
    pieces: Vec<Piece>,
}

/// For a model whose values have their facts. Afterwards they need to be inferred anew.
pub fn quantize(model: &mut Model, ranges: &mut Ranges, context: Context) -> Result<()> {
    let Context { options, host, excluded, ledger, report, mut adapters } = context;
    let bits = match options.quantize.filter(|_| ledger.allows(&QUANTIZE_WEIGHTS)) {
        Some(Quantize::Int4) => Bits::Four,
        Some(Quantize::Int8) => Bits::Eight,
        None => return Ok(()),
    };
    let (mut found, graph) = (readers::find(&model.graph), &model.graph);
    ranges.scan(graph, found.keys().copied())?;
    let adapting: Vec<_> = found.extract_if(.., |id, _| adapters.contains(id)).collect();
    let tables = found.iter().filter(|(_, readers)| readers.iter().any(|reader| reader.role == Use::Table));
    let settings = Settings {
        bits,
        block: options.block_size,
        has_limit: options.max_size.is_some(),
        target: Target::of(options),
        excluded,
        ranges,
        vocabulary: tables.filter_map(|(&id, _)| Some(graph.value(id).constant().ok()?.count())).max().unwrap_or(0),
    };
    if found.is_empty() {
        report.warnings.push("nothing was quantized: no MatMul, Gemm or Gather reads a weight of floats".into());
    }
    let (mut left, mut weights, mut plain_bytes) = (IndexMap::<_, Vec<Name>>::new(), Vec::new(), 0);
    for ((kind, harm), (id, readers)) in kinds::classify(graph, &found).into_iter().zip(found) {
        match settings.plan(graph.value(id), &readers) {
            Ok(plain) => {
                // Whitening about halves the harm that a head does.
                let harm = if kind == Kind::Head && !adapters.is_empty() { harm / 2.0 } else { harm };
                let (pieces, bytes) = settings.pieces(graph.value(id), &readers, plain, (kind, harm));
                weights.push(Weight { id, readers, pieces });
                plain_bytes += bytes;
            }
            Err(reason) => left.entry(reason.0).or_default().push(graph.value(id).name().clone()),
        }
    }
    if Target::of(options).generates && bits == Bits::Four {
        // A token takes as long as reading the weights does, so there a tied table earns no more than the others.
        let count: u64 = weights.iter().filter_map(|it| graph.value(it.id).constant().ok()).map(Tensor::count).sum();
        plain_bytes = plain_bytes.min((count as f64 * GENERATING_BITS / 8.0) as u64);
    }
    // For the same reason adapters take 8 bits there, whose error hardly adds to that of 4. A kept layer reads one.
    let narrows_adapters = Target::of(options).generates && bits == Bits::Four && options.keep_layers.is_empty();
    for (id, readers) in adapting.into_iter().filter(|_| narrows_adapters) {
        let weight = graph.value(id);
        let plan = settings
            .plan(weight, &readers)
            .and_then(|_| settings.plan_as(weight, &readers, Bits::Eight, ADAPTER_BLOCK));
        let beats_half = |plan: &Plan| plan.bytes() < 2 * (plan.matrix.rows * plan.matrix.columns) as u64;
        if let Some(plan) = plan.ok().filter(|plan| plan.matrix.columns > 1 && beats_half(plan)) {
            adapters.shift_remove(&id);
            weights.push(Weight { id, readers, pieces: vec![Piece::fixed(Kind::Adapter, &plan)] });
        }
    }
    let halves = halved(graph, &adapters, ranges);
    let whole = adapters.iter().filter(|&&id| halves.iter().all(|half| half.0 != id));
    let taken: u64 = whole.filter_map(|&id| Some(graph.value(id).constant().ok()?.stored().size())).sum();
    share_out(model, &mut weights, plain_bytes.saturating_sub(taken), &halves, options, host)?;
    report.notes.extend(summary(&weights, bits, options));

    let mut calibration =
        if options.calibrate { Calibration::record(model, &weights, ledger, host)? } else { Default::default() };
    let graph = &mut model.graph;
    for (done, weight) in weights.iter().enumerate() {
        if options.calibrate && done % weights.len().div_ceil(10) == 0 {
            host.announce(&format!("Quantizing weight {} of {}", done + 1, weights.len()))?;
        }
        let pieces = calibration.quantize(graph, weight)?;
        if matches!(pieces[0].1[0].dtype(), DType::I4 | DType::U4) {
            model.ir_version = model.ir_version.max(FOUR_BIT_IR_VERSION);
        }
        let subject = |graph: &Graph| format!("the weight {:?}", graph.value(weight.id).name());
        ledger.edit(graph, &QUANTIZE_WEIGHTS, subject, |graph| write::apply(graph, weight.id, &weight.readers, pieces));
    }
    report.warnings.extend(calibration.shortfall(host));
    for (id, half) in halves {
        let subject = |graph: &Graph| graph.value(id).describe();
        ledger.edit(graph, &QUANTIZE_WEIGHTS, subject, |graph| write::store_as_half(graph, id, half));
    }
    model.import_where_used(Op::MatMulNBits.domain());

    for (reason, names) in &left {
        let which = some_of(names.len(), format_args!("{:?}", names[0]));
        match *reason == NOT_FINITE.0 {
            true => report.warnings.push(format!("weights stay floats where {reason}: {which}")),
            false => report.notes.push(format!("Weights stay floats where {reason}: {which}.")),
        }
    }
    Ok(())
}

/// The adapters of float32 that fit float16, in that type.
fn halved(graph: &Graph, adapters: &Adapters, ranges: &Ranges) -> Vec<(ValueId, Tensor)> {
    let half = |&id: &ValueId| {
        let tensor = graph.value(id).constant().ok().filter(|it| it.dtype() == DType::F32 && !it.is_small())?;
        ranges.get(id).filter(|&range| plan::suits_half(range)).map(|_| (id, converted(tensor, DType::F16, false)))
    };
    adapters.iter().filter_map(half).collect()
}

/// For each weight on average, with its share of a scale and a zero point.
const GENERATING_BITS: f64 = 4.875;
const ADAPTER_BLOCK: usize = 64;

/// Chooses for each piece. Unless the user has set a size, all may take what `plain_bytes` would.
fn share_out(
    model: &Model,
    weights: &mut [Weight],
    plain_bytes: u64,
    halves: &[(ValueId, Tensor)],
    options: &Options,
    host: &dyn Host,
) -> Result<()> {
    let pieces = || weights.iter().flat_map(|weight| &weight.pieces);
    let least = budget::least(pieces()) + halves.iter().map(|(_, half)| half.stored().size()).sum::<u64>();
    let spare = match options.max_size {
        None => plain_bytes.saturating_sub(least),
        Some(limit) => {
            let least = least + budget::rest_of(model, weights, halves, options);
            limit.checked_sub(least).ok_or_else(|| {
                let (option, megabytes) = (host.phrase("{max_size}"), least.div_ceil(1000) as f64 / 1000.0);
                Error::Option(format!("{option}: the smallest size that this model can reach is {megabytes}MB"))
            })?
        }
    };
    budget::spend(weights.iter_mut().flat_map(|weight| &mut weight.pieces).collect(), spare);
    Ok(())
}

/// A sentence for each kind of layer, unless all have just what was asked for.
fn summary(weights: &[Weight], bits: Bits, options: &Options) -> Vec<String> {
    let mut forms = BTreeMap::<_, BTreeMap<_, (usize, u64)>>::new();
    for piece in weights.iter().flat_map(|weight| &weight.pieces) {
        let scheme = piece.plan().scheme;
        let (count, bytes) =
            forms.entry(piece.kind).or_default().entry((scheme.bits.count(), scheme.block)).or_default();
        (*count, *bytes) = (*count + 1, *bytes + piece.plan().bytes());
    }
    let is_plain = forms.values().flat_map(BTreeMap::keys).all(|&form| form == (bits.count(), options.block_size));
    if is_plain && options.max_size.is_none() {
        return Vec::new();
    }
    let phrase = |(&(bits, block), &(count, bytes)): (&(usize, usize), &(usize, u64))| {
        format!("{count} with {bits} bits in blocks of {block} ({:.2} MB)", bytes as f64 / 1e6)
    };
    let sentence = |(kind, forms): (&Kind, &BTreeMap<_, _>)| {
        format!("{}: {}.", kind.title(), forms.iter().map(phrase).collect::<Vec<_>>().join(", "))
    };
    forms.iter().map(sentence).collect()
}
