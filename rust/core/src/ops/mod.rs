//! What an operator is, said once. Passes and rules ask here, and keep no lists of operators of their own.

pub mod axes;
pub mod conformance;
pub mod control;
pub mod einsum;
pub mod expand;
pub mod precision;
pub mod schema;
pub mod weights;
