//! Every operator that fastsim knows. A row reads `Class + Trait.. {slot: Role..}: operators`.
//!
//! A standard operator's arity and first opset come from `signatures.txt`. Others state `[inputs => most outputs]`.

use super::{Class, MANY, Role, Row, Trait};

macro_rules! operators {
    ($($domain:literal {$(
        $class:ident $(+ $trait:ident)* $({$($slot:literal: $role:ident),*})? $([$inputs:expr => $outputs:expr])?:
            $($op:ident $(= $name:literal)?),*;
    )*})*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(clippy::upper_case_acronyms)]
        pub enum Op {
            $($($($op,)*)*)*
            Unknown,
        }

        /// Each operator's name and row, in the order of [`Op`].
        pub(super) static ROWS: [(&str, Row); Op::ALL.len() + 1] = {
            let mut rows = [("", Row::UNKNOWN); Op::ALL.len() + 1];
            $($(
                let row = Row {
                    domain: $domain,
                    class: Class::$class,
                    traits: 0 $(| 1 << Trait::$trait as u32)*,
                    roles: &[$($(($slot, Role::$role)),*)?],
                    arity: operators!(arity $($inputs, $outputs)?),
                };
                $(rows[Op::$op as usize] = (operators!(name $op $($name)?), row);)*
            )*)*
            rows
        };

        impl Op {
            pub const ALL: &[Self] = &[$($($(Self::$op,)*)*)*];

            pub(super) fn look_up(domain: &[u8], name: &str) -> Self {
                $(if domain == $domain.as_bytes() {
                    return match name {
                        $($(operators!(name $op $($name)?) => Self::$op,)*)*
                        _ => Self::Unknown,
                    };
                })*
                Self::Unknown
            }
        }
    };
    (name $op:ident) => { stringify!($op) };
    (name $op:ident $name:literal) => { $name };
    (arity) => { None };
    (arity $inputs:expr, $outputs:expr) => { Some(super::Arity::new($inputs, $outputs)) };
}

operators! {
    "" {
        Unary: BitwiseNot, Not;
        Unary + Half: Abs, Asinh, Cast, CastLike, Celu, Clip, Elu, Gelu, HardSwish, Mish, Neg, Selu, Softplus, Swish;
        Unary + Half + Homogeneous: LeakyRelu, Relu;
        Unary + Half + Bounded: Atan, Erf, HardSigmoid, Sigmoid, Softsign, Tanh;
        Unary + Grows: Cosh, Exp, Expm1, Sinh;
        Unary + Truncates: Ceil, Floor, Round;
        Unary + Half + Compares: IsInf, IsNaN, Shrink, ThresholdedRelu;
        Unary + Half + Compares + Bounded: Sign;
        Unary + Periodic: Tan;
        Unary + Periodic + Bounded: Cos, Sin;
        Unary + Pole: Acos, Acosh, Asin, Atanh;
        Unary + Half + Pole: Reciprocal, Sqrt;
        Unary + Pole + Bounded: Log, Log1p;

        Broadcast: And, BitShift, BitwiseAnd, BitwiseOr, BitwiseXor, Or, Xor;
        Broadcast + Half: Add, Div, Max, Mean, Min, Mul, Pow, Sub, Sum, Where;
        Broadcast + Half + Homogeneous: PRelu;
        Broadcast + Truncates: Mod;
        Broadcast + Half + Compares: Equal, Greater, GreaterOrEqual, Less, LessOrEqual;

        Reduce + Half: ReduceL2, ReduceMean, ReduceMin;
        Reduce + Half + PicksGreatest: ReduceMax;
        Reduce + Grows: ReduceL1, ReduceProd, ReduceSum, ReduceSumSquare;
        Reduce + Grows + Bounded + Pole: ReduceLogSum;
        Reduce + Grows + Bounded + PicksGreatest: ReduceLogSumExp;
        Light + Half + Compares: ArgMin, NonZero;
        Light + Half + Compares + PicksGreatest: ArgMax, TopK;
        Light + Compares + OptionalOutputs: Unique;
        Light + KeepsShape + Grows: CumProd, CumSum;
        Other + Half + KeepsShape + Bounded + PicksGreatest + Softmax: LogSoftmax, Softmax;
        Other + KeepsShape + Bounded + PicksGreatest + Softmax + Compares: Hardmax;

        View + Half: Flatten, Reshape, Squeeze, Unsqueeze;
        Move + Half: Compress, Concat, ConstantOfShape, DepthToSpace, Expand, GatherND, Identity, Pad, Slice,
            SpaceToDepth, Split, Tile, Transpose;
        Move + Opaque: Constant;
        Move + Half + KeepsShape: ReverseSequence, Trilu;
        Move + Half {0: Table, 1: Indices}: Gather;
        Move + Half {1: Indices}: GatherElements;
        Light + Half + KeepsShape: Scatter, ScatterElements, ScatterND;
        Light + Truncates: Range;
        Light + Half + KeepsShape + OptionalOutputs {1: Setting}: Dropout;
        Other + KeepsShape: EyeLike;
        Other + Half + Truncates {0: Setting, 1: Setting}: OneHot;
        Other + Half {1: Setting, 2: Setting}: Resize, Upsample;
        Other + Half: Shape, Size;
        Random: Multinomial, RandomNormal, RandomUniform;
        Random + KeepsShape: Bernoulli, RandomNormalLike, RandomUniformLike;

        Other + Half {1: Matrix}: MatMul;
        Other {1: Matrix}: MatMulInteger;
        Other + Half {1: Matrix, 2: Addend}: Gemm;
        Other + Half: Einsum;
        Other + ChannelsFirst {1: Kernel}: ConvInteger;
        Other + Half + ChannelsFirst {1: Kernel, 2: Bias}: Conv, ConvTranspose;
        Other + ChannelsFirst {1: Kernel, 3: Bias}: DeformConv;
        // MNN crashes on one that lacks an output.
        Other + Half + Recurrent {1: Recurrence, 2: Recurrence}: GRU, LSTM, RNN;
        Other + Half + Attention + Costly {3: Mask}: Attention;
        Other + Half + KeepsShape: RotaryEmbedding;

        Light + Half + Pool + Linear: AveragePool, GlobalAveragePool;
        Light + Half + Pool + Homogeneous + PicksGreatest: GlobalMaxPool;
        Light + Half + Pool + Homogeneous + PicksGreatest + OptionalOutputs: MaxPool;
        Other + Pool: GlobalLpPool, LpPool;

        Other + KeepsShape + Bounded: LpNormalization, MeanVarianceNormalization;
        Other + KeepsShape + Costly: LRN;
        Other + Half + KeepsShape + Bounded {1: Gain}: RMSNormalization;
        Other + Half + KeepsShape + Bounded + ChannelsFirst {1: Gain, 2: Bias}: GroupNormalization,
            InstanceNormalization;
        Other + Half + ChannelsFirst {1: Gain, 2: Bias}: BatchNormalization;
        Other + Half + Bounded + Statistics + OptionalOutputs {1: Gain, 2: Bias}: LayerNormalization;
        // onnxruntime has this in the standard domain.
        Other + Half + Bounded + Statistics + OptionalOutputs {1: Gain, 2: Bias} [2..=3 => 3]:
            SimplifiedLayerNormalization;

        Other + Quantized + KeepsShape + Compares + Quantizes: QuantizeLinear;
        Other + Quantized + KeepsShape + Dequantizes: DequantizeLinear;
        Other + Quantized + Compares: DynamicQuantizeLinear;
        Other + Quantized + ChannelsFirst {3: Kernel}: QLinearConv;
        Other + Quantized {3: Matrix}: QLinearMatMul;

        Other + Samples: AffineGrid, GridSample;
        Other + Samples + Costly: MaxRoiPool, RoiAlign;
        Other + Samples + Compares: NonMaxSuppression;
        Other + Grows + Costly: Det, DFT, STFT;

        Other + ControlFlow + Wraps: If, Loop, Scan;
        Other + Opaque + Wraps: Optional, SequenceConstruct, SequenceInsert, SplitToSequence;
        Other + Opaque: ConcatFromSequence, OptionalGetElement, OptionalHasElement, SequenceAt;
        Other: SequenceEmpty, SequenceErase, SequenceLength;

        Other + Opaque: BitCast, BlackmanWindow, HammingWindow, HannWindow, MelWeightMatrix, Pack, TfIdfVectorizer,
            Unpack;
        Other + Opaque + Dequantizes: DequantizePacked;
        Other + Costly: CausalConvWithState, GroupedMatMul, LinearAttention;
        Other + OptionalOutputs: SoftmaxCrossEntropyLoss;
        Other + Half: TensorScatter;
        Other: CenterCropPad, Col2Im, GeGLU, ImageDecoder, LogCumSumExp, MaxUnpool, NegativeLogLikelihoodLoss,
            RegexFullMatch, StringConcat, StringNormalizer, StringSplit, SwiGLU;
    }
    "com.microsoft" {
        Other + Half + KeepsShape [1..=2 => 1]: BiasGelu, FastGelu, OrtGelu = "Gelu", QuickGelu;
        Other + Half + KeepsShape [2..=2 => 1]: BiasSoftmax;
        Other + Half + KeepsShape [4..=4 => 1]: OrtRotaryEmbedding = "RotaryEmbedding";
        Other + KeepsShape [1..=1 => 1]: Inverse;
        Other + KeepsShape + Opaque [3..=3 => 1]: BiasAdd, GroupNorm;
        Other + KeepsShape + Opaque [3..=5 => 2]: SkipGroupNorm;
        Other + KeepsShape + Opaque [3..=MANY => 1]: MoE, QMoE;
        Other + Opaque [2..=2 => 1]: BiasSplitGelu;
        Other + Samples [2..=2 => 1]: OrtGridSample = "GridSample";

        Other + Half + Costly {1: Matrix} [2..=2 => 1]: FusedMatMul;
        Other {1: Matrix} [2..=2 => 1]: TransposeMatMul;
        Other + Half {1: Matrix} [2..=3 => 1]: GemmFastGelu;
        Other {1: Matrix} [2..=3 => 1]: FusedGemm;
        Other + ChannelsFirst {1: Kernel} [2..=4 => 1]: FusedConv;
        Other [3..=3 => 1]: MatMulBnb4;
        Other + Half {1: Matrix, 2: Scales} [3..=7 => 1]: MatMulNBits;
        Other + Half + Dequantizes {1: Indices, 2: Scales} [3..=7 => 1]: GatherBlockQuantized;

        Other + Half + Attention + Costly {5: Mask} [1..=MANY => MANY]: MultiHeadAttention,
            OrtAttention = "Attention";
        Other + Half + Attention + Costly {10: Mask, 12: Setting, 13: Setting} [1..=MANY => MANY]: GroupQueryAttention;
        Other + Half [1..=MANY => MANY]: EmbedLayerNormalization;
        Other + Half + Statistics + OptionalOutputs {2: Gain} [1..=MANY => MANY]: SkipLayerNormalization,
            SkipSimplifiedLayerNormalization;

        Other + Quantized + KeepsShape + Compares + Quantizes [2..=3 => 1]: OrtQuantizeLinear = "QuantizeLinear";
        Other + Quantized + KeepsShape + Dequantizes [2..=3 => 1]: OrtDequantizeLinear = "DequantizeLinear";
        Other + Quantized + Costly {1: Matrix} [3..=7 => 1]: DynamicQuantizeMatMul, MatMulIntegerToFloat;
        Other + Quantized + Costly {3: Matrix} [1..=MANY => 1]: QGemm;
        Other + Quantized + Costly [1..=MANY => MANY]: QAttention;
        Other + Quantized + KeepsShape [1..=MANY => 1]: QLinearLeakyRelu, QLinearSigmoid, QLinearSoftmax;
        Other + Quantized [1..=MANY => 1]: QLinearAdd, QLinearAveragePool, QLinearConcat, QLinearGlobalAveragePool,
            QLinearMul, QLinearWhere;
    }
}
