//! How many bytes a graph takes, and how many it may.

use crate::ir::{Attribute, AttributeValue, Definition, Graph, Node, Scope, Value};
use crate::options::Growth;

/// A field's tag and length, roughly.
const FRAMING: u64 = 2;

#[derive(Clone, Copy)]
pub struct Budget {
    /// The [`footprint`] of the input.
    original: u64,
    growth: Option<Growth>,
}

impl Budget {
    pub fn new(original: u64, growth: Option<Growth>) -> Self {
        Self { original, growth }
    }

    /// The budget of a run that starts from a graph of this footprint.
    pub(super) fn renewed(self, original: u64) -> Self {
        Self { original, ..self }
    }

    /// The bytes that folding may add.
    pub(super) fn allowance(self) -> u64 {
        // The contract allows 16 KiB; the rest of that covers what a footprint does not count.
        const FLOOR: u64 = 12 << 10;
        match self.growth {
            None => self.original / 50 + FLOOR,
            Some(Growth::Bytes(bytes)) => bytes,
            Some(Growth::Fraction(fraction)) => (self.original as f64 * fraction) as u64,
        }
    }

    /// The footprint that folding may not take the graph beyond.
    pub(super) fn limit(self) -> u64 {
        self.original.saturating_add(self.allowance())
    }

    /// The most that one stored result may add.
    pub(super) fn per_result(self) -> u64 {
        const PER_RESULT: u64 = 1 << 20;
        self.growth.map_or(PER_RESULT, |_| self.allowance().max(PER_RESULT))
    }
}

/// Close to the size of the main graph when saved, without `value_info`.
pub fn footprint(graph: &Graph) -> u64 {
    let constants: u64 = graph.main().all_scopes().flat_map(Scope::initializers).map(of_constant).sum();
    constants + graph.main().all_nodes().map(of_node).sum::<u64>()
}

/// The bytes of a value's elements, if its type and shape are fixed.
pub fn of_value(value: Value) -> Option<u64> {
    value.dtype().ok()?.size_of(&value.fixed_shape().ok()?)
}

/// The bytes of a node's operands and results.
pub fn touched(node: Node) -> u64 {
    node.inputs().chain(node.outputs()).filter_map(of_value).fold(0, u64::saturating_add)
}

fn of_label(value: Value) -> u64 {
    value.name().len() as u64 + 5 * FRAMING
}

/// What a value would take as an initializer.
pub fn as_constant(value: Value) -> Option<u64> {
    Some(of_value(value)? + of_label(value))
}

pub fn of_constant(value: Value) -> u64 {
    of_label(value)
        + match value.definition() {
            Definition::Dense(tensor) => tensor.stored().size(),
            Definition::Sparse(sparse) => sparse.values.stored().size(),
            _ => 0,
        }
}

pub fn of_node(node: Node) -> u64 {
    let names = node.inputs().chain(node.outputs()).map(|value| value.name().len() as u64 + FRAMING);
    let label = node.label().name.len() + node.label().unmodelled.len() + node.op_type().len();
    names.chain(node.attributes().iter().map(of_attribute)).sum::<u64>() + label as u64 + 2 * FRAMING
}

fn of_attribute(attribute: &Attribute) -> u64 {
    let value = match &attribute.value {
        AttributeValue::Ints(values) => 2 * values.len() as u64,
        AttributeValue::Floats(values) => 5 * values.len() as u64,
        _ => attribute.tensors().iter().map(|tensor| tensor.stored().size()).sum(),
    };
    attribute.name.len() as u64 + value + 4 * FRAMING
}

/// The bytes that folding this one node adds, less those that die with it.
pub fn growth(node: Node) -> Option<i64> {
    let added = node.outputs().try_fold(0, |sum: u64, output| sum.checked_add(as_constant(output)?))?;
    let freed: u64 =
        node.inputs().filter(|input| input.use_count() == 1 && input.constant().is_ok()).map(of_constant).sum();
    Some(i64::try_from(added).ok()? - (freed + of_node(node)) as i64)
}
