//! Normalizations.

use crate::ir::{Node, Op, Reason, ensure};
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
