//! Constant tensors. Their type, dims and size never cause I/O.

use std::sync::{Arc, OnceLock};

use half::{bf16, f16};
use smallvec::SmallVec;

use super::{DType, Known, Name, Reason, Unmodelled};
use crate::Result;
use crate::weights::{Data, Permuted, Scratch};

/// Smaller tensors are held in memory and written inline: other tools' shape inference cannot read external ones.
pub const SMALL_TENSOR_BYTES: u64 = 1024;

#[derive(Clone)]
pub enum Elements {
    /// Little-endian and packed, as in `raw_data`.
    Raw(Data),
    /// Also as the input had them, in a protobuf field of varints that is shorter than the raw bytes.
    Compact { raw: Data, field: Data },
    /// Protobuf fields that are only passed through: strings, and types newer than this code.
    Encoded(Data),
}

#[derive(Clone)]
pub struct Tensor(Arc<Parts>);

struct Parts {
    dtype: DType,
    dims: SmallVec<[i64; 2]>,
    elements: Elements,
    name: Name,
    unmodelled: Unmodelled,
    sample_hash: OnceLock<u64>,
    full_hash: OnceLock<u64>,
    fill: OnceLock<Option<Number>>,
}

pub struct SparseTensor {
    pub values: Tensor,
    pub indices: Option<Tensor>,
    pub dims: Vec<i64>,
    pub unmodelled: Unmodelled,
}

/// One element of an integer, boolean or floating-point tensor.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// `None` for a type that is not a [`DType::is_float`] and has no [`DType::integer_range`].
    #[inline]
    pub fn decode(dtype: DType, bytes: &[u8]) -> Option<Self> {
        let bits = match *bytes {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(bytes.try_into().ok()?),
        };
        Some(match dtype {
            DType::F16 => Self::Float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            DType::BOOL => Self::Int((bits != 0).into()),
            _ => {
                let unused = if dtype.integer_range()?.min < 0 { 64 - 8 * bytes.len() } else { 0 };
                Self::Int((bits as i64) << unused >> unused)
            }
        })
    }

    /// Appends this number as a `dtype`, rounding or wrapping as a Cast does.
    fn encode(self, dtype: DType, bytes: &mut Vec<u8>) {
        let (single, integer) = match self {
            Self::Int(value) => (value as f32, value),
            Self::Float(value) => (value as f32, value as i64),
        };
        match dtype {
            DType::F16 => bytes.extend(f16::from_f32(single).to_le_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f32(single).to_le_bytes()),
            DType::F32 => bytes.extend(single.to_le_bytes()),
            DType::F64 => bytes.extend(self.to_f64().to_le_bytes()),
            DType::BOOL => bytes.push((self.to_f64() != 0.0).into()),
            _ => bytes.extend(&integer.to_le_bytes()[..dtype.width().expect("a numeric type")]),
        }
    }
}

impl Tensor {
    pub fn from_parts(dtype: DType, dims: &[i64], elements: Elements, name: Name, unmodelled: Unmodelled) -> Self {
        let (sample_hash, full_hash, fill) = Default::default();
        Self(Arc::new(Parts { dtype, dims: dims.into(), elements, name, unmodelled, sample_hash, full_hash, fill }))
    }

    pub fn new(dtype: DType, dims: &[i64], data: Data) -> Self {
        debug_assert_eq!(dtype.size_of(dims), Some(data.size()));
        Self::from_parts(dtype, dims, Elements::Raw(data), Name::default(), Unmodelled::new())
    }

    pub fn from_numbers(dtype: DType, dims: &[i64], numbers: impl IntoIterator<Item = Number>) -> Self {
        let mut bytes = Vec::new();
        numbers.into_iter().for_each(|number| number.encode(dtype, &mut bytes));
        Self::new(dtype, dims, bytes.into())
    }

    pub fn from_floats(dtype: DType, dims: &[i64], values: impl IntoIterator<Item = f64>) -> Self {
        Self::from_numbers(dtype, dims, values.into_iter().map(Number::Float))
    }

    pub fn from_integers(dtype: DType, dims: &[i64], values: &[i64]) -> Self {
        Self::from_numbers(dtype, dims, values.iter().copied().map(Number::Int))
    }

    /// A one-dimensional `int64` tensor.
    pub fn list(values: &[i64]) -> Self {
        Self::from_integers(DType::I64, &[values.len() as i64], values)
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn dims(&self) -> &[i64] {
        &self.0.dims
    }

    pub fn count(&self) -> u64 {
        self.dims().iter().fold(1, |count: u64, &dim| count.saturating_mul(dim as u64))
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    pub fn unmodelled(&self) -> &[u8] {
        &self.0.unmodelled
    }

    pub fn elements(&self) -> &Elements {
        &self.0.elements
    }

    pub fn data(&self) -> Known<&Data> {
        match self.elements() {
            Elements::Raw(raw) | Elements::Compact { raw, .. } => Ok(raw),
            Elements::Encoded(_) => Err(Reason("a constant holds strings or an unknown type")),
        }
    }

    /// The elements in their shortest form.
    pub fn stored(&self) -> &Data {
        match self.elements() {
            Elements::Raw(data) | Elements::Compact { field: data, .. } | Elements::Encoded(data) => data,
        }
    }

    pub fn is_small(&self) -> bool {
        self.data().unwrap_or(self.stored()).size() < SMALL_TENSOR_BYTES
    }

    pub fn numbers(&self) -> Known<Vec<Number>> {
        self.decode(&self.data()?.read_all()?)
    }

    fn decode(&self, bytes: &[u8]) -> Known<Vec<Number>> {
        let unreadable = Reason("a constant's type is not an ordinary number");
        let elements = bytes.chunks_exact(self.dtype().width().ok_or(unreadable)?);
        let mut numbers = Vec::with_capacity(elements.len());
        for element in elements {
            numbers.push(Number::decode(self.dtype(), element).ok_or(unreadable)?);
        }
        Ok(numbers)
    }

    /// At most `count` elements, which is all that is read.
    pub fn first_floats(&self, count: u64) -> Known<Vec<f64>> {
        let mut bytes = vec![0; self.count().min(count) as usize * self.dtype().width().unwrap_or(0)];
        self.data()?.read_at(0, &mut bytes)?;
        Ok(self.decode(&bytes)?.into_iter().map(Number::to_f64).collect())
    }

    pub fn floats(&self) -> Known<Vec<f64>> {
        Ok(self.numbers()?.into_iter().map(Number::to_f64).collect())
    }

    pub fn integers(&self) -> Known<Vec<i64>> {
        let integer = |number| if let Number::Int(value) = number { Ok(value) } else { Err(Reason("not an integer")) };
        self.numbers()?.into_iter().map(integer).collect()
    }

    /// The number that every element is, bit for bit. A failed read is left to [`crate::weights::cancellable`].
    pub fn fill(&self) -> Option<Number> {
        *self.0.fill.get_or_init(|| self.read_fill())
    }

    fn read_fill(&self) -> Option<Number> {
        let (data, mut first) = (self.data().ok().filter(|data| data.size() > 0)?, [0; 16]);
        let first = &mut first[..self.dtype().width()?];
        data.read_at(0, first).ok()?;
        // A look at the last element spares reading a whole piece of an ordinary weight.
        let mut last = first.to_vec();
        data.read_at(data.size() - first.len() as u64, &mut last).ok()?;
        let is_uniform = |_, piece: &[u8]| Ok(piece.strip_prefix(&*first).is_some_and(|rest| piece.starts_with(rest)));
        (last == first && data.all(is_uniform).ok()?).then(|| Number::decode(self.dtype(), first))?
    }

    /// The same elements, which are not copied, under other dims.
    pub fn reshaped(&self, dims: &[i64]) -> Self {
        self.with(dims, self.elements().clone())
    }

    /// A tensor of the same type and labels with other elements.
    pub fn with(&self, dims: &[i64], elements: Elements) -> Self {
        Self::from_parts(self.dtype(), dims, elements, self.name().clone(), self.0.unmodelled.clone())
    }

    /// The elements move only when they are read.
    pub fn transposed(&self, perm: &[usize], scratch: &Scratch) -> Known<Self> {
        let width = self.dtype().width().ok_or(Reason("the elements are not whole bytes"))?;
        let sizes: Vec<usize> = self.dims().iter().map(|&dim| dim as usize).collect();
        let mut data = Permuted::over(self.data()?, width, &sizes, perm);
        if data.is_scattered() && self.data()?.is_scattered() {
            // One permutation read through another would fetch single elements.
            data = Permuted::over(&scratch.materialize(self.data()?)?, width, &sizes, perm);
        }
        if self.is_small() {
            data = scratch.materialize(&data)?;
        }
        Ok(self.with(&perm.iter().map(|&axis| self.dims()[axis]).collect::<Vec<_>>(), Elements::Raw(data)))
    }

    pub fn sample_hash(&self) -> Result<u64> {
        self.hash_once(&self.0.sample_hash, Data::sample_hash)
    }

    pub fn full_hash(&self) -> Result<u64> {
        self.hash_once(&self.0.full_hash, Data::full_hash)
    }

    fn hash_once(&self, cache: &OnceLock<u64>, hash: fn(&Data) -> Result<u64>) -> Result<u64> {
        match cache.get() {
            Some(&known) => Ok(known),
            None => hash(self.data().unwrap_or(self.stored())).map(|value| *cache.get_or_init(|| value)),
        }
    }

    /// Whether type, dims and bits are the same.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        if (self.dtype(), self.dims()) != (other.dtype(), other.dims()) {
            return Ok(false);
        }
        match (self.data(), other.data()) {
            (Ok(ours), Ok(theirs)) => ours.equals(theirs),
            (Err(_), Err(_)) => self.stored().equals(other.stored()),
            _ => Ok(false),
        }
    }
}
