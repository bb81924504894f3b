//! A home for computed weights: memory at first, then an unnamed temporary file.

use std::sync::{Arc, Mutex, PoisonError};

use super::cancellation::{checkpoint, remember};
use super::platform;
use super::{Data, Source, Span};
use crate::{Error, Result};

/// Computed weights may take this much memory in all.
const MEMORY_BYTES: u64 = 32 << 20;
/// Anything this small stays in memory regardless: it costs about as much as a node.
const SMALL_BYTES: u64 = 1024;

#[derive(Clone, Default)]
pub struct Scratch(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    in_memory: u64,
    file: Option<Arc<Source>>,
    in_file: u64,
}

impl Scratch {
    pub fn keep(&self, bytes: &[u8]) -> Result<Data> {
        self.collect(bytes.len() as u64, |append| append(bytes))
    }

    /// Carries out whatever is pending on `data`.
    pub fn materialize(&self, data: &Data) -> Result<Data> {
        self.collect(data.size(), |append| data.all(|_, piece| append(piece).map(|()| true)).map(drop))
    }

    /// Stores the pieces that `produce` appends. `expected` only chooses the place, and reserves nothing.
    pub fn collect(
        &self,
        expected: u64,
        produce: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<Data> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if expected <= SMALL_BYTES || state.in_memory.saturating_add(expected) <= MEMORY_BYTES {
            let mut bytes = Vec::new();
            produce(&mut |piece| {
                bytes.extend_from_slice(piece);
                checkpoint()
            })?;
            state.in_memory += bytes.len() as u64;
            return Ok(bytes.into());
        }
        let failed = |cause| remember(Error::Scratch(cause));
        let source = match &state.file {
            Some(source) => source.clone(),
            None => state.file.insert(Source::file(tempfile::tempfile().map_err(failed)?, None)).clone(),
        };
        let (file, offset) = (source.as_file().expect("made from a file"), state.in_file);
        produce(&mut |piece| {
            platform::write_at(file, state.in_file, piece).map_err(failed)?;
            state.in_file += piece.len() as u64;
            checkpoint()
        })?;
        Ok(Data::Stored(Span { length: state.in_file - offset, source, offset }))
    }
}
