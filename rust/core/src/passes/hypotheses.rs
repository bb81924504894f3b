//! What an Attention will demand of the inputs' dims once it is written, and what it takes to get there.
//!
//! Nothing in a written-out decoder proves that its layers' caches have one length, or that it has any tokens. So
//! these are supposed, and a result is kept only if its own nodes prove them: it then refuses every input on which it
//! could differ.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::open_scopes;
use crate::dim::{Dim, Symbol};
use crate::infer::Claim;
use crate::ir::{Graph, Node, Op, Scope, ScopeId};

const TOKENS: usize = 2;

/// For a graph whose values have their facts.
pub fn for_attention(graph: &Graph) -> Vec<(ScopeId, Claim)> {
    let has_softmax = |&scope: &ScopeId| graph.scope(scope).nodes().any(|node| node.op() == Op::Softmax);
    let of_scope = |scope: ScopeId| within(graph.scope(scope)).into_iter().map(move |claim| (scope, claim));
    open_scopes(graph).into_iter().filter(has_softmax).flat_map(of_scope).collect()
}

fn within(scope: Scope) -> Vec<Claim> {
    let origins = &scope.graph.origins;
    let lengths: IndexSet<Symbol> =
        scope.nodes().filter_map(cached_length).filter(|it| origins.contains_key(it)).collect();
    let mut first_by_name = FxHashMap::default();
    let mut equalities: IndexSet<(Symbol, Dim)> = IndexSet::new();
    for &length in &lengths {
        equalities.insert((length, (*first_by_name.entry(origins[&length].namesake).or_insert(length)).into()));
    }
    equalities.extend(scope.nodes().flat_map(borrowed_sizes));
    let mut others: Vec<Symbol> = origins.keys().copied().filter(|symbol| !lengths.contains(symbol)).collect();
    others.sort_unstable();
    let equalities = equalities.into_iter().map(|(symbol, dim)| Claim::Equal(symbol.into(), dim));
    equalities.chain(others.into_iter().map(|symbol| Claim::Nonzero(symbol.into()))).collect()
}

/// How many past tokens an input holds that a node joins to new ones.
fn cached_length(node: Node) -> Option<Symbol> {
    let is_join = node.op() == Op::Concat && node.input_slots().len() == 2 && node.axis_or(0) == Ok(TOKENS);
    let past = node.optional_input(0).filter(|past| is_join && past.is_input() && past.rank() == Ok(4))?;
    Some(Symbol::of_input(past.id.index(), TOKENS))
}

/// The entries of a Reshape's target that were read from another input's dim of the same name, each with the dim that
/// it stands for. Such a Reshape does not broadcast: where the two differ, it mixes up the axes.
fn borrowed_sizes(node: Node) -> Vec<(Symbol, Dim)> {
    let reshaped = (node.op() == Op::Reshape).then(|| node.input(1).contents().ok().zip(node.input(0).shape().ok()));
    let borrowed = |(entry, dim): (&Dim, &Dim)| {
        let symbol = entry.symbol().filter(|&symbol| dim.has_only(|own| own != symbol))?;
        (node.graph.by_name(entry) == node.graph.by_name(dim)).then(|| (symbol, dim.clone()))
    };
    reshaped.flatten().into_iter().flat_map(|(target, source)| target.iter().zip(source)).filter_map(borrowed).collect()
}
