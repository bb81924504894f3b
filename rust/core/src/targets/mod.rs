//! The runtimes and converters that results are for, a file for each: what it takes, and what it runs badly.
//! `docs/next-tools.md` has the measurement behind every entry.

mod ncnn;
mod onnxruntime;
mod openvino;
pub mod protected;
mod tensorrt;

use crate::Options;
use crate::ir::{Known, Model, Node, Op, Tensor};
use crate::rewrite::Rule;

pub static ALL: &[&Target] = &[&onnxruntime::TARGET, &openvino::TARGET, &ncnn::TARGET, &tensorrt::TARGET];

pub struct Target {
    /// As the user writes it.
    pub name: &'static str,
    pub title: &'static str,
    /// Operators that the runtime runs faster than what they stand for. The opset is raised for them, and no others.
    pub gains_by: &'static [Op],
    pub quantized: Quantized,
    /// Whether it multiplies by quantized weights rightly only if their scales are float32.
    pub needs_wide_scales: bool,
    /// Rules whose result the runtime runs worse, or wrongly.
    pub off: &'static [&'static str],
    /// Rules that run only for this target.
    pub rules: &'static [Rule],
    /// Opsets from which on it has no kernel for these operators, although it has one before.
    pub lost_kernels: &'static [(i64, &'static [Op])],
    /// Why a node would fail in float16, if it would. This completes "Nodes stay in float32 where".
    pub fails_in_half: fn(Node) -> Option<&'static str>,
    /// That it loads a model in which an operator has this constant at this slot.
    pub takes_constant: fn(Op, usize, &Tensor) -> Known<()>,
    /// The first release of the runtime that runs a model, if that is known.
    pub needs: fn(&Model) -> Option<String>,
}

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
    gains_by: &[],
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

impl Target {
    pub fn of(options: &Options) -> &'static Self {
        ALL.iter().find(|target| options.target.as_deref() == Some(target.name)).map_or(&ANY, |target| target)
    }

    pub fn turns_off(&self, rule: &str) -> bool {
        let owns = |target: &Self| target.rules.iter().any(|own| own.name == rule);
        self.off.contains(&rule) || (!owns(self) && ALL.iter().any(|other| owns(other)))
    }
}
