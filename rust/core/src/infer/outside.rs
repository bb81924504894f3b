//! Asking the `onnx` package about the standard operators that are not inferred here.

use indexmap::IndexSet;

use super::{Facts, Inference};
use crate::Result;
use crate::dim::Dim;
use crate::ir::{Declaration, DeclaredDim, Extent, Fact, MAX_RANK, Node};
use crate::proto::excerpt::{self, Excerpt};

impl Inference<'_> {
    pub(super) fn ask_onnx(&mut self, node: Node) -> Result<Option<Facts>> {
        if node.subgraphs().next().is_some() || node.inputs().any(|input| input.dtype().is_err()) {
            return Ok(None);
        }
        let mut dims = IndexSet::new();
        let question = question(node, &mut dims).encode(node.graph, &self.imports)?;
        if !self.answers.contains_key(&question) {
            let answer = self.host.infer_types(&question)?.ok();
            self.answers.insert(question.clone(), answer);
        }
        let Some(Ok(answer)) = self.answers[&question].clone().map(excerpt::read_answer) else { return Ok(None) };

        let dim = |declared: &DeclaredDim| {
            let ours = || dims.get_index(excerpt::untag(declared.extent.name()?)?).cloned();
            // Some of its inference takes a dynamic dim for 0.
            let size = declared.extent.size().filter(|&size| size > 0 || dims.is_empty());
            size.map(Dim::from).or_else(ours).unwrap_or_else(Dim::fresh_size)
        };
        let mut declarations = answer.graph.main().declared_outputs().map(|(_, declaration)| declaration);
        let fact = |declaration: &Declaration| Fact {
            shape: declaration
                .shape()
                .filter(|shape| shape.len() <= MAX_RANK)
                .map(|shape| shape.iter().map(dim).collect()),
            ..Fact::of_type(declaration)
        };
        Ok(Some(
            node.output_slots()
                .map(|slot| slot.and_then(|_| declarations.next()).map(fact).unwrap_or_default())
                .collect(),
        ))
    }
}

/// A model of this one node. A symbolic dim is named by its index in `dims`.
fn question<'g>(node: Node<'g>, dims: &mut IndexSet<Dim>) -> Excerpt<'g> {
    let mut question = Excerpt { nodes: vec![node], ..Excerpt::default() };
    for input in node.inputs().map(|input| input.id).collect::<IndexSet<_>>() {
        let input = node.graph.value(input);
        let mut declare = |dim: &Dim| match dim.fixed() {
            Some(size) => Extent::Value(size).into(),
            None => Extent::Named(excerpt::tag(dims.insert_full(dim.clone()).0)).into(),
        };
        match input.constant() {
            Ok(tensor) if tensor.is_small() => question.constants.push((input.id, tensor.clone())),
            _ => {
                let shape = input.shape().ok().map(|shape| shape.iter().map(&mut declare).collect());
                question.inputs.push((input.id, Declaration::of_tensor(input.dtype().ok(), shape)));
            }
        }
    }
    question.outputs = node.outputs().map(|output| (output.id, Declaration::default())).collect();
    question
}
