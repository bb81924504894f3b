//! Raw inputs, which may be as large as an income or a time in seconds. They are not rounded on the way to a wide reader.

use rustc_hash::{FxHashMap, FxHashSet};

use super::sites::{Hold, Read, Site};
use crate::ir::{Graph, Trait, ValueId};

/// What has become of an input that has met no layer yet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Raw {
    Moved,
    Changed,
}

/// Holds the sites between the `wide` inputs and a held site, and those that only move them to an output.
pub fn hold_raw(graph: &Graph, sites: &mut [Site], wide: &[ValueId]) {
    let mut raw: FxHashMap<ValueId, Raw> = wide.iter().map(|&input| (input, Raw::Moved)).collect();
    for site in sites.iter().filter(|site| site.op.is_light() && !site.op.is(Trait::Bounded)) {
        let is_computed = |read: &&Read| graph.value(read.value).constant().is_err();
        let reads: Vec<Option<Raw>> =
            site.reads.iter().filter(is_computed).map(|read| raw.get(&read.value).copied()).collect();
        if reads.iter().any(Option::is_some) && (site.op.only_moves() || !reads.contains(&None)) {
            let is_moved = site.op.only_moves() && reads.iter().all(|&read| read == Some(Raw::Moved));
            raw.extend(site.gives.iter().map(|&value| (value, if is_moved { Raw::Moved } else { Raw::Changed })));
        }
    }
    let outputs = graph.main().outputs().map(|output| output.id);
    let mut wanted: FxHashSet<ValueId> = outputs.filter(|output| raw.get(output) == Some(&Raw::Moved)).collect();
    for site in sites.iter_mut().rev() {
        if site.gives.iter().any(|value| wanted.contains(value) && raw.contains_key(value)) {
            site.hold.get_or_insert(Hold::RawInput);
        }
        if site.hold.is_some_and(|hold| !matches!(hold, Hold::Runtime(_))) {
            wanted.extend(site.reads.iter().map(|read| read.value));
        }
    }
}
