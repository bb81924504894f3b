//! Other types for the model's inputs and outputs. The Casts that this adds often cancel those of `dtype`.

use super::CONVERT_INTERFACE;
use super::retype::{cast_for, declare_output, set_dtype, set_result_type};
use crate::Options;
use crate::ir::{DType, Definition, Graph, NodeId, Op, Role, ScopeId, Tensor, User, Value, ValueId};
use crate::report::Report;
use crate::rewrite::Ledger;

/// The inputs and outputs of one type, each once.
fn ports_of(graph: &Graph, dtype: DType) -> Vec<ValueId> {
    let inputs = graph.main().inputs().filter(|input| input.dtype() == Ok(dtype));
    let outputs = graph
        .main()
        .declared_outputs()
        .filter(|(value, declared)| declared.dtype().or(value.dtype().ok()) == Some(dtype));
    let ports = inputs.chain(outputs.map(|(value, _)| value)).map(|value| value.id);
    ports.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// Gives an input or an output of type `from` the type `to`. What the graph computes stays as it is.
fn convert_port(graph: &mut Graph, id: ValueId, from: DType, to: DType) {
    let value = graph.value(id);
    let is_returned = |user| user == User::Output(ScopeId::MAIN);
    let want = |(user, slot)| {
        let takes_either = value.is_input() && takes_any_index(value, user, slot, to);
        (user, slot, if is_returned(user) || takes_either { to } else { from })
    };
    let wants: Vec<_> = value.uses().map(want).collect();
    if value.is_input() {
        if let Definition::Dense(default) = value.definition()
            && let Ok(numbers) = default.numbers()
        {
            let shape = value.fact().shape.clone();
            graph.define(id, Definition::Dense(Tensor::from_numbers(to, default.dims(), numbers)));
            graph.set_fact(id, crate::ir::Fact::tensor(Some(to), shape));
        }
        set_dtype(graph, id, to);
    }
    cast_for(graph, id, &wants);
    for &(_, slot, _) in wants.iter().filter(|want| is_returned(want.0)) {
        declare_output(graph, ScopeId::MAIN, slot, to);
    }
}

/// Declares an input or an output to be of the type `to`, for a caller that has seen to its readers and its producer.
pub fn retype_port(graph: &mut Graph, id: ValueId, to: DType) {
    set_dtype(graph, id, to);
    let returned = graph.value(id).uses().filter(|&(user, _)| user == User::Output(ScopeId::MAIN));
    returned.collect::<Vec<_>>().into_iter().for_each(|(_, slot)| declare_output(graph, ScopeId::MAIN, slot, to));
}

/// The Cast that only takes a float back to the type that an output had.
fn final_cast(output: Value) -> Option<NodeId> {
    let cast = output.produced_by(Op::Cast).ok().filter(|_| output.readers().next().is_none())?;
    (cast.input(0).dtype().ok()?.is_float() && output.dtype().ok()?.is_float()).then_some(cast.id)
}

/// Whether a use is as indices that may be of the type `to` as they are.
fn takes_any_index(value: Value, user: User, slot: usize, to: DType) -> bool {
    let are_indices = |node| value.graph.node(node).op().role(slot) == Some(Role::Indices);
    matches!(to, DType::I32 | DType::I64) && matches!(user, User::Node(node) if are_indices(node))
}

pub fn convert_interface(graph: &mut Graph, options: &Options, ledger: &mut Ledger, report: &mut Report) {
    // All are found first, so that two types can change places.
    let changes: Vec<_> = options.io_types.iter().map(|&(from, to)| (from, to, ports_of(graph, from))).collect();
    for (from, to, ports) in changes {
        if ports.is_empty() {
            report.warnings.push(format!("no input or output is a tensor of {from}"));
        }
        for port in ports.into_iter().filter(|_| from != to) {
            let subject = |graph: &Graph| format!("{:?}", graph.value(port).name());
            // A result that `dtype` has widened is not rounded to its former type on the way.
            let cast = final_cast(graph.value(port)).filter(|_| options.dtype.is_some() && to.is_float());
            ledger.edit(graph, &CONVERT_INTERFACE, subject, |graph| {
                if let Some(cast) = cast {
                    set_result_type(graph, cast, to);
                    set_dtype(graph, port, to);
                }
                convert_port(graph, port, from, to);
            });
        }
    }
}
