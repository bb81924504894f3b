//! A Loop or a Scan of a fixed number of trips, unrolled.

use rustc_hash::FxHashMap;

use super::{Expansion, MAX_UNROLLED_NODES, ensure_few_steps};
use crate::ir::{DType, Known, Node, Op, Reason, Scope, Tensor, Value, ValueId, ensure};
use crate::ops::control::{Iteration, scan_axis};
use crate::rewrite::{Builder, Expr, Patch, Rewrite, Term};

pub fn of(op: Op) -> Option<Expansion> {
    matches!(op, Op::Loop | Op::Scan).then_some(unroll)
}

fn unroll(node: Node) -> Rewrite {
    let (builder, iteration) = (Builder::new(node), Iteration::of(node)?);
    let Iteration { body, layout, .. } = iteration;
    let trips =
        iteration.trips().fixed().filter(|&trips| trips > 0).ok_or(Reason("its number of trips is not fixed"))?;
    ensure_few_steps(trips)?;
    ensure(trips as usize * body.nodes().count() <= MAX_UNROLLED_NODES, "it is unrolled only up to 8,192 nodes")?;
    ensure(body.nodes().all(|inner| inner.subgraphs().next().is_none()), "its body has control flow that stays")?;
    ensure(!iteration.wraps(&iteration.carried) && !iteration.wraps(&iteration.returned), "it wraps a value")?;
    let has_ranks = iteration.stacked.is_empty() || iteration.initial.iter().all(|it| !it.fact().is_loose_scalar);
    ensure(has_ranks, "it carries an input that may be fed as a scalar or as a list")?;
    let is_reversed = |name, index: usize| node.ints(name).and_then(|all| all.get(index)) == Some(&1);

    // Behind one node each, or every trip would store them again.
    let once = |value: Value| Some((value.id, node.make(Op::Identity, [value.constant().ok()?.clone()]).into()));
    let constants: FxHashMap<ValueId, Expr> = body.initializers().filter_map(once).collect();
    let mut carried: Vec<Expr> = iteration.initial.iter().map(|&value| value.into()).collect();
    let mut stacks = vec![Vec::new(); iteration.stacked.len()];
    for trip in 0..trips {
        let mut arguments = Vec::new();
        for (input, (dtype, number)) in
            body.inputs().zip([(DType::I64, trip), (DType::BOOL, 1)]).take(layout.leading_inputs)
        {
            arguments.push(Tensor::from_integers(dtype, &vec![1; Iteration::declared_rank(input)?], &[number]).into());
        }
        arguments.append(&mut carried);
        for (index, operand) in node.inputs().skip(layout.carried).take(layout.scanned).enumerate() {
            let axis = scan_axis(node, "scan_input_axes", index, operand.rank())?;
            let position = if is_reversed("scan_input_directions", index) { trips - 1 - trip } else { trip };
            arguments.push(builder.value(operand)?.at(axis as i64, position).into());
        }
        carried = run(body, arguments, constants.clone()).split_off(layout.leading_outputs);
        stacks.iter_mut().zip(carried.split_off(layout.carried)).for_each(|(stack, value)| stack.push(value));
    }
    for (index, (stack, value)) in stacks.into_iter().zip(&iteration.stacked).enumerate() {
        let axis = scan_axis(
            node,
            "scan_output_axes",
            index,
            Ok(value.rank().map_err(|_| Reason("the rank of what it stacks is not known"))? + 1),
        )?;
        let layer = |part| Ok(builder.term(part, value.dtype()?).unsqueeze([axis]));
        let mut layers: Vec<Term> = stack.into_iter().map(layer).collect::<Known<_>>()?;
        if is_reversed("scan_output_directions", index) {
            layers.reverse();
        }
        carried.push(builder.concat(&layers, axis as i64).into());
    }
    Ok(Patch::forward_each(carried))
}

/// The outputs of a copy of `body` that reads `arguments`.
fn run(body: Scope, arguments: Vec<Expr>, mut values: FxHashMap<ValueId, Expr>) -> Vec<Expr> {
    values.extend(body.inputs().map(|input| input.id).zip(arguments));
    let copy = |value: Value, values: &FxHashMap<ValueId, Expr>| values.get(&value.id).cloned().unwrap_or(value.into());
    for node in body.nodes() {
        let draft = node.draft().inputs(node.input_slots().map(|input| input.map(|input| copy(input, &values))));
        let results = node.output_slots().zip(draft.outputs(node.output_slots().len()));
        values.extend(results.filter_map(|(output, result)| Some((output?.id, result))));
    }
    body.outputs().map(|output| copy(output, &values)).collect()
}
