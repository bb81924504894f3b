//! Models, functions and graphs: from names in a file to values in scopes.

use std::sync::Arc;

use bstr::ByteSlice;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::bindings::Bindings;
use super::duplicates::{self, Duplicates};
use super::reader::{Field, Message, Reader};
use super::{annotation, function, graph, model, opset, order};
use crate::error::invalid;
use crate::ir::{
    Declaration, Definition, Foreign, Function, Graph, Label, MAX_NESTING, Model, Name, NodeId, OpsetImport, ScopeId,
    Tensor, ValueId,
};
use crate::weights::{Data, Source};
use crate::{Host, Isolated, Result};

pub struct Decoded {
    pub model: Model,
    /// The model file, then its data files.
    pub sources: Vec<Arc<Source>>,
    /// The model file and its data files together.
    pub stored_bytes: u64,
}

pub fn decode(source: Arc<Source>, host: &dyn Host) -> Result<Decoded> {
    decode_with(source, [], host)
}

/// Each of `left_out` is the `raw_data` of a tensor that has an empty one at that offset of the file.
pub fn decode_with(
    source: Arc<Source>,
    left_out: impl IntoIterator<Item = (u64, Data)>,
    host: &dyn Host,
) -> Result<Decoded> {
    let mut decoder = Decoder::new(source.clone(), host, true)?;
    decoder.left_out.extend(left_out);
    let model_bytes = source.size()? + decoder.left_out.values().map(Data::size).sum::<u64>();
    let model = decoder.model()?;
    let stored_bytes = model_bytes + decoder.data_files.values().map(|(_, size)| size).sum::<u64>();
    let sources = std::iter::once(source).chain(decoder.data_files.into_values().map(|(file, _)| file)).collect();
    Ok(Decoded { model, sources, stored_bytes })
}

/// The model with placeholders for its external tensors.
pub fn decode_without_data(source: Arc<Source>) -> Result<Model> {
    Decoder::new(source, &Isolated, false)?.model()
}

pub(super) struct Decoder<'h> {
    pub reader: Reader,
    pub host: &'h dyn Host,
    pub graph: Graph,
    /// The default domain's version for the nodes being read. A function has its own.
    pub opset: i64,
    /// One for each scope that is being read, outermost first.
    frames: Vec<Frame>,
    /// Each with its size.
    pub data_files: IndexMap<Name, (Arc<Source>, u64)>,
    /// See [`decode_with`].
    pub left_out: FxHashMap<u64, Data>,
    /// If not, external tensors are placeholders.
    pub opens_data: bool,
    /// The tensors that came from data files, which the small ones no longer show.
    pub external: Vec<Tensor>,
}

#[derive(Default)]
struct Frame {
    names: Bindings,
    /// The node whose inputs and subgraphs are being read.
    reading: Option<NodeId>,
    /// Pairs of a node and a node of this scope that it or one of its subgraphs reads, grouped by the former.
    dependencies: Vec<(NodeId, NodeId)>,
    duplicates: Duplicates,
}

/// The fields of a graph or function, which may come in any order and so are gathered before they are read.
#[derive(Default)]
struct Parts {
    nodes: Vec<Message>,
    inputs: Vec<Field>,
    outputs: Vec<Field>,
    initializers: Vec<Field>,
    value_info: Vec<Message>,
    annotations: Vec<Message>,
}

impl<'h> Decoder<'h> {
    fn new(source: Arc<Source>, host: &'h dyn Host, opens_data: bool) -> Result<Self> {
        let (reader, (graph, frames, data_files, left_out)) = (Reader::new(source)?, Default::default());
        Ok(Self { reader, host, graph, opset: 0, frames, data_files, left_out, opens_data, external: Vec::new() })
    }

    fn model(&mut self) -> Result<Model> {
        let mut message = self.reader.everything();
        let (mut ir_version, mut has_training_info, mut unmodelled) = (0, false, Vec::new());
        let (mut graphs, mut functions, mut opset_imports) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(field) = self.reader.next(&mut message)? {
            match field.number {
                model::IR_VERSION => ir_version = self.reader.int(&field)?,
                model::GRAPH => graphs.push(field.message()?),
                model::OPSET_IMPORT => opset_imports.push(self.opset_import(&field)?),
                model::FUNCTION => functions.push(field.message()?),
                _ => self.reader.keep(&field, &mut unmodelled)?,
            }
            has_training_info |= field.number == model::TRAINING_INFO;
        }
        if graphs.is_empty() {
            invalid!("this is not an ONNX model, or it is truncated: it has no graph");
        }
        if opset_imports.is_empty() && ir_version >= 3 {
            invalid!("the model is incomplete or truncated: it imports no opset");
        }
        self.opset = OpsetImport::version_of(&opset_imports, b"").unwrap_or(0);
        self.graph.opset = self.opset;
        self.subgraph(&graphs)?;
        let functions = functions.into_iter().map(|function| self.function(function)).collect::<Result<_>>()?;
        Ok(Model {
            graph: std::mem::take(&mut self.graph),
            ir_version,
            opset_imports,
            functions,
            has_training_info,
            unmodelled,
        })
    }

    fn opset_import(&mut self, field: &Field) -> Result<OpsetImport> {
        let (mut message, mut import) = (field.message()?, OpsetImport::new("", 0));
        while let Some(field) = self.reader.next(&mut message)? {
            match field.number {
                opset::DOMAIN => import.domain = self.reader.domain(&field)?,
                opset::VERSION => import.version = self.reader.int(&field)?,
                _ => self.reader.keep(&field, &mut import.unmodelled)?,
            }
        }
        Ok(import)
    }

    /// Protobuf merges the occurrences of one field, so a graph may come in several messages.
    pub fn subgraph(&mut self, messages: &[Message]) -> Result<ScopeId> {
        let (mut parts, mut label) = (Parts::default(), Label::default());
        for mut message in messages.iter().cloned() {
            while let Some(field) = self.reader.next(&mut message)? {
                match field.number {
                    graph::NODE => parts.nodes.push(field.message()?),
                    graph::NAME => label.name = self.reader.name(&field)?,
                    graph::INITIALIZER | graph::SPARSE_INITIALIZER => parts.initializers.push(field),
                    graph::INPUT => parts.inputs.push(field),
                    graph::OUTPUT => parts.outputs.push(field),
                    graph::VALUE_INFO => parts.value_info.push(field.message()?),
                    number => {
                        if number == graph::ANNOTATION {
                            parts.annotations.push(field.message()?);
                        }
                        self.reader.keep(&field, &mut label.unmodelled)?;
                    }
                }
            }
        }
        self.scope(parts, label, |reader, field| reader.declaration(field.message()?))
    }

    fn function(&mut self, mut message: Message) -> Result<Function> {
        let (mut parts, mut defaults, mut opset_imports, mut unmodelled) = (Parts::default(), vec![], vec![], vec![]);
        let [mut domain, mut name, mut overload] = Default::default();
        while let Some(field) = self.reader.next(&mut message)? {
            match field.number {
                function::NAME => name = self.reader.name(&field)?,
                function::DOMAIN => domain = self.reader.domain(&field)?,
                function::OVERLOAD => overload = self.reader.name(&field)?,
                function::INPUT => parts.inputs.push(field),
                function::OUTPUT => parts.outputs.push(field),
                function::NODE => parts.nodes.push(field.message()?),
                function::VALUE_INFO => parts.value_info.push(field.message()?),
                function::OPSET_IMPORT => opset_imports.push(self.opset_import(&field)?),
                function::DEFAULT => defaults.push(field.message()?),
                _ => self.reader.keep(&field, &mut unmodelled)?,
            }
        }
        self.opset = OpsetImport::version_of(&opset_imports, b"").unwrap_or(self.graph.opset);
        let defaults = defaults.into_iter().map(|default| self.attribute(default)).collect::<Result<_>>()?;
        let body =
            self.scope(parts, Label::default(), |reader, field| Ok((reader.name(field)?, Declaration::default())))?;
        Ok(Function { id: Foreign { domain, name, overload }, body, defaults, opset_imports, unmodelled })
    }

    fn scope(
        &mut self,
        parts: Parts,
        label: Label,
        port: fn(&mut Reader, &Field) -> Result<(Name, Declaration)>,
    ) -> Result<ScopeId> {
        if self.frames.len() > MAX_NESTING {
            invalid!("subgraphs are nested more than {MAX_NESTING} deep");
        }
        let scope = self.graph.add_scope(label);
        self.frames.push(Frame::default());
        self.frame().names.reserve(parts.nodes.len() + parts.initializers.len() + parts.inputs.len());
        self.graph.reserve(parts.nodes.len() + parts.initializers.len() + parts.inputs.len());
        for field in &parts.inputs {
            let (name, declaration) = port(&mut self.reader, field)?;
            let input = self.graph.add_input(scope, name, declaration);
            self.bind(input)?;
        }
        parts.initializers.iter().try_for_each(|field| self.initializer(scope, field))?;
        self.nodes(scope, parts.nodes)?;
        let duplicates = std::mem::take(&mut self.frame().duplicates);
        duplicates::resolve(&mut self.graph, duplicates, &self.external)?;
        for field in &parts.outputs {
            let (name, declaration) = port(&mut self.reader, field)?;
            let Some(value) = self.look_up(&name) else { invalid!("the output {name:?} is not defined by any node") };
            self.graph.add_output(scope, value, Some(declaration));
        }
        parts.annotations.into_iter().try_for_each(|annotation| self.annotation(scope, annotation))?;
        for message in parts.value_info {
            let (name, declaration) = self.reader.declaration(message)?;
            if let Some(value) = self.local(&name)
                && !(self.graph.value(value).is_input()
                    && self.graph.value(value).declaration().is_some_and(Declaration::is_typed))
            {
                self.graph.declare(value, Some(declaration));
            }
        }
        self.frames.pop();
        Ok(scope)
    }

    fn initializer(&mut self, scope: ScopeId, field: &Field) -> Result<()> {
        let (name, definition) = if field.number == graph::INITIALIZER {
            self.tensor(field.message()?).map(|tensor| (tensor.name().clone(), Definition::Dense(tensor)))?
        } else {
            self.sparse(field.message()?).map(|sparse| (sparse.values.name().clone(), Definition::Sparse(sparse)))?
        };
        match self.local(&name) {
            Some(input) if matches!(self.graph.value(input).definition(), Definition::Given) => {
                self.graph.define(input, definition);
                Ok(())
            }
            _ => {
                let value = self.graph.add_value(scope, name, definition);
                self.bind(value)
            }
        }
    }

    /// All outputs are defined before any input is looked up, since the nodes may be out of order.
    fn nodes(&mut self, scope: ScopeId, messages: Vec<Message>) -> Result<()> {
        let (_, first_output, _) = self.graph.capacity();
        let nodes: Vec<NodeId> =
            messages.iter().map(|message| self.node_outputs(scope, message.clone())).collect::<Result<_>>()?;
        // In a loop of their own, the processor waits for several places of the table at once.
        (first_output..self.graph.capacity().1).try_for_each(|index| self.bind(ValueId::new(index)))?;
        for (&node, message) in nodes.iter().zip(messages) {
            self.frame().reading = Some(node);
            self.node_body(node, message)?;
            if node.index() % 4096 == 0 {
                self.host.poll()?;
            }
        }
        self.frame().reading = None;
        let dependencies = std::mem::take(&mut self.frame().dependencies);
        order::sort(&mut self.graph, scope, &nodes, &dependencies)
    }

    /// Keeps alive, under their names, the values that a quantization annotation refers to.
    fn annotation(&mut self, scope: ScopeId, mut message: Message) -> Result<()> {
        while let Some(field) = self.reader.next(&mut message)? {
            let name = match field.number {
                annotation::TENSOR => self.reader.name(&field)?,
                annotation::PARAMETER => self.reader.entry(&field)?.1,
                _ => continue,
            };
            if let Some(value) = self.local(&name) {
                self.graph.add_output(scope, value, None);
            }
        }
        Ok(())
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a scope is being read")
    }

    fn bind(&mut self, value: ValueId) -> Result<()> {
        let (frame, value) = (self.frames.last_mut().expect("a scope is being read"), self.graph.value(value));
        if value.name().is_empty() {
            invalid!("an input or an initializer has no name");
        }
        if !frame.names.insert(value) {
            let first = frame.names.get(&self.graph, value.name()).expect("the name is taken");
            if value.scope().id != ScopeId::MAIN || value.is_input() {
                invalid!("the value {:?} is defined more than once", value.name());
            }
            frame.duplicates.entry(first).or_default().push(value.id);
        }
        Ok(())
    }

    /// A value of the scope that is being read.
    fn local(&self, name: &[u8]) -> Option<ValueId> {
        self.frames.last()?.names.get(&self.graph, name)
    }

    fn look_up(&mut self, name: &[u8]) -> Option<ValueId> {
        Self::look_up_in(&mut self.frames, &self.graph, name)
    }

    fn look_up_in(frames: &mut [Frame], graph: &Graph, name: &[u8]) -> Option<ValueId> {
        frames.iter_mut().rev().find_map(|frame| {
            // Most nodes read the one before them, which is in the cache while the table is not.
            let before = frame.reading.and_then(|node| graph.node(node).previous()?.optional_output(0));
            let value = before.filter(|value| value.name() == name).map(|value| value.id);
            let value = value.or_else(|| frame.names.get(graph, name))?;
            frame.dependencies.extend(frame.reading.zip(graph.value(value).any_producer().map(|node| node.id)));
            Some(value)
        })
    }

    /// The value that a node's input names, or `None` if the input is omitted.
    pub fn operand(&mut self, field: &Field) -> Result<Option<ValueId>> {
        let name = self.reader.text(field)?;
        if name.is_empty() {
            return Ok(None);
        }
        match Self::look_up_in(&mut self.frames, &self.graph, name) {
            None => invalid!("a node reads {:?}, which no input, initializer or node defines", name.as_bstr()),
            found => Ok(found),
        }
    }
}
