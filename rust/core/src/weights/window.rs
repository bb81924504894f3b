//! A range of another weight's bytes.

use std::ops::Range;

use super::{Data, Derived};
use crate::Result;

pub(super) struct Window {
    pub base: Data,
    pub bytes: Range<u64>,
    pub width: usize,
}

impl Derived for Window {
    fn base(&self) -> &Data {
        &self.base
    }

    fn width(&self) -> usize {
        self.width
    }

    fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.base.read_at(self.bytes.start + offset, buffer)
    }

    fn piece_size(&self, limit: u64) -> u64 {
        limit
    }
}
