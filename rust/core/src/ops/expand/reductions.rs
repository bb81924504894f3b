//! Reductions, global pools, and Softmax and its like.

use super::{Expansion, ensure_floats, fixed_size};
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, ensure};
use crate::rewrite::{Builder, Rewrite, Term};

/// The positions of an axis are stored as floats.
const MAX_POSITIONS: i64 = 1 << 20;

pub fn of(op: Op) -> Option<Expansion> {
    use Op::*;
    Some(match op {
        ArgMax | ArgMin => position,
        GlobalAveragePool | GlobalLpPool | GlobalMaxPool => global_pool,
        Hardmax | LogSoftmax | Softmax => softmax,
        ReduceL1 | ReduceL2 | ReduceLogSum | ReduceLogSumExp | ReduceMax | ReduceMean | ReduceMin | ReduceSum
        | ReduceSumSquare => reduction,
        _ => return None,
    })
}

/// The patch for a result that has kept the reduced `axes`.
fn finished(node: Node, kept: Term, axes: &[i64]) -> Rewrite {
    Ok(if node.keeps_dims() { kept } else { kept.along(Op::Squeeze, axes) }.into())
}

fn reduction(node: Node) -> Rewrite {
    ensure_floats(node)?;
    let (builder, reduced) = (Builder::new(node), node.reduced_axes()?);
    ensure(!reduced.is_empty(), "it reduces over no axis")?;
    let (x, mut axes) = (builder.input(0)?, reduced.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
    axes.sort_unstable();
    let count = || reduced.iter().map(|&axis| Ok(fixed_size(node.input(0), axis)? as f64)).product::<Known<f64>>();
    // Sums of halves overflow.
    let x = x.cast(if x.dtype.is_half() { DType::F32 } else { x.dtype });
    let sum = |x| Term::along(x, Op::ReduceSum, &axes);
    let kept = match node.op() {
        Op::ReduceL1 => sum(x.map(Op::Abs)),
        Op::ReduceL2 => sum(x * x).map(Op::Sqrt),
        Op::ReduceLogSum => sum(x).map(Op::Log),
        Op::ReduceLogSumExp => {
            let largest = x.number(x.dtype.float().map_or(0.0, |float| float.largest()));
            let peak = x.along(Op::ReduceMax, &axes).apply(Op::Clip, &[largest * -1.0, largest], |clip| clip);
            sum((x - peak).map(Op::Exp)).map(Op::Log) + peak
        }
        Op::ReduceMax => (x * -1.0).along(Op::ReduceMin, &axes) * -1.0,
        Op::ReduceMin => (x * -1.0).along(Op::ReduceMax, &axes) * -1.0,
        Op::ReduceMean => sum(x) / count()?,
        Op::ReduceSum => x.along(Op::ReduceMean, &axes) * count()?,
        _ => sum(x * x),
    };
    finished(node, kept.cast(node.output().dtype()?), &axes)
}

fn global_pool(node: Node) -> Rewrite {
    let (builder, axes) = (Builder::new(node), (2..node.input(0).rank()? as i64).collect::<Vec<_>>());
    ensure(!axes.is_empty(), "its input has no image")?;
    let op = match (node.op(), node.int("p").unwrap_or(2)) {
        (Op::GlobalAveragePool, _) => Op::ReduceMean,
        (Op::GlobalMaxPool, _) => Op::ReduceMax,
        (_, 1) => Op::ReduceL1,
        (_, 2) => Op::ReduceL2,
        _ => return Err(Reason("it is written out only for the powers 1 and 2")),
    };
    Ok(builder.input(0)?.along(op, &axes).into())
}

/// For each position on the neighbouring `axes`, 1 at the last and one more at each before it; or the other way round.
fn ranks<'s>(builder: &'s Builder, node: Node, axes: &[i64], is_rising: bool) -> Known<(Term<'s>, i64)> {
    let dim = |axis: usize| if axes.contains(&(axis as i64)) { fixed_size(node.input(0), axis) } else { Ok(1) };
    let dims: Vec<i64> = (axes[0] as usize..node.input(0).rank()?).map(dim).collect::<Known<_>>()?;
    let size = dims.iter().fold(1, |size: i64, &dim| size.saturating_mul(dim));
    ensure(size <= MAX_POSITIONS, "its axis is too long")?;
    let ranks = (0..size).map(|index| if is_rising { index + 1 } else { size - index } as f64);
    Ok((builder.term(Tensor::from_floats(DType::F32, &dims, ranks), DType::F32), size))
}

/// The ranks of the positions at which `x` is at its extreme, and 0 elsewhere.
fn marked<'s>(x: Term<'s>, extreme: Op, axes: &[i64], ranks: Term<'s>) -> Term<'s> {
    x.compare(Op::Equal, x.along(extreme, axes)).cast(DType::F32) * ranks
}

fn position(node: Node) -> Rewrite {
    ensure_floats(node).or_else(|why| ensure(matches!(node.input(0).dtype()?, DType::I32 | DType::I64), why.0))?;
    let (builder, axes, takes_last) = (Builder::new(node), [node.axis_or(0)? as i64], node.flag("select_last_index"));
    let (ranks, size) = ranks(&builder, node, &axes, takes_last)?;
    let extreme = if node.op() == Op::ArgMax { Op::ReduceMax } else { Op::ReduceMin };
    // Among NaN nothing is marked, and the index has to be in range all the same.
    let best =
        marked(builder.input(0)?, extreme, &axes, ranks).along(Op::ReduceMax, &axes).with(Op::Max, ranks.number(1.0));
    let index = if takes_last { best - 1.0 } else { best.number(size as f64) - best };
    finished(node, index.cast(DType::I64), &axes)
}

fn softmax(node: Node) -> Rewrite {
    let (builder, rank) = (Builder::new(node), node.input(0).rank()?);
    let axis = node.axis_or(if node.opset() < 13 { 1 } else { -1 })?;
    let end = if node.opset() < 13 { rank } else { axis + 1 };
    let (x, axes) = (builder.input(0)?, (axis as i64..end as i64).collect::<Vec<_>>());
    if node.op() == Op::Hardmax {
        let (ranks, _) = ranks(&builder, node, &axes, false)?;
        return Ok(marked(x, Op::ReduceMax, &axes, ranks)
            .along(Op::ReduceMax, &axes)
            .compare(Op::Equal, ranks)
            .cast(x.dtype)
            .into());
    }
    let shifted = x - x.along(Op::ReduceMax, &axes);
    let powers = shifted.map(Op::Exp);
    let sum = powers.along(Op::ReduceSum, &axes);
    Ok(if node.op() == Op::Softmax { powers / sum } else { shifted - sum.map(Op::Log) }.into())
}
