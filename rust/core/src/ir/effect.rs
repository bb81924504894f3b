//! What an edit did to the graph, as the mutators saw it. The nodes are summarised, since those removed are gone.

use indexmap::IndexMap;

use super::{Graph, Node, NodeId, Value, ValueId};

/// A step such as a change of opset touches every node, and a few of them tell its story.
const MAX_SUMMARIES: usize = 64;
const MAX_SHOWN_ELEMENTS: u64 = 6;

/// A node that was changed in place stands in both lists, as it was and as it is.
#[derive(Clone, Default)]
pub struct Effect {
    pub removed: Vec<NodeSummary>,
    pub added: Vec<NodeSummary>,
    /// Values that gave way, each with the one that its readers read now.
    pub replaced: Vec<(Port, Port)>,
    /// Whether the edit touched more nodes than are listed.
    pub is_partial: bool,
}

#[derive(Clone)]
pub struct NodeSummary {
    pub op: String,
    /// Each as `name = value`.
    pub attributes: Vec<String>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The node in ONNX's text syntax, without its subgraphs.
    pub text: String,
}

#[derive(Clone)]
pub struct Port {
    /// Tells values apart, which names do not.
    pub value: ValueId,
    pub name: String,
    /// As in `float[2,?]`, as far as it is known. A small constant also has its elements.
    pub form: String,
    pub is_constant: bool,
}

#[derive(Clone, Default)]
pub(super) struct Recording {
    /// Each node touched. Unless it is new, with its position and how it was before.
    touched: IndexMap<NodeId, Option<(u64, NodeSummary)>>,
    replaced: Vec<(Port, Port)>,
    is_partial: bool,
}

impl Graph {
    pub fn start_recording(&mut self) {
        self.recording = Some(Box::default());
    }

    pub fn finish_recording(&mut self) -> Effect {
        let Recording { touched, replaced, is_partial } = *self.recording.take().unwrap_or_default();
        let alive = touched.keys().map(|&id| self.node(id)).filter(|node| !node.is_removed());
        let added = in_order(alive.map(|node| (node.position(), NodeSummary::of(node))).collect());
        Effect { removed: in_order(touched.into_values().flatten().collect()), added, replaced, is_partial }
    }

    /// To be called before the readers of `old` are given `new`.
    pub fn record_replacement(&mut self, old: ValueId, new: ValueId) {
        if self.recording.as_ref().is_some_and(|recording| recording.replaced.len() < MAX_SUMMARIES) {
            let pair = (Port::of(self.value(old)), Port::of(self.value(new)));
            self.recording.get_or_insert_default().replaced.push(pair);
        }
    }

    pub(super) fn record_addition(&mut self, node: NodeId) {
        self.record(node, |_| None);
    }

    /// To be called before a node is changed or removed.
    pub(super) fn record_change(&mut self, node: NodeId) {
        self.record(node, |node| Some((node.position(), NodeSummary::of(node))));
    }

    fn record(&mut self, id: NodeId, before: fn(Node) -> Option<(u64, NodeSummary)>) {
        let Some(mut recording) = self.recording.take() else { return };
        if recording.touched.len() < MAX_SUMMARIES {
            recording.touched.entry(id).or_insert_with(|| before(self.node(id)));
        } else {
            recording.is_partial |= !recording.touched.contains_key(&id);
        }
        self.recording = Some(recording);
    }
}

fn in_order(mut summaries: Vec<(u64, NodeSummary)>) -> Vec<NodeSummary> {
    summaries.sort_by_key(|&(position, _)| position);
    summaries.into_iter().map(|(_, summary)| summary).collect()
}

impl Port {
    fn of(value: Value) -> Self {
        let form = match value.constant() {
            Ok(tensor) if tensor.count() <= MAX_SHOWN_ELEMENTS => tensor.to_string(),
            _ => value.fact().to_string(),
        };
        Self { value: value.id, name: value.name().to_string(), form, is_constant: value.constant().is_ok() }
    }
}

impl NodeSummary {
    fn of(node: Node) -> Self {
        let (inputs, outputs) = (node.inputs().map(Port::of).collect(), node.outputs().map(Port::of).collect());
        let attributes = node.attributes().iter().map(ToString::to_string).collect();
        Self { op: node.op_type().to_string(), attributes, inputs, outputs, text: node.to_string() }
    }
}
