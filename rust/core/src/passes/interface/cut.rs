//! Making inner tensors the inputs.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::{declare, listed, pin, values};
use crate::infer::Inference;
use crate::ir::{
    Declaration, Definition, Graph, Model, NEWEST_OPSET, Node, OLDEST_OPSET, ScopeId, Tensor, Value, ValueId,
};
use crate::passes::{annotate, dce, inline, legalize};
use crate::proto::{self, Placement};
use crate::rewrite::Ledger;
use crate::{Error, Host, Options, Result};

/// Applies `inputs`, `input_shapes`, `dims` and `input_values`. Says whether a dim that was fixed has changed.
pub fn set_inputs(model: &mut Model, options: &Options, host: &dyn Host) -> Result<bool> {
    values::ensure_no_conflict(options, host)?;
    let pin_old = |graph: &mut Graph, options: &Options| {
        let is_resized = pin(graph, options)?;
        values::set_values(graph, options, host).map(|()| is_resized)
    };
    if options.inputs.is_empty() {
        return pin_old(&mut model.graph, options);
    }
    // Shapes for the old inputs decide those of the new ones, and shapes for the new ones refine them.
    let is_for_old = |(name, _): &(String, _)| model.graph.main().inputs().any(|input| input.name() == name.as_str());
    let (before, after) = options.input_shapes.iter().cloned().partition(is_for_old);
    let mut is_resized = pin_old(&mut model.graph, &Options { input_shapes: before, ..options.clone() })?;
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
    let lacking: FxHashSet<ValueId> = unlisted(graph, &inputs).0.iter().map(|input| input.id).collect();
    if !lacking.is_empty() {
        fold_fixed_sizes(model, lacking, options, host)?;
        remove_what_is_cut_off(&mut model.graph);
    }

    let graph = &mut model.graph;
    let (lacking, defaults) = unlisted(graph, &inputs);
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

/// The other inputs that are still read: those that callers would have to feed, and those with defaults.
fn unlisted<'g>(graph: &'g Graph, listed: &[ValueId]) -> (Vec<Value<'g>>, Vec<Value<'g>>) {
    let needed = graph.main().inputs().filter(|input| input.is_used() && !listed.contains(&input.id));
    needed.partition(|input| matches!(input.definition(), Definition::Given))
}

/// Makes constants of the sizes that are computed from `sources` and are the same in every run. The graph must be cut
/// already, or what was known of a new input's contents would count.
fn fold_fixed_sizes(model: &mut Model, sources: FxHashSet<ValueId>, options: &Options, host: &dyn Host) -> Result<()> {
    let computed = |graph: &Graph| graph.main().all_nodes().flat_map(Node::outputs).map(|it| it.id).collect::<Vec<_>>();
    let mut copy = outline(model)?;
    let twins = computed(&model.graph).into_iter().zip(computed(&copy.graph));
    infer(&mut copy, options, host)?;
    let (graph, mut dependent) = (&mut model.graph, sources);
    for (id, twin) in twins {
        let (value, twin) = (graph.value(id), copy.graph.value(twin));
        if !value.any_producer().is_some_and(|node| node.inputs().any(|input| dependent.contains(&input.id))) {
            continue;
        }
        if let (Ok(dtype), Ok(dims), Ok(sizes)) = (twin.dtype(), twin.fixed_shape(), twin.integers()) {
            let (scope, name) = (value.scope().id, value.name().clone());
            let constant = graph.add_constant(scope, name, Tensor::from_integers(dtype, &dims, &sizes));
            graph.replace_value(id, constant);
        } else {
            dependent.insert(id);
        }
    }
    Ok(())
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

/// A copy without the weights.
fn outline(model: &Model) -> Result<Model> {
    proto::excerpt::read_answer(proto::encode(model, &Placement::Indexed).model_file.to_vec()?)
}

/// Inference needs functions inlined and an opset that it knows, so this is for an [`outline`].
fn infer(copy: &mut Model, options: &Options, host: &dyn Host) -> Result<()> {
    inline::inline_functions(copy, &mut Ledger::unrestricted(), host)?;
    dce::remove_dead_definitions(copy, &mut Ledger::unrestricted());
    if copy.graph.opset < OLDEST_OPSET && legalize::reachable(copy, OLDEST_OPSET, options, host)? == OLDEST_OPSET {
        legalize::convert(copy, OLDEST_OPSET, options, host)?;
    }
    if (OLDEST_OPSET..=NEWEST_OPSET).contains(&copy.graph.opset) {
        Inference::new(&mut copy.graph, &copy.opset_imports, options, host).scope(&mut copy.graph, ScopeId::MAIN)?;
    }
    Ok(())
}

fn infer_declarations(
    model: &Model,
    names: &IndexSet<&str>,
    options: &Options,
    host: &dyn Host,
) -> Result<Vec<Option<Declaration>>> {
    let mut copy = outline(model)?;
    let first = copy.graph.main().exposed().count();
    for value in find_all(&copy.graph, names)? {
        copy.graph.add_output(ScopeId::MAIN, value, None);
    }
    infer(&mut copy, options, host)?;
    let values: Vec<Value> = copy.graph.main().exposed().skip(first).map(|(value, _)| value).collect();
    let mut declarations = declare::types_and_ranks(&copy, &values, host)?;
    for (declaration, shape) in declarations.iter_mut().zip(annotate::shapes(&copy.graph, &values)) {
        if let Some(tensor) = declaration.as_mut().and_then(|it| it.tensor.as_mut()).filter(|_| shape.is_some()) {
            tensor.shape = shape;
        }
    }
    Ok(declarations)
}
