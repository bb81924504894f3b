//! onnxruntime on the CPU.

use super::{BASE, Quantized, Target};
use crate::ir::Op::{self, *};
use crate::ir::{DType, Known, Model, Node, Tensor, ensure};
use crate::rewrite::On::Ops;
use crate::rewrite::{Patch, Rewrite, Rule};

pub static TARGET: Target = Target {
    name: "onnxruntime",
    title: "onnxruntime",
    gains_by: &[Attention, LayerNormalization, RMSNormalization, RotaryEmbedding],
    quantized: Quantized::NBits,
    rules: &[&RESIDUAL_SUM],
    lost_kernels: LOST_KERNELS,
    fails_in_half,
    needs: first_release,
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

/// It puts a Cast between a Transpose of the batch and a MatMul of float16. It then starts to fuse the three, gives up
/// where the ranks of the operands differ, and dies of the half-made nodes (1.24 to 1.32 at least).
pub fn fails_in_half(node: Node) -> Option<&'static str> {
    let perm = (node.op() == Transpose).then(|| node.permutation().ok())??;
    let rank = perm.len();
    let has_other_rank =
        |(reader, slot): (Node, usize)| reader.op() == MatMul && reader.input(1 - slot).rank() != Ok(rank);
    let crashes =
        rank > 2 && (0..rank - 2).all(|axis| perm[axis] == axis + 1) && node.output().reads().any(has_other_rank);
    crashes.then_some("onnxruntime would crash as it optimises a Transpose of the batch before a MatMul")
}

fn first_release(model: &Model) -> Option<String> {
    let by_opset = match model.graph.opset {
        ..=17 => 12,
        18 => 14,
        19 => 15,
        20 => 17,
        21 => 20,
        22 => 22,
        23 => 23,
        _ => return None,
    };
    let by_format = match model.ir_version {
        ..=8 => 12,
        9 => 16,
        10 => 18,
        11 => 23,
        _ => return None,
    };
    let by_operator = model.graph.main().all_nodes().map(|node| match node.op() {
        // Earlier ones load these, but give NaN for a wholly masked row, or overflow.
        Attention if node.optional_input(3).is_some() => 28,
        Attention if node.input(0).dtype() == Ok(DType::F16) => 25,
        GatherBlockQuantized | MatMulNBits => 23,
        _ => 0,
    });
    Some(format!("onnxruntime 1.{}", by_operator.fold(i64::max(by_opset, by_format), i64::max)))
}
