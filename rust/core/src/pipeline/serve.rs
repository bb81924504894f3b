//! From a simplified model to one that its target takes and runs best.

use super::Run;
use crate::ir::Op;
use crate::ops::expand::LOWEST_OPSET;
use crate::passes::decoder;
use crate::passes::fold::Budget;
use crate::passes::legalize::{self, Legality};
use crate::targets::Target;
use crate::{Error, Result};

impl Run<'_> {
    /// A target that generates takes models without a cache too, as they are.
    fn generates(&self) -> bool {
        Target::of(self.options).generates && decoder::caches(&self.model.graph).next().is_some()
    }

    pub(super) fn keep_last_token(&mut self) -> Result<()> {
        let (generates, graph) = (self.generates(), &mut self.model.graph);
        match (self.options.last_token || generates).then(|| decoder::keep_last_token(graph, generates)) {
            Some(Err(reason)) if self.options.last_token => {
                Err(Error::Option(format!("{}: {}", self.host.phrase("{last_token}"), reason.0)))
            }
            _ => Ok(()),
        }
    }

    /// `stated` is the opset that the model came with.
    pub(super) fn serve(&mut self, stated: i64, budget: Budget) -> Result<()> {
        let target = Target::of(self.options);
        if self.generates() {
            self.generate_in_place();
        }
        let own_operator = target.importer.as_ref().and_then(|importer| importer.own_operator);
        if let Some(own_operator) = own_operator {
            legalize::write_own_operators(&mut self.model.graph, own_operator, &mut self.ledger);
        }
        if target.generates || own_operator.is_some() {
            self.model.import_where_used(Op::GroupQueryAttention.domain());
            self.converge_built_in(budget, &[])?;
        }
        if self.options.last_token || self.generates() {
            decoder::select_early(&mut self.model.graph, &mut self.ledger);
            self.converge_built_in(budget, &[])?;
        }
        self.legalize(stated, budget)
    }

    fn generate_in_place(&mut self) {
        match decoder::cache_in_place(&mut self.model.graph, &mut self.ledger) {
            Ok(()) => self.report.has_cache_in_place = true,
            Err(reason) => {
                let cause = self.host.phrase(reason.0);
                self.report
                    .warnings
                    .push(format!("the attention stays as it is, and copies its cache for each token: {cause}"));
            }
        }
        let main = self.model.graph.main();
        if main.inputs().all(|input| input.name() != "position_ids") {
            let note = "The model takes no position_ids, so the padding of a batch may count toward its positions.";
            self.report.notes.push(note.into());
        }
        if !main.nodes().any(|node| node.op() == Op::ArgMax && node.flag("select_last_index")) {
            let warning = "the model picks its last token by itself, which in a batch that genai pads may be padding; \
                give the export that has the logits of all tokens";
            self.report.warnings.push(warning.into());
        }
    }

    /// Brings the model to an opset that the target takes, and writes out what it or the user does not.
    fn legalize(&mut self, stated: i64, budget: Budget) -> Result<()> {
        let (legality, current) = (Legality::of(self.options), self.model.graph.opset);
        if !legality.restricts() {
            return Ok(());
        }
        let nodes = || self.model.graph.main().all_nodes();
        // An old opset is left only to write something out.
        let has_offence = nodes().any(|node| legality.offence(node, &self.ledger.policy).is_some());
        let mut wanted = if has_offence { current.max(LOWEST_OPSET) } else { current };
        if let Some(importer) = &legality.target.importer {
            if current > stated {
                // It was raised to find operators, of which only this one is still wanted.
                let norm = nodes().find(|node| node.op() == Op::LayerNormalization);
                wanted = stated.max(norm.map_or(LOWEST_OPSET, |norm| norm.op().since()));
            }
            wanted = wanted.min(importer.newest_opset).min(importer.best_opset);
        }
        self.approach_opset(wanted)?;
        self.rounds_of_writing_out = legalize::MAX_ROUNDS;
        self.converge_built_in(budget, &[])?;
        // What stood in the way may have been written out.
        if self.approach_opset(wanted)? {
            self.converge_built_in(budget, &[])?;
        }
        Ok(())
    }

    /// Unless the user has asked for one. Says whether the model's has changed.
    fn approach_opset(&mut self, wanted: i64) -> Result<bool> {
        if self.options.opset.is_some() {
            return Ok(false);
        }
        match legalize::reachable(&self.model, wanted, self.options, self.host)? {
            opset if opset != self.model.graph.opset => self.convert_opset(opset).map(|()| true),
            _ => Ok(false),
        }
    }
}
