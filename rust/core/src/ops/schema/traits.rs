//! The words of the table of operators.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Each element of the result depends on the same element of the first input. Other inputs are scalars or types.
    Unary,
    /// Each element of the result depends on the same element of all inputs, after broadcasting.
    Broadcast,
    Reduce,
    /// The same elements in the same order, under another shape.
    View,
    /// Copies or selects elements and does no arithmetic on them.
    Move,
    /// Any other that does a little arithmetic on each element at most, and so is no layer.
    Light,
    Random,
    Other,
}

#[derive(Clone, Copy)]
pub enum Trait {
    Attention,
    ControlFlow,
    /// It works along all axes but the batch and the channels.
    Pool,
    Recurrent,
    /// It normalises along `axis`, and before opset 13 along all later axes too.
    Softmax,

    /// Its results have the shape of its first input.
    KeepsShape,
    /// Its channels are axis 1, and not the last.
    ChannelsFirst,
    /// Its later outputs may be left out without changing what it does.
    OptionalOutputs,
    /// Its second and third outputs are statistics, with a type of their own.
    Statistics,
    /// `f(a * x) = a * f(x)` for any `a`.
    Linear,
    /// The same for a positive `a`.
    Homogeneous,
    /// It may take far more steps than it has elements, and their number is not estimated.
    Costly,

    /// It makes whole numbers of what it reads.
    Truncates,
    Compares,
    /// It reads an angle.
    Periodic,
    /// It has a pole, or an edge to its domain.
    Pole,
    /// It puts what it reads into a sequence, an optional or a subgraph.
    Wraps,
    /// Its result fits float16, however large its input.
    Bounded,
    /// It may overflow float16 on a modest input.
    Grows,
    /// Inputs that are far below the others do not matter to it.
    PicksGreatest,
    /// It reads or computes coordinates.
    Samples,
    /// The types of its floats cannot simply be changed.
    Opaque,
    /// It is safe in float16, and onnxruntime then loads and runs it. No other operator is given that type.
    Half,

    /// It belongs to quantized arithmetic.
    Quantized,
    Quantizes,
    Dequantizes,
}

/// What an operator does with one of its inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The right operand of a product.
    Matrix,
    Kernel,
    /// A weight of a recurrent layer.
    Recurrence,
    /// A norm's factor for each channel.
    Gain,
    /// One offset for each channel.
    Bias,
    /// It is added to a product, after broadcasting.
    Addend,
    /// It is added to the scores of an attention.
    Mask,
    /// Its rows are looked up.
    Table,
    /// Of either 32 or 64 bits.
    Indices,
    /// Of the blocks of a quantized weight.
    Scales,
    /// A ratio or a scale, whose type is independent of the data's.
    Setting,
}
