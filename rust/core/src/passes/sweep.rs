//! One walk over the graph in topological order that infers each node afresh and rewrites it.
//!
//! Rules look backwards, so whatever a node's rewrite enables lies ahead of the walk, or among the nodes that the
//! patch itself touched, which go on a worklist. The exception is a value that loses its other users later on; the
//! next sweep sees to that. Because the last sweep changes nothing and starts from no facts, it is exactly what a
//! second run would do.

use std::collections::BTreeSet;

use super::constants::Constants;
use super::cse::Twins;
use super::fold;
use super::sizes::Sizes;
use crate::infer::Inference;
use crate::ir::{Graph, Node, NodeId, Op, ScopeId};
use crate::rewrite::{self, Ledger, Patch, Pattern, Rule};
use crate::rules::{RULES, table};
use crate::{Host, Result};

/// The rules to try on each operator.
pub struct Dispatch(Vec<Vec<(&'static Rule, &'static Pattern)>>);

impl Dispatch {
    pub fn new() -> Self {
        let patterns = || RULES.iter().filter_map(|rule| Some((rule, rule.pattern.as_ref()?)));
        let for_op = |&op: &Op| patterns().filter(|(_, pattern)| pattern.on.includes(op)).collect();
        Self(Op::ALL.iter().map(for_op).chain([Vec::new()]).collect())
    }

    pub fn rules_for(&self, op: Op) -> &[(&'static Rule, &'static Pattern)] {
        &self.0[op as usize]
    }
}

/// Operators that would be recognised at a later opset, each after that opset.
pub type OutOfReach = BTreeSet<(i64, &'static str)>;

pub fn sweep(
    graph: &mut Graph,
    dispatch: &Dispatch,
    inference: &mut Inference,
    ledger: &mut Ledger,
    host: &dyn Host,
) -> Result<OutOfReach> {
    let (constants, twins, sizes, out_of_reach) = Default::default();
    let mut sweep = Sweep { dispatch, inference, ledger, host, constants, twins, sizes, out_of_reach, visits: 0 };
    sweep.scope(graph, ScopeId::MAIN)?;
    Ok(sweep.out_of_reach)
}

struct Sweep<'a, 'h> {
    dispatch: &'a Dispatch,
    inference: &'a mut Inference<'h>,
    ledger: &'a mut Ledger,
    host: &'a dyn Host,
    constants: Constants,
    twins: Twins,
    sizes: Sizes,
    out_of_reach: OutOfReach,
    visits: u64,
}

impl Sweep<'_, '_> {
    fn scope(&mut self, graph: &mut Graph, scope: ScopeId) -> Result<()> {
        let mut next = graph.scope(scope).nodes().next().map(|node| node.id);
        let mut worklist = Vec::new();
        while let Some(node) = next {
            // A patch removes only its own node and earlier ones.
            next = graph.node(node).next().map(|node| node.id);
            worklist.push(node);
            while let Some(node) = worklist.pop() {
                if !graph.node(node).is_removed()
                    && let Some(patch) = self.visit(graph, node)?
                {
                    worklist.extend(rewrite::apply(graph, node, patch).into_iter().rev());
                }
            }
        }
        Ok(())
    }

    fn visit(&mut self, graph: &mut Graph, id: NodeId) -> Result<Option<Patch>> {
        self.visits += 1;
        let may_take_long =
            || graph.node(id).inputs().any(|input| input.constant().is_ok_and(|it| it.count() > 1 << 20));
        if self.visits.is_multiple_of(1024) || may_take_long() {
            self.host.poll()?;
        }
        self.constants.merge_inputs(graph, id, self.ledger)?;
        let bodies = self.inference.enter(graph, id)?;
        if !bodies.is_empty() {
            // Before the bodies: nodes that move out of one must not have been seen there.
            if let Some(patch) = self.by_rules(graph.node(id)) {
                return Ok(Some(patch));
            }
            bodies.into_iter().try_for_each(|body| self.scope(graph, body))?;
            return self.inference.node(graph, id).map(|()| None);
        }
        self.inference.node(graph, id)?;
        let node = graph.node(id);
        if !node.is_open() || self.ledger.is_spent() {
            return Ok(None);
        }
        let key = Twins::key(node);
        let patch = None
            .or_else(|| self.admit(&table::MERGE_NODES, node, self.twins.merge(node, key?)?))
            .or_else(|| self.admit(&table::FOLD, node, fold::at_once(node, self.ledger)?))
            .or_else(|| self.admit(&table::SHARE_SIZES, node, self.sizes.reuse(node)?))
            .or_else(|| self.by_rules(node))
            .or_else(|| self.admit(&table::SHARE_SIZES, node, self.sizes.shorten(node)?));
        if patch.is_none() {
            self.twins.remember(node, key);
            self.sizes.remember(node);
        }
        Ok(patch)
    }

    fn by_rules(&mut self, node: Node) -> Option<Patch> {
        let dispatch = self.dispatch;
        dispatch.rules_for(node.op()).iter().filter(|_| node.is_open()).find_map(|&(rule, pattern)| {
            let patch = (pattern.rewrite)(node).ok().filter(|_| self.ledger.allows(rule))?;
            if let Some((op, opset)) = pattern.needs.filter(|&(_, opset)| opset > node.opset()) {
                self.out_of_reach.insert((opset, op.name()));
                return None;
            }
            self.admit(rule, node, patch)
        })
    }

    fn admit(&mut self, rule: &Rule, node: Node, patch: Patch) -> Option<Patch> {
        (patch.check(node).is_ok() && self.ledger.admit(rule, || node.describe())).then_some(patch)
    }
}
