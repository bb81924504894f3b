//! Relu, Clip, Min and Max in a row.

use super::{ensure_same_shape, in_either_order};
use crate::ir::{DType, Known, Node, Number, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Patch, Rewrite};

/// `min(max(source, low), high)`.
pub(super) struct Clamp<'g> {
    pub source: Value<'g>,
    pub low: Number,
    pub high: Number,
}

/// The bounds that change nothing, and those that Clip has by default, which cut off the infinities.
fn extremes(dtype: DType) -> Known<([Number; 2], [Number; 2])> {
    let float =
        |largest: f64| ([f64::NEG_INFINITY, f64::INFINITY].map(Number::Float), [-largest, largest].map(Number::Float));
    Ok(match (dtype, dtype.as_float(), dtype.integer_range()) {
        (_, Some(format), _) => float(format.largest()),
        (DType::I8 | DType::U8 | DType::I32 | DType::I64, _, Some(range)) => {
            [[range.min, range.max].map(Number::Int); 2].into()
        }
        _ => return Err(Reason("runtimes have no Clip for its type")),
    })
}

impl<'g> Clamp<'g> {
    pub fn of(node: Node<'g>) -> Known<Self> {
        matches(matches!(node.op(), Op::Clip | Op::Max | Op::Min | Op::Relu))?;
        let (dtype, source) = (node.output().dtype()?, node.input(0));
        let ([low, high], mut defaults) = extremes(dtype)?;
        // As attributes, the defaults are float32's extremes whatever the type.
        if node.opset() < 11 && dtype == DType::F16 {
            defaults = [low, high];
        }
        let clamp = match node.op() {
            Op::Relu => Self { source, low: if dtype.is_float() { Number::Float(0.0) } else { Number::Int(0) }, high },
            Op::Clip => {
                let (low, high) = (node.scalar_param("min", 1)?, node.scalar_param("max", 2)?);
                let is_ambiguous = dtype == DType::F16 && node.opset() >= 11 && low.and(high).is_none();
                ensure(!is_ambiguous, "an omitted bound depends on whether the runtime widens float16")?;
                Self { source, low: low.unwrap_or(defaults[0]), high: high.unwrap_or(defaults[1]) }
            }
            op => {
                matches(node.input_slots().len() == 2)?;
                let bounded = |source, bound: Value| Ok((source, bound.scalar()?, ensure_same_shape(node, source)?));
                let (source, bound, ()) = in_either_order(node, bounded)?;
                if op == Op::Max { Self { source, low: bound, high } } else { Self { source, low, high: bound } }
            }
        };
        ensure(clamp.low <= clamp.high, "its bounds are reversed, or NaN")?;
        Ok(clamp)
    }
}

/// Min and Max may settle a tie between 0.0 and -0.0 otherwise than Clip and Relu do.
fn decides_sign_of_zero(node: Node) -> bool {
    let has_zero = |bound: &Tensor| bound.numbers().is_ok_and(|bounds| bounds.contains(&Number::Float(0.0)));
    let is_zero = |bound: Value| bound.scalar() == Ok(Number::Float(0.0)) || bounds(bound).is_ok_and(has_zero);
    let is_negative_zero = |bound| matches!(bound, Number::Float(bound) if bound == 0.0 && bound.is_sign_negative());
    (matches!(node.op(), Op::Max | Op::Min) && node.inputs().any(is_zero))
        || Clamp::of(node).is_ok_and(|clamp| is_negative_zero(clamp.low) || is_negative_zero(clamp.high))
}

pub fn merge_clamps(node: Node) -> Rewrite {
    let patch = merge_clamps_at_zero(node)?;
    let mut both = node.inputs().filter_map(|operand| operand.producer().ok()).chain([node]);
    matches(!both.any(decides_sign_of_zero)).map(|()| patch)
}

pub fn merge_clamps_at_zero(node: Node) -> Rewrite {
    merge_bounds(node).or_else(|first| merge_ranges(node).map_err(|second| first.or(second.0)))
}

/// A constant operand of Min or Max that is small enough to be read.
fn bounds(operand: Value<'_>) -> Known<&Tensor> {
    const MAX_BOUNDS: u64 = 1 << 16;
    operand.constant().ok().filter(|tensor| (1..=MAX_BOUNDS).contains(&tensor.count())).ok_or(Reason::NO_MATCH)
}

/// `Min(Min(x, a), b)` is `Min(x, Min(a, b))` for constants of any shape, and so is Max.
fn merge_bounds(outer: Node) -> Rewrite {
    let op = outer.op();
    let operands = |node: Node<'_>| {
        matches(matches!(op, Op::Max | Op::Min) && node.input_slots().len() == 2)?;
        in_either_order(outer.graph.node(node.id), |source, bound| Ok((source, bound, bounds(bound)?.count())))
    };
    let (between, second, second_count) = operands(outer)?;
    let (source, first, first_count) = operands(between.only_from(op)?)?;
    let (long, short) = if first_count >= second_count { (first, second) } else { (second, first) };
    let (long, short) = (long.replaceable()?, short.editable()?);
    // Then the shorter simply repeats.
    let repeated = &short.dims()[short.dims().iter().take_while(|&&dim| dim == 1).count()..];
    ensure(long.dims().ends_with(repeated), "the two bounds run along different axes")?;
    let tighter = |(a, b): (Number, &Number)| {
        let order = a.partial_cmp(b).ok_or(Reason("a bound is NaN"))?;
        Ok(if order.is_le() == (op == Op::Min) { a } else { *b })
    };
    let merged: Vec<Number> =
        long.numbers()?.into_iter().zip(short.numbers()?.iter().cycle()).map(tighter).collect::<Known<_>>()?;
    let dims = [&vec![1; short.dims().len().saturating_sub(long.dims().len())], long.dims()].concat();
    Ok(outer.draft().inputs([source]).input(1, Tensor::from_numbers(long.dtype(), &dims, merged)).into())
}

fn merge_ranges(node: Node) -> Rewrite {
    let outer = Clamp::of(node)?;
    let inner = Clamp::of(outer.source.producer()?)?;
    ensure(
        inner.low < outer.high && outer.low < inner.high,
        "its range and that of the clamp before it do not overlap",
    )?;
    if outer.low <= inner.low && inner.high <= outer.high {
        return Ok(Patch::forward(outer.source));
    }
    outer.source.ensure_private()?;
    let low = if outer.low > inner.low { outer.low } else { inner.low };
    let high = if outer.high < inner.high { outer.high } else { inner.high };
    let (dtype, clip) = (node.output().dtype()?, node.make(Op::Clip, [inner.source]));
    ensure(
        matches!(dtype, DType::F16 | DType::F32) || node.opset() >= 12,
        "runtimes have no Clip for its type at this opset",
    )?;
    if node.opset() < 11 {
        return Ok(clip.attribute("min", low.to_f64() as f32).attribute("max", high.to_f64() as f32).into());
    }
    let scalar = |bound| Tensor::from_numbers(dtype, &[], [bound]);
    Ok(clip.input(1, scalar(low)).input(2, scalar(high)).into())
}
