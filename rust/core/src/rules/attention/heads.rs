//! A tensor seen as batch, heads, tokens and features, and followed back through whatever only rearranges those.

use super::{MAX_STEPS, scaled};
use crate::dim::Dim;
use crate::ir::{Class, Known, Node, Op, Reason, Tensor, Value, matches};
use crate::ops::axes::runs_of;
use crate::rewrite::{Draft, Expr};

pub const BATCH: usize = 0;
pub const HEADS: usize = 1;
pub const TOKENS: usize = 2;
pub const FEATURES: usize = 3;

/// The four axes as they lie in memory, outermost first.
pub type Order = [usize; 4];
pub const BY_HEAD: Order = [BATCH, HEADS, TOKENS, FEATURES];
pub const BY_TOKEN: Order = [BATCH, TOKENS, HEADS, FEATURES];
/// A key as the right operand of a product.
pub const TRANSPOSED: Order = [BATCH, HEADS, FEATURES, TOKENS];

/// The shape of `value` may merge or split the four axes: only their order in memory counts.
#[derive(Clone)]
pub struct Heads<'g> {
    pub value: Value<'g>,
    pub sizes: [Dim; 4],
    order: Order,
    /// What `value` is multiplied by on its way to the tensor at which the trail began.
    pub factor: f64,
}

/// What a trail may pass, apart from views and Transposes.
#[derive(Clone, Copy, Default)]
pub struct Passing {
    pub factors: bool,
    /// The repeating of each head for a group of query heads.
    pub repeats: bool,
}

/// One tensor in all the arrangements that the graph has of it, the latest first.
pub struct Trail<'g>(Vec<Heads<'g>>);

/// An operand for a new node, and the arrangement that it was made from.
pub type Operand<'g> = (Expr, Heads<'g>);

impl<'g> Heads<'g> {
    pub fn new(value: Value<'g>, sizes: [Dim; 4], order: Order) -> Self {
        Self { value, sizes, order, factor: 1.0 }
    }

    pub fn trail(self, passing: Passing) -> Trail<'g> {
        Trail(std::iter::successors(Some(self), |heads| heads.earlier(passing).ok()).take(MAX_STEPS).collect())
    }

    fn earlier(&self, passing: Passing) -> Known<Self> {
        let node = self.value.producer()?;
        let source = |slot| node.optional_input(slot).ok_or(Reason::NO_MATCH);
        match node.op() {
            op if op.class() == Class::View => Ok(Self { value: source(0)?, ..self.clone() }),
            Op::Transpose => Ok(Self { value: source(0)?, order: self.order_before(node)?, ..self.clone() }),
            Op::Expand | Op::Tile if passing.repeats => self.before_repeating(source(0)?),
            _ => {
                let (value, factor) = matches(passing.factors).and_then(|()| scaled(node))?;
                Ok(Self { value, factor: self.factor * factor, ..self.clone() })
            }
        }
    }

    /// The axes that are not of size 1, and so have a place in memory.
    fn placed(&self, order: Order) -> Vec<usize> {
        order.into_iter().filter(|&axis| self.sizes[axis] != 1).collect()
    }

    fn order_before(&self, transpose: Node) -> Known<Order> {
        let placed = self.placed(self.order);
        let sizes: Vec<Dim> = placed.iter().map(|&axis| self.sizes[axis].clone()).collect();
        let runs = runs_of(&sizes, self.value.shape()?).ok_or(Reason::NO_MATCH)?;
        let runs: Vec<&[usize]> = runs.into_iter().map(|run| &placed[run]).collect();
        let units = (0..4).filter(|axis| !placed.contains(axis));
        let order: Vec<usize> = units.chain(transpose.permutation()?.inverse().apply(&runs).concat()).collect();
        order.try_into().map_err(|_| Reason::NO_MATCH)
    }

    /// `source` has an axis of size 1, right after its heads, along which it is repeated.
    fn before_repeating(&self, source: Value<'g>) -> Known<Self> {
        let (from, to) = (source.shape()?, self.value.shape()?);
        let changed: Vec<usize> = (0..to.len()).filter(|&axis| from.get(axis) != Some(&to[axis])).collect();
        let &[axis] = &changed[..] else { return Err(Reason::NO_MATCH) };
        let (heads, copies) = self.sizes[HEADS].fixed().zip(to[axis].fixed()).ok_or(Reason::NO_MATCH)?;
        matches(from.len() == to.len() && from[axis] == 1 && copies > 0 && heads % copies == 0)?;
        let outer = self.order.iter().take_while(|&&axis| axis != HEADS).map(|&axis| &self.sizes[axis]);
        matches(Dim::product(outer) * (heads / copies) == Dim::product(&to[..axis]))?;
        let mut earlier = Self { value: source, ..self.clone() };
        earlier.sizes[HEADS] = (heads / copies).into();
        Ok(earlier)
    }

    fn is_in(&self, order: Order) -> bool {
        self.placed(self.order) == self.placed(order)
    }

    /// Whether the value has just the four axes, in this order.
    pub fn has_axes(&self, order: Order) -> bool {
        self.is_in(order) && self.value.shape() == Ok(&order.map(|axis| self.sizes[axis].clone()))
    }

    /// The size of the batch or of the tokens at run time, as a list of one entry.
    pub fn size(&self, near: Node, axis: usize) -> Known<Expr> {
        let place = self.value.shape()?.iter().position(|dim| *dim == self.sizes[axis]);
        near.size_of(self.value, place.ok_or(Reason::NO_MATCH)?)
    }

    fn width(&self) -> Dim {
        &self.sizes[HEADS] * &self.sizes[FEATURES]
    }
}

impl<'g> Trail<'g> {
    pub fn tokens(&self) -> &Dim {
        &self.0[0].sizes[TOKENS]
    }

    pub fn source(&self) -> &Heads<'g> {
        self.0.last().expect("a trail begins somewhere")
    }

    fn earliest(&self, fits: impl Fn(&Heads) -> bool) -> Option<Heads<'g>> {
        self.0.iter().rfind(|heads| fits(heads)).cloned()
    }

    /// As `[batch, tokens, heads * features]`, if that moves no head.
    pub fn merged(&self, near: Node) -> Option<Operand<'g>> {
        let is_by_token = |heads: &Heads| {
            let lead = [BATCH, TOKENS].map(|axis| heads.sizes[axis].clone());
            heads.is_in(BY_TOKEN) && heads.value.shape().is_ok_and(|shape| shape.starts_with(&lead))
        };
        let Some(heads) = self.earliest(is_by_token) else { return self.single_head(near) };
        if heads.value.shape().ok()?[2..] == [heads.width()] {
            return Some((heads.value.into(), heads));
        }
        let target = Tensor::list(&[0, 0, heads.width().fixed()?]);
        Some((near.make(Op::Reshape, [heads.value]).input(1, target).into(), heads))
    }

    /// One head that comes as `[batch, features, tokens]`, as from a convolution.
    fn single_head(&self, near: Node) -> Option<Operand<'g>> {
        let heads = self.earliest(|heads| {
            let shape = [BATCH, FEATURES, TOKENS].map(|axis| heads.sizes[axis].clone());
            heads.sizes[HEADS] == 1 && heads.is_in(TRANSPOSED) && heads.value.shape() == Ok(&shape)
        })?;
        Some((near.make(Op::Transpose, [heads.value]).attribute("perm", vec![0, 2, 1]).into(), heads))
    }

    /// As `[batch, heads, tokens, features]`.
    pub fn split(&self, near: Node) -> Option<Operand<'g>> {
        if let Some(heads) = self.earliest(|heads| heads.has_axes(BY_HEAD)) {
            return Some((heads.value.into(), heads));
        }
        [BY_TOKEN, TRANSPOSED].into_iter().find_map(|order| {
            let heads = self.earliest(|heads| heads.has_axes(order))?;
            Some((transposed(near, heads.value, order).into(), heads))
        })
    }

    /// Where the trail ends at a Concat of earlier and new tokens: its result, the earlier ones, and the new ones.
    pub fn cache(&self) -> Option<(Heads<'g>, Value<'g>, Self)> {
        let present = self.0.last().filter(|heads| heads.has_axes(BY_HEAD))?;
        let concat = present.value.produced_by(Op::Concat).ok().filter(|node| node.axis_or(0) == Ok(TOKENS))?;
        let [past, new] = concat.inputs().collect::<Vec<_>>()[..] else { return None };
        let mut sizes = present.sizes.clone();
        sizes[TOKENS] = new.shape().ok()?.get(TOKENS)?.clone();
        Some((present.clone(), past, Heads::new(new, sizes, BY_HEAD).trail(Passing::default())))
    }
}

/// Between [`BY_HEAD`] and `order`, either way: each of the orders here is its own inverse.
pub fn transposed(near: Node, value: impl Into<Expr>, order: Order) -> Draft {
    near.make(Op::Transpose, [value]).attribute("perm", order.map(|axis| axis as i64).to_vec())
}

/// `[batch, tokens, heads * features]` as `[batch, tokens, heads, features]`.
pub fn unmerged(near: Node, value: impl Into<Expr>, heads: i64, features: i64) -> Draft {
    near.make(Op::Reshape, [value]).input(1, Tensor::list(&[0, 0, heads, features]))
}
