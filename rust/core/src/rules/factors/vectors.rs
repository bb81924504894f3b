//! New biases and other constants of one number for each channel: whether the file has room, and their type the range.

use super::channels::PerChannel;
use super::scaling::rounded;
use crate::ir::{DType, Known, Tensor, Value, ensure};

/// So few elements cost no more than the node that goes.
const NEGLIGIBLE: u64 = 16;
/// So many are little beside a weight that has a row for each.
const MODEST: u64 = 2048;

/// How many elements a patch may still add to the file.
#[derive(Default)]
pub struct Room(u64);

impl Room {
    /// Counts a constant that the patch no longer reads.
    pub fn free(&mut self, value: Value) {
        self.0 += own_count(value).unwrap_or(0);
    }

    pub fn allow_bias_for(&mut self, weight: Value) {
        self.0 += own_count(weight).map_or(0, |_| MODEST);
    }

    pub fn store(&mut self, dtype: DType, dims: &[i64], values: &[f64]) -> Known<Tensor> {
        let count = values.len() as u64;
        ensure(count <= NEGLIGIBLE.max(self.0), "a bias of its own would grow the file")?;
        self.0 = self.0.saturating_sub(count);
        ensure(values.iter().all(|&value| rounded(value, dtype).is_finite()), "the bias would overflow")?;
        Ok(Tensor::from_floats(dtype, dims, values.iter().copied()))
    }
}

fn own_count(value: Value) -> Option<u64> {
    value.constant().ok().filter(|_| value.use_count() == 1).map(Tensor::count)
}

/// A large offset may be there for its rounding: `x + 2^23 - 2^23` is whole.
pub fn ensure_offsets_are_fine(first: &PerChannel, second: &PerChannel, dtype: DType) -> Known<()> {
    let coarse = match dtype {
        DType::F16 => 2f64.powi(10),
        DType::F32 => 2f64.powi(22),
        _ => 2f64.powi(51),
    };
    let is_fine = first.values().iter().chain(second.values()).all(|offset| offset.abs() < coarse);
    ensure(is_fine, "an offset is so large that it rounds its operand")
}

/// The second of two offsets may be there for where the first cancels: `x - 1 + 1e-9` is not 0.
pub fn ensure_offsets_merge(first: &PerChannel, second: &PerChannel, dtype: DType) -> Known<()> {
    ensure_offsets_are_fine(first, second, dtype)?;
    let exact = first.zip(second, |first, second| first + second)?;
    let errors = exact.values().iter().map(|&sum| (sum - rounded(sum, dtype)).abs());
    let sizes = second.values().iter().cycle().map(|offset| offset.abs());
    let (error, size) = errors.zip(sizes).fold((0.0, 0.0), |sums, (error, size)| (sums.0 + error, sums.1 + size));
    let share = if dtype == DType::F16 { 2f64.powi(-6) } else { 2f64.powi(-16) };
    ensure(error <= size * share, "the offset would be rounded away")
}
