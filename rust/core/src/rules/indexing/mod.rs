//! Slices, Gathers, Scatters and the views around them.

use crate::rewrite::Rule;

pub(super) static RULES: &[Rule] = &[];
