//! A weight with a permutation of its axes, carried out block by block as it is read.
//!
//! A range of the output is cut into blocks: products of one range for each axis. A block is fetched in strips
//! that fit the cache, and each strip is transposed straight into its place.

use std::ops::Range;

use smallvec::SmallVec;

use super::kernel::{self, Matrix};
use super::{Data, Derived};
use crate::Result;

type Axes<T> = SmallVec<[T; 4]>;

/// A strip of this size stays in the second-level cache between being read and being transposed.
const STRIP_BYTES: usize = 512 << 10;
/// Reading this many unwanted bytes costs less than one more system call.
const GAP_BYTES: usize = 512;

pub struct Permuted {
    base: Data,
    /// The size of one element.
    width: usize,
    /// The base's dims, without those of size 1 and with those that move together merged.
    dims: Axes<usize>,
    perm: Axes<usize>,
}

impl Permuted {
    /// `base`, of `dims`, with axis `i` of the result taken from axis `perm[i]`.
    pub fn over(base: &Data, width: usize, dims: &[usize], perm: &[usize]) -> Data {
        let moving: Axes<usize> = perm.iter().copied().filter(|&axis| dims[axis] != 1).collect();
        let adjacent = |&a: &usize, &b: &usize| a < b && dims[a + 1..b].iter().all(|&dim| dim == 1);
        let groups: Axes<&[usize]> = moving.chunk_by(adjacent).collect();
        if groups.len() < 2 || base.size() == 0 {
            return base.clone();
        }
        let mut sorted = groups.clone();
        sorted.sort_unstable();
        let dims: Axes<usize> = sorted.iter().map(|group| group.iter().map(|&axis| dims[axis]).product()).collect();
        let perm: Axes<usize> = groups.iter().map(|group| sorted.partition_point(|other| other < group)).collect();
        match base.derived::<Self>() {
            Some(earlier) if earlier.is_undone_by(&dims, &perm) => earlier.base.clone(),
            _ => Self { base: base.clone(), width, dims, perm }.into(),
        }
    }

    /// The same permutation of another base, whose elements are `width` bytes.
    pub(super) fn of(&self, base: Data, width: usize) -> Data {
        Self { base, width, dims: self.dims.clone(), perm: self.perm.clone() }.into()
    }

    /// Whether this transposes a matrix, so that it has `dims`.
    pub(super) fn is_transpose_to(&self, dims: [usize; 2]) -> bool {
        self.output_dims()[..] == dims
    }

    fn is_undone_by(&self, dims: &[usize], perm: &[usize]) -> bool {
        self.output_dims()[..] == *dims && perm.iter().enumerate().all(|(axis, &from)| self.perm[from] == axis)
    }

    fn output_dims(&self) -> Axes<usize> {
        self.perm.iter().map(|&axis| self.dims[axis]).collect()
    }

    /// Copies a block of the base to `place`, where a step along each of the base's axes is `steps` bytes.
    fn read_block(&self, block: &[Range<usize>], steps: &[usize], place: &mut [u8], strip: &mut Vec<u8>) -> Result<()> {
        let base_strides = strides(&self.dims, self.width);
        // Axes after `run_axis` are read whole, which makes one contiguous run of each position on the axes before it.
        let has_wide_gap = |&axis: &usize| (self.dims[axis] - block[axis].len()) * base_strides[axis] > GAP_BYTES;
        let run_axis = (1..block.len()).rfind(has_wide_gap).unwrap_or(0);
        let extents: Axes<usize> = block[..=run_axis].iter().map(Range::len).collect();
        let unit = base_strides[run_axis];
        // The kernel is fastest on rows that fill whole cache lines of its output, even where they are long.
        let line = extents[run_axis] * unit * 64 / self.width;
        let budget = (STRIP_BYTES - STRIP_BYTES % line).max(line).min(4 * STRIP_BYTES);
        for part in blocks(&extents, 0..extents.iter().product(), (budget / unit).max(1)) {
            let mut sizes: Axes<usize> = part.iter().chain(&block[run_axis + 1..]).map(Range::len).collect();
            let run = sizes[run_axis] * unit;
            // Rows a power of two apart would compete for the same few cache sets.
            let pitch = if run_axis > 0 && run.is_multiple_of(1024) { run + 64 } else { run };
            strip.resize(sizes[..run_axis].iter().product::<usize>() * pitch, 0);
            let mut strip_strides = strides(&sizes[..run_axis], pitch);
            strip_strides.extend_from_slice(&base_strides[run_axis..]);

            let corner: usize =
                (0..=run_axis).map(|axis| (block[axis].start + part[axis].start) * base_strides[axis]).sum();
            for (from, to) in offsets(&sizes[..run_axis], &base_strides, &strip_strides) {
                self.base.read_at((corner + from) as u64, &mut strip[to..][..run])?;
            }

            let skipped: usize = (run_axis + 1..block.len()).map(|axis| block[axis].start * base_strides[axis]).sum();
            let target: usize = part.iter().zip(steps).map(|(range, step)| range.start * step).sum();
            self.rearrange(&mut sizes, &strip[skipped..], &strip_strides, &mut place[target..], steps);
        }
        Ok(())
    }

    fn rearrange(&self, sizes: &mut [usize], from: &[u8], from_strides: &[usize], to: &mut [u8], to_strides: &[usize]) {
        // The innermost axes of input and output are handled at once; the others are looped over.
        let (across, down) = (sizes.len() - 1, self.perm[sizes.len() - 1]);
        let (columns, rows) = (sizes[across], sizes[down]);
        (sizes[across], sizes[down]) = (1, 1);
        for (source, target) in offsets(sizes, from_strides, to_strides) {
            if across == down {
                to[target..][..columns * self.width].copy_from_slice(&from[source..][..columns * self.width]);
            } else {
                let from = Matrix { bytes: &from[source..], stride: from_strides[down] };
                let to = Matrix { bytes: &mut to[target..], stride: to_strides[across] };
                kernel::transpose(self.width, rows, columns, from, to);
            }
        }
    }
}

impl Derived for Permuted {
    fn base(&self) -> &Data {
        &self.base
    }

    fn width(&self) -> usize {
        self.width
    }

    fn is_scattered(&self) -> bool {
        true
    }

    /// Pieces of whole output rows, all about equally large: each piece costs one read for every input row.
    fn piece_size(&self, limit: u64) -> u64 {
        let rows = strides(&self.output_dims(), self.width);
        let row = rows.iter().map(|&row| row as u64).find(|&row| row <= limit).unwrap_or(limit);
        let count = self.base.size() / row;
        count.div_ceil(count.div_ceil(limit / row)) * row
    }

    fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let dims = self.output_dims();
        let output_strides = strides(&dims, self.width);
        let first = offset as usize / self.width;
        let mut strip = Vec::new();
        for block in blocks(&dims, first..first + buffer.len() / self.width, usize::MAX) {
            let (place, rest) = buffer.split_at_mut(volume(&block) * self.width);
            let (mut ranges, mut steps) = (block.clone(), output_strides.clone());
            for (axis, &from) in self.perm.iter().enumerate() {
                (ranges[from], steps[from]) = (block[axis].clone(), output_strides[axis]);
            }
            self.read_block(&ranges, &steps, place, &mut strip)?;
            buffer = rest;
        }
        Ok(())
    }
}

fn strides(dims: &[usize], innermost: usize) -> Axes<usize> {
    (0..dims.len()).map(|axis| dims[axis + 1..].iter().product::<usize>() * innermost).collect()
}

fn volume(block: &[Range<usize>]) -> usize {
    block.iter().map(Range::len).product()
}

/// Cuts a range of row-major positions into consecutive blocks of at most `limit` elements.
fn blocks(dims: &[usize], mut range: Range<usize>, limit: usize) -> impl Iterator<Item = Axes<Range<usize>>> {
    let strides = strides(dims, 1);
    std::iter::from_fn(move || {
        let room = range.len().min(limit);
        let cut = strides.iter().position(|&stride| stride <= room && range.start.is_multiple_of(stride))?;
        let block: Axes<Range<usize>> = (0..dims.len())
            .map(|axis| {
                let index = range.start / strides[axis] % dims[axis];
                index..if axis < cut { index + 1 } else { dims[axis].min(index + room / strides[axis]) }
            })
            .collect();
        range.start += volume(&block);
        Some(block)
    })
}

/// For every position within `sizes`, its offsets under two sets of strides.
fn offsets(sizes: &[usize], first: &[usize], second: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    (0..sizes.iter().product()).map(move |mut position: usize| {
        let mut offsets = (0, 0);
        for (axis, &size) in sizes.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            offsets = (offsets.0 + position % size * first[axis], offsets.1 + position % size * second[axis]);
            position /= size;
        }
        offsets
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn assert_permutes(width: usize, dims: &[usize], perm: &[usize], piece: u64) {
        let count: usize = dims.iter().product();
        let base: Vec<u8> = (0..count * width).map(|byte| (byte.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
        let base_strides = strides(dims, width);
        let (sizes, steps): (Vec<_>, Vec<_>) = perm.iter().map(|&axis| (dims[axis], base_strides[axis])).unzip();
        let expected: Vec<u8> =
            offsets(&sizes, &steps, &steps).flat_map(|(at, _)| &base[at..at + width]).copied().collect();

        let permuted = Permuted::over(&base.into(), width, dims, perm);
        let mut found = vec![0; expected.len()];
        for piece in permuted.pieces(piece) {
            permuted.read_at(piece.start, &mut found[piece.start as usize..piece.end as usize]).unwrap();
        }
        assert!(found == expected, "{dims:?} by {perm:?} in pieces of {piece}");
        found.fill(0);
        for (index, uneven) in found.chunks_mut(37 * width).enumerate().take(50) {
            permuted.read_at((index * 37 * width) as u64, uneven).unwrap();
            assert_eq!(uneven, &expected[index * 37 * width..][..uneven.len()]);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn any_permutation_read_in_any_pieces_matches_indexing(
            (dims, perm) in prop::collection::vec(prop_oneof![0..4usize, 1..20usize], 0..5)
                .prop_flat_map(|dims| (Just(dims.clone()), Just((0..dims.len()).collect::<Vec<_>>()).prop_shuffle())),
            width in prop::sample::select(&[1usize, 2, 4, 8, 16][..]),
            piece in 1..400u64,
        ) {
            assert_permutes(width, &dims, &perm, piece * 16);
        }
    }

    #[test]
    fn matrices_larger_than_a_strip() {
        for width in [1, 2, 4, 8] {
            assert_permutes(width, &[515, 2048], &[1, 0], 515 << 10);
            assert_permutes(width, &[3, 100_003], &[1, 0], 1 << 17);
            assert_permutes(width, &[100_003, 3], &[1, 0], 1 << 17);
            assert_permutes(width, &[2, 300, 700], &[2, 0, 1], 1 << 16);
        }
    }

    #[test]
    fn a_permutation_and_its_inverse_leave_the_base() {
        let base = Data::from((0..24).collect::<Vec<u8>>());
        let there = Permuted::over(&base, 1, &[2, 3, 4], &[2, 0, 1]);
        assert!(Permuted::over(&there, 1, &[4, 2, 3], &[1, 2, 0]).is_same(&base));
        assert!(!Permuted::over(&there, 1, &[6, 4], &[1, 0]).is_same(&base));
    }
}
