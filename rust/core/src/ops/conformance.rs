//! Holding a node against a version of its operator.

use rustc_hash::FxHashMap;

use super::schema::Signature;
use crate::ir::{Attribute, AttributeValue, Container, DType, Fact, Node, Value};

impl Signature {
    pub fn has_attribute(&self, attribute: &Attribute) -> bool {
        self.attributes().any(|(name, _)| attribute.name == name)
    }

    pub fn has_as_default(&self, attribute: &Attribute) -> bool {
        self.defaults().any(|default| default.name == attribute.name && default.value.is_same(&attribute.value))
    }

    /// The attributes whose default is one number or string.
    pub fn defaults(&self) -> impl Iterator<Item = Attribute> {
        self.attributes().filter_map(|(name, default)| Some((name, default?))).map(|(name, text)| {
            let number = text.parse().map(AttributeValue::Int).or_else(|_| text.parse().map(AttributeValue::Float));
            Attribute::new(name, number.unwrap_or_else(|_| text.into()))
        })
    }

    /// Whether the node has all the inputs and outputs that are not optional.
    pub fn is_complete(&self, node: Node) -> bool {
        let required = |ports: &'static str| {
            ports.split_whitespace().enumerate().filter(|(_, port)| !port.ends_with('?')).map(|(slot, _)| slot)
        };
        required(self.inputs).all(|slot| node.optional_input(slot).is_some())
            && required(self.outputs).all(|slot| node.optional_output(slot).is_some())
    }

    /// Whether the first input may be a tensor of `dtype`.
    pub fn takes(&self, dtype: DType) -> bool {
        self.inputs.split(['?', '*', ' ']).next().is_some_and(|variable| self.allows(variable, 0, dtype.0))
    }

    /// Why the node is not one of this version, as far as its types are known. The words go on with "at opset N".
    pub fn misfit(&self, node: Node) -> Option<String> {
        if let Some(attribute) = node.attributes().iter().find(|attribute| !self.has_attribute(attribute)) {
            return Some(format!("it has no attribute {:?}", attribute.name));
        }
        let mut bound = FxHashMap::default();
        let mut misfit = |kind, ports: &'static str, slot: usize, value: Option<Value>| {
            let (value, variadic) = (value?, ports.rsplit(' ').next().filter(|last| last.ends_with('*')));
            let Some(port) = ports.split_whitespace().nth(slot).or(variadic) else {
                return Some(format!("it has no {kind} {}", slot + 1));
            };
            let (variable, (container, dtype)) = (port.trim_end_matches(['?', '*']), type_of(value)?);
            if !self.allows(variable, container, dtype.0) {
                let wrapping = ["", "a sequence of ", "an optional ", "an optional sequence of "][container];
                return Some(format!("its {kind} {} cannot be {wrapping}{dtype}", slot + 1));
            }
            let first = if port.ends_with('*') { dtype } else { *bound.entry(variable).or_insert(dtype) };
            (first != dtype).then(|| format!("it cannot mix {first} and {dtype}"))
        };
        None.or_else(|| node.input_slots().enumerate().find_map(|(slot, it)| misfit("input", self.inputs, slot, it)))
            .or_else(|| node.output_slots().enumerate().find_map(|(slot, it)| misfit("output", self.outputs, slot, it)))
    }
}

/// The kind of container, in the order of the list, and the element type.
fn type_of(value: Value) -> Option<(usize, DType)> {
    let known = known_type(value);
    Some(match known.container {
        None => (0, known.dtype?),
        Some(Container::Sequence(dtype)) => (1, dtype?),
        Some(Container::OptionalTensor(dtype)) => (2, dtype?),
        Some(Container::OptionalSequence(dtype)) => (3, dtype?),
    })
}

/// What inference says, or else the model: unlike a shape, a declared type does not go stale.
pub fn known_type(value: Value) -> Fact {
    let Fact { dtype, container, .. } = *value.fact();
    if dtype.is_some() || container.is_some() {
        return Fact { dtype, container, ..Fact::default() };
    }
    let as_output =
        || value.scope().declared_outputs().find(|(output, _)| *output == value).map(|(_, declared)| declared);
    value.is_output().then(as_output).flatten().or(value.declaration()).map(Fact::of_type).unwrap_or_default()
}
