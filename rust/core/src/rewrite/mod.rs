//! What a rewrite is: a named rule, the patch that it proposes, and the ledger that admits it.

mod apply;
mod check;
mod ledger;
mod patch;

pub use apply::{apply, redraft};
pub use check::traps_at_load;
pub use ledger::{Ledger, Step};
pub use patch::{Draft, Expr, Patch};

use crate::ir::{Class, Known, Node, Op};

/// A patch, or the reason for declining.
pub type Rewrite = Known<Patch>;

pub struct Rule {
    pub name: &'static str,
    pub description: &'static str,
    /// Whether the result is equal in real arithmetic only.
    pub rounds: bool,
    /// `None` for work that a pass does, because it must see more than a node and those before it.
    pub pattern: Option<Pattern>,
}

pub struct Pattern {
    pub on: On,
    pub rewrite: fn(Node) -> Rewrite,
    /// The operator that the rule writes, and the first opset that has it.
    pub needs: Option<(Op, i64)>,
}

/// The nodes that a rule is tried on.
pub enum On {
    Ops(&'static [Op]),
    Class(Class),
}

impl On {
    pub fn includes(&self, op: Op) -> bool {
        match self {
            Self::Ops(ops) => ops.contains(&op),
            Self::Class(class) => op.class() == *class,
        }
    }
}
