//! Carrying out a patch.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::patch::Fate;
use super::{Draft, Expr, Patch};
use crate::ir::{Elements, Graph, Label, NodeId, Place, ScopeId, Tensor, ValueId, suffixed};

/// Returns the nodes that are new or changed, in order.
pub fn apply(graph: &mut Graph, anchor: NodeId, patch: Patch) -> Vec<NodeId> {
    let mut inserter = Inserter::new(anchor, patch.ahead_of.unwrap_or(anchor));
    let absorbed: Vec<_> = patch.absorbed.iter().map(|(old, new)| inserter.stand_in(graph, *old, new)).collect();
    let mut freed: Vec<ValueId> = absorbed.iter().flat_map(|&(old, new)| [old, new]).collect();
    match &patch.fate {
        Fate::Become(draft) => {
            freed.extend(inserter.redraft(graph, draft));
            inserter.touched.push(anchor);
        }
        Fate::Forward(values) => {
            for (slot, value) in values.iter().enumerate() {
                if let Some(old) = graph.node(anchor).optional_output(slot).filter(|old| old.is_used()) {
                    let old = old.id;
                    let (old, new) = inserter.stand_in(graph, old, value);
                    graph.replace_value(old, new);
                    freed.push(new);
                }
            }
            freed.extend(graph.node(anchor).outputs().map(|output| output.id));
        }
        Fate::Inline { body, arguments, results } => freed.extend(inserter.inline(graph, *body, arguments, results)),
    }
    absorbed.into_iter().for_each(|(old, new)| graph.replace_value(old, new));
    graph.remove_unused(freed);
    inserter.touched
}

/// Turns `node` into `draft`. Returns its former inputs, which the caller removes if they are now unused.
pub fn redraft(graph: &mut Graph, node: NodeId, draft: &Draft) -> Vec<ValueId> {
    Inserter::new(node, node).redraft(graph, draft)
}

/// Adds the nodes of `expr` ahead of `anchor`.
pub fn insert(graph: &mut Graph, anchor: NodeId, expr: &Expr) -> ValueId {
    Inserter::new(anchor, anchor).value(graph, expr).expect("it is not omitted")
}

/// Adds drafts to the graph, under names derived from the anchor's.
struct Inserter {
    anchor: NodeId,
    ahead_of: NodeId,
    built: FxHashMap<*const Draft, NodeId>,
    touched: Vec<NodeId>,
}

impl Inserter {
    fn new(anchor: NodeId, ahead_of: NodeId) -> Self {
        Self { anchor, ahead_of, built: FxHashMap::default(), touched: Vec::new() }
    }

    fn redraft(&mut self, graph: &mut Graph, draft: &Draft) -> Vec<ValueId> {
        let inputs: Vec<_> = draft.inputs.iter().map(|input| self.value(graph, input)).collect();
        graph.set_operation(self.anchor, draft.operation.clone());
        if let Some(source) = draft.heir_of.filter(|&source| source != self.anchor) {
            graph.set_label(self.anchor, graph.node(source).label().clone());
        }
        graph.set_inputs(self.anchor, &inputs).into_vec()
    }

    /// Puts the nodes of `body` in the anchor's place. Returns the values that may now be unused.
    fn inline(&mut self, graph: &mut Graph, body: ScopeId, arguments: &[Expr], results: &[Expr]) -> Vec<ValueId> {
        let outer = graph.node(self.anchor).scope().id;
        self.touched.extend(graph.scope(body).nodes().map(|node| node.id));
        let constants: Vec<ValueId> = graph.scope(body).initializers().map(|value| value.id).collect();
        self.touched.iter().for_each(|&node| graph.move_node(node, Place::Before(self.anchor)));
        constants.into_iter().for_each(|constant| graph.hoist(constant, outer));
        let mut freed: Vec<ValueId> = graph.take_outputs(body).into_iter().map(|(value, _)| value).collect();
        let results: Vec<_> = results.iter().map(|result| self.value(graph, result)).collect();
        let mut bound = FxHashMap::default();
        for (input, argument) in graph.scope(body).inputs().map(|it| it.id).zip(arguments).collect::<Vec<_>>() {
            let argument = self.value(graph, argument).expect("an input of a subgraph has a value");
            graph.replace_value(input, argument);
            bound.insert(input, argument);
        }
        for (slot, result) in results.into_iter().enumerate() {
            if let (Some(old), Some(result)) = (graph.node(self.anchor).optional_output(slot), result) {
                graph.replace_value(old.id, bound.get(&result).copied().unwrap_or(result));
                freed.push(result);
            }
        }
        graph.remove_node(self.anchor);
        freed.into_iter().chain(bound.into_values()).collect()
    }

    /// `old` and the value that is to replace it, which takes its name if it is new.
    fn stand_in(&mut self, graph: &mut Graph, old: ValueId, expr: &Expr) -> (ValueId, ValueId) {
        let new = self.value(graph, expr).expect("a value that is read is replaced");
        if expr.existing().is_none() && !graph.value(new).is_output() {
            graph.rename(new, graph.value(old).name().clone());
        }
        // Inference cannot find out again what a plugin's operator yields.
        if matches!(expr, Expr::New(..)) {
            graph.set_fact(new, graph.value(old).fact().clone());
        }
        (old, new)
    }

    fn value(&mut self, graph: &mut Graph, expr: &Expr) -> Option<ValueId> {
        match expr {
            Expr::Omitted => None,
            Expr::Existing(value) => Some(*value),
            Expr::Constant(tensor) => {
                let anchor = graph.node(self.anchor);
                let name = match tensor.name().is_empty() {
                    true => suffixed(anchor.output().name(), "const"),
                    false => tensor.name().clone(),
                };
                Some(graph.add_constant(anchor.scope().id, name, in_memory_if_small(tensor)))
            }
            Expr::New(draft, slot) => {
                // An unrolled loop is too deep for recursion.
                let mut pending = vec![draft];
                while let Some(&next) = pending.last().filter(|_| !self.built.contains_key(&Rc::as_ptr(draft))) {
                    let mut inputs =
                        next.inputs.iter().filter_map(|it| if let Expr::New(it, _) = it { Some(it) } else { None });
                    match inputs.find(|input| !self.built.contains_key(&Rc::as_ptr(input))) {
                        Some(input) => pending.push(input),
                        None => self.node(graph, pending.pop().unwrap_or(next)),
                    }
                }
                graph.node(self.built[&Rc::as_ptr(draft)]).optional_output(*slot).map(|output| output.id)
            }
        }
    }

    fn node(&mut self, graph: &mut Graph, draft: &Rc<Draft>) {
        let inputs: Vec<_> = draft.inputs.iter().map(|input| self.value(graph, input)).collect();
        let (anchor, suffix) = (graph.node(self.anchor), draft.operation.op_type());
        let name = suffixed(anchor.output().name(), suffix);
        let stem = Some(&anchor.label().name).filter(|stem| !stem.is_empty());
        let label = Label { name: stem.map(|stem| suffixed(stem, suffix)).unwrap_or_default(), ..Label::default() };
        let heir = draft.heir_of.filter(|&source| source != self.anchor);
        let label = heir.map_or(label, |source| graph.node(source).label().clone());
        let node = graph.add_node(Place::Before(self.ahead_of), draft.operation.clone(), label);
        graph.set_inputs(node, &inputs);
        for _ in 0..draft.outputs {
            graph.add_node_output(node, name.clone());
        }
        self.built.insert(Rc::as_ptr(draft), node);
        self.touched.push(node);
    }
}

/// Small tensors are read again and again, so whatever is pending on one is carried out now.
fn in_memory_if_small(tensor: &Tensor) -> Tensor {
    match tensor.elements() {
        Elements::Raw(data) if tensor.is_small() => match data.read_all() {
            Ok(std::borrow::Cow::Owned(bytes)) => tensor.with(tensor.dims(), Elements::Raw(bytes.into())),
            _ => tensor.clone(),
        },
        _ => tensor.clone(),
    }
}
