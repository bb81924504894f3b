//! What the model itself states about the outputs of an unknown operator.

use super::{Facts, Inference};
use crate::dim::Dim;
use crate::ir::{Declaration, DeclaredDim, Fact, MAX_RANK, Node, Op, Value};

impl Inference<'_> {
    pub(super) fn hints(&self, node: Node) -> Facts {
        let is_dynamic = node.inputs().any(|input| input.fixed_shape().is_err());
        let fact = |output: Value| match output.declaration() {
            Some(hint) if hint.is_typed() => self.hinted(hint, is_dynamic),
            // A rewrite wrote this node, and left it the facts of the value that it replaced.
            _ if node.operation().op == Op::Unknown && output.dtype().is_ok() => output.fact().clone(),
            _ if output.is_output() => {
                let declared = output.scope().declared_outputs().find(|(value, _)| *value == output);
                declared.map(|(_, declaration)| Fact::of_type(declaration)).unwrap_or_default()
            }
            _ => Fact::default(),
        };
        node.output_slots().map(|output| output.map(fact).unwrap_or_default()).collect()
    }

    /// Hints often date from before the inputs were made dynamic. So behind a dynamic input, sizes are believed only
    /// of a hint that has a dynamic dim itself, and never the size 1.
    fn hinted(&self, hint: &Declaration, is_dynamic: bool) -> Fact {
        let shape = hint.shape().filter(|shape| shape.len() <= MAX_RANK).map(|shape| {
            let may_be_stale = shape.iter().all(|dim| dim.extent.size().is_some());
            let believed = |dim: &DeclaredDim| match (dim.extent.size(), dim.extent.name()) {
                (Some(size), _) => (!is_dynamic || (!may_be_stale && size != 1)).then(|| size.into()),
                (_, name) => self.named_dims.get(name?).cloned(),
            };
            shape.iter().map(|dim| believed(dim).unwrap_or_else(Dim::fresh_size)).collect()
        });
        Fact { shape, ..Fact::of_type(hint) }
    }
}
