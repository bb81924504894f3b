//! A `fastsim.options.Request` as the core's [`Options`]. Python has already checked and normalised every value.

use fastsim_core::ir::{DType, Extent};
use fastsim_core::{Growth, InputValue, Literal, Options, Quantize, RuleSource};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyFloat;

/// Each field is the request's attribute of the same name.
pub fn read(request: &Bound<PyAny>) -> PyResult<Options> {
    let attributes = Attributes(request);
    Ok(fastsim_core::options_from!(attributes))
}

struct Attributes<'a, 'py>(&'a Bound<'py, PyAny>);

impl Attributes<'_, '_> {
    fn get<T: Setting>(&self, name: &str) -> PyResult<T> {
        T::read(&self.0.getattr(name)?)
    }
}

/// The type of an option. It stands in for `FromPyObject`, which only the core could implement for its own types.
trait Setting: Sized {
    fn read(value: &Bound<PyAny>) -> PyResult<Self>;
}

macro_rules! extracted {
    ($($type:ty),*) => {
        $(impl Setting for $type {
            fn read(value: &Bound<PyAny>) -> PyResult<Self> {
                value.extract()
            }
        })*
    };
}

extracted!(i64, i128, u64, usize, String);

impl Setting for bool {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        value.is_truthy()
    }
}

impl<T: Setting> Setting for Option<T> {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        (!value.is_none()).then(|| T::read(value)).transpose()
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        value.try_iter()?.map(|item| T::read(&item?)).collect()
    }
}

impl<A: Setting, B: Setting> Setting for (A, B) {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        Ok((A::read(&value.get_item(0)?)?, B::read(&value.get_item(1)?)?))
    }
}

impl Setting for Extent {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.is_none() {
            return Ok(Self::Unstated);
        }
        i64::read(value).map(Self::Value).or_else(|_| Ok(Self::Named(String::read(value)?.into())))
    }
}

impl Setting for Growth {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        u64::read(value).map(Self::Bytes).or_else(|_| value.extract().map(Self::Fraction))
    }
}

impl Setting for InputValue {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        Setting::read(value).map(|(dims, elements)| Self { dims, elements })
    }
}

impl Setting for Literal {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyFloat>() {
            value.extract().map(Self::Real)
        } else {
            i128::read(value).map(Self::Whole)
        }
    }
}

impl Setting for RuleSource {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self { origin: value.getattr("origin")?.extract()?, model: value.getattr("model")?.extract()? })
    }
}

impl Setting for DType {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        named(value, (1..=Self::BF16.0).map(|code| (Self(code).to_string(), Self(code))))
    }
}

impl Setting for Quantize {
    fn read(value: &Bound<PyAny>) -> PyResult<Self> {
        named(value, [("int4", Self::Int4), ("int8", Self::Int8)])
    }
}

fn named<T>(value: &Bound<PyAny>, choices: impl IntoIterator<Item = (impl AsRef<str>, T)>) -> PyResult<T> {
    let wanted = String::read(value)?;
    let found = choices.into_iter().find(|(name, _)| name.as_ref() == wanted);
    found.map(|(_, choice)| choice).ok_or_else(|| PyValueError::new_err(wanted))
}
