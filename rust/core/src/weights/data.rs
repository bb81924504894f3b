//! A tensor's bytes: present, stored elsewhere, or computed as they are read.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::platform;
use super::{Derived, Loan, Source, Span};
use crate::Result;

/// How much of a weight is held at once while it is scanned.
const SCAN_BYTES: u64 = 4 << 20;
pub(super) const SAMPLE_BYTES: u64 = 16;

/// Where a weight of this size is sampled: at the start, in the middle and at the end.
pub(super) fn sampled_offsets(size: u64) -> [u64; 3] {
    let last = (size / SAMPLE_BYTES).saturating_sub(1);
    [0, last / 2, last].map(|place| place * SAMPLE_BYTES)
}

#[derive(Clone)]
pub enum Data {
    Memory(Arc<[u8]>),
    Stored(Span),
    Derived(Arc<dyn Derived>),
}

impl From<Vec<u8>> for Data {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Memory(bytes.into())
    }
}

impl<Recipe: Derived> From<Recipe> for Data {
    fn from(recipe: Recipe) -> Self {
        Self::Derived(Arc::new(recipe))
    }
}

impl Data {
    pub fn lent(loan: Loan) -> Self {
        Self::Stored(Span { offset: 0, length: loan.size(), source: Source::lent(loan) })
    }

    /// The loan, if this is all of it, unchanged.
    pub fn loan(&self) -> Option<&Loan> {
        match self {
            Self::Stored(span) => span.source.as_loan().filter(|loan| loan.size() == span.length),
            _ => None,
        }
    }

    /// The last step of the recipe, if it is of this kind.
    pub(super) fn derived<Recipe: Derived>(&self) -> Option<&Recipe> {
        if let Self::Derived(derived) = self { (&**derived as &dyn Any).downcast_ref() } else { None }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Stored(span) => span.length,
            Self::Derived(derived) => derived.size(),
        }
    }

    /// Fills `buffer` from `offset` on. Both must cover whole elements.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
                Ok(())
            }
            Self::Stored(span) => span.source.read_at(span.offset + offset, buffer),
            Self::Derived(derived) => {
                debug_assert!((offset as usize | buffer.len()).is_multiple_of(derived.width()));
                derived.read_at(offset, buffer)
            }
        }
    }

    /// [`Self::read_at`], for a range that may cut an element at either end.
    pub(super) fn read_bytes(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let width = if let Self::Derived(derived) = self { derived.width() } else { 1 };
        let skipped = offset as usize % width;
        let (head, rest) = buffer.split_at_mut(((width - skipped) % width).min(buffer.len()));
        let (body, tail) = rest.split_at_mut(rest.len() - rest.len() % width);
        let start = offset + head.len() as u64;
        for (end, from, skipped) in [(head, offset - skipped as u64, skipped), (tail, start + body.len() as u64, 0)] {
            if !end.is_empty() {
                let mut element = vec![0; width];
                self.read_at(from, &mut element)?;
                end.copy_from_slice(&element[skipped..][..end.len()]);
            }
        }
        if body.is_empty() { Ok(()) } else { self.read_at(start, body) }
    }

    pub fn read_all(&self) -> Result<Cow<'_, [u8]>> {
        if let Self::Memory(bytes) = self {
            return Ok(Cow::Borrowed(bytes));
        }
        let mut bytes = vec![0; self.size() as usize];
        self.read_at(0, &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// Cuts the data into ranges of at most `limit` bytes, a multiple of 16, at the places where reading is cheapest.
    pub fn pieces(&self, limit: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let (size, step) = (self.size(), self.piece_size(limit));
        (0..size).step_by(step as usize).map(move |start| start..size.min(start + step))
    }

    pub(super) fn piece_size(&self, limit: u64) -> u64 {
        match self {
            Self::Memory(_) | Self::Stored(_) => limit,
            Self::Derived(derived) => derived.piece_size(limit),
        }
    }

    /// Shows `visit` one piece after another, with its offset, until it returns false. Says whether it never did.
    pub fn all(&self, mut visit: impl FnMut(u64, &[u8]) -> Result<bool>) -> Result<bool> {
        if let Self::Memory(bytes) = self {
            return visit(0, bytes);
        }
        let mut buffer = Vec::new();
        for piece in self.pieces(SCAN_BYTES) {
            buffer.resize((piece.end - piece.start) as usize, 0);
            self.read_at(piece.start, &mut buffer)?;
            if !visit(piece.start, &buffer)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A hash of a few bytes from the start, the middle and the end, which tells most weights apart.
    pub fn sample_hash(&self) -> Result<u64> {
        if let Self::Derived(derived) = self
            && !derived.is_worth_sampling()
        {
            return derived.base().sample_hash();
        }
        if self.size() <= 16 * SAMPLE_BYTES {
            return Ok(xxhash_rust::xxh3::xxh3_64(&self.read_all()?));
        }
        let mut sample = [[0; SAMPLE_BYTES as usize]; 3];
        for (offset, buffer) in sampled_offsets(self.size()).into_iter().zip(&mut sample) {
            self.read_at(offset, buffer)?;
        }
        Ok(xxhash_rust::xxh3::xxh3_64(sample.as_flattened()))
    }

    pub fn full_hash(&self) -> Result<u64> {
        let mut hasher = Xxh3::new();
        self.all(|_, piece| {
            hasher.update(piece);
            Ok(true)
        })?;
        Ok(hasher.digest())
    }

    /// Whether the two are known to be equal without reading a file.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Memory(a), Self::Memory(b)) => a == b,
            (Self::Stored(a), Self::Stored(b)) => a.identity() == b.identity(),
            _ => false,
        }
    }

    pub fn equals(&self, other: &Self) -> Result<bool> {
        if self.is_same(other) || self.size() != other.size() {
            return Ok(self.size() == other.size());
        }
        let mut theirs = Vec::new();
        self.all(|offset, ours| {
            theirs.resize(ours.len(), 0);
            other.read_at(offset, &mut theirs)?;
            Ok(ours == theirs)
        })
    }

    /// The span, if these are the unchanged bytes of one of the model's data files.
    pub fn in_data_file(&self) -> Option<&Span> {
        match self {
            Self::Stored(span) if span.source.location().is_some() => Some(span),
            _ => None,
        }
    }

    /// The stored bytes that this is, or is derived from.
    pub fn origin(&self) -> Option<&Span> {
        match self {
            Self::Memory(_) => None,
            Self::Stored(span) => Some(span),
            Self::Derived(derived) => derived.base().origin(),
        }
    }

    /// Whether a short read may touch many places of the source.
    pub fn is_scattered(&self) -> bool {
        matches!(self, Self::Derived(derived) if derived.is_scattered())
    }

    /// Announces that all of the data is about to be read.
    pub fn prefetch(&self) {
        match self {
            Self::Memory(_) => {}
            Self::Stored(span) => {
                if let Some(file) = span.source.as_file() {
                    platform::prefetch(file, span.offset, span.length);
                }
            }
            Self::Derived(derived) => derived.base().prefetch(),
        }
    }
}
