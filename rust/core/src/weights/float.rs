//! The formats of floats, and the conversions between them and `f32`.

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    Half,
    BFloat16,
    Single,
    Double,
}

impl Float {
    pub fn width(self) -> usize {
        match self {
            Self::Half | Self::BFloat16 => 2,
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    pub fn largest(self) -> f64 {
        match self {
            Self::Half => f16::MAX.into(),
            Self::BFloat16 => bf16::MAX.into(),
            Self::Single => f32::MAX.into(),
            Self::Double => f64::MAX,
        }
    }

    /// Below this, numbers lose precision.
    pub fn smallest_normal(self) -> f64 {
        match self {
            Self::Half => f16::MIN_POSITIVE.into(),
            Self::BFloat16 | Self::Single => f32::MIN_POSITIVE.into(),
            Self::Double => f64::MIN_POSITIVE,
        }
    }

    /// The number whose bits are the low ones of `bits`.
    pub(super) fn value(self, bits: u64) -> f64 {
        match self {
            Self::Half => f16::from_bits(bits as u16).into(),
            Self::BFloat16 => bf16::from_bits(bits as u16).into(),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    /// Reads as many numbers as `bytes` holds.
    pub(super) fn decode(self, bytes: &[u8], numbers: &mut [f32]) {
        fn each<const WIDTH: usize>(bytes: &[u8], numbers: &mut [f32], decode: impl Fn([u8; WIDTH]) -> f32) {
            numbers.iter_mut().zip(bytes.as_chunks().0).for_each(|(number, bytes)| *number = decode(*bytes));
        }
        match self {
            Self::Half => {
                let done = vector::decode_halves(bytes, numbers);
                each(&bytes[2 * done..], &mut numbers[done..], |bytes| f16::from_le_bytes(bytes).to_f32_const());
            }
            Self::BFloat16 => each(bytes, numbers, |bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)),
            Self::Single => each(bytes, numbers, f32::from_le_bytes),
            Self::Double => each(bytes, numbers, |bytes| f64::from_le_bytes(bytes) as f32),
        }
    }

    /// Writes all of `numbers`, each rounded to the nearest, or on a tie the even, value of this format.
    pub(super) fn encode(self, numbers: &[f32], bytes: &mut [u8]) {
        fn each<const WIDTH: usize>(numbers: &[f32], bytes: &mut [u8], encode: impl Fn(f32) -> [u8; WIDTH]) {
            bytes.as_chunks_mut().0.iter_mut().zip(numbers).for_each(|(bytes, number)| *bytes = encode(*number));
        }
        match self {
            Self::Half => {
                let done = vector::encode_halves(numbers, bytes);
                each(&numbers[done..], &mut bytes[2 * done..], |number| f16::from_f32_const(number).to_le_bytes());
            }
            Self::BFloat16 => each(numbers, bytes, |number| bf16::from_f32(number).to_le_bytes()),
            Self::Single => each(numbers, bytes, f32::to_le_bytes),
            Self::Double => each(numbers, bytes, |number| f64::from(number).to_le_bytes()),
        }
    }
}

/// Each function converts whole groups of eight, if the processor can, and returns how many numbers that made.
/// The slice conversions of `half` take twice as long to encode, and up to six times as long to decode.
#[cfg(all(target_arch = "x86_64", not(feature = "portable")))]
#[allow(unsafe_code)]
mod vector {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    pub fn decode_halves(bytes: &[u8], numbers: &mut [f32]) -> usize {
        #[target_feature(enable = "f16c")]
        fn decode(bytes: &[u8], numbers: &mut [f32]) -> usize {
            let groups = numbers.as_chunks_mut::<8>().0.iter_mut().zip(bytes.as_chunks::<16>().0);
            let done = 8 * groups.len();
            for (numbers, bytes) in groups {
                *numbers = cast(_mm256_cvtph_ps(cast(*bytes)));
            }
            done
        }
        // SAFETY: the processor has F16C.
        if is_x86_feature_detected!("f16c") { unsafe { decode(bytes, numbers) } } else { 0 }
    }

    pub fn encode_halves(numbers: &[f32], bytes: &mut [u8]) -> usize {
        #[target_feature(enable = "f16c")]
        fn encode(numbers: &[f32], bytes: &mut [u8]) -> usize {
            let groups = bytes.as_chunks_mut::<16>().0.iter_mut().zip(numbers.as_chunks::<8>().0);
            let done = 8 * groups.len();
            for (bytes, numbers) in groups {
                *bytes = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*numbers)));
            }
            done
        }
        // SAFETY: the processor has F16C.
        if is_x86_feature_detected!("f16c") { unsafe { encode(numbers, bytes) } } else { 0 }
    }
}

#[cfg(not(all(target_arch = "x86_64", not(feature = "portable"))))]
mod vector {
    pub fn decode_halves(_: &[u8], _: &mut [f32]) -> usize {
        0
    }

    pub fn encode_halves(_: &[f32], _: &mut [u8]) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_decodes_as_it_does_alone() {
        let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let mut numbers = vec![0.0; 1 << 16];
        Float::Half.decode(&bytes, &mut numbers);
        for (bits, number) in (0..=u16::MAX).zip(numbers) {
            assert_eq!(number.to_bits(), f16::from_bits(bits).to_f32_const().to_bits());
        }
    }

    #[test]
    fn singles_at_and_beside_every_tie_encode_as_they_do_alone() {
        let near = |high: u32| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low));
        let numbers: Vec<f32> = (0..1 << 20).flat_map(near).skip(1).collect();
        let mut bytes = vec![0; 2 * numbers.len()];
        Float::Half.encode(&numbers, &mut bytes);
        assert!(numbers.iter().flat_map(|&number| f16::from_f32_const(number).to_le_bytes()).eq(bytes));
    }
}
