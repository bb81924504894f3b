//! Nodes that compute `x * scale + shift` with constants.

use super::channels::PerChannel;
use super::scaling::ensure_factors_fit;
use super::vectors::{Room, ensure_offsets_are_fine, ensure_offsets_merge};
use crate::ir::{Known, Node, Op, Value, ensure, matches};
use crate::ops::precision::LARGE_FACTOR;
use crate::rewrite::Draft;

/// `x * scale + shift`. A part that is absent changes nothing.
pub struct Affine {
    pub scale: Option<PerChannel>,
    pub shift: Option<PerChannel>,
}

impl Affine {
    pub fn of_batch_norm(norm: Node) -> Known<Self> {
        let [gain, offset, mean, variance] =
            [1, 2, 3, 4].map(|slot| PerChannel::listed(norm.input(slot), norm.input(0)));
        let epsilon = f64::from(norm.float("epsilon").unwrap_or(1e-5));
        let scale = gain?.zip(&variance?, |gain, variance| gain / (variance + epsilon).sqrt())?;
        let shift = offset?.zip(&mean?.zip(&scale, |mean, scale| mean * scale)?, |offset, mean| offset - mean)?;
        Ok(Self { scale: Some(scale), shift: Some(shift) })
    }

    pub fn try_map(self, function: impl Fn(PerChannel) -> Known<PerChannel>) -> Known<Self> {
        Ok(Self { scale: self.scale.map(&function).transpose()?, shift: self.shift.map(&function).transpose()? })
    }

    /// What becomes of an offset, such as a bias, that is added ahead of this.
    pub fn of_offset(&self, mut offset: PerChannel, result: Value) -> Known<PerChannel> {
        match (&self.scale, &self.shift) {
            (Some(scale), _) => offset = offset.zip(scale, |offset, scale| offset * scale)?,
            (None, Some(shift)) => ensure_offsets_merge(&offset, shift, result.dtype()?)?,
            (None, None) => {}
        }
        match &self.shift {
            Some(shift) => offset.zip(shift, |offset, shift| offset + shift),
            None => Ok(offset),
        }
    }
}

/// An Add, Sub, Mul or Div of floats, one of whose operands is a constant for each channel.
#[derive(Clone, Copy)]
pub struct Arithmetic<'g> {
    pub node: Node<'g>,
    /// Where the constant is.
    slot: usize,
}

impl<'g> Arithmetic<'g> {
    pub fn of(node: Node<'g>) -> Known<Self> {
        matches(matches!(node.op(), Op::Add | Op::Div | Op::Mul | Op::Sub))?;
        let step = Self { node, slot: usize::from(node.input(1).constant().is_ok()) };
        matches(step.constant().constant().is_ok_and(|tensor| tensor.dtype().as_float().is_some()))?;
        matches(node.op() != Op::Div || step.slot == 1).map(|()| step)
    }

    pub fn constant(self) -> Value<'g> {
        self.node.input(self.slot)
    }

    pub fn source_slot(self) -> usize {
        1 - self.slot
    }

    pub fn source(self) -> Value<'g> {
        self.node.input(self.source_slot())
    }

    pub fn is_factor(self) -> bool {
        matches!(self.node.op(), Op::Div | Op::Mul)
    }

    /// Whether it is an Add, or a Sub that leaves the sign of its source alone.
    pub fn is_offset(self) -> bool {
        self.node.op() == Op::Add || (self.node.op() == Op::Sub && self.slot == 1)
    }

    fn numbers(self) -> Known<PerChannel> {
        PerChannel::broadcast(self.constant(), self.source())
    }

    pub fn affine(self) -> Known<Affine> {
        let numbers = self.numbers()?;
        let (scale, shift) = match (self.node.op(), self.slot) {
            (Op::Mul, _) => (Some(numbers), None),
            (Op::Div, _) => (Some(numbers.map(f64::recip)), None),
            (Op::Add, _) => (None, Some(numbers)),
            (_, 1) => (None, Some(numbers.map(|number| -number))),
            _ => (Some(PerChannel::new(0, vec![-1.0])), Some(numbers)),
        };
        ensure(scale.iter().flat_map(PerChannel::values).all(|factor| factor.is_finite()), "a factor is not finite")?;
        Ok(Affine { scale, shift })
    }

    /// This Mul or Div with a further factor.
    pub fn scaled(self, scale: &PerChannel, room: &mut Room) -> Known<Draft> {
        let divides = self.node.op() == Op::Div;
        let numbers = self.numbers()?.zip(scale, |own, scale| if divides { own / scale } else { own * scale })?;
        ensure_factors_fit(numbers.values(), self.constant().dtype()?)?;
        self.with(&numbers, room)
    }

    /// This Add or Sub followed by `change`, for a source that has been scaled already.
    pub fn followed_by(self, change: &Affine, room: &mut Room) -> Known<Draft> {
        let sign = if (self.node.op(), self.slot) == (Op::Sub, 1) { -1.0 } else { 1.0 };
        let own = self.numbers()?.map(|own| own * sign);
        let offset = change.of_offset(own.clone(), self.constant())?;
        if let Some(scale) = &change.scale {
            // The 0 in a mask `(1 - x / 255) * -1e6` would be left to the rounding of a large offset.
            let is_modest = |numbers: &PerChannel| numbers.values().iter().all(|it| it.abs() <= LARGE_FACTOR);
            ensure(is_modest(scale) || is_modest(&offset), "the factor would magnify the rounding of an offset")?;
            ensure_offsets_are_fine(&own, &offset, self.constant().constant()?.dtype())?;
        }
        self.with(&offset.map(|offset| offset * sign), room)
    }

    /// The constant keeps its dims where it can, since other tools match patterns by them.
    fn with(self, numbers: &PerChannel, room: &mut Room) -> Known<Draft> {
        let old = self.constant().constant()?;
        let dims = if old.count() == numbers.values().len() as u64 { old.dims().to_vec() } else { numbers.dims() };
        room.free(self.constant());
        Ok(self.node.draft().input(self.slot, room.store(old.dtype(), &dims, numbers.values())?))
    }
}
