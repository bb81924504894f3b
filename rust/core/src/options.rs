//! What the user asks for.

use crate::ir::Extent;

#[derive(Clone, Default)]
pub struct Options {
    /// Turns off every rule that rounds.
    pub exact: bool,
    /// Names of rules to turn off.
    pub skip: Vec<String>,
    /// Operators to leave unfolded and unfused.
    pub keep: Vec<String>,
    pub opset: Option<i64>,
    /// Tensors to make the outputs, if any.
    pub outputs: Vec<String>,
    /// Outputs to do without.
    pub dropped_outputs: Vec<String>,
    /// Shapes by the name of their input. An empty name means the only input.
    pub input_shapes: Vec<(String, Vec<Extent>)>,
    /// Lets `input_shapes` change dims that are fixed, although the graph may rely on them.
    pub overwrite_fixed_dims: bool,
    /// Sizes by the name of their dim.
    pub dims: Vec<(String, i64)>,
    /// Drops the assumption that dims of one name are equal.
    pub distinct_dims: bool,
    /// Assumes that no dim of an input is 0.
    pub nonempty_dims: bool,
    /// Whether initializers that are also inputs are constants. By default, only if all of them are inputs.
    pub defaults_are_constants: Option<bool>,
    /// How much folding may add, in place of the contract's 2%.
    pub max_growth: Option<Growth>,
    /// Leaves the weights in data files as they are.
    pub reuse_weights: bool,
    /// Stops after this many rewrites, for bisection.
    pub stop_after: Option<u64>,
    /// Lists every rewrite in the report.
    pub trace: bool,
}

#[derive(Clone, Copy)]
pub enum Growth {
    Bytes(u64),
    /// Of the model's size.
    Fraction(f64),
}
