//! Converting a model to another opset, upwards or downwards.
//!
//! Each node is taken through the versions of its operator one by one. [`versions`] says what each version changed, and
//! a version that it does not list is refused. Its signature then says whether the node fits the version reached.
//!
//! Facts are inferred before anything changes, and stay true, since a conversion keeps the values. While nodes are
//! converted the graph already has the new opset, so whatever a conversion adds is written for that one. The node
//! itself is still of its old version: conversions read its attributes and inputs directly.

use super::versions::{self, Conversion, experiments, legacy};
use crate::infer::Inference;
use crate::ir::{
    DType, Graph, Model, NEWEST_OPSET, Node, NodeId, OLDEST_OPSET, Op, OpsetImport, Reason, Scope, ScopeId, Status,
};
use crate::ops::expand::{self, EMPTY_AXIS, LOWEST_OPSET};
use crate::ops::schema::{Signature, history, in_force};
use crate::proto::excerpt;
use crate::targets::Target;
use crate::{Error, Host, Options, Result, rewrite};

/// Returns a warning for the user, if there is one. After an error the model is half converted, and of no use.
pub fn convert(model: &mut Model, opset: i64, options: &Options, host: &dyn Host) -> Result<Option<String>> {
    let current = model.graph.opset;
    let warning = lost_kernel(&model.graph, opset, options).map(|(op, since)| {
        let runtime = Target::of(options).title;
        format!("{runtime} cannot run {} from opset {since} on; the result is for other runtimes", op.name())
    });
    let Some(Refusal { cause, remedy, .. }) = attempt(model, opset, options, host)? else { return Ok(warning) };
    let remedy = remedy.map(|remedy| format!("; {remedy}")).unwrap_or_default();
    Err(Error::Option(format!("cannot convert the model from opset {current} to {opset}: {cause}{remedy}")))
}

/// The opset closest to `wanted` to which the model can be converted, with no warning. That may be its own.
/// Conversions are tried on a copy of the graph without its weights.
pub fn reachable(model: &Model, wanted: i64, options: &Options, host: &dyn Host) -> Result<i64> {
    let current = model.graph.opset;
    let mut wanted = lost_kernel(&model.graph, wanted, options).map_or(wanted, |(_, since)| since - 1);
    if wanted == current || !model.functions.is_empty() {
        return Ok(current);
    }
    let outline = excerpt::without_weights(model)?;
    while let Some(refusal) = attempt(&mut excerpt::read_answer(outline.clone())?, wanted, options, host)? {
        wanted = refusal.nearest;
    }
    Ok(wanted)
}

/// Simplifying may remove a node that cannot be lowered. Otherwise it comes second, since it would write operators
/// of the higher opset.
pub fn should_simplify_first(model: &Model, opset: i64, options: &Options, host: &dyn Host) -> Result<bool> {
    let is_lowering = opset < model.graph.opset && obstacle(model, opset).is_none();
    // Such a Reshape may take several nodes, through which less is known of the dims.
    let is_costly = || opset < 14 && model.graph.main().all_nodes().any(|node| node.flag("allowzero"));
    Ok(is_lowering && (is_costly() || reachable(model, opset, options, host)? != opset))
}

/// The first operator that the runtime could no longer run on the way up to `opset`, and from which opset on.
fn lost_kernel(graph: &Graph, opset: i64, options: &Options) -> Option<(Op, i64)> {
    let mut crossed =
        Target::of(options).lost_kernels.iter().filter(|(since, _)| (graph.opset + 1..=opset).contains(since));
    crossed.find_map(|&(since, lost)| {
        Some((graph.main().all_nodes().map(|node| node.operation().op).find(|op| lost.contains(op))?, since))
    })
}

struct Refusal {
    cause: String,
    remedy: Option<String>,
    /// The opset to try next: closer to the model's own than the one that was refused.
    nearest: i64,
}

fn attempt(model: &mut Model, target: i64, options: &Options, host: &dyn Host) -> Result<Option<Refusal>> {
    let current = model.graph.opset;
    if target == current {
        return Ok(None);
    }
    if let Some(cause) = obstacle(model, target) {
        return Ok(Some(Refusal { cause, remedy: None, nearest: current }));
    }
    let inference = Inference::new(&mut model.graph, &model.opset_imports, options, host);
    // Models had opset 1 before they imported any.
    let mut converter = Converter { source: current.max(1), target, inference, host, refusal: None };
    if current >= OLDEST_OPSET {
        converter.inference.scope(&mut model.graph, ScopeId::MAIN)?;
    }
    model.graph.opset = target;
    converter.all_nodes(&mut model.graph)?;
    if current == 0 {
        model.opset_imports.push(OpsetImport::new("", target));
    }
    model.opset_imports.iter_mut().filter(|import| import.domain.is_empty()).for_each(|import| import.version = target);
    model.ir_version = if target > current {
        model.ir_version.max(first_ir_version(target))
    } else {
        // Tools that stop at an old opset stop at the IR of its time too.
        model.ir_version.min(first_ir_version(target.max(first_opset_of_types(&model.graph))))
    };
    Ok(converter.refusal)
}

fn obstacle(model: &Model, target: i64) -> Option<String> {
    let current = model.graph.opset;
    let has_standard_nodes = || model.graph.main().all_nodes().any(|node| node.domain().is_empty());
    if current.max(target) > NEWEST_OPSET {
        Some(format!("fastsim knows opsets up to {NEWEST_OPSET}"))
    } else if target < current.clamp(1, LOWEST_OPSET) {
        Some(format!("an opset can be lowered only as far as {LOWEST_OPSET}"))
    } else if current <= 0 && model.ir_version >= 3 && has_standard_nodes() {
        Some("it imports no standard opset".into())
    } else {
        model.functions.first().map(|function| format!("the function {:?} was not inlined", function.id.name))
    }
}

struct Converter<'h> {
    source: i64,
    target: i64,
    inference: Inference<'h>,
    host: &'h dyn Host,
    /// Of the node that gets least far.
    refusal: Option<Refusal>,
}

/// Why a node cannot cross from one version of its operator to the next, and the opset of the later of the two.
pub type Stop = (String, i64);

impl Converter<'_> {
    fn all_nodes(&mut self, graph: &mut Graph) -> Result<()> {
        let nodes: Vec<NodeId> = graph.main().all_nodes().map(|node| node.id).collect();
        for (index, id) in nodes.into_iter().enumerate() {
            if index % 1024 == 0 {
                self.host.poll()?;
            }
            if graph.node(id).is_removed() {
                continue;
            }
            if graph.node(id).domain().is_empty() {
                let node = graph.node(id);
                let name = Some(&node.label().name).filter(|name| !name.is_empty());
                let name = name.or(node.outputs().next().map(|output| output.name())).cloned().unwrap_or_default();
                let operator = node.op_type().to_owned();
                if let Err(stop) = self.node(graph, id)? {
                    self.refuse(&format!("{operator} is in the way, at {name:?}"), stop);
                    continue;
                }
            }
            // Inference knows neither the oldest opsets nor the experiments, so there it follows the conversion.
            if self.source < experiments::END {
                self.infer(graph, id)?;
            }
        }
        Ok(())
    }

    fn infer(&mut self, graph: &mut Graph, id: NodeId) -> Result<()> {
        let node = graph.node(id);
        if self.target < OLDEST_OPSET || node.is_removed() || node.subgraphs().next().is_some() {
            return Ok(());
        }
        self.inference.enter(graph, id)?;
        self.inference.node(graph, id)
    }

    fn refuse(&mut self, subject: &str, (why, version): Stop) {
        let is_raising = self.target > self.source;
        let nearest = if is_raising { version - 1 } else { version.min(self.source) };
        if self
            .refusal
            .as_ref()
            .is_some_and(|worst| worst.nearest.abs_diff(self.source) <= nearest.abs_diff(self.source))
        {
            return;
        }
        let opset = |opset: i64| self.host.spell("opset", &[&opset.to_string()]);
        let remedy = if why == EMPTY_AXIS.0 {
            format!("use {}, or {}", opset(14), self.host.spell("nonempty_dims", &[]))
        } else {
            format!("the {} that would do is {}", if is_raising { "highest" } else { "lowest" }, opset(nearest))
        };
        self.refusal = Some(Refusal { cause: format!("{subject}: {why}"), remedy: Some(remedy), nearest });
    }

    fn node(&mut self, graph: &mut Graph, id: NodeId) -> Result<Result<(), Stop>> {
        let (node, is_raising) = (graph.node(id), self.target > self.source);
        let (name, op) = (node.op_type().to_owned(), node.operation().op);
        let versions = history(&name);
        if in_force(versions, self.source).is_none() {
            let (first_new, outcome) = (graph.capacity().0, legacy::unofficial(graph, id, self.source, self.target));
            (first_new..graph.capacity().0).try_for_each(|new| self.infer(graph, NodeId::new(new)))?;
            return Ok(outcome);
        }
        let crossed = self.source.min(self.target) + 1..=self.source.max(self.target);
        let mut steps: Vec<&Signature> = versions.iter().filter(|version| crossed.contains(&version.since)).collect();
        if !is_raising {
            steps.reverse();
        }
        for later in steps {
            let (version, earlier) = (later.since, in_force(versions, later.since - 1));
            let (from, to) = if is_raising { (earlier, Some(later)) } else { (Some(later), earlier) };
            let from = from.expect("the operator exists where the node comes from");
            let reached = if is_raising { version } else { version - 1 };
            // What is wrong with a node from the start is not the conversion's to refuse.
            let was_valid = from.misfit(graph.node(id)).is_none();
            let first_new = graph.capacity().0;
            let conversion = match (versions::change(&name, version), to) {
                (Some(change), _) => {
                    if is_raising {
                        change.up
                    } else {
                        change.down
                    }
                }
                (None, None) if expand::of(op).is_some() => expand::of(op),
                (None, None) => return Ok(Err((format!("the operator is new in opset {version}"), version))),
                (None, _) => {
                    return Ok(Err((format!("no conversion is known for its change in opset {version}"), version)));
                }
            };
            if let Some(Err(Reason(why))) = conversion.map(|conversion| rewrite_with(conversion, graph, id, from)) {
                return Ok(Err((why.into(), version)));
            }
            let is_replaced = graph.node(id).is_removed() || graph.node(id).operation().op != op;
            let added = (first_new..graph.capacity().0).map(NodeId::new);
            for new in added.chain(is_replaced.then_some(id)).collect::<Vec<_>>() {
                self.infer(graph, new)?;
                if let Some(stop) = self.unfit_part(graph.node(new), version) {
                    return Ok(Err(stop));
                }
            }
            let Some(to) = to.filter(|_| !is_replaced) else { break };
            drop_defaults(graph, id, from, to);
            if let Some(misfit) = to.misfit(graph.node(id)).filter(|_| was_valid) {
                return Ok(Err((format!("{misfit} at opset {reached}"), version)));
            }
        }
        Ok(Ok(()))
    }

    /// For a node that a conversion at `version` has added.
    fn unfit_part(&self, part: Node, version: i64) -> Option<Stop> {
        let versions = history(part.op_type());
        let misfit = in_force(versions, self.target).filter(|_| !part.is_removed())?.misfit(part)?;
        let fits = versions.iter().find(|later| later.since > self.target && later.misfit(part).is_none());
        let why = format!("it takes {} to write it out, and {misfit} at opset {}", part.op_type(), self.target);
        Some((why, fits.map_or(version, |later| later.since.min(version))))
    }
}

fn rewrite_with(conversion: Conversion, graph: &mut Graph, id: NodeId, version: &Signature) -> Result<(), Reason> {
    crate::ir::ensure(version.is_complete(graph.node(id)), "an input or an output is missing")?;
    graph.set_status(id, Status::Sound);
    let patch = conversion(graph.node(id))?;
    rewrite::apply(graph, id, patch);
    Ok(())
}

/// Drops the attributes that the next version lacks, where they state what would be meant without them.
fn drop_defaults(graph: &mut Graph, id: NodeId, from: &Signature, to: &Signature) {
    let is_needless = |attribute: &_| !to.has_attribute(attribute) && from.has_as_default(attribute);
    if graph.node(id).attributes().iter().any(is_needless) {
        let mut operation = graph.node(id).operation().clone();
        operation.attributes.retain(|attribute| !is_needless(attribute));
        graph.set_operation(id, operation);
    }
}

/// The version of the IR that was released with an opset.
fn first_ir_version(opset: i64) -> i64 {
    const FIRST_OPSETS: [i64; 11] = [9, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28];
    3 + FIRST_OPSETS.partition_point(|&first| first <= opset) as i64
}

/// The opset that came with the newest element type in the graph. Operators of other domains may take any.
fn first_opset_of_types(graph: &Graph) -> i64 {
    let first_opset = |dtype: DType| match dtype.0 {
        ..=16 => 1,
        17..=20 => 19,
        21 | 22 => 21,
        23 => 23,
        24 => 24,
        25 | 26 => 25,
        _ => NEWEST_OPSET,
    };
    let dtypes = graph.main().all_scopes().flat_map(Scope::values).filter_map(|value| value.dtype().ok());
    dtypes.map(first_opset).max().unwrap_or(1)
}
