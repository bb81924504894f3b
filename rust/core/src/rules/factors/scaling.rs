//! A weight times a factor for each channel, and the proof that its type can hold the product.

use crate::ir::{DType, Elements, Known, Number, Reason, Tensor, ensure};
use crate::weights::{Data, Scaled};

/// A channel's errors may add up to this share of its weights: twice what rounding to float16 ordinarily costs.
const MAX_LOSS: f64 = 1.0 / 1024.0;
/// Within these and their inverses, a product stays far inside the range of float32.
const EXTREME_FACTOR: f64 = 1e9;
const EXTREME_WEIGHT: f64 = 1e18;
const SAMPLE_BYTES: u64 = 1024;

pub struct Scaling {
    original: Tensor,
    scaled: Data,
    factors: Vec<f64>,
    along: Index,
    across: Index,
}

/// Element `i` of a weight is at `i / run % count`.
#[derive(Clone, Copy)]
struct Index {
    run: u64,
    count: usize,
}

impl Index {
    fn of(self, element: u64) -> usize {
        (element / self.run) as usize % self.count
    }
}

/// The sum of some exact products, and the sum of their errors.
#[derive(Clone, Copy, Default)]
struct Loss {
    size: f64,
    error: f64,
}

impl Loss {
    fn add(&mut self, exact: f64, stored: f64) {
        self.size += exact.abs();
        self.error += (exact - stored).abs();
    }

    fn is_slight(&self) -> bool {
        self.error <= self.size * MAX_LOSS
    }
}

impl Scaling {
    /// The factors run along `axis`, and on through the axes before it. `across` is the axis of the layer's other side.
    pub fn new(weight: &Tensor, factors: Vec<f64>, axis: usize, across: Option<usize>) -> Known<Self> {
        ensure(factors.iter().all(|&factor| (factor as f32).is_finite()), "a factor is not finite")?;
        let (dims, float) = (weight.dims(), weight.dtype().as_float().ok_or(Reason::NO_MATCH)?);
        let index = |axis: usize, count| Index { run: dims[axis + 1..].iter().product::<i64>() as u64, count };
        let along = index(axis, factors.len());
        let across = across.map_or(along, |across| index(across, dims[across] as usize));
        let scaled = Scaled::over(weight.data()?, float, factors.clone(), along.run);
        Ok(Self { original: weight.clone(), scaled, factors, along, across })
    }

    pub fn weight(&self) -> Tensor {
        self.original.with(self.original.dims(), Elements::Raw(self.scaled.clone()))
    }

    /// Whether the whole weight is worth reading. The first elements of a large one stand for its order of magnitude.
    fn is_in_doubt(&self) -> Known<bool> {
        let is_ordinary = |number: f64, limit: f64| number == 0.0 || (1.0 / limit..limit).contains(&number.abs());
        let (dtype, data) = (self.original.dtype(), self.original.data()?);
        if dtype == DType::F16 || data.size() <= SAMPLE_BYTES {
            return Ok(true);
        }
        let largest = self.original.first_floats(SAMPLE_BYTES / 4)?.into_iter().map(f64::abs).fold(0.0, f64::max);
        Ok(!is_ordinary(largest, EXTREME_WEIGHT) || self.factors.iter().any(|&it| !is_ordinary(it, EXTREME_FACTOR)))
    }

    /// That no product overflows, and that no channel of either side sinks to where its type has few bits or none.
    /// A channel of small weights may well be the one that has large inputs.
    pub fn ensure_in_range(&self) -> Known<()> {
        if !self.is_in_doubt()? {
            return Ok(());
        }
        let dtype = self.original.dtype();
        let float = dtype.float().ok_or(Reason::NO_MATCH)?;
        let (width, normal) = (float.width() as u64, float.smallest_normal());
        let [mut along, mut across] = [self.along, self.across].map(|index| vec![Loss::default(); index.count]);
        let mut flushes = false;
        self.original.data()?.all(|offset, piece| {
            for (element, old) in (offset / width..).zip(numbers(dtype, piece)) {
                let channel = self.along.of(element);
                let factor = self.factors[channel];
                let new = rounded(old * factor, dtype);
                along[channel].add(old * factor, new);
                across[self.across.of(element)].add(old * factor, new);
                flushes |= new == 0.0 && factor != 0.0 && old.abs() >= normal;
            }
            Ok(true)
        })?;
        ensure(along.iter().all(|loss| loss.error.is_finite()), "the weight would overflow")?;
        ensure(!flushes && along.iter().chain(&across).all(Loss::is_slight), "the weight would underflow")
    }
}

fn numbers(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    let number = move |element| Number::decode(dtype, element).map_or(f64::NAN, Number::to_f64);
    bytes.chunks(dtype.width().unwrap_or(1)).map(number)
}

pub fn rounded(number: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::from_f32(number as f32).into(),
        DType::F32 => (number as f32).into(),
        _ => number,
    }
}

/// That `dtype` holds each of these products of two factors.
pub fn ensure_factors_fit(exact: &[f64], dtype: DType) -> Known<()> {
    ensure(exact.iter().all(|&factor| rounded(factor, dtype).is_finite()), "the factor would overflow")?;
    let is_kept = |&factor: &f64| (factor - rounded(factor, dtype)).abs() <= factor.abs() * MAX_LOSS;
    ensure(exact.iter().all(is_kept), "the factor would underflow")
}
