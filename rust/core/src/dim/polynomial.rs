//! The normal form: a sorted sum of terms, each a coefficient times a sorted product of atoms.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Bounds, Dim, Form, Symbol};

/// A dim with more terms and atoms than this is forgotten, which keeps every operation on dims cheap.
const MAX_COMPLEXITY: usize = 96;
/// Larger coefficients come from sentinels such as `INT64_MAX`, with which the graph's arithmetic may wrap.
const MAX_COEFFICIENT: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Function {
    /// Of a dividend and a positive divisor.
    FloorDiv,
    Min,
    Max,
    /// Of a sorted set of sizes that are each 1 or the result.
    Broadcast,
    /// Of a size, and the size that stands in where that is 0.
    Or,
    /// One of two sizes, as a third operand decides that is unknown.
    Either,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom {
    Symbol(Symbol),
    Apply(Function, Arc<[Dim]>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    pub factors: SmallVec<[Atom; 2]>,
    pub coefficient: i64,
}

/// Only the terms take part in comparisons: the bounds also hold what is known about this one occurrence.
#[derive(Clone, Debug)]
pub(super) struct Polynomial {
    terms: Vec<Term>,
    bounds: Bounds,
    complexity: usize,
}

impl PartialEq for Polynomial {
    fn eq(&self, other: &Self) -> bool {
        self.terms == other.terms
    }
}

impl Eq for Polynomial {}

impl Ord for Polynomial {
    fn cmp(&self, other: &Self) -> Ordering {
        self.terms.cmp(&other.terms)
    }
}

impl PartialOrd for Polynomial {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Polynomial {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.terms.hash(state);
    }
}

impl Atom {
    fn bounds(&self) -> Bounds {
        let (function, operands) = match self {
            Self::Symbol(symbol) => return symbol.bounds(),
            Self::Apply(function, operands) => (function, operands),
        };
        let (a, b) = (operands[0].bounds(), operands[1].bounds());
        match function {
            Function::FloorDiv => match operands[1].fixed() {
                Some(divisor) => a.floor_div(divisor),
                None => a.hull(Bounds::exactly(0)),
            },
            Function::Min => Bounds { min: a.min.min(b.min), max: a.max.min(b.max) },
            Function::Max => Bounds { min: a.min.max(b.min), max: a.max.max(b.max) },
            Function::Broadcast => operands.iter().map(Dim::bounds).fold(a, Bounds::hull),
            Function::Either => a.hull(b),
            Function::Or => Bounds { min: a.min.max(1), ..a }.hull(b),
        }
    }

    fn complexity(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            Self::Apply(_, operands) => 1 + operands.iter().map(Dim::complexity).sum::<usize>(),
        }
    }
}

impl Term {
    pub fn times(&self, other: &Self) -> Option<Self> {
        let mut factors = SmallVec::new();
        self.factors.iter().chain(&other.factors).for_each(|factor| factors.push(factor.clone()));
        factors.sort_unstable();
        Some(Self { factors, coefficient: self.coefficient.checked_mul(other.coefficient)? })
    }

    pub fn with_coefficient(&self, coefficient: i64) -> Self {
        Self { factors: self.factors.clone(), coefficient }
    }
}

impl Dim {
    pub fn bounds(&self) -> Bounds {
        match &self.0 {
            Form::Fixed(value) => Bounds::exactly(*value),
            Form::Varying(polynomial) => polynomial.bounds,
        }
    }

    /// Zero for a number, and more the longer the formula is.
    pub fn complexity(&self) -> usize {
        match &self.0 {
            Form::Fixed(_) => 0,
            Form::Varying(polynomial) => polynomial.complexity,
        }
    }

    /// Without what was learned about this one occurrence, which may hold only in the branch that it came from.
    pub fn unconditional(&self) -> Self {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => Atom::Symbol(symbol.unconditional()),
            Atom::Apply(function, operands) => {
                Atom::Apply(*function, operands.iter().map(Self::unconditional).collect())
            }
        };
        let term =
            |term: &Term| Term { factors: term.factors.iter().map(atom).collect(), coefficient: term.coefficient };
        Self::from_terms(self.terms().iter().map(term).collect())
    }

    pub(super) fn within(mut self, known: Bounds) -> Self {
        if !known.contains(self.bounds())
            && !self.is_opaque()
            && let Form::Varying(polynomial) = &mut self.0
        {
            Arc::make_mut(polynomial).bounds = polynomial.bounds.intersection(known);
        }
        self
    }

    pub(super) fn terms(&self) -> Cow<'_, [Term]> {
        match &self.0 {
            Form::Fixed(0) => Cow::Borrowed(&[]),
            Form::Fixed(value) => Cow::Owned(vec![Term { factors: SmallVec::new(), coefficient: *value }]),
            Form::Varying(polynomial) => Cow::Borrowed(&polynomial.terms),
        }
    }

    pub(super) fn as_atom(&self) -> Option<&Atom> {
        let Form::Varying(polynomial) = &self.0 else { return None };
        match &polynomial.terms[..] {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    /// The operands, if this dim is one application of `function`.
    pub(super) fn operands_of(&self, function: Function) -> Option<&[Dim]> {
        match self.as_atom()? {
            Atom::Apply(applied, operands) if *applied == function => Some(operands),
            _ => None,
        }
    }

    pub(super) fn apply(function: Function, operands: Vec<Dim>) -> Self {
        if operands.iter().any(Dim::is_opaque) {
            return Self::opaque();
        }
        Self::from_atom(Atom::Apply(function, operands.into()))
    }

    pub(super) fn from_atom(atom: Atom) -> Self {
        Self::from_terms(vec![Term { factors: smallvec![atom], coefficient: 1 }])
    }

    pub(super) fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.sort_unstable();
        let mut overflows = false;
        terms.dedup_by(|term, first| {
            let is_like = term.factors == first.factors;
            if is_like {
                let (sum, wrapped) = first.coefficient.overflowing_add(term.coefficient);
                (first.coefficient, overflows) = (sum, overflows | wrapped);
            }
            is_like
        });
        if overflows {
            return Self::opaque();
        }
        terms.retain(|term| term.coefficient != 0);
        if terms.iter().all(|term| term.factors.is_empty()) {
            return terms.first().map_or(0, |term| term.coefficient).into();
        }
        let complexity = terms.len() + terms.iter().flat_map(|term| &term.factors).map(Atom::complexity).sum::<usize>();
        if complexity > MAX_COMPLEXITY || terms.iter().any(|term| term.coefficient.unsigned_abs() > MAX_COEFFICIENT) {
            return Self::opaque();
        }
        let term_bounds =
            |term: &Term| term.factors.iter().fold(Bounds::exactly(term.coefficient), |a, b| a * b.bounds());
        let bounds = terms.iter().map(term_bounds).fold(Bounds::exactly(0), |a, b| a + b);
        Self(Form::Varying(Arc::new(Polynomial { terms, bounds, complexity })))
    }
}
