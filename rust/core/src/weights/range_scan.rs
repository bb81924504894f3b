//! The range of the numbers in weights, which decides whether they can be narrowed.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::{Data, Derived, Float, Permuted, checkpoint, workers};
use crate::Result;

const JOB_BYTES: u64 = 16 << 20;
/// This much stays in the second-level cache between being read and being looked at.
const STEP_BYTES: u64 = 128 << 10;

/// The bounds of a weight's finite numbers, and of 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ValueRange {
    pub lowest: f64,
    pub highest: f64,
    /// Whether there is a NaN or an infinity.
    pub has_non_finite: bool,
}

impl ValueRange {
    pub fn of(number: f64) -> Self {
        let mut range = Self::default();
        range.include(number);
        range
    }

    pub fn magnitude(self) -> f64 {
        self.highest.max(-self.lowest)
    }

    fn include(&mut self, number: f64) {
        if number.is_finite() {
            (self.lowest, self.highest) = (self.lowest.min(number), self.highest.max(number));
        } else {
            self.has_non_finite = true;
        }
    }

    fn include_all(&mut self, float: Float, bytes: &[u8]) {
        // Read as unsigned integers, the most negative float is the greatest; read as signed ones, the most positive.
        macro_rules! scan {
            ($unsigned:ty, $signed:ty) => {{
                let all = || bytes.as_chunks().0.iter().map(|&bytes| <$unsigned>::from_le_bytes(bytes));
                let (lowest, highest) = pulp::Arch::new().dispatch(
                    #[inline(always)]
                    || all().fold((0, 0), |(low, high), bits| (bits.max(low), (bits as $signed).max(high))),
                );
                let extremes = [lowest, highest as $unsigned].map(|bits| float.value(bits.into()));
                if extremes.iter().all(|number| number.is_finite()) {
                    extremes.into_iter().for_each(|number| self.include(number));
                } else {
                    all().for_each(|bits| self.include(float.value(bits.into())));
                }
            }};
        }
        match float {
            Float::Half | Float::BFloat16 => scan!(u16, i16),
            Float::Single => scan!(u32, i32),
            Float::Double => scan!(u64, i64),
        }
    }
}

/// The magnitudes of some of a weight's finite numbers, from all over it.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub mean: f64,
    pub rms: f64,
    pub largest: f64,
}

impl Sample {
    const RUNS: u64 = 15;
    const RUN_LENGTH: u64 = 128;

    pub fn of(data: &Data, float: Float) -> Result<Self> {
        let (data, width) = (in_any_order(data), float.width() as u64);
        let (count, mut bytes) = (data.size() / width, Vec::new());
        for first in (0..count).step_by((count / Self::RUNS).max(Self::RUN_LENGTH) as usize) {
            let start = bytes.len();
            bytes.resize(start + (Self::RUN_LENGTH.min(count - first) * width) as usize, 0);
            data.read_at(first * width, &mut bytes[start..])?;
        }
        let mut numbers = vec![0.0; bytes.len() / float.width()];
        float.decode(&bytes, &mut numbers);
        numbers.retain(|number| number.is_finite());
        let (all, count) = (numbers.iter().map(|number| f64::from(number.abs())), numbers.len().max(1) as f64);
        let rms = (all.clone().map(|number| number * number).sum::<f64>() / count).sqrt();
        Ok(Self { mean: all.clone().sum::<f64>() / count, rms, largest: all.fold(0.0, f64::max) })
    }
}

fn in_any_order(data: &Data) -> &Data {
    data.derived::<Permuted>().map_or(data, Derived::base)
}

/// Reads each weight once, on all cores.
pub fn scan_ranges(weights: &[(&Data, Float)]) -> Result<Vec<ValueRange>> {
    let pieces = |index: usize| in_any_order(weights[index].0).pieces(JOB_BYTES).map(move |range| (index, range));
    let jobs: Vec<(usize, Range<u64>)> = (0..weights.len()).flat_map(pieces).collect();
    let ranges = Mutex::new(vec![ValueRange::default(); weights.len()]);
    let work = |(index, range): &(usize, Range<u64>), buffer: &mut Vec<u8>| {
        let (data, mut found) = (in_any_order(weights[*index].0), ValueRange::default());
        let step = if data.is_scattered() { JOB_BYTES } else { STEP_BYTES };
        for start in range.clone().step_by(step as usize) {
            buffer.resize(step.min(range.end - start) as usize, 0);
            data.read_at(start, buffer)?;
            found.include_all(weights[*index].1, buffer);
        }
        let range = &mut ranges.lock().unwrap_or_else(PoisonError::into_inner)[*index];
        [found.lowest, found.highest].into_iter().for_each(|number| range.include(number));
        range.has_non_finite |= found.has_non_finite;
        Ok(())
    };
    workers::run(workers::threads_for(weights.iter().map(|(data, _)| data.size()).sum()), &jobs, work, checkpoint)?;
    Ok(ranges.into_inner().unwrap_or_else(PoisonError::into_inner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_number_is_found_anywhere() {
        for float in [Float::Half, Float::BFloat16, Float::Single, Float::Double] {
            for (place, odd) in
                [(0, -64.0), (77, 96.0), (300_000, f32::NAN), (123_456, f32::NEG_INFINITY), (5, -f32::NAN)]
            {
                let mut numbers: Vec<f32> = (0..300_001).map(|index| (index % 5 - 1) as f32).collect();
                numbers[place] = odd;
                let mut bytes = vec![0; numbers.len() * float.width()];
                float.encode(&numbers, &mut bytes);
                let finite = if odd.is_finite() { f64::from(odd) } else { 0.0 };
                let expected =
                    ValueRange { lowest: finite.min(-1.0), highest: finite.max(3.0), has_non_finite: !odd.is_finite() };
                assert_eq!(scan_ranges(&[(&bytes.into(), float)]).unwrap(), [expected]);
            }
        }
    }
}
