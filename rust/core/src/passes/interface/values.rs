//! Making inputs constants.

use super::{describe, find_input};
use crate::ir::{DType, Declaration, DeclaredDim, Definition, Graph, Number, ScopeId, Tensor, Value, ValueId};
use crate::{Error, Host, InputValue, Literal, Options, Result};

/// One number can ask for a tensor of any size.
const MAX_FILLED_BYTES: u64 = 64 << 20;
/// Above this, a float may not be the whole number that was written.
const MAX_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub fn ensure_no_conflict(options: &Options, host: &dyn Host) -> Result<()> {
    for (name, _) in &options.input_values {
        let is_pinned = options.input_shapes.iter().any(|(pinned, _)| pinned == name);
        if is_pinned || options.inputs.contains(name) {
            let [own, other] = ["input_values", if is_pinned { "input_shapes" } else { "inputs" }];
            let [own, other] = [own, other].map(|option| host.spell(option, &[]));
            refuse!("{own} makes {name:?} a constant, so {other} cannot name it too");
        }
    }
    Ok(())
}

/// Applies `input_values`. Dims are pinned first, since they may say what shape a number fills.
pub fn set_values(graph: &mut Graph, options: &Options, host: &dyn Host) -> Result<()> {
    for (name, value) in &options.input_values {
        let id = find_input(graph, name, options)?;
        let tensor = tensor_for(graph.value(id), value, host)?;
        graph.define(id, Definition::Dense(tensor));
        graph.declare(id, None);
        let others: Vec<ValueId> = graph.main().inputs().map(|input| input.id).filter(|&other| other != id).collect();
        graph.retain_inputs(ScopeId::MAIN, &others);
    }
    Ok(())
}

fn tensor_for(input: Value, value: &InputValue, host: &dyn Host) -> Result<Tensor> {
    let (name, declared) = (input.name(), input.declaration());
    let Some(dtype) = declared.and_then(Declaration::dtype) else {
        refuse!("the input {name:?} cannot be given a value, because it is not a tensor of a stated type")
    };
    if !dtype.is_float() && whole_range(dtype).is_none() {
        refuse!("the input {name:?} cannot be given a value, because its type is {dtype}");
    }
    let convert = |&literal: &Literal| match number_for(dtype, literal) {
        Ok(number) => Ok(number),
        Err(wanted) => refuse!("the input {name:?} is of type {dtype}, and takes {wanted}, not {literal}"),
    };
    let numbers: Vec<Number> = value.elements.iter().map(convert).collect::<Result<_>>()?;
    let shape = declared.and_then(Declaration::shape);
    let Some(dims) = shape.map_or(Some(value.dims.clone()), |shape| fit(&value.dims, shape)) else {
        if value.dims.is_empty() {
            let remedy = host.phrase("give all its elements, or pin its dims with {dims}");
            refuse!("one number cannot fill the input {}, whose shape is not fixed; {remedy}", describe(input));
        }
        refuse!("a value of shape {:?} does not fit the input {}", value.dims, describe(input))
    };
    if value.dims.is_empty() && dtype.size_of(&dims).is_none_or(|bytes| bytes > MAX_FILLED_BYTES) {
        refuse!("one number fills at most {} MiB, and the input {} is larger", MAX_FILLED_BYTES >> 20, describe(input));
    }
    let count = if dims.contains(&0) { 0 } else { dims.iter().product::<i64>() as usize };
    Ok(Tensor::from_numbers(dtype, &dims, numbers.into_iter().cycle().take(count)))
}

/// The dims of the constant. A list may leave out leading axes of size 1.
fn fit(given: &[i64], declared: &[DeclaredDim]) -> Option<Vec<i64>> {
    let sizes = declared.iter().map(|dim| dim.extent.size());
    match (given, declared) {
        ([] | [1], []) => Some(Vec::new()),
        ([], [only]) => Some(vec![only.extent.size().unwrap_or(1)]),
        ([], _) => sizes.collect(),
        _ => {
            let dims = [&vec![1; declared.len().checked_sub(given.len())?], given].concat();
            sizes.zip(&dims).all(|(size, &dim)| size.is_none_or(|size| size == dim)).then_some(dims)
        }
    }
}

fn whole_range(dtype: DType) -> Option<(i128, i128)> {
    let unsigned = (dtype == DType::U64).then_some((0, u64::MAX.into()));
    dtype.integer_range().map(|range| (range.min.into(), range.max.into())).or(unsigned)
}

/// The error says what the type takes.
fn number_for(dtype: DType, literal: Literal) -> std::result::Result<Number, String> {
    let (whole, real) = match literal {
        Literal::Whole(whole) => (Some(whole), whole as f64),
        Literal::Real(real) => ((real.fract() == 0.0 && real.abs() <= MAX_EXACT_FLOAT).then_some(real as i128), real),
    };
    let Some((min, max)) = whole_range(dtype) else {
        let stored = Tensor::from_floats(dtype, &[], [real]).fill();
        let overflows = real.is_finite() && stored.is_some_and(|stored| stored.to_f64().is_infinite());
        return if overflows { Err("numbers within its range".into()) } else { Ok(Number::Float(real)) };
    };
    match whole.filter(|whole| (min..=max).contains(whole)) {
        // The upper half of uint64 wraps, and keeps its bits.
        Some(whole) => Ok(Number::Int(whole as i64)),
        None if dtype == DType::BOOL => Err("true or false".into()),
        None => Err(format!("whole numbers from {min} to {max}")),
    }
}
