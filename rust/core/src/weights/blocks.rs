//! Fitting codes, a scale and a zero point to each block of a weight: the inner loop of quantizing.
//!
//! A number is `(code - zero) * scale`. Blocks run down the columns of a tile, so each lane of a vector works on a
//! block of its own and no lane needs another. Every step is rounded as IEEE 754 prescribes, which makes the result
//! the same on any processor. The tests hold the plain reference.

use pulp::{Arch, Simd, WithSimd};

use super::Float;

/// Tiles are a multiple of this wide, which is the most lanes of any processor.
pub const LANES: usize = 16;
pub const MAX_BLOCK: usize = 256;

/// Adding this to a small number rounds it to an integer, and leaves that integer in the lowest bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;
/// Blocks of zeros are given this range, so that nothing is divided by 0.
const LEAST_RANGE: f32 = 1e-30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bits {
    /// Codes from 0 to 15.
    Four,
    /// Codes from 1 to 255.
    Eight,
}

#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    pub bits: Bits,
    /// Whether zero has the code 8 or 128 in every block. Otherwise each block has a zero point.
    pub is_symmetric: bool,
    /// A multiple of 8, up to [`MAX_BLOCK`].
    pub block: usize,
    /// The format in which scales are stored.
    pub scales: Float,
    /// Whether to try more grids for each block, which pays if the importance of each row was measured.
    pub is_thorough: bool,
}

impl Bits {
    pub fn count(self) -> usize {
        match self {
            Self::Four => 4,
            Self::Eight => 8,
        }
    }

    /// How many codes a symmetric grid has below zero for each above.
    fn lean(self) -> f32 {
        match self {
            Self::Four => 8.0 / 7.0,
            Self::Eight => 1.0,
        }
    }

    /// The steps from the lowest code to the highest.
    fn steps(self) -> f32 {
        match self {
            Self::Four => 15.0,
            Self::Eight => 254.0,
        }
    }
}

impl Scheme {
    /// The grids to try. Each is finer than the one that just spans the block by this factor, and so clips more.
    fn stretches(self) -> &'static [f32] {
        match (self.bits, self.is_thorough) {
            (Bits::Eight, _) => &[1.0],
            (Bits::Four, false) => &[1.0, 0.96, 1.04, 1.08],
            (Bits::Four, true) => {
                &[1.0, 0.88, 0.9, 0.92, 0.94, 0.96, 0.98, 1.02, 1.04, 1.06, 1.08, 1.11, 1.14, 1.18, 1.24, 1.32]
            }
        }
    }

    /// Adding and subtracting `max(power * factor, least)`, where `power` is a scale without its fraction, rounds it
    /// to the stored format. Returns that factor and least value, and the smallest scale.
    fn scale_rounding(self) -> [f32; 3] {
        match self.scales {
            Float::Half => [8192.0, 0.5, 1.0 / 16_777_216.0],
            Float::BFloat16 => [65536.0, 0.0, f32::MIN_POSITIVE],
            Float::Single | Float::Double => [0.0, 0.0, f32::MIN_POSITIVE],
        }
    }
}

/// A tile of whole blocks, and room for what they become. All matrices are `width` wide.
pub struct Tile<'a> {
    pub scheme: Scheme,
    pub width: usize,
    pub numbers: &'a [f32],
    /// How much an error counts in each row. Positive.
    pub importance: &'a [f32],
    /// The codes of consecutive rows, from the low bits up.
    pub words: &'a mut [u32],
    /// A row for each row of blocks.
    pub scales: &'a mut [f32],
    pub zeros: &'a mut [u32],
}

impl Tile<'_> {
    pub fn fit(self) {
        if cfg!(feature = "portable") { self.with_simd(pulp::Scalar) } else { Arch::new().dispatch(self) }
    }
}

impl WithSimd for Tile<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (scheme, width) = (self.scheme, self.width / S::F32_LANES);
        let (numbers, scales) = (S::as_simd_f32s(self.numbers).0, S::as_mut_simd_f32s(self.scales).0);
        let (words, zeros) = (S::as_mut_simd_u32s(self.words).0, S::as_mut_simd_u32s(self.zeros).0);
        let (lanes, stretches) = (Lanes { simd, scheme }, scheme.stretches());
        let (per_word, mut block) = (32 / scheme.bits.count(), [simd.splat_f32s(0.0); MAX_BLOCK]);
        let block = &mut block[..scheme.block];
        for (band, importance) in self.importance.chunks_exact(scheme.block).enumerate() {
            for column in 0..width {
                for (row, number) in block.iter_mut().enumerate() {
                    *number = numbers[(band * scheme.block + row) * width + column];
                }
                let (scale, zero) = lanes.search(block, importance, stretches);
                let grid = lanes.grid(simd.div_f32s(simd.splat_f32s(1.0), scale), zero);
                for (row, numbers) in block.chunks_exact(per_word).enumerate() {
                    words[(band * scheme.block / per_word + row) * width + column] = lanes.pack(numbers, grid);
                }
                scales[band * width + column] = scale;
                zeros[band * width + column] = lanes.low_byte(simd.add_f32s(zero, simd.splat_f32s(ROUNDER)));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lanes<S> {
    pub simd: S,
    pub scheme: Scheme,
}

/// The grid that just spans a block.
pub(super) struct Span<Vector> {
    range: Vector,
    /// Of the range, negated.
    pub middle: Vector,
    pub per_step: Vector,
}

/// The multiples of a step that a block's codes can stand for. The bounds have [`ROUNDER`] added.
#[derive(Clone, Copy)]
pub(super) struct Grid<Vector> {
    per_step: Vector,
    zero: Vector,
    lowest: Vector,
    highest: Vector,
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn span(self, block: &[S::f32s]) -> Span<S::f32s> {
        let (simd, nothing) = (self.simd, self.simd.splat_f32s(0.0));
        let (mut low, mut high) = (nothing, nothing);
        for &number in block {
            (low, high) = (simd.min_f32s(low, number), simd.max_f32s(high, number));
        }
        if self.scheme.is_symmetric {
            let lean = simd.splat_f32s(-self.scheme.bits.lean());
            high = simd.max_f32s(high, simd.div_f32s(low, lean));
            low = simd.mul_f32s(high, lean);
        }
        let range = simd.max_f32s(simd.sub_f32s(high, low), simd.splat_f32s(LEAST_RANGE));
        let middle = simd.mul_f32s(simd.add_f32s(low, high), simd.splat_f32s(-0.5));
        Span { range, middle, per_step: simd.div_f32s(simd.splat_f32s(self.scheme.bits.steps()), range) }
    }

    /// The zero point that centres a grid on a span.
    #[inline(always)]
    pub fn zero_for(self, middle: S::f32s, per_step: S::f32s) -> S::f32s {
        let (simd, (first, last), rounder) = (self.simd, self.codes(), self.simd.splat_f32s(ROUNDER));
        let zero = simd.mul_add_f32s(middle, per_step, simd.splat_f32s((first + last) / 2.0));
        let zero = simd.sub_f32s(simd.add_f32s(zero, rounder), rounder);
        simd.min_f32s(simd.max_f32s(zero, simd.splat_f32s(first)), simd.splat_f32s(last))
    }

    /// The scale and zero point that leave the least weighted squared error.
    #[inline(always)]
    fn search(self, block: &[S::f32s], importance: &[f32], stretches: &[f32]) -> (S::f32s, S::f32s) {
        let (simd, steps, (first, last)) = (self.simd, self.scheme.bits.steps(), self.codes());
        let (nothing, rounder) = (simd.splat_f32s(0.0), simd.splat_f32s(ROUNDER));
        let Span { range, middle, per_step: spanning } = self.span(block);
        let (mut best_fit, mut best_zero) = (nothing, simd.splat_f32s(((first + last) / 2.0).ceil()));
        let mut best_scale = simd.div_f32s(range, simd.splat_f32s(steps));
        for &stretch in stretches {
            let per_step = simd.mul_f32s(spanning, simd.splat_f32s(stretch));
            let zero = self.zero_for(middle, per_step);
            let grid = self.grid(per_step, zero);
            let (mut products, mut squares) = (nothing, simd.splat_f32s(f32::MIN_POSITIVE));
            for (&number, &importance) in block.iter().zip(importance) {
                let level = simd.sub_f32s(self.nearest(number, grid), rounder);
                let weighted = simd.mul_f32s(level, simd.splat_f32s(importance));
                products = simd.mul_add_f32s(weighted, number, products);
                squares = simd.mul_add_f32s(weighted, level, squares);
            }
            // Least squares give the best scale for these levels, and it takes `products * scale` off the error.
            let scale = simd.div_f32s(products, squares);
            let fit = simd.mul_f32s(simd.mul_f32s(products, spanning), scale);
            let is_better = simd.greater_than_f32s(fit, best_fit);
            best_fit = simd.select_f32s(is_better, fit, best_fit);
            best_scale = simd.select_f32s(is_better, scale, best_scale);
            best_zero = simd.select_f32s(is_better, zero, best_zero);
        }
        (self.as_stored(best_scale), best_zero)
    }

    /// The lowest code and the highest.
    #[inline(always)]
    fn codes(self) -> (f32, f32) {
        if self.scheme.bits == Bits::Four { (0.0, 15.0) } else { (1.0, 255.0) }
    }

    #[inline(always)]
    pub fn grid(self, per_step: S::f32s, zero: S::f32s) -> Grid<S::f32s> {
        let (simd, (first, last)) = (self.simd, self.codes());
        let lowest = simd.sub_f32s(simd.splat_f32s(ROUNDER + first), zero);
        Grid { per_step, zero, lowest, highest: simd.sub_f32s(simd.splat_f32s(ROUNDER + last), zero) }
    }

    /// The nearest level, with [`ROUNDER`] added.
    #[inline(always)]
    pub fn nearest(self, number: S::f32s, grid: Grid<S::f32s>) -> S::f32s {
        let level = self.simd.mul_add_f32s(number, grid.per_step, self.simd.splat_f32s(ROUNDER));
        self.simd.min_f32s(self.simd.max_f32s(level, grid.lowest), grid.highest)
    }

    #[inline(always)]
    pub fn as_stored(self, scale: S::f32s) -> S::f32s {
        let (simd, [factor, least, smallest]) = (self.simd, self.scheme.scale_rounding());
        let power = simd.and_f32s(scale, simd.splat_f32s(f32::INFINITY));
        let rounder = simd.max_f32s(simd.mul_f32s(power, simd.splat_f32s(factor)), simd.splat_f32s(least));
        simd.max_f32s(simd.sub_f32s(simd.add_f32s(scale, rounder), rounder), simd.splat_f32s(smallest))
    }

    #[inline(always)]
    fn pack(self, numbers: &[S::f32s], grid: Grid<S::f32s>) -> S::u32s {
        let (simd, bits) = (self.simd, self.simd.splat_u32s(self.scheme.bits.count() as u32));
        let mut word = simd.splat_u32s(0);
        for &number in numbers.iter().rev() {
            let code = self.low_byte(simd.add_f32s(self.nearest(number, grid), grid.zero));
            word = simd.or_u32s(simd.wrapping_dyn_shl_u32s(word, bits), code);
        }
        word
    }

    #[inline(always)]
    pub fn low_byte(self, rounded: S::f32s) -> S::u32s {
        self.simd.and_u32s(self.simd.transmute_u32s_f32s(rounded), self.simd.splat_u32s(0xff))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The plain reference: the codes, scale and zero point of one block.
    pub fn fit_block(scheme: Scheme, block: &[f32], importance: &[f32]) -> (Vec<u8>, f32, u8) {
        let (mut low, mut high) = block.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
        let (first, last) = if scheme.bits == Bits::Four { (0.0, 15.0) } else { (1.0, 255.0) };
        if scheme.is_symmetric {
            high = high.max(-low / scheme.bits.lean());
            low = -high * scheme.bits.lean();
        }
        let range = (high - low).max(LEAST_RANGE);
        let spanning = (last - first) / range;
        let level = |x: f32, per_step: f32, zero: f32| {
            ((f64::from(x) * f64::from(per_step)).round_ties_even() as f32).clamp(first - zero, last - zero)
        };
        let (mut best_fit, mut best_scale, mut best_zero) =
            (0.0, range / (last - first), ((first + last) / 2.0f32).ceil());
        for stretch in scheme.stretches() {
            let per_step = spanning * stretch;
            let zero =
                ((low + high) * -0.5).mul_add(per_step, (first + last) / 2.0).round_ties_even().clamp(first, last);
            let (mut products, mut squares) = (0.0, f32::MIN_POSITIVE);
            for (&x, importance) in block.iter().zip(importance) {
                let level = level(x, per_step, zero);
                products = (level * importance).mul_add(x, products);
                squares = (level * importance).mul_add(level, squares);
            }
            let fit = products * spanning * (products / squares);
            if fit > best_fit {
                (best_fit, best_scale, best_zero) = (fit, products / squares, zero);
            }
        }
        let scale = match scheme.scales {
            Float::Half => half::f16::from_f32(best_scale).max(half::f16::MIN_POSITIVE_SUBNORMAL).to_f32(),
            Float::BFloat16 => half::bf16::from_f32(best_scale).to_f32().max(f32::MIN_POSITIVE),
            _ => best_scale.max(f32::MIN_POSITIVE),
        };
        assert!(!scheme.is_symmetric || best_zero == ((first + last) / 2.0).ceil());
        let codes = block.iter().map(|&x| (level(x, 1.0 / scale, best_zero) + best_zero) as u8).collect();
        (codes, scale, best_zero as u8)
    }

    pub fn schemes() -> impl Strategy<Value = Scheme> {
        let bits = prop::sample::select(&[Bits::Four, Bits::Eight][..]);
        let scales = prop::sample::select(&[Float::Half, Float::BFloat16, Float::Single][..]);
        (bits, 4..7u32, scales, any::<[bool; 2]>()).prop_map(|(bits, log, scales, [is_thorough, is_symmetric])| {
            Scheme { bits, is_symmetric: is_symmetric || bits == Bits::Eight, block: 1 << log, scales, is_thorough }
        })
    }

    /// Every set of instructions that this processor has.
    fn instruction_sets() -> Vec<Arch> {
        let mut sets = vec![Arch::Scalar, Arch::new()];
        #[cfg(target_arch = "x86_64")]
        sets.extend(pulp::x86::V3::try_new().map(Arch::V3));
        sets
    }

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn every_kernel_matches_the_reference_bit_for_bit(
            scheme in schemes(),
            unit in prop::collection::vec(prop_oneof![8 => -1f32..1.0, 1 => Just(0.0), 1 => Just(0.5)], 64 * LANES),
            columns in prop::collection::vec((prop_oneof![Just(0.0), Just(1e-35), Just(1e-7), 0f32..3e4], -1..2i8), LANES),
            importance in prop::collection::vec(1e-3f32..10.0, 64),
        ) {
            let spread = |(index, unit): (usize, &f32)| (unit + f32::from(columns[index % LANES].1)) * columns[index % LANES].0;
            let numbers: Vec<f32> = unit.iter().enumerate().map(spread).collect();
            let (bits, bands) = (scheme.bits.count(), 64 / scheme.block);
            for arch in instruction_sets() {
                let (mut words, mut scales, mut zeros) = (vec![0; 2 * bits * LANES], vec![0.0; bands * LANES], vec![0; bands * LANES]);
                let (numbers, importance) = (&numbers[..], &importance[..]);
                arch.dispatch(Tile { scheme, width: LANES, numbers, importance, words: &mut words, scales: &mut scales, zeros: &mut zeros });
                for at in 0..bands * LANES {
                    let (rows, column) = (at / LANES * scheme.block..(at / LANES + 1) * scheme.block, at % LANES);
                    let block: Vec<f32> = rows.clone().map(|row| numbers[row * LANES + column]).collect();
                    let code = |row: usize| (words[row * bits / 32 * LANES + column] >> (row * bits % 32) & ((1 << bits) - 1)) as u8;
                    let found = (rows.clone().map(code).collect(), scales[at], zeros[at] as u8);
                    prop_assert_eq!(found, fit_block(scheme, &block, &importance[rows]));
                }
            }
        }
    }
}
