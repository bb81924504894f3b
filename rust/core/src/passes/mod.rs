//! Work that looks at more than a node and those before it. The pipeline puts it in order.

pub mod annotate;
mod constants;
mod cse;
pub mod dce;
pub mod decoder;
pub mod fold;
pub mod hypotheses;
pub mod inline;
pub mod interface;
pub mod legalize;
pub mod names;
mod sizes;
pub mod sweep;
pub mod tie;
pub mod transpose;

use crate::ir::{Graph, Scope, ScopeId, Trait};

/// The main graph and the subgraphs of sound control flow, outer ones first. What an unknown operator does with
/// its subgraphs is unknown too, so they are left as they are.
pub fn open_scopes(graph: &Graph) -> Vec<ScopeId> {
    let mut scopes = vec![ScopeId::MAIN];
    let mut next = 0;
    while let Some(&scope) = scopes.get(next).filter(|_| graph.has_subgraphs()) {
        let owners = graph.scope(scope).nodes().filter(|node| node.op().is(Trait::ControlFlow));
        scopes.extend(owners.flat_map(|owner| owner.subgraphs()).map(|scope: Scope| scope.id));
        next += 1;
    }
    scopes
}
