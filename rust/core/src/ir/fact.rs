//! What inference has proved about a value, for every run of the original model.

use std::sync::Arc;

use super::{DType, Declaration, SparseTensor, Tensor};
use crate::dim::Dim;

/// The contents of integer and boolean tensors are followed up to this many elements.
pub const MAX_CONTENTS: u64 = 256;

pub type Shape = Arc<[Dim]>;

/// Every part is optional: unknown stays unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fact {
    pub dtype: Option<DType>,
    pub shape: Option<Shape>,
    /// Row-major. Present only with a fixed shape.
    pub contents: Option<Arc<[Dim]>>,
    /// Whether it has one element, as a scalar or as `[1]`. Callers feed a scalar either way, so it has no shape.
    pub is_loose_scalar: bool,
    /// Present only if the value is not a tensor.
    pub container: Option<Container>,
}

/// With the element type of the tensors inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Container {
    Sequence(Option<DType>),
    OptionalTensor(Option<DType>),
    OptionalSequence(Option<DType>),
}

pub fn fixed_dims(dims: &[Dim]) -> Option<Vec<i64>> {
    dims.iter().map(Dim::fixed).collect()
}

impl Fact {
    pub fn tensor(dtype: Option<DType>, shape: Option<Shape>) -> Self {
        Self { dtype, shape, ..Self::default() }
    }

    pub fn container(container: Container) -> Self {
        Self { container: Some(container), ..Self::default() }
    }

    pub fn of_constant(tensor: &Tensor) -> Self {
        let is_followed = tensor.dtype().integer_range().is_some() && tensor.count() <= MAX_CONTENTS;
        let values = is_followed.then(|| tensor.integers().ok()).flatten();
        let shape = tensor.dims().iter().copied().map(Dim::from).collect();
        let contents = values.map(|values| values.into_iter().map(Dim::from).collect());
        Self { contents, ..Self::tensor(Some(tensor.dtype()), Some(shape)) }
    }

    pub fn of_sparse(sparse: &SparseTensor) -> Self {
        Self::tensor(Some(sparse.values.dtype()), Some(sparse.dims.iter().copied().map(Dim::from).collect()))
    }

    /// The part of a declaration that cannot have gone stale.
    pub fn of_type(declaration: &Declaration) -> Self {
        Self { dtype: declaration.dtype(), container: declaration.container, ..Self::default() }
    }

    /// What holds for a value that is one or the other.
    pub fn join(&self, other: &Self) -> Self {
        let shape = self.shape.as_ref().zip(other.shape.as_ref()).filter(|(a, b)| a.len() == b.len()).map(|(a, b)| {
            a.iter()
                .zip(b.iter())
                .map(|(a, b)| if a == b { a.unconditional().into_size() } else { Dim::fresh_size() })
                .collect()
        });
        // A symbolic element may carry bounds that hold only in its own branch.
        let is_shared = |contents: &Arc<[Dim]>| self == other && fixed_dims(contents).is_some();
        Self {
            dtype: self.dtype.or(other.dtype),
            shape,
            contents: self.contents.clone().filter(is_shared),
            is_loose_scalar: self.is_loose_scalar && other.is_loose_scalar,
            container: self.container.filter(|_| self.container == other.container),
        }
    }
}
