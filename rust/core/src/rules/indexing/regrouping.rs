//! Views on both sides of an operator that does not need them.

use super::MAX_PARTS;
use crate::dim::Dim;
use crate::ir::{Class, Known, Node, Op, Permutation, Reason, Value, ensure, matches};
use crate::ops::axes::{moved_runs, runs_of};
use crate::rewrite::{Expr, Patch, Rewrite};
use crate::rules::views::{view_between, view_of};
use crate::targets::protected::{borders_recurrent_layer, frames_group_norm};

/// Converters take a Transpose of this rank whatever its order.
const COMMON_RANK: usize = 4;

fn view_behind(value: Value<'_>) -> Known<Node<'_>> {
    value
        .producer()
        .and_then(|node| matches(node.op().class() == Class::View && !frames_group_norm(node)).map(|()| node))
}

/// A Concat joins the rows of matrices, whose height is the product of the dims ahead of its axis. Any shapes with
/// that height give the same elements.
pub fn views_around_concat(view: Node) -> Rewrite {
    let concat = view.input(0).only_from(Op::Concat)?;
    matches(!frames_group_norm(view))?;
    let sources = concat.inputs().map(|operand| view_behind(operand).map_or(operand, |inner| inner.input(0)));
    matches(!sources.clone().eq(concat.inputs()))?;
    let (joined, to, old_axis) = (concat.output().shape()?, view.output().shape()?, concat.axis_or(0)?);
    let agrees_beside = |value: Value, shape: &[Dim], axis: usize| {
        value
            .shape()
            .is_ok_and(|own| own.len() == shape.len() && (0..own.len()).all(|at| at == axis || own[at] == shape[at]))
    };
    matches(concat.inputs().all(|operand| agrees_beside(operand, joined, old_axis)))?;
    let height = Dim::product(&joined[..old_axis]);
    let fits = |&axis: &usize| {
        // In an empty tensor, equal counts say nothing of the lengths.
        let length = || sources.clone().try_fold(Dim::ZERO, |sum, source| Known::Ok(sum + &source.shape()?[axis]));
        Dim::product(&to[..axis]) == height
            && sources.clone().all(|source| agrees_beside(source, to, axis))
            && length().is_ok_and(|length| length == to[axis])
    };
    let axis = (0..to.len()).find(fits).ok_or(Reason("the operands would interleave"))?;
    Ok(view.make(Op::Concat, sources).attribute("axis", axis as i64).into())
}

/// Axes that stay adjacent and in order are one axis to a Transpose. If the tensor before the first view or after
/// the last has those runs among its own axes, it can be transposed as it is.
pub fn view_beside_transpose(last: Node) -> Rewrite {
    let transpose = last.input(0).only_from(Op::Transpose)?;
    let first = view_behind(transpose.input(0))?;
    transpose.input(0).ensure_private()?;
    let (source, between) = (first.input(0), first.output().shape()?);
    let is_protected = borders_recurrent_layer(first) || frames_group_norm(last);
    ensure(!is_protected, "converters recognise a recurrent layer or a group norm by its views")?;
    let (from, to) = (source.shape()?, last.output().shape()?);
    let (sizes, order) = moved_runs(between, &transpose.permutation()?);
    let is_modest = |shape: &[Dim]| shape.len() <= between.len().max(COMMON_RANK);
    if let Some(perm) = permuting(from, &sizes, &order).filter(|_| is_modest(from)) {
        return Ok(view_of(last, last.transposed(source, &perm), &perm.apply(from))?.into());
    }
    let back = permuting(to, &order.apply(&sizes), &order.inverse()).filter(|_| is_modest(to));
    let back = back.ok_or(Reason("the Transpose parts axes that both Reshapes join"))?;
    Ok(last.transposed(view_between(last, source, from, &back.apply(to))?, &back.inverse()).into())
}

/// The permutation of `shape` that puts its runs of these `sizes` in `order`. Leading axes of size 1 stay in front,
/// where converters expect the batch.
fn permuting(shape: &[Dim], sizes: &[Dim], order: &Permutation) -> Option<Permutation> {
    let leading = shape.iter().take_while(|dim| **dim == 1).count();
    // From the end, so that an axis of size 1 goes with the run before it.
    let reversed = |dims: &[Dim]| dims.iter().rev().cloned().collect::<Vec<_>>();
    let runs = runs_of(&reversed(&shape[leading..]), &reversed(sizes))?;
    let runs: Vec<_> = runs.into_iter().rev().map(|run| shape.len() - run.end..shape.len() - run.start).collect();
    Some((0..leading).chain(order.apply(&runs).into_iter().flatten()).collect())
}

/// A MatMul takes any leading axes. Several products may share the first view, as a layer's projections do.
pub fn views_around_product(last: Node) -> Rewrite {
    let product = last.input(0).producer()?;
    matches(matches!(product.op(), Op::Gemm | Op::MatMul))?;
    let (rows, source) = (product.input(0), view_behind(product.input(0))?.input(0));
    matches(source.rank()? > 0 && rows.shape()?.last() == source.shape()?.last() && rows.use_count() <= MAX_PARTS)?;
    ensure(!rows.is_output(), "the Reshape before it is read elsewhere too")?;
    let mut views = Vec::new();
    for product in rows.readers() {
        let is_product = product.is_open() && matches!(product.op(), Op::Gemm | Op::MatMul) && product.input(0) == rows;
        ensure(is_product && product.scope() == last.scope(), "the Reshape before it is read elsewhere too")?;
        product.output().ensure_private()?;
        let view = product.output().readers().find(|view| view.is_open() && view.op().class() == Class::View);
        views.push(
            view.filter(|view| view.input(0) == product.output() && !last.precedes(*view)).ok_or(Reason::NO_MATCH)?,
        );
    }
    let results: Vec<Expr> = views.iter().map(|&view| product_of(source, view)).collect::<Known<_>>()?;
    Ok(Patch::replacing(last, views.iter().map(|view| view.output()).zip(results)))
}

/// What `view` yields, from a product that reads `source` as it is.
fn product_of(source: Value, view: Node) -> Known<Expr> {
    let product = view.input(0).producer()?;
    let (weight, from, to) = (product.input(1), source.shape()?, view.output().shape()?);
    matches(weight.rank()? == 2 && to.last() == product.output().shape()?.last())?;
    ensure(to.len() == from.len() && to[..to.len() - 1] == from[..from.len() - 1], "the leading axes change")?;
    let is_plain = |name| product.float(name).is_none_or(|factor| factor == 1.0);
    ensure(is_plain("alpha") && is_plain("beta") && !product.flag("transA"), "MatMul has no factors and no transA")?;
    // Runtimes fuse a DequantizeLinear with the Gemm and its bias.
    ensure(product.op() == Op::MatMul || weight.any_producer().is_none(), "the Gemm's weight is computed")?;
    let weight = match product.flag("transB") {
        true => Expr::from(weight.replaceable()?.transposed(&[1, 0], &view.graph.scratch)?),
        false => weight.into(),
    };
    let matmul = product.draft().op(Op::MatMul).inputs([source.into(), weight]);
    let matmul = ["alpha", "beta", "transA", "transB"].into_iter().fold(matmul, |it, name| it.without_attribute(name));
    let Some(bias) = product.optional_input(2) else { return Ok(matmul.into()) };
    let is_row = bias.rank()? <= to.len() && bias.shape()?.iter().rev().skip(1).all(|dim| *dim == 1);
    ensure(is_row, "the bias differs from row to row")?;
    Ok(view.make(Op::Add, [Expr::from(matmul), bias.into()]).into())
}
