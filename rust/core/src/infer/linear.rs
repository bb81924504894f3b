//! Matrix products, attention and recurrent layers.

use smallvec::smallvec;

use super::{Inferred, SHAPES_CONFLICT, Shapes, Stuck, broadcast, fresh_sizes, operand, require, sizes};
use crate::dim::Dim;
use crate::ir::{Node, Role};
use crate::ops::einsum::{Equation, MISFIT};
use crate::ops::weights;

pub fn product(node: Node) -> Inferred {
    matmul(node.input(0).shape()?, weights::of(node)?.shape()?)
}

pub fn matmul(left: &[Dim], right: &[Dim]) -> Inferred {
    let (left_batch, rows, inner) = match left {
        [batch @ .., rows, inner] => (batch, Some(rows), inner),
        [inner] => (&[][..], None, inner),
        [] => return Err(SHAPES_CONFLICT),
    };
    let (right_batch, other_inner, columns) = match right {
        [batch @ .., inner, columns] => (batch, inner, Some(columns)),
        [inner] => (&[][..], inner, None),
        [] => return Err(SHAPES_CONFLICT),
    };
    let batch = inner.unify(other_inner).and_then(|_| broadcast(left_batch, right_batch)).ok_or(SHAPES_CONFLICT)?;
    Ok(batch.into_iter().chain(rows.cloned()).chain(columns.cloned()).collect())
}

/// The shape of an input, with its last two axes swapped if the attribute `flag` is set.
pub fn oriented(node: Node, slot: usize, flag: &str) -> Inferred {
    let mut shape = operand(node, slot)?.shape()?.to_vec();
    if let [.., rows, columns] = &mut shape[..]
        && node.flag(flag)
    {
        std::mem::swap(rows, columns);
    }
    Ok(shape)
}

pub fn gemm(node: Node) -> Inferred {
    let right = node.op().slot_of(Role::Matrix).ok_or(Stuck::Unknown)?;
    // The left operand had to be a matrix until opset 29.
    let matrix = |stuck| if node.opset() < 29 { Ok(fresh_sizes(2).collect()) } else { Err(stuck) };
    let left = oriented(node, 0, "transA").or_else(matrix)?;
    if left.len() != 2 && node.opset() < 29 {
        return Err(Stuck::Unknown);
    }
    matmul(&left, &oriented(node, right, "transB").or_else(matrix)?)
}

pub fn einsum(node: Node) -> Inferred {
    let equation = Equation::of(node);
    require(equation.operands.len() == node.inputs().count(), "its equation does not fit its inputs")?;
    let sizes =
        equation.sizes(node).map_err(|reason| if reason == MISFIT { SHAPES_CONFLICT } else { Stuck::Unknown })?;
    let axes = equation.result.iter().map(|label| sizes.get(label).cloned().ok_or(Stuck::Unknown));
    Ok(axes.collect::<Inferred<Vec<_>>>()?.concat())
}

/// The batch, heads, length and head size of an Attention's operand, whether or not the heads have their own axis.
pub fn by_head(node: Node, slot: usize) -> Inferred<[Dim; 4]> {
    let heads = node.int(if slot == 0 { "q_num_heads" } else { "kv_num_heads" }).map(Dim::from);
    match (node.input(slot).shape()?, heads) {
        ([batch, heads, length, size], _) => Ok([batch, heads, length, size].map(Dim::clone)),
        ([batch, length, width], Some(heads)) => {
            Ok([batch.clone(), heads.clone(), length.clone(), width.floor_div(&heads)])
        }
        _ => Err(Stuck::Unknown),
    }
}

/// Not left to the `onnx` package, which takes a dynamic dim here for 0.
pub fn attention(node: Node) -> Inferred<Shapes> {
    let [batch, heads, length, key_size] = by_head(node, 0)?;
    let [_, cached_heads, new, value_size] = by_head(node, 2)?;
    let total = match node.optional_input(4).map(|past| past.shape()) {
        None => new,
        Some(Ok([_, _, past, _])) => past + new,
        Some(_) => Dim::fresh_size(),
    };
    let result = match node.input(0).rank()? {
        3 => vec![batch.clone(), length.clone(), &heads * &value_size],
        _ => vec![batch.clone(), heads.clone(), length.clone(), value_size.clone()],
    };
    let present = |size| sizes(vec![batch.clone(), cached_heads.clone(), total.clone(), size]);
    Ok(smallvec![sizes(result), present(key_size), present(value_size), sizes(vec![batch, heads, length, total])])
}

pub fn recurrent(node: Node) -> Inferred<Shapes> {
    let [directions, _, hidden] = node.input(2).shape()? else { return Err(SHAPES_CONFLICT) };
    let input = node.input(0).shape().map_or_else(|_| fresh_sizes(3).collect(), <[_]>::to_vec);
    let [first, second, _] = &input[..] else { return Err(SHAPES_CONFLICT) };
    let (sequence, state) = if node.flag("layout") {
        (vec![first, second, directions, hidden], vec![first, directions, hidden])
    } else {
        (vec![first, directions, second, hidden], vec![directions, second, hidden])
    };
    let [sequence, state] = [sequence, state].map(|dims| sizes(dims.into_iter().cloned().collect()));
    Ok(smallvec![sequence, state.clone(), state])
}
