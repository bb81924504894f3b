//! A weight whose rows are all put together in the same way, from ranges of the same rows of other weights.

use std::any::Any;
use std::ops::Range;

use crate::Result;
use crate::weights::{Data, Derived, Scratch, checkpoint};

/// Rows are fetched this many bytes at a time, so that they stay in the cache.
const STRIP_BYTES: u64 = 256 << 10;
/// Or this many, from a source that is slow to read in short pieces.
const SCATTERED_STRIP_BYTES: u64 = 8 << 20;
/// Reading this many unwanted bytes costs less than one more system call.
const READ_BYTES: u64 = 2048;
/// A source that would be read in more parts is not worth keeping as a recipe of its own.
const FEW_PARTS: usize = 16;
/// Recipes call each other, so the stack bounds how many may be nested.
const MAX_DEPTH: usize = 16;

/// A range of each row of one source.
pub struct Part {
    pub source: usize,
    pub bytes: Range<u64>,
}

pub struct LazySlice {
    sources: Vec<Source>,
    rows: u64,
    row_bytes: u64,
    width: usize,
    depth: usize,
}

struct Source {
    data: Data,
    row_bytes: u64,
    /// Each range of a row that is used, after its offset in a row of the result. In the order of those.
    parts: Vec<(u64, Range<u64>)>,
}

impl LazySlice {
    /// Each source comes with the size of its rows. One that has a single row gives that for every row.
    pub fn over(
        sources: Vec<(Data, u64)>,
        parts: Vec<Part>,
        rows: u64,
        width: usize,
        scratch: &Scratch,
    ) -> Result<Data> {
        let source = |(data, row_bytes)| Source { data, row_bytes, parts: Vec::new() };
        let (mut sources, mut row_bytes) = (sources.into_iter().map(source).collect::<Vec<_>>(), 0);
        for Part { source, bytes } in parts.into_iter().filter(|part| !part.bytes.is_empty()) {
            let length = bytes.end - bytes.start;
            match sources[source].parts.last_mut() {
                Some((at, last)) if last.end == bytes.start && *at + (last.end - last.start) == row_bytes => {
                    last.end = bytes.end;
                }
                _ => sources[source].parts.push((row_bytes, bytes)),
            }
            row_bytes += length;
        }
        sources.retain(|source| !source.parts.is_empty());
        for Source { data, parts, .. } in &mut sources {
            if depth(data) >= MAX_DEPTH || (data.is_scattered() && parts.len() > FEW_PARTS) {
                *data = scratch.materialize(data)?;
            }
        }
        let depth = 1 + sources.iter().map(|source| depth(&source.data)).max().unwrap_or(0);
        let stitched = Self { sources, rows, row_bytes, width, depth };
        match stitched.size() {
            0 => Ok(Vec::new().into()),
            // As any other small tensor, it is to be in memory.
            1..STRIP_BYTES => scratch.materialize(&stitched.into()),
            _ => Ok(stitched.into()),
        }
    }
}

fn depth(data: &Data) -> usize {
    let Data::Derived(derived) = data else { return 0 };
    (&**derived as &dyn Any).downcast_ref::<LazySlice>().map_or_else(|| 1 + depth(derived.base()), |it| it.depth)
}

impl Source {
    /// Fills its share of `place`, which is the range `columns` of each of `rows` of the result.
    fn fill(&self, rows: Range<u64>, columns: Range<u64>, place: &mut [u8], strip: &mut Vec<u8>) -> Result<()> {
        let first = self.parts.partition_point(|(at, bytes)| at + (bytes.end - bytes.start) <= columns.start);
        let parts = &self.parts[first..self.parts.partition_point(|(at, _)| *at < columns.end).max(first)];
        let clipped = |(at, bytes): &(u64, Range<u64>)| {
            let (start, end) = (columns.start.max(*at), columns.end.min(at + (bytes.end - bytes.start)));
            ((bytes.start + start - at) as usize, (start - columns.start) as usize, (end - start) as usize)
        };
        let parts: Vec<(usize, usize, usize)> = parts.iter().map(clipped).collect();
        let (stride, pitch) =
            (if self.data.size() == self.row_bytes { 0 } else { self.row_bytes }, columns.end - columns.start);
        let direct_cost: u64 = parts.iter().map(|&(.., length)| length as u64 + READ_BYTES).sum();
        let is_direct = if self.data.is_scattered() {
            rows.end - rows.start == 1
        } else {
            direct_cost <= self.row_bytes + READ_BYTES
        };
        if parts.is_empty() || self.row_bytes > SCATTERED_STRIP_BYTES || (is_direct && self.row_bytes > READ_BYTES) {
            for (row, place) in rows.zip(place.chunks_mut(pitch as usize)) {
                for &(from, to, length) in &parts {
                    self.data.read_at(row * stride + from as u64, &mut place[to..][..length])?;
                }
            }
            return Ok(());
        }
        let strip_bytes = if self.data.is_scattered() { SCATTERED_STRIP_BYTES } else { STRIP_BYTES };
        let step = (strip_bytes / self.row_bytes).max(1);
        for (row, place) in rows.step_by(step as usize).zip(place.chunks_mut((step * pitch) as usize)) {
            checkpoint()?;
            strip.resize(((place.len() as u64 / pitch - 1) * stride + self.row_bytes) as usize, 0);
            self.data.read_at(row * stride, strip)?;
            for (index, place) in place.chunks_mut(pitch as usize).enumerate() {
                copy_parts(&parts, &strip[index * stride as usize..], place);
            }
        }
        Ok(())
    }
}

fn copy_parts(parts: &[(usize, usize, usize)], row: &[u8], place: &mut [u8]) {
    for &(from, to, length) in parts {
        // A copy of a constant length is one instruction, and any other a call.
        match length {
            2 => place[to..to + 2].copy_from_slice(&row[from..from + 2]),
            4 => place[to..to + 4].copy_from_slice(&row[from..from + 4]),
            _ => place[to..to + length].copy_from_slice(&row[from..from + length]),
        }
    }
}

impl Derived for LazySlice {
    fn base(&self) -> &Data {
        &self.sources[0].data
    }

    fn width(&self) -> usize {
        self.width
    }

    fn size(&self) -> u64 {
        self.rows * self.row_bytes
    }

    fn is_scattered(&self) -> bool {
        self.sources.iter().any(|source| source.data.is_scattered() || source.parts.len() > FEW_PARTS)
    }

    fn piece_size(&self, limit: u64) -> u64 {
        if self.sources.iter().any(|source| source.data.is_scattered()) { limit } else { limit.min(4 * STRIP_BYTES) }
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let mut strip = Vec::new();
        // The end of a row, then whole rows, then the start of one.
        while !buffer.is_empty() {
            let (row, start, wanted) = (offset / self.row_bytes, offset % self.row_bytes, buffer.len() as u64);
            let columns = start..self.row_bytes.min(start + wanted);
            let count = if start == 0 { (wanted / self.row_bytes).max(1) } else { 1 };
            let (place, rest) = buffer.split_at_mut((count * (columns.end - start)) as usize);
            for source in &self.sources {
                source.fill(row..row + count, columns.clone(), place, &mut strip)?;
            }
            (offset, buffer) = (offset + place.len() as u64, rest);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn any_parts_read_in_any_pieces_match_indexing(
            lengths in prop::collection::vec(prop_oneof![1..9u64, 3000..9000u64], 1..4),
            picks in prop::collection::vec((0..3usize, 0..9000u64, prop_oneof![0..5u64, 0..9000u64]), 1..40),
            piece in prop_oneof![50..500usize, 500..900_000usize],
        ) {
            // The third source has one row for all.
            const ROWS: u64 = 70;
            let bytes = |source: usize| -> Vec<u8> {
                let count = lengths[source] * if source == 2 { 1 } else { ROWS };
                (0..count).map(|at| (((at + source as u64) * 2_654_435_761) >> 13) as u8).collect()
            };
            let sources: Vec<Vec<u8>> = (0..lengths.len()).map(bytes).collect();
            let parts: Vec<Part> = picks.into_iter().map(|(source, start, length)| {
                let (source, row) = (source % lengths.len(), lengths[source % lengths.len()]);
                Part { source, bytes: start % row..row.min(start % row + length) }
            }).collect();
            let mut expected = Vec::new();
            for (row, Part { source, bytes }) in (0..ROWS).flat_map(|row| parts.iter().map(move |part| (row, part))) {
                let start = if *source == 2 { 0 } else { row * lengths[*source] };
                expected.extend(&sources[*source][(start + bytes.start) as usize..(start + bytes.end) as usize]);
            }
            let sources = sources.into_iter().map(Data::from).zip(lengths.iter().copied()).collect();
            let (data, mut found) = (LazySlice::over(sources, parts, ROWS, 1, &Scratch::default()).unwrap(), vec![0; expected.len()]);
            for (index, place) in found.chunks_mut(piece).enumerate() {
                data.read_at((index * piece) as u64, place).unwrap();
            }
            prop_assert!(data.size() == expected.len() as u64 && found == expected);
        }
    }
}
