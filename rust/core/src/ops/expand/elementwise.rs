//! Element-wise arithmetic and logic.

use super::{Expansion, ensure_floats};
use crate::ir::{DType, Node, Op, Reason, ensure};
use crate::rewrite::{Builder, Rewrite, Term};

/// A higher power takes too many products.
const MAX_EXPONENT: f64 = 16.0;

pub fn of(op: Op) -> Option<Expansion> {
    use Op::*;
    Some(match op {
        Abs | Ceil | Cosh | IsInf | IsNaN | Neg | Reciprocal | Sign | Sinh | Sqrt | Sub | Tan => formula,
        And | Not | Or | Xor => logic,
        CastLike => cast_like,
        Clip => clip,
        Greater | Less => swapped,
        GreaterOrEqual | LessOrEqual => or_equal,
        Max | Mean | Min | Sum => in_pairs,
        Mod => remainder,
        Pow => power,
        _ => return None,
    })
}

fn formula(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    let is_signed = matches!(x.dtype, DType::I32 | DType::I64) && matches!(node.op(), Op::Abs | Op::Neg | Op::Sub);
    // Max takes integers from opset 12 on.
    if !is_signed || (node.op() == Op::Abs && node.opset() < 12) {
        ensure_floats(node)?;
    }
    let (negated, equals) = (x * -1.0, |x: Term<'_>, number| x.compare(Op::Equal, x.number(number)).into());
    Ok(match node.op() {
        Op::Abs => x.with(Op::Max, negated),
        Op::Ceil => negated.map(Op::Floor) * -1.0,
        Op::Cosh => (x.map(Op::Exp) + negated.map(Op::Exp)) * 0.5,
        Op::IsInf => {
            return match ["detect_negative", "detect_positive"].map(|name| node.int(name) != Some(0)) {
                [true, true] => Ok(equals(x.map(Op::Abs), f64::INFINITY)),
                [true, false] => Ok(equals(x, f64::NEG_INFINITY)),
                [false, true] => Ok(equals(x, f64::INFINITY)),
                [false, false] => Ok(x.compare(Op::Less, x).into()),
            };
        }
        Op::IsNaN => x.compare(Op::Equal, x).map(Op::Not),
        Op::Neg => negated,
        Op::Reciprocal => x.number(1.0) / x,
        Op::Sign => {
            let rest = x.compare(Op::Less, x.number(0.0)).select(x.number(-1.0), x);
            x.compare(Op::Greater, x.number(0.0)).select(x.number(1.0), rest)
        }
        Op::Sinh => (x.map(Op::Exp) - negated.map(Op::Exp)) * 0.5,
        Op::Sqrt => x.with(Op::Pow, x.number(0.5)),
        Op::Sub => x + builder.input(1)? * -1.0,
        _ => x.map(Op::Sin) / x.map(Op::Cos),
    }
    .into())
}

/// As arithmetic on 0 and 1.
fn logic(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let a = builder.input(0)?.cast(DType::F32);
    let Some(b) = builder.optional_input(1)?.map(|b| b.cast(DType::F32)) else {
        return Ok(a.compare(Op::Less, a.number(0.5)).into());
    };
    let count = match node.op() {
        Op::And => a * b,
        Op::Or => a + b,
        _ => (a - b).map(Op::Abs),
    };
    Ok(count.compare(Op::Greater, a.number(0.5)).into())
}

fn clip(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    // A bound that is left out is the end of the type's range.
    let extreme = |sign: f64| x.dtype.float().map(|float| x.number(sign * float.largest()));
    let raised = builder.optional_input(1)?.or(extreme(-1.0)).map_or(x, |low| x.with(Op::Max, low));
    Ok(builder.optional_input(2)?.or(extreme(1.0)).map_or(raised, |high| raised.with(Op::Min, high)).into())
}

fn swapped(node: Node) -> Rewrite {
    Ok(node.make(if node.op() == Op::Less { Op::Greater } else { Op::Less }, [node.input(1), node.input(0)]).into())
}

fn in_pairs(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (first, count) = (builder.input(0)?, node.input_slots().len());
    let fold = |op| (1..count).try_fold(first, |all, slot| builder.input(slot).map(|next| all.with(op, next)));
    Ok(match node.op() {
        Op::Sum => fold(Op::Add)?,
        Op::Mean => fold(Op::Add)? / count as f64,
        op if count != 2 => fold(op)?,
        op => {
            ensure_floats(node)?;
            (first * -1.0).with(if op == Op::Max { Op::Min } else { Op::Max }, builder.input(1)? * -1.0) * -1.0
        }
    }
    .into())
}

fn remainder(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (x, divisor) = (builder.input(0)?, builder.input(1)?);
    // A quotient of floats is rounded, and the remainder would then be off by the whole divisor.
    ensure(matches!(x.dtype, DType::I32 | DType::I64), "it is written out only for int32 and int64")?;
    let rest = x - x / divisor * divisor;
    if node.flag("fmod") {
        return Ok(rest.into());
    }
    let is_opposed = (rest.map(Op::Sign) * divisor.map(Op::Sign)).compare(Op::Less, x.number(0.0));
    Ok((rest + is_opposed.cast(x.dtype) * divisor).into())
}

fn power(node: Node) -> Rewrite {
    ensure_floats(node)?;
    let (builder, unwritten) =
        (Builder::new(node), Reason("it is written out only for a small whole exponent, or a half"));
    let (x, exponent) = (builder.input(0)?, node.input(1).scalar().map_err(|_| unwritten)?.to_f64());
    ensure(node.output().shape()? == node.input(0).shape()?, "its exponent broadcasts its base")?;
    let raised = match exponent.abs() {
        0.5 => x.map(Op::Sqrt),
        count @ 1.0..=MAX_EXPONENT if count.fract() == 0.0 => (1..count as usize).fold(x, |product, _| product * x),
        _ => return Err(unwritten),
    };
    Ok(if exponent < 0.0 { x.number(1.0) / raised } else { raised }.into())
}

/// Not the negation of the opposite comparison, which would be true of NaN.
fn or_equal(node: Node) -> Rewrite {
    let strict = if node.op() == Op::LessOrEqual { Op::Less } else { Op::Greater };
    Ok(node.make(Op::Or, [strict, Op::Equal].map(|op| node.make(op, node.inputs()))).into())
}

fn cast_like(node: Node) -> Rewrite {
    Ok(node.make(Op::Cast, [node.input(0)]).attribute("to", node.input(1).dtype()?).into())
}
