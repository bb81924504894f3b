//! Choosing whether and how each weight is quantized.

use std::ops::Range;

use super::readers::{self, Reader, Use};
use crate::floats::{Ranges, goes_to_scores, is_mask_like};
use crate::ir::{DType, Known, Op, Reason, Tensor, Value, ensure};
use crate::ops::precision::{Magnifier, ensure_may_round};
use crate::ops::weights::is_adapter;
use crate::options::Exclusions;
use crate::proto::most_padding;
use crate::targets::{Quantized, Target};
use crate::weights::{Bits, Float, Floats, Packing, Scheme, ValueRange};

/// The first opset whose DequantizeLinear takes blocks.
pub const BLOCKED_OPSET: i64 = 21;
/// A shorter sum is likely to be geometry or a rotation, and no layer.
const MIN_TERMS: i64 = 16;
/// Larger numbers are no trained weights, and the search for a scale would overflow.
const MAX_MAGNITUDE: f64 = 1e30;
/// The scales of a weight whose largest number lies here keep their precision in float16.
const NARROW_MAGNITUDES: Range<f64> = 1e-2..1e4;
pub const NOT_FINITE: Reason = Reason("they hold NaN, infinity or the largest floats");

/// The opset from which on the target has no kernel for the standard form, if there is one.
pub fn blocks_lost_at(target: &Target) -> Option<i64> {
    target.lost_kernels.iter().find(|(_, ops)| ops.contains(&Op::DequantizeLinear)).map(|&(opset, _)| opset)
}

/// What becomes of one weight, or of some of its columns. `write.rs` carries it out.
#[derive(Clone)]
pub struct Plan {
    pub scheme: Scheme,
    pub packing: Packing,
    pub matrix: Floats,
    /// The type in which the operator reads the scales. They may be stored in a narrower one.
    pub scales: DType,
    /// Whether a product may round its input to eight bits, which makes it fast on the CPU and less exact everywhere.
    pub rounds_input: bool,
    /// What the nodes take that would widen float16 scales, if those can be used.
    widening_bytes: Option<u64>,
}

impl Plan {
    /// The plan for some of the columns, with float16 scales if those save more than their nodes take.
    pub fn of_columns(&self, columns: Range<usize>) -> Self {
        let plain = Self { matrix: self.matrix.of_columns(columns), ..*self };
        let narrow = Self { scheme: Scheme { scales: Float::Half, ..self.scheme }, ..plain.clone() };
        let saving = self.widening_bytes.map(|nodes| plain.bytes().saturating_sub(narrow.bytes() + nodes));
        if saving > Some(0) { narrow } else { plain }
    }

    pub fn has_narrow_scales(&self) -> bool {
        self.scales.float() != Some(self.scheme.scales)
    }

    pub fn blocks(&self) -> usize {
        self.packing.blocks(self.scheme, self.matrix.rows)
    }

    /// Of the codes, the scales and the zero points.
    fn sizes(&self) -> [u64; 3] {
        let (Scheme { bits, block, scales, .. }, blocks) = (self.scheme, self.blocks());
        let zeros = self.packing.zero_points(self.scheme, self.matrix.rows);
        let parts = [blocks * block * bits.count(), blocks * 8 * scales.width(), zeros * bits.count()];
        parts.map(|bits| (bits as u64 * self.matrix.columns as u64).div_ceil(8))
    }

    /// What it takes in a file, at most.
    pub fn bytes(&self) -> u64 {
        let nodes = self.widening_bytes.filter(|_| self.has_narrow_scales()).unwrap_or(0);
        self.sizes().iter().map(|&size| size + most_padding(size)).sum::<u64>() + nodes
    }

    /// What other plans may take in its place. They would align their codes too, but perhaps not the other parts.
    pub fn allowance(&self) -> u64 {
        self.sizes().iter().sum::<u64>() + most_padding(self.sizes()[0])
    }

    /// The bytes of zero points that are all the default.
    pub fn idle_bytes(&self) -> u64 {
        if self.scheme.is_symmetric { self.sizes()[2] } else { 0 }
    }
}

/// A weight as the matrix whose rows run along `axis`, which is one of its last two.
pub fn matrix_of(tensor: &Tensor, axis: usize) -> Known<Floats> {
    let (dims, is_transposed) = (tensor.dims(), axis + 1 == tensor.dims().len());
    let (count, last) = (tensor.count() as usize, dims[dims.len() - 1] as usize);
    let (rows, columns) = if is_transposed { (last, count / last) } else { (count / last, last) };
    let float = tensor.dtype().float().ok_or(Reason::NO_MATCH)?;
    Ok(Floats { data: tensor.data()?.clone(), float, rows, columns, is_transposed })
}

pub struct Settings<'a> {
    pub bits: Bits,
    pub block: usize,
    /// Whether the user has set a size, within which any bits and blocks will do.
    pub has_limit: bool,
    pub target: &'a Target,
    pub excluded: &'a Exclusions<'a>,
    pub ranges: &'a Ranges,
    /// The elements of the largest table.
    pub vocabulary: u64,
}

impl Settings<'_> {
    /// With the bits and the block that were asked for.
    pub fn plan(&self, weight: Value, readers: &[Reader]) -> Known<Plan> {
        self.ensure_is_weight(weight, readers, self.ranges.get(weight.id).ok_or(NOT_FINITE)?)?;
        self.plan_as(weight, readers, self.bits_for(weight.constant()?, readers), self.block)
    }

    pub fn plan_as(&self, weight: Value, readers: &[Reader], bits: Bits, block: usize) -> Known<Plan> {
        let (packing, scales) = self.storage(weight, readers, block)?;
        let (matrix, float) =
            (matrix_of(weight.constant()?, readers[0].axis)?, scales.float().ok_or(Reason::NO_MATCH)?);
        // Up to 1.26, onnxruntime misreads a product's zero points if they lie in an outer graph.
        let is_inner = |it: &Reader| it.role == Use::Right && weight.graph.node(it.node).scope() != weight.scope();
        let lacks_zeros =
            self.target.quantized == Quantized::Symmetric || (packing.is_padded() && readers.iter().any(is_inner));
        let is_symmetric = bits == Bits::Eight || lacks_zeros;
        let scheme = Scheme { bits, is_symmetric, block, scales: float, is_thorough: false };
        ensure(is_smaller(&matrix, scheme, packing), "blocks of this size would not make them smaller")?;
        let is_overlong = packing.blocks(scheme, matrix.rows) > matrix.rows.div_ceil(block);
        let is_multiplied = readers.iter().any(|reader| reader.role != Use::Table);
        ensure(
            !(is_overlong && is_multiplied),
            "a table needs an even number of blocks, which a product does not take",
        )?;
        let fits = self.ranges.get(weight.id).is_some_and(suits_half);
        let may_narrow = fits && packing.is_padded() && scales == DType::F32;
        let rounds_input = self.target.kernels().is_none();
        Ok(Plan {
            scheme,
            packing,
            matrix,
            scales,
            rounds_input,
            widening_bytes: may_narrow.then(|| widening_bytes(weight)),
        })
    }

    /// That the constant is a trained weight, which bears small errors, and that nothing else needs it as it is.
    fn ensure_is_weight(&self, weight: Value, readers: &[Reader], range: ValueRange) -> Known<()> {
        let graph = weight.graph;
        let is_excluded = |reader: &Reader| self.excluded.includes(graph.node(reader.node));
        ensure(!self.excluded.includes_weight(weight) && !readers.iter().any(is_excluded), "they were to be kept")?;
        ensure(readers::count_reads(weight) == readers.len(), "other operators read them too")?;
        ensure(
            !readers.iter().any(|it| is_adapter(graph.node(it.node))),
            "they adapt weights that are quantized already",
        )?;
        for rows in readers.iter().filter(|it| it.role == Use::Table).map(|it| graph.node(it.node).output()) {
            let is_mask = is_mask_like(ValueRange { has_non_finite: false, ..range });
            ensure(!is_mask && !goes_to_scores(rows), "they are tables of masks, or of biases for scores")?;
            ensure(!is_exact(rows), "they are tables of angles, or of numbers that are compared or made whole")?;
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

/// Whether the last bits of rows that are looked up can matter.
pub fn is_exact(rows: Value) -> bool {
    ensure_may_round(rows, &[Magnifier::Angle, Magnifier::Comparison, Magnifier::WholeNumber]).is_err()
}

/// A Cast and a Reshape. Much of that is the name, which a file holds many times.
fn widening_bytes(weight: Value) -> u64 {
    360 + 10 * weight.name().len() as u64
}

pub fn suits_half(range: ValueRange) -> bool {
    NARROW_MAGNITUDES.contains(&range.magnitude())
}

fn is_smaller(matrix: &Floats, scheme: Scheme, packing: Packing) -> bool {
    let block_bytes = scheme.block * scheme.bits.count() / 8 + scheme.scales.width() + 1;
    packing.blocks(scheme, matrix.rows) * block_bytes < matrix.rows * matrix.float.width()
}

/// Scaled to a mean of 1. No channel is left with none: it may only have been silent in one run.
pub fn importance(mean_squares: Vec<f32>) -> Option<Vec<f32>> {
    let mean = mean_squares.iter().map(|&square| f64::from(square)).sum::<f64>() / mean_squares.len() as f64;
    let relative = |&square: &f32| (f64::from(square) / mean + 1e-3) as f32;
    mean.is_normal().then(|| mean_squares.iter().map(relative).collect())
}
