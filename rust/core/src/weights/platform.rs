//! Every call that differs between operating systems.

use std::fs::File;
use std::io;

#[cfg(unix)]
pub fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(unix)]
pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    // For a write of 2 MiB Linux takes a huge page, which made it four times as slow in a virtual machine.
    const STEP: usize = 512 << 10;
    let mut steps = (offset..).step_by(STEP).zip(bytes.chunks(STEP));
    steps.try_for_each(|(offset, step)| std::os::unix::fs::FileExt::write_all_at(file, step, offset))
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

pub use shortcuts::{copy_range, prefetch, reserve};

/// Calls that only save time. Where one fails, the ordinary read or write that follows reports why.
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod shortcuts {
    use std::fs::File;
    use std::num::NonZeroU64;

    use rustix::fs;

    /// Copies inside the kernel, where that may gain. Returns how many of the bytes that took care of.
    pub fn copy_range(from: &File, mut offset: u64, to: &File, mut destination: u64, length: u64) -> u64 {
        // These cannot share blocks. The kernel would copy on one core, while our threads read and write at once.
        const EXT4_AND_TMPFS: [fs::FsWord; 2] = [0xef53, 0x0102_1994];
        if fs::fstatfs(to).is_ok_and(|system| EXT4_AND_TMPFS.contains(&system.f_type)) {
            return 0;
        }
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

    pub fn copy_range(_: &File, _: u64, _: &File, _: u64, _: u64) -> u64 {
        0
    }

    pub fn prefetch(_: &File, _: u64, _: u64) {}

    pub fn reserve(_: &File, _: u64) {}
}
