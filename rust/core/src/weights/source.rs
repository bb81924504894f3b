//! The files and buffers that hold bytes, and ranges within them.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use bstr::{BStr, BString};

use super::cancellation::{checkpoint, remember};
use super::{Loan, platform};
use crate::{Error, Result};

/// A long read stops this often to look for an interrupt.
const STEP_BYTES: usize = 16 << 20;

enum Backing {
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
    /// With its size and modification time when it was opened.
    File(File, Option<Stamp>),
    Lent(Loan),
}

type Stamp = (u64, SystemTime);

fn stamp(file: &File) -> Option<Stamp> {
    file.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).ok()
}

/// A model file, a data file, a buffer or a loan. Files are read and never mapped: mapped pages count as memory, and a
/// file that shrinks under a map kills the process.
pub struct Source {
    backing: Backing,
    /// How the model names this file, if it is a data file.
    location: Option<BString>,
}

impl Source {
    pub fn memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { backing: Backing::Memory(Box::new(bytes)), location: None })
    }

    pub fn file(file: File, location: Option<BString>) -> Arc<Self> {
        let stamp = stamp(&file);
        Arc::new(Self { backing: Backing::File(file, stamp), location })
    }

    pub(super) fn lent(loan: Loan) -> Arc<Self> {
        Arc::new(Self { backing: Backing::Lent(loan), location: None })
    }

    /// Fails if the file has been written to since it was opened. Being renamed or replaced does not count.
    pub fn ensure_unchanged(&self) -> Result<()> {
        match &self.backing {
            Backing::File(file, opened) if stamp(file) != *opened => {
                Err(self.error(io::ErrorKind::UnexpectedEof.into()))
            }
            _ => Ok(()),
        }
    }

    pub fn location(&self) -> Option<&BStr> {
        self.location.as_ref().map(AsRef::as_ref)
    }

    pub fn as_file(&self) -> Option<&File> {
        match &self.backing {
            Backing::File(file, _) => Some(file),
            _ => None,
        }
    }

    pub(super) fn as_loan(&self) -> Option<&Loan> {
        if let Backing::Lent(loan) = &self.backing { Some(loan) } else { None }
    }

    pub fn size(&self) -> Result<u64> {
        match &self.backing {
            Backing::Memory(bytes) => Ok((**bytes).as_ref().len() as u64),
            Backing::Lent(loan) => Ok(loan.size()),
            Backing::File(file, _) => file.metadata().map(|metadata| metadata.len()).map_err(|cause| self.error(cause)),
        }
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut steps = (offset..).step_by(STEP_BYTES).zip(buffer.chunks_mut(STEP_BYTES));
        steps.try_for_each(|(offset, step)| checkpoint().and_then(|()| self.read_step(offset, step)))
    }

    fn read_step(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        match &self.backing {
            Backing::Memory(bytes) => {
                buffer.copy_from_slice(&(**bytes).as_ref()[offset as usize..][..buffer.len()]);
                Ok(())
            }
            Backing::File(file, _) => platform::read_at(file, offset, buffer).map_err(|cause| self.error(cause)),
            Backing::Lent(loan) => loan.read_at(offset, buffer).map_err(remember),
        }
    }

    fn error(&self, cause: io::Error) -> Error {
        let name = self.location().map_or("the model file".into(), |location| format!("the data file {location:?}"));
        let shrank = cause.kind() == io::ErrorKind::UnexpectedEof;
        let cause = if shrank { io::Error::other("it changed after it was opened") } else { cause };
        remember(Error::Read { name, cause })
    }
}

/// A range of a source, known to have been within it when the span was made.
#[derive(Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub offset: u64,
    pub length: u64,
}

impl Span {
    /// Equal for two spans exactly when they are the same bytes of the same source.
    pub fn identity(&self) -> (usize, u64, u64) {
        (Arc::as_ptr(&self.source) as usize, self.offset, self.length)
    }
}
