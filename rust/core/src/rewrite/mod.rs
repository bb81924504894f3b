//! What a rewrite is: a named rule, the patch that it proposes, and the ledger that admits it.

mod apply;
mod builder;
mod check;
mod ledger;
mod loops;
mod patch;
mod policy;
mod rule;
mod rule_set;

pub use apply::{apply, insert, redraft};
pub use builder::{Builder, Term};
pub use ledger::{Ledger, Step};
pub use loops::LoopDetector;
pub use patch::{Draft, Expr, Patch};
pub use policy::Policy;
pub use rule::{Accuracy, On, Rewrite, Rule};
pub use rule_set::{Ban, RuleSet};
