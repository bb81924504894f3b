//! Making inner tensors the inputs.

use indexmap::IndexSet;

use super::{declare, listed, pin};
use crate::infer::Inference;
use crate::ir::{Declaration, Definition, Graph, Model, NEWEST_OPSET, OLDEST_OPSET, ScopeId, Value, ValueId};
use crate::passes::{annotate, dce, inline, legalize};
use crate::proto::{self, Placement};
use crate::rewrite::Ledger;
use crate::{Error, Host, Options, Result};

/// Applies `inputs`, `input_shapes` and `dims`. Says whether a dim that was fixed has changed.
pub fn set_inputs(model: &mut Model, options: &Options, host: &dyn Host) -> Result<bool> {
    if options.inputs.is_empty() {
        return pin(&mut model.graph, options);
    }
    // Shapes for the old inputs decide those of the new ones, and shapes for the new ones refine them.
    let is_for_old = |(name, _): &(String, _)| model.graph.main().inputs().any(|input| input.name() == name.as_str());
    let (before, after) = options.input_shapes.iter().cloned().partition(is_for_old);
    let mut is_resized = pin(&mut model.graph, &Options { input_shapes: before, ..options.clone() })?;
    let new = cut(model, options, host)?;
    is_resized |= pin(&mut model.graph, &Options { input_shapes: after, dims: Vec::new(), ..options.clone() })?;
    let lacks_rank = |input: &Value| input.declaration().is_some_and(|it| it.tensor.is_some() && it.shape().is_none());
    if let Some(input) = new.into_iter().map(|input| model.graph.value(input)).find(lacks_rank) {
        let remedy = host.phrase("state its shape with {input_shapes}");
        refuse!("{:?} cannot be an input, because its rank is unknown; {remedy}", input.name());
    }
    Ok(is_resized)
}

/// Returns the inputs that are new.
fn cut(model: &mut Model, options: &Options, host: &dyn Host) -> Result<Vec<ValueId>> {
    let names: IndexSet<&str> = options.inputs.iter().map(String::as_str).collect();
    let chosen = find_all(&model.graph, &names)?;
    let declarations = infer_declarations(model, &names, options, host)?;
    let graph = &mut model.graph;
    let (mut inputs, mut new) = (Vec::new(), Vec::new());
    for (old, declaration) in chosen.into_iter().zip(declarations) {
        let name = graph.value(old).name().clone();
        if graph.value(old).is_input() {
            inputs.push(old);
            continue;
        }
        let Some(declaration) = declaration else {
            refuse!("{name:?} cannot be an input, because its type is unknown")
        };
        let input = graph.add_input(ScopeId::MAIN, name, declaration);
        for (user, slot) in graph.value(old).uses().collect::<Vec<_>>() {
            graph.redirect(user, slot, input);
        }
        inputs.push(input);
        new.push(input);
    }
    remove_what_is_cut_off(graph);

    let needed = graph.main().inputs().filter(|input| input.is_used() && !inputs.contains(&input.id));
    let (lacking, defaults): (Vec<Value>, Vec<Value>) =
        needed.partition(|it| matches!(it.definition(), Definition::Given));
    if !lacking.is_empty() {
        let lacking = listed(lacking.iter().map(|input| format!("{:?}", input.name())));
        refuse!(
            "the cut does not separate the graph: the outputs still need {lacking}; list that too, or cut elsewhere"
        );
    }
    inputs.extend(defaults.iter().map(|input| input.id));
    graph.retain_inputs(ScopeId::MAIN, &inputs);
    Ok(new)
}

fn find_all(graph: &Graph, names: &IndexSet<&str>) -> Result<Vec<ValueId>> {
    let find = |name: &&str| match graph.main().values().find(|value| value.name() == name) {
        Some(value) => Ok(value.id),
        None => {
            let inputs = listed(graph.main().inputs().map(Value::name));
            refuse!("the main graph has no tensor {name:?}; its inputs are: {inputs}")
        }
    };
    names.iter().map(find).collect()
}

/// A value that only an annotation refers to keeps nothing alive.
fn remove_what_is_cut_off(graph: &mut Graph) {
    let (outputs, annotated): (Vec<_>, Vec<_>) =
        graph.take_outputs(ScopeId::MAIN).into_iter().partition(|(_, it)| it.is_some());
    outputs.into_iter().for_each(|(value, declared)| graph.add_output(ScopeId::MAIN, value, declared));
    dce::remove_dead_code(graph, &mut Ledger::unrestricted());
    for (value, _) in annotated {
        if graph.value(value).is_used() {
            graph.add_output(ScopeId::MAIN, value, None);
        }
    }
}

/// Inference needs functions inlined and an opset that it knows, so it works on a copy without the weights.
fn infer_declarations(
    model: &Model,
    names: &IndexSet<&str>,
    options: &Options,
    host: &dyn Host,
) -> Result<Vec<Option<Declaration>>> {
    let mut copy = proto::excerpt::read_answer(proto::encode(model, &Placement::Indexed).model_file.to_vec()?)?;
    let first = copy.graph.main().exposed().count();
    for value in find_all(&copy.graph, names)? {
        copy.graph.add_output(ScopeId::MAIN, value, None);
    }
    inline::inline_functions(&mut copy, &mut Ledger::unrestricted(), host)?;
    dce::remove_dead_definitions(&mut copy, &mut Ledger::unrestricted());
    if copy.graph.opset < OLDEST_OPSET && legalize::reachable(&copy, OLDEST_OPSET, options, host)? == OLDEST_OPSET {
        legalize::convert(&mut copy, OLDEST_OPSET, options, host)?;
    }
    if (OLDEST_OPSET..=NEWEST_OPSET).contains(&copy.graph.opset) {
        Inference::new(&mut copy.graph, &copy.opset_imports, options, host).scope(&mut copy.graph, ScopeId::MAIN)?;
    }
    let values: Vec<Value> = copy.graph.main().exposed().skip(first).map(|(value, _)| value).collect();
    let mut declarations = declare::types_and_ranks(&copy, &values, host)?;
    for (declaration, shape) in declarations.iter_mut().zip(annotate::shapes(&copy.graph, &values)) {
        if let Some(tensor) = declaration.as_mut().and_then(|it| it.tensor.as_mut()).filter(|_| shape.is_some()) {
            tensor.shape = shape;
        }
    }
    Ok(declarations)
}
