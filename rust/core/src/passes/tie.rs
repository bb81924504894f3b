//! Tying an embedding table to the layer that scores the tokens, where the exporter stored it again, transposed.

use rustc_hash::FxHashMap;

use super::open_scopes;
use crate::ir::{Attribute, Graph, Known, Name, Op, Operation, Tensor, Value, ValueId};
use crate::rewrite::Ledger;
use crate::rules::table::TIE_WEIGHTS;

/// Two matrices are read in full only if so many of their elements agree.
const SAMPLES: u64 = 8;
/// A layer is held against no more tables of its size than this.
const MAX_CANDIDATES: usize = 16;

pub fn tie_weights(graph: &mut Graph, ledger: &mut Ledger) {
    if !ledger.allows(&TIE_WEIGHTS) {
        return;
    }
    let constants = open_scopes(graph).into_iter().flat_map(|scope| graph.scope(scope).initializers());
    let (tables, others): (Vec<Value>, Vec<Value>) =
        constants.filter(|&it| matrix(it).is_some()).partition(|&it| is_table(it));
    let mut by_dims = FxHashMap::<Vec<i64>, Vec<Value>>::default();
    for table in tables {
        by_dims.entry(matrix(table).map_or(Vec::new(), |it| vec![it.dims()[1], it.dims()[0]])).or_default().push(table);
    }
    let pair = |copy: Value| {
        let mut candidates = by_dims.get(matrix(copy)?.dims())?.iter().take(MAX_CANDIDATES);
        Some((candidates.find(|&&table| is_transpose(table, copy) == Ok(true))?.id, copy.id))
    };
    // Each tie takes a Transpose, for which the run must have saved a node.
    let pairs: Vec<_> = others.into_iter().filter_map(pair).take(graph.policy.spare_nodes).collect();
    for (table, copy) in pairs {
        ledger.edit(graph, &TIE_WEIGHTS, |graph| graph.value(copy).describe(), |graph| tie(graph, table, copy));
    }
}

fn matrix(value: Value<'_>) -> Option<&Tensor> {
    let tensor = value.editable().ok().filter(|it| it.dims().len() == 2 && it.dtype().is_float() && !it.is_small());
    tensor.filter(|_| value.is_used() && !value.is_output())
}

fn is_table(value: Value) -> bool {
    value.readers().any(|reader| reader.op() == Op::Gather && reader.input(0) == value)
}

fn is_transpose(table: Value, copy: Value) -> Known<bool> {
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
    Ok(theirs.transposed(&[1, 0], &table.graph.scratch)?.equals(ours)?)
}

fn tie(graph: &mut Graph, table: ValueId, copy: ValueId) {
    let (old, home) = (graph.value(copy), graph.value(table).scope());
    let shared = home.ancestors().find(|scope| scope.encloses(old.scope())).expect("the main graph encloses both").id;
    let (place, name, fact): (_, Name, _) = (old.place_before_readers(), old.name().clone(), old.fact().clone());
    graph.hoist(table, shared);
    let transpose = Operation { attributes: vec![Attribute::new("perm", vec![1, 0])], ..Op::Transpose.into() };
    let new = graph.add_simple_node(place, transpose, &[Some(table)], name);
    graph.set_fact(new, fact);
    graph.replace_value(copy, new);
    graph.remove_unused(vec![copy]);
}
