//! Operators that only move elements. They say where each comes from, and so serve for elements of any kind:
//! symbolic integers here, and when folding the bytes of weights that are never in memory whole.

use std::iter::repeat_n;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::slice_extent;
use crate::ir::{Class, Known, Node, Op, Reason, Shape, ensure};

const OUT_OF_RANGE: Reason = Reason("an index is out of range");

/// Consecutive elements of one of a node's [`sources`].
pub struct Run {
    pub source: usize,
    pub elements: Range<usize>,
}

type Runs = Box<dyn Iterator<Item = Run>>;

impl Run {
    fn new(source: usize, start: usize, length: usize) -> Self {
        Self { source, elements: start..start + length }
    }
}

/// The inputs whose elements end up in the result, or `None` for an operator that has no [`runs`].
pub fn sources(node: Node) -> Option<Vec<usize>> {
    match node.op() {
        Op::Concat => Some((0..node.input_slots().len()).collect()),
        Op::Where => Some(vec![1, 2]),
        Op::ScatterND if node.text_or("reduction", "none") == "none" => Some(vec![0, 2]),
        Op::Expand | Op::Gather | Op::Slice | Op::Split | Op::Tile | Op::Transpose => Some(vec![0]),
        op => (op.class() == Class::View).then(|| vec![0]),
    }
}

/// What makes up the output of shape `result` that follows outputs of the shapes `earlier`, given a way to read the
/// integers of the inputs that are not sources.
pub fn runs(node: Node, earlier: &[Shape], result: &[i64], integers: &dyn Fn(usize) -> Known<Vec<i64>>) -> Known<Runs> {
    if result.contains(&0) {
        return Ok(Box::new(std::iter::empty()));
    }
    let dims = node.input(0).fixed_shape()?;
    let mut view = View::of(&dims);
    match node.op() {
        Op::Concat => return concat(node, count(&result[..node.axis_or(0)?])),
        Op::Gather => return gather(&dims, node.axis_or(0)?, &integers(1)?),
        Op::ScatterND => return scatter(node, &dims, &integers(1)?),
        Op::Where => return choose(node, result, integers(0)?),
        Op::Expand => view = View::broadcast(&dims, result),
        Op::Transpose => view.axes = node.permutation()?.apply(&view.axes),
        Op::Tile => {
            view.axes = view.axes.iter().zip(result).flat_map(|(&axis, tiled)| [(tiled / axis.0, 0), axis]).collect()
        }
        Op::Split => {
            let axis = node.axis_or(0)?;
            let start: Option<i64> = earlier.iter().map(|shape| shape[axis].fixed()).sum();
            let start = start.filter(|start| start + result[axis] <= dims[axis]).ok_or(OUT_OF_RANGE)?;
            view.narrow(axis, start, result[axis], 1);
        }
        Op::Slice => {
            for slicing in node.slicings()? {
                let start = slice_extent(&slicing, &dims[slicing.axis].into()).and_then(|(start, _)| start.fixed());
                view.narrow(slicing.axis, start.ok_or(OUT_OF_RANGE)?, result[slicing.axis], slicing.step);
            }
        }
        _ => {}
    }
    Ok(Box::new(view.ranges().map(|elements| Run { source: 0, elements })))
}

pub fn broadcast<T: Clone>(elements: &[T], dims: &[i64], result: &[i64]) -> Vec<T> {
    if let [only] = elements {
        return vec![only.clone(); count(result)];
    }
    let mut spread = Vec::with_capacity(count(result));
    View::broadcast(dims, result).ranges().for_each(|range| spread.extend_from_slice(&elements[range]));
    spread
}

fn count(dims: &[i64]) -> usize {
    dims.iter().product::<i64>() as usize
}

struct View {
    offset: i64,
    /// Sizes and strides.
    axes: Vec<(i64, i64)>,
}

impl View {
    fn of(dims: &[i64]) -> Self {
        Self { offset: 0, axes: (0..dims.len()).map(|axis| (dims[axis], count(&dims[axis + 1..]) as i64)).collect() }
    }

    fn broadcast(dims: &[i64], result: &[i64]) -> Self {
        let own = Self::of(dims).axes.into_iter().map(|(size, stride)| if size == 1 { 0 } else { stride });
        let strides = repeat_n(0, result.len() - dims.len()).chain(own);
        Self { offset: 0, axes: result.iter().copied().zip(strides).collect() }
    }

    fn narrow(&mut self, axis: usize, start: i64, size: i64, step: i64) {
        let stride = self.axes[axis].1;
        self.offset += start * stride;
        self.axes[axis] = (size, if size > 1 { stride * step } else { 0 });
    }

    /// The positions of the elements in order, in ranges that are as long as they can be.
    fn ranges(mut self) -> impl Iterator<Item = Range<usize>> {
        let count: i64 = self.axes.iter().map(|&(size, _)| size).product();
        self.axes.retain(|&(size, _)| size > 1);
        self.axes.dedup_by(|(size, stride), outer| {
            let is_continued = outer.1 == *size * *stride;
            if is_continued {
                *outer = (outer.0 * *size, *stride);
            }
            is_continued
        });
        let mut length = 1;
        while let Some((size, _)) = self.axes.pop_if(|&mut (_, stride)| stride == length) {
            length *= size;
        }
        (0..count / length).map(move |mut rest| {
            let mut start = self.offset;
            for &(size, stride) in self.axes.iter().rev() {
                (start, rest) = (start + rest % size * stride, rest / size);
            }
            start as usize..(start + length) as usize
        })
    }
}

fn concat(node: Node, rows: usize) -> Known<Runs> {
    let widths: Vec<usize> = node.inputs().map(|part| Ok(count(&part.fixed_shape()?) / rows)).collect::<Known<_>>()?;
    Ok(Box::new((0..rows * widths.len()).map(move |index| {
        let (row, source) = (index / widths.len(), index % widths.len());
        Run::new(source, row * widths[source], widths[source])
    })))
}

fn choose(node: Node, result: &[i64], conditions: Vec<i64>) -> Known<Runs> {
    let positions = |slot| Known::Ok(View::broadcast(&node.input(slot).fixed_shape()?, result).ranges().flatten());
    Ok(Box::new(positions(0)?.zip(positions(1)?.zip(positions(2)?)).map(move |(condition, (yes, no))| {
        if conditions[condition] != 0 { Run::new(0, yes, 1) } else { Run::new(1, no, 1) }
    })))
}

fn position(index: i64, size: i64) -> Known<usize> {
    (-size..size).contains(&index).then(|| index.rem_euclid(size) as usize).ok_or(OUT_OF_RANGE)
}

fn gather(dims: &[i64], axis: usize, indices: &[i64]) -> Known<Runs> {
    let positions: Vec<usize> = indices.iter().map(|&index| position(index, dims[axis])).collect::<Known<_>>()?;
    let (block, length) = (count(&dims[axis..]), count(&dims[axis + 1..]));
    Ok(Box::new((0..count(&dims[..axis]) * positions.len()).map(move |index| {
        Run::new(0, index / positions.len() * block + positions[index % positions.len()] * length, length)
    })))
}

fn scatter(node: Node, dims: &[i64], indices: &[i64]) -> Known<Runs> {
    let depth = node.input(1).fixed_shape()?.last().map(|&depth| depth as usize);
    let depth = depth.filter(|depth| (1..=dims.len()).contains(depth)).ok_or(OUT_OF_RANGE)?;
    let (updates, length) = (count(&node.input(2).fixed_shape()?), count(&dims[depth..]));
    ensure(updates == indices.len() / depth * length, "the updates do not fit the indices")?;
    let row = |tuple: &[i64]| {
        tuple
            .iter()
            .zip(dims)
            .try_fold(0, |row, (&index, &size)| Known::Ok(row * size as usize + position(index, size)?))
    };
    let updated: FxHashMap<usize, usize> =
        indices.chunks(depth).enumerate().map(|(update, tuple)| Ok((row(tuple)?, update))).collect::<Known<_>>()?;
    Ok(Box::new((0..count(&dims[..depth])).map(move |row| match updated.get(&row) {
        Some(update) => Run::new(1, update * length, length),
        None => Run::new(0, row * length, length),
    })))
}
