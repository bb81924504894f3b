//! Spending bytes where they take away the most drift.

use std::ops::Range;

use super::Weight;
use super::kinds::{Kind, is_wider};
use super::plan::{Plan, Settings};
use super::readers::Reader;
use crate::Options;
use crate::dim::Dim;
use crate::ir::{Model, Op, Scope, Tensor, Value, ValueId};
use crate::passes::annotate::{MAX_FORMULA, annotate};
use crate::proto::{self, Placement};
use crate::weights::{Bits, MAX_BLOCK};

/// A head is cut in two if it has so many tokens for each channel.
pub const VOCABULARY_RATIO: u64 = 16;
/// Tokenizers number their tokens by frequency, so the first of so many parts of a head may get more bits: by default,
/// and where room may be short.
const HEAD_PARTS: [usize; 2] = [6, 24];
/// The two lookups need operators of this opset.
const SPLIT_OPSET: i64 = 11;
/// A head is cut in two only if it has so many weights for each byte that this adds to the graph.
const WEIGHTS_PER_SPLIT_BYTE: u64 = 8;
/// What a tensor takes beside its name and numbers, in a data file with the longest name that a system allows.
const ENTRY_BYTES: u64 = 96 + 255;
/// What a new name adds to the one that it is made from.
const SUFFIX_BYTES: u64 = 20;
/// onnxruntime's CUDA kernel for one token takes no larger block.
const BLOCKS: [usize; 3] = [32, 64, 128];

/// A weight, or a range of its columns, with the ways in which it might be stored.
pub struct Piece {
    pub kind: Kind,
    harm: f64,
    /// From the smallest up, each with less gain for a byte than the one before.
    choices: Vec<Plan>,
    chosen: usize,
}

impl Piece {
    fn new(kind: Kind, harm: f64, mut plans: Vec<Plan>) -> Self {
        plans.sort_by_key(Plan::bytes);
        let mut choices: Vec<Plan> = Vec::new();
        for plan in plans {
            if choices.last().is_some_and(|last| noise(last) <= noise(&plan)) {
                continue;
            }
            while matches!(&choices[..], [.., a, b] if gain(a, b) < gain(b, &plan)) {
                choices.pop();
            }
            choices.push(plan);
        }
        Self { kind, harm, choices, chosen: 0 }
    }

    /// A whole weight that has no choice.
    pub fn fixed(kind: Kind, plan: &Plan) -> Self {
        Self::new(kind, 0.0, vec![plan.of_columns(0..plan.matrix.columns)])
    }

    pub fn plan(&self) -> &Plan {
        &self.choices[self.chosen]
    }
}

/// The mean squared error, in proportion. A longer block of Gaussian numbers has a wider range.
fn noise(plan: &Plan) -> f64 {
    f64::from(plan.scheme.block.ilog2() - 1) * if plan.scheme.bits == Bits::Four { 1.0 } else { 0.005 }
}

fn gain(from: &Plan, to: &Plan) -> f64 {
    (noise(from) - noise(to)) / (to.bytes() - from.bytes()).max(1) as f64
}

impl Settings<'_> {
    /// The pieces of a weight, and the bytes that it brings to the budget. `plain` is its plan with no choice.
    pub fn pieces(
        &self,
        weight: Value,
        readers: &[Reader],
        plain: Plan,
        (kind, harm): (Kind, f64),
    ) -> (Vec<Piece>, u64) {
        let (all, is_free) = (plain.matrix.columns, plain.packing.is_padded() && self.bits == Bits::Four);
        let is_delicate = plain.scheme.bits != self.bits;
        let piece = |harm: f64, columns: Range<usize>| {
            let forms: Vec<(Bits, usize)> = if self.has_limit && !(is_delicate && kind == Kind::Table) {
                let blocks = BLOCKS.into_iter().chain([self.block]);
                blocks.flat_map(|block| [(Bits::Four, block), (Bits::Eight, block)]).collect()
            } else if is_free && (columns.len() < all || !is_delicate) {
                vec![(Bits::Four, self.block), (Bits::Eight, (2 * self.block).min(MAX_BLOCK / 2))]
            } else {
                Vec::new()
            };
            let plans = forms.into_iter().filter_map(|(bits, block)| self.plan_as(weight, readers, bits, block).ok());
            Piece::new(kind, harm, plans.chain([plain.clone()]).map(|plan| plan.of_columns(columns.clone())).collect())
        };
        let is_plain_reader = |it: &Reader| weight.graph.node(it.node).optional_input(2).is_none();
        let added = overhead(weight, readers, &plain, 2) - overhead(weight, readers, &plain, 1);
        let is_large = |it: &Tensor| is_wider(it, 1, VOCABULARY_RATIO) && it.count() >= WEIGHTS_PER_SPLIT_BYTE * added;
        let may_split = kind == Kind::Head
            && (is_free || (self.has_limit && plain.packing.is_padded()))
            && plain.matrix.is_transposed
            && weight.graph.opset >= SPLIT_OPSET
            && weight.constant().is_ok_and(is_large)
            && readers.iter().all(is_plain_reader);
        if may_split {
            let frequent = (all / HEAD_PARTS[usize::from(self.has_limit)]).next_multiple_of(64);
            // By Zipf's law.
            let share = (frequent as f64).ln() / (all as f64).ln();
            let pieces = vec![piece(harm * share, 0..frequent), piece(harm * (1.0 - share), frequent..all)];
            let allowance = plain.allowance().saturating_sub(plain.idle_bytes() + added);
            if self.has_limit || least(pieces.iter()) <= allowance {
                return (pieces, allowance);
            }
        }
        (vec![piece(harm, 0..all)], plain.allowance())
    }
}

/// The bytes of the smallest choices.
pub fn least<'p>(pieces: impl Iterator<Item = &'p Piece>) -> u64 {
    pieces.map(|piece| piece.choices[0].bytes()).sum()
}

/// Takes the better choices, the best bargain first, for as long as `spare` bytes last.
pub fn spend(mut pieces: Vec<&mut Piece>, mut spare: u64) {
    let steps = pieces.iter().enumerate().flat_map(|(index, piece)| {
        let step = move |(from, pair): (usize, &[Plan])| (piece.harm * gain(&pair[0], &pair[1]), index, from);
        piece.choices.windows(2).enumerate().map(step)
    });
    let mut steps: Vec<_> = steps.collect();
    steps.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, index, from) in steps {
        let piece = &mut pieces[index];
        let cost = piece.choices[from + 1].bytes() - piece.choices[from].bytes();
        if piece.chosen == from && cost <= spare {
            (piece.chosen, spare) = (from + 1, spare - cost);
        }
    }
}

/// What the files will take at most, but for the pieces of `weights` and the numbers of `halves`.
pub fn rest_of(model: &Model, weights: &[Weight], halves: &[(ValueId, Tensor)], options: &Options) -> u64 {
    let mut declared = model.clone();
    annotate(&mut declared.graph, false);
    let (whole, graph) = (proto::encode(&declared, &Placement::Inline).model_file.size(), &model.graph);
    let size = |value: Value| value.constant().map_or(0, |tensor| tensor.stored().size());
    let values = graph.main().all_scopes().flat_map(Scope::values);
    let large = values.filter(|value| value.constant().is_ok_and(|tensor| !tensor.is_small()));
    let placed = |value: Value| ENTRY_BYTES + proto::most_padding(size(value));
    let ports = graph.main().inputs().chain(graph.main().outputs());
    let retyped = ports.filter(|port| options.io_types.iter().any(|&(from, _)| port.dtype() == Ok(from)));
    let widened = halves.iter().map(|&(id, _)| graph.value(id));
    let casts: u64 = retyped.chain(widened.clone()).map(node_bytes).sum();
    let around = |it: &Weight| overhead(graph.value(it.id), &it.readers, it.pieces[0].plan(), it.pieces.len());
    let added = large.map(placed).sum::<u64>() + casts + weights.iter().map(around).sum::<u64>();
    let gone = weights.iter().map(|it| graph.value(it.id)).map(|it| size(it) + proto::most_padding(size(it)));
    whole + added - gone.sum::<u64>() - widened.map(size).sum::<u64>()
}

/// The most that `write.rs` adds to the graph for a weight in so many pieces, beside their numbers.
fn overhead(weight: Value, readers: &[Reader], plan: &Plan, pieces: usize) -> u64 {
    const ATTRIBUTE_BYTES: u64 = 160;
    let (name, pieces) = (weight.name().len() as u64 + SUFFIX_BYTES, pieces as u64);
    let tensors = 3 * (name + ENTRY_BYTES);
    if !plan.packing.is_padded() {
        return tensors + 2 * node_bytes(weight);
    }
    let of_reader = |reader: &Reader| {
        let (node, is_widened) = (weight.graph.node(reader.node), reader.dtype != plan.scales);
        // The nodes and small constants around each piece's operator, and those that join two pieces.
        let (around, joining) = match node.op() {
            Op::Gather => (3, 10),
            Op::Gemm => (5, 2),
            _ => (0, 2),
        };
        let nodes = pieces * (around + 2 * u64::from(is_widened)) + (pieces - 1) * joining;
        let has_wide_bias = is_widened && node.optional_input(2).is_some();
        let bias = if has_wide_bias { 4 * plan.matrix.columns as u64 + ENTRY_BYTES } else { 0 };
        nodes * node_bytes(node.output()) + pieces * (ATTRIBUTE_BYTES + 3 * name) + bias
    };
    pieces * tensors + readers.iter().map(of_reader).sum::<u64>()
}

/// The most that a node takes which is named after `value`, with the declaration of a result of that shape.
fn node_bytes(value: Value) -> u64 {
    let dim = |dim: &Dim| if dim.fixed().is_some() { 12 } else { 8 + MAX_FORMULA as u64 };
    let label = value.any_producer().map_or(0, |node| node.label().name.len());
    let names = (label + 3 * value.name().len()) as u64 + 4 * SUFFIX_BYTES;
    64 + names + value.shape().map_or(0, |shape| shape.iter().map(dim).sum())
}
