//! Tensors of indices that count up along one axis, as exporters build them from Range and Expand.

use super::selection::Selection;
use crate::dim::Dim;
use crate::ir::{Class, DType, Known, Node, Op, Reason, Value, ensure};

const IRREGULAR: Reason = Reason("its indices are not proved to be a range");
/// How many nodes back the proof goes.
const MAX_DEPTH: usize = 16;

/// Each element is `start` plus its position on `axis`.
#[derive(Clone)]
pub struct Progression {
    pub start: Dim,
    /// `None` if all elements are the same.
    pub axis: Option<usize>,
}

impl Progression {
    pub fn of(value: Value) -> Known<Self> {
        Self::within(value, MAX_DEPTH).map_err(|_| IRREGULAR)
    }

    /// One for each coordinate of `indices`, whose last axis holds a tuple of coordinates.
    pub fn of_coordinates(indices: Value) -> Known<Vec<Self>> {
        let (depth, positions) = indices.shape()?.split_last().ok_or(IRREGULAR)?;
        let depth = depth.fixed().ok_or(IRREGULAR)? as usize;
        if let Ok(tensor) = indices.constant() {
            let (elements, dims) = (tensor.integers()?, &tensor.dims()[..positions.len()]);
            return (0..depth).map(|at| Self::of_numbers(elements.iter().skip(at).step_by(depth), dims)).collect();
        }
        if depth == 1 {
            return Ok(vec![Self::of(indices)?]);
        }
        let concat = indices.produced_by(Op::Concat).map_err(|_| IRREGULAR)?;
        let is_column =
            |column: Value| column.shape().is_ok_and(|shape| shape.split_last() == Some((&Dim::ONE, positions)));
        ensure(concat.axis_or(0)? == positions.len() && concat.inputs().all(is_column), IRREGULAR.0)?;
        concat.inputs().map(Self::of).collect()
    }

    /// How many different elements there are, if this is the progression of `value`.
    pub fn length(&self, value: Value) -> Known<Dim> {
        self.axis.map_or(Ok(Dim::ONE), |axis| Ok(value.shape()?[axis].clone()))
    }

    fn of_numbers<'a>(elements: impl Iterator<Item = &'a i64> + Clone, dims: &[i64]) -> Known<Self> {
        let start = *elements.clone().next().ok_or(IRREGULAR)?;
        let counts_along = |axis: &Option<usize>| {
            let (stride, size) = axis.map_or((1, 1), |axis| (dims[axis + 1..].iter().product(), dims[axis]));
            elements.clone().zip(0..).all(|(element, at)| element.checked_sub(start) == Some(at / stride % size))
        };
        let axis = [None].into_iter().chain((0..dims.len()).map(Some)).find(counts_along).ok_or(IRREGULAR)?;
        Ok(Self { start: start.into(), axis })
    }

    fn within(value: Value, depth: usize) -> Known<Self> {
        if let Ok(tensor) = value.constant() {
            return Self::of_numbers(tensor.integers()?.iter(), tensor.dims());
        }
        if value.is_single() {
            return Ok(Self { start: value.contents()?[0].clone(), axis: None });
        }
        let (node, depth) = (value.producer()?, depth.checked_sub(1).ok_or(IRREGULAR)?);
        let operand = |slot| Self::within(node.input(slot), depth);
        match node.op() {
            Op::Range if node.input(2).is_filled_with(1.0) => Ok(Self { axis: Some(0), ..operand(0)? }),
            Op::ConstantOfShape => Self::of_numbers(node.fill_value().integers()?.iter(), &[]),
            Op::Cast if value.dtype()? == DType::I64 => operand(0),
            Op::Expand => operand(0)?.broadcast(node, 0),
            // In a narrower type the sum could wrap.
            Op::Add if value.dtype()? == DType::I64 => {
                let slot = usize::from(node.input(0).is_single());
                ensure(node.input(1 - slot).is_single(), IRREGULAR.0)?;
                let moved = operand(slot)?.broadcast(node, slot)?;
                Ok(Self { start: moved.start + operand(1 - slot)?.start, ..moved })
            }
            Op::Slice => {
                let (whole, part) = (operand(0)?, Selection::of(value)?);
                ensure(part.step == 1 && whole.axis == Some(part.axis), IRREGULAR.0)?;
                Ok(Self { start: whole.start + part.start, ..whole })
            }
            op if op.class() == Class::View => operand(0)?.reshaped(node.input(0).shape()?, value.shape()?),
            _ => Err(IRREGULAR),
        }
    }

    /// An axis that may be 1 and is then repeated would not count.
    fn broadcast(self, node: Node, slot: usize) -> Known<Self> {
        let Some(axis) = self.axis else { return Ok(self) };
        let (from, to) = (node.input(slot).shape()?, node.output().shape()?);
        let moved = axis + to.len() - from.len();
        ensure(from[axis] == to[moved], IRREGULAR.0).map(|()| Self { axis: Some(moved), ..self })
    }

    fn reshaped(self, from: &[Dim], to: &[Dim]) -> Known<Self> {
        let Some(axis) = self.axis else { return Ok(self) };
        let stride = Dim::product(&from[axis + 1..]);
        let same = (0..to.len()).find(|&at| to[at] == from[axis] && Dim::product(&to[at + 1..]) == stride);
        Ok(Self { axis: Some(same.ok_or(IRREGULAR)?), ..self })
    }
}
