//! Quantizing with error feedback (GPTQ): the rows that are still to come make up for the error of those before.
//!
//! The second moments of a layer's input are `L Lᵀ`, so an error `e` in a column costs `|Lᵀ e|²`. Term `k` of that sum
//! holds only `e[k..]`. So rows are fixed from the last to the first, each as near as it can be to cancelling its term.

use std::ops::Range;

use faer::{Accum, MatMut, MatRef};
use pulp::{Arch, Simd, WithSimd};

use super::blocks::{Bits, LANES, Lanes, MAX_BLOCK, ROUNDER, Scheme};
use super::dense::{Dense, cholesky, mean_diagonal, multiply};
use super::{Floats, workers};
use crate::Result;

const STRIP_COLUMNS: usize = 96;
/// This share of the mean of the diagonal is added to it.
const DAMPING: f32 = 0.01;
/// As in [`Scheme::stretches`].
const STRETCHES: [f32; 16] =
    [1.0, 0.9, 0.92, 0.94, 0.96, 0.98, 1.02, 1.04, 1.06, 1.08, 1.1, 1.13, 1.16, 1.19, 1.22, 1.25];

/// How the errors of a matrix's rows bear on each other.
pub struct Feedback {
    /// The rows, with those that pad the last block, from the least important. Blocks stay together.
    order: Vec<usize>,
    /// `L` in that order, with each column divided by its entry on the diagonal.
    shares: Dense,
    /// The squares of those entries.
    costs: Vec<f32>,
}

/// A whole matrix as a [`super::blocks::Tile`] would leave it.
#[derive(Default)]
pub struct Fitted {
    pub(super) width: usize,
    pub(super) words: Vec<u32>,
    pub(super) scales: Vec<f32>,
    pub(super) zeros: Vec<u32>,
}

impl Feedback {
    /// Reads the lower half of `moments`. `None` if they tell nothing.
    pub fn new(moments: &Dense, block: usize) -> Option<Self> {
        let (rows, mean) = (moments.nrows(), Some(mean_diagonal(moments)).filter(|mean| mean.is_normal())?);
        let size = |row: usize| if row < rows { moments[(row, row)] } else { 0.0 };
        let mut blocks: Vec<Vec<usize>> = (0..rows).step_by(block).map(|top| (top..top + block).collect()).collect();
        blocks.iter_mut().for_each(|block| block.sort_by(|&a, &b| size(a).total_cmp(&size(b))));
        blocks.sort_by(|a, b| size(a[block - 1]).total_cmp(&size(b[block - 1])));
        let order = blocks.concat();

        let mut ordered = Dense::zeros(order.len(), order.len());
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        for (column, &a) in places[..rows].iter().enumerate() {
            for (&moment, &b) in moments.col_as_slice(column).iter().zip(&places).skip(column) {
                ordered[(a.max(b), a.min(b))] = moment / mean;
            }
        }
        (0..order.len()).for_each(|at| ordered[(at, at)] += DAMPING);
        let mut shares = cholesky(ordered)?;
        let roots: Vec<f32> = (0..order.len()).map(|at| shares[(at, at)]).collect();
        for (at, root) in roots.iter().enumerate() {
            shares.col_as_slice_mut(at)[at..].iter_mut().for_each(|share| *share /= root);
        }
        Some(Self { order, shares, costs: roots.iter().map(|root| root * root).collect() })
    }

    pub(super) fn fit(&self, matrix: &Floats, scheme: Scheme) -> Result<Fitted> {
        let (mut whole, strips) = (self.room(scheme, matrix.columns), matrix.strips(STRIP_COLUMNS));
        let fitted = workers::map(matrix.data.size(), &strips, |strip| self.fit_strip(matrix, scheme, strip.clone()))?;
        for (strip, part) in strips.iter().zip(fitted) {
            let widths = (whole.width, part.width);
            copy_columns(&mut whole.words[strip.start..], &part.words, widths, part.width);
            copy_columns(&mut whole.scales[strip.start..], &part.scales, widths, part.width);
            copy_columns(&mut whole.zeros[strip.start..], &part.zeros, widths, part.width);
        }
        Ok(whole)
    }

    fn room(&self, scheme: Scheme, columns: usize) -> Fitted {
        let (width, rows) = (columns.next_multiple_of(LANES), self.order.len());
        let (words, blocks) = (rows * scheme.bits.count() / 32 * width, rows / scheme.block * width);
        Fitted { width, words: vec![0; words], scales: vec![0.0; blocks], zeros: vec![0; blocks] }
    }

    fn fit_strip(&self, matrix: &Floats, scheme: Scheme, columns: Range<usize>) -> Result<Fitted> {
        let (mut fitted, stored) = (self.room(scheme, columns.len()), matrix.numbers(columns.clone())?);
        let (width, rows, block) = (fitted.width, self.order.len(), scheme.block);
        let (down, across) = if matrix.is_transposed { (1, matrix.rows) } else { (columns.len(), 1) };
        // A row holds its numbers until it is fixed, and from then on their errors.
        let mut numbers = vec![0.0; rows * width];
        for (line, &row) in numbers.chunks_mut(width).zip(&self.order).filter(|&(_, &row)| row < matrix.rows) {
            line.iter_mut()
                .zip(stored[row * down..].iter().step_by(across).take(columns.len()))
                .for_each(|(to, x)| *to = *x);
        }
        for top in (0..rows).step_by(block).rev() {
            let (own, errors) = numbers[top * width..].split_at_mut(block * width);
            let (mut targets, below) = (own.to_vec(), rows - top - block);
            multiply(
                MatMut::from_column_major_slice_mut(&mut targets, width, block),
                Accum::Add,
                MatRef::from_column_major_slice(errors, width, below),
                self.shares.submatrix(top + block, top, below, block),
            );
            let band = self.order[top] / block;
            Arch::new().dispatch(Band {
                scheme,
                width,
                rows: &self.order[top..][..block],
                shares: (0..block * block).map(|at| self.shares[(top + at / block, top + at % block)]).collect(),
                costs: &self.costs[top..][..block],
                targets: &targets,
                numbers: own,
                words: &mut fitted.words[band * block * scheme.bits.count() / 32 * width..],
                scales: &mut fitted.scales[band * width..],
                zeros: &mut fitted.zeros[band * width..],
            });
        }
        Ok(fitted)
    }
}

/// Copies the first `count` entries of each line, between matrices of these widths.
pub(super) fn copy_columns<T: Copy>(to: &mut [T], from: &[T], widths: (usize, usize), count: usize) {
    to.chunks_mut(widths.0)
        .zip(from.chunks(widths.1))
        .for_each(|(to, from)| to[..count].copy_from_slice(&from[..count]));
}

/// One block of each column of a strip.
struct Band<'a> {
    scheme: Scheme,
    width: usize,
    rows: &'a [usize],
    /// A line for each row: how much of its error each earlier one makes up for.
    shares: Vec<f32>,
    costs: &'a [f32],
    /// The numbers, with what they have to make up for in other blocks.
    targets: &'a [f32],
    /// They give way to their errors.
    numbers: &'a mut [f32],
    words: &'a mut [u32],
    scales: &'a mut [f32],
    zeros: &'a mut [u32],
}

impl WithSimd for Band<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (scheme, width, block) = (self.scheme, self.width / S::F32_LANES, self.scheme.block);
        let (numbers, targets) = (S::as_mut_simd_f32s(self.numbers).0, S::as_simd_f32s(self.targets).0);
        let (words, zeros) = (S::as_mut_simd_u32s(self.words).0, S::as_mut_simd_u32s(self.zeros).0);
        let (scales, lanes) = (S::as_mut_simd_f32s(self.scales).0, Lanes { simd, scheme });
        let (nothing, one, rounder) = (simd.splat_f32s(0.0), simd.splat_f32s(1.0), simd.splat_f32s(ROUNDER));
        let stretches = if scheme.bits == Bits::Four { &STRETCHES[..] } else { &STRETCHES[..1] };
        let (mut ideal, mut moved) = ([nothing; MAX_BLOCK], [nothing; MAX_BLOCK]);
        let (ideal, moved) = (&mut ideal[..block], &mut moved[..block]);
        for column in 0..width {
            // Where the rows would go if there were no grid.
            (0..block).for_each(|row| ideal[row] = targets[row * width + column]);
            for row in (0..block).rev() {
                let shift = simd.sub_f32s(numbers[row * width + column], ideal[row]);
                pass_on(simd, shift, &self.shares[row * block..], &mut ideal[..row]);
            }
            let span = lanes.span(ideal);
            let (mut least, mut best_scale, mut best_zero) = (simd.splat_f32s(f32::INFINITY), one, nothing);
            for &stretch in stretches {
                let per_step = simd.mul_f32s(span.per_step, simd.splat_f32s(stretch));
                let (scale, zero) =
                    (lanes.as_stored(simd.div_f32s(one, per_step)), lanes.zero_for(span.middle, per_step));
                let (grid, mut cost) = (lanes.grid(simd.div_f32s(one, scale), zero), nothing);
                moved.copy_from_slice(ideal);
                for row in (0..block).rev() {
                    let restored = simd.mul_f32s(simd.sub_f32s(lanes.nearest(moved[row], grid), rounder), scale);
                    let miss = simd.sub_f32s(moved[row], restored);
                    cost = simd.mul_add_f32s(simd.mul_f32s(miss, simd.splat_f32s(self.costs[row])), miss, cost);
                    pass_on(simd, simd.sub_f32s(ideal[row], restored), &self.shares[row * block..], &mut moved[..row]);
                }
                let cost = simd.min_f32s(cost, simd.splat_f32s(f32::MAX));
                let is_better = simd.less_than_f32s(cost, least);
                least = simd.select_f32s(is_better, cost, least);
                best_scale = simd.select_f32s(is_better, scale, best_scale);
                best_zero = simd.select_f32s(is_better, zero, best_zero);
            }
            let grid = lanes.grid(simd.div_f32s(one, best_scale), best_zero);
            moved.copy_from_slice(ideal);
            for row in (0..block).rev() {
                let level = lanes.nearest(moved[row], grid);
                let restored = simd.mul_f32s(simd.sub_f32s(level, rounder), best_scale);
                pass_on(simd, simd.sub_f32s(ideal[row], restored), &self.shares[row * block..], &mut moved[..row]);
                numbers[row * width + column] = simd.sub_f32s(numbers[row * width + column], restored);
                let (bit, code) = (self.rows[row] % block * scheme.bits.count(), simd.add_f32s(level, best_zero));
                let shifted = simd.wrapping_dyn_shl_u32s(lanes.low_byte(code), simd.splat_u32s(bit as u32 % 32));
                words[bit / 32 * width + column] = simd.or_u32s(words[bit / 32 * width + column], shifted);
            }
            (scales[column], zeros[column]) = (best_scale, lanes.low_byte(simd.add_f32s(best_zero, rounder)));
        }
    }
}

#[inline(always)]
fn pass_on<S: Simd>(simd: S, error: S::f32s, shares: &[f32], rows: &mut [S::f32s]) {
    for (row, &share) in rows.iter_mut().zip(shares) {
        *row = simd.mul_add_f32s(error, simd.splat_f32s(share), *row);
    }
}
