//! Language models that generate token by token: logits for the last token alone, and a cache that is written in place.
//!
//! Their inputs and outputs go by the names that optimum gives them, as they do in onnxruntime-genai.

mod causal;
mod elements;
mod in_place;
mod last_token;

pub use in_place::cache_in_place;
pub use last_token::{keep_last_token, select_early, selects_last_token};

use crate::ir::{Graph, Known, Reason, Value};

pub fn caches(graph: &Graph) -> impl Iterator<Item = Value<'_>> {
    let is_declared = |input: &Value| input.declaration().and_then(|it| it.shape()).is_some_and(|it| it.len() == 4);
    graph.main().inputs().filter(|input| input.name().starts_with(b"past_key_values.")).filter(is_declared)
}

/// The inputs that say how many tokens there are.
#[derive(Clone, Copy)]
struct Tokens<'g> {
    /// Has the batch and the new tokens as its first axes.
    new: Value<'g>,
    /// 1 for each cached or new token, and 0 for padding.
    mask: Value<'g>,
}

impl<'g> Tokens<'g> {
    fn of(graph: &'g Graph) -> Known<Self> {
        let input = |name: &str| graph.main().inputs().find(|input| input.name() == name);
        Ok(Self {
            new: input("input_ids").or(input("inputs_embeds")).ok_or(Reason("the model has no input `input_ids`"))?,
            mask: input("attention_mask").ok_or(Reason("the model has no input `attention_mask`"))?,
        })
    }
}
