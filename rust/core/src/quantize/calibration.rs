//! Measuring how large each channel is that a weight multiplies.

use rustc_hash::FxHashMap;

use super::readers::{self, Reader, Use};
use crate::ir::{Model, ValueId};
use crate::ops::weights::summed_from_end;
use crate::probe::{self, Probe, Statistic};
use crate::{Host, Result};

/// So many rows in which all channels are equal join those that were seen, or a few rows would decide everything.
const EVEN_ROWS: f32 = 8.0;

/// For each weight that a run has reached, in proportion.
pub type MeanSquares = FxHashMap<ValueId, Vec<f32>>;

/// For a model whose values have their facts.
pub fn measure(model: &Model, host: &dyn Host) -> Result<MeanSquares> {
    let graph = &model.graph;
    let probe = |weight: ValueId, reader: &Reader| {
        let (node, slot) = (graph.node(reader.node), usize::from(reader.role == Use::Left));
        let channels = graph.value(weight).fixed_shape().ok()?[reader.axis];
        let trailing = if node.input(slot).rank() == Ok(1) { 0 } else { summed_from_end(node, slot) };
        let statistic = Statistic::Shares { channels, trailing };
        (reader.role != Use::Table)
            .then_some((weight, Probe { reader: Some(node.id), value: node.input(slot).id, statistic }))
    };
    let found = readers::find(graph);
    let alike = found
        .iter()
        .flat_map(|(&weight, all)| all.iter().filter(|it| it.axis == all[0].axis).map(move |it| (weight, it)));
    let (weights, probes): (Vec<_>, Vec<_>) = alike.filter_map(|(weight, reader)| probe(weight, reader)).unzip();
    let mut sums = MeanSquares::default();
    for (weight, seen) in weights.into_iter().zip(probe::observe(model, &probes, host)?) {
        let Some(seen) = seen.filter(|seen| seen.iter().any(|&share| share > 0.0)) else { continue };
        let sum = sums.entry(weight).or_insert_with(|| vec![EVEN_ROWS / seen.len() as f32; seen.len()]);
        sum.iter_mut().zip(seen).filter(|(_, share)| share.is_finite()).for_each(|(sum, share)| *sum += share);
    }
    Ok(sums)
}
