//! Quantization in floats, for runtimes that have no integers.

use super::Expansion;
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, ensure};
use crate::rewrite::{Builder, Rewrite, Term};

const NOT_BYTES: Reason = Reason("it is written out only for integers of whole bytes");

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::DequantizeLinear => dequantize,
        Op::QuantizeLinear => quantize,
        _ => return None,
    })
}

/// The scale and the zero point as floats that broadcast.
fn parameters<'s>(builder: &'s Builder, node: Node) -> Known<(Term<'s>, Term<'s>)> {
    ensure(!node.flag("block_size"), "it works in blocks")?;
    ensure(node.input(1).dtype()? == DType::F32, "its scale is not float32")?;
    let dims = match node.input(1).is_single() {
        true => vec![],
        false => [vec![-1], vec![1; node.input(0).rank()? - 1 - node.axis_or(1)?]].concat(),
    };
    let scale = builder.value(node.input(1))?.reshape(&dims);
    let Some(zero) = node.optional_input(2) else { return Ok((scale, scale.number(0.0))) };
    let zero = match zero.constant() {
        Ok(stored) => {
            let numbers = stored.integers()?.into_iter().map(|number| number as f64);
            builder.term(Tensor::from_floats(DType::F32, stored.dims(), numbers), DType::F32)
        }
        Err(_) => builder.value(zero)?.cast(DType::F32),
    };
    Ok((scale, zero.reshape(&dims)))
}

/// The whole numbers that a QuantizeLinear gives, as floats.
fn levels<'s>(builder: &'s Builder, quantize: Node) -> Known<Term<'s>> {
    let (scale, zero) = parameters(builder, quantize)?;
    let range = quantize.output().dtype()?.integer_range().ok_or(NOT_BYTES)?;
    let unbounded = (builder.value(quantize.input(0))?.cast(DType::F32) / scale).map(Op::Round) + zero;
    Ok(unbounded.apply(Op::Clip, &[range.min, range.max].map(|bound| scale.number(bound as f64)), |clip| clip))
}

fn quantize(node: Node) -> Rewrite {
    Ok(levels(&Builder::new(node), node)?.cast(node.output().dtype()?).into())
}

/// It takes a QuantizeLinear before it along, so that no integers are left between them.
fn dequantize(node: Node) -> Rewrite {
    let (builder, source) = (Builder::new(node), node.input(0));
    source.dtype()?.integer_range().ok_or(NOT_BYTES)?;
    let levels = match source.produced_by(Op::QuantizeLinear) {
        Ok(quantize) => levels(&builder, quantize)?,
        Err(_) => builder.value(source)?.cast(DType::F32),
    };
    let (scale, zero) = parameters(&builder, node)?;
    Ok(((levels - zero) * scale).cast(node.output().dtype()?).into())
}
