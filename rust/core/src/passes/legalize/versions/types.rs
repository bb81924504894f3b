//! Casts, quantization, and operators that came to take more types.

use crate::ir::{AttributeValue, DType, Known, Node, Op, Tensor, ensure};
use crate::ops::conformance::known_type;
use crate::rewrite::{Builder, Term};
use crate::rewrite::{Expr, Rewrite};

/// What was a float attribute, in the type of the node's first input.
pub fn scalar_for(node: Node, value: f32) -> Known<Expr> {
    let scalar = |dtype| Tensor::from_floats(dtype, &[], [value.into()]);
    let Some(dtype) = known_type(node.input(0)).dtype.or(known_type(node.output()).dtype) else {
        ensure(node.opset() >= 15, "its type is unknown, and only from opset 15 on can its operands do without it")?;
        return Ok(node.make(Op::CastLike, [scalar(DType::F32)]).input(1, node.input(0)).into());
    };
    ensure(dtype.is_float() || dtype.integer_range().is_some(), "its input is not of numbers")?;
    Ok(scalar(dtype).into())
}

pub fn bounds_to_inputs(node: Node) -> Rewrite {
    let mut draft = node.draft();
    for (slot, name, default) in [(1, "min", f32::MIN), (2, "max", f32::MAX)] {
        // The defaults were those of float32 for every type.
        let bound = node.float(name).or((node.input(0).dtype() == Ok(DType::F64)).then_some(default));
        draft = draft.without_attribute(name).input(slot, bound.map(|bound| scalar_for(node, bound)).transpose()?);
    }
    Ok(draft.into())
}

/// Max, Min and Clip take integers only from opset 12 on.
pub fn select_integers(node: Node) -> Rewrite {
    if node.input(0).dtype().map_or(true, |dtype| dtype.integer_range().is_none()) {
        return Ok(node.draft().into());
    }
    let builder = Builder::new(node);
    let mut result = builder.input(0)?;
    for slot in 1..node.input_slots().len() {
        let takes_larger = node.op() == Op::Max || (node.op() == Op::Clip && slot == 1);
        if let Some(other) = builder.optional_input(slot)? {
            result = other.compare(if takes_larger { Op::Greater } else { Op::Less }, result).select(other, result);
        }
    }
    Ok(result.into())
}

pub fn exponent_like_base(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    Ok(match (builder.input(0), builder.input(1)) {
        (Ok(base), Ok(exponent)) if base.dtype.is_float() => node.draft().input(1, exponent.cast(base.dtype)),
        _ => node.draft(),
    }
    .into())
}

pub fn widen_indices(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let widened = builder.input(1).map(|indices: Term| node.draft().input(1, indices.cast(DType::I64)));
    Ok(widened.unwrap_or_else(|_| node.draft()).into())
}

pub fn floored_is_of_integers(node: Node) -> Rewrite {
    ensure(node.flag("fmod") || !node.input(0).dtype()?.is_float(), "before opset 28, floats need fmod=1")?;
    Ok(node.draft().into())
}

pub fn constant_as_tensor(node: Node) -> Rewrite {
    let ([attribute], Ok(tensor)) = (node.attributes(), node.constant_value()) else { return Ok(node.draft().into()) };
    let draft = node.draft().without_attribute(&attribute.name.to_string());
    Ok(draft.attribute("value", AttributeValue::Tensor(tensor)).into())
}

/// It matters only to the floats of one byte, which came with it.
pub fn drop_saturation(node: Node) -> Rewrite {
    Ok(node.draft().without_attribute("saturate").into())
}

/// Opset 24 saturates infinity, of which earlier ones make NaN in these types. Its `round_mode` is for a new type.
pub fn infinity_is_unchanged(node: Node) -> Rewrite {
    let is_affected = matches!(node.output().dtype(), Ok(DType::F8_E4M3FNUZ | DType::F8_E5M2FNUZ));
    ensure(!is_affected || node.int("saturate") == Some(0), "opset 24 changed what it makes of infinity")?;
    Ok(node.draft().without_attribute("round_mode").into())
}

pub fn is_per_tensor(node: Node) -> Rewrite {
    ensure(node.input(1).is_single(), "before opset 13 it has one scale for the whole tensor")?;
    Ok(node.draft().without_attribute("axis").into())
}

/// Before opset 21 only a zero point can state the type of the result.
pub fn type_by_zero_point(node: Node) -> Rewrite {
    let draft = node.draft().without_attribute("output_dtype");
    let stated = node.dtype_attribute("output_dtype").filter(|&dtype| dtype != DType::U8);
    let Some(dtype) = stated.filter(|_| node.optional_input(2).is_none()) else { return Ok(draft.into()) };
    ensure(dtype == DType::I8, "before opset 21 a zero point must state its type")?;
    let zero = AttributeValue::Tensor(Tensor::from_integers(dtype, &[1], &[0]));
    let zeros = node.make(Op::ConstantOfShape, [node.make(Op::Shape, [node.input(1)])]).attribute("value", zero);
    Ok(draft.input(2, zeros).into())
}

/// Before opset 23 both quantizing and dequantizing compute in the type of the scale.
pub fn computes_like_scale(node: Node) -> Rewrite {
    let name = if node.op() == Op::QuantizeLinear { "precision" } else { "output_dtype" };
    let is_alike = node.dtype_attribute(name).is_none_or(|dtype| node.input(1).dtype() == Ok(dtype));
    ensure(is_alike, "before opset 23 it computes in the type of its scale")?;
    Ok(node.draft().without_attribute(name).into())
}
