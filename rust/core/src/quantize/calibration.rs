//! Fitting each weight to what it multiplies: as a run has shown that, or else as the graph suggests.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kinds::{self, Kind};
use super::plan::{Plan, importance};
use super::readers::{self, Reader, Use};
use super::write::Stored;
use super::{ROTATE_STREAM, WHITEN_HEAD, Weight};
use crate::ir::{Class, Graph, Model, Node, Op, Role, User, Value, ValueId};
use crate::ops::weights::summed_from_end;
use crate::passes::decoder::selects_last_token;
use crate::probe::{self, Probe, Statistic};
use crate::rewrite::Ledger;
use crate::weights::dense::Dense;
use crate::weights::{Data, Feedback, Float, Floats, Quantizer, Scheme};
use crate::{Host, Result};

/// What one reader of a weight multiplied it by, in each run.
struct Sample {
    input: ValueId,
    rows: Vec<Data>,
    /// The mean square of each row of the residual stream before and after, if the result is added to that.
    stream: Vec<Vec<Data>>,
}

#[derive(Default)]
pub struct Calibration {
    samples: FxHashMap<ValueId, Vec<Sample>>,
    /// The latest moments, by the inputs that they are of, since layers in a row often read the same.
    moments: Option<(Vec<ValueId>, Dense)>,
    /// What follows from those, for a size of blocks.
    feedback: FxHashMap<usize, Option<Feedback>>,
    /// How many weights a run has reached, and how many of those with too few rows.
    reached: usize,
    starved: usize,
}

impl Calibration {
    /// For a model whose values have their facts.
    pub fn record(model: &Model, weights: &[Weight], ledger: &Ledger, host: &dyn Host) -> Result<Self> {
        let (graph, mut model, mut probes, mut owners) = (&model.graph, model.clone(), Vec::new(), Vec::new());
        for weight in weights {
            let is_alike = |it: &&Reader| it.role != Use::Table && it.axis == weight.readers[0].axis;
            for reader in weight.readers.iter().filter(is_alike) {
                let kind = weight.pieces[0].kind;
                if kind == Kind::Head {
                    show_all_tokens(&mut model.graph, reader);
                }
                let own = probes_of(model.graph.node(reader.node), reader.role, kind);
                owners.extend(own.first().map(|probe| (weight.id, probe.value, own.len())));
                probes.extend(own);
            }
        }
        let (mut seen, mut this) = (probe::observe(model, &probes, host)?.into_iter(), Self::default());
        for (weight, input, count) in owners {
            let (rows, stream) = (seen.next().unwrap_or_default(), seen.by_ref().take(count - 1).collect());
            this.samples.entry(weight).or_default().push(Sample { input, rows, stream });
        }
        // In another basis the graph suggests nothing, and even one row is better than that.
        let may_guess = [&ROTATE_STREAM, &WHITEN_HEAD].iter().all(|rule| !ledger.counts.contains_key(&rule.name));
        for weight in weights {
            let samples = this.samples.get(&weight.id).into_iter().flatten();
            let runs: Vec<&Data> = samples.flat_map(|sample| &sample.rows).filter(|run| run.size() > 0).collect();
            this.reached += usize::from(!runs.is_empty());
            if !runs.is_empty() && !is_varied(&runs, channels_of(graph, weight), MIN_ROWS)? {
                this.starved += 1;
                if may_guess {
                    this.samples.remove(&weight.id);
                }
            }
        }
        Ok(this)
    }

    /// A warning, if most layers have seen too little.
    pub fn shortfall(&self, host: &dyn Host) -> Option<String> {
        let Self { starved, reached, .. } = *self;
        (2 * starved > reached).then(|| {
            format!(
                "{}: {starved} of {reached} layers saw fewer than {MIN_ROWS} different tokens or rows of finite \
                 numbers, which is too few to fit them well; give it more inputs, like those of real use",
                host.phrase("{calibrate}")
            )
        })
    }

    pub fn quantize<'w>(&mut self, graph: &Graph, weight: &'w Weight) -> Result<Vec<Stored<'w>>> {
        let (value, scratch) = (graph.value(weight.id), &graph.scratch);
        let channels = channels_of(graph, weight);
        self.load(weight.id, channels)?;
        let mut stored = Vec::new();
        for plan in weight.pieces.iter().map(|piece| piece.plan()) {
            let Plan { scheme, packing, .. } = *plan;
            let (matrix, moments) = (plan.matrix.clone(), self.moments.as_ref().map(|(_, moments)| moments));
            // A stack of matrices has rows beyond the channels.
            let feedback = moments.filter(|_| matrix.rows == channels).and_then(|moments| {
                self.feedback.entry(scheme.block).or_insert_with(|| Feedback::new(moments, scheme.block)).as_ref()
            });
            let parts = if let Some(feedback) = feedback {
                Quantizer::with_feedback(matrix, scheme, packing, feedback, scratch)?
            } else {
                let diagonal = |it: &Dense| (0..matrix.rows).map(|row| it[(row % channels, row % channels)]).collect();
                let measured = moments.map(diagonal).and_then(importance);
                let scheme = Scheme { is_thorough: measured.is_some(), ..scheme };
                let importance = measured.or_else(|| guess(graph, weight, matrix.rows));
                Quantizer::over(matrix, scheme, packing, importance.as_deref(), scratch)?
            };
            stored.push((plan, plan.tensors(value, &weight.readers, parts)));
        }
        Ok(stored)
    }

    /// Makes the moments those of this weight's inputs, if a run has seen any.
    fn load(&mut self, weight: ValueId, channels: usize) -> Result<()> {
        let samples = self.samples.remove(&weight).unwrap_or_default();
        let inputs: Vec<ValueId> = samples.iter().map(|sample| sample.input).collect();
        if self.moments.as_ref().is_some_and(|(known, moments)| *known == inputs && moments.nrows() == channels) {
            return Ok(());
        }
        (self.moments, self.feedback) = Default::default();
        if samples.is_empty() || channels > MAX_CHANNELS {
            return Ok(());
        }
        let (mut moments, mut tokens) = (Dense::zeros(channels, channels), 0);
        for sample in &samples {
            for (run, data) in sample.rows.iter().enumerate() {
                let columns = data.size() as usize / 4 / channels;
                let rows =
                    Floats { data: data.clone(), float: Float::Single, rows: channels, columns, is_transposed: true };
                // The next norm divides a token's error by the size of its stream.
                let mut sizes =
                    sample.stream.iter().map(|runs| probe::numbers(&runs[run])).collect::<Result<Vec<_>>>()?;
                sizes.retain(|sizes| sizes.len() == columns);
                let size = |token: usize| sizes.iter().map(|sizes| sizes[token]).reduce(f32::max).unwrap_or(1.0);
                rows.add_squares(&mut moments, &[], |token| size(token).sqrt().recip())?;
                tokens += columns;
            }
        }
        // Few tokens show correlations that are not there.
        let doubt = 1.0 + channels as f32 / tokens.max(1) as f32;
        (0..channels).for_each(|at| moments[(at, at)] *= doubt);
        self.moments = Some((inputs, moments));
        Ok(())
    }
}

/// The moments of more channels, with their factor, would take over 8 GB.
const MAX_CHANNELS: usize = 1 << 15;

/// Fitted to fewer rows that differ, a layer does worse than with no calibration.
pub const MIN_ROWS: usize = 32;

fn channels_of(graph: &Graph, weight: &Weight) -> usize {
    graph.value(weight.id).fixed_shape().expect("a weight is a constant")[weight.readers[0].axis] as usize
}

/// Whether the runs hold `wanted` finite rows that differ in more than their last bits.
pub fn is_varied(runs: &[&Data], channels: usize, wanted: usize) -> Result<bool> {
    let (mut seen, mut row) = (FxHashSet::default(), vec![0; 4 * channels]);
    for run in runs {
        for offset in (0..run.size()).step_by(row.len()) {
            run.read_at(offset, &mut row)?;
            let numbers = row.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            if numbers.clone().all(f32::is_finite) {
                seen.insert(numbers.map(|number| (number.to_bits() >> 16) as u16).collect::<Vec<_>>());
            }
            if seen.len() >= wanted {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The probe of a layer's input, then those of the stream.
fn probes_of(layer: Node, role: Use, kind: Kind) -> Vec<Probe> {
    let slot = usize::from(role == Use::Left);
    let (input, reader) = (layer.input(slot), Some(layer.id));
    let trailing = if input.rank() == Ok(1) { 0 } else { summed_from_end(layer, slot) };
    let Ok(rank) = (if trailing == 0 { Ok(0) } else { input.rank() }) else { return Vec::new() };
    let stream = kinds::residual_sum(layer).filter(|_| matches!(kind, Kind::AttentionOutput | Kind::Down));
    let stream = stream
        .filter(|values| values.iter().all(|it| it.scope() == layer.scope() && it.rank().is_ok_and(|rank| rank > 0)));
    let size = |value: Value| Probe { reader: None, value: value.id, statistic: Statistic::MeanSquares };
    let rows = Probe { reader, value: input.id, statistic: Statistic::Rows { rank, trailing } };
    std::iter::once(rows).chain(stream.into_iter().flatten().map(size)).collect()
}

/// Takes out the selections that leave the last layers one token, since they learn as much from each of the others.
fn show_all_tokens(graph: &mut Graph, head: &Reader) {
    const MAX_VISITS: usize = 64;
    let is_by_token = |node: Node| match node.op() {
        Op::MatMul => node.input(1).constant().is_ok(),
        op => {
            matches!(op.class(), Class::Broadcast | Class::Unary)
                || matches!(op, Op::ReduceMean)
                || op.slot_of(Role::Gain) == Some(1)
        }
    };
    let (mut seen, mut selections) = (IndexSet::from([graph.node(head.node).input(0).id]), Vec::new());
    for next in 0..MAX_VISITS {
        match seen.get_index(next).and_then(|&value| graph.value(value).any_producer()) {
            Some(node) if selects_last_token(node) => selections.push((node.output().id, node.input(0).id)),
            Some(node) if is_by_token(node) => seen.extend(node.inputs().map(|input| input.id)),
            _ => {}
        }
    }
    for (part, whole) in selections {
        let uses = graph.value(part).uses().filter(|(user, _)| matches!(user, User::Node(_)));
        uses.collect::<Vec<_>>().into_iter().for_each(|(user, slot)| graph.redirect(user, slot, whole));
    }
}

fn guess(graph: &Graph, weight: &Weight, rows: usize) -> Option<Vec<f32>> {
    let mut layers = weight.readers.iter().filter(|reader| reader.role != Use::Table);
    let only = layers.next().filter(|reader| reader.role == Use::Right && layers.next().is_none())?;
    let layer = Some(graph.node(only.node)).filter(|layer| !layer.flag("transA"))?;
    let squares = readers::mean_squares_after_norm(layer.input(0), rows as i64)?;
    // Before a head, the channels with the largest gains also tend to hold most of the stream.
    let power = if weight.pieces[0].kind == Kind::Head { 2 } else { 1 };
    importance(squares.into_iter().map(|square| square.powi(power)).collect())
}
