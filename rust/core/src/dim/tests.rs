//! The algebra against plain integer arithmetic.

use proptest::prelude::*;

use super::polynomial::{Atom, Function};
use super::*;

#[derive(Clone, Debug)]
enum Expression {
    Number(i64),
    Size(usize),
    Binary(u8, Box<Expression>, Box<Expression>),
}

fn expressions() -> impl Strategy<Value = Expression> {
    let leaf = prop_oneof![(-4..9i64).prop_map(Expression::Number), (0..3usize).prop_map(Expression::Size)];
    leaf.prop_recursive(4, 16, 2, |inner| {
        (0..9u8, inner.clone(), inner).prop_map(|(kind, a, b)| Expression::Binary(kind, a.into(), b.into()))
    })
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    (b != 0).then(|| (a as f64 / b as f64).floor() as i64)
}

/// The expression as a dim and as a number, or `None` where a graph that computes it would fail.
fn compute(expression: &Expression, symbols: &[Dim], sizes: &[i64]) -> Option<(Dim, i64)> {
    let (kind, a, b) = match expression {
        Expression::Number(value) => return Some(((*value).into(), *value)),
        Expression::Size(index) => return Some((symbols[*index].clone(), sizes[*index])),
        Expression::Binary(kind, a, b) => (kind, a, b),
    };
    let ((a, x), (b, y)) = (compute(a, symbols, sizes)?, compute(b, symbols, sizes)?);
    Some(match kind {
        0 => (a + b, x + y),
        1 => (a - b, x - y),
        2 => (a * b, x.checked_mul(y)?),
        3 => (a.floor_div(&b), floor_div(x, y)?),
        4 => (a.truncating_div(&b), x.checked_div(y)?),
        5 => (a.minimum(&b), x.min(y)),
        6 => (a.maximum(&b), x.max(y)),
        7 if x >= 0 && y >= 0 => (a.into_size().or(&b.into_size()), if x == 0 { y } else { x }),
        _ if x < 0 || y < 0 || (x != y && x != 1 && y != 1) => return None,
        _ => (a.into_size().broadcast(&b.into_size()).expect("the sizes agree"), if x == 1 { y } else { x }),
    })
}

/// `None` if the dim was given up for an unknown.
fn evaluate(dim: &Dim, symbols: &[Dim], sizes: &[i64]) -> Option<i64> {
    let atom = |atom: &Atom| match atom {
        Atom::Symbol(symbol) => Some(sizes[symbols.iter().position(|known| known.symbol() == Some(*symbol))?]),
        Atom::Apply(function, operands) => {
            let values: Vec<i64> = operands.iter().map(|dim| evaluate(dim, symbols, sizes)).collect::<Option<_>>()?;
            match function {
                Function::FloorDiv => floor_div(values[0], values[1]),
                Function::Min => values.into_iter().min(),
                Function::Max => values.into_iter().max(),
                Function::Either => None,
                Function::Or => values.into_iter().find(|&size| size != 0).or(Some(0)),
                Function::Broadcast => values.into_iter().find(|&size| size != 1).or(Some(1)),
            }
        }
    };
    let terms = dim.terms();
    terms.iter().map(|term| Some(term.coefficient * term.factors.iter().map(atom).product::<Option<i64>>()?)).sum()
}

proptest! {
    #![proptest_config(crate::seeded(30_000))]

    #[test]
    fn values_bounds_and_comparisons_hold(
        left in expressions(),
        right in expressions(),
        sizes in prop::array::uniform3(prop_oneof![0..3i64, 0..12i64]),
    ) {
        let symbols = [(); 3].map(|()| Dim::fresh_size());
        if let (Some((a, x)), Some((b, y))) = (compute(&left, &symbols, &sizes), compute(&right, &symbols, &sizes)) {
            prop_assert!(evaluate(&a, &symbols, &sizes).is_none_or(|value| value == x), "{a:?} is not {x}");
            prop_assert!(a.bounds().contains(Bounds::exactly(x)), "{a:?} does not contain {x}");
            prop_assert_ne!(a.less_than(&b), Some(x >= y));
            prop_assert_ne!(a.equals(&b), Some(x != y));
            prop_assert!(x != 0 || y == 0 || !a.is_nonzero_if(std::slice::from_ref(&b)), "{a:?} is 0 and {b:?} is not");
            let pinned = a.substitute(&|symbol| (symbols[0].symbol() == Some(symbol)).then(|| sizes[0].into()));
            prop_assert!(evaluate(&pinned, &symbols, &sizes).is_none_or(|value| value == x), "{pinned:?} is not {x}");
            if let Some((symbol, value)) = (&a - &b).solve().filter(|_| x == y) {
                let sides = [symbol.into(), value].map(|dim| evaluate(&dim, &symbols, &sizes));
                prop_assert!(sides.contains(&None) || sides[0] == sides[1], "{a:?} = {b:?} gave {sides:?}");
            }
        }
    }
}

#[test]
fn symbols_cancel() {
    let [batch, past, new] = [(); 3].map(|()| Dim::fresh_size());
    let total = &past + &new;
    assert_eq!(&total - &past, new);
    assert_eq!((&batch * &total * 768).floor_div(&(&total * 64)), &batch * 12);
    assert_eq!(new.minimum(&total), new);
}

#[test]
fn strided_sizes_stay_flat() {
    let height = Dim::fresh_size();
    assert_eq!(height.ceil_div(2).ceil_div(2).ceil_div(2), height.ceil_div(8));
}

#[test]
fn broadcasts_are_sets_and_not_maxima() {
    let [a, b] = [(); 2].map(|()| Dim::fresh_size());
    let both = a.broadcast(&b).unwrap();
    assert_eq!(b.broadcast(&both).unwrap().broadcast(&a), Some(both.clone()));
    assert!(!a.is_at_most(&both));
    assert_eq!(Dim::ZERO.broadcast(&Dim::ONE), Some(Dim::ZERO));
    assert_eq!(Dim::from(2).broadcast(&3.into()), None);
}

#[test]
fn overflow_gives_an_unknown() {
    assert!((Dim::from(i64::MAX) + 1).is_opaque());
    assert!((Dim::fresh_size() + i64::MAX).is_opaque());
    assert_eq!(Dim::from(i64::MIN).less_than(&i64::MAX.into()), Some(true));
}
