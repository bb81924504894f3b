//! Factors by which other tools, and other rules, recognise something larger. They stay where they are.

use std::collections::VecDeque;

use super::closes_group_norm;
use crate::ir::{Known, Node, Op, Trait, Value, ensure};

/// How many nodes the search for a Softmax looks at.
const MAX_VISITS: usize = 96;

/// That a Mul or Div of `source` by a constant may take on another factor.
pub fn ensure_factor_may_change(factor: Node, source: Value) -> Known<()> {
    let is_single = factor.inputs().any(|operand| operand != source && operand.is_single());
    ensure(
        !(is_single && is_attention_scale(factor, source)),
        "it is the scale of an attention, which other tools look for",
    )?;
    ensure(!(is_single && is_half_of_gelu(source)), "the factor is part of a Gelu")
}

/// That a factor may go into the layer after it.
pub fn ensure_factor_may_leave(factor: Node, source: Value) -> Known<()> {
    ensure_factor_may_change(factor, source)?;
    ensure(!is_gain_of_norm(source), "the factor is part of a normalisation")?;
    // onnxruntime quantizes the float weight of a layer that stands between DequantizeLinear and QuantizeLinear.
    let dequantizes =
        |node: Node| node.op().is(Trait::Dequantizes) || matches!(node.op(), Op::ConvInteger | Op::MatMulInteger);
    ensure(!producer_behind(source, &[Op::Cast]).is_some_and(dequantizes), "the factor follows a quantized operator")
}

fn is_from(value: Value, ops: &[Op]) -> bool {
    value.any_producer().is_some_and(|node| ops.contains(&node.op()))
}

/// The producer of `value`, or the first before it that is none of `skipped`.
fn producer_behind<'g>(value: Value<'g>, skipped: &[Op]) -> Option<Node<'g>> {
    let producers = std::iter::successors(value.any_producer(), |node| node.optional_input(0)?.any_producer());
    producers.take(4).find(|node| !skipped.contains(&node.op()))
}

/// `x / root * gain`, or `x * (1 / root) * gain`.
fn is_gain_of_norm(source: Value) -> bool {
    let is_root = |value: Value| is_from(value, &[Op::Pow, Op::Sqrt]);
    let divides = |node: Node, ops: &[Op]| ops.contains(&node.op()) && node.inputs().last().is_some_and(is_root);
    let is_inverse = |value: Value| {
        is_root(value) || value.any_producer().is_some_and(|node| divides(node, &[Op::Div, Op::Reciprocal]))
    };
    let normalizes = |node: Node| divides(node, &[Op::Div]) || (node.op() == Op::Mul && node.inputs().any(is_inverse));
    closes_group_norm(source) || producer_behind(source, &[Op::Cast]).is_some_and(normalizes)
}

/// The last node of `x * (1 + Erf(..)) * 0.5`, or of the same with Tanh.
fn is_half_of_gelu(source: Value) -> bool {
    let is_curve = |value: Value| is_from(value, &[Op::Erf, Op::Tanh]);
    let has_operand = |value: Value, op: Op, is_wanted: &dyn Fn(Value) -> bool| {
        value.any_producer().is_some_and(|node| node.op() == op && node.inputs().any(is_wanted))
    };
    has_operand(source, Op::Mul, &|gate| has_operand(gate, Op::Add, &is_curve))
}

fn multiplies_activations(node: Node) -> bool {
    matches!(node.op(), Op::Einsum | Op::FusedMatMul | Op::MatMul)
        && node.inputs().all(|operand| operand.constant().is_err())
}

/// What may stand between an attention's scale, its product and its Softmax: views, rotation, masks and caps.
fn is_within_attention(op: Op) -> bool {
    use Op::*;
    op.only_moves()
        || matches!(op, Add | Cast | CastLike | Clip | Div | Max | Mul | Neg | Sub | Tanh | Where)
        || matches!(op, OrtRotaryEmbedding | RotaryEmbedding)
}

/// One number on q or k, whose product leads to a Softmax, or on that product.
fn is_attention_scale(factor: Node, source: Value) -> bool {
    let product = producer_behind(source, &[Op::Cast, Op::Reshape]);
    let mut pending = VecDeque::from([(factor, product.is_some_and(multiplies_activations))]);
    let mut visits = 0;
    while let Some((node, is_scores)) = pending.pop_front() {
        for reader in node.outputs().flat_map(Value::readers).take(MAX_VISITS - visits) {
            visits += 1;
            match reader {
                reader if reader.op() == Op::Softmax && is_scores => return true,
                reader if multiplies_activations(reader) && !is_scores => pending.push_back((reader, true)),
                reader if is_within_attention(reader.op()) => pending.push_back((reader, is_scores)),
                _ => {}
            }
        }
    }
    false
}

/// `x / Expand(Clip(ReduceL2(x)))`, by which pnnx finds a normalisation.
pub fn expands_length(expand: Node) -> bool {
    let clip = expand.input(0).produced_by(Op::Clip);
    clip.is_ok_and(|clip| clip.input(0).produced_by(Op::ReduceL2).is_ok())
}
