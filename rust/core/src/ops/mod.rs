//! What is known of operators.

pub mod precision;
