//! The opsets before 7, and operators that were used before ONNX defined them.

use super::experiments;
use crate::dim::Dim;
use crate::ir::{
    AttributeValue, DType, Graph, Known, Node, NodeId, Op, Operation, Reason, Tensor, ensure, normalize_axis,
};
use crate::ops::schema::history;
use crate::passes::legalize::opset::Stop;
use crate::rewrite::{self, Draft, Rewrite};

/// For a node of the standard domain whose operator `source` does not have. It is an experiment, or else some
/// runtime's own, which may stay as long as its name does not come to mean something else.
pub fn unofficial(graph: &mut Graph, id: NodeId, source: i64, target: i64) -> Result<(), Stop> {
    let node = graph.node(id);
    if let Some((end, write_out)) = experiments::find(node.op_type(), source).filter(|&(end, _)| target >= end) {
        let patch = write_out(node).map_err(|Reason(why)| (why.into(), end))?;
        rewrite::apply(graph, id, patch);
        return Ok(());
    }
    let Some(first) = history(node.op_type()).first().filter(|first| first.since <= target) else { return Ok(()) };
    // ONNX adopted these two as they were, and has not changed them since.
    let op = Op::named(b"", node.op_type(), target);
    if !matches!(op, Op::LayerNormalization | Op::ThresholdedRelu) {
        return Err((format!("from opset {} on its name is that of a standard operator", first.since), first.since));
    }
    graph.set_operation(id, Operation { attributes: node.attributes().to_vec(), ..op.into() });
    Ok(())
}

/// A hint for reusing memory.
pub fn drop_consumed_inputs(node: Node) -> Rewrite {
    Ok(node.draft().without_attribute("consumed_inputs").into())
}

/// Whether the optional first output is wanted shows in the outputs.
pub fn drop_output_sequence(node: Node) -> Rewrite {
    Ok(node.draft().without_attribute("output_sequence").into())
}

pub fn drop_broadcast(node: Node) -> Rewrite {
    Ok(node.draft().without_attribute("broadcast").into())
}

pub fn whole_power(node: Node) -> Rewrite {
    let power = node.float("p").unwrap_or(2.0);
    ensure(power.fract() == 0.0, "from opset 2 on its power is an integer")?;
    Ok(node.draft().attribute("p", power as i64).into())
}

pub fn state_concat_axis(node: Node) -> Rewrite {
    Ok(node.draft().attribute("axis", node.int("axis").unwrap_or(1)).into())
}

pub fn shape_to_input(node: Node) -> Rewrite {
    let target = Tensor::list(node.ints("shape").ok_or(Reason("its shape is missing"))?);
    Ok(node.draft().without_attribute("consumed_inputs").without_attribute("shape").input(1, target).into())
}

pub fn number_type(node: Node) -> Rewrite {
    const NAMES: &str = "FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64";
    let named = NAMES.split(' ').position(|name| node.text_or("to", "") == name).map(|index| DType(index as i32 + 1));
    Ok(node.draft().attribute("to", named.or(node.dtype_attribute("to")).ok_or(Reason("its type is unknown"))?).into())
}

/// Opset 6 gave the defaults more digits.
pub fn state_selu_constants(node: Node) -> Rewrite {
    let state = |draft: Draft, (name, default)| draft.attribute(name, node.float(name).unwrap_or(default));
    let draft = node.draft().without_attribute("consumed_inputs");
    Ok([("alpha", 1.6732), ("gamma", 1.0507)].into_iter().fold(draft, state).into())
}

/// Before opset 7 the second operand could be lined up with any `axis` of the first, not only with its end.
pub fn broadcast_from_the_end(node: Node) -> Rewrite {
    let draft = node.draft().without_attribute("broadcast").without_attribute("axis");
    match node.int("axis").filter(|_| node.flag("broadcast")) {
        Some(axis) => Ok(lined_up(node, draft, axis)?.into()),
        None => Ok(draft.into()),
    }
}

/// Before opset 7 a list of slopes has one for each channel.
pub fn slopes_by_channel(node: Node) -> Rewrite {
    let (x, slope) = (node.input(0), node.input(1));
    let is_not_by_channel = |x: &[Dim], slope: &[Dim]| {
        x.len() == slope.len() || x.get(1).zip(slope.first()).is_none_or(|(a, b)| a.equals(b) == Some(false))
    };
    if slope.is_single() || is_not_by_channel(x.shape()?, slope.shape()?) {
        return Ok(node.draft().into());
    }
    Ok(lined_up(node, node.draft(), 1)?.into())
}

fn lined_up(node: Node, draft: Draft, axis: i64) -> Known<Draft> {
    let operand = node.input(1);
    if operand.is_single() {
        return Ok(draft);
    }
    let (rank, own) = (node.input(0).rank()?, operand.rank()?);
    let spanned = rank - normalize_axis(axis, rank)?;
    ensure(own <= spanned, "its second operand does not fit at its axis")?;
    Ok(if own == spanned { draft } else { draft.input(1, node.make(Op::Unsqueeze, [operand]).axes(own..spanned)) })
}

/// A BatchNormalization with one output is in test mode unless it says otherwise; a Dropout has to say so.
pub fn is_test(node: Node) -> Rewrite {
    let by_default = node.op() == Op::BatchNormalization && node.output_slots().len() == 1;
    ensure(node.int("is_test").map_or(by_default, |is_test| is_test != 0), "it is in training mode (is_test=0)")?;
    Ok(node.draft().without_attribute("is_test").into())
}

pub fn list_scales(node: Node) -> Rewrite {
    let scale = |name| node.float(name).ok_or(Reason("a scale is missing"));
    let scales = AttributeValue::Floats(vec![1.0, 1.0, scale("height_scale")?, scale("width_scale")?]);
    let draft =
        node.draft().without_attribute("height_scale").without_attribute("width_scale").attribute("scales", scales);
    Ok(if node.text_or("mode", "nearest") == "bilinear" { draft.attribute("mode", "linear") } else { draft }.into())
}
