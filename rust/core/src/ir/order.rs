//! The order of a scope's nodes: a linked list, with positions that tell in O(1) which of two comes first.

use super::{Graph, Node, NodeId, Scope, ScopeId, User, Value};

/// The room left after a node that is appended, and after one that is pushed along to make room.
const WIDE_GAP: u64 = 1 << 32;
const NARROW_GAP: u64 = 1 << 10;

#[derive(Clone, Copy)]
pub enum Place {
    Before(NodeId),
    After(NodeId),
    Start(ScopeId),
    End(ScopeId),
}

impl Node<'_> {
    /// Whether this node comes before another of the same scope.
    pub fn precedes(self, other: Self) -> bool {
        self.position() < other.position()
    }

    pub(super) fn position(self) -> u64 {
        self.graph.nodes[self.id.index()].position
    }
}

impl Value<'_> {
    /// For a node that is to compute this constant: right before its only reader, so that a runtime which goes in
    /// order holds one such result at a time.
    pub fn place_before_readers(self) -> Place {
        match self.uses().collect::<Vec<_>>()[..] {
            [(User::Node(node), _)] if self.graph.node(node).scope() == self.scope() => Place::Before(node),
            _ => Place::Start(self.scope().id),
        }
    }

    /// The first place at which a new node can read this value.
    pub fn place_after_producer(self) -> Place {
        self.any_producer().map_or(Place::Start(self.scope().id), |node| Place::After(node.id))
    }
}

impl Graph {
    /// The node of `scope` that is `user`, or has it in a subgraph. `None` for an output of `scope` itself.
    pub fn user_within<'g>(&'g self, user: User, scope: Scope) -> Option<Node<'g>> {
        let innermost = match user {
            User::Node(node) => Some(self.node(node)),
            User::Output(inner) => self.scope(inner).owner(),
        };
        std::iter::successors(innermost, |node| node.scope().owner()).find(|node| node.scope().id == scope.id)
    }

    pub(super) fn attach(&mut self, id: NodeId, place: Place) {
        let (scope, previous, next) = match place {
            Place::Before(next) => (self.nodes[next.index()].scope, self.nodes[next.index()].previous, Some(next)),
            Place::After(node) => (self.nodes[node.index()].scope, Some(node), self.nodes[node.index()].next),
            Place::Start(scope) => (scope, None, self.scopes[scope.index()].first),
            Place::End(scope) => (scope, self.scopes[scope.index()].last, None),
        };
        self.nodes[id.index()].scope = scope;
        self.join(scope, previous, Some(id));
        self.join(scope, Some(id), next);
        self.number(id);
    }

    pub(super) fn detach(&mut self, id: NodeId) {
        let node = &self.nodes[id.index()];
        self.join(node.scope, node.previous, node.next);
    }

    fn join(&mut self, scope: ScopeId, previous: Option<NodeId>, next: Option<NodeId>) {
        match previous {
            Some(previous) => self.nodes[previous.index()].next = next,
            None => self.scopes[scope.index()].first = next,
        }
        match next {
            Some(next) => self.nodes[next.index()].previous = previous,
            None => self.scopes[scope.index()].last = previous,
        }
    }

    /// Gives a node a position between its neighbours'. Where there is none, the nodes after it are spread out
    /// over a stretch that grows with the square of their number, which keeps the cost logarithmic on average.
    fn number(&mut self, id: NodeId) {
        let low = self.node(id).previous().map_or(0, Node::position);
        let (mut count, mut beyond) = (1, self.node(id).next());
        while let Some(node) = beyond.filter(|node| node.position() - low <= count * count) {
            (count, beyond) = (count + 1, node.next());
        }
        let gap = match beyond {
            None => WIDE_GAP,
            // Nodes tend to come in runs, each after the last.
            Some(node) if count == 1 => ((node.position() - low) / 2).min(NARROW_GAP),
            Some(node) => (node.position() - low) / (count + 1),
        };
        let mut next = Some(id);
        for step in 1..=count {
            let node = &mut self.nodes[next.expect("these nodes were just counted").index()];
            (node.position, next) = (low + step * gap, node.next);
        }
    }
}
