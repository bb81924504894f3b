//! Short walks along the flow of values, which tell what a result is for.

use rustc_hash::FxHashSet;

use crate::ir::{Node, Op, Value};

/// A walk stays local.
const MAX_VISITS: usize = 64;

/// Where a value ends up behind the readers that `pass` it on: at a node's slot, or at `None` where it cannot be followed.
pub fn ends<'g>(value: Value<'g>, passes: impl Fn(Node, usize) -> bool) -> Vec<Option<(Node<'g>, usize)>> {
    let (mut pending, mut seen, mut ends) = (vec![value], FxHashSet::default(), Vec::new());
    while let Some(value) = pending.pop() {
        ends.extend(value.is_output().then_some(None));
        for (reader, slot) in value.reads() {
            if !passes(reader, slot) {
                ends.push(Some((reader, slot)));
            } else if seen.len() == MAX_VISITS {
                ends.push(None);
            } else if seen.insert(reader.id) {
                pending.extend(reader.outputs());
            }
        }
    }
    ends
}

/// Whether the node hands on the numbers that it reads, but for their places and their type.
pub fn carries(node: Node) -> bool {
    node.op().only_moves() || node.op() == Op::Cast
}

/// The exponent of a Pow, if it is one number, and 2 for a value times itself.
pub fn exponent(node: Node) -> Option<f64> {
    match node.op() {
        Op::Mul => (node.input(0) == node.input(1)).then_some(2.0),
        Op::Pow => node.input(1).scalar().ok().map(|number| number.to_f64()),
        _ => None,
    }
}

/// Whether a layer's result is squared and nothing else, as that of a Fourier basis is.
pub fn is_only_squared(value: Value) -> bool {
    let squares = |node: Node| exponent(node) == Some(2.0) || matches!(node.op(), Op::ReduceL2 | Op::ReduceSumSquare);
    ends(value, |node, _| carries(node)).into_iter().all(|end| end.is_some_and(|(node, _)| squares(node)))
}

/// Whether a logarithm is taken of the value, behind a guard or a factor at most.
pub fn goes_to_log(value: Value) -> bool {
    use Op::*;
    let passes = |node: Node, _| {
        let has_constant = || node.inputs().any(|input| input.constant().is_ok());
        carries(node)
            || matches!(node.op(), Abs | Clip | Relu)
            || (matches!(node.op(), Add | Div | Max | Mul) && has_constant())
    };
    ends(value, passes).into_iter().flatten().any(|(node, _)| matches!(node.op(), Log | Log1p))
}
