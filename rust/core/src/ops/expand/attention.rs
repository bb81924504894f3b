//! Attention and RotaryEmbedding.

use super::Expansion;
use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Op, Reason, Value, ensure};
use crate::rewrite::Rewrite;
use crate::rewrite::{Builder, Term};

const SWAP_HEADS: [i64; 4] = [0, 2, 1, 3];
/// Bounds the list that pairs the heads of queries with those of keys.
const MAX_HEADS: i64 = 1 << 16;

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::Attention => attention,
        Op::RotaryEmbedding => rotation,
        _ => return None,
    })
}

/// An operand as `[batch, heads, length, size]`, whether it comes so or as `[batch, length, heads * size]`.
pub struct Heads<'s> {
    pub term: Term<'s>,
    count: Dim,
    size: Dim,
}

impl<'s> Heads<'s> {
    fn of(builder: &'s Builder, operand: Value, count: Option<i64>) -> Known<Self> {
        let term = builder.value(operand)?;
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

/// The queries, keys and values of an Attention that has no more than a mask and a cache.
pub struct Operands<'s> {
    pub heads: [Heads<'s>; 3],
    /// As they come, if that is with their heads in the last axis.
    merged: Option<[Term<'s>; 3]>,
}

impl<'s> Operands<'s> {
    pub fn of(builder: &'s Builder, node: Node) -> Known<Self> {
        let has_window =
            ["left_window_size", "right_window_size"].iter().any(|name| node.int(name).is_some_and(|size| size >= 0));
        ensure(node.optional_input(6).is_none() && !has_window, "it has lengths for its keys, or a window")?;
        let heads = |slot, count| Heads::of(builder, node.input(slot), node.int(count));
        let heads = [heads(0, "q_num_heads")?, heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?];
        let given = [builder.input(0)?, builder.input(1)?, builder.input(2)?];
        Ok(Self { heads, merged: (node.input(0).rank()? == 3).then_some(given) })
    }

    pub fn counts_and_sizes(&self) -> Known<[(i64, i64); 3]> {
        let [a, b, c] = self.heads.each_ref().map(|heads| Known::Ok((fixed(&heads.count)?, fixed(&heads.size)?)));
        Ok([a?, b?, c?])
    }

    /// Each as `[batch, length, heads * size]`.
    pub fn merged(&self) -> Known<[Term<'s>; 3]> {
        let sizes = self.counts_and_sizes()?.map(|(count, size)| count * size);
        let merge = |slot: usize| self.heads[slot].term.transpose(&SWAP_HEADS).reshape(&[0, 0, sizes[slot]]);
        Ok(self.merged.unwrap_or_else(|| [0, 1, 2].map(merge)))
    }

    /// A merged result, in the layout that the queries have.
    pub fn like_queries(&self, result: Term<'s>) -> Known<Term<'s>> {
        let [(count, _), _, (_, size)] = self.counts_and_sizes()?;
        Ok(if self.merged.is_some() { result } else { result.reshape(&[0, 0, count, size]).transpose(&SWAP_HEADS) })
    }

    /// Keys or values, with their heads repeated for each of the queries'.
    pub fn for_each_head(&self, builder: &'s Builder, shared: Term<'s>) -> Known<Term<'s>> {
        if self.heads[0].count == self.heads[1].count {
            return Ok(shared);
        }
        let (queries, keys) = (fixed(&self.heads[0].count)?, fixed(&self.heads[1].count)?);
        ensure(queries % keys == 0 && queries <= MAX_HEADS, "its numbers of heads do not fit")?;
        Ok(shared.gather(builder.list(&(0..queries).map(|head| head / (queries / keys)).collect::<Vec<_>>()), 1))
    }
}

fn fixed(dim: &Dim) -> Known<i64> {
    dim.fixed().filter(|&size| size > 0).ok_or(Reason("the number or the size of its heads is not fixed"))
}

fn attention(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let operands = Operands::of(&builder, node)?;
    let [query, key, value] = &operands.heads;
    let (past_keys, past_values) = (builder.optional_input(4)?, builder.optional_input(5)?);
    let keys = past_keys.map_or(key.term, |past| past.concat(&[key.term], 2));
    let values = past_values.map_or(value.term, |past| past.concat(&[value.term], 2));
    let (each_keys, each_values) = (operands.for_each_head(&builder, keys)?, operands.for_each_head(&builder, values)?);

    let scaled = match (node.float("scale"), query.size.fixed()) {
        (Some(scale), _) => query.term * f64::from(scale),
        (None, Some(size)) => query.term * (size as f64).sqrt().recip(),
        (None, None) => query.term / query.term.size(3).cast(query.term.dtype).map(Op::Sqrt),
    };
    let scores = scaled.with(Op::MatMul, each_keys.transpose(&[0, 1, 3, 2]));
    let cap = node.float("softcap").filter(|&cap| cap > 0.0).map(f64::from);
    let capped = cap.map_or(scores, |cap| (scores / cap).map(Op::Tanh) * cap);
    let (zero, never) = (scores.number(0.0), scores.number(f64::NEG_INFINITY));
    let mask = builder.optional_input(3)?;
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
        let is_open = bias
            .along(Op::ReduceMax, &[-1])
            .compare(Op::Greater, bias.number(bias.dtype.float().map_or(f64::MIN, |it| -it.largest())));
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
    Ok(builder.outputs(&[result, keys, values, *shown]))
}

fn rotation(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (given, positions) = (builder.input(0)?, builder.optional_input(3)?);
    let (x, size, head_axis) = match (node.input(0).shape()?, node.int("num_heads")) {
        ([_, _, _, size], _) => (given, fixed(size)?, 1),
        ([_, _, packed], Some(heads @ 1..)) => {
            let size = fixed(packed)? / heads;
            (given.reshape(&[0, 0, heads, size]), size, 2)
        }
        _ => return Err(Reason("its rank or its number of heads is wrong")),
    };
    let [cos, sin] = [builder.input(1)?, builder.input(2)?].map(|table| {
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
