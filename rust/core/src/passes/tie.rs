//! Tying an embedding table to the layer that scores the tokens, where the exporter stored it again, transposed.

use rustc_hash::FxHashMap;

use super::open_scopes;
use crate::ir::{Attribute, Graph, Known, Name, Op, Operation, Role, Tensor, Value, ValueId};
use crate::passes::names::TIE_WEIGHTS;
use crate::rewrite::Ledger;

/// Two matrices are read in full only if so many of their elements agree.
const SAMPLES: u64 = 8;
/// A layer is held against no more tables of its size than this.
const MAX_CANDIDATES: usize = 16;

/// Keeps factors out of the weights that may be tied once the run has saved a node for each.
pub fn reserve(graph: &mut Graph, ledger: &Ledger) {
    let pairs = if ledger.allows(&TIE_WEIGHTS) { pairs(graph, looks_transposed) } else { Vec::new() };
    graph.locks.weights = pairs.into_iter().map(|(_, copy)| copy).collect();
}

pub fn tie_weights(graph: &mut Graph, ledger: &mut Ledger) {
    if !ledger.allows(&TIE_WEIGHTS) || ledger.policy.spare_nodes == 0 {
        return;
    }
    // Each tie takes a Transpose, for which the run must have saved a node.
    for (table, copy) in pairs(graph, is_transposed).into_iter().take(ledger.policy.spare_nodes) {
        ledger.edit(graph, &TIE_WEIGHTS, |graph| graph.value(copy).describe(), |graph| tie(graph, table, copy));
    }
}

/// Each table with the weight that is its copy.
fn pairs(graph: &Graph, is_copy: fn(Value, Value) -> Known<bool>) -> Vec<(ValueId, ValueId)> {
    let constants = open_scopes(graph).into_iter().flat_map(|scope| graph.scope(scope).initializers());
    let (tables, others): (Vec<Value>, Vec<Value>) =
        constants.filter(|&it| matrix(it).is_some()).partition(|&it| is_table(it));
    let mut by_dims = FxHashMap::<Vec<i64>, Vec<Value>>::default();
    for table in tables {
        by_dims.entry(matrix(table).map_or(Vec::new(), |it| vec![it.dims()[1], it.dims()[0]])).or_default().push(table);
    }
    let pair = |copy: Value| {
        let mut candidates = by_dims.get(matrix(copy)?.dims())?.iter().take(MAX_CANDIDATES);
        Some((candidates.find(|&&table| is_copy(table, copy) == Ok(true))?.id, copy.id))
    };
    others.into_iter().filter_map(pair).collect()
}

fn matrix(value: Value<'_>) -> Option<&Tensor> {
    let tensor = value.editable().ok().filter(|it| it.dims().len() == 2 && it.dtype().is_float() && !it.is_small());
    tensor.filter(|_| value.is_used() && !value.is_output())
}

fn is_table(value: Value) -> bool {
    value.reads().any(|(reader, slot)| reader.op().role(slot) == Some(Role::Table))
}

fn is_transposed(table: Value, copy: Value) -> Known<bool> {
    Ok(looks_transposed(table, copy)?
        && copy.constant()?.transposed(&[1, 0], &table.graph.scratch)?.equals(table.constant()?)?)
}

fn looks_transposed(table: Value, copy: Value) -> Known<bool> {
    let (ours, theirs) = (table.constant()?, copy.constant()?);
    let (Some(width), true) = (ours.dtype().width(), ours.dtype() == theirs.dtype()) else { return Ok(false) };
    let [rows, columns] = [0, 1].map(|axis| ours.dims()[axis] as u64);
    let element = |tensor: &Tensor, index: u64| {
        let mut bytes = vec![0; width];
        tensor.data()?.read_at(index * width as u64, &mut bytes)?;
        Known::Ok(bytes)
    };
    for sample in 0..SAMPLES {
        let (row, column) = (rows * sample / SAMPLES, columns * (SAMPLES - 1 - sample) / SAMPLES);
        if element(ours, row * columns + column)? != element(theirs, column * rows + row)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn tie(graph: &mut Graph, table: ValueId, copy: ValueId) {
    let (old, home) = (graph.value(copy), graph.value(table).scope());
    let shared = home.shared_with(old.scope()).id;
    let (place, name, fact): (_, Name, _) = (old.place_before_readers(), old.name().clone(), old.fact().clone());
    graph.hoist(table, shared);
    let transpose = Operation { attributes: vec![Attribute::new("perm", vec![1, 0])], ..Op::Transpose.into() };
    let new = graph.add_simple_node(place, transpose, &[Some(table)], name);
    graph.set_fact(new, fact);
    graph.replace_value(copy, new);
    graph.remove_unused(vec![copy]);
}
