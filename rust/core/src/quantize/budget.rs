//! Spending bytes where they take away the most drift.

use std::ops::Range;

use super::kinds::{Kind, is_wider};
use super::plan::{Plan, Settings};
use super::readers::Reader;
use crate::ir::{Model, Value};
use crate::proto::{self, Placement};
use crate::weights::{Bits, MAX_BLOCK};

/// A head is cut in two if it has so many tokens for each channel.
pub const VOCABULARY_RATIO: u64 = 16;
/// Tokenizers number their tokens by frequency, so the first of so many parts of a head may get more bits: by default,
/// and where room may be short.
const HEAD_PARTS: [usize; 2] = [6, 24];
/// The two lookups need operators of this opset.
const SPLIT_OPSET: i64 = 11;
/// What the nodes around the parts of a head take, at most.
const SPLIT_BYTES: u64 = 8 << 10;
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
        let is_free = plain.packing.is_padded() && self.bits == Bits::Four;
        let is_plain_reader = |it: &Reader| weight.graph.node(it.node).optional_input(2).is_none();
        let is_split = kind == Kind::Head
            && (is_free || (self.has_limit && plain.packing.is_padded()))
            && plain.matrix.is_transposed
            && weight.graph.opset >= SPLIT_OPSET
            && weight.constant().is_ok_and(|it| is_wider(it, 1, VOCABULARY_RATIO) && it.count() >= 16 * SPLIT_BYTES)
            && readers.iter().all(is_plain_reader);
        let is_delicate = plain.scheme.bits != self.bits;
        let forms: Vec<(Bits, usize)> = if self.has_limit && !(is_delicate && kind == Kind::Table) {
            let blocks = BLOCKS.into_iter().chain([self.block]);
            blocks.flat_map(|block| [(Bits::Four, block), (Bits::Eight, block)]).collect()
        } else if is_free && (is_split || !is_delicate) {
            vec![(Bits::Four, self.block), (Bits::Eight, (2 * self.block).min(MAX_BLOCK / 2))]
        } else {
            Vec::new()
        };
        let plans = forms.into_iter().filter_map(|(bits, block)| self.plan_as(weight, readers, bits, block).ok());
        let plans: Vec<Plan> = plans.chain([plain.clone()]).collect();
        let piece = |harm: f64, columns: Range<usize>| {
            Piece::new(kind, harm, plans.iter().map(|plan| plan.of_columns(columns.clone())).collect())
        };
        let all = plain.matrix.columns;
        if !is_split {
            return (vec![piece(harm, 0..all)], plain.allowance());
        }
        let frequent = (all / HEAD_PARTS[usize::from(self.has_limit)]).next_multiple_of(64);
        // By Zipf's law.
        let share = (frequent as f64).ln() / (all as f64).ln();
        let pieces = vec![piece(harm * share, 0..frequent), piece(harm * (1.0 - share), frequent..all)];
        (pieces, plain.allowance().saturating_sub(plain.idle_bytes() + SPLIT_BYTES))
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

/// What the files will take at most without `weights`, once those are stored in `pieces` and every value has its type.
pub fn rest_of(model: &Model, weights: &[Value], pieces: usize) -> u64 {
    const DECLARATION_BYTES: u64 = 128;
    let graph = &model.graph;
    let size = |value: Value| value.constant().map_or(0, |tensor| tensor.stored().size());
    let label = |value: Value| DECLARATION_BYTES + value.name().len() as u64;
    let values = graph.main().all_scopes().flat_map(|scope| scope.values());
    let added: u64 = values.map(|value| label(value) + proto::most_padding(size(value))).sum();
    let parts: u64 = weights.iter().map(|&weight| 6 * label(weight)).sum();
    let gone: u64 = weights.iter().map(|&weight| size(weight) + proto::most_padding(size(weight))).sum();
    let whole = proto::encode(model, &Placement::Inline).model_file.size();
    whole + added + parts + pieces.saturating_sub(weights.len()) as u64 * SPLIT_BYTES - gone
}
