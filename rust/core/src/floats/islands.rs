//! Which sites stay wide. Operators, constants and the flow of values decide that, and names never do.
//!
//! An island starts where a value may leave float16's range or precision, and runs forwards until an operator brings
//! it back. Another kind runs backwards from an operator that magnifies the error of its input.

use rustc_hash::FxHashMap;

use super::flow::{exponent, goes_to_log, is_only_squared};
use super::masks::{Scores, is_flag};
use super::sites::{Hold, Read, Site};
use super::{Ranges, poles};
use crate::ir::{DType, Graph, Node, Op, Role, Trait, Value, ValueId};
use crate::ops::precision::{is_outer_product, passes_errors};
use crate::weights::{Float, ValueRange};

/// How a value is unfit for float16, from the mildest way on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    /// Made of integers, which float16 counts only to 2,048.
    Count,
    /// A divisor or its inverse, which may be tiny or large, and gives a fit value once it is applied.
    Scale,
    /// May overflow. A layer is trusted to get a fit value all the same, or no model would be converted.
    Wide,
    /// Known not to fit, so layers stay wide as well.
    Beyond,
}

type Danger = Option<(Risk, Hold)>;

struct Planner<'a> {
    graph: &'a Graph,
    ranges: &'a Ranges,
    target: DType,
    float: Float,
    scores: &'a Scores,
    dangers: FxHashMap<ValueId, (Risk, Hold)>,
}

/// Gives a hold to each site that cannot take `target`.
pub fn plan(graph: &Graph, sites: &mut [Site], ranges: &Ranges, scores: &Scores, target: DType, float: Float) {
    let mut precise = FxHashMap::default();
    for site in sites.iter().filter(|site| magnifies_errors(site)) {
        precise.extend(site.reads.iter().filter_map(|read| Some((read.value, site.hold?))));
    }
    let mut planner = Planner { graph, ranges, target, float, scores, dangers: FxHashMap::default() };
    // Only a loop needs another round. Risks never fall, so this ends.
    let mut forwards = |sites: &mut [Site]| {
        while sites.iter_mut().fold(false, |has_changed, site| planner.forwards(site) | has_changed) {}
    };
    forwards(sites);
    while sites.iter_mut().rev().fold(false, |has_changed, site| backwards(graph, site, &mut precise) | has_changed) {}
    // A mask that has been held keeps its huge numbers.
    forwards(sites);
}

fn magnifies_errors(site: &Site) -> bool {
    use Hold::*;
    matches!(site.hold, Some(Angles | AttentionMask | Coordinates | Poles | Quantized | Sizes))
}

/// Holds a site whose result must be `precise`, and asks the same of what it reads. Says whether that was news.
fn backwards(graph: &Graph, site: &mut Site, precise: &mut FxHashMap<ValueId, Hold>) -> bool {
    let (node, known) = (graph.node(site.node), precise.len());
    if let Some(&hold) = site.gives.iter().find_map(|value| precise.get(value))
        && (passes_errors(node) || node.op().is(Trait::Softmax))
    {
        site.hold.get_or_insert(hold);
        site.reads.iter().for_each(|read| _ = precise.entry(read.value).or_insert(hold));
    }
    precise.len() > known
}

fn sums_products(op: Op) -> bool {
    matches!(op, Op::Conv | Op::Einsum | Op::Gemm | Op::MatMul)
}

/// Whether the node takes the mean, or subtracts it, ahead of the squares of a norm. Kept with them, the norm stays
/// whole for the next tool to recognise.
fn centres_a_norm(node: Node) -> bool {
    let is_centring = |sub: Node| {
        sub.op() == Op::Sub
            && sub.input(1).produced_by(Op::ReduceMean).is_ok_and(|mean| mean.input(0) == sub.input(0))
            && sub.output().readers().any(|reader| exponent(reader) == Some(2.0))
    };
    is_centring(node) || (node.op() == Op::ReduceMean && node.output().readers().any(is_centring))
}

impl Planner<'_> {
    /// Says whether anything that the site gives is now at a greater risk.
    fn forwards(&mut self, site: &mut Site) -> bool {
        let (hold, danger) = self.judge(site);
        site.hold = site.hold.or(hold);
        let Some(danger) = danger else { return false };
        let mut has_changed = false;
        for &value in site
            .gives
            .iter()
            .filter(|&&value| !site.normalizes(self.graph, value))
            .filter(|&&value| self.graph.value(value).dtype() != Ok(self.target) || self.float != Float::Half)
        {
            if self.dangers.get(&value).is_none_or(|known| known.0 < danger.0) {
                self.dangers.insert(value, danger);
                has_changed = true;
            }
        }
        has_changed
    }

    /// Why the site stays wide, and what is to be feared of its results.
    fn judge(&self, site: &Site) -> (Option<Hold>, Danger) {
        let node = self.graph.node(site.node);
        let read = site.reads.iter().filter_map(|&read| self.danger_of(site, read)).max();
        let own = self.unfit_fill(site).or_else(|| self.own_danger(site, node).filter(|_| self.float == Float::Half));
        let hold = read.or(own).map(|(_, hold)| hold);
        let passed = read.and_then(|(risk, hold)| Some((self.passed_on(site, node, risk)?, hold)));
        (hold, passed.max(own).filter(|_| !site.op.is(Trait::Bounded) && !site.op.is(Trait::Attention)))
    }

    /// The danger that starts at a site.
    fn own_danger(&self, site: &Site, node: Node) -> Danger {
        use Op::*;
        let overflow = Some((Risk::Wide, Hold::Overflow));
        match (site.hold, site.op) {
            (Some(Hold::Asked), _) => Some((Risk::Wide, Hold::AfterAsked)),
            (Some(Hold::Quantized), DynamicQuantizeLinear) => Some((Risk::Count, Hold::Quantized)),
            (Some(Hold::Quantized), op) if op.is(Trait::Dequantizes) => Some((Risk::Beyond, Hold::Quantized)),
            (_, Cast) => self.danger_of_cast(node.input(0)),
            (_, Range) => Some((Risk::Count, Hold::Sizes)),
            // One float that a loop carries is likely to count or to sum its trips.
            (_, Identity) if site.gives.len() == 2 && self.graph.value(site.gives[0]).is_single() => {
                Some((Risk::Count, Hold::Sizes))
            }
            (_, op) if op.is(Trait::Grows) => overflow,
            (_, ReduceL2) => Some((Risk::Scale, Hold::Overflow)),
            (_, Pow) if exponent(node).is_none_or(|exponent| exponent.abs() > 1.0) => overflow,
            (_, Mul) if exponent(node).is_some() => overflow,
            (_, ReduceMean | Sub) if centres_a_norm(node) => overflow,
            (_, op) if sums_products(op) && is_only_squared(node.output()) => overflow,
            (_, ScatterElements | ScatterND) if node.text_or("reduction", "none") == "add" => overflow,
            (Some(Hold::Poles), _) if poles::is_near(node) => Some((Risk::Scale, Hold::Poles)),
            // Before opset 11 its bounds are attributes.
            (_, Clip) if ["min", "max"].iter().any(|it| node.float(it).is_some_and(|it| self.is_tiny(it.into()))) => {
                Some((Risk::Scale, Hold::SmallConstant))
            }
            (Some(_), _) if self.has_huge_mask(site) => Some((Risk::Wide, Hold::WideMask)),
            _ if self.scores.applies_given_mask(self.graph, site, self.target) => Some((Risk::Wide, Hold::GivenMask)),
            _ => None,
        }
    }

    fn danger_of_cast(&self, source: Value) -> Danger {
        match source.dtype().ok()? {
            DType::F16 if source.any_producer().is_some() => Some((Risk::Wide, Hold::Widened)),
            from if !from.is_float() && from.bits()? > 8 => Some((Risk::Count, Hold::Sizes)),
            _ => None,
        }
    }

    /// What is left in a site's results of the greatest risk that it reads.
    fn passed_on(&self, site: &Site, node: Node, risk: Risk) -> Option<Risk> {
        let computed = site.reads.iter().filter(|read| self.graph.value(read.value).constant().is_err());
        let risks: Vec<Option<Risk>> = computed.map(|read| self.dangers.get(&read.value).map(|it| it.0)).collect();
        let is_root = site.op == Op::Sqrt || exponent(node).is_some_and(|exponent| exponent.abs() < 1.0);
        let inverts = site.op == Op::Reciprocal || (site.op == Op::Div && node.input(0).constant().is_ok());
        match (site.op, &risks[..]) {
            _ if risks.iter().all(|other| *other == Some(Risk::Count)) => Some(risk),
            _ if (is_root || inverts) && risk != Risk::Beyond => Some(Risk::Scale),
            (Op::Div, [Some(Risk::Beyond), None | Some(Risk::Count)]) => Some(risk),
            (Op::Div, [_, Some(_)]) => None,
            (Op::Mul, [Some(Risk::Scale), other] | [other, Some(Risk::Scale)]) if *other != Some(Risk::Scale) => None,
            (Op::Div | Op::Mul, _) if risk == Risk::Count => None,
            _ => Some(if risk == Risk::Count { Risk::Wide } else { risk }),
        }
    }

    fn danger_of(&self, site: &Site, read: Read) -> Danger {
        if let Some(danger) = self.unfit_constant(site, read) {
            return Some(danger);
        }
        let (danger, op) = (*self.dangers.get(&read.value)?, site.op_for(read.slot));
        let is_norm_or_light = op.is_light() || op.is(Trait::Bounded) || op.is_skip_norm();
        let is_layer = || !(is_norm_or_light || is_outer_product(self.graph.node(site.node)));
        let makes_mask =
            || is_flag(self.graph.value(read.value)) && site.reads.iter().any(|&it| self.is_mask(site, it));
        match danger.0 {
            Risk::Count if makes_mask() => None,
            Risk::Count if is_layer() => None,
            Risk::Scale | Risk::Wide if is_layer() && !self.is_filter_bank(site) => None,
            _ => Some(danger),
        }
    }

    fn range(&self, read: Read) -> Option<ValueRange> {
        self.ranges.get(read.value)
    }

    fn is_mask(&self, site: &Site, read: Read) -> bool {
        self.range(read)
            .is_some_and(|range| self.scores.is_mask(self.graph, site, read.slot, range, self.float.largest()))
    }

    /// Whether the site makes scores with a mask that has to be clamped for float16.
    fn has_huge_mask(&self, site: &Site) -> bool {
        let mut constants = site.reads.iter().filter_map(|&read| self.range(read)).chain(site.fill(self.graph));
        self.scores.come_from(site) && constants.any(|range| range.lowest < -self.float.largest())
    }

    /// Whether a layer takes sums in which nothing cancels, as a filter bank does of a power spectrum.
    fn is_filter_bank(&self, site: &Site) -> bool {
        let is_positive = |read: &Read| read.slot < 2 && self.range(*read).is_some_and(|range| range.lowest >= 0.0);
        sums_products(site.op)
            && (site.reads.iter().any(is_positive) || goes_to_log(self.graph.node(site.node).output()))
    }

    fn unfit_fill(&self, site: &Site) -> Danger {
        let fill = site.fill(self.graph)?;
        if fill.magnitude() > self.float.largest() {
            let is_mask = self.scores.is_mask(self.graph, site, 0, fill, self.float.largest());
            return (!is_mask).then_some((Risk::Beyond, Hold::LargeConstant));
        }
        self.is_tiny(fill.magnitude()).then_some((Risk::Scale, Hold::SmallConstant))
    }

    fn is_tiny(&self, number: f64) -> bool {
        number != 0.0 && number.abs() < self.float.smallest_normal()
    }

    fn unfit_constant(&self, site: &Site, read: Read) -> Danger {
        let magnitude = self.range(read)?.magnitude();
        if magnitude > self.float.largest() {
            return (!self.is_mask(site, read)).then_some((Risk::Beyond, Hold::LargeConstant));
        }
        let value = self.graph.value(read.value);
        let is_tiny = |number| self.is_tiny(number);
        let is_lost = match site.op_for(read.slot) {
            Op::Div if read.slot == 1 && value.constant().is_ok_and(|divisor| divisor.count() <= 1 << 16) => {
                value.constant().and_then(|divisor| divisor.floats()).is_ok_and(|all| all.into_iter().any(is_tiny))
            }
            // A tiny bias changes nothing, but a tiny epsilon keeps a divisor from 0.
            Op::Add | Op::Sub => value.is_single() && is_tiny(magnitude),
            Op::BatchNormalization => read.slot == 4 && is_tiny(magnitude),
            op if op.slot_of(Role::Scales).is_some() => op.role(read.slot) == Some(Role::Scales) && is_tiny(magnitude),
            op => (read.slot < 2 || op.is_light()) && is_tiny(magnitude),
        };
        is_lost.then_some((Risk::Scale, Hold::SmallConstant))
    }
}
