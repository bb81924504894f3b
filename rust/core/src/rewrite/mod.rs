//! What a rewrite is: a named rule, the patch that it proposes, and the ledger that admits it.

mod apply;
mod check;
mod ledger;
mod loops;
mod patch;
mod rule;
mod rule_set;
#[cfg(test)]
mod tests;

pub use apply::{apply, redraft};
pub use check::traps_at_load;
pub use ledger::{Ledger, Step};
pub use loops::LoopWatch;
pub use patch::{Draft, Expr, Patch};
pub use rule::{Accuracy, On, Rewrite, Rule};
pub use rule_set::{Ban, RuleSet};
