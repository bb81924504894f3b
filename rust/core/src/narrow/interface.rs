//! Other types for the model's inputs and outputs. The Casts that this adds often cancel those of `dtype`.

use super::retype::{cast_for, declare_output, set_dtype};
use crate::ir::{DType, Definition, Graph, Op, ScopeId, Tensor, User, Value, ValueId};

/// The inputs and outputs of one type, each once.
pub fn ports_of(graph: &Graph, dtype: DType) -> Vec<ValueId> {
    let inputs = graph.main().inputs().filter(|input| input.dtype() == Ok(dtype));
    let outputs = graph
        .main()
        .declared_outputs()
        .filter(|(value, declared)| declared.dtype().or(value.dtype().ok()) == Some(dtype));
    let ports = inputs.chain(outputs.map(|(value, _)| value)).map(|value| value.id);
    ports.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// Gives an input or an output of type `from` the type `to`. What the graph computes stays as it is.
pub fn convert_port(graph: &mut Graph, id: ValueId, from: DType, to: DType) {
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

/// Whether a use is as indices that may be of the type `to` as they are.
fn takes_any_index(value: Value, user: User, slot: usize, to: DType) -> bool {
    let gathers =
        |node| matches!(value.graph.node(node).op(), Op::Gather | Op::GatherBlockQuantized | Op::GatherElements);
    matches!(to, DType::I32 | DType::I64) && slot == 1 && matches!(user, User::Node(node) if gathers(node))
}
