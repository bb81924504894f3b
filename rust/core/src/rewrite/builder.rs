//! Formulas that stand in for a node, written as arithmetic. Every operator is put as the graph's opset wants it.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

use crate::ir::{DType, Known, Node, Op, Param, Tensor, Value};
use crate::rewrite::{Draft, Expr, Patch};

pub struct Builder<'g> {
    node: Node<'g>,
    terms: RefCell<Vec<Expr>>,
}

/// A value in a builder. A number beside it in a formula takes its type.
#[derive(Clone, Copy)]
pub struct Term<'s> {
    builder: &'s Builder<'s>,
    index: usize,
    pub dtype: DType,
}

impl<'g> Builder<'g> {
    pub fn new(node: Node<'g>) -> Self {
        Self { node, terms: RefCell::default() }
    }

    pub fn term(&self, expr: impl Into<Expr>, dtype: DType) -> Term<'_> {
        let mut terms = self.terms.borrow_mut();
        terms.push(expr.into());
        Term { builder: self, index: terms.len() - 1, dtype }
    }

    pub fn value(&self, value: Value) -> Known<Term<'_>> {
        Ok(self.term(value, value.dtype()?))
    }

    pub fn input(&self, slot: usize) -> Known<Term<'_>> {
        self.value(self.node.input(slot))
    }

    pub fn optional_input(&self, slot: usize) -> Known<Option<Term<'_>>> {
        self.node.optional_input(slot).map(|value| self.value(value)).transpose()
    }

    pub fn filled(&self, dtype: DType, dims: &[i64], number: f64) -> Term<'_> {
        let count = dims.iter().product::<i64>() as usize;
        self.term(Tensor::from_floats(dtype, dims, std::iter::repeat_n(number, count)), dtype)
    }

    pub fn list(&self, values: &[i64]) -> Term<'_> {
        self.term(Tensor::list(values), DType::I64)
    }

    /// `parts` is not empty.
    pub fn concat<'s>(&'s self, parts: &[Term<'s>], axis: i64) -> Term<'s> {
        if let [only] = parts { *only } else { parts[0].concat(&parts[1..], axis) }
    }

    /// The patch by which these stand in for the node's outputs.
    pub fn outputs(&self, terms: &[Term]) -> Patch {
        match self.node.output_slots().len() {
            1 => terms[0].into(),
            _ => Patch::forward_each(terms.iter().copied()),
        }
    }
}

impl<'s> Term<'s> {
    /// A node that has this as its first input, and a result of the same type.
    pub fn apply(self, op: Op, others: &[Self], finish: impl FnOnce(Draft) -> Draft) -> Self {
        let inputs = std::iter::once(self).chain(others.iter().copied());
        self.builder.term(finish(self.builder.node.make(op, inputs)), self.dtype)
    }

    pub fn map(self, op: Op) -> Self {
        self.apply(op, &[], |draft| draft)
    }

    pub fn with(self, op: Op, other: Self) -> Self {
        self.apply(op, &[other], |draft| draft)
    }

    pub fn compare(self, op: Op, other: Self) -> Self {
        Self { dtype: DType::BOOL, ..self.with(op, other) }
    }

    /// `yes` where this is true, and `no` elsewhere.
    pub fn select(self, yes: Self, no: Self) -> Self {
        Self { dtype: yes.dtype, ..self.apply(Op::Where, &[yes, no], |draft| draft) }
    }

    pub fn number(self, number: f64) -> Self {
        self.builder.filled(self.dtype, &[], number)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self;
        }
        Self { dtype, ..self.apply(Op::Cast, &[], |cast| cast.attribute("to", dtype)) }
    }

    /// For Squeeze, Unsqueeze, and the reductions, which keep their dims.
    pub fn along(self, op: Op, axes: &[i64]) -> Self {
        self.apply(op, &[], |draft| draft.param(Param::Axes, axes.to_vec()))
    }

    pub fn transpose(self, perm: &[i64]) -> Self {
        if perm.is_sorted() {
            return self;
        }
        self.apply(Op::Transpose, &[], |transpose| transpose.attribute("perm", perm.to_vec()))
    }

    /// A 0 keeps the dim that is there.
    pub fn reshape(self, target: &[i64]) -> Self {
        self.with(Op::Reshape, self.builder.list(target))
    }

    pub fn slice(self, axis: i64, start: i64, end: i64, step: i64) -> Self {
        self.apply(Op::Slice, &[start, end, axis, step].map(|bound| self.builder.list(&[bound])), |slice| slice)
    }

    pub fn concat(self, others: &[Self], axis: i64) -> Self {
        self.apply(Op::Concat, others, |concat| concat.attribute("axis", axis))
    }

    pub fn gather(self, indices: Self, axis: i64) -> Self {
        self.apply(Op::Gather, &[indices], |gather| gather.attribute("axis", axis))
    }

    /// This list with the entries at `positions` replaced.
    pub fn updated(self, positions: &[i64], entries: Self) -> Self {
        self.apply(Op::ScatterElements, &[self.builder.list(positions), entries], |scatter| scatter)
    }

    /// Parts of these lengths.
    pub fn split(self, axis: i64, lengths: &[i64]) -> Vec<Self> {
        let split =
            self.builder.node.make(Op::Split, [self]).attribute("axis", axis).param(Param::Split, lengths.to_vec());
        split.outputs(lengths.len()).into_iter().map(|part| self.builder.term(part, self.dtype)).collect()
    }

    /// Without this axis.
    pub fn at(self, axis: i64, index: i64) -> Self {
        self.gather(self.builder.filled(DType::I64, &[], index as f64), axis)
    }

    /// One axis at a time, since not every importer takes more. They are the result's, in order.
    pub fn unsqueeze(self, axes: impl IntoIterator<Item = usize>) -> Self {
        axes.into_iter().fold(self, |x, axis| x.along(Op::Unsqueeze, &[axis as i64]))
    }

    pub fn shape(self) -> Self {
        Self { dtype: DType::I64, ..self.map(Op::Shape) }
    }

    /// A scalar.
    pub fn size(self, axis: i64) -> Self {
        self.shape().at(0, axis)
    }

    /// The integers from 0 up to this scalar.
    pub fn range(self) -> Self {
        self.number(0.0).apply(Op::Range, &[self, self.number(1.0)], |range| range)
    }
}

macro_rules! arithmetic {
    ($($op:ident $method:ident),*) => {$(
        impl $op for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(Op::$op, other)
            }
        }

        impl $op<f64> for Term<'_> {
            type Output = Self;

            fn $method(self, number: f64) -> Self {
                self.with(Op::$op, self.number(number))
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl From<Term<'_>> for Expr {
    fn from(term: Term) -> Self {
        term.builder.terms.borrow()[term.index].clone()
    }
}

impl From<Term<'_>> for Patch {
    fn from(term: Term) -> Self {
        Expr::from(term).into()
    }
}
