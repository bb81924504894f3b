//! The graph: one arena of nodes and values for all scopes, with complete use lists.
//!
//! [`Graph`] has the only mutators. [`Node`], [`Value`] and [`Scope`] are cheap read-only views of it.
//! [`verify`] lists the invariants.

mod access;
mod attribute;
mod declaration;
mod dtype;
mod effect;
mod fact;
mod graph;
mod ids;
mod locks;
mod model;
mod order;
mod permutation;
mod print;
mod replace;
mod tensor;
mod verify;
mod view;

pub use access::{Param, Slicing, normalize_axes, normalize_axis};
pub use attribute::{Attribute, AttributeValue};
pub use declaration::{Declaration, DeclaredDim, Extent, TensorType};
pub use dtype::DType;
pub use effect::{Effect, NodeSummary, Port};
pub use fact::{Container, Fact, MAX_CONTENTS, Shape, fixed_dims};
pub use graph::{Definition, Foreign, Graph, Label, Operation, Origin, Output, Status, User};
pub use ids::{NodeId, ScopeId, ValueId};
pub use locks::Locks;
pub use model::{Function, Model, OpsetImport};
pub use order::Place;
pub use permutation::Permutation;
pub use tensor::{Elements, Number, SMALL_TENSOR_BYTES, SparseTensor, Tensor};
pub use verify::verify;
pub use view::{Node, Scope, Value};

pub use crate::ops::schema::{Class, NEWEST_OPSET, OLDEST_OPSET, Op, Role, Trait};

/// Protobuf does not promise that names are UTF-8, and some exporters' are not.
pub type Name = bstr::BString;

/// Encoded protobuf fields that the IR does not model. They are written back as they came.
pub type Unmodelled = Vec<u8>;

/// Subgraphs may be nested this deep, which bounds every recursion. Protobuf's own parsers stop sooner.
pub const MAX_NESTING: usize = 64;

/// No tensor has more axes, as in NumPy. This bounds all work on lists of axes.
pub const MAX_RANK: usize = 64;

/// Why a question about the graph has no answer, and so why a rule declines. It names an option as
/// `{keyword}`, for the host to spell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub &'static str);

impl Reason {
    /// The nodes are not the pattern that a rule looks for. Not worth telling the user.
    pub const NO_MATCH: Self = Self("");

    /// This reason, or `other` if this one says nothing.
    pub fn or(self, other: &'static str) -> Self {
        if self == Self::NO_MATCH { Self(other) } else { self }
    }
}

/// The rule only declines, but `weights::cancellable` has seen the error too, and ends the run with it.
impl From<crate::Error> for Reason {
    fn from(_: crate::Error) -> Self {
        Self("a weight could not be read")
    }
}

pub type Known<T> = Result<T, Reason>;

pub fn ensure(condition: bool, otherwise: &'static str) -> Known<()> {
    if condition { Ok(()) } else { Err(Reason(otherwise)) }
}

/// Like [`ensure`], for a condition that only recognises a pattern.
pub fn matches(condition: bool) -> Known<()> {
    ensure(condition, Reason::NO_MATCH.0)
}

/// The name for a value that is made from the one of this `name`.
pub fn suffixed(name: &[u8], suffix: impl std::fmt::Display) -> Name {
    [name, format!("_{suffix}").as_bytes()].concat().into()
}
