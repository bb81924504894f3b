//! The edits that rewrites are made of: replacing a value, and removing what that leaves unused.

use super::graph::State;
use super::{DeclaredDim, Definition, Graph, NodeId, Op, Place, ScopeId, Tensor, User, Value, ValueId};
use crate::dim::Dim;

impl Value<'_> {
    /// Whether `new` could stand in for this value only behind an Identity. An output needs a value of its own,
    /// since it lends that value its name, and runtimes want it defined in the scope that returns it.
    pub fn needs_identity_for(self, new: Self) -> bool {
        self.is_output() && !self.can_pass_name_to(new) && !new.constant().is_ok_and(Tensor::is_small)
    }

    fn can_pass_name_to(self, new: Self) -> bool {
        let is_sparse = matches!(new.definition(), Definition::Sparse(_));
        let misleads = || self.may_be_misdeclared() && new.readers().any(|reader| Some(reader) != self.any_producer());
        !new.is_input() && !new.is_output() && !is_sparse && new.scope() == self.scope() && !misleads()
    }

    /// Whether this is an output whose declared rank or sizes are not proved. Runtimes believe them, and optimise
    /// whatever reads it by them.
    pub fn may_be_misdeclared(self) -> bool {
        let is_proved = |declared: &[DeclaredDim]| {
            let fits = |(declared, dim): (&DeclaredDim, &Dim)| declared.extent.size().is_none_or(|size| *dim == size);
            self.shape().is_ok_and(|shape| shape.len() == declared.len() && declared.iter().zip(shape).all(fits))
        };
        let declared = |(user, slot): (User, usize)| match user {
            User::Output(scope) => self.graph.scopes[scope.index()].outputs[slot].declaration.as_ref()?.shape(),
            User::Node(_) => None,
        };
        self.is_output() && !self.uses().filter_map(declared).all(is_proved)
    }
}

impl Graph {
    /// Makes every user of `old` read `new`, which must be defined ahead of them.
    pub fn replace_value(&mut self, old: ValueId, new: ValueId) {
        self.record_replacement(old, new);
        let as_output = if self.value(old).is_output() { self.output_for(old, new) } else { new };
        while let Some(&(user, slot)) = self.values[old.index()].uses.last() {
            self.redirect(user, slot as usize, if matches!(user, User::Node(_)) { new } else { as_output });
        }
    }

    /// A value equal to `new` that has taken over the name of the output `old`.
    fn output_for(&mut self, old: ValueId, new: ValueId) -> ValueId {
        let (output, source) = (self.value(old), self.value(new));
        let (name, scope) = (output.name().clone(), output.scope().id);
        if output.can_pass_name_to(source) {
            self.rename(new, name);
            return new;
        }
        if !output.needs_identity_for(source)
            && let Ok(small) = source.constant()
        {
            return self.add_constant(scope, name, small.clone());
        }
        let place = match (output.any_producer(), source.any_producer()) {
            // A patch may compute an absorbed output later than it was.
            (Some(old), Some(new)) if new.scope().id == scope && old.precedes(new) => Place::After(new.id),
            (old, _) => old.map_or(Place::End(scope), |node| Place::Before(node.id)),
        };
        let fact = source.fact().clone();
        let copy = self.add_simple_node(place, Op::Identity.into(), &[Some(new)], name);
        self.set_fact(copy, fact);
        copy
    }

    /// Removes a node whose outputs are unused, and all that only it kept alive.
    pub fn remove_node(&mut self, node: NodeId) {
        let mut freed = Vec::new();
        self.discard_node(node, &mut freed);
        self.remove_unused(freed);
    }

    /// Removes those of `candidates` that nothing uses, and all that only they kept alive.
    pub fn remove_unused(&mut self, mut candidates: Vec<ValueId>) {
        while let Some(id) = candidates.pop() {
            let value = self.value(id);
            if value.is_used() || value.is_input() {
                continue;
            }
            match value.any_producer() {
                Some(node) if node.is_unused() => self.discard_node(node.id, &mut candidates),
                Some(_) => {}
                None => self.discard_value(id),
            }
        }
    }

    /// Empties a scope that nothing will refer to again.
    pub fn remove_scope(&mut self, scope: ScopeId) {
        let mut freed = Vec::new();
        self.discard_scope(scope, &mut freed);
        self.remove_unused(freed);
    }

    fn discard_node(&mut self, id: NodeId, freed: &mut Vec<ValueId>) {
        freed.extend(self.set_inputs(id, &[]));
        self.detach(id);
        let node = &mut self.nodes[id.index()];
        (node.state, node.label, node.has_subgraphs) = (State::Removed, None, false);
        let (attributes, outputs) = (std::mem::take(&mut node.operation.attributes), std::mem::take(&mut node.outputs));
        outputs.into_iter().flatten().for_each(|output| self.discard_value(output));
        attributes.iter().flat_map(|attribute| attribute.scopes()).for_each(|&scope| self.discard_scope(scope, freed));
    }

    fn discard_scope(&mut self, scope: ScopeId, freed: &mut Vec<ValueId>) {
        freed.extend(self.take_outputs(scope).into_iter().map(|(value, _)| value));
        while let Some(last) = self.scopes[scope.index()].last {
            self.discard_node(last, freed);
        }
        let owned: Vec<ValueId> =
            self.scope(scope).initializers().chain(self.scope(scope).inputs()).map(|value| value.id).collect();
        owned.into_iter().for_each(|value| self.discard_value(value));
        self.scopes[scope.index()] = Default::default();
    }

    fn discard_value(&mut self, id: ValueId) {
        let value = &mut self.values[id.index()];
        (value.definition, value.name, value.fact, value.declaration) =
            (Definition::Removed, Default::default(), Default::default(), None);
    }
}
