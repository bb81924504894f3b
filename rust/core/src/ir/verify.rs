//! The invariants of a [`Graph`], and their check. Builds with debug assertions run it after every pass.
//!
//! 1. A scope's nodes form a doubly linked list. Each is alive, names that scope as its own, and has a
//!    higher position than the one before it.
//! 2. Every input of a node, and every output of a scope, is alive and defined earlier: in the same scope, or in
//!    an enclosing one ahead of the node that owns the subgraph. So the list is a topological order.
//! 3. Use lists are exact: each use stands once in its value's list, at the position that its edge records.
//! 4. A computed value is an output of its producer, and lives in its producer's scope.
//! 5. A subgraph is owned by the node whose attribute names it, at most [`MAX_NESTING`] deep.
//! 6. An operation has a foreign name exactly if its operator is unknown.
//! 7. Known contents come with a fixed shape of as many elements.

use super::graph::Edge;
use super::{Graph, MAX_NESTING, Model, Op, Scope, User, Value};
use crate::dim::Dim;

type Verdict = Result<(), String>;

pub fn verify(model: &Model) -> Verdict {
    let graph = &model.graph;
    let mut verifier = Verifier { graph, visible: vec![false; graph.values.len()], uses: vec![0; graph.values.len()] };
    model.roots().try_for_each(|root| verifier.scope(graph.scope(root), 0))?;
    let stale = graph.values.iter().zip(&verifier.uses).find(|(value, found)| value.uses.len() != **found);
    stale.map_or(Ok(()), |(value, _)| Err(format!("{:?} lists a use that does not exist", value.name)))
}

struct Verifier<'g> {
    graph: &'g Graph,
    visible: Vec<bool>,
    uses: Vec<usize>,
}

fn require(holds: bool, subject: impl FnOnce() -> String, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(format!("{} {problem}", subject())) }
}

impl Verifier<'_> {
    fn scope(&mut self, scope: Scope, depth: usize) -> Verdict {
        let name = || format!("graph {:?}", scope.label().name);
        require(depth <= MAX_NESTING, name, "is nested too deeply")?;
        scope.inputs().chain(scope.initializers()).try_for_each(|value| self.define(value, scope))?;
        let mut previous = None;
        for node in scope.nodes() {
            let name = || node.describe();
            require(!node.is_removed() && node.scope() == scope && node.previous() == previous, name, "is mislinked")?;
            require(previous.is_none_or(|previous| previous.precedes(node)), name, "is out of order")?;
            require(node.operation().foreign.is_some() == (node.operation().op == Op::Unknown), name, "is misnamed")?;
            for (slot, edge) in self.graph.nodes[node.id.index()].inputs.iter().enumerate() {
                edge.map_or(Ok(()), |edge| self.edge(edge, User::Node(node.id), slot))?;
            }
            for subgraph in node.subgraphs() {
                require(subgraph.owner() == Some(node), name, "does not own its subgraph")?;
                self.scope(subgraph, depth + 1)?;
            }
            for output in node.outputs() {
                require(output.any_producer() == Some(node), name, "does not define its output")?;
                self.define(output, scope)?;
            }
            previous = Some(node);
        }
        require(scope.last_node() == previous, name, "has the wrong last node")?;
        for (slot, output) in self.graph.scopes[scope.id.index()].outputs.iter().enumerate() {
            self.edge(output.edge, User::Output(scope.id), slot)?;
        }
        scope.values().for_each(|value| self.visible[value.id.index()] = false);
        Ok(())
    }

    fn define(&mut self, value: Value, scope: Scope) -> Verdict {
        let name = || format!("{:?}", value.name());
        require(!value.is_removed() && value.scope() == scope, name, "is dead or in the wrong scope")?;
        if let Ok(contents) = value.contents() {
            let fits = value.shape().is_ok_and(|shape| Dim::product(shape) == contents.len() as i64);
            require(fits, name, "has contents that do not fit its shape")?;
        }
        self.visible[value.id.index()] = true;
        Ok(())
    }

    fn edge(&mut self, edge: Edge, user: User, slot: usize) -> Verdict {
        let value = &self.graph.values[edge.value.index()];
        let name = || format!("{:?}", value.name);
        self.uses[edge.value.index()] += 1;
        require(self.visible[edge.value.index()], name, "is used where it is not defined")?;
        require(value.uses.get(edge.position as usize) == Some(&(user, slot as u32)), name, "does not list a use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Declaration, Label, Place, ScopeId};

    #[test]
    fn positions_follow_the_list_however_nodes_crowd_in() {
        let mut graph = Graph::default();
        let main = graph.add_scope(Label::default());
        let mut nodes = vec![graph.add_node(Place::End(main), Op::Relu.into(), Label::default())];
        for index in 0..20_000 {
            let (first, last) = (nodes[0], nodes[index]);
            let places = [Place::Before(last), Place::After(first), Place::Start(main), Place::Before(first)];
            nodes.push(graph.add_node(places[index / 1000 % 4], Op::Relu.into(), Label::default()));
        }
        assert!(graph.main().nodes().is_sorted_by(|a, b| a.precedes(*b)));
    }

    #[test]
    fn a_use_ahead_of_its_definition_is_caught() {
        let mut graph = Graph::default();
        let main = graph.add_scope(Label::default());
        let x = graph.add_input(main, "x".into(), Declaration::default());
        let first = graph.add_simple_node(Place::End(main), Op::Relu.into(), &[Some(x)], "first".into());
        let second = graph.add_simple_node(Place::End(main), Op::Neg.into(), &[Some(first)], "second".into());
        let last = graph.value(second).any_producer().unwrap().id;
        let (opset_imports, functions, unmodelled) = Default::default();
        let mut model = Model { graph, ir_version: 8, opset_imports, functions, has_training_info: false, unmodelled };
        assert_eq!(verify(&model), Ok(()));

        model.graph.move_node(last, Place::Start(ScopeId::MAIN));
        assert_eq!(verify(&model), Err("\"first\" is used where it is not defined".into()));
    }
}
