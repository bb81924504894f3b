//! Narrower types, where the user asks for them: other floats, other types at the interface, and quantized weights.
//!
//! These are the only steps that change a model's results. They decide and edit the graph; the weights stay
//! references, and are converted while they are saved.

mod interface;
mod islands;
mod masks;
mod quantize;
mod quantized;
mod readers;
mod retype;
mod sites;
mod spared;

use std::collections::BTreeMap;
use std::fmt::Display;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use self::quantize::{BLOCKED_OPSET, NOT_FINITE, Settings};
use self::readers::Role;
use self::sites::{Hold, Site};
use self::spared::Spared;
use crate::ir::{DType, Graph, Model, NEWEST_OPSET, Name, NodeId, OLDEST_OPSET, Op, OpsetImport, ValueId};
use crate::options::Quantize;
use crate::rewrite::{Ledger, Rule};
use crate::targets::Profile;
use crate::weights::{self, Bits, MAX_BLOCK, Spread};
use crate::{Error, Host, Options, Report, Result};

pub const RULES: &[Rule] = &[CONVERT_FLOATS, QUANTIZE_WEIGHTS, CONVERT_INTERFACE];

const CONVERT_FLOATS: Rule = Rule::pass("convert-floats", "Give weights and arithmetic another type of floats").lossy();
const QUANTIZE_WEIGHTS: Rule = Rule::pass("quantize-weights", "Store weights as blocks of small integers").lossy();
const CONVERT_INTERFACE: Rule = Rule::pass("convert-interface", "Give inputs and outputs other types").lossy();

/// onnxruntime's kernels take no smaller block.
const MIN_BLOCK: usize = 16;
/// The first version of the format that has four-bit types.
const FOUR_BIT_IR_VERSION: i64 = 10;

/// The range of each constant that has been read.
type Spreads = FxHashMap<ValueId, Spread>;

pub struct Narrowing<'a> {
    options: &'a Options,
    host: &'a dyn Host,
    has_runtime_operators: bool,
    spared: Spared<'a>,
    spreads: Spreads,
}

impl<'a> Narrowing<'a> {
    /// `None` if `options` ask for nothing of the kind. This sees the model as it came, with the names that the user
    /// knows.
    pub fn new(model: &Model, options: &'a Options, host: &'a dyn Host) -> Result<Option<Self>> {
        if !is_asked(options) {
            return Ok(None);
        }
        let mut spared = Spared::new(&options.keep_layers);
        spared.look_at(model);
        let has_runtime_operators = Profile::of(options.target).has_runtime_operators;
        let this = Self { options, host, has_runtime_operators, spared, spreads: Spreads::default() };
        this.validate(options.opset.unwrap_or(model.graph.opset)).map(|()| Some(this))
    }

    /// Narrows a model whose values have their facts. Afterwards they need to be inferred anew.
    pub fn run(mut self, model: &mut Model, ledger: &mut Ledger, report: &mut Report) -> Result<()> {
        self.spared.look_at(model);
        if let Some(pattern) = self.spared.first_unmatched() {
            let option = self.host.phrase("{keep_layers}");
            return Err(Error::Option(format!("{option}: the model has no node or weight {pattern:?}")));
        }
        self.validate(model.graph.opset)?;
        if let Some(target) = self.options.dtype {
            self.convert_floats(&mut model.graph, target, ledger, report)?;
        }
        if let Some(quantize) = self.options.quantize {
            self.quantize(model, if quantize == Quantize::Int4 { Bits::Four } else { Bits::Eight }, ledger, report)?;
        }
        self.convert_interface(&mut model.graph, ledger, report);
        Ok(())
    }

    fn validate(&self, opset: i64) -> Result<()> {
        let (quantizes, block) = (self.options.quantize.is_some(), self.options.block_size);
        let phrase = |sentence| self.host.phrase(sentence);
        let cause = if quantizes && opset < BLOCKED_OPSET && !self.has_runtime_operators {
            let remedy =
                phrase("add {opset=21} for standard ONNX, or {target=onnxruntime} for that runtime's operators");
            format!("opset {opset} has no weights in blocks; {remedy}")
        } else if !(OLDEST_OPSET..=NEWEST_OPSET).contains(&opset) {
            let remedy = phrase("{opset} converts a model first");
            format!("types can be changed from opset {OLDEST_OPSET} to {NEWEST_OPSET}, and not at {opset}; {remedy}")
        } else if quantizes && !(block.is_power_of_two() && (MIN_BLOCK..=MAX_BLOCK).contains(&block)) {
            format!(
                "{} must be a power of two from {MIN_BLOCK} to {MAX_BLOCK}, and not {block}",
                phrase("{block_size}")
            )
        } else {
            return Ok(());
        };
        Err(Error::Option(cause))
    }

    /// Reads those of `values` that are constants and have not been read yet.
    fn survey(&mut self, graph: &Graph, values: impl Iterator<Item = ValueId>) -> Result<()> {
        let weight = |id| {
            let tensor = graph.value(id).constant().ok()?;
            Some((id, (tensor.data().ok()?, tensor.dtype().float()?)))
        };
        let unread: IndexMap<_, _> = values.filter(|id| !self.spreads.contains_key(id)).filter_map(weight).collect();
        let spreads = weights::survey(&unread.values().copied().collect::<Vec<_>>())?;
        self.spreads.extend(unread.into_keys().zip(spreads));
        Ok(())
    }

    fn convert_floats(
        &mut self,
        graph: &mut Graph,
        target: DType,
        ledger: &mut Ledger,
        report: &mut Report,
    ) -> Result<()> {
        let Some(float) = target.float().filter(|_| ledger.allows(&CONVERT_FLOATS)) else { return Ok(()) };
        let mut sites = Vec::new();
        sites::collect(graph.main(), &self.spared, &mut sites);
        let may_not_fit = |&value: &ValueId| graph.value(value).dtype().is_ok_and(|own| !own.fits_in(target));
        self.survey(graph, sites.iter().flat_map(|site| &site.reads).map(|read| read.value).filter(may_not_fit))?;
        islands::plan(graph, &mut sites, &self.spreads, target, float);
        report.notes.extend(held_nodes(graph, &sites, target));
        if retype::is_needed(graph, &sites, target) {
            let subject = |_: &Graph| format!("the change to {target}");
            ledger.edit(graph, &CONVERT_FLOATS, subject, |graph| retype::retype(graph, &sites, &self.spreads, target));
        }
        Ok(())
    }

    fn quantize(&mut self, model: &mut Model, bits: Bits, ledger: &mut Ledger, report: &mut Report) -> Result<()> {
        if !ledger.allows(&QUANTIZE_WEIGHTS) {
            return Ok(());
        }
        let (found, graph) = (&readers::find(&model.graph), &mut model.graph);
        self.survey(graph, found.keys().copied())?;
        let tables = found.iter().filter(|(_, readers)| readers.iter().any(|reader| reader.role == Role::Table));
        let settings = Settings {
            bits,
            block: self.options.block_size,
            has_runtime_operators: self.has_runtime_operators,
            spared: &self.spared,
            measured: self.options.mean_squares.iter().map(|(name, squares)| (name.as_bytes(), &squares[..])).collect(),
            vocabulary: tables.filter_map(|(&id, _)| Some(graph.value(id).constant().ok()?.count())).max().unwrap_or(0),
        };
        let (mut left, mut wider) = (IndexMap::<_, Vec<Name>>::new(), Vec::new());
        for (&id, readers) in found {
            let (weight, name) = (graph.value(id), graph.value(id).name().clone());
            let plan = match settings.plan(weight, readers, &self.spreads) {
                Ok(plan) => plan,
                Err(reason) => {
                    left.entry(reason.0).or_default().push(name);
                    continue;
                }
            };
            let tensors = plan.tensors(weight, readers)?;
            if tensors[0].dtype() == DType::U4 {
                model.ir_version = model.ir_version.max(FOUR_BIT_IR_VERSION);
            }
            let subject = |_: &Graph| format!("the weight {name:?}");
            ledger.edit(graph, &QUANTIZE_WEIGHTS, subject, |graph| plan.apply(graph, id, readers, tensors));
            wider.extend((plan.scheme.bits != bits).then_some(name));
        }
        let domain = Op::MatMulNBits.domain();
        let is_imported = OpsetImport::version_of(&model.opset_imports, domain.as_bytes()).is_some();
        if !is_imported && graph.main().all_nodes().any(|node| node.domain() == domain) {
            model.opset_imports.push(OpsetImport::new(domain, 1));
        }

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

    fn convert_interface(&self, graph: &mut Graph, ledger: &mut Ledger, report: &mut Report) {
        // All are found first, so that two types can change places.
        let changes: Vec<_> =
            self.options.io_types.iter().map(|&(from, to)| (from, to, interface::ports_of(graph, from))).collect();
        for (from, to, ports) in changes {
            if ports.is_empty() {
                report.warnings.push(format!("no input or output is a tensor of {from}"));
            }
            for port in ports.into_iter().filter(|_| from != to) {
                let subject = |graph: &Graph| format!("{:?}", graph.value(port).name());
                ledger.edit(graph, &CONVERT_INTERFACE, subject, |graph| interface::convert_port(graph, port, from, to));
            }
        }
    }
}

pub fn is_asked(options: &Options) -> bool {
    options.dtype.is_some() || options.quantize.is_some() || !options.io_types.is_empty()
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

fn some_of(count: usize, first: impl Display) -> String {
    if count == 1 { first.to_string() } else { format!("{first} and {} more", count - 1) }
}

fn suffixed(name: &Name, suffix: impl Display) -> Name {
    [&name[..], format!("_{suffix}").as_bytes()].concat().into()
}
