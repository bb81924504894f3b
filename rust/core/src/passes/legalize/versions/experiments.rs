//! ONNX's early experiments, written out as onnxruntime computes them.

use super::Conversion;
use crate::ir::{AttributeValue, Known, Node, Op, Reason, Tensor, ensure};
use crate::rewrite::{Builder, Rewrite};

/// Runtimes accept the experiments only before this opset.
pub const END: i64 = 10;

/// For an operator of `source` that ONNX does not define there: the opset that ended it, and how it is written out.
pub fn find(name: &[u8], source: i64) -> Option<(i64, Conversion)> {
    let (end, conversion): (i64, Conversion) = match name {
        b"Affine" => (END, affine),
        b"Crop" => (END, crop),
        b"DynamicSlice" => (END, dynamic_slice),
        b"ImageScaler" | b"Scale" => (END, scale),
        b"MeanVarianceNormalization" => (Op::MeanVarianceNormalization.since(), mean_variance_norm),
        b"ParametricSoftplus" => (END, |node| scaled(node, Op::Softplus)),
        b"ScaledTanh" => (END, |node| scaled(node, Op::Tanh)),
        b"ConstantFill" | b"GivenTensorFill" | b"GRUUnit" => {
            (END, |_| Err(Reason("the operator was an experiment, which ended with opset 10")))
        }
        _ => return None,
    };
    (source < end).then_some((end, conversion))
}

/// These operators have no signature that would have checked this.
fn ensure_operands(node: Node, required: usize, most: usize) -> Known<()> {
    let has_inputs = (0..required).all(|slot| node.optional_input(slot).is_some()) && node.input_slots().len() <= most;
    let has_output = node.output_slots().len() == 1 && node.optional_output(0).is_some();
    ensure(has_inputs && has_output, "it has the wrong number of inputs or outputs")
}

fn ensure_image(node: Node) -> Known<()> {
    ensure(node.input(0).rank().ok().is_none_or(|rank| rank == 4), "its input does not have four axes")
}

fn affine(node: Node) -> Rewrite {
    ensure_operands(node, 1, 1)?;
    let (alpha, beta) = (node.float("alpha").unwrap_or(1.0), node.float("beta").unwrap_or(0.0));
    Ok((Builder::new(node).input(0)? * f64::from(alpha) + f64::from(beta)).into())
}

/// Also ImageScaler, which then adds a bias to each channel.
fn scale(node: Node) -> Rewrite {
    ensure_operands(node, 1, 1)?;
    let builder = Builder::new(node);
    let scaled = builder.input(0)? * f64::from(node.float("scale").unwrap_or(1.0));
    match node.attribute("bias") {
        Some(AttributeValue::Floats(bias)) if !bias.is_empty() => {
            ensure_image(node)?;
            let bias = Tensor::from_floats(scaled.dtype, &[bias.len() as i64, 1, 1], bias.iter().map(|&it| it.into()));
            Ok((scaled + builder.term(bias, scaled.dtype)).into())
        }
        _ => Ok(scaled.into()),
    }
}

/// `alpha * f(beta * x)`
fn scaled(node: Node, function: Op) -> Rewrite {
    ensure_operands(node, 1, 1)?;
    let (alpha, beta) = node.float("alpha").zip(node.float("beta")).ok_or(Reason("its alpha or beta is missing"))?;
    Ok(((Builder::new(node).input(0)? * f64::from(beta)).map(function) * f64::from(alpha)).into())
}

/// Its `scale` is a height and a width, which overrule the borders at the bottom and on the right.
fn crop(node: Node) -> Rewrite {
    ensure_operands(node, 1, 1)?;
    ensure_image(node)?;
    let (border, scale) = (node.ints("border").unwrap_or_default(), node.ints("scale").unwrap_or_default());
    ensure(border.iter().chain(scale).all(|&size| size >= 0), "a size is negative")?;
    let &[left, top, right, bottom] = border else { return Err(Reason("its border is not four sizes")) };
    let ends = match *scale {
        [] => [bottom, right].map(|border| if border == 0 { i64::MAX } else { -border }),
        [height, width] => [top.saturating_add(height), left.saturating_add(width)],
        _ => return Err(Reason("its scale is not two sizes")),
    };
    let [starts, ends, axes] = [[top, left], ends, [2, 3]].map(|bounds| Tensor::list(&bounds));
    Ok(node.make(Op::Slice, [node.input(0)]).input(1, starts).input(2, ends).input(3, axes).into())
}

fn dynamic_slice(node: Node) -> Rewrite {
    ensure_operands(node, 3, 4)?;
    Ok(node.make(Op::Slice, node.input_slots()).into())
}

/// Its statistics are those of the whole batch.
fn mean_variance_norm(node: Node) -> Rewrite {
    ensure_operands(node, 1, 1)?;
    ensure_image(node)?;
    let axes: &[i64] = if node.flag("across_channels") { &[0, 1, 2, 3] } else { &[0, 2, 3] };
    if node.int("normalize_variance") != Some(0) {
        return Ok(node.make(Op::MeanVarianceNormalization, [node.input(0)]).attribute("axes", axes.to_vec()).into());
    }
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    Ok((x - x.along(Op::ReduceMean, axes)).into())
}
