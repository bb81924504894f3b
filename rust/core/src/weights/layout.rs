//! The contents of a file that is yet to be written, and the writing of it.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::platform;
use super::quantize::{PARTS, Quantized, Quantizer, Workspace};
use super::{Data, workers};
use crate::{Error, Result};

/// The buffers of all threads together take this much.
const BUFFER_BYTES: u64 = 96 << 20;
/// Data that is read in order needs no large buffer, and a small one stays in the cache.
const STREAM_BYTES: u64 = 512 << 10;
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
    /// A range of one part.
    Copy { part: usize, range: Range<u64> },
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
        let _turn = (bytes.len() as u64 > STREAM_BYTES).then(|| self.turn.lock());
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
        self.size = offset + data.size();
        self.parts.push((offset, data));
        offset
    }

    /// Fills `buffer`, which is zeroed and [`Self::size`] bytes long.
    pub fn read_into(&self, buffer: &mut [u8]) -> Result<()> {
        self.parts
            .iter()
            .try_for_each(|(offset, data)| data.read_at(0, &mut buffer[*offset as usize..][..data.size() as usize]))
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        self.read_into(&mut bytes).map(|()| bytes)
    }

    /// Writes to an empty file on all cores. `progress` is told the bytes done now and then, and may fail to stop it.
    pub fn write(&self, file: &File, progress: impl FnMut(u64) -> Result<()>) -> Result<()> {
        self.write_with(workers::threads_for(self.size), file, progress)
    }

    fn write_with(&self, threads: usize, file: &File, mut progress: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let jobs = self.jobs(BUFFER_BYTES / threads.next_power_of_two() as u64);
        let output = Output { file, turn: Mutex::new(()), done: AtomicU64::new(0) };
        let work = |job: &Job, (buffer, room): &mut (Vec<u8>, Workspace)| match job {
            Job::Copy { part, range } => self.copy(*part, range.clone(), &output, buffer),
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

    fn jobs(&self, buffer_bytes: u64) -> Vec<Job<'_>> {
        let (mut jobs, mut quantizers) = (Vec::new(), IndexMap::new());
        for (part, (offset, data)) in self.parts.iter().enumerate() {
            if let Some(Quantized { quantizer, part }) = data.derived() {
                let (_, offsets) = quantizers.entry(Arc::as_ptr(quantizer)).or_insert((&**quantizer, [None; 3]));
                if offsets[*part as usize].get_or_insert(*offset) == offset {
                    continue;
                }
            }
            let limit = if data.is_scattered() { buffer_bytes } else { COPY_BYTES };
            jobs.extend(data.pieces(limit).map(|range| Job::Copy { part, range }));
        }
        for (quantizer, offsets) in quantizers.into_values() {
            jobs.extend(quantizer.bands(buffer_bytes).map(|band| Job::Quantize { quantizer, band, offsets }));
        }
        jobs
    }

    fn copy(&self, part: usize, range: Range<u64>, output: &Output, buffer: &mut Vec<u8>) -> Result<()> {
        let (offset, data) = &self.parts[part];
        let Range { mut start, end } = range;
        if let Data::Stored(span) = data
            && let Some(from) = span.source.as_file()
            && span.offset % PAGE_BYTES == offset % PAGE_BYTES
        {
            start += output.copy(offset + start, from, span.offset + start..span.offset + end);
        }
        if data.is_scattered() && start == 0 {
            data.prefetch();
        }
        while start < end {
            let length = if data.is_scattered() { end - start } else { STREAM_BYTES.min(end - start) } as usize;
            buffer.resize(buffer.len().max(length), 0);
            data.read_at(start, &mut buffer[..length])?;
            output.write(offset + start, &buffer[..length])?;
            start += length as u64;
        }
        Ok(())
    }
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
        for (packing, is_transposed) in [(Packing::Rows, true), (Packing::PaddedColumns, false)] {
            let matrix = Floats { data: stored.clone(), float: Float::Half, rows: 1500, columns: 1000, is_transposed };
            let scheme =
                Scheme { bits: Bits::Four, is_symmetric: false, block: 32, scales: Float::Single, is_thorough: false };
            let [codes, scales, zeros] = Quantizer::over(matrix, scheme, packing, None, &Scratch::default()).unwrap();
            [scales.clone(), codes, zeros, scales].into_iter().for_each(|part| _ = layout.append(part, 16));
        }
        let expected = layout.to_vec().unwrap();
        assert!(expected[4096..][..3_000_000] == bytes[1..]);

        for threads in [0, 1, 3, 8, 128] {
            let (mut file, mut written) = (tempfile::tempfile().unwrap(), Vec::new());
            layout.write_with(threads, &file, |_| Ok(())).unwrap();
            std::io::Seek::rewind(&mut file).unwrap();
            file.read_to_end(&mut written).unwrap();
            assert!(written == expected, "with {threads} threads");
        }
    }
}
