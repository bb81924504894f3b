//! Dense algebra on weights, which `faer` carries out. A stored matrix is taken a strip of columns at a time.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, MatMut, MatRef, Par};

use super::{Data, Floats, Scratch, checkpoint, workers};
use crate::Result;

pub type Dense = faer::Mat<f32>;

/// The cut does not follow the number of threads, and so neither do the sums.
const STRIP_COLUMNS: usize = 512;
const STRIPS_AT_ONCE: usize = 16;

pub(super) fn multiply(to: MatMut<f32>, mode: Accum, left: MatRef<f32>, right: MatRef<f32>) {
    faer::linalg::matmul::matmul(to, mode, left, right, 1.0, Par::Seq);
}

pub fn product(left: MatRef<f32>, right: MatRef<f32>) -> Dense {
    let mut result = Dense::zeros(left.nrows(), right.ncols());
    multiply(result.as_mut(), Accum::Replace, left, right);
    result
}

/// The lower triangle whose square is the matrix, of which only that half is read. `None` unless it is positive definite.
pub fn cholesky(mut matrix: Dense) -> Option<Dense> {
    let mut room = MemBuffer::new(cholesky_in_place_scratch::<f32>(matrix.nrows(), Par::Seq, Default::default()));
    let stack = MemStack::new(&mut room);
    cholesky_in_place(matrix.as_mut(), Default::default(), Par::Seq, stack, Default::default()).ok()?;
    (0..matrix.ncols()).for_each(|column| matrix.col_as_slice_mut(column)[..column].fill(0.0));
    Some(matrix)
}

pub fn invert_triangle(lower: &Dense) -> Dense {
    let mut inverse = Dense::zeros(lower.nrows(), lower.ncols());
    invert_lower_triangular(inverse.as_mut(), lower.as_ref(), Par::Seq);
    inverse
}

pub fn mean_diagonal(matrix: &Dense) -> f32 {
    (0..matrix.nrows()).map(|at| matrix[(at, at)]).sum::<f32>() / matrix.nrows() as f32
}

/// An orthogonal matrix that spreads each channel over all, and leaves a vector of ones as it is. So it keeps both
/// the mean and the variance of a row, and commutes with every norm that has no gain.
///
/// It is Hartley's transform, which exists at any size, with seeded signs and a reflection that brings the ones back.
pub fn rotation(size: usize) -> Dense {
    let wave = |step| (std::f64::consts::TAU * step as f64 / size as f64).sin_cos();
    let waves: Vec<f64> = (0..size).map(wave).map(|(sin, cos)| (sin + cos) / (size as f64).sqrt()).collect();
    let sign = |row: u64| if xxhash_rust::xxh3::xxh3_64(&row.to_le_bytes()) & 1 == 0 { 1.0 } else { -1.0 };
    let signs: Vec<f64> = (0..size as u64).map(sign).collect();
    let mixing = |row: usize, column: usize| signs[row] * waves[row * column % size];
    let normal: Vec<f64> =
        (0..size).map(|column| (0..size).map(|row| mixing(row, column)).sum::<f64>() - 1.0).collect();
    let factor = 2.0 / normal.iter().map(|it| it * it).sum::<f64>().max(f64::EPSILON);
    let along: Vec<f64> = (0..size).map(|row| (0..size).map(|at| mixing(row, at) * normal[at]).sum()).collect();
    Dense::from_fn(size, size, |row, column| (mixing(row, column) - factor * along[row] * normal[column]) as f32)
}

impl Floats {
    pub(super) fn strips(&self, width: usize) -> Vec<Range<usize>> {
        (0..self.columns).step_by(width).map(|start| start..self.columns.min(start + width)).collect()
    }

    /// The numbers of some columns, in the order in which they are stored.
    pub(super) fn numbers(&self, columns: Range<usize>) -> Result<Vec<f32>> {
        let (mut bytes, mut numbers) = (Vec::new(), vec![0.0; self.rows * columns.len()]);
        self.read(0..self.rows, columns, &mut bytes)?;
        self.float.decode(&bytes, &mut numbers);
        Ok(numbers)
    }

    /// Some columns, less `centre`, which may be empty.
    fn load(&self, columns: Range<usize>, centre: &[f32]) -> Result<Dense> {
        let (numbers, width) = (self.numbers(columns.clone())?, columns.len());
        let mut strip = match self.is_transposed {
            true => MatRef::from_column_major_slice(&numbers, self.rows, width).to_owned(),
            false => MatRef::from_row_major_slice(&numbers, self.rows, width).to_owned(),
        };
        (0..width).for_each(|at| strip.col_as_slice_mut(at).iter_mut().zip(centre).for_each(|(x, mean)| *x -= mean));
        Ok(strip)
    }

    /// The mean of the columns.
    pub fn mean(&self) -> Result<Vec<f32>> {
        let mut sum = Dense::zeros(self.rows, 1);
        for columns in self.strips(STRIP_COLUMNS) {
            let shares = Dense::full(columns.len(), 1, 1.0 / self.columns as f32);
            multiply(sum.as_mut(), Accum::Add, self.load(columns, &[])?.as_ref(), shares.as_ref());
        }
        Ok(sum.col_as_slice(0).into())
    }

    /// Adds `x xᵀ` to the lower half of `sum`, where `x` is each finite column less `centre`, times its `factor`.
    pub fn add_squares(&self, sum: &mut Dense, centre: &[f32], factor: impl Fn(usize) -> f32) -> Result<()> {
        for columns in self.strips(STRIP_COLUMNS) {
            let mut strip = self.load(columns.clone(), centre)?;
            for (at, factor) in columns.map(&factor).enumerate() {
                let column = strip.col_as_slice_mut(at);
                column.iter_mut().for_each(|x| *x *= factor);
                if !column.iter().fold(true, |all, x| all & x.is_finite()) {
                    column.fill(0.0);
                }
            }
            let (half, whole, x) = (BlockStructure::TriangularLower, BlockStructure::Rectangular, strip.as_ref());
            triangular::matmul(sum.as_mut(), half, Accum::Add, x, whole, x.transpose(), whole, 1.0, Par::Seq);
            checkpoint()?;
        }
        Ok(())
    }

    /// `left` times each column less `centre`. The result is stored column by column, in the same floats.
    pub fn transformed(&self, left: MatRef<f32>, centre: &[f32], scratch: &Scratch) -> Result<Data> {
        let (matrix, line) = (self.clone().at_source(scratch)?, left.nrows() * self.float.width());
        let transform = |columns: &Range<usize>| {
            let result = product(left, matrix.load(columns.clone(), centre)?.as_ref());
            let mut bytes = vec![0; columns.len() * line];
            bytes.chunks_mut(line).enumerate().for_each(|(at, to)| self.float.encode(result.col_as_slice(at), to));
            Ok(bytes)
        };
        scratch.collect((self.columns * line) as u64, |append| {
            for strips in self.strips(STRIP_COLUMNS / 2).chunks(STRIPS_AT_ONCE) {
                workers::map(self.data.size(), strips, transform)?.iter().try_for_each(|bytes| append(bytes))?;
            }
            Ok(())
        })
    }
}

#[test]
fn a_rotation_is_orthogonal_and_keeps_the_ones() {
    for size in [16, 75, 576] {
        let turn = rotation(size);
        let square = product(turn.as_ref(), turn.transpose());
        for row in 0..size {
            assert!(((0..size).map(|column| turn[(row, column)]).sum::<f32>() - 1.0).abs() < 1e-4);
            assert!((0..size).all(|column| (square[(row, column)] - f32::from(row == column)).abs() < 1e-5));
        }
    }
}
