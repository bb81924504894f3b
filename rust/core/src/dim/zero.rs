//! Sizes that may be 0: which vanish together, and what stands in for one.

use super::polynomial::{Atom, Function};
use super::{Bounds, Dim, MAX_SIZE};

impl Dim {
    /// This number as the size of an axis that is known not to be empty.
    pub fn into_nonzero_size(self) -> Self {
        self.into_size().within(Bounds { min: 1, max: MAX_SIZE })
    }

    /// This size, or `other` where it is 0.
    pub fn or(&self, other: &Self) -> Self {
        match self {
            _ if *self == 0 => other.clone(),
            _ if *other == 0 || self.is_nonzero_if(std::slice::from_ref(other)) => self.clone(),
            _ => Self::apply(Function::Or, vec![self.clone(), other.clone()]),
        }
    }

    /// Whether this is nonzero in every run in which all of `others` are.
    pub fn is_nonzero_if(&self, others: &[Self]) -> bool {
        if others.contains(self) || self.is_nonzero() {
            return true;
        }
        let given: Vec<Self> = others.iter().flat_map(Self::factors).collect();
        self.factors().iter().all(|factor| given.contains(factor) || factor.is_nonzero())
    }

    /// Dims of which one is 0 exactly where this is.
    pub fn factors(&self) -> Vec<Self> {
        let of_atom = |atom: &Atom| match atom {
            Atom::Apply(Function::Broadcast, members) => members.iter().flat_map(Self::factors).collect(),
            _ => vec![Self::from_atom(atom.clone())],
        };
        match &self.terms()[..] {
            [term] => term.factors.iter().flat_map(of_atom).collect(),
            _ => vec![self.clone()],
        }
    }
}
