//! Legalisation: rewriting until every node is one that an opset has, and that a target takes.
//!
//! Both write an operator out by its one expansion in [`crate::ops::expand`].

mod opset;
mod versions;

pub use opset::{convert, reachable, should_simplify_first};
pub use versions::means_the_same;

use super::names::{OWN_OPERATORS, WRITE_OUT};
use super::open_scopes;
use crate::Options;
use crate::ir::{Class, Graph, Node, NodeId, OLDEST_OPSET, Op, Reason, Value, ensure};
use crate::ops::expand::{self, LOWEST_OPSET, lower_rank};
use crate::rewrite::{Ledger, Policy, Rewrite};
use crate::targets::{Kernels, Target};

/// Expansions lead to one another only a few deep.
pub const MAX_ROUNDS: usize = 12;

const NO_EXPANSION: Reason = Reason("fastsim knows no way to write it out");

/// What a result may hold.
pub struct Legality {
    pub target: &'static Target,
    without: Vec<String>,
}

/// Why a node is not legal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Offence {
    /// The user does without its operator.
    Unwanted,
    Lacking,
    /// The target takes the operator, but not in this form, which completes "It takes no Conv".
    Form(&'static str),
    Rank,
}

impl Legality {
    pub fn of(options: &Options) -> Self {
        Self { target: Target::of(options), without: options.without.clone() }
    }

    pub fn restricts(&self) -> bool {
        !self.without.is_empty() || self.target.importer.is_some()
    }

    /// The operators that no rule may write. Those that the target gains by give way to its own later.
    pub fn lacking(&self) -> Vec<Op> {
        let is_lacking = |op: &Op| {
            self.without.iter().any(|name| name == op.name())
                || !(self.target.has(op.domain().as_bytes(), op.name().as_bytes()) || self.target.gains_by.contains(op))
        };
        Op::ALL.iter().copied().filter(is_lacking).collect()
    }

    pub fn offence(&self, node: Node, policy: &Policy) -> Option<Offence> {
        if self.without.iter().any(|name| node.op_type() == name) {
            return Some(Offence::Unwanted);
        }
        if (1..OLDEST_OPSET).contains(&node.opset()) {
            return None;
        }
        let importer =
            self.target.importer.as_ref().filter(|importer| !(importer.folds_sizes && is_known_ahead(node)))?;
        if let Some(kernels) = self.target.kernels() {
            let Reason(form) =
                kernels.takes(node).err().filter(|_| Kernels::is_of_floats(node) && node.op() != Op::Constant)?;
            return Some(if kernels.has(node.domain(), node.op_type()) {
                Offence::Form(form)
            } else {
                Offence::Lacking
            });
        }
        let is_lacking = if node.op() == Op::Unknown {
            !self.target.has(node.domain(), node.op_type())
        } else {
            policy.lacking.contains(&node.op())
        };
        let form = || {
            (node.op() != Op::Unknown).then(|| (importer.takes)(node).err())?.map(|Reason(form)| Offence::Form(form))
        };
        is_lacking
            .then_some(Offence::Lacking)
            .or_else(form)
            .or_else(|| exceeds_rank(node, importer.max_rank).then_some(Offence::Rank))
    }

    /// What would stand in for a node that is not legal.
    pub fn remedy(&self, node: Node, offence: Offence, policy: &Policy) -> Rewrite {
        ensure(!node.is_kept(), "{keep} names it")?;
        let lacks_type = self.target.kernels().is_some() && matches!(offence, Offence::Form(_));
        ensure(!lacks_type, "other operators would lack a kernel too")?;
        let expansion = expand::of(node.op()).ok_or(NO_EXPANSION);
        ensure(
            node.opset() >= LOWEST_OPSET || (expansion.is_err() && offence != Offence::Rank),
            "writing it out takes {opset=11} or later",
        )?;
        let patch = match (offence, &self.target.importer) {
            (Offence::Rank, Some(importer)) => lower_rank(node, importer.max_rank),
            _ => expansion?(node),
        };
        let patch = patch.map_err(|reason| reason.or(NO_EXPANSION.0))?.even_if_larger();
        let leads_back =
            |op: Op| op == node.op() || (policy.lacking.contains(&node.op()) && expand::are_dual(op, node.op()));
        let is_dead_end = |op: Op| policy.lacking.contains(&op) && (leads_back(op) || expand::of(op).is_none());
        ensure(
            !patch.operators().any(is_dead_end),
            "writing it out would take another operator that is not to be had",
        )?;
        patch.checked(node, policy)
    }
}

/// Whether the node computes only from constants and sizes.
fn is_known_ahead(node: Node) -> bool {
    const MAX_DEPTH: usize = 6;
    fn is_known(value: Value, depth: usize) -> bool {
        let from_known = |node: Node| {
            matches!(node.op(), Op::Shape | Op::Size)
                || (depth > 0 && node.inputs().all(|input| is_known(input, depth - 1)))
        };
        value.constant().is_ok()
            || value.contents().is_ok()
            || value
                .any_producer()
                .is_some_and(|node| node.subgraphs().next().is_none() && !node.may_be_random() && from_known(node))
    }
    node.outputs().next().is_some_and(|output| is_known(output, MAX_DEPTH))
}

/// Volumes that come from an input or a convolution keep their axes. Only those that views make up count.
fn exceeds_rank(node: Node, limit: usize) -> bool {
    let is_high = |value: Value| value.rank().is_ok_and(|rank| rank > limit);
    let is_made_up =
        |value: Value| is_high(value) && value.any_producer().is_some_and(|it| it.op().class() == Class::View);
    if node.op().class() == Class::View {
        return is_made_up(node.input(0));
    }
    let is_volume = |value: Value| is_high(value) && !is_made_up(value) && value.constant().is_err();
    let is_layer = node.op().is(crate::ir::Trait::ChannelsFirst) || node.op().is(crate::ir::Trait::Pool);
    !is_layer && !node.inputs().any(is_volume) && node.inputs().chain(node.outputs()).any(is_high)
}

/// One round, for a graph whose values have their facts. Inner scopes go first, so that a loop's body is legal before
/// it is copied.
pub fn write_out(graph: &mut Graph, legality: &Legality, ledger: &mut Ledger) {
    for scope in open_scopes(graph).into_iter().rev() {
        for id in graph.scope(scope).nodes().map(|node| node.id).collect::<Vec<NodeId>>() {
            let node = graph.node(id);
            if !node.is_removed()
                && let Some(offence) = legality.offence(node, &ledger.policy)
                && let Ok(patch) = legality.remedy(node, offence, &ledger.policy)
            {
                ledger.apply(graph, &WRITE_OUT, id, patch);
            }
        }
    }
}

/// For a graph whose values have their facts.
pub fn write_own_operators(graph: &mut Graph, own_operator: fn(Node) -> Rewrite, ledger: &mut Ledger) {
    for scope in open_scopes(graph) {
        for id in graph.scope(scope).nodes().filter(|node| node.is_open()).map(|node| node.id).collect::<Vec<_>>() {
            let node = graph.node(id);
            if let Ok(patch) = own_operator(node).and_then(|it| it.even_if_larger().checked(node, &ledger.policy)) {
                ledger.apply(graph, &OWN_OPERATORS, id, patch);
            }
        }
    }
}
