//! From the IR to the layout of a model file.

use super::encode_tensor::{Placement, Weights};
use super::names::{self, Names};
use super::operands::is_read_by_inference;
use super::writer::Writer;
use super::{attribute, entry, function, graph, model, node, opset, sharding};
use crate::ir::{Attribute, AttributeValue, Definition, Function, Graph, Model, Node, Op, OpsetImport, Scope, Value};
use crate::weights::Encoded;

/// Until this version of the IR, every initializer had to be an input.
const FREE_INITIALIZERS: i64 = 4;

pub fn encode(model: &Model, placement: &Placement) -> Encoded {
    let graph = &model.graph;
    let names = Names::unique(model.roots().map(|root| graph.scope(root)));
    let mut encoder = Encoder::new(graph, &names, placement);
    let has_constants = || graph.main().all_scopes().flat_map(Scope::initializers).any(|value| !value.is_input());
    let is_outgrown = model.ir_version < FREE_INITIALIZERS && has_constants();
    encoder.out.int(model::IR_VERSION, if is_outgrown { FREE_INITIALIZERS } else { model.ir_version });
    encoder.scope(model::GRAPH, graph.main());
    encoder.opset_imports(model::OPSET_IMPORT, &model.opset_imports);
    encoder.out.raw(&model.unmodelled);
    model.functions.iter().for_each(|function| encoder.function(function));
    Encoded { model_file: encoder.out.finish(), data_file: encoder.weights.file, indexed: encoder.weights.indexed }
}

pub(super) struct Encoder<'a> {
    pub out: Writer,
    pub weights: Weights<'a>,
    pub graph: &'a Graph,
    pub names: &'a Names,
}

impl<'a> Encoder<'a> {
    pub fn new(graph: &'a Graph, names: &'a Names, placement: &'a Placement) -> Self {
        Self { out: Writer::default(), weights: Weights::new(placement), graph, names }
    }

    /// Whether this is for another tool to work on, rather than for the user.
    fn is_excerpt(&self) -> bool {
        matches!(self.names, Names::Tags)
    }

    pub fn message(&mut self, number: u32, body: impl FnOnce(&mut Self)) {
        let open = self.out.open(number);
        body(self);
        self.out.close(open);
    }

    pub fn opset_imports(&mut self, number: u32, imports: &[OpsetImport]) {
        for import in imports {
            self.out.message(number, |out| {
                out.text(opset::DOMAIN, &import.domain);
                out.int(opset::VERSION, import.version);
                out.raw(&import.unmodelled);
            });
        }
    }

    fn function(&mut self, definition: &Function) {
        let body = self.graph.scope(definition.body);
        self.message(model::FUNCTION, |this| {
            this.out.text(function::NAME, &definition.id.name);
            body.inputs().for_each(|input| this.reference(function::INPUT, Some(input)));
            body.outputs().for_each(|output| this.reference(function::OUTPUT, Some(output)));
            body.nodes().for_each(|node| this.node(function::NODE, node));
            this.opset_imports(function::OPSET_IMPORT, &definition.opset_imports);
            this.out.text(function::DOMAIN, &definition.id.domain);
            definition.defaults.iter().for_each(|default| this.attribute(function::DEFAULT, default, None));
            body.values().for_each(|value| this.value_info(function::VALUE_INFO, value));
            this.out.text_unless_empty(function::OVERLOAD, &definition.id.overload);
            this.out.raw(&definition.unmodelled);
        });
    }

    pub fn scope(&mut self, number: u32, scope: Scope) {
        self.message(number, |this| {
            scope.nodes().for_each(|node| this.node(graph::NODE, node));
            scope.initializers().for_each(|value| this.initializer(value));
            for input in scope.inputs() {
                let declaration = input.declaration().expect("an input is declared");
                this.out.declaration(graph::INPUT, &this.names.of_value(input), declaration);
            }
            for (output, declaration) in scope.declared_outputs() {
                this.out.declaration(graph::OUTPUT, &this.names.of_value(output), declaration);
            }
            scope
                .values()
                .filter(|value| !value.is_input())
                .for_each(|value| this.value_info(graph::VALUE_INFO, value));
            if this.is_excerpt() {
                this.out.text(graph::NAME, &names::tag(scope.id.index()));
            } else {
                this.out.text_unless_empty(graph::NAME, &scope.label().name);
                this.out.raw(&scope.label().unmodelled);
            }
        });
    }

    fn initializer(&mut self, value: Value) {
        let name = self.names.of_value(value);
        match value.definition() {
            Definition::Dense(tensor) if !tensor.is_small() && is_read_by_inference(value, tensor) => {
                self.inline_tensor(graph::INITIALIZER, &name, tensor)
            }
            Definition::Dense(tensor) => self.tensor(graph::INITIALIZER, &name, tensor),
            Definition::Sparse(sparse) if self.is_excerpt() => self.placeholder(graph::INITIALIZER, &name, sparse),
            Definition::Sparse(sparse) => self.sparse(graph::SPARSE_INITIALIZER, &name, sparse),
            _ => unreachable!("an initializer holds a tensor"),
        }
    }

    fn value_info(&mut self, number: u32, value: Value) {
        if let Some(declaration) = value.declaration().filter(|it| it.is_typed() || !it.unmodelled.is_empty()) {
            self.out.declaration(number, &self.names.of_value(value), declaration);
        }
    }

    fn reference(&mut self, number: u32, value: Option<Value>) {
        match value {
            Some(value) => self.out.text(number, &self.names.of_value(value)),
            None => self.out.text(number, b""),
        }
    }

    pub fn node(&mut self, number: u32, node: Node) {
        self.message(number, |this| {
            node.input_slots().for_each(|input| this.reference(node::INPUT, input));
            node.output_slots().for_each(|output| this.reference(node::OUTPUT, output));
            this.out.text_unless_empty(node::NAME, &this.names.of_node(node));
            this.out.text(node::OP_TYPE, node.op_type());
            node.attributes().iter().for_each(|attribute| this.attribute(node::ATTRIBUTE, attribute, Some(node)));
            if this.is_excerpt() {
                return this.out.text_unless_empty(node::DOMAIN, super::excerpt::domain_of(node));
            }
            this.out.text_unless_empty(node::DOMAIN, node.domain());
            if let Some(foreign) = &node.operation().foreign {
                this.out.text_unless_empty(node::OVERLOAD, &foreign.overload);
            }
            let resolved = sharding::resolve(node, |value| this.names.of_value(value).into_owned());
            this.out.raw(resolved.as_ref().unwrap_or(&node.label().unmodelled));
        });
    }

    fn attribute(&mut self, number: u32, Attribute { name, value, unmodelled }: &Attribute, owner: Option<Node>) {
        let constant =
            owner.filter(|node| node.operation().op == Op::Constant).and_then(|node| node.optional_output(0));
        self.message(number, |this| {
            this.out.text(attribute::NAME, name);
            let holder = this.attribute_value(value, constant);
            if let Some(index) = attribute::BY_TYPE.iter().position(|&field| Some(field) == holder) {
                this.out.int(attribute::TYPE, index as i64 + 1);
            }
            this.out.raw(unmodelled);
        });
    }

    /// Returns the field that holds the value. `constant` is the output, if this is the attribute of a Constant.
    fn attribute_value(&mut self, value: &AttributeValue, constant: Option<Value>) -> Option<u32> {
        use attribute::*;
        let field = match value {
            AttributeValue::Float(_) => FLOAT,
            AttributeValue::Int(_) => INT,
            AttributeValue::String(_) => STRING,
            AttributeValue::Tensor(_) => TENSOR,
            AttributeValue::Graph(_) => GRAPH,
            AttributeValue::Sparse(_) => SPARSE,
            AttributeValue::Floats(_) => FLOATS,
            AttributeValue::Ints(_) => INTS,
            AttributeValue::Strings(_) => STRINGS,
            AttributeValue::Tensors(_) => TENSORS,
            AttributeValue::Graphs(_) => GRAPHS,
            AttributeValue::Reference(_) => REFERENCE,
            AttributeValue::Other => return None,
        };
        match value {
            AttributeValue::Float(value) => self.out.float(field, *value),
            AttributeValue::Int(value) => self.out.int(field, *value),
            AttributeValue::String(text) | AttributeValue::Reference(text) => self.out.text(field, text),
            AttributeValue::Tensor(tensor) if constant.is_some_and(|output| is_read_by_inference(output, tensor)) => {
                self.inline_tensor(field, tensor.name(), tensor)
            }
            AttributeValue::Tensor(tensor) => self.tensor(field, tensor.name(), tensor),
            AttributeValue::Graph(scope) => self.scope(field, self.graph.scope(*scope)),
            AttributeValue::Sparse(sparse) => self.sparse(field, sparse.values.name(), sparse),
            AttributeValue::Floats(values) => values.iter().for_each(|&value| self.out.float(field, value)),
            AttributeValue::Ints(values) => values.iter().for_each(|&value| self.out.int(field, value)),
            AttributeValue::Strings(texts) => texts.iter().for_each(|text| self.out.text(field, text)),
            AttributeValue::Tensors(tensors) => {
                tensors.iter().for_each(|tensor| self.tensor(field, tensor.name(), tensor))
            }
            AttributeValue::Graphs(scopes) => {
                scopes.iter().for_each(|&scope| self.scope(field, self.graph.scope(scope)))
            }
            AttributeValue::Other => {}
        }
        Some(field)
    }
}

/// One of a model's `metadata_props`, as it stands among the model's unmodelled fields.
pub fn metadata_entry((key, value): (&str, &str)) -> Vec<u8> {
    let mut out = Writer::default();
    out.message(model::METADATA, |out| {
        out.text(entry::KEY, key.as_bytes());
        out.text(entry::VALUE, value.as_bytes());
    });
    out.finish().to_vec().expect("it is all in memory")
}
