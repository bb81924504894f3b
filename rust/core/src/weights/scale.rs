//! A weight with a factor for each channel, applied as it is read.

use half::{bf16, f16};

use super::{Data, Derived, Float};
use crate::Result;

/// Element `i` is element `i` of the base times `factors[i / run % factors.len()]`.
pub struct Scaled {
    base: Data,
    float: Float,
    factors: Vec<f64>,
    run: u64,
}

impl Scaled {
    pub fn over(base: &Data, float: Float, mut factors: Vec<f64>, run: u64) -> Data {
        let mut base = base;
        if let Some(earlier) = base.derived::<Self>()
            && (earlier.run, earlier.factors.len()) == (run, factors.len())
        {
            factors.iter_mut().zip(&earlier.factors).for_each(|(factor, earlier)| *factor *= earlier);
            base = &earlier.base;
        }
        Self { base: base.clone(), float, factors, run }.into()
    }

    fn apply<const WIDTH: usize>(
        &self,
        offset: u64,
        buffer: &mut [u8],
        times: impl Fn([u8; WIDTH], f64) -> [u8; WIDTH],
    ) {
        let (mut rest, _) = buffer.as_chunks_mut::<WIDTH>();
        let first = offset / WIDTH as u64;
        let mut left_in_run = self.run - first % self.run;
        for &factor in self.factors.iter().cycle().skip((first / self.run) as usize % self.factors.len()) {
            let (run, later) = rest.split_at_mut(rest.len().min(left_in_run as usize));
            run.iter_mut().for_each(|element| *element = times(*element, factor));
            if later.is_empty() {
                break;
            }
            (rest, left_in_run) = (later, self.run);
        }
    }
}

impl Derived for Scaled {
    fn base(&self) -> &Data {
        &self.base
    }

    fn width(&self) -> usize {
        self.float.width()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.base.read_at(offset, buffer)?;
        match self.float {
            Float::Half => self.apply(offset, buffer, |x, by| {
                f16::from_f32((f16::from_le_bytes(x).to_f64() * by) as f32).to_le_bytes()
            }),
            Float::BFloat16 => self.apply(offset, buffer, |x, by| {
                bf16::from_f32((bf16::from_le_bytes(x).to_f64() * by) as f32).to_le_bytes()
            }),
            Float::Single => {
                self.apply(offset, buffer, |x, by| ((f64::from(f32::from_le_bytes(x)) * by) as f32).to_le_bytes());
            }
            Float::Double => self.apply(offset, buffer, |x, by| (f64::from_le_bytes(x) * by).to_le_bytes()),
        }
        Ok(())
    }
}
