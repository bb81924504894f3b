//! Choosing whether and how each weight is quantized.

use super::MeanSquares;
use super::readers::{self, Reader, Use};
use super::write::Plan;
use crate::floats::Ranges;
use crate::ir::{DType, Known, Reason, Tensor, Value, ensure};
use crate::options::Exclusions;
use crate::weights::{Bits, Float, Floats, Packing, Scheme};

/// The first opset whose DequantizeLinear takes blocks.
pub const BLOCKED_OPSET: i64 = 21;
/// A shorter sum is likely to be geometry or a rotation, and no layer.
const MIN_TERMS: i64 = 16;
/// Larger numbers are no trained weights, and the search for a scale would overflow.
const MAX_MAGNITUDE: f64 = 1e30;
pub const NOT_FINITE: Reason = Reason("they hold NaN, infinity or the largest floats");

pub struct Settings<'a> {
    pub bits: Bits,
    pub block: usize,
    /// Whether MatMulNBits and GatherBlockQuantized may be written.
    pub has_runtime_operators: bool,
    pub excluded: &'a Exclusions<'a>,
    pub measured: &'a MeanSquares,
    /// The elements of the largest table.
    pub vocabulary: u64,
}

impl Settings<'_> {
    pub fn plan(&self, weight: Value, readers: &[Reader], ranges: &Ranges) -> Known<Plan> {
        let (graph, tensor, first) = (weight.graph, weight.constant()?, readers[0]);
        let is_excluded = |reader: &Reader| self.excluded.includes(graph.node(reader.node));
        ensure(!self.excluded.includes_weight(weight) && !readers.iter().any(is_excluded), "they were to be kept")?;
        ensure(readers::count_reads(weight) == readers.len(), "other operators read them too")?;
        let range = ranges.get(weight.id).ok_or(NOT_FINITE)?;
        ensure(!range.has_non_finite && range.magnitude() < MAX_MAGNITUDE, NOT_FINITE.0)?;

        let (dims, is_transposed) = (tensor.dims(), first.axis + 1 == tensor.dims().len());
        let fits = |it: &Reader| it.role != Use::Left && (it.axis, it.dtype) == (first.axis, first.dtype);
        let (packing, scales) = match self.has_runtime_operators && dims.len() == 2 && readers.iter().all(fits) {
            true => (Packing::PaddedColumns, first.dtype),
            false => (if is_transposed { Packing::Columns } else { Packing::Rows }, tensor.dtype()),
        };
        let is_expressible = packing == Packing::PaddedColumns || graph.opset >= BLOCKED_OPSET;
        ensure(is_expressible, "they are stacked, on the left or read along both axes, which takes opset 21")?;
        ensure(scales != DType::F64, "they are doubles, which have to become float32 first")?;
        let terms = dims[first.axis];
        ensure(terms >= MIN_TERMS, "their rows are too short")?;
        let is_stacked = dims.len() > 2 && !is_transposed;
        ensure(
            !is_stacked || terms % self.block as i64 == 0,
            "they are stacked matrices that the block does not divide",
        )?;

        let (count, last) = (tensor.count() as usize, dims[dims.len() - 1] as usize);
        let (rows, columns) = if is_transposed { (last, count / last) } else { (count / last, last) };
        let float = |dtype: DType| dtype.float().ok_or(Reason::NO_MATCH);
        let matrix =
            Floats { data: tensor.data()?.clone(), float: float(tensor.dtype())?, rows, columns, is_transposed };
        let measured = self.measured.get(&weight.id).map(|squares| squares.repeat(rows / squares.len()));
        let bits = self.bits_for(tensor, readers);
        let scheme = Scheme { bits, block: self.block, scales: float(scales)?, is_thorough: measured.is_some() };
        ensure(is_smaller(rows, scheme, matrix.float), "blocks of this size would not make them smaller")?;
        let guessed = || {
            let node = graph.node(first.node);
            let is_layer = readers.len() == 1 && first.role == Use::Right && !node.flag("transA");
            readers::mean_squares_after_norm(node.input(0), rows as i64).filter(|_| is_layer)
        };
        let importance = measured.or_else(guessed).and_then(importance);
        Ok(Plan { scheme, packing, matrix, scales, importance })
    }

    /// Four bits do much harm to a table that also scores the tokens, and save little on one of positions.
    fn bits_for(&self, weight: &Tensor, readers: &[Reader]) -> Bits {
        let lookups = readers.iter().filter(|reader| reader.role == Use::Table).count();
        let is_delicate = lookups > 0 && (lookups < readers.len() || 2 * weight.count() < self.vocabulary);
        if is_delicate { Bits::Eight } else { self.bits }
    }
}

fn is_smaller(rows: usize, scheme: Scheme, float: Float) -> bool {
    let block_bytes = scheme.block * scheme.bits.count() / 8 + scheme.scales.width() + 1;
    rows.div_ceil(scheme.block) * block_bytes < rows * float.width()
}

/// Scaled to a mean of 1. No channel is left with none: it may only have been silent in one run.
fn importance(mean_squares: Vec<f32>) -> Option<Vec<f32>> {
    let mean = mean_squares.iter().map(|&square| f64::from(square)).sum::<f64>() / mean_squares.len() as f64;
    let relative = |&square: &f32| (f64::from(square) / mean + 1e-3) as f32;
    mean.is_normal().then(|| mean_squares.iter().map(relative).collect())
}
