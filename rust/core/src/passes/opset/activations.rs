//! Element-wise operators, written out for the opsets that lack them.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::sketch::{Sketch, Term};
use crate::ir::{DType, Known, Node, Op, Reason};
use crate::rewrite::Rewrite;

pub fn hard_swish(node: Node) -> Rewrite {
    let gate = node.make(Op::HardSigmoid, [node.input(0)]).attribute("alpha", 1.0_f32 / 6.0).attribute("beta", 0.5_f32);
    Ok(node.make(Op::Mul, [node.input(0)]).input(1, gate).into())
}

pub fn mish(node: Node) -> Rewrite {
    let gate = node.make(Op::Tanh, [node.make(Op::Softplus, [node.input(0)])]);
    Ok(node.make(Op::Mul, [node.input(0)]).input(1, gate).into())
}

pub fn celu(node: Node) -> Rewrite {
    let (sketch, alpha) = (Sketch::new(node), f64::from(node.float("alpha").unwrap_or(1.0)));
    let x = sketch.input(0)?;
    let below = ((x / alpha).map(Op::Exp) - 1.0) * alpha;
    Ok((x.map(Op::Relu) + below.with(Op::Min, x.number(0.0))).into())
}

/// Also SwiGLU, which multiplies by a second input.
pub fn swish(node: Node) -> Rewrite {
    let (sketch, alpha) = (Sketch::new(node), f64::from(node.float("alpha").unwrap_or(1.0)));
    let x = sketch.input(0)?;
    let swish = x * (if alpha == 1.0 { x } else { x * alpha }).map(Op::Sigmoid);
    Ok(sketch.optional_input(1)?.map_or(swish, |factor| swish * factor).into())
}

pub fn gelu(node: Node) -> Rewrite {
    Ok(gelu_of(Sketch::new(node).input(0)?, node)?.into())
}

pub fn gated_gelu(node: Node) -> Rewrite {
    let sketch = Sketch::new(node);
    let (gate, factor) = (sketch.input(0)?, sketch.input(1)?);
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
pub fn or_equal(node: Node) -> Rewrite {
    let strict = if node.op() == Op::LessOrEqual { Op::Less } else { Op::Greater };
    Ok(node.make(Op::Or, [strict, Op::Equal].map(|op| node.make(op, node.inputs()))).into())
}
