//! Views and Transposes by which other tools recognise a layer.

use crate::ir::{Class, Known, Node, Op, Trait, Value, ensure};

/// Whether a node is one of the two Reshapes of a written-out group norm, or the Shape that the second reads.
/// onnxruntime's optimizers and pnnx find the norm only by those very nodes, so the rules for views leave them be.
pub fn frames_group_norm(node: Node) -> bool {
    let closes = |node: Node| {
        let norm = node.optional_input(0).and_then(Value::any_producer).filter(|_| node.op() == Op::Reshape);
        norm.is_some_and(|norm| {
            norm.op() == Op::InstanceNormalization
                && norm.input(0).any_producer().is_some_and(|it| it.op() == Op::Reshape)
        })
    };
    let opens = |norm: Node| norm.op() == Op::InstanceNormalization && norm.output().readers().take(1).any(closes);
    match node.op() {
        Op::Reshape => closes(node) || node.output().readers().take(1).any(opens),
        Op::Shape => node.output().use_count() <= 4 && node.output().readers().any(closes),
        _ => false,
    }
}

/// A GroupNormalization is written out as an InstanceNormalization between two Reshapes, then a Mul and an Add.
pub fn closes_group_norm(value: Value) -> bool {
    let is_instance_norm =
        |view: Node| view.input(0).any_producer().is_some_and(|it| it.op() == Op::InstanceNormalization);
    value.any_producer().is_some_and(|view| view.op().class() == Class::View && is_instance_norm(view))
}

/// pnnx recognises a recurrent layer by the view that follows it, and finds its batch by the Transposes around them.
pub fn borders_recurrent_layer(node: Node) -> bool {
    const MAX_VIEWS: usize = 3;
    let is_layer = |node: Node| node.op().is(Trait::Recurrent);
    let rearranges = |node: &Node| node.op().class() == Class::View || node.op() == Op::Transpose;
    let earlier =
        std::iter::successors(Some(node), |node| node.optional_input(0).filter(|_| rearranges(node))?.any_producer());
    earlier.take(MAX_VIEWS + 1).any(is_layer)
        || node.output().reads().take(4).any(|(reader, slot)| is_layer(reader) && slot == 0)
}

pub fn ensure_views_may_merge(inner: Node, outer: Node) -> Known<()> {
    ensure(!frames_group_norm(inner) && !frames_group_norm(outer), "other tools find a group norm by this node")?;
    ensure(!places_single_head(inner) && !places_single_head(outer), "pnnx finds an attention by this Transpose")?;
    ensure(!is_attention_mask(inner, outer), "onnxruntime finds attention layers by these two Unsqueezes of the mask")
}

/// The Transpose between tokens and heads, where there is one head: it moves nothing, but marks the attention.
fn places_single_head(node: Node) -> bool {
    let multiplies_computed = |node: Node| node.op() == Op::MatMul && node.inputs().all(|it| it.constant().is_err());
    let swaps = node.op() == Op::Transpose && node.permutation().is_ok_and(|perm| *perm == [0, 2, 1, 3]);
    // The readers lie ahead of the sweep, so only their operators count.
    let leads_to_product = |reader: Node| {
        let mut scaled = reader.outputs().filter(|_| reader.op() == Op::Mul).flat_map(Value::readers);
        multiplies_computed(reader) || scaled.any(multiplies_computed)
    };
    match node.input(0).shape() {
        Ok([_, tokens, heads, _]) if swaps && *heads == 1 && *tokens != 1 => {
            node.output().readers().any(leads_to_product)
        }
        Ok([_, heads, tokens, _]) if swaps && *heads == 1 && *tokens != 1 => {
            node.input(0).producer().is_ok_and(multiplies_computed)
        }
        _ => false,
    }
}

/// `mask[:, None, None, :]`. Merging it would save one node, and cost every layer its fused attention.
fn is_attention_mask(inner: Node, outer: Node) -> bool {
    let mask = inner.input(0);
    let adds = |node: Node, axis| node.op() == Op::Unsqueeze && node.unsqueezed_axes() == Ok(vec![axis]);
    let is_mask = mask.is_input() && mask.rank() == Ok(2) && mask.dtype().is_ok_and(|dtype| !dtype.is_float());
    is_mask && adds(inner, 1) && adds(outer, 2)
}

/// For a tensor that is to be split, or expanded to a constant shape.
pub fn ensure_not_sized_by_data(value: Value) -> Known<()> {
    let inputs_are_fixed = value.graph.origins.is_empty();
    ensure(!inputs_are_fixed || value.fixed_shape().is_ok(), "TVM would fail on it, since values decide its size")
}
