//! The runtimes and converters that results are for, a file for each: what it takes, and what it runs badly.
//! `docs/next-tools.md` has the measurement behind every entry.

mod forms;
mod litert;
mod mnn;
mod ncnn;
mod onnxruntime;
mod opencv;
mod openvino;
pub mod protected;
mod tensorrt;
mod tract;
mod tvm;

use std::sync::LazyLock;

pub use onnxruntime::providers::Kernels;

use crate::Options;
use crate::ir::{Known, MAX_RANK, Model, Node, Op, Tensor};
use crate::rewrite::{Rewrite, Rule};

pub static ALL: &[&Target] = &[
    &onnxruntime::CPU,
    &onnxruntime::genai::TARGET,
    &onnxruntime::providers::WEBGPU,
    &onnxruntime::providers::CUDA,
    &litert::TARGET,
    &mnn::TARGET,
    &ncnn::TARGET,
    &opencv::TARGET,
    &openvino::TARGET,
    &tensorrt::TARGET,
    &tract::TARGET,
    &tvm::TARGET,
];

pub struct Target {
    /// As the user writes it.
    pub name: &'static str,
    pub title: &'static str,
    /// What it takes, unless that is all of ONNX.
    pub importer: Option<Importer>,
    /// Operators that the runtime runs faster than what they stand for. The opset is raised for them, and no others.
    pub gains_by: &'static [Op],
    /// Whether it runs a language model token by token, on a cache in place, and wants only the last logits.
    pub generates: bool,
    /// Whether it reads the names of dims as symbols. Then each dynamic dim of an input needs one, and no other has any.
    pub solves_dims: bool,
    /// Whether a run without a target mentions this one where it would gain.
    pub is_offered: bool,
    /// Whether it computes without the axis of the batch, which it takes to be the first of a layer's operand.
    pub has_implicit_batch: bool,
    pub quantized: Quantized,
    /// Whether it multiplies by quantized weights rightly only if their scales are float32.
    pub needs_wide_scales: bool,
    /// Rules whose result the runtime runs worse, or wrongly.
    pub off: &'static [&'static str],
    /// Rules that run only for the targets that list them.
    pub rules: &'static [&'static Rule],
    /// Opsets from which on it has no kernel for these operators, although it has one before.
    pub lost_kernels: &'static [(i64, &'static [Op])],
    /// Why a node would fail in float16, if it would. This completes "Nodes stay in float32 where".
    pub fails_in_half: fn(Node) -> Option<&'static str>,
    /// That it loads a model in which an operator has this constant at this slot.
    pub takes_constant: fn(Op, usize, &Tensor) -> Known<()>,
    /// The first release of the runtime that runs a model, if that is known.
    pub needs: fn(&Model) -> Option<String>,
}

pub struct Importer {
    pub operators: Operators,
    /// A node in operators of the runtime's own, which come before the standard ones.
    pub own_operator: Option<fn(Node) -> Rewrite>,
    /// That it takes a node of one of those, and computes it rightly. The reason completes "It takes no Conv".
    pub takes: fn(Node) -> Known<()>,
    /// What the lossy options would write that it refuses or gets wrong. This completes "It cannot read".
    pub misreads: fn(&Options) -> Option<&'static str>,
    pub newest_opset: i64,
    /// The newest in which it takes every form. A model is lowered that far, unless the user asks for an opset.
    pub best_opset: i64,
    pub max_rank: usize,
    /// Whether it is given the inputs' shapes, and itself computes all that follows from them.
    pub folds_sizes: bool,
}

pub enum Operators {
    /// Those beyond the [`COMMON`] ones, by their names. A model that has any other is refused.
    Beyond(&'static str),
    /// Any other runs on the CPU.
    Kernels(&'static LazyLock<Kernels>),
}

/// The domain, which may be empty, and the name.
fn split_name(full: &str) -> (&[u8], &[u8]) {
    let (domain, name) = full.rsplit_once('.').unwrap_or(("", full));
    (domain.as_bytes(), name.as_bytes())
}

const IMPORTER: Importer = Importer {
    operators: Operators::Beyond(""),
    own_operator: None,
    takes: |_| Ok(()),
    misreads: |_| None,
    newest_opset: 24,
    best_opset: i64::MAX,
    max_rank: MAX_RANK,
    folds_sizes: false,
};

/// What every importer has.
const COMMON: &str = "Abs Acos Acosh Add Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Clip Concat Constant Conv \
    ConvTranspose Cos Cosh Div Dropout Einsum Elu Erf Exp Expand Flatten Floor Gather Gelu Gemm GlobalAveragePool \
    GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax LRN \
    MatMul Max MaxPool Min Mul Neg Pad Pow PRelu Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax \
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Round Selu Sigmoid Sign Sin Sinh Slice \
    Softmax Softplus Split Sqrt Squeeze Sub Sum Tan Tanh Transpose Unsqueeze";

/// How a runtime takes quantized weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quantized {
    /// Behind a DequantizeLinear in blocks.
    Standard,
    /// The same with signed codes and no zero points, for single matrices that the block divides.
    Symmetric,
    /// In onnxruntime's own operators.
    NBits,
}

/// What a file leaves unsaid. Every result must load in onnxruntime, which checks it.
const BASE: Target = Target {
    name: "",
    title: "",
    importer: None,
    gains_by: &[],
    generates: false,
    has_implicit_batch: false,
    is_offered: false,
    solves_dims: false,
    quantized: Quantized::Standard,
    needs_wide_scales: false,
    off: &[],
    rules: &[],
    lost_kernels: &[],
    fails_in_half: |_| None,
    takes_constant: onnxruntime::takes_constant,
    needs: |_| None,
};

/// Without a target, a result may go anywhere.
static ANY: Target = Target {
    title: "onnxruntime",
    lost_kernels: onnxruntime::LOST_KERNELS,
    fails_in_half: onnxruntime::fails_in_half,
    needs_wide_scales: true,
    ..BASE
};

pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|target| target.name)
}

/// The rules of all targets, each once.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let by_name: indexmap::IndexMap<_, _> =
        ALL.iter().flat_map(|target| target.rules).map(|&rule| (&rule.name, rule)).collect();
    by_name.into_values()
}

impl Target {
    pub fn has(&self, domain: &[u8], name: &[u8]) -> bool {
        self.importer.as_ref().is_none_or(|importer| match importer.operators {
            Operators::Beyond(list) => {
                COMMON.split(' ').chain(list.split(' ')).any(|it| split_name(it) == (domain, name))
            }
            Operators::Kernels(kernels) => kernels.has(domain, name),
        })
    }

    /// If it leaves what it lacks to the CPU.
    pub fn kernels(&self) -> Option<&Kernels> {
        match self.importer.as_ref()?.operators {
            Operators::Kernels(kernels) => Some(kernels),
            Operators::Beyond(_) => None,
        }
    }

    pub fn of(options: &Options) -> &'static Self {
        ALL.iter().find(|target| options.target.as_deref() == Some(target.name)).map_or(&ANY, |target| target)
    }

    pub fn turns_off(&self, rule: &str) -> bool {
        let owns = |target: &Self| target.rules.iter().any(|own| own.name == rule);
        self.off.contains(&rule) || (!owns(self) && ALL.iter().any(|other| owns(other)))
    }
}

#[test]
fn importers_list_operators_that_exist() {
    let lists = ALL.iter().filter_map(|target| match target.importer.as_ref()?.operators {
        Operators::Beyond(list) => Some(list),
        Operators::Kernels(_) => None,
    });
    let is_known = |name: &str| name.contains('.') || Op::ALL.iter().any(|op| op.name() == name);
    let unknown: Vec<_> =
        lists.chain([COMMON]).flat_map(|list| list.split(' ')).filter(|name| !is_known(name)).collect();
    assert_eq!(unknown, [""; 0]);
}
