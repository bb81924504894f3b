//! Every Attention as onnxruntime's GroupQueryAttention, whose cache may be a buffer that is longer than its contents.
//!
//! The mask alone then tells how many tokens are cached. All of them count as keys, and the padding is a bias, since
//! the operator's own lengths would be right only for padding at the end.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::elements::Frame;
use super::{Tokens, causal};
use crate::infer::shape_axes;
use crate::ir::{DType, Graph, Known, Node, NodeId, Op, Reason, Value, ValueId, ensure};
use crate::ops::expand::Operands;
use crate::passes::names::CACHE_IN_PLACE;
use crate::rewrite::{self, Builder, Ledger, Patch, Rewrite, Term};

const MASK: usize = 3;
const PAST: [usize; 2] = [4, 5];
const UNFUSED: &str =
    "a cache is not part of a fused attention, which takes opset 23: see {opset} and {explain=Softmax}";

/// All layers or none, for a graph whose values have their facts.
pub fn cache_in_place(graph: &mut Graph, ledger: &mut Ledger) -> Known<()> {
    let patches = plan(graph)?;
    if patches.is_empty() {
        return Ok(());
    }
    let apply = |graph: &mut Graph| patches.into_iter().for_each(|(id, patch)| drop(rewrite::apply(graph, id, patch)));
    let done = ledger.edit(graph, &CACHE_IN_PLACE, |_| "every attention".into(), apply);
    done.ok_or(Reason("{exact} or {skip} turns that off"))
}

fn plan(graph: &Graph) -> Known<Vec<(NodeId, Patch)>> {
    let tokens = Tokens::of(graph)?;
    ensure(
        tokens.mask.rank() == Ok(2) && !tokens.mask.dtype()?.is_float(),
        "`attention_mask` is no matrix of integers",
    )?;
    let caches: Vec<Value> = super::caches(graph).collect();
    ensure(!caches.is_empty(), "the model takes no cache")?;
    let can_grow = |cache: &Value| cache.shape().is_ok_and(|shape| shape[2].fixed().is_none());
    ensure(caches.iter().all(can_grow), "the length of its cache is fixed")?;
    let (frame, mut windows, mut patches) = (Frame::new(tokens), FxHashMap::<ValueId, _>::default(), Vec::new());
    let mut layers = Vec::new();
    for (reader, slot) in caches.iter().flat_map(|cache| cache.reads()) {
        ensure(reader.is_open() && (reader.op() == Op::Shape || reader.scope() == graph.main()), UNFUSED)?;
        match (reader.op(), slot) {
            (Op::Shape, _) => patches.push((reader.id, shape_of_cache(reader, tokens)?)),
            (Op::Attention, 4) | (Op::GroupQueryAttention, 3) => layers.push(reader),
            (Op::Attention, 5) | (Op::GroupQueryAttention, 4) => {}
            _ => return Err(Reason(UNFUSED)),
        }
    }
    ensure(2 * layers.len() == caches.len(), UNFUSED)?;
    layers.sort_by(|a, b| b.precedes(*a).cmp(&a.precedes(*b)));
    for layer in layers {
        for slot in [1, 2] {
            let present =
                layer.optional_output(slot).filter(|it| it.is_output()).ok_or(Reason("a cache is not returned"))?;
            for reader in present.readers() {
                ensure(reader.op() == Op::Shape, "a cache is read by more than its own layer")?;
                patches.push((reader.id, shape_of_cache(reader, tokens)?));
            }
        }
        if layer.op() == Op::GroupQueryAttention {
            continue;
        }
        let mask = layer.optional_input(MASK).ok_or(Reason("an attention has no mask"))?;
        let window = match windows.entry(mask.id) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => *place.insert(causal::window(&frame, mask)?),
        };
        patches.push((layer.id, grouped(layer, tokens, &frame, window)?));
    }
    Ok(patches)
}

/// The batch, the new tokens and all tokens, each as a list of one.
fn sizes<'s>(builder: &'s Builder, tokens: Tokens) -> Known<[Term<'s>; 3]> {
    let (new, all) = (builder.value(tokens.new)?.shape(), builder.value(tokens.mask)?.shape());
    Ok([new.slice(0, 0, 1, 1), new.slice(0, 1, 2, 1), all.slice(0, 1, 2, 1)])
}

fn shape_of_cache(shape: Node, tokens: Tokens) -> Rewrite {
    let (builder, cache) = (Builder::new(shape), shape.input(0));
    let [batch, new, all] = sizes(&builder, tokens)?;
    let fixed =
        |axis: usize| Ok(builder.list(&[cache.shape()?[axis].fixed().ok_or(Reason("a cache has dynamic heads"))?]));
    let dims: [Known<Term>; 4] = [Ok(batch), fixed(1), Ok(if cache.is_input() { all - new } else { all }), fixed(3)];
    let dims = dims[shape_axes(shape)?].iter().copied().collect::<Known<Vec<_>>>()?;
    ensure(!dims.is_empty(), "it is malformed").map(|()| builder.concat(&dims, 0).into())
}

fn grouped(layer: Node, tokens: Tokens, frame: &Frame, window: Option<i64>) -> Rewrite {
    let builder = Builder::new(layer);
    let operands = Operands::of(&builder, layer)?;
    let [(heads, size), (shared_heads, _), (_, value_size)] = operands.counts_and_sizes()?;
    ensure(size == value_size && size % 8 == 0, "GroupQueryAttention takes only heads of one size, a multiple of 8")?;
    let token_axis = layer.input(0).rank()? - 2;
    let is_of_new =
        |slot| frame.shape(layer.input(slot)).is_ok_and(|it| it[0] == frame.batch && it[token_axis] == frame.new);
    ensure((0..3).all(is_of_new), "an attention does not have one query and one key for each new token")?;

    let ([batch, new, all], [query, key, value]) = (sizes(&builder, tokens)?, operands.merged()?);
    let bias = bias(&builder, tokens, new, window, query.dtype)?;
    let last = (all - 1.0).cast(DType::I32).with(Op::Expand, batch);
    let total = all.cast(DType::I32).along(Op::Squeeze, &[0]);
    let inputs = [query, key, value, builder.input(PAST[0])?, builder.input(PAST[1])?, last, total];
    let mut node = layer.make(Op::GroupQueryAttention, inputs).input(10, bias);
    node = node.attribute("num_heads", heads).attribute("kv_num_heads", shared_heads);
    for name in ["scale", "softcap"] {
        node = layer.float(name).into_iter().fold(node, |node, number| node.attribute(name, number));
    }
    let results: Vec<Term> = node.outputs(3).into_iter().map(|result| builder.term(result, query.dtype)).collect();
    Ok(builder.outputs(&[operands.like_queries(results[0])?, results[1], results[2]]))
}

/// Hides the padding, and what lies beyond the window, as `[batch, 1, new tokens, all tokens]`.
fn bias<'s>(builder: &'s Builder, tokens: Tokens, new: Term<'s>, window: Option<i64>, dtype: DType) -> Known<Term<'s>> {
    let (is_token, one) = (builder.value(tokens.mask)?.cast(DType::BOOL), builder.list(&[1]));
    // With -inf, a row of padding would be NaN, and spoil the cache.
    let [shown, hidden] = [0.0, -dtype.float().map_or(0.0, |it| it.largest())].map(|it| builder.filled(dtype, &[], it));
    let padding = is_token.select(shown, hidden).unsqueeze([1, 2]);
    let Some(window) = window else { return Ok(padding.with(Op::Expand, builder.concat(&[one, one, new, one], 0))) };
    // genai pads a prompt at its end, and generates behind that. The operator's own window would count the padding.
    let counts = is_token.cast(DType::I64).with(Op::CumSum, one.number(1.0));
    let own = counts.apply(Op::Slice, &[new.map(Op::Neg), builder.list(&[i64::MAX]), one], |slice| slice);
    let is_near = counts.unsqueeze([1, 2]).compare(Op::Greater, (own - window as f64).unsqueeze([1, 3]));
    Ok(is_near.select(padding, hidden))
}
