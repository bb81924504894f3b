//! Python's values as the core's, and back.

use std::sync::Arc;

use fastsim_core::weights::Source;
use fastsim_core::{Error, Report, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

#[derive(FromPyObject)]
pub enum Input {
    Handle(isize),
    Bytes(PyBackedBytes),
}

impl Input {
    pub fn open(self) -> Result<Arc<Source>> {
        match self {
            Self::Bytes(bytes) => Ok(Source::memory(bytes)),
            Self::Handle(handle) => {
                let file = crate::host::duplicate(handle)
                    .map_err(|cause| Error::Read { name: "the model file".into(), cause })?;
                Ok(Source::file(file, None))
            }
        }
    }
}

pub fn report<'py>(py: Python<'py>, report: &Report) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("before", &report.before)?;
    dict.set_item("after", &report.after)?;
    dict.set_item("rules", &report.rules)?;
    dict.set_item("notes", &report.notes)?;
    dict.set_item("warnings", &report.warnings)?;
    dict.set_item("sweeps", report.sweeps)?;
    dict.set_item("steps", report.steps)?;
    dict.set_item("trace", report.trace.iter().map(|step| (&*step.rule, &step.subject)).collect::<Vec<_>>())?;
    Ok(dict)
}
