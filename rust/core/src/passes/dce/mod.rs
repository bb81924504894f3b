//! Removing what no output depends on.

mod bodies;

use rustc_hash::{FxHashMap, FxHashSet};

use super::open_scopes;
use crate::ir::{Graph, Model, Name, NodeId, Op, ScopeId, Trait, Value, ValueId};
use crate::passes::names::{DEAD_CODE, DEAD_INDICES};
use crate::rewrite::Ledger;

/// Patches clear up after themselves, so this finds what was dead in the input, and outputs that fell out of use.
pub fn remove_dead_code(graph: &mut Graph, ledger: &mut Ledger) {
    // Inner scopes go first, so an output that an If or a Loop drops leaves work in its bodies for another round.
    loop {
        let steps = ledger.steps;
        for scope in open_scopes(graph).into_iter().rev() {
            clear_scope(graph, scope, ledger);
        }
        if ledger.steps == steps {
            return;
        }
    }
}

fn clear_scope(graph: &mut Graph, scope: ScopeId, ledger: &mut Ledger) {
    let nodes: Vec<NodeId> = graph.scope(scope).nodes().map(|node| node.id).collect();
    for id in nodes.into_iter().rev() {
        let node = graph.node(id);
        if node.input_slots().last() == Some(None) {
            drop_trailing_gaps(graph, id, ledger);
        }
        let node = graph.node(id);
        if node.outputs().all(Value::is_used) {
            continue;
        }
        if !node.is_unused() {
            drop_optional_outputs(graph, id, ledger);
            bodies::drop_unread_outputs(graph, id, ledger);
        } else {
            ledger.edit_node(graph, &DEAD_CODE, id, |graph| graph.remove_node(id));
        }
    }
    let unused = graph.scope(scope).initializers().filter(|value| !value.is_used() && !value.is_input());
    for id in unused.map(|value| value.id).collect::<Vec<ValueId>>() {
        ledger.edit(graph, &DEAD_CODE, |graph| graph.value(id).describe(), |graph| graph.remove_unused(vec![id]));
    }
}

/// onnxruntime's optimiser takes some inputs for given if they are listed, and crashes.
fn drop_trailing_gaps(graph: &mut Graph, id: NodeId, ledger: &mut Ledger) {
    let node = graph.node(id);
    if node.is_open() && !node.op().is(Trait::ControlFlow) && !node.op().arity().is_variadic {
        let mut inputs: Vec<_> = node.input_slots().map(|input| input.map(|input| input.id)).collect();
        while inputs.pop_if(|last| last.is_none()).is_some() {}
        ledger.edit_node(graph, &DEAD_CODE, id, |graph| graph.set_inputs(id, &inputs));
    }
}

/// Not for Split or BatchNormalization, where the number of outputs selects what the node does.
fn drop_optional_outputs(graph: &mut Graph, id: NodeId, ledger: &mut Ledger) {
    use Op::*;
    let outputs = graph.node(id).output_slots().len();
    for slot in (0..outputs).rev() {
        let node = graph.node(id);
        let is_optional = match node.op() {
            SoftmaxCrossEntropyLoss | Unique => slot > 0 && slot + 1 == node.output_slots().len(),
            op => op.is(Trait::OptionalOutputs) && slot > 0,
        };
        // Without its indices onnxruntime takes another kernel, which settles ties of 0.0 and -0.0 otherwise.
        let rule = if node.op() == MaxPool { &DEAD_INDICES } else { &DEAD_CODE };
        if is_optional && node.is_open() && node.optional_output(slot).is_some_and(|output| !output.is_used()) {
            ledger.edit_node(graph, rule, id, |graph| graph.omit_output(id, slot));
        }
    }
}

/// Removes the functions that nothing calls, and the opset imports that nothing needs.
pub fn remove_dead_definitions(model: &mut Model, ledger: &mut Ledger) {
    let mut uncalled: FxHashMap<_, ScopeId> =
        model.functions.iter().map(|function| (function.id.clone(), function.body)).collect();
    let (mut domains, mut pending) = (FxHashSet::from_iter([Name::default()]), vec![ScopeId::MAIN]);
    while let Some(root) = pending.pop() {
        for node in model.graph.scope(root).all_nodes() {
            if !node.domain().is_empty() && !domains.contains::<[u8]>(node.domain()) {
                domains.insert(node.domain().into());
            }
            if !uncalled.is_empty() {
                pending.extend(uncalled.remove(&node.callee()));
            }
        }
    }
    model.functions.retain(|function| {
        let is_dead = uncalled.contains_key(&function.id)
            && ledger.admit(&DEAD_CODE, || format!("the function {:?}", function.id.name));
        if is_dead {
            function.scopes().for_each(|scope| model.graph.remove_scope(scope));
        } else {
            domains.insert(function.id.domain.clone());
        }
        !is_dead
    });
    // A model must import something.
    if model.opset_imports.iter().all(|import| !domains.contains(&import.domain)) {
        return;
    }
    model.opset_imports.retain(|import| {
        domains.contains(&import.domain) || !ledger.admit(&DEAD_CODE, || format!("the import of {:?}", import.domain))
    });
}
