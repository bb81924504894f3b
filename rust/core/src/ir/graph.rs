//! The arenas, and the primitive edits that keep use lists and node order intact.

use std::sync::Arc;

use bstr::{BStr, ByteSlice};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::effect::Recording;
use super::{
    Attribute, Declaration, Fact, Locks, Name, NodeId, Op, Place, ScopeId, SparseTensor, Tensor, Unmodelled, ValueId,
};
use crate::dim::{Dim, Symbol};
use crate::weights::Scratch;

#[derive(Clone, Default)]
pub struct Graph {
    pub(super) nodes: Vec<NodeData>,
    pub(super) values: Vec<ValueData>,
    pub(super) scopes: Vec<ScopeData>,
    /// What is wrong with each node that is malformed.
    pub(super) defects: FxHashMap<NodeId, &'static str>,
    /// The version of the default domain.
    pub opset: i64,
    pub locks: Locks,
    /// Where each symbol that is a dim of an input comes from.
    pub origins: FxHashMap<Symbol, Origin>,
    pub scratch: Scratch,
    pub(super) recording: Option<Box<Recording>>,
}

impl AsMut<Self> for Graph {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

#[derive(Clone)]
pub struct Origin {
    pub input: ValueId,
    pub axis: usize,
    pub name: Option<Name>,
    /// The first dim of that name.
    pub namesake: Symbol,
}

/// What a node does, apart from what it does it to.
#[derive(Clone)]
pub struct Operation {
    pub op: Op,
    /// Present exactly if `op` is unknown.
    pub foreign: Option<Box<Foreign>>,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Foreign {
    pub domain: Name,
    pub name: Name,
    pub overload: Name,
}

/// A name, and the doc string and metadata that go with it. Only the encoder makes names unique.
#[derive(Clone, Default)]
pub struct Label {
    pub name: Name,
    pub unmodelled: Unmodelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Sound,
    /// Breaks its operator's specification, and counts as an unknown operator.
    Malformed(&'static str),
    Removed,
}

#[derive(Clone)]
pub enum Definition {
    /// An input without a default.
    Given,
    Dense(Tensor),
    Sparse(Arc<SparseTensor>),
    Computed(NodeId),
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum User {
    Node(NodeId),
    Output(ScopeId),
}

/// One end of a use. It knows its place in the value's use list, which makes removing it O(1).
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub value: ValueId,
    pub position: u32,
}

#[derive(Clone)]
pub struct Output {
    pub(super) edge: Edge,
    /// `None` for a value that is no output, but must keep its name because an annotation refers to it.
    pub declaration: Option<Declaration>,
}

/// A [`Status`] without its text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Sound,
    Malformed,
    Removed,
}

/// Every pass walks all of these, and takes about as long as fetching them does.
const _: () = assert!(size_of::<NodeData>() <= 128 && size_of::<ValueData>() <= 144);

#[derive(Clone)]
pub(super) struct NodeData {
    pub operation: Operation,
    pub inputs: SmallVec<[Option<Edge>; 3]>,
    pub outputs: SmallVec<[Option<ValueId>; 4]>,
    /// `None` if it is empty.
    pub label: Option<Box<Label>>,
    pub state: State,
    /// Spares a walk over the graph a look at every node's attributes.
    pub has_subgraphs: bool,
    pub scope: ScopeId,
    pub previous: Option<NodeId>,
    pub next: Option<NodeId>,
    /// Grows along the list.
    pub position: u64,
}

#[derive(Clone)]
pub(super) struct ValueData {
    pub name: Name,
    pub definition: Definition,
    pub scope: ScopeId,
    pub is_input: bool,
    /// How many of the uses are as an output.
    pub output_uses: u32,
    pub uses: SmallVec<[(User, u32); 1]>,
    pub fact: Fact,
    /// An input's declaration, or else the value's entry in `value_info`. Many values have the same.
    pub declaration: Option<Arc<Declaration>>,
}

#[derive(Clone, Default)]
pub(super) struct ScopeData {
    pub owner: Option<NodeId>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<Output>,
    /// The initializers, and values that were initializers here before they moved out or died.
    pub stored: Vec<ValueId>,
    pub first: Option<NodeId>,
    pub last: Option<NodeId>,
    pub label: Label,
}

impl From<Op> for Operation {
    fn from(op: Op) -> Self {
        Self { op, foreign: None, attributes: Vec::new() }
    }
}

impl Operation {
    /// An operator of any domain, known here or not. The model must import that domain.
    pub fn foreign(domain: &[u8], name: &[u8], opset: i64) -> Self {
        let op = Op::named(domain, name, opset);
        let foreign = Foreign { domain: domain.into(), name: name.into(), overload: Name::default() };
        Self { foreign: (op == Op::Unknown).then(|| foreign.into()), ..op.into() }
    }

    pub fn op_type(&self) -> &BStr {
        self.foreign.as_ref().map_or(self.op.name().into(), |foreign| foreign.name.as_bstr())
    }

    pub fn domain(&self) -> &BStr {
        self.foreign.as_ref().map_or(self.op.domain().into(), |foreign| foreign.domain.as_bstr())
    }
}

impl Graph {
    /// What `dim` is if the inputs' dims of one name are equal.
    pub fn by_name(&self, dim: &Dim) -> Dim {
        dim.substitute(&|symbol| Some(self.origins.get(&symbol)?.namesake.into()))
    }

    /// Makes room for so many more nodes, each with one output.
    pub fn reserve(&mut self, nodes: usize) {
        self.nodes.reserve(nodes);
        self.values.reserve(nodes);
    }

    pub fn add_scope(&mut self, label: Label) -> ScopeId {
        self.scopes.push(ScopeData { label, ..ScopeData::default() });
        ScopeId::new(self.scopes.len() - 1)
    }

    pub fn add_value(&mut self, scope: ScopeId, name: Name, definition: Definition) -> ValueId {
        let id = ValueId::new(self.values.len());
        self.values.push(ValueData {
            name,
            definition: Definition::Given,
            scope,
            is_input: false,
            output_uses: 0,
            uses: SmallVec::new(),
            fact: Fact::default(),
            declaration: None,
        });
        self.define(id, definition);
        id
    }

    pub fn add_constant(&mut self, scope: ScopeId, name: Name, tensor: Tensor) -> ValueId {
        self.add_value(scope, name, Definition::Dense(tensor))
    }

    /// For a value that no node computes. On an input, the definition is a default.
    pub fn define(&mut self, id: ValueId, definition: Definition) {
        let value = &mut self.values[id.index()];
        match &definition {
            Definition::Dense(tensor) => value.fact = Fact::of_constant(tensor),
            Definition::Sparse(sparse) => value.fact = Fact::of_sparse(sparse),
            _ => {}
        }
        let is_stored = |definition: &Definition| matches!(definition, Definition::Dense(_) | Definition::Sparse(_));
        if is_stored(&definition) && !is_stored(&value.definition) {
            self.scopes[value.scope.index()].stored.push(id);
        }
        value.definition = definition;
    }

    pub fn add_input(&mut self, scope: ScopeId, name: Name, declaration: Declaration) -> ValueId {
        let id = self.add_value(scope, name, Definition::Given);
        self.values[id.index()].is_input = true;
        self.declare(id, Some(declaration));
        self.scopes[scope.index()].inputs.push(id);
        id
    }

    /// Puts the inputs of `scope` in this order. Those that are left out must be unused, and are removed.
    pub fn retain_inputs(&mut self, scope: ScopeId, kept: &[ValueId]) {
        let former = std::mem::replace(&mut self.scopes[scope.index()].inputs, kept.to_vec());
        former.iter().for_each(|id| self.values[id.index()].is_input = false);
        kept.iter().for_each(|id| self.values[id.index()].is_input = true);
        self.remove_unused(former);
    }

    /// Turns every input of `scope` that has a default into a constant.
    pub fn fix_defaults(&mut self, scope: ScopeId) {
        self.scopes[scope.index()].inputs.retain(|id| {
            let value = &mut self.values[id.index()];
            value.is_input = matches!(value.definition, Definition::Given);
            value.is_input
        });
    }

    pub fn add_output(&mut self, scope: ScopeId, value: ValueId, declaration: Option<Declaration>) {
        let edge = self.link(value, User::Output(scope), self.scopes[scope.index()].outputs.len());
        self.scopes[scope.index()].outputs.push(Output { edge, declaration });
    }

    /// Leaves `scope` with no outputs. The values stay, used or not.
    pub fn take_outputs(&mut self, scope: ScopeId) -> Vec<(ValueId, Option<Declaration>)> {
        let mut taken = Vec::new();
        while let Some(output) = self.scopes[scope.index()].outputs.pop() {
            self.unlink(output.edge);
            taken.push((output.edge.value, output.declaration));
        }
        taken.reverse();
        taken
    }

    /// A node with no inputs or outputs yet.
    pub fn add_node(&mut self, place: Place, operation: Operation, label: Label) -> NodeId {
        let id = NodeId::new(self.nodes.len());
        self.nodes.push(NodeData {
            operation: Op::Identity.into(),
            inputs: SmallVec::new(),
            outputs: SmallVec::new(),
            label: None,
            state: State::Sound,
            has_subgraphs: false,
            scope: ScopeId::MAIN,
            previous: None,
            next: None,
            position: 0,
        });
        self.set_label(id, label);
        self.record_addition(id);
        self.set_operation(id, operation);
        self.attach(id, place);
        id
    }

    /// A whole node with one output, which is returned.
    pub fn add_simple_node(
        &mut self,
        place: Place,
        operation: Operation,
        inputs: &[Option<ValueId>],
        name: Name,
    ) -> ValueId {
        let node = self.add_node(place, operation, Label::default());
        self.set_inputs(node, inputs);
        self.add_node_output(node, name)
    }

    pub fn add_node_output(&mut self, node: NodeId, name: Name) -> ValueId {
        let value = self.add_value(self.nodes[node.index()].scope, name, Definition::Computed(node));
        self.nodes[node.index()].outputs.push(Some(value));
        value
    }

    pub fn add_omitted_output(&mut self, node: NodeId) {
        self.nodes[node.index()].outputs.push(None);
    }

    /// Drops an output that nothing uses.
    pub fn omit_output(&mut self, node: NodeId, slot: usize) {
        self.record_change(node);
        let outputs = &mut self.nodes[node.index()].outputs;
        if let Some(value) = outputs[slot].take() {
            self.values[value.index()].definition = Definition::Removed;
        }
        while outputs.last() == Some(&None) {
            outputs.pop();
        }
    }

    /// Drops the outputs that are not `kept`, which nothing may use. Later ones move up.
    pub fn retain_node_outputs(&mut self, node: NodeId, kept: &[bool]) {
        self.record_change(node);
        for (output, &is_kept) in std::mem::take(&mut self.nodes[node.index()].outputs).into_iter().zip(kept) {
            match output {
                _ if is_kept => self.nodes[node.index()].outputs.push(output),
                Some(value) => self.values[value.index()].definition = Definition::Removed,
                None => {}
            }
        }
    }

    /// The node becomes the owner of any subgraphs in `operation`.
    pub fn set_operation(&mut self, node: NodeId, operation: Operation) {
        self.record_change(node);
        for scope in operation.attributes.iter().flat_map(Attribute::scopes) {
            self.scopes[scope.index()].owner = Some(node);
        }
        let node = &mut self.nodes[node.index()];
        node.has_subgraphs = operation.attributes.iter().any(|attribute| !attribute.scopes().is_empty());
        node.operation = operation;
    }

    /// Returns the former inputs, which may now be unused.
    pub fn set_inputs(&mut self, node: NodeId, inputs: &[Option<ValueId>]) -> SmallVec<[ValueId; 4]> {
        self.record_change(node);
        let mut former = SmallVec::new();
        while let Some(input) = self.nodes[node.index()].inputs.pop() {
            if let Some(edge) = input {
                self.unlink(edge);
                former.push(edge.value);
            }
        }
        for (slot, input) in inputs.iter().enumerate() {
            let edge = input.map(|value| self.link(value, User::Node(node), slot));
            self.nodes[node.index()].inputs.push(edge);
        }
        former
    }

    /// Points one existing use at another value.
    pub fn redirect(&mut self, user: User, slot: usize, value: ValueId) {
        let old = *self.edge_mut(user, slot);
        self.unlink(old);
        *self.edge_mut(user, slot) = self.link(value, user, slot);
    }

    pub fn move_node(&mut self, node: NodeId, place: Place) {
        self.record_change(node);
        self.detach(node);
        self.attach(node, place);
        let node = &self.nodes[node.index()];
        node.outputs.iter().flatten().for_each(|output| self.values[output.index()].scope = node.scope);
    }

    /// Moves an initializer to a scope that encloses its own.
    pub fn hoist(&mut self, value: ValueId, scope: ScopeId) {
        if std::mem::replace(&mut self.values[value.index()].scope, scope) != scope {
            self.scopes[scope.index()].stored.push(value);
        }
    }

    pub fn set_status(&mut self, node: NodeId, status: Status) {
        self.nodes[node.index()].state = match status {
            Status::Sound => State::Sound,
            Status::Removed => State::Removed,
            Status::Malformed(defect) => {
                self.defects.insert(node, defect);
                State::Malformed
            }
        };
    }

    pub fn set_label(&mut self, node: NodeId, label: Label) {
        let is_empty = label.name.is_empty() && label.unmodelled.is_empty();
        self.nodes[node.index()].label = (!is_empty).then(|| label.into());
    }

    pub fn set_fact(&mut self, value: ValueId, fact: Fact) {
        self.values[value.index()].fact = fact;
    }

    pub fn rename(&mut self, value: ValueId, name: Name) {
        self.values[value.index()].name = name;
    }

    pub fn declare(&mut self, value: ValueId, declaration: Option<Declaration>) {
        self.declare_shared(value, declaration.map(Arc::new));
    }

    pub fn declare_shared(&mut self, value: ValueId, declaration: Option<Arc<Declaration>>) {
        self.values[value.index()].declaration = declaration;
    }

    pub fn declare_output(&mut self, scope: ScopeId, slot: usize, declaration: Option<Declaration>) {
        self.scopes[scope.index()].outputs[slot].declaration = declaration;
    }

    fn edge_mut(&mut self, user: User, slot: usize) -> &mut Edge {
        match user {
            User::Node(node) => self.nodes[node.index()].inputs[slot].as_mut().expect("a use is not omitted"),
            User::Output(scope) => &mut self.scopes[scope.index()].outputs[slot].edge,
        }
    }

    fn link(&mut self, id: ValueId, user: User, slot: usize) -> Edge {
        let value = &mut self.values[id.index()];
        value.uses.push((user, slot as u32));
        value.output_uses += u32::from(matches!(user, User::Output(_)));
        Edge { value: id, position: value.uses.len() as u32 - 1 }
    }

    fn unlink(&mut self, edge: Edge) {
        let value = &mut self.values[edge.value.index()];
        let (user, _) = value.uses.swap_remove(edge.position as usize);
        value.output_uses -= u32::from(matches!(user, User::Output(_)));
        if let Some(&(moved, slot)) = value.uses.get(edge.position as usize) {
            self.edge_mut(moved, slot as usize).position = edge.position;
        }
    }
}
