//! Rotating the residual stream of a language model, so that no channel of it is much larger than the others.
//!
//! The stream `x` becomes `x Q`. Weights that write to it take `Q` in. Those that read it take `Qᵀ`, and the gain of
//! the norm between. So the model computes what it did, and as fast.

use faer::MatRef;
use indexmap::{IndexMap, IndexSet};

use super::kinds::{self, Kind};
use super::plan::matrix_of;
use super::stream::{self, Affine, Port, Search, Stream};
use super::{Adapters, Context, readers};
use crate::Result;
use crate::ir::{DType, Graph, Node, NodeId, Op, Tensor, User, Value, ValueId, suffixed};
use crate::ops::weights;
use crate::rewrite::Rule;
use crate::weights::Scratch;
use crate::weights::dense::{self, Dense};

pub static ROTATE_STREAM: Rule =
    Rule::pass("rotate-stream", "Before calibrated quantizing, rotate the residual stream of a language model").lossy();

/// No layer of a narrower stream is quantized.
const MIN_WIDTH: usize = 16;

/// Says whether it changed the graph, whose values have their facts.
pub fn rotate(graph: &mut Graph, context: &mut Context) -> Result<bool> {
    let mut found = readers::find(graph);
    found.retain(|id, _| !context.adapters.contains(id));
    // It pays only where the calibration is like real use, as generated tokens are and noise is not.
    if !kinds::classify(graph, &found).iter().any(|&(kind, _)| kind == Kind::Head) {
        return Ok(false);
    }
    let Some((stream, width)) = longest_stream(graph, context) else { return Ok(false) };
    let subject = |graph: &Graph| format!("the stream through {:?}", graph.value(stream.values[0]).name());
    let (host, adapters) = (context.host, &mut context.adapters);
    let edit = |graph: &mut Graph| {
        host.announce("Rotating the residual stream")?;
        Rotation { graph, turn: dense::rotation(width), adapters }.apply(&stream)
    };
    Ok(context.ledger.edit(graph, &ROTATE_STREAM, subject, edit).transpose()?.is_some())
}

fn longest_stream(graph: &Graph, context: &Context) -> Option<(Stream, usize)> {
    let may_end_norm = |node: &Node| stream::is_norm(*node) || node.op() == Op::Mul;
    let (mut seen, mut streams) = (IndexSet::new(), Vec::new());
    for seed in graph.main().nodes().filter(may_end_norm).flat_map(Node::inputs) {
        if let Some(width) = stream::width_of(seed).filter(|&width| width >= MIN_WIDTH && !seen.contains(&seed.id)) {
            let stream = Search { width, excluded: context.excluded }.from(seed);
            seen.extend(stream.values.iter().copied());
            streams.extend(stream.is_worth_rotating().then_some((stream, width)));
        }
    }
    streams.into_iter().max_by_key(|(stream, _)| stream.exits.layers.len())
}

struct Rotation<'a> {
    graph: &'a mut Graph,
    turn: Dense,
    adapters: &'a mut Adapters,
}

impl Rotation<'_> {
    fn apply(mut self, stream: &Stream) -> Result<()> {
        // First, while the uses are those that the search saw.
        self.add_borders(stream);
        let back = self.turn.transpose().to_owned();
        for (layer, affine) in &stream.exits.layers {
            self.absorb(*layer, affine, &back, stream.values.contains(&self.graph.node(*layer).output().id))?;
        }
        for &(port, axis) in &stream.written {
            self.transform(port, axis, back.as_ref())?;
        }
        for &norm in &stream.exits.norms {
            let (x, gain) = (self.graph.node(norm).input(0).id, self.graph.node(norm).input(1));
            let width = self.turn.nrows();
            let ones = Tensor::from_floats(dtype_of(gain), &[width as i64], vec![1.0; width]);
            let ones = self.add_constant(gain.id, "ones", ones);
            let freed = self.graph.set_inputs(norm, &[Some(x), Some(ones)]);
            self.graph.remove_unused(freed.into_vec());
        }
        for &(step, slot) in &stream.exits.steps {
            let (result, operand) = (self.graph.node(step).output().id, self.graph.node(step).input(slot).id);
            self.graph.replace_value(result, operand);
            self.graph.remove_unused(vec![result]);
        }
        Ok(())
    }

    /// Puts a product with the rotation wherever something other than a weight meets the stream.
    fn add_borders(&mut self, stream: &Stream) {
        let entries =
            stream.entries.iter().map(|&(node, slot)| (self.graph.node(node).input(slot).id, User::Node(node), slot));
        let mut borders = IndexMap::<(ValueId, bool), Vec<_>>::new();
        for (is_entry, (value, user, slot)) in
            entries.map(|it| (true, it)).chain(stream.strangers.iter().map(|&it| (false, it)))
        {
            borders.entry((value, is_entry)).or_default().push((user, slot));
        }
        let mut matrices = IndexMap::new();
        for ((value, is_entry), uses) in borders {
            let dtype = dtype_of(self.graph.value(value));
            let matrix = *matrices.entry((dtype.0, is_entry)).or_insert_with(|| {
                let matrix = tensor_of(if is_entry { self.turn.as_ref() } else { self.turn.transpose() }, dtype);
                self.add_constant(value, "rotation", matrix)
            });
            self.adapters.insert(matrix);
            self.interpose(value, Op::MatMul, matrix, uses);
        }
    }

    /// Lets a layer read the rotated stream, with no gain or bias ahead of it. `writes` says that it also feeds the stream.
    fn absorb(&mut self, layer: NodeId, Affine { gain, bias }: &Affine, back: &Dense, writes: bool) -> Result<()> {
        let (node, width) = (self.graph.node(layer), gain.len());
        let axis = weights::summed(node).expect("it is a plain layer").axis;
        if bias.iter().any(|&bias| bias != 0.0) {
            let (result, scratch) = (node.output(), &self.graph.scratch);
            let row = Dense::from_fn(1, width, |_, at| bias[at] as f32);
            let shift = transformed(constant(node.input(1)), axis, row.as_ref(), scratch)?;
            let shift = shift.reshaped(&[shift.count() as i64]);
            let shift = if writes { transformed(&shift, 0, back.as_ref(), scratch)? } else { shift };
            let (result, uses) = (result.id, result.uses().collect());
            let shift = self.add_constant(result, "bias", shift);
            self.interpose(result, Op::Add, shift, uses);
        }
        let scaled = Dense::from_fn(width, width, |row, column| back[(row, column)] * gain[column] as f32);
        self.transform((layer, 1), axis, scaled.as_ref())
    }

    /// Multiplies the constant at a port by `left`, along `axis`.
    fn transform(&mut self, (node, slot): Port, axis: usize, left: MatRef<f32>) -> Result<()> {
        let old = self.graph.node(node).input(slot);
        let tensor = transformed(constant(old), axis, left, &self.graph.scratch)?;
        let (old, scope, name) = (old.id, old.scope().id, old.name().clone());
        let new = self.graph.add_constant(scope, name, tensor);
        self.graph.redirect(User::Node(node), slot, new);
        self.graph.remove_unused(vec![old]);
        if self.adapters.shift_remove(&old) {
            self.adapters.insert(new);
        }
        Ok(())
    }

    fn add_constant(&mut self, beside: ValueId, suffix: &str, tensor: Tensor) -> ValueId {
        let beside = self.graph.value(beside);
        self.graph.add_constant(beside.scope().id, suffixed(beside.name(), suffix), tensor)
    }

    /// Makes some uses of `value` read `op(value, operand)`, which takes the name if one of them is an output.
    fn interpose(&mut self, value: ValueId, op: Op, operand: ValueId, uses: Vec<(User, usize)>) {
        let (name, place) = (self.graph.value(value).name().clone(), self.graph.value(value).place_after_producer());
        let other = suffixed(&name, "rotated");
        let new = self.graph.add_simple_node(place, op.into(), &[Some(value), Some(operand)], other.clone());
        if uses.iter().any(|(user, _)| matches!(user, User::Output(_))) {
            self.graph.rename(value, other);
            self.graph.rename(new, name);
        }
        uses.into_iter().for_each(|(user, slot)| self.graph.redirect(user, slot, new));
    }
}

fn constant(value: Value<'_>) -> &Tensor {
    value.constant().expect("the search found a constant")
}

fn dtype_of(value: Value) -> DType {
    value.dtype().expect("the search found floats")
}

/// `axis` is the last, or the first of a matrix.
fn transformed(tensor: &Tensor, axis: usize, left: MatRef<f32>, scratch: &Scratch) -> Result<Tensor> {
    let matrix = matrix_of(tensor, axis).expect("the search found floats");
    let data = matrix.transformed(left, &[], scratch)?;
    if matrix.is_transposed {
        return Ok(Tensor::new(tensor.dtype(), &[&tensor.dims()[..axis], &[left.nrows() as i64]].concat(), data));
    }
    let turned = Tensor::new(tensor.dtype(), &[matrix.columns as i64, left.nrows() as i64], data);
    // Only a failed read can stop this, and that ends the run.
    turned.transposed(&[1, 0], scratch).map_err(|reason| crate::Error::Invalid(reason.0.into()))
}

pub fn tensor_of(matrix: MatRef<f32>, dtype: DType) -> Tensor {
    let (rows, columns) = matrix.shape();
    Tensor::from_floats(
        dtype,
        &[rows as i64, columns as i64],
        (0..rows * columns).map(|at| matrix[(at / columns, at % columns)].into()),
    )
}
