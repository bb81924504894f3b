//! Operators that rename or reorder axes.

use super::{Inferred, Stuck, fresh_sizes, require};
use crate::dim::Dim;
use crate::ir::{Known, Node, Op, Param};

pub fn reshape(node: Node) -> Inferred {
    let (target, source) = (node.input(1).elements()?, node.input(0).shape().ok());
    let copies_zero = !node.flag("allowzero");
    let resolve = |(axis, entry): (usize, &Dim)| match (entry.fixed(), source) {
        (Some(0), Some(source)) if copies_zero => {
            source.get(axis).cloned().ok_or(Stuck::Conflict("it copies a dim that is not there"))
        }
        (Some(0), None) if copies_zero => Ok(Dim::fresh_size()),
        (Some(..-1), _) => Err(Stuck::Conflict("its target has a negative size")),
        (Some(-1), _) => Ok(Dim::ONE),
        // By assumption an entry computed from dims means that size, and is neither "copy" nor "the rest".
        (None, _) if entry.bounds().max <= 0 => Ok(Dim::fresh_size()),
        _ => Ok(entry.clone().into_size()),
    };
    let mut shape: Vec<Dim> = target.iter().enumerate().map(resolve).collect::<Inferred<_>>()?;
    require(target.iter().filter(|entry| **entry == -1).count() <= 1, "its target has -1 twice")?;
    if let Some(open) = target.iter().position(|entry| *entry == -1) {
        shape[open] = source.map_or_else(Dim::fresh_size, |source| remainder(source, &shape));
    }
    let counts = source.and_then(|source| Dim::product(source).fixed().zip(Dim::product(&shape).fixed()));
    require(counts.is_none_or(|(before, after)| before == after), "its target has another number of elements")?;
    Ok(shape)
}

/// The size that -1 stands for. The Reshape ran, so the `others` are not 0, and they cancel.
fn remainder(source: &[Dim], others: &[Dim]) -> Dim {
    let mut source: Vec<&Dim> = source.iter().collect();
    let mut cancel =
        |other: &&Dim| source.iter().position(|dim| dim == other).map(|index| source.remove(index)).is_some();
    let divisor = Dim::product(others.iter().filter(|other| !cancel(other)));
    if others.contains(&Dim::ZERO) { Dim::fresh_size() } else { Dim::product(source).floor_div(&divisor) }
}

pub fn flatten(node: Node) -> Inferred {
    let Ok(shape) = node.input(0).shape() else { return Ok(fresh_sizes(2).collect()) };
    let axis = if node.int("axis").unwrap_or(1) == shape.len() as i64 { shape.len() } else { node.axis_or(1)? };
    Ok(vec![Dim::product(&shape[..axis]), Dim::product(&shape[axis..])])
}

pub fn squeeze(node: Node) -> Inferred {
    let (shape, axes) = (node.input(0).shape()?, node.squeezed_axes()?);
    require(
        axes.iter().all(|&axis| shape[axis].fixed().is_none_or(|size| size == 1)),
        "it drops an axis whose size is not 1",
    )?;
    Ok((0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis].clone()).collect())
}

pub fn unsqueeze(node: Node) -> Inferred {
    let mut shape = node.input(0).shape()?.to_vec();
    let Ok(mut axes) = node.unsqueezed_axes() else {
        let added = node.symbolic_param(Param::Axes)?.ok_or(Stuck::Unknown)?.len();
        return Ok(fresh_sizes(shape.len() + added).collect());
    };
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
    Ok(shape)
}

pub fn transpose(node: Node) -> Inferred {
    let perm = node.permutation()?;
    let Ok(shape) = node.input(0).shape() else { return Ok(fresh_sizes(perm.len()).collect()) };
    require(perm.len() == shape.len(), "perm does not fit the rank of its input")?;
    Ok(perm.apply(shape))
}

/// DepthToSpace and SpaceToDepth.
pub fn move_blocks(node: Node) -> Inferred {
    let [batch, channels, height, width] = node.input(0).shape()? else { return Err(Stuck::Unknown) };
    let side = Dim::from(node.int("blocksize").ok_or(Stuck::Unknown)?);
    Ok(if node.op() == Op::DepthToSpace {
        vec![batch.clone(), channels.floor_div(&(&side * &side)), height * &side, width * &side]
    } else {
        vec![batch.clone(), channels * &side * &side, height.floor_div(&side), width.floor_div(&side)]
    })
}

/// The axes whose sizes a Shape node returns.
pub fn shape_axes(node: Node) -> Known<std::ops::Range<usize>> {
    let rank = node.input(0).rank()? as i64;
    let clamp = |index: i64| (if index < 0 { index + rank } else { index }).clamp(0, rank) as usize;
    let start = clamp(node.int("start").unwrap_or(0));
    Ok(start..clamp(node.int("end").unwrap_or(rank)).max(start))
}
