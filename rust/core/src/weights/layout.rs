//! The contents of a file that is yet to be written, and the writing of it.

use std::fs::File;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::Data;
use crate::{Error, Result, platform};

/// The buffers of all threads together take this much.
const BUFFER_BYTES: u64 = 96 << 20;
const MAX_THREADS: usize = 8;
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

/// A range of one part.
struct Job {
    part: usize,
    range: Range<u64>,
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
        self.write_with(thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS), file, progress)
    }

    fn write_with(&self, threads: usize, file: &File, mut progress: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let jobs = self.jobs(BUFFER_BYTES / threads.next_power_of_two() as u64);
        let (next, done, turn) = (AtomicUsize::new(0), AtomicU64::new(0), Mutex::new(()));
        let work = || {
            let mut buffer = Vec::new();
            while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
                self.run(job, file, &turn, &mut buffer)?;
                done.fetch_add(job.range.end - job.range.start, Relaxed);
            }
            Ok(())
        };
        platform::reserve(file, self.size);
        if self.size < STREAM_BYTES {
            return work();
        }
        thread::scope(|scope| {
            let (sender, outcomes) = mpsc::channel();
            for sender in std::iter::repeat_n(sender, threads) {
                scope.spawn(move || sender.send(work()));
            }
            loop {
                let outcome = match outcomes.recv_timeout(Duration::from_millis(50)) {
                    Ok(outcome) => outcome,
                    Err(RecvTimeoutError::Timeout) => progress(done.load(Relaxed)),
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                };
                outcome.inspect_err(|_| next.store(jobs.len(), Relaxed))?;
            }
        })
    }

    fn jobs(&self, buffer_bytes: u64) -> Vec<Job> {
        let jobs = self.parts.iter().enumerate().flat_map(|(part, (_, data))| {
            let limit = if data.is_scattered() { buffer_bytes } else { COPY_BYTES };
            data.pieces(limit).map(move |range| Job { part, range })
        });
        jobs.collect()
    }

    /// Long writes take turns: a file system lets in one at a time, and a thread that waits in there spins.
    fn run(&self, job: &Job, file: &File, turn: &Mutex<()>, buffer: &mut Vec<u8>) -> Result<()> {
        let (offset, data) = &self.parts[job.part];
        let Range { mut start, end } = job.range;
        if let Data::Stored(span) = data
            && let Some(from) = span.source.as_file()
            && span.offset % PAGE_BYTES == offset % PAGE_BYTES
        {
            let _turn = turn.lock();
            start += platform::copy_range(from, span.offset + start, file, offset + start, end - start);
        }
        if data.is_scattered() && start == 0 {
            data.prefetch();
        }
        while start < end {
            let length = if data.is_scattered() { end - start } else { STREAM_BYTES.min(end - start) } as usize;
            buffer.resize(buffer.len().max(length), 0);
            data.read_at(start, &mut buffer[..length])?;
            let _turn = (length as u64 > STREAM_BYTES).then(|| turn.lock());
            platform::write_at(file, offset + start, &buffer[..length]).map_err(Error::Write)?;
            start += length as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::weights::{Permuted, Source, Span};

    #[test]
    fn the_file_is_the_same_for_any_number_of_threads() {
        let bytes: Vec<u8> = (0..3_000_001u32).map(|index| (index % 251) as u8).collect();
        let mut source = tempfile::tempfile().unwrap();
        source.write_all(&bytes).unwrap();
        let stored = Data::Stored(Span { source: Source::file(source, None), offset: 1, length: 3_000_000 });
        let mut layout = Layout::default();
        layout.append(vec![7; 5].into(), 1);
        assert_eq!(layout.append(stored.clone(), 4096), 4096);
        assert_eq!(layout.append(vec![7].into(), 4096) + 1, layout.append(stored.clone(), 1));
        layout.append(Permuted::over(&stored, 2, &[1000, 1500], &[1, 0]), 4096);
        let expected = layout.to_vec().unwrap();
        assert!(expected[4096..][..3_000_000] == bytes[1..]);

        for threads in [1, 2, 3, 8] {
            let (mut file, mut written) = (tempfile::tempfile().unwrap(), Vec::new());
            layout.write_with(threads, &file, |_| Ok(())).unwrap();
            std::io::Seek::rewind(&mut file).unwrap();
            file.read_to_end(&mut written).unwrap();
            assert!(written == expected, "with {threads} threads");
        }
    }
}
