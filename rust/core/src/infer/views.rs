//! Operators that rename or reorder axes.

use super::{Inferred, Stuck, fresh_sizes, require};
use crate::dim::Dim;
use crate::ir::{Known, Node, Op, Param};

pub fn reshape(node: Node) -> Inferred {
    let loose = node.input(0).fact().is_loose_scalar.then_some(&[Dim::ONE][..]);
    let (target, source) = (node.input(1).elements()?, node.input(0).shape().ok().or(loose));
    let copies_zero = !node.flag("allowzero");
    let resolve = |(axis, entry): (usize, &Dim)| match (entry.fixed(), source) {
        (Some(..-1), _) => Err(Stuck::Conflict("its target has a negative size")),
        (Some(-1), _) => Ok(Dim::ONE),
        (Some(0), Some(source)) if copies_zero => {
            source.get(axis).cloned().ok_or(Stuck::Conflict("it copies a dim that is not there"))
        }
        _ if !entry.is_nonnegative() => Ok(Dim::fresh_size()),
        _ if !copies_zero || entry.is_nonzero() => Ok(entry.clone().into_size()),
        (_, Some(source)) => Ok(computed_size(&target, axis, source)),
        (_, None) => Ok(Dim::fresh_size()),
    };
    let mut shape: Vec<Dim> = target.iter().enumerate().map(resolve).collect::<Inferred<_>>()?;
    require(target.iter().filter(|entry| **entry == -1).count() <= 1, "its target has -1 twice")?;
    if let Some(open) = target.iter().position(|entry| *entry == -1) {
        if copies_zero {
            shape = shape.into_iter().map(Dim::into_nonzero_size).collect();
        }
        shape[open] = source.map_or_else(Dim::fresh_size, |source| remainder(source, &shape));
    }
    let counts = source.and_then(|source| Dim::product(source).fixed().zip(Dim::product(&shape).fixed()));
    require(counts.is_none_or(|(before, after)| before == after), "its target has another number of elements")?;
    Ok(shape)
}

/// Where a Reshape has the -1 that fails if any of its other sizes is 0. With `allowzero`, onnxruntime makes one up.
pub fn open_axis(reshape: Node) -> Option<usize> {
    let target = reshape.input(1).contents().ok().filter(|_| !reshape.flag("allowzero"))?;
    target.iter().position(|entry| *entry == -1)
}

/// The size that an entry gives which may be 0, and then copies the dim that is there.
fn computed_size(target: &[Dim], axis: usize, source: &[Dim]) -> Dim {
    let entry = target[axis].clone().into_size();
    let Some(copied) = source.get(axis..=axis) else { return entry.into_nonzero_size() };
    // A copy is no concern if it would ask for elements of a source that has none.
    let is_filled = |at: usize| {
        let is_nonzero = |dim: &Dim| dim.is_nonzero_if(copied);
        target[at].is_nonnegative() && (is_nonzero(&target[at]) || source.get(at).is_some_and(is_nonzero))
    };
    if entry.is_nonzero_if(source) && (0..target.len()).all(is_filled) { entry } else { entry.or(&copied[0]) }
}

/// The size that -1 stands for.
fn remainder(source: &[Dim], others: &[Dim]) -> Dim {
    let (mut source, mut divisor) = (source.to_vec(), Dim::ONE);
    for other in others {
        match source.iter().position(|dim| dim == other) {
            Some(index) => drop(source.remove(index)),
            None => divisor = divisor * other,
        }
    }
    // Beside a 0, onnxruntime leaves every empty axis out of the division.
    let is_sure = others.iter().all(Dim::is_nonzero) || (divisor.is_nonzero() && source.iter().all(Dim::is_nonzero));
    if is_sure && !others.contains(&Dim::ZERO) { Dim::product(&source).floor_div(&divisor) } else { Dim::fresh_size() }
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
