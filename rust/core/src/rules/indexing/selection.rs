//! What a Slice, a Split or a Gather takes from one axis, in terms that are the same for all three.

use rustc_hash::FxHashMap;

use super::MAX_PARTS;
use crate::dim::Dim;
use crate::infer::slice_extent;
use crate::ir::{Known, Node, Op, Reason, Value, ensure, matches};

/// `length` positions of one axis of `source`, `step` apart, with all of every other axis.
#[derive(Clone)]
pub struct Selection<'g> {
    pub source: Value<'g>,
    pub axis: usize,
    pub start: Dim,
    pub length: Dim,
    pub step: i64,
}

impl<'g> Selection<'g> {
    /// The selection that `value` holds. After a Gather with a scalar index it lacks the axis.
    pub fn of(value: Value<'g>) -> Known<Self> {
        let node = value.producer()?;
        match node.op() {
            Op::Slice => Self::of_slice(node),
            Op::Gather => Self::of_gather(node),
            Op::Split => {
                let slot = node.outputs().take(MAX_PARTS).position(|output| output == value);
                let slot = slot.ok_or(Reason("the Split has too many parts"))?;
                Self::of_split(node).nth(slot).expect("each output is a part")
            }
            _ => Err(Reason::NO_MATCH),
        }
    }

    fn of_slice(slice: Node<'g>) -> Known<Self> {
        let (source, mut cuts) = (slice.input(0), Vec::new());
        for slicing in slice.slicings()? {
            let size = &source.shape()?[slicing.axis];
            let (start, length) = slice_extent(&slicing, size).ok_or(Reason("its bounds are computed"))?;
            if slicing.step != 1 || length != *size {
                let step = if length == 1 { 1 } else { slicing.step };
                cuts.push(Self { source, axis: slicing.axis, start, length, step });
            }
        }
        ensure(cuts.len() <= 1, "it cuts several axes")?;
        cuts.pop().ok_or(Reason::NO_MATCH)
    }

    fn of_gather(gather: Node<'g>) -> Known<Self> {
        let (source, indices, axis) = (gather.input(0), gather.input(1), gather.axis_or(0)?);
        matches(indices.is_single() && indices.rank()? <= 1)?;
        let (index, size) = (indices.integers()?[0], &source.shape()?[axis]);
        let start = if index < 0 { size + index } else { index.into() };
        Ok(Self { source, axis, start, length: Dim::ONE, step: 1 })
    }

    /// One for each output.
    pub fn of_split(split: Node<'g>) -> impl Iterator<Item = Known<Self>> {
        let mut end = Dim::ZERO;
        split.outputs().map(move |output| {
            let axis = split.axis_or(0)?;
            let (start, length) = (end.clone(), output.shape()?[axis].clone());
            end = &start + &length;
            Ok(Self { source: split.input(0), axis, start, length, step: 1 })
        })
    }

    pub fn size(&self) -> Known<&'g Dim> {
        Ok(&self.source.shape()?[self.axis])
    }

    /// The first position as a constant index, which counts from the end if only that distance is fixed.
    pub fn first_index(&self) -> Known<i64> {
        let from_end = (&self.start - self.size()?).fixed().filter(|&index| index < 0);
        self.start.fixed().or(from_end).ok_or(Reason("its place depends on a dynamic dim"))
    }

    /// The source's shape with `dims` in place of the axis.
    pub fn shape_with(&self, dims: &[Dim]) -> Known<Vec<Dim>> {
        let shape = self.source.shape()?;
        Ok([&shape[..self.axis], dims, &shape[self.axis + 1..]].concat())
    }
}

/// Puts `parts` in the order in which their extents, each a start and a length, cover `0..size` once.
/// Of parts that start at one place, the first is taken.
pub fn tiling<T>(parts: Vec<T>, size: &Dim, extent: impl Fn(&T) -> (&Dim, &Dim)) -> Option<Vec<T>> {
    let mut by_start: FxHashMap<Dim, T> = parts.into_iter().rev().map(|it| (extent(&it).0.clone(), it)).collect();
    let (mut ordered, mut end) = (Vec::new(), Dim::ZERO);
    while end != *size {
        let next = by_start.remove(&end)?;
        end = end + extent(&next).1;
        ordered.push(next);
    }
    Some(ordered)
}
