//! The mask of an Attention, which is made in float32 and narrowed at the last moment.
//!
//! Only a wholly masked row tells the lowest float from -1e9 or -1e4, and float16 cannot keep them apart. But a Softmax
//! does not change if its row is shifted. So each row is shifted to where it does in float16 what it did in float32.

use crate::ir::{DType, Graph, Known, Node, NodeId, Op, User};
use crate::rewrite::{self, Builder, Expr, Term};

/// In float32, a number below this swallows the scores that are added to it, and its row gives the mean of the values.
const SWALLOWS: f64 = -1e8;
/// float16 is at its coarsest here, and still far from overflowing.
const SWALLOWS_IN_HALF: f64 = -49152.0;

/// Gives the mask at `slot` the type of the queries.
pub fn fit_mask(graph: &mut Graph, attention: NodeId, slot: usize) {
    if let Ok(Some(mask)) = fitted(graph.node(attention), slot) {
        let mask = rewrite::insert(graph, attention, &mask);
        graph.redirect(User::Node(attention), slot, mask);
    }
}

fn fitted(attention: Node, slot: usize) -> Known<Option<Expr>> {
    let builder = Builder::new(attention);
    let (mask, dtype) = (builder.input(slot)?, attention.input(0).dtype()?);
    Ok((mask.dtype != dtype).then(|| if dtype == DType::F16 { shifted(mask) } else { mask }.cast(dtype).into()))
}

fn shifted(mask: Term) -> Term {
    let number = |number: f64| mask.number(number);
    let lowest = number(f32::MIN.into());
    // A row of -inf stays one. onnxruntime gives zeros for it, as for a row of its type's lowest number.
    let peak = mask.along(Op::ReduceMax, &[-1]).with(Op::Max, lowest);
    let low = peak.compare(Op::Greater, lowest).select(number(SWALLOWS_IN_HALF), number(half::f16::MIN.into()));
    mask - peak + peak.compare(Op::Less, number(SWALLOWS)).select(low, number(0.0))
}
