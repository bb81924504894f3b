//! What the user asks for.

mod exclusions;
mod patterns;

use std::fmt;

pub(crate) use exclusions::Exclusions;

use crate::ir::{DType, Extent};

/// Declares the struct, and `options_from!`, with which a binding fills it in without naming any field.
macro_rules! options {
    (pub struct Options { $($(#[$doc:meta])* pub $field:ident: $type:ty $(= $default:expr)?,)* }) => {
        #[derive(Clone)]
        pub struct Options {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($field: options!(@default $($default)?),)* }
            }
        }

        /// The [`Options`] in which each field is `source.get("field")?`.
        #[macro_export]
        macro_rules! options_from {
            ($source:ident) => { $crate::Options { $($field: $source.get(stringify!($field))?,)* } };
        }
    };
    (@default) => { Default::default() };
    (@default $value:expr) => { $value };
}

options! {
    pub struct Options {
        /// Turns off every rule that rounds.
        pub exact: bool,
        /// The runtime that the result is for.
        pub target: Option<String>,
        /// The user's own rules.
        pub rules: Vec<RuleSource>,
        /// Names of rules to turn off.
        pub skip: Vec<String>,
        /// Operators to leave unfolded and unfused.
        pub keep: Vec<String>,
        /// Operators to write out in others.
        pub without: Vec<String>,
        pub opset: Option<i64>,
        /// Tensors to make the inputs, if any.
        pub inputs: Vec<String>,
        /// Tensors to make the outputs, if any.
        pub outputs: Vec<String>,
        /// Outputs to do without.
        pub dropped_outputs: Vec<String>,
        /// Computes the logits of the last token alone.
        pub last_token: bool,
        /// Shapes by the name of their input. An empty name means the only input.
        pub input_shapes: Vec<(String, Vec<Extent>)>,
        /// Lets `input_shapes` change dims that are fixed, although the graph may rely on them.
        pub overwrite_fixed_dims: bool,
        /// Sizes by the name of their dim.
        pub dims: Vec<(String, i64)>,
        /// Inputs to make constants.
        pub input_values: Vec<(String, InputValue)>,
        /// Whether dims of one name may differ.
        pub distinct_dims: bool = true,
        /// Assumes that no dim of an input is 0.
        pub nonempty_dims: bool,
        /// Whether initializers that are also inputs are constants. By default, only if all of them are inputs.
        pub defaults_are_constants: Option<bool>,
        /// How much folding may add, in place of the contract's 2%.
        pub max_growth: Option<Growth>,
        /// Also folds the QuantizeLinear of a weight, which TensorRT needs in place.
        pub fold_quantize: bool,
        /// The type of float weights and arithmetic: float16 or float32.
        pub dtype: Option<DType>,
        /// Inputs and outputs of the first type of a pair get the second. No type comes first twice.
        pub io_types: Vec<(DType, DType)>,
        pub quantize: Option<Quantize>,
        /// How many elements of a quantized weight share a scale. At least 1.
        pub block_size: usize = 32,
        /// The most bytes that a quantized result may take.
        pub max_size: Option<u64>,
        /// Stores the KV cache in 8 bits, with scales that `calibrate` finds.
        pub quantize_cache: bool,
        /// Whether the model is run first, to measure what the lossy steps would otherwise guess.
        pub calibrate: bool,
        /// Names, or patterns with `*`, of the nodes and weights that `dtype` and `quantize` spare.
        pub keep_layers: Vec<String>,
        /// Leaves the weights in data files as they are.
        pub reuse_weights: bool,
        /// Stops after this many rewrites, for bisection.
        pub stop_after: Option<u64>,
        /// Lists every rewrite in the report.
        pub trace: bool,
    }
}

impl Options {
    /// Whether a lossy step is asked for.
    pub fn narrows(&self) -> bool {
        self.dtype.is_some() || self.quantize.is_some() || self.quantize_cache || !self.io_types.is_empty()
    }
}

/// A value as the user wrote it. The input that it is for decides its type, and may give it more axes.
#[derive(Clone)]
pub struct InputValue {
    pub dims: Vec<i64>,
    /// Row-major, and as many as `dims` says.
    pub elements: Vec<Literal>,
}

/// A number that has no type yet. True is 1.
#[derive(Clone, Copy)]
pub enum Literal {
    Whole(i128),
    Real(f64),
}

impl fmt::Display for Literal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(whole) => write!(out, "{whole}"),
            Self::Real(real) => write!(out, "{real:?}"),
        }
    }
}

/// One function of the user's own rules.
#[derive(Clone)]
pub struct RuleSource {
    /// Where it is from, for messages.
    pub origin: String,
    /// A serialised model that holds the function.
    pub model: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Growth {
    Bytes(u64),
    /// Of the model's size.
    Fraction(f64),
}

/// The type in which weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantize {
    Int4,
    Int8,
}
