//! One of a rule's two functions, with its values numbered.

use indexmap::IndexMap;

use super::Checked;
use crate::ir::{
    Attribute, AttributeValue, Declaration, Function, Graph, Name, Node, Op, Operation, OpsetImport, Value,
};

/// The search recurses once for each node.
const MAX_CALLS: usize = 256;

#[derive(Default)]
pub struct Side {
    pub name: String,
    pub imports: Vec<OpsetImport>,
    /// The defaults of the function's own attributes.
    pub defaults: Vec<Attribute>,
    /// By name. The first `inputs` of them are the inputs.
    pub values: IndexMap<Name, Role>,
    pub inputs: usize,
    pub outputs: Vec<usize>,
    /// All nodes but the constants, in order.
    pub calls: Vec<Call>,
    /// The types that the function states for its values.
    pub types: Vec<(usize, Declaration)>,
}

pub enum Role {
    Input,
    /// With the one attribute of its Constant node.
    Constant(Attribute),
    /// With the index of its call.
    Result(usize),
}

pub struct Call {
    pub domain: Name,
    pub op_type: Name,
    pub attributes: Vec<Attribute>,
    /// What the operator takes an attribute for if a node of the model leaves it out.
    pub defaults: Vec<Attribute>,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<Option<usize>>,
}

impl Call {
    pub fn is(&self, op: Op) -> bool {
        self.domain == op.domain() && self.op_type == op.name()
    }

    pub fn operation(&self, opset: i64) -> Operation {
        Operation::foreign(&self.domain, &self.op_type, opset)
    }

    fn values(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().chain(&self.outputs).flatten().copied()
    }
}

/// The value of the attribute `name`.
pub fn find<'a>(attributes: &'a [Attribute], name: &[u8]) -> Option<&'a AttributeValue> {
    attributes.iter().find(|attribute| attribute.name == name).map(|attribute| &attribute.value)
}

impl Side {
    pub fn of(function: &Function, graph: &Graph) -> Checked<Self> {
        let (name, body) = (function.id.name.to_string(), graph.scope(function.body));
        let (imports, defaults) = (function.opset_imports.clone(), function.defaults.clone());
        let mut side = Self { name, imports, defaults, ..Self::default() };
        for input in body.inputs() {
            side.inputs = side.define(input.name().clone(), Role::Input)? + 1;
        }
        body.nodes().try_for_each(|node| side.add(node))?;
        side.outputs = body.outputs().map(|output| side.look_up(output)).collect::<Checked<_>>()?;
        let stated = body.values().filter_map(|value| Some((value, value.declaration()?.clone())));
        side.types = stated.map(|(value, stated)| Ok((side.look_up(value)?, stated))).collect::<Checked<_>>()?;
        Ok(side)
    }

    fn add(&mut self, node: Node) -> Checked {
        let (domain, op_type, attributes) = (node.domain().into(), node.op_type().into(), node.attributes().to_vec());
        let mut call = Call { domain, op_type, attributes, defaults: vec![], inputs: vec![], outputs: vec![] };
        if call.attributes.iter().any(|attribute| !attribute.scopes().is_empty()) {
            return Err("a rule cannot hold a subgraph".into());
        }
        if call.is(Op::Constant) {
            let is_numeric =
                |value: &AttributeValue| matches!(value, AttributeValue::Reference(_)) || value.tensor().is_some();
            return match (&call.attributes[..], node.inputs().count(), &node.outputs().collect::<Vec<_>>()[..]) {
                ([attribute], 0, [output]) if is_numeric(&attribute.value) && attribute.name.starts_with(b"value") => {
                    self.define(output.name().clone(), Role::Constant(attribute.clone())).map(drop)
                }
                _ => Err("a Constant has one numeric value, no input and one output".into()),
            };
        }
        if self.calls.len() == MAX_CALLS {
            return Err(format!("it has more than {MAX_CALLS} nodes"));
        }
        for slot in node.input_slots() {
            call.inputs.push(slot.map(|input| self.look_up(input)).transpose()?);
        }
        for slot in node.output_slots() {
            let role = Role::Result(self.calls.len());
            call.outputs.push(slot.map(|output| self.define(output.name().clone(), role)).transpose()?);
        }
        for slots in [&mut call.inputs, &mut call.outputs] {
            while slots.pop_if(|slot| slot.is_none()).is_some() {}
        }
        self.calls.push(call);
        Ok(())
    }

    pub fn define(&mut self, name: Name, role: Role) -> Checked<usize> {
        match self.values.insert_full(name.clone(), role) {
            (index, None) => Ok(index),
            _ => Err(format!("{name} is defined twice")),
        }
    }

    fn look_up(&self, value: Value) -> Checked<usize> {
        self.values.get_index_of(value.name()).ok_or_else(|| format!("{} is not defined", value.name()))
    }

    pub fn uses(&self, domain: &Name) -> bool {
        self.calls.iter().any(|call| call.domain == *domain)
    }

    pub fn default_of(&self, name: &Name) -> Option<&AttributeValue> {
        find(&self.defaults, name)
    }

    /// The names after an `@`.
    pub fn references(&self) -> impl Iterator<Item = &Name> {
        let constants =
            self.values.values().filter_map(|role| if let Role::Constant(it) = role { Some(it) } else { None });
        let attributes = self.calls.iter().flat_map(|call| &call.attributes).chain(constants);
        attributes.filter_map(|it| if let AttributeValue::Reference(name) = &it.value { Some(name) } else { None })
    }

    fn is_read(&self, value: usize) -> bool {
        self.calls.iter().any(|call| call.inputs.contains(&Some(value)))
    }

    /// The calls that no other reads. One of them stands last in the graph, where the search starts.
    pub fn roots(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.calls.len()).filter(|&at| !self.calls[at].outputs.iter().flatten().any(|&value| self.is_read(value)))
    }

    pub fn anchors(&self, opset: i64) -> Vec<Op> {
        self.roots().map(|root| self.calls[root].operation(opset).op).collect()
    }

    /// That finding the nodes gives each value a counterpart, and that they can be found from any one of them.
    pub fn ensure_searchable(&self) -> Checked {
        let fault = |what: String| Err(format!("{} {what}", self.name));
        if self.outputs.is_empty() {
            return fault("has no output".into());
        }
        for (value, (name, role)) in self.values.iter().enumerate() {
            match (role, self.outputs.iter().filter(|&&output| output == value).count()) {
                (_, 2..) => return fault(format!("returns {name} twice")),
                (Role::Result(_), _) => {}
                (_, 1) => return fault(format!("returns {name}, which no operator computes")),
                _ if !self.is_read(value) => return fault(format!("never reads {name}")),
                _ => {}
            }
        }
        for root in self.roots().map(|root| &self.calls[root]) {
            if !root.outputs.iter().flatten().any(|value| self.outputs.contains(value)) {
                return fault(format!("has a {} that leads to no output", root.op_type));
            }
        }
        let is_link = |value: &usize| !matches!(self.values[*value], Role::Constant(_));
        let (mut reached, mut rest): (Vec<usize>, Vec<&Call>) = (Vec::new(), self.calls.iter().collect());
        let touches =
            |call: &Call, reached: &[usize]| reached.is_empty() || call.values().any(|it| reached.contains(&it));
        while let Some(next) = rest.iter().position(|call| touches(call, &reached)) {
            reached.extend(rest.swap_remove(next).values().filter(is_link));
        }
        if rest.is_empty() { Ok(()) } else { fault("has parts that share no value".into()) }
    }
}
