//! Models made for another library to work on. Entities are named by id, so that its answer can be matched up.

use super::encode::Encoder;
use super::names::Names;
pub use super::names::{tag, untag};
use super::{Placement, graph, model};
use crate::Result;
use crate::ir::{Declaration, Graph, Model, Node, OpsetImport, Tensor, ValueId};
use crate::weights::Source;

/// Old enough for any runtime, none of which ties the types that it accepts to this number.
const IR_VERSION: i64 = 8;
/// ONNX's tools skip operators of other domains, but stop at an unknown one in their own.
const OPAQUE_DOMAIN: &str = "fastsim.opaque";

pub(super) fn domain_of(node: Node<'_>) -> &[u8] {
    let is_stray = node.domain().is_empty() && !node.operation().op.is_standard(node.opset());
    if is_stray { OPAQUE_DOMAIN.as_bytes() } else { node.domain() }
}

/// Some nodes of a graph, with what they read and what is wanted of them.
#[derive(Default)]
pub struct Excerpt<'g> {
    pub nodes: Vec<Node<'g>>,
    pub constants: Vec<(ValueId, Tensor)>,
    pub inputs: Vec<(ValueId, Declaration)>,
    pub outputs: Vec<(ValueId, Declaration)>,
}

impl Excerpt<'_> {
    pub fn encode(&self, source: &Graph, imports: &[OpsetImport]) -> Result<Vec<u8>> {
        let mut encoder = Encoder::new(source, &Names::Tags, &Placement::Inline);
        encoder.out.int(model::IR_VERSION, IR_VERSION);
        encoder.message(model::GRAPH, |this| {
            this.out.text(graph::NAME, b"excerpt");
            self.nodes.iter().for_each(|&node| this.node(graph::NODE, node));
            self.constants.iter().for_each(|(id, tensor)| this.tensor(graph::INITIALIZER, &tag(id.index()), tensor));
            for (number, ports) in [(graph::INPUT, &self.inputs), (graph::OUTPUT, &self.outputs)] {
                ports.iter().for_each(|(id, declaration)| this.out.declaration(number, &tag(id.index()), declaration));
            }
        });
        let is_used = |import: &&OpsetImport| {
            import.domain.is_empty() || self.nodes.iter().any(|node| node.domain() == import.domain)
        };
        encoder.opset_imports(model::OPSET_IMPORT, &imports.iter().filter(is_used).cloned().collect::<Vec<_>>());
        encoder.out.finish().to_vec()
    }
}

/// Reads what a library has made of an excerpt.
pub fn read_answer(model: Vec<u8>) -> Result<Model> {
    super::decode_without_data(Source::memory(model))
}

/// The whole main graph. Large tensors are marked external, and lead nowhere.
pub fn without_weights(source: &Model) -> Result<Vec<u8>> {
    let mut encoder = Encoder::new(&source.graph, &Names::Tags, &Placement::Indexed);
    encoder.out.int(model::IR_VERSION, source.ir_version.max(IR_VERSION));
    encoder.scope(model::GRAPH, source.graph.main());
    encoder.opset_imports(model::OPSET_IMPORT, &source.opset_imports);
    encoder.opset_imports(model::OPSET_IMPORT, &[OpsetImport::new(OPAQUE_DOMAIN, 1)]);
    encoder.out.finish().to_vec()
}
