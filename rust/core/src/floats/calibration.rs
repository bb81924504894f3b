//! Measuring the range of every float that a model is given or computes.

use rustc_hash::FxHashMap;

use super::sites::Site;
use crate::ir::{DType, Model, Value, ValueId};
use crate::probe::{self, Probe, Statistic};
use crate::weights::ValueRange;
use crate::{Host, Result};

/// For each value in which a run has seen a number other than 0. Its bounds may be infinite.
pub type Measured = FxHashMap<ValueId, ValueRange>;

pub fn measure(model: &Model, sites: &[Site], host: &dyn Host) -> Result<Measured> {
    let graph = &model.graph;
    let computed = sites.iter().flat_map(|site| &site.gives).map(|&value| graph.value(value));
    let is_floats = |value: &Value| value.dtype().is_ok_and(DType::is_float) && value.fact().container.is_none();
    let probe = |value: Value| Probe { reader: None, value: value.id, statistic: Statistic::Range };
    let probes: Vec<Probe> = graph.main().inputs().chain(computed).filter(is_floats).map(probe).collect();
    let mut measured = Measured::default();
    for (probe, runs) in probes.iter().zip(probe::observe(model.clone(), &probes, host)?) {
        let [below, above] = probe::largest(&runs)?[..] else { continue };
        let range = ValueRange { lowest: -f64::from(below), highest: above.into(), has_non_finite: false };
        measured.extend((range.magnitude() > 0.0).then_some((probe.value, range)));
    }
    Ok(measured)
}
