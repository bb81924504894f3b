//! Element-wise operators.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::Expansion;
use crate::ir::{DType, Known, Node, Op, Reason};
use crate::rewrite::Rewrite;
use crate::rewrite::{Builder, Term};

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::CastLike => cast_like,
        Op::Celu => celu,
        Op::GeGLU => gated_gelu,
        Op::Gelu => gelu,
        Op::GreaterOrEqual | Op::LessOrEqual => or_equal,
        Op::HardSwish => hard_swish,
        Op::Mish => mish,
        Op::SwiGLU | Op::Swish => swish,
        _ => return None,
    })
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
    let curve = match &**node.text_or("approximate", "none") {
        b"none" => (x / SQRT_2).map(Op::Erf),
        b"tanh" => ((x + x * (x * x) * 0.044715) * FRAC_2_PI.sqrt()).map(Op::Tanh),
        _ => return Err(Reason("its approximation is unknown")),
    };
    Ok(x * (curve + 1.0) * 0.5)
}

/// Not the negation of the opposite comparison, which would be true of NaN.
fn or_equal(node: Node) -> Rewrite {
    let strict = if node.op() == Op::LessOrEqual { Op::Less } else { Op::Greater };
    Ok(node.make(Op::Or, [strict, Op::Equal].map(|op| node.make(op, node.inputs()))).into())
}

fn cast_like(node: Node) -> Rewrite {
    Ok(node.make(Op::Cast, [node.input(0)]).attribute("to", node.input(1).dtype()?).into())
}
