//! Forms that are no simpler, but that one runtime runs faster. Each is off unless a target turns it on.

use crate::ir::{Node, Op, ensure};
use crate::rewrite::On::Ops;
use crate::rewrite::{Patch, Rewrite, Rule};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    Rule::new("residual-sum", Ops(&[Op::LayerNormalization]), residual_sum,
        "For onnxruntime, write the Add before a LayerNormalization as a Sum").patient(),
];

/// Of an Add and the norm, onnxruntime would make a SkipLayerNormalization, which takes its CPU longer than both.
fn residual_sum(norm: Node) -> Rewrite {
    let add = norm.input(0).only_from(Op::Add)?;
    let is_residual = add.inputs().all(|operand| operand.rank() == Ok(3) && operand.constant().is_err());
    ensure(is_residual, "the Add is not of two computed tensors of rank 3")?;
    Ok(Patch::rewire(norm, 0, add.draft().op(Op::Sum)))
}
