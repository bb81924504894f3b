//! Transposes next to each other, or next to a matrix product. Whole regions are the work of a pass.

use crate::ir::{Known, Node, Op, ensure, matches};
use crate::rewrite::{Patch, Rewrite};
use crate::targets::protected::borders_recurrent_layer;

/// Whether the elements stay in their order.
pub(super) fn moves_only_unit_axes(transpose: Node) -> bool {
    let (Ok(perm), Ok(shape)) = (transpose.permutation(), transpose.input(0).shape()) else { return false };
    perm.iter().filter(|&&axis| shape[axis] != 1).is_sorted()
}

pub fn noop_transpose(transpose: Node) -> Rewrite {
    let source = transpose.input(0);
    let keeps_shape = moves_only_unit_axes(transpose) && source.shape() == transpose.output().shape();
    if !transpose.permutation()?.is_identity() {
        ensure(keeps_shape, "no Transpose within reach undoes it")?;
        ensure(!borders_recurrent_layer(transpose), "pnnx finds the batch of a recurrent layer by it")?;
    }
    Ok(Patch::forward(source))
}

pub fn merge_transposes(outer: Node) -> Rewrite {
    let inner = outer.input(0).produced_by(Op::Transpose)?;
    let merged = inner.permutation()?.then(&outer.permutation()?);
    if !merged.is_identity() {
        ensure_all_read_past(inner, |reader, _| reader.op() == Op::Transpose)?;
    }
    Ok(outer.transposed(inner.input(0), &merged).into())
}

/// That `inner` will go, because `reads_past` holds for each reader and the slot at which it reads. To skip a node that
/// stays gains nothing, and hides a pattern from the next tool.
pub(super) fn ensure_all_read_past(inner: Node, reads_past: impl Fn(Node, usize) -> bool) -> Known<()> {
    // Each reader asks about all the others.
    const MAX_READERS: usize = 256;
    let (value, is_taken) =
        (inner.output(), |(reader, slot): (Node, usize)| reader.is_open() && reads_past(reader, slot));
    let will_go = value.use_count() <= MAX_READERS && !value.is_output() && value.reads().all(is_taken);
    ensure(will_go, "the node before it is read elsewhere too")
}

pub(super) fn ensure_gemm_can(matmul: Node) -> Known<()> {
    ensure(matmul.input(0).rank()? == 2 && matmul.input(1).rank()? == 2, "Gemm takes only matrices")?;
    ensure(matmul.input(0).dtype()?.as_float().is_some(), "runtimes have Gemm only for floats")
}

fn ensure_transposes_itself(product: Node) -> Known<()> {
    matches(matches!(product.op(), Op::Gemm | Op::MatMul))?;
    ensure_gemm_can(product)?;
    matches(product.op() == Op::Gemm || product.opset() >= 11)
}

pub fn transpose_into_gemm(product: Node) -> Rewrite {
    let absorb = |slot: usize| {
        let transpose = product.input(slot).produced_by(Op::Transpose)?;
        matches(*transpose.permutation()? == [1, 0])?;
        ensure_transposes_itself(product)?;
        ensure_all_read_past(transpose, |reader, slot| slot < 2 && ensure_transposes_itself(reader).is_ok())?;
        let (gemm, flag) = (product.draft().op(Op::Gemm), ["transA", "transB"][slot]);
        Rewrite::Ok(gemm.input(slot, transpose.input(0)).attribute(flag, i64::from(!product.flag(flag))).into())
    };
    absorb(0).or_else(|first| absorb(1).map_err(|second| first.or(second.0)))
}
