use proptest::prelude::*;

use super::*;
use crate::weights::blocks::tests::{fit_block, schemes};

/// The three parts, put together element by element from the reference.
fn expected(columns: &[Vec<f32>], importance: &[f32], scheme: Scheme, packing: Packing) -> [Vec<u8>; 3] {
    let (rows, is_padded) = (importance.len(), packing.is_padded());
    let padded = |numbers: &[f32], filler| [numbers, &vec![filler; scheme.block - numbers.len()]].concat();
    let mut parts: [Vec<Vec<f32>>; 3] = Default::default();
    for column in columns {
        let [mut codes, mut scales, mut zeros]: [Vec<f32>; 3] = Default::default();
        for (block, importance) in column.chunks(scheme.block).zip(importance.chunks(scheme.block)) {
            let fitted = fit_block(scheme, &padded(block, 0.0), &padded(importance, 1.0));
            codes.extend(fitted.0.into_iter().map(f32::from));
            scales.push(fitted.1);
            zeros.extend((!scheme.is_symmetric || packing == Packing::Table).then_some(f32::from(fitted.2)));
        }
        if is_padded && scheme.bits == Bits::Four {
            zeros.resize(zeros.len().next_multiple_of(2), 0.0);
        }
        if packing == Packing::Table {
            scales.resize(zeros.len(), 0.0);
        }
        codes.resize(if is_padded { scales.len() * scheme.block } else { rows }, 0.0);
        parts.iter_mut().zip([codes, scales, zeros]).for_each(|(part, column)| part.push(column));
    }
    let [codes, scales, zeros] = parts.map(|part| match packing {
        Packing::Rows => (0..part[0].len()).flat_map(|row| part.iter().map(move |column| column[row])).collect(),
        _ => part.concat(),
    });
    let zero = if scheme.is_symmetric && !is_padded { 1 << (scheme.bits.count() - 1) } else { 0 };
    let byte = |code: &f32| (*code as i16 - zero) as u8;
    let pack = |codes: Vec<f32>| match scheme.bits {
        Bits::Four => codes.chunks(2).map(|pair| byte(&pair[0]) & 0xf | pair.get(1).map_or(0, byte) << 4).collect(),
        Bits::Eight => codes.iter().map(byte).collect(),
    };
    let mut stored = vec![0; scales.len() * scheme.scales.width()];
    scheme.scales.encode(&scales, &mut stored);
    [pack(codes), stored, pack(zeros)]
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn any_matrix_in_any_packing_matches_the_reference(
        scheme in schemes(),
        packing in prop::sample::select(&[Packing::Rows, Packing::Columns, Packing::PaddedColumns, Packing::Table][..]),
        float in prop::sample::select(&[Float::Half, Float::BFloat16, Float::Single, Float::Double][..]),
        (rows, columns) in prop_oneof![(1..200usize, 1..80usize), Just((128, 64)), Just((577, 33))],
        (is_transposed, is_permuted) in any::<(bool, bool)>(),
        piece in 1..100u64,
    ) {
        let number = |row: usize, column: usize| ((row * 131 + column * 71 + row * column) % 201) as f32 / 64.0 - 1.5;
        let by_column: Vec<Vec<f32>> = (0..columns).map(|column| (0..rows).map(|row| number(row, column)).collect()).collect();
        let by_row: Vec<f32> = (0..rows * columns).map(|at| number(at / columns, at % columns)).collect();
        let (numbers, dims) = if is_transposed != is_permuted { (by_column.concat(), [columns, rows]) } else { (by_row, [rows, columns]) };
        let mut bytes = vec![0; numbers.len() * float.width()];
        float.encode(&numbers, &mut bytes);
        let data = Permuted::over(&bytes.into(), float.width(), &dims, if is_permuted { &[1, 0] } else { &[0, 1] });

        let importance: Vec<f32> = (0..rows).map(|row| 0.5 + (row % 7) as f32).collect();
        let matrix = Floats { data, float, rows, columns, is_transposed };
        let parts = Quantizer::over(matrix, scheme, packing, Some(&importance), &Scratch::default()).unwrap();
        for (part, expected) in parts.iter().zip(expected(&by_column, &importance, scheme, packing)) {
            prop_assert!(*part.read_all().unwrap() == expected);
            for range in part.pieces(16 * piece).take(3) {
                let mut found = vec![0; (range.end - range.start) as usize];
                part.read_at(range.start, &mut found).unwrap();
                prop_assert_eq!(&found, &expected[range.start as usize..range.end as usize]);
            }
        }
    }
}
