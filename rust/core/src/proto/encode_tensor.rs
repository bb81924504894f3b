//! Tensors, and where their elements go.

use rustc_hash::FxHashMap;

use super::encode::Encoder;
use super::{entry, sparse, tensor};
use crate::ir::{Elements, Name, SparseTensor, Tensor};
use crate::weights::{Data, Layout};

/// Runtimes can map a tensor that is aligned to the coarsest allocation granularity, which is Windows'.
const LARGE_ALIGNMENT: u64 = 64 << 10;
const LARGE_TENSOR_BYTES: u64 = 1 << 20;
/// Enough for any element type.
const ALIGNMENT: u64 = 16;

/// The most bytes that aligning a tensor of this size adds to a data file.
pub fn most_padding(size: u64) -> u64 {
    if size >= LARGE_TENSOR_BYTES { LARGE_ALIGNMENT } else { ALIGNMENT }
}

const INDEXED_LOCATION: &[u8] = b"weights";

/// Small tensors are inline under all of these, and so are the operands that shape inference reads.
pub enum Placement {
    Inline,
    /// In one new data file, at this location.
    External(Name),
    /// Where they already are in the input's data files, whose locations this maps to new ones. Others are inline.
    Reused(FxHashMap<Name, Name>),
    /// Nowhere: a tensor's offset is its index in [`super::Encoded::indexed`].
    Indexed,
    /// The same, but only for tensors that would have `raw_data`. Filling that in gives the model of `Inline`.
    Detached,
}

pub(super) struct Weights<'a> {
    placement: &'a Placement,
    pub file: Layout,
    pub indexed: Vec<Data>,
    /// Tensors that share their bytes in the input share them in the data file too.
    offsets: FxHashMap<(usize, u64, u64), u64>,
}

impl<'a> Weights<'a> {
    pub fn new(placement: &'a Placement) -> Self {
        Self { placement, file: Layout::default(), indexed: Vec::new(), offsets: FxHashMap::default() }
    }

    /// The location and offset for `data`, or `None` if it goes inline.
    fn place(&mut self, data: &Data) -> Option<(&'a [u8], u64)> {
        match self.placement {
            Placement::Inline => None,
            Placement::External(location) => {
                let alignment = most_padding(data.size());
                let mut append = || self.file.append(data.clone(), alignment);
                let offset = match data.in_data_file() {
                    Some(span) => *self.offsets.entry(span.identity()).or_insert_with(append),
                    None => append(),
                };
                Some((location, offset))
            }
            Placement::Reused(locations) => {
                let span = data.in_data_file()?;
                Some((locations.get(span.source.location()?)?, span.offset))
            }
            Placement::Indexed | Placement::Detached => {
                self.indexed.push(data.clone());
                Some((INDEXED_LOCATION, self.indexed.len() as u64 - 1))
            }
        }
    }
}

impl Encoder<'_> {
    pub fn tensor(&mut self, number: u32, name: &[u8], value: &Tensor) {
        let stays =
            matches!((self.weights.placement, value.elements()), (Placement::Detached, Elements::Compact { .. }));
        let data = value.data().ok().filter(|_| !value.is_small() && !stays);
        let external =
            data.and_then(|data| self.weights.place(data).map(|(location, offset)| (location, offset, data.size())));
        self.tensor_at(number, name, value, external);
    }

    pub fn inline_tensor(&mut self, number: u32, name: &[u8], value: &Tensor) {
        self.tensor_at(number, name, value, None);
    }

    fn tensor_at(&mut self, number: u32, name: &[u8], value: &Tensor, external: Option<(&[u8], u64, u64)>) {
        self.out.message(number, |out| {
            value.dims().iter().for_each(|&dim| out.int(tensor::DIMS, dim));
            out.int(tensor::DATA_TYPE, value.dtype().0.into());
            out.text_unless_empty(tensor::NAME, name);
            match (external, value.elements()) {
                (None, Elements::Raw(data)) => out.message(tensor::RAW_DATA, |out| out.data(data)),
                (None, Elements::Compact { field, .. } | Elements::Encoded(field)) => out.data(field),
                (Some((location, offset, length)), _) => {
                    let (offset, length) = (offset.to_string(), length.to_string());
                    for (key, text) in
                        [("location", location), ("offset", offset.as_bytes()), ("length", length.as_bytes())]
                    {
                        out.message(tensor::EXTERNAL_DATA, |out| {
                            out.text(entry::KEY, key.as_bytes());
                            out.text(entry::VALUE, text);
                        });
                    }
                    out.int(tensor::DATA_LOCATION, 1);
                }
            }
            out.raw(value.unmodelled());
        });
    }

    /// A dense tensor that leads nowhere, for tools that refuse sparse ones.
    pub fn placeholder(&mut self, number: u32, name: &[u8], value: &SparseTensor) {
        let dense = value.values.with(&value.dims, Elements::Encoded(Vec::new().into()));
        self.tensor_at(number, name, &dense, Some((INDEXED_LOCATION, 0, 0)));
    }

    /// Always inline: `onnx.load` does not fetch the external parts of a sparse tensor.
    pub fn sparse(&mut self, number: u32, name: &[u8], value: &SparseTensor) {
        self.message(number, |this| {
            this.inline_tensor(sparse::VALUES, name, &value.values);
            if let Some(indices) = &value.indices {
                this.inline_tensor(sparse::INDICES, indices.name(), indices);
            }
            value.dims.iter().for_each(|&dim| this.out.int(sparse::DIMS, dim));
            this.out.raw(&value.unmodelled);
        });
    }
}
