//! A rewrite as a value. Making one changes nothing, so a rule may give up at any point.

use crate::ir::{Attribute, AttributeValue, Node, NodeId, Op, Operation, Param, ScopeId, Tensor, Value, ValueId};

pub enum Patch {
    /// The node turns into this one, and keeps its outputs.
    Become(Draft),
    /// The node goes, and each of these stands in for one of its outputs.
    Forward(Vec<Expr>),
    /// The node goes, and this subgraph of it takes its place.
    Inline(ScopeId),
}

#[derive(Clone)]
pub enum Expr {
    Omitted,
    Existing(ValueId),
    Constant(Tensor),
    Computed(Box<Draft>),
}

/// A node that is not in the graph yet.
#[derive(Clone)]
pub struct Draft {
    pub(super) operation: Operation,
    pub(super) inputs: Vec<Expr>,
    /// The node whose name and metadata it carries on.
    pub(super) heir_of: Option<NodeId>,
    opset: i64,
}

impl Patch {
    pub fn forward(value: impl Into<Expr>) -> Self {
        Self::Forward(vec![value.into()])
    }

    pub fn rewire(node: Node, slot: usize, value: impl Into<Expr>) -> Self {
        node.draft().input(slot, value).into()
    }
}

impl Node<'_> {
    /// A copy of this node, to be edited.
    pub fn draft(self) -> Draft {
        let inputs = self.input_slots().map(Expr::from).collect();
        Draft { operation: self.operation().clone(), inputs, heir_of: Some(self.id), opset: self.opset() }
    }

    /// A new node for the same graph.
    pub fn make(self, op: Op, inputs: impl IntoIterator<Item = impl Into<Expr>>) -> Draft {
        Draft { operation: op.into(), inputs: Vec::new(), heir_of: None, opset: self.opset() }.inputs(inputs)
    }
}

impl Draft {
    pub fn op(mut self, op: Op) -> Self {
        self.operation.op = op;
        self
    }

    pub fn inputs(mut self, inputs: impl IntoIterator<Item = impl Into<Expr>>) -> Self {
        self.inputs = inputs.into_iter().map(Into::into).collect();
        self
    }

    pub fn input(mut self, slot: usize, value: impl Into<Expr>) -> Self {
        self.inputs.resize(self.inputs.len().max(slot + 1), Expr::Omitted);
        self.inputs[slot] = value.into();
        while matches!(self.inputs.last(), Some(Expr::Omitted)) {
            self.inputs.pop();
        }
        self
    }

    pub fn attribute(mut self, name: &str, value: impl Into<AttributeValue>) -> Self {
        match self.operation.attributes.iter_mut().find(|attribute| attribute.name == name) {
            Some(attribute) => attribute.value = value.into(),
            None => self.operation.attributes.push(Attribute::new(name, value)),
        }
        self
    }

    pub fn without_attribute(mut self, name: &str) -> Self {
        self.operation.attributes.retain(|attribute| attribute.name != name);
        self
    }

    /// Sets it as an attribute or as an input, whichever the opset wants.
    pub fn param(self, param: Param, values: Vec<i64>) -> Self {
        match param.slot(self.operation.op, self.opset) {
            Some(slot) => self.input(slot, Tensor::list(&values)),
            None => self.attribute(param.attribute(), values),
        }
    }

    pub fn axes(self, axes: impl IntoIterator<Item = usize>) -> Self {
        let mut axes: Vec<i64> = axes.into_iter().map(|axis| axis as i64).collect();
        // Their order means nothing to these two, but ONNX's inference for early opsets expects it.
        if matches!(self.operation.op, Op::Squeeze | Op::Unsqueeze) {
            axes.sort_unstable();
        }
        self.param(Param::Axes, axes)
    }

    /// Replaces the values of the graph that the input at each slot reads, where `new` has another.
    pub fn substitute(&mut self, new: &dyn Fn(usize, ValueId) -> Option<ValueId>) {
        for (slot, input) in self.inputs.iter_mut().enumerate() {
            match input {
                Expr::Existing(value) => *value = new(slot, *value).unwrap_or(*value),
                Expr::Computed(draft) => draft.substitute(&|_, old| new(slot, old)),
                Expr::Omitted | Expr::Constant(_) => {}
            }
        }
    }

    /// How many nodes `wanted` accepts, of this one and those that compute its inputs.
    pub fn count(&self, wanted: fn(Op) -> bool) -> usize {
        usize::from(wanted(self.operation.op)) + self.inputs.iter().map(|input| input.count(wanted)).sum::<usize>()
    }
}

impl Expr {
    pub fn count(&self, wanted: fn(Op) -> bool) -> usize {
        if let Self::Computed(draft) = self { draft.count(wanted) } else { 0 }
    }

    /// Calls `visit` with each value of the graph that this reads.
    pub fn for_each_existing(&self, visit: &mut impl FnMut(ValueId)) {
        match self {
            Self::Existing(value) => visit(*value),
            Self::Computed(draft) => draft.inputs.iter().for_each(|input| input.for_each_existing(visit)),
            Self::Omitted | Self::Constant(_) => {}
        }
    }
}

impl From<Draft> for Patch {
    fn from(draft: Draft) -> Self {
        Self::Become(draft)
    }
}

impl From<Expr> for Patch {
    fn from(expr: Expr) -> Self {
        if let Expr::Computed(draft) = expr { Self::Become(*draft) } else { Self::forward(expr) }
    }
}

impl From<Value<'_>> for Expr {
    fn from(value: Value) -> Self {
        Self::Existing(value.id)
    }
}

impl From<Tensor> for Expr {
    fn from(tensor: Tensor) -> Self {
        Self::Constant(tensor)
    }
}

impl From<Draft> for Expr {
    fn from(draft: Draft) -> Self {
        Self::Computed(Box::new(draft))
    }
}

impl<T: Into<Expr>> From<Option<T>> for Expr {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Omitted, Into::into)
    }
}
