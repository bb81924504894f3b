//! Operators with a weight that can take a factor for each channel, and perhaps a bias that can take an offset.

use super::affine::Affine;
use super::channels::{MAX_CHANNELS, PerChannel};
use super::scaling::Scaling;
use super::vectors::Room;
use crate::ir::{Known, Node, Op, Reason, Role, Trait, Value, ensure, matches};
use crate::ops::weights::{self, Channels};
use crate::rewrite::Draft;

/// The weight, or a normalisation's gain, is input 1, and the bias input 2.
#[derive(Clone, Copy)]
pub struct Layer<'g> {
    pub node: Node<'g>,
}

pub fn is_inference(norm: Node) -> bool {
    norm.output_slots().len() == 1 && !norm.flag("training_mode") && norm.int("spatial") != Some(0)
}

fn ensure_floats(value: Value) -> Known<()> {
    ensure(value.dtype()?.as_float().is_some(), "the layer does not compute in float16, float32 or float64")
}

impl<'g> Layer<'g> {
    pub fn of(node: Node<'g>) -> Known<Self> {
        let (op, is_single) = (node.op(), node.output_slots().len() == 1);
        matches(
            match op {
                Op::MatMul => node.input(1).constant().is_ok(),
                Op::BatchNormalization => is_inference(node),
                // Before this, its parameters are for groups.
                Op::GroupNormalization => node.opset() >= 21,
                _ => op.role(2) == Some(Role::Bias) || op == Op::Gemm || op.role(1) == Some(Role::Gain),
            } && is_single,
        )?;
        Ok(Self { node })
    }

    pub fn weight(self) -> Value<'g> {
        self.node.input(1)
    }

    pub fn is_norm(self) -> bool {
        self.node.op().role(1) == Some(Role::Gain)
    }

    /// Whether it has a bias or can be given one, a MatMul by turning into a Gemm.
    pub fn takes_offset(self) -> bool {
        match self.node.op() {
            Op::MatMul => self.node.inputs().all(|operand| operand.rank() == Ok(2)),
            _ => !self.is_norm() || self.node.optional_input(2).is_some(),
        }
    }

    /// With their number.
    fn result(self) -> Known<(Channels, usize)> {
        let result = self.node.output();
        let side = ensure_floats(result).and_then(|()| weights::computed(self.node))?;
        let count =
            result.shape()?.iter().nth_back(side.trailing).and_then(|count| usize::try_from(count.fixed()?).ok());
        let count = count.filter(|count| (1..=MAX_CHANNELS).contains(count)).ok_or(Reason::NO_MATCH)?;
        Ok((side, count))
    }

    fn operand(self) -> Known<(Channels, usize)> {
        let dims = self.weight().constant()?.dims();
        let side = ensure_floats(self.weight()).and_then(|()| weights::summed(self.node))?;
        let count = (dims[side.axis] as usize).saturating_mul(self.groups(side.axis));
        matches((1..=MAX_CHANNELS).contains(&count)).map(|()| (side, count))
    }

    /// Axis 1 of a convolution's weight holds the channels of whichever group the index on axis 0 is in.
    fn groups(self, axis: usize) -> usize {
        self.node.int("group").filter(|_| axis == 1).map_or(1, |groups| groups.max(1) as usize)
    }

    fn scaling(self, (side, count): &(Channels, usize), scale: &PerChannel) -> Known<Scaling> {
        let mut factors = scale.spread(side.trailing, *count)?;
        let (weight, groups) = (self.weight().replaceable()?, self.groups(side.axis));
        let (rows, size) = (weight.dims()[0] as usize, weight.dims()[side.axis] as usize);
        matches(weight.count() > 0 && size.checked_mul(groups) == Some(*count) && rows.is_multiple_of(groups))?;
        if groups > 1 {
            factors = factors.chunks(size).flat_map(|group| group.repeat(rows / groups)).collect();
        }
        // The other side's channels: a matrix has them last or last but one, a kernel first or second.
        let first = if self.node.op() == Op::MatMul { weight.dims().len() - 2 } else { 0 };
        let across = (!self.is_norm()).then(|| first + usize::from(side.axis == first));
        Scaling::new(weight, factors, side.axis, across)
    }

    /// The layer of `x * scale`, as a layer of `x`.
    pub fn preceded_by(self, scale: &PerChannel) -> Known<(Draft, Scaling)> {
        let scaling = self.scaling(&self.operand()?, scale)?;
        Ok((self.node.draft().input(1, scaling.weight()), scaling))
    }

    pub fn followed_by(self, change: &Affine, room: &mut Room) -> Known<(Draft, Option<Scaling>)> {
        let (node, side, mut fused) = (self.node, self.result()?, self.node.draft());
        let scaling = change.scale.as_ref().map(|scale| self.scaling(&side, scale)).transpose()?;
        if let Some(scaling) = &scaling {
            fused = fused.input(1, scaling.weight());
        }
        let (old, result) = (node.optional_input(2), node.output());
        let bias = match (old, node.op()) {
            (None, _) if change.shift.is_none() => return Ok((fused, scaling)),
            (None, _) => PerChannel::new(0, vec![0.0]),
            (Some(bias), op) if !op.is(Trait::ChannelsFirst) => {
                let beta = f64::from(node.float("beta").unwrap_or(1.0));
                PerChannel::broadcast(bias, result)?.map(|bias| bias * beta)
            }
            (Some(bias), _) => PerChannel::listed(bias, result)?,
        };
        let typed = old.unwrap_or(result);
        let bias = change.of_offset(bias, typed)?.spread(side.0.trailing, side.1)?;
        old.into_iter().for_each(|old| room.free(old));
        let bias = room.store(typed.dtype()?, &[bias.len() as i64], &bias)?;
        let op = if node.op() == Op::MatMul { Op::Gemm } else { node.op() };
        Ok((fused.op(op).input(2, bias).without_attribute("beta"), scaling))
    }
}
