//! Weights that are computed from another as they are read.

use std::any::Any;

use super::Data;
use crate::Result;

/// A recipe for a weight. Recipes compose, since the base may be derived too, and together cost one pass.
pub trait Derived: Any + Send + Sync {
    fn base(&self) -> &Data;

    /// The bytes of one element, which need not be of the base's type.
    fn width(&self) -> usize;

    fn size(&self) -> u64 {
        self.base().size()
    }

    /// Fills `buffer` from `offset` on. Both cover whole elements.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;

    /// The size, at most `limit`, of the pieces that are cheapest to read.
    fn piece_size(&self, limit: u64) -> u64 {
        self.base().piece_size(limit)
    }

    /// Whether a short read may touch many places of the source.
    fn is_scattered(&self) -> bool {
        self.base().is_scattered()
    }

    /// Whether a few bytes are cheap to read. If not, the base is sampled in their place.
    fn is_worth_sampling(&self) -> bool {
        true
    }
}
