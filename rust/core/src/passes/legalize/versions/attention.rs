//! The mask of an Attention.

use crate::dim::Dim;
use crate::ir::{DType, Node, Op, Value, ensure};
use crate::rewrite::{Builder, Rewrite};

/// The length of the mask's last axis, and that of all keys.
fn mask_lengths(node: Node) -> Option<(Dim, Dim)> {
    let length = |value: Value| value.shape().ok()?.iter().nth_back(1).cloned();
    let past = node.optional_input(4).map_or(Some(Dim::ZERO), length)?;
    Some((node.optional_input(3)?.shape().ok()?.last()?.clone(), &past + &length(node.input(1))?))
}

/// Opset 23 broadcasts a mask that is shorter than the keys, and opset 24 pads it.
pub fn mask_is_not_broadcast(node: Node) -> Rewrite {
    let is_broadcast = mask_lengths(node).is_some_and(|(mask, keys)| mask == 1 && keys != 1);
    ensure(!is_broadcast, "opset 24 pads a mask of length 1 where opset 23 repeats it")?;
    Ok(node.draft().into())
}

pub fn pad_mask(node: Node) -> Rewrite {
    // onnxruntime refuses a mask that is shorter, so names are proof enough.
    let is_whole =
        mask_lengths(node).is_some_and(|(mask, keys)| node.graph.by_name(&mask) == node.graph.by_name(&keys));
    let Some(operand) = node.optional_input(3).filter(|_| !is_whole) else { return Ok(node.draft().into()) };
    let builder = Builder::new(node);
    let (mask, new) = (builder.value(operand)?, builder.input(1)?.size(-2));
    ensure(mask.dtype == DType::BOOL || mask.dtype.is_float(), "a mask of integers cannot be padded")?;
    let missing = builder.optional_input(4)?.map_or(new, |past| past.size(-2) + new) - mask.size(-1);
    let unpadded = builder.list(&vec![0; (2 * operand.rank()?).saturating_sub(1)]);
    let pads = unpadded.concat(&[missing.along(Op::Unsqueeze, &[0])], 0);
    let filler = mask.number(if mask.dtype == DType::BOOL { 0.0 } else { f64::NEG_INFINITY });
    Ok(node.draft().input(3, mask.apply(Op::Pad, &[pads, filler], |pad| pad)).into())
}
