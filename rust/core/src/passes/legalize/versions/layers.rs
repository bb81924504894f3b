//! Softmax, pooling, Dropout, Gemm and the operators on signals.

use crate::dim::Dim;
use crate::ir::{DType, Node, Op, Reason, Tensor, ensure};
use crate::ops::expand::EMPTY_AXIS;
use crate::rewrite::{Expr, Rewrite};

/// Before opset 13, Softmax and its like work on all axes from `axis` on as if they were one.
pub fn softmax_on_one_axis(node: Node) -> Rewrite {
    let (x, stated) = (node.input(0), node.int("axis").unwrap_or(1));
    let first = node.axis_or(1);
    if stated == -1 || first.is_ok_and(|axis| x.rank() == Ok(axis + 1)) {
        return Ok(node.draft().attribute("axis", -1).into());
    }
    if let (Ok(first), Ok(shape)) = (first, x.shape())
        && shape[first + 1..].iter().all(|dim| *dim == 1)
    {
        return Ok(node.draft().attribute("axis", first as i64).into());
    }
    softmax_as_rows(node)
}

fn softmax_as_rows(node: Node) -> Rewrite {
    let x = node.input(0);
    let matrix = node.make(Op::Flatten, [x]).attribute("axis", node.int("axis").unwrap_or(1));
    let rows = node.make(node.op(), [matrix]).attribute("axis", -1);
    let restored = node.make(Op::Reshape, [rows, node.make(Op::Shape, [x])]);
    if node.opset() >= 14 {
        return Ok(restored.attribute("allowzero", 1).into());
    }
    // A 0 copies a dim of the matrix, which is right only for the first.
    let is_safe = |shape: &[Dim]| shape.iter().skip(usize::from(node.axis_or(1) != Ok(0))).all(Dim::is_nonzero);
    if x.shape().is_ok_and(is_safe) { Ok(restored.into()) } else { Err(EMPTY_AXIS) }
}

pub fn softmax_on_last_axes(node: Node) -> Rewrite {
    if node.int("axis").unwrap_or(-1) == -1 {
        return Ok(node.draft().attribute("axis", node.input(0).rank().map_or(-1, |rank| rank as i64 - 1)).into());
    }
    let (axis, shape) = (node.axis_or(-1)?, node.input(0).shape()?);
    if shape[axis + 1..].iter().all(|dim| *dim == 1) {
        return Ok(node.draft().into());
    }
    let (mut swap, last): (Vec<i64>, _) = ((0..shape.len() as i64).collect(), shape.len() - 1);
    swap.swap(axis, last);
    let swapped = node.make(Op::Transpose, [node.input(0)]).attribute("perm", swap.clone());
    let softmax = node.make(node.op(), [swapped]).attribute("axis", last as i64);
    Ok(node.make(Op::Transpose, [softmax]).attribute("perm", swap).into())
}

pub fn is_not_dilated(node: Node) -> Rewrite {
    ensure(node.ints("dilations").unwrap_or_default().iter().all(|&step| step == 1), "its window is dilated")?;
    Ok(node.draft().without_attribute("dilations").into())
}

/// Opset 22 leaves out a last window that starts in the padding. onnxruntime always did, but earlier shape
/// inference counts it.
pub fn windows_start_inside(node: Node) -> Rewrite {
    let kernel = node.ints("kernel_shape").filter(|_| node.flag("ceil_mode")).unwrap_or_default();
    for (axis, &size) in kernel.iter().enumerate() {
        let entry =
            |name, index: usize, default| i128::from(*node.ints(name).and_then(|it| it.get(index)).unwrap_or(&default));
        let (before, after) = (entry("pads", axis, 0), entry("pads", kernel.len() + axis, 0));
        let (stride, reach) =
            (entry("strides", axis, 1).max(1), (i128::from(size) - 1) * entry("dilations", axis, 1) + 1);
        let length = node.input(0).shape().ok().and_then(|shape| shape.get(axis + 2)?.fixed());
        let overhang =
            length.map_or(stride - 1, |length| (reach - before - after - i128::from(length)).rem_euclid(stride));
        ensure(after + overhang < reach, "its last window may start in the padding, which earlier opsets count")?;
    }
    Ok(node.draft().into())
}

/// The mask changed its type in opset 10. Before 12 its value is unspecified, and onnxruntime's is the opposite.
pub fn mask_is_unused(node: Node) -> Rewrite {
    ensure(!node.optional_output(1).is_some_and(|mask| mask.is_used()), "its mask is read, and would change")?;
    Ok(node.draft().into())
}

pub fn ratio_to_input(node: Node) -> Rewrite {
    mask_is_unused(node)?;
    let ratio = node.float("ratio").map(|ratio| Tensor::from_floats(DType::F32, &[], [ratio.into()]));
    Ok(node.draft().without_attribute("ratio").input(1, ratio).into())
}

/// Outside of training the ratio means nothing.
pub fn dropout_is_inference(node: Node) -> Rewrite {
    let trains = node.optional_input(2).is_some_and(|training| training.integers() != Ok(vec![0]));
    ensure(!trains, "the training mode is new in opset 12")?;
    mask_is_unused(node)?;
    Ok(node.draft().without_attribute("seed").inputs([node.input(0)]).into())
}

pub fn multiplies_matrices(node: Node) -> Rewrite {
    ensure(node.input(0).rank()? == 2, "before opset 29 it multiplies only matrices")?;
    Ok(node.draft().into())
}

pub fn signal_axis_to_input(node: Node) -> Rewrite {
    let axis = Tensor::from_integers(DType::I64, &[], &[node.int("axis").unwrap_or(1)]);
    Ok(node.draft().without_attribute("axis").input(2, axis).into())
}

pub fn signal_axis_to_attribute(node: Node) -> Rewrite {
    let given = node.optional_input(2).map(|axis| axis.stated_constant()?.integers()).transpose()?.unwrap_or(vec![-2]);
    let [axis] = given[..] else { return Err(Reason("its axis is not one number")) };
    let axis = if axis < 0 { axis + node.input(0).rank()? as i64 } else { axis };
    Ok(node.draft().input(2, Expr::Omitted).attribute("axis", axis).into())
}

/// The coefficients that were fixed before opset 29, whose defaults are others.
const HAMMING: [(&str, f32); 2] = [("alpha", 25.0 / 46.0), ("beta", 21.0 / 46.0)];

pub fn state_coefficients(node: Node) -> Rewrite {
    Ok(HAMMING.into_iter().fold(node.draft(), |draft, (name, value)| draft.attribute(name, value)).into())
}

pub fn has_old_coefficients(node: Node) -> Rewrite {
    let is_old = HAMMING.into_iter().all(|(name, value)| node.float(name) == Some(value));
    ensure(is_old, "before opset 29 its coefficients are 25/46 and 21/46")?;
    Ok(HAMMING.into_iter().fold(node.draft(), |draft, (name, _)| draft.without_attribute(name)).into())
}
