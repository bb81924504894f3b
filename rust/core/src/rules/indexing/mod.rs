//! Slices, Gathers, Scatters and the views around them; and the sizes, fills and loops that they come with.

mod assignments;
mod fills;
mod gathers;
mod parts;
mod progression;
mod regrouping;
mod selection;
mod sizes;

pub(super) use gathers::ensure_gather_takes;

use super::{control, sequences};
use crate::ir::Class;
use crate::ir::Op::*;
use crate::rewrite::On::{self, Ops};
use crate::rewrite::Rule;

/// A rule looks at no more readers of one value, or parts of one tensor, than this. That keeps its work local.
const MAX_PARTS: usize = 256;

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    Rule::new("part-of-concat", Ops(&[Gather, Slice, Split]), parts::part_of_concat,
        "Take a part of a Concat from the operands that hold it"),
    Rule::new("slices-to-split", Ops(&[Slice]), parts::slices_to_split,
        "Make one Split of Slices that tile an axis"),
    Rule::new("sequence-to-split", Ops(&[SequenceAt]), sequences::sequence_to_split,
        "Make one Split of a SplitToSequence that is read element by element"),
    Rule::new("gather-in-order", Ops(&[Gather]), gathers::gather_in_order,
        "Make a view of a Gather that takes everything in order, as on an axis of size 1"),
    Rule::new("select-by-gather", On::Class(Class::View), gathers::select_by_gather,
        "Make a Gather of a Slice or Split of single elements and the Squeeze after it"),
    Rule::new("windows-to-gather", Ops(&[Concat]), gathers::windows_to_gather,
        "Make one Gather of windows that are sliced and then joined"),
    Rule::new("scatter-of-everything", Ops(&[ScatterND]), assignments::scatter_of_everything,
        "Replace ScatterNDs that overwrite all their data by their updates, or a Concat of them"),
    Rule::new("views-around-concat", On::Class(Class::View), regrouping::views_around_concat,
        "Make one Concat of a stack that is flattened again"),
    Rule::new("view-beside-transpose", On::Class(Class::View), regrouping::view_beside_transpose,
        "Drop one of the Reshapes around a Transpose that moves whole runs of axes"),
    Rule::new("views-around-product", On::Class(Class::View), regrouping::views_around_product,
        "Drop the Reshapes that make a matrix for a Gemm or MatMul, and undo that").rounds(),
    Rule::new("resize-scales", Ops(&[Resize]), sizes::resize_scales,
        "Give a Resize constant scales in place of computed sizes"),
    Rule::new("fill-as-scalar", On::Class(Class::Broadcast), fills::fill_as_scalar,
        "Read one number instead of a tensor that is filled with it"),
    Rule::new("function-of-fill", On::Class(Class::Unary), fills::fill_last,
        "Apply a function to the one number of a fill, and fill with the result"),
    Rule::new("arithmetic-on-fills", On::Class(Class::Broadcast), fills::fill_last,
        "Also an element-wise operator whose operands are all fills or single numbers"),
    Rule::new("single-trip", Ops(&[Loop]), control::single_trip,
        "Replace a Loop that makes one trip by its body"),
];
