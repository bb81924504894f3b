//! `x[:, a:b] = u`, which exporters write as a ScatterND with an index for each row.

use std::iter::successors;

use super::progression::Progression;
use super::selection::tiling;
use crate::dim::Dim;
use crate::ir::{Known, Node, Op, Reason, Value, ensure};
use crate::rewrite::{Expr, Rewrite};
use crate::rules::views::view_between;

const PARTIAL: Reason = Reason("some of its data is not overwritten");
/// How far back a ScatterND looks in the middle of a row of them. The last one looks at all.
const MAX_STEPS_WITHIN: usize = 8;

/// A box within the data, and the updates that fill it in order.
struct Block<'g> {
    updates: Value<'g>,
    starts: Vec<Dim>,
    shape: Vec<Dim>,
}

pub fn scatter_of_everything(last: Node) -> Rewrite {
    let shape = last.input(0).shape()?;
    let blocks: Vec<Block> = last_writes(last)?.into_iter().map(Block::of).collect::<Known<_>>()?;
    let is_cut =
        |axis: &usize| blocks.iter().any(|block| block.starts[*axis] != 0 || block.shape[*axis] != shape[*axis]);
    match (0..shape.len()).filter(is_cut).collect::<Vec<_>>()[..] {
        [] => Ok(blocks[0].contents(last)?.into()),
        [axis] => {
            let tiles = tiling(blocks.iter().collect(), &shape[axis], |it| (&it.starts[axis], &it.shape[axis]));
            let tiles = tiles.filter(|tiles| tiles.len() == blocks.len()).ok_or(PARTIAL)?;
            let operands: Vec<Expr> = tiles.iter().map(|block| block.contents(last)).collect::<Known<_>>()?;
            Ok(last.make(Op::Concat, operands).attribute("axis", axis as i64).into())
        }
        _ => Err(Reason("its blocks do not lie along one axis")),
    }
}

/// The ScatterNDs in a row that end in `last`, as far back as it takes to write as many elements as the data has.
fn last_writes(last: Node<'_>) -> Known<Vec<Node<'_>>> {
    let (mut writes, mut unwritten) = (Vec::new(), Dim::product(last.input(0).shape()?));
    let continues = |next: Node| next.op() == Op::ScatterND && next.input(0) == last.output();
    let is_within = last.output().use_count() == 1 && last.output().readers().any(continues);
    let steps = if is_within { MAX_STEPS_WITHIN } else { usize::MAX };
    for scatter in successors(Some(last), |scatter| scatter.input(0).only_from(Op::ScatterND).ok()).take(steps) {
        ensure(scatter.text_or("reduction", "none") == "none", "it combines its updates with its data")?;
        writes.push(scatter);
        unwritten = unwritten - Dim::product(scatter.input(2).shape()?);
        if unwritten == 0 {
            return Ok(writes);
        }
    }
    Err(PARTIAL)
}

impl<'g> Block<'g> {
    fn of(scatter: Node<'g>) -> Known<Self> {
        let (data, indices, updates) = (scatter.input(0).shape()?, scatter.input(1), scatter.input(2));
        let coordinates = Progression::of_coordinates(indices)?;
        let (positions, rest) = (&indices.shape()?[..indices.rank()? - 1], data.get(coordinates.len()..));
        let rest = rest.ok_or(Reason("its indices do not fit its data"))?;
        ensure(updates.shape()? == [positions, rest].concat(), "its updates are not proved to fit its indices")?;

        // Each axis of the indices must drive one coordinate, and in their order.
        let driving = coordinates.iter().filter_map(|coordinate| coordinate.axis);
        let is_long = |axis: &usize| positions.get(*axis).is_some_and(|dim| *dim != 1);
        ensure(driving.filter(is_long).eq((0..positions.len()).filter(is_long)), "its indices do not run in order")?;

        let mut block = Self { updates, starts: vec![Dim::ZERO; data.len()], shape: data.to_vec() };
        for (axis, coordinate) in coordinates.into_iter().enumerate() {
            block.shape[axis] = coordinate.length(indices)?;
            let counts_from_end = coordinate.start.bounds().max < 0;
            block.starts[axis] = if counts_from_end { coordinate.start + &data[axis] } else { coordinate.start };
        }
        Ok(block)
    }

    fn contents(&self, anchor: Node) -> Known<Expr> {
        view_between(anchor, self.updates, self.updates.shape()?, &self.shape)
    }
}
