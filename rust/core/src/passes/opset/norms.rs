//! Normalizations.

use super::sketch::{Sketch, Term};
use crate::ir::{DType, Known, Node, Op, Reason, ensure, fixed_dims};
use crate::rewrite::Rewrite;

/// LayerNormalization and RMSNormalization, in the form in which PyTorch exports them and converters recognise them.
pub fn write_out(node: Node) -> Rewrite {
    let sketch = Sketch::new(node);
    let (x, scale) = (sketch.input(0)?, sketch.input(1)?);
    let first = match node.int("axis").unwrap_or(-1) {
        -1 => -1,
        _ => node.axis_or(-1)? as i64 - node.input(0).rank()? as i64,
    };
    let (axes, stash): (Vec<i64>, _) = ((first..0).collect(), node.dtype_attribute("stash_type").unwrap_or(DType::F32));
    let wide = x.cast(if stash.fits_in(x.dtype) { x.dtype } else { stash });
    let mean = wide.along(Op::ReduceMean, &axes);
    let centred = if node.op() == Op::LayerNormalization { wide - mean } else { wide };
    let variance = centred.with(Op::Pow, centred.number(2.0)).along(Op::ReduceMean, &axes);
    let deviation = (variance + f64::from(node.float("epsilon").unwrap_or(1e-5))).map(Op::Sqrt);
    let scaled = (centred / deviation).cast(scale.dtype) * scale;
    let result = sketch.optional_input(2)?.map_or(scaled, |bias| scaled + bias);
    Ok(sketch.outputs(&[result, mean.cast(stash), deviation.map(Op::Reciprocal).cast(stash)]))
}

/// At opset 18, GroupNormalization has a scale and a bias for each group. From 21 it has them for each channel.
pub fn groups_to_channels(node: Node) -> Rewrite {
    let (sketch, groups) = (Sketch::new(node), groups(node)?);
    let members = (sketch.input(0)?.size(1) / groups as f64).along(Op::Unsqueeze, &[0]);
    let repeated = |slot| {
        let is_per_group = node.input(slot).fixed_shape().ok().is_none_or(|shape| shape == [groups]);
        ensure(is_per_group, "its scale and bias are not one for each group, as opset 18 has them")?;
        Ok::<_, Reason>(sketch.input(slot)?.along(Op::Unsqueeze, &[1]).with(Op::Expand, members).reshape(&[-1]))
    };
    Ok(node.draft().input(1, repeated(1)?).input(2, repeated(2)?).into())
}

/// The version of opset 18 is deprecated, and ONNX's checker refuses it, so this one is not lowered to that.
pub fn write_out_per_channel(node: Node) -> Rewrite {
    let (sketch, groups) = (Sketch::new(node), groups(node)?);
    let (x, channels) = (sketch.input(0)?, channels(node).or_else(|why| channels_of_scale(node).ok_or(why))?);
    let wide = x.cast(node.dtype_attribute("stash_type").filter(|&stash| x.dtype.fits_in(stash)).unwrap_or(x.dtype));
    let neutral = [1.0, 0.0].map(|number| sketch.filled(wide.dtype, &[groups], number));
    let normalized = by_groups(node, wide, channels, neutral)?.cast(x.dtype);
    let mut per_channel = vec![1; node.input(0).rank()? - 1];
    per_channel[0] = channels;
    Ok((normalized * sketch.input(1)?.reshape(&per_channel) + sketch.input(2)?.reshape(&per_channel)).into())
}

pub fn write_out_per_group(node: Node) -> Rewrite {
    let sketch = Sketch::new(node);
    Ok(by_groups(node, sketch.input(0)?, channels(node)?, [sketch.input(1)?, sketch.input(2)?])?.into())
}

/// An InstanceNormalization for which each group is one channel.
fn by_groups<'s>(node: Node, x: Term<'s>, channels: i64, scale_and_bias: [Term<'s>; 2]) -> Known<Term<'s>> {
    let (groups, epsilon) = (groups(node)?, node.float("epsilon").unwrap_or(1e-5));
    let spatial = node.input(0).shape()?.get(2..).ok_or(Reason("its input has no channels"))?;
    let normalize =
        |x: Term<'s>| x.apply(Op::InstanceNormalization, &scale_and_bias, |it| it.attribute("epsilon", epsilon));
    let sizes = fixed_dims(spatial).filter(|sizes| !sizes.contains(&0));
    let members = sizes.as_ref().and_then(|sizes| sizes.iter().copied().try_fold(channels / groups, i64::checked_mul));
    if let Some((sizes, members)) = sizes.zip(members) {
        return Ok(normalize(x.reshape(&[0, groups, members])).reshape(&[&[0, channels], &sizes[..]].concat()));
    }
    // With one more axis the dynamic dims stay in their places, where a Reshape can copy them even if they are 0.
    let split = |outer, inner| [vec![0, outer, inner], vec![0; spatial.len()]].concat();
    let grouped = x.along(Op::Unsqueeze, &[1]).reshape(&split(groups, channels / groups));
    Ok(normalize(grouped).reshape(&split(1, channels)).along(Op::Squeeze, &[1]))
}

fn groups(node: Node) -> Known<i64> {
    node.int("num_groups").filter(|groups| (1..1 << 20).contains(groups)).ok_or(Reason("num_groups is out of range"))
}

fn channels(node: Node) -> Known<i64> {
    node.input(0).shape()?.get(1).and_then(|dim| dim.fixed()).ok_or(Reason("the number of channels is not fixed"))
}

fn channels_of_scale(node: Node) -> Option<i64> {
    node.input(1).fixed_shape().ok()?.first().copied()
}

pub fn batch_is_spatial(node: Node) -> Rewrite {
    ensure(node.int("spatial") != Some(0), "opset 9 has no statistics for each position (spatial=0)")?;
    Ok(node.draft().without_attribute("spatial").into())
}

/// Before opset 14 its outputs say whether a BatchNormalization trains, and they are other outputs.
pub fn batch_is_inference(node: Node) -> Rewrite {
    let is_inference = node.output_slots().len() == 1 && !node.flag("training_mode");
    ensure(is_inference, "it is in training mode, whose outputs changed in opset 14")?;
    Ok(node.draft().into())
}

/// From opset 13 to 28, ONNX's strict inference fails on a MeanVarianceNormalization that leaves its axes unsaid.
pub fn state_axes(node: Node) -> Rewrite {
    Ok(node.draft().attribute("axes", node.ints("axes").unwrap_or(&[0, 2, 3]).to_vec()).into())
}
