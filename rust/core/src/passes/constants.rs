//! Storing equal constants once, without reading every weight to find them.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::Result;
use crate::ir::{Graph, NodeId, Tensor, ValueId};
use crate::passes::names::MERGE_CONSTANTS;
use crate::rewrite::Ledger;

#[derive(Default)]
pub struct Constants {
    seen: FxHashSet<ValueId>,
    /// By type, dims and a sample. A constant that differs from the holder of that key is filed by its full hash.
    by_hash: FxHashMap<u64, ValueId>,
}

impl Constants {
    /// Constants are merged where they are first read, so no node that has been visited changes.
    pub fn merge_inputs(&mut self, graph: &mut Graph, node: NodeId, ledger: &mut Ledger) -> Result<()> {
        let inputs = graph.node(node).input_slots().len();
        for slot in 0..inputs {
            // An output keeps its own tensor, or it would need a node to carry its name.
            let Some(value) = graph.node(node).optional_input(slot).filter(|value| !value.is_output()) else {
                continue;
            };
            let Ok(tensor) = value.constant() else { continue };
            if self.seen.insert(value.id)
                && ledger.allows(&MERGE_CONSTANTS)
                && let Some(twin) = self.twin(graph, value.id, tensor)?
            {
                let (copy, shared) = (value.id, graph.value(twin).scope().shared_with(value.scope()).id);
                let merge = |graph: &mut Graph| {
                    graph.hoist(twin, shared);
                    graph.replace_value(copy, twin);
                    graph.remove_unused(vec![copy]);
                };
                ledger.edit(graph, &MERGE_CONSTANTS, |graph| graph.value(copy).describe(), merge);
            }
        }
        Ok(())
    }

    fn twin(&mut self, graph: &Graph, id: ValueId, tensor: &Tensor) -> Result<Option<ValueId>> {
        for (level, hash) in [Tensor::sample_hash, Tensor::full_hash].into_iter().enumerate() {
            let holder = self
                .by_hash
                .entry(FxBuildHasher.hash_one((level, tensor.dtype(), tensor.dims(), hash(tensor)?)))
                .or_insert(id);
            match graph.value(*holder).constant() {
                Ok(other) if *holder != id && !graph.value(*holder).is_output() => {
                    if other.equals(tensor)? {
                        return Ok(Some(*holder));
                    }
                }
                _ => {
                    *holder = id;
                    break;
                }
            }
        }
        Ok(None)
    }
}
