//! Chains of nodes on large weights, cut into bands so that a runtime sees one band of a whole chain at a time.
//!
//! A band is a range of one axis of the chain's result, at one position of the axes before it. Those axes are traced
//! back through the chain, and whatever lies between its operands and its result exists for one band only.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::size;
use crate::Result;
use crate::ir::{Node, NodeId, Op, Tensor, User, Value, ValueId};
use crate::ops::axes;

/// The operands and the result of a node take about this much in one band.
const BAND_BYTES: u64 = 4 << 20;
/// No operand that is larger is handed over again for each band.
const MAX_REPEATED_BYTES: u64 = 16 << 20;
/// Runtimes compute the last few elements by other instructions, so bands end where a vector would.
const VECTOR_ELEMENTS: u64 = 256;

/// For each axis that the chain is cut along, a value's own axis, if it has one there.
type Cut = Vec<Option<usize>>;

/// A range for each axis that the chain is cut along.
pub type Band = Vec<Range<u64>>;

#[derive(Clone, PartialEq)]
enum Operand {
    Elements(Cut),
    /// The target of a Reshape, whose result is cut so.
    Dims(ValueId, Cut),
}

pub struct Chain<'g> {
    /// From the last back.
    nodes: Vec<Node<'g>>,
    operands: IndexMap<ValueId, Operand, FxBuildHasher>,
    result: Cut,
    /// Along the last axis that is cut: the most bytes that a node has for one position, and the fewest positions.
    row_bytes: u64,
    least_rows: u64,
}

/// The chains that end in a node of over `large` bytes, by that node. `nodes` come after those that they read.
pub fn chains<'g>(nodes: &[Node<'g>], large: u64) -> FxHashMap<NodeId, Chain<'g>> {
    // Moving the elements of a stored weight needs no runtime, and costs nothing until they are read.
    let mut free = FxHashSet::default();
    for &node in nodes.iter().filter(|&&node| node.op().only_moves()) {
        if node.inputs().filter_map(Value::any_producer).all(|producer| free.contains(&producer.id)) {
            free.insert(node.id);
        }
    }
    let (mut chains, mut ends) = (FxHashMap::<NodeId, Chain>::default(), FxHashMap::default());
    for &node in nodes.iter().rev().filter(|&&node| !free.contains(&node.id) && size::touched(node) > BAND_BYTES) {
        let mut readers = node.output().uses().map(|(user, _)| match user {
            User::Node(user) => ends.get(&user).copied(),
            User::Output(_) => None,
        });
        let end = readers.next().flatten().filter(|&end| readers.all(|other| other == Some(end)));
        if let Some(end) = end.filter(|end| chains.get_mut(end).is_some_and(|chain| chain.absorb(node).is_some())) {
            ends.insert(node.id, end);
        } else if let Some(chain) = (size::touched(node) > large).then(|| Chain::of(node)).flatten() {
            ends.insert(node.id, node.id);
            chains.insert(node.id, chain);
        }
    }
    chains
}

fn dims_of(value: Value) -> Vec<i64> {
    value.fixed_shape().expect("only what has a known size is planned")
}

impl<'g> Chain<'g> {
    /// One node, cut along as few axes as make its bands small.
    pub fn of(node: Node<'g>) -> Option<Self> {
        let dims = node.output().fixed_shape().ok().filter(|dims| !dims.contains(&0) && !node.op().only_moves())?;
        let uncut: Vec<usize> = (0..dims.len()).filter(|&axis| dims[axis] > 1).collect();
        let attempts = (1..=uncut.len()).filter_map(|count| {
            let result: Cut = uncut[..count].iter().copied().map(Some).collect();
            let mut chain =
                Self { nodes: Vec::new(), operands: IndexMap::default(), result, row_bytes: 1, least_rows: 1 };
            chain.add(node, &chain.result.clone()).map(|()| chain)
        });
        attempts.min_by_key(|chain| chain.row_bytes.max(BAND_BYTES / 2))
    }

    /// Takes in the node that computes one of the operands, unless bands would repeat its work.
    fn absorb(&mut self, node: Node<'g>) -> Option<()> {
        let Operand::Elements(cut) = self.operands.get(&node.output().id)?.clone() else { return None };
        cut.iter().all(Option::is_some).then(|| self.add(node, &cut))?
    }

    /// Changes nothing if the node cannot be cut so.
    fn add(&mut self, node: Node<'g>, cut: &Cut) -> Option<()> {
        // Only a Reshape's target is adapted to a band, and a band has one result.
        if matches!(node.op(), Op::Expand | Op::Tile) || node.output_slots().len() > 1 {
            return None;
        }
        let (mut operands, mut row_bytes) = (IndexMap::<_, _, FxBuildHasher>::default(), row_size(node.output(), cut)?);
        for (index, input) in node.input_slots().enumerate().filter_map(|(slot, input)| Some((slot, input?))) {
            let own: Cut = cut.iter().map(|&axis| axes::source(node, index, axis?).ok()).collect::<Option<_>>()?;
            match (own.last()?, row_size(input, &own)?) {
                (Some(_), bytes) => row_bytes += bytes,
                (None, ..=MAX_REPEATED_BYTES) => {}
                (None, _) => return None,
            }
            let operand = match (node.op(), index) {
                (Op::Reshape, 1) => Operand::Dims(node.output().id, cut.clone()),
                _ => Operand::Elements(own),
            };
            if self.operands.get(&input.id).or(operands.get(&input.id)).is_some_and(|other| *other != operand) {
                return None;
            }
            operands.insert(input.id, operand);
        }
        self.operands.swap_remove(&node.output().id);
        self.operands.extend(operands);
        self.nodes.push(node);
        self.row_bytes = self.row_bytes.max(row_bytes);
        self.least_rows = self.least_rows.max(least_extent(node, (*cut.last()?)?));
        Some(())
    }

    /// In topological order.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'g>> {
        self.nodes.iter().rev().copied()
    }

    pub fn result(&self) -> Value<'g> {
        self.nodes[0].output()
    }

    pub fn operands(&self) -> impl Iterator<Item = Value<'g>> {
        self.operands.keys().map(|&id| self.nodes[0].graph.value(id))
    }

    /// In the order of the result's elements.
    pub fn bands(&self) -> impl Iterator<Item = Band> + use<> {
        let dims = dims_of(self.result());
        let mut sizes: Vec<u64> = self.result.iter().flatten().map(|&axis| dims[axis] as u64).collect();
        let row = dims.iter().product::<i64>() as u64 / sizes.iter().product::<u64>();
        let step = self.least_rows.max(VECTOR_ELEMENTS >> row.trailing_zeros().min(VECTOR_ELEMENTS.ilog2()));
        let (length, rows) = (sizes.pop().expect("an axis is cut"), (BAND_BYTES / self.row_bytes / step).max(1) * step);
        // What is left over goes with the last band, if it is too short for one of its own.
        let count = (length.saturating_sub(self.least_rows) / rows) + 1;
        positions(sizes.into_iter().map(|size| 0..size).collect()).flat_map(move |outer| {
            (0..count).map(move |index| {
                let last = index * rows..if index + 1 == count { length } else { (index + 1) * rows };
                outer.iter().map(|&position| position..position + 1).chain([last]).collect()
            })
        })
    }

    pub fn result_dims(&self, band: &Band) -> Vec<i64> {
        extents(&block(&dims_of(self.result()), &self.result, band))
    }

    /// What a band reads of an operand.
    pub fn cut(&self, id: ValueId, whole: &Tensor, band: &Band) -> Result<Tensor> {
        let cut = match &self.operands[&id] {
            Operand::Elements(cut) => cut,
            Operand::Dims(result, cut) => {
                return Ok(Tensor::list(&extents(&block(&dims_of(self.nodes[0].graph.value(*result)), cut, band))));
            }
        };
        let Some(&last) = cut.iter().flatten().max() else { return Ok(whole.clone()) };
        let (block, data) = (block(whole.dims(), cut, band), whole.data().expect("its elements have a width"));
        let stride = |axis: usize| data.size() / whole.dims()[..=axis].iter().product::<i64>() as u64;
        let (dims, run) = (extents(&block), (block[last].end - block[last].start) * stride(last));
        let mut bytes = vec![0; dims[..last].iter().product::<i64>() as usize * run as usize];
        for (outer, place) in positions(block[..last].to_vec()).zip(bytes.chunks_mut(run as usize)) {
            let start = outer.into_iter().chain([block[last].start]).enumerate().map(|(axis, at)| at * stride(axis));
            data.read_at(start.sum(), place)?;
        }
        Ok(Tensor::new(whole.dtype(), &dims, bytes.into()))
    }
}

/// The bytes of a value at one position of each axis that is cut. It has elements, and they are whole bytes.
fn row_size(value: Value, cut: &Cut) -> Option<u64> {
    let (dims, bytes) = (value.fixed_shape().ok()?, size::of_value(value)?);
    value.dtype().ok()?.width().filter(|_| bytes > 0)?;
    Some(cut.iter().flatten().fold(bytes, |bytes, &axis| bytes / dims[axis] as u64))
}

/// The range of each axis of a value that is in `band`.
fn block(dims: &[i64], cut: &Cut, band: &Band) -> Vec<Range<u64>> {
    let range =
        |(axis, &size)| cut.iter().position(|&own| own == Some(axis)).map_or(0..size as u64, |at| band[at].clone());
    dims.iter().enumerate().map(range).collect()
}

fn extents(block: &[Range<u64>]) -> Vec<i64> {
    block.iter().map(|range| (range.end - range.start) as i64).collect()
}

/// Every position in a block, in row-major order.
fn positions(block: Vec<Range<u64>>) -> impl Iterator<Item = Vec<u64>> {
    (0..extents(&block).iter().product::<i64>() as u64).map(move |mut rest| {
        let mut position = vec![0; block.len()];
        for (place, range) in position.iter_mut().zip(&block).rev() {
            (*place, rest) = (range.start + rest % (range.end - range.start), rest / (range.end - range.start));
        }
        position
    })
}

/// The fewest positions along `axis` for which onnxruntime still sums in the order that it does for the whole.
fn least_extent(node: Node, axis: usize) -> u64 {
    let are_columns = matches!(node.op(), Op::Gemm | Op::MatMul) && node.output().rank() == Ok(axis + 1);
    if are_columns { 128 } else { 2 }
}
