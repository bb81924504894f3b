//! The nodes that a target does not take and that could not be written out, with what would remove them.

use indexmap::IndexMap;

use super::{Explainer, some_of};
use crate::ir::{Node, Scope, ScopeId, Trait, Value, ValueId};
use crate::ops::expand::NOT_FIXED;
use crate::passes::legalize::Offence;
use crate::passes::names::WRITE_OUT;

/// More tensors are no cut that anyone would make.
const MAX_CUT: usize = 12;

type Values<'g> = IndexMap<ValueId, Value<'g>>;

impl<'a> Explainer<'a> {
    /// A warning for each operator and cause.
    pub fn illegal_nodes(&self) -> Vec<String> {
        let mut groups: IndexMap<_, Vec<Node>> = IndexMap::new();
        for node in self.graph.main().all_nodes().filter(|_| self.legality.target.importer.is_some()) {
            match self.legality.offence(node, &self.ledger.policy) {
                None | Some(Offence::Unwanted) => {}
                Some(offence) => groups.entry((node.op_type(), offence)).or_default().push(node),
            }
        }
        let target = self.legality.target;
        let max_rank = target.importer.as_ref().map_or(0, |importer| importer.max_rank);
        let common_cut = self.cut(&groups.values().flatten().copied().collect::<Vec<_>>());
        let fault = if target.kernels().is_some() { "leaves to the CPU each" } else { "takes no" };
        let warn = |((op, offence), nodes): ((_, Offence), Vec<Node>)| {
            let form = match offence {
                Offence::Form(form) => format!("{op} {form}"),
                Offence::Rank => format!("{op} of more than {max_rank} axes"),
                Offence::Lacking | Offence::Unwanted => format!("{op}"),
            };
            let which = some_of(nodes.len(), nodes[0].describe());
            format!(
                "{} {fault} {form}, such as {which}: {}",
                target.title,
                self.why_illegal(&nodes, offence, common_cut.clone())
            )
        };
        let newest = target.importer.as_ref().map(|it| it.newest_opset).filter(|&newest| self.graph.opset > newest);
        let opset = newest.map(|newest| {
            let cause = self.host.spell("opset", &[&newest.to_string()]);
            format!(
                "{} takes no opset beyond {newest}, and the model cannot be lowered: `{cause}` says why",
                target.title
            )
        });
        opset.into_iter().chain(groups.into_iter().map(warn)).collect()
    }

    /// For nodes of one operator that give the same offence. `cut` is one that removes others too.
    pub(super) fn why_illegal(&self, nodes: &[Node<'a>], offence: Offence, cut: Option<String>) -> String {
        let node = nodes[0];
        let obstacle = self.legality.remedy(node, offence, &self.ledger.policy).err();
        let cause = match obstacle {
            Some(reason) => self.host.phrase(reason.0),
            None if self.ledger.allows(&WRITE_OUT) => "writing it out leads back to it".into(),
            None if self.ledger.is_spent() => "the run ended before it was written out".into(),
            None => self.host.phrase("writing it out rounds, or is skipped: see {exact} and {skip}"),
        };
        let sizes = || {
            let dims = node.inputs().filter_map(|input| input.shape().ok()).flatten();
            (obstacle == Some(NOT_FIXED)).then(|| self.on_symbols(dims))?
        };
        // The data that an operator works on is nothing to pin.
        let values =
            || (node.op().is(Trait::ControlFlow) || obstacle == Some(NOT_FIXED)).then(|| self.on_values(node))?;
        let pin = sizes().or_else(values).or_else(|| self.on_dims(node));
        [Some(cause), pin.or(cut).or_else(|| self.cut(nodes))].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// Leaves out all that follows the nodes or all that leads to them, if that is the smaller part of the model.
    fn cut(&self, nodes: &[Node<'a>]) -> Option<String> {
        let main = nodes.first()?.graph.main();
        let results = || nodes.iter().copied().map(outermost).flat_map(Node::outputs);
        let is_given = |value: &Value| self.findings.given_names.contains(value.name());
        let is_minor = |part: &Values| 2 * part.len() < main.nodes().flat_map(Node::outputs).count();
        let (after, before) = (reach(results(), |_| false, products), reach(results(), |_| false, operands));
        let (option, side, values): (_, _, Vec<Value>) = if is_minor(&after) {
            let is_border = |value: &Value| !after.contains_key(&value.id) && is_given(value);
            let border = reach(main.outputs(), is_border, operands).into_values().filter(is_border);
            ("outputs", "before", border.filter(|value| !value.is_input()).collect())
        } else if is_minor(&before) {
            let sources = reach(results(), is_given, products);
            let is_border = |value: &Value| value.is_input() || (sources.contains_key(&value.id) && is_given(value));
            ("inputs", "behind", reach(main.outputs(), is_border, operands).into_values().filter(is_border).collect())
        } else {
            return None;
        };
        let names: Vec<String> = values.iter().map(|value| value.name().to_string()).collect();
        let cut = self.host.spell(option, &names.iter().map(String::as_str).collect::<Vec<_>>());
        (1..=MAX_CUT).contains(&names.len()).then(|| format!("cut the model {side} it with `{cut}`"))
    }
}

/// What a value is computed from, in its producer's subgraphs too.
fn operands(value: Value<'_>) -> Vec<Value<'_>> {
    let inner = value.any_producer().into_iter().flat_map(Node::subgraphs).flat_map(Scope::all_nodes);
    let all = value.any_producer().into_iter().chain(inner).flat_map(Node::inputs);
    all.filter(|operand| operand.scope().id == ScopeId::MAIN && operand.constant().is_err()).collect()
}

/// What is computed from a value, by a reader or by the nodes that hold it.
fn products(value: Value<'_>) -> Vec<Value<'_>> {
    value.readers().map(outermost).flat_map(Node::outputs).collect()
}

fn outermost(node: Node<'_>) -> Node<'_> {
    node.scope().ancestors().filter_map(|scope| scope.owner()).last().unwrap_or(node)
}

/// All values on the paths from `start`, which go no further than one that `ends` them.
fn reach<'g>(
    start: impl Iterator<Item = Value<'g>>,
    ends: impl Fn(&Value<'g>) -> bool,
    next: fn(Value<'g>) -> Vec<Value<'g>>,
) -> Values<'g> {
    let mut seen: Values = start.map(|value| (value.id, value)).collect();
    let mut done = 0;
    while let Some((_, &value)) = seen.get_index(done) {
        if !ends(&value) {
            seen.extend(next(value).into_iter().map(|value| (value.id, value)));
        }
        done += 1;
    }
    seen
}
