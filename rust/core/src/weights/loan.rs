//! A weight that stays with the caller, who can hand it over only as a whole copy.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use super::data::{SAMPLE_BYTES, sampled_offsets};
use crate::{Error, Result};

pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

pub trait Lender: Any + Send + Sync {
    fn fetch(&self) -> Result<Bytes>;
}

/// Of most weights a run reads only the samples, so those are kept. The rest is fetched if it is ever needed.
pub struct Loan {
    lender: Arc<dyn Lender>,
    size: u64,
    /// Each with its offset. The last one reaches the end.
    samples: [(u64, Vec<u8>); 3],
    fetched: Mutex<Option<Bytes>>,
}

impl Loan {
    /// `bytes` are what the lender has.
    pub fn new(lender: impl Lender, bytes: &[u8]) -> Self {
        let size = bytes.len() as u64;
        let sample = |start: u64| (start, bytes[start as usize..size.min(start + 2 * SAMPLE_BYTES) as usize].to_vec());
        Self { lender: Arc::new(lender), size, samples: sampled_offsets(size).map(sample), fetched: Mutex::default() }
    }

    /// The same loan, with nothing fetched.
    pub fn renewed(&self) -> Self {
        Self { lender: self.lender.clone(), size: self.size, samples: self.samples.clone(), fetched: Mutex::default() }
    }

    pub fn lender<L: Lender>(&self) -> Option<&L> {
        (&*self.lender as &dyn Any).downcast_ref()
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let sampled = self
            .samples
            .iter()
            .find_map(|(start, sample)| sample.get(offset.checked_sub(*start)? as usize..)?.get(..buffer.len()));
        match sampled {
            Some(bytes) => buffer.copy_from_slice(bytes),
            None => buffer.copy_from_slice(&(*self.whole()?).as_ref()[offset as usize..][..buffer.len()]),
        }
        Ok(())
    }

    fn whole(&self) -> Result<Bytes> {
        let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = fetched.clone().map_or_else(|| self.lender.fetch(), Ok)?;
        if (*bytes).as_ref().len() as u64 != self.size {
            return Err(Error::Invalid("a weight changed while it was being read".into()));
        }
        Ok(fetched.insert(bytes).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::ir::{DType, Tensor};
    use crate::weights::Data;

    struct Counting(Vec<u8>, AtomicUsize);

    impl Lender for Counting {
        fn fetch(&self) -> Result<Bytes> {
            self.1.fetch_add(1, Relaxed);
            Ok(Arc::new(self.0.clone()))
        }
    }

    #[test]
    fn samples_fetch_nothing_and_the_rest_is_fetched_once() {
        let bytes: Vec<u8> = (0..1004u32).map(|index| index as u8).collect();
        let lent = Data::lent(Loan::new(Counting(bytes.clone(), 0.into()), &bytes));
        let fetches = || lent.loan().unwrap().lender::<Counting>().unwrap().1.load(Relaxed);
        assert_eq!(lent.sample_hash().unwrap(), Data::from(bytes.clone()).sample_hash().unwrap());
        assert!(Tensor::new(DType::F32, &[251], lent.clone()).fill().is_none() && fetches() == 0);
        assert!(lent.read_all().unwrap() == bytes && lent.read_all().unwrap() == bytes && fetches() == 1);
    }

    #[test]
    fn a_weight_that_has_shrunk_is_an_error() {
        assert!(Data::lent(Loan::new(Counting(vec![0; 8], 0.into()), &[0; 1024])).read_all().is_err());
    }
}
