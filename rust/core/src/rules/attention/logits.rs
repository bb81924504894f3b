//! What stands between the product of queries and keys and the product with the values.

use super::mask::Mask;
use super::product::Product;
use super::{MAX_STEPS, are_named_alike, scaled, widens};
use crate::dim::Dim;
use crate::ir::{Class, DType, Known, Node, Op, Reason, Value, ensure, matches};
use crate::rules::in_either_order;

const NO_PRODUCT: Reason = Reason("its scores are not a product of queries and keys, scaled, capped and masked");

/// `softcap(scale * product) + mask`.
pub struct Logits<'g> {
    pub product: Product<'g>,
    pub scale: f64,
    pub softcap: Option<f64>,
    pub mask: Option<Mask<'g>>,
}

/// The Softmax of some logits, as the left operand of a product.
pub struct Weights<'g> {
    pub logits: Logits<'g>,
    /// Whether NaN, which a wholly masked row yields, is replaced by 0.
    pub is_guarded: bool,
    pub softmax_type: DType,
}

/// Steps that change no number that matters: a cast between the two usual types, or a regrouping of the batch.
fn is_transparent(node: Node) -> bool {
    let is_usual = |value: Value| matches!(value.dtype(), Ok(DType::F16 | DType::F32));
    let matrix = |value: Value| value.shape().ok().and_then(<[Dim]>::last_chunk::<2>).cloned();
    match node.op() {
        Op::Cast => is_usual(node.input(0)) && is_usual(node.output()),
        op if op.class() == Class::View => matrix(node.output())
            .zip(matrix(node.input(0)))
            .is_some_and(|(to, from)| widens(node, &to[..1], &from[..1]) && are_named_alike(node, &to, &from)),
        _ => false,
    }
}

impl<'g> Weights<'g> {
    pub fn at(mut value: Value<'g>) -> Known<Self> {
        let (mut is_guarded, mut is_private, dtype) = (false, value.ensure_private().is_ok(), value.dtype()?);
        for _ in 0..MAX_STEPS {
            let node = value.producer()?;
            if node.op() == Op::Softmax {
                ensure(is_private, "its weights are read elsewhere too")?;
                ensure(node.axis_or(-1)? + 1 == value.rank()?, "it is not over the last axis")?;
                let logits = Logits::at(node.input(0), dtype, MAX_STEPS / 2)?;
                return Ok(Self { logits, is_guarded, softmax_type: value.dtype()? });
            }
            if let Ok((weights, test)) = guarded(node) {
                is_private &= weights.use_count() == 2 && test.ensure_private().is_ok();
                (value, is_guarded) = (weights, true);
            } else {
                matches(is_transparent(node) && dtype.fits_in(node.input(0).dtype()?))?;
                value = node.input(0);
                is_private &= value.ensure_private().is_ok();
            }
        }
        Err(Reason::NO_MATCH)
    }

    /// The node after `softmax` at which [`Self::at`] would find it.
    pub fn reader(softmax: Node<'g>) -> Option<Node<'g>> {
        let is_product = |node: &Node| Product::at(*node).is_ok();
        let leads_on = |node: &Node| is_product(node) || guarded(*node).is_ok() || is_transparent(*node);
        let next = |node: &Node<'g>| node.output().readers().filter(leads_on).min_by_key(|node| node.id);
        std::iter::successors(Some(softmax), next).take(MAX_STEPS).find(is_product)
    }
}

/// The `x` and the test of `Where(IsNaN(x), 0, x)`.
fn guarded(node: Node<'_>) -> Known<(Value<'_>, Value<'_>)> {
    matches(node.op() == Op::Where)?;
    let (test, x) = (node.input(0), node.input(2));
    matches(test.produced_by(Op::IsNaN)?.input(0) == x && node.input(1).is_filled_with(0.0))?;
    matches(node.output().shape()? == x.shape()?).map(|()| (x, test))
}

impl<'g> Logits<'g> {
    fn at(value: Value<'g>, dtype: DType, steps: usize) -> Known<Self> {
        let node = value.producer().ok().filter(|_| steps > 0).ok_or(NO_PRODUCT)?;
        let before = |value| Self::at(value, dtype, steps - 1);
        let logits = match node.op() {
            Op::Einsum | Op::MatMul => {
                Self { product: Product::at(node).map_err(|_| NO_PRODUCT)?, scale: 1.0, softcap: None, mask: None }
            }
            Op::Add => {
                let masked = |scores, term| Ok((before(scores)?, term));
                let first = masked(node.input(0), node.input(1));
                let (logits, term) = first.or_else(|reason: Reason| match reason {
                    NO_PRODUCT => masked(node.input(1), node.input(0)),
                    _ => Err(reason),
                })?;
                logits.masked(|mask| Mask::plus(mask, node, term, dtype))?
            }
            Op::Where => {
                let slot = [1, 2].into_iter().find(|&slot| node.input(3 - slot).fill().is_ok()).ok_or(NO_PRODUCT)?;
                before(node.input(slot))?.masked(|mask| Mask::filled(mask, node, slot, dtype))?
            }
            Op::Max if node.input_slots().len() == 2 && value.dtype()? == dtype => {
                let floored = |scores, floor: Value| Ok((floor.scalar().map_err(|_| NO_PRODUCT)?, before(scores)?));
                let (floor, logits) = in_either_order(node, floored)?;
                logits.masked(|mask| mask.ok_or(NO_PRODUCT)?.floored(floor.to_f64()))?
            }
            _ if is_transparent(node) && dtype.fits_in(value.dtype()?) => before(node.input(0))?,
            _ => {
                let (scores, factor) = scaled(node).map_err(|_| NO_PRODUCT)?;
                match scores.only_from(Op::Tanh) {
                    Ok(tanh) => before(tanh.input(0))?.capped(factor)?,
                    Err(_) => before(scores)?.times(factor)?,
                }
            }
        };
        ensure(value.ensure_private().is_ok(), "its scores are read elsewhere too").map(|()| logits)
    }

    fn masked(mut self, change: impl FnOnce(Option<Mask<'g>>) -> Known<Mask<'g>>) -> Known<Self> {
        self.mask = Some(change(self.mask.take())?);
        Ok(self)
    }

    fn times(self, factor: f64) -> Known<Self> {
        ensure(self.softcap.is_none(), "its scores are scaled after a cap")?;
        let mask = self.mask.map(|mask| mask.times(factor)).transpose()?;
        Ok(Self { scale: self.scale * factor, mask, ..self })
    }

    /// `cap * tanh(self)`.
    fn capped(self, cap: f64) -> Known<Self> {
        ensure(self.mask.is_none(), "its scores are capped after a mask")?;
        Ok(Self { softcap: Some(cap), ..self.times(cap)? })
    }
}
