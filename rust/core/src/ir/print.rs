//! The IR in ONNX's text syntax, for people: weights show their type and dims only, and names need not be unique.
//! The alternate form, `{:#}`, leaves out subgraphs.

use std::fmt::{Display, Formatter, Result, Write};

use bstr::ByteSlice;

use super::{Attribute, AttributeValue, Container, DType, Fact, Node, Number, Scope, Tensor, Value};

/// Longer tensors and lists are cut short.
const MAX_ELEMENTS: u64 = 16;

fn list<T>(
    out: &mut Formatter,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Formatter, T) -> Result,
) -> Result {
    items.into_iter().enumerate().try_for_each(|(index, item)| {
        out.write_str(if index > 0 { ", " } else { "" })?;
        write(out, item)
    })
}

fn name(out: &mut Formatter, name: &[u8]) -> Result {
    let is_plain = name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain { write!(out, "{}", name.as_bstr()) } else { write!(out, "{:?}", name.as_bstr()) }
}

fn reference(out: &mut Formatter, value: Option<Value>) -> Result {
    name(out, value.map_or(&[], |value| value.name()))
}

fn typed(out: &mut Formatter, value: Value) -> Result {
    if value.fact().dtype.is_some() || value.fact().container.is_some() {
        write!(out, "{} ", value.fact())?;
    }
    name(out, value.name())
}

fn element_type(dtype: Option<DType>) -> String {
    match dtype {
        Some(DType::F32) => "float".into(),
        Some(DType::F64) => "double".into(),
        _ => dtype.map_or("undefined".into(), |dtype| dtype.to_string()),
    }
}

impl DType {
    /// The type that the text syntax calls `word`.
    pub fn in_text(word: &str) -> Option<Self> {
        (Self::F32.0..=Self::F6_E3M2.0).map(Self).find(|&dtype| element_type(Some(dtype)) == word)
    }
}

fn elements(out: &mut Formatter, tensor: &Tensor) -> Result {
    let Some(Ok(numbers)) = (tensor.count() <= MAX_ELEMENTS).then(|| tensor.numbers()) else {
        return out.write_str("{...}");
    };
    out.write_char('{')?;
    list(out, numbers, |out, number| match number {
        Number::Int(value) => write!(out, "{value}"),
        Number::Float(value) if tensor.dtype() == DType::F64 => write!(out, "{value:?}"),
        Number::Float(value) => write!(out, "{:?}", value as f32),
    })?;
    out.write_char('}')
}

impl Display for Tensor {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "{} ", Fact::of_constant(self)).and_then(|()| elements(out, self))
    }
}

impl Display for Fact {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self.container {
            Some(Container::Sequence(dtype)) => return write!(out, "seq({}[])", element_type(dtype)),
            Some(Container::OptionalTensor(dtype)) => return write!(out, "optional({}[])", element_type(dtype)),
            Some(Container::OptionalSequence(dtype)) => return write!(out, "optional(seq({}[]))", element_type(dtype)),
            None => out.write_str(&element_type(self.dtype))?,
        }
        let Some(shape) = &self.shape else { return out.write_str("[]") };
        let dims: Vec<String> =
            shape.iter().map(|dim| dim.fixed().map_or("?".into(), |size| size.to_string())).collect();
        if dims.is_empty() { Ok(()) } else { write!(out, "[{}]", dims.join(",")) }
    }
}

fn attribute(out: &mut Formatter, node: Node, attribute: &Attribute) -> Result {
    name(out, &attribute.name)?;
    out.write_str(" = ")?;
    match &attribute.value {
        AttributeValue::Float(value) => write!(out, "{value:?}"),
        AttributeValue::Int(value) => write!(out, "{value}"),
        AttributeValue::String(text) => write!(out, "{text:?}"),
        AttributeValue::Floats(values) if values.len() as u64 <= MAX_ELEMENTS => write!(out, "{values:?}"),
        AttributeValue::Ints(values) if values.len() as u64 <= MAX_ELEMENTS => write!(out, "{values:?}"),
        AttributeValue::Strings(texts) if texts.len() as u64 <= MAX_ELEMENTS => write!(out, "{texts:?}"),
        AttributeValue::Tensor(tensor) => write!(out, "{tensor}"),
        AttributeValue::Graph(scope) if !out.alternate() => write!(out, "{}", node.graph.scope(*scope)),
        AttributeValue::Reference(other) => out.write_char('@').and_then(|()| name(out, other)),
        _ => out.write_str("..."),
    }
}

/// An attribute of a node.
pub(super) struct Setting<'g>(pub Node<'g>, pub &'g Attribute);

impl Display for Setting<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        attribute(out, self.0, self.1)
    }
}

impl Display for Node<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        list(out, self.output_slots(), reference)?;
        out.write_str(" = ")?;
        for part in self.domain().split_str(".").filter(|part| !part.is_empty()) {
            name(out, part).and_then(|()| out.write_char('.'))?;
        }
        name(out, self.op_type())?;
        if !self.attributes().is_empty() {
            out.write_str(" <")?;
            list(out, self.attributes(), |out, own| attribute(out, *self, own))?;
            out.write_char('>')?;
        }
        out.write_str(" (")?;
        list(out, self.input_slots(), reference)?;
        out.write_char(')')
    }
}

impl Display for Scope<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let indent = "  ".repeat(self.ancestors().count() - 1);
        name(out, if self.label().name.is_empty() { b"graph" } else { &self.label().name })?;
        out.write_str(" (")?;
        list(out, self.inputs(), typed)?;
        out.write_str(") => (")?;
        list(out, self.outputs(), typed)?;
        out.write_char(')')?;
        let constants: Vec<_> = self.initializers().filter_map(|value| Some((value, value.constant().ok()?))).collect();
        if !constants.is_empty() {
            out.write_str(" <")?;
            list(out, constants, |out, (value, tensor)| {
                typed(out, value).and_then(|()| out.write_str(" = ")).and_then(|()| elements(out, tensor))
            })?;
            out.write_char('>')?;
        }
        out.write_str(" {\n")?;
        self.nodes().try_for_each(|node| writeln!(out, "{indent}  {node}"))?;
        write!(out, "{indent}}}")
    }
}
