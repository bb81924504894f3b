//! Inference of element types, shapes, and the contents of small integer tensors.
//!
//! A fact holds in every run in which the original model gets as far as computing the value. There is one file
//! for each family of operators. Where onnxruntime and the specification differ, the answer is unknown.

mod claims;
mod contents;
mod contrib;
mod control;
mod dtypes;
mod indexing;
mod inputs;
mod layers;
mod linear;
pub mod movement;
mod outside;
mod proofs;
mod views;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

pub use self::claims::Claim;
pub use self::indexing::slice_extent;
use self::proofs::Proofs;
pub use self::views::{open_axis, shape_axes};
use crate::dim::{Dim, broadcast};
use crate::ir::{
    Class, Fact, Graph, Known, MAX_RANK, Node, NodeId, Op, OpsetImport, Reason, ScopeId, Shape, Status, Trait, Value,
    ValueId,
};
use crate::ops::control::Layout;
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
    /// The facts of the inputs as they are declared.
    inputs: Vec<(ValueId, Fact)>,
    proofs: Proofs,
    /// What the nodes inferred since the last [`Self::learn`] demand of the dims.
    claims: Vec<(ScopeId, Claim)>,
    /// What the host has answered, by question.
    answers: FxHashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl<'h> Inference<'h> {
    /// Gives the model's inputs their facts.
    pub fn new(graph: &mut Graph, imports: &[OpsetImport], options: &Options, host: &'h dyn Host) -> Self {
        let (inputs, (proofs, claims, answers)) = (inputs::declared(graph, options), Default::default());
        let this = Self { host, imports: imports.to_vec(), inputs, proofs, claims, answers };
        this.bind_inputs(graph);
        this
    }

    /// Takes in what the nodes inferred so far prove. Says whether anything was news, so that they may know more now.
    pub fn learn(&mut self, graph: &mut Graph) -> bool {
        let is_news = self.proofs.add_all(graph, self.claims.drain(..));
        if is_news {
            self.bind_inputs(graph);
        }
        is_news
    }

    /// Takes these for proved until [`Self::forget`].
    pub fn suppose(&mut self, graph: &mut Graph, claims: &[(ScopeId, Claim)]) {
        self.claims.extend_from_slice(claims);
        self.learn(graph);
    }

    pub fn proves(&self, graph: &Graph, (scope, claim): &(ScopeId, Claim)) -> bool {
        self.proofs.imply(graph.scope(*scope), claim)
    }

    /// Goes back to the declarations. Says whether more than those was known.
    pub fn forget(&mut self, graph: &mut Graph) -> bool {
        let knew_more = !std::mem::take(&mut self.proofs).is_empty();
        self.bind_inputs(graph);
        knew_more
    }

    fn bind_inputs(&self, graph: &mut Graph) {
        for (input, mut fact) in self.inputs.iter().cloned() {
            self.proofs.refine(graph.main(), &mut fact);
            graph.set_fact(input, fact);
        }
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
        if !graph.node(node).op().is(Trait::ControlFlow) {
            return Ok(Vec::new());
        }
        self.bind_body(graph, node)?;
        Ok(graph.node(node).subgraphs().map(|scope| scope.id).collect())
    }

    /// Gives facts to the outputs of a node that has been entered.
    pub fn node(&mut self, graph: &mut Graph, id: NodeId) -> Result<()> {
        let node = graph.node(id);
        let facts = match node.op() {
            Op::Unknown if node.domain() == "ai.onnx.ml" => self.ask_onnx(node)?.unwrap_or_else(|| stated_types(node)),
            Op::Unknown => stated_types(node),
            op => match facts(node) {
                Some(Ok(facts)) => facts,
                Some(Err(conflict)) => {
                    let types = stated_types(node);
                    graph.set_status(id, Status::Malformed(conflict));
                    types
                }
                None if op.is_standard(node.opset()) => self.ask_onnx(node)?.unwrap_or_default(),
                None => stated_types(node),
            },
        };
        let (node, mut facts) = (graph.node(id), facts);
        claims::of(node, facts.first(), &mut |claim| self.claims.push((node.scope().id, claim)));
        // In the main graph the inputs bring in what is proved of their symbols. A result of control flow has lost it.
        if node.scope().id != ScopeId::MAIN || node.op().is(Trait::ControlFlow) || self.proofs.has_formulas() {
            facts.iter_mut().for_each(|fact| self.proofs.refine(node.scope(), fact));
        }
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

/// All that is believed of what a model states about an unknown operator. Runtimes check types, but never shapes.
fn stated_types(node: Node) -> Facts {
    let fact = |output: Value| {
        let as_output = output.is_output().then(|| output.scope().declared_outputs().find(|(it, _)| *it == output));
        match output.declaration().filter(|it| it.is_typed()).or(as_output.flatten().map(|(_, declared)| declared)) {
            // A rewrite wrote this node, and left it the facts of the value that it replaced.
            _ if node.operation().op == Op::Unknown && output.dtype().is_ok() => output.fact().clone(),
            stated => stated.map(Fact::of_type).unwrap_or_default(),
        }
    };
    node.output_slots().map(|output| output.map(fact).unwrap_or_default()).collect()
}

fn check_form(node: Node) -> Known<()> {
    use crate::ir::ensure;
    let (op, listed) = (node.op(), node.input_slots().len());
    if op == Op::Unknown {
        return Ok(());
    }
    let required = if op.arity().is_variadic { listed.max(1) } else { op.arity().required };
    ensure((0..required).all(|slot| node.optional_input(slot).is_some()), "an input is missing")?;
    ensure(listed <= op.arity().most_inputs, "it has too many inputs")?;
    ensure(node.output_slots().len() <= op.arity().most_outputs, "it has too many outputs")?;
    let may_omit_first = op.is(Trait::Recurrent) || op.is(Trait::ControlFlow);
    let has_outputs = if may_omit_first { node.outputs().next().is_some() } else { node.optional_output(0).is_some() };
    ensure(has_outputs && (op != Op::Split || node.output_slots().all(|slot| slot.is_some())), "an output is missing")?;
    if !op.is(Trait::ControlFlow) {
        return ensure(node.subgraphs().next().is_none(), "it has a subgraph");
    }
    Layout::of(node)?;
    ensure(node.subgraphs().count() == 1 + usize::from(op == Op::If), "it has too many subgraphs")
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
        fact.is_loose_scalar = fact.shape.is_none() && yields_loose_scalar(node);
        fact.contents = contents::of_output(node, shapes.get(..slot).unwrap_or_default(), &fact).ok();
        fact
    };
    Some(Ok((0..node.output_slots().len()).map(fact).collect()))
}

fn yields_loose_scalar(node: Node) -> bool {
    let is_scalar = |input: Value| input.fact().is_loose_scalar || input.rank() == Ok(0);
    match node.op().class() {
        Class::Unary => is_scalar(node.input(0)),
        class => class == Class::Broadcast && node.inputs().all(is_scalar),
    }
}

fn shapes(node: Node) -> Option<Inferred<Shapes>> {
    use Op::*;
    let shape = match node.op() {
        op if op.class() == Class::Unary || op.is(Trait::KeepsShape) => return Some(same_as_input(node)),
        op if op.class() == Class::Reduce => layers::reduce(node),
        // PRelu's slope cannot enlarge its input by the specification, but can in onnxruntime.
        op if op.class() == Class::Broadcast => broadcast_values(node.inputs()),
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
        Conv | ConvInteger | FusedConv | QLinearConv => layers::convolution(node),
        ConvTranspose => layers::transposed_convolution(node),
        Resize | Upsample => layers::resize(node),
        GridSample | OrtGridSample => layers::grid_sample(node),
        DynamicQuantizeMatMul | GemmFastGelu | MatMul | MatMulInteger | MatMulIntegerToFloat | QLinearMatMul => {
            linear::product(node)
        }
        FusedGemm | Gemm | QGemm => linear::gemm(node),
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

fn same_as_input(node: Node) -> Inferred<Shapes> {
    Ok(smallvec![node.input(0).fact().shape.clone().ok_or(Stuck::Unknown)?; node.output_slots().len()])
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

fn broadcast_values<'g>(values: impl Iterator<Item = Value<'g>>) -> Inferred {
    let (mut shape, mut has_loose_scalar) = (Vec::new(), false);
    for value in values {
        match value.fact().is_loose_scalar {
            true => has_loose_scalar = true,
            false => shape = broadcast(&shape, value.shape()?).ok_or(SHAPES_CONFLICT)?,
        }
    }
    if has_loose_scalar && shape.is_empty() { Err(Stuck::Unknown) } else { Ok(shape) }
}
