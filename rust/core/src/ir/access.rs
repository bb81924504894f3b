//! Typed questions about nodes and values. They read a parameter wherever the model's opset keeps it, as an
//! attribute or as an input. What an operator means at each opset is still for the rules to know.

use std::sync::Arc;

use bstr::{BStr, ByteSlice};

use super::{
    AttributeValue, Class, Container, DType, Definition, Known, Node, Number, Op, Permutation, Reason, Scope, Tensor,
    Value, ensure, fixed_dims, matches,
};
use crate::dim::Dim;

/// A list of integers that is an attribute in early opsets and an input in later ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Param {
    Axes,
    Starts,
    Ends,
    Steps,
    Pads,
    Split,
}

impl Param {
    pub fn attribute(self) -> &'static str {
        match self {
            Self::Axes => "axes",
            Self::Starts => "starts",
            Self::Ends => "ends",
            Self::Steps => "steps",
            Self::Pads => "pads",
            Self::Split => "split",
        }
    }

    /// The input that holds it, or `None` where it is an attribute.
    pub fn slot(self, op: Op, opset: i64) -> Option<usize> {
        let (slot, since) = match (op, self) {
            (Op::Slice, Self::Starts) => (1, 10),
            (Op::Slice, Self::Ends) => (2, 10),
            (Op::Slice, Self::Axes) => (3, 10),
            (Op::Slice, Self::Steps) => (4, 10),
            (Op::Pad, Self::Pads) => (1, 11),
            (Op::Pad, Self::Axes) => (3, 18),
            (Op::Squeeze | Op::Unsqueeze | Op::ReduceSum, Self::Axes) | (Op::Split, Self::Split) => (1, 13),
            (_, Self::Axes) if op.class() == Class::Reduce => (1, 18),
            _ => return None,
        };
        (opset >= since).then_some(slot)
    }
}

/// What a Slice does to one axis, as the node states it.
#[derive(Clone)]
pub struct Slicing {
    pub axis: usize,
    pub start: Dim,
    pub end: Dim,
    pub step: i64,
}

pub fn normalize_axis(axis: i64, rank: usize) -> Known<usize> {
    let counted = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(counted).ok().filter(|&axis| axis < rank).ok_or(Reason("an axis is out of range"))
}

pub fn normalize_axes(axes: &[i64], rank: usize) -> Known<Vec<usize>> {
    ensure(axes.len() <= rank.min(super::MAX_RANK), "there are too many axes")?;
    let axes: Vec<usize> = axes.iter().map(|&axis| normalize_axis(axis, rank)).collect::<Known<_>>()?;
    ensure((0..axes.len()).all(|index| !axes[..index].contains(&axes[index])), "an axis is repeated")?;
    Ok(axes)
}

impl<'g> Value<'g> {
    pub fn dtype(self) -> Known<DType> {
        self.fact().dtype.ok_or(Reason("an element type is unknown"))
    }

    pub fn is_float8_or_sub_byte(self) -> bool {
        self.dtype().is_ok_and(DType::is_float8_or_sub_byte)
    }

    /// Whether an Identity can be put behind this value.
    pub fn is_copyable(self) -> bool {
        match self.fact().container {
            None => !self.is_float8_or_sub_byte(),
            Some(Container::Sequence(_)) => self.graph.opset >= 14,
            Some(_) => self.graph.opset >= 16,
        }
    }

    pub fn shape(self) -> Known<&'g [Dim]> {
        self.fact().shape.as_deref().ok_or(Reason("a rank is unknown"))
    }

    pub fn rank(self) -> Known<usize> {
        Ok(self.shape()?.len())
    }

    pub fn fixed_shape(self) -> Known<Vec<i64>> {
        fixed_dims(self.shape()?).ok_or(Reason("a size is not fixed"))
    }

    /// Whether the value is known to have exactly one element.
    pub fn is_single(self) -> bool {
        self.fact().is_loose_scalar || self.shape().is_ok_and(|shape| shape.iter().all(|dim| *dim == 1))
    }

    pub fn contents(self) -> Known<&'g Arc<[Dim]>> {
        self.fact().contents.as_ref().ok_or(Reason("an operand is known only at run time"))
    }

    /// The contents, with an unknown for each element if only their number is known.
    pub fn elements(self) -> Known<Arc<[Dim]>> {
        if let Ok(contents) = self.contents() {
            return Ok(contents.clone());
        }
        let count = Dim::product(self.shape()?).fixed().filter(|&count| count as u64 <= super::MAX_CONTENTS);
        Ok((0..count.ok_or(Reason("the length of an operand is unknown"))?).map(|_| Dim::opaque()).collect())
    }

    pub fn integers(self) -> Known<Vec<i64>> {
        match (self.contents(), self.constant()) {
            (Err(_), Ok(tensor)) => tensor.integers(),
            (contents, _) => fixed_dims(contents?).ok_or(Reason("an operand depends on a dynamic dim")),
        }
    }

    /// The default of an input is not a constant: callers may override it.
    pub fn constant(self) -> Known<&'g Tensor> {
        match self.definition() {
            Definition::Dense(tensor) if !self.is_input() => Ok(tensor),
            _ => Err(Reason("an operand is not a constant")),
        }
    }

    /// A constant, also where it is still a Constant node.
    pub fn stated_constant(self) -> Known<Tensor> {
        let node = self.any_producer().filter(|node| node.op() == Op::Constant);
        self.constant().cloned().or_else(|why| node.ok_or(why)?.constant_value())
    }

    /// The one element of a constant, of any rank.
    pub fn scalar(self) -> Known<Number> {
        ensure(self.is_single(), "an operand is not a scalar")?;
        self.fill()
    }

    /// The number that every element is, at every size.
    pub fn fill(mut self) -> Known<Number> {
        const MAX_STEPS: usize = 16;
        let varied = Reason("an operand is not filled with one number");
        for _ in 0..MAX_STEPS {
            if let Ok(tensor) = self.constant() {
                return tensor.fill().ok_or(varied);
            }
            let node = self.producer().map_err(|_| varied)?;
            match node.op() {
                Op::ConstantOfShape => return node.fill_value().fill().ok_or(varied),
                Op::Expand | Op::Gather | Op::Identity | Op::Slice | Op::Split | Op::Tile | Op::Transpose => {}
                Op::Concat if node.inputs().all(|input| input == node.input(0)) => {}
                op if op.class() == Class::View => {}
                _ => break,
            }
            self = node.input(0);
        }
        Err(varied)
    }

    pub fn is_filled_with(self, number: f64) -> bool {
        self.fill().is_ok_and(|fill| fill.to_f64() == number)
    }

    /// The node that computes this value, if rewrites may look into it.
    pub fn producer(self) -> Known<Node<'g>> {
        self.any_producer().filter(|node| node.is_open()).ok_or(Reason::NO_MATCH)
    }

    pub fn produced_by(self, op: Op) -> Known<Node<'g>> {
        self.producer().and_then(|node| matches(node.op() == op).map(|()| node))
    }

    /// The producer, if it can be absorbed by the one node that reads this value.
    pub fn only_from(self, op: Op) -> Known<Node<'g>> {
        let node = self.produced_by(op)?;
        self.ensure_private().map(|()| node)
    }

    /// The nodes that read this value, once for each use and in no particular order.
    pub fn readers(self) -> impl Iterator<Item = Node<'g>> {
        self.reads().map(|(reader, _)| reader)
    }

    /// [`Self::readers`], each with the slot at which it reads.
    pub fn reads(self) -> impl Iterator<Item = (Node<'g>, usize)> {
        self.uses().filter_map(move |(user, slot)| match user {
            super::User::Node(node) => Some((self.graph.node(node), slot)),
            super::User::Output(_) => None,
        })
    }

    /// Absorbing a node of an outer scope would repeat its work in every trip of a loop.
    pub fn ensure_private(self) -> Known<()> {
        let is_local =
            |(user, _)| matches!(user, super::User::Node(node) if self.graph.node(node).scope() == self.scope());
        ensure(self.use_count() == 1 && self.uses().all(is_local), "the node before it is read elsewhere too")
    }
}

impl<'g> Node<'g> {
    pub fn opset(self) -> i64 {
        self.graph.opset
    }

    pub fn attribute(self, name: &str) -> Option<&'g AttributeValue> {
        self.attributes().iter().find(|attribute| attribute.name == name).map(|attribute| &attribute.value)
    }

    pub fn int(self, name: &str) -> Option<i64> {
        if let AttributeValue::Int(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    pub fn flag(self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    pub fn float(self, name: &str) -> Option<f32> {
        if let AttributeValue::Float(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    pub fn ints(self, name: &str) -> Option<&'g [i64]> {
        if let AttributeValue::Ints(values) = self.attribute(name)? { Some(values) } else { None }
    }

    pub fn text_or(self, name: &str, default: &'static str) -> &'g BStr {
        if let Some(AttributeValue::String(text)) = self.attribute(name) { text.as_bstr() } else { default.into() }
    }

    pub fn dtype_attribute(self, name: &str) -> Option<DType> {
        DType::from_code(self.int(name)?)
    }

    pub fn subgraph(self, name: &str) -> Known<Scope<'g>> {
        match self.attribute(name) {
            Some(AttributeValue::Graph(scope)) => Ok(self.graph.scope(*scope)),
            _ => Err(Reason("a subgraph is missing")),
        }
    }

    /// The attribute `axis`, counted from the front of the first input.
    pub fn axis_or(self, default: i64) -> Known<usize> {
        normalize_axis(self.int("axis").unwrap_or(default), self.input(0).rank()?)
    }

    /// `None` if the node does not give it.
    pub fn symbolic_param(self, param: Param) -> Known<Option<Arc<[Dim]>>> {
        match param.slot(self.op(), self.opset()) {
            Some(slot) => self.optional_input(slot).map(Value::elements).transpose(),
            None => Ok(self.ints(param.attribute()).map(|values| values.iter().map(|&value| value.into()).collect())),
        }
    }

    pub fn param(self, param: Param) -> Known<Option<Vec<i64>>> {
        match param.slot(self.op(), self.opset()) {
            Some(slot) => self.optional_input(slot).map(Value::integers).transpose(),
            None => Ok(self.ints(param.attribute()).map(<[_]>::to_vec)),
        }
    }

    pub fn permutation(self) -> Known<Permutation> {
        match self.ints("perm") {
            Some(axes) => Permutation::parse(axes).ok_or(Reason("perm is not a permutation")),
            None => Ok((0..self.input(0).rank()?).rev().collect()),
        }
    }

    pub fn keeps_dims(self) -> bool {
        self.int("keepdims") != Some(0)
    }

    /// The axes of the input that a reduction, ArgMax or ArgMin runs over.
    pub fn reduced_axes(self) -> Known<Vec<usize>> {
        if self.op().class() != Class::Reduce {
            return Ok(vec![self.axis_or(0)?]);
        }
        let (rank, axes) = (self.input(0).rank()?, self.param(Param::Axes)?.unwrap_or_default());
        if axes.is_empty() && !self.flag("noop_with_empty_axes") {
            Ok((0..rank).collect())
        } else {
            normalize_axes(&axes, rank)
        }
    }

    /// The axes of the input that a Squeeze drops.
    pub fn squeezed_axes(self) -> Known<Vec<usize>> {
        let shape = self.input(0).shape()?;
        match self.param(Param::Axes)? {
            // The specification and onnxruntime read an empty list differently.
            Some(axes) => {
                ensure(!axes.is_empty(), "the axes are empty").and_then(|()| normalize_axes(&axes, shape.len()))
            }
            None => {
                ensure(shape.iter().all(|dim| dim.equals(&Dim::ONE).is_some()), "a dynamic dim may be 1")?;
                Ok((0..shape.len()).filter(|&axis| shape[axis] == 1).collect())
            }
        }
    }

    /// The axes of the output that an Unsqueeze adds.
    pub fn unsqueezed_axes(self) -> Known<Vec<usize>> {
        let axes = self.param(Param::Axes)?.ok_or(Reason("the axes are missing"))?;
        normalize_axes(&axes, self.input(0).rank()? + axes.len())
    }

    pub fn slicings(self) -> Known<Vec<Slicing>> {
        let bound = |param| self.symbolic_param(param)?.ok_or(Reason("the bounds are missing"));
        let (starts, ends) = (bound(Param::Starts)?, bound(Param::Ends)?);
        let axes = self.param(Param::Axes)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = self.param(Param::Steps)?.unwrap_or_else(|| vec![1; starts.len()]);
        ensure([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], "the operands differ in length")?;
        ensure(steps.iter().all(|&step| step != 0 && step != i64::MIN), "a step is out of range")?;
        let slicing = |(index, axis): (usize, usize)| Slicing {
            axis,
            start: starts[index].clone(),
            end: ends[index].clone(),
            step: steps[index],
        };
        Ok(normalize_axes(&axes, self.input(0).rank()?)?.into_iter().enumerate().map(slicing).collect())
    }

    /// What a Pad adds before and after each axis of its input.
    pub fn padding(self) -> Known<Vec<(Dim, Dim)>> {
        let (rank, pads) = (self.input(0).rank()?, self.symbolic_param(Param::Pads)?.ok_or(Reason("pads is missing"))?);
        // A Pad of nothing is one on whichever axes it is told at run time.
        if pads.iter().all(|pad| *pad == 0) && self.param(Param::Axes).is_err() {
            return Ok(vec![(Dim::ZERO, Dim::ZERO); rank]);
        }
        let axes =
            self.param(Param::Axes)?.map_or_else(|| Ok((0..rank).collect()), |axes| normalize_axes(&axes, rank))?;
        ensure(pads.len() == 2 * axes.len(), "pads has the wrong length")?;
        let mut padding = vec![(Dim::ZERO, Dim::ZERO); rank];
        for (index, &axis) in axes.iter().enumerate() {
            padding[axis] = (pads[index].clone(), pads[index + axes.len()].clone());
        }
        Ok(padding)
    }

    /// A number that is the attribute `name` before opset 11 and the input `slot` from then on.
    pub fn scalar_param(self, name: &str, slot: usize) -> Known<Option<Number>> {
        if self.opset() < 11 {
            return Ok(self.float(name).map(|value| Number::Float(value.into())));
        }
        self.optional_input(slot).map(Value::scalar).transpose()
    }

    /// The factors of a Resize or an Upsample.
    pub fn resize_scales(self) -> Known<Vec<f64>> {
        if let Some(AttributeValue::Floats(scales)) = self.attribute("scales") {
            return Ok(scales.iter().map(|&scale| scale.into()).collect());
        }
        let scales = self.optional_input(if self.op() == Op::Resize && self.opset() >= 11 { 2 } else { 1 });
        scales.ok_or(Reason("the scales are missing"))?.constant()?.floats()
    }

    /// The one element that a ConstantOfShape repeats.
    pub fn fill_value(self) -> Tensor {
        match self.attribute("value") {
            Some(AttributeValue::Tensor(tensor)) => tensor.clone(),
            _ => Tensor::from_floats(DType::F32, &[1], [0.0]),
        }
    }

    /// The tensor of a Constant node, in whichever form it is written.
    pub fn constant_value(self) -> Known<Tensor> {
        let [attribute] = self.attributes() else { return Err(Reason("it must have one attribute")) };
        attribute.value.tensor().ok_or(Reason("it is sparse, or a string attribute"))
    }

    /// Whether two runs on the same inputs may differ. Nothing is known of an unknown operator.
    pub fn may_be_random(self) -> bool {
        match self.op() {
            Op::Unknown => true,
            Op::Dropout => self.optional_input(2).is_some_and(|training| !training.is_filled_with(0.0)),
            op => op.class() == Class::Random || self.subgraphs().flat_map(Scope::nodes).any(Node::may_be_random),
        }
    }
}
