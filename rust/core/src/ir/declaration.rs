//! What a model states about a value, as opposed to what inference has proved.

use super::{Container, DType, Name, Unmodelled};

/// A `ValueInfoProto` without its name.
#[derive(Clone, Default)]
pub struct Declaration {
    pub tensor: Option<TensorType>,
    /// A summary of a sequence or optional type, which itself stays in `other_type`.
    pub container: Option<Container>,
    /// The fields of the `TypeProto` other than the tensor type.
    pub other_type: Unmodelled,
    pub unmodelled: Unmodelled,
}

#[derive(Clone, Default)]
pub struct TensorType {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<DeclaredDim>>,
    pub unmodelled_in_shape: Unmodelled,
    pub unmodelled: Unmodelled,
}

#[derive(Clone, Default)]
pub struct DeclaredDim {
    pub extent: Extent,
    pub unmodelled: Unmodelled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    #[default]
    Unstated,
    Value(i64),
    Named(Name),
}

impl Extent {
    /// Exporters write -1 for a dynamic dim.
    pub fn size(&self) -> Option<i64> {
        if let Self::Value(size @ 0..) = self { Some(*size) } else { None }
    }

    /// Exporters write `?` for a dim that is equal to no other.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Named(name) if !name.is_empty() && name != "?" => Some(name),
            _ => None,
        }
    }
}

impl From<Extent> for DeclaredDim {
    fn from(extent: Extent) -> Self {
        Self { extent, unmodelled: Unmodelled::new() }
    }
}

impl Declaration {
    pub fn of_tensor(dtype: Option<DType>, shape: Option<Vec<DeclaredDim>>) -> Self {
        Self { tensor: Some(TensorType { dtype, shape, ..TensorType::default() }), ..Self::default() }
    }

    pub fn is_typed(&self) -> bool {
        self.tensor.is_some() || !self.other_type.is_empty()
    }

    pub fn dtype(&self) -> Option<DType> {
        self.tensor.as_ref()?.dtype
    }

    pub fn shape(&self) -> Option<&[DeclaredDim]> {
        self.tensor.as_ref()?.shape.as_deref()
    }

    pub fn dim_names(&self) -> impl Iterator<Item = &Name> {
        self.shape().unwrap_or_default().iter().filter_map(|dim| dim.extent.name())
    }
}
