//! The proof that a mask is causal, with padding and perhaps a sliding window.

use super::elements::{Case, EITHER, EVERYWHERE, Frame};
use crate::dim::{Bounds, MAX_SIZE};
use crate::ir::{DType, Known, Value, ensure};

/// A key to whose score this or less is added has no weight. Older exporters mask with -10,000.
const HIDES: f64 = -9e3;

/// How many tokens a query sees, its own among them, unless that is all before it.
pub fn window(frame: &Frame, mask: Value) -> Known<Option<i64>> {
    let is_boolean = mask.dtype()? == DType::BOOL;
    let range = |min, max, is_kept| Case { frame, distance: Bounds { min, max }, is_kept }.of_mask(mask);
    let hides = |min, max, is_kept| range(min, max, is_kept).1 <= if is_boolean { 0.0 } else { HIDES };
    let shows = |count: i64| range(0, count - 1, (1.0, 1.0)) == if is_boolean { (1.0, 1.0) } else { (0.0, 0.0) };
    ensure(hides(EVERYWHERE.min, -1, EITHER), "a mask is not proved to hide later tokens")?;
    let widen = |count: i64, bit: u32| if shows(count | 1 << bit) { count | 1 << bit } else { count };
    let shown = if shows(MAX_SIZE) { MAX_SIZE } else { (0..31).rev().fold(0, widen) };
    let is_window = shown > 0 && (shown == MAX_SIZE || hides(shown, EVERYWHERE.max, EITHER));
    ensure(is_window, "a mask is not proved to leave the scores of earlier tokens as they are")?;
    ensure(hides(0, shown - 1, (0.0, 0.0)), "a mask is not proved to hide padding")?;
    Ok((shown < MAX_SIZE).then_some(shown))
}
