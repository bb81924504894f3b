//! A rewrite as a value: a small graph of new nodes that taps into the model, and the values that it stands for.
//!
//! A patch is made at one node, its *anchor*, which is the last of those that it replaces. Making one changes
//! nothing, so a rule may give up at any point. Earlier nodes that it leaves unread are removed with the anchor.

use std::rc::Rc;

use crate::ir::{
    Attribute, AttributeValue, Known, Node, NodeId, Op, Operation, Param, Permutation, ScopeId, Tensor, Value, ValueId,
};

pub struct Patch {
    pub(super) fate: Fate,
    /// Values of earlier nodes that are still read, each with what stands for it from now on.
    pub(super) absorbed: Vec<(ValueId, Expr)>,
    /// Conditions that take time to test, and are therefore tested last.
    pub(super) provisos: Vec<Box<dyn Fn() -> Known<()>>>,
    /// The node ahead of which the new ones go, where the check has found that the anchor is too late.
    pub(super) ahead_of: Option<NodeId>,
    pub(super) allowance: Allowance,
    /// How many of the run's spare nodes it takes, as the check has found.
    pub(super) debt: usize,
}

/// How many nodes a patch may add beyond those that it removes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Allowance {
    None,
    Spare,
    Any,
}

/// What happens to the anchor.
pub(super) enum Fate {
    /// It turns into this node, and keeps its outputs.
    Become(Draft),
    /// It goes, and each of these stands in for one of its outputs.
    Forward(Vec<Expr>),
    /// It goes, and this subgraph of it takes its place.
    Inline {
        body: ScopeId,
        /// What stands for each input of the subgraph.
        arguments: Vec<Expr>,
        /// What stands for each output of the anchor. These may read the subgraph's values.
        results: Vec<Expr>,
    },
}

#[derive(Clone)]
pub enum Expr {
    Omitted,
    Existing(ValueId),
    Constant(Tensor),
    /// An output of a new node. Copies of it share that node.
    New(Rc<Draft>, usize),
}

/// A node that is not in the graph yet.
#[derive(Clone)]
pub struct Draft {
    pub(super) operation: Operation,
    pub(super) inputs: Vec<Expr>,
    pub(super) outputs: usize,
    /// The node whose name and metadata it carries on.
    pub(super) heir_of: Option<NodeId>,
    opset: i64,
}

impl Patch {
    fn new(fate: Fate) -> Self {
        Self { fate, absorbed: Vec::new(), provisos: Vec::new(), ahead_of: None, allowance: Allowance::None, debt: 0 }
    }

    pub fn forward(value: impl Into<Expr>) -> Self {
        Self::forward_each([value])
    }

    /// One value for each output of the anchor. Those that nothing reads may be left out.
    pub fn forward_each(values: impl IntoIterator<Item = impl Into<Expr>>) -> Self {
        Self::new(Fate::Forward(values.into_iter().map(Into::into).collect()))
    }

    pub fn rewire(node: Node, slot: usize, value: impl Into<Expr>) -> Self {
        node.draft().input(slot, value).into()
    }

    /// `body` is run once, on `arguments`. There is one of `results` for each output of the anchor.
    pub fn inline(body: ScopeId, arguments: Vec<Expr>, results: Vec<Expr>) -> Self {
        Self::new(Fate::Inline { body, arguments, results })
    }

    /// Also replaces `old`, a result of an earlier node, for all who read it.
    pub fn absorbing(mut self, old: Value, new: impl Into<Expr>) -> Self {
        self.absorbed.push((old.id, new.into()));
        self
    }

    /// Adds a condition that has to read a weight. It is tested only if all else holds.
    pub fn provided(mut self, proviso: impl Fn() -> Known<()> + 'static) -> Self {
        self.provisos.push(Box::new(proviso));
        self
    }

    /// Lifts the law that a patch adds no node. Only for what the user has asked for by name.
    pub fn even_if_larger(self) -> Self {
        Self { allowance: Allowance::Any, ..self }
    }

    /// Says that some of the new nodes will be merged with those of like patches, such as a mask that all layers
    /// read. The first patch may then add nodes, as long as the run stays within the number that it began with.
    pub fn sharing_work(self) -> Self {
        Self { allowance: Allowance::Spare, ..self }
    }

    /// What the anchor's heir reads or what stands for its outputs, then what stands for the absorbed values.
    pub(super) fn roots(&self) -> impl Iterator<Item = &Expr> {
        let own = match &self.fate {
            Fate::Become(draft) => &draft.inputs[..],
            Fate::Forward(values) | Fate::Inline { results: values, .. } => values,
        };
        own.iter().chain(self.absorbed.iter().map(|(_, new)| new))
    }

    /// The operators of the nodes that it adds, and of the anchor's heir.
    pub fn operators(&self) -> impl Iterator<Item = Op> {
        let heir = if let Fate::Become(draft) = &self.fate { Some(draft) } else { None };
        heir.into_iter().chain(self.drafts()).map(|draft| draft.operation.op)
    }

    /// Each node that the patch adds, once.
    pub(super) fn drafts(&self) -> Vec<&Draft> {
        let mut found = indexmap::IndexMap::<*const Draft, &Draft, rustc_hash::FxBuildHasher>::default();
        found.extend(self.roots().filter_map(Expr::draft).map(|draft| (std::ptr::from_ref(draft), draft)));
        let mut next = 0;
        while let Some((_, &draft)) = found.get_index(next) {
            found.extend(draft.inputs.iter().filter_map(Expr::draft).map(|draft| (std::ptr::from_ref(draft), draft)));
            next += 1;
        }
        found.into_values().collect()
    }
}

impl Node<'_> {
    /// A copy of this node, to be edited.
    pub fn draft(self) -> Draft {
        Draft { heir_of: Some(self.id), ..self.make(self.operation().clone(), self.input_slots()) }
    }

    /// A new node for the same graph. `operation` is an [`Op`], or one of [`Operation::foreign`].
    pub fn make(self, operation: impl Into<Operation>, inputs: impl IntoIterator<Item = impl Into<Expr>>) -> Draft {
        Draft { operation: operation.into(), inputs: Vec::new(), outputs: 1, heir_of: None, opset: self.opset() }
            .inputs(inputs)
    }

    /// The size of one axis of `value`, as a list of one entry.
    pub fn size_of(self, value: Value, axis: usize) -> Known<Expr> {
        Ok(match value.shape()?[axis].fixed() {
            Some(size) => Tensor::list(&[size]).into(),
            None if self.opset() < 15 => {
                self.make(Op::Gather, [self.make(Op::Shape, [value])]).input(1, Tensor::list(&[axis as i64])).into()
            }
            None => {
                self.make(Op::Shape, [value]).attribute("start", axis as i64).attribute("end", axis as i64 + 1).into()
            }
        })
    }

    /// The lists joined, as a constant if they all are.
    pub fn list_of(self, sizes: Vec<Expr>) -> Expr {
        let fixed = |size: &Expr| if let Expr::Constant(list) = size { list.integers().ok() } else { None };
        match sizes.iter().map(fixed).collect::<Option<Vec<_>>>() {
            Some(lists) => Tensor::list(&lists.concat()).into(),
            None => self.make(Op::Concat, sizes).attribute("axis", 0).into(),
        }
    }

    /// `value` permuted, by a new node unless there is nothing to do.
    pub fn transposed(self, value: impl Into<Expr>, perm: &Permutation) -> Expr {
        if perm.is_identity() {
            value.into()
        } else {
            self.make(Op::Transpose, [value]).attribute("perm", perm.to_attribute()).into()
        }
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

    /// The results of a node that has several.
    pub fn outputs(self, count: usize) -> Vec<Expr> {
        let node = Rc::new(Self { outputs: count, ..self });
        (0..count).map(|slot| Expr::New(node.clone(), slot)).collect()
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

    /// Replaces the values of the graph that the input at each slot reads, where `new` has another. New nodes
    /// among the inputs are no longer shared after this.
    pub fn substitute(&mut self, new: &dyn Fn(usize, ValueId) -> Option<ValueId>) {
        for (slot, input) in self.inputs.iter_mut().enumerate() {
            match input {
                Expr::Existing(value) => *value = new(slot, *value).unwrap_or(*value),
                Expr::New(draft, _) => Rc::make_mut(draft).substitute(&|_, old| new(slot, old)),
                Expr::Omitted | Expr::Constant(_) => {}
            }
        }
    }

    /// How many nodes `wanted` accepts, of this one and the tree that computes its inputs.
    pub fn count(&self, wanted: fn(Op) -> bool) -> usize {
        let earlier = self.inputs.iter().filter_map(Expr::draft).map(|input| input.count(wanted));
        usize::from(wanted(self.operation.op)) + earlier.sum::<usize>()
    }
}

impl Expr {
    fn draft(&self) -> Option<&Draft> {
        if let Self::New(draft, _) = self { Some(draft) } else { None }
    }

    pub(super) fn existing(&self) -> Option<ValueId> {
        if let Self::Existing(value) = self { Some(*value) } else { None }
    }
}

impl From<Draft> for Patch {
    fn from(draft: Draft) -> Self {
        Self::new(Fate::Become(draft))
    }
}

impl From<Expr> for Patch {
    fn from(expr: Expr) -> Self {
        match expr {
            Expr::New(draft, _) if draft.outputs == 1 => Rc::unwrap_or_clone(draft).into(),
            _ => Self::forward(expr),
        }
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
        Self::New(Rc::new(draft), 0)
    }
}

impl<T: Into<Expr>> From<Option<T>> for Expr {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Omitted, Into::into)
    }
}

impl Patch {
    /// Replaces the results of several nodes at once. `anchor` is the last of them.
    pub fn replacing<'g>(anchor: Node, results: impl Iterator<Item = (Value<'g>, Expr)>) -> Self {
        let (mut own, earlier): (Vec<_>, Vec<_>) = results.partition(|(old, _)| *old == anchor.output());
        let (_, own) = own.pop().expect("the anchor is among the nodes");
        let patch = if earlier.is_empty() { own.into() } else { Self::forward(own) };
        earlier.into_iter().fold(patch, |patch, (old, new)| patch.absorbing(old, new))
    }
}
