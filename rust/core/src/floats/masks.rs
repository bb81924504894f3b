//! Telling a mask, whose huge constant only means "never this one", from arithmetic that needs its range.

use rustc_hash::FxHashSet;

use super::flow::{carries, ends};
use super::sites::{Read, Site};
use crate::ir::{DType, Graph, Node, Op, Role, Trait, Value, ValueId};
use crate::weights::ValueRange;

/// Exporters mask scores with this, or with anything lower.
const MASKED: f64 = -1e4;
/// Only the end of a type's range is this large.
const EXTREME: f64 = 1e38;
const MAX_STEPS: usize = 16;

/// Whether a constant has numbers that are as low as those of a mask.
pub fn is_mask_like(constant: ValueRange) -> bool {
    constant.lowest <= MASKED || constant.has_non_finite
}

/// The scores from which the greatest are picked, and the terms that they are made of.
pub struct Scores(FxHashSet<ValueId>);

fn picks_greatest(site: &Site, slot: usize) -> bool {
    site.op.is(Trait::PicksGreatest) || site.op.role(slot) == Some(Role::Mask)
}

/// Whether a very low operand stays very low, and no other element changes with it.
fn passes_masks(op: Op) -> bool {
    use Op::*;
    op.only_moves() || matches!(op, Add | Cast | Max | Min | ScatterElements | ScatterND | Sum | Where)
}

impl Scores {
    pub fn find(sites: &[Site]) -> Self {
        let mut scores = Self(FxHashSet::default());
        for site in sites.iter().rev() {
            let gives_scores = scores.come_from(site);
            let is_term = |op| gives_scores && (passes_masks(op) || matches!(op, Op::Div | Op::Mul | Op::Sub));
            let terms =
                site.reads.iter().filter(|read| is_term(site.op_for(read.slot)) || picks_greatest(site, read.slot));
            scores.0.extend(terms.map(|read| read.value));
        }
        scores
    }

    pub fn come_from(&self, site: &Site) -> bool {
        site.gives.iter().any(|value| self.0.contains(value))
    }

    /// Whether a constant means the same once it is clamped to plus and minus `limit`.
    pub fn is_mask(&self, graph: &Graph, site: &Site, slot: usize, constant: ValueRange, limit: f64) -> bool {
        use Op::*;
        let is_extreme = constant.magnitude() >= EXTREME;
        let is_low = constant.lowest <= MASKED && constant.highest <= limit;
        match site.op_for(slot) {
            Equal | Greater | GreaterOrEqual | Less | LessOrEqual => is_extreme,
            Clip if slot == 1 => is_low,
            Max if is_low => true,
            Clip | Min if constant.highest > limit => constant.lowest >= -limit,
            Mul if !is_flag(graph.node(site.node).input(1 - slot)) => false,
            op if op == Mul || passes_masks(op) => {
                is_extreme || (is_low && (self.come_from(site) || picks_greatest(site, slot)))
            }
            _ => is_low && picks_greatest(site, slot),
        }
    }

    /// Whether the site applies a mask that the caller makes, in which anything may stand.
    pub fn applies_given_mask(&self, graph: &Graph, site: &Site, target: DType) -> bool {
        let is_given = |read: &Read| {
            let source = source(graph.value(read.value));
            source.is_input()
                && source.scope() == graph.main()
                && source.dtype().is_ok_and(|own| own.is_float() && own != target)
        };
        let is_computed = |read: &Read| source(graph.value(read.value)).any_producer().is_some();
        let adds_to_scores = self.come_from(site) && (site.op == Op::Gemm || site.reads.iter().any(is_computed));
        let is_mask =
            |slot| (site.op_for(slot) == Op::Add && adds_to_scores) || (slot > 0 && picks_greatest(site, slot));
        site.reads.iter().any(|read| is_mask(read.slot) && is_given(read))
    }
}

/// Whether the value goes into the scores of a Softmax or of an attention without passing a layer.
pub fn goes_to_scores(value: Value) -> bool {
    let passes = |node: Node, slot| {
        let op = node.op();
        passes_masks(op) || matches!(op, Op::Div | Op::Mul | Op::Sub) || op.role(slot) == Some(Role::Addend)
    };
    let reads_scores =
        |(node, slot): (Node, usize)| node.op().is(Trait::Softmax) || node.op().role(slot) == Some(Role::Mask);
    ends(value, passes).into_iter().flatten().any(reads_scores)
}

/// The value whose elements were only moved to make this one.
fn source(value: Value) -> Value {
    let earlier = |value: &Value<'_>| Some(value.any_producer().filter(|&node| carries(node))?.optional_input(0)?.id);
    let steps = std::iter::successors(Some(value), |value| earlier(value).map(|id| value.graph.value(id)));
    steps.take(MAX_STEPS).last().unwrap_or(value)
}

/// Whether the value looks like the zeros and ones that a mask is made from: integers, or 1 minus something.
pub fn is_flag(value: Value) -> bool {
    let source = source(value);
    let is_inverted = source.produced_by(Op::Sub).is_ok_and(|sub| sub.input(0).is_filled_with(1.0));
    is_inverted || source.dtype().is_ok_and(|dtype| !dtype.is_float())
}
