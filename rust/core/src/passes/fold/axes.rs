//! Along which axes a node can be computed in parts, and what each part reads.

use crate::ir::{Class, Node, Op};

/// For each operand, the axis that runs along an axis of the result, or `None` if every part reads all of it.
pub type Along = Vec<Option<usize>>;

/// `None` if a part of the result along `axis` is not simply the same node on parts of its operands.
pub fn along(node: Node, axis: usize) -> Option<Along> {
    let (dims, first) = (node.output().fixed_shape().ok()?, node.inputs().next()?.fixed_shape().ok()?);
    let broadcast = |slot: usize| {
        let own = node.optional_input(slot)?.fixed_shape().ok()?;
        (axis + own.len()).checked_sub(dims.len()).filter(|&axis| own[axis] != 1)
    };
    let each = |axis_of: &dyn Fn(usize) -> Option<usize>| {
        Some(
            node.input_slots()
                .enumerate()
                .filter(|(_, input)| input.is_some())
                .map(|(slot, _)| axis_of(slot))
                .collect(),
        )
    };
    let only_first = |axis: usize| each(&|slot| (slot == 0).then_some(axis));
    match (node.op(), node.op().class()) {
        (Op::CastLike, _) => None,
        (_, Class::Broadcast | Class::Unary) => each(&broadcast),
        (_, Class::Reduce) => {
            let reduced = node.reduced_axes().ok()?;
            only_first((0..first.len()).filter(|axis| node.keeps_dims() || !reduced.contains(axis)).nth(axis)?)
        }
        (Op::Flatten | Op::Reshape | Op::Unsqueeze, _) => {
            let place = |dims: &[i64], axis: usize| (dims[..axis].iter().product::<i64>(), dims[axis]);
            only_first((0..first.len()).find(|&own| place(&first, own) == place(&dims, axis))?)
        }
        (Op::Transpose, _) => only_first(node.permutation().ok()?[axis]),
        (Op::Concat, _) if node.axis_or(0).ok()? != axis => each(&|_| Some(axis)),
        (Op::Gather, _) if axis < node.axis_or(0).ok()? => only_first(axis),
        (Op::Slice, _) if node.slicings().ok()?.iter().all(|slicing| slicing.axis != axis) => only_first(axis),
        (Op::Pad, _) => {
            let (before, after) = &node.padding().ok()?[axis];
            (before.fixed()? == 0 && after.fixed()? == 0).then(|| only_first(axis))?
        }
        (Op::MatMul, _) if node.inputs().all(|input| input.rank().is_ok_and(|rank| rank >= 2)) => {
            // The rows come from the first operand, and the columns from the second.
            each(&|slot| broadcast(slot).filter(|_| axis + 1 + slot != dims.len()))
        }
        (Op::Gemm, _) => each(&|slot| match slot {
            2 => broadcast(slot),
            _ => (slot == axis).then(|| axis ^ usize::from(node.flag(["transA", "transB"][slot]))),
        }),
        _ => None,
    }
}

/// The fewest positions along `axis` for which onnxruntime still sums in the order that it does for the whole.
pub fn least_extent(node: Node, axis: usize) -> u64 {
    let are_columns = matches!(node.op(), Op::Gemm | Op::MatMul) && node.output().rank() == Ok(axis + 1);
    if are_columns { 128 } else { 2 }
}
