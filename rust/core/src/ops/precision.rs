//! What becomes of a rounding error on its way through the graph.
//!
//! A layer sums many terms, in an order that is up to the runtime, so nothing relies on the last bit of what it reads.
//! Other readers turn that bit into a whole step, or into NaN. Whoever rounds a value anew asks here first.

use rustc_hash::FxHashSet;

use super::weights::summed_from_end;
use crate::ir::{DType, Known, Node, Op, Tensor, Trait, Value, ensure};

/// The search for a magnifier stays local.
const MAX_VISITS: usize = 128;
/// In float32, a factor above this lifts the last bit of a number near 1 into the fourth digit.
pub const LARGE_FACTOR: f64 = 256.0;

/// A reader that makes a large error of a small one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Magnifier {
    WholeNumber,
    Comparison,
    /// The error of an angle counts in full, however large the angle.
    Angle,
    /// It has a pole, or an edge to its domain.
    Pole,
    LargeFactor,
    /// Anything may happen there, or beyond the reach of the search.
    Unknown,
}

impl Magnifier {
    pub const ALL: &[Self] =
        &[Self::WholeNumber, Self::Comparison, Self::Angle, Self::Pole, Self::LargeFactor, Self::Unknown];

    /// What `node` does to an error in the input at `slot`.
    pub fn at(node: Node, slot: usize) -> Option<Self> {
        use Op::*;
        let other = || node.optional_input(1_usize.checked_sub(slot)?).and_then(stated_number);
        Some(match node.op() {
            Cast if node.dtype_attribute("to") == Some(DType::BOOL) => Self::Comparison,
            Cast if node.dtype_attribute("to").is_some_and(|to| !to.is_float()) => Self::WholeNumber,
            CastLike if slot == 0 && !node.optional_input(1)?.dtype().is_ok_and(DType::is_float) => Self::Unknown,
            op if op.is(Trait::Truncates) => Self::WholeNumber,
            Resize | Upsample if slot > 0 => Self::WholeNumber,
            op if op.is(Trait::Compares) => Self::Comparison,
            op if op.is(Trait::Periodic) => Self::Angle,
            op if op.is(Trait::Pole) => Self::Pole,
            Div if slot == 1 => Self::Pole,
            Pow if slot == 0 && !other().is_some_and(|exponent| exponent >= 1.0 && exponent.fract() == 0.0) => {
                Self::Pole
            }
            Div if other()?.abs() < 1.0 / LARGE_FACTOR => Self::LargeFactor,
            Mul if other()?.abs() > LARGE_FACTOR => Self::LargeFactor,
            op if op == Unknown || op.is(Trait::Wraps) => Self::Unknown,
            _ => return None,
        })
    }

    fn reason(self) -> &'static str {
        match self {
            Self::WholeNumber => "it would round a number that is then made whole",
            Self::Comparison => "it would round a number that is then compared",
            Self::Angle => "it would round an angle",
            Self::Pole => "it would round a number that may be near the pole of a Log, a root or a division",
            Self::LargeFactor => "it would round a number that a large factor then magnifies",
            Self::Unknown => "it would round a number that cannot be followed to its end",
        }
    }
}

/// Readers lie ahead of the sweep, so their constants may still be nodes.
fn stated(value: Value) -> Option<Tensor> {
    let cast = value.any_producer().filter(|node| matches!(node.op(), Op::Cast | Op::CastLike));
    cast.and_then(|cast| cast.optional_input(0)).unwrap_or(value).stated_constant().ok()
}

fn stated_number(value: Value) -> Option<f64> {
    let tensor = stated(value)?;
    let numbers = tensor.is_small().then(|| tensor.floats().ok())??;
    numbers.into_iter().max_by(|a, b| a.abs().total_cmp(&b.abs()))
}

/// Whether an error in an operand comes out much as it went in.
pub fn passes_errors(node: Node) -> bool {
    node.op().is_light() || is_outer_product(node)
}

/// Whether a layer's first weights are plain fractions, as in a count, a box filter or a change of coordinates. It is
/// then no trained one, and may well be exact in whatever order it sums.
pub fn may_sum_exactly(node: Node) -> bool {
    const SAMPLES: u64 = 64;
    const DENOMINATOR: f64 = 256.0;
    let is_plain = |weight: Tensor| {
        let numbers = weight.first_floats(SAMPLES).unwrap_or_default();
        numbers.iter().any(|&number| number != 0.0) && numbers.iter().all(|it| (it * DENOMINATOR).fract() == 0.0)
    };
    matches!(node.op(), Op::Conv | Op::ConvTranspose | Op::Gemm | Op::MatMul)
        && node.inputs().take(2).filter_map(stated).any(is_plain)
}

/// How exporters multiply each position with each frequency.
pub fn is_outer_product(node: Node) -> bool {
    let sums_one = |slot: usize| {
        let shape = node.optional_input(slot).and_then(|operand| operand.shape().ok());
        shape.and_then(|shape| shape.iter().nth_back(summed_from_end(node, slot))).is_some_and(|dim| *dim == 1)
    };
    match node.op() {
        Op::MatMul | Op::Gemm => sums_one(0) || sums_one(1),
        Op::Einsum => {
            node.inputs().all(|input| input.rank().is_ok_and(|rank| rank <= 2))
                && node.inputs().any(|input| input.rank() == Ok(1))
        }
        _ => false,
    }
}

/// That an error in `value` comes to a layer or an output before it comes to any of the `feared`.
pub fn ensure_may_round(value: Value, feared: &[Magnifier]) -> Known<()> {
    let meet = |magnifier: Magnifier| ensure(!feared.contains(&magnifier), magnifier.reason());
    let (mut pending, mut seen, mut visits) = (vec![value], FxHashSet::default(), 0);
    while let Some(value) = pending.pop() {
        visits += value.use_count();
        if visits > MAX_VISITS {
            return meet(Magnifier::Unknown);
        }
        if value.is_output() && value.scope().owner().is_some() {
            meet(Magnifier::Unknown)?;
        }
        for (reader, slot) in value.reads() {
            Magnifier::at(reader, slot).map_or(Ok(()), meet)?;
            let reads_only_type = reader.op() == Op::CastLike && slot == 1;
            let interpolates = matches!(reader.op(), Op::Resize | Op::Upsample);
            if (passes_errors(reader) || interpolates || may_sum_exactly(reader))
                && !reads_only_type
                && seen.insert(reader.id)
            {
                pending.extend(reader.outputs());
            }
        }
    }
    Ok(())
}
