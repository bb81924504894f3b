//! Weights as references: where their bytes are, what is still to be done to them, and how they reach a file.

mod data;
mod derived;
pub mod kernel;
mod layout;
mod permute;
mod scale;
mod scratch;
mod source;
mod splice;
mod watch;

pub use data::Data;
pub use derived::Derived;
pub use layout::Layout;
pub use permute::Permuted;
pub use scale::{Float, Scaled};
pub use scratch::Scratch;
pub use source::{Source, Span};
pub use splice::Splicer;
pub use watch::{checkpoint, watching};
