//! Inference of element types, shapes, and the contents of small integer tensors.
//!
//! A fact holds in every run in which the original model gets as far as computing the value. There is one file
//! for each family of operators. Where onnxruntime and the specification differ, the answer is unknown.

mod contents;
mod contrib;
mod control;
mod dtypes;
mod hints;
mod indexing;
mod layers;
mod linear;
pub mod movement;
mod outside;
mod views;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

pub use self::indexing::slice_extent;
pub use self::views::shape_axes;
use crate::dim::Dim;
use crate::ir::{
    Class, Fact, Graph, Known, MAX_RANK, Name, Node, NodeId, Op, OpsetImport, Origin, Reason, ScopeId, Shape, Status,
    Value, ValueId,
};
use crate::{Host, Options, Result};

enum Stuck {
    Unknown,
    /// The node can never run.
    Conflict(&'static str),
}

impl From<Reason> for Stuck {
    fn from(_: Reason) -> Self {
        Self::Unknown
    }
}

type Inferred<T = Vec<Dim>> = std::result::Result<T, Stuck>;
/// For the first so many outputs of a node.
type Shapes = SmallVec<[Shape; 1]>;
type Facts = SmallVec<[Fact; 1]>;

pub struct Inference<'h> {
    host: &'h dyn Host,
    imports: Vec<OpsetImport>,
    /// The symbol for each name among the dims of the inputs.
    named_dims: FxHashMap<Name, Dim>,
    /// What the host has answered, by question.
    answers: FxHashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl<'h> Inference<'h> {
    /// Gives the model's inputs their facts, which never change.
    pub fn new(graph: &mut Graph, imports: &[OpsetImport], options: &Options, host: &'h dyn Host) -> Self {
        let mut this =
            Self { host, imports: imports.to_vec(), named_dims: Default::default(), answers: Default::default() };
        for input in graph.main().inputs().map(|input| input.id).collect::<Vec<_>>() {
            this.input(graph, input, options);
        }
        this
    }

    fn input(&mut self, graph: &mut Graph, input: ValueId, options: &Options) {
        let declaration = graph.value(input).declaration().cloned().unwrap_or_default();
        let fresh = if options.nonempty_dims { Dim::fresh_nonzero_size } else { Dim::fresh_size };
        let shape = declaration.shape().filter(|shape| shape.len() <= MAX_RANK).map(|shape| {
            let dims = shape.iter().enumerate().map(|(axis, declared)| {
                let dim = match (declared.extent.size(), declared.extent.name()) {
                    (Some(size), _) => size.into(),
                    (_, Some(name)) if !options.distinct_dims => {
                        self.named_dims.entry(name.clone()).or_insert_with(fresh).clone()
                    }
                    _ => fresh(),
                };
                if let Some(symbol) = dim.symbol() {
                    graph.origins.entry(symbol).or_insert(Origin {
                        input,
                        axis,
                        name: declared.extent.name().cloned(),
                    });
                }
                dim
            });
            dims.collect()
        });
        graph.set_fact(input, Fact { shape, ..Fact::of_type(&declaration) });
    }

    /// Infers every node of a scope whose inputs have their facts.
    pub fn scope(&mut self, graph: &mut Graph, scope: ScopeId) -> Result<()> {
        let mut next = graph.scope(scope).nodes().next().map(|node| node.id);
        while let Some(node) = next {
            self.enter(graph, node)?.into_iter().try_for_each(|body| self.scope(graph, body))?;
            self.node(graph, node)?;
            next = graph.node(node).next().map(|node| node.id);
        }
        Ok(())
    }

    /// Checks a node's form and gives facts to the inputs of its subgraphs. Returns those, to be inferred next.
    pub fn enter(&mut self, graph: &mut Graph, node: NodeId) -> Result<Vec<ScopeId>> {
        graph.set_status(node, Status::Sound);
        if let Err(Reason(defect)) = check_form(graph.node(node)) {
            graph.set_status(node, Status::Malformed(defect));
        }
        if !graph.node(node).op().is_control_flow() {
            return Ok(Vec::new());
        }
        self.bind_body(graph, node)?;
        Ok(graph.node(node).subgraphs().map(|scope| scope.id).collect())
    }

    /// Gives facts to the outputs of a node that has been entered.
    pub fn node(&mut self, graph: &mut Graph, id: NodeId) -> Result<()> {
        let node = graph.node(id);
        let facts = match node.op() {
            Op::Unknown if node.domain() == "ai.onnx.ml" => self.ask_onnx(node)?.unwrap_or_else(|| self.hints(node)),
            Op::Unknown => self.hints(node),
            op => match facts(node) {
                Some(Ok(facts)) => facts,
                Some(Err(conflict)) => {
                    let hints = self.hints(node);
                    graph.set_status(id, Status::Malformed(conflict));
                    hints
                }
                None if op.is_standard(node.opset()) => self.ask_onnx(node)?.unwrap_or_default(),
                None => self.hints(node),
            },
        };
        let mut facts = facts.into_iter();
        let outputs = graph.node(id).output_slots().len();
        for slot in 0..outputs {
            let fact = facts.next().unwrap_or_default();
            if let Some(output) = graph.node(id).optional_output(slot) {
                graph.set_fact(output.id, fact);
            }
        }
        Ok(())
    }
}

fn check_form(node: Node) -> Known<()> {
    use crate::ir::ensure;
    let (op, listed) = (node.op(), node.input_slots().len());
    if op == Op::Unknown {
        return Ok(());
    }
    let required = if op.is_variadic() { listed.max(1) } else { *op.inputs().start() };
    ensure((0..required).all(|slot| node.optional_input(slot).is_some()), "an input is missing")?;
    ensure(listed <= *op.inputs().end(), "it has too many inputs")?;
    ensure(node.output_slots().len() <= op.max_outputs(), "it has too many outputs")?;
    let may_omit_first = op.is_recurrent() || op.is_control_flow();
    let has_outputs = if may_omit_first { node.outputs().next().is_some() } else { node.optional_output(0).is_some() };
    ensure(has_outputs && (op != Op::Split || node.output_slots().all(|slot| slot.is_some())), "an output is missing")?;
    if op.is_control_flow() {
        control::check_form(node)
    } else {
        ensure(node.subgraphs().next().is_none(), "it has a subgraph")
    }
}

/// `None` for an operator that is not inferred here.
fn facts(node: Node) -> Option<std::result::Result<Facts, &'static str>> {
    if let Some(facts) = control::facts(node) {
        return Some(Ok(facts));
    }
    let shapes = match shapes(node)? {
        Ok(shapes) => shapes,
        Err(Stuck::Unknown) => Shapes::default(),
        Err(Stuck::Conflict(conflict)) => return Some(Err(conflict)),
    };
    if shapes.iter().flat_map(|shape| shape.iter()).any(|dim| dim.bounds().max < 0) {
        return Some(Err("its result would have a negative size"));
    }
    let fact = |slot: usize| {
        let shape = shapes.get(slot).filter(|shape| shape.len() <= MAX_RANK).cloned();
        let mut fact = Fact::tensor(dtypes::of_output(node, slot), shape);
        fact.contents = contents::of_output(node, shapes.get(..slot).unwrap_or_default(), &fact).ok();
        fact
    };
    Some(Ok((0..node.output_slots().len()).map(fact).collect()))
}

fn shapes(node: Node) -> Option<Inferred<Shapes>> {
    use Op::*;
    let shape = match node.op() {
        op if op.class() == Class::Unary => return Some(same_as_input(node, 1)),
        op if op.class() == Class::Reduce => layers::reduce(node),
        // PRelu's slope cannot enlarge its input by the specification, but can in onnxruntime.
        op if op.class() == Class::Broadcast => broadcast_values(node.inputs()),
        Bernoulli
        | CumProd
        | CumSum
        | DequantizeLinear
        | EyeLike
        | GroupNormalization
        | Hardmax
        | InstanceNormalization
        | LogSoftmax
        | LpNormalization
        | LRN
        | MeanVarianceNormalization
        | QuantizeLinear
        | RandomNormalLike
        | RandomUniformLike
        | ReverseSequence
        | RMSNormalization
        | RotaryEmbedding
        | Scatter
        | ScatterElements
        | ScatterND
        | Softmax
        | Trilu => return Some(same_as_input(node, 1)),
        Dropout => return Some(same_as_input(node, 2)),
        Split => return Some(indexing::split(node)),
        TopK => return Some(layers::top_k(node).map(|shape| smallvec![sizes(shape); 2])),
        MaxPool => return Some(layers::pool(node).map(|shape| smallvec![sizes(shape); 2])),
        BatchNormalization | DynamicQuantizeLinear | LayerNormalization | SimplifiedLayerNormalization => {
            return Some(layers::with_statistics(node));
        }
        GRU | LSTM | RNN => return Some(linear::recurrent(node)),
        Attention => return Some(linear::attention(node)),
        ArgMax | ArgMin => layers::reduce(node),
        AveragePool | LpPool => layers::pool(node),
        GlobalAveragePool | GlobalLpPool | GlobalMaxPool => layers::global_pool(node),
        Conv | ConvInteger => layers::convolution(node, 1),
        QLinearConv => layers::convolution(node, 3),
        ConvTranspose => layers::transposed_convolution(node),
        Resize | Upsample => layers::resize(node),
        GridSample => layers::grid_sample(node),
        MatMul | MatMulInteger => linear::matmul_of(node, 0, 1),
        QLinearMatMul => linear::matmul_of(node, 0, 3),
        Gemm => linear::gemm(node, 1),
        Einsum => linear::einsum(node),
        Reshape => views::reshape(node),
        Flatten => views::flatten(node),
        Squeeze => views::squeeze(node),
        Unsqueeze => views::unsqueeze(node),
        Transpose => views::transpose(node),
        DepthToSpace | SpaceToDepth => views::move_blocks(node),
        Shape => shape_axes(node).map(|axes| vec![(axes.len() as i64).into()]).map_err(Stuck::from),
        Size | OptionalHasElement | SequenceLength => Ok(Vec::new()),
        Concat => indexing::concat(node, node.inputs()),
        Slice => indexing::slice(node),
        Pad => indexing::pad(node),
        Expand => indexing::expand(node),
        Tile => indexing::tile(node),
        Gather => indexing::gather(node, "axis"),
        GatherElements => node.input(1).shape().map(<[_]>::to_vec).map_err(Stuck::from),
        GatherND => indexing::gather_nd(node),
        Compress | ConstantOfShape | Multinomial | NonMaxSuppression | NonZero | OneHot | RandomNormal
        | RandomUniform | Range => indexing::generated(node),
        _ => return contrib::shapes(node),
    };
    Some(shape.map(|shape| smallvec![sizes(shape)]))
}

fn sizes(dims: Vec<Dim>) -> Shape {
    dims.into_iter().map(Dim::into_size).collect()
}

fn same_as_input(node: Node, outputs: usize) -> Inferred<Shapes> {
    Ok(smallvec![node.input(0).fact().shape.clone().ok_or(Stuck::Unknown)?; outputs])
}

fn fresh_sizes(count: usize) -> impl Iterator<Item = Dim> {
    (0..count).map(|_| Dim::fresh_size())
}

/// An input that the table of operators does not require.
fn operand(node: Node<'_>, slot: usize) -> Inferred<Value<'_>> {
    node.optional_input(slot).ok_or(Stuck::Unknown)
}

fn require(holds: bool, conflict: &'static str) -> Inferred<()> {
    if holds { Ok(()) } else { Err(Stuck::Conflict(conflict)) }
}

const SHAPES_CONFLICT: Stuck = Stuck::Conflict("the shapes of its inputs conflict");

fn broadcast_values<'g>(mut values: impl Iterator<Item = Value<'g>>) -> Inferred {
    values.try_fold(Vec::new(), |shape, value| broadcast(&shape, value.shape()?).ok_or(SHAPES_CONFLICT))
}

/// `None` if the shapes conflict.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Option<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (lead, rest) = long.split_at(long.len() - short.len());
    lead.iter().cloned().map(Some).chain(rest.iter().zip(short).map(|(a, b)| a.broadcast(b))).collect()
}
