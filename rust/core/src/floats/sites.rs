//! The graph as `dtype` sees it: places at which floats are read and given, and must all have one type.

use smallvec::SmallVec;

use super::poles;
use crate::ir::{DType, Graph, Node, NodeId, Op, Role, Scope, Trait, User, Value, ValueId};
use crate::ops::control::Layout;
use crate::ops::precision::Magnifier;
use crate::ops::schema::{history, in_force};
use crate::options::Exclusions;
use crate::targets::Target;
use crate::weights::ValueRange;

/// A node, the parameters of one, or one value's way into or out of a subgraph.
pub struct Site {
    pub node: NodeId,
    /// Identity for a way through control flow.
    pub op: Op,
    pub reads: SmallVec<[Read; 3]>,
    pub gives: SmallVec<[ValueId; 2]>,
    /// Why it does not take the new type, if it does not.
    pub hold: Option<Hold>,
    pub is_parameter: bool,
}

impl Site {
    /// The operator as it treats one operand. Some only add it to a product, or to the scores of attention.
    pub fn op_for(&self, slot: usize) -> Op {
        if matches!(self.op.role(slot), Some(Role::Addend | Role::Mask)) { Op::Add } else { self.op }
    }

    /// Whether `value` is the bounded result of a site that also hands on a sum.
    pub fn normalizes(&self, graph: &Graph, value: ValueId) -> bool {
        self.op.is_skip_norm() && graph.node(self.node).output().id == value
    }

    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.reads.iter().map(|read| read.value).chain(self.gives.iter().copied())
    }

    /// The number that a ConstantOfShape repeats, as if it were a constant that the site reads.
    pub fn fill(&self, graph: &Graph) -> Option<ValueRange> {
        let fill = (self.op == Op::ConstantOfShape).then(|| graph.node(self.node).fill_value().fill())??;
        Some(ValueRange::of(fill.to_f64()))
    }
}

#[derive(Clone, Copy)]
pub struct Read {
    pub user: User,
    pub slot: usize,
    pub value: ValueId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Asked,
    AfterAsked,
    Unknown,
    NoHalves,
    Quantized,
    LargeConstant,
    SmallConstant,
    Measured,
    Estimated,
    Overflow,
    Poles,
    RawInput,
    Sizes,
    Angles,
    Coordinates,
    GivenMask,
    AttentionMask,
    WideMask,
    Widened,
    Runtime(&'static str),
}

impl Hold {
    /// Completes "Nodes stay in float32 where".
    pub fn reason(self) -> &'static str {
        match self {
            Self::Asked => "they were to be kept",
            Self::AfterAsked => "they carry on the result of a node that was to be kept",
            Self::Unknown => "their operator or a type is unknown, or they work on sequences or on bits",
            Self::NoHalves => "no float16 is known to be safe and to run for their operator at this opset",
            Self::Quantized => "they belong to quantized arithmetic",
            Self::LargeConstant => "a constant that they depend on is too large",
            Self::SmallConstant => "a constant that they depend on is too small",
            Self::Overflow => "squares, sums and exponentials overflow, as in a written-out norm",
            Self::Measured => "calibration saw a value near the limits of float16",
            Self::Estimated => "weights and factors are large enough to make a value overflow",
            Self::Poles => "they lead to a logarithm, or to a root of or a division by a difference",
            Self::RawInput => "they take an input to an output, or to a node that stays",
            Self::Sizes => "they compute on sizes, positions or counts",
            Self::Angles => "they compute angles, as of a rotary embedding",
            Self::Coordinates => "they compute coordinates, scales or numbers that are rounded",
            Self::GivenMask => "they apply a mask that is an input, and may hold the lowest float",
            Self::AttentionMask => "they make the mask of an Attention",
            Self::WideMask => "they apply a mask that stays in float32",
            Self::Widened => "the model itself widens their input",
            Self::Runtime(reason) => reason,
        }
    }

    /// The type of a value of type `own` at a site that is held so.
    pub fn dtype(hold: Option<Self>, own: DType, target: DType) -> DType {
        match hold {
            None => target,
            Some(Self::Asked | Self::Unknown) => own,
            Some(Self::LargeConstant) if own == DType::F64 => own,
            Some(Self::SmallConstant) if target == DType::F32 => own,
            Some(_) if own == target => own,
            Some(_) => DType::F32,
        }
    }
}

/// All sites of `scope` and of the subgraphs of its control flow. But for loops, each follows those that it reads.
pub fn collect(scope: Scope, excluded: &Exclusions, target: &Target, sites: &mut Vec<Site>) {
    for node in scope.nodes() {
        let mut found = if node.op().is(Trait::ControlFlow) { ways_through(node) } else { of_node(node, target) };
        found.retain(|site| site.values().next().is_some());
        if excluded.includes(node) {
            found.iter_mut().for_each(|site| site.hold = Some(Hold::Asked));
        }
        if node.op() != Op::If {
            sites.append(&mut found);
        }
        node.subgraphs()
            .filter(|_| node.op().is(Trait::ControlFlow))
            .for_each(|body| collect(body, excluded, target, sites));
        sites.append(&mut found);
    }
}

fn site<'g>(node: Node<'g>, op: Op, reads: Vec<Read>, gives: Vec<Value<'g>>, hold: Option<Hold>) -> Site {
    let dtype = |value: ValueId| node.graph.value(value).dtype();
    let is_float = |value| dtype(value).is_ok_and(DType::is_float);
    let gives = gives.iter().map(|value| value.id);
    let is_typed = reads.iter().map(|read| read.value).chain(gives.clone()).all(|value| dtype(value).is_ok());
    Site {
        node: node.id,
        is_parameter: false,
        op,
        gives: gives.filter(|&value| is_float(value)).collect(),
        reads: reads.into_iter().filter(|read| is_float(read.value)).collect(),
        hold: if is_typed { hold } else { Some(Hold::Unknown) },
    }
}

fn input(node: Node, slot: usize) -> Option<Read> {
    Some(Read { user: User::Node(node.id), slot, value: node.optional_input(slot)?.id })
}

fn of_node(node: Node, target: &Target) -> Vec<Site> {
    let op = node.op();
    // These have a type of their own. That of a mask is made to fit afterwards.
    let hold_apart = |read: &Read| match op.role(read.slot)? {
        Role::Setting => Some(Hold::Coordinates),
        Role::Mask if op == Op::Attention => Some(Hold::AttentionMask),
        _ => None,
    };
    let is_statistic = |slot: usize| op.is(Trait::Statistics) && (slot == 1 || slot == 2);
    let (parameters, reads): (Vec<_>, _) =
        (0..node.input_slots().len()).filter_map(|slot| input(node, slot)).partition(|read| hold_apart(read).is_some());
    let gives = (0..node.output_slots().len()).filter(|&slot| !is_statistic(slot));
    let gives = gives.filter_map(|slot| node.optional_output(slot)).collect();
    let parameter = |read| Site { is_parameter: true, ..site(node, op, vec![read], Vec::new(), hold_apart(&read)) };
    let hold = (target.fails_in_half)(node).map(Hold::Runtime).or_else(|| hold_of(node));
    parameters.into_iter().map(parameter).chain([site(node, op, reads, gives, hold)]).collect()
}

/// What holds a node back whatever it reads.
fn hold_of(node: Node) -> Option<Hold> {
    Some(match (node.op(), Magnifier::at(node, 0)) {
        (op, _) if op == Op::Unknown || op.is(Trait::Opaque) => Hold::Unknown,
        (Op::DequantizeLinear, _) if node.opset() >= 19 && node.input(0).constant().is_ok() => return None,
        (op, _) if op.is(Trait::Quantized) => Hold::Quantized,
        (op, _) if op.is(Trait::Grows) => Hold::Overflow,
        (op, _) if op.is(Trait::Samples) => Hold::Coordinates,
        (Op::Range, _) => Hold::Sizes,
        (_, Some(Magnifier::Angle)) => Hold::Angles,
        (op, Some(Magnifier::WholeNumber)) if op != Op::OneHot => Hold::Coordinates,
        _ if poles::is_near(node) => Hold::Poles,
        _ if takes_half(node) => return None,
        _ => Hold::NoHalves,
    })
}

fn takes_half(node: Node) -> bool {
    let signature = in_force(history(node.op_type()), node.opset()).filter(|_| node.domain().is_empty());
    let is_barred = signature.is_some_and(|it| it.takes(DType::F32) && !it.takes(DType::F16));
    // onnxruntime's Scatters have no reduction in float16.
    node.op().is(Trait::Half) && !is_barred && node.text_or("reduction", "none") == "none"
}

/// A site for each result of an If, and for each value that a Loop or a Scan carries, scans or stacks.
fn ways_through(node: Node) -> Vec<Site> {
    let returned = |body: Scope| -> Vec<Read> {
        let read = |(slot, value): (usize, Value)| Read { user: User::Output(body.id), slot, value: value.id };
        body.outputs().enumerate().map(read).collect()
    };
    let (bodies, outputs) = (node.subgraphs().map(returned).collect::<Vec<_>>(), node.output_slots().len());
    let received: Vec<Value> = node.subgraphs().flat_map(Scope::inputs).collect();
    let Ok(Layout { leading_inputs, leading_outputs, carried, scanned }) = Layout::of(node) else { return Vec::new() };
    let way = |entry: Option<usize>, exit: Option<usize>| {
        let exits = exit.into_iter().flat_map(|slot| bodies.iter().map(move |body| body[leading_outputs + slot]));
        let reads = entry.and_then(|slot| input(node, slot)).into_iter().chain(exits).collect();
        let gives =
            entry.map(|slot| received[slot]).into_iter().chain(exit.and_then(|slot| node.optional_output(slot)));
        site(node, Op::Identity, reads, gives.collect(), None)
    };
    let leaving = (0..outputs).map(|slot| way((slot < carried).then_some(leading_inputs + slot), Some(slot)));
    leaving.chain((carried..carried + scanned).map(|slot| way(Some(slot), None))).collect()
}
