//! Putting dims in the place of symbols, and solving an equation for one.

use super::polynomial::{Atom, Function};
use super::{Dim, Symbol};

impl Dim {
    /// This dim with each symbol replaced for which `value_of` has something.
    pub fn substitute(&self, value_of: &impl Fn(Symbol) -> Option<Self>) -> Self {
        if self.has_only(|symbol| value_of(symbol).is_none()) {
            return self.clone();
        }
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => value_of(*symbol).unwrap_or_else(|| (*symbol).into()),
            Atom::Apply(function, operands) => {
                function.of(operands.iter().map(|operand| operand.substitute(value_of)).collect())
            }
        };
        let terms = self.terms();
        let products =
            terms.iter().map(|term| term.factors.iter().fold(term.coefficient.into(), |it: Self, by| it * atom(by)));
        products.fold(Self::ZERO, |sum, product| sum + product).within(self.bounds())
    }

    /// A symbol, and the size that it must be if this dim is 0. Later symbols are tried first.
    pub fn solve(&self) -> Option<(Symbol, Self)> {
        self.terms().iter().rev().find_map(|term| {
            let ([Atom::Symbol(symbol)], sign @ (1 | -1)) = (&term.factors[..], term.coefficient) else { return None };
            let value = Self::from(*symbol) - self * sign;
            (value.has_only(|other| other != *symbol) && value.is_nonnegative()).then_some((*symbol, value))
        })
    }
}

impl Function {
    fn of(self, operands: Vec<Dim>) -> Dim {
        let (a, b) = (&operands[0], &operands[1]);
        match self {
            Self::FloorDiv => a.floor_div(b),
            Self::Min => a.minimum(b),
            Self::Max => a.maximum(b),
            Self::Broadcast => {
                operands.iter().try_fold(Dim::ONE, |all, next| all.broadcast(next)).unwrap_or_else(Dim::fresh_size)
            }
            Self::Or => a.or(b),
            Self::Either if a == b => a.clone(),
            Self::Either => Dim::apply(self, operands),
        }
    }
}
