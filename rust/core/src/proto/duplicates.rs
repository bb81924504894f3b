//! Constants that the main graph stores several times under one name. ONNX forbids that, but onnxruntime loads it.

use std::ptr::from_ref;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use crate::Result;
use crate::error::invalid;
use crate::ir::{Definition, Graph, Op, Tensor, Value, ValueId};

/// From this size on, onnxruntime moves an inline tensor out of the model as it loads it.
const MOVED_BYTES: u64 = 128;

/// The later definitions of a name, by the first, which is the one that nodes read.
pub type Duplicates = IndexMap<ValueId, Vec<ValueId>>;

/// Gives each first definition the elements that onnxruntime would use, and removes the others.
pub fn resolve(graph: &mut Graph, duplicates: Duplicates, external: &[Tensor]) -> Result<()> {
    if duplicates.is_empty() {
        return Ok(());
    }
    // Clones of a tensor share its parts.
    let external: FxHashSet<_> = external.iter().map(|tensor| from_ref(tensor.elements())).collect();
    let is_moved = |(value, tensor): &&(Value, Tensor)| {
        let is_large = tensor.data().is_ok_and(|data| data.size() >= MOVED_BYTES);
        is_large && !is_sparse(*value) && !external.contains(&from_ref(tensor.elements()))
    };
    for (first, later) in duplicates {
        let values = std::iter::once(&first).chain(&later).map(|&id| graph.value(id));
        let copies: Option<Vec<_>> = values.map(|value| Some((value, stored(value)?))).collect();
        let Some(mut copies) = copies.filter(|all| all.windows(2).all(|pair| is_alike(&pair[0].1, &pair[1].1))) else {
            invalid!("the value {:?} is defined more than once", graph.value(first).name());
        };
        // onnxruntime reads dense initializers, then Constant nodes, then sparse initializers, and means to use the
        // last. But each earlier copy that it moves lands on that one.
        copies.sort_by_key(|(value, _)| (is_sparse(*value), value.any_producer().is_some()));
        let (last, earlier) = copies.split_last().expect("there are several");
        let (chosen, tensor) = earlier.iter().rfind(is_moved).unwrap_or(last);
        match (graph.value(first).any_producer(), chosen.any_producer()) {
            (Some(ours), Some(theirs)) => graph.set_operation(ours.id, theirs.operation().clone()),
            (_, Some(_)) => graph.define(first, Definition::Dense(tensor.clone())),
            _ => graph.define(first, chosen.definition().clone()),
        }
        // A node may have found a copy as the output of the node before it.
        later.iter().for_each(|&copy| graph.replace_value(copy, first));
        graph.remove_unused(later);
    }
    Ok(())
}

/// For a sparse initializer, only the type and the dims are right.
fn stored(value: Value) -> Option<Tensor> {
    match value.definition() {
        Definition::Dense(tensor) => Some(tensor.clone()),
        Definition::Sparse(sparse) => Some(sparse.values.with(&sparse.dims, sparse.values.elements().clone())),
        _ => value.any_producer().filter(|node| node.op() == Op::Constant)?.constant_value().ok(),
    }
}

fn is_alike(a: &Tensor, b: &Tensor) -> bool {
    (a.dtype(), a.dims()) == (b.dtype(), b.dims())
}

fn is_sparse(value: Value) -> bool {
    matches!(value.definition(), Definition::Sparse(_))
}
