//! Division, in its three meanings: rounding down, truncating as ONNX's `Div` does, and exact.

use super::Dim;
use super::polynomial::{Function, Term};

impl Dim {
    /// Rounds toward minus infinity. A divisor that varies must not be negative; a run in which it is 0 has failed.
    pub fn floor_div(&self, divisor: &Self) -> Self {
        match (self.fixed(), divisor.fixed()) {
            (_, Some(1)) => self.clone(),
            _ if self.is_opaque() || *divisor == 0 || *divisor == i64::MIN => Self::opaque(),
            (Some(dividend), Some(divisor @ 1..)) => dividend.div_euclid(divisor).into(),
            (_, Some(divisor @ 1..)) => self.floor_div_by_number(divisor).within(self.bounds().floor_div(divisor)),
            (_, Some(_)) => (-self).floor_div(&-divisor),
            (_, None) if !divisor.is_nonnegative() => Self::opaque(),
            (_, None) => self
                .divide_evenly(divisor)
                .unwrap_or_else(|| Self::apply(Function::FloorDiv, vec![self.clone(), divisor.clone()])),
        }
    }

    pub fn ceil_div(&self, divisor: i64) -> Self {
        (self + divisor - 1).floor_div(&divisor.into())
    }

    /// Rounds toward zero, which needs the signs to be known.
    pub fn truncating_div(&self, divisor: &Self) -> Self {
        if divisor.bounds().max < 0 {
            -&self.truncating_div(&-divisor)
        } else if self.is_nonnegative() {
            self.floor_div(divisor)
        } else if (-self).is_nonnegative() {
            -&(-self).floor_div(divisor)
        } else {
            Self::opaque()
        }
    }

    /// Moves whole multiples of the divisor out of the atom, and merges a division of a division into one.
    fn floor_div_by_number(&self, divisor: i64) -> Self {
        let split = |part: fn(i64, i64) -> i64| {
            Self::from_terms(
                self.terms().iter().map(|term| term.with_coefficient(part(term.coefficient, divisor))).collect(),
            )
        };
        let (whole, rest) = (split(i64::div_euclid), split(i64::rem_euclid));
        let range = rest.bounds().floor_div(divisor);
        if range.min == range.max {
            return whole + range.min;
        }
        let terms = rest.terms();
        let varying = || terms.iter().filter(|term| !term.factors.is_empty());
        let common = varying().fold(divisor, |common, term| gcd(common, term.coefficient));
        let reduce = |term: &Term| term.with_coefficient(term.coefficient / common);
        let (dividend, divisor) = (Self::from_terms(terms.iter().map(reduce).collect()), divisor / common);

        let leading = Self::from_terms(varying().map(reduce).collect());
        if let Some([inner, inner_divisor]) = leading.operands_of(Function::FloorDiv)
            && inner_divisor.fixed().is_some()
        {
            return whole + (inner + (&dividend - &leading) * inner_divisor).floor_div(&(inner_divisor * divisor));
        }
        whole + Self::apply(Function::FloorDiv, vec![dividend, divisor.into()])
    }

    /// The quotient, if the divisor divides this as a polynomial.
    fn divide_evenly(&self, divisor: &Self) -> Option<Self> {
        // Highest degree first, an order that multiplication preserves.
        let leading = |dim: &Dim| dim.terms().iter().max_by_key(|term| (term.factors.len(), *term)).cloned();
        let (head, mut rest, mut quotient) = (leading(divisor)?, self.clone(), Self::ZERO);
        for _ in 0..32 {
            let Some(mut term) = leading(&rest) else { return Some(quotient) };
            if term.coefficient.checked_rem(head.coefficient)? != 0 {
                return None;
            }
            term.coefficient /= head.coefficient;
            for factor in &head.factors {
                term.factors.remove(term.factors.iter().position(|own| own == factor)?);
            }
            let step = Self::from_terms(vec![term]);
            (rest, quotient) = (rest - &step * divisor, quotient + step);
        }
        None
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
