//! Transposing a matrix in memory: the inner loop of saving a model whose weights were behind a Transpose.

/// A matrix within a buffer. The stride is the distance between rows, in bytes.
pub struct Matrix<B> {
    pub bytes: B,
    pub stride: usize,
}

/// Writes column `c` of `from` as row `c` of `to`. Elements are `width` bytes: 1, 2, 4, 8 or 16.
pub fn transpose(width: usize, rows: usize, columns: usize, from: Matrix<&[u8]>, mut to: Matrix<&mut [u8]>) {
    let transpose = match width {
        1 => transpose_elements::<1>,
        2 => transpose_elements::<2>,
        4 => transpose_elements::<4>,
        8 => transpose_elements::<8>,
        16 => transpose_elements::<16>,
        _ => unreachable!("no element is {width} bytes wide"),
    };
    transpose(rows, columns, &from, &mut to);
}

fn transpose_elements<const WIDTH: usize>(
    rows: usize,
    columns: usize,
    from: &Matrix<&[u8]>,
    to: &mut Matrix<&mut [u8]>,
) {
    let (rows_done, columns_done) = vector::transpose::<WIDTH>(rows, columns, from, to);
    portable::<WIDTH>(0..rows_done, columns_done..columns, from, to);
    portable::<WIDTH>(rows_done..rows, 0..columns, from, to);
}

fn portable<const WIDTH: usize>(
    rows: std::ops::Range<usize>,
    columns: std::ops::Range<usize>,
    from: &Matrix<&[u8]>,
    to: &mut Matrix<&mut [u8]>,
) {
    // A cache line of output at a time, from few enough input rows that they stay cached between columns.
    let tile = 64 / WIDTH;
    for top in rows.clone().step_by(tile) {
        let height = tile.min(rows.end - top);
        for column in columns.clone() {
            let (line, _) = to.bytes[column * to.stride + top * WIDTH..][..height * WIDTH].as_chunks_mut::<WIDTH>();
            for (row, element) in line.iter_mut().enumerate() {
                element.copy_from_slice(&from.bytes[(top + row) * from.stride + column * WIDTH..][..WIDTH]);
            }
        }
    }
}

#[cfg(all(target_arch = "x86_64", not(feature = "portable")))]
#[allow(unsafe_code)]
mod vector {
    use std::arch::x86_64::*;

    use super::Matrix;

    const ROWS_AHEAD: usize = 16;

    /// Transposes as many whole tiles as fit, and returns how many rows and columns they cover.
    pub fn transpose<const WIDTH: usize>(
        rows: usize,
        columns: usize,
        from: &Matrix<&[u8]>,
        to: &mut Matrix<&mut [u8]>,
    ) -> (usize, usize) {
        let lane = 16 / WIDTH;
        let (rows, columns) = (rows - rows % (2 * lane), columns - columns % lane);
        if rows == 0 || columns == 0 || !is_x86_feature_detected!("avx2") {
            return (0, 0);
        }
        assert!((rows - 1) * from.stride + columns * WIDTH <= from.bytes.len());
        assert!((columns - 1) * to.stride + rows * WIDTH <= to.bytes.len());
        // SAFETY: the processor has AVX2, and the assertions put the last element of each matrix within its buffer.
        unsafe { tiles::<WIDTH>(rows, columns, from.bytes.as_ptr(), from.stride, to.bytes.as_mut_ptr(), to.stride) };
        (rows, columns)
    }

    /// A tile is one 16-byte lane wide and two lanes' worth of rows high, so that each output row fills a register.
    ///
    /// # Safety
    /// Both matrices must be in bounds, and their sides whole numbers of tiles.
    #[target_feature(enable = "avx2")]
    unsafe fn tiles<const WIDTH: usize>(
        rows: usize,
        columns: usize,
        from: *const u8,
        from_stride: usize,
        to: *mut u8,
        to_stride: usize,
    ) {
        let lane = 16 / WIDTH;
        let band = 256 / WIDTH;
        for top in (0..rows).step_by(band) {
            for column in (0..columns).step_by(lane) {
                for row in (top..rows.min(top + band)).step_by(2 * lane) {
                    let mut tile = [_mm256_setzero_si256(); 16];
                    for (index, register) in tile[..lane].iter_mut().enumerate() {
                        // SAFETY: both rows belong to this tile.
                        *register = unsafe {
                            let upper = from.add((row + index) * from_stride + column * WIDTH);
                            _mm256_loadu2_m128i(upper.add(lane * from_stride).cast(), upper.cast())
                        };
                    }
                    // Each perfect shuffle moves one bit of the row index into the column index.
                    for _ in 0..lane.ilog2() {
                        let before = tile;
                        for index in 0..lane / 2 {
                            (tile[2 * index], tile[2 * index + 1]) =
                                interleave::<WIDTH>(before[index], before[index + lane / 2]);
                        }
                    }
                    for (index, &register) in tile[..lane].iter().enumerate() {
                        let place = (column + index) * to_stride + row * WIDTH;
                        // Output rows are too far apart for the processor to fetch them ahead by itself.
                        _mm_prefetch::<_MM_HINT_T1>(to.wrapping_add(place + ROWS_AHEAD * to_stride + 31).cast());
                        // SAFETY: these 32 bytes are the tile's part of one output row.
                        unsafe { _mm256_storeu_si256(to.add(place).cast(), register) };
                    }
                }
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn interleave<const WIDTH: usize>(a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        match WIDTH {
            1 => (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)),
            2 => (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)),
            4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
            _ => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
        }
    }
}

#[cfg(not(all(target_arch = "x86_64", not(feature = "portable"))))]
mod vector {
    use super::Matrix;

    pub fn transpose<const WIDTH: usize>(
        _: usize,
        _: usize,
        _: &Matrix<&[u8]>,
        _: &mut Matrix<&mut [u8]>,
    ) -> (usize, usize) {
        (0, 0)
    }
}
