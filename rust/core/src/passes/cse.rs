//! Common subexpression elimination: computing equal nodes once.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::ir::{Attribute, AttributeValue, Node, NodeId, Op};
use crate::rewrite::Patch;

/// The nodes visited so far, by a hash of what they compute.
#[derive(Default)]
pub struct Cse(FxHashMap<u64, NodeId>);

impl Cse {
    /// `None` for a node that must not be merged, or that can have no twin.
    pub fn key(node: Node) -> Option<u64> {
        if matches!(node.op(), Op::Constant | Op::Identity) || node.may_be_random() {
            return None;
        }
        // Should a rewrite give such an input a second reader, the next sweep will see both.
        if node.inputs().any(|input| input.use_count() == 1) {
            return None;
        }
        let mut hasher = FxBuildHasher.build_hasher();
        node.op().hash(&mut hasher);
        node.input_slots().for_each(|input| input.map(|input| input.id).hash(&mut hasher));
        node.output_slots().for_each(|output| output.is_some().hash(&mut hasher));
        Some(node.attributes().iter().map(hash_attribute).fold(hasher.finish(), u64::wrapping_add))
    }

    pub fn merge(&self, node: Node, key: u64) -> Option<Patch> {
        let twin = node.graph.node(*self.0.get(&key)?);
        let has_attribute = |own: &Attribute| {
            twin.attributes().iter().any(|other| own.name == other.name && own.value.is_same(&other.value))
        };
        let is_twin = twin != node
            && twin.op() == node.op()
            && twin.scope().encloses(node.scope())
            && twin.input_slots().eq(node.input_slots())
            && twin
                .output_slots()
                .map(|output| output.is_some())
                .eq(node.output_slots().map(|output| output.is_some()))
            && twin.attributes().len() == node.attributes().len()
            && node.attributes().iter().all(has_attribute);
        is_twin.then(|| Patch::forward_each(twin.output_slots()))
    }

    pub fn remember(&mut self, node: Node, key: Option<u64>) {
        self.0.extend(key.map(|key| (key, node.id)));
    }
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
