//! A set of nodes that can take another layout together: growing it, and counting what that would gain.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::handlers::Handler;
use crate::ir::{Known, Node, NodeId, Op, Permutation, Reason, User, Value, ValueId, matches};
use crate::rewrite::Draft;

/// The nodes that earlier regions have tried, by the permutation of their operands. Meeting one again would only
/// find the same region, so the pass stays linear.
pub type Tried = FxHashMap<Permutation, FxHashSet<NodeId>>;

#[derive(Default)]
pub struct Region {
    /// The values that the nodes read or compute in another layout, each with the permutation that gives it.
    pub values: IndexMap<ValueId, Permutation, FxBuildHasher>,
    /// Each node as it will be, with the input slots at which it reads permuted values.
    pub nodes: IndexMap<NodeId, (Draft, Vec<bool>), FxBuildHasher>,
    pub rounds: bool,
}

/// The operand and the permutation of the Transpose that computes `value`.
pub fn transposed_from(value: Value<'_>) -> Option<(Value<'_>, Permutation)> {
    let transpose = value.produced_by(Op::Transpose).ok()?;
    Some((transpose.input(0), transpose.permutation().ok()?))
}

impl Region {
    /// Follows producers and consumers from `seed`, through all nodes that `admits` lets in.
    pub fn grow(
        seed: Value,
        perm: Permutation,
        admits: &dyn Fn(&Handler, Node) -> bool,
        tried: &mut Tried,
    ) -> Known<Self> {
        let (graph, mut region) = (seed.graph, Self::default());
        let mut pending = vec![(seed, perm)];
        while let Some((value, perm)) = pending.pop() {
            if let Some(known) = region.values.get(&value.id) {
                matches(*known == perm)?;
                continue;
            }
            region.values.insert(value.id, perm.clone());
            if perm.is_identity() || value.scope() != seed.scope() {
                continue;
            }
            let handler =
                |node| Handler::of(node).ok().filter(|handler| node.scope() == seed.scope() && admits(handler, node));
            if let Some(producer) = value.any_producer()
                && let Some(handler) = handler(producer)
                && let Some(input) = handler.input_perm(&perm)
            {
                region.add(producer, &handler, input, perm.clone(), tried, &mut pending)?;
            }
            // Other readers of an operand from outside gain nothing by joining, unless it comes from a Transpose.
            if !region.computes(value) && transposed_from(value).is_none() {
                continue;
            }
            for (user, slot) in value.uses() {
                if let User::Node(user) = user
                    && !region.nodes.contains_key(&user)
                    && let Some(handler) = handler(graph.node(user)).filter(|handler| handler.permutes(slot))
                {
                    region.add(
                        graph.node(user),
                        &handler,
                        perm.clone(),
                        handler.output_perm(&perm),
                        tried,
                        &mut pending,
                    )?;
                }
            }
        }
        Ok(region)
    }

    fn add<'g>(
        &mut self,
        node: Node<'g>,
        handler: &Handler<'g>,
        input: Permutation,
        output: Permutation,
        tried: &mut Tried,
        pending: &mut Vec<(Value<'g>, Permutation)>,
    ) -> Known<()> {
        if self.nodes.contains_key(&node.id) {
            return Ok(());
        }
        let Ok(draft) = handler.rewritten(&input, &output) else { return Ok(()) };
        if !tried.entry(input.clone()).or_default().insert(node.id) {
            return Err(Reason::NO_MATCH);
        }
        self.nodes.insert(node.id, (draft, (0..node.input_slots().len()).map(|slot| handler.permutes(slot)).collect()));
        self.rounds |= handler.rounds();
        pending.extend(handler.permuted_inputs().map(|value| (value, input.clone())));
        pending.extend(node.outputs().map(|value| (value, output.clone())));
        Ok(())
    }

    pub fn computes(&self, value: Value) -> bool {
        value.any_producer().is_some_and(|producer| self.nodes.contains_key(&producer.id))
    }

    /// The uses of `value` that go on needing its old layout.
    pub fn outer_uses(&self, value: Value) -> impl Iterator<Item = (User, usize)> {
        value.uses().filter(|&(user, slot)| !matches!(user, User::Node(id) if self.nodes.get(&id).is_some_and(|(_, permuted)| permuted[slot])))
    }

    /// The Transpose behind a use, if the permutation that restores the old layout can be merged into it.
    pub fn absorbing<'g>(&self, value: Value<'g>, user: User) -> Option<(Node<'g>, Permutation)> {
        let User::Node(user) = user else { return None };
        let node = Some(value.graph.node(user)).filter(|node| node.op() == Op::Transpose && node.is_open())?;
        Some((node, self.values[&value.id].inverse().then(&node.permutation().ok()?)))
    }

    /// Whether fewer Transposes would be left, and no more nodes.
    pub fn is_gain(&self, near: Node) -> bool {
        let added = |wanted| self.nodes.values().map(|(draft, _)| draft.count(wanted) as isize).sum::<isize>();
        let mut transposes = added(|op| op == Op::Transpose);
        let mut others = added(|op| op != Op::Transpose) - self.nodes.len() as isize;
        for (&id, perm) in self.values.iter().filter(|(_, perm)| !perm.is_identity()) {
            let value = near.graph.value(id);
            let is_inner = |user| matches!(user, User::Node(user) if self.nodes.contains_key(&user));
            if self.computes(value) {
                let mut needs_old = false;
                for (user, _) in self.outer_uses(value) {
                    match self.absorbing(value, user) {
                        // Drafts name the old value, so a member cannot read both layouts.
                        _ if is_inner(user) => return false,
                        Some((node, _)) if self.values.contains_key(&node.output().id) => return false,
                        Some((node, _)) if value.is_float8_or_sub_byte() && node.output().is_output() => return false,
                        Some((node, merged)) if merged.is_identity() => {
                            transposes -= 1;
                            others += isize::from(node.output().is_output());
                        }
                        Some(_) => {}
                        None if value.is_float8_or_sub_byte() => return false,
                        None => needs_old = true,
                    }
                }
                transposes += isize::from(needs_old);
            } else if value.uses().count() > self.outer_uses(value).count() {
                let earlier = transposed_from(value);
                if earlier.is_none() && value.is_float8_or_sub_byte() {
                    return false;
                }
                transposes +=
                    isize::from(earlier.as_ref().is_none_or(|(_, earlier)| !earlier.then(perm).is_identity()));
                // A reader that makes the new layout for itself will share it.
                let is_twin = |(user, _)| {
                    matches!(user, User::Node(user) if near.graph.node(user).op() == Op::Transpose
                        && near.graph.node(user).permutation().as_ref() == Ok(perm)
                        && !self.values.contains_key(&near.graph.node(user).output().id))
                };
                let is_replaced = earlier.is_some() && self.outer_uses(value).all(is_twin);
                transposes -=
                    isize::from(is_replaced) + isize::from(is_replaced && self.outer_uses(value).any(is_twin));
            }
        }
        transposes < 0 && transposes + others <= 0
    }
}
