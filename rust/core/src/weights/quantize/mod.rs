//! A matrix quantized in blocks as it is read. Its codes, scales and zero points are three weights from one pass.
//!
//! The matrix has a row for each term of a sum, and a column for each result. The work is cut into bands, which are
//! ranges of all three weights, and a band into strips of columns that [`Tile`] takes a few rows at a time.

use std::ops::Range;
use std::sync::Arc;

use super::blocks::{Bits, LANES, Scheme, Tile};
use super::feedback::{Feedback, Fitted, copy_columns};
use super::kernel::{Matrix, transpose};
use super::window::Window;
use super::{Converted, Data, Derived, Float, Permuted, Scratch};
use crate::Result;

/// So many numbers stay in the second-level cache from being read to being fitted.
const TILE_NUMBERS: usize = 16 << 10;
/// The columns of a strip, if each is stored in one piece.
const STRIP_COLUMNS: usize = 2 * LANES;
/// A band that is read in order gains nothing from being larger.
const BAND_NUMBERS: usize = 4 << 20;

/// How the three weights lie in their files. Two codes of four bits share a byte, the first in its low half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Row by row, with signed codes if they are symmetric, as DequantizeLinear reads blocks along axis 0.
    Rows,
    /// Column by column, as it reads blocks along axis 1.
    Columns,
    /// Column by column, each padded to whole blocks and its zero points to whole bytes, as MatMulNBits reads them.
    PaddedColumns,
    /// The same for GatherBlockQuantized, which is right everywhere only if it is given zero points, and if none of
    /// them is padding.
    Table,
}

impl Packing {
    pub fn is_padded(self) -> bool {
        matches!(self, Self::PaddedColumns | Self::Table)
    }

    /// How many blocks are stored for so many rows.
    pub fn blocks(self, scheme: Scheme, rows: usize) -> usize {
        rows.div_ceil(scheme.block).next_multiple_of(if self == Self::Table { 8 / scheme.bits.count() } else { 1 })
    }

    /// How many zero points are stored for them.
    pub fn zero_points(self, scheme: Scheme, rows: usize) -> usize {
        let per_byte = if self.is_padded() { 8 / scheme.bits.count() } else { 1 };
        if scheme.is_symmetric && self != Self::Table {
            0
        } else {
            self.blocks(scheme, rows).next_multiple_of(per_byte)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Codes,
    Scales,
    /// Empty if none are stored.
    Zeros,
}

pub const PARTS: [Part; 3] = [Part::Codes, Part::Scales, Part::Zeros];

/// A stored matrix of floats.
#[derive(Clone)]
pub struct Floats {
    pub data: Data,
    pub float: Float,
    pub rows: usize,
    pub columns: usize,
    /// Whether it is stored column by column.
    pub is_transposed: bool,
}

impl Floats {
    /// Some of the columns: all, unless it is stored column by column.
    pub fn of_columns(&self, columns: Range<usize>) -> Self {
        if columns.len() == self.columns {
            return self.clone();
        }
        assert!(self.is_transposed);
        let (width, line) = (self.float.width(), (self.rows * self.float.width()) as u64);
        let window =
            Window { base: self.data.clone(), bytes: columns.start as u64 * line..columns.end as u64 * line, width };
        Self { data: window.into(), columns: columns.len(), ..*self }
    }

    /// The same matrix, from beneath any conversion and transposition: the pass does both by itself.
    pub(super) fn at_source(mut self, scratch: &Scratch) -> Result<Self> {
        loop {
            let stored = if self.is_transposed { [self.columns, self.rows] } else { [self.rows, self.columns] };
            if let Some(converted) = self.data.derived::<Converted>() {
                (self.float, self.data) = (converted.from, converted.base().clone());
            } else if let Some(permuted) = self.data.derived::<Permuted>().filter(|it| it.is_transpose_to(stored)) {
                (self.is_transposed, self.data) = (!self.is_transposed, permuted.base().clone());
            } else if self.data.is_scattered() {
                self.data = scratch.materialize(&self.data)?;
            } else {
                return Ok(self);
            }
        }
    }

    /// Reads a rectangle in the order in which it is stored.
    pub(super) fn read(&self, rows: Range<usize>, columns: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let (lines, within, length) =
            if self.is_transposed { (columns, rows, self.rows) } else { (rows, columns, self.columns) };
        let width = self.float.width();
        bytes.resize(lines.len() * within.len() * width, 0);
        let run = if within.len() == length { bytes.len() } else { within.len() * width };
        let start = |line: usize| ((line * length + within.start) * width) as u64;
        lines.zip(bytes.chunks_mut(run)).try_for_each(|(line, run)| self.data.read_at(start(line), run))
    }
}

pub struct Quantizer {
    matrix: Floats,
    scheme: Scheme,
    packing: Packing,
    /// For each row, and for those that pad the last block.
    importance: Vec<f32>,
    /// The outcome, where the matrix had to be fitted as a whole.
    fitted: Option<Fitted>,
}

/// The buffers of one thread.
#[derive(Default)]
pub struct Workspace {
    stored: Vec<u8>,
    turned: Vec<u8>,
    numbers: Vec<f32>,
    words: Vec<u32>,
    scales: Vec<f32>,
    zeros: Vec<u32>,
    /// The band of each part.
    parts: [Vec<u8>; 3],
}

impl Quantizer {
    /// The three parts of `matrix`, which is finite and not empty. An error in a row counts by its `importance`.
    pub fn over(
        matrix: Floats,
        scheme: Scheme,
        packing: Packing,
        importance: Option<&[f32]>,
        scratch: &Scratch,
    ) -> Result<[Data; 3]> {
        let mut importance = importance.map_or_else(|| vec![1.0; matrix.rows], <[_]>::to_vec);
        importance.resize(matrix.rows.next_multiple_of(scheme.block), 1.0);
        Ok(Self { matrix: matrix.at_source(scratch)?, scheme, packing, importance, fitted: None }.parts())
    }

    /// The same with error feedback. That is too much work to do twice, so the parts are computed now.
    pub fn with_feedback(
        matrix: Floats,
        scheme: Scheme,
        packing: Packing,
        feedback: &Feedback,
        scratch: &Scratch,
    ) -> Result<[Data; 3]> {
        let matrix = matrix.at_source(scratch)?;
        let fitted = Some(feedback.fit(&matrix, scheme)?);
        let parts = Self { matrix, scheme, packing, importance: Vec::new(), fitted }.parts();
        let [codes, scales, zeros] = parts.map(|part| scratch.keep(&part.read_all()?));
        Ok([codes?, scales?, zeros?])
    }

    fn parts(self) -> [Data; 3] {
        let quantizer = Arc::new(self);
        PARTS.map(|part| Quantized { quantizer: quantizer.clone(), part }.into())
    }

    /// How many lines, rows or columns by the packing, there are, and how many make whole bytes of every part.
    fn lines(&self) -> (usize, usize) {
        match self.packing {
            Packing::Rows => (self.matrix.rows, 2 * self.scheme.block),
            Packing::Columns | Packing::PaddedColumns | Packing::Table => (self.matrix.columns, LANES),
        }
    }

    /// How many elements of a part each column has for so many rows.
    fn height(&self, part: Part, rows: usize) -> usize {
        let blocks = self.packing.blocks(self.scheme, rows);
        match part {
            Part::Codes if self.packing.is_padded() => blocks * self.scheme.block,
            Part::Codes => rows,
            Part::Scales => blocks,
            Part::Zeros => self.packing.zero_points(self.scheme, rows),
        }
    }

    fn rectangle(&self, lines: Range<usize>) -> (Range<usize>, Range<usize>) {
        if self.packing == Packing::Rows { (lines, 0..self.matrix.columns) } else { (0..self.matrix.rows, lines) }
    }

    /// The bytes of a part that come before a line.
    pub(super) fn offset(&self, part: Part, line: usize) -> u64 {
        let (rows, columns) = self.rectangle(0..line);
        let bits = if part == Part::Scales { 8 * self.scheme.scales.width() } else { self.scheme.bits.count() };
        (self.height(part, rows.len()) as u64 * (columns.len() * bits) as u64).div_ceil(8)
    }

    /// Cuts `lines` into bands of about equal size, whose buffers take about `limit` bytes.
    fn bands_of(&self, lines: Range<usize>, limit: u64) -> impl Iterator<Item = Range<usize>> + use<> {
        let ((count, grain), limit) = (self.lines(), limit as usize / 3);
        let is_in_order = self.matrix.is_transposed != (self.packing == Packing::Rows);
        let numbers = if is_in_order { limit.min(BAND_NUMBERS) } else { limit };
        let most = (numbers / (self.matrix.rows * self.matrix.columns / count)).max(1);
        let step = lines.len().div_ceil(lines.len().div_ceil(most)).next_multiple_of(grain);
        lines.clone().step_by(step).map(move |start| start..lines.end.min(start + step))
    }

    pub(super) fn bands(&self, limit: u64) -> impl Iterator<Item = Range<usize>> + use<> {
        self.bands_of(0..self.lines().0, limit)
    }

    /// The bytes of each part for a band.
    pub(super) fn band<'w>(&self, lines: Range<usize>, room: &'w mut Workspace) -> Result<&'w [Vec<u8>; 3]> {
        let (rows, columns) = self.rectangle(lines);
        let step = if self.matrix.is_transposed { STRIP_COLUMNS } else { columns.len() };
        for left in (0..columns.len()).step_by(step) {
            let strip = left..columns.len().min(left + step);
            self.fit(rows.clone(), columns.start + strip.start..columns.start + strip.end, room)?;
            self.place(rows.len(), strip, columns.len(), room);
        }
        let [codes, _, zeros] = &mut room.parts;
        if self.scheme.bits == Bits::Four {
            pack_halves(zeros);
            if !self.packing.is_padded() {
                pack_halves(codes);
            }
        }
        Ok(&room.parts)
    }

    /// Leaves the words, scales and zero points of a strip in `room`.
    fn fit(&self, rows: Range<usize>, columns: Range<usize>, room: &mut Workspace) -> Result<()> {
        let scheme = self.scheme;
        let (width, blocks) = (columns.len().next_multiple_of(LANES), rows.len().div_ceil(scheme.block));
        let words_per_block = scheme.block * scheme.bits.count() / 32;
        room.words.resize(blocks * words_per_block * width, 0);
        room.scales.resize(blocks * width, 0.0);
        room.zeros.resize(blocks * width, 0);
        if let Some(fitted) = &self.fitted {
            let (top, widths) = (rows.start / scheme.block * fitted.width, (width, fitted.width));
            copy_columns(&mut room.words, &fitted.words[top * words_per_block + columns.start..], widths, width);
            copy_columns(&mut room.scales, &fitted.scales[top + columns.start..], widths, width);
            copy_columns(&mut room.zeros, &fitted.zeros[top + columns.start..], widths, width);
        } else {
            self.fit_tiles(rows.clone(), columns, room)?;
        }
        let stored = self.packing.blocks(scheme, rows.len());
        room.words.resize(stored * words_per_block * width, 0);
        room.scales.resize(stored * width, 0.0);
        Ok(())
    }

    fn fit_tiles(&self, rows: Range<usize>, columns: Range<usize>, room: &mut Workspace) -> Result<()> {
        let (scheme, float, size) = (self.scheme, self.matrix.float, self.matrix.float.width());
        let (width, words_per_block) = (columns.len().next_multiple_of(LANES), scheme.block * scheme.bits.count() / 32);
        if self.matrix.is_transposed {
            self.matrix.read(rows.clone(), columns.clone(), &mut room.stored)?;
        }
        let step = (TILE_NUMBERS / width).max(1).next_multiple_of(scheme.block);
        for top in (0..rows.len()).step_by(step) {
            let (first, height, line) = (rows.start + top, step.min(rows.len() - top), columns.len() * size);
            if self.matrix.is_transposed {
                room.turned.resize(height * line, 0);
                let from = Matrix { bytes: &room.stored[top * size..], stride: rows.len() * size };
                transpose(size, columns.len(), height, from, Matrix { bytes: &mut room.turned, stride: line });
            } else {
                self.matrix.read(first..first + height, columns.clone(), &mut room.turned)?;
            }
            let (padded, block) = (height.next_multiple_of(scheme.block), top / scheme.block);
            let numbers = match bytemuck::try_cast_slice(&room.turned) {
                Ok(numbers) if float == Float::Single && numbers.len() == padded * width => numbers,
                _ => {
                    room.numbers.resize(padded * width, 0.0);
                    room.numbers[height * width..].fill(0.0);
                    let lines = if width == columns.len() { height } else { 1 };
                    let pairs = room.turned.chunks(lines * line).zip(room.numbers.chunks_mut(lines * width));
                    pairs.for_each(|(bytes, numbers)| float.decode(bytes, numbers));
                    &room.numbers
                }
            };
            let (words, importance) =
                (&mut room.words[block * words_per_block * width..], &self.importance[first..][..padded]);
            let (scales, zeros) = (&mut room.scales[block * width..], &mut room.zeros[block * width..]);
            Tile { scheme, width, numbers, importance, words, scales, zeros }.fit();
        }
        Ok(())
    }

    /// Moves a fitted strip into a band of `columns`. Zero points, and codes that are not padded, get a byte each.
    fn place(&self, rows: usize, strip: Range<usize>, columns: usize, room: &mut Workspace) {
        let Workspace { turned: spare, words, scales, zeros, parts, .. } = room;
        let (width, bits) = (strip.len().next_multiple_of(LANES), self.scheme.bits.count());
        let mut place = |part: Part, size: usize, height: usize, bytes: &[u8]| {
            let band = &mut parts[part as usize];
            band.resize(height * columns * size, 0);
            if self.packing == Packing::Rows {
                let (start, length) = (strip.start * size, strip.len() * size);
                let pairs = band.chunks_mut(columns * size).zip(bytes.chunks(width * size));
                pairs.for_each(|(to, from)| to[start..][..length].copy_from_slice(&from[..length]));
            } else {
                let to = Matrix { bytes: &mut band[strip.start * height * size..], stride: height * size };
                transpose(size, height, strip.len(), Matrix { bytes, stride: width * size }, to);
            }
        };
        if self.packing.is_padded() {
            place(Part::Codes, 4, words.len() / width, bytemuck::cast_slice(words));
        } else {
            let (mask, sign) = ((1 << bits) - 1, u8::from(self.scheme.is_symmetric) << (bits - 1));
            spare.resize(rows * width, 0);
            for (row, codes) in spare.chunks_mut(width).enumerate() {
                let (words, shift) = (&words[row * bits / 32 * width..], row * bits % 32);
                codes.iter_mut().zip(words).for_each(|(code, word)| *code = (word >> shift & mask) as u8 ^ sign);
            }
            place(Part::Codes, 1, rows, spare);
        }
        let size = self.scheme.scales.width();
        spare.resize(scales.len() * size, 0);
        self.scheme.scales.encode(scales, spare);
        place(Part::Scales, size, self.height(Part::Scales, rows), spare);

        let height = self.height(Part::Zeros, rows);
        spare.clear();
        spare.extend(zeros.iter().map(|&zero| zero as u8));
        spare.resize(height * width, 0);
        place(Part::Zeros, 1, height, spare);
    }
}

/// Packs bytes that hold four bits each in pairs.
fn pack_halves(bytes: &mut Vec<u8>) {
    // A copy of each chunk lets the compiler see that reading and writing do not overlap.
    const CHUNK: usize = 64;
    let packed = bytes.len().div_ceil(2);
    bytes.resize(bytes.len().next_multiple_of(CHUNK), 0);
    for start in (0..bytes.len()).step_by(CHUNK) {
        let pairs: [u16; CHUNK / 2] = bytemuck::pod_read_unaligned(&bytes[start..][..CHUNK]);
        bytes[start / 2..][..CHUNK / 2].copy_from_slice(&pairs.map(|pair| (pair | pair >> 4) as u8));
    }
    bytes.truncate(packed);
}

/// One of the three weights. Read alone, it costs a pass of its own; [`super::Layout`] writes them together.
pub(super) struct Quantized {
    pub quantizer: Arc<Quantizer>,
    pub part: Part,
}

impl Derived for Quantized {
    fn base(&self) -> &Data {
        &self.quantizer.matrix.data
    }

    fn width(&self) -> usize {
        if self.part == Part::Scales { self.quantizer.scheme.scales.width() } else { 1 }
    }

    fn size(&self) -> u64 {
        self.quantizer.offset(self.part, self.quantizer.lines().0)
    }

    fn is_scattered(&self) -> bool {
        true
    }

    fn is_worth_sampling(&self) -> bool {
        false
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        const LIMIT: u64 = 48 << 20;
        if buffer.is_empty() {
            return Ok(());
        }
        let (quantizer, end, mut room) = (&self.quantizer, offset + buffer.len() as u64, Workspace::default());
        let (count, grain) = quantizer.lines();
        let grain_bytes = quantizer.offset(self.part, grain);
        let lines = (offset / grain_bytes) as usize * grain..count.min(end.div_ceil(grain_bytes) as usize * grain);
        for band in quantizer.bands_of(lines, LIMIT) {
            let start = quantizer.offset(self.part, band.start);
            let bytes = &quantizer.band(band, &mut room)?[self.part as usize];
            let (from, to) = (start.max(offset), end.min(start + bytes.len() as u64));
            let wanted = &bytes[(from - start) as usize..(to - start) as usize];
            buffer[(from - offset) as usize..][..wanted.len()].copy_from_slice(wanted);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
