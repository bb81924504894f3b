//! Raising the opset with ONNX's version converter.
//!
//! The converter sees the graph without weights, with every entity named by its id. It drops metadata and knows
//! nothing of what it does not model, so all of that is put back from the old graph, by those ids.

use crate::dim::Dim;
use crate::infer::Inference;
use crate::ir::{
    Attribute, DType, Definition, Graph, Label, Model, NEWEST_OPSET, Name, Node, NodeId, OLDEST_OPSET, Op, ScopeId,
    ValueId,
};
use crate::proto::excerpt::{self, untag};
use crate::{Error, Host, Options, Result, rewrite};

pub fn raise_opset(model: &mut Model, opset: i64, options: &Options, host: &dyn Host) -> Result<()> {
    let current = model.graph.opset;
    if opset == current {
        return Ok(());
    }
    let refuse = |cause: String| {
        Err(Error::Option(format!("cannot convert the model from opset {current} to {opset}: {cause}")))
    };
    if opset < current || opset > NEWEST_OPSET {
        return refuse(format!("the opset can only be raised, and at most to {NEWEST_OPSET}"));
    }
    if let Some(function) = model.functions.first() {
        return refuse(format!("the function {:?} was not inlined", function.id.name));
    }
    if (OLDEST_OPSET..13).contains(&current) && opset >= 11 {
        Inference::new(&mut model.graph, &model.opset_imports, options, host).scope(&mut model.graph, ScopeId::MAIN)?;
        if let Some(node) = model.graph.main().all_nodes().find(|&node| would_be_mistyped(node)) {
            return refuse(format!("{} is in the way: the converter handles it only in float32", node.describe()));
        }
        if let Some(node) = model.graph.main().all_nodes().find(|&node| opset == 13 && may_lose_empty_axis(node)) {
            let remedy = "at opset 13 it would be wrong where a dim is 0; use --opset 14, or --nonempty-dims";
            return refuse(format!("{} is in the way: {remedy}", node.describe()));
        }
        if opset >= 13 {
            mark_last_axes(&mut model.graph);
        }
    }
    let mut graph = match host.convert_opset(&excerpt::without_weights(model)?, opset)? {
        Ok(converted) => excerpt::read_answer(converted)?.graph,
        Err(cause) => return refuse(cause),
    };
    for scope in graph.main().all_scopes().map(|scope| scope.id).collect::<Vec<_>>() {
        restore_scope(&mut graph, scope, &model.graph);
    }
    graph.policy = std::mem::take(&mut model.graph.policy);
    graph.scratch = std::mem::take(&mut model.graph.scratch);
    model.graph = graph;
    model.opset_imports.iter_mut().filter(|import| import.domain.is_empty()).for_each(|import| import.version = opset);
    model.ir_version = model.ir_version.max(first_ir_version(opset));
    Ok(())
}

/// The converter turns these operators' attributes into float32 inputs, whatever type they compute in.
fn would_be_mistyped(node: Node) -> bool {
    let has_float_attribute =
        node.op() == Op::Clip || (node.op() == Op::Pad && node.text_or("mode", "constant") == "constant");
    has_float_attribute && node.opset() < 11 && node.input(0).dtype().is_ok_and(|dtype| dtype != DType::F32)
}

fn is_softmax(node: Node) -> bool {
    matches!(node.op(), Op::Hardmax | Op::LogSoftmax | Op::Softmax)
}

fn is_on_last_axis(softmax: Node) -> bool {
    softmax.int("axis") == Some(-1) || softmax.axis_or(1).is_ok_and(|axis| softmax.input(0).rank() == Ok(axis + 1))
}

/// The converter reshapes the matrix of a flattened Softmax to the old shape. Until opset 14, a 0 in there copies a
/// dim of the matrix, which is right only for the first.
fn may_lose_empty_axis(node: Node) -> bool {
    let is_safe = |shape: &[Dim]| shape.iter().skip(usize::from(node.axis_or(1) != Ok(0))).all(Dim::is_nonzero);
    is_softmax(node) && !is_on_last_axis(node) && !node.input(0).shape().is_ok_and(is_safe)
}

/// The converter wraps a Softmax in a Flatten and a Reshape, unless it can see that its axis is the last.
fn mark_last_axes(graph: &mut Graph) {
    let nodes = graph.main().all_nodes().filter(|&node| is_softmax(node) && is_on_last_axis(node));
    let marked = nodes.map(|node| (node.id, node.draft().attribute("axis", -1)));
    for (node, draft) in marked.collect::<Vec<_>>() {
        rewrite::apply(graph, node, draft.into());
    }
}

/// The version of the IR that was released with an opset.
fn first_ir_version(opset: i64) -> i64 {
    const FIRST_OPSETS: [i64; 11] = [9, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28];
    3 + FIRST_OPSETS.partition_point(|&first| first <= opset) as i64
}

/// A name such as `#12_intermediate` is derived from a tag, and gets the old name in the tag's place.
fn derived_name(name: &Name, old: &Graph) -> Name {
    let end = name.iter().skip(1).position(|byte| !byte.is_ascii_digit()).map_or(name.len(), |digits| digits + 1);
    match untag(&name[..end]).filter(|&index| index < old.capacity().1) {
        Some(index) => [old.value(ValueId::new(index)).name(), &name[end..]].concat().into(),
        None => name.clone(),
    }
}

fn restore_scope(graph: &mut Graph, scope: ScopeId, old: &Graph) {
    for id in graph.scope(scope).values().map(|value| value.id).collect::<Vec<_>>() {
        let name = graph.value(id).name().clone();
        let twin = untag(&name).filter(|&index| index < old.capacity().1).map(|index| old.value(ValueId::new(index)));
        graph.rename(id, derived_name(&name, old));
        graph.declare(id, twin.and_then(|twin| twin.declaration()).cloned());
        if let Some(stored @ (Definition::Dense(_) | Definition::Sparse(_))) = twin.map(|twin| twin.definition()) {
            graph.define(id, stored.clone());
        }
    }
    for id in graph.scope(scope).nodes().map(|node| node.id).collect::<Vec<_>>() {
        restore_node(graph, id, old);
    }
    let Some(twin) = untag(&graph.scope(scope).label().name).map(|index| old.scope(ScopeId::new(index))) else {
        return;
    };
    graph.set_scope_label(scope, twin.label().clone());
    let mut outputs = graph.take_outputs(scope).into_iter();
    for (value, declaration) in twin.exposed() {
        let by_name = || graph.scope(scope).values().find(|new| new.name() == value.name()).map(|new| new.id);
        if let Some(new) = outputs.next().map(|(new, _)| new).or_else(by_name) {
            if graph.value(new).scope().id == scope {
                graph.rename(new, value.name().clone());
            }
            graph.add_output(scope, new, declaration.cloned());
        }
    }
}

fn restore_node(graph: &mut Graph, id: NodeId, old: &Graph) {
    let Some(twin) = untag(&graph.node(id).label().name).map(|index| old.node(NodeId::new(index))) else {
        // The converter reshapes to a Shape, in which a 0 means 0.
        if graph.node(id).op() == Op::Reshape && graph.opset >= 14 {
            rewrite::apply(graph, id, graph.node(id).draft().attribute("allowzero", 1).into());
        }
        return graph.set_label(id, Label::default());
    };
    graph.set_label(id, twin.label().clone());
    if twin.operation().op == Op::Constant || !twin.operation().op.is_standard(old.opset) {
        let mut operation = twin.operation().clone();
        let converted = graph.node(id).attributes();
        for attribute in operation.attributes.iter_mut().filter(|attribute| !attribute.scopes().is_empty()) {
            let same = |other: &&Attribute| other.name == attribute.name;
            attribute.value = converted.iter().find(same).expect("the converter keeps attributes").value.clone();
        }
        graph.set_operation(id, operation);
    }
}
