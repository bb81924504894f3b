//! Normalizations.

use crate::ir::{DType, Node, Op, Reason, ensure};
use crate::ops::expand::groups;
use crate::rewrite::{Builder, Rewrite};

/// At opset 18, GroupNormalization has a scale and a bias for each group. From 21 it has them for each channel.
pub fn groups_to_channels(node: Node) -> Rewrite {
    let (builder, groups) = (Builder::new(node), groups(node)?);
    let members = (builder.input(0)?.size(1) / groups as f64).along(Op::Unsqueeze, &[0]);
    let repeated = |slot| {
        let is_per_group = node.input(slot).fixed_shape().ok().is_none_or(|shape| shape == [groups]);
        ensure(is_per_group, "its scale and bias are not one for each group, as opset 18 has them")?;
        Ok::<_, Reason>(builder.input(slot)?.along(Op::Unsqueeze, &[1]).with(Op::Expand, members).reshape(&[-1]))
    };
    Ok(node.draft().input(1, repeated(1)?).input(2, repeated(2)?).into())
}

/// With `spatial=0`, the parameters have all axes of the input but the batch. Where they are lists all the same, as
/// MXNet wrote them, there is one for each channel.
pub fn batch_by_channel(node: Node) -> Rewrite {
    if node.int("spatial") != Some(0) {
        return Ok(node.draft().without_attribute("spatial").into());
    }
    ensure(node.output_slots().len() == 1, "opset 9 cannot train statistics for each position (spatial=0)")?;
    if let Ok([count]) = node.input(1).shape() {
        let channels = node.input(0).shape().ok().and_then(|shape| shape.get(1));
        ensure(channels.is_none_or(|it| it.equals(count) != Some(false)), "its parameters do not fit its input")?;
        return Ok(node.draft().without_attribute("spatial").into());
    }
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    let wide = if x.dtype.is_half() { DType::F32 } else { x.dtype };
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|slot| builder.term(node.input(slot), x.dtype).cast(wide));
    let factor = scale / (variance + f64::from(node.float("epsilon").unwrap_or(1e-5))).map(Op::Sqrt);
    Ok((x.cast(wide) * factor + (bias - mean * factor)).cast(x.dtype).into())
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
