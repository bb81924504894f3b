//! The contents of a file that is yet to be written, and the writing of it.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::platform::{self, WRITE_BYTES, cut};
use super::quantize::{PARTS, Quantized, Quantizer, Workspace};
use super::{Data, workers};
use crate::{Error, Result};

/// The buffers of all threads together take this much.
const BUFFER_BYTES: u64 = 96 << 20;
/// A thread takes this much of what is read in order at a time.
const STREAM_BYTES: u64 = 4 << 20;
/// The kernel is asked to copy this much at a time, so that progress shows and an interrupt is noticed.
const COPY_BYTES: u64 = 32 << 20;

/// The kernel copies, or shares, whole pages. Where they do not line up, a buffer of ours is twice as fast.
const PAGE_BYTES: u64 = 4096;

/// Data at offsets, in order. Whatever lies between is zero.
#[derive(Default)]
pub struct Layout {
    parts: Vec<(u64, Data)>,
    size: u64,
}

enum Job<'l> {
    /// A range of the file whose parts are read in order, however many they are.
    Stream(Range<u64>),
    /// A range of the file that the kernel may copy from another, at this offset.
    Share { range: Range<u64>, from: &'l File, offset: u64 },
    /// A range of a part that is read in large pieces, and which starts at this offset of the file.
    Gather { data: &'l Data, range: Range<u64>, offset: u64 },
    /// A band of a quantized matrix, with the offsets of those of its three parts that are in this file.
    Quantize { quantizer: &'l Quantizer, band: Range<usize>, offsets: [Option<u64>; 3] },
}

/// The file that is being written.
struct Output<'f> {
    file: &'f File,
    /// Long writes take turns: a file system lets in one at a time, and a thread that waits in there spins.
    turn: Mutex<()>,
    done: AtomicU64,
}

impl Output<'_> {
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let _turn = (bytes.len() as u64 > WRITE_BYTES).then(|| self.turn.lock());
        self.done.fetch_add(bytes.len() as u64, Relaxed);
        platform::write_at(self.file, offset, bytes).map_err(Error::Write)
    }

    /// Copies inside the kernel. Returns how many of the bytes that took care of.
    fn copy(&self, offset: u64, from: &File, range: Range<u64>) -> u64 {
        let _turn = self.turn.lock();
        let copied = platform::copy_range(from, range.start, self.file, offset, range.end - range.start);
        self.done.fetch_add(copied, Relaxed);
        copied
    }
}

/// The files of a model. No weight has been read yet.
pub struct Encoded {
    pub model_file: Layout,
    /// Empty unless the weights go to a new data file.
    pub data_file: Layout,
    /// The weights of a model that holds only their indices.
    pub indexed: Vec<Data>,
}

impl Layout {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds `data` at the next multiple of `alignment`, and returns that offset.
    pub fn append(&mut self, data: Data, alignment: u64) -> u64 {
        let offset = self.size.next_multiple_of(alignment);
        self.put(data, offset);
        offset
    }

    /// Adds `data` at an offset that is behind all that is there.
    pub fn put(&mut self, data: Data, offset: u64) {
        assert!(offset >= self.size, "the parts of a file are in order");
        self.size = offset + data.size();
        self.parts.push((offset, data));
    }

    /// Fills `buffer` from `start` on.
    pub fn read_at(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        let (end, mut filled) = (start + buffer.len() as u64, 0);
        let first = self.parts.partition_point(|(offset, data)| offset + data.size() <= start);
        for (offset, data) in self.parts[first..].iter().take_while(|(offset, _)| *offset < end) {
            let [from, to] = [start.max(*offset), end.min(offset + data.size())].map(|at| (at - start) as usize);
            buffer[filled..from].fill(0);
            data.read_bytes(start.saturating_sub(*offset), &mut buffer[from..to])?;
            filled = to;
        }
        buffer[filled..].fill(0);
        Ok(())
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }

    /// Writes to an empty file on all cores. `progress` is told the bytes done now and then, and may fail to stop it.
    pub fn write(&self, file: &File, progress: impl FnMut(u64) -> Result<()>) -> Result<()> {
        self.write_with(workers::threads_for(self.size), platform::may_share_blocks(file), file, progress)
    }

    fn write_with(
        &self,
        threads: usize,
        may_share: bool,
        file: &File,
        mut progress: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let jobs = self.jobs(BUFFER_BYTES / threads.next_power_of_two() as u64, may_share);
        let threads = if matches!(jobs[..], [Job::Stream(_)]) { 0 } else { threads };
        let output = Output { file, turn: Mutex::new(()), done: AtomicU64::new(0) };
        let work = |job: &Job, (buffer, room): &mut (Vec<u8>, Workspace)| match job {
            Job::Stream(range) => self.stream(range.clone(), &output, buffer),
            Job::Share { range, from, offset } => {
                let copied = output.copy(range.start, from, *offset..offset + (range.end - range.start));
                self.stream(range.start + copied..range.end, &output, buffer)
            }
            Job::Gather { data, range, offset } => {
                if range.start == 0 {
                    data.prefetch();
                }
                let buffer = room_for(buffer, range);
                data.read_at(range.start, buffer).and_then(|()| output.write(offset + range.start, buffer))
            }
            Job::Quantize { quantizer, band, offsets } => {
                for ((part, offset), bytes) in PARTS.into_iter().zip(offsets).zip(quantizer.band(band.clone(), room)?) {
                    offset.map_or(Ok(()), |offset| output.write(offset + quantizer.offset(part, band.start), bytes))?;
                }
                Ok(())
            }
        };
        platform::reserve(file, self.size);
        workers::run(threads, &jobs, work, || progress(output.done.load(Relaxed)))
    }

    fn jobs(&self, buffer_bytes: u64, may_share: bool) -> Vec<Job<'_>> {
        let (mut jobs, mut quantizers, mut taken) = (Vec::new(), IndexMap::new(), 0);
        for (offset, data) in &self.parts {
            let (offset, end) = (*offset, offset + data.size());
            let is_in_band = data.derived().is_some_and(|Quantized { quantizer, part }| {
                let (_, offsets) = quantizers.entry(Arc::as_ptr(quantizer)).or_insert((&**quantizer, [None; 3]));
                *offsets[*part as usize].get_or_insert(offset) == offset
            });
            let own: Vec<Job> = match data {
                _ if is_in_band => Vec::new(),
                _ if data.is_scattered() => {
                    data.pieces(buffer_bytes).map(|range| Job::Gather { data, range, offset }).collect()
                }
                Data::Stored(span)
                    if may_share && span.length >= PAGE_BYTES && span.offset % PAGE_BYTES == offset % PAGE_BYTES =>
                {
                    let Some(from) = span.source.as_file() else { continue };
                    let share =
                        |range: Range<u64>| Job::Share { offset: span.offset + range.start - offset, range, from };
                    cut(offset..end, COPY_BYTES).map(share).collect()
                }
                _ => continue,
            };
            jobs.extend(cut(taken..offset, STREAM_BYTES).map(Job::Stream).chain(own));
            taken = end;
        }
        jobs.extend(cut(taken..self.size, STREAM_BYTES).map(Job::Stream));
        for (quantizer, offsets) in quantizers.into_values() {
            jobs.extend(quantizer.bands(buffer_bytes).map(|band| Job::Quantize { quantizer, band, offsets }));
        }
        jobs
    }

    /// A small buffer stays in the cache.
    fn stream(&self, range: Range<u64>, output: &Output, buffer: &mut Vec<u8>) -> Result<()> {
        cut(range, WRITE_BYTES).try_for_each(|step| {
            let buffer = room_for(buffer, &step);
            self.read_at(step.start, buffer).and_then(|()| output.write(step.start, buffer))
        })
    }
}

fn room_for<'b>(buffer: &'b mut Vec<u8>, range: &Range<u64>) -> &'b mut [u8] {
    let length = (range.end - range.start) as usize;
    buffer.resize(buffer.len().max(length), 0);
    &mut buffer[..length]
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::weights::{Bits, Converted, Float, Floats, Packing, Permuted, Scheme, Scratch, Source, Span};

    #[test]
    fn the_file_is_the_same_for_any_number_of_threads() {
        let bytes: Vec<u8> = (0..3_000_001u32).map(|index| (index % 113) as u8).collect();
        let mut source = tempfile::tempfile().unwrap();
        source.write_all(&bytes).unwrap();
        let stored = Data::Stored(Span { source: Source::file(source, None), offset: 1, length: 3_000_000 });
        let mut layout = Layout::default();
        layout.append(vec![7; 5].into(), 1);
        assert_eq!(layout.append(stored.clone(), 4096), 4096);
        assert_eq!(layout.append(vec![7].into(), 4096) + 1, layout.append(stored.clone(), 1));
        layout.append(Permuted::over(&stored, 2, &[1000, 1500], &[1, 0]), 4096);
        layout.append(Converted::over(&stored, Float::Half, Float::Single, false), 16);
        layout.append(vec![7; 3].into(), 1);
        let cut_by_windows = layout.append(Converted::over(&stored, Float::Half, Float::Single, false), 1) as usize;
        for (packing, is_transposed) in [(Packing::Rows, true), (Packing::PaddedColumns, false)] {
            let matrix = Floats { data: stored.clone(), float: Float::Half, rows: 1500, columns: 1000, is_transposed };
            let scheme =
                Scheme { bits: Bits::Four, is_symmetric: false, block: 32, scales: Float::Single, is_thorough: false };
            let [codes, scales, zeros] = Quantizer::over(matrix, scheme, packing, None, &Scratch::default()).unwrap();
            [scales.clone(), codes, zeros, scales].into_iter().for_each(|part| _ = layout.append(part, 16));
        }
        let expected = layout.to_vec().unwrap();
        assert!(expected[4096..][..3_000_000] == bytes[1..]);
        for (start, length) in [(1, 1), (1, 2), (3, 2), (0, 3), (2, 11)] {
            let mut piece = vec![9; length];
            layout.read_at((cut_by_windows + start) as u64, &mut piece).unwrap();
            assert_eq!(piece, expected[cut_by_windows + start..][..length]);
        }

        for (threads, may_share) in [(0, false), (1, true), (3, false), (8, true), (128, false)] {
            let (mut file, mut written) = (tempfile::tempfile().unwrap(), Vec::new());
            layout.write_with(threads, may_share, &file, |_| Ok(())).unwrap();
            std::io::Seek::rewind(&mut file).unwrap();
            file.read_to_end(&mut written).unwrap();
            assert!(written == expected, "with {threads} threads");
        }
    }
}
