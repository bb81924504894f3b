//! Normalizations.

use super::Expansion;
use crate::ir::{DType, Known, Node, Op, Reason, ensure, fixed_dims};
use crate::rewrite::Rewrite;
use crate::rewrite::{Builder, Term};

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::GroupNormalization => group_norm,
        Op::BatchNormalization => batch_norm,
        Op::InstanceNormalization | Op::MeanVarianceNormalization => standardize,
        Op::LpNormalization => unit_length,
        Op::LayerNormalization | Op::RMSNormalization => layer_norm,
        _ => return None,
    })
}

/// LayerNormalization and RMSNormalization, in the form in which PyTorch exports them and converters recognise them.
fn layer_norm(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (x, scale) = (builder.input(0)?, builder.input(1)?);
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
    let result = builder.optional_input(2)?.map_or(scaled, |bias| scaled + bias);
    Ok(builder.outputs(&[result, mean.cast(stash), deviation.map(Op::Reciprocal).cast(stash)]))
}

/// The version of opset 18 is deprecated, and ONNX's checker refuses it, so this one is not lowered to that.
pub fn group_norm_per_channel(node: Node) -> Rewrite {
    let (builder, groups) = (Builder::new(node), groups(node)?);
    let (x, channels) = (builder.input(0)?, channels(node).or_else(|why| channels_of_scale(node).ok_or(why))?);
    let wide = x.cast(node.dtype_attribute("stash_type").filter(|&stash| x.dtype.fits_in(stash)).unwrap_or(x.dtype));
    let neutral = [1.0, 0.0].map(|number| builder.filled(wide.dtype, &[groups], number));
    let normalized = by_groups(node, wide, channels, neutral)?.cast(x.dtype);
    let mut per_channel = vec![1; node.input(0).rank()? - 1];
    per_channel[0] = channels;
    Ok((normalized * builder.input(1)?.reshape(&per_channel) + builder.input(2)?.reshape(&per_channel)).into())
}

/// At opset 18 it has a scale and a bias for each group.
fn group_norm(node: Node) -> Rewrite {
    if node.opset() >= 21 {
        return group_norm_per_channel(node);
    }
    let builder = Builder::new(node);
    Ok(by_groups(node, builder.input(0)?, channels(node)?, [builder.input(1)?, builder.input(2)?])?.into())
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

pub fn groups(node: Node) -> Known<i64> {
    node.int("num_groups").filter(|groups| (1..1 << 20).contains(groups)).ok_or(Reason("num_groups is out of range"))
}

fn channels(node: Node) -> Known<i64> {
    node.input(0).shape()?.get(1).and_then(|dim| dim.fixed()).ok_or(Reason("the number of channels is not fixed"))
}

fn channels_of_scale(node: Node) -> Option<i64> {
    node.input(1).fixed_shape().ok()?.first().copied()
}

/// The input at `slot`, which has a number for each channel, with the axes that make it broadcast.
fn per_channel<'s>(builder: &'s Builder, node: Node, slot: usize) -> Known<Term<'s>> {
    Ok(builder.input(slot)?.reshape(&[vec![-1], vec![1; node.input(0).rank()?.saturating_sub(2)]].concat()))
}

fn batch_norm(node: Node) -> Rewrite {
    ensure(node.output_slots().len() == 1 && !node.flag("training_mode"), "it is in training mode")?;
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    let [gain, bias, mean, variance] =
        [1, 2, 3, 4].map(|slot| per_channel(&builder, node, slot).map(|it| it.cast(x.dtype)));
    let scale = gain? / (variance? + f64::from(node.float("epsilon").unwrap_or(1e-5))).map(Op::Sqrt);
    Ok(((x - mean?) * scale + bias?).into())
}

fn standardize(node: Node) -> Rewrite {
    let (builder, is_instance) = (Builder::new(node), node.op() == Op::InstanceNormalization);
    let axes = if is_instance {
        (2..node.input(0).rank()? as i64).collect()
    } else {
        node.ints("axes").unwrap_or(&[0, 2, 3]).to_vec()
    };
    ensure(!axes.is_empty(), "it has no axis to normalise")?;
    let given = builder.input(0)?;
    let x = given.cast(if given.dtype.is_half() { DType::F32 } else { given.dtype });
    let centred = x - x.along(Op::ReduceMean, &axes);
    let variance = (centred * centred).along(Op::ReduceMean, &axes);
    if !is_instance {
        return Ok((centred / (variance.map(Op::Sqrt) + 1e-9)).cast(given.dtype).into());
    }
    let normalized = centred / (variance + f64::from(node.float("epsilon").unwrap_or(1e-5))).map(Op::Sqrt);
    Ok((normalized.cast(given.dtype) * per_channel(&builder, node, 1)? + per_channel(&builder, node, 2)?).into())
}

fn unit_length(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    let length =
        x.along(if node.int("p") == Some(1) { Op::ReduceL1 } else { Op::ReduceL2 }, &[node.int("axis").unwrap_or(-1)]);
    // A row whose length is 0 gives zeros.
    let least = x.number(x.dtype.float().map_or(0.0, |float| float.smallest_normal()));
    Ok((x / length.with(Op::Max, least) * length.map(Op::Sign)).into())
}
