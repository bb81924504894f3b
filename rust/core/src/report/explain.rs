//! Why a node is still there, and what would remove it.

use indexmap::{IndexMap, IndexSet};

use super::Findings;
use crate::dim::{Dim, Symbol};
use crate::ir::{Graph, NEWEST_OPSET, Node, OLDEST_OPSET, Op, Reason, ScopeId, Status, Trait, Value, ValueId};
use crate::passes::fold;
use crate::passes::legalize::{Legality, Offence};
use crate::rewrite::{Ban, Ledger};
use crate::{Host, rules};

/// An input with more elements is data, and no setting.
const MAX_SETTING_ELEMENTS: i64 = 8;
/// How many values are followed back from one node.
const MAX_FOLLOWED: usize = 256;

/// The nodes of one operator that stay for the same reason.
pub struct Explanation {
    pub op: String,
    pub reason: String,
    pub count: usize,
    pub example: String,
}

pub struct Explainer<'a> {
    pub graph: &'a Graph,
    pub ledger: &'a Ledger,
    pub findings: &'a Findings,
    pub legality: &'a Legality,
    pub host: &'a dyn Host,
}

impl<'a> Explainer<'a> {
    pub fn explain(&self, op: &str) -> Vec<Explanation> {
        let mut groups: IndexMap<Result<String, Offence>, Vec<Node>> = IndexMap::new();
        for node in self.graph.main().all_nodes().filter(|node| node.op_type() == op) {
            let key = self.legality.offence(node, &self.ledger.policy).map_or_else(|| Ok(self.reason(node)), Err);
            groups.entry(key).or_default().push(node);
        }
        groups.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
        let explanation = |(key, nodes): (Result<String, Offence>, Vec<Node<'a>>)| Explanation {
            op: op.into(),
            reason: key.unwrap_or_else(|offence| self.why_illegal(&nodes, offence, None)),
            count: nodes.len(),
            example: nodes[0].describe(),
        };
        groups.into_iter().map(explanation).collect()
    }

    pub fn objections(&self, name: &str) -> Vec<String> {
        let objection = |node: Node<'a>| {
            let rule = self.ledger.rules.iter().find(|rule| rule.name == name)?;
            let Some(matcher) = &rule.matcher else { return Some(self.reason(node)) };
            match matcher.on.includes(node.op()).then(|| rule.propose(node, &self.ledger.policy))? {
                Ok(_) => self.withheld(node),
                Err(reason) => (reason != Reason::NO_MATCH).then(|| self.host.phrase(reason.0)),
            }
        };
        self.graph.main().all_nodes().filter_map(objection).collect()
    }

    fn reason(&self, node: Node<'a>) -> String {
        let reason = self.why_kept(node);
        let offer = self.legality.remedy(node, Offence::Unwanted, &self.ledger.policy).ok().map(|_| {
            format!("; `{}` writes it out in other operators", self.host.spell("without", &[node.op().name()]))
        });
        reason + &offer.unwrap_or_default()
    }

    fn why_kept(&self, node: Node) -> String {
        if let Some(reason) = self.of_own_rules(node).or_else(|| self.closed(node)).or_else(|| self.unfolded(node)) {
            return reason;
        }
        // An attention is known by its Softmax, but matched at the product that follows.
        let node = rules::product_after(node).unwrap_or(node);
        if let Some(reason) = self.withheld(node) {
            return reason;
        }
        let mut rules = self.ledger.rules.tried_on(node.op()).rev();
        let declined = rules
            .find_map(|rule| rule.propose(node, &self.ledger.policy).err().filter(|&reason| is_telling(node, reason)));
        let otherwise = Reason("it works on values that are known only at run time, and no rule absorbs it");
        self.on_values(node)
            .or_else(|| self.on_dims(node))
            .unwrap_or_else(|| self.host.phrase(declined.unwrap_or(otherwise).0))
    }

    /// A user's rule whose pattern ends at this node is what the user wants to hear of.
    fn of_own_rules(&self, node: Node) -> Option<String> {
        self.ledger.rules.iter().filter(|rule| rule.is_own()).find_map(|rule| {
            match rule.propose(node, &self.ledger.policy) {
                Ok(_) => self.withheld(node),
                Err(Reason::NO_MATCH) => None,
                Err(reason) => Some(format!("the rule {} does not apply: {}", rule.name, self.host.phrase(reason.0))),
            }
        })
    }

    fn unfolded(&self, node: Node) -> Option<String> {
        if let Some(obstacle) = self.findings.obstacles.explain(node.id, self.host) {
            return Some(obstacle);
        }
        if node.op().class() == crate::ir::Class::Random {
            return Some("it is random".into());
        }
        let reason =
            node.inputs().all(|input| input.constant().is_ok()).then(|| fold::ensure_foldable(node, self.ledger))?;
        reason.map_or_else(
            |reason| (reason != Reason::NO_MATCH).then(|| self.host.phrase(reason.0)),
            |()| Some(self.host.phrase("folding is turned off by {skip}")),
        )
    }

    /// A rule that matches, but is not allowed to run.
    fn withheld(&self, node: Node) -> Option<String> {
        let needs_opset = self.ledger.rules.tried_on(node.op()).find_map(|rule| {
            let (op, opset) = rule
                .needs_opset(node.opset(), &self.ledger.policy)
                .filter(|_| rule.propose(node, &self.ledger.policy).is_ok())?;
            let article = if op == Op::Attention { "an" } else { "a" };
            Some(format!(
                "it is part of {article} {}, which needs {}",
                op.name(),
                self.host.spell("opset", &[&opset.to_string()])
            ))
        });
        needs_opset.or_else(|| {
            let (rule, ban) = self
                .ledger
                .rules
                .withheld_from(node.op())
                .find(|(rule, _)| rule.propose(node, &self.ledger.policy).is_ok())?;
            let option = match ban {
                Ban::Skip => "skip",
                Ban::Exact => "exact",
                Ban::Target => "target",
            };
            Some(format!("the rule {} would remove it, but {} turns that off", rule.name, self.host.spell(option, &[])))
        })
    }

    pub(super) fn on_values(&self, node: Node) -> Option<String> {
        let inputs = Some(deciding_inputs(node)).filter(|inputs| !inputs.is_empty())?;
        let causes: Vec<String> = inputs.iter().map(|input| format!("input `{}`", input.name())).collect();
        let values: Vec<String> = inputs.iter().map(|input| format!("{}=...", input.name())).collect();
        Some(format!(
            "{} depends on {}: pin {} with `{}`",
            if node.op() == Op::Loop { "its number of trips" } else { "it" },
            causes.join(" and "),
            if causes.len() == 1 { "it" } else { "them" },
            self.host.spell("input_values", &values.iter().map(String::as_str).collect::<Vec<_>>())
        ))
    }

    /// For arithmetic on sizes, and for nodes whose inputs are only constants and sizes.
    pub(super) fn on_dims(&self, node: Node) -> Option<String> {
        let is_size = |input: Value| input.constant().is_ok() || input.contents().is_ok();
        let sources: Vec<Value> =
            if node.inputs().all(is_size) { node.inputs().collect() } else { node.outputs().collect() };
        let is_blind = matches!(node.op(), Op::Shape | Op::Size) && node.input(0).shape().is_err();
        self.on_symbols(sources.iter().filter_map(|value| value.contents().ok()).flat_map(|contents| contents.iter()))
            .or_else(|| is_blind.then(|| "the rank of its input is unknown".into()))
    }

    pub(super) fn on_symbols<'d>(&self, dims: impl Iterator<Item = &'d Dim>) -> Option<String> {
        let mut symbols = IndexSet::<Symbol>::new();
        dims.for_each(|dim| self.graph.by_name(dim).for_each_symbol(&mut |symbol| symbols.extend([symbol])));
        symbols.first()?;
        symbols.sort();
        let Some(origins) = symbols.iter().map(|symbol| self.graph.origins.get(symbol)).collect::<Option<Vec<_>>>()
        else {
            return Some("it depends on a size that only the values of the inputs decide".into());
        };
        let (mut causes, mut dims, mut shapes) = (Vec::new(), Vec::new(), IndexSet::new());
        for origin in origins {
            let input = self.graph.value(origin.input).name();
            match &origin.name {
                Some(name) => {
                    causes.push(format!("dim `{name}` of input `{input}`"));
                    dims.push(format!("{name}=..."));
                }
                None => {
                    causes.push(format!("axis {} of input `{input}`", origin.axis));
                    shapes.insert(format!("{input}:..."));
                }
            }
        }
        let spell = |(option, values): (&str, Vec<String>)| {
            let values: Vec<&str> = values.iter().map(String::as_str).collect();
            (!values.is_empty()).then(|| self.host.spell(option, &values))
        };
        let pins = [("dims", dims), ("input_shapes", shapes.into_iter().collect())];
        let pins: Vec<String> = pins.into_iter().filter_map(spell).collect();
        Some(format!(
            "it depends on {}: pin {} with `{}`",
            causes.join(" and "),
            if causes.len() == 1 { "it" } else { "them" },
            pins.join(" ")
        ))
    }

    /// Why no rule is even tried.
    fn closed(&self, node: Node) -> Option<String> {
        let mut owners = node.scope().ancestors().filter_map(|scope| scope.owner());
        Some(match node.status() {
            _ if !(OLDEST_OPSET..=NEWEST_OPSET).contains(&node.opset()) => {
                "the model's opset is not one that fastsim simplifies".into()
            }
            _ if owners.any(|owner| owner.op() == Op::Unknown) => {
                "it is inside an operator that fastsim does not know".into()
            }
            Status::Malformed(defect) => format!("it is malformed: {defect}"),
            _ if node.op() == Op::Unknown => "fastsim does not know this operator".into(),
            _ if node.is_kept() => self.host.phrase("{keep} names it"),
            _ => return None,
        })
    }
}

/// The inputs of the model whose values would remove the node, or fix the most trips of a Loop, in the model's order.
/// Empty unless they are all settings, and nothing else has a say.
fn deciding_inputs(node: Node<'_>) -> Vec<Value<'_>> {
    let is_computable = |node: &Node| !node.may_be_random() && !node.op().is(Trait::ControlFlow);
    let mut followed: IndexSet<ValueId> = match node.op() {
        Op::If | Op::Loop => node.input_slots().take(2).flatten().map(|input| input.id).collect(),
        _ if is_computable(&node) => node.inputs().map(|input| input.id).collect(),
        _ => return Vec::new(),
    };
    let mut next = 0;
    while let Some(value) = followed.get_index(next).map(|&id| node.graph.value(id)) {
        match value.producer().ok().filter(is_computable) {
            Some(producer) if next < MAX_FOLLOWED => followed.extend(producer.inputs().map(|input| input.id)),
            // What meets a weight is the model's work, such as the lookup of a token.
            _ if is_setting(value) || value.constant().is_ok_and(|tensor| tensor.is_small()) => {}
            _ => return Vec::new(),
        }
        next += 1;
    }
    node.graph.main().inputs().filter(|input| followed.contains(&input.id)).collect()
}

/// Whether this is an input of the model that holds one integer or boolean, or a short list of them.
fn is_setting(value: Value) -> bool {
    let is_short =
        value.fact().is_loose_scalar || matches!(value.fixed_shape().as_deref(), Ok([..=MAX_SETTING_ELEMENTS]));
    let is_whole = value.dtype().is_ok_and(|dtype| dtype.integer_range().is_some());
    value.is_input() && value.scope().id == ScopeId::MAIN && is_short && is_whole
}

/// Arithmetic has many rules, and that one of them did not fit says little.
fn is_telling(node: Node, reason: Reason) -> bool {
    reason != Reason::NO_MATCH && node.op().class() != crate::ir::Class::Broadcast
}
