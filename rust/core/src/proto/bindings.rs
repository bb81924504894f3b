//! The values of one scope by their names, which stay in the graph: a table of copies would be four times the size.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::ir::{Graph, Value, ValueId};

/// A value is filed under the first of its name's [`keys`] that was free.
#[derive(Default)]
pub struct Bindings(FxHashMap<u32, ValueId>);

fn keys(name: &[u8]) -> impl Iterator<Item = u32> {
    (0..).map(move |attempt| xxhash_rust::xxh3::xxh3_64_with_seed(name, attempt) as u32)
}

impl Bindings {
    pub fn reserve(&mut self, count: usize) {
        self.0.reserve(count);
    }

    pub fn get(&self, graph: &Graph, name: &[u8]) -> Option<ValueId> {
        keys(name).map_while(|key| self.0.get(&key).copied()).find(|&id| graph.value(id).name() == name)
    }

    /// Says whether the name was free.
    pub fn insert(&mut self, value: Value) -> bool {
        for key in keys(value.name()) {
            match self.0.entry(key) {
                Entry::Occupied(holder) if value.graph.value(*holder.get()).name() == value.name() => break,
                Entry::Occupied(_) => {}
                Entry::Vacant(place) => {
                    place.insert(value.id);
                    return true;
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Definition, Label};

    #[test]
    fn names_with_one_key_are_told_apart() {
        let mut seen = FxHashMap::default();
        let clash = |name: String| Some([seen.insert(keys(name.as_bytes()).next(), name.clone())?, name.clone()]);
        let names = (0..).map(|number: u32| number.to_string()).find_map(clash).unwrap();
        let (mut graph, mut bindings) = (Graph::default(), Bindings::default());
        let scope = graph.add_scope(Label::default());
        for name in names {
            assert_eq!(bindings.get(&graph, name.as_bytes()), None);
            let [first, second] = [(); 2].map(|()| graph.add_value(scope, name.as_str().into(), Definition::Given));
            assert!(bindings.insert(graph.value(first)) && !bindings.insert(graph.value(second)));
            assert_eq!(bindings.get(&graph, name.as_bytes()), Some(first));
        }
    }
}
