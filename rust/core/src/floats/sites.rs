//! The graph as `dtype` sees it: places at which floats are read and given, and must all have one type.

use smallvec::SmallVec;

use crate::ir::{DType, Node, NodeId, Op, Role, Scope, Trait, User, Value, ValueId};
use crate::ops::control::Layout;
use crate::ops::precision::Magnifier;
use crate::ops::schema::{history, in_force};
use crate::options::Exclusions;
use crate::targets::Target;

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

    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.reads.iter().map(|read| read.value).chain(self.gives.iter().copied())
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
    Overflow,
    Sizes,
    Angles,
    Coordinates,
    GivenMask,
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
            Self::NoHalves => "their operator takes no float16 at this opset",
            Self::Quantized => "they belong to quantized arithmetic",
            Self::LargeConstant => "a constant that they depend on is too large",
            Self::SmallConstant => "a constant that they depend on is too small",
            Self::Overflow => "squares, sums and exponentials overflow, as in a written-out norm",
            Self::Sizes => "they compute on sizes, positions or counts",
            Self::Angles => "they compute angles, as of a rotary embedding",
            Self::Coordinates => "they compute coordinates, scales or numbers that are rounded",
            Self::GivenMask => "they apply a mask that is an input, and may hold the lowest float",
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
    let is_parameter = |read: &Read| op.role(read.slot) == Some(Role::Setting);
    let is_statistic = |slot: usize| op.is(Trait::Statistics) && (slot == 1 || slot == 2);
    let (parameters, reads) =
        (0..node.input_slots().len()).filter_map(|slot| input(node, slot)).partition(is_parameter);
    let gives = (0..node.output_slots().len()).filter(|&slot| !is_statistic(slot));
    let gives = gives.filter_map(|slot| node.optional_output(slot)).collect();
    let parameters = Site { is_parameter: true, ..site(node, op, parameters, Vec::new(), Some(Hold::Coordinates)) };
    vec![
        parameters,
        site(node, op, reads, gives, (target.fails_in_half)(node).map(Hold::Runtime).or_else(|| hold_of(node))),
    ]
}

/// What holds a node back whatever it reads.
fn hold_of(node: Node) -> Option<Hold> {
    let signature = || in_force(history(node.op_type()), node.opset()).filter(|_| node.domain().is_empty());
    let lacks_half = || signature().is_some_and(|it| it.takes(DType::F32) && !it.takes(DType::F16));
    Some(match node.op() {
        op if op == Op::Unknown || op.is(Trait::Opaque) => Hold::Unknown,
        Op::DequantizeLinear if node.opset() >= 19 && node.input(0).constant().is_ok() => return None,
        op if op.is(Trait::Quantized) => Hold::Quantized,
        op if op.is(Trait::Grows) && !op.is_light() => Hold::Overflow,
        op if op.is(Trait::Samples) => Hold::Coordinates,
        Op::Range => Hold::Sizes,
        Op::OneHot => return None,
        op if op.is(Trait::LacksHalf) || lacks_half() => Hold::NoHalves,
        _ => match Magnifier::at(node, 0)? {
            Magnifier::Angle => Hold::Angles,
            Magnifier::WholeNumber => Hold::Coordinates,
            _ => return None,
        },
    })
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
