//! The layers that the user excludes from the lossy steps.

use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use crate::ir::{Model, Name, Node, Scope, Value};
use crate::weights::Span;

pub struct Exclusions<'o> {
    patterns: &'o [String],
    /// Those that have matched no name so far.
    unmatched: Vec<&'o String>,
    /// Where the named weights are stored. Folding a Transpose renames a weight, but leaves its bytes in place.
    spans: FxHashSet<(usize, u64, u64)>,
}

impl<'o> Exclusions<'o> {
    pub fn new(patterns: &'o [String]) -> Self {
        Self { patterns, unmatched: patterns.iter().collect(), spans: FxHashSet::default() }
    }

    /// Takes note of the names that `model` has now.
    pub fn look_at(&mut self, model: &Model) {
        let roots = model.roots().filter(|_| !self.patterns.is_empty());
        for scope in roots.flat_map(|root| model.graph.scope(root).all_scopes()) {
            for name in scope.nodes().map(|node| &node.label().name).chain(scope.values().map(Value::name)) {
                self.unmatched.retain(|pattern| !matches(pattern, name));
            }
            let named: Vec<_> = Scope::initializers(scope).filter(|weight| self.names(weight.name())).collect();
            self.spans.extend(named.into_iter().filter_map(span));
        }
    }

    pub fn first_unmatched(&self) -> Option<&str> {
        self.unmatched.first().map(|pattern| pattern.as_str())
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
        self.patterns.iter().any(|pattern| matches(pattern, name))
    }
}

fn span(weight: Value) -> Option<(usize, u64, u64)> {
    weight.constant().ok()?.data().ok()?.origin().map(Span::identity)
}

/// In a pattern, `*` stands for any text. Nothing else is special: names are full of dots and brackets.
fn matches(pattern: &str, name: &[u8]) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern.as_bytes() == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start.as_bytes()).and_then(|rest| rest.strip_suffix(end.as_bytes()));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(&rest[rest.find(part)? + part.len()..])))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_is_any_text_and_nothing_else_is_special() {
        let name = b"layers[0].mlp.up";
        assert!(
            ["*", "layers[0].mlp.up", "*up", "layers*", "*[0]*up*", "l**s*.*.up"].iter().all(|it| matches(it, name))
        );
        assert!(
            !["", "layers", "*mlp", "layers.0*", "*up*mlp*", "layers[0].mlp*mlp.up"].iter().any(|it| matches(it, name))
        );
    }
}
