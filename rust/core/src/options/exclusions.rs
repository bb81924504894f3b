//! The layers that the user excludes from the lossy steps.

use rustc_hash::FxHashSet;

use super::patterns::Patterns;
use crate::ir::{Model, Name, Node, Scope, Value};
use crate::weights::Span;

pub struct Exclusions<'o> {
    patterns: Patterns<'o>,
    /// For each pattern, whether it has matched a name so far.
    has_matched: Vec<bool>,
    /// Where the named weights are stored. Folding a Transpose renames a weight, but leaves its bytes in place.
    spans: FxHashSet<(usize, u64, u64)>,
}

impl<'o> Exclusions<'o> {
    pub fn new(patterns: &'o [String]) -> Self {
        Self {
            patterns: Patterns::new(patterns),
            has_matched: vec![false; patterns.len()],
            spans: FxHashSet::default(),
        }
    }

    /// Takes note of the names that `model` has now.
    pub fn look_at(&mut self, model: &Model) {
        if self.has_matched.is_empty() {
            return;
        }
        for scope in model.roots().flat_map(|root| model.graph.scope(root).all_scopes()) {
            for name in scope.nodes().map(|node| &node.label().name).chain(scope.values().map(Value::name)) {
                self.patterns.matching(name).for_each(|index| self.has_matched[index] = true);
            }
            let named: Vec<_> = Scope::initializers(scope).filter(|weight| self.names(weight.name())).collect();
            self.spans.extend(named.into_iter().filter_map(span));
        }
    }

    pub fn first_unmatched(&self) -> Option<&str> {
        self.has_matched.iter().position(|has_matched| !has_matched).map(|index| self.patterns.text(index))
    }

    /// Whether the node is of an operator that is kept, or is named itself, by its result or by a weight.
    pub fn includes(&self, node: Node) -> bool {
        node.is_kept()
            || self.names(&node.label().name)
            || node.outputs().any(|output| self.names(output.name()))
            || node.inputs().any(|input| self.includes_weight(input))
    }

    pub fn includes_weight(&self, value: Value) -> bool {
        value.constant().is_ok() && (self.names(value.name()) || span(value).is_some_and(|it| self.spans.contains(&it)))
    }

    fn names(&self, name: &Name) -> bool {
        self.patterns.matching(name).next().is_some()
    }
}

fn span(weight: Value) -> Option<(usize, u64, u64)> {
    weight.constant().ok()?.data().ok()?.origin().map(Span::identity)
}
