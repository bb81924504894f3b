//! Matrix products, attention and recurrent layers.

use bstr::ByteSlice;
use smallvec::smallvec;

use super::{Inferred, SHAPES_CONFLICT, Shapes, Stuck, broadcast, fresh_sizes, operand, sizes};
use crate::dim::Dim;
use crate::ir::Node;

pub fn matmul_of(node: Node, left: usize, right: usize) -> Inferred {
    matmul(operand(node, left)?.shape()?, operand(node, right)?.shape()?)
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

pub fn gemm(node: Node, right: usize) -> Inferred {
    // The left operand had to be a matrix until opset 29.
    let matrix = |stuck| if node.opset() < 29 { Ok(fresh_sizes(2).collect()) } else { Err(stuck) };
    let left = oriented(node, 0, "transA").or_else(matrix)?;
    if left.len() != 2 && node.opset() < 29 {
        return Err(Stuck::Unknown);
    }
    matmul(&left, &oriented(node, right, "transB").or_else(matrix)?)
}

pub fn einsum(node: Node) -> Inferred {
    let equation = node.text_or("equation", "").replace(" ", "").replace("...", ".");
    let (terms, result) =
        equation.split_once_str("->").map_or((&equation[..], None), |(terms, result)| (terms, Some(result)));
    let (mut letters, mut ellipsis) = (std::collections::BTreeMap::<u8, (Dim, usize)>::new(), Vec::new());
    if terms.split_str(",").count() != node.inputs().count() {
        return Err(Stuck::Conflict("its equation does not fit its inputs"));
    }
    for (term, input) in terms.split_str(",").zip(node.inputs()) {
        let mut rest = input.shape()?;
        let unnamed = (rest.len() + 1).saturating_sub(term.len());
        for &letter in term {
            let dims = rest.split_off(..if letter == b'.' { unnamed } else { 1 }).ok_or(SHAPES_CONFLICT)?;
            if letter == b'.' {
                ellipsis = broadcast(&ellipsis, dims).ok_or(SHAPES_CONFLICT)?;
            } else {
                let (size, count) = letters.entry(letter).or_insert((Dim::ONE, 0));
                (*size, *count) = (size.broadcast(&dims[0]).ok_or(SHAPES_CONFLICT)?, *count + 1);
            }
        }
    }
    let implied = || {
        std::iter::once(b'.')
            .chain(letters.iter().filter(|(_, (_, count))| *count == 1).map(|(&letter, _)| letter))
            .collect()
    };
    let mut shape = Vec::new();
    for letter in result.map_or_else(implied, <[u8]>::to_vec) {
        match letter {
            b'.' => shape.append(&mut ellipsis),
            _ => shape.push(letters.get(&letter).ok_or(Stuck::Unknown)?.0.clone()),
        }
    }
    Ok(shape)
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
