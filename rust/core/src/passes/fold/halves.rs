//! Folds in float16 and bfloat16.
//!
//! onnxruntime does such arithmetic in float32, and does not round between neighbouring nodes, nor at a Cast ahead of
//! them. A result that is stored is rounded.

use indexmap::IndexSet;

use crate::ir::{DType, Known, Node, Op, Tensor, Value, ensure};
use crate::ops::precision::{Magnifier, ensure_may_round};
use crate::weights::scan_ranges;

/// What magnifies even an error that is a small share of its number.
const OF_ANY_ERROR: &[Magnifier] = &[Magnifier::WholeNumber, Magnifier::Comparison, Magnifier::Angle];
const NEAR_ONE: f64 = 1.0 / 64.0;
const OF_A_GUARD: &[Magnifier] = &[Magnifier::WholeNumber, Magnifier::Comparison, Magnifier::Angle, Magnifier::Pole];

fn is_half(value: Value) -> bool {
    value.dtype().is_ok_and(DType::is_half)
}

/// Whether the node computes in half precision.
pub fn rounds(node: Node) -> bool {
    !node.op().only_moves()
        && !matches!(node.op(), Op::Cast | Op::CastLike)
        && node.inputs().chain(node.outputs()).any(is_half)
}

fn narrows(node: Node) -> bool {
    let is_cast = matches!(node.op(), Op::Cast | Op::CastLike) && is_half(node.output());
    is_cast && node.input(0).dtype().is_ok_and(|from| from.bits() > Some(16))
}

/// The nodes that a runtime would carry `result` through in float32.
pub fn sources(result: Value<'_>) -> Vec<Node<'_>> {
    let (mut found, mut pending) = (IndexSet::new(), vec![result]);
    while let Some(value) = pending.pop() {
        let producer = value.any_producer().filter(|&node| is_half(value) && (rounds(node) || narrows(node)));
        pending.extend(producer.filter(|node| found.insert(node.id)).into_iter().flat_map(Node::inputs));
    }
    found.into_iter().map(|id| result.graph.node(id)).collect()
}

/// That `tensor` can stand for the computed `result`. `operand` is its node's first, if that is at hand.
pub fn ensure_may_store(result: Value, tensor: &Tensor, operand: Option<&Tensor>) -> Known<()> {
    let Some(node) = result.any_producer().filter(|&node| is_half(result) && (rounds(node) || narrows(node))) else {
        return Ok(());
    };
    // A large tensor is a weight, and too much to read again.
    let numbers = |tensor: &Tensor| tensor.is_small().then(|| tensor.floats().ok()).flatten();
    let (stored, cast) = (numbers(tensor), operand.filter(|_| narrows(node)).and_then(numbers));
    if stored.is_some() && stored == cast {
        return Ok(());
    }
    let float = tensor.dtype().float().expect("it is in half precision");
    if rounds(node) && result.readers().any(|reader| reader.op() != Op::Unknown) {
        ensure(!scan_ranges(&[(tensor.data()?, float)])?[0].has_non_finite, "it would overflow")?;
    }
    // A guard keeps a number from 0 or from 1, and has few bits left beside either.
    let is_near_one = |number: f64| (number.abs() - 1.0).abs() < NEAR_ONE;
    let may_lose_guard = |(index, &number): (usize, &f64)| match &cast {
        Some(cast) => number != cast[index] && (number == 0.0 || is_near_one(number)),
        None => {
            number.abs() < float.smallest_normal() || (matches!(node.op(), Op::Add | Op::Sub) && is_near_one(number))
        }
    };
    let is_guard = stored.is_some_and(|stored| stored.iter().enumerate().any(may_lose_guard));
    // A product of positions and frequencies is an angle.
    let mut products = result.readers().filter(|reader| matches!(reader.op(), Op::Gemm | Op::MatMul));
    products.try_for_each(|product| ensure_may_round(product.output(), &[Magnifier::Angle]))?;
    ensure_may_round(result, if is_guard { OF_A_GUARD } else { OF_ANY_ERROR })
}
