//! Protobuf fields, written with holes where the weights will go.

use smallvec::SmallVec;

use crate::weights::{Data, Layout, Source, Span};

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    /// Data to be inserted at a position of `bytes`, in order.
    holes: Vec<(usize, Data)>,
    hole_bytes: u64,
}

/// A message that has been started, and whose length is not known yet.
#[must_use]
pub struct Open {
    body: usize,
    holes: usize,
    hole_bytes: u64,
}

fn push_varint(bytes: &mut impl Extend<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.extend([value as u8 | 0x80]);
        value >>= 7;
    }
    bytes.extend([value as u8]);
}

impl Writer {
    fn tag(&mut self, number: u32, wire: u64) {
        push_varint(&mut self.bytes, u64::from(number) << 3 | wire);
    }

    pub fn int(&mut self, number: u32, value: i64) {
        self.tag(number, 0);
        push_varint(&mut self.bytes, value as u64);
    }

    pub fn float(&mut self, number: u32, value: f32) {
        self.tag(number, 5);
        self.bytes.extend(value.to_le_bytes());
    }

    pub fn text(&mut self, number: u32, text: &[u8]) {
        self.tag(number, 2);
        push_varint(&mut self.bytes, text.len() as u64);
        self.raw(text);
    }

    pub fn text_unless_empty(&mut self, number: u32, text: &[u8]) {
        if !text.is_empty() {
            self.text(number, text);
        }
    }

    /// Fields that are already encoded.
    pub fn raw(&mut self, fields: &[u8]) {
        self.bytes.extend_from_slice(fields);
    }

    pub fn data(&mut self, data: &Data) {
        match data {
            Data::Memory(bytes) if bytes.len() < 1 << 16 => self.raw(bytes),
            _ => {
                self.holes.push((self.bytes.len(), data.clone()));
                self.hole_bytes += data.size();
            }
        }
    }

    pub fn open(&mut self, number: u32) -> Open {
        self.tag(number, 2);
        // Room for the length of a short message, which most are.
        self.bytes.push(0);
        Open { body: self.bytes.len(), holes: self.holes.len(), hole_bytes: self.hole_bytes }
    }

    pub fn close(&mut self, open: Open) {
        let mut length = SmallVec::<[u8; 10]>::new();
        push_varint(&mut length, (self.bytes.len() - open.body) as u64 + self.hole_bytes - open.hole_bytes);
        self.bytes[open.body - 1] = length[0];
        if length.len() > 1 {
            self.bytes.splice(open.body..open.body, length[1..].iter().copied());
            self.holes[open.holes..].iter_mut().for_each(|(position, _)| *position += length.len() - 1);
        }
    }

    pub fn message(&mut self, number: u32, body: impl FnOnce(&mut Self)) {
        let open = self.open(number);
        body(self);
        self.close(open);
    }

    pub fn finish(self) -> Layout {
        let (mut layout, mut written) = (Layout::default(), 0);
        let (end, source) = (self.bytes.len(), Source::memory(self.bytes));
        let between = |start: usize, end: usize| {
            Data::Stored(Span { source: source.clone(), offset: start as u64, length: (end - start) as u64 })
        };
        for (position, data) in self.holes {
            layout.append(between(written, position), 1);
            layout.append(data, 1);
            written = position;
        }
        layout.append(between(written, end), 1);
        layout
    }
}
