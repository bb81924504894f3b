//! The range of the numbers in each constant, which is read once for all lossy steps.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::ir::{Graph, ValueId};
use crate::weights::{ValueRange, scan_ranges};

#[derive(Default)]
pub struct Ranges(FxHashMap<ValueId, ValueRange>);

impl Ranges {
    /// Reads those of `values` that are constants and have not been read yet.
    pub fn scan(&mut self, graph: &Graph, values: impl Iterator<Item = ValueId>) -> Result<()> {
        let weight = |id| {
            let tensor = graph.value(id).constant().ok()?;
            Some((id, (tensor.data().ok()?, tensor.dtype().float()?)))
        };
        let unread: IndexMap<_, _> = values.filter(|id| !self.0.contains_key(id)).filter_map(weight).collect();
        let ranges = scan_ranges(&unread.values().copied().collect::<Vec<_>>())?;
        self.0.extend(unread.into_keys().zip(ranges));
        Ok(())
    }

    pub fn get(&self, value: ValueId) -> Option<ValueRange> {
        self.0.get(&value).copied()
    }
}
