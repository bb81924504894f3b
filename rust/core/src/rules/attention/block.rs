//! From the product of the weights and the values back to the queries, keys and values, as one Attention.

use super::heads::{BATCH, BY_HEAD, BY_TOKEN, FEATURES, HEADS, Heads, Operand, Passing, TOKENS, TRANSPOSED, Trail};
use super::heads::{transposed, unmerged};
use super::logits::Weights;
use super::product::Product;
use super::{are_named_alike, ensure_usual_type, is_named_like, lead_of, views_of};
use crate::dim::Dim;
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Draft, Expr, Patch, Policy, Rewrite};

/// The node at which [`attention`] would find a Softmax.
pub fn product_after(softmax: Node<'_>) -> Option<Node<'_>> {
    Weights::reader(Some(softmax).filter(|node| node.op() == Op::Softmax)?)
}

pub fn attention(product: Node, policy: &Policy) -> Rewrite {
    let block = Block::at(product, policy)?;
    let attempt = |cache: Option<&Cache>, expands| block.patch(cache, expands).ok()?.checked(product, policy).ok();
    let cache = Cache::of(&block);
    let prepared =
        |cache: &Cache| block.patch(Some(cache), false).and(cache.measured_ahead(product)?.checked(product, policy));
    let patch = cache.as_ref().and_then(|cache| attempt(Some(cache), false).or_else(|| prepared(cache).ok()));
    patch.or_else(|| attempt(None, cache.is_none())).map_or_else(|| block.patch(None, false), Ok)
}

struct Block<'g> {
    anchor: Node<'g>,
    policy: &'g Policy,
    weights: Weights<'g>,
    /// Of the queries.
    heads: i64,
    /// Whether the heads are folded into the batch at the two products.
    is_folded: bool,
    /// Queries, keys and values.
    trails: [Trail<'g>; 3],
}

/// Keys and values that are joined to earlier ones. Each field has the keys first.
struct Cache<'g> {
    past: [Value<'g>; 2],
    new: [Trail<'g>; 2],
    present: [Heads<'g>; 2],
}

impl<'g> Cache<'g> {
    fn of(block: &Block<'g>) -> Option<Self> {
        let (keys, values) = (block.trails[1].cache()?, block.trails[2].cache()?);
        let cached = |past: Value<'g>| past.shape().ok().filter(|shape| shape.len() == 4).map(|shape| &shape[TOKENS]);
        let is_pair = keys.0.value != values.0.value && is_named_like(block.anchor, cached(keys.1)?, cached(values.1)?);
        // onnxruntime refuses a run without new keys, however many are cached.
        let new = keys.2.tokens();
        (is_pair && (is_named_like(block.anchor, new, block.trails[0].tokens()) || new.unconditional().is_nonzero()))
            .then_some(Self { past: [keys.1, values.1], new: [keys.2, values.2], present: [keys.0, values.0] })
    }

    /// A mask is often cut to the length of the present keys, which the Attention is to compute. This first step
    /// reads that length from the past and the new keys.
    fn measured_ahead(&self, anchor: Node) -> Rewrite {
        let (present, new) = (&self.present[0], self.new[0].source().size(anchor, TOKENS)?);
        let total = Expr::from(anchor.make(Op::Add, [anchor.size_of(self.past[0], TOKENS)?, new]));
        let is_length = |value: &Value| value.contents().is_ok_and(|it| it[..] == present.sizes[TOKENS..=TOKENS]);
        let shape = present.value.readers().find(|reader| reader.op() == Op::Shape).ok_or(Reason::NO_MATCH)?.output();
        let lengths: Vec<Value> =
            if is_length(&shape) { vec![shape] } else { shape.readers().map(Node::output).collect() };
        matches(
            !lengths.is_empty()
                && lengths.iter().all(|length| is_length(length) && length.rank().is_ok_and(|rank| rank <= 1)),
        )?;
        let absorb = |patch: Patch, length: Value| match length.rank() {
            Ok(0) => patch.absorbing(length, anchor.make(Op::Squeeze, [total.clone()]).axes([0])),
            _ => patch.absorbing(length, total.clone()),
        };
        Ok(lengths.into_iter().fold(anchor.draft().into(), absorb).sharing_work())
    }
}

impl<'g> Block<'g> {
    fn at(anchor: Node<'g>, policy: &'g Policy) -> Known<Self> {
        let (mixing, weights) = (Product::at(anchor)?, Weights::at(anchor.input(0))?);
        let scores = weights.logits.product;
        let operands = [scores.node.input(0), scores.node.input(1), anchor.input(1)];
        ensure(
            ensure_usual_type(operands[0])? == operands[2].dtype()?,
            "its scores have another type than its values",
        )?;
        let rank = operands[0].rank()?;
        let has_rank = |value: &Value| value.rank() == Ok(rank);
        ensure((3..=4).contains(&rank) && operands.iter().all(has_rank), "its operands do not all have rank 3 or 4")?;
        let lead = lead_of(operands[0].shape()?);
        let keeps_lead = |value: Value| value.shape().is_ok_and(|shape| are_named_alike(anchor, lead_of(shape), lead));
        ensure(
            keeps_lead(anchor.input(0)) && keeps_lead(anchor.output()),
            "its queries may be broadcast or regrouped",
        )?;
        let folded = (rank == 3).then(|| folded_heads(&weights, operands[2])).transpose()?;

        let trail = |slot: usize, order, passing| {
            let mut dims = operands[slot].shape()?.to_vec();
            ensure(is_named_like(anchor, &dims[0], &lead[0]), "its batch may be broadcast")?;
            ensure(!dims.contains(&Dim::ZERO), "it is empty")?;
            if let Some([_, heads]) = &folded {
                dims.splice(..1, [dims[0].floor_div(heads), heads.clone()]);
            }
            if order == TRANSPOSED {
                dims.swap(TOKENS, FEATURES);
            }
            let sizes = dims.try_into().map_err(|_| Reason::NO_MATCH)?;
            Known::Ok(Heads::new(operands[slot], sizes, order).trail(passing))
        };
        let trails = [
            trail(0, BY_HEAD, Passing { factors: true, repeats: false })?,
            trail(1, if scores.is_of_rows { BY_HEAD } else { TRANSPOSED }, Passing { factors: true, repeats: true })?,
            trail(2, if mixing.is_of_rows { TRANSPOSED } else { BY_HEAD }, Passing { factors: false, repeats: true })?,
        ];
        let heads = folded.as_ref().map_or(lead, |both| both)[HEADS].fixed();
        Ok(Self {
            anchor,
            policy,
            weights,
            heads: heads.ok_or(Reason("its number of heads is dynamic"))?,
            is_folded: rank == 3,
            trails,
        })
    }

    /// `expands` says whether the operands are brought to one batch, at the cost of some nodes.
    fn patch(&self, cache: Option<&Cache<'g>>, expands: bool) -> Rewrite {
        let (near, logits) = (self.anchor, &self.weights.logits);
        let [keys, values] = cache.map_or([&self.trails[1], &self.trails[2]], |cache| cache.new.each_ref());
        let arranged = |arrange: fn(&Trail<'g>, Node) -> Option<Operand<'g>>| {
            Some([arrange(&self.trails[0], near)?, arrange(keys, near)?, arrange(values, near)?])
        };
        let has_fixed_features = |all: &[Operand; 3]| all.iter().all(|(_, it)| it.sizes[FEATURES].fixed().is_some());
        let merged = arranged(Trail::merged).filter(has_fixed_features);
        let is_merged = merged.is_some();
        let operands =
            merged.or_else(|| arranged(Trail::split)).ok_or(Reason("its heads have no axis of their own"))?;
        let rank = if is_merged { 3 } else { 4 };
        let [(queries, q), (keys, k), (values, v)] =
            if expands { in_one_batch(near, operands, rank)? } else { operands };

        let shared_heads = k.sizes[HEADS].fixed().filter(|&count| v.sizes[HEADS] == count && self.heads % count == 0);
        let shared_heads = shared_heads.ok_or(Reason("its keys and values do not have the same heads"))?;
        let scale = (logits.scale * q.factor * cache.map_or(k.factor, |cache| cache.present[0].factor)) as f32;
        let is_positive = |number: f32| number.is_normal() && number > 0.0;
        ensure(
            is_positive(scale) && logits.softcap.is_none_or(|cap| is_positive(cap as f32)),
            "its scale is not positive",
        )?;
        ensure(self.has_one_length(&k, &v), "its keys may be broadcast to the length of its values")?;

        let mut node = near.make(Op::Attention, [queries, keys, values]).attribute("scale", scale);
        node = node.input(3, self.mask(&q, &k, cache)?);
        if let Some(cap) = logits.softcap {
            node = node.attribute("softcap", cap as f32);
        }
        if self.weights.softmax_type != near.output().dtype()? {
            node = node.attribute("softmax_precision", DType::F32);
        }
        if is_merged {
            node = node.attribute("q_num_heads", self.heads).attribute("kv_num_heads", shared_heads);
        }
        let patch = match cache {
            None => Patch::from(self.as_product(node.into(), is_merged, &v)?),
            Some(Cache { past, present, .. }) => {
                let results = node.input(4, past[0]).input(5, past[1]).outputs(3);
                let patch = Patch::from(self.as_product(results[0].clone(), is_merged, &v)?);
                patch.absorbing(present[0].value, results[1].clone()).absorbing(present[1].value, results[2].clone())
            }
        };
        Ok(patch.sharing_work())
    }

    /// Without a mask, the second product has seen to that.
    fn has_one_length(&self, keys: &Heads, values: &Heads) -> bool {
        self.weights.logits.mask.is_none() || is_named_like(self.anchor, &keys.sizes[TOKENS], &values.sizes[TOKENS])
    }

    fn mask(&self, queries: &Heads<'g>, keys: &Heads<'g>, cache: Option<&Cache<'g>>) -> Known<Expr> {
        let Some(mask) = &self.weights.logits.mask else { return Ok(Expr::Omitted) };
        let near = self.anchor;
        let has_heads = mask.groups.len() == 2;
        let lead = [queries.sizes[BATCH].clone(), self.heads.into()];
        let fits = if has_heads {
            are_named_alike(near, mask.groups, &lead)
        } else {
            self.heads == 1 && mask.groups.len() == 1
        };
        ensure(fits, "its mask is applied to another grouping of the batch and the heads")?;
        let length = |heads: &Heads| heads.size(near, TOKENS);
        let all_keys = match cache {
            None => (&keys.sizes[TOKENS], length(keys)?),
            Some(cache) => {
                let sum = near.make(Op::Add, [near.size_of(cache.past[0], TOKENS)?, length(keys)?]);
                (&cache.present[0].sizes[TOKENS], sum.into())
            }
        };
        mask.operand(
            self.policy,
            self.weights.is_guarded,
            has_heads,
            [(&queries.sizes[TOKENS], length(queries)?), all_keys],
        )
    }

    /// Attention's result in the shape of the anchor's. The views that follow the anchor will undo these.
    fn as_product(&self, result: Expr, is_merged: bool, values: &Heads) -> Known<Expr> {
        let near = self.anchor;
        if self.is_folded && self.heads == 1 && is_merged {
            return Ok(result);
        }
        let features = values.sizes[FEATURES].fixed();
        let by_head = match features.filter(|_| is_merged) {
            Some(features) => transposed(near, unmerged(near, result, self.heads, features), BY_TOKEN).into(),
            None => result,
        };
        Ok(if self.is_folded { self.folded(by_head, features)?.into() } else { by_head })
    }

    fn folded(&self, by_head: Expr, features: Option<i64>) -> Known<Draft> {
        let (near, queries) = (self.anchor, self.weights.logits.product.node.input(0));
        let features = Tensor::list(&[features.ok_or(Reason("the size of its heads is dynamic"))?]);
        let lead = near.make(Op::Shape, [queries]).attribute("end", 2);
        let target = near.make(Op::Concat, [Expr::from(lead), features.into()]).attribute("axis", 0);
        Ok(near.make(Op::Reshape, [by_head]).input(1, target).attribute("allowzero", 1))
    }
}

/// A product broadcasts a batch of 1, and Attention does not. Keys and values that are fed ready-made to computed
/// queries are a cache, which has their batch, and is not copied for each token.
fn in_one_batch<'g>(near: Node, mut operands: [Operand<'g>; 3], rank: usize) -> Known<[Operand<'g>; 3]> {
    let is_cache = |heads: &Heads| heads.value.is_input() && !operands[0].1.value.is_input();
    let computed: Vec<usize> = (1..3).filter(|&slot| !is_cache(&operands[slot].1)).collect();
    let expand = |operand: &Expr, size: Expr| {
        let target = near.list_of(vec![size, Tensor::list(&vec![1; rank - 1]).into()]);
        Expr::from(near.make(Op::Expand, [operand.clone(), target]))
    };
    let (mut batch, mut size) = (operands[0].1.sizes[BATCH].clone(), operands[0].1.size(near, BATCH)?);
    for &slot in &computed {
        let both = batch.broadcast(&operands[slot].1.sizes[BATCH]).ok_or(Reason::NO_MATCH)?;
        if std::mem::replace(&mut batch, both) != batch {
            operands[0].0 = expand(&operands[0].0, operands[slot].1.size(near, BATCH)?);
            size = near.make(Op::Shape, [operands[0].0.clone()]).attribute("end", 1).into();
        }
    }
    for slot in computed {
        if operands[slot].1.sizes[BATCH] != batch {
            operands[slot].0 = expand(&operands[slot].0, size.clone());
        }
    }
    Ok(operands)
}

/// The batch and the heads that the first of three axes stands for: as the mask sees them, or else the values.
fn folded_heads(weights: &Weights, values: Value) -> Known<[Dim; 2]> {
    let folded = values.shape()?;
    let unfolded = match &weights.logits.mask {
        Some(mask) => Some(mask.groups),
        None => views_of(values)
            .filter_map(|view| view.shape().ok())
            .find(|it| it.len() == 4 && it[2..] == folded[1..])
            .map(lead_of),
    };
    Ok(match unfolded {
        Some([batch, heads])
            if heads.fixed().is_some() && is_named_like(weights.logits.product.node, &(batch * heads), &folded[0]) =>
        {
            [batch.clone(), heads.clone()]
        }
        _ => [folded[0].clone(), Dim::ONE],
    })
}
