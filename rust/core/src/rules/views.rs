//! Reshape and its relatives, and the targets of Reshape and Expand.

use super::transposes::moves_only_unit_axes;
use crate::dim::Dim;
use crate::infer::open_axis;
use crate::ir::{Class, Known, Node, Op, Permutation, Reason, Tensor, Value, ensure, matches};
use crate::ops::axes::runs_of;
use crate::rewrite::{Draft, Expr, Patch, Rewrite};
use crate::targets::protected::{
    borders_recurrent_layer, ensure_not_sized_by_data, ensure_views_may_merge, frames_group_norm,
};

const GROUP_NORM: &str = "other tools find a group norm by this node";

/// A constant target that reshapes `from` into `to`, near `node`.
fn constant_target(node: Node, from: &[Dim], to: &[Dim]) -> Known<Tensor> {
    let entry = |(axis, dim): (usize, &Dim)| match dim.fixed() {
        Some(size @ 1..) => size,
        _ if from.get(axis) == Some(dim) => 0,
        _ => -1,
    };
    let target: Vec<i64> = to.iter().enumerate().map(entry).collect();
    if let Some(open) = target.iter().position(|&entry| entry == -1) {
        ensure(!target[open + 1..].contains(&-1), "two of its dims are dynamic and change place")?;
        // A target with -1 ran, so the other sizes that it gave were not 0.
        let yields_it = node.op() == Op::Reshape && node.output().shape() == Ok(to);
        let was_open = yields_it.then(|| open_axis(node)).flatten();
        let is_nonzero = |axis: usize| was_open.is_some_and(|was_open| was_open != axis) || to[axis].is_nonzero();
        ensure(
            (0..to.len()).all(|axis| axis == open || is_nonzero(axis)),
            "-1 would be ambiguous where a dim is 0: {nonempty_dims} rules that out",
        )?;
    }
    Ok(Tensor::list(&target))
}

pub fn reshape_target(reshape: Node) -> Rewrite {
    if let Ok(stated) = reshape.input(1).constant() {
        // OpenCV 5 may get a -1 wrong.
        let sizes = reshape.output().fixed_shape().map_err(|_| Reason::NO_MATCH)?;
        matches(stated.integers()?.contains(&-1) && !sizes.contains(&0) && !frames_group_norm(reshape))?;
        return Ok(Patch::rewire(reshape, 1, Tensor::list(&sizes)));
    }
    ensure(!frames_group_norm(reshape) || reshape.input(1).produced_by(Op::Shape).is_err(), GROUP_NORM)?;
    let target = constant_target(reshape, reshape.input(0).shape().unwrap_or_default(), reshape.output().shape()?)?;
    Ok(reshape.draft().input(1, target).without_attribute("allowzero").into())
}

pub fn expand_target(expand: Node) -> Rewrite {
    matches(expand.input(1).constant().is_err())?;
    ensure_not_sized_by_data(expand.input(0))?;
    let (from, to) = (expand.input(0).shape()?, expand.output().shape()?);
    let entry = |(axis, dim): (usize, &Dim)| {
        let is_kept = (axis + from.len()).checked_sub(to.len()).is_some_and(|own| from[own] == *dim);
        if is_kept { Some(1) } else { dim.fixed() }
    };
    let target: Option<Vec<i64>> = to.iter().enumerate().map(entry).collect();
    Ok(Patch::rewire(expand, 1, Tensor::list(&target.ok_or(Reason("it expands to a dynamic size"))?)))
}

fn is_view(node: Node) -> bool {
    node.op().class() == Class::View
        || (node.op() == Op::Transpose && moves_only_unit_axes(node) && !borders_recurrent_layer(node))
}

pub fn merge_views(outer: Node) -> Rewrite {
    let inner = outer.input(0).producer()?;
    matches(is_view(outer) && is_view(inner))?;
    let source = inner.input(0);
    if source.shape() == Ok(outer.output().shape()?) {
        return Ok(Patch::forward(source));
    }
    outer.input(0).ensure_private()?;
    ensure_views_may_merge(inner, outer)?;
    match source.shape() {
        Ok(from) => Ok(view_of(outer, source, from)?.into()),
        Err(_) => Ok(reshape_of(outer, source.into(), &[])?.into()),
    }
}

/// What the view `outer` yields, made from `source`, which has the same elements under the shape `from`.
pub(super) fn view_of(outer: Node, source: impl Into<Expr>, from: &[Dim]) -> Known<Expr> {
    let source = source.into();
    view_between(outer, source.clone(), from, outer.output().shape()?)
        .or_else(|_| reshape_of(outer, source, from).map(Expr::from))
}

/// `source` under another shape, by a new node near `anchor` unless there is nothing to do.
pub(super) fn view_between(anchor: Node, source: impl Into<Expr>, from: &[Dim], to: &[Dim]) -> Known<Expr> {
    if from == to {
        return Ok(source.into());
    }
    Ok(match (unit_axes_beyond(to, from), unit_axes_beyond(from, to)) {
        // OpenCV 4 adds only one axis at a time.
        (Some(axes), _) if axes.len() == 1 => anchor.make(Op::Unsqueeze, [source]).axes(axes),
        (_, Some(axes)) => anchor.make(Op::Squeeze, [source]).axes(axes),
        _ => anchor.make(Op::Reshape, [source]).input(1, constant_target(anchor, from, to)?),
    }
    .into())
}

/// As [`view_of`], but always a Reshape. `from` is empty if the rank is unknown.
fn reshape_of(outer: Node, source: Expr, from: &[Dim]) -> Known<Draft> {
    match constant_target(outer, from, outer.output().shape()?) {
        Ok(target) => Ok(outer.make(Op::Reshape, [source]).input(1, target)),
        Err(_) if outer.op() == Op::Reshape => with_same_target(outer, source, from),
        Err(reason) => Err(reason),
    }
}

/// The axes of size 1 without which `long` is `short`.
fn unit_axes_beyond(long: &[Dim], short: &[Dim]) -> Option<Vec<usize>> {
    let mut wanted = short.iter().peekable();
    let extra: Vec<usize> = (0..long.len()).filter(|&axis| wanted.next_if_eq(&&long[axis]).is_none()).collect();
    (wanted.peek().is_none() && !extra.is_empty() && extra.iter().all(|&axis| long[axis] == 1)).then_some(extra)
}

/// A 0 in the target, stored or computed, copies a dim of the input, and that is about to be another tensor.
fn with_same_target(reshape: Node, source: Expr, new: &[Dim]) -> Known<Draft> {
    let (target, to) = (reshape.input(1).elements()?, reshape.output().shape()?);
    let old = reshape.input(0).shape().unwrap_or_default();
    let is_size = |axis: usize| target[axis] == to[axis];
    let is_safe = |axis: usize| {
        target[axis].is_nonzero()
            || new.get(axis).is_some_and(|dim| Some(dim) == old.get(axis) || (is_size(axis) && *dim == to[axis]))
    };
    let skipping = reshape.draft().input(0, source);
    if reshape.flag("allowzero") {
        // Beside a 0, onnxruntime makes up the size for a -1 from the dims of the input.
        let is_plain = target.iter().all(Dim::is_nonzero) || target.iter().all(|entry| *entry != -1);
        return ensure(is_plain, "a 0 in its target would leave the -1 open").map(|()| skipping);
    }
    if (0..target.len()).all(is_safe) {
        return Ok(skipping);
    }
    ensure(reshape.opset() >= 14 && (0..target.len()).all(is_size), "a 0 in its target would copy another dim")?;
    Ok(skipping.attribute("allowzero", 1))
}

/// A Transpose between a Reshape that merges or splits axes and one that undoes it.
pub fn reshape_transpose_reshape(last: Node) -> Rewrite {
    let transpose = last.input(0).only_from(Op::Transpose)?;
    let first = transpose.input(0).producer()?;
    matches(first.op().class() == Class::View)?;
    transpose.input(0).ensure_private()?;
    let (source, perm) = (first.input(0), transpose.permutation()?);
    let (from, between) = (source.shape()?, first.output().shape()?);
    let whole: Permutation = if let Some(merged) = runs_of(from, between) {
        perm.apply(&merged).into_iter().flatten().collect()
    } else {
        let split = runs_of(between, from).ok_or(Reason::NO_MATCH)?;
        let place = perm.inverse();
        let mut order: Vec<usize> = (0..split.len()).collect();
        order.sort_by_key(|&axis| split[axis].clone().next().map(|part| place[part]));
        matches(order.iter().flat_map(|&axis| split[axis].clone()).eq(perm.iter().copied()))?;
        order.into_iter().collect()
    };
    matches(whole.apply(from) == last.output().shape()?)?;
    Ok(last.transposed(source, &whole).into())
}

/// A tensor that only one node reads can be fused away, by us or by the next tool. So a Shape leaves a tensor to
/// its one other reader, or to none, and moves only to a tensor where it is in nobody's way.
pub fn shape_source(shape: Node) -> Rewrite {
    const MAX_STEPS: usize = 64;
    let (left, dims) = (shape.input(0), shape.input(0).shape()?);
    let earlier = |value: &Value| {
        let producer = value.producer().ok().filter(|producer| producer.scope() == shape.scope())?;
        producer.inputs().take(3).find(|input| input.shape() == Ok(dims) && input.dtype().is_ok()).map(|input| input.id)
    };
    let chain = std::iter::successors(Some(left), |value| earlier(value).map(|id| shape.graph.value(id)));
    let sources: Vec<Value> = chain.skip(1).take(MAX_STEPS).collect();
    matches(!sources.is_empty())?;
    ensure(!frames_group_norm(shape), GROUP_NORM)?;
    let is_harmless =
        |source: &&Value| left.use_count() == 1 || source.any_producer().is_none() || source.use_count() > 1;
    let source =
        sources.iter().rfind(is_harmless).ok_or(Reason("it would stand between two nodes that may be fused"))?;
    Ok(Patch::rewire(shape, 0, *source))
}
