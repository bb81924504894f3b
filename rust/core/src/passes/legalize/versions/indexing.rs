//! Operators that move elements, and the lists of axes and sizes that went from attributes to inputs.

use crate::ir::{Node, Op, Reason, Tensor, ensure, normalize_axes};
use crate::rewrite::Builder;
use crate::rewrite::{Draft, Expr, Rewrite};

fn list_name(node: Node) -> &'static str {
    if node.op() == Op::Split { "split" } else { "axes" }
}

/// For Split, Squeeze, Unsqueeze and the reductions. An empty attribute means the same as none.
pub fn list_to_input(node: Node) -> Rewrite {
    let list = node.ints(list_name(node)).filter(|list| !list.is_empty() || node.op() == Op::Unsqueeze);
    Ok(node.draft().without_attribute(list_name(node)).input(1, list.map(Tensor::list)).into())
}

pub fn list_to_attribute(node: Node) -> Rewrite {
    let list =
        node.optional_input(1).map(|list| list.integers().or_else(|_| list.stated_constant()?.integers())).transpose();
    if list.is_err() && node.op() == Op::Split {
        return split_to_slices(node);
    }
    let mut list = list?.unwrap_or_default();
    let draft = node.draft().input(1, Expr::Omitted).without_attribute("noop_with_empty_axes");
    let identity = || node.make(Op::Identity, [node.input(0)]).into();
    match node.op() {
        Op::Unsqueeze if list.is_empty() => return Ok(identity()),
        Op::Squeeze if list.is_empty() => ensure(node.optional_input(1).is_none(), "its list of axes is empty")?,
        // ONNX's inference for the earlier version wants them in order.
        Op::Squeeze | Op::Unsqueeze => list.sort_unstable(),
        op if list.is_empty() && node.flag("noop_with_empty_axes") => {
            let keeps_elements =
                matches!(op, Op::ReduceMax | Op::ReduceMean | Op::ReduceMin | Op::ReduceProd | Op::ReduceSum);
            return ensure(keeps_elements, "it reduces over no axis").map(|()| identity());
        }
        _ => {}
    }
    Ok(if list.is_empty() { draft } else { draft.attribute(list_name(node), list) }.into())
}

/// Slice has taken its bounds as inputs since opset 10.
fn split_to_slices(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (x, sizes, axis) = (builder.input(0)?, builder.input(1)?, builder.list(&[node.int("axis").unwrap_or(0)]));
    let mut start = builder.list(&[0]);
    let ends = sizes.with(Op::CumSum, sizes.number(0.0));
    let part = |slot: usize| {
        let end = ends.gather(builder.list(&[slot as i64]), 0);
        x.apply(Op::Slice, &[std::mem::replace(&mut start, end), end, axis], |slice| slice)
    };
    Ok(builder.outputs(&(0..node.output_slots().len()).map(part).collect::<Vec<_>>()))
}

pub fn count_parts(node: Node) -> Rewrite {
    let draft = node.draft();
    let count = node.output_slots().len() as i64;
    Ok(if node.optional_input(1).is_some() { draft } else { draft.attribute("num_outputs", count) }.into())
}

/// Only with `num_outputs` may the last part be smaller than the others.
pub fn size_parts(node: Node) -> Rewrite {
    let (draft, count) = (node.draft().without_attribute("num_outputs"), node.output_slots().len() as i64);
    let length = node.axis_or(0).and_then(|axis| Ok(&node.input(0).shape()?[axis]));
    if node.optional_input(1).is_some() || length.is_ok_and(|it| &it.floor_div(&count.into()) * &count.into() == *it) {
        return Ok(draft.into());
    }
    let builder = Builder::new(node);
    let length = builder.input(0)?.size(node.int("axis").unwrap_or(0)).along(Op::Unsqueeze, &[0]);
    let full = (length + (count - 1) as f64) / count as f64;
    let mut others = vec![full; count as usize - 1];
    others.push(length - full * (count - 1) as f64);
    Ok(draft.input(1, others[0].concat(&others[1..], 0)).into())
}

pub fn slice_bounds_to_inputs(node: Node) -> Rewrite {
    let to_input =
        |draft: Draft, (slot, name)| draft.without_attribute(name).input(slot, node.ints(name).map(Tensor::list));
    Ok([(1, "starts"), (2, "ends"), (3, "axes")].into_iter().fold(node.draft(), to_input).into())
}

pub fn count_to_input(node: Node) -> Rewrite {
    let count = node.int("k").ok_or(Reason("k is missing"))?;
    Ok(node.draft().without_attribute("k").input(1, Tensor::list(&[count])).into())
}

pub fn pads_to_input(node: Node) -> Rewrite {
    let pads = Tensor::list(node.ints("pads").ok_or(Reason("pads is missing"))?);
    let value = node.float("value").filter(|value| value.to_bits() != 0);
    let value = value.map(|value| super::types::scalar_for(node, value)).transpose()?;
    Ok(node.draft().without_attribute("pads").without_attribute("value").input(1, pads).input(2, value).into())
}

pub fn pad_all_axes(node: Node) -> Rewrite {
    let Some(axes) = node.optional_input(3) else { return Ok(node.draft().into()) };
    let (builder, rank) = (Builder::new(node), node.input(0).rank()?);
    let axes = normalize_axes(&axes.integers()?, rank)?;
    let positions: Vec<i64> =
        [0, rank].iter().flat_map(|side| axes.iter().map(move |axis| (side + axis) as i64)).collect();
    let pads = builder.list(&vec![0; 2 * rank]).updated(&positions, builder.input(1)?);
    Ok(node.draft().input(1, pads).input(3, Expr::Omitted).into())
}

pub fn pad_does_not_wrap(node: Node) -> Rewrite {
    ensure(node.text_or("mode", "constant") != "wrap", "the mode \"wrap\" is new in opset 19")?;
    Ok(node.draft().into())
}

pub fn scatter_elements(node: Node) -> Rewrite {
    Ok(node.draft().op(Op::ScatterElements).into())
}

pub fn scatter_adds_or_multiplies(node: Node) -> Rewrite {
    let is_new = matches!(&**node.text_or("reduction", "none"), b"max" | b"min");
    ensure(!is_new, "the reductions \"max\" and \"min\" are new in opset 18")?;
    Ok(node.draft().into())
}

pub fn slice_shape(node: Node) -> Rewrite {
    let whole = node.draft().without_attribute("start").without_attribute("end");
    let bounds = [node.int("start").unwrap_or(0), node.int("end").unwrap_or(i64::MAX)];
    if bounds == [0, i64::MAX] {
        return Ok(whole.into());
    }
    let [start, end] = bounds.map(|bound| Tensor::list(&[bound]));
    Ok(node.make(Op::Slice, [node.make(Op::Shape, [node.input(0)])]).input(1, start).input(2, end).into())
}
