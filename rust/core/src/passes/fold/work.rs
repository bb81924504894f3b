//! How long a fold would take, in steps that are the same on every machine. A step is one multiply-add in float32.

use crate::ir::{DType, Node, Op, Role, Trait, Value};
use crate::ops::einsum::Equation;
use crate::ops::weights;

/// Reading, computing and storing an element takes about as long as this many steps.
const PER_ELEMENT: u64 = 32;
/// Runtimes have no tuned kernels for products of integers or doubles.
const PER_UNTUNED_PRODUCT: u64 = 8;

/// No one node may take more, which is some ten seconds.
pub const NODE_LIMIT: u64 = 1 << 38;

/// Each plan may take this much, whatever the earlier ones took.
pub const PLAN_FLOOR: u64 = 1 << 28;

/// What all folds of a model may take. It is enough to merge an update of rank 500 into every float16 weight.
pub fn run_limit(model_bytes: u64) -> u64 {
    model_bytes.saturating_mul(1 << 10).saturating_add(1 << 36)
}

/// The node's inputs and outputs have fixed shapes.
pub fn of_node(node: Node) -> u64 {
    let is_tuned = node.inputs().next().is_none_or(|x| x.dtype().is_ok_and(|it| it == DType::F32 || it.is_half()));
    let products = products(node).unwrap_or_else(|| at_most(node));
    let products = products.saturating_mul(if is_tuned { 1 } else { PER_UNTUNED_PRODUCT });
    elements(node).saturating_mul(PER_ELEMENT).saturating_add(products)
}

/// How many elements the node reads and writes.
pub fn elements(node: Node) -> u64 {
    match node.op() {
        _ if super::is_metadata(node) => 0,
        Op::Gather | Op::Slice => count(node.output()),
        _ => node.inputs().chain(node.outputs()).map(count).fold(0, u64::saturating_add),
    }
}

/// The steps beyond one for each element, or `None` where there is no better estimate than [`at_most`].
fn products(node: Node) -> Option<u64> {
    let (op, result) = (node.op(), count(node.output()));
    let (outer, inner) = match (op, weights::slot(op).and_then(|slot| op.role(slot))) {
        _ if op.is(Trait::Costly) => return None,
        (_, Some(Role::Matrix)) => (result, *dims(node.input(0)).iter().nth_back(weights::summed_from_end(node, 0))?),
        (_, Some(Role::Kernel)) => {
            let image = if op == Op::ConvTranspose { count(node.input(0)) } else { result };
            (image, product(dims(weights::of(node).ok()?).get(1..)?))
        }
        (_, Some(Role::Recurrence)) => {
            (product(dims(node.input(0)).get(..2)?), count(node.input(1)).saturating_add(count(node.input(2))))
        }
        (Op::Einsum, _) => (
            Equation::of(node)
                .sizes(node)
                .ok()?
                .values()
                .flatten()
                .try_fold(1, |all: u64, dim| Some(all.saturating_mul(dim.fixed()? as u64)))?,
            1,
        ),
        // A pool.
        _ => node.ints("kernel_shape").map_or((0, 0), |window| {
            (result, window.iter().fold(PER_UNTUNED_PRODUCT, |all, &size| all.saturating_mul(size as u64)))
        }),
    };
    Some(outer.saturating_mul(inner))
}

/// Every element meets all those along the longest axis.
fn at_most(node: Node) -> u64 {
    elements(node).saturating_mul(node.inputs().flat_map(dims).max().unwrap_or(1))
}

fn dims(value: Value) -> Vec<u64> {
    value.fixed_shape().unwrap_or_default().into_iter().map(|dim| dim as u64).collect()
}

fn count(value: Value) -> u64 {
    product(&dims(value))
}

fn product(sizes: &[u64]) -> u64 {
    sizes.iter().copied().fold(1, u64::saturating_mul)
}
