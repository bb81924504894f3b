//! Where the values of an If, a Loop or a Scan stand.

use crate::ir::{Known, Node, Op, Reason, Scope, Value, ensure};

/// The inputs of a node and of its body are the leading ones, the carried ones and the scanned ones. A body's outputs
/// are the leading ones and then the node's: the carried ones, and the rest, which are stacked.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// A Loop's count and condition.
    pub leading_inputs: usize,
    /// The condition of a Loop's body.
    pub leading_outputs: usize,
    pub carried: usize,
    pub scanned: usize,
}

impl Layout {
    pub fn of(node: Node) -> Known<Self> {
        let (inputs, outputs) = (node.input_slots().len(), node.output_slots().len());
        let (leading_inputs, leading_outputs, scanned) = match node.op() {
            Op::If => {
                let fits = |branch: Scope| branch.inputs().len() == 0 && branch.outputs().count() == outputs;
                let both_fit = fits(node.subgraph("then_branch")?) && fits(node.subgraph("else_branch")?);
                return ensure(both_fit, "its branches do not fit its outputs").map(|()| Self::default());
            }
            Op::Loop => (2, 1, 0),
            Op::Scan => (0, 0, node.int("num_scan_inputs").unwrap_or(0) as usize),
            _ => return Err(Reason::NO_MATCH),
        };
        let (body, operands) = (node.subgraph("body")?, inputs.saturating_sub(leading_inputs));
        ensure(node.input_slots().skip(leading_inputs).all(|input| input.is_some()), "an input is missing")?;
        let fits = body.inputs().len() == leading_inputs + operands
            && body.outputs().count() == leading_outputs + outputs
            && (node.op() == Op::Loop || scanned > 0)
            && operands.checked_sub(scanned).is_some_and(|carried| carried <= outputs);
        ensure(fits && body.outputs().next().is_some(), "its body does not fit its inputs and outputs")?;
        Ok(Self { leading_inputs, leading_outputs, carried: operands - scanned, scanned })
    }
}

/// A Loop or a Scan, with its values sorted by role.
pub struct Iteration<'g> {
    pub body: Scope<'g>,
    pub layout: Layout,
    /// The carried values as the node receives them, as the body receives them, and as the body returns them.
    pub initial: Vec<Value<'g>>,
    pub carried: Vec<Value<'g>>,
    pub returned: Vec<Value<'g>>,
    /// The body's other outputs, which the node stacks.
    pub stacked: Vec<Value<'g>>,
}

impl<'g> Iteration<'g> {
    pub fn of(node: Node<'g>) -> Known<Self> {
        let (body, layout) = (node.subgraph("body")?, Layout::of(node)?);
        let initial = node.input_slots().skip(layout.leading_inputs).flatten().take(layout.carried).collect();
        let carried = body.inputs().skip(layout.leading_inputs).take(layout.carried).collect();
        let mut returned: Vec<Value> = body.outputs().skip(layout.leading_outputs).collect();
        Ok(Self { body, layout, initial, carried, stacked: returned.split_off(layout.carried), returned })
    }

    /// Whether any of these carried values is an optional in the body, and bare outside.
    pub fn wraps(&self, inner: &[Value]) -> bool {
        inner.iter().zip(&self.initial).any(|(inner, outer)| inner.fact().container != outer.fact().container)
    }
}
