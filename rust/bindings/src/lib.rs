//! The extension module `fastsim._core`. It converts arguments and errors, and releases the GIL around all work.
//! `python/fastsim/_core.pyi` documents it.

mod errors;
mod host;
mod options;
mod protos;
mod records;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use errors::detached;
use fastsim_core::ir::{Declaration, Definition, Name};
use fastsim_core::proto::{self, Placement};
use fastsim_core::weights::{Data, Layout, Source, cancellable};
use fastsim_core::{Error, Simplified};
use host::{PythonHost, check_signals};
use protos::{Detached, Loan};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use records::{Explanation, Report, Rule};

/// A graph is millions of small allocations, on which the system's allocator spent a quarter of a run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(FromPyObject)]
enum Input {
    Handle(isize),
    Bytes(PyBackedBytes),
}

impl Input {
    fn open(self) -> fastsim_core::Result<Arc<Source>> {
        match self {
            Self::Bytes(bytes) => Ok(Source::memory(bytes)),
            Self::Handle(handle) => host::duplicate(handle)
                .map(|file| Source::file(file, None))
                .map_err(|cause| Error::Read { name: "the model file".into(), cause }),
        }
    }
}

#[pyclass(frozen, module = "fastsim._core")]
struct Model {
    simplified: Simplified,
    sources: Vec<Arc<Source>>,
    host: PythonHost,
    #[pyo3(get)]
    input_bytes: u64,
}

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (source, request, host, *, rewrite = true, loans = None))]
    fn new(
        py: Python,
        source: Input,
        request: &Bound<PyAny>,
        host: Py<PyAny>,
        rewrite: bool,
        loans: Option<HashMap<u64, Py<Loan>>>,
    ) -> PyResult<Self> {
        let (options, host) = (options::read(request)?, PythonHost::new(host));
        let lent: Vec<_> = loans.into_iter().flatten().map(|(offset, loan)| (offset, loan.get().data())).collect();
        detached(py, || {
            let decoded = proto::decode_with(source.open()?, lent, &host)?;
            let (sources, input_bytes) = (decoded.sources.clone(), decoded.stored_bytes);
            let simplified = if rewrite {
                fastsim_core::simplify(decoded, &options, &host)
            } else {
                fastsim_core::prepare(decoded, &options, &host)
            }?;
            Ok(Self { simplified, sources, host, input_bytes })
        })
    }

    fn inputs(&self) -> Vec<Sizes> {
        let inputs =
            self.simplified.model.graph.main().inputs().filter(|input| matches!(input.definition(), Definition::Given));
        inputs.map(|input| sizes(input.name(), input.declaration())).collect()
    }

    fn outputs(&self) -> Vec<Sizes> {
        let outputs = self.simplified.model.graph.main().declared_outputs();
        outputs.map(|(output, declaration)| sizes(output.name(), Some(declaration))).collect()
    }

    fn report(&self) -> Report {
        Report::of(&self.simplified.report)
    }

    fn explain(&self, py: Python, op: &str) -> PyResult<Vec<Explanation>> {
        detached(py, || Ok(self.simplified.explain(op, &self.host)?.into_iter().map(Explanation::of).collect()))
    }

    fn objections(&self, py: Python, rule: &str) -> PyResult<Vec<String>> {
        detached(py, || Ok(self.simplified.objections(rule, &self.host)))
    }

    fn ensure_unchanged(&self, py: Python) -> PyResult<()> {
        detached(py, || self.sources.iter().try_for_each(|source| source.ensure_unchanged()))
    }

    #[pyo3(signature = (*, external = None, reused = None, indexed = false))]
    fn encode(
        &self,
        py: Python,
        external: Option<Vec<u8>>,
        reused: Option<HashMap<Vec<u8>, Vec<u8>>>,
        indexed: bool,
    ) -> PyResult<Encoded> {
        let placement = match (external, reused) {
            (Some(location), _) => Placement::External(location.into()),
            (_, Some(moves)) => {
                Placement::Reused(moves.into_iter().map(|(old, new)| (Name::from(old), new.into())).collect())
            }
            _ if indexed => Placement::Indexed,
            _ => Placement::Inline,
        };
        detached(py, || Ok(Encoded(proto::encode(&self.simplified.model, &placement))))
    }

    fn detach(&self, py: Python) -> PyResult<(Encoded, Detached)> {
        detached(py, || {
            let mut encoded = proto::encode(&self.simplified.model, &Placement::Detached);
            if encoded.model_file.size() > proto::MAX_MESSAGE_BYTES {
                encoded = proto::encode(&self.simplified.model, &Placement::Indexed);
            }
            let weights = Detached::new(std::mem::take(&mut encoded.indexed));
            Ok((Encoded(encoded), weights))
        })
    }
}

#[pyclass(frozen, module = "fastsim._core")]
struct Encoded(fastsim_core::weights::Encoded);

#[pymethods]
impl Encoded {
    #[getter]
    fn model_bytes(&self) -> u64 {
        self.0.model_file.size()
    }

    #[getter]
    fn data_bytes(&self) -> u64 {
        self.0.data_file.size()
    }

    fn write_model(&self, py: Python, handle: isize, progress: Py<PyAny>) -> PyResult<()> {
        write(py, &self.0.model_file, handle, &progress)
    }

    fn write_data(&self, py: Python, handle: isize, progress: Py<PyAny>) -> PyResult<()> {
        write(py, &self.0.data_file, handle, &progress)
    }

    fn skeleton<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        PyBytes::new_with(py, self.model_bytes() as usize, |buffer| {
            detached(py, || cancellable(check_signals, || self.0.model_file.read_at(0, buffer)))
        })
    }

    fn read_weight<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyBytes>> {
        protos::read(py, self.weight(index)?)
    }

    fn write_weights(&self, py: Python, handle: isize, places: Vec<(usize, u64)>) -> PyResult<()> {
        let mut layout = Layout::default();
        for (index, offset) in places {
            layout.put(self.weight(index)?.clone(), offset);
        }
        detached(py, || layout.write(&host::duplicate(handle).map_err(Error::Write)?, |_| check_signals()))
    }
}

impl Encoded {
    fn weight(&self, index: usize) -> PyResult<&Data> {
        self.0.indexed.get(index).ok_or_else(|| pyo3::exceptions::PyIndexError::new_err(index))
    }
}

fn write(py: Python, layout: &Layout, handle: isize, progress: &Py<PyAny>) -> PyResult<()> {
    let report = |done| host::call(|py| py.check_signals().and_then(|()| progress.call1(py, (done,))).map(drop));
    detached(py, || layout.write(&host::duplicate(handle).map_err(Error::Write)?, report))
}

#[pyfunction]
fn data_locations(py: Python, source: Input) -> PyResult<Vec<Vec<u8>>> {
    detached(py, || Ok(proto::data_locations(source.open()?)?.into_iter().map(Vec::from).collect()))
}

#[pyfunction]
fn rename(old: PathBuf, new: PathBuf) -> PyResult<()> {
    Ok(std::fs::rename(old, new)?)
}

type Sizes = (String, Vec<Option<i64>>);

fn sizes(name: &Name, declaration: Option<&Declaration>) -> Sizes {
    let dims = declaration.and_then(Declaration::shape).unwrap_or_default();
    (name.to_string(), dims.iter().map(|dim| dim.extent.size()).collect())
}

#[pyfunction]
fn targets() -> Vec<&'static str> {
    fastsim_core::targets().collect()
}

#[pyfunction]
fn expansions() -> Vec<&'static str> {
    fastsim_core::expansions().collect()
}

#[pyfunction]
fn rules() -> Vec<Rule> {
    fastsim_core::rules().map(Rule::of).collect()
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::protos::{Detached, Loan};
    #[pymodule_export]
    use super::records::{Explanation, NodeSummary, Port, Report, Rule, Step};
    #[pymodule_export]
    use super::{Encoded, Model, data_locations, expansions, rename, rules, targets};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_MESSAGE_BYTES: u64 = fastsim_core::proto::MAX_MESSAGE_BYTES;

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        super::errors::silence_panics();
        Ok(())
    }
}
