//! Gathers that stand for several nodes, and Gathers that move nothing.

use super::MAX_PARTS;
use super::progression::Progression;
use super::selection::Selection;
use crate::dim::Dim;
use crate::ir::{Class, DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Draft, Patch, Rewrite};
use crate::rules::views::view_between;

/// A Gather copies one block for each index and each position ahead of its axis, where a Slice or a Split copies
/// whole runs. In onnxruntime that costs little more for blocks of this many bytes,
const LONG_BLOCK_BYTES: i64 = 512;
/// and this many short ones take about as long as starting a node does.
const BLOCKS_PER_NODE: i64 = 64;
/// Indices take about as much of the file as the nodes and bounds that they replace, or this little.
const INDICES_PER_NODE: usize = 8;
const SPARE_INDICES: usize = 128;

pub fn gather_in_order(gather: Node) -> Rewrite {
    let (source, indices) = (gather.input(0), gather.input(1));
    // Converters follow a size by its Shape and Gather.
    matches(source.contents().is_err())?;
    let (from, to) = (source.shape()?, gather.output().shape()?);
    let size = &from[gather.axis_or(0)?];
    matches(Dim::product(indices.shape()?) == *size)?;
    let is_in_order = *size == 1
        || match indices.constant() {
            Ok(indices) => indices.integers()?.into_iter().eq(0..indices.count() as i64),
            Err(_) => Progression::of(indices).is_ok_and(|it| it.start == 0 && it.length(indices) == Ok(size.clone())),
        };
    ensure(is_in_order, "it may change the order")?;
    Ok(view_between(gather, source, from, to)?.into())
}

pub fn select_by_gather(view: Node) -> Rewrite {
    let cut = view.input(0).producer()?;
    matches(matches!(cut.op(), Op::Gather | Op::Slice | Op::Split) && cut.output_slots().len() <= MAX_PARTS)?;
    let mut views = Vec::new();
    for part in cut.outputs().filter(|part| part.is_used()) {
        part.ensure_private()?;
        let reader = part.readers().next().filter(|reader| reader.is_open() && reader.op().class() == Class::View);
        let reader = reader.filter(|reader| reader.input(0) == part).ok_or(Reason("another part keeps its axis"))?;
        matches(!view.precedes(reader))?;
        views.push(reader);
    }
    let select = |reader: &Node| {
        let part = Selection::of(reader.input(0))?;
        matches(reader.output().shape()? == part.shape_with(&[])?)?;
        // A Slice beyond the end is empty, but a Squeeze of that fails, and so proves the index to be in range.
        let index = match part.length == 1 {
            true => part.first_index()?,
            false => squeezed_index(cut, *reader, &part)?,
        };
        if cut.op() != Op::Gather {
            ensure_gather_is_quick(&part, 1, 1)?;
        }
        gather(view, &part, &[], &[index])
    };
    let gathers: Vec<Draft> = views.iter().map(select).collect::<Known<_>>()?;
    Ok(Patch::replacing(view, views.iter().map(|reader| reader.output()).zip(gathers.into_iter().map(Into::into))))
}

/// The index of `x[i : i + 1]` on a dynamic axis, given that the Squeeze after it has found one element there.
fn squeezed_index(slice: Node, squeeze: Node, part: &Selection) -> Known<i64> {
    matches(slice.op() == Op::Slice && squeeze.op() == Op::Squeeze && squeeze.squeezed_axes()? == [part.axis])?;
    let slicing = slice.slicings()?.into_iter().find(|slicing| slicing.axis == part.axis && slicing.step == 1);
    match slicing.and_then(|slicing| slicing.start.fixed().zip(slicing.end.fixed())) {
        Some((-1, crate::dim::MAX_SIZE..)) => Ok(-1),
        Some((start, end)) if start != -1 && start.checked_add(1) == Some(end) => Ok(start),
        _ => Err(Reason("its index is not the same at every size")),
    }
}

pub fn windows_to_gather(concat: Node) -> Rewrite {
    let (count, axis, shape) = (concat.input_slots().len(), concat.axis_or(0)?, concat.output().shape()?);
    matches(count > 1)?;
    let (first, _) = window(concat.input(0))?;
    matches(first.source.contents().is_err())?;
    let (mut rows, mut absorbed) = (Vec::new(), 0);
    let own_rank = (shape.len() + 1).checked_sub(first.source.rank()?).ok_or(Reason::NO_MATCH)?;
    let own_axes = first.axis..first.axis + own_rank;
    matches(own_axes.contains(&axis))?;
    for operand in concat.inputs() {
        let (part, nodes) = window(operand)?;
        matches(part.source == first.source && part.axis == first.axis)?;
        let dims = operand.shape()?.get(own_axes.clone()).ok_or(Reason::NO_MATCH)?;
        matches(operand.shape()? == part.shape_with(dims)? && Dim::product(dims) == part.length)?;
        let length = part.length.fixed().ok_or(Reason("a window may reach beyond the end"))?;
        rows.push((part.first_index()?, part.step, length));
        absorbed += nodes;
    }
    // Two parts in another order are a roll, which converters recognise.
    matches(absorbed > 2)?;
    let dims = crate::ir::fixed_dims(&shape[own_axes]).ok_or(Reason::NO_MATCH)?;
    let total = rows.iter().fold(0, |total: i64, row| total.saturating_add(row.2));
    ensure(total as usize <= SPARE_INDICES.max(absorbed * INDICES_PER_NODE), "the indices would grow the file")?;

    // Each window gives an equal share of its positions to each row of the axes ahead of the Concat's.
    let outer: i64 = dims[..axis - first.axis].iter().product();
    let share = |row: i64| {
        let positions = move |length: i64| length / outer * row..length / outer * (row + 1);
        rows.iter().flat_map(move |&(start, step, length)| positions(length).map(move |at| start + at * step))
    };
    let indices: Vec<i64> = (0..outer).flat_map(share).collect();
    if !(*first.size()? == total && indices.iter().copied().eq(0..total)) {
        ensure_gather_is_quick(&first, total, absorbed as i64)?;
    }
    Ok(gather(concat, &first, &dims, &indices)?.into())
}

/// The selection that `operand` holds, perhaps under another shape, and how many nodes exist only to make it.
fn window(operand: Value<'_>) -> Known<(Selection<'_>, usize)> {
    let view = operand.producer().ok().filter(|node| node.op().class() == Class::View);
    let cut = view.map_or(operand, |view| view.input(0));
    let part = Selection::of(cut)?;
    operand.ensure_private().and_then(|()| cut.ensure_private())?;
    let is_split = cut.produced_by(Op::Split).is_ok();
    Ok((part, usize::from(view.is_some()) + usize::from(!is_split)))
}

fn gather(anchor: Node, part: &Selection, dims: &[i64], indices: &[i64]) -> Known<Draft> {
    ensure_gather_takes(part.source)?;
    ensure(anchor.opset() >= 11 || indices.iter().all(|&index| index >= 0), "a negative index needs opset 11")?;
    let gather = anchor.make(Op::Gather, [part.source]).attribute("axis", part.axis as i64);
    Ok(gather.input(1, Tensor::from_integers(DType::I64, dims, indices)))
}

pub fn ensure_gather_takes(source: Value) -> Known<()> {
    ensure(source.dtype()? != DType::STRING, "onnxruntime's Gather copies only one string of each row")
}

/// That a Gather of so many `indices` along the axis of `part` loses no more time than `saved` nodes take.
fn ensure_gather_is_quick(part: &Selection, indices: i64, saved: i64) -> Known<()> {
    let (shape, width) = (part.source.shape()?, part.source.dtype()?.width().unwrap_or(1) as i64);
    let least = |dim: &Dim| dim.fixed().unwrap_or(1);
    let block_bytes = shape[part.axis + 1..].iter().map(least).fold(width, i64::saturating_mul);
    // The rest of a model's work grows with the batch too, so the cost is that of one sample.
    let origins = &part.source.graph.origins;
    let is_batch = |dim: &Dim| dim.symbol().and_then(|symbol| origins.get(&symbol)).is_some_and(|it| it.axis == 0);
    let mut ahead = shape[..part.axis].iter().filter(|dim| !is_batch(dim));
    let blocks = ahead.try_fold(indices, |blocks, dim| blocks.checked_mul(dim.fixed()?));
    let are_few = blocks.is_some_and(|blocks| blocks <= saved * BLOCKS_PER_NODE);
    ensure(block_bytes >= LONG_BLOCK_BYTES || are_few, "a Gather of many short blocks would be slower")
}
