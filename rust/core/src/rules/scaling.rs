//! A weight times a factor for each channel, and the proof that its type can hold the product.

use crate::ir::{DType, Elements, Known, Number, Reason, Tensor, ensure};
use crate::weights::{Data, Scaled};

/// A channel's errors may add up to this share of its weights: twice what rounding to float16 ordinarily costs.
const MAX_LOSS: f64 = 1.0 / 1024.0;
/// float32 has such range to spare that only a factor beyond this, or below its inverse, is worth reading a weight for.
const EXTREME: f64 = 1e9;

pub(super) struct Scaling {
    original: Tensor,
    scaled: Data,
    factors: Vec<f64>,
    run: u64,
}

impl Scaling {
    /// Element `i` of `weight` takes `factors[i / run % factors.len()]`.
    pub fn new(weight: &Tensor, factors: Vec<f64>, run: u64) -> Known<Self> {
        ensure(factors.iter().all(|&factor| (factor as f32).is_finite()), "a factor is not finite")?;
        let float = weight.dtype().as_float().ok_or(Reason::NO_MATCH)?;
        let scaled = Scaled::over(weight.data()?, float, factors.clone(), run);
        Ok(Self { original: weight.clone(), scaled, factors, run })
    }

    pub fn weight(&self) -> Tensor {
        self.original.with(self.original.dims(), Elements::Raw(self.scaled.clone()))
    }

    /// That no product overflows, and that no channel sinks to where its type has few bits or none.
    pub fn ensure_in_range(&self) -> Known<()> {
        let dtype = self.original.dtype();
        let is_ordinary = |factor: &f64| *factor == 0.0 || (1.0 / EXTREME..EXTREME).contains(&factor.abs());
        if dtype != DType::F16 && self.factors.iter().all(is_ordinary) {
            return Ok(());
        }
        let width = dtype.width().ok_or(Reason::NO_MATCH)?;
        let number = |bytes: &[u8]| Number::decode(dtype, bytes).map_or(f64::NAN, Number::to_f64);
        // For each factor, the sum of its exact products and the sum of their errors.
        let (mut sums, mut stored) = (vec![(0.0, 0.0); self.factors.len()], Vec::new());
        self.original.data()?.all(|offset, piece| {
            stored.resize(piece.len(), 0);
            self.scaled.read_at(offset, &mut stored)?;
            for (index, (old, new)) in (offset / width as u64..).zip(piece.chunks(width).zip(stored.chunks(width))) {
                let channel = (index / self.run) as usize % self.factors.len();
                let exact = number(old) * self.factors[channel];
                sums[channel] = (sums[channel].0 + exact.abs(), sums[channel].1 + (exact - number(new)).abs());
            }
            Ok(true)
        })?;
        ensure(sums.iter().all(|(_, error)| error.is_finite()), "the weight would overflow")?;
        ensure(sums.iter().all(|(size, error)| *error <= size * MAX_LOSS), "the weight would underflow")
    }
}
