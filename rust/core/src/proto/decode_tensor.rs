//! Tensors. Large ones become spans of the model file or of a data file.

use std::sync::Arc;

use bstr::ByteSlice;

use super::decode::Decoder;
use super::reader::{Message, Wire};
use super::{sparse, tensor};
use crate::Result;
use crate::error::invalid;
use crate::ir::{DType, Elements, MAX_RANK, Name, SMALL_TENSOR_BYTES, SparseTensor, Tensor};
use crate::weights::{Data, Source, Span};

const EXTERNAL: i64 = 1;
/// Elements in typed fields are converted this many bytes at a time.
const PIECE_BYTES: usize = 1 << 16;

/// Where a `TensorProto` has its elements.
#[derive(Default)]
struct Holders {
    raw: Option<Message>,
    /// From the first typed field to the last.
    typed: Option<Message>,
    /// The length of the typed fields' bodies together.
    typed_bytes: u64,
    external: Vec<(Name, Name)>,
    is_external: bool,
}

fn is_typed_field(number: u32) -> bool {
    use tensor::*;
    matches!(number, FLOAT_DATA | INT32_DATA | STRING_DATA | INT64_DATA | DOUBLE_DATA | UINT64_DATA)
}

/// The typed field for `dtype`, and how many bytes each of its varints stands for if it has varints.
fn typed_field(dtype: DType) -> Option<(u32, Option<usize>)> {
    Some(match dtype {
        DType::F32 | DType::C64 => (tensor::FLOAT_DATA, None),
        DType::F64 | DType::C128 => (tensor::DOUBLE_DATA, None),
        DType::I64 => (tensor::INT64_DATA, Some(8)),
        DType::U32 | DType::U64 => (tensor::UINT64_DATA, dtype.width()),
        // Elements of 2 and 4 bits come packed, a byte to each varint. Those of 6 bits do not.
        _ => (tensor::INT32_DATA, Some(dtype.bits().filter(|bits| bits.is_power_of_two())?.div_ceil(8) as usize)),
    })
}

impl Decoder<'_> {
    pub fn tensor(&mut self, mut message: Message) -> Result<Tensor> {
        let (mut dims, mut code, mut name, mut unmodelled) = (Vec::new(), 0, Name::default(), Vec::new());
        let mut holders = Holders::default();
        while let Some(field) = self.reader.next(&mut message)? {
            match field.number {
                tensor::DIMS => self.reader.ints(&field, &mut dims)?,
                tensor::DATA_TYPE => code = self.reader.int(&field)?,
                tensor::NAME => name = self.reader.name(&field)?,
                tensor::RAW_DATA => holders.raw = Some(field.message()?),
                tensor::EXTERNAL_DATA => holders.external.push(self.reader.entry(&field)?),
                tensor::DATA_LOCATION => holders.is_external = self.reader.int(&field)? == EXTERNAL,
                number if is_typed_field(number) => {
                    holders.typed = Some(holders.typed.map_or(field.start, |typed| typed.start)..field.body.end);
                    holders.typed_bytes += field.body.end - field.body.start;
                }
                _ => self.reader.keep(&field, &mut unmodelled)?,
            }
        }
        let Some(dtype) = DType::from_code(code) else { invalid!("the tensor {name:?} has no element type") };
        if dims.len() > MAX_RANK {
            invalid!("the tensor {name:?} has more than {MAX_RANK} axes");
        }
        let size = dtype.size_of(&dims);
        if size.is_none() && (dtype.bits().is_some() || DType::U8.size_of(&dims).is_none()) {
            invalid!("the tensor {name:?} has impossible dims {dims:?}");
        }
        let is_external = holders.is_external;
        let elements = self.elements(&name, dtype, size, holders)?;
        if let (Elements::Raw(raw) | Elements::Compact { raw, .. }, Some(size)) = (&elements, size)
            && raw.size() != size
        {
            invalid!("the tensor {name:?} has {} bytes, but {dtype} of dims {dims:?} takes {size}", raw.size());
        }
        let tensor = Tensor::from_parts(dtype, &dims, elements, name, unmodelled);
        self.external.extend(is_external.then(|| tensor.clone()));
        Ok(tensor)
    }

    fn elements(&mut self, name: &Name, dtype: DType, size: Option<u64>, holders: Holders) -> Result<Elements> {
        if holders.is_external && !self.opens_data {
            return Ok(Elements::Encoded(Vec::new().into()));
        }
        if holders.is_external {
            let span = self.external_span(name, &holders.external, size)?;
            let data = Data::Stored(span);
            return Ok(Elements::Raw(if data.size() < SMALL_TENSOR_BYTES {
                data.read_all()?.into_owned().into()
            } else {
                data
            }));
        }
        if let Some(data) = holders.raw.as_ref().and_then(|raw| self.left_out.remove(&raw.start)) {
            return Ok(Elements::Raw(data));
        }
        let typed = match (holders.raw, holders.typed) {
            (Some(raw), None) => return self.inline(raw).map(Elements::Raw),
            (Some(raw), _) if !raw.is_empty() => return self.inline(raw).map(Elements::Raw),
            (_, typed) => typed.unwrap_or_default(),
        };
        let Some(((number, width), size)) = typed_field(dtype).zip(size) else {
            return self.gather(typed, holders.typed_bytes, None).map(Elements::Encoded);
        };
        let only =
            self.reader.next(&mut typed.clone())?.filter(|field| field.whole() == typed && field.number == number);
        if let (Some(field), None) = (&only, width) {
            return self.inline(field.body.clone()).map(Elements::Raw);
        }
        // A varint stands for at most 8 bytes, which bounds what the dims can ask for.
        let raw = self.gather(typed.clone(), size.min(8 * holders.typed_bytes), Some((number, width)))?;
        Ok(match only {
            Some(_) if typed.end - typed.start < size => Elements::Compact { raw, field: self.inline(typed)? },
            _ => Elements::Raw(raw),
        })
    }

    fn inline(&mut self, range: Message) -> Result<Data> {
        if range.end - range.start < SMALL_TENSOR_BYTES {
            return Ok(Data::Memory(self.reader.bytes(range)?.into()));
        }
        Ok(Data::Stored(self.reader.span(range)))
    }

    /// Joins typed fields: as raw elements if `wanted` says which and how, or else as they are encoded.
    fn gather(&mut self, mut fields: Message, expected: u64, wanted: Option<(u32, Option<usize>)>) -> Result<Data> {
        let reader = &mut self.reader;
        self.graph.scratch.collect(expected, |append| {
            let mut piece = Vec::new();
            while let Some(field) = reader.next(&mut fields)? {
                let (mut rest, width) = match wanted {
                    None if is_typed_field(field.number) => (field.whole(), None),
                    Some((number, width)) if number == field.number => {
                        (field.body, width.filter(|_| field.wire != Wire::Fixed))
                    }
                    _ => continue,
                };
                while !rest.is_empty() {
                    if let Some(width) = width {
                        piece.extend_from_slice(&reader.varint(&mut rest)?.to_le_bytes()[..width]);
                    } else {
                        let end = rest.end.min(rest.start + PIECE_BYTES as u64);
                        piece.extend_from_slice(reader.bytes(std::mem::replace(&mut rest.start, end)..end)?);
                    }
                    if piece.len() >= PIECE_BYTES {
                        append(&piece)?;
                        piece.clear();
                    }
                }
            }
            append(&piece)
        })
    }

    fn external_span(&mut self, name: &Name, entries: &[(Name, Name)], size: Option<u64>) -> Result<Span> {
        let entry = |wanted: &str| entries.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value);
        let number = |key: &str| match entry(key).map(|text| (text, text.to_str_lossy().trim().parse::<u64>())) {
            Some((text, Err(_))) => {
                invalid!("the external tensor {name:?} has the {key} {text:?}, which is not a size")
            }
            Some((_, Ok(number))) => Ok(number),
            None => Ok(0),
        };
        let Some(location) = entry("location") else { invalid!("the external tensor {name:?} has no location") };
        if !self.data_files.contains_key(location) {
            let source = Source::file(self.host.open_data(location)?, Some(location.clone()));
            self.data_files.insert(location.clone(), (source.clone(), source.size()?));
        }
        let (source, available) = self.data_files[location].clone();
        let offset = number("offset")?;
        let length =
            Some(number("length")?).filter(|&stated| stated > 0).or(size).unwrap_or(available.saturating_sub(offset));
        if offset.saturating_add(length) > available {
            invalid!(
                "the data file {location:?} is truncated: it has {available} bytes, and the tensor {name:?} ends at \
                 byte {}; download or export it again",
                offset.saturating_add(length)
            );
        }
        Ok(Span { source, offset, length })
    }

    pub fn sparse(&mut self, mut message: Message) -> Result<Arc<SparseTensor>> {
        let (mut values, mut indices, mut dims, mut unmodelled) = (None, None, Vec::new(), Vec::new());
        while let Some(field) = self.reader.next(&mut message)? {
            match field.number {
                sparse::VALUES => values = Some(self.tensor(field.message()?)?),
                sparse::INDICES => indices = Some(self.tensor(field.message()?)?),
                sparse::DIMS => self.reader.ints(&field, &mut dims)?,
                _ => self.reader.keep(&field, &mut unmodelled)?,
            }
        }
        let Some(values) = values.filter(|_| dims.len() <= MAX_RANK && DType::U8.size_of(&dims).is_some()) else {
            invalid!("a sparse tensor has no values, or impossible dims {dims:?}")
        };
        Ok(Arc::new(SparseTensor { values, indices, dims, unmodelled }))
    }
}
