//! What the core asks of the world around it.

use std::fs::File;

use crate::Result;
use crate::error::invalid;
use crate::weights::{Data, Encoded};

/// One output of an evaluated model.
pub struct Evaluated {
    pub dims: Vec<i64>,
    /// The elements as ONNX packs them in `raw_data`.
    pub bytes: Vec<u8>,
}

/// An answer from an outside library, or the text of its refusal. A refusal does not stop the run.
pub type Answer<T> = Result<std::result::Result<T, String>>;

/// Every `model` is a serialised `ModelProto`.
pub trait Host {
    /// Opens the data file that a tensor names as its `location`.
    fn open_data(&self, location: &[u8]) -> Result<File>;

    /// Runs a model that has no inputs.
    fn evaluate(&self, model: &[u8]) -> Answer<Vec<Evaluated>>;

    /// Runs a model on the user's inputs, or on generated ones. Returns its outputs, which are float32, for each run.
    fn observe(&self, _: Encoded) -> Result<Vec<Vec<Data>>> {
        Err(crate::Error::Option("no runtime is available".into()))
    }

    /// Tells the user how far a long step has come.
    fn announce(&self, _: &str) -> Result<()> {
        Ok(())
    }

    /// Returns the model with the types of its outputs filled in by ONNX's own inference.
    fn infer_types(&self, model: &[u8]) -> Answer<Vec<u8>>;

    /// Called every few milliseconds of work. An error abandons the run.
    fn poll(&self) -> Result<()>;

    /// An option with its values, as this host's user would write it. `option` is its keyword in Python.
    fn spell(&self, option: &str, values: &[&str]) -> String {
        if values.is_empty() { option.into() } else { format!("{option}={}", values.join(",")) }
    }
}

impl dyn Host + '_ {
    /// A sentence of ours, in which each `{option}` and `{option=value}` is spelt for the user. It is static so
    /// that no text from a model can pass for such a place.
    pub fn phrase(&self, sentence: &'static str) -> String {
        let mut parts = sentence.split(['{', '}']);
        let mut phrased = String::new();
        while let Some(text) = parts.next() {
            phrased += text;
            phrased.extend(parts.next().map(|place| match place.split_once('=') {
                Some((option, value)) => self.spell(option, &[value]),
                None => self.spell(place, &[]),
            }));
        }
        phrased
    }
}

/// A host with no files and no runtime, for callers that have only the core.
pub struct Isolated;

impl Host for Isolated {
    fn open_data(&self, _: &[u8]) -> Result<File> {
        invalid!("the model has external data, and no folder to find it in")
    }

    fn evaluate(&self, _: &[u8]) -> Answer<Vec<Evaluated>> {
        Ok(Err("no runtime is available".into()))
    }

    fn infer_types(&self, _: &[u8]) -> Answer<Vec<u8>> {
        Ok(Err("the onnx package is not available".into()))
    }

    fn poll(&self) -> Result<()> {
        Ok(())
    }
}
