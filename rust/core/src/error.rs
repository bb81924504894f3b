//! Everything that can stop a run.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input ends in the middle of a field, as an interrupted download does.
    #[error("the file is truncated: a field at byte {0} runs past its end; download or export it again")]
    Truncated(u64),
    /// The input is not a valid model. The text says why.
    #[error("{0}")]
    Invalid(String),
    /// An option is malformed or does not fit the model.
    #[error("{0}")]
    Option(String),
    /// The model file or one of its data files could not be read.
    #[error("cannot read {name}: {cause}")]
    Read { name: String, cause: io::Error },
    /// The output could not be written.
    #[error("{0}")]
    Write(io::Error),
    /// A computed weight could not be set aside.
    #[error("cannot write a temporary file: {0}; point TMPDIR at a folder with more room")]
    Scratch(io::Error),
    /// The host raised an error of its own, such as an interrupt. It is handed back untouched.
    #[error("{0}")]
    Host(Box<dyn std::error::Error + Send + Sync>),
}

/// Returns early with [`Error::Invalid`].
macro_rules! invalid {
    ($($message:tt)*) => { return Err($crate::Error::Invalid(format!($($message)*))) };
}
pub(crate) use invalid;
