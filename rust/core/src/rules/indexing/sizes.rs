//! Computed sizes that an operator can work out for itself.

use crate::dim::{Dim, MAX_SIZE, MAX_WHOLE_FLOAT};
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches, normalize_axes};
use crate::rewrite::{Expr, Patch, Rewrite};

/// A ratio is a multiple of one part in this many. Float32 holds it exactly, so a runtime that divides the sizes finds
/// the same scale, and one that multiplies by the scale finds the same size.
const FINEST: i64 = 64;
/// How many nodes back a size is followed through floats.
const MAX_DEPTH: usize = 16;
const NO_RATIO: Reason = Reason("a size is not a fixed multiple of the input's");

pub fn resize_scales(resize: Node) -> Rewrite {
    let sizes = resize.optional_input(3).filter(|sizes| sizes.constant().is_err()).ok_or(Reason::NO_MATCH)?;
    let mode = resize.text_or("coordinate_transformation_mode", "");
    ensure(mode != "tf_crop_and_resize", "its scales would apply to the crop")?;
    ensure(resize.text_or("keep_aspect_ratio_policy", "stretch") == "stretch", "its sizes are only limits")?;
    let from = resize.input(0).shape()?;
    let axes =
        resize.ints("axes").map_or_else(|| Ok((0..from.len()).collect()), |axes| normalize_axes(axes, from.len()))?;
    matches(sizes.fixed_shape()? == [axes.len() as i64])?;
    let scale = |(index, &axis): (usize, &usize)| {
        let (size, is_from_floats) = size_at(sizes, index, MAX_DEPTH).map_err(|_| NO_RATIO)?;
        let scale = ratio(&from[axis], &size)?;
        let is_exact = || (&from[axis] * (scale * FINEST as f64) as i64).is_at_most(&MAX_WHOLE_FLOAT.into());
        ensure(is_from_floats || scale == 1.0 || is_exact(), "a scale would round a size beyond 2^24").map(|()| scale)
    };
    let scales: Vec<f64> = axes.iter().enumerate().map(scale).collect::<Known<_>>()?;
    let scales = Tensor::from_floats(DType::F32, &[scales.len() as i64], scales);
    Ok(Patch::from(resize.draft().input(2, scales).input(3, Expr::Omitted)))
}

/// One of `sizes`, and whether it is `floor(float(size) * 2.0)`. Inference does not follow floats, since they round
/// from 2^24 on; but in just that way does the product that a Resize makes of its scale.
fn size_at(sizes: Value, mut index: usize, depth: usize) -> Known<(Dim, bool)> {
    if let Some(size) = sizes.contents().ok().and_then(|sizes| sizes.get(index)).filter(|size| !size.is_opaque()) {
        return Ok((size.clone(), false));
    }
    matches(matches!(sizes.dtype()?, DType::F32 | DType::I32 | DType::I64) && sizes.rank()? <= 1)?;
    if let Ok(tensor) = sizes.constant() {
        let is_size = |number: &f64| number.fract() == 0.0 && (0.0..MAX_SIZE as f64).contains(number);
        return Ok(((tensor.floats()?.get(index).copied().filter(is_size).ok_or(NO_RATIO)? as i64).into(), false));
    }
    let (node, depth) = (sizes.producer()?, depth.checked_sub(1).ok_or(NO_RATIO)?);
    let operand = |slot| size_at(node.input(slot), if node.input(slot).is_single() { 0 } else { index }, depth);
    match node.op() {
        Op::Cast | Op::Floor | Op::Reshape | Op::Squeeze | Op::Unsqueeze => operand(0),
        Op::Mul if sizes.dtype()?.is_float() => match (operand(0)?, operand(1)?) {
            ((a, false), (b, false)) => Ok((a * b, true)),
            _ => Err(NO_RATIO),
        },
        Op::Concat => {
            for part in node.inputs() {
                match index.checked_sub(part.fixed_shape()?.iter().product::<i64>() as usize) {
                    Some(rest) => index = rest,
                    None => return size_at(part, index, depth),
                }
            }
            Err(NO_RATIO)
        }
        _ => Err(NO_RATIO),
    }
}

fn ratio(from: &Dim, to: &Dim) -> Known<f64> {
    let parts = (to * FINEST).floor_div(from).fixed();
    let parts = parts.filter(|&parts| (1..1 << f32::MANTISSA_DIGITS).contains(&parts) && from * parts == to * FINEST);
    Ok(parts.ok_or(NO_RATIO)? as f64 / FINEST as f64)
}
