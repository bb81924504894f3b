//! Carrying out a patch.

use super::{Draft, Expr, Patch};
use crate::ir::{Graph, Label, Name, NodeId, Place, ScopeId, ValueId};

/// Returns the nodes that are new or changed, in order.
pub fn apply(graph: &mut Graph, node: NodeId, patch: Patch) -> Vec<NodeId> {
    let mut touched = Vec::new();
    match patch {
        Patch::Become(draft) => {
            let former = redraft(graph, node, draft, &mut touched);
            graph.remove_unused(former);
            touched.push(node);
        }
        Patch::Forward(values) => {
            let mut made = Vec::new();
            for (slot, value) in values.into_iter().enumerate() {
                let Some(old) = graph.node(node).optional_output(slot).filter(|old| old.is_used()).map(|old| old.id)
                else {
                    continue;
                };
                let is_new = !matches!(value, Expr::Existing(_));
                let new = build(graph, node, value, &mut touched).expect("a used output is replaced");
                if is_new {
                    graph.rename(new, graph.value(old).name().clone());
                }
                graph.replace_value(old, new);
                made.push(new);
            }
            graph.remove_node(node);
            graph.remove_unused(made);
        }
        Patch::Inline(scope) => touched = inline(graph, node, scope),
    }
    touched
}

/// Turns `node` into `draft`. Returns its former inputs, which the caller removes if they are now unused.
pub fn redraft(graph: &mut Graph, node: NodeId, draft: Draft, added: &mut Vec<NodeId>) -> Vec<ValueId> {
    if let Some(source) = draft.heir_of.filter(|&source| source != node) {
        graph.set_label(node, graph.node(source).label().clone());
    }
    let inputs: Vec<_> = draft.inputs.into_iter().map(|input| build(graph, node, input, added)).collect();
    graph.set_operation(node, draft.operation);
    graph.set_inputs(node, &inputs).into_vec()
}

/// Adds an expression ahead of `anchor`, under names derived from the anchor's.
fn build(graph: &mut Graph, anchor: NodeId, expr: Expr, added: &mut Vec<NodeId>) -> Option<ValueId> {
    let derived = |stem: &Name, suffix: &str| Name::from([stem, &b"_"[..], suffix.as_bytes()].concat());
    match expr {
        Expr::Omitted => None,
        Expr::Existing(value) => Some(value),
        Expr::Constant(tensor) => {
            let anchor = graph.node(anchor);
            let name =
                if tensor.name().is_empty() { derived(anchor.output().name(), "const") } else { tensor.name().clone() };
            Some(graph.add_constant(anchor.scope().id, name, tensor))
        }
        Expr::Computed(draft) => {
            let Draft { operation, inputs, .. } = *draft;
            let inputs: Vec<_> = inputs.into_iter().map(|input| build(graph, anchor, input, added)).collect();
            let (stem, suffix) = (&graph.node(anchor).label().name, operation.op.name());
            let label = Label {
                name: if stem.is_empty() { Name::default() } else { derived(stem, suffix) },
                ..Label::default()
            };
            let name = derived(graph.node(anchor).output().name(), suffix);
            let node = graph.add_node(Place::Before(anchor), operation, label);
            graph.set_inputs(node, &inputs);
            added.push(node);
            Some(graph.add_node_output(node, name))
        }
    }
}

fn inline(graph: &mut Graph, owner: NodeId, scope: ScopeId) -> Vec<NodeId> {
    let outer = graph.node(owner).scope().id;
    let nodes: Vec<NodeId> = graph.scope(scope).nodes().map(|node| node.id).collect();
    let constants: Vec<ValueId> = graph.scope(scope).initializers().map(|value| value.id).collect();
    nodes.iter().for_each(|&node| graph.move_node(node, Place::Before(owner)));
    constants.into_iter().for_each(|constant| graph.hoist(constant, outer));
    let results: Vec<ValueId> = graph.take_outputs(scope).into_iter().map(|(value, _)| value).collect();
    for (slot, &result) in results.iter().enumerate() {
        if let Some(old) = graph.node(owner).optional_output(slot) {
            graph.replace_value(old.id, result);
        }
    }
    graph.remove_node(owner);
    graph.remove_unused(results);
    nodes
}
