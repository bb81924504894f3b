//! Protobuf fields, read through a small window so that stepping over a weight costs nothing.

use std::ops::Range;
use std::sync::Arc;

use crate::ir::Name;
use crate::weights::{Source, Span};
use crate::{Error, Result};

const WINDOW_BYTES: u64 = 16 << 10;
const MAX_VARINT_BYTES: u64 = 10;

/// The part of a message that is still to be read.
pub type Message = Range<u64>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    Varint,
    Fixed,
    Delimited,
}

#[derive(Clone)]
pub struct Field {
    pub number: u32,
    pub wire: Wire,
    /// Where the tag is.
    pub start: u64,
    /// Checked to lie within the enclosing message, so that nothing is allocated on the word of a length.
    pub body: Range<u64>,
}

pub struct Reader {
    source: Arc<Source>,
    size: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl Field {
    pub fn message(&self) -> Result<Message> {
        if self.wire == Wire::Delimited { Ok(self.body.clone()) } else { Err(corrupt(self.start)) }
    }

    pub fn whole(&self) -> Range<u64> {
        self.start..self.body.end
    }
}

fn corrupt(at: u64) -> Error {
    Error::Invalid(format!("this is not an ONNX model, or it is corrupt: byte {at} does not start a valid field"))
}

impl Reader {
    pub fn new(source: Arc<Source>) -> Result<Self> {
        Ok(Self { size: source.size()?, source, window: Vec::new(), window_start: 0 })
    }

    pub fn everything(&self) -> Message {
        0..self.size
    }

    pub fn span(&self, range: Range<u64>) -> Span {
        Span { source: self.source.clone(), offset: range.start, length: range.end - range.start }
    }

    #[inline]
    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        if range.start < self.window_start || range.end > self.window_start + self.window.len() as u64 {
            self.move_window(&range)?;
        }
        Ok(&self.window[(range.start - self.window_start) as usize..(range.end - self.window_start) as usize])
    }

    #[cold]
    fn move_window(&mut self, range: &Range<u64>) -> Result<()> {
        let end = range.end.max(range.start + WINDOW_BYTES).min(self.size);
        self.window.resize((end - range.start) as usize, 0);
        self.window_start = range.start;
        self.source.read_at(range.start, &mut self.window)
    }

    #[inline]
    pub fn varint(&mut self, message: &mut Message) -> Result<u64> {
        let (start, mut value) = (message.start, 0);
        for (index, &byte) in self.bytes(start..message.end.min(start + MAX_VARINT_BYTES))?.iter().enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                message.start += index as u64 + 1;
                return Ok(value);
            }
        }
        Err(if message.end < start + MAX_VARINT_BYTES { self.overrun(start, message) } else { corrupt(start) })
    }

    #[inline(always)]
    pub fn next(&mut self, message: &mut Message) -> Result<Option<Field>> {
        if message.is_empty() {
            return Ok(None);
        }
        self.short_field(message).map_or_else(|| self.any_field(message), Ok).map(Some)
    }

    /// Most fields have a tag of one byte, and a length or a value of one more.
    #[inline(always)]
    fn short_field(&self, message: &mut Message) -> Option<Field> {
        let start = message.start;
        let &[tag @ 8..0x80, second @ ..0x80] =
            self.window.get(start.checked_sub(self.window_start)? as usize..)?.first_chunk()?
        else {
            return None;
        };
        let (wire, body) = match tag & 7 {
            0 => (Wire::Varint, start + 1..start + 2),
            2 => (Wire::Delimited, start + 2..start + 2 + u64::from(second)),
            _ => return None,
        };
        (body.end <= message.end).then(|| {
            message.start = body.end;
            Field { number: u32::from(tag >> 3), wire, start, body }
        })
    }

    fn any_field(&mut self, message: &mut Message) -> Result<Field> {
        let start = message.start;
        let tag = self.varint(message)?;
        let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0).ok_or_else(|| corrupt(start))?;
        let (wire, length) = match tag & 7 {
            0 => {
                let mut rest = message.clone();
                self.varint(&mut rest)?;
                (Wire::Varint, rest.start - message.start)
            }
            1 => (Wire::Fixed, 8),
            2 => (Wire::Delimited, self.varint(message)?),
            5 => (Wire::Fixed, 4),
            _ => return Err(corrupt(start)),
        };
        if length > message.end - message.start {
            return Err(self.overrun(start, message));
        }
        message.start += length;
        Ok(Field { number, wire, start, body: message.start - length..message.start })
    }

    fn overrun(&self, at: u64, message: &Message) -> Error {
        // A model starts with its version, which is too short to be cut.
        if message.end == self.size && at > 0 { Error::Truncated(at) } else { corrupt(at) }
    }

    pub fn int(&mut self, field: &Field) -> Result<i64> {
        if field.wire == Wire::Varint {
            Ok(self.varint(&mut field.body.clone())? as i64)
        } else {
            Err(corrupt(field.start))
        }
    }

    /// One element of a repeated field, or many if it is packed.
    pub fn ints(&mut self, field: &Field, values: &mut Vec<i64>) -> Result<()> {
        let mut rest = field.body.clone();
        while !rest.is_empty() {
            values.push(self.varint(&mut rest)? as i64);
        }
        Ok(())
    }

    pub fn floats(&mut self, field: &Field, values: &mut Vec<f32>) -> Result<()> {
        let (floats, []) = self.bytes(field.body.clone())?.as_chunks() else { return Err(corrupt(field.start)) };
        values.extend(floats.iter().copied().map(f32::from_le_bytes));
        Ok(())
    }

    pub fn text(&mut self, field: &Field) -> Result<&[u8]> {
        self.bytes(field.message()?)
    }

    pub fn name(&mut self, field: &Field) -> Result<Name> {
        self.text(field).map(Name::from)
    }

    /// A domain, with the default one always empty.
    pub fn domain(&mut self, field: &Field) -> Result<Name> {
        self.text(field).map(|domain| if domain == b"ai.onnx" { Name::default() } else { domain.into() })
    }

    /// Sets a field aside, tag and all.
    pub fn keep(&mut self, field: &Field, unmodelled: &mut Vec<u8>) -> Result<()> {
        unmodelled.extend_from_slice(self.bytes(field.whole())?);
        Ok(())
    }

    /// The key and the value of a `StringStringEntryProto`.
    pub fn entry(&mut self, field: &Field) -> Result<(Name, Name)> {
        let (mut message, mut key, mut value) = (field.message()?, Name::default(), Name::default());
        while let Some(field) = self.next(&mut message)? {
            match field.number {
                super::entry::KEY => key = self.name(&field)?,
                super::entry::VALUE => value = self.name(&field)?,
                _ => {}
            }
        }
        Ok((key, value))
    }
}
