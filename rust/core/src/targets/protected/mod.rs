//! Protected patterns: nodes by which runtimes and converters recognise something larger, such as a norm or an
//! attention. They stay whatever the target, since a result is often passed from one tool to the next.

mod factors;
mod views;

pub use factors::{ensure_factor_may_change, ensure_factor_may_leave, expands_length};
pub use views::{
    borders_recurrent_layer, closes_group_norm, ensure_not_sized_by_data, ensure_views_may_merge, frames_group_norm,
};
