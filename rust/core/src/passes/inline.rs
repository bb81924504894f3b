//! Replacing calls of local functions by their bodies.

use rustc_hash::FxHashMap;

use crate::error::invalid;
use crate::ir::{
    Attribute, AttributeValue, Definition, Foreign, Function, Graph, Label, MAX_NESTING, Model, Name, Node, NodeId,
    OpsetImport, Place, ScopeId, ValueId,
};
use crate::passes::legalize::means_the_same;
use crate::passes::names::INLINE_FUNCTIONS;
use crate::proto::sharding;
use crate::rewrite::Ledger;
use crate::{Host, Result};

/// A few functions that each call the next twice can stand for any number of nodes. The calls count too.
const MAX_INLINED_NODES: u64 = 500_000;
/// For the names, attributes and lists of operands that are copied with those nodes.
const MAX_INLINED_BYTES: u64 = 256 << 20;
/// About what a value takes in memory, and an operand.
const VALUE_BYTES: usize = 256;
const OPERAND_BYTES: usize = 32;

/// What inlining may still add.
struct Allowance<'h> {
    nodes: u64,
    bytes: u64,
    host: &'h dyn Host,
}

impl Allowance<'_> {
    fn spend(&mut self, nodes: u64, bytes: usize) -> Result<()> {
        let Some(left) = self.nodes.checked_sub(nodes).zip(self.bytes.checked_sub(bytes as u64)) else {
            let (limit, remedy) = (MAX_INLINED_BYTES >> 20, self.host.phrase("pass {skip=inline-functions}"));
            invalid!("inlining its functions would add more than {MAX_INLINED_NODES} nodes or {limit} MiB: {remedy}")
        };
        (self.nodes, self.bytes) = left;
        Ok(())
    }
}

pub fn inline_functions(model: &mut Model, ledger: &mut Ledger, host: &dyn Host) -> Result<()> {
    if model.functions.is_empty() || !ledger.allows(&INLINE_FUNCTIONS) {
        return Ok(());
    }
    let Model { graph, functions, opset_imports, .. } = model;
    let functions: Library = functions.iter().map(|function| (&function.id, function)).collect();
    let allowance = || Allowance { nodes: MAX_INLINED_NODES, bytes: MAX_INLINED_BYTES, host };
    // The count refuses at once what it can foresee. It misses the graphs that are passed as attributes.
    let total = inlined_size(graph, ScopeId::MAIN, &functions, &mut FxHashMap::default(), 0)?;
    allowance().spend(total.saturating_sub(graph.main().all_nodes().count() as u64), 0)?;
    let mut allowance = allowance();
    let is_call = |node: &Node| callee(*node, &functions).is_some();
    let mut calls: Vec<NodeId> = graph.main().all_nodes().filter(is_call).map(|node| node.id).collect();
    while let Some(id) = calls.pop() {
        let call = graph.node(id);
        let Some(function) =
            callee(call, &functions).filter(|function| fits(call, function, &functions, opset_imports))
        else {
            continue;
        };
        if ledger.admit(&INLINE_FUNCTIONS, || call.describe()) {
            let first_new = graph.capacity().0;
            inline_call(graph, id, function, &mut allowance)?;
            calls.extend(
                (first_new..graph.capacity().0)
                    .map(|index| graph.node(NodeId::new(index)))
                    .filter(is_call)
                    .map(|node| node.id),
            );
            for import in &function.opset_imports {
                // An idle import would stand in the way of a function that does use another version.
                let is_needed = || import.domain.is_empty() || users(graph, function, import).next().is_some();
                if OpsetImport::version_of(opset_imports, &import.domain).is_none() && is_needed() {
                    opset_imports.push(import.clone());
                }
            }
            host.poll()?;
        }
    }
    graph.opset = OpsetImport::version_of(opset_imports, b"").unwrap_or(0);
    Ok(())
}

type Library<'m> = FxHashMap<&'m Foreign, &'m Function>;

/// An operator that runtimes know wins over a function of its name.
fn callee<'m>(node: Node, functions: &Library<'m>) -> Option<&'m Function> {
    functions.get(&**node.operation().foreign.as_ref().filter(|_| !node.is_removed())?).copied()
}

fn inlined_size(
    graph: &Graph,
    scope: ScopeId,
    functions: &Library,
    sizes: &mut FxHashMap<ScopeId, u64>,
    depth: usize,
) -> Result<u64> {
    if depth > MAX_NESTING {
        invalid!("its functions call each other in a cycle, or more than {MAX_NESTING} deep");
    }
    if let Some(&size) = sizes.get(&scope) {
        return Ok(size);
    }
    let mut size: u64 = 0;
    for node in graph.scope(scope).all_nodes() {
        let scopes = callee(node, functions).into_iter().flat_map(Function::scopes);
        for called in scopes {
            size = size.saturating_add(inlined_size(graph, called, functions, sizes, depth + 1)?);
        }
        size = size.saturating_add(1);
    }
    sizes.insert(scope, size);
    Ok(size)
}

/// The nodes of a function that are of the domain of `import`.
fn users<'g>(graph: &'g Graph, function: &Function, import: &OpsetImport) -> impl Iterator<Item = Node<'g>> {
    function.scopes().flat_map(|scope| graph.scope(scope).all_nodes()).filter(|node| node.domain() == import.domain)
}

fn fits(call: Node, function: &Function, functions: &Library, imports: &[OpsetImport]) -> bool {
    let body = call.graph.scope(function.body);
    let agrees = |import: &OpsetImport| {
        let other = OpsetImport::version_of(imports, &import.domain).filter(|&version| version != import.version);
        let Some(version) = other else { return true };
        // Functions have no versions. Of other domains than the standard one, nothing is known.
        users(call.graph, function, import).all(|node| {
            callee(node, functions).is_some()
                || (import.domain.is_empty() && means_the_same(node, import.version, version))
        })
    };
    call.input_slots().len() <= body.inputs().len()
        && call.output_slots().len() <= body.outputs().count()
        && function.opset_imports.iter().all(agrees)
}

fn inline_call(graph: &mut Graph, id: NodeId, function: &Function, allowance: &mut Allowance) -> Result<()> {
    let (call, body) = (graph.node(id), graph.scope(function.body));
    let values = body
        .inputs()
        .enumerate()
        .map(|(slot, input)| (input.id, call.optional_input(slot).map(|argument| argument.id)))
        .collect();
    let arguments = call.attributes().iter().chain(&function.defaults).cloned().collect();
    let results: Vec<(ValueId, ValueId)> =
        call.output_slots().zip(body.outputs()).filter_map(|(old, new)| Some((old?.id, new.id))).collect();
    let (depth, first_new) = (call.scope().ancestors().count(), graph.capacity().1);
    let mut copier = Copier { values, arguments, prefix: call.label().name.clone(), depth, allowance };
    copier.nodes(graph, function.body, Place::Before(id))?;
    for (old, result) in results {
        let new = copier.returned(graph, result)?;
        if new.index() >= first_new && !graph.value(new).is_output() {
            graph.rename(new, graph.value(old).name().clone());
        }
        graph.replace_value(old, new);
    }
    graph.remove_node(id);
    Ok(())
}

struct Copier<'a, 'h> {
    /// What each value of the function stands for. `None` is an omitted argument.
    values: FxHashMap<ValueId, Option<ValueId>>,
    /// The call's attributes, then the function's defaults.
    arguments: Vec<Attribute>,
    prefix: Name,
    depth: usize,
    allowance: &'a mut Allowance<'h>,
}

impl Copier<'_, '_> {
    /// A graph that is passed as an attribute reads the caller's values, which stand for themselves.
    fn value(&self, value: ValueId) -> Option<ValueId> {
        self.values.get(&value).copied().unwrap_or(Some(value))
    }

    fn returned(&self, graph: &Graph, value: ValueId) -> Result<ValueId> {
        let Some(copy) = self.value(value) else {
            invalid!("a function returns {:?}, which its caller omits", graph.value(value).name())
        };
        Ok(copy)
    }

    fn nodes(&mut self, graph: &mut Graph, scope: ScopeId, place: Place) -> Result<()> {
        for id in graph.scope(scope).nodes().map(|node| node.id).collect::<Vec<_>>() {
            let node = graph.node(id);
            let inputs: Vec<_> = node.input_slots().map(|input| self.value(input?.id)).collect();
            let outputs: Vec<_> =
                node.output_slots().map(|output| output.map(|output| (output.id, output.name().clone()))).collect();
            let (mut operation, mut label) = (node.operation().clone(), node.label().clone());
            if !label.name.is_empty() && !self.prefix.is_empty() {
                label.name = [&self.prefix, &b"/"[..], &label.name].concat().into();
            }
            operation.attributes =
                operation.attributes.into_iter().filter_map(|attribute| self.resolve(attribute)).collect();
            for subgraph in operation.attributes.iter_mut().flat_map(Attribute::scopes_mut) {
                *subgraph = self.scope(graph, *subgraph)?;
            }
            let names = outputs.iter().flatten().map(|(_, name)| VALUE_BYTES + name.len());
            let attributes = operation.attributes.iter().map(attribute_bytes);
            let own = label.name.len() + label.unmodelled.len() + OPERAND_BYTES * (inputs.len() + outputs.len());
            self.allowance.spend(1, own + operation.op_type().len() + names.chain(attributes).sum::<usize>())?;
            let copy = graph.add_node(place, operation, Label::default());
            graph.set_inputs(copy, &inputs);
            for output in outputs {
                match output {
                    Some((original, name)) => {
                        self.values.insert(original, Some(graph.add_node_output(copy, name)));
                    }
                    None => graph.add_omitted_output(copy),
                }
            }
            sharding::retarget(&mut label, |value| self.value(value));
            graph.set_label(copy, label);
        }
        Ok(())
    }

    /// `None` if the attribute refers to one that the call does not give.
    fn resolve(&self, attribute: Attribute) -> Option<Attribute> {
        let AttributeValue::Reference(wanted) = &attribute.value else { return Some(attribute) };
        let argument = self.arguments.iter().find(|argument| argument.name == *wanted)?;
        Some(Attribute { name: attribute.name, ..argument.clone() })
    }

    fn scope(&mut self, graph: &mut Graph, original: ScopeId) -> Result<ScopeId> {
        if self.depth > MAX_NESTING {
            invalid!("inlining its functions would nest subgraphs more than {MAX_NESTING} deep");
        }
        let label: Label = graph.scope(original).label().clone();
        let ports = graph.scope(original).inputs().chain(graph.scope(original).initializers());
        let names = ports.chain(graph.scope(original).outputs()).map(|value| VALUE_BYTES + value.name().len());
        self.allowance.spend(0, VALUE_BYTES + label.name.len() + label.unmodelled.len() + names.sum::<usize>())?;
        let copy = graph.add_scope(label);
        let given: Vec<ValueId> = graph
            .scope(original)
            .values()
            .take_while(|value| value.any_producer().is_none())
            .map(|value| value.id)
            .collect();
        for id in given {
            let value = graph.value(id);
            let (name, definition) = (value.name().clone(), value.definition().clone());
            let new = match value.declaration().filter(|_| value.is_input()) {
                Some(declaration) => graph.add_input(copy, name, declaration.clone()),
                None => graph.add_value(copy, name, Definition::Given),
            };
            graph.define(new, definition);
            self.values.insert(id, Some(new));
        }
        self.depth += 1;
        self.nodes(graph, original, Place::End(copy))?;
        self.depth -= 1;
        for (value, declaration) in
            graph.scope(original).exposed().map(|(value, declared)| (value.id, declared.cloned())).collect::<Vec<_>>()
        {
            graph.add_output(copy, self.returned(graph, value)?, declaration);
        }
        Ok(copy)
    }
}

/// Tensors are shared, not copied.
fn attribute_bytes(attribute: &Attribute) -> usize {
    let value = match &attribute.value {
        AttributeValue::String(text) => text.len(),
        AttributeValue::Floats(values) => size_of_val(&values[..]),
        AttributeValue::Ints(values) => size_of_val(&values[..]),
        AttributeValue::Tensors(tensors) => size_of_val(&tensors[..]),
        AttributeValue::Strings(texts) => texts.iter().map(|text| size_of::<Name>() + text.len()).sum(),
        _ => 0,
    };
    size_of::<Attribute>() + attribute.name.len() + attribute.unmodelled.len() + value
}
