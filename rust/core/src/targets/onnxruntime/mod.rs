//! onnxruntime on the CPU, and what builds on it.

pub mod genai;
pub mod providers;
mod releases;

use super::{BASE, Quantized, Target};
use crate::ir::Op::{self, *};
use crate::ir::{Known, Node, Tensor, ensure};
use crate::rewrite::On::Ops;
use crate::rewrite::{Patch, Rewrite, Rule};

pub const CPU: Target = Target {
    name: "onnxruntime",
    title: "onnxruntime on the CPU",
    gains_by: &[Attention, LayerNormalization, RMSNormalization, RotaryEmbedding],
    is_offered: true,
    quantized: Quantized::NBits,
    needs_wide_scales: true,
    rules: &[&RESIDUAL_SUM],
    lost_kernels: LOST_KERNELS,
    fails_in_half,
    needs: releases::first,
    ..BASE
};

/// As of 1.32.
#[rustfmt::skip]
pub const LOST_KERNELS: &[(i64, &[Op])] = &[
    (22, &[Bernoulli, GlobalLpPool, MaxRoiPool, Multinomial, RandomNormal, RandomNormalLike, RandomUniform,
        RandomUniformLike, RoiAlign]),
    (28, &[DequantizeLinear, Optional, OptionalGetElement, OptionalHasElement, QuantizeLinear]),
];

static RESIDUAL_SUM: Rule = Rule::new(
    "residual-sum",
    Ops(&[LayerNormalization]),
    residual_sum,
    "For onnxruntime, write the Add before a LayerNormalization as a Sum",
)
.late();

/// Of an Add and the norm, onnxruntime would make a SkipLayerNormalization, which takes its CPU longer than both.
fn residual_sum(norm: Node) -> Rewrite {
    let add = norm.input(0).only_from(Add)?;
    let is_residual = add.inputs().all(|operand| operand.rank() == Ok(3) && operand.constant().is_err());
    ensure(is_residual, "the Add is not of two computed tensors of rank 3")?;
    Ok(Patch::rewire(norm, 0, add.draft().op(Sum)))
}

/// It refuses a model that divides integers by a constant 0, even in a branch that is never taken.
pub fn takes_constant(op: Op, slot: usize, constant: &Tensor) -> Known<()> {
    let is_divisor = matches!(op, Div | Mod) && slot == 1 && !constant.dtype().is_float();
    ensure(
        !(is_divisor && constant.integers().is_ok_and(|all| all.contains(&0))),
        "it would leave a constant divisor of 0",
    )
}

pub fn fails_in_half(node: Node) -> Option<&'static str> {
    packs_wrongly(node).or_else(|| crashes_optimiser(node))
}

/// The reads of a node's result, also through a Cast.
fn reads_past_casts(node: Node<'_>) -> impl Iterator<Item = (Node<'_>, usize)> {
    let casts = node.output().readers().filter(|reader| reader.op() == Cast);
    casts.chain([node]).flat_map(|maker| maker.output().reads())
}

/// It widens a float16 MatMulNBits whose neighbours have no such kernel, which puts its scales behind a Cast. For
/// integer arithmetic it then packs the weight without them (1.19 to 1.32 at least).
fn packs_wrongly(node: Node) -> Option<&'static str> {
    let is_integer = |node: Node| node.op() == MatMulNBits && node.int("accuracy_level") == Some(4);
    let multiplies = |(reader, slot): (Node, usize)| matches!(reader.op(), Gemm | MatMul) && slot == 1;
    let is_exposed = match node.op() {
        // A tied table has the same scales.
        GatherBlockQuantized => node.input(2).readers().any(is_integer),
        // Its optimiser makes such a node of these two, unless a Cast is between them.
        DequantizeLinear if node.input(0).constant().is_ok() => reads_past_casts(node).any(multiplies),
        _ => is_integer(node),
    };
    is_exposed.then_some("onnxruntime would multiply wrongly by a quantized weight with float16 scales")
}

/// It puts a Cast between a Transpose of the batch and a MatMul of float16. It then starts to fuse the three, gives up
/// where the ranks of the operands differ, and dies of the half-made nodes (1.24 to 1.32 at least).
fn crashes_optimiser(node: Node) -> Option<&'static str> {
    let perm = (node.op() == Transpose).then(|| node.permutation().ok())??;
    let rank = perm.len();
    let has_other_rank =
        |(reader, slot): (Node, usize)| reader.op() == MatMul && reader.input(1 - slot).rank() != Ok(rank);
    let crashes =
        rank > 2 && (0..rank - 2).all(|axis| perm[axis] == axis + 1) && node.output().reads().any(has_other_rank);
    crashes.then_some("onnxruntime would crash as it optimises a Transpose of the batch before a MatMul")
}
