//! Operators that select elements.

use super::Expansion;
use crate::ir::{DType, Known, Node, Op, ensure};
use crate::rewrite::{Builder, Rewrite};

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::Trilu => triangle,
        _ => return None,
    })
}

fn triangle(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    ensure_numeric(x.dtype)?;
    let diagonals = x.size(-1).range() - x.size(-2).range().along(Op::Unsqueeze, &[1]);
    let border = builder.optional_input(1)?.unwrap_or(diagonals.number(0.0));
    let is_outside = diagonals.compare(if node.int("upper") == Some(0) { Op::Greater } else { Op::Less }, border);
    // onnxruntime has no Where for booleans.
    Ok(if x.dtype == DType::BOOL {
        x.with(Op::And, is_outside.map(Op::Not))
    } else {
        is_outside.select(x.number(0.0), x)
    }
    .into())
}

fn ensure_numeric(dtype: DType) -> Known<()> {
    ensure(dtype.is_float() || dtype.integer_range().is_some(), "it cannot be written out for its type")
}
