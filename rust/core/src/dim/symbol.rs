//! Unknown integers.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{self, AtomicU64};

use super::{Bounds, MAX_SIZE};

/// The ids below this are for the dims of a model's inputs.
const FIRST_FRESH: u64 = 1 << 48;

/// Only the id takes part in comparisons: the bound is what is known about this one occurrence.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    id: u64,
    /// The least that it can be if it is a size; `None` if it can be any integer.
    least: Option<u8>,
}

impl Symbol {
    /// A dim of an input. It is the same in every sweep, so what one has proved of it serves the next.
    pub fn of_input(input: usize, axis: usize) -> Self {
        Self { id: (input as u64) << 8 | axis as u64, least: Some(0) }
    }

    pub(super) fn fresh_size() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(FIRST_FRESH);
        Self { id: MADE.fetch_add(1, atomic::Ordering::Relaxed), least: Some(0) }
    }

    pub(super) fn opaque() -> Self {
        Self { least: None, ..Self::fresh_size() }
    }

    pub fn is_of_input(self) -> bool {
        self.id < FIRST_FRESH
    }

    /// This size, where it is known not to be 0.
    pub fn nonzero(self) -> Self {
        Self { least: self.least.and(Some(1)), ..self }
    }

    pub fn is_nonzero(self) -> bool {
        self.least == Some(1)
    }

    pub(super) fn unconditional(self) -> Self {
        Self { least: self.least.and(Some(0)), ..self }
    }

    pub(super) fn bounds(self) -> Bounds {
        self.least.map_or(Bounds::ANY, |least| Bounds { min: least.into(), max: MAX_SIZE })
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Symbol {}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
