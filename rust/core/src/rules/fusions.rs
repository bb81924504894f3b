//! Arithmetic after a layer that its weight and bias can take over.

use super::in_either_order;
use super::scaling::Scaling;
use super::transposes::ensure_gemm_can;
use crate::infer::broadcast;
use crate::ir::{Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Patch, Rewrite};

/// A Conv, ConvTranspose or Gemm whose result only one node reads. Its output channels are on axis 1.
struct Layer<'g> {
    node: Node<'g>,
    channels: usize,
    rank: usize,
}

impl<'g> Layer<'g> {
    fn before(value: Value<'g>) -> Known<Self> {
        let node = value.producer()?;
        matches(matches!(node.op(), Op::Conv | Op::ConvTranspose | Op::Gemm))?;
        value.ensure_private()?;
        ensure(value.dtype()?.as_float().is_some(), "the layer does not compute in floats")?;
        let (shape, weight) = (value.shape()?, node.input(1).constant()?);
        matches(weight.count() > 0 && shape.len() == weight.dims().len() && shape.len() >= 2)?;
        let channels = shape[1].fixed().filter(|&channels| (1..=weight.count() as i64).contains(&channels));
        Ok(Self { node, channels: channels.ok_or(Reason::NO_MATCH)? as usize, rank: shape.len() })
    }

    /// A constant that broadcasts against the result, as one number for each channel.
    fn per_channel(&self, operand: Value) -> Known<Vec<f64>> {
        let tensor = operand.editable()?;
        let is_aligned =
            |(back, &dim): (usize, &i64)| dim == 1 || (back + 2 == self.rank && dim == self.channels as i64);
        let fits = tensor.dims().len() <= self.rank && tensor.dims().iter().rev().enumerate().all(is_aligned);
        ensure(fits, "the operand is not one value for each channel")?;
        Ok(tensor.floats()?.into_iter().cycle().take(self.channels).collect())
    }

    fn vector(&self, operand: Value) -> Known<Vec<f64>> {
        let tensor = operand.constant()?;
        ensure(tensor.dims() == [self.channels as i64], "a parameter does not fit the channels")?;
        tensor.floats()
    }

    /// Whether a new bias is small beside a weight of the layer's own, or takes the place of one as large.
    fn has_room_for_bias(&self, absorbed: Node) -> bool {
        const MODEST_CHANNELS: usize = 2048;
        let is_private = |value: &Value| value.use_count() == 1;
        let is_as_large = |value: Value| value.constant().is_ok_and(|tensor| tensor.count() >= self.channels as u64);
        (self.channels <= MODEST_CHANNELS && is_private(&self.node.input(1)))
            || self.channels <= 16
            || self.node.optional_input(2).into_iter().chain(absorbed.inputs()).filter(is_private).any(is_as_large)
    }

    /// The layer that yields `result * scale + shift`, in place of `absorbed`.
    fn followed_by(&self, absorbed: Node, scale: Option<&[f64]>, shift: Option<&[f64]>) -> Rewrite {
        let (node, mut fused) = (self.node, self.node.draft());
        let mut bias = match node.optional_input(2) {
            None => shift.map(|_| vec![0.0; self.channels]),
            Some(bias) if node.op() == Op::Gemm => {
                let beta = f64::from(node.float("beta").unwrap_or(1.0));
                Some(self.per_channel(bias)?.into_iter().map(|bias| bias * beta).collect())
            }
            Some(bias) => Some(self.vector(bias)?),
        };
        let scaling = scale.map(|scale| self.scaling(scale)).transpose()?;
        if let Some((scale, scaling)) = scale.zip(scaling.as_ref()) {
            fused = fused.input(1, scaling.weight());
            bias.iter_mut().flatten().zip(scale).for_each(|(bias, scale)| *bias *= scale);
        }
        bias.iter_mut().flatten().zip(shift.unwrap_or_default()).for_each(|(bias, shift)| *bias += shift);
        if let Some(bias) = bias {
            ensure(self.has_room_for_bias(absorbed), "a bias of its own would grow the file")?;
            let bias = Tensor::from_floats(node.output().dtype()?, &[self.channels as i64], bias);
            ensure(bias.floats()?.iter().all(|value| value.is_finite()), "the bias would overflow")?;
            fused = fused.input(2, bias).without_attribute("beta");
        }
        Ok(Patch::from(fused).provided(move || scaling.as_ref().map_or(Ok(()), Scaling::ensure_in_range)))
    }

    fn scaling(&self, scale: &[f64]) -> Known<Scaling> {
        let weight = self.node.input(1).replaceable()?;
        let dims = weight.dims();
        let run = |axis: usize| dims[axis + 1..].iter().product::<i64>() as u64;
        let (factors, run) = match self.node.op() {
            Op::Gemm if !self.node.flag("transB") => (scale.to_vec(), 1),
            // Axis 1 holds the output channels of whichever group the input channel on axis 0 is in.
            Op::ConvTranspose => {
                let groups = scale.chunks(dims[1] as usize);
                let inputs_per_group = dims[0] as usize / groups.len();
                matches(inputs_per_group > 0)?;
                (groups.flat_map(|group| group.repeat(inputs_per_group)).collect(), run(1))
            }
            _ => (scale.to_vec(), run(0)),
        };
        Scaling::new(weight, factors, run)
    }
}

pub fn fuse_batch_norm(norm: Node) -> Rewrite {
    let is_inference = norm.output_slots().len() == 1 && !norm.flag("training_mode") && norm.int("spatial") != Some(0);
    ensure(is_inference, "it is in training mode")?;
    let layer =
        Layer::before(norm.input(0)).map_err(|reason| reason.or("it does not follow a Conv, ConvTranspose or Gemm"))?;
    let [gain, offset, mean, variance] = [1, 2, 3, 4].map(|slot| layer.vector(norm.input(slot)));
    let epsilon = f64::from(norm.float("epsilon").unwrap_or(1e-5));
    let scale: Vec<f64> =
        gain?.iter().zip(variance?).map(|(gain, variance)| gain / (variance + epsilon).sqrt()).collect();
    let shift: Vec<f64> =
        offset?.iter().zip(mean?).zip(&scale).map(|((offset, mean), scale)| offset - mean * scale).collect();
    layer.followed_by(norm, Some(&scale), Some(&shift))
}

pub fn fuse_add(add: Node) -> Rewrite {
    in_either_order(add, |result, operand| {
        let layer = Layer::before(result)?;
        layer.followed_by(add, None, Some(&layer.per_channel(operand)?))
    })
}

pub fn fuse_mul(mul: Node) -> Rewrite {
    in_either_order(mul, |result, operand| {
        let layer = Layer::before(result)?;
        layer.followed_by(mul, Some(&layer.per_channel(operand)?), None)
    })
}

pub fn matmul_add(add: Node) -> Rewrite {
    in_either_order(add, |product, addend| {
        let matmul = product.producer()?;
        matches(matmul.op() == Op::MatMul || (matmul.op() == Op::Gemm && matmul.optional_input(2).is_none()))?;
        product.ensure_private()?;
        ensure_gemm_can(matmul)?;
        let (shape, added) = (product.shape()?, addend.shape()?);
        ensure(broadcast(shape, added).is_some_and(|sum| sum == shape), "the addend may enlarge the product")?;
        Ok(matmul.draft().op(Op::Gemm).input(2, addend).without_attribute("beta").into())
    })
}
