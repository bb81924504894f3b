//! A batch of matrix products, as a MatMul or an Einsum.

use rustc_hash::FxHashSet;

use super::is_named_like;
use crate::ir::{Known, Node, Op, Reason, matches};
use crate::ops::einsum::{ELLIPSIS, Equation};

#[derive(Clone, Copy)]
pub struct Product<'g> {
    pub node: Node<'g>,
    /// Whether the right operand is summed along its last axis, as the left one is.
    pub is_of_rows: bool,
}

impl<'g> Product<'g> {
    pub fn at(node: Node<'g>) -> Known<Self> {
        if node.op() == Op::MatMul {
            return Ok(Self { node, is_of_rows: false });
        }
        matches(node.op() == Op::Einsum)?;
        let Equation { operands, result } = Equation::of(node);
        let [left, right] = &operands[..] else { return Err(Reason::NO_MATCH) };
        let ([lead @ .., row, summed], [.., column]) = (&left[..], &result[..]) else { return Err(Reason::NO_MATCH) };
        let ends_in = |term: &[u8], matrix: [&u8; 2]| term.iter().eq(lead.iter().chain(matrix));
        let is_of_rows = ends_in(right, [column, summed]);
        matches(
            ![row, column, summed].contains(&&ELLIPSIS)
                && ends_in(&result, [row, column])
                && (is_of_rows || ends_in(right, [summed, column])),
        )?;
        matches(left.iter().chain([column]).collect::<FxHashSet<_>>().len() == left.len() + 1)?;
        // Unlike MatMul, Einsum broadcasts along the axis that it sums.
        let size = |slot, from_end| node.input(slot).shape().map(|shape| shape.iter().nth_back(from_end));
        let (ours, theirs) = size(0, 0)?.zip(size(1, usize::from(!is_of_rows))?).ok_or(Reason::NO_MATCH)?;
        matches(is_named_like(node, ours, theirs)).map(|()| Self { node, is_of_rows })
    }
}
