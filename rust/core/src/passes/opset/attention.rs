//! Attention and RotaryEmbedding.

use super::sketch::{Sketch, Term};
use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Op, Reason, Value, ensure};
use crate::rewrite::Rewrite;

const SWAP_HEADS: [i64; 4] = [0, 2, 1, 3];
/// Bounds the list that pairs the heads of queries with those of keys.
const MAX_HEADS: i64 = 1 << 16;

/// An operand as `[batch, heads, length, size]`, whether it comes so or as `[batch, length, heads * size]`.
struct Heads<'s> {
    term: Term<'s>,
    count: Dim,
    size: Dim,
}

impl<'s> Heads<'s> {
    fn of(sketch: &'s Sketch, operand: Value, count: Option<i64>) -> Known<Self> {
        let term = sketch.value(operand)?;
        match (operand.shape()?, count) {
            ([_, count, _, size], _) => Ok(Self { term, count: count.clone(), size: size.clone() }),
            ([_, _, packed], Some(count @ 1..)) => {
                let size = fixed(packed)? / count;
                let term = term.reshape(&[0, 0, count, size]).transpose(&SWAP_HEADS);
                Ok(Self { term, count: count.into(), size: size.into() })
            }
            _ => Err(Reason("its rank or its number of heads is wrong")),
        }
    }
}

fn fixed(dim: &Dim) -> Known<i64> {
    dim.fixed().filter(|&size| size > 0).ok_or(Reason("the number or the size of its heads is not fixed"))
}

pub fn write_out(node: Node) -> Rewrite {
    let sketch = Sketch::new(node);
    let heads = |slot, count| Heads::of(&sketch, node.input(slot), node.int(count));
    let (query, key, value) = (heads(0, "q_num_heads")?, heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?);
    let (past_keys, past_values) = (sketch.optional_input(4)?, sketch.optional_input(5)?);
    let keys = past_keys.map_or(key.term, |past| past.concat(&[key.term], 2));
    let values = past_values.map_or(value.term, |past| past.concat(&[value.term], 2));
    let (mut each_keys, mut each_values) = (keys, values);
    if query.count != key.count {
        let (queries, shared) = (fixed(&query.count)?, fixed(&key.count)?);
        ensure(queries % shared == 0 && queries <= MAX_HEADS, "its numbers of heads do not fit")?;
        let partners = sketch.list(&(0..queries).map(|head| head / (queries / shared)).collect::<Vec<_>>());
        (each_keys, each_values) = (keys.gather(partners, 1), values.gather(partners, 1));
    }

    let scaled = match (node.float("scale"), query.size.fixed()) {
        (Some(scale), _) => query.term * f64::from(scale),
        (None, Some(size)) => query.term * (size as f64).sqrt().recip(),
        (None, None) => query.term / query.term.size(3).cast(query.term.dtype).map(Op::Sqrt),
    };
    let scores = scaled.with(Op::MatMul, each_keys.transpose(&[0, 1, 3, 2]));
    let cap = node.float("softcap").filter(|&cap| cap > 0.0).map(f64::from);
    let capped = cap.map_or(scores, |cap| (scores / cap).map(Op::Tanh) * cap);
    let (zero, never) = (scores.number(0.0), scores.number(f64::NEG_INFINITY));
    let mask = sketch.optional_input(3)?;
    let mut bias =
        mask.map(|mask| if mask.dtype == DType::BOOL { mask.select(zero, never) } else { mask.cast(zero.dtype) });
    if node.flag("is_causal") {
        let rows = query.term.size(2).range();
        let positions = past_keys.map_or(rows, |past| rows + past.size(2)).along(Op::Unsqueeze, &[1]);
        bias = Some(keys.size(2).range().compare(Op::Greater, positions).select(never, bias.unwrap_or(zero)));
    }
    let biased = bias.map_or(capped, |bias| capped + bias);
    let precise = biased.cast(node.dtype_attribute("softmax_precision").unwrap_or(biased.dtype));
    let mut weights = precise.apply(Op::Softmax, &[], |softmax| softmax.attribute("axis", 3)).cast(biased.dtype);
    if let Some(bias) = bias.filter(|_| mask.is_some()) {
        // A row that is wholly masked gives zeros. onnxruntime takes the lowest float for a mask too.
        let is_open = bias.along(Op::ReduceMax, &[-1]).compare(Op::Greater, bias.number(lowest(bias.dtype)));
        weights = is_open.select(weights, zero);
    }

    let mut result = weights.with(Op::MatMul, each_values.cast(weights.dtype));
    if node.input(0).rank()? == 3 {
        let packed = fixed(&(&query.count * &value.size))?;
        result = result.transpose(&SWAP_HEADS).reshape(&[0, 0, packed]);
    }
    let stages = [scores, capped, biased, weights];
    let shown =
        stages.get(node.int("qk_matmul_output_mode").unwrap_or(0) as usize).ok_or(Reason("its mode is unknown"))?;
    Ok(sketch.outputs(&[result, keys, values, *shown]))
}

fn lowest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::MIN.into(),
        DType::BF16 => half::bf16::MIN.into(),
        DType::F32 => f32::MIN.into(),
        _ => f64::MIN,
    }
}

/// The length of the mask's last axis, and that of all keys.
fn mask_lengths(node: Node) -> Option<(Dim, Dim)> {
    let length = |value: Value| value.shape().ok()?.iter().nth_back(1).cloned();
    let past = node.optional_input(4).map_or(Some(Dim::ZERO), length)?;
    Some((node.optional_input(3)?.shape().ok()?.last()?.clone(), &past + &length(node.input(1))?))
}

/// Opset 23 broadcasts a mask that is shorter than the keys, and opset 24 pads it.
pub fn mask_is_not_broadcast(node: Node) -> Rewrite {
    let is_broadcast = mask_lengths(node).is_some_and(|(mask, keys)| mask == 1 && keys != 1);
    ensure(!is_broadcast, "opset 24 pads a mask of length 1 where opset 23 repeats it")?;
    Ok(node.draft().into())
}

pub fn pad_mask(node: Node) -> Rewrite {
    // onnxruntime refuses a mask that is shorter, so names are proof enough.
    let is_whole =
        mask_lengths(node).is_some_and(|(mask, keys)| node.graph.by_name(&mask) == node.graph.by_name(&keys));
    let Some(operand) = node.optional_input(3).filter(|_| !is_whole) else { return Ok(node.draft().into()) };
    let sketch = Sketch::new(node);
    let (mask, new) = (sketch.value(operand)?, sketch.input(1)?.size(-2));
    ensure(mask.dtype == DType::BOOL || mask.dtype.is_float(), "a mask of integers cannot be padded")?;
    let missing = sketch.optional_input(4)?.map_or(new, |past| past.size(-2) + new) - mask.size(-1);
    let unpadded = sketch.list(&vec![0; (2 * operand.rank()?).saturating_sub(1)]);
    let pads = unpadded.concat(&[missing.along(Op::Unsqueeze, &[0])], 0);
    let filler = mask.number(if mask.dtype == DType::BOOL { 0.0 } else { f64::NEG_INFINITY });
    Ok(node.draft().input(3, mask.apply(Op::Pad, &[pads, filler], |pad| pad)).into())
}

pub fn write_out_rotation(node: Node) -> Rewrite {
    let sketch = Sketch::new(node);
    let (given, positions) = (sketch.input(0)?, sketch.optional_input(3)?);
    let (x, size, head_axis) = match (node.input(0).shape()?, node.int("num_heads")) {
        ([_, _, _, size], _) => (given, fixed(size)?, 1),
        ([_, _, packed], Some(heads @ 1..)) => {
            let size = fixed(packed)? / heads;
            (given.reshape(&[0, 0, heads, size]), size, 2)
        }
        _ => return Err(Reason("its rank or its number of heads is wrong")),
    };
    let [cos, sin] = [sketch.input(1)?, sketch.input(2)?].map(|table| {
        positions.map_or(table, |positions| table.gather(positions, 0)).along(Op::Unsqueeze, &[head_axis])
    });
    let turned = node.int("rotary_embedding_dim").filter(|&turned| turned > 0).unwrap_or(size);
    let [real, imaginary] = match node.flag("interleaved") {
        true => [x.slice(3, 0, turned, 2), x.slice(3, 1, turned, 2)],
        false => [x.slice(3, 0, turned / 2, 1), x.slice(3, turned / 2, turned, 1)],
    };
    let parts = [real * cos - imaginary * sin, real * sin + imaginary * cos];
    let mut result = if node.flag("interleaved") {
        let [real, imaginary] = parts.map(|part| part.along(Op::Unsqueeze, &[4]));
        real.concat(&[imaginary], 4).reshape(&[0, 0, 0, turned])
    } else {
        parts[0].concat(&parts[1..], 3)
    };
    if turned < size {
        result = result.concat(&[x.slice(3, turned, size, 1)], 3);
    }
    if let [_, _, packed] = node.input(0).shape()? {
        result = result.reshape(&[0, 0, fixed(packed)?]);
    }
    Ok(result.into())
}
