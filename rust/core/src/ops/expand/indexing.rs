//! Operators that select elements.

use super::views::target;
use super::{Expansion, NOT_FIXED, fixed_size};
use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, ensure, normalize_axis};
use crate::rewrite::{Builder, Rewrite, Term};

/// No Concat of more parts is written.
const MAX_PARTS: usize = 256;
const TOO_MANY_PARTS: &str = "it would take more than 256 parts";

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::Expand | Op::Tile => repeat,
        Op::Gather => gather,
        Op::GatherND => gather_rows,
        Op::OneHot => one_hot,
        Op::Pad => pad,
        Op::Slice => slice,
        Op::Split => split,
        Op::Trilu => triangle,
        _ => return None,
    })
}

fn repeat(node: Node) -> Rewrite {
    let (builder, from, to) = (Builder::new(node), node.input(0).shape()?, node.output().shape()?);
    let added = to.len() - from.len();
    let mut result = builder.input(0)?.unsqueeze(0..added);
    for (axis, size) in to.iter().enumerate() {
        let own = axis.checked_sub(added).map_or(&Dim::ONE, |own| &from[own]);
        let copies = if own == size { 1 } else { size.floor_div(own).fixed().filter(|&it| it > 0).ok_or(NOT_FIXED)? };
        result = repeated(&builder, result, copies as usize, axis as i64);
    }
    Ok(result.into())
}

fn repeated<'s>(builder: &'s Builder, x: Term<'s>, copies: usize, axis: i64) -> Term<'s> {
    if copies <= MAX_PARTS {
        return builder.concat(&vec![x; copies], axis);
    }
    let half = repeated(builder, x, copies / 2, axis);
    builder.concat(&[half, half, x][..2 + copies % 2], axis)
}

/// Slices of the runs of consecutive `positions`, joined.
fn picked<'s>(builder: &'s Builder, x: Term<'s>, axis: usize, positions: &[i64]) -> Known<Term<'s>> {
    let runs = positions.chunk_by(|a, b| a + 1 == *b && *b != 0).take(MAX_PARTS + 1);
    let end = |run: &[i64]| Some(run[0] + run.len() as i64).filter(|&end| end != 0).unwrap_or(i64::MAX);
    let parts: Vec<Term> = runs.map(|run| x.slice(axis as i64, run[0], end(run), 1)).collect();
    ensure((1..=MAX_PARTS).contains(&parts.len()), TOO_MANY_PARTS).map(|()| builder.concat(&parts, axis as i64))
}

fn gather(node: Node) -> Rewrite {
    let (builder, axis) = (Builder::new(node), node.axis_or(0)?);
    let indices = node.input(1).constant().map_err(|_| Reason("its indices are computed"))?;
    // On a dynamic axis, a Slice too counts from the end.
    let size = fixed_size(node.input(0), axis).unwrap_or(0);
    let position = |index: i64| if index < 0 { index + size } else { index };
    let positions: Vec<i64> = indices.integers()?.into_iter().map(position).collect();
    let joined = picked(&builder, builder.input(0)?, axis, &positions)?;
    Ok(match indices.dims().len() {
        0 => joined.along(Op::Squeeze, &[axis as i64]),
        1 => joined,
        _ => joined.reshape(&target(node.output().shape()?)?),
    }
    .into())
}

/// One Gather from the indexed axes, merged.
fn gather_rows(node: Node) -> Rewrite {
    ensure(!node.flag("batch_dims"), "it has batch axes")?;
    let (builder, shape, last) = (Builder::new(node), node.input(0).shape()?, node.input(1).rank()?.saturating_sub(1));
    let (depth, tuples) = (fixed_size(node.input(1), last)? as usize, builder.input(1)?);
    let mut row = None;
    for axis in 0..depth {
        let (index, size) = (tuples.at(last as i64, axis as i64), fixed_size(node.input(0), axis)? as f64);
        let index = index + index.compare(Op::Less, index.number(0.0)).cast(index.dtype) * size;
        row = Some(row.map_or(index, |row| row * size + index));
    }
    let rows = builder.input(0)?.reshape(&target(&[&[Dim::product(&shape[..depth])], &shape[depth..]].concat())?);
    Ok(rows.gather(row.ok_or(NOT_FIXED)?, 0).into())
}

fn one_hot(node: Node) -> Rewrite {
    let (builder, rank) = (Builder::new(node), node.output().rank()?);
    let axis = normalize_axis(node.int("axis").unwrap_or(-1), rank)?;
    let depth = fixed_size(node.output(), axis)?;
    ensure(depth <= 1 << 20, "its depth is too large")?;
    let (indices, values) = (builder.input(0)?.cast(DType::I64).unsqueeze([axis]), builder.input(2)?);
    ensure_numeric(values.dtype)?;
    // A negative index counts from the end.
    let hits = |first: i64| {
        let dims = [vec![depth], vec![1; rank - 1 - axis]].concat();
        let positions = Tensor::from_integers(DType::I64, &dims, &(first..first + depth).collect::<Vec<_>>());
        indices.compare(Op::Equal, builder.term(positions, DType::I64))
    };
    Ok(hits(0).select(values.at(0, 1), hits(-depth).select(values.at(0, 1), values.at(0, 0))).into())
}

fn pad(node: Node) -> Rewrite {
    let (builder, mode) = (Builder::new(node), node.text_or("mode", "constant"));
    let (mut result, mut dims) = (builder.input(0)?, node.input(0).shape()?.to_vec());
    for (axis, (before, after)) in
        node.padding()?.into_iter().enumerate().filter(|(_, it)| *it != (Dim::ZERO, Dim::ZERO))
    {
        let ((before, after), size) =
            (before.fixed().zip(after.fixed()).ok_or(NOT_FIXED)?, fixed_size(node.input(0), axis)?);
        ensure(before.max(after) <= 1 << 16, "it adds too much")?;
        let (first, length) = ((-before).max(0), size + before.min(0) + after.min(0));
        ensure(length > 0, "it crops everything")?;
        let source = |index: i64| match &**mode {
            b"wrap" => index.rem_euclid(length),
            b"reflect" if length > 1 => length - 1 - (index.rem_euclid(2 * length - 2) - (length - 1)).abs(),
            _ => index.clamp(0, length - 1),
        };
        let side = |range: std::ops::Range<i64>| {
            if mode != "constant" {
                return picked(&builder, result, axis, &range.map(|index| first + source(index)).collect::<Vec<_>>());
            }
            let mut sizes = dims.clone();
            sizes[axis] = (range.end - range.start).into();
            let sizes = builder.list(&crate::ir::fixed_dims(&sizes).ok_or(NOT_FIXED)?);
            Ok(builder.optional_input(2)?.unwrap_or(result.number(0.0)).with(Op::Expand, sizes))
        };
        let mut parts = vec![result.slice(axis as i64, first, first + length, 1)];
        parts.splice(..0, (before > 0).then(|| side(-before..0)).transpose()?);
        parts.extend((after > 0).then(|| side(length..length + after)).transpose()?);
        (result, dims[axis]) = (builder.concat(&parts, axis as i64), (size + before + after).into());
    }
    Ok(result.into())
}

/// In Slices that take every element of a range.
fn slice(node: Node) -> Rewrite {
    let (builder, cuts) = (Builder::new(node), node.slicings()?);
    ensure(cuts.iter().any(|cut| cut.step != 1), "no other operator cuts a range")?;
    let (mut result, mut dims) = (builder.input(0)?, node.input(0).shape()?.to_vec());
    for cut in cuts {
        let (axis, step) = (cut.axis, cut.step);
        let (size, length) = (fixed_size(node.input(0), axis)?, fixed_size(node.output(), axis)?);
        let start = cut.start.fixed().ok_or(NOT_FIXED)?;
        let start = if start < 0 { start.saturating_add(size) } else { start }.clamp(0, size - 1);
        result = if step > 1 && length > 2 {
            // Each position is one column of a matrix. The last row may be incomplete, and is then taken apart.
            let rows = length - i64::from(length * step > size);
            let first = start.min(size - rows * step);
            let matrix = [&dims[..axis], &[rows.into(), step.into()], &dims[axis + 1..]].concat();
            let (axis, last) = (axis as i64, start + (length - 1) * step);
            let table = result.slice(axis, first, first + rows * step, 1).reshape(&target(&matrix)?);
            let column = table.slice(axis + 1, start - first, start - first + 1, 1).along(Op::Squeeze, &[axis + 1]);
            builder.concat(&[column, result.slice(axis, last, last + 1, 1)][..(1 + length - rows) as usize], axis)
        } else {
            picked(&builder, result, axis, &(0..length).map(|index| start + index * step).collect::<Vec<_>>())?
        };
        dims[axis] = length.into();
    }
    Ok(result.into())
}

fn split(node: Node) -> Rewrite {
    let (builder, axis, mut end) = (Builder::new(node), node.axis_or(0)?, 0);
    let part = |output| {
        let start = end;
        end += fixed_size(output, axis)?;
        Ok(builder.input(0)?.slice(axis as i64, start, end, 1))
    };
    Ok(builder.outputs(&node.outputs().map(part).collect::<Known<Vec<_>>>()?))
}

fn triangle(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    ensure_numeric(x.dtype)?;
    let diagonals = x.size(-1).range() - x.size(-2).range().along(Op::Unsqueeze, &[1]);
    let border = builder.optional_input(1)?.unwrap_or(diagonals.number(0.0));
    let is_outside = diagonals.compare(if node.int("upper") == Some(0) { Op::Greater } else { Op::Less }, border);
    // onnxruntime has no Where for booleans.
    Ok(if x.dtype == DType::BOOL {
        x.with(Op::And, is_outside.map(Op::Not))
    } else {
        is_outside.select(x.number(0.0), x)
    }
    .into())
}

fn ensure_numeric(dtype: DType) -> Known<()> {
    ensure(dtype.is_float() || dtype.integer_range().is_some(), "it cannot be written out for its type")
}
