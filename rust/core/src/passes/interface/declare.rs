//! Types for the tensors that join the interface. ONNX wants a type for each, and for a tensor its rank too.

use crate::ir::{Declaration, DeclaredDim, Model, ScopeId, Value};
use crate::proto::{self, excerpt};
use crate::{Error, Host, Options, Result};

/// For the tensors that `outputs` has chosen, once they have their facts. Annotation then fills in their dims.
pub fn declare_outputs(model: &mut Model, options: &Options, host: &dyn Host) -> Result<()> {
    let is_chosen = |value: Value| options.outputs.iter().any(|name| value.name() == name.as_str());
    let outputs = model.graph.main().declared_outputs().enumerate();
    let (slots, values): (Vec<usize>, Vec<Value>) = outputs
        .filter(|(_, (value, declared))| !declared.is_typed() && is_chosen(*value))
        .map(|(slot, (value, _))| (slot, value))
        .unzip();
    let mut declarations = Vec::new();
    for (value, declaration) in values.iter().zip(types_and_ranks(model, &values, host)?) {
        let name = value.name();
        let Some(mut declaration) = declaration else {
            refuse!("{name:?} cannot be an output, because its type is unknown; state it in the model's value_info")
        };
        if let Some(tensor) = &mut declaration.tensor {
            if tensor.shape.is_none() {
                refuse!(
                    "{name:?} cannot be an output, because its rank is unknown; state it in the model's value_info"
                );
            }
            tensor.shape.take_if(|_| value.shape().is_ok());
        }
        declarations.push(declaration);
    }
    for (slot, declaration) in slots.into_iter().zip(declarations) {
        model.graph.declare_output(ScopeId::MAIN, slot, Some(declaration));
    }
    Ok(())
}

/// With no dim stated. What inference does not know is taken from ONNX's, and from what the model states.
pub fn types_and_ranks(model: &Model, values: &[Value], host: &dyn Host) -> Result<Vec<Option<Declaration>>> {
    let is_known = |value: &Value| {
        (value.dtype().is_ok() && value.rank().is_ok())
            || value.fact().container.and_then(proto::container_type).is_some()
    };
    let answer = match values.iter().all(is_known) {
        true => None,
        false => host.infer_types(&excerpt::without_weights(model)?)?.ok().and_then(|it| excerpt::read_answer(it).ok()),
    };
    let declare = |value: &Value| {
        let twin = answer
            .as_ref()
            .and_then(|it| it.graph.main().values().find(|twin| *twin.name() == excerpt::tag(value.id.index())));
        let stated: Vec<&Declaration> = twin.into_iter().chain([*value]).flat_map(statements).collect();
        let mut containers = value.fact().container.into_iter().chain(stated.iter().filter_map(|it| it.container));
        containers.find_map(proto::container_type).or_else(|| {
            let dtype = value.dtype().ok().or(stated.iter().find_map(|it| it.dtype()))?;
            let rank = value.rank().ok().or(stated.iter().find_map(|it| Some(it.shape()?.len())));
            Some(Declaration::of_tensor(Some(dtype), rank.map(|rank| vec![DeclaredDim::default(); rank])))
        })
    };
    Ok(values.iter().map(declare).collect())
}

fn statements(value: Value<'_>) -> impl Iterator<Item = &Declaration> {
    let as_output = value.scope().declared_outputs().filter(move |(output, _)| *output == value);
    as_output.map(|(_, declared)| declared).chain(value.declaration())
}
