//! How large each value gets: as a run has measured it, or else as far as the weights tell.
//!
//! True bounds multiply from layer to layer, and would soon rule out float16 for any model. So inputs and the results
//! of norms are taken to be about 1, and only factors and layers that are out of the ordinary change that.

use rustc_hash::{FxHashMap, FxHashSet};

use super::calibration::Measured;
use super::flow::exponent;
use super::masks::Scores;
use super::sites::{Hold, Read, Site};
use super::{Ranges, is_mask_like};
use crate::Result;
use crate::ir::{Graph, Node, Op, Role, Trait, ValueId};
use crate::ops::weights::summed_from_end;
use crate::weights::{Float, Sample, ValueRange};

/// The largest element of an activation, as a multiple of a typical one.
const CREST: f64 = 8.0;
/// Other inputs than the measured ones may go so much further.
const HEADROOM: f64 = 4.0;
/// Up to this gain a layer is taken to keep the size of its input. Those of PP-OCR reach 64, and do keep it.
const ORDINARY_GAIN: f64 = 128.0;

#[derive(Clone, Copy, PartialEq)]
struct Magnitude {
    typical: f64,
    peak: f64,
}

impl Magnitude {
    const UNIT: Self = Self { typical: 1.0, peak: CREST };
    /// Of the inverse of a computed value, which is there to normalise another.
    const INVERSE: Self = Self { typical: 0.0, peak: 0.0 };

    fn max(self, other: Self) -> Self {
        Self { typical: self.typical.max(other.typical), peak: self.peak.max(other.peak) }
    }
}

struct Survey<'a> {
    graph: &'a Graph,
    ranges: &'a Ranges,
    scores: &'a Scores,
    measured: &'a Measured,
    magnitudes: FxHashMap<ValueId, Magnitude>,
    /// Scores to which a mask was applied. Only their upper end counts.
    masked: FxHashSet<ValueId>,
}

/// Holds each site at which a value comes near a limit of float16.
pub fn hold_unfit(
    graph: &Graph,
    sites: &mut [Site],
    ranges: &Ranges,
    scores: &Scores,
    measured: &Measured,
) -> Result<()> {
    let (magnitudes, masked) = Default::default();
    let mut survey = Survey { graph, ranges, scores, measured, magnitudes, masked };
    for site in sites.iter() {
        survey.visit(site)?;
    }
    for site in sites.iter_mut().filter(|site| !matches!(site.op, Op::Shape | Op::Size)) {
        let unfit = site.values().filter(|&value| survey.is_large(value) || survey.is_tiny(value));
        let reason = |value| if measured.contains_key(&value) { Hold::Measured } else { Hold::Estimated };
        let hold = unfit.map(reason).min().or_else(|| survey.divides_by_much(site).then_some(Hold::Estimated));
        site.hold = site.hold.or(hold);
    }
    Ok(())
}

impl Survey<'_> {
    fn visit(&mut self, site: &Site) -> Result<()> {
        let reads = || site.reads.iter().map(|read| read.value);
        let brings_mask = |value| self.masked.contains(&value) || self.ranges.get(value).is_some_and(is_mask_like);
        let is_masked = reads().any(brings_mask) || site.fill(self.graph).is_some_and(is_mask_like);
        if is_masked && self.scores.come_from(site) && !reads().any(|value| self.is_large(value)) {
            self.masked.extend(&site.gives);
        }
        let magnitude = self.estimate(site)?;
        let own = |value| if site.normalizes(self.graph, value) { Magnitude::UNIT } else { magnitude };
        self.magnitudes.extend(site.gives.iter().map(|&value| (value, own(value))));
        Ok(())
    }

    fn magnitude(&self, value: ValueId) -> Magnitude {
        let estimate = self.magnitudes.get(&value).copied().unwrap_or(Magnitude::UNIT);
        let Some(range) = self.measured.get(&value) else { return estimate };
        Magnitude {
            peak: HEADROOM * if self.masked.contains(&value) { range.highest } else { range.magnitude() },
            ..estimate
        }
    }

    fn is_large(&self, value: ValueId) -> bool {
        self.magnitude(value).peak > Float::Half.largest()
    }

    fn is_tiny(&self, value: ValueId) -> bool {
        self.measured.get(&value).is_some_and(|range| range.magnitude() < HEADROOM * Float::Half.smallest_normal())
    }

    /// What is divided by a constant is about as large as that.
    fn divides_by_much(&self, site: &Site) -> bool {
        let divisor = site.reads.iter().find(|read| site.op == Op::Div && read.slot == 1);
        let range = divisor.and_then(|read| self.ranges.get(read.value));
        range.is_some_and(|range| CREST * range.magnitude() > Float::Half.largest())
    }

    fn estimate(&self, site: &Site) -> Result<Magnitude> {
        use Op::*;
        let node = self.graph.node(site.node);
        let (constants, computed): (Vec<Read>, Vec<Read>) =
            site.reads.iter().partition(|read| self.graph.value(read.value).constant().is_ok());
        let magnitudes = || computed.iter().map(|read| self.magnitude(read.value));
        let Some(input) = magnitudes().reduce(Magnitude::max) else { return Ok(of_source(node)) };
        // A mask is no factor, and the readers of a constant that does not fit have an island anyway.
        let is_apart = |read: &Read, range: ValueRange| {
            let limit = Float::Half.largest();
            range.magnitude() > limit || self.scores.is_mask(self.graph, site, read.slot, range, limit)
        };
        let counts = |read: &&Read| read.slot < 2 && !self.ranges.get(read.value).is_some_and(|it| is_apart(read, it));
        let operand = constants.iter().find(counts);
        let power = exponent(node).or((site.op == Sqrt).then_some(0.5));
        let sample = |read: &Read| self.sample(read.value);
        Ok(match (site.op, operand) {
            (op, _) if op.is_skip_norm() => input,
            (op, _) if op.is(Trait::Bounded) || op.is(Trait::Recurrent) || op.slot_of(Role::Gain).is_some() => {
                Magnitude::UNIT
            }
            (Reciprocal, _) | (Div, Some(Read { slot: 0, .. })) => Magnitude::INVERSE,
            (Pow, _) if power.is_some_and(|power| power < 0.0) => Magnitude::INVERSE,
            (Pow | Sqrt, _) if power.is_some_and(|power| power < 1.0) => {
                Magnitude { typical: input.typical.sqrt(), peak: input.peak.sqrt() }
            }
            (Div, None) => Magnitude::UNIT,
            (Mul, None) if magnitudes().any(|magnitude| magnitude.typical == Magnitude::INVERSE.typical) => {
                Magnitude::UNIT
            }
            (Mul, Some(factor)) => {
                let factor = sample(factor)?;
                Magnitude { typical: input.typical * factor.rms, peak: input.peak * factor.largest }
            }
            (Div, Some(divisor)) => {
                let divisor = sample(divisor)?.rms.max(f64::MIN_POSITIVE);
                Magnitude { typical: input.typical / divisor, peak: input.peak / divisor }
            }
            (Add | Sub, Some(offset)) => Magnitude { peak: input.peak.max(CREST * sample(offset)?.largest), ..input },
            (Clip, _) => clip_bound(node)
                .map_or(input, |bound| Magnitude { typical: input.typical.min(bound), peak: input.peak.min(bound) }),
            (Conv | ConvTranspose | Gemm | MatMul, Some(weight)) => {
                of_layer(input, sample(weight)?, terms(node, weight.slot))
            }
            _ => input,
        })
    }

    fn sample(&self, constant: ValueId) -> Result<Sample> {
        let tensor = self.graph.value(constant).constant().ok();
        let floats = tensor.and_then(|tensor| tensor.data().ok().zip(tensor.dtype().float()));
        floats.map_or(Ok(Sample::default()), |(data, float)| Sample::of(data, float))
    }
}

/// For a node that reads no computed float. Pixels and samples of sound fill their type.
fn of_source(node: Node) -> Magnitude {
    let source = (node.op() == Op::Cast).then(|| node.input(0).dtype().ok()).flatten();
    let range = source.filter(|dtype| dtype.bits().is_some_and(|bits| bits <= 16)).and_then(|it| it.integer_range());
    range.map_or(Magnitude::UNIT, |range| {
        Magnitude::UNIT.max(Magnitude { typical: range.max as f64 / 2.0, peak: range.max as f64 })
    })
}

fn clip_bound(clip: Node) -> Option<f64> {
    let bound = |name, slot| Some(clip.scalar_param(name, slot).ok()??.to_f64().abs());
    Some(bound("min", 1)?.max(bound("max", 2)?))
}

/// How many products each element of a layer's result sums, given the slot of its weight.
fn terms(layer: Node, slot: usize) -> f64 {
    let dims = layer.input(slot).fixed_shape().unwrap_or_default();
    match layer.op() {
        Op::Gemm | Op::MatMul => {
            dims.iter().nth_back(summed_from_end(layer, slot)).or(dims.first()).map_or(1, |&it| it)
        }
        Op::ConvTranspose => dims.iter().take(1).chain(dims.iter().skip(2)).product(),
        _ => dims.iter().skip(1).product::<i64>(),
    }
    .max(1) as f64
}

/// Noise grows by the length of a column of weights, and an input that has the column's signs by its sum.
fn of_layer(input: Magnitude, weight: Sample, terms: f64) -> Magnitude {
    let (gain, most) = (weight.rms * terms.sqrt(), weight.mean * terms);
    let lasting = if gain > ORDINARY_GAIN { gain } else { gain.min(1.0) };
    let peak = (input.typical * most.max(CREST * gain)).max(input.peak * gain.min(1.0));
    Magnitude { typical: (input.typical * lasting).max(1.0), peak }
}
