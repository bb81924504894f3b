//! The core's errors as Python exceptions.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};

use fastsim_core::Error;
use pyo3::prelude::*;

pyo3::import_exception!(fastsim.errors, FastsimError);
pyo3::import_exception!(fastsim.errors, ModelError);
pyo3::import_exception!(fastsim.errors, OptionError);

thread_local! {
    static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) };
}

/// A panic is reported once, as an error. The hook is this library's own, since each has its own standard library.
pub fn silence_panics() {
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
        LAST_PANIC.set(format!("{}{place}", panic.payload_as_str().unwrap_or_default()));
    }));
}

/// Runs `work` without the GIL.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> fastsim_core::Result<T> + Send) -> PyResult<T> {
    match py.detach(|| panic::catch_unwind(AssertUnwindSafe(work))) {
        Ok(outcome) => outcome.map_err(exception),
        Err(_) => Err(FastsimError::new_err(format!(
            "a bug in fastsim stopped it, and is worth reporting: {}",
            LAST_PANIC.take()
        ))),
    }
}

fn exception(error: Error) -> PyErr {
    match error {
        Error::Host(cause) => {
            cause.downcast::<PyErr>().map_or_else(|other| FastsimError::new_err(other.to_string()), |own| *own)
        }
        Error::Write(cause) => cause.into(),
        Error::Option(_) => OptionError::new_err(error.to_string()),
        Error::Truncated(_) | Error::Invalid(_) | Error::Read { .. } => ModelError::new_err(error.to_string()),
        Error::Scratch(_) => FastsimError::new_err(error.to_string()),
    }
}
