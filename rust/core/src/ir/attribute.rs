//! Node attributes.

use std::sync::Arc;

use super::{DType, Name, ScopeId, SparseTensor, Tensor, Unmodelled};

#[derive(Clone)]
pub struct Attribute {
    pub name: Name,
    pub value: AttributeValue,
    pub unmodelled: Unmodelled,
}

#[derive(Clone)]
pub enum AttributeValue {
    Float(f32),
    Int(i64),
    String(Name),
    Tensor(Tensor),
    Graph(ScopeId),
    Sparse(Arc<SparseTensor>),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Strings(Vec<Name>),
    Tensors(Vec<Tensor>),
    Graphs(Vec<ScopeId>),
    /// In a function: the value of the caller's attribute of this name. The type is among the unmodelled fields.
    Reference(Name),
    /// Type and value are among the unmodelled fields.
    Other,
}

impl Attribute {
    pub fn new(name: &str, value: impl Into<AttributeValue>) -> Self {
        Self { name: name.into(), value: value.into(), unmodelled: Unmodelled::new() }
    }

    pub fn scopes(&self) -> &[ScopeId] {
        match &self.value {
            AttributeValue::Graph(scope) => std::slice::from_ref(scope),
            AttributeValue::Graphs(scopes) => scopes,
            _ => &[],
        }
    }

    pub fn scopes_mut(&mut self) -> &mut [ScopeId] {
        match &mut self.value {
            AttributeValue::Graph(scope) => std::slice::from_mut(scope),
            AttributeValue::Graphs(scopes) => scopes,
            _ => &mut [],
        }
    }

    pub fn tensors(&self) -> Vec<&Tensor> {
        match &self.value {
            AttributeValue::Tensor(tensor) => vec![tensor],
            AttributeValue::Tensors(tensors) => tensors.iter().collect(),
            AttributeValue::Sparse(sparse) => std::iter::once(&sparse.values).chain(&sparse.indices).collect(),
            _ => Vec::new(),
        }
    }
}

impl AttributeValue {
    /// The tensor that a Constant node with this attribute gives.
    pub fn tensor(&self) -> Option<Tensor> {
        let floats =
            |dims: &[i64], values: &[f32]| Tensor::new(DType::F32, dims, bytemuck::cast_slice(values).to_vec().into());
        match self {
            Self::Tensor(tensor) => Some(tensor.clone()),
            Self::Int(value) => Some(Tensor::from_integers(DType::I64, &[], &[*value])),
            Self::Ints(values) => Some(Tensor::list(values)),
            Self::Float(value) => Some(floats(&[], &[*value])),
            Self::Floats(values) => Some(floats(&[values.len() as i64], values)),
            _ => None,
        }
    }

    /// Whether the two are certainly the same, bit for bit: 0.0 and -0.0 differ.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Tensor(a), Self::Tensor(b)) => a.equals(b).unwrap_or(false),
            (Self::Floats(a), Self::Floats(b)) => a.iter().map(|x| x.to_bits()).eq(b.iter().map(|x| x.to_bits())),
            (Self::Ints(a), Self::Ints(b)) => a == b,
            (Self::Strings(a), Self::Strings(b)) => a == b,
            _ => false,
        }
    }
}

impl From<i64> for AttributeValue {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<f32> for AttributeValue {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<DType> for AttributeValue {
    fn from(dtype: DType) -> Self {
        Self::Int(dtype.0.into())
    }
}

impl From<&str> for AttributeValue {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<Vec<i64>> for AttributeValue {
    fn from(values: Vec<i64>) -> Self {
        Self::Ints(values)
    }
}
