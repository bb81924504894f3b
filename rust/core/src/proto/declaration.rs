//! `ValueInfoProto` and the types within it, in both directions.

use super::reader::{Field, Message, Reader};
use super::writer::Writer;
use crate::Result;
use crate::ir::{Container, DType, Declaration, DeclaredDim, Extent, Name, TensorType};

const NAME: u32 = 1;
const TYPE: u32 = 2;

const TENSOR_TYPE: u32 = 1;
const SEQUENCE_TYPE: u32 = 4;
const OPTIONAL_TYPE: u32 = 9;

const ELEMENT_TYPE: u32 = 1;
const SHAPE: u32 = 2;

const DIM: u32 = 1;
const DIM_VALUE: u32 = 1;
const DIM_PARAM: u32 = 2;

impl Reader {
    pub fn declaration(&mut self, mut message: Message) -> Result<(Name, Declaration)> {
        let (mut name, mut declaration) = (Name::default(), Declaration::default());
        while let Some(field) = self.next(&mut message)? {
            match field.number {
                NAME => name = self.name(&field)?,
                TYPE => self.value_type(field.message()?, &mut declaration)?,
                _ => self.keep(&field, &mut declaration.unmodelled)?,
            }
        }
        Ok((name, declaration))
    }

    fn value_type(&mut self, mut message: Message, declaration: &mut Declaration) -> Result<()> {
        while let Some(field) = self.next(&mut message)? {
            if field.number == TENSOR_TYPE {
                declaration.tensor = Some(self.tensor_type(field.message()?)?);
            } else {
                self.keep(&field, &mut declaration.other_type)?;
                declaration.container = declaration.container.or(self.container(&field)?);
            }
        }
        Ok(())
    }

    fn tensor_type(&mut self, mut message: Message) -> Result<TensorType> {
        let mut tensor = TensorType::default();
        while let Some(field) = self.next(&mut message)? {
            match field.number {
                ELEMENT_TYPE => tensor.dtype = DType::from_code(self.int(&field)?),
                SHAPE => tensor.shape = Some(self.shape(field.message()?, &mut tensor.unmodelled_in_shape)?),
                _ => self.keep(&field, &mut tensor.unmodelled)?,
            }
        }
        Ok(tensor)
    }

    fn shape(&mut self, mut message: Message, unmodelled: &mut Vec<u8>) -> Result<Vec<DeclaredDim>> {
        let mut shape = Vec::new();
        while let Some(field) = self.next(&mut message)? {
            if field.number != DIM {
                self.keep(&field, unmodelled)?;
                continue;
            }
            let (mut message, mut dim) = (field.message()?, DeclaredDim::default());
            while let Some(field) = self.next(&mut message)? {
                match field.number {
                    DIM_VALUE => dim.extent = Extent::Value(self.int(&field)?),
                    DIM_PARAM => dim.extent = Extent::Named(self.name(&field)?),
                    _ => self.keep(&field, &mut dim.unmodelled)?,
                }
            }
            shape.push(dim);
        }
        Ok(shape)
    }

    fn container(&mut self, kind: &Field) -> Result<Option<Container>> {
        Ok(match kind.number {
            SEQUENCE_TYPE => Some(Container::Sequence(self.element_dtype(kind)?)),
            OPTIONAL_TYPE => match self.element(kind, SEQUENCE_TYPE)? {
                Some(sequence) => Some(Container::OptionalSequence(self.element_dtype(&sequence)?)),
                None => Some(Container::OptionalTensor(self.element_dtype(kind)?)),
            },
            _ => None,
        })
    }

    /// The type of a container's elements, if it is of this kind.
    fn element(&mut self, container: &Field, kind: u32) -> Result<Option<Field>> {
        let Some(element) = self.find(&mut container.message()?, ELEMENT_TYPE)? else { return Ok(None) };
        self.find(&mut element.message()?, kind)
    }

    fn element_dtype(&mut self, container: &Field) -> Result<Option<DType>> {
        let Some(tensor) = self.element(container, TENSOR_TYPE)? else { return Ok(None) };
        Ok(self.tensor_type(tensor.message()?)?.dtype)
    }

    pub fn find(&mut self, message: &mut Message, number: u32) -> Result<Option<Field>> {
        while let Some(field) = self.next(message)? {
            if field.number == number {
                return Ok(Some(field));
            }
        }
        Ok(None)
    }
}

/// The declaration of a sequence or an optional, if the type of its elements is known.
pub fn container_type(container: Container) -> Option<Declaration> {
    let (kinds, dtype): (&[u32], _) = match container {
        Container::Sequence(dtype) => (&[SEQUENCE_TYPE], dtype),
        Container::OptionalTensor(dtype) => (&[OPTIONAL_TYPE], dtype),
        Container::OptionalSequence(dtype) => (&[OPTIONAL_TYPE, SEQUENCE_TYPE], dtype),
    };
    let (mut out, element) = (Writer::default(), TensorType { dtype: Some(dtype?), ..TensorType::default() });
    let opened: Vec<_> = kinds.iter().flat_map(|&kind| [kind, ELEMENT_TYPE]).map(|number| out.open(number)).collect();
    out.message(TENSOR_TYPE, |out| out.tensor_type(&element));
    opened.into_iter().rev().for_each(|open| out.close(open));
    let other_type = out.finish().to_vec().expect("it is all in memory");
    Some(Declaration { container: Some(container), other_type, ..Declaration::default() })
}

impl Writer {
    pub fn declaration(&mut self, number: u32, name: &[u8], declaration: &Declaration) {
        self.message(number, |out| {
            out.text(NAME, name);
            if declaration.is_typed() {
                out.message(TYPE, |out| {
                    if let Some(tensor) = &declaration.tensor {
                        out.message(TENSOR_TYPE, |out| out.tensor_type(tensor));
                    }
                    out.raw(&declaration.other_type);
                });
            }
            out.raw(&declaration.unmodelled);
        });
    }

    fn tensor_type(&mut self, tensor: &TensorType) {
        if let Some(dtype) = tensor.dtype {
            self.int(ELEMENT_TYPE, dtype.0.into());
        }
        if let Some(shape) = &tensor.shape {
            self.message(SHAPE, |out| {
                shape.iter().for_each(|dim| out.message(DIM, |out| out.dim(dim)));
                out.raw(&tensor.unmodelled_in_shape);
            });
        }
        self.raw(&tensor.unmodelled);
    }

    fn dim(&mut self, dim: &DeclaredDim) {
        match &dim.extent {
            Extent::Unstated => {}
            Extent::Value(value) => self.int(DIM_VALUE, *value),
            Extent::Named(name) => self.text(DIM_PARAM, name),
        }
        self.raw(&dim.unmodelled);
    }
}
