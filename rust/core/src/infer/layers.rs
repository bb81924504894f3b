//! Convolutions, pools, reductions, normalisations and resampling.

use super::{Inferred, Shapes, Stuck, fresh_sizes, operand, require, same_as_input};
use crate::dim::{Dim, MAX_WHOLE_FLOAT};
use crate::ir::{Node, Op, normalize_axes};
use crate::ops::weights;

/// How a convolution or a pool moves along one spatial axis.
struct Window {
    /// The kernel's extent, dilation included.
    reach: Dim,
    stride: i64,
    before: i64,
    after: i64,
    is_dilated: bool,
}

fn windows(node: Node, kernel: &[Dim]) -> Inferred<Vec<Window>> {
    let rank = kernel.len();
    let list = |name, length, default| match node.ints(name) {
        Some(values) if !values.is_empty() => {
            require(values.len() == length, "an attribute does not fit its rank").map(|()| values.to_vec())
        }
        _ => Ok(vec![default; length]),
    };
    let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
    let pads =
        if node.text_or("auto_pad", "NOTSET") == "VALID" { vec![0; 2 * rank] } else { list("pads", 2 * rank, 0)? };
    require(strides.iter().chain(&dilations).all(|&step| step > 0), "a stride or a dilation is not positive")?;
    let window = |axis: usize| Window {
        reach: (&kernel[axis] - 1) * dilations[axis] + 1,
        stride: strides[axis],
        before: pads[axis],
        after: pads[axis + rank],
        is_dilated: dilations[axis] != 1,
    };
    Ok((0..rank).map(window).collect())
}

impl Window {
    /// How far the kernel can slide within the padded input.
    fn travel(&self, size: &Dim) -> Dim {
        size + self.before + self.after - &self.reach
    }

    fn positions(&self, size: &Dim) -> Dim {
        self.travel(size).floor_div(&self.stride.into()) + 1
    }
}

fn pads_to_same(node: Node) -> bool {
    node.text_or("auto_pad", "NOTSET").starts_with(b"SAME")
}

/// The input's shape and the weight's, each with a batch or filter axis, a channel axis and the spatial ones.
fn image_and_weight(node: Node<'_>) -> Inferred<(Vec<Dim>, &[Dim])> {
    let weight = weights::of(node)?.shape()?;
    let image = node.input(0).shape().map_or_else(|_| fresh_sizes(weight.len()).collect(), <[_]>::to_vec);
    require(image.len() == weight.len() && image.len() > 2, "its input and its weight differ in rank")?;
    Ok((image, weight))
}

pub fn convolution(node: Node) -> Inferred {
    let (mut shape, weight) = image_and_weight(node)?;
    shape[1] = weight[0].clone();
    for (size, window) in shape[2..].iter_mut().zip(windows(node, &weight[2..])?) {
        *size = if pads_to_same(node) { size.ceil_div(window.stride) } else { window.positions(size) };
        // onnxruntime refuses an image that is smaller than the kernel.
        if size.bounds().max > 0 {
            *size = size.clone().into_nonzero_size();
        }
    }
    Ok(shape)
}

pub fn transposed_convolution(node: Node) -> Inferred {
    let (mut shape, weight) = image_and_weight(node)?;
    shape[1] = &weight[1] * node.int("group").unwrap_or(1);
    let stated = node.ints("output_shape").and_then(|stated| stated.get(stated.len().checked_sub(shape.len() - 2)?..));
    for (axis, (size, window)) in shape[2..].iter_mut().zip(windows(node, &weight[2..])?).enumerate() {
        let extra = node.ints("output_padding").and_then(|extra| extra.get(axis).copied()).unwrap_or(0);
        *size = match stated {
            Some(stated) => stated[axis].into(),
            None if !pads_to_same(node) => {
                (&*size - 1) * window.stride + extra + &window.reach - window.before - window.after
            }
            None if extra == 0 && Dim::from(window.stride).is_at_most(&window.reach) => &*size * window.stride,
            None => Dim::fresh_size(),
        };
    }
    Ok(shape)
}

pub fn pool(node: Node) -> Inferred {
    let mut shape = node.input(0).shape()?.to_vec();
    let kernel: Vec<Dim> = node.ints("kernel_shape").unwrap_or_default().iter().map(|&size| size.into()).collect();
    require(shape.len() == kernel.len() + 2, "its kernel does not fit the rank of its input")?;
    for (size, window) in shape[2..].iter_mut().zip(windows(node, &kernel)?) {
        let rounds_up = node.flag("ceil_mode") && window.stride > 1;
        let positions = if pads_to_same(node) {
            (!window.is_dilated && !rounds_up).then(|| size.ceil_div(window.stride))
        } else if rounds_up {
            // Implementations differ on whether a window may start in the trailing pad, and on VALID.
            let last = window.travel(size).ceil_div(window.stride);
            let starts_inside = (&last * window.stride).less_than(&(&*size + window.before)) == Some(true);
            (starts_inside && node.text_or("auto_pad", "NOTSET") != "VALID").then(|| last + 1)
        } else {
            // onnxruntime rounds toward zero, which shows where the kernel is wider than the input.
            let travel = window.travel(size);
            let steps = |distance: &Dim| distance.maximum(&Dim::ZERO).floor_div(&window.stride.into());
            match travel.fixed() {
                _ if window.stride == 1 => Some(window.positions(size)),
                Some(..0) => None,
                _ => Some(steps(&travel) - steps(&-&travel) + 1),
            }
        };
        *size = positions.unwrap_or_else(Dim::fresh_size);
    }
    Ok(shape)
}

pub fn global_pool(node: Node) -> Inferred {
    Ok(node
        .input(0)
        .shape()?
        .iter()
        .enumerate()
        .map(|(axis, dim)| if axis < 2 { dim.clone() } else { Dim::ONE })
        .collect())
}

pub fn reduce(node: Node) -> Inferred {
    let shape = node.input(0).shape()?;
    let axes = match node.reduced_axes() {
        Err(_) if node.keeps_dims() => return Ok(fresh_sizes(shape.len()).collect()),
        axes => axes?,
    };
    let result = |(axis, dim): (usize, &Dim)| {
        if axes.contains(&axis) { node.keeps_dims().then_some(Dim::ONE) } else { Some(dim.clone()) }
    };
    Ok(shape.iter().enumerate().filter_map(result).collect())
}

pub fn top_k(node: Node) -> Inferred {
    let mut shape = node.input(0).shape()?.to_vec();
    let given = || node.optional_input(1)?.contents().ok()?.first().cloned();
    shape[node.axis_or(-1)?] = node.int("k").map(Dim::from).or_else(given).unwrap_or_else(Dim::fresh_size);
    Ok(shape)
}

/// Operators whose first output has the shape of their input, and whose others describe it.
pub fn with_statistics(node: Node) -> Inferred<Shapes> {
    let mut shapes = same_as_input(node)?;
    let statistic = match node.op() {
        _ if node.output_slots().len() == 1 => return Ok(shapes),
        Op::DynamicQuantizeLinear => [].into(),
        Op::BatchNormalization => node.input(3).shape()?.into(),
        _ => {
            let axis = node.axis_or(-1)?;
            shapes[0].iter().enumerate().map(|(index, dim)| if index < axis { dim.clone() } else { Dim::ONE }).collect()
        }
    };
    shapes[1..].fill(statistic);
    Ok(shapes)
}

pub fn resize(node: Node) -> Inferred {
    let mut shape = node.input(0).shape()?.to_vec();
    let axes =
        node.ints("axes").map_or_else(|| Ok((0..shape.len()).collect()), |axes| normalize_axes(axes, shape.len()))?;
    let known = resized(node, &shape, &axes).ok().filter(|sizes| sizes.len() == axes.len());
    for (index, &axis) in axes.iter().enumerate() {
        shape[axis] = known.as_ref().map_or_else(Dim::fresh_size, |sizes| sizes[index].clone());
    }
    Ok(shape)
}

fn resized(node: Node, shape: &[Dim], axes: &[usize]) -> Inferred {
    if let Some(sizes) = node.optional_input(3).filter(|sizes| !sizes.contents().is_ok_and(|sizes| sizes.is_empty())) {
        let is_literal = node.text_or("keep_aspect_ratio_policy", "stretch") == "stretch";
        return if is_literal { Ok(sizes.elements()?.to_vec()) } else { Err(Stuck::Unknown) };
    }
    if node.text_or("coordinate_transformation_mode", "") == "tf_crop_and_resize" {
        return Err(Stuck::Unknown);
    }
    Ok(axes.iter().zip(node.resize_scales()?).map(|(&axis, scale)| scaled(&shape[axis], scale)).collect())
}

fn scaled(size: &Dim, scale: f64) -> Dim {
    const FINEST: f64 = 64.0;
    match size.fixed() {
        // A product just below a whole number reaches it in float32, in which onnxruntime computes it.
        Some(size) if (size as f64 * scale) as i64 == (size as f32 * scale as f32) as i64 => {
            ((size as f64 * scale) as i64).into()
        }
        None if scale == 1.0 => size.clone(),
        // Otherwise float32 may round the size or the product.
        None if (scale * FINEST).fract() == 0.0
            && (size * (scale * FINEST) as i64).is_at_most(&MAX_WHOLE_FLOAT.into()) =>
        {
            (size * (scale * FINEST) as i64).floor_div(&(FINEST as i64).into())
        }
        None if scale >= 1.0 && size.is_nonzero() => Dim::fresh_size().into_nonzero_size(),
        _ => Dim::fresh_size(),
    }
}

pub fn grid_sample(node: Node) -> Inferred {
    match (node.input(0).shape()?, operand(node, 1)?.shape()?) {
        ([batch, channels, ..], [_, positions @ .., _]) => Ok([&[batch.clone(), channels.clone()], positions].concat()),
        _ => Err(Stuck::Unknown),
    }
}
