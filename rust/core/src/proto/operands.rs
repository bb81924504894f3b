//! The constants that stay in the model file whatever their size.
//!
//! Shape inference, ONNX's and onnxruntime's, reads the elements of some operands, and fails on external ones.

use crate::ir::{Class, DType, Node, Op, Tensor, Value};

/// A longer list is a weight, although inference would follow it.
const MAX_FOLLOWED_BYTES: u64 = 1 << 20;

/// `tensor` holds the elements of `value`.
pub fn is_read_by_inference(value: Value, tensor: &Tensor) -> bool {
    let is_followed = matches!(tensor.dtype(), DType::I32 | DType::I64)
        && tensor.dims().len() <= 1
        && tensor.data().is_ok_and(|data| data.size() <= MAX_FOLLOWED_BYTES);
    value.reads().any(|(node, slot)| decides_shape(node, slot) || (is_followed && may_follow_integers(node)))
}

/// Scalars and lists of axes are left out: they are small, and so inline anyway.
fn decides_shape(node: Node, slot: usize) -> bool {
    match node.operation().op {
        Op::Pad | Op::Split | Op::SplitToSequence => slot == 1,
        // Before opset 11 inference makes sure that no index is negative.
        Op::OneHot => slot == 0 && node.opset() < 11,
        _ => false,
    }
}

/// Lists of integers are followed through these in case they become a shape. An unknown operator may be a function.
fn may_follow_integers(node: Node) -> bool {
    use Op::*;
    let op = node.operation().op;
    op.class() == Class::View || matches!(op, Add | Cast | Concat | Gather | Mul | Size | Slice | Sub | Unknown)
}
