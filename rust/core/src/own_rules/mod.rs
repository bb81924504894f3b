//! Users' own rules: pairs of ONNX functions, `NAME_from` and `NAME_to`. Each becomes a [`Rule`] like any other.
//!
//! A function is read into a [`Side`], which is then fitted to the model's opset. The first side is searched for in
//! the graph, the conditions on what was found are tested, and the second side is drafted as a patch.

mod conditions;
mod draft;
mod fit;
mod limits;
mod search;
mod side;

use std::sync::Arc;

use indexmap::IndexMap;

use self::limits::Limits;
use self::side::Side;
use crate::infer::Inference;
use crate::ir::{Graph, Model, Name, Node, OpsetImport};
use crate::passes::sweep::sweep;
use crate::rewrite::{Ledger, Policy, Rewrite, Rule};
use crate::weights::Source;
use crate::{Error, Report, Result, RuleSource, proto};

/// The built-in rules that only clear the view of a pattern.
const TIDYING: &[&str] = &["constant-node", "dropout", "fold-constants", "identity", "merge-nodes", "noop-cast"];

/// Why a rule cannot be used, in words that follow its name.
type Checked<T = ()> = std::result::Result<T, String>;

/// The rules of one run, as they apply to its model.
#[derive(Clone, Default)]
pub struct OwnRules {
    pub rules: Vec<Rule>,
    /// The domains that the rules use, but for the default one.
    imports: Vec<OpsetImport>,
    limits: Arc<Limits>,
    warnings: Vec<String>,
}

impl OwnRules {
    /// `opset` is the one that the model will have when the rules run.
    pub fn read(sources: &[RuleSource], model: &Model, opset: i64) -> Result<Self> {
        let mut this = Self::default();
        for (name, mut pair) in pairs(sources)? {
            let faulty = |fault| Error::Option(format!("the rule {name} is malformed: {fault}"));
            pair.validate().map_err(faulty)?;
            for side in [&mut pair.from, &mut pair.to] {
                let strangers = side.hold_against_signatures(opset).map_err(faulty)?;
                let is_used = |op: &Name| model.graph.main().all_nodes().any(|node| node.op_type() == op);
                this.warnings.extend(strangers.iter().filter(|op| !is_used(op)).map(|op| {
                    format!("{} has an operator {op}, which neither its opset nor this model has", side.name)
                }));
            }
            let rule = match this.fit(&mut pair, model, opset) {
                Ok(()) => {
                    let limits = this.limits.clone();
                    Rule::own(name.clone(), pair.from.anchors(opset), move |node, policy| {
                        pair.rewrite(&name, node, policy, &limits)
                    })
                }
                Err(obstacle) => {
                    this.warnings.push(format!("the rule {name} was not tried: {obstacle}"));
                    Rule { name: name.into(), ..Rule::pass("", "") }
                }
            };
            this.rules.push(rule);
        }
        Ok(this)
    }

    fn fit(&mut self, pair: &mut Pair, model: &Model, opset: i64) -> Checked {
        let mut imports = self.imports.clone();
        for side in [&mut pair.from, &mut pair.to] {
            side.move_to_opset(opset)?;
            for OpsetImport { domain, version, .. } in side.imports.iter().filter(|it| side.uses(&it.domain)) {
                let known = [&model.opset_imports, &imports].map(|known| OpsetImport::version_of(known, domain));
                match known[0].or(known[1]) {
                    _ if domain.is_empty() => {}
                    Some(other) if other != *version => {
                        return Err(format!("it is for version {version} of {domain}, and version {other} is in use"));
                    }
                    _ if known[1].is_some() => {}
                    _ => imports.push(OpsetImport::new(domain.clone(), *version)),
                }
            }
        }
        self.imports = imports;
        Ok(())
    }

    /// Adds those that the model lacks, and remembers only them.
    pub fn add_imports(&mut self, model: &mut Model) {
        self.imports.retain(|import| OpsetImport::version_of(&model.opset_imports, &import.domain).is_none());
        model.opset_imports.extend(self.imports.iter().cloned());
    }

    /// A built-in rule fires at an inner node of a pattern before the sweep gets to the last. So the user's rules
    /// see the graph first as it came, and then once it is tidied.
    pub fn go_first(&self, graph: &mut Graph, inference: &mut Inference, ledger: &mut Ledger) -> Result<()> {
        let (all, (nodes, ..)) = (ledger.rules.clone(), graph.capacity());
        for companions in [&[], TIDYING].into_iter().filter(|_| self.rules.iter().any(Rule::is_own)) {
            self.limits.scale_to(nodes);
            ledger.rules = all.only(|rule| rule.is_own() || companions.contains(&&*rule.name)).into();
            sweep(graph, inference, ledger)?;
        }
        ledger.rules = all;
        Ok(())
    }

    /// A rule that never fired leaves no trace.
    pub fn remove_unused_imports(&self, model: &mut Model) {
        let Model { graph, opset_imports, .. } = model;
        opset_imports.retain(|OpsetImport { domain, .. }| {
            self.imports.iter().all(|ours| ours.domain != *domain)
                || graph.main().all_nodes().any(|node| node.domain() == domain)
        });
    }

    pub fn tell(&self, report: &mut Report, ledger: &Ledger) {
        let is_idle = |rule: &&Rule| rule.is_own() && ledger.allows(rule) && !ledger.counts.contains_key(&rule.name);
        let idle: Vec<&str> = self.rules.iter().filter(is_idle).map(|rule| &*rule.name).collect();
        if !idle.is_empty() {
            report.notes.push(format!("Of your own rules, these applied nowhere: {}.", idle.join(", ")));
        }
        report.warnings.extend(self.warnings.iter().cloned());
    }
}

struct Pair {
    from: Side,
    to: Side,
}

impl Pair {
    fn rewrite(&self, name: &str, anchor: Node, policy: &Policy, limits: &Limits) -> Rewrite {
        let patch = search::first(&self.from, anchor, &|tries| limits.count_tries(name, tries), |found| {
            let attributes = conditions::hold(&self.from, found)?;
            draft::patch(self, found, &attributes)?.checked(anchor, policy)
        })?;
        limits.count_nodes(name, anchor, self.to.values.len() - self.to.inputs).map(|()| patch)
    }

    fn validate(&self) -> Checked {
        let Self { from, to } = self;
        let counts = [("inputs", from.inputs, to.inputs), ("outputs", from.outputs.len(), to.outputs.len())];
        if let Some((what, ours, theirs)) = counts.into_iter().find(|(_, ours, theirs)| ours != theirs) {
            return Err(format!("{} has {ours} {what}, and {} has {theirs}", from.name, to.name));
        }
        from.ensure_searchable()?;
        let is_known = |name: &Name| from.references().any(|bound| bound == name) || to.default_of(name).is_some();
        match to.references().find(|name| !is_known(name)) {
            Some(name) => Err(format!("{} uses @{name}, which has no default and is not in {}", to.name, from.name)),
            None => Ok(()),
        }
    }
}

/// By name, in the order in which they were given.
fn pairs(sources: &[RuleSource]) -> Result<Vec<(String, Pair)>> {
    let mut found = IndexMap::<String, [Option<Side>; 2]>::new();
    for side in sources.iter().map(functions).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        let function = side.name.clone();
        let (name, half) = match function.rsplit_once('_') {
            Some((name, "from")) if !name.is_empty() => (name, 0),
            Some((name, "to")) if !name.is_empty() => (name, 1),
            _ => return Err(Error::Option(format!("the function {function} must be named NAME_from or NAME_to"))),
        };
        if found.entry(name.into()).or_default()[half].replace(side).is_some() {
            return Err(Error::Option(format!("the rule {name} is malformed: {function} is given twice")));
        }
    }
    let pair = |(name, sides): (String, [Option<Side>; 2])| {
        let fault = match sides {
            _ if name.contains([',', ' ']) => "cannot have a comma or a space in its name".into(),
            [Some(from), Some(to)] => return Ok((name, Pair { from, to })),
            [from, _] => format!("is malformed: {name}_{} is missing", if from.is_some() { "to" } else { "from" }),
        };
        Err(Error::Option(format!("the rule {name} {fault}")))
    };
    found.into_iter().map(pair).collect()
}

fn functions(RuleSource { origin, model }: &RuleSource) -> Result<Vec<Side>> {
    proto::decode(Source::memory(model.clone()), &crate::Isolated)
        .map_err(|error| error.to_string())
        .and_then(|it| it.model.functions.iter().map(|function| Side::of(function, &it.model.graph)).collect())
        .map_err(|fault| Error::Option(format!("{origin}: {fault}")))
}
