//! Functions in ONNX's text syntax. The `onnx` package has a parser, but importing it takes longer than most runs.

use super::Checked;
use super::lexer::Lexer;
use super::side::{Call, Side};
use crate::ir::{Attribute, AttributeValue, DType, Declaration, Extent, Name, Number, OpsetImport, Tensor};

pub fn functions(text: &str) -> Checked<Vec<Side>> {
    let (mut lexer, mut sides) = (Lexer::new(text), Vec::new());
    while sides.is_empty() || !lexer.is_at_end() {
        let mut side = Side::default();
        if let Err(fault) = function(&mut lexer, &mut side) {
            let within = if side.name.is_empty() { String::new() } else { format!(", in {}", side.name) };
            return Err(format!("line {}{within}: {fault}", lexer.line()));
        }
        sides.push(side);
    }
    Ok(sides)
}

fn function(lexer: &mut Lexer, side: &mut Side) -> Checked {
    side.imports = lexer.angled(header_entry)?.concat();
    side.name = lexer.name()?.to_string();
    side.defaults = lexer.angled(parameter)?.into_iter().flatten().collect();
    let inputs = lexer.list("(", ")", typed_name)?;
    lexer.expect("=>")?;
    let outputs = lexer.list("(", ")", typed_name)?;
    let inner = lexer.angled(typed_name)?;
    inputs.iter().try_for_each(|(name, _)| side.add_input(name.clone()))?;
    lexer.expect("{")?;
    while !lexer.takes("}") {
        node(lexer, side)?;
    }
    outputs.iter().try_for_each(|(name, _)| side.add_output(name))?;
    let mut typed = [inputs, outputs, inner].into_iter().flatten().filter_map(|(name, stated)| Some((name, stated?)));
    typed.try_for_each(|(name, stated)| side.add_type(&name, stated))
}

fn header_entry(lexer: &mut Lexer) -> Checked<Vec<OpsetImport>> {
    let key = lexer.peek_word();
    if !["opset_import", "domain", "doc_string", "overload"].contains(&key) {
        return lexer.expected("`domain` or `opset_import`");
    }
    lexer.expect(key).and_then(|()| lexer.expect(":"))?;
    if key != "opset_import" {
        return lexer.string().map(|_| Vec::new());
    }
    lexer.list("[", "]", |lexer| {
        let domain = plain_domain(lexer.string()?);
        lexer.expect(":")?;
        Ok(OpsetImport::new(domain, lexer.number("a version")?))
    })
}

fn plain_domain(domain: Name) -> Name {
    if domain == "ai.onnx" { Name::default() } else { domain }
}

fn named(name: Name, value: AttributeValue) -> Attribute {
    Attribute { name, ..Attribute::new("", value) }
}

/// An attribute of the function, as in `<perm, axis = 1>`. Only one that has a default is returned.
fn parameter(lexer: &mut Lexer) -> Checked<Option<Attribute>> {
    let (name, kind) = (lexer.name()?, kind(lexer)?);
    lexer.takes("=").then(|| Ok(named(name, attribute_value(lexer, &kind)?))).transpose()
}

/// The type after an attribute's name, which is empty where it is left out.
fn kind(lexer: &mut Lexer) -> Checked<Name> {
    if lexer.takes(":") { lexer.name() } else { Ok(Name::default()) }
}

fn node(lexer: &mut Lexer, side: &mut Side) -> Checked {
    if lexer.sees("[") {
        lexer.list("[", "]", Lexer::name)?;
    }
    if !lexer.sees_name() && !lexer.sees(",") {
        return lexer.expected("a node or `}`");
    }
    let outputs = lexer.list("", "=", optional_name).or_else(|_| lexer.expected("`,` or `=`"))?;
    let mut path = vec![lexer.name()?];
    while lexer.takes(".") {
        path.push(lexer.name()?);
    }
    let (op_type, domain) = (path.pop().unwrap_or_default(), plain_domain(bstr::join(".", path).into()));
    let mut attributes = lexer.angled(attribute)?;
    let inputs = lexer.list("(", ")", optional_name)?;
    attributes.extend(lexer.angled(attribute)?);
    side.add_call(Call { domain, op_type, attributes, ..Call::default() }, inputs, outputs)
}

fn optional_name(lexer: &mut Lexer) -> Checked<Name> {
    if lexer.sees_name() { lexer.name() } else { Ok(Name::default()) }
}

fn attribute(lexer: &mut Lexer) -> Checked<Attribute> {
    let (name, kind) = (lexer.name()?, kind(lexer)?);
    lexer.expect("=")?;
    // ONNX's parser would take the 2 of `value_float = 2` for an integer.
    let kind = name.strip_prefix(b"value_").filter(|_| kind.is_empty()).map_or(kind, Name::from);
    Ok(named(name, attribute_value(lexer, &kind)?))
}

fn attribute_value(lexer: &mut Lexer, kind: &[u8]) -> Checked<AttributeValue> {
    if lexer.takes("@") {
        return lexer.name().map(AttributeValue::Reference);
    }
    if lexer.sees("[") {
        return list(lexer, kind);
    }
    if lexer.sees("\"") {
        return lexer.string().map(AttributeValue::String);
    }
    if let Some(stated) = tensor_type(lexer)? {
        return tensor(lexer, &stated).map(AttributeValue::Tensor);
    }
    let integer = (kind != b"float").then(|| lexer.try_number().map(AttributeValue::Int)).flatten();
    match integer.or_else(|| lexer.try_number().map(AttributeValue::Float)) {
        Some(number) => Ok(number),
        None => lexer.expected("a number, string, list, tensor or @name (a rule cannot hold a subgraph)"),
    }
}

fn list(lexer: &mut Lexer, kind: &[u8]) -> Checked<AttributeValue> {
    let start = *lexer;
    let mut ahead = start;
    if kind == b"strings" || (ahead.takes("[") && ahead.sees("\"")) {
        return lexer.list("[", "]", Lexer::string).map(AttributeValue::Strings);
    }
    if kind != b"floats"
        && let Ok(integers) = lexer.list("[", "]", |lexer| lexer.number(""))
    {
        return Ok(AttributeValue::Ints(integers));
    }
    *lexer = start;
    lexer.list("[", "]", |lexer| lexer.number("a number")).map(AttributeValue::Floats)
}

/// `float` is a scalar, `float[]` has any rank, and `float[N,?,3]` has that shape.
fn tensor_type(lexer: &mut Lexer) -> Checked<Option<Declaration>> {
    let word = lexer.peek_word();
    let Some(dtype) = DType::in_text(word) else { return Ok(None) };
    lexer.expect(word)?;
    let extent = |lexer: &mut Lexer| match lexer.try_number() {
        Some(size) => Ok(Extent::Value(size).into()),
        None if lexer.takes("?") => Ok(Extent::Unstated.into()),
        None => Ok(Extent::Named(lexer.name()?).into()),
    };
    let shape =
        if lexer.sees("[") { Some(lexer.list("[", "]", extent)?).filter(|it| !it.is_empty()) } else { Some(vec![]) };
    Ok(Some(Declaration::of_tensor(Some(dtype), shape)))
}

fn typed_name(lexer: &mut Lexer) -> Checked<(Name, Option<Declaration>)> {
    let stated = tensor_type(lexer)?;
    Ok((lexer.name()?, stated))
}

fn tensor(lexer: &mut Lexer, stated: &Declaration) -> Checked<Tensor> {
    let dims = stated.shape().and_then(|shape| shape.iter().map(|dim| dim.extent.size()).collect::<Option<Vec<_>>>());
    let (Some(dtype), Some(dims)) = (stated.dtype(), dims) else { return Err("a tensor needs a fixed shape".into()) };
    let name = optional_name(lexer)?;
    lexer.takes("=");
    let stored = if dtype.is_half() { DType::U16 } else { dtype };
    let numbers = lexer.list("{", "}", |lexer| match (stored, stored.integer_range()) {
        (DType::F32, _) => lexer.number("a number").map(|number: f32| Number::Float(number.into())),
        (DType::F64, _) => lexer.number("a number").map(Number::Float),
        (_, Some(range)) => {
            let what = if dtype.is_half() {
                format!("the bits of a {dtype}, as a whole number")
            } else {
                format!("a {dtype}")
            };
            let number = lexer.number(&what)?;
            let fits = (range.min..=range.max).contains(&number);
            fits.then_some(Number::Int(number)).ok_or_else(|| format!("{number} is out of the range of {dtype}"))
        }
        _ => Err(format!("a rule cannot hold a tensor of {dtype}")),
    })?;
    if dtype.size_of(&dims) != dtype.size_of(&[numbers.len() as i64]) {
        return Err(format!("a tensor of shape {dims:?} cannot have {} elements", numbers.len()));
    }
    let elements = Tensor::from_numbers(stored, &dims, numbers).elements().clone();
    Ok(Tensor::from_parts(dtype, &dims, elements, name, Vec::new()))
}
