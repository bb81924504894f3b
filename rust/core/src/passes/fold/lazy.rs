//! Large results of operators that cut, pad and join along one axis after another. They are made as they are read.

use std::ops::Range;

use super::lazy_slice::{LazySlice, Part};
use crate::ir::{Known, Node, Op, Reason, Tensor, ensure, matches};
use crate::weights::Data;

/// Smaller results are computed at once.
const MIN_BYTES: u64 = 4 << 20;
/// A recipe with more parts would take more memory than it spares.
const MAX_PARTS: usize = 1 << 18;

/// Positions along an axis of one of the sources.
type Pick = (usize, Range<i64>);

/// `operands` are the node's inputs that are not omitted.
pub fn evaluate(node: Node, operands: &[Tensor]) -> Known<Vec<Tensor>> {
    matches(node.outputs().filter_map(super::size::of_value).sum::<u64>() >= MIN_BYTES)?;
    matches(node.op() == Op::Concat || operands.first().is_some_and(|first| first.count() > 0))?;
    let (dims, first) = (node.output().fixed_shape()?, &operands[0]);
    let size = |axis: usize| first.dims()[axis];
    let result = match node.op() {
        Op::Concat => {
            let axis = node.axis_or(0)?;
            slice_lazily(node, operands, axis, operands.iter().map(|part| 0..part.dims()[axis]).enumerate())?
        }
        Op::Gather => {
            let axis = node.axis_or(0)?;
            matches(operands[1].count() <= MAX_PARTS as u64)?;
            let indices = operands[1].integers()?;
            ensure(indices.iter().all(|index| (-size(axis)..size(axis)).contains(index)), "an index is out of range")?;
            let picks = indices.iter().map(|index| index.rem_euclid(size(axis))).map(|index| (0, index..index + 1));
            slice_lazily(node, &operands[..1], axis, picks)?.reshaped(&dims)
        }
        Op::Split => {
            let (axis, mut start) = (node.axis_or(0)?, 0);
            matches(node.output_slots().all(|output| output.is_some()))?;
            let parts = node.outputs().map(|output| {
                let range = start..start + output.fixed_shape()?[axis];
                start = range.end;
                slice_lazily(node, &operands[..1], axis, [(0, range)].into_iter())
            });
            return parts.collect();
        }
        Op::Slice => node.slicings()?.iter().try_fold(first.clone(), |whole, slicing| {
            let (start, size, count) =
                (slicing.start.fixed().ok_or(Reason::NO_MATCH)?, size(slicing.axis), dims[slicing.axis]);
            let start = if start < 0 { start + size } else { start }.clamp(0, size - 1);
            let (picks, length) = if slicing.step == 1 { (1, count) } else { (count, 1) };
            let picks = (0..picks).map(|index| start + index * slicing.step).map(|start| (0, start..start + length));
            slice_lazily(node, &[whole], slicing.axis, picks)
        })?,
        Op::Pad if node.text_or("mode", "constant") == "constant" && node.opset() >= 11 => {
            let zero = || Known::Ok(vec![0; first.dtype().width().ok_or(Reason::NO_MATCH)?]);
            let given = node.optional_input(2).map(|_| operands[2].data());
            let fill = given.map_or_else(zero, |data| Ok(data?.read_all()?.into_owned()))?;
            node.padding()?.iter().enumerate().try_fold(first.clone(), |whole, (axis, (before, after))| {
                padded(node, whole, axis, before.fixed().zip(after.fixed()).ok_or(Reason::NO_MATCH)?, &fill)
            })?
        }
        _ => return Err(Reason::NO_MATCH),
    };
    matches(result.dims() == dims).map(|()| vec![result])
}

fn padded(node: Node, whole: Tensor, axis: usize, (before, after): (i64, i64), fill: &[u8]) -> Known<Tensor> {
    if (before, after) == (0, 0) {
        return Ok(whole);
    }
    // One position of the axis, in a source that has a single row, which therefore serves for all.
    let dims = [&vec![1; axis + 1], &whole.dims()[axis + 1..]].concat();
    let count = dims.iter().product::<i64>() as usize;
    matches(whole.dtype().width() == Some(fill.len()) && ((count * fill.len()) as u64) < MIN_BYTES)?;
    let border = Tensor::new(whole.dtype(), &dims, fill.repeat(count).into());
    let borders = |count: i64| std::iter::repeat_n((1, 0..1), count.max(0) as usize);
    let kept = (0, -before.min(0)..whole.dims()[axis] + after.min(0));
    slice_lazily(node, &[whole, border], axis, borders(before).chain([kept]).chain(borders(after)))
}

/// The first source, with `picks` in place of its own positions along `axis`.
fn slice_lazily(node: Node, sources: &[Tensor], axis: usize, picks: impl Iterator<Item = Pick>) -> Known<Tensor> {
    let (dtype, mut dims) = (sources[0].dtype(), sources[0].dims().to_vec());
    let width = dtype.width().ok_or(Reason::NO_MATCH)?;
    let (unit, mut parts) = (dims[axis + 1..].iter().product::<i64>() as u64 * width as u64, Vec::new());
    dims[axis] = 0;
    for (source, Range { start, end }) in picks {
        matches(parts.len() < MAX_PARTS && 0 <= start && start <= end && end <= sources[source].dims()[axis])?;
        parts.push(Part { source, bytes: start as u64 * unit..end as u64 * unit });
        dims[axis] += end - start;
    }
    let source = |source: &Tensor| -> Known<(Data, u64)> {
        ensure(source.dtype() == dtype, "its inputs differ in type")?;
        Ok((source.data()?.clone(), source.dims()[axis] as u64 * unit))
    };
    let (sources, rows) = (sources.iter().map(source).collect::<Known<_>>()?, dims[..axis].iter().product::<i64>());
    Ok(Tensor::new(dtype, &dims, LazySlice::over(sources, parts, rows as u64, width, &node.graph.scratch)?))
}
