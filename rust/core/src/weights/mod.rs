//! Weights as references: where their bytes are, what is still to be done to them, and how they reach a file.

mod blocks;
mod convert;
mod data;
mod derived;
mod float;
pub mod kernel;
mod layout;
mod permute;
mod quantize;
mod scale;
mod scratch;
mod source;
mod splice;
mod survey;
mod watch;
mod workers;

pub use blocks::{Bits, MAX_BLOCK, Scheme};
pub use convert::Converted;
pub use data::Data;
pub use derived::Derived;
pub use float::Float;
pub use layout::Layout;
pub use permute::Permuted;
pub use quantize::{Floats, Packing, Quantizer};
pub use scale::Scaled;
pub use scratch::Scratch;
pub use source::{Source, Span};
pub use splice::Splicer;
pub use survey::{Spread, survey};
pub use watch::{checkpoint, remember, watching};
