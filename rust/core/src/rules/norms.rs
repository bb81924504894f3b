//! LayerNormalization and RMSNormalization, written out.
//!
//! The core of each is recognised first, with a scale of ones. Further rules then absorb what surrounds it.

use super::{ensure_same_shape, in_either_order};
use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Draft, Expr, Rewrite};

/// The most elements that a scale of ones may have while it waits for the real scale, and if it is to be stored.
const MAX_UNIT_SCALE: u64 = 1 << 16;
const MAX_STORED_UNIT_SCALE: i64 = 2048;

/// `sqrt(mean(of²) + epsilon)` over the axes from `axis` on.
struct RootMeanSquare<'g> {
    of: Value<'g>,
    axis: usize,
    epsilon: f32,
}

/// The operand of a mean over trailing axes, and the first of them.
fn trailing_mean(mean: Value<'_>) -> Known<(Value<'_>, usize)> {
    let reduce = mean.produced_by(Op::ReduceMean)?;
    let (axes, rank) = (reduce.reduced_axes()?, reduce.input(0).rank()?);
    let first = rank - axes.len();
    ensure(
        reduce.keeps_dims() && first < rank && axes.iter().all(|&axis| axis >= first),
        "the mean is not over the last axes",
    )?;
    Ok((reduce.input(0), first))
}

impl<'g> RootMeanSquare<'g> {
    fn at(root: Value<'g>) -> Known<Self> {
        in_either_order(root.only_from(Op::Sqrt)?.input(0).only_from(Op::Add)?, |mean, epsilon| {
            let (squares, axis) = trailing_mean(mean)?;
            let square = squares.producer()?;
            matches(match square.op() {
                Op::Mul => square.input(0) == square.input(1),
                op => op == Op::Pow && square.input(1).scalar()?.to_f64() == 2.0,
            })?;
            matches(root.rank()? == square.input(0).rank()?)?;
            Ok(Self { of: square.input(0), axis, epsilon: epsilon.scalar()?.to_f64() as f32 })
        })
    }

    /// At `1 / root`.
    fn inverted_at(inverse: Value<'g>) -> Known<Self> {
        let node = inverse.producer()?;
        let root = match node.op() {
            Op::Reciprocal => node.input(0),
            Op::Div if node.input(0).scalar()?.to_f64() == 1.0 => node.input(1),
            _ => return Err(Reason::NO_MATCH),
        };
        ensure_same_shape(node, root).and_then(|()| Self::at(root))
    }

    /// At `x / root(x)`, however that is written.
    fn divided_at(node: Node<'g>) -> Known<Self> {
        let of_itself = |x: Value<'g>, root: Self| matches(root.of == x).map(|()| root);
        match node.op() {
            Op::Div => of_itself(node.input(0), Self::at(node.input(1))?),
            _ => in_either_order(node, |x, inverse| of_itself(x, Self::inverted_at(inverse)?)),
        }
    }

    /// `x` and its mean, if this is the standard deviation of `x`.
    fn centred(&self) -> Known<(Value<'g>, Value<'g>)> {
        let difference = self.of.produced_by(Op::Sub)?;
        let (x, mean) = (difference.input(0), difference.input(1));
        matches(trailing_mean(mean)? == (x, self.axis)).map(|()| (x, mean))
    }

    fn normalize(&self, anchor: Node, op: Op, x: Value) -> Known<Draft> {
        let norm = anchor.make(op, [x]).input(1, unit_scale(x, self.axis)?);
        Ok(norm.attribute("axis", self.axis as i64 - x.rank()? as i64).attribute("epsilon", self.epsilon))
    }
}

fn normalized_dims(x: Value, axis: usize) -> Known<Vec<i64>> {
    crate::ir::fixed_dims(&x.shape()?[axis..]).ok_or(Reason("the normalised axes are dynamic"))
}

fn unit_scale(x: Value, axis: usize) -> Known<Tensor> {
    // The operators keep their statistics in float32.
    ensure(matches!(x.dtype()?, DType::F16 | DType::F32), "its type is not float32 or float16")?;
    let dims = normalized_dims(x, axis)?;
    let count = DType::U8.size_of(&dims).filter(|count| (1..=MAX_UNIT_SCALE).contains(count));
    Ok(Tensor::from_floats(
        x.dtype()?,
        &dims,
        (0..count.ok_or(Reason("the normalised axes are too large"))?).map(|_| 1.0),
    ))
}

/// `operand` as the scale or the bias of a normalisation of `x`.
fn parameter(operand: Value, x: Value, axis: usize) -> Known<Expr> {
    let (dims, own) = (normalized_dims(x, axis)?, operand.fixed_shape()?);
    if own == dims {
        return Ok(operand.into());
    }
    let fits =
        own.len() <= x.rank()? && own.strip_suffix(&dims[..]).is_some_and(|lead| lead.iter().all(|&dim| dim == 1));
    ensure(fits, "the operand does not have the shape of the normalised axes")?;
    Ok(operand.replaceable()?.reshaped(&dims).into())
}

/// That ones for the axes from `axis` on are few, or that a Mul comes next, behind a Cast or not.
fn ensure_room_for_ones(node: Node, axis: usize) -> Known<()> {
    let scales = |reader: Node| matches!(reader.op(), Op::Cast | Op::Mul);
    let is_scaled = node.output().use_count() == 1 && node.output().readers().any(scales);
    let is_few =
        || Dim::product(&node.output().shape().unwrap_or_default()[axis..]).is_at_most(&MAX_STORED_UNIT_SCALE.into());
    ensure(is_scaled || (node.output().rank()? > axis && is_few()), "a scale of ones would grow the file")
}

pub fn layer_norm(node: Node) -> Rewrite {
    let root = RootMeanSquare::divided_at(node)?;
    let norm = root.normalize(node, Op::LayerNormalization, root.centred()?.0)?;
    ensure_room_for_ones(node, root.axis).map(|()| norm.into())
}

pub fn rms_norm(node: Node) -> Rewrite {
    let root = RootMeanSquare::divided_at(node)?;
    matches(root.centred().is_err())?;
    let norm = root.normalize(node, Op::RMSNormalization, root.of)?;
    ensure_room_for_ones(node, root.axis).map(|()| norm.into())
}

/// `x * gain + (beta - mean * gain)`, where `gain = gamma / deviation`.
pub fn keras_layer_norm(add: Node) -> Rewrite {
    let is_product = |product: Value, a: Value, b: Value| {
        in_either_order(product.only_from(Op::Mul)?, |left, right| matches(left == a && right == b))
    };
    in_either_order(add, |scaled, offset| {
        in_either_order(scaled.only_from(Op::Mul)?, |x, gain| {
            let (root, gamma) = match RootMeanSquare::inverted_at(gain) {
                Ok(root) => (root, None),
                Err(_) => in_either_order(gain.produced_by(Op::Mul)?, |inverse, gamma| {
                    Ok((RootMeanSquare::inverted_at(inverse)?, Some(gamma)))
                })?,
            };
            let ((centred, mean), offset) = (root.centred()?, offset.only_from(Op::Sub)?);
            matches(centred == x)?;
            is_product(offset.input(1), mean, gain)?;
            let norm =
                root.normalize(add, Op::LayerNormalization, x)?.input(2, parameter(offset.input(0), x, root.axis)?);
            Ok(match gamma {
                Some(gamma) => norm.input(1, parameter(gamma, x, root.axis)?),
                None => norm,
            }
            .into())
        })
    })
}

/// A normalisation with no bias, whose only result only one node reads.
fn unbiased_norm(value: Value<'_>) -> Known<Node<'_>> {
    let norm = value.producer()?;
    let is_norm = matches!(norm.op(), Op::LayerNormalization | Op::RMSNormalization);
    matches(is_norm && norm.output_slots().len() == 1 && norm.optional_input(2).is_none())?;
    value.ensure_private().map(|()| norm)
}

pub fn norm_scale(mul: Node) -> Rewrite {
    in_either_order(mul, |normalized, scale| {
        let norm = unbiased_norm(normalized)?;
        matches(norm.input(1).is_filled_with(1.0))?;
        Ok(norm.draft().input(1, parameter(scale, norm.input(0), norm.axis_or(-1)?)?).into())
    })
}

pub fn norm_bias(add: Node) -> Rewrite {
    in_either_order(add, |normalized, bias| {
        let norm = unbiased_norm(normalized)?;
        matches(norm.op() == Op::LayerNormalization)?;
        Ok(norm.draft().input(2, parameter(bias, norm.input(0), norm.axis_or(-1)?)?).into())
    })
}

/// Computing in float32 between two casts is what the operators do anyway.
pub fn norm_casts(narrowing: Node) -> Rewrite {
    let norm = unbiased_norm(narrowing.input(0))?;
    let x = norm.input(0).produced_by(Op::Cast)?.input(0);
    matches([x.dtype()?, norm.input(0).dtype()?, narrowing.output().dtype()?] == [DType::F16, DType::F32, DType::F16])?;
    matches(norm.input(1).is_filled_with(1.0) && norm.int("stash_type").is_none_or(|stash| stash == 1))?;
    Ok(norm.draft().input(0, x).input(1, unit_scale(x, norm.axis_or(-1)?)?).into())
}
