//! Evaluation without a runtime, which takes longer to import than most models take to simplify.
//!
//! Only what has one right answer is done here: moving elements, integer arithmetic, and the floating-point
//! operations that IEEE 754 rounds correctly.

use super::{lazy, size};
use crate::infer::movement;
use crate::ir::{Class, DType, Known, Node, Number, Op, Reason, Shape, Tensor, ensure};
use crate::weights::{Data, Splicer};

const UNSUPPORTED: Reason = Reason("it needs a runtime");
/// Arithmetic holds 16 bytes for each element. Beyond this many, a runtime is worth its start.
const MAX_NUMBERS: i64 = 1 << 20;

/// `operands` are the node's inputs that are not omitted. The outputs have fixed shapes.
pub fn evaluate(node: Node, operands: &[Tensor]) -> Known<Vec<Tensor>> {
    let (dtype, dims, scratch) = (node.output().dtype()?, node.output().fixed_shape()?, &node.graph.scratch);
    if node.op().class() == Class::View {
        return Ok(vec![operands[0].reshaped(&dims)]);
    }
    if node.op() == Op::Transpose {
        return Ok(vec![operands[0].transposed(&node.permutation()?, scratch)?]);
    }
    if let Ok(results) = lazy::evaluate(node, operands) {
        return Ok(results);
    }
    if let Some(sources) = movement::sources(node) {
        ensure(sources.iter().all(|&slot| operands[slot].dtype() == dtype), "its inputs differ in type")?;
        return moved(node, operands, &sources, dtype.width().ok_or(UNSUPPORTED)?);
    }
    let count: i64 = dims.iter().product();
    ensure(
        count <= MAX_NUMBERS && operands.iter().all(|operand| operand.count() <= MAX_NUMBERS as u64),
        "it is too large",
    )?;
    ensure(dtype.is_float() || dtype.integer_range().is_some(), UNSUPPORTED.0)?;
    let result = Tensor::from_numbers(dtype, &dims, computed(node, operands, &dims)?);
    Ok(vec![Tensor::new(dtype, &dims, scratch.materialize(result.stored())?)])
}

fn moved(node: Node, operands: &[Tensor], sources: &[usize], width: usize) -> Known<Vec<Tensor>> {
    let data: Vec<&Data> = sources.iter().map(|&slot| operands[slot].data()).collect::<Known<_>>()?;
    let mut splicer = Splicer::new(&data, &node.graph.scratch)?;
    let (mut earlier, mut results) = (Vec::<Shape>::new(), Vec::new());
    for output in node.outputs() {
        let (dims, size) = (output.fixed_shape()?, size::of_value(output).ok_or(UNSUPPORTED)?);
        let runs = movement::runs(node, &earlier, &dims, &|slot| operands[slot].integers())?;
        let bytes = runs.map(|run| (run.source, run.elements.start * width..run.elements.end * width));
        let data = splicer.splice(size, bytes)?;
        ensure(data.size() == size, "its result does not fit its shape")?;
        results.push(Tensor::new(output.dtype()?, &dims, data));
        earlier.push(output.shape()?.into());
    }
    Ok(results)
}

fn computed(node: Node, operands: &[Tensor], dims: &[i64]) -> Known<Vec<Number>> {
    let count = dims.iter().product::<i64>() as usize;
    let spread = |tensor: &Tensor| Known::Ok(movement::broadcast(&tensor.numbers()?, tensor.dims(), dims));
    match (node.op(), operands) {
        (Op::ConstantOfShape, _) => Ok(vec![node.fill_value().fill().ok_or(UNSUPPORTED)?; count]),
        (Op::Range, [start, _, delta]) => match (&start.integers()?[..], &delta.integers()?[..]) {
            (&[start], &[delta]) => {
                Ok((0..count as i64).map(|index| Number::Int(start.wrapping_add(index.wrapping_mul(delta)))).collect())
            }
            _ => Err(UNSUPPORTED),
        },
        (op, [x, ..]) if op.class() == Class::Unary => {
            let to = node.output().dtype()?;
            x.numbers()?.into_iter().map(|x| unary(op, x, to).ok_or(UNSUPPORTED)).collect()
        }
        (op, [a, b]) if op.class() == Class::Broadcast && a.dtype() == b.dtype() => {
            let truncates = node.flag("fmod");
            spread(a)?.into_iter().zip(spread(b)?).map(|(a, b)| binary(op, a, b, truncates)).collect()
        }
        _ => Err(UNSUPPORTED),
    }
}

/// Float results are computed in `f64` and rounded once more when stored, which is harmless for these operations.
fn unary(op: Op, x: Number, to: DType) -> Option<Number> {
    use Number::{Float, Int};
    Some(match (op, x) {
        // What a float out of range turns into is undefined.
        (Op::Cast, Float(value)) if !to.is_float() && to != DType::BOOL => {
            let range = to.integer_range()?;
            (value > range.min as f64 - 1.0 && value < range.max as f64).then_some(x)?
        }
        // Runtimes differ on whether a double passes through float32 on its way down.
        (Op::Cast, Float(value)) if to.is_half() && f64::from(value as f32) != value => return None,
        (Op::Cast, _) => x,
        (Op::Not, Int(value)) => Int((value == 0).into()),
        (Op::Neg, Int(value)) => Int(value.wrapping_neg()),
        (Op::Neg, Float(value)) => Float(-value),
        (Op::Sqrt, Float(value)) => Float(value.sqrt()),
        _ => return None,
    })
}

fn binary(op: Op, a: Number, b: Number, truncates: bool) -> Known<Number> {
    use Number::{Float, Int};
    let undefined = Reason("it divides by zero, or overflows");
    Ok(match (op, a, b) {
        (Op::Equal, ..) => Int((a == b).into()),
        (Op::Less, ..) => Int((a < b).into()),
        (Op::Greater, ..) => Int((a > b).into()),
        (Op::LessOrEqual, ..) => Int((a <= b).into()),
        (Op::GreaterOrEqual, ..) => Int((a >= b).into()),
        (Op::And, Int(a), Int(b)) => Int(a & b),
        (Op::Or, Int(a), Int(b)) => Int(a | b),
        (Op::Add, Int(a), Int(b)) => Int(a.wrapping_add(b)),
        (Op::Sub, Int(a), Int(b)) => Int(a.wrapping_sub(b)),
        (Op::Mul, Int(a), Int(b)) => Int(a.wrapping_mul(b)),
        (Op::Div, Int(a), Int(b)) => Int(a.checked_div(b).ok_or(undefined)?),
        (Op::Mod, Int(a), Int(b)) => {
            let rest = a.checked_rem(b).ok_or(undefined)?;
            Int(if !truncates && rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
        }
        (Op::Add, Float(a), Float(b)) => Float(a + b),
        (Op::Sub, Float(a), Float(b)) => Float(a - b),
        (Op::Mul, Float(a), Float(b)) => Float(a * b),
        (Op::Div, Float(a), Float(b)) => Float(a / b),
        _ => return Err(UNSUPPORTED),
    })
}
