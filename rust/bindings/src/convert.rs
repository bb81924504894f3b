//! Python's values as the core's, and back.

use std::sync::Arc;

use fastsim_core::ir::{Port, Sketch};
use fastsim_core::weights::Source;
use fastsim_core::{Error, Report, Result, Step};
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
    dict.set_item("trace_effects", report.trace.iter().map(step).collect::<Vec<_>>())?;
    dict.set_item("examples", report.examples.iter().map(step).collect::<Vec<_>>())?;
    Ok(dict)
}

/// The fields of the classes in `fastsim/steps.py`.
type PortFields<'a> = (usize, &'a str, &'a str, bool);
type SketchFields<'a> = (&'a str, &'a str, Vec<PortFields<'a>>, Vec<PortFields<'a>>);

fn step(Step { rule, subject, effect }: &Step) -> (&str, &str, Vec<SketchFields<'_>>, Vec<SketchFields<'_>>, bool) {
    fn ports(ports: &[Port]) -> Vec<PortFields<'_>> {
        ports.iter().map(|port| (port.value.index(), &*port.name, &*port.form, port.is_constant)).collect()
    }
    fn sketches(nodes: &[Sketch]) -> Vec<SketchFields<'_>> {
        nodes.iter().map(|node| (&*node.op, &*node.text, ports(&node.inputs), ports(&node.outputs))).collect()
    }
    (rule, subject, sketches(&effect.removed), sketches(&effect.added), effect.is_partial)
}
