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
type SketchFields<'a> = (&'a str, &'a [String], &'a str, Vec<PortFields<'a>>, Vec<PortFields<'a>>);

type StepFields<'a> = (&'a str, &'a str, Vec<SketchFields<'a>>, Vec<SketchFields<'a>>, Vec<[PortFields<'a>; 2]>, bool);

fn step(Step { rule, subject, effect }: &Step) -> StepFields<'_> {
    let [removed, added] = [&effect.removed, &effect.added].map(|nodes| nodes.iter().map(sketch).collect());
    let replaced = effect.replaced.iter().map(|(old, new)| [port(old), port(new)]).collect();
    (rule, subject, removed, added, replaced, effect.is_partial)
}

fn sketch(node: &Sketch) -> SketchFields<'_> {
    let [inputs, outputs] = [&node.inputs, &node.outputs].map(|ports| ports.iter().map(port).collect());
    (&node.op, &node.attributes, &node.text, inputs, outputs)
}

fn port(port: &Port) -> PortFields<'_> {
    (port.value.index(), &port.name, &port.form, port.is_constant)
}
