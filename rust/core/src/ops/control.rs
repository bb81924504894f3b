//! Where the values of an If, a Loop or a Scan stand.

use crate::dim::Dim;
use crate::ir::{Known, Node, Op, Reason, Scope, Value, ensure, normalize_axis};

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
    node: Node<'g>,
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
        Ok(Self { node, body, layout, initial, carried, stacked: returned.split_off(layout.carried), returned })
    }

    pub fn trips(&self) -> Dim {
        let node = self.node;
        let known = || {
            if node.op() == Op::Scan {
                let scanned = node.input(self.carried.len());
                return Some(
                    scanned.shape().ok()?[scan_axis(node, "scan_input_axes", 0, scanned.rank()).ok()?].clone(),
                );
            }
            let (received, returned) = (self.body.inputs().nth(1)?, self.body.outputs().next()?);
            let returned = returned.produced_by(Op::Identity).map_or(returned, |copy| copy.input(0));
            let starts = node.optional_input(1).is_none_or(|condition| condition.is_filled_with(1.0));
            let limit = node.optional_input(0)?.contents().ok()?.first()?;
            (starts && (returned == received || returned.is_filled_with(1.0)))
                .then(|| limit.maximum(&Dim::ZERO).into_size())
        };
        known().unwrap_or_else(Dim::fresh_size)
    }

    /// onnxruntime makes a Loop's counter and condition scalars or vectors, as its body declares them.
    pub fn declared_rank(input: Value) -> Known<usize> {
        let rank = input.declaration().and_then(|declared| Some(declared.shape()?.len())).filter(|&rank| rank <= 1);
        rank.or((!input.is_used()).then_some(0)).ok_or(Reason("its body declares no rank for an input"))
    }

    /// Whether any of these carried values is an optional in the body, and bare outside.
    pub fn wraps(&self, inner: &[Value]) -> bool {
        inner.iter().zip(&self.initial).any(|(inner, outer)| inner.fact().container != outer.fact().container)
    }
}

/// The axis that a Scan's `attribute` gives for one of its scanned or stacked values.
pub fn scan_axis(node: Node, attribute: &str, index: usize, rank: Known<usize>) -> Known<usize> {
    normalize_axis(node.ints(attribute).and_then(|axes| axes.get(index).copied()).unwrap_or(0), rank?)
}
