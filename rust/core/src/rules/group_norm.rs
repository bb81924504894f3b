//! GroupNormalization as exporters write it: an InstanceNormalization between two Reshapes.

use crate::ir::{Node, Op, Value};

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
