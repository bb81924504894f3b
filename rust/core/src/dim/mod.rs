//! Symbolic integers: the one domain of shapes and of the contents of small integer tensors.
//!
//! A [`Dim`] is a polynomial in normal form over symbols and over floor-division, minimum, maximum and a few other
//! atoms, so equal dims are equal numbers in every run. Unequal dims may still be the same number: questions are
//! answered yes, no or unknown. Whatever would overflow or grow too large becomes a fresh unknown.

mod bounds;
mod compare;
mod divide;
mod formula;
mod polynomial;
mod substitute;
mod symbol;
#[cfg(test)]
mod tests;
mod zero;

use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

pub use bounds::Bounds;
use polynomial::{Atom, Polynomial};
pub use symbol::Symbol;

/// The largest size that any axis is assumed to have.
pub const MAX_SIZE: i64 = i32::MAX as i64;
/// Up to here, float32 holds every whole number.
pub const MAX_WHOLE_FLOAT: i64 = 1 << f32::MANTISSA_DIGITS;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim(Form);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Fixed(i64),
    Varying(Arc<Polynomial>),
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self(Form::Fixed(value))
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::from_atom(Atom::Symbol(symbol))
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.fixed() == Some(*other)
    }
}

impl Dim {
    pub const ZERO: Self = Self(Form::Fixed(0));
    pub const ONE: Self = Self(Form::Fixed(1));

    /// A size that is equal to no other.
    pub fn fresh_size() -> Self {
        Symbol::fresh_size().into()
    }

    /// Any 64-bit integer. Arithmetic on it may wrap, and so gives another such integer.
    pub fn opaque() -> Self {
        Symbol::opaque().into()
    }

    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Form::Fixed(value) => Some(value),
            Form::Varying(_) => None,
        }
    }

    pub fn symbol(&self) -> Option<Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(*symbol),
            _ => None,
        }
    }

    pub fn is_opaque(&self) -> bool {
        self.symbol().is_some_and(|symbol| symbol.bounds() == Bounds::ANY)
    }

    /// This number as the size of an axis of a tensor that exists, which bounds it.
    pub fn into_size(self) -> Self {
        if self.is_opaque() { Self::fresh_size() } else { self.within(Bounds::SIZE) }
    }

    /// Calls `visit` with every symbol that occurs.
    pub fn for_each_symbol(&self, visit: &mut impl FnMut(Symbol)) {
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Symbol(symbol) => visit(*symbol),
                Atom::Apply(_, operands) => operands.iter().for_each(|operand| operand.for_each_symbol(visit)),
            }
        }
    }

    /// Whether every symbol that occurs is one that `is_wanted`.
    pub fn has_only(&self, is_wanted: impl Fn(Symbol) -> bool) -> bool {
        let mut holds = true;
        self.for_each_symbol(&mut |symbol| holds &= is_wanted(symbol));
        holds
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Self {
        dims.into_iter().fold(Self::ONE, |product, dim| product * dim)
    }

    fn plus(&self, other: &Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => a.checked_add(b).map_or_else(Self::opaque, Self::from),
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ if self.is_opaque() || other.is_opaque() => Self::opaque(),
            _ => Self::from_terms([&self.terms()[..], &other.terms()].concat()).within(self.bounds() + other.bounds()),
        }
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&-other)
    }

    fn times(&self, other: &Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => a.checked_mul(b).map_or_else(Self::opaque, Self::from),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ if self.is_opaque() || other.is_opaque() => Self::opaque(),
            _ => {
                let (ours, theirs) = (self.terms(), other.terms());
                let mut terms = Vec::with_capacity(ours.len() * theirs.len());
                let fits = ours.iter().all(|a| theirs.iter().all(|b| a.times(b).map(|it| terms.push(it)).is_some()));
                if fits { Self::from_terms(terms) } else { Self::opaque() }.within(self.bounds() * other.bounds())
            }
        }
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $by:ident) => {
        operator!($trait, $method, $by, Dim);
        operator!($trait, $method, $by, &Dim);
    };
    ($trait:ident, $method:ident, $by:ident, $left:ty) => {
        impl $trait<&Dim> for $left {
            type Output = Dim;
            fn $method(self, other: &Dim) -> Dim {
                self.$by(other)
            }
        }
        impl $trait<Dim> for $left {
            type Output = Dim;
            fn $method(self, other: Dim) -> Dim {
                self.$by(&other)
            }
        }
        impl $trait<i64> for $left {
            type Output = Dim;
            fn $method(self, other: i64) -> Dim {
                self.$by(&other.into())
            }
        }
    };
}
operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for &Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

/// `None` if the shapes conflict.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Option<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (lead, rest) = long.split_at(long.len() - short.len());
    lead.iter().cloned().map(Some).chain(rest.iter().zip(short).map(|(a, b)| a.broadcast(b))).collect()
}
