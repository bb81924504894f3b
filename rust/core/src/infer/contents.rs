//! The elements of small integer and boolean tensors, as symbolic integers.

use std::sync::Arc;

use super::{movement, views};
use crate::dim::Dim;
use crate::ir::{Class, DType, Fact, Known, MAX_CONTENTS, Node, Op, Reason, Shape, ensure, fixed_dims};

const NOT_FOLLOWED: Reason = Reason("its contents are not followed");

/// The contents of an output whose type and shape are in `fact`, and which follows outputs of the shapes `earlier`.
pub fn of_output(node: Node, earlier: &[Shape], fact: &Fact) -> Known<Arc<[Dim]>> {
    let range = fact.dtype.and_then(DType::integer_range).ok_or(NOT_FOLLOWED)?;
    let dims = fact.shape.as_deref().and_then(fixed_dims).ok_or(NOT_FOLLOWED)?;
    let count =
        DType::U8.size_of(&dims).filter(|&count| count <= MAX_CONTENTS && !node.is_kept()).ok_or(NOT_FOLLOWED)?;
    let contents = match movement::sources(node) {
        Some(sources) => moved(node, earlier, &dims, &sources)?,
        // Out of range, the runtime's arithmetic wraps.
        None => computed(node, &dims)?
            .into_iter()
            .map(|dim| if range.contains(dim.bounds()) { dim } else { Dim::opaque() })
            .collect(),
    };
    ensure(contents.len() as u64 == count && (count == 0 || !contents.iter().all(Dim::is_opaque)), NOT_FOLLOWED.0)?;
    Ok(contents.into())
}

fn moved(node: Node, earlier: &[Shape], dims: &[i64], sources: &[usize]) -> Known<Vec<Dim>> {
    let elements: Vec<Arc<[Dim]>> = sources.iter().map(|&slot| node.input(slot).elements()).collect::<Known<_>>()?;
    let integers = |slot| fixed_dims(node.input(slot).contents()?).ok_or(NOT_FOLLOWED);
    let runs = movement::runs(node, earlier, dims, &integers)?;
    Ok(runs.flat_map(|run| &elements[run.source][run.elements]).cloned().collect())
}

fn computed(node: Node, dims: &[i64]) -> Known<Vec<Dim>> {
    let count = dims.iter().product::<i64>() as usize;
    let first = |slot: usize| node.input(slot).contents()?.first().ok_or(NOT_FOLLOWED);
    let spread = |slot: usize| {
        Known::Ok(movement::broadcast(node.input(slot).contents()?, &node.input(slot).fixed_shape()?, dims))
    };
    Ok(match node.op() {
        Op::Shape => node.input(0).shape()?[views::shape_axes(node)?].to_vec(),
        Op::Size => vec![Dim::product(node.input(0).shape()?)],
        Op::ConstantOfShape => vec![Dim::from(*node.fill_value().integers()?.first().ok_or(NOT_FOLLOWED)?); count],
        Op::Range => (0..count as i64).map(|index| Ok(first(0)? + first(2)? * index)).collect::<Known<_>>()?,
        op if op.class() == Class::Unary => {
            node.input(0).contents()?.iter().map(|x| unary(node, x)).collect::<Known<_>>()?
        }
        op if op.class() == Class::Broadcast => (1..node.input_slots().len()).try_fold(spread(0)?, |left, slot| {
            left.iter().zip(spread(slot)?).map(|(a, b)| binary(node, op, a, &b)).collect::<Known<_>>()
        })?,
        op @ (Op::ReduceMax | Op::ReduceMin | Op::ReduceProd | Op::ReduceSum) if count == 1 => {
            vec![node.input(0).contents()?.iter().skip(1).try_fold(first(0)?.clone(), |a, b| binary(node, op, &a, b))?]
        }
        _ => return Err(NOT_FOLLOWED),
    })
}

fn truth(answer: Option<bool>) -> Dim {
    answer.map_or_else(Dim::opaque, |answer| i64::from(answer).into())
}

fn unary(node: Node, x: &Dim) -> Known<Dim> {
    Ok(match node.op() {
        Op::Cast | Op::CastLike if super::dtypes::of_output(node, 0) == Some(DType::BOOL) => {
            truth(x.equals(&Dim::ZERO).map(|is| !is))
        }
        Op::Cast | Op::CastLike => x.clone(),
        Op::Not => truth(x.equals(&Dim::ZERO)),
        Op::Neg => -x,
        Op::Abs => x.maximum(&-x),
        Op::Relu => x.maximum(&Dim::ZERO),
        _ => return Err(NOT_FOLLOWED),
    })
}

fn binary(node: Node, op: Op, a: &Dim, b: &Dim) -> Known<Dim> {
    let not = |answer: Option<bool>| answer.map(|answer| !answer);
    Ok(match op {
        Op::Add | Op::ReduceSum => a + b,
        Op::Sub => a - b,
        Op::Mul | Op::ReduceProd => a * b,
        Op::Div => a.truncating_div(b),
        Op::Mod if node.flag("fmod") => a - a.truncating_div(b) * b,
        Op::Mod => a - a.floor_div(b) * b,
        Op::Min | Op::ReduceMin => a.minimum(b),
        Op::Max | Op::ReduceMax => a.maximum(b),
        Op::Equal => truth(a.equals(b)),
        Op::Less => truth(a.less_than(b)),
        Op::Greater => truth(b.less_than(a)),
        Op::LessOrEqual => truth(not(b.less_than(a))),
        Op::GreaterOrEqual => truth(not(a.less_than(b))),
        Op::And if *a == 0 || *b == 0 => Dim::ZERO,
        Op::Or if *a == 1 || *b == 1 => Dim::ONE,
        Op::And | Op::Or => truth(a.fixed().and(b.fixed()).map(|both| both != 0)),
        Op::Xor => truth(not(a.equals(b))),
        _ => return Err(NOT_FOLLOWED),
    })
}
