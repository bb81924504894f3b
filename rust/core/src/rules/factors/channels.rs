//! One number for each channel of a tensor, and where those channels are once the tensor has been rearranged.

use crate::ir::{Known, Reason, Value, ensure};
use crate::ops::axes;

pub const MISFIT: &str = "the operand is not one value for each channel";
const SCATTERED: &str = "its channels are not an axis of the tensor behind the view";
/// The numbers are held in memory.
pub const MAX_CHANNELS: usize = 1 << 20;

#[derive(Clone)]
pub struct PerChannel {
    /// How many axes follow the channels. Counted from the back, as in broadcasting, it needs no rank.
    trailing: usize,
    /// A single number stands for all elements, whatever their axes.
    values: Vec<f64>,
}

impl PerChannel {
    pub fn new(trailing: usize, values: Vec<f64>) -> Self {
        Self { trailing, values }
    }

    /// The number of axes behind the channels of a constant that broadcasts against `data`. No element is read.
    pub fn locate(operand: Value, data: Value) -> Known<usize> {
        let dims = operand.constant()?.dims();
        let shape = if dims.is_empty() { &[] } else { data.shape()? };
        let mut long = dims.iter().rev().zip(shape.iter().rev()).enumerate().filter(|(_, (dim, _))| **dim != 1);
        ensure(dims.len() <= shape.len(), MISFIT)?;
        match (long.next(), long.next()) {
            (None, _) => Ok(0),
            (Some((trailing, (&count, size))), None)
                if *size == count && (1..=MAX_CHANNELS as i64).contains(&count) =>
            {
                Ok(trailing)
            }
            _ => Err(Reason(MISFIT)),
        }
    }

    pub fn broadcast(operand: Value, data: Value) -> Known<Self> {
        Ok(Self::new(Self::locate(operand, data)?, operand.editable()?.floats()?))
    }

    /// A parameter that is a list of one number for each index on axis 1 of `data`.
    pub fn listed(parameter: Value, data: Value) -> Known<Self> {
        let (tensor, shape) = (parameter.editable()?, data.shape()?);
        let fits = matches!(*tensor.dims(), [count] if count > 0 && shape.get(1).is_some_and(|size| *size == count));
        ensure(fits, "a parameter does not fit the channels")?;
        Ok(Self::new(shape.len() - 2, tensor.floats()?))
    }

    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// `None` for a single number.
    pub fn trailing(&self) -> Option<usize> {
        (self.values.len() > 1).then_some(self.trailing)
    }

    /// The fewest dims under which it broadcasts rightly.
    pub fn dims(&self) -> Vec<i64> {
        let ones = |trailing| std::iter::repeat_n(1, trailing);
        self.trailing()
            .map(|trailing| [self.values.len() as i64].into_iter().chain(ones(trailing)).collect())
            .unwrap_or_default()
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(self.trailing, self.values.iter().copied().map(function).collect())
    }

    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Known<Self> {
        let longer = if self.values.len() >= other.values.len() { self } else { other };
        let [ours, theirs] = [self, other].map(|numbers| numbers.spread(longer.trailing, longer.values.len()));
        Ok(Self::new(longer.trailing, ours?.into_iter().zip(theirs?).map(|(a, b)| function(a, b)).collect()))
    }

    /// The numbers for `count` channels that `trailing` axes follow.
    pub fn spread(&self, trailing: usize, count: usize) -> Known<Vec<f64>> {
        ensure(self.trailing().is_none_or(|own| (own, self.values.len()) == (trailing, count)), MISFIT)?;
        Ok(self.values.iter().copied().cycle().take(count).collect())
    }

    /// The same numbers for channels that `trailing` axes follow.
    pub fn at(self, trailing: usize) -> Self {
        Self { trailing, ..self }
    }

    /// For `to`, which has the elements of our tensor `from` in the same order. One of its axes has to be that of the
    /// channels, or the product of that and its neighbours.
    pub fn reshaped(self, from: Value, to: Value) -> Known<Self> {
        let Some(own) = self.trailing() else { return Ok(self) };
        let (from, to) = (from.shape()?, to.shape()?);
        let axis = from.len().checked_sub(own + 1).ok_or(Reason(MISFIT))?;
        let (merged, run) = axes::merged_into(from, axis, to).ok_or(Reason(SCATTERED))?;
        let size = to[merged].fixed().filter(|&size| size <= MAX_CHANNELS as i64).ok_or(Reason(SCATTERED))?;
        let value = |index| self.values[(index / run) as usize % self.values.len()];
        Ok(Self::new(to.len() - 1 - merged, (0..size).map(value).collect()))
    }
}
