//! Nodes and operands that do nothing.

use crate::dim::Dim;
use crate::ir::{AttributeValue, DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Builder, Expr, Patch, Rewrite};

/// Quantizers look for weights among the initializers only.
pub fn constant_node(constant: Node) -> Rewrite {
    Ok(Patch::forward(constant.constant_value()?))
}

pub fn identity(node: Node) -> Rewrite {
    Ok(Patch::forward(node.input(0)))
}

pub fn dropout(node: Node) -> Rewrite {
    ensure(!node.may_be_random(), "it may be in training mode")?;
    let Some(mask) = node.optional_output(1).filter(|mask| mask.is_used()) else { return identity(node) };
    ensure(node.opset() >= 12, "its mask is read, and is unspecified before opset 12")?;
    let truth = AttributeValue::Tensor(Tensor::from_integers(DType::BOOL, &[1], &[1]));
    let all_true = node.make(Op::ConstantOfShape, [Tensor::list(&mask.fixed_shape()?)]).attribute("value", truth);
    Ok(Patch::forward_each([Expr::from(node.input(0)), all_true.into()]))
}

pub fn noop_cast(cast: Node) -> Rewrite {
    ensure(cast.input(0).dtype()? == cast.output().dtype()?, "it changes the element type")?;
    identity(cast)
}

pub fn cast_like(node: Node) -> Rewrite {
    Ok(node.draft().op(Op::Cast).inputs([node.input(0)]).attribute("to", node.input(1).dtype()?).into())
}

fn ensure_shape_is_kept(node: Node) -> Known<()> {
    ensure(node.input(0).shape()? == node.output().shape()?, "it changes the shape, or may at some sizes")
}

/// For operators that can only change a tensor by changing its shape.
pub fn noop_reshape(node: Node) -> Rewrite {
    ensure_shape_is_kept(node)?;
    identity(node)
}

pub fn noop_slice(slice: Node) -> Rewrite {
    ensure_shape_is_kept(slice)?;
    let shape = slice.input(0).shape()?;
    ensure(
        slice.slicings()?.iter().all(|slicing| slicing.step > 0 || shape[slicing.axis] == 1),
        "it reverses an axis",
    )?;
    identity(slice)
}

/// The shape proves nothing here: a Pad can add at one end what it crops at the other.
pub fn noop_pad(pad: Node) -> Rewrite {
    matches(pad.padding()?.iter().all(|(before, after)| *before == 0 && *after == 0))?;
    identity(pad)
}

pub fn noop_resize(resize: Node) -> Rewrite {
    ensure_shape_is_kept(resize)?;
    let mode = resize.text_or("coordinate_transformation_mode", "");
    ensure(!mode.starts_with(b"tf_"), "its coordinates are shifted or cropped")?;
    // A factor of 1.1 can keep the size and still move the samples.
    let has_sizes = resize.optional_input(3).is_some_and(|sizes| sizes.contents().is_ok_and(|sizes| !sizes.is_empty()));
    ensure(has_sizes || resize.resize_scales()?.iter().all(|&scale| scale == 1.0), "a factor is not 1")?;
    identity(resize)
}

pub fn single_operand(node: Node) -> Rewrite {
    matches(node.output_slots().len() == 1 && (node.op() == Op::Split || node.input_slots().len() == 1))?;
    identity(node)
}

pub fn empty_concat_operand(concat: Node) -> Rewrite {
    let axis = concat.axis_or(0)?;
    let is_empty = |operand: &Value| operand.shape().is_ok_and(|shape| shape.get(axis).is_some_and(|dim| *dim == 0));
    matches(concat.inputs().any(|operand| is_empty(&operand)))?;
    let kept: Vec<Value> = concat.inputs().filter(|operand| !is_empty(operand)).collect();
    let Some(first) = kept.first() else { return Ok(Patch::forward(concat.input(0))) };
    // Where no operand has elements, the first gives the result its other dims.
    let is_filled = |operand: &Value| operand.shape().is_ok_and(|shape| shape.iter().all(Dim::is_nonzero));
    let (old, new) = (concat.input(0).shape().unwrap_or_default(), first.shape().unwrap_or_default());
    let is_alike = old.len() == new.len() && (0..old.len()).all(|at| at == axis || old[at] == new[at]);
    // With dims that can never agree, onnxruntime would not load the model.
    let conflicts = (0..old.len().min(new.len())).any(|at| at != axis && old[at].equals(&new[at]) == Some(false));
    let is_safe = *first == concat.input(0)
        || (conflicts && !concat.input(0).is_input())
        || old.len() == 1
        || is_alike
        || kept.iter().any(is_filled);
    ensure(is_safe, "the empty operand may give the result its shape")?;
    Ok(concat.draft().inputs(kept).into())
}

pub fn unit_reduction(reduce: Node) -> Rewrite {
    matches(!matches!(reduce.op(), Op::ReduceMean | Op::ReduceSum) || !reduce.output().dtype()?.is_float())?;
    unit_sum(reduce)
}

/// A sum starts from 0.0, and so turns -0.0 into it.
pub fn unit_sum(reduce: Node) -> Rewrite {
    let (shape, axes) = (reduce.input(0).shape()?, reduce.reduced_axes()?);
    matches(axes.iter().all(|&axis| shape[axis] == 1))?;
    if reduce.keeps_dims() || axes.is_empty() {
        return identity(reduce);
    }
    Ok(reduce.make(Op::Squeeze, [reduce.input(0)]).axes(axes).into())
}

fn without_zero_input(node: Node, slots: &[usize]) -> Rewrite {
    let is_zero = |&&slot: &&usize| node.optional_input(slot).is_some_and(|input| input.is_filled_with(0.0));
    Ok(Patch::rewire(node, *slots.iter().find(is_zero).ok_or(Reason::NO_MATCH)?, Expr::Omitted))
}

/// Not for recurrent layers, where onnxruntime treats NaN otherwise once the bias is gone.
pub fn zero_bias(layer: Node) -> Rewrite {
    matches(layer.op() != Op::Gemm || layer.opset() >= 11)?;
    without_zero_input(layer, &[2])
}

/// Importers misread a GRU that is given no state, and any layer that hands its own on. tract aborts on one of a dynamic
/// batch. Those get their zeros in the fewest nodes, unless it is only for tract and they are tiled.
pub fn zero_state(layer: Node) -> Rewrite {
    let is_tiled = |state: Value| {
        let sources = std::iter::successors(state.any_producer(), |node| node.optional_input(0)?.any_producer());
        sources.take(4).any(|node| node.op() == Op::Tile)
    };
    let has_dynamic_batch =
        layer.input(0).shape().is_ok_and(|shape| shape.get(1).is_some_and(|it| it.fixed().is_none()));
    let is_wanted = layer.op() == Op::GRU
        || layer.output_slots().skip(1).flatten().any(Value::is_used)
        || (has_dynamic_batch && !layer.input_slots().skip(5).flatten().all(is_tiled));
    if !is_wanted {
        return without_zero_input(layer, &[5, 6]);
    }
    let is_roundabout = |&slot: &usize| {
        let is_direct = |node: Node| node.op() == Op::Expand && node.input(0).constant().is_ok();
        let state = layer.optional_input(slot).filter(|state| state.is_filled_with(0.0));
        state.and_then(Value::any_producer).is_some_and(|node| !is_direct(node) && node.op() != Op::Constant)
    };
    let slot = [5, 6].into_iter().find(is_roundabout).ok_or(Reason("importers want this layer to have a state"))?;
    let (&[directions, _, hidden], false) = (&layer.input(2).fixed_shape()?[..], layer.flag("layout")) else {
        return Err(Reason::NO_MATCH);
    };
    // All layers share this target, whatever their sizes.
    let target = layer.list_of(vec![layer.size_of(layer.input(0), 1)?, Tensor::list(&[1]).into()]);
    let builder = Builder::new(layer);
    let row = builder.filled(layer.input(slot).dtype()?, &[directions, 1, hidden], 0.0);
    let zeros = layer.make(Op::Expand, [row.into(), target]);
    matches(layer.opset() >= 8).map(|()| Patch::rewire(layer, slot, zeros).sharing_work())
}
