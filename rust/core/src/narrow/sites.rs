//! The graph as `dtype` sees it: places at which floats are read and given, and must all have one type.

use smallvec::SmallVec;

use super::spared::Spared;
use crate::ir::{DType, Node, NodeId, Op, Scope, User, Value, ValueId};
use crate::ops::precision::Magnifier;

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
        if matches!((self.op, slot), (Op::Gemm, 2) | (Op::Attention, 3)) { Op::Add } else { self.op }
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
    Crash,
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
            Self::Crash => "onnxruntime would crash as it optimises a Transpose of the batch before a MatMul",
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
pub fn collect(scope: Scope, spared: &Spared, sites: &mut Vec<Site>) {
    for node in scope.nodes() {
        let mut found = if node.op().is_control_flow() { ways_through(node) } else { of_node(node) };
        found.retain(|site| site.values().next().is_some());
        if spared.includes(node) {
            found.iter_mut().for_each(|site| site.hold = Some(Hold::Asked));
        }
        if node.op() != Op::If {
            sites.append(&mut found);
        }
        node.subgraphs().filter(|_| node.op().is_control_flow()).for_each(|body| collect(body, spared, sites));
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

fn of_node(node: Node) -> Vec<Site> {
    use Op::*;
    let op = node.op();
    let is_parameter = |read: &Read| match op {
        Dropout | Resize | Upsample => read.slot > 0,
        OneHot => read.slot < 2,
        GroupQueryAttention => read.slot == 12 || read.slot == 13,
        _ => false,
    };
    // Statistics have a type of their own.
    let is_statistic = |slot: usize| match op {
        LayerNormalization | SimplifiedLayerNormalization => slot > 0,
        SkipLayerNormalization | SkipSimplifiedLayerNormalization => slot == 1 || slot == 2,
        _ => false,
    };
    let (parameters, reads) =
        (0..node.input_slots().len()).filter_map(|slot| input(node, slot)).partition(is_parameter);
    let gives = (0..node.output_slots().len()).filter(|&slot| !is_statistic(slot));
    let gives = gives.filter_map(|slot| node.optional_output(slot)).collect();
    let parameters = Site { is_parameter: true, ..site(node, op, parameters, Vec::new(), Some(Hold::Coordinates)) };
    vec![parameters, site(node, op, reads, gives, hold_of(node))]
}

/// What holds a node back whatever it reads.
fn hold_of(node: Node) -> Option<Hold> {
    use Op::*;
    let before = |opset| (node.opset() < opset).then_some(Hold::NoHalves);
    match node.op() {
        Unknown | BitCast | Constant | DequantizePacked | Pack | Unpack | BlackmanWindow | HammingWindow
        | HannWindow | MelWeightMatrix | TfIdfVectorizer | ConcatFromSequence | SequenceAt | SequenceConstruct
        | BiasAdd | BiasSplitGelu | GroupNorm | MoE | QMoE | SkipGroupNorm | SequenceInsert | SplitToSequence
        | Optional | OptionalGetElement | OptionalHasElement => Some(Hold::Unknown),
        Celu => before(28),
        CumSum => before(14),
        IsInf => before(20),
        DequantizeLinear if node.opset() >= 19 && node.input(0).constant().is_ok() => None,
        DequantizeLinear
        | DynamicQuantizeLinear
        | DynamicQuantizeMatMul
        | MatMulIntegerToFloat
        | OrtDequantizeLinear
        | OrtQuantizeLinear
        | QAttention
        | QGemm
        | QLinearAdd
        | QLinearAveragePool
        | QLinearConcat
        | QLinearConv
        | QLinearGlobalAveragePool
        | QLinearLeakyRelu
        | QLinearMatMul
        | QLinearMul
        | QLinearSigmoid
        | QLinearSoftmax
        | QLinearWhere
        | QuantizeLinear => Some(Hold::Quantized),
        Det | DFT | STFT => Some(Hold::Overflow),
        Range => Some(Hold::Sizes),
        Transpose if moves_batch_for_matmul(node) => Some(Hold::Crash),
        AffineGrid | GridSample | MaxRoiPool | NonMaxSuppression | OrtGridSample | RoiAlign => Some(Hold::Coordinates),
        FusedConv | FusedGemm | Inverse | MatMulBnb4 | TransposeMatMul => Some(Hold::NoHalves),
        OneHot => None,
        _ => match Magnifier::at(node, 0)? {
            Magnifier::Angle => Some(Hold::Angles),
            Magnifier::WholeNumber => Some(Hold::Coordinates),
            _ => None,
        },
    }
}

/// On the CPU, onnxruntime puts a Cast between such a Transpose and a MatMul of float16. It then starts to fuse the
/// three, gives up where the ranks of the operands differ, and dies of the half-made nodes (1.24 to 1.32 at least).
fn moves_batch_for_matmul(transpose: Node) -> bool {
    let Ok(perm) = transpose.permutation() else { return false };
    let rank = perm.len();
    let has_other_rank = |(user, slot): (User, usize)| match user {
        User::Node(id) => {
            let reader = transpose.graph.node(id);
            reader.op() == Op::MatMul && reader.input(1 - slot).rank() != Ok(rank)
        }
        User::Output(_) => false,
    };
    rank > 2 && (0..rank - 2).all(|axis| perm[axis] == axis + 1) && transpose.output().uses().any(has_other_rank)
}

/// A site for each result of an If, and for each value that a Loop or a Scan carries, scans or stacks.
fn ways_through(node: Node) -> Vec<Site> {
    let returned = |body: Scope| -> Vec<Read> {
        let read = |(slot, value): (usize, Value)| Read { user: User::Output(body.id), slot, value: value.id };
        body.outputs().enumerate().map(read).collect()
    };
    let (bodies, outputs) = (node.subgraphs().map(returned).collect::<Vec<_>>(), node.output_slots().len());
    let received: Vec<Value> = node.subgraphs().flat_map(Scope::inputs).collect();
    // A Loop's body takes a counter and a condition first, and returns a condition first.
    let leading = if node.op() == Op::Loop { 2 } else { 0 };
    let scanned = if node.op() == Op::Scan { node.int("num_scan_inputs").unwrap_or(0) as usize } else { 0 };
    let carried = received.len() - leading - scanned;
    let way = |entry: Option<usize>, exit: Option<usize>| {
        let exits = exit.into_iter().flat_map(|slot| bodies.iter().map(move |body| body[slot + leading / 2]));
        let reads = entry.and_then(|slot| input(node, slot)).into_iter().chain(exits).collect();
        let gives =
            entry.map(|slot| received[slot]).into_iter().chain(exit.and_then(|slot| node.optional_output(slot)));
        site(node, Op::Identity, reads, gives.collect(), None)
    };
    let leaving = (0..outputs).map(|slot| way((slot < carried).then_some(leading + slot), Some(slot)));
    leaving.chain((carried..carried + scanned).map(|slot| way(Some(slot), None))).collect()
}
