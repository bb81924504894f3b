//! What the declarations of a model's inputs say.
//!
//! People give one name to dims that differ, and no runtime checks it. So each dynamic dim is a symbol of its own.

use rustc_hash::FxHashMap;

use crate::Options;
use crate::dim::{Dim, Symbol};
use crate::ir::{DeclaredDim, Fact, Graph, MAX_RANK, Name, Origin, Value, ValueId};

/// The facts of the inputs. The graph is told where each symbol comes from.
pub fn declared(graph: &mut Graph, options: &Options) -> Vec<(ValueId, Fact)> {
    let (mut origins, mut namesakes) = (FxHashMap::default(), FxHashMap::<Name, Symbol>::default());
    let fact = |input: Value| {
        let declaration = input.declaration().cloned().unwrap_or_default();
        let dim = |(axis, declared): (usize, &DeclaredDim)| {
            if let Some(size) = declared.extent.size() {
                return Dim::from(size);
            }
            let (own, name) = (Symbol::of_input(input.id.index(), axis), declared.extent.name().cloned());
            let namesake = name.clone().map_or(own, |name| *namesakes.entry(name).or_insert(own));
            let symbol = if options.distinct_dims { own } else { namesake };
            origins.entry(symbol).or_insert(Origin { input: input.id, axis, name, namesake });
            if options.nonempty_dims { symbol.nonzero() } else { symbol }.into()
        };
        let stated = declaration.shape().filter(|shape| (1..=MAX_RANK).contains(&shape.len()));
        let shape = stated.map(|shape| shape.iter().enumerate().map(dim).collect());
        let is_loose_scalar = declaration.shape().is_some_and(<[_]>::is_empty);
        (input.id, Fact { shape, is_loose_scalar, ..Fact::of_type(&declaration) })
    };
    let facts = graph.main().inputs().map(fact).collect();
    graph.origins = origins;
    facts
}
