//! A new weight made of ranges of others, none of which is in memory whole.

use std::ops::Range;

use super::{Data, Scratch, checkpoint};
use crate::Result;

/// The windows on all sources together hold about this much, if that lets each hold its whole source.
const RESIDENT_BYTES: u64 = 16 << 20;
/// Otherwise a window is small, because ranges may come in any order.
const WINDOW_BYTES: usize = 16 << 10;
const OUTPUT_BYTES: usize = 1 << 20;
/// Ranges may be empty, and so neither read nor write.
const RANGES_PER_CHECKPOINT: usize = 1 << 16;

pub struct Splicer<'s> {
    windows: Vec<Window>,
    scratch: &'s Scratch,
}

/// The part of a source that was read last.
struct Window {
    source: Data,
    capacity: usize,
    start: usize,
    bytes: Vec<u8>,
}

impl<'s> Splicer<'s> {
    pub fn new(sources: &[&Data], scratch: &'s Scratch) -> Result<Self> {
        let are_resident = sources.iter().map(|source| source.size()).sum::<u64>() <= RESIDENT_BYTES;
        let window = |&source: &&Data| {
            let capacity = if are_resident { RESIDENT_BYTES as usize } else { WINDOW_BYTES };
            let source =
                if source.is_scattered() && !are_resident { scratch.materialize(source)? } else { source.clone() };
            Ok(Window { source, capacity, start: 0, bytes: Vec::new() })
        };
        Ok(Self { windows: sources.iter().map(window).collect::<Result<_>>()?, scratch })
    }

    /// Joins ranges of bytes, each given with the index of its source. They come to about `size` bytes.
    pub fn splice(&mut self, size: u64, ranges: impl Iterator<Item = (usize, Range<usize>)>) -> Result<Data> {
        self.scratch.collect(size, |append| {
            let mut output = Vec::new();
            for (index, (source, mut range)) in ranges.enumerate() {
                if index.is_multiple_of(RANGES_PER_CHECKPOINT) {
                    checkpoint()?;
                }
                while !range.is_empty() {
                    let bytes = self.windows[source].read(range.clone())?;
                    output.extend_from_slice(bytes);
                    range.start += bytes.len();
                    if output.len() >= OUTPUT_BYTES {
                        append(&output)?;
                        output.clear();
                    }
                }
            }
            append(&output)
        })
    }
}

impl Window {
    /// As much of the start of `range` as one window holds.
    fn read(&mut self, range: Range<usize>) -> Result<&[u8]> {
        if !(self.start..self.start + self.bytes.len()).contains(&range.start) {
            self.start = range.start - range.start % self.capacity;
            self.bytes.resize(self.capacity.min(self.source.size() as usize - self.start), 0);
            self.source.read_at(self.start as u64, &mut self.bytes)?;
        }
        Ok(&self.bytes[range.start - self.start..self.bytes.len().min(range.end - self.start)])
    }
}
