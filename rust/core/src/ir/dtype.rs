//! Element types.

use std::fmt;

use crate::dim::Bounds;
use crate::weights::Float;

/// A `TensorProto.DataType`. Not an enum, so that types newer than this code pass through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DType(pub i32);

macro_rules! dtypes {
    ($($constant:ident = $code:literal, $name:literal, $bits:expr;)*) => {
        impl DType {
            $(pub const $constant: Self = Self($code);)*

            /// The size of one element, if it is fixed and known.
            pub fn bits(self) -> Option<u64> {
                match self.0 {
                    $($code => $bits,)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self.0 {
                    $($code => out.write_str($name),)*
                    code => write!(out, "type {code}"),
                }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", Some(32);
    U8 = 2, "uint8", Some(8);
    I8 = 3, "int8", Some(8);
    U16 = 4, "uint16", Some(16);
    I16 = 5, "int16", Some(16);
    I32 = 6, "int32", Some(32);
    I64 = 7, "int64", Some(64);
    STRING = 8, "string", None;
    BOOL = 9, "bool", Some(8);
    F16 = 10, "float16", Some(16);
    F64 = 11, "float64", Some(64);
    U32 = 12, "uint32", Some(32);
    U64 = 13, "uint64", Some(64);
    C64 = 14, "complex64", Some(64);
    C128 = 15, "complex128", Some(128);
    BF16 = 16, "bfloat16", Some(16);
    F8_E4M3FN = 17, "float8e4m3fn", Some(8);
    F8_E4M3FNUZ = 18, "float8e4m3fnuz", Some(8);
    F8_E5M2 = 19, "float8e5m2", Some(8);
    F8_E5M2FNUZ = 20, "float8e5m2fnuz", Some(8);
    U4 = 21, "uint4", Some(4);
    I4 = 22, "int4", Some(4);
    F4_E2M1 = 23, "float4e2m1", Some(4);
    F8_E8M0 = 24, "float8e8m0", Some(8);
    U2 = 25, "uint2", Some(2);
    I2 = 26, "int2", Some(2);
    F6_E2M3 = 27, "float6e2m3", Some(6);
    F6_E3M2 = 28, "float6e3m2", Some(6);
}

impl DType {
    /// From an attribute or a field, where 0 means undefined.
    pub fn from_code(code: i64) -> Option<Self> {
        i32::try_from(code).ok().filter(|&code| code > 0).map(Self)
    }

    /// The size of one element in bytes, unless elements share bytes or vary in size.
    pub fn width(self) -> Option<usize> {
        self.bits().filter(|bits| bits % 8 == 0).map(|bits| bits as usize / 8)
    }

    /// The bytes that a tensor of `dims` takes, unless that is unknown or absurd.
    pub fn size_of(self, dims: &[i64]) -> Option<u64> {
        // Empty axes are left out at first, so that no product of some of the dims can overflow either.
        let mut nonzero = dims.iter().filter(|&&dim| dim != 0);
        let bits = nonzero.try_fold(self.bits()?, |bits, &dim| bits.checked_mul(u64::try_from(dim).ok()?))?;
        Some(if dims.contains(&0) { 0 } else { bits.div_ceil(8) })
    }

    /// The types that models compute in.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Floats of one byte and types of less. Which of Identity, Transpose and the views take one depends on the opset
    /// and on the runtime, so no rewrite brings in such a node.
    pub fn is_float8_or_sub_byte(self) -> bool {
        self.bits().is_some_and(|bits| bits <= 8) && self.integer_range().is_none()
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// [`Self::float`] without bfloat16, which is too coarse to take a fused factor.
    pub fn as_float(self) -> Option<Float> {
        self.float().filter(|&float| float != Float::BFloat16)
    }

    pub fn float(self) -> Option<Float> {
        match self {
            Self::BF16 => Some(Float::BFloat16),
            Self::F16 => Some(Float::Half),
            Self::F32 => Some(Float::Single),
            Self::F64 => Some(Float::Double),
            _ => None,
        }
    }

    /// The values of an integer or boolean type of whole bytes that fits `i64`.
    pub fn integer_range(self) -> Option<Bounds> {
        let (min, max) = match self {
            Self::BOOL => (0, 1),
            Self::U8 => (0, u8::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::I8 => (i8::MIN.into(), i8::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 => (i64::MIN, i64::MAX),
            _ => return None,
        };
        Some(Bounds { min, max })
    }

    /// Bits of precision and of exponent.
    fn float_format(self) -> Option<(u32, u32)> {
        match self {
            Self::F16 => Some((11, 5)),
            Self::BF16 => Some((8, 8)),
            Self::F32 => Some((24, 8)),
            Self::F64 => Some((53, 11)),
            _ => None,
        }
    }

    /// Whether every value of this type is a value of `other`.
    pub fn fits_in(self, other: Self) -> bool {
        match (self.integer_range(), self.float_format(), other.integer_range(), other.float_format()) {
            (Some(ours), _, Some(theirs), _) => theirs.contains(ours),
            (Some(ours), _, _, Some((precision, _))) => ours.max <= 1 << precision,
            (_, Some(ours), _, Some(theirs)) => ours.0 <= theirs.0 && ours.1 <= theirs.1,
            _ => self == other,
        }
    }
}
