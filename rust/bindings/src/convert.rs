//! Python's values as the core's, and back.

use std::sync::Arc;

use fastsim_core::ir::Extent;
use fastsim_core::weights::Source;
use fastsim_core::{Error, Growth, Options, Report, Result};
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

#[derive(FromPyObject)]
enum Size {
    Fixed(i64),
    Named(String),
}

#[derive(FromPyObject)]
enum Allowance {
    Bytes(u64),
    Fraction(f64),
}

/// The part of `fastsim.request.Request` that concerns the core.
#[derive(FromPyObject)]
pub struct Request {
    exact: bool,
    skip: Vec<String>,
    keep: Vec<String>,
    opset: Option<i64>,
    outputs: Vec<String>,
    dropped_outputs: Vec<String>,
    input_shapes: Vec<(String, Vec<Option<Size>>)>,
    overwrite_fixed_dims: bool,
    dims: Vec<(String, i64)>,
    distinct_dims: bool,
    nonempty_dims: bool,
    initializer_inputs: String,
    max_growth: Option<Allowance>,
    reuse_weights: bool,
}

impl From<Request> for Options {
    fn from(request: Request) -> Self {
        let extent = |size| match size {
            Some(Size::Fixed(size)) => Extent::Value(size),
            Some(Size::Named(name)) => Extent::Named(name.into()),
            None => Extent::Unstated,
        };
        Self {
            exact: request.exact,
            skip: request.skip,
            keep: request.keep,
            opset: request.opset,
            outputs: request.outputs,
            dropped_outputs: request.dropped_outputs,
            input_shapes: request
                .input_shapes
                .into_iter()
                .map(|(name, shape)| (name, shape.into_iter().map(extent).collect()))
                .collect(),
            overwrite_fixed_dims: request.overwrite_fixed_dims,
            dims: request.dims,
            distinct_dims: request.distinct_dims,
            nonempty_dims: request.nonempty_dims,
            defaults_are_constants: (request.initializer_inputs != "auto")
                .then(|| request.initializer_inputs == "constants"),
            max_growth: request.max_growth.map(|allowance| match allowance {
                Allowance::Bytes(bytes) => Growth::Bytes(bytes),
                Allowance::Fraction(fraction) => Growth::Fraction(fraction),
            }),
            reuse_weights: request.reuse_weights,
            ..Self::default()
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
    dict.set_item("trace", report.trace.iter().map(|step| (step.rule, &step.subject)).collect::<Vec<_>>())?;
    Ok(dict)
}
