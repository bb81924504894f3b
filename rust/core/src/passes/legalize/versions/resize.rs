//! Operators that sample an image.

use crate::ir::{AttributeValue, DType, Node, Op, Reason, Tensor, ensure, normalize_axes};
use crate::rewrite::Builder;
use crate::rewrite::{Draft, Expr, Rewrite};

const COORDINATES: &str = "coordinate_transformation_mode";

fn nothing() -> Tensor {
    Tensor::from_floats(DType::F32, &[0], [])
}

pub fn scales_to_input(node: Node) -> Rewrite {
    let Some(AttributeValue::Floats(scales)) = node.attribute("scales") else {
        return Err(Reason("scales is missing"));
    };
    let scales = Tensor::from_floats(DType::F32, &[scales.len() as i64], scales.iter().map(|&scale| scale.into()));
    Ok(node.draft().without_attribute("scales").input(1, scales).into())
}

/// An Upsample only grows.
pub fn upsample_to_resize(node: Node) -> Rewrite {
    let resize = node.draft().op(Op::Resize);
    Ok(if node.opset() == 10 { resize } else { as_in_opset_10(node, resize, node.input(1), "floor") }.into())
}

/// At opset 10 the nearest element is the one below on an axis that grows, and the one above on one that shrinks.
pub fn spell_out_sampling(node: Node) -> Rewrite {
    let scales = node.input(1).stated_constant().and_then(|scales| scales.floats());
    let all = |holds: fn(&f64) -> bool| scales.as_ref().is_ok_and(|scales| scales.iter().all(holds));
    if node.text_or("mode", "nearest") != "nearest" || all(|&scale| scale >= 1.0) {
        return Ok(as_in_opset_10(node, node.draft(), node.input(1), "floor").into());
    }
    if all(|&scale| scale <= 1.0) {
        return Ok(as_in_opset_10(node, node.draft(), node.input(1), "ceil").into());
    }
    let builder = Builder::new(node);
    let scales = builder.term(node.input(1), DType::F32);
    let [down, up] = [Op::Min, Op::Max].map(|op| scales.with(op, scales.number(1.0)));
    let shrunk = as_in_opset_10(node, node.make(Op::Resize, [node.input(0)]), down, "ceil");
    Ok(as_in_opset_10(node, node.draft().input(0, shrunk), up, "floor").into())
}

fn as_in_opset_10(node: Node, resize: Draft, scales: impl Into<Expr>, rounding: &str) -> Draft {
    // A node that was a Resize before still has to cross opset 13, which takes this out.
    let region = (node.opset() < 13 || node.op() == Op::Resize).then(nothing);
    let resize = resize.input(2, scales).input(1, region).attribute(COORDINATES, "asymmetric");
    if node.text_or("mode", "nearest") == "nearest" { resize.attribute("nearest_mode", rounding) } else { resize }
}

/// From opset 13 on, an operand that is not wanted is left out, where it had to be empty.
pub fn omit_empty_operands(node: Node) -> Rewrite {
    ensure(node.text_or(COORDINATES, "") != "tf_half_pixel_for_nn", "opset 13 dropped \"tf_half_pixel_for_nn\"")?;
    let is_empty = |slot: &usize| node.optional_input(*slot).is_some_and(|it| it.fixed_shape() == Ok(vec![0]));
    Ok((1..=3).filter(is_empty).fold(node.draft(), |draft, slot| draft.input(slot, Expr::Omitted)).into())
}

pub fn give_empty_operands(node: Node) -> Rewrite {
    let omitted = (1..=2).filter(|&slot| node.optional_input(slot).is_none());
    Ok(omitted.fold(node.draft(), |draft, slot| draft.input(slot, nothing())).into())
}

pub fn resize_all_axes(node: Node) -> Rewrite {
    let draft = node.draft().without_attribute("axes");
    let Some(axes) = node.ints("axes").filter(|axes| !axes.is_empty()) else { return Ok(draft.into()) };
    ensure(node.text_or(COORDINATES, "") != "tf_crop_and_resize", "it crops only some axes")?;
    let (builder, rank) = (Builder::new(node), node.input(0).rank()?);
    let axes: Vec<i64> = normalize_axes(axes, rank)?.into_iter().map(|axis| axis as i64).collect();
    let (slot, unchanged) = match node.optional_input(3) {
        Some(_) => (3, builder.input(0)?.shape()),
        None => (2, builder.filled(DType::F32, &[rank as i64], 1.0)),
    };
    let given = builder.optional_input(slot)?.ok_or(Reason("it has neither scales nor sizes"))?;
    Ok(draft.input(1, Expr::Omitted).input(slot, unchanged.updated(&axes, given)).into())
}

pub fn is_not_symmetric(node: Node) -> Rewrite {
    ensure(node.text_or(COORDINATES, "") != "half_pixel_symmetric", "\"half_pixel_symmetric\" is new in opset 19")?;
    Ok(node.draft().into())
}

pub fn keep_unshifted_regions(node: Node) -> Rewrite {
    Ok(node.draft().attribute(COORDINATES, "output_half_pixel").into())
}

pub fn regions_are_unshifted(node: Node) -> Rewrite {
    ensure(node.text_or(COORDINATES, "") == "output_half_pixel", "\"half_pixel\" is new in opset 16")?;
    Ok(node.draft().without_attribute(COORDINATES).into())
}

const GRID_MODES: [(&str, &str); 3] = [("bilinear", "linear"), ("bicubic", "cubic"), ("nearest", "nearest")];

pub fn grid_modes_of_any_rank(node: Node) -> Rewrite {
    let (_, mode) = GRID_MODES.into_iter().find(|(old, _)| node.text_or("mode", "bilinear") == old).unzip();
    Ok(node.draft().attribute("mode", mode.ok_or(Reason("its mode is unknown"))?).into())
}

pub fn grid_modes_of_images(node: Node) -> Rewrite {
    ensure(node.input(0).rank().or(node.input(1).rank())? == 4, "before opset 20 it samples only in two dimensions")?;
    let (mode, _) = GRID_MODES.into_iter().find(|(_, new)| node.text_or("mode", "linear") == new).unzip();
    Ok(node.draft().attribute("mode", mode.ok_or(Reason("its mode is unknown"))?).into())
}
