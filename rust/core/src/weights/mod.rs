//! Weights as references: where their bytes are, what is still to be done to them, and how they reach a file.

mod blocks;
mod cancellation;
mod convert;
mod data;
pub mod dense;
mod derived;
mod feedback;
mod float;
pub mod kernel;
mod layout;
mod permute;
mod platform;
mod quantize;
mod range_scan;
mod scale;
mod scratch;
mod source;
mod splice;
mod window;
mod workers;

pub use blocks::{Bits, MAX_BLOCK, Scheme};
pub use cancellation::{cancellable, checkpoint, remember};
pub use convert::Converted;
pub use data::Data;
pub use derived::Derived;
pub use feedback::Feedback;
pub use float::Float;
pub use layout::{Encoded, Layout};
pub use permute::Permuted;
pub use quantize::{Floats, Packing, Quantizer};
pub use range_scan::{Sample, ValueRange, scan_ranges};
pub use scale::Scaled;
pub use scratch::Scratch;
pub use source::{Source, Span};
pub use splice::Splicer;
