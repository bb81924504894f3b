//! Intervals that contain a symbolic integer.

use std::ops::{Add, Mul};

use super::MAX_SIZE;

/// Inclusive. The ends of `i64` stand for "no bound", and arithmetic keeps them so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
}

impl Bounds {
    pub const ANY: Self = Self { min: i64::MIN, max: i64::MAX };
    pub const SIZE: Self = Self { min: 0, max: MAX_SIZE };

    pub fn exactly(value: i64) -> Self {
        Self { min: value, max: value }
    }

    pub fn contains(self, other: Self) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub fn hull(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    pub(super) fn floor_div(self, divisor: i64) -> Self {
        let divide = |end: i64| if is_open(end) { end } else { end.div_euclid(divisor) };
        Self { min: divide(self.min), max: divide(self.max) }
    }
}

fn is_open(end: i64) -> bool {
    end == i64::MIN || end == i64::MAX
}

impl Add for Bounds {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let add = |a: i64, b: i64, open: i64| if a == open || b == open { open } else { a.saturating_add(b) };
        Self { min: add(self.min, other.min, i64::MIN), max: add(self.max, other.max, i64::MAX) }
    }
}

impl Mul for Bounds {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let multiply = |a: i64, b: i64| match a.signum() * b.signum() {
            -1 if is_open(a) || is_open(b) => i64::MIN,
            _ => a.saturating_mul(b),
        };
        let corners = [(self.min, other.min), (self.min, other.max), (self.max, other.min), (self.max, other.max)];
        corners.map(|(a, b)| Self::exactly(multiply(a, b))).into_iter().reduce(Self::hull).unwrap_or(Self::ANY)
    }
}
