//! The core of fastsim: an ONNX graph, inference over it, the passes that simplify it, and the kernels that move
//! its weights. It never sees a path, and reaches runtimes only through a [`Host`].
//!
//! [`proto::decode`] reads a model, [`simplify`] rewrites it, and [`proto::encode`] lays out the files to write.
//! `docs/architecture.md` has the map.

pub mod dim;
mod error;
mod floats;
mod host;
mod infer;
pub mod ir;
mod ops;
mod options;
mod own_rules;
mod passes;
mod pipeline;
mod probe;
pub mod proto;
mod quantize;
mod report;
mod rewrite;
mod rules;
mod targets;
pub mod weights;

pub use error::{Error, Result};
pub use host::{Answer, Evaluated, Host, Isolated};
pub use ops::expand::names as expansions;
pub use options::*;
pub use pipeline::{Simplified, prepare, rules, simplify};
pub use report::{Explanation, Report};
pub use rewrite::{Accuracy, Rule, Step};
pub use targets::names as targets;

/// Property tests draw the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
