//! What each weight does in a transformer, as the graph shows it, and how much its error is likely to matter.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;

use super::readers::{Reader, Use};
use crate::ir::{Class, Graph, Node, NodeId, Op, Tensor, Trait, Value, ValueId};
use crate::passes::decoder::selects_last_token;

/// How many values a search for what reads a layer's result looks at.
const MAX_REACH: usize = 96;
const MAX_STEPS: usize = 8;
/// A last layer scores tokens if it has so many results for each channel that it reads, or one for each row of the
/// largest table.
const HEAD_RATIO: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Table,
    Query,
    Key,
    Value,
    /// Several of those three in one matrix.
    Packed,
    AttentionOutput,
    Gate,
    Up,
    Down,
    Head,
    /// It changes the basis of other weights.
    Adapter,
    Other,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Table => "Tables",
            Self::Query => "Query projections",
            Self::Key => "Key projections",
            Self::Value => "Value projections",
            Self::Packed => "Packed projections of attention",
            Self::AttentionOutput => "Output projections of attention",
            Self::Gate => "Gate projections",
            Self::Up => "Up projections",
            Self::Down => "Down projections",
            Self::Head => "Heads",
            Self::Adapter => "Changes of basis",
            Self::Other => "Other layers",
        }
    }

    /// The drift that one matrix causes at four bits, in proportion. For a table or a head, as a share of all layers'.
    /// These were measured on SmolLM2 and GPT-2, where the first block and the last count double.
    fn harm(self) -> f64 {
        match self {
            Self::Query => 0.2,
            Self::Key => 0.3,
            Self::AttentionOutput => 0.45,
            Self::Value => 0.6,
            Self::Packed | Self::Gate | Self::Adapter | Self::Other => 1.0,
            Self::Up | Self::Down => 1.55,
            Self::Table => 0.03,
            Self::Head => 0.3,
        }
    }
}

/// The kind of each weight, and the drift that it is expected to cause.
pub fn classify(graph: &Graph, found: &IndexMap<ValueId, Vec<Reader>>) -> Vec<(Kind, f64)> {
    let is_layer = |reader: &&Reader| reader.role != Use::Table;
    let layers: FxHashSet<NodeId> = found.values().flatten().filter(is_layer).map(|reader| reader.node).collect();
    let tables = found.iter().filter(|(_, readers)| !readers.iter().all(|reader| is_layer(&reader)));
    let tokens = tables.filter_map(|(&id, _)| graph.value(id).constant().ok()).max_by_key(|table| table.count());
    let is_head = |it: &Tensor, axis: usize| {
        let scores_table = || tokens.is_some_and(|table| table.dims()[0] == it.dims()[1 - axis]);
        is_wider(it, axis, HEAD_RATIO) || (is_wider(it, axis, 2) && scores_table())
    };
    let kind = |(&weight, readers): (&ValueId, &Vec<Reader>)| match readers.iter().find(is_layer) {
        None => Kind::Table,
        Some(reader) if reader.role == Use::Left => Kind::Other,
        Some(reader) => {
            let is_wide = graph.value(weight).constant().is_ok_and(|it| is_head(it, reader.axis));
            kind_of(graph.node(reader.node), is_wide, &layers)
        }
    };
    let kinds: Vec<Kind> = found.iter().map(kind).collect();
    let (blocks, mut block) = (kinds.iter().filter(|&&kind| kind == Kind::Down).count(), 0);
    let is_table = |kind| matches!(kind, Kind::Table | Kind::Head);
    let mut harms = Vec::new();
    for &kind in &kinds {
        let is_at_edge = block == 0 || block + 1 >= blocks;
        harms.push(if is_table(kind) { 0.0 } else { kind.harm() * if is_at_edge { 2.0 } else { 1.0 } });
        block += usize::from(kind == Kind::Down);
    }
    let all = harms.iter().sum::<f64>().max(1.0);
    kinds
        .into_iter()
        .zip(harms)
        .map(|(kind, own)| (kind, if is_table(kind) { kind.harm() * all } else { own }))
        .collect()
}

/// Whether a matrix has `ratio` results for each term of the sum along `axis`.
pub fn is_wider(matrix: &Tensor, axis: usize, ratio: u64) -> bool {
    matrix.dims().len() == 2 && matrix.dims()[1 - axis] as u64 >= ratio * matrix.dims()[axis] as u64
}

fn kind_of(layer: Node, is_wide: bool, layers: &FxHashSet<NodeId>) -> Kind {
    let (operands, reaches_layer) = reach(layer, layers);
    let is_activated =
        |node: Node| node.op() != Op::Cast && (node.op().class() == Class::Unary || node.op() == Op::QuickGelu);
    let has_twin = layer.input(0).readers().any(|other| other != layer && layers.contains(&other.id));
    match operands {
        [true, false, false] => Kind::Query,
        [false, true, false] => Kind::Key,
        [false, false, true] => Kind::Value,
        _ if operands.contains(&true) => Kind::Packed,
        _ if is_wide && !reaches_layer => Kind::Head,
        _ if residual_sum(layer).is_some() => {
            let source = origins(layer.input(0)).find(|node| !only_hands_on(*node));
            let attends = |node: Node| node.op().is(Trait::Attention) || multiplies_activations(node, layers);
            if source.is_some_and(attends) { Kind::AttentionOutput } else { Kind::Down }
        }
        _ if !reaches_layer => Kind::Other,
        _ if has_twin && finished(layer).readers().any(is_activated) => Kind::Gate,
        _ => Kind::Up,
    }
}

/// Whether a layer's result becomes the queries, the keys and the values of an attention, and whether a layer reads it.
fn reach(layer: Node, layers: &FxHashSet<NodeId>) -> ([bool; 3], bool) {
    let (mut seen, mut operands, mut reaches_layer) = (IndexSet::from([layer.output().id]), [false; 3], false);
    for next in 0..MAX_REACH {
        let Some(&value) = seen.get_index(next) else { break };
        for (reader, slot) in layer.graph.value(value).reads() {
            match reader.op() {
                _ if layers.contains(&reader.id) => reaches_layer = true,
                Op::Shape | Op::Size => {}
                op if op == Op::OrtAttention || (op.is(Trait::Attention) && reader.optional_input(1).is_none()) => {
                    operands = [true; 3];
                }
                op if op.is(Trait::Attention) => operands.iter_mut().skip(slot).take(1).for_each(|it| *it = true),
                _ if multiplies_activations(reader, layers) => {
                    let mut before = origins(reader.input(0)).take_while(|node| !layers.contains(&node.id));
                    let weighs = before.any(|node| node.op().is(Trait::Softmax));
                    operands[if slot == 0 { 0 } else { 1 + usize::from(weighs) }] = true;
                }
                _ => seen.extend(reader.outputs().map(|output| output.id)),
            }
        }
    }
    (operands, reaches_layer)
}

fn multiplies_activations(node: Node, layers: &FxHashSet<NodeId>) -> bool {
    matches!(node.op(), Op::MatMul | Op::Einsum | Op::FusedMatMul)
        && !layers.contains(&node.id)
        && node.inputs().all(|input| input.constant().is_err())
}

/// The last few nodes on the way to a value.
pub fn origins(value: Value<'_>) -> impl Iterator<Item = Node<'_>> {
    let data = |node: &Node| {
        if node.op() == Op::Where {
            2
        } else {
            usize::from(node.op().class() == Class::Broadcast && node.input(0).constant().is_ok())
        }
    };
    std::iter::successors(value.any_producer(), move |node| node.optional_input(data(node))?.any_producer())
        .take(MAX_STEPS)
}

/// Whether the node at most scales, shifts or rearranges one activation.
pub fn only_hands_on(node: Node) -> bool {
    let has_one_activation = || node.inputs().filter(|input| input.constant().is_err()).count() == 1;
    match node.op() {
        Op::Add | Op::Mul => has_one_activation(),
        Op::Cast | Op::Identity | Op::Transpose => true,
        op => op.class() == Class::View || selects_last_token(node),
    }
}

/// A layer's result once it has its bias and its shape.
fn finished(layer: Node<'_>) -> Value<'_> {
    let mut value = layer.output();
    for _ in 0..MAX_STEPS {
        let Some(next) = value.readers().next().filter(|&it| value.use_count() == 1 && only_hands_on(it)) else {
            break;
        };
        value = next.output();
    }
    value
}

/// The residual stream before and after a layer's result is added to it.
pub fn residual_sum(layer: Node<'_>) -> Option<[Value<'_>; 2]> {
    let result = finished(layer);
    result.reads().find_map(|(sum, slot)| {
        let other = sum.optional_input(usize::from(slot == 0)).filter(|other| other.constant().is_err())?;
        match sum.op() {
            Op::Add | Op::Sum => Some([other, sum.output()]),
            op if op.is_skip_norm() => Some([other, sum.optional_output(3).unwrap_or(other)]),
            _ => None,
        }
    })
}
