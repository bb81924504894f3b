//! The weights that can be quantized, and the nodes that read them.

use indexmap::IndexMap;

use crate::ir::{Class, DType, Graph, Node, NodeId, Op, Role, Tensor, Trait, Value, ValueId};
use crate::ops::weights::summed_from_end;
use crate::passes::open_scopes;

const MAX_STEPS: usize = 8;
/// Counted in elements, so that a weight is quantized whatever type it has been given.
const MIN_ELEMENTS: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// The right operand of a MatMul or a Gemm.
    Right,
    Left,
    /// The table of a Gather.
    Table,
}

#[derive(Clone, Copy)]
pub struct Reader {
    pub node: NodeId,
    pub role: Use,
    /// The axis of the stored weight that is summed over, or along which the rows of a table run.
    pub axis: usize,
    /// The type in which it gets the weight.
    pub dtype: DType,
}

/// In the order in which they are first read.
pub fn find(graph: &Graph) -> IndexMap<ValueId, Vec<Reader>> {
    let mut weights = IndexMap::<_, Vec<_>>::new();
    for node in open_scopes(graph).into_iter().flat_map(|scope| graph.scope(scope).nodes()) {
        if let Some((weight, reader)) =
            [Use::Right, Use::Left, Use::Table].into_iter().find_map(|role| read_as(node, role))
        {
            weights.entry(weight).or_default().push(reader);
        }
    }
    weights
}

fn read_as(node: Node, role: Use) -> Option<(ValueId, Reader)> {
    let (slot, is_last_axis) = match (node.op(), role) {
        (Op::MatMul | Op::Gemm, Use::Right) => (1, summed_from_end(node, 1) == 0),
        (Op::MatMul | Op::Gemm, Use::Left) => (0, summed_from_end(node, 0) == 0),
        (Op::Gather, Use::Table) if node.axis_or(0) == Ok(0) => (0, true),
        _ => return None,
    };
    let (operand, mut is_last_axis) = (node.input(slot), is_last_axis);
    let mut weight = operand;
    for _ in 0..MAX_STEPS {
        let Some(relay) = weight.producer().ok().filter(|&node| relays(node)) else { break };
        is_last_axis ^= relay.op() == Op::Transpose;
        weight = relay.input(0);
    }
    let tensor = weight.constant().ok().filter(|tensor| tensor.dtype().is_float() && tensor.count() >= MIN_ELEMENTS)?;
    let rank = tensor.dims().len();
    let is_matrix = rank == 2 || (rank > 2 && role != Use::Table);
    let reader = |dtype| Reader { node: node.id, role, axis: rank - 2 + usize::from(is_last_axis), dtype };
    operand.dtype().ok().filter(|_| is_matrix).map(|dtype| (weight.id, reader(dtype)))
}

/// Whether the node only hands on a matrix of floats, as exporters do with a weight that is shared.
fn relays(node: Node) -> bool {
    match node.op() {
        Op::Identity => true,
        Op::Cast => node.output().dtype().is_ok_and(DType::is_float),
        Op::Transpose => node.permutation().is_ok_and(|perm| perm[..] == [1, 0]),
        _ => false,
    }
}

/// How often a weight is read in the end.
pub fn count_reads(weight: Value) -> usize {
    let (mut pending, mut reads) = (vec![weight], 0);
    while let Some(value) = pending.pop() {
        let relayed = pending.len();
        pending.extend(value.readers().filter(|&reader| relays(reader)).map(Node::output));
        reads += value.use_count() - (pending.len() - relayed);
    }
    reads
}

/// A guess at the mean square of each channel of an input, from the gain and bias of a norm that makes it.
pub fn mean_squares_after_norm(mut input: Value, channels: i64) -> Option<Vec<f32>> {
    let per_channel = |value: Value| {
        let is_vector = |tensor: &&Tensor| tensor.dims().last() == Some(&channels) && tensor.count() == channels as u64;
        value.constant().ok().filter(is_vector)?.floats().ok()
    };
    let mut bias = None;
    for _ in 0..MAX_STEPS {
        let node = input.any_producer()?;
        let operand = |slot| node.optional_input(slot).and_then(per_channel);
        let gain = match node.op() {
            Op::Mul => operand(0).or(operand(1))?,
            op if !op.is(Trait::ChannelsFirst) && op.slot_of(Role::Gain).is_some() => {
                bias = op.slot_of(Role::Bias).and_then(operand);
                op.slot_of(Role::Gain).and_then(operand)?
            }
            Op::Add if bias.is_none() => {
                let slot = usize::from(node.input(1).constant().is_ok());
                (bias, input) = (Some(operand(slot)?), node.input(1 - slot));
                continue;
            }
            op if op == Op::Cast || op.class() == Class::View => {
                input = node.input(0);
                continue;
            }
            _ => return None,
        };
        let bias = bias.into_iter().flatten().chain(std::iter::repeat(0.0));
        return Some(gain.iter().zip(bias).map(|(gain, bias)| (gain * gain + bias * bias) as f32).collect());
    }
    None
}
