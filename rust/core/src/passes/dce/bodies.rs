//! The outputs of an If, a Loop or a Scan that nothing reads, and all that their subgraphs do for them.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{AttributeValue, Graph, Node, NodeId, Op, Scope, Value, ValueId};
use crate::ops::control::Layout;
use crate::passes::names::DEAD_CODE;
use crate::rewrite::Ledger;

pub fn drop_unread_outputs(graph: &mut Graph, id: NodeId, ledger: &mut Ledger) {
    let node = graph.node(id);
    let Some(layout) = Layout::of(node).ok().filter(|_| node.is_open()) else { return };
    let mut live: Vec<bool> = node.output_slots().map(|output| output.is_some_and(Value::is_used)).collect();
    // Before opset 11 a Loop must carry something.
    if node.op() == Op::Loop && node.opset() < 11 && layout.carried > 0 && !live[..layout.carried].contains(&true) {
        live[0] = true;
    }
    if live[..layout.carried].contains(&false) {
        node.subgraphs().for_each(|body| mark_needed(body, layout, &mut live));
    }
    if live.contains(&false) {
        ledger.edit_node(graph, &DEAD_CODE, id, |graph| retain_outputs(graph, id, layout, &live));
    }
}

/// A carried value is live too if a later trip needs it for something that is.
fn mark_needed(body: Scope, layout: Layout, live: &mut [bool]) {
    let mut outputs: Vec<Value> = body.exposed().map(|(value, _)| value).collect();
    let returned: Vec<Value> = outputs.drain(layout.leading_outputs..layout.leading_outputs + live.len()).collect();
    let carried = body.inputs().skip(layout.leading_inputs).take(layout.carried);
    let slots: FxHashMap<ValueId, usize> = carried.map(|input| input.id).zip(0..).collect();

    let mut pending = outputs;
    pending.extend(returned.iter().zip(&*live).filter_map(|(&value, &is_live)| is_live.then_some(value)));
    // A node with no outputs at all is there for some effect.
    body.nodes().filter(|node| node.outputs().next().is_none()).for_each(|node| pending.extend(reads(node)));
    let mut seen = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if let Some(&slot) = slots.get(&value.id) {
            pending.extend((!std::mem::replace(&mut live[slot], true)).then_some(returned[slot]));
        } else if let Some(node) = value.any_producer().filter(|node| node.scope() == body && seen.insert(node.id)) {
            pending.extend(reads(node));
        }
    }
}

/// What a node and its subgraphs read.
fn reads(node: Node<'_>) -> impl Iterator<Item = Value<'_>> {
    let scopes = node.subgraphs().flat_map(Scope::all_scopes);
    node.inputs().chain(scopes.flat_map(|scope| scope.nodes().flat_map(Node::inputs).chain(scope.outputs())))
}

/// `items` without those from `first` on that are not `live`.
fn retained<T>(items: impl IntoIterator<Item = T>, first: usize, live: &[bool]) -> Vec<T> {
    let is_kept = |at: usize| at.checked_sub(first).and_then(|slot| live.get(slot)) != Some(&false);
    items.into_iter().enumerate().filter_map(|(at, item)| is_kept(at).then_some(item)).collect()
}

fn retain_outputs(graph: &mut Graph, id: NodeId, layout: Layout, live: &[bool]) {
    let (carried, stacked) = live.split_at(layout.carried);
    for body in graph.node(id).subgraphs().map(|body| body.id).collect::<Vec<_>>() {
        let outputs = graph.take_outputs(body);
        let freed = outputs.iter().map(|&(value, _)| value).collect();
        for (value, declaration) in retained(outputs, layout.leading_outputs, live) {
            graph.add_output(body, value, declaration);
        }
        graph.remove_unused(freed);
        let inputs = retained(graph.scope(body).inputs().map(|input| input.id), layout.leading_inputs, carried);
        graph.retain_inputs(body, &inputs);
    }

    let mut operation = graph.node(id).operation().clone();
    for attribute in operation.attributes.iter_mut().filter(|attribute| attribute.name.starts_with(b"scan_output_")) {
        if let AttributeValue::Ints(each) = &attribute.value {
            attribute.value = retained(each.iter().copied(), 0, stacked).into();
        }
    }
    // An empty list has no type in a file.
    operation.attributes.retain(|attribute| !matches!(&attribute.value, AttributeValue::Ints(each) if each.is_empty()));
    graph.set_operation(id, operation);

    let inputs = graph.node(id).input_slots().map(|input| input.map(|input| input.id));
    let former = graph.set_inputs(id, &retained(inputs, layout.leading_inputs, carried));
    graph.retain_node_outputs(id, live);
    graph.remove_unused(former.into_vec());
}
