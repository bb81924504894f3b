//! How each operator computes the same thing on permuted operands.

use crate::dim::Dim;
use crate::ir::{
    Class, DType, Known, Node, Op, Param, Permutation, Reason, Tensor, Trait, Value, ensure, matches, normalize_axes,
};
use crate::ops::axes::{Mapping, data_slots};
use crate::rewrite::{Draft, Expr};

/// A node that may be able to take a permutation.
pub struct Handler<'g> {
    node: Node<'g>,
    /// Of the operands that are permuted.
    rank: usize,
    axes: Mapping,
}

impl<'g> Handler<'g> {
    pub fn of(node: Node<'g>) -> Known<Self> {
        matches(node.is_open())?;
        let axes = match Mapping::of(node)? {
            // onnxruntime's Gather copies only one string of each row, so there the layout matters.
            Mapping::Replaced(axis, 0) if node.input(0).dtype()? != DType::STRING => Mapping::Dropped(vec![axis]),
            axes @ (Mapping::Same | Mapping::Dropped(_) | Mapping::Added(_)) => axes,
            Mapping::Product if is_layer_on_one_axis(node) => Mapping::Same,
            _ => return Err(Reason::NO_MATCH),
        };
        let rank = if matches!(axes, Mapping::Same) { node.output() } else { node.input(0) }.rank()?;
        Ok(Self { node, rank, axes })
    }

    /// Whether a float result may change: by the order of a sum, by how a tie of 0.0 and -0.0 is broken or a
    /// NaN is ranked, or because runtimes cube by multiplying in some layouts only.
    pub fn rounds(&self) -> bool {
        use Op::*;
        let op = self.node.op();
        let is_sensitive = op.class() == Class::Reduce || op.is(Trait::Softmax) || matches!(op, Max | Min | Pow);
        is_sensitive && !self.node.output().dtype().is_ok_and(|dtype| dtype.integer_range().is_some())
    }

    /// Whether the node reads this input in the new layout. Constants and operands of lower rank are adapted instead.
    pub fn permutes(&self, slot: usize) -> bool {
        let is_whole = |input: Value| {
            input.rank() == Ok(self.rank) && input.constant().is_err() && !(input.is_single() && self.broadcasts())
        };
        data_slots(self.node).contains(&slot) && is_whole(self.node.input(slot))
    }

    fn broadcasts(&self) -> bool {
        self.node.op().class() == Class::Broadcast
    }

    pub fn permuted_inputs(&self) -> impl Iterator<Item = Value<'g>> {
        data_slots(self.node).filter(|&slot| self.permutes(slot)).map(|slot| self.node.input(slot))
    }

    pub fn output_perm(&self, input: &Permutation) -> Permutation {
        match &self.axes {
            Mapping::Dropped(axes) => input.without(axes),
            Mapping::Added(axes) => input.with(axes),
            _ => input.clone(),
        }
    }

    /// A permutation of the operands that leads to `output`, if there is one.
    pub fn input_perm(&self, output: &Permutation) -> Option<Permutation> {
        match &self.axes {
            _ if self.node.op() == Op::Shape => None,
            Mapping::Dropped(axes) => Some(output.with(axes)),
            Mapping::Added(axes) => Some(output.without(axes)),
            _ => Some(output.clone()),
        }
    }

    /// The node for operands permuted by `input` and results permuted by `output`. It still names the old operands.
    pub fn rewritten(&self, input: &Permutation, output: &Permutation) -> Known<Draft> {
        use Op::*;
        let (node, place) = (self.node, input.inverse());
        let mut draft = node.draft();
        if node.op() == MatMul {
            return matches(input[self.rank - 1] + 1 == self.rank).map(|()| draft);
        }
        for slot in data_slots(self.node).filter(|&slot| !self.permutes(slot)) {
            draft = draft.input(slot, self.adapted(node.input(slot), input)?);
        }
        let moved = |axes: Vec<usize>| axes.into_iter().map(|axis| place[axis]).collect::<Vec<_>>();
        let with_axis =
            |draft: Draft, default| Known::Ok(draft.attribute("axis", place[node.axis_or(default)?] as i64));
        match node.op() {
            op if op.class() == Class::Reduce => {
                node.reduced_axes().map(|axes| if axes.is_empty() { draft } else { draft.axes(moved(axes)) })
            }
            Squeeze => Ok(draft.axes(moved(node.squeezed_axes()?))),
            Unsqueeze => Ok(draft.axes(node.unsqueezed_axes()?.into_iter().map(|axis| output.inverse()[axis]))),
            ArgMax | ArgMin | Concat | Gather | Split => with_axis(draft, 0),
            op if op.is(Trait::Softmax) && node.opset() >= 13 => with_axis(draft, -1),
            // Before opset 13 they cover all axes from `axis` on.
            op if op.is(Trait::Softmax) => {
                matches(node.axis_or(1)? + 1 == self.rank && place[self.rank - 1] + 1 == self.rank).map(|()| draft)
            }
            DequantizeLinear | QuantizeLinear => match node.input(1).rank()? {
                _ if node.flag("block_size") => Err(Reason::NO_MATCH),
                _ if node.input(1).is_single() => Ok(draft),
                rank => matches(rank == 1 && node.opset() >= 13).and_then(|()| with_axis(draft, 1)),
            },
            Slice => {
                let axes: Vec<i64> = node.slicings()?.iter().map(|slicing| place[slicing.axis] as i64).collect();
                matches(
                    node.optional_input(1).is_none_or(|starts| matches!(starts.dtype(), Ok(DType::I32 | DType::I64))),
                )?;
                Ok(match Param::Axes.slot(Slice, node.opset()) {
                    // All of a Slice's indices have one type.
                    Some(slot) => {
                        draft.input(slot, Tensor::from_integers(node.input(1).dtype()?, &[axes.len() as i64], &axes))
                    }
                    None => draft.param(Param::Axes, axes),
                })
            }
            Pad => self.pad(draft, input),
            Tile => Ok(draft.input(1, self.reordered(node.input(1), input)?)),
            Resize | Upsample => self.resize(draft, input),
            Shape => {
                let axes = moved(crate::infer::shape_axes(node)?.collect())
                    .into_iter()
                    .map(|axis| axis as i64)
                    .collect::<Vec<_>>();
                let whole = draft.without_attribute("start").without_attribute("end");
                Ok(node.make(Gather, [whole]).input(1, Tensor::list(&axes)))
            }
            _ => Ok(draft),
        }
    }

    /// An operand that is not part of the region, padded to rank and permuted.
    fn adapted(&self, operand: Value, perm: &Permutation) -> Known<Expr> {
        if operand.fact().is_loose_scalar && self.broadcasts() {
            return Ok(operand.into());
        }
        let shape = operand.shape()?;
        ensure(shape.len() == self.rank || (self.broadcasts() && shape.len() < self.rank), Reason::NO_MATCH.0)?;
        let keeps_its_axes = (self.rank - shape.len()..self.rank).all(|axis| perm[axis] == axis);
        if operand.is_single() || keeps_its_axes {
            return Ok(operand.into());
        }
        matches(!operand.is_float8_or_sub_byte())?;
        let missing: Vec<usize> = (0..self.rank - shape.len()).collect();
        if let Ok(own) = operand.fixed_shape() {
            let padded = [vec![1; missing.len()], own.clone()].concat();
            if let Ok(constant) = operand.replaceable() {
                return Ok(constant.reshaped(&padded).transposed(perm, &operand.graph.scratch)?.into());
            }
            let target = perm.apply(&padded);
            if perm.iter().filter(|&&axis| padded[axis] != 1).is_sorted() && !own.contains(&0) {
                let reshape = self.node.make(Op::Reshape, [operand]).input(1, Tensor::list(&target));
                return Ok(if target == padded { operand.into() } else { reshape.into() });
            }
        }
        let own = self.node.transposed(operand, &perm.without(&missing));
        if perm[..missing.len()].iter().all(|axis| missing.contains(axis)) {
            return Ok(own);
        }
        Ok(self
            .node
            .make(Op::Unsqueeze, [own])
            .axes((0..self.rank).filter(|&axis| missing.contains(&perm[axis])))
            .into())
    }

    /// A constant with one entry for each axis.
    fn reordered(&self, list: Value, perm: &Permutation) -> Known<Tensor> {
        let numbers = list.constant()?.numbers()?;
        matches(numbers.len() == self.rank)?;
        Ok(Tensor::from_numbers(list.dtype()?, &[self.rank as i64], perm.apply(&numbers)))
    }

    fn pad(&self, draft: Draft, perm: &Permutation) -> Known<Draft> {
        if let Some(axes) = self.node.param(Param::Axes)? {
            return Ok(draft.axes(normalize_axes(&axes, self.rank)?.into_iter().map(|axis| perm.inverse()[axis])));
        }
        let pads = self.node.param(Param::Pads)?.filter(|pads| pads.len() == 2 * self.rank).ok_or(Reason::NO_MATCH)?;
        Ok(draft.param(Param::Pads, [perm.apply(&pads[..self.rank]), perm.apply(&pads[self.rank..])].concat()))
    }

    /// Runtimes interpolate along certain axes only, but take the nearest element along any.
    fn resize(&self, mut draft: Draft, perm: &Permutation) -> Known<Draft> {
        let node = self.node;
        let is_cropped = node.text_or("coordinate_transformation_mode", "") == "tf_crop_and_resize";
        matches(node.text_or("mode", "nearest") == "nearest" && !is_cropped && node.attribute("scales").is_none())?;
        if let Some(axes) = node.ints("axes") {
            let axes = normalize_axes(axes, self.rank)?.into_iter().map(|axis| perm.inverse()[axis] as i64);
            return Ok(draft.attribute("axes", axes.collect::<Vec<_>>()));
        }
        let first = if node.op() == Op::Resize && node.opset() >= 11 { 2 } else { 1 };
        for (slot, list) in node.input_slots().enumerate().skip(first) {
            if let Some(list) = list.filter(|list| list.constant().map(Tensor::count) != Ok(0)) {
                draft = draft.input(slot, self.reordered(list, perm)?);
            }
        }
        Ok(draft)
    }
}

/// A product with a matrix of weights, whose rows lie along one axis. They keep their order wherever that axis is.
fn is_layer_on_one_axis(node: Node) -> bool {
    let is_layer = node.op() == Op::MatMul && node.input(1).constant().is_ok_and(|weight| weight.dims().len() == 2);
    let has_one_axis = |rows: &[Dim]| rows.len() > 1 && rows.iter().filter(|size| **size != 1).count() <= 1;
    is_layer && matches!(node.input(0).shape(), Ok([rows @ .., _]) if has_one_axis(rows))
}
