//! Initializers that are inputs too: defaults that callers may override, or an exporter's habit.

use bstr::ByteSlice;

use crate::ir::{Class, Definition, Model, Op, Role, ScopeId, Value};
use crate::proto;

/// A metadata entry for a result whose defaults have come to look like that habit.
const DEFAULTS_MARK: (&str, &str) = ("fastsim.initializer_inputs", "defaults");
/// Before this, every initializer had to be an input, and none could be overridden.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;
/// How many nodes a weight is followed through on its way to a layer.
const MAX_RELAYS: usize = 3;

/// Returns how many inputs became constants.
pub fn settle_defaults(model: &mut Model, are_constants: Option<bool>) -> usize {
    let before = model.graph.main().inputs().len();
    if are_constants.unwrap_or_else(|| looks_like_habit(model)) {
        model.graph.fix_defaults(ScopeId::MAIN);
    }
    before - model.graph.main().inputs().len()
}

/// Keeps a second run from mistaking the defaults for that habit, once the other initializers are gone.
pub fn mark_defaults(model: &mut Model) {
    if looks_like_habit(model) {
        model.unmodelled.extend(proto::metadata_entry(DEFAULTS_MARK));
    }
}

/// Nobody offers to override every initializer, the weights of layers among them.
fn looks_like_habit(model: &Model) -> bool {
    let dense = || model.graph.main().initializers().filter(|value| matches!(value.definition(), Definition::Dense(_)));
    // One small matrix may as well be a transform that callers choose.
    let is_lone = |value: Value| {
        dense().nth(1).is_none() && matches!(value.definition(), Definition::Dense(tensor) if tensor.is_small())
    };
    dense().all(Value::is_input)
        && dense()
            .any(|value| model.ir_version < FIRST_IR_WITH_DEFAULTS || (is_weight(value, MAX_RELAYS) && !is_lone(value)))
        && model.unmodelled.find(proto::metadata_entry(DEFAULTS_MARK)).is_none()
}

fn is_weight(value: Value, relays: usize) -> bool {
    use Op::*;
    let is_matrix =
        matches!(value.definition(), Definition::Dense(tensor) if tensor.dims().len() > 1 && !tensor.is_small());
    value.reads().any(|(reader, slot)| match reader.op() {
        op if op.role(slot).is_some_and(Role::is_weight) => true,
        op if matches!(op, Cast | DequantizeLinear | Identity | QuantizeLinear | Transpose)
            || op.class() == Class::View =>
        {
            slot == 0 && relays > 0 && reader.outputs().any(|relayed| is_weight(relayed, relays - 1))
        }
        // A table, the left operand of a product, or the weight of a function or of a runtime's own layer.
        op => is_matrix && (matches!(op, Einsum | Gather | Gemm | MatMul) || !op.is_standard(reader.opset())),
    })
}
