//! Activation functions.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::{Expansion, ensure_floats};
use crate::ir::{DType, Known, Node, Op, Reason};
use crate::rewrite::{Builder, Rewrite, Term};

pub fn of(op: Op) -> Option<Expansion> {
    use Op::*;
    Some(match op {
        Celu => celu,
        Elu | Erf | HardSigmoid | LeakyRelu | PRelu | Relu | Selu | Shrink | Sigmoid | Softplus | Softsign | Tanh
        | ThresholdedRelu => simple,
        GeGLU => gated_gelu,
        Gelu => gelu,
        HardSwish => hard_swish,
        Mish => mish,
        SwiGLU | Swish => swish,
        _ => return None,
    })
}

fn simple(node: Node) -> Rewrite {
    ensure_floats(node)?;
    let builder = Builder::new(node);
    let (x, setting) = (builder.input(0)?, |name, default| f64::from(node.float(name).unwrap_or(default)));
    let (above, below) = (x.map(Op::Relu), x.with(Op::Min, x.number(0.0)));
    let elu = |alpha: f64| above + (below.map(Op::Exp) - 1.0) * alpha;
    Ok(match node.op() {
        Op::Elu => elu(setting("alpha", 1.0)),
        Op::Erf => erf(x),
        Op::HardSigmoid => {
            let line = x * setting("alpha", 0.2) + setting("beta", 0.5);
            line.apply(Op::Clip, &[x.number(0.0), x.number(1.0)], |clip| clip)
        }
        Op::LeakyRelu => above + below * setting("alpha", 0.01),
        Op::PRelu => above + below * builder.input(1)?,
        Op::Relu => x.with(Op::Max, x.number(0.0)),
        Op::Selu => elu(setting("alpha", 1.673_263_2)) * setting("gamma", 1.050_701),
        Op::Shrink => {
            let (bias, bound) = (setting("bias", 0.0), setting("lambd", 0.5));
            let rest = x.compare(Op::Greater, x.number(bound)).select(x - bias, x.number(0.0));
            x.compare(Op::Less, x.number(-bound)).select(x + bias, rest)
        }
        Op::Sigmoid => x.number(1.0) / ((x * -1.0).map(Op::Exp) + 1.0),
        Op::Softplus => above + ((x.map(Op::Abs) * -1.0).map(Op::Exp) + 1.0).map(Op::Log),
        Op::Softsign => x / (x.map(Op::Abs) + 1.0),
        Op::Tanh => (x * 2.0).map(Op::Sigmoid) * 2.0 - 1.0,
        _ => x.compare(Op::Greater, x.number(setting("alpha", 1.0))).select(x, x.number(0.0)),
    }
    .into())
}

/// `tanh` of an odd polynomial, fitted to be within 2e-7 of it. Beyond 4, both are 1.
fn erf(x: Term) -> Term {
    const COEFFICIENTS: [f64; 7] = [
        1.128379705e+00,
        1.027654814e-01,
        -1.843836427e-04,
        -6.257196184e-04,
        8.971260479e-05,
        -5.985693593e-06,
        1.589603930e-07,
    ];
    let x = x.apply(Op::Clip, &[x.number(-4.0), x.number(4.0)], |clip| clip);
    let square = x * x;
    let (&highest, others) = COEFFICIENTS.split_last().expect("there are some");
    (others.iter().rfold(x.number(highest), |sum, &next| sum * square + next) * x).map(Op::Tanh)
}

fn hard_swish(node: Node) -> Rewrite {
    let gate = node.make(Op::HardSigmoid, [node.input(0)]).attribute("alpha", 1.0_f32 / 6.0).attribute("beta", 0.5_f32);
    Ok(node.make(Op::Mul, [node.input(0)]).input(1, gate).into())
}

fn mish(node: Node) -> Rewrite {
    let gate = node.make(Op::Tanh, [node.make(Op::Softplus, [node.input(0)])]);
    Ok(node.make(Op::Mul, [node.input(0)]).input(1, gate).into())
}

fn celu(node: Node) -> Rewrite {
    let (builder, alpha) = (Builder::new(node), f64::from(node.float("alpha").unwrap_or(1.0)));
    let x = builder.input(0)?;
    let below = ((x / alpha).map(Op::Exp) - 1.0) * alpha;
    Ok((x.map(Op::Relu) + below.with(Op::Min, x.number(0.0))).into())
}

/// Also SwiGLU, which multiplies by a second input.
fn swish(node: Node) -> Rewrite {
    let (builder, alpha) = (Builder::new(node), f64::from(node.float("alpha").unwrap_or(1.0)));
    let x = builder.input(0)?;
    let swish = x * (if alpha == 1.0 { x } else { x * alpha }).map(Op::Sigmoid);
    Ok(builder.optional_input(1)?.map_or(swish, |factor| swish * factor).into())
}

fn gelu(node: Node) -> Rewrite {
    Ok(gelu_of(Builder::new(node).input(0)?, node)?.into())
}

fn gated_gelu(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (gate, factor) = (builder.input(0)?, builder.input(1)?);
    let wide = if gate.dtype.is_half() { DType::F32 } else { gate.dtype };
    Ok((gelu_of(gate.cast(wide), node)? * factor.cast(wide)).cast(gate.dtype).into())
}

/// In the order in which PyTorch exports it, which is what converters recognise.
fn gelu_of<'s>(x: Term<'s>, node: Node) -> Known<Term<'s>> {
    match &**node.text_or("approximate", "none") {
        b"none" => Ok(x * ((x / SQRT_2).map(Op::Erf) + 1.0) * 0.5),
        b"tanh" => {
            let curve = (x.number(FRAC_2_PI.sqrt()) * (x + x.number(0.044715) * (x * (x * x)))).map(Op::Tanh);
            Ok(x.number(0.5) * (x * (x.number(1.0) + curve)))
        }
        _ => Err(Reason("its approximation is unknown")),
    }
}
