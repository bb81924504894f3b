//! Finding a residual stream: values that can all be rotated alike, because only weights tell their channels apart.
//!
//! The rotation keeps the mean and the length of each row. So sums, factors for each token and the statistics of a
//! norm do not notice it, whether that norm is one operator or written out.

use indexmap::IndexSet;

use super::plan::is_exact;
use crate::ir::{Class, DType, Node, NodeId, Op, Role, ScopeId, Tensor, User, Value, ValueId};
use crate::ops::{axes, weights};
use crate::options::Exclusions;
use crate::passes::decoder::selects_last_token;

/// How many nodes may lie between a norm and the layers that read it.
const MAX_DEPTH: usize = 8;
/// It takes so many layers to pay for each product that is added at the border.
const LAYERS_PER_BORDER: usize = 3;

/// An input of a node.
pub type Port = (NodeId, usize);

#[derive(Default)]
pub struct Stream {
    pub values: IndexSet<ValueId>,
    /// Weights and biases that write to it, each with the axis that runs over the channels.
    pub written: Vec<(Port, usize)>,
    pub exits: Exits,
    /// Where anything else joins it.
    pub entries: Vec<Port>,
    /// Whatever else reads it, and so needs the way back.
    pub strangers: Vec<(ValueId, User, usize)>,
}

/// The ways from a stream into layers.
#[derive(Default)]
pub struct Exits {
    /// Each reads `x * gain + bias` of the stream or of its norm.
    pub layers: Vec<(NodeId, Affine)>,
    /// These give up their gain and bias.
    pub norms: Vec<NodeId>,
    /// Nodes that apply only a gain or a bias, and so go. Each with the slot of its activation.
    pub steps: Vec<Port>,
}

#[derive(Clone)]
pub struct Affine {
    pub gain: Vec<f64>,
    pub bias: Vec<f64>,
}

pub struct Search<'a> {
    pub width: usize,
    pub excluded: &'a Exclusions<'a>,
}

impl Stream {
    pub fn is_worth_rotating(&self) -> bool {
        let left: IndexSet<ValueId> = self.strangers.iter().map(|&(value, ..)| value).collect();
        let layers = self.exits.layers.len() + self.written.len();
        !self.exits.layers.is_empty() && layers >= LAYERS_PER_BORDER * (left.len() + self.entries.len())
    }
}

pub fn width_of(value: Value) -> Option<usize> {
    value.shape().ok()?.last().map_or(Some(1), |dim| Some(dim.fixed()? as usize))
}

impl Search<'_> {
    /// The stream that `seed` is part of. It is empty if that is not computed as one.
    pub fn from(&self, seed: Value) -> Stream {
        let (graph, mut stream, mut next) = (seed.graph, Stream::default(), 0);
        stream.values.extend(self.may_join(seed).then_some(seed.id));
        while let Some(value) = stream.values.get_index(next).map(|&id| graph.value(id)) {
            next += 1;
            let producer = value.any_producer().expect("it may join");
            stream.written.extend(self.writes(producer).into_iter().flatten());
            for slot in self.carried(producer).into_iter().flatten() {
                match producer.input(slot) {
                    operand if self.may_join(operand) => _ = stream.values.insert(operand.id),
                    operand if self.is_editable(operand) => {
                        stream.written.push(((producer.id, slot), operand.rank().unwrap_or(1) - 1));
                    }
                    _ => stream.entries.push((producer.id, slot)),
                }
            }
            for (user, slot) in value.uses() {
                let reader = if let User::Node(node) = user { Some(graph.node(node)) } else { None };
                match reader {
                    Some(reader) if self.carried(reader).is_some_and(|slots| slots.contains(&slot)) => {
                        stream.values.insert(reader.output().id);
                    }
                    Some(reader) if is_blind(reader) || self.leave(reader, slot, &mut stream.exits).is_some() => {}
                    _ => stream.strangers.push((value.id, user, slot)),
                }
            }
        }
        stream
    }

    fn may_join(&self, value: Value) -> bool {
        value.any_producer().is_some_and(|node| self.carried(node).is_some() || self.writes(node).is_some())
    }

    fn is_wide(&self, value: Value) -> bool {
        width_of(value) == Some(self.width) && value.dtype().is_ok_and(|dtype| dtype.is_float() && dtype != DType::F64)
    }

    fn is_free(&self, node: Node) -> bool {
        node.is_open() && node.scope().id == ScopeId::MAIN && !self.excluded.includes(node)
    }

    /// A constant that can change without a large copy.
    fn is_editable(&self, value: Value) -> bool {
        let is_own = |it: &Tensor| it.count() > 0 && (value.use_count() == 1 || it.count() == self.width as u64);
        value.constant().is_ok_and(is_own) && !self.excluded.includes_weight(value)
    }

    /// For a node whose result is rotated if these inputs are.
    fn carried(&self, node: Node) -> Option<Vec<usize>> {
        (self.is_free(node) && node.outputs().count() == 1 && self.is_wide(node.output())).then_some(())?;
        let slots = axes::data_slots(node);
        let wide: Vec<usize> =
            slots.clone().filter(|&slot| node.optional_input(slot).is_some_and(|it| self.is_wide(it))).collect();
        let is_known = |slot| wide.contains(&slot) || node.optional_input(slot).and_then(width_of) == Some(1);
        (!wide.is_empty() && slots.into_iter().all(is_known)).then_some(())?;
        let commutes = match node.op() {
            Op::Add | Op::Sub | Op::Sum | Op::Cast | Op::Identity | Op::Neg => true,
            Op::Mul => wide.len() == 1,
            Op::Div => wide == [0],
            Op::GatherND => selects_last_token(node),
            Op::Expand | Op::Gather | Op::Slice | Op::Transpose => {
                let (from, to) = (node.input(0), node.output().rank().ok()?);
                from.constant().is_err() && axes::source(node, 0, to - 1) == Ok(Some(from.rank().ok()? - 1))
            }
            op => op.class() == Class::View,
        };
        commutes.then_some(wide)
    }

    /// For a layer or a lookup whose result is rotated if these constants are.
    fn writes(&self, node: Node) -> Option<Vec<(Port, usize)>> {
        (self.is_free(node) && self.is_wide(node.outputs().next()?)).then_some(())?;
        if node.op() == Op::Gather {
            let is_table = node.axis_or(0) == Ok(0) && node.input(0).rank() == Ok(2) && self.is_editable(node.input(0));
            return (is_table && !is_exact(node.output())).then(|| vec![((node.id, 0), 1)]);
        }
        let mut written = vec![((node.id, 1), 1 - self.summed_axis(node)?)];
        if let Some(addend) = node.optional_input(2) {
            (self.is_wide(addend) && self.is_editable(addend)).then_some(())?;
            written.push(((node.id, 2), addend.rank().ok()? - 1));
        }
        Some(written)
    }

    /// Of the weight of a plain layer, which nothing else reads.
    fn summed_axis(&self, layer: Node) -> Option<usize> {
        (matches!(layer.op(), Op::MatMul | Op::Gemm) && !layer.flag("transA")).then_some(())?;
        let weight = layer.input(1);
        let is_plain = weight.rank() == Ok(2) && weight.use_count() == 1 && self.is_editable(weight);
        is_plain.then(|| weights::summed(layer).ok().map(|summed| summed.axis))?
    }

    /// Adds to `exits`, if only layers read what `reader` makes of the stream.
    fn leave(&self, reader: Node, slot: usize, exits: &mut Exits) -> Option<()> {
        let (mut own, mut affine) =
            (Exits::default(), Affine { gain: vec![1.0; self.width], bias: vec![0.0; self.width] });
        if is_norm(reader) {
            let is_by_row = reader.axis_or(-1).ok()? + 1 == reader.input(0).rank().ok()?;
            (slot == 0 && is_by_row && self.is_free(reader)).then_some(())?;
            affine.gain = self.per_channel(reader.input(1), reader.input(0))?;
            if let Some(bias) = reader.op().slot_of(Role::Bias).and_then(|slot| reader.optional_input(slot)) {
                affine.bias = self.per_channel(bias, reader.input(0))?;
            }
            own.norms.push(reader.id);
            self.follow_all(reader.optional_output(0)?, &affine, 0, &mut own)?;
        } else {
            self.follow(reader, slot, affine, 0, &mut own)?;
        }
        exits.layers.extend(own.layers);
        exits.norms.extend(own.norms);
        exits.steps.extend(own.steps);
        Some(())
    }

    fn follow_all(&self, value: Value, affine: &Affine, depth: usize, exits: &mut Exits) -> Option<()> {
        (!value.is_output() && depth < MAX_DEPTH).then_some(())?;
        let mut readers = value.reads().filter(|(reader, _)| !matches!(reader.op(), Op::Shape | Op::Size));
        readers.try_for_each(|(reader, slot)| self.follow(reader, slot, affine.clone(), depth + 1, exits))
    }

    fn follow(&self, node: Node, slot: usize, mut affine: Affine, depth: usize, exits: &mut Exits) -> Option<()> {
        self.is_free(node).then_some(())?;
        match node.op() {
            Op::MatMul | Op::Gemm => {
                let adds_bias = affine.bias.iter().any(|&bias| bias != 0.0);
                self.summed_axis(node)
                    .filter(|_| slot == 0 && (!adds_bias || node.float("alpha").is_none_or(|it| it == 1.0)))?;
                exits.layers.push((node.id, affine));
                return Some(());
            }
            Op::Add | Op::Mul => {
                let numbers = self.per_channel(node.input(1 - slot), node.input(slot))?;
                for ((gain, bias), number) in affine.gain.iter_mut().zip(&mut affine.bias).zip(numbers) {
                    (*gain, *bias) =
                        if node.op() == Op::Add { (*gain, *bias + number) } else { (*gain * number, *bias * number) };
                }
                exits.steps.push((node.id, slot));
            }
            Op::Div | Op::Neg | Op::Sub | Op::Sum => return None,
            _ => self.carried(node).filter(|slots| *slots == [slot]).map(drop)?,
        }
        self.follow_all(node.output(), &affine, depth, exits)
    }

    /// The number for each channel, of a constant that leaves the shape of `operand` as it is.
    fn per_channel(&self, constant: Value, operand: Value) -> Option<Vec<f64>> {
        let tensor = constant.constant().ok().filter(|_| !self.excluded.includes_weight(constant))?;
        let is_row = tensor.count() == 1 || (tensor.count() == self.width as u64 && self.is_wide(constant));
        (is_row && tensor.dims().len() <= operand.rank().ok()?).then_some(())?;
        let numbers = tensor.floats().ok().filter(|numbers| numbers.iter().all(|it| it.is_finite()))?;
        Some(numbers.into_iter().cycle().take(self.width).collect())
    }
}

pub fn is_norm(node: Node) -> bool {
    matches!(node.op(), Op::LayerNormalization | Op::RMSNormalization | Op::SimplifiedLayerNormalization)
}

/// Whether the node's result is the same for a rotated input.
fn is_blind(node: Node) -> bool {
    let by_row = |node: Node| node.input(0).rank().is_ok_and(|rank| node.reduced_axes() == Ok(vec![rank - 1]));
    let sums = |node: Node| matches!(node.op(), Op::ReduceMean | Op::ReduceSum) && by_row(node);
    let is_summed = || !node.output().is_output() && node.output().readers().all(sums);
    match node.op() {
        Op::Shape | Op::Size => true,
        Op::ReduceL2 | Op::ReduceSumSquare => by_row(node),
        Op::Pow => node.input(1).scalar().is_ok_and(|power| power.to_f64() == 2.0) && is_summed(),
        Op::Mul => node.input(0) == node.input(1) && is_summed(),
        _ => sums(node),
    }
}
