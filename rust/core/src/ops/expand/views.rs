//! Operators that only rearrange axes.

use super::{Expansion, NOT_FIXED, fixed_size};
use crate::dim::Dim;
use crate::ir::{Known, Node, Op, ensure};
use crate::rewrite::{Builder, Rewrite};

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::DepthToSpace | Op::SpaceToDepth => move_blocks,
        Op::Flatten | Op::Squeeze | Op::Unsqueeze => as_reshape,
        _ => return None,
    })
}

/// The target of a Reshape to these dims, of which one may be dynamic.
pub fn target(dims: &[Dim]) -> Known<Vec<i64>> {
    let target: Vec<i64> = dims.iter().map(|dim| dim.fixed().unwrap_or(-1)).collect();
    ensure(target.iter().filter(|&&size| size < 0).count() <= 1 && !target.contains(&0), NOT_FIXED.0).map(|()| target)
}

fn as_reshape(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let x = builder.input(0)?;
    match (target(node.output().shape()?), node.op()) {
        (Ok(target), _) => Ok(x.reshape(&target).into()),
        (Err(reason), Op::Unsqueeze) => {
            let mut axes = node.unsqueezed_axes()?;
            axes.sort_unstable();
            ensure(axes.len() > 1, reason.0).map(|()| x.unsqueeze(axes).into())
        }
        (Err(reason), _) => Err(reason),
    }
}

fn move_blocks(node: Node) -> Rewrite {
    let (builder, side) = (Builder::new(node), node.int("blocksize").unwrap_or(1));
    let small = if node.op() == Op::DepthToSpace { node.input(0) } else { node.output() };
    let (depth, height, width) = (fixed_size(small, 1)?, fixed_size(small, 2)?, fixed_size(small, 3)?);
    let channels = depth.checked_div(side.saturating_mul(side)).ok_or(NOT_FIXED)?;
    // The axes of the image, and where each stands in the depth.
    let image = [0, channels, height, side, width, side];
    let order: [i64; 6] = if node.text_or("mode", "DCR") == "CRD" { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let x = builder.input(0)?;
    if node.op() == Op::SpaceToDepth {
        return Ok(x.reshape(&image).transpose(&order).reshape(&[0, depth, height, width]).into());
    }
    let mut back = [0; 6];
    (0..).zip(order).for_each(|(place, axis)| back[axis as usize] = place);
    Ok(x.reshape(&order.map(|axis| image[axis as usize]))
        .transpose(&back)
        .reshape(&[0, channels, height * side, width * side])
        .into())
}
