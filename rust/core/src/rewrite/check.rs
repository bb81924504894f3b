//! The conditions that hold for every patch, so that no rule has to state them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::patch::{Allowance, Fate};
use super::{Expr, Patch, Policy};
use crate::ir::{Class, Known, Node, NodeId, Op, Value, ValueId, ensure};

const OUTPUT_NEEDS_NODE: &str = "an output needs a node of its own";
/// The search for the nodes that a patch frees stops here, so that a refusal stays cheap.
const MAX_FREED: usize = 1024;

impl Patch {
    /// The patch with a place for its new nodes, if it keeps the law.
    pub fn checked(mut self, anchor: Node, policy: &Policy) -> Known<Self> {
        self.ensure_constants_are_taken(anchor, policy)?;
        if let Fate::Become(draft) = &self.fate {
            let op = draft.operation.op;
            let is_new_move = op != anchor.op() && (op.class() == Class::View || op == Op::Transpose);
            ensure(
                !(is_new_move && anchor.output().is_float8_or_sub_byte()),
                "runtimes lack the operator for its type",
            )?;
        }
        if !policy.lacking.is_empty() && self.allowance != Allowance::Any {
            let is_taken = |op| op == anchor.op() || !policy.lacking.contains(&op);
            ensure(self.operators().all(is_taken), "it would write an operator that the result is to do without")?;
        }
        self.ensure_outputs_stay_unread(anchor)?;
        self.debt = self.ensure_no_growth(anchor, policy)?;
        self.ahead_of = self.place(anchor)?;
        self.provisos.iter().try_for_each(|proviso| proviso())?;
        Ok(self)
    }

    /// How many nodes fewer the graph would have. At most `limit` of those that go are counted.
    pub fn gain(&self, anchor: Node, limit: usize) -> isize {
        let heir = usize::from(matches!(self.fate, Fate::Become(_)));
        self.freed(anchor, limit).len() as isize - (heir + self.drafts().len()) as isize
    }

    fn ensure_outputs_stay_unread(&self, anchor: Node) -> Known<()> {
        let is_inlined = |value: Value| matches!(self.fate, Fate::Inline { body, .. } if body == value.scope().id);
        let is_unread =
            |value: Value| value.may_be_misdeclared() && !is_inlined(value) && value.readers().next().is_none();
        let is_safe = !self.taps().map(|tap| anchor.graph.value(tap)).any(is_unread);
        ensure(is_safe, "it would read an output whose declared shape is not proved")
    }

    /// Returns how many of the run's spare nodes that takes.
    fn ensure_no_growth(&self, anchor: Node, policy: &Policy) -> Known<usize> {
        let graph = anchor.graph;
        let forwarded = self.replacements(anchor).filter_map(|(old, new)| Some((old, graph.value(new.existing()?))));
        if let Fate::Inline { body, .. } = self.fate {
            let copies = count_copies(forwarded, |_, new| new.scope().id != body || new.is_input())?;
            let taps: FxHashSet<ValueId> = self.taps().collect();
            let is_dropped = |output: &Value| {
                let is_alone = |node: Node| node.scope().id == body && node.outputs().count() == 1;
                !taps.contains(&output.id) && output.use_count() == 1 && output.any_producer().is_some_and(is_alone)
            };
            let room = 1 + graph.scope(body).outputs().filter(is_dropped).count();
            // The Identity nodes take the place of an If, and of its other branch.
            let is_covered = anchor.op() == Op::If || copies + self.drafts().len() <= room;
            return ensure(is_covered, "it would add more nodes than it removes").map(|()| 0);
        }
        let copies = count_copies(forwarded, Value::needs_identity_for)?;
        // An Identity that gives way to another would do so for ever.
        ensure(copies == 0 || anchor.op() != Op::Identity, OUTPUT_NEEDS_NODE)?;
        let added = copies + self.drafts().len() + usize::from(matches!(self.fate, Fate::Become(_)));
        if added <= 1 || self.allowance == Allowance::Any {
            return Ok(0);
        }
        let debt = added.saturating_sub(self.freed(anchor, added).len());
        let spare = if self.allowance == Allowance::Spare { policy.spare_nodes } else { 0 };
        ensure(debt <= spare, if copies > 0 { OUTPUT_NEEDS_NODE } else { "it would add more nodes than it removes" })?;
        Ok(debt)
    }

    /// The values that give way to others.
    fn replacements<'g>(&self, anchor: Node<'g>) -> impl Iterator<Item = (Value<'g>, &Expr)> {
        let forwarded = match &self.fate {
            Fate::Forward(values) | Fate::Inline { results: values, .. } => &values[..],
            Fate::Become(_) => &[],
        };
        let own = anchor.output_slots().zip(forwarded).filter_map(|(old, new)| Some((old?, new)));
        own.chain(self.absorbed.iter().map(move |(old, new)| (anchor.graph.value(*old), new)))
    }

    /// The values of the graph that the patch reads, once for each use.
    fn taps(&self) -> impl Iterator<Item = ValueId> {
        let inner = self.drafts().into_iter().flat_map(|draft| &draft.inputs);
        self.roots().chain(inner).filter_map(Expr::existing)
    }

    /// The anchor, and the nodes that nothing would read any more. The search stops at about `limit`.
    fn freed(&self, anchor: Node, limit: usize) -> FxHashSet<NodeId> {
        let graph = anchor.graph;
        // How many uses a value has lost, less those that it gains.
        let mut lost = FxHashMap::<ValueId, isize>::default();
        self.taps().for_each(|value| *lost.entry(value).or_default() -= 1);
        lost.extend(self.absorbed.iter().map(|&(old, _)| (old, graph.value(old).use_count() as isize)));
        let is_unread = |node: &Node, lost: &FxHashMap<ValueId, isize>| {
            node.outputs().all(|output| lost.get(&output.id).copied().unwrap_or(0) >= output.use_count() as isize)
        };
        let absorbed = self.absorbed.iter().filter_map(|&(old, _)| graph.value(old).any_producer());
        let mut pending: Vec<Node> = absorbed.filter(|node| is_unread(node, &lost)).chain([anchor]).collect();
        let mut freed = FxHashSet::default();
        while let Some(node) = pending.pop().filter(|_| freed.len() < limit) {
            if !freed.insert(node.id) {
                continue;
            }
            for input in node.inputs() {
                *lost.entry(input.id).or_default() += 1;
                pending.extend(input.any_producer().filter(|producer| is_unread(producer, &lost)));
            }
        }
        freed
    }

    /// The new nodes go behind all that they read, and ahead of all that stays and reads an absorbed value.
    fn place(&self, anchor: Node) -> Known<Option<NodeId>> {
        let (graph, scope, mut first_reader) = (anchor.graph, anchor.scope(), anchor);
        if !self.absorbed.is_empty() {
            let freed = self.freed(anchor, MAX_FREED + self.absorbed.len());
            for old in self.absorbed.iter().map(|&(old, _)| graph.value(old)) {
                let is_earlier = old.scope() == scope && old.any_producer().is_some_and(|node| node.precedes(anchor));
                ensure(is_earlier, "a node that it would absorb is not an earlier one of the same graph")?;
                let readers = old.uses().filter_map(|(user, _)| graph.user_within(user, scope));
                for reader in readers.filter(|reader| !freed.contains(&reader.id)) {
                    first_reader = if reader.precedes(first_reader) { reader } else { first_reader };
                }
            }
        }
        let absorbed: FxHashSet<ValueId> = self.absorbed.iter().map(|&(old, _)| old).collect();
        let is_ready = |value: Value| {
            let is_earlier = |producer: Node| producer.scope() != scope || producer.precedes(first_reader);
            !absorbed.contains(&value.id) && value.any_producer().is_none_or(is_earlier)
        };
        // The anchor's heir stays where it is, and its inputs come first among the taps.
        let heir = if let Fate::Become(draft) = &self.fate { &draft.inputs[..] } else { &[] };
        let own = heir.iter().filter_map(Expr::existing).count();
        let is_fine = |(index, tap)| is_ready(graph.value(tap)) || (index < own && !absorbed.contains(&tap));
        ensure(
            self.taps().enumerate().all(is_fine),
            "a value that it would replace is read before the new node could compute it",
        )?;
        Ok((first_reader != anchor).then_some(first_reader.id))
    }

    /// That the runtime loads each operand that becomes a constant.
    fn ensure_constants_are_taken(&self, anchor: Node, policy: &Policy) -> Known<()> {
        let constant = |expr: &Expr| match expr {
            Expr::Constant(tensor) => Some(tensor.clone()),
            _ => anchor.graph.value(expr.existing()?).stated_constant().ok(),
        };
        let replace = |(old, new)| constant(new).map_or(Ok(()), |new| policy.ensure_readers_take(old, &new));
        let takes = |op, slot, expr: &Expr| constant(expr).map_or(Ok(()), |it| (policy.takes_constant)(op, slot, &it));
        if anchor.op() == Op::Constant {
            return Ok(());
        }
        let heir = if let Fate::Become(draft) = &self.fate { Some(draft) } else { None };
        for draft in heir.into_iter().chain(self.drafts()) {
            // A model that did not load before is no worse off.
            let was_refused = |slot| takes(anchor.op(), slot, &anchor.optional_input(slot).into()).is_err();
            let mut inputs = draft.inputs.iter().enumerate().filter(|&(slot, _)| !was_refused(slot));
            inputs.try_for_each(|(slot, input)| takes(draft.operation.op, slot, input))?;
        }
        if let Fate::Inline { body, arguments, .. } = &self.fate {
            anchor.graph.scope(*body).inputs().zip(arguments).try_for_each(replace)?;
        }
        self.replacements(anchor).try_for_each(replace)
    }
}

/// How many Identity nodes it takes for each new value to stand in for its old one.
fn count_copies<'g>(
    pairs: impl Iterator<Item = (Value<'g>, Value<'g>)>,
    needs_copy: impl Fn(Value<'g>, Value<'g>) -> bool,
) -> Known<usize> {
    let (mut copies, mut named) = (0, FxHashSet::default());
    for (old, new) in pairs {
        if old.is_output() && (!named.insert(new.id) || needs_copy(old, new)) {
            ensure(old.is_copyable(), OUTPUT_NEEDS_NODE)?;
            copies += 1;
        }
    }
    Ok(copies)
}
