//! The changes to inputs and outputs that the user asks for. They come before all else.

macro_rules! refuse {
    ($($message:tt)*) => { return Err(Error::Option(format!($($message)*))) };
}

mod cut;
mod declare;
mod defaults;
mod values;

use std::fmt::Display;

use bstr::ByteSlice;
use indexmap::IndexSet;

pub use self::cut::set_inputs;
pub use self::declare::declare_outputs;
pub use self::defaults::{mark_defaults, settle_defaults};
use crate::ir::{Declaration, DeclaredDim, Definition, Extent, Graph, Name, ScopeId, Value, ValueId};
use crate::{Error, Options, Result, dim};

/// Lists of names in messages stop after this many.
const MAX_LISTED: usize = 12;

fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len() {
        0 => "none".into(),
        count if count > MAX_LISTED => format!("{}, and {} more", items[..MAX_LISTED].join(", "), count - MAX_LISTED),
        _ => items.join(", "),
    }
}

fn describe(input: Value) -> String {
    let dim = |dim: &DeclaredDim| {
        dim.extent.size().map(|size| size.to_string()).or(dim.extent.name().map(Name::to_string)).unwrap_or("?".into())
    };
    let shape = input
        .declaration()
        .and_then(Declaration::shape)
        .map(|shape| shape.iter().map(dim).collect::<Vec<_>>().join(","));
    format!("{} [{}]", input.name(), shape.unwrap_or("any rank".into()))
}

pub fn drop_outputs(graph: &mut Graph, names: &[String]) -> Result<()> {
    let is_dropped = |output: Value| names.iter().any(|name| output.name() == name.as_str());
    if let Some(name) = names.iter().find(|name| graph.main().outputs().all(|output| output.name() != name.as_str())) {
        refuse!(
            "the model has no output {name:?}; its outputs are: {}",
            listed(graph.main().outputs().map(Value::name))
        );
    }
    if !names.is_empty() && graph.main().outputs().all(is_dropped) {
        refuse!("at least one output must stay");
    }
    for (value, declared) in graph.take_outputs(ScopeId::MAIN) {
        if !is_dropped(graph.value(value)) {
            graph.add_output(ScopeId::MAIN, value, declared);
        }
    }
    Ok(())
}

pub fn choose_outputs(graph: &mut Graph, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let mut chosen = Vec::new();
    for name in names.iter().collect::<IndexSet<_>>() {
        let Some(value) = graph.main().values().find(|value| value.name() == name.as_str()) else {
            refuse!(
                "the main graph has no tensor {name:?}; its outputs are: {}",
                listed(graph.main().outputs().map(Value::name))
            );
        };
        let declared =
            graph.main().declared_outputs().find(|(output, _)| *output == value).map(|(_, declared)| declared.clone());
        chosen.push((value.id, Some(declared.unwrap_or_default())));
    }
    let annotated = graph.take_outputs(ScopeId::MAIN).into_iter().filter(|(_, declared)| declared.is_none());
    chosen.into_iter().chain(annotated).for_each(|(value, declared)| graph.add_output(ScopeId::MAIN, value, declared));
    Ok(())
}

/// Applies `input_shapes` and `dims`. Says whether a dim that was fixed has changed.
pub fn pin(graph: &mut Graph, options: &Options) -> Result<bool> {
    if options.input_shapes.is_empty() && options.dims.is_empty() {
        return Ok(false);
    }
    let names: IndexSet<Name> =
        graph.main().inputs().filter_map(Value::declaration).flat_map(Declaration::dim_names).cloned().collect();
    let terms: IndexSet<&[u8]> =
        names.iter().flat_map(|name| std::iter::once(&name[..]).chain(summands(name))).collect();
    for (name, size) in &options.dims {
        if !terms.contains(name.as_bytes()) {
            refuse!("no input has a dim named {name:?}; the named dims are: {}", listed(&names));
        }
        ensure_size(*size, &format!("the dim {name:?}"))?;
    }
    let (mut is_resized, mut shaped) = (false, Vec::new());
    for (name, shape) in &options.input_shapes {
        let input = find_input(graph, name, options)?;
        if shaped.contains(&input) {
            refuse!("the input {:?} is given two shapes", graph.value(input).name());
        }
        shaped.push(input);
        is_resized |= set_shape(graph, input, shape, options)?;
    }
    for id in graph.main().inputs().map(|input| input.id).collect::<Vec<_>>() {
        let mut declaration = graph.value(id).declaration().cloned().unwrap_or_default();
        for dim in declaration.tensor.as_mut().and_then(|tensor| tensor.shape.as_deref_mut()).unwrap_or_default() {
            if let Some(size) = dim.extent.name().and_then(|name| bound_size(name, options)) {
                dim.extent = Extent::Value(size);
            }
        }
        graph.declare(id, Some(declaration));
    }
    Ok(is_resized)
}

fn ensure_size(size: i64, subject: &str) -> Result<()> {
    if !(0..=dim::MAX_SIZE).contains(&size) {
        refuse!("{subject} cannot be {size}: a size is between 0 and {}", dim::MAX_SIZE);
    }
    Ok(())
}

/// The names that a name such as `past + new` is the sum of. None if it has a number: exporters write `past + 1`
/// for a mask of any length.
fn summands(name: &[u8]) -> Vec<&[u8]> {
    let terms: Vec<&[u8]> = name.split_str("+").map(<[u8]>::trim_ascii).collect();
    if terms.iter().any(|term| term.iter().all(u8::is_ascii_digit)) { Vec::new() } else { terms }
}

fn bound_size(name: &[u8], options: &Options) -> Option<i64> {
    let given = |name: &[u8]| options.dims.iter().find(|(bound, _)| bound.as_bytes() == name).map(|&(_, size)| size);
    given(name).or_else(|| Some(summands(name)).filter(|terms| !terms.is_empty())?.into_iter().map(given).sum())
}

/// An empty name means the only input that callers will have to feed.
fn find_input(graph: &Graph, name: &str, options: &Options) -> Result<ValueId> {
    let required = || graph.main().inputs().filter(|input| matches!(input.definition(), Definition::Given));
    let has_value = |input: &Value| options.input_values.iter().any(|(name, _)| input.name() == name.as_str());
    let fed: Vec<Value> = required().filter(|input| !has_value(input)).collect();
    let inputs = || listed(required().map(describe));
    match (graph.main().inputs().find(|input| input.name() == name), &fed[..]) {
        (Some(input), _) => Ok(input.id),
        (None, [only]) if name.is_empty() => Ok(only.id),
        _ if name.is_empty() => refuse!("a shape needs the name of its input; the inputs are: {}", inputs()),
        _ => refuse!("the model has no input {name:?}; its inputs are: {}", inputs()),
    }
}

fn set_shape(graph: &mut Graph, id: ValueId, shape: &[Extent], options: &Options) -> Result<bool> {
    let input = graph.value(id);
    let mut declaration = input.declaration().cloned().unwrap_or_default();
    let Some(tensor) = &mut declaration.tensor else { refuse!("the input {:?} is not a tensor", input.name()) };
    let dims = tensor.shape.get_or_insert_with(|| vec![DeclaredDim::default(); shape.len()]);
    if dims.len() != shape.len() {
        refuse!("a shape of rank {} does not fit the input {}, of rank {}", shape.len(), describe(input), dims.len());
    }
    let mut is_resized = false;
    for (axis, (dim, wanted)) in
        dims.iter_mut().zip(shape).enumerate().filter(|(_, (_, wanted))| **wanted != Extent::Unstated)
    {
        if let Extent::Value(size) = wanted {
            ensure_size(*size, &format!("axis {axis} of the input {}", describe(input)))?;
        }
        if let Some(size) = dim.extent.size().filter(|_| dim.extent != *wanted) {
            if !options.overwrite_fixed_dims {
                refuse!(
                    "axis {axis} of the input {} is fixed at {size}, and the graph may rely on that",
                    describe(input)
                );
            }
            is_resized = true;
        }
        if let Some((name, size)) = dim.extent.name().and_then(|name| Some((name, bound_size(name, options)?)))
            && wanted.size().is_some_and(|wanted| wanted != size)
        {
            refuse!("the shape given for the input {} contradicts the size {size} given for {name:?}", describe(input));
        }
        dim.extent = wanted.clone();
    }
    graph.declare(id, Some(declaration));
    Ok(is_resized)
}
