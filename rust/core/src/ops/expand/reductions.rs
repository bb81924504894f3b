//! Reductions, global pools, and Softmax and its like.

use super::{Expansion, ensure_floats, fixed_size};
use crate::dim::Dim;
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

/// For each position on `axis`, 1 at the last and one more at each before it; or the other way round.
fn ranks<'s>(builder: &'s Builder, node: Node, axis: usize, is_rising: bool) -> Known<(Term<'s>, i64)> {
    let size = fixed_size(node.input(0), axis)?;
    ensure(size <= MAX_POSITIONS, "its axis is too long")?;
    let dims = [vec![size], vec![1; node.input(0).rank()? - 1 - axis]].concat();
    let ranks = (0..size).map(|index| if is_rising { index + 1 } else { size - index } as f64);
    Ok((builder.term(Tensor::from_floats(DType::F32, &dims, ranks), DType::F32), size))
}

/// The ranks of the positions at which `x` is at its extreme, and 0 elsewhere.
fn marked<'s>(x: Term<'s>, extreme: Op, axis: usize, ranks: Term<'s>) -> Term<'s> {
    x.compare(Op::Equal, x.along(extreme, &[axis as i64])).cast(DType::F32) * ranks
}

fn position(node: Node) -> Rewrite {
    ensure_floats(node)?;
    let (builder, axis, takes_last) = (Builder::new(node), node.axis_or(0)?, node.flag("select_last_index"));
    let (ranks, size) = ranks(&builder, node, axis, takes_last)?;
    let extreme = if node.op() == Op::ArgMax { Op::ReduceMax } else { Op::ReduceMin };
    // Among NaN nothing is marked, and the index has to be in range all the same.
    let best = marked(builder.input(0)?, extreme, axis, ranks)
        .along(Op::ReduceMax, &[axis as i64])
        .with(Op::Max, ranks.number(1.0));
    let index = if takes_last { best - 1.0 } else { best.number(size as f64) - best };
    finished(node, index.cast(DType::I64), &[axis as i64])
}

fn softmax(node: Node) -> Rewrite {
    let (builder, rank) = (Builder::new(node), node.input(0).rank()?);
    let axis = node.axis_or(if node.opset() < 13 { 1 } else { -1 })?;
    if node.opset() < 13 && axis + 1 < rank {
        return softmax_as_rows(node);
    }
    let (x, axes) = (builder.input(0)?, [axis as i64]);
    if node.op() == Op::Hardmax {
        let (ranks, _) = ranks(&builder, node, axis, false)?;
        return Ok(marked(x, Op::ReduceMax, axis, ranks)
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

/// For a node of an opset before 13, which works on all axes from `axis` on as if they were one.
pub fn softmax_as_rows(node: Node) -> Rewrite {
    let x = node.input(0);
    let matrix = node.make(Op::Flatten, [x]).attribute("axis", node.int("axis").unwrap_or(1));
    let rows = node.make(node.op(), [matrix]).attribute("axis", -1);
    let restored = node.make(Op::Reshape, [rows, node.make(Op::Shape, [x])]);
    if node.opset() >= 14 {
        return Ok(restored.attribute("allowzero", 1).into());
    }
    // A 0 copies a dim of the matrix, which is right only for the first.
    let is_safe = |shape: &[Dim]| shape.iter().skip(usize::from(node.axis_or(1) != Ok(0))).all(Dim::is_nonzero);
    if x.shape().is_ok_and(is_safe) { Ok(restored.into()) } else { Err(super::EMPTY_AXIS) }
}
