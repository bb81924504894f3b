//! Computed sizes that an operator can work out for itself.

use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Reason, Tensor, ensure, matches, normalize_axes};
use crate::rewrite::{Expr, Patch, Rewrite};

/// A ratio is a multiple of one part in this many. Float32 holds it exactly, so a runtime that divides the sizes finds
/// the same scale, and one that multiplies by the scale finds the same size.
const FINEST: i64 = 64;

pub fn resize_scales(resize: Node) -> Rewrite {
    matches(resize.optional_input(3).is_some_and(|sizes| sizes.constant().is_err()))?;
    let mode = resize.text_or("coordinate_transformation_mode", "");
    ensure(mode != "tf_crop_and_resize", "its scales would apply to the crop")?;
    let (from, to) = (resize.input(0).shape()?, resize.output().shape()?);
    let axes =
        resize.ints("axes").map_or_else(|| Ok((0..from.len()).collect()), |axes| normalize_axes(axes, from.len()))?;
    let scales: Vec<f64> = axes.iter().map(|&axis| ratio(&from[axis], &to[axis])).collect::<Known<_>>()?;
    let scales = Tensor::from_floats(DType::F32, &[scales.len() as i64], scales);
    Ok(Patch::from(resize.draft().input(2, scales).input(3, Expr::Omitted)))
}

fn ratio(from: &Dim, to: &Dim) -> Known<f64> {
    let parts = (to * FINEST).floor_div(from).fixed();
    let parts = parts.filter(|&parts| (1..1 << f32::MANTISSA_DIGITS).contains(&parts) && from * parts == to * FINEST);
    Ok(parts.ok_or(Reason("a size is not a fixed multiple of the input's"))? as f64 / FINEST as f64)
}
