//! A weight in another format of floats, converted as it is read.

use std::cell::Cell;

use super::{Data, Derived, Float, Permuted};
use crate::Result;

/// So many elements stay in the second-level cache between being read and being converted.
const STEP: usize = 32 << 10;

pub struct Converted {
    base: Data,
    pub(super) from: Float,
    to: Float,
    saturates: bool,
}

impl Converted {
    /// If it `saturates`, a finite number beyond the range of `to` becomes the nearest within, and not infinite.
    pub fn over(base: &Data, from: Float, to: Float, saturates: bool) -> Data {
        match base.derived::<Permuted>() {
            // Beneath the permutation, each strip is converted while it is in the cache.
            Some(permuted) => permuted.of(Self::over(permuted.base(), from, to, saturates), to.width()),
            None => Self { base: base.clone(), from, to, saturates }.into(),
        }
    }

    fn convert(&self, bytes: &[u8], converted: &mut [u8]) {
        if !self.saturates
            && self.from == Float::Single
            && let Ok(numbers) = bytemuck::try_cast_slice(bytes)
        {
            return self.to.encode(numbers, converted);
        }
        let (mut numbers, width) = ([0.0; 512], self.from.width());
        for (bytes, converted) in bytes.chunks(512 * width).zip(converted.chunks_mut(512 * self.to.width())) {
            let numbers = &mut numbers[..bytes.len() / width];
            self.from.decode(bytes, numbers);
            if self.saturates {
                numbers.iter_mut().zip(bytes.chunks(width)).for_each(|(number, bytes)| self.saturate(number, bytes));
            }
            self.to.encode(numbers, converted);
        }
    }

    fn saturate(&self, number: &mut f32, bytes: &[u8]) {
        let exact = self.from.value(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
        if exact.is_finite() {
            *number = exact.clamp(-self.to.largest(), self.to.largest()) as f32;
        }
    }
}

impl Derived for Converted {
    fn base(&self) -> &Data {
        &self.base
    }

    fn width(&self) -> usize {
        self.to.width()
    }

    fn size(&self) -> u64 {
        self.base.size() / self.from.width() as u64 * self.width() as u64
    }

    fn piece_size(&self, limit: u64) -> u64 {
        // A scattered piece is held twice, and may be four times as large before it is converted.
        if self.is_scattered() { (limit / 4).next_multiple_of(16) } else { limit }
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (from, to) = (self.from.width(), self.width());
        let step = if self.is_scattered() { (buffer.len() / to).max(1) } else { STEP };
        let mut spare = SPARE.take();
        for (first, converted) in (offset / to as u64..).step_by(step).zip(buffer.chunks_mut(step * to)) {
            let length = converted.len() / to * from;
            spare.resize(spare.len().max(length), 0);
            self.base.read_at(first * from as u64, &mut spare[..length])?;
            self.convert(&spare[..length], converted);
        }
        if step <= STEP {
            SPARE.set(spare);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    fn stored(float: Float, numbers: &[f32]) -> Data {
        let mut bytes = vec![0; numbers.len() * float.width()];
        float.encode(numbers, &mut bytes);
        bytes.into()
    }

    #[test]
    fn a_transposed_weight_converts_from_any_format() {
        let (rows, columns) = (301, 170);
        let number = |row: usize, column: usize| ((row * 7 + column * 3) % 255) as f32 - 100.0;
        let numbers: Vec<f32> = (0..rows * columns).map(|at| number(at / columns, at % columns)).collect();
        let transposed: Vec<f32> = (0..rows * columns).map(|at| number(at % rows, at / rows)).collect();
        for from in [Float::Half, Float::BFloat16, Float::Single, Float::Double] {
            for to in [Float::Half, Float::Single] {
                let weight = Permuted::over(&stored(from, &numbers), from.width(), &[rows, columns], &[1, 0]);
                assert!(Converted::over(&weight, from, to, false).equals(&stored(to, &transposed)).unwrap());
            }
        }
    }

    #[test]
    fn saturating_leaves_infinity_alone() {
        let numbers = [f64::MIN, -1e9, f64::NEG_INFINITY, 1.5, 7e4];
        let doubles = Data::from(numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>());
        let expected = [f16::MIN, f16::MIN, f16::NEG_INFINITY, f16::from_f32(1.5), f16::MAX];
        let halves = Converted::over(&doubles, Float::Double, Float::Half, true);
        assert_eq!(&*halves.read_all().unwrap(), expected.map(f16::to_le_bytes).as_flattened());
    }
}
