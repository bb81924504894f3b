//! Cutting an element-wise node on large weights into bands of rows, so that a runtime sees one band at a time.

use std::ops::Range;

use crate::Result;
use crate::ir::{Class, Node, Op, Tensor};

/// The operands and the result of one band take at most this much.
const BAND_BYTES: u64 = 8 << 20;
/// Runtimes compute the last few elements by other instructions, so bands end where a vector would.
const VECTOR_ELEMENTS: u64 = 256;

/// The result as rows, which are its first `axes` axes taken as one.
pub struct Bands {
    dims: Vec<i64>,
    axes: usize,
    rows_per_band: u64,
}

impl Bands {
    /// `None` unless every operand either has a row for each row of the result, or is the same for all of them.
    pub fn of(node: Node) -> Option<Self> {
        let dims = node.output().fixed_shape().ok()?;
        let is_elementwise = matches!(node.op().class(), Class::Broadcast | Class::Unary) && node.op() != Op::CastLike;
        if !is_elementwise || dims.contains(&0) {
            return None;
        }
        let (mut axes, mut element_bytes) = (dims.len(), 0);
        for value in node.inputs().chain(node.outputs()) {
            let own = padded(&value.fixed_shape().ok()?, dims.len())?;
            let whole = own.iter().zip(&dims).take_while(|(own, dim)| own == dim).count();
            axes = axes.min(whole.max(own.iter().take_while(|&&own| own == 1).count()));
            element_bytes += value.dtype().ok()?.width()? as u64;
        }
        let row: u64 = dims[axes..].iter().product::<i64>() as u64;
        let step = (VECTOR_ELEMENTS >> row.trailing_zeros().min(VECTOR_ELEMENTS.ilog2())).max(1);
        let rows_per_band = BAND_BYTES / row.checked_mul(element_bytes)? / step * step;
        (rows_per_band > 0).then_some(Self { dims, axes, rows_per_band })
    }

    fn rows(&self) -> u64 {
        self.dims[..self.axes].iter().product::<i64>() as u64
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = (0..self.rows()).step_by(self.rows_per_band as usize);
        starts.map(|start| start..self.rows().min(start + self.rows_per_band))
    }

    pub fn result_dims(&self, band: &Range<u64>) -> Vec<i64> {
        [&[(band.end - band.start) as i64], &self.dims[self.axes..]].concat()
    }

    /// The part of an operand that a band reads.
    pub fn cut(&self, operand: &Tensor, band: &Range<u64>) -> Result<Tensor> {
        let own = padded(operand.dims(), self.dims.len()).expect("an operand broadcasts to the result");
        if own[..self.axes] != self.dims[..self.axes] {
            return Ok(operand.reshaped(&own[self.axes.max(own.len() - operand.dims().len())..]));
        }
        let data = operand.data().expect("its elements have a width");
        let (rows, row_bytes) = (band.end - band.start, data.size() / self.rows());
        let mut bytes = vec![0; (rows * row_bytes) as usize];
        data.read_at(band.start * row_bytes, &mut bytes)?;
        Ok(Tensor::new(operand.dtype(), &[&[rows as i64], &own[self.axes..]].concat(), bytes.into()))
    }
}

fn padded(dims: &[i64], rank: usize) -> Option<Vec<i64>> {
    Some([&vec![1; rank.checked_sub(dims.len())?], dims].concat())
}
