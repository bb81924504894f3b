//! Gelu, HardSigmoid and HardSwish, written out. Constants must be the operator's own, as the type rounds them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::clamps::Clamp;
use super::in_either_order;
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::ops::precision::{Magnifier, ensure_may_round};
use crate::rewrite::{Draft, Rewrite};

fn is_constant(value: Value, number: f64) -> bool {
    let is_rounded = |found| Known::Ok(Tensor::from_floats(value.dtype()?, &[], [number]).fill() == Some(found));
    value.dtype().is_ok_and(DType::is_float) && value.scalar().and_then(is_rounded) == Ok(true)
}

/// The `x` of `x * factor` or `x / (1 / factor)`.
fn scaled<'g>(node: Node<'g>, factor: f64) -> Known<Value<'g>> {
    match node.op() {
        Op::Mul => in_either_order(node, |x, by| matches(is_constant(by, factor)).map(|()| x)),
        op => matches(op == Op::Div && is_constant(node.input(1), 1.0 / factor)).map(|()| node.input(0)),
    }
}

/// The `x` of `x + offset`.
fn shifted(value: Value<'_>, offset: f64) -> Known<Value<'_>> {
    in_either_order(value.produced_by(Op::Add)?, |x, by| matches(is_constant(by, offset)).map(|()| x))
}

/// Matches `x * gate * factor` in any order and grouping, and gives `x` and the gate to `matcher`.
fn gated<'g, T>(node: Node<'g>, factor: f64, matcher: impl Fn(Value<'g>, Value<'g>) -> Known<T>) -> Known<T> {
    if let Ok(product) = scaled(node, factor) {
        return in_either_order(product.only_from(Op::Mul)?, matcher);
    }
    matches(node.op() == Op::Mul)?;
    in_either_order(node, |one, other| {
        let one = scaled(one.producer()?, factor)?;
        matcher(one, other).or_else(|_| matcher(other, one))
    })
}

/// `op(x)` in place of `node`, unless a constant of high rank broadcasts `x`.
fn activation(node: Node, op: Op, x: Value) -> Known<Draft> {
    ensure(matches!(x.dtype()?, DType::F16 | DType::F32), "runtimes have the operator only for float32 and float16")?;
    ensure(node.output().shape()? == x.shape()?, "a constant broadcasts its operand")?;
    ensure_may_round(node.output(), &[Magnifier::WholeNumber])?;
    Ok(node.make(op, [x]))
}

pub fn gelu(node: Node) -> Rewrite {
    gated(node, 0.5, |x, gate| {
        let curve = shifted(gate, 1.0)?.producer()?;
        if curve.op() == Op::Erf {
            matches(scaled(curve.input(0).producer()?, FRAC_1_SQRT_2)? == x)?;
            return Ok(activation(node, Op::Gelu, x)?.into());
        }
        matches(curve.op() == Op::Tanh)?;
        let polynomial = scaled(curve.input(0).producer()?, FRAC_2_PI.sqrt())?.produced_by(Op::Add)?;
        in_either_order(polynomial, |linear, cubic| {
            matches(linear == x).and(ensure_cube(scaled(cubic.producer()?, 0.044715)?, x))
        })?;
        Ok(activation(node, Op::Gelu, x)?.attribute("approximate", "tanh").into())
    })
}

fn ensure_cube(cube: Value, x: Value) -> Known<()> {
    if let Ok(pow) = cube.produced_by(Op::Pow) {
        return matches(pow.input(0) == x && pow.input(1).scalar()?.to_f64() == 3.0);
    }
    in_either_order(cube.produced_by(Op::Mul)?, |square, last| {
        matches(last == x && square.produced_by(Op::Mul)?.inputs().all(|factor| factor == x))
    })
}

/// The operand of a clamp to the range from 0 to `high`.
fn clamped(node: Node<'_>, high: f64) -> Known<Value<'_>> {
    let clamp = Clamp::of(node)?;
    matches(clamp.low.to_f64() == 0.0 && clamp.high.to_f64() == high).map(|()| clamp.source)
}

const SIXTH: f64 = 1.0 / 6.0;

pub fn hard_sigmoid(node: Node) -> Rewrite {
    let line = |x, slope: f64, intercept: f64| {
        Known::Ok(
            activation(node, Op::HardSigmoid, x)?.attribute("alpha", slope as f32).attribute("beta", intercept as f32),
        )
    };
    // Clip(x * slope + intercept, 0, 1), as Keras writes it.
    if node.op() == Op::Clip {
        return in_either_order(clamped(node, 1.0)?.only_from(Op::Add)?, |product, intercept| {
            let product = product.only_from(Op::Mul)?;
            in_either_order(product, |x, slope| {
                Ok(line(x, slope.scalar()?.to_f64(), intercept.scalar()?.to_f64())?.into())
            })
        });
    }
    // Clip(x + 3, 0, 6) / 6, alone or times x.
    let relu6 = |gate: Value<'_>| {
        gate.ensure_private().map_err(|_| Reason::NO_MATCH)?;
        shifted(clamped(gate.producer()?, 6.0)?, 3.0).map(|x| node.graph.value(x.id))
    };
    if let Ok(x) = scaled(node, SIXTH).and_then(relu6) {
        return Ok(line(x, SIXTH, 0.5)?.into());
    }
    gated(node, SIXTH, |x, gate| {
        matches(
            relu6(gate)? == x && node.inputs().all(|input| input == x || input.is_single() || input.use_count() == 1),
        )?;
        Ok(node.make(Op::Mul, [x]).input(1, line(x, SIXTH, 0.5)?).into())
    })
}

pub fn hard_swish(mul: Node) -> Rewrite {
    in_either_order(mul, |x, gate| {
        let gate = gate.only_from(Op::HardSigmoid)?;
        matches(
            gate.input(0) == x
                && gate.float("alpha") == Some(SIXTH as f32)
                && gate.float("beta").is_none_or(|beta| beta == 0.5),
        )?;

        Ok(activation(mul, Op::HardSwish, x)?.into())
    })
}
