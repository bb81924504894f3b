//! Operators that select, join, repeat or generate elements.

use super::{Inferred, SHAPES_CONFLICT, Shapes, Stuck, broadcast, fresh_sizes, operand, require, sizes};
use crate::dim::{Dim, MAX_SIZE};
use crate::ir::{DType, Node, Op, Param, Slicing, Value, normalize_axis};

pub fn concat<'g>(node: Node, operands: impl Iterator<Item = Value<'g>> + Clone) -> Inferred {
    let shapes: Vec<&[Dim]> = operands.clone().filter_map(|operand| operand.shape().ok()).collect();
    let (&first, is_whole) = (shapes.first().ok_or(Stuck::Unknown)?, shapes.len() == operands.count());
    let axis = normalize_axis(node.int("axis").ok_or(Stuck::Conflict("its axis is missing"))?, first.len())?;
    require(shapes.iter().all(|shape| shape.len() == first.len()), "its inputs differ in rank")?;
    // onnxruntime takes the other dims from the first operand that has elements, or else from the first. It does not
    // look at those of an empty one, and caches are fed so.
    let filled: Vec<&[Dim]> = shapes.iter().copied().filter(|shape| shape.iter().all(Dim::is_nonzero)).collect();
    let decides = |later: &&[Dim]| first.iter().all(|dim| dim.is_nonzero_if(later));
    let is_first_taken = || first[axis].is_nonzero() || shapes[1..].iter().all(decides);
    let dim = |at: usize| match &filled[..] {
        _ if at == axis && is_whole => Ok(shapes.iter().fold(Dim::ZERO, |sum, shape| sum + &shape[at])),
        _ if at == axis => Ok(Dim::fresh_size()),
        [one, others @ ..] => {
            others.iter().try_fold(one[at].clone(), |it, next| it.unify(&next[at])).ok_or(SHAPES_CONFLICT)
        }
        [] if !is_whole => Ok(Dim::fresh_size()),
        [] if shapes.iter().all(|it| it[at] == first[at]) || is_first_taken() => Ok(first[at].clone()),
        [] => Ok(shapes[1..].iter().fold(first[at].clone(), |it, next| it.either(&next[at]))),
    };
    let result: Vec<Dim> = (0..first.len()).map(dim).collect::<Inferred<_>>()?;
    // An empty operand that takes up room would leave it uninitialised.
    let fits = |shape: &&[Dim]| (0..first.len()).all(|at| at == axis || shape[at].unify(&result[at]).is_some());
    shapes.iter().filter(|shape| shape[axis].is_nonzero()).all(fits).then_some(result).ok_or(SHAPES_CONFLICT)
}

pub fn split(node: Node) -> Inferred<Shapes> {
    let (shape, axis, count) = (node.input(0).shape()?, node.axis_or(0)?, node.output_slots().len());
    let lengths: Vec<Dim> = match (node.param(Param::Split), node.symbolic_param(Param::Split)) {
        (Ok(Some(lengths)), _) if !lengths.is_empty() => lengths.into_iter().map(Dim::from).collect(),
        (Ok(_), _) if node.int("num_outputs").is_some() => {
            let each = shape[axis].ceil_div(count as i64);
            (0..count as i64)
                .map(|index| if index + 1 < count as i64 { each.clone() } else { &shape[axis] - &each * index })
                .collect()
        }
        (Ok(_), _) => vec![shape[axis].floor_div(&(count as i64).into()); count],
        (_, Ok(Some(lengths))) if !lengths.is_empty() => lengths.to_vec(),
        _ => fresh_sizes(count).collect(),
    };
    let total = lengths.iter().fold(Dim::ZERO, |total, length| total + length);
    require(lengths.len() == count && total.unify(&shape[axis]).is_some(), "its parts do not make up its input")?;
    Ok(lengths.into_iter().map(|length| sizes([&shape[..axis], &[length], &shape[axis + 1..]].concat())).collect())
}

/// The first index that a Slice takes from an axis of `size`, and how many it takes.
pub fn slice_extent(slicing: &Slicing, size: &Dim) -> Option<(Dim, Dim)> {
    // An index counted from the front, and between -1 and `size`.
    let position = |index: &Dim| match index.fixed() {
        Some(MAX_SIZE..) => Some(size.clone()),
        Some(index) if index < -MAX_SIZE => Some((-1).into()),
        _ if index.is_nonnegative() => Some(index.clone()),
        // `x[-n:]` starts at the front also where `n` is 0, if it is the size of the axis or more.
        _ => Some(index + size).filter(|position| index.bounds().max < 0 || position.is_at_most(&Dim::ZERO)),
    };
    let (start, end) = (position(&slicing.start)?.maximum(&Dim::ZERO), position(&slicing.end)?);
    let (start, distance) = if slicing.step > 0 {
        (start.clone(), end.minimum(size) - start)
    } else if slicing.end.fixed().is_some_and(|end| end >= MAX_SIZE) {
        // onnxruntime reads this as "to the front", and the specification as "nothing".
        return None;
    } else {
        let start = start.minimum(&(size - 1));
        (start.clone(), start - end.maximum(&(-1).into()))
    };
    Some((start, distance.maximum(&Dim::ZERO).ceil_div(slicing.step.abs().min(MAX_SIZE))))
}

pub fn slice(node: Node) -> Inferred {
    let mut shape = node.input(0).shape()?.to_vec();
    let Ok(slicings) = node.slicings() else { return Ok(fresh_sizes(shape.len()).collect()) };
    for slicing in slicings {
        shape[slicing.axis] =
            slice_extent(&slicing, &shape[slicing.axis]).map_or_else(Dim::fresh_size, |(_, length)| length);
    }
    Ok(shape)
}

pub fn pad(node: Node) -> Inferred {
    let shape = node.input(0).shape()?;
    let Ok(padding) = node.padding() else { return Ok(fresh_sizes(shape.len()).collect()) };
    Ok(shape.iter().zip(padding).map(|(dim, (before, after))| dim + before + after).collect())
}

/// The contents of a tensor that states a shape.
fn stated_shape(value: Value) -> Inferred {
    Ok(value.elements()?.iter().cloned().map(Dim::into_size).collect())
}

pub fn expand(node: Node) -> Inferred {
    broadcast(node.input(0).shape()?, &stated_shape(node.input(1))?).ok_or(SHAPES_CONFLICT)
}

pub fn tile(node: Node) -> Inferred {
    let shape = node.input(0).shape()?;
    let Ok(repeats) = node.input(1).elements() else { return Ok(fresh_sizes(shape.len()).collect()) };
    require(repeats.len() == shape.len(), "repeats does not fit the rank of its input")?;
    Ok(shape.iter().zip(repeats.iter()).map(|(dim, repeat)| dim * repeat).collect())
}

pub fn gather(node: Node, axis_attribute: &str) -> Inferred {
    let (data, indices) = (node.input(0).shape()?, node.input(1).shape()?);
    let axis = normalize_axis(node.int(axis_attribute).unwrap_or(0), data.len())?;
    Ok([&data[..axis], indices, &data[axis + 1..]].concat())
}

pub fn gather_nd(node: Node) -> Inferred {
    let (data, indices) = (node.input(0).shape()?, node.input(1).shape()?);
    let (depth, positions) = indices.split_last().ok_or(Stuck::Unknown)?;
    let indexed = (depth + node.int("batch_dims").unwrap_or(0)).fixed().ok_or(Stuck::Unknown)?;
    Ok([positions, data.get(indexed as usize..).ok_or(SHAPES_CONFLICT)?].concat())
}

/// Operators whose shape comes from the values of their inputs, or from attributes.
pub fn generated(node: Node) -> Inferred {
    let fresh = Dim::fresh_size;
    Ok(match node.op() {
        Op::ConstantOfShape => stated_shape(node.input(0))?,
        Op::Range => vec![range_length(node).unwrap_or_else(fresh)],
        Op::NonMaxSuppression => vec![fresh(), 3.into()],
        // For a scalar, onnxruntime has one row and the specification none.
        Op::NonZero => vec![
            node.input(0).rank().ok().filter(|&rank| rank > 0).map_or_else(fresh, |rank| (rank as i64).into()),
            fresh(),
        ],
        Op::Compress if node.int("axis").is_none() => vec![fresh()],
        Op::Compress => {
            let mut shape = node.input(0).shape()?.to_vec();
            shape[node.axis_or(0)?] = fresh();
            shape
        }
        Op::OneHot => {
            let mut shape = node.input(0).shape()?.to_vec();
            let depth = operand(node, 1)?.scalar().map_or_else(|_| fresh(), |depth| (depth.to_f64() as i64).into());
            shape.insert(normalize_axis(node.int("axis").unwrap_or(-1), shape.len() + 1)?, depth);
            shape
        }
        Op::Multinomial => {
            vec![
                node.input(0).shape()?.first().ok_or(Stuck::Unknown)?.clone(),
                node.int("sample_size").unwrap_or(1).into(),
            ]
        }
        _ => node.ints("shape").ok_or(Stuck::Unknown)?.iter().map(|&dim| dim.into()).collect(),
    })
}

fn range_length(node: Node) -> Option<Dim> {
    let dtype = node.input(0).dtype().ok()?;
    if matches!(dtype, DType::F32 | DType::F64) {
        let [start, limit, delta] = [0, 1, 2].map(|slot| node.input(slot).scalar().ok().map(|number| number.to_f64()));
        let (span, delta) = (limit? - start?, delta?);
        // Runtimes divide at different precisions, so a length counts only where that makes no difference.
        let lengths =
            [span / delta, f64::from(span as f32) / delta, f64::from(span as f32 / delta as f32)].map(f64::ceil);
        return (lengths == [lengths[0]; 3] && lengths[0].is_finite()).then(|| (lengths[0].max(0.0) as i64).into());
    }
    let [start, limit, delta] =
        [0, 1, 2].map(|slot| node.input(slot).contents().ok().and_then(|contents| contents.first()));
    let delta = delta?.fixed().filter(|&delta| delta != 0)?;
    Some(((limit? - start?) * delta.signum()).ceil_div(delta.checked_abs()?).maximum(&Dim::ZERO))
}
