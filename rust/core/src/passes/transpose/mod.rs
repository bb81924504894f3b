//! Cancelling Transposes across regions.
//!
//! From each Transpose a region grows through the operators that can take a permutation, across forks and joins.
//! The Transposes on its border are counted before and after, and it is committed whole, only on a strict gain.

mod handlers;
mod region;

use handlers::Handler;
use region::{Region, Tried, transposed_from};
use rustc_hash::{FxHashMap, FxHashSet};

use super::open_scopes;
use crate::ir::{
    Attribute, Fact, Graph, Name, Node, NodeId, Op, Operation, Permutation, Place, ScopeId, Value, ValueId, suffixed,
};
use crate::passes::names::{CANCEL_ACROSS_SUMS, CANCEL_TRANSPOSES};
use crate::rewrite::{self, Ledger, Patch};

pub fn cancel_transposes(graph: &mut Graph, ledger: &mut Ledger) {
    if !ledger.allows(&CANCEL_TRANSPOSES) {
        return;
    }
    for scope in open_scopes(graph) {
        let is_seed = |node: &Node| node.op() == Op::Transpose && node.is_open();
        let mut seeds: Vec<NodeId> = graph.scope(scope).nodes().filter(is_seed).map(|node| node.id).collect();
        if seeds.is_empty() {
            continue;
        }
        // The largest region is not always the best: a branch that meets no other Transpose may add to the border.
        let (after, before) = surroundings(graph, &seeds);
        let mut changed = FxHashSet::default();
        for (needs_after, needs_before) in [(true, true), (true, false), (false, true), (false, false)] {
            let admits =
                |node: Node| (!needs_after || after.contains(&node.id)) && (!needs_before || before.contains(&node.id));
            try_seeds(graph, scope, &seeds, &admits, &mut changed, ledger);
            seeds.retain(|&seed| !graph.node(seed).is_removed());
        }
    }
}

/// The nodes that a permutation could reach from a Transpose, forwards and backwards.
fn surroundings(graph: &Graph, seeds: &[NodeId]) -> (FxHashSet<NodeId>, FxHashSet<NodeId>) {
    let after = reach(graph, seeds, |node| node.outputs().flat_map(Value::readers));
    (after, reach(graph, seeds, |node| node.inputs().filter_map(Value::any_producer)))
}

fn reach<'g, Nodes: Iterator<Item = Node<'g>>>(
    graph: &'g Graph,
    seeds: &[NodeId],
    neighbours: impl Fn(Node<'g>) -> Nodes,
) -> FxHashSet<NodeId> {
    let (mut reached, mut pending) = (FxHashSet::default(), seeds.to_vec());
    while let Some(node) = pending.pop() {
        let passable = neighbours(graph.node(node)).filter(|&next| Handler::of(next).is_ok());
        pending.extend(passable.map(|next| next.id).filter(|&next| reached.insert(next)));
    }
    reached
}

fn try_seeds(
    graph: &mut Graph,
    scope: ScopeId,
    seeds: &[NodeId],
    admits: &dyn Fn(Node) -> bool,
    changed: &mut FxHashSet<NodeId>,
    ledger: &mut Ledger,
) {
    let (mut tried, may_round) = (Tried::default(), ledger.allows(&CANCEL_ACROSS_SUMS));
    for (&id, is_forward) in seeds.iter().flat_map(|seed| [(seed, true), (seed, false)]) {
        let seed = graph.node(id);
        let Some(perm) = (seed.op() == Op::Transpose).then(|| seed.permutation().ok()).flatten() else { continue };
        let (value, perm) = if is_forward { (seed.output(), perm.inverse()) } else { (seed.input(0), perm) };
        let is_promising = value.scope().id == scope
            && (is_forward || value.any_producer().is_some_and(|producer| Handler::of(producer).is_ok()));
        // A node changes once in a pass: its new operands have yet to be inferred.
        let admits = |handler: &Handler, node: Node| {
            !(ledger.policy.keeps_layouts_of_layers && node.op() == Op::MatMul)
                && (admits(node) || node.op() == Op::Shape)
                && (may_round || !handler.rounds())
                && !changed.contains(&node.id)
        };
        if is_promising
            && let Ok(region) = Region::grow(value, perm, &admits, &mut tried)
            && region.is_gain(seed)
        {
            let rule = if region.rounds { &CANCEL_ACROSS_SUMS } else { &CANCEL_TRANSPOSES };
            changed.extend(region.nodes.keys());
            ledger.edit_node(graph, rule, id, |graph| commit(graph, scope, region));
        }
    }
}

/// The region's own values change their layout in place, and new Transposes serve whoever needs the old one.
fn commit(graph: &mut Graph, scope: ScopeId, region: Region) {
    let mut operands = FxHashMap::default();
    let mut absorbing = Vec::new();
    for (&id, perm) in region.values.iter().filter(|(_, perm)| !perm.is_identity()) {
        let value = graph.value(id);
        if !region.computes(value) {
            let (source, perm) =
                transposed_from(value).map_or((id, perm.clone()), |(source, earlier)| (source.id, earlier.then(perm)));
            let place = value
                .any_producer()
                .filter(|_| value.scope().id == scope)
                .map_or(Place::Start(scope), |producer| Place::After(producer.id));
            let name = suffixed(value.name(), "transposed");
            operands
                .insert(id, if perm.is_identity() { source } else { add_transpose(graph, place, source, &perm, name) });
            continue;
        }
        let (mut plain, name) = (Vec::new(), value.name().clone());
        for (user, slot) in region.outer_uses(value) {
            match region.absorbing(value, user) {
                Some((node, merged)) => absorbing.push((node.id, merged)),
                None => plain.push((user, slot)),
            }
        }
        let place = Place::After(value.any_producer().expect("the region computes it").id);
        graph.set_fact(id, permuted(value.fact(), perm));
        graph.rename(id, suffixed(&name, "transposed"));
        if !plain.is_empty() {
            let restored = add_transpose(graph, place, id, &perm.inverse(), name);
            plain.into_iter().for_each(|(user, slot)| graph.redirect(user, slot, restored));
        }
    }
    let mut freed: Vec<ValueId> = operands.values().copied().collect();
    for (id, (mut draft, permuted)) in region.nodes {
        draft.substitute(&|slot, old| operands.get(&old).copied().filter(|_| permuted[slot]));
        freed.extend(rewrite::redraft(graph, id, &draft));
    }
    for (id, merged) in absorbing {
        let node = graph.node(id);
        let patch = if merged.is_identity() {
            Patch::forward(node.input(0))
        } else {
            node.draft().attribute("perm", merged.to_attribute()).into()
        };
        rewrite::apply(graph, id, patch);
    }
    graph.remove_unused(freed);
}

fn permuted(fact: &Fact, perm: &Permutation) -> Fact {
    Fact::tensor(fact.dtype, fact.shape.as_ref().map(|shape| perm.apply(shape).into()))
}

fn add_transpose(graph: &mut Graph, place: Place, source: ValueId, perm: &Permutation, name: Name) -> ValueId {
    let operation = Operation { attributes: vec![Attribute::new("perm", perm.to_attribute())], ..Op::Transpose.into() };
    let result = graph.add_simple_node(place, operation, &[Some(source)], name);
    graph.set_fact(result, permuted(graph.value(source).fact(), perm));
    result
}
