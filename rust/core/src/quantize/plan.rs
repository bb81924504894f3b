//! Choosing whether and how each weight is quantized.

use super::MeanSquares;
use super::readers::{self, Reader, Use};
use crate::floats::{Ranges, goes_to_scores, is_mask_like};
use crate::ir::{DType, Known, Op, Reason, Tensor, Value, ensure};
use crate::ops::precision::{Magnifier, ensure_may_round};
use crate::options::Exclusions;
use crate::targets::{Quantized, Target};
use crate::weights::{Bits, Floats, Packing, Scheme, ValueRange};

/// The first opset whose DequantizeLinear takes blocks.
pub const BLOCKED_OPSET: i64 = 21;
/// A shorter sum is likely to be geometry or a rotation, and no layer.
const MIN_TERMS: i64 = 16;
/// Larger numbers are no trained weights, and the search for a scale would overflow.
const MAX_MAGNITUDE: f64 = 1e30;
pub const NOT_FINITE: Reason = Reason("they hold NaN, infinity or the largest floats");

/// The opset from which on the target has no kernel for the standard form, if there is one.
pub fn blocks_lost_at(target: &Target) -> Option<i64> {
    target.lost_kernels.iter().find(|(_, ops)| ops.contains(&Op::DequantizeLinear)).map(|&(opset, _)| opset)
}

/// What becomes of one weight. `write.rs` carries it out.
pub struct Plan {
    pub scheme: Scheme,
    pub packing: Packing,
    pub matrix: Floats,
    pub scales: DType,
    /// Of each row of the matrix.
    pub importance: Option<Vec<f32>>,
}

pub struct Settings<'a> {
    pub bits: Bits,
    pub block: usize,
    pub target: &'a Target,
    pub excluded: &'a Exclusions<'a>,
    pub measured: &'a MeanSquares,
    /// The elements of the largest table.
    pub vocabulary: u64,
}

impl Settings<'_> {
    pub fn plan(&self, weight: Value, readers: &[Reader], ranges: &Ranges) -> Known<Plan> {
        let (graph, tensor, first) = (weight.graph, weight.constant()?, readers[0]);
        self.ensure_is_weight(weight, readers, ranges.get(weight.id).ok_or(NOT_FINITE)?)?;
        let (bits, block) = (self.bits_for(tensor, readers), self.block);
        let (packing, scales) = self.storage(weight, readers, block)?;

        let (dims, is_transposed) = (tensor.dims(), first.axis + 1 == tensor.dims().len());
        let (count, last) = (tensor.count() as usize, dims[dims.len() - 1] as usize);
        let (rows, columns) = if is_transposed { (last, count / last) } else { (count / last, last) };
        let float = |dtype: DType| dtype.float().ok_or(Reason::NO_MATCH);
        let matrix =
            Floats { data: tensor.data()?.clone(), float: float(tensor.dtype())?, rows, columns, is_transposed };
        let measured = self.measured.get(&weight.id).map(|squares| squares.repeat(rows / squares.len()));
        let is_symmetric = bits == Bits::Eight || self.target.quantized == Quantized::Symmetric;
        let scheme = Scheme { bits, is_symmetric, block, scales: float(scales)?, is_thorough: measured.is_some() };
        ensure(is_smaller(&matrix, scheme, packing), "blocks of this size would not make them smaller")?;
        let guessed = || {
            let node = graph.node(first.node);
            let is_layer = readers.len() == 1 && first.role == Use::Right && !node.flag("transA");
            readers::mean_squares_after_norm(node.input(0), rows as i64).filter(|_| is_layer)
        };
        let importance = measured.or_else(guessed).and_then(importance);
        Ok(Plan { scheme, packing, matrix, scales, importance })
    }

    /// That the constant is a trained weight, which bears small errors, and that nothing else needs it as it is.
    fn ensure_is_weight(&self, weight: Value, readers: &[Reader], range: ValueRange) -> Known<()> {
        let graph = weight.graph;
        let is_excluded = |reader: &Reader| self.excluded.includes(graph.node(reader.node));
        ensure(!self.excluded.includes_weight(weight) && !readers.iter().any(is_excluded), "they were to be kept")?;
        ensure(readers::count_reads(weight) == readers.len(), "other operators read them too")?;
        for rows in readers.iter().filter(|it| it.role == Use::Table).map(|it| graph.node(it.node).output()) {
            let is_mask = is_mask_like(ValueRange { has_non_finite: false, ..range });
            ensure(!is_mask && !goes_to_scores(rows), "they are tables of masks, or of biases for scores")?;
            let is_exact = ensure_may_round(rows, &[Magnifier::Angle, Magnifier::WholeNumber]).is_err();
            ensure(!is_exact, "they are tables of angles, or of numbers that are made whole")?;
        }
        ensure(!range.has_non_finite && range.magnitude() < MAX_MAGNITUDE, NOT_FINITE.0)
    }

    /// The packing, and the type of the scales, in which the target takes the weight.
    fn storage(&self, weight: Value, readers: &[Reader], block: usize) -> Known<(Packing, DType)> {
        let (tensor, first) = (weight.constant()?, readers[0]);
        let (dims, is_transposed) = (tensor.dims(), first.axis + 1 == tensor.dims().len());
        let fits = |it: &Reader| it.role != Use::Left && (it.axis, it.dtype) == (first.axis, first.dtype);
        let has = |role| readers.iter().any(|reader| reader.role == role);
        let (packing, scales) =
            if self.target.quantized == Quantized::NBits && dims.len() == 2 && readers.iter().all(fits) {
                (if has(Use::Table) { Packing::Table } else { Packing::PaddedColumns }, first.dtype)
            } else {
                let is_expressible = weight.graph.opset >= BLOCKED_OPSET;
                ensure(is_expressible, "they are stacked, on the left or read along both axes, which takes opset 21")?;
                let is_lost = blocks_lost_at(self.target).is_some_and(|lost| weight.graph.opset >= lost);
                ensure(!is_lost, "they need a DequantizeLinear, which the runtime lacks at this opset")?;
                (if is_transposed { Packing::Columns } else { Packing::Rows }, tensor.dtype())
            };
        ensure(scales != DType::F64, "they are doubles, which have to become float32 first")?;
        ensure(dims[first.axis] >= MIN_TERMS, "their rows are too short")?;
        let is_whole = dims[first.axis] % block as i64 == 0;
        ensure(
            is_whole || dims.len() == 2 || is_transposed,
            "they are stacked matrices that the block does not divide",
        )?;
        if self.target.quantized == Quantized::Symmetric {
            ensure(is_whole && dims.len() == 2, "the target takes only single matrices that the block divides")?;
        }
        let is_widened = self.target.needs_wide_scales && has(Use::Right) && scales.is_half();
        Ok((packing, if is_widened { DType::F32 } else { scales }))
    }

    /// Four bits do much harm to a table that also scores the tokens, and save little on one of positions.
    fn bits_for(&self, weight: &Tensor, readers: &[Reader]) -> Bits {
        let lookups = readers.iter().filter(|reader| reader.role == Use::Table).count();
        let is_delicate = lookups > 0 && (lookups < readers.len() || 2 * weight.count() < self.vocabulary);
        if is_delicate { Bits::Eight } else { self.bits }
    }
}

fn is_smaller(matrix: &Floats, scheme: Scheme, packing: Packing) -> bool {
    let block_bytes = scheme.block * scheme.bits.count() / 8 + scheme.scales.width() + 1;
    packing.blocks(scheme, matrix.rows) * block_bytes < matrix.rows * matrix.float.width()
}

/// Scaled to a mean of 1. No channel is left with none: it may only have been silent in one run.
fn importance(mean_squares: Vec<f32>) -> Option<Vec<f32>> {
    let mean = mean_squares.iter().map(|&square| f64::from(square)).sum::<f64>() / mean_squares.len() as f64;
    let relative = |&square: &f32| (f64::from(square) / mean + 1e-3) as f32;
    mean.is_normal().then(|| mean_squares.iter().map(relative).collect())
}
