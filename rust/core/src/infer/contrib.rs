//! The operators of onnxruntime that its LLM builder, its optimizer and its quantizers write.

use smallvec::smallvec;

use super::{Inferred, Shapes, Stuck, broadcast_values, indexing, layers, linear, operand, sizes};
use crate::dim::Dim;
use crate::ir::{DType, Node, Op};

/// `None` for any other operator.
pub fn shapes(node: Node) -> Option<Inferred<Shapes>> {
    use Op::*;
    let broadcast = |slots: &[usize]| {
        broadcast_values(slots.iter().map(|&slot| operand(node, slot)).collect::<Inferred<Vec<_>>>()?.into_iter())
    };
    let shape = match node.op() {
        BiasSplitGelu => halved(node),
        SkipLayerNormalization | SkipSimplifiedLayerNormalization => return Some(skip_normalization(node)),
        EmbedLayerNormalization => return Some(embedding(node)),
        OrtAttention | QAttention => return Some(packed_attention(node)),
        MultiHeadAttention => return Some(multi_head_attention(node)),
        GroupQueryAttention => return Some(group_query_attention(node)),
        MatMulBnb4 if node.int("transB") == Some(0) => Err(Stuck::Unknown),
        MatMulBnb4 | MatMulNBits => matmul_n_bits(node),
        GatherBlockQuantized => gather_block_quantized(node),
        FusedMatMul | TransposeMatMul => fused_matmul(node),
        QLinearAdd | QLinearMul => broadcast(&[0, 3]),
        QLinearWhere => broadcast(&[0, 1, 4]),
        QLinearConcat => indexing::concat(node, node.input_slots().skip(2).step_by(3).flatten()),
        QLinearAveragePool | QLinearGlobalAveragePool if node.flag("channels_last") => Err(Stuck::Unknown),
        QLinearAveragePool => layers::pool(node),
        QLinearGlobalAveragePool => layers::global_pool(node),
        _ => return None,
    };
    Some(shape.map(|shape| smallvec![sizes(shape)]))
}

fn stated(node: Node, attribute: &str) -> Inferred<Dim> {
    node.int(attribute).map(Dim::from).ok_or(Stuck::Unknown)
}

fn halved(node: Node) -> Inferred {
    let (last, lead) = node.input(0).shape()?.split_last().ok_or(Stuck::Unknown)?;
    Ok([lead, &[last.floor_div(&2.into())]].concat())
}

fn matmul_n_bits(node: Node) -> Inferred {
    linear::matmul(node.input(0).shape()?, &[stated(node, "K")?, stated(node, "N")?])
}

fn fused_matmul(node: Node) -> Inferred {
    let oriented = |slot, flag, batch_flag| {
        let mut shape = linear::oriented(node, slot, if node.flag(batch_flag) { "" } else { flag })?;
        if let (true, rank @ 3..) = (node.flag(batch_flag), shape.len()) {
            // The first axis holds the matrix's rows, or with both flags its columns.
            shape[..if node.flag(flag) { rank } else { rank - 1 }].rotate_left(1);
        }
        Inferred::Ok(shape)
    };
    linear::matmul(&oriented(0, "transA", "transBatchA")?, &oriented(1, "transB", "transBatchB")?)
}

fn gather_block_quantized(node: Node) -> Inferred {
    let mut shape = indexing::gather(node, "gather_axis")?;
    if node.input(0).dtype()? == DType::U8 {
        let last = shape.last_mut().ok_or(Stuck::Unknown)?;
        *last = &*last * 8_i64.checked_div(node.int("bits").unwrap_or(4)).ok_or(Stuck::Unknown)?;
    }
    Ok(shape)
}

fn skip_normalization(node: Node) -> Inferred<Shapes> {
    let input = node.input(0).shape()?;
    let statistic = sizes([input.split_last().ok_or(Stuck::Unknown)?.1, &[Dim::ONE]].concat());
    Ok(smallvec![input.into(), statistic.clone(), statistic, input.into()])
}

fn embedding(node: Node) -> Inferred<Shapes> {
    let ([batch, tokens], [_, hidden]) = (node.input(0).shape()?, operand(node, 2)?.shape()?) else {
        return Err(Stuck::Unknown);
    };
    let output = sizes(vec![batch.clone(), tokens.clone(), hidden.clone()]);
    Ok(smallvec![output.clone(), sizes(vec![batch.clone()]), output])
}

fn packed_attention(node: Node) -> Inferred<Shapes> {
    let ([batch, tokens, _], [_, packed]) = (node.input(0).shape()?, operand(node, 1)?.shape()?) else {
        return Err(Stuck::Unknown);
    };
    let hidden = match node.ints("qkv_hidden_sizes") {
        Some([_, _, value]) => Dim::from(*value),
        _ => packed.floor_div(&3.into()),
    };
    let heads = stated(node, "num_heads")?;
    let present = vec![2.into(), batch.clone(), heads.clone(), Dim::fresh_size(), hidden.floor_div(&heads)];
    Ok(smallvec![sizes(vec![batch.clone(), tokens.clone(), hidden]), sizes(present)])
}

fn multi_head_attention(node: Node) -> Inferred<Shapes> {
    let [batch, tokens, rest @ ..] = node.input(0).shape()? else { return Err(Stuck::Unknown) };
    let hidden = match (rest, node.optional_input(2).map(|value| value.shape()).transpose()?) {
        ([heads, _, size], _) | (_, Some([_, heads, _, size])) => heads * size,
        (_, Some([_, _, hidden])) | ([hidden], None) => hidden.clone(),
        _ => return Err(Stuck::Unknown),
    };
    let heads = stated(node, "num_heads")?;
    let present = |size| sizes(vec![batch.clone(), heads.clone(), Dim::fresh_size(), size]);
    let (key, value) = (present(Dim::fresh_size()), present(hidden.floor_div(&heads)));
    Ok(smallvec![sizes(vec![batch.clone(), tokens.clone(), hidden]), key, value])
}

fn group_query_attention(node: Node) -> Inferred<Shapes> {
    let [batch, tokens, width] = node.input(0).shape()? else { return Err(Stuck::Unknown) };
    let (heads, cached_heads) = (stated(node, "num_heads")?, stated(node, "kv_num_heads")?);
    let is_packed = node.optional_input(1).is_none();
    let head_size = width.floor_div(&if is_packed { &heads + &cached_heads * 2 } else { heads.clone() });
    // The present is not always past plus new: a preallocated cache keeps its length.
    let length = Dim::fresh_size();
    let present = |past| {
        let size = match node.optional_input(past).map(|past| past.shape()) {
            None => head_size.clone(),
            Some(Ok([.., size])) => size.clone(),
            Some(_) => Dim::fresh_size(),
        };
        sizes(vec![batch.clone(), cached_heads.clone(), length.clone(), size])
    };
    Ok(smallvec![sizes(vec![batch.clone(), tokens.clone(), &heads * &head_size]), present(3), present(4)])
}
