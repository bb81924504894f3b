//! The operators that fastsim knows, and their traits.

use std::ops::RangeInclusive;

/// Before this, operators had other rules of broadcasting.
pub const OLDEST_OPSET: i64 = 7;
/// The last opset whose changes this code has been read against.
pub const NEWEST_OPSET: i64 = 29;

const MANY: usize = usize::MAX;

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
    Random,
    Other,
}

struct Traits {
    name: &'static str,
    domain: &'static str,
    class: Class,
    inputs: RangeInclusive<usize>,
    max_outputs: usize,
}

/// Each row reads `class [inputs] -> most outputs: operators`, with `@` before the opset that introduced one.
macro_rules! operators {
    ($($domain:literal { $($class:ident [$inputs:expr] -> $outputs:tt: $($op:ident $(= $name:literal)? $(@ $since:literal)?),*;)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(clippy::upper_case_acronyms)]
        pub enum Op {
            $($($($op,)*)*)*
            Unknown,
        }

        impl Op {
            const TRAITS: &[Traits] = &[
                $($($(Traits {
                    name: operators!(name $op $($name)?),
                    domain: $domain,
                    class: Class::$class,
                    inputs: $inputs,
                    max_outputs: $outputs,
                },)*)*)*
                Traits { name: "", domain: "", class: Class::Other, inputs: 0..=MANY, max_outputs: MANY },
            ];

            pub const ALL: &[Self] = &[$($($(Self::$op,)*)*)*];

            /// A name that `opset` does not have yet belongs to some runtime's plugin, and is unknown.
            pub fn named(domain: &[u8], name: &[u8], opset: i64) -> Self {
                let Ok(name) = str::from_utf8(name) else { return Self::Unknown };
                $(if domain == $domain.as_bytes() {
                    return match name {
                        $($(operators!(name $op $($name)?) $(if opset >= $since)? => Self::$op,)*)*
                        _ => Self::Unknown,
                    };
                })*
                Self::Unknown
            }
        }
    };
    (name $op:ident) => { stringify!($op) };
    (name $op:ident $name:literal) => { $name };
}

operators! {
    "" {
        Unary [1..=1] -> 1: Abs, Acos, Acosh @ 9, Asin, Asinh @ 9, Atan, Atanh @ 9, BitwiseNot @ 18, Cast, Ceil,
            Celu @ 12, Cos, Cosh @ 9, Elu, Erf @ 9, Exp, Expm1 @ 29, Floor, Gelu @ 20, HardSigmoid, HardSwish @ 14,
            IsInf @ 10, IsNaN @ 9, LeakyRelu, Log, Log1p @ 29, Mish @ 18, Neg, Not, Reciprocal, Relu, Round @ 11, Selu,
            Shrink @ 9, Sigmoid, Sign @ 9, Sin, Sinh @ 9, Softplus, Softsign, Sqrt, Swish @ 24, Tan, Tanh,
            ThresholdedRelu @ 10;
        Unary [2..=2] -> 1: CastLike @ 15;
        Unary [1..=3] -> 1: Clip;
        Broadcast [2..=2] -> 1: Add, And, BitShift @ 11, BitwiseAnd @ 18, BitwiseOr @ 18, BitwiseXor @ 18, Div, Equal,
            Greater, GreaterOrEqual @ 12, Less, LessOrEqual @ 12, Mod @ 10, Mul, Or, Pow, PRelu, Sub, Xor;
        Broadcast [3..=3] -> 1: Where @ 9;
        Broadcast [1..=MANY] -> 1: Max, Mean, Min, Sum;
        Reduce [1..=2] -> 1: ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin,
            ReduceProd, ReduceSum, ReduceSumSquare;
        View [1..=1] -> 1: Flatten;
        View [1..=2] -> 1: Squeeze, Unsqueeze;
        View [2..=2] -> 1: Reshape;
        Move [0..=0] -> 1: Constant;
        Move [1..=1] -> 1: ConstantOfShape @ 9, DepthToSpace, Identity, SpaceToDepth, Transpose;
        Move [1..=2] -> 1: Trilu @ 14;
        Move [1..=4] -> 1: Pad;
        Move [1..=5] -> 1: Slice;
        Move [2..=2] -> 1: Compress @ 9, Expand @ 8, Gather, GatherElements @ 11, GatherND @ 11, ReverseSequence @ 10,
            Tile;
        Move [1..=MANY] -> 1: Concat;
        Move [1..=2] -> MANY: Split;
        Random [0..=0] -> 1: RandomNormal, RandomUniform;
        Random [1..=1] -> 1: Bernoulli @ 15, Multinomial, RandomNormalLike, RandomUniformLike;
        Other [0..=0] -> 1: SequenceEmpty @ 11;
        Other [0..=1] -> 1: Optional @ 15, OptionalHasElement @ 15;
        Other [1..=1] -> 1: ArgMax, ArgMin, AveragePool, ConcatFromSequence @ 11, EyeLike @ 9, GlobalAveragePool,
            GlobalLpPool, GlobalMaxPool, Hardmax, LogSoftmax, LpNormalization, LpPool, LRN,
            MeanVarianceNormalization @ 9, NonZero @ 9, OptionalGetElement @ 15, SequenceLength @ 11, Shape, Size,
            Softmax;
        Other [1..=1] -> 2: MaxPool;
        Other [1..=1] -> 3: DynamicQuantizeLinear @ 11;
        Other [1..=1] -> MANY: If;
        Other [1..=2] -> 1: SequenceErase @ 11, SplitToSequence @ 11, Upsample;
        Other [1..=2] -> 2: TopK;
        Other [1..=3] -> 2: Dropout;
        Other [2..=2] -> 1: CumProd @ 26, CumSum @ 11, GridSample @ 16, MatMul, RMSNormalization @ 23, SequenceAt @ 11;
        Other [2..=3] -> 1: Conv, ConvTranspose, DequantizeLinear @ 10, Gemm, QuantizeLinear @ 10, SequenceInsert @ 11;
        // onnxruntime has had both in this domain since before opset 17.
        Other [2..=3] -> 3: LayerNormalization, SimplifiedLayerNormalization;
        Other [1..=4] -> 1: Resize @ 10;
        Other [2..=4] -> 1: ConvInteger @ 10, MatMulInteger @ 10;
        Other [2..=5] -> 1: NonMaxSuppression @ 10;
        Other [3..=3] -> 1: GroupNormalization @ 18, InstanceNormalization, OneHot @ 9, Range @ 11, Scatter @ 9,
            ScatterElements @ 11, ScatterND @ 11;
        Other [3..=4] -> 1: RotaryEmbedding @ 23;
        Other [3..=6] -> 2: GRU, RNN;
        Other [3..=8] -> 3: LSTM;
        Other [3..=7] -> 4: Attention @ 23;
        Other [5..=5] -> 5: BatchNormalization;
        Other [8..=9] -> 1: QLinearConv @ 10, QLinearMatMul @ 10;
        Other [1..=MANY] -> 1: Einsum @ 12, SequenceConstruct @ 11;
        Other [0..=MANY] -> MANY: Loop, Scan @ 9;
        // The onnx package infers these.
        Other [1..=MANY] -> MANY: AffineGrid @ 20, BitCast @ 26, BlackmanWindow @ 17,
            CausalConvWithState @ 27, CenterCropPad @ 18, Col2Im @ 18, DeformConv @ 19, DequantizePacked @ 29,
            Det @ 11, DFT @ 17, GeGLU @ 29, GroupedMatMul @ 29, HammingWindow @ 17, HannWindow @ 17,
            ImageDecoder @ 20, LinearAttention @ 27, LogCumSumExp @ 29, MaxRoiPool, MaxUnpool @ 9,
            MelWeightMatrix @ 17, NegativeLogLikelihoodLoss @ 12, Pack @ 29, RegexFullMatch @ 20, RoiAlign @ 10,
            SoftmaxCrossEntropyLoss @ 12, STFT @ 17, StringConcat @ 20, StringNormalizer @ 10, StringSplit @ 20,
            SwiGLU @ 28, TensorScatter @ 24, TfIdfVectorizer @ 9, Unique @ 11, Unpack @ 29;
    }
    "com.microsoft" {
        Other [1..=2] -> 1: BiasGelu, FastGelu, OrtGelu = "Gelu", QuickGelu;
        Other [1..=1] -> 1: Inverse;
        Other [2..=2] -> 1: BiasSoftmax, BiasSplitGelu, FusedMatMul, OrtGridSample = "GridSample",
            TransposeMatMul;
        Other [2..=3] -> 1: FusedGemm, GemmFastGelu;
        Other [2..=4] -> 1: FusedConv;
        Other [3..=3] -> 1: BiasAdd, GroupNorm, MatMulBnb4;
        Other [3..=5] -> 2: SkipGroupNorm;
        Other [3..=MANY] -> 1: MoE, QMoE;
        Other [2..=3] -> 1: OrtDequantizeLinear = "DequantizeLinear", OrtQuantizeLinear = "QuantizeLinear";
        Other [3..=7] -> 1: DynamicQuantizeMatMul, GatherBlockQuantized, MatMulIntegerToFloat, MatMulNBits;
        Other [4..=4] -> 1: OrtRotaryEmbedding = "RotaryEmbedding";
        Other [1..=MANY] -> 1: QGemm, QLinearAdd, QLinearAveragePool, QLinearConcat, QLinearGlobalAveragePool,
            QLinearLeakyRelu, QLinearMul, QLinearSigmoid, QLinearSoftmax, QLinearWhere;
        Other [1..=MANY] -> MANY: OrtAttention = "Attention", EmbedLayerNormalization, GroupQueryAttention,
            MultiHeadAttention, QAttention, SkipLayerNormalization, SkipSimplifiedLayerNormalization;
    }
}

impl Op {
    fn traits(self) -> &'static Traits {
        &Self::TRAITS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.traits().name
    }

    pub fn domain(self) -> &'static str {
        self.traits().domain
    }

    pub fn class(self) -> Class {
        self.traits().class
    }

    /// How many inputs a node may list. The first `start()` of them may not be omitted.
    pub fn inputs(self) -> &'static RangeInclusive<usize> {
        &self.traits().inputs
    }

    pub fn max_outputs(self) -> usize {
        self.traits().max_outputs
    }

    /// Whether the inputs are any number of the same thing, so that none may be omitted.
    pub fn is_variadic(self) -> bool {
        use Op::*;
        matches!(self, Concat | Einsum | Max | Mean | Min | SequenceConstruct | Sum)
    }

    pub fn is_recurrent(self) -> bool {
        matches!(self, Self::GRU | Self::LSTM | Self::RNN)
    }

    pub fn is_control_flow(self) -> bool {
        matches!(self, Self::If | Self::Loop | Self::Scan)
    }

    /// Whether ONNX defines this operator at `opset`, rather than onnxruntime.
    pub fn is_standard(self, opset: i64) -> bool {
        match self {
            Self::Unknown | Self::SimplifiedLayerNormalization => false,
            Self::LayerNormalization => opset >= 17,
            _ => self.domain().is_empty(),
        }
    }
}
