//! What each version of each standard operator accepts. `signatures.txt` has the data, and says how it is written.

use std::sync::LazyLock;

use bstr::BStr;
use rustc_hash::FxHashMap;

use crate::ir::{Attribute, AttributeValue, Container, DType, Fact, Node, Value};

pub struct Signature {
    pub since: i64,
    inputs: &'static str,
    outputs: &'static str,
    variables: &'static str,
    attributes: &'static str,
}

/// All versions of an operator, oldest first. None for a name that ONNX does not define.
pub fn history(name: &[u8]) -> &'static [Signature] {
    all().get(name).map_or(&[], Vec::as_slice)
}

/// The standard operator that has this name, but for its case.
pub fn resembling(name: &[u8]) -> Option<&'static BStr> {
    all().keys().find(|known| known.eq_ignore_ascii_case(name)).map(|&known| known.into())
}

fn all() -> &'static FxHashMap<&'static [u8], Vec<Signature>> {
    static ALL: LazyLock<FxHashMap<&[u8], Vec<Signature>>> = LazyLock::new(|| {
        let mut all = FxHashMap::<_, Vec<_>>::default();
        for line in include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#')) {
            let (name, signature) = Signature::parse(line).expect("the list is well formed");
            all.entry(name.as_bytes()).or_default().push(signature);
        }
        all
    });
    &ALL
}

pub fn in_force(history: &[Signature], opset: i64) -> Option<&Signature> {
    history.iter().rfind(|signature| signature.since <= opset)
}

impl Signature {
    fn parse(line: &'static str) -> Option<(&'static str, Self)> {
        let parts: Vec<&str> = line.split(';').map(str::trim).collect();
        let [head, inputs, outputs, variables, attributes] = parts[..] else { return None };
        let (name, since) = head.split_once(' ')?;
        Some((name, Self { since: since.parse().ok()?, inputs, outputs, variables, attributes }))
    }

    pub fn has_attribute(&self, attribute: &Attribute) -> bool {
        look_up(self.attributes, &attribute.name).is_some()
    }

    pub fn has_as_default(&self, attribute: &Attribute) -> bool {
        self.defaults().any(|default| default.name == attribute.name && default.value.is_same(&attribute.value))
    }

    /// The attributes whose default is one number or string.
    pub fn defaults(&self) -> impl Iterator<Item = Attribute> {
        self.attributes.split_whitespace().filter_map(|entry| entry.split_once('=')).map(|(name, text)| {
            let number = text.parse().map(AttributeValue::Int).or_else(|_| text.parse().map(AttributeValue::Float));
            Attribute::new(name, number.unwrap_or_else(|_| text.into()))
        })
    }

    pub fn takes_inputs(&self, count: usize) -> bool {
        let ports = self.inputs.split_whitespace();
        let required = ports.clone().filter(|port| !port.ends_with('?')).count();
        count >= required && (self.inputs.ends_with('*') || count <= ports.count())
    }

    /// Whether the node has all the inputs and outputs that are not optional.
    pub fn is_complete(&self, node: Node) -> bool {
        let required = |ports: &'static str| {
            ports.split_whitespace().enumerate().filter(|(_, port)| !port.ends_with('?')).map(|(slot, _)| slot)
        };
        required(self.inputs).all(|slot| node.optional_input(slot).is_some())
            && required(self.outputs).all(|slot| node.optional_output(slot).is_some())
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
            if !self.allows(variable, container, dtype) {
                let wrapping = ["", "a sequence of ", "an optional ", "an optional sequence of "][container];
                return Some(format!("its {kind} {} cannot be {wrapping}{dtype}", slot + 1));
            }
            let first = if port.ends_with('*') { dtype } else { *bound.entry(variable).or_insert(dtype) };
            (first != dtype).then(|| format!("it cannot mix {first} and {dtype}"))
        };
        None.or_else(|| node.input_slots().enumerate().find_map(|(slot, it)| misfit("input", self.inputs, slot, it)))
            .or_else(|| node.output_slots().enumerate().find_map(|(slot, it)| misfit("output", self.outputs, slot, it)))
    }

    fn allows(&self, variable: &str, container: usize, dtype: DType) -> bool {
        let codes = look_up(self.variables, variable.as_bytes()).and_then(|all| all.split('/').nth(container));
        codes.unwrap_or_default().split(',').any(|run| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&dtype.0))
        })
    }
}

/// In a list of `name` and `name=value`.
fn look_up(list: &'static str, name: &[u8]) -> Option<&'static str> {
    let mut entries = list.split_whitespace().map(|entry| entry.split_once('=').unwrap_or((entry, "")));
    entries.find(|(key, _)| key.as_bytes() == name).map(|(_, value)| value)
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
