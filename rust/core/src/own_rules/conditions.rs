//! What must hold of the nodes that were found: their attributes, constants and types, and who else reads them.

use indexmap::IndexMap;

use super::search::{Found, Literal};
use super::side::{Call, Role, Side, find};
use crate::dim::Dim;
use crate::ir::{
    AttributeValue, Class, DType, Known, Name, Node, Number, Op, Param, Reason, Tensor, User, ensure, normalize_axis,
};

const ATTRIBUTE_DIFFERS: &str = "an attribute differs from the rule's, or the rule does not name it";
const CONSTANT_DIFFERS: &str = "a constant differs from the rule's in value, type or shape";

/// What each name after an `@` stands for, which is nothing if the node leaves it out and it has no default.
#[derive(Default)]
pub struct Bindings(IndexMap<Name, Option<AttributeValue>>);

impl Bindings {
    pub fn get(&self, name: &Name) -> Option<&AttributeValue> {
        self.0.get(name)?.as_ref()
    }

    fn bind(&mut self, name: &Name, value: Option<&AttributeValue>) -> Known<()> {
        let earlier = self.0.entry(name.clone()).or_insert_with(|| value.cloned());
        ensure(are_same(earlier.as_ref(), value), "one @name of the rule would stand for two values")
    }
}

fn are_same(a: Option<&AttributeValue>, b: Option<&AttributeValue>) -> bool {
    a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| a.is_same(b))
}

pub fn hold(side: &Side, found: &Found) -> Known<Bindings> {
    let mut bindings = Bindings::default();
    for (call, node) in found.nodes() {
        ensure(!node.is_kept(), "{keep} names one of its operators")?;
        attributes(&side.calls[call], node, &mut bindings)?;
    }
    found.constants.iter().try_for_each(|literal| constant(side, literal, &mut bindings))?;
    types(side, found)?;
    let is_returned = |value| side.outputs.iter().any(|&output| found.value(output) == Some(value));
    let is_inside = |(user, _)| matches!(user, User::Node(user) if found.has(found.anchor.graph.node(user)));
    let mut inner = found.nodes().flat_map(|(_, node)| node.outputs()).filter(|&value| !is_returned(value));
    ensure(inner.all(|value| value.uses().all(is_inside)), "a value that the rule does not return is read elsewhere")?;
    Ok(bindings)
}

fn attributes(call: &Call, node: Node, bindings: &mut Bindings) -> Known<()> {
    for name in call.attributes.iter().chain(node.attributes()).map(|attribute| &attribute.name) {
        let [wanted, given] = [&call.attributes, node.attributes()].map(|own| find(own, name));
        let [wanted, given] = [wanted, given].map(|value| value.or_else(|| find(&call.defaults, name)));
        if let Some(AttributeValue::Reference(reference)) = wanted {
            bindings.bind(reference, given)?;
            continue;
        }
        let is_alike = match (wanted, given) {
            (Some(&AttributeValue::Int(a)), Some(&AttributeValue::Int(b))) if name == "axis" => {
                same_axes(node, &[a], &[b])
            }
            (Some(AttributeValue::Ints(a)), Some(AttributeValue::Ints(b))) if name == "axes" => same_axes(node, a, b),
            (Some(only), None) | (None, Some(only)) => says_nothing(node, name, only),
            _ => false,
        };
        ensure(is_alike || are_same(wanted, given), ATTRIBUTE_DIFFERS)?;
    }
    Ok(())
}

/// Whether the lists name the same axes of the first input, from whichever end they count.
fn same_axes(node: Node, a: &[i64], b: &[i64]) -> bool {
    let counts_input = node.op().is_standard(node.opset())
        && !matches!(node.op(), Op::ConcatFromSequence | Op::OneHot | Op::Unsqueeze);
    let rank = node.optional_input(0).and_then(|input| input.rank().ok()).filter(|_| counts_input);
    let counted = |axes: &[i64]| axes.iter().map(|&axis| normalize_axis(axis, rank?).ok()).collect::<Option<Vec<_>>>();
    counted(a).is_some_and(|a| Some(a) == counted(b))
}

/// Defaults that depend on the rank, which the specification therefore gives only in words.
fn says_nothing(node: Node, name: &Name, value: &AttributeValue) -> bool {
    let is_windowed = matches!(node.op(), Op::AveragePool | Op::Conv | Op::ConvTranspose | Op::LpPool | Op::MaxPool);
    match (&name[..], value) {
        (b"strides" | b"dilations", AttributeValue::Ints(steps)) => is_windowed && steps.iter().all(|&step| step == 1),
        (b"pads" | b"output_padding", AttributeValue::Ints(pads)) => is_windowed && pads.iter().all(|&pad| pad == 0),
        (b"kernel_shape", AttributeValue::Ints(kernel)) if matches!(node.op(), Op::Conv | Op::ConvTranspose) => {
            node.input(1).fixed_shape().is_ok_and(|weight| weight.get(2..) == Some(kernel))
        }
        _ => false,
    }
}

fn constant(side: &Side, literal: &Literal, bindings: &mut Bindings) -> Known<()> {
    let Role::Constant(attribute) = &side.values[literal.index] else { unreachable!("a literal is a constant") };
    let (given, differs) = (&literal.tensor, Reason(CONSTANT_DIFFERS));
    let value = match &attribute.value {
        AttributeValue::Reference(reference) => {
            let value = as_attribute(&attribute.name, given).ok_or(differs)?;
            bindings.bind(reference, Some(&value)).map(|()| value)?
        }
        value => value.clone(),
    };
    let mut wanted = value.tensor().ok_or(differs)?;
    let is_castable = |dtype: DType| dtype.is_float() || dtype.integer_range().is_some();
    if literal.is_cast && is_castable(given.dtype()) {
        wanted = Tensor::from_numbers(given.dtype(), wanted.dims(), wanted.numbers()?);
    }
    // Axes of size 1 make no difference to an operand that is broadcast against one that has as many.
    let (reader, rank) = (literal.reader, wanted.dims().len().max(given.dims().len()));
    let mut others = reader.input_slots().enumerate().filter(|&(slot, _)| slot != literal.slot).filter_map(|it| it.1);
    let is_broadcast = reader.op().class() == Class::Broadcast && others.any(|it| it.rank().is_ok_and(|it| it >= rank));
    if is_broadcast && wanted.count() == 1 && given.count() == 1 {
        wanted = wanted.reshaped(given.dims());
    }
    let is_axes = Param::Axes.slot(reader.op(), reader.opset()) == Some(literal.slot);
    ensure(wanted.equals(given)? || (is_axes && same_axes(reader, &wanted.integers()?, &given.integers()?)), differs.0)
}

/// The value of the attribute `name` of a Constant node that comes nearest to `tensor`.
fn as_attribute(name: &Name, tensor: &Tensor) -> Option<AttributeValue> {
    if name == "value" {
        return Some(AttributeValue::Tensor(tensor.clone()));
    }
    let numbers = tensor.is_small().then(|| tensor.numbers().ok())??;
    match (&name[..], &numbers[..]) {
        (b"value_float", &[number]) => Some((number.to_f64() as f32).into()),
        (b"value_int", &[Number::Int(number)]) => Some(number.into()),
        (b"value_floats", _) => Some(AttributeValue::Floats(numbers.iter().map(|it| it.to_f64() as f32).collect())),
        (b"value_ints", _) => tensor.integers().ok().map(Into::into),
        _ => None,
    }
}

fn types(side: &Side, found: &Found) -> Known<()> {
    const DIFFERS: &str = "a value is not known to have the type or shape that the rule states";
    let mut sizes = IndexMap::<&Name, &Dim>::new();
    for (value, stated) in side.types.iter().filter_map(|(index, stated)| Some((found.value(*index)?, stated))) {
        ensure(stated.dtype().is_none_or(|dtype| value.dtype() == Ok(dtype)), DIFFERS)?;
        ensure(stated.container.is_none_or(|kind| value.fact().container == Some(kind)), DIFFERS)?;
        let Some(extents) = stated.shape() else { continue };
        ensure(value.rank() == Ok(extents.len()), DIFFERS)?;
        for (extent, dim) in extents.iter().map(|stated| &stated.extent).zip(value.shape()?) {
            ensure(extent.size().is_none_or(|size| *dim == size), DIFFERS)?;
            ensure(extent.name().is_none_or(|name| *sizes.entry(name).or_insert(dim) == dim), DIFFERS)?;
        }
    }
    Ok(())
}
