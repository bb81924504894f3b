//! Common subexpression elimination: computing equal nodes once.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::ir::{Attribute, AttributeValue, Node, NodeId, Op, Value};
use crate::rewrite::Patch;

/// A twin reads the same values, so this many readers are simply compared. That also finds one whose input had no other
/// reader when it was visited, and so merges two equal chains in one sweep.
const FEW_READERS: usize = 8;

/// The nodes visited so far whose inputs all have many readers, by a hash of what they compute.
#[derive(Default)]
pub struct Cse(FxHashMap<u64, NodeId>);

impl Cse {
    pub fn merge(&self, node: Node) -> Option<Patch> {
        let twin = match quiet_input(node) {
            _ if !may_merge(node) => None,
            Some(input) => input.readers().find(|&reader| is_twin(reader, node)),
            None => self.0.get(&key(node)).map(|&id| node.graph.node(id)).filter(|&known| is_twin(known, node)),
        };
        twin.map(|twin| Patch::forward_each(twin.output_slots()))
    }

    pub fn remember(&mut self, node: Node) {
        if quiet_input(node).is_none() && may_merge(node) {
            self.0.insert(key(node), node.id);
        }
    }
}

fn may_merge(node: Node) -> bool {
    !matches!(node.op(), Op::Constant | Op::Identity) && !node.may_be_random()
}

fn quiet_input(node: Node<'_>) -> Option<Value<'_>> {
    node.inputs().find(|input| input.use_count() <= FEW_READERS)
}

/// Whether `twin` has computed the same by the time that `node` runs.
fn is_twin(twin: Node, node: Node) -> bool {
    let has_attribute = |own: &Attribute| {
        twin.attributes().iter().any(|other| own.name == other.name && own.value.is_same(&other.value))
    };
    let mut owners = std::iter::successors(Some(node), |inner| inner.scope().owner());
    twin != node
        && twin.op() == node.op()
        && twin.input_slots().eq(node.input_slots())
        && owners.any(|owner| owner.scope() == twin.scope() && twin.precedes(owner))
        && twin.output_slots().map(|output| output.is_some()).eq(node.output_slots().map(|output| output.is_some()))
        && twin.attributes().len() == node.attributes().len()
        && node.attributes().iter().all(has_attribute)
}

fn key(node: Node) -> u64 {
    let mut hasher = FxBuildHasher.build_hasher();
    node.op().hash(&mut hasher);
    node.input_slots().for_each(|input| input.map(|input| input.id).hash(&mut hasher));
    node.output_slots().for_each(|output| output.is_some().hash(&mut hasher));
    node.attributes().iter().map(hash_attribute).fold(hasher.finish(), u64::wrapping_add)
}

fn hash_attribute(attribute: &Attribute) -> u64 {
    let mut hasher = FxBuildHasher.build_hasher();
    attribute.name.hash(&mut hasher);
    match &attribute.value {
        AttributeValue::Float(value) => value.to_bits().hash(&mut hasher),
        AttributeValue::Floats(values) => values.iter().for_each(|value| value.to_bits().hash(&mut hasher)),
        AttributeValue::Int(value) => value.hash(&mut hasher),
        AttributeValue::Ints(values) => values.hash(&mut hasher),
        AttributeValue::String(text) => text.hash(&mut hasher),
        AttributeValue::Strings(texts) => texts.hash(&mut hasher),
        AttributeValue::Tensor(tensor) => (tensor.dtype(), tensor.sample_hash().ok()).hash(&mut hasher),
        _ => {}
    }
    hasher.finish()
}
