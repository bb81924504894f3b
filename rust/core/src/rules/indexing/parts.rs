//! Parts of an axis: taken all at once, or from where they were before they were joined.

use super::MAX_PARTS;
use super::selection::{Selection, tiling};
use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Op, Param, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Expr, Patch, Rewrite};
use crate::targets::protected::ensure_not_sized_by_data;

/// The search through a Concat stops behind about eight operands of different dynamic lengths.
const MAX_JOINT_COMPLEXITY: usize = 16;

/// Runtimes also copy the parts of a Split sooner than those of the Slices.
pub fn slices_to_split(last: Node) -> Rewrite {
    let source = last.input(0);
    // Constants are folded, and lists of sizes are shared entry by entry.
    matches((2..=MAX_PARTS).contains(&source.use_count()) && source.constant().is_err() && source.contents().is_err())?;
    let is_sibling = |node: &Node| node.op() == Op::Slice && node.scope() == last.scope() && node.precedes(last);
    let mut siblings: Vec<Node> = source.readers().filter(|node| is_sibling(node) && node.input(0) == source).collect();
    matches(!siblings.is_empty())?;
    // The use list has no order, and the result must not depend on it.
    siblings.sort_by(|a, b| b.precedes(*a).cmp(&a.precedes(*b)));

    let (axis, _, _) = tile(last)?;
    let size = &source.shape()?[axis];
    ensure(size.fixed().is_some(), "the size of the axis is not fixed")?;
    ensure_not_sized_by_data(source)?;
    let on_axis = |slice: Node| tile(slice).ok().filter(|tile| tile.0 == axis).map(|tile| (slice.id, tile.1, tile.2));
    let tiles = [last].into_iter().chain(siblings).filter_map(on_axis).collect();
    let tiles = tiling(tiles, size, |(_, start, length)| (start, length));
    let tiles = tiles.filter(|tiles| tiles.iter().any(|tile| tile.0 == last.id));
    let tiles = tiles.ok_or(Reason("the Slices leave a gap or overlap"))?;

    let lengths = tiles.iter().filter_map(|(_, _, length)| length.fixed()).collect();
    let split = last.make(Op::Split, [source]).attribute("axis", axis as i64).param(Param::Split, lengths);
    let parts = tiles.iter().map(|&(slice, ..)| last.graph.node(slice).output()).zip(split.outputs(tiles.len()));
    Ok(Patch::replacing(last, parts))
}

/// The axis, start and length of a Slice that could be a part of a Split.
fn tile(slice: Node) -> Known<(usize, Dim, Dim)> {
    let part = Selection::of(slice.output())?;
    ensure(part.step == 1, "it skips elements")?;
    matches(part.length != 0)?;
    ensure(part.size()?.fixed().is_none() || part.length.fixed().is_some(), "its bounds are computed")?;
    let is_cut_again = |reader: Node| reader.op() == Op::Slice && slice.output().use_count() == 1;
    ensure(!slice.output().readers().take(1).any(is_cut_again), "it may merge with the Slice after it")?;
    Ok((part.axis, part.start, part.length))
}

pub fn part_of_concat(node: Node) -> Rewrite {
    let concat = node.input(0).produced_by(Op::Concat)?;
    matches(concat.input_slots().len().max(node.output_slots().len()) <= MAX_PARTS)?;
    // Lists of sizes are shared entry by entry.
    matches(concat.output().contents().is_err())?;
    if node.op() == Op::Split {
        let whole = |part: Known<Selection>| match covering(concat, &part?)? {
            (operands, None) if operands.len() == 1 => Ok(Expr::from(operands[0])),
            _ => Err(Reason("it does not cut where the operands meet")),
        };
        return Ok(Patch::forward_each(Selection::of_split(node).map(whole).collect::<Known<Vec<_>>>()?));
    }
    let part = Selection::of(node.output())?;
    let (operands, offset) = covering(concat, &part)?;
    let keeps_axis = node.output().rank() == part.source.rank();
    Ok(match (&operands[..], offset) {
        (&[operand], None) if keeps_axis => Patch::forward(operand),
        (&[operand], None) => node.make(Op::Squeeze, [operand]).axes([part.axis]).into(),
        (&[operand], Some(offset)) if node.op() == Op::Gather => {
            let index = Tensor::from_integers(DType::I64, &node.input(1).fixed_shape()?, &[offset]);
            node.draft().input(0, operand).input(1, index).into()
        }
        (&[operand], Some(offset)) => {
            let end = (&part.length + offset).fixed().ok_or(Reason("its length depends on a dynamic dim"))?;
            let slice = node.make(Op::Slice, [operand]).param(Param::Starts, vec![offset]);
            slice.param(Param::Ends, vec![end]).axes([part.axis]).into()
        }
        _ => {
            matches(keeps_axis)?;
            node.input(0).ensure_private()?;
            node.make(Op::Concat, operands).attribute("axis", part.axis as i64).into()
        }
    })
}

/// The operands that make up `part`; or the one that holds it and more, with its offset there.
fn covering<'g>(concat: Node<'g>, part: &Selection) -> Known<(Vec<Value<'g>>, Option<i64>)> {
    matches(concat.axis_or(0)? == part.axis && part.step == 1 && part.length != 0)?;
    let (wanted_end, mut start, mut operands) = (&part.start + &part.length, Dim::ZERO, Vec::new());
    for operand in concat.inputs() {
        let length = &operand.shape()?[part.axis];
        let end = &start + length;
        // onnxruntime does not look at the other dims of an empty operand.
        let fits = || {
            let is_alike = operand.shape()? == part.shape_with(std::slice::from_ref(length))?;
            ensure(is_alike || operand.shape()?.iter().all(Dim::is_nonzero), "an empty operand may have another shape")
        };
        if !operands.is_empty() || start == part.start {
            fits()?;
            operands.push(operand);
            if end == wanted_end {
                return Ok((operands, None));
            }
        }
        if let Some(offset @ 0..) = (&part.start - &start).fixed()
            && wanted_end.is_at_most(&end)
        {
            return fits().map(|()| (vec![operand], Some(offset)));
        }
        if end.complexity() > MAX_JOINT_COMPLEXITY || end.bounds().min > wanted_end.bounds().max {
            break;
        }
        start = end;
    }
    Err(Reason("it does not cut where the operands meet"))
}
