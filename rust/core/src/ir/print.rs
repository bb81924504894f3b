//! Nodes in ONNX's text syntax, for people: weights show their type and dims only, and subgraphs are left out.

use std::fmt::{Display, Formatter, Result, Write};

use bstr::ByteSlice;

use super::{Attribute, AttributeValue, Container, DType, Fact, Node, Number, Tensor, Value};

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

fn element_type(dtype: Option<DType>) -> String {
    match dtype {
        Some(DType::F32) => "float".into(),
        Some(DType::F64) => "double".into(),
        _ => dtype.map_or("undefined".into(), |dtype| dtype.to_string()),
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

impl Display for Attribute {
    fn fmt(&self, out: &mut Formatter) -> Result {
        name(out, &self.name)?;
        out.write_str(" = ")?;
        match &self.value {
            AttributeValue::Float(value) => write!(out, "{value:?}"),
            AttributeValue::Int(value) => write!(out, "{value}"),
            AttributeValue::String(text) => write!(out, "{text:?}"),
            AttributeValue::Floats(values) if values.len() as u64 <= MAX_ELEMENTS => write!(out, "{values:?}"),
            AttributeValue::Ints(values) if values.len() as u64 <= MAX_ELEMENTS => write!(out, "{values:?}"),
            AttributeValue::Strings(texts) if texts.len() as u64 <= MAX_ELEMENTS => write!(out, "{texts:?}"),
            AttributeValue::Tensor(tensor) => write!(out, "{tensor}"),
            AttributeValue::Reference(other) => out.write_char('@').and_then(|()| name(out, other)),
            _ => out.write_str("..."),
        }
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
            list(out, self.attributes(), |out, own| own.fmt(out))?;
            out.write_char('>')?;
        }
        out.write_str(" (")?;
        list(out, self.input_slots(), reference)?;
        out.write_char(')')
    }
}
