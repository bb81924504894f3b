//! Control flow whose course is known.

use crate::ir::{Node, Reason, ensure};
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
    let initial: Vec<Expr> = node.input_slots().skip(2).map(Expr::from).collect();
    let stacks_nothing = !node.output_slots().skip(initial.len()).flatten().any(|stacked| stacked.is_used());
    ensure(stacks_nothing, "the shape of what it stacks in no trips is up to the runtime")?;
    // A Loop accepts a tensor for an optional, and returns the optional.
    let keeps_types = node.subgraph("body")?.inputs().skip(2).zip(node.input_slots().skip(2).flatten());
    ensure(
        keeps_types.into_iter().all(|(inner, outer)| inner.fact().container == outer.fact().container),
        "it wraps a value",
    )?;
    Ok(Patch::forward_each(initial))
}
