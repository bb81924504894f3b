//! The lossy steps, where the user asks for them. They are the only ones that change a model's results.

use crate::floats::{self, Ranges};
use crate::infer::Inference;
use crate::ir::{DType, Model, NEWEST_OPSET, OLDEST_OPSET, ScopeId};
use crate::options::Exclusions;
use crate::quantize::{self, BLOCKED_OPSET, Context};
use crate::report::Report;
use crate::rewrite::Ledger;
use crate::targets::{Quantized, Target};
use crate::weights::MAX_BLOCK;
use crate::{Error, Host, Options, Result};

/// onnxruntime's kernels take no smaller block.
const MIN_BLOCK: usize = 16;

pub struct Narrowing<'a> {
    options: &'a Options,
    host: &'a dyn Host,
    excluded: Exclusions<'a>,
}

impl<'a> Narrowing<'a> {
    /// This sees the model as it came, with the names that the user knows.
    pub fn new(model: &Model, options: &'a Options, host: &'a dyn Host) -> Result<Self> {
        let mut this = Self { options, host, excluded: Exclusions::new(&options.keep_layers) };
        this.excluded.look_at(model);
        this.validate(model, options.opset.unwrap_or(model.graph.opset)).map(|()| this)
    }

    /// For a model that has no opset to convert it at, and needs none.
    pub fn pass_over(self, report: &mut Report) {
        report.warnings.push("the model has no standard operators, so its types stay as they are".into());
    }

    /// Narrows a model whose values have their facts. Afterwards they need to be inferred anew.
    pub fn run(mut self, model: &mut Model, ledger: &mut Ledger, report: &mut Report) -> Result<()> {
        self.excluded.look_at(model);
        if let Some(pattern) = self.excluded.first_unmatched() {
            let option = self.host.phrase("{keep_layers}");
            return Err(Error::Option(format!("{option}: the model has no node or weight {pattern:?}")));
        }
        self.validate(model, model.graph.opset)?;
        let (options, host, excluded) = (self.options, self.host, &self.excluded);
        let mut context = Context { options, host, excluded, ledger, report, adapters: Default::default() };
        let infer = |Model { graph, opset_imports, .. }: &mut Model| {
            Inference::new(graph, opset_imports, options, host).scope(graph, ScopeId::MAIN)
        };
        // Other types would put Casts between a cache and its attention.
        if quantize::quantize_cache(model, &mut context)? {
            infer(model)?;
        }
        let ranges = &mut Ranges::default();
        // A change of basis rounds the weights to their type, so it is made in the wider one.
        let widens = options.dtype == Some(DType::F32);
        if widens {
            floats::convert(model, options, host, excluded, ranges, context.ledger, context.report)?;
        }
        // Without error feedback, these changes of basis do harm.
        if options.calibrate && options.quantize.is_some() {
            for change_basis in [quantize::whiten, quantize::rotate] {
                if change_basis(&mut model.graph, &mut context)? {
                    infer(model)?;
                }
            }
        }
        if !widens {
            floats::convert(model, options, host, excluded, ranges, context.ledger, context.report)?;
        }
        quantize::quantize(model, ranges, context)?;
        floats::convert_interface(&mut model.graph, self.options, ledger, report);
        Ok(())
    }

    fn validate(&self, model: &Model, opset: i64) -> Result<()> {
        let (quantizes, block) = (self.options.quantize.is_some(), self.options.block_size);
        let phrase = |sentence| self.host.phrase(sentence);
        let mut nodes = model.roots().flat_map(|root| model.graph.scope(root).all_nodes());
        let needs_opset = nodes.any(|node| node.domain().is_empty());
        let target = Target::of(self.options);
        let needs_blocks = needs_opset && quantizes && target.quantized != Quantized::NBits;
        let cause = if needs_opset && opset == 0 {
            "types cannot be changed, since the model uses standard operators but imports no standard opset".into()
        } else if self.options.quantize_cache && !target.generates {
            phrase("{quantize_cache} needs {target=onnxruntime-genai}, the one target that has a cache of 8 bits")
        } else if self.options.quantize_cache && self.options.io_types.iter().any(|&(from, _)| from == DType::I8) {
            phrase("{io_types} would undo {quantize_cache}, whose cache has to stay int8")
        } else if needs_blocks && opset < BLOCKED_OPSET {
            let remedy =
                phrase("add {opset=21} for standard ONNX, or {target=onnxruntime} for that runtime's operators");
            format!("opset {opset} has no weights in blocks; {remedy}")
        } else if let Some(lost) = quantize::blocks_lost_at(target).filter(|&lost| needs_blocks && opset >= lost) {
            let remedy = phrase("add {opset=21}, or {target=onnxruntime} for that runtime's operators");
            format!("{} has no DequantizeLinear from opset {lost} on; {remedy}", target.title)
        } else if needs_opset && !(OLDEST_OPSET..=NEWEST_OPSET).contains(&opset) {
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
}
