//! Read-only handles on nodes, values and scopes.

use std::iter::successors;

use bstr::BStr;

use super::graph::{NodeData, ScopeData, State, ValueData};
use super::{
    Attribute, Declaration, Definition, Fact, Foreign, Graph, Label, Name, NodeId, Op, Operation, ScopeId, Status,
    User, ValueId,
};

macro_rules! view {
    ($view:ident, $id:ident, $data:ident, $get:ident, $arena:ident) => {
        #[derive(Clone, Copy)]
        pub struct $view<'g> {
            pub graph: &'g Graph,
            pub id: $id,
        }

        impl PartialEq for $view<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.id == other.id
            }
        }

        impl<'g> $view<'g> {
            fn data(self) -> &'g $data {
                &self.graph.$arena[self.id.index()]
            }
        }

        impl Graph {
            pub fn $get(&self, id: $id) -> $view<'_> {
                $view { graph: self, id }
            }
        }
    };
}

view!(Node, NodeId, NodeData, node, nodes);
view!(Value, ValueId, ValueData, value, values);
view!(Scope, ScopeId, ScopeData, scope, scopes);

impl Graph {
    pub fn main(&self) -> Scope<'_> {
        self.scope(ScopeId::MAIN)
    }

    /// If not, there is no need to look for any.
    pub fn has_subgraphs(&self) -> bool {
        self.scopes.len() > 1
    }

    /// How many nodes, values and scopes there have ever been: the sizes of tables indexed by id.
    pub fn capacity(&self) -> (usize, usize, usize) {
        (self.nodes.len(), self.values.len(), self.scopes.len())
    }
}

impl<'g> Node<'g> {
    /// [`Op::Unknown`] if the node is malformed.
    pub fn op(self) -> Op {
        if self.data().state == State::Sound { self.operation().op } else { Op::Unknown }
    }

    pub fn operation(self) -> &'g Operation {
        &self.data().operation
    }

    pub fn op_type(self) -> &'g BStr {
        self.operation().op_type()
    }

    pub fn domain(self) -> &'g BStr {
        self.operation().domain()
    }

    /// The local function that this node calls, if the model has one of that name.
    pub fn callee(self) -> Foreign {
        let overload = self.operation().foreign.as_ref().map(|foreign| foreign.overload.clone()).unwrap_or_default();
        Foreign { domain: self.domain().into(), name: self.op_type().into(), overload }
    }

    pub fn attributes(self) -> &'g [Attribute] {
        &self.operation().attributes
    }

    pub fn label(self) -> &'g Label {
        static EMPTY: Label = Label { name: Name::new(Vec::new()), unmodelled: Vec::new() };
        self.data().label.as_deref().unwrap_or(&EMPTY)
    }

    /// For messages: the operator, and the node's name or else its output's.
    pub fn describe(self) -> String {
        let output = self.outputs().next().map(Value::name);
        match output.filter(|_| self.label().name.is_empty()) {
            Some(output) => format!("the {} that computes {output:?}", self.op_type()),
            None => format!("{} {:?}", self.op_type(), self.label().name),
        }
    }

    pub fn status(self) -> Status {
        match self.data().state {
            State::Sound => Status::Sound,
            State::Malformed => Status::Malformed(self.graph.defects[&self.id]),
            State::Removed => Status::Removed,
        }
    }

    pub fn is_removed(self) -> bool {
        self.data().state == State::Removed
    }

    /// A node with no outputs at all exists for some effect, and is never unused.
    pub fn is_unused(self) -> bool {
        self.outputs().next().is_some() && !self.outputs().any(Value::is_used)
    }

    pub fn scope(self) -> Scope<'g> {
        self.graph.scope(self.data().scope)
    }

    pub fn next(self) -> Option<Self> {
        self.data().next.map(|id| self.graph.node(id))
    }

    pub fn previous(self) -> Option<Self> {
        self.data().previous.map(|id| self.graph.node(id))
    }

    /// One entry for each position, omitted ones too.
    pub fn input_slots(self) -> impl ExactSizeIterator<Item = Option<Value<'g>>> + Clone {
        self.data().inputs.iter().map(move |edge| edge.map(|edge| self.graph.value(edge.value)))
    }

    pub fn inputs(self) -> impl Iterator<Item = Value<'g>> + Clone {
        self.input_slots().flatten()
    }

    pub fn optional_input(self, slot: usize) -> Option<Value<'g>> {
        Some(self.graph.value((*self.data().inputs.get(slot)?)?.value))
    }

    /// An input that the operator requires, and that a sound node therefore has.
    pub fn input(self, slot: usize) -> Value<'g> {
        self.optional_input(slot).expect("a sound node has its required inputs")
    }

    pub fn output_slots(self) -> impl ExactSizeIterator<Item = Option<Value<'g>>> + Clone {
        self.data().outputs.iter().map(move |value| value.map(|value| self.graph.value(value)))
    }

    pub fn outputs(self) -> impl Iterator<Item = Value<'g>> + Clone {
        self.output_slots().flatten()
    }

    pub fn optional_output(self, slot: usize) -> Option<Value<'g>> {
        Some(self.graph.value((*self.data().outputs.get(slot)?)?))
    }

    /// The first output that is not omitted.
    pub fn output(self) -> Value<'g> {
        self.outputs().next().expect("a sound node has an output")
    }

    pub fn subgraphs(self) -> impl Iterator<Item = Scope<'g>> {
        let attributes = if self.data().has_subgraphs { self.attributes() } else { &[] };
        attributes.iter().flat_map(Attribute::scopes).map(move |&id| self.graph.scope(id))
    }
}

impl<'g> Value<'g> {
    pub fn name(self) -> &'g Name {
        &self.data().name
    }

    /// For messages about a constant.
    pub fn describe(self) -> String {
        format!("the constant {:?}", self.name())
    }

    pub fn definition(self) -> &'g Definition {
        &self.data().definition
    }

    pub fn declaration(self) -> Option<&'g Declaration> {
        self.data().declaration.as_deref()
    }

    pub fn fact(self) -> &'g Fact {
        &self.data().fact
    }

    pub fn scope(self) -> Scope<'g> {
        self.graph.scope(self.data().scope)
    }

    pub fn is_removed(self) -> bool {
        matches!(self.definition(), Definition::Removed)
    }

    pub fn is_input(self) -> bool {
        self.data().is_input
    }

    pub fn is_output(self) -> bool {
        self.data().output_uses > 0
    }

    pub fn is_used(self) -> bool {
        self.use_count() > 0
    }

    /// Uses in subgraphs and as an output count too.
    pub fn use_count(self) -> usize {
        self.data().uses.len()
    }

    /// Each user with the slot at which it reads this value, in no particular order.
    pub fn uses(self) -> impl Iterator<Item = (User, usize)> {
        self.data().uses.iter().map(|&(user, slot)| (user, slot as usize))
    }

    /// The node that computes this value, whether or not rewrites may touch it.
    pub fn any_producer(self) -> Option<Node<'g>> {
        if let Definition::Computed(node) = self.definition() { Some(self.graph.node(*node)) } else { None }
    }
}

impl<'g> Scope<'g> {
    pub fn label(self) -> &'g Label {
        &self.data().label
    }

    pub fn owner(self) -> Option<Node<'g>> {
        self.data().owner.map(|id| self.graph.node(id))
    }

    /// This scope, then each that encloses it.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        successors(Some(self), |scope| scope.owner().map(Node::scope))
    }

    /// The innermost scope that encloses both.
    pub fn shared_with(self, other: Self) -> Self {
        self.ancestors().find(|scope| scope.encloses(other)).expect("the main graph encloses both")
    }

    pub fn encloses(self, inner: Self) -> bool {
        inner.ancestors().any(|scope| scope == self)
    }

    pub fn inputs(self) -> impl ExactSizeIterator<Item = Value<'g>> + Clone {
        self.data().inputs.iter().map(move |&id| self.graph.value(id))
    }

    /// The outputs, followed by the values that annotations name, which have no declaration.
    pub fn exposed(self) -> impl Iterator<Item = (Value<'g>, Option<&'g Declaration>)> {
        self.data().outputs.iter().map(move |output| (self.graph.value(output.edge.value), output.declaration.as_ref()))
    }

    pub fn declared_outputs(self) -> impl Iterator<Item = (Value<'g>, &'g Declaration)> {
        self.exposed().filter_map(|(value, declaration)| Some((value, declaration?)))
    }

    pub fn outputs(self) -> impl Iterator<Item = Value<'g>> {
        self.declared_outputs().map(|(value, _)| value)
    }

    /// Dense and sparse, the defaults of inputs among them.
    pub fn initializers(self) -> impl Iterator<Item = Value<'g>> {
        let listed = self.data().stored.iter().map(move |&id| self.graph.value(id));
        listed.filter(move |value| value.scope() == self && !value.is_removed())
    }

    /// In topological order.
    pub fn nodes(self) -> impl Iterator<Item = Node<'g>> {
        successors(self.data().first.map(|id| self.graph.node(id)), |node| node.next())
    }

    pub fn last_node(self) -> Option<Node<'g>> {
        self.data().last.map(|id| self.graph.node(id))
    }

    /// Inputs, initializers and the outputs of nodes, each once.
    pub fn values(self) -> impl Iterator<Item = Value<'g>> {
        let constants = self.initializers().filter(|value| !value.is_input());
        self.inputs().chain(constants).chain(self.nodes().flat_map(Node::outputs))
    }

    /// The nodes of this scope and of all within it. A subgraph's come right after their owner.
    pub fn all_nodes(self) -> impl Iterator<Item = Node<'g>> {
        let (mut next, mut pending) = (self.nodes().next(), Vec::new());
        std::iter::from_fn(move || {
            let node = next.or_else(|| pending.pop())?;
            next = node.next();
            if node.data().has_subgraphs {
                pending.extend(next.take());
                let siblings = pending.len();
                pending.extend(node.subgraphs().filter_map(|scope| scope.nodes().next()));
                pending[siblings..].reverse();
            }
            Some(node)
        })
    }

    /// This scope and all within it, outer ones first.
    pub fn all_scopes(self) -> impl Iterator<Item = Self> {
        let owners = self.graph.has_subgraphs().then(|| self.all_nodes()).into_iter().flatten();
        std::iter::once(self).chain(owners.flat_map(Node::subgraphs))
    }
}
