//! Every call that differs between operating systems.

use std::fs::File;
use std::io;
use std::ops::Range;

/// Linux writes a quarter faster where each write fills one aligned block of its cache. For 2 MiB it takes a huge
/// page, which made it four times as slow in a virtual machine.
pub const WRITE_BYTES: u64 = 512 << 10;

/// Cuts a range at the multiples of `step`.
pub fn cut(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let starts = (range.start - range.start % step..range.end).step_by(step as usize);
    starts.map(move |start| start.max(range.start)..range.end.min(start + step)).filter(|piece| !piece.is_empty())
}

#[cfg(unix)]
pub fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(unix)]
pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    cut(offset..offset + bytes.len() as u64, WRITE_BYTES).try_for_each(|step| {
        let own = &bytes[(step.start - offset) as usize..(step.end - offset) as usize];
        std::os::unix::fs::FileExt::write_all_at(file, own, step.start)
    })
}

#[cfg(windows)]
pub fn read_at(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_read(file, buffer, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (buffer, offset) = (&mut buffer[count..], offset + count as u64);
    }
    Ok(())
}

#[cfg(windows)]
pub fn write_at(file: &File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_write(file, bytes, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        (bytes, offset) = (&bytes[count..], offset + count as u64);
    }
    Ok(())
}

pub use shortcuts::{copy_range, may_share_blocks, prefetch, reserve};

/// Calls that only save time. Where one fails, the ordinary read or write that follows reports why.
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod shortcuts {
    use std::fs::File;
    use std::num::NonZeroU64;

    use rustix::fs;

    /// If not, the kernel would copy on one core, while our threads read and write at once.
    pub fn may_share_blocks(file: &File) -> bool {
        const EXT4_AND_TMPFS: [fs::FsWord; 2] = [0xef53, 0x0102_1994];
        !fs::fstatfs(file).is_ok_and(|system| EXT4_AND_TMPFS.contains(&system.f_type))
    }

    /// Copies inside the kernel. Returns how many of the bytes that took care of.
    pub fn copy_range(from: &File, mut offset: u64, to: &File, mut destination: u64, length: u64) -> u64 {
        let mut done = 0;
        while done < length {
            match fs::copy_file_range(from, Some(&mut offset), to, Some(&mut destination), (length - done) as usize) {
                Ok(0) | Err(_) => break,
                Ok(count) => done += count as u64,
            }
        }
        done
    }

    /// Starts reading a range from the disk, ahead of scattered reads that would defeat the kernel's own guess.
    pub fn prefetch(file: &File, offset: u64, length: u64) {
        // The kernel cuts each request down to its read-ahead window.
        const STEP: u64 = 128 << 10;
        for start in (0..length).step_by(STEP as usize) {
            let _ = fs::fadvise(file, offset + start, NonZeroU64::new(STEP.min(length - start)), fs::Advice::WillNeed);
        }
    }

    /// Allocates a file's blocks at once, which spares the file system from accounting for them page by page.
    pub fn reserve(file: &File, length: u64) {
        let _ = fs::fallocate(file, fs::FallocateFlags::empty(), 0, length);
    }
}

#[cfg(not(all(target_os = "linux", not(feature = "portable"))))]
mod shortcuts {
    use std::fs::File;

    pub fn may_share_blocks(_: &File) -> bool {
        false
    }

    pub fn copy_range(_: &File, _: u64, _: &File, _: u64, _: u64) -> u64 {
        0
    }

    pub fn prefetch(_: &File, _: u64, _: u64) {}

    pub fn reserve(_: &File, _: u64) {}
}
