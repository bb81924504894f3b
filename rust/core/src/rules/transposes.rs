//! Transposes next to each other, or next to a matrix product. Whole regions are the work of a pass.

use crate::ir::{Known, Node, Op, Permutation, Reason, Value, ensure, matches};
use crate::rewrite::{Expr, Patch, Rewrite};

/// `value` permuted, by a new node near `anchor` unless there is nothing to do.
pub fn transpose_of(anchor: Node, value: impl Into<Expr>, perm: &Permutation) -> Expr {
    if perm.is_identity() {
        value.into()
    } else {
        anchor.make(Op::Transpose, [value]).attribute("perm", perm.to_attribute()).into()
    }
}

/// Whether the elements stay in their order.
pub(super) fn moves_only_unit_axes(transpose: Node) -> bool {
    let (Ok(perm), Ok(shape)) = (transpose.permutation(), transpose.input(0).shape()) else { return false };
    perm.iter().filter(|&&axis| shape[axis] != 1).is_sorted()
}

pub fn noop_transpose(transpose: Node) -> Rewrite {
    let source = transpose.input(0);
    let keeps_shape = moves_only_unit_axes(transpose) && source.shape() == transpose.output().shape();
    ensure(keeps_shape || transpose.permutation()?.is_identity(), "no Transpose within reach undoes it")?;
    Ok(Patch::forward(source))
}

pub fn merge_transposes(outer: Node) -> Rewrite {
    let inner = outer.input(0).produced_by(Op::Transpose)?;
    Ok(transpose_of(outer, inner.input(0), &inner.permutation()?.then(&outer.permutation()?)).into())
}

pub(super) fn ensure_gemm_can(matmul: Node) -> Known<()> {
    ensure(matmul.input(0).rank()? == 2 && matmul.input(1).rank()? == 2, "Gemm takes only matrices")?;
    ensure(matmul.output().dtype()?.as_float().is_some(), "runtimes have Gemm only for floats")
}

pub fn transpose_into_gemm(product: Node) -> Rewrite {
    let swapped = |operand: Value| {
        operand.produced_by(Op::Transpose).is_ok_and(|node| node.permutation().is_ok_and(|perm| *perm == [1, 0]))
    };
    let slot = (0..2).find(|&slot| swapped(product.input(slot))).ok_or(Reason::NO_MATCH)?;
    ensure_gemm_can(product)?;
    matches(product.op() == Op::Gemm || product.opset() >= 11)?;
    let (source, flag) = (product.input(slot).producer()?.input(0), ["transA", "transB"][slot]);
    Ok(product.draft().op(Op::Gemm).input(slot, source).attribute(flag, i64::from(!product.flag(flag))).into())
}
