//! The core's [`Host`], served by a Python object.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use fastsim_core::weights::{Data, Encoded, Source, Span};
use fastsim_core::{Answer, Error, Evaluated, Host, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

pyo3::import_exception!(fastsim.errors, Refusal);

/// Taking the GIL can mean waiting for another thread, so signals are looked for only this often.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A `fastsim.runtime.Evaluated`.
#[derive(FromPyObject)]
struct Tensor {
    dims: Vec<i64>,
    data: PyBackedBytes,
}

/// A `fastsim.checking.calibration.Recording`.
type Recording<'py> = (Bound<'py, PyAny>, isize, Vec<Vec<(u64, u64)>>);

pub struct PythonHost {
    object: Py<PyAny>,
}

/// Takes the GIL. An exception travels through the core, and is raised again as it was.
pub fn call<T>(work: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(work).map_err(|error| Error::Host(Box::new(error)))
}

pub fn check_signals() -> Result<()> {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() < POLL_INTERVAL {
        return Ok(());
    }
    LAST.set(Instant::now());
    call(|py| py.check_signals())
}

/// A file of our own for a descriptor, or on Windows a handle, that Python holds open during the call.
#[allow(unsafe_code)]
pub fn duplicate(handle: isize) -> io::Result<File> {
    #[cfg(unix)]
    // SAFETY: the caller keeps it open, and it is borrowed only for as long as it takes to duplicate.
    let owned = unsafe { std::os::fd::BorrowedFd::borrow_raw(handle as _) }.try_clone_to_owned();
    #[cfg(windows)]
    // SAFETY: as above.
    let owned = unsafe { std::os::windows::io::BorrowedHandle::borrow_raw(handle as _) }.try_clone_to_owned();
    owned.map(File::from)
}

impl PythonHost {
    pub fn new(object: Py<PyAny>) -> Self {
        Self { object }
    }

    fn ask<T>(&self, question: impl for<'py> FnOnce(&Bound<'py, PyAny>) -> PyResult<T>) -> Answer<T> {
        call(|py| match question(self.object.bind(py)) {
            Err(error) if error.is_instance_of::<Refusal>(py) => Ok(Err(error.value(py).to_string())),
            answer => answer.map(Ok),
        })
    }
}

impl Host for PythonHost {
    fn open_data(&self, location: &[u8]) -> Result<File> {
        let handle = call(|py| self.object.call_method1(py, "open_data", (PyBytes::new(py, location),))?.extract(py))?;
        duplicate(handle)
            .map_err(|cause| Error::Read { name: format!("{:?}", String::from_utf8_lossy(location)), cause })
    }

    fn evaluate(&self, model: &[u8]) -> Answer<Vec<Evaluated>> {
        self.ask(|host| {
            let results: Vec<Tensor> = host.call_method1("evaluate", (model,))?.extract()?;
            Ok(results.into_iter().map(|Tensor { dims, data }| Evaluated { dims, bytes: data.to_vec() }).collect())
        })
    }

    fn observe(&self, model: Encoded) -> Result<Vec<Vec<Data>>> {
        call(|py| {
            let (owner, handle, runs): Recording =
                self.object.bind(py).call_method1("observe", (crate::Encoded(model),))?.extract()?;
            let source = Source::file(duplicate(handle)?, None);
            owner.call_method0("close")?;
            let span = |(offset, length)| Data::Stored(Span { source: source.clone(), offset, length });
            Ok(runs.into_iter().map(|run| run.into_iter().map(span).collect()).collect())
        })
    }

    fn announce(&self, stage: &str) -> Result<()> {
        call(|py| self.object.call_method1(py, "announce", (stage,)).map(drop))
    }

    fn infer_types(&self, model: &[u8]) -> Answer<Vec<u8>> {
        self.ask(|host| host.call_method1("infer_types", (model,))?.extract())
    }

    fn spell(&self, option: &str, values: &[&str]) -> String {
        let spelt = call(|py| self.object.call_method1(py, "spell", (option, values.to_vec()))?.extract(py));
        spelt.unwrap_or_else(|_| option.into())
    }

    fn poll(&self) -> Result<()> {
        check_signals()
    }
}
