//! Attention and rotary embedding, written out. They are matched by what their axes mean, so any chain of views
//! that puts the heads in place will do. `docs/attention.md` has the forms, and what becomes of a mask.

mod block;
mod heads;
mod logits;
mod mask;
mod pairs;
mod product;
mod rotary;

pub use block::product_after;

use crate::dim::{Dim, broadcast};
use crate::ir::Op::{self, *};
use crate::ir::{Class, DType, Known, Node, Reason, Value, ensure};
use crate::rewrite::On::Ops;
use crate::rewrite::{Policy, Rule};

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    Rule::on_request("rotary-embedding", Ops(&[Add, Concat]), rotary::rotary_embedding,
        "Recognise RotaryEmbedding").writes(RotaryEmbedding),
    Rule::on_request("attention", Ops(&[Einsum, MatMul]), block::attention,
        "Recognise Attention, with its cache and grouped heads").writes(Attention),
];

/// No pattern is followed further back than this, which keeps the rules local.
const MAX_STEPS: usize = 16;

fn ensure_usual_type(value: Value) -> Known<DType> {
    let dtype = value.dtype()?;
    ensure(matches!(dtype, DType::F16 | DType::F32), "its type is not float32 or float16").map(|()| dtype)
}

/// The `x` and the factor of `x * factor` or `x / divisor`.
fn scaled(node: Node<'_>) -> Known<(Value<'_>, f64)> {
    let keeps_rank = |x: Value| super::ensure_same_shape(node, x);
    match node.op() {
        Op::Mul => super::in_either_order(node, |x, by| Ok((x, by.scalar()?.to_f64(), keeps_rank(x)?))),
        Op::Div => Ok((node.input(0), 1.0 / node.input(1).scalar()?.to_f64(), keeps_rank(node.input(0))?)),
        _ => Err(Reason::NO_MATCH),
    }
    .map(|(x, factor, ())| (x, factor))
}

/// `value`, then each earlier tensor of which it is a view.
fn views_of(value: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let viewed = |value: &Value<'_>| {
        value.producer().ok().filter(|node| node.op().class() == Class::View).map(|node| node.input(0).id)
    };
    std::iter::successors(Some(value), move |it| viewed(it).map(|id| value.graph.value(id))).take(MAX_STEPS)
}

/// The earliest tensor that has the elements of `value` in the same order.
fn unviewed(value: Value<'_>) -> Value<'_> {
    views_of(value).last().unwrap_or(value)
}

/// Whether the dims are equal where the inputs' dims of one name are. A rule may go by that only if the operator that
/// it writes refuses operands whose dims differ.
fn are_named_alike(near: Node, a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b || near.graph.by_name(a) == near.graph.by_name(b))
}

fn is_named_like(near: Node, a: &Dim, b: &Dim) -> bool {
    are_named_alike(near, std::slice::from_ref(a), std::slice::from_ref(b))
}

fn needs_no_expand(near: Node, policy: &Policy, own: &Dim, full: &Dim) -> bool {
    own == full || (policy.goes_by_names && is_named_like(near, own, full))
}

/// Whether `wide` is `narrow` after broadcasting with dims that are named like its own.
fn widens(near: Node, narrow: &[Dim], wide: &[Dim]) -> bool {
    narrow == wide || (are_named_alike(near, narrow, wide) && broadcast(wide, narrow).as_deref() == Some(wide))
}

/// The axes before the last two, which count matrices.
fn lead_of(shape: &[Dim]) -> &[Dim] {
    &shape[..shape.len().saturating_sub(2)]
}

/// `shape` with leading axes of size 1, as broadcasting sees it.
fn padded<const RANK: usize>(shape: &[Dim]) -> Known<[Dim; RANK]> {
    let missing = RANK.checked_sub(shape.len()).ok_or(Reason("an operand has too many axes"))?;
    Ok(std::array::from_fn(|axis| axis.checked_sub(missing).map_or(Dim::ONE, |own| shape[own].clone())))
}
