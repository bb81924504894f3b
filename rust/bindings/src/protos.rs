//! Weights on their way out of a `ModelProto`, and into one.

use std::sync::Arc;

use fastsim_core::weights::{self, Bytes, Data, Lender, cancellable};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::errors::detached;
use crate::host::{self, check_signals};

struct TensorProto(Py<PyAny>);

impl Lender for TensorProto {
    fn fetch(&self) -> fastsim_core::Result<Bytes> {
        let bytes: PyBackedBytes = host::call(|py| Ok(self.0.bind(py).getattr("raw_data")?.extract()?))?;
        Ok(Arc::new(bytes))
    }
}

#[pyclass(frozen, module = "fastsim._core")]
pub struct Loan(weights::Loan);

#[pymethods]
impl Loan {
    #[new]
    fn new(tensor: Py<PyAny>, raw_data: &[u8]) -> Self {
        Self(weights::Loan::new(TensorProto(tensor), raw_data))
    }
}

impl Loan {
    /// What it fetches is freed with the last tensor that reads it.
    pub fn data(&self) -> Data {
        Data::lent(self.0.renewed())
    }
}

#[pyclass(module = "fastsim._core")]
pub struct Detached(Vec<Option<Data>>);

impl Detached {
    pub fn new(weights: Vec<Data>) -> Self {
        Self(weights.into_iter().map(Some).collect())
    }
}

#[pymethods]
impl Detached {
    fn sizes(&self) -> Vec<u64> {
        self.0.iter().map(|data| data.as_ref().map_or(0, Data::size)).collect()
    }

    fn take(&mut self, py: Python, index: usize) -> PyResult<Py<PyAny>> {
        let data = self.0.get_mut(index).and_then(Option::take).ok_or_else(|| PyIndexError::new_err(index))?;
        match data.loan().and_then(weights::Loan::lender) {
            Some(TensorProto(tensor)) => Ok(tensor.clone_ref(py)),
            None => Ok(read(py, &data)?.into_any().unbind()),
        }
    }
}

pub fn read<'py>(py: Python<'py>, data: &Data) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, data.size() as usize, |buffer| {
        detached(py, || cancellable(check_signals, || data.read_at(0, buffer)))
    })
}
