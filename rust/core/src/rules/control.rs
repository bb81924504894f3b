//! Control flow whose course is known.

use crate::ir::{DType, Known, Node, Op, Reason, Tensor, User, Value, ensure, matches};
use crate::ops::control::Iteration;
use crate::rewrite::{Expr, Patch, Rewrite};

pub fn constant_if(node: Node) -> Rewrite {
    let condition = node.input(0).scalar().map_err(|_| Reason("its condition is known only at run time"))?;
    let branch = node.subgraph(if condition.to_f64() != 0.0 { "then_branch" } else { "else_branch" })?;
    Ok(Patch::inline(branch.id, Vec::new(), branch.outputs().map(Expr::from).collect()))
}

pub fn empty_loop(node: Node) -> Rewrite {
    let is_spent =
        |slot| node.optional_input(slot).is_some_and(|value| value.scalar().is_ok_and(|number| number.to_f64() <= 0.0));
    ensure(is_spent(0) || is_spent(1), "it may make a trip")?;
    let iteration = Iteration::of(node)?;
    let stacks_nothing = !node.output_slots().skip(iteration.layout.carried).flatten().any(|stacked| stacked.is_used());
    ensure(stacks_nothing, "the shape of what it stacks in no trips is up to the runtime")?;
    ensure(!iteration.wraps(&iteration.carried), "it wraps a value")?;
    Ok(Patch::forward_each(iteration.initial))
}

pub fn single_trip(node: Node) -> Rewrite {
    let (body, count, condition) = (node.subgraph("body")?, node.optional_input(0), node.optional_input(1));
    let (inputs, outputs): (Vec<Value>, Vec<Value>) = (body.inputs().collect(), body.outputs().collect());
    let limit = count.map_or(Ok(f64::INFINITY), |count| count.scalar().map(|count| count.to_f64()));
    let starts = limit.is_ok_and(|limit| limit >= 1.0) && condition.is_none_or(|it| it.is_filled_with(1.0));
    // Without a condition of its own, the specification ignores the body's, and onnxruntime does not.
    let stops = limit == Ok(1.0) || (condition.is_some() && outputs[0].is_filled_with(0.0));
    ensure(starts && stops, "it may make another number of trips")?;
    let iteration = Iteration::of(node)?;
    ensure(!iteration.wraps(&iteration.carried) && !iteration.wraps(&iteration.returned), "it wraps a value")?;
    let is_returned_within = |(user, _)| matches!(user, User::Output(scope) if scope != body.id);
    matches(!inputs.iter().any(|input| input.uses().any(is_returned_within)))?;

    let first_value = |input, dtype, number| {
        Known::Ok(Expr::from(Tensor::from_integers(dtype, &vec![1; Iteration::declared_rank(input)?], &[number])))
    };
    let mut arguments = vec![first_value(inputs[0], DType::I64, 0)?, first_value(inputs[1], DType::BOOL, 1)?];
    arguments.extend(iteration.initial.iter().copied().map(Expr::from));
    let result = |(slot, (old, &new)): (usize, (Option<Value>, &Value))| match old.filter(|old| old.is_used()) {
        None => Expr::Omitted,
        Some(_) if slot < iteration.layout.carried => new.into(),
        Some(_) => node.make(Op::Unsqueeze, [new]).axes([0]).into(),
    };
    Ok(Patch::inline(body.id, arguments, node.output_slots().zip(&outputs[1..]).enumerate().map(result).collect()))
}
