//! Comparisons, and the operations that choose among their operands.

use super::polynomial::{Atom, Function};
use super::{Dim, MAX_SIZE};

/// How many atoms in a row a proof may split into cases.
const PROOF_DEPTH: u32 = 4;

impl Dim {
    /// Whether `self <= other` in every run.
    pub fn is_at_most(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bounds(), other.bounds());
        if ours.max < theirs.min || self == other {
            return true;
        }
        // Against a number, the bounds say all that is known of a dim that has no cases.
        let is_number = |dim: &Self| dim.fixed().is_some_and(|number| (-MAX_SIZE..MAX_SIZE).contains(&number));
        if (is_number(self) && !other.has_cases()) || (is_number(other) && !self.has_cases()) {
            return ours.max <= theirs.min;
        }
        ours.min <= theirs.max && (other - self).is_nonnegative_within(PROOF_DEPTH)
    }

    fn has_cases(&self) -> bool {
        self.fixed().is_none() && self.terms().iter().any(|term| matches!(term.factors[..], [Atom::Apply(..)]))
    }

    pub fn is_nonnegative(&self) -> bool {
        self.is_nonnegative_within(PROOF_DEPTH)
    }

    pub fn is_nonzero(&self) -> bool {
        self.equals(&Self::ZERO) == Some(false)
    }

    /// Whether `self < other`: always, never, or `None` if that is not known.
    pub fn less_than(&self, other: &Self) -> Option<bool> {
        if other.is_at_most(self) { Some(false) } else { self.is_below(other).then_some(true) }
    }

    fn is_below(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bounds(), other.bounds());
        ours.max < theirs.min || (ours.min < theirs.max && (self + 1).is_at_most(other))
    }

    pub fn equals(&self, other: &Self) -> Option<bool> {
        if self == other || self.fixed().and(other.fixed()).is_some() {
            return Some(self == other);
        }
        let is_less = |a: &Self, b: &Self| a.is_below(b) && !b.is_at_most(a);
        (is_less(self, other) || is_less(other, self)).then_some(false)
    }

    fn is_nonnegative_within(&self, depth: u32) -> bool {
        if self.bounds().min >= 0 {
            return true;
        }
        if depth == 0 || self.bounds().max < 0 {
            return false;
        }
        let terms = self.terms();
        let split = terms.iter().enumerate().find_map(|(index, term)| match &term.factors[..] {
            [Atom::Apply(function, operands)] => Some((index, term.coefficient, function, operands)),
            _ => None,
        });
        let Some((index, coefficient, function, operands)) = split else { return false };
        let rest = Self::from_terms([&terms[..index], &terms[index + 1..]].concat());
        let holds_for = |operand: &Dim| (&rest + operand * coefficient).is_nonnegative_within(depth - 1);
        match (function, coefficient > 0) {
            (Function::Max, true) | (Function::Min, false) => operands.iter().any(holds_for),
            (Function::Max | Function::Min | Function::Broadcast | Function::Or | Function::Either, _) => {
                operands.iter().all(holds_for)
            }
            // n - (d - 1) <= d * floor(n / d) <= n
            (Function::FloorDiv, adds) => operands[1].fixed().is_some_and(|divisor| {
                let scaled = if adds { &operands[0] - (divisor - 1) } else { operands[0].clone() };
                (&rest * divisor + scaled * coefficient).is_nonnegative_within(depth - 1)
            }),
        }
    }

    pub fn minimum(&self, other: &Self) -> Self {
        self.extreme(other, Function::Min, Self::is_at_most)
    }

    pub fn maximum(&self, other: &Self) -> Self {
        self.extreme(other, Function::Max, |a, b| b.is_at_most(a))
    }

    fn extreme(&self, other: &Self, function: Function, wins: fn(&Self, &Self) -> bool) -> Self {
        if wins(self, other) {
            self.clone()
        } else if wins(other, self) {
            other.clone()
        } else {
            Self::apply(function, vec![self.min(other).clone(), self.max(other).clone()])
        }
    }

    /// The size that broadcasting two sizes gives, or `None` if they conflict. It is not the maximum: 0 beats 1.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        if self == other || *other == 1 {
            return Some(if self == other { self.clone().within(other.bounds()) } else { self.clone() });
        }
        let never_one = |dim: &Dim| dim.bounds().min > 1 || *dim == 0;
        match (never_one(self), never_one(other)) {
            _ if *self == 1 => return Some(other.clone()),
            (true, true) => return self.unify(other),
            (true, false) => return Some(self.clone()),
            (false, true) => return Some(other.clone()),
            (false, false) => {}
        }
        let members = |dim: &Dim| dim.operands_of(Function::Broadcast).map_or_else(|| vec![dim.clone()], <[_]>::to_vec);
        let mut set = [members(self), members(other)].concat();
        set.sort_unstable();
        set.dedup();
        // `min(n, 512)`, the length of a sliced position table, broadcasts with `n` only to `n`.
        let is_capped_member = |dim: &Dim| {
            dim.operands_of(Function::Min).is_some_and(|pair| pair[0].bounds().min >= 1 && set.contains(&pair[1]))
        };
        // So does `n or 768`, which conflicts with an `n` of 0.
        let is_copied_member = |dim: &Dim| {
            dim.operands_of(Function::Or).is_some_and(|pair| pair[1].bounds().min > 1 && set.contains(&pair[0]))
        };
        let mut kept: Vec<Dim> =
            set.iter().filter(|dim| !is_capped_member(dim) && !is_copied_member(dim)).cloned().collect();
        Some(if kept.len() == 1 { kept.remove(0) } else { Self::apply(Function::Broadcast, kept).into_size() })
    }

    /// A size that is this or `other`, and is not known to be the same one in every run.
    pub fn either(&self, other: &Self) -> Self {
        if self == other {
            self.clone()
        } else {
            Self::apply(Function::Either, vec![self.clone(), other.clone(), Self::fresh_size()]).into_size()
        }
    }

    /// The simpler of two dims that an operator requires to be equal, or `None` if they are different numbers.
    pub fn unify(&self, other: &Self) -> Option<Self> {
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) if a != b => None,
            _ if other.complexity() < self.complexity() => Some(other.clone()),
            _ => Some(self.clone()),
        }
    }
}
