//! A KV cache of 8 bits, with a scale for each channel of each head. GroupQueryAttention rounds what it appends.

use super::Context;
use super::calibration::{MIN_ROWS, is_varied};
use crate::Result;
use crate::floats::retype_port;
use crate::ir::{Class, DType, Graph, Known, Model, Node, NodeId, Op, Reason, Role, Tensor, Value, ValueId, ensure};
use crate::passes::decoder;
use crate::probe::{self, Probe, Statistic};
use crate::rewrite::{self, Rule};
use crate::weights::Data;

pub static QUANTIZE_CACHE: Rule = Rule::pass("quantize-cache", "Store the KV cache as 8-bit integers").lossy();

/// The slots of GroupQueryAttention, for the keys and for the values.
const PAST: [usize; 2] = [3, 4];
const PRESENT: [usize; 2] = [1, 2];
const SCALES: [usize; 2] = [12, 13];
/// Other text will go beyond the peaks that a few thousand tokens show, and clipping costs more than rounding.
const HEADROOM: f32 = 1.25;

/// An attention with its cache.
struct Layer {
    node: NodeId,
    past: [ValueId; 2],
    present: [ValueId; 2],
    heads: usize,
    rotation: Rotation,
}

/// How the channels of a key depend on its position.
#[derive(Clone, Copy)]
enum Rotation {
    None,
    /// The first `width` channels turn in pairs.
    Pairs {
        width: usize,
        is_interleaved: bool,
    },
    Unknown,
}

/// For a model whose values have their facts. Says whether they need to be inferred anew.
pub fn quantize_cache(model: &mut Model, context: &mut Context) -> Result<bool> {
    if !context.options.quantize_cache || !context.ledger.allows(&QUANTIZE_CACHE) {
        return Ok(false);
    }
    let layers = match layers(&model.graph, context.report.has_cache_in_place) {
        Ok(layers) => layers,
        Err(reason) => {
            context.report.warnings.push(format!("no cache was quantized: {}", reason.0));
            return Ok(false);
        }
    };
    let probe = |value, statistic| Probe { reader: None, value, statistic };
    // The values of the first layer tell how many different tokens there were.
    let mut probes = vec![probe(layers[0].present[1], Statistic::Rows { rank: 4, trailing: 0 })];
    probes.extend(layers.iter().flat_map(|layer| layer.present).map(|cache| probe(cache, Statistic::CachePeaks)));
    let seen = probe::observe(model.clone(), &probes, context.host)?;
    let (rows, heads): (Vec<&Data>, _) = (seen[0].iter().collect(), layers[0].heads);
    let peaks = seen[1..].iter().map(|runs| probe::largest(runs)).collect::<Result<Vec<_>>>()?;
    if !peaks.iter().all(|peaks| peaks.iter().all(|it| it.is_finite()) && peaks.iter().any(|&it| it > 0.0)) {
        let warning = "no cache was quantized: in the calibration, one held only zeros, or an infinity";
        context.report.warnings.push(warning.into());
        return Ok(false);
    }
    let is_starved = !is_varied(&rows, peaks[1].len() / heads, MIN_ROWS * heads)?;
    if is_starved {
        context.report.warnings.push(format!(
            "{}: the cache saw fewer than {MIN_ROWS} different tokens, which is too few to find its scales; give it \
             more inputs, like those of real use",
            context.host.phrase("{calibrate}")
        ));
    }
    // genai gives all caches one type, so this is one step.
    let apply = |graph: &mut Graph| {
        for (layer, [keys, values]) in layers.iter().zip(peaks.as_chunks().0) {
            // A channel that was small in a few tokens may be as large as any other.
            let rotations = if is_starved { [Rotation::Unknown; 2] } else { [layer.rotation, Rotation::None] };
            layer.quantize(graph, [layer.scales(keys, rotations[0]), layer.scales(values, rotations[1])]);
        }
    };
    Ok(context.ledger.edit(&mut model.graph, &QUANTIZE_CACHE, |_| "every attention".into(), apply).is_some())
}

fn layers(graph: &Graph, is_in_place: bool) -> Known<Vec<Layer>> {
    ensure(decoder::caches(graph).next().is_some(), "the model takes none")?;
    ensure(is_in_place, "it is not written in place")?;
    let is_float = |cache: Value| cache.dtype().is_ok_and(DType::is_float) && cache.use_count() == 1;
    ensure(decoder::caches(graph).all(is_float), "it holds no floats, or not those of one layer")?;
    let keys = decoder::caches(graph).flat_map(Value::reads).filter(|&(_, slot)| slot == PAST[0]);
    keys.map(|(attention, _)| Layer::of(attention)).collect()
}

impl Layer {
    fn of(attention: Node) -> Known<Self> {
        let heads = attention.int("kv_num_heads").filter(|&it| it > 0).ok_or(Reason("its attention has no heads"))?;
        let present = |slot| attention.optional_output(slot).ok_or(Reason("it is not returned"));
        Ok(Self {
            node: attention.id,
            past: PAST.map(|slot| attention.input(slot).id),
            present: [present(PRESENT[0])?.id, present(PRESENT[1])?.id],
            heads: heads as usize,
            rotation: Rotation::of_keys(attention).unwrap_or(Rotation::Unknown),
        })
    }

    fn scales(&self, peaks: &[f32], rotation: Rotation) -> Tensor {
        // genai's builder declares no size for the heads.
        let (size, largest) = (peaks.len() / self.heads, peaks.iter().copied().fold(0.0, f32::max));
        let bounds = peaks.chunks(size).flat_map(|head| (0..size).map(move |at| rotation.bound(head, at)));
        // A channel that was silent still needs a scale to divide by.
        let scale = |bound: f32| f64::from(bound.max(largest / 1024.0) * HEADROOM / f32::from(i8::MAX));
        Tensor::from_floats(DType::F32, &[1, self.heads as i64, 1, size as i64], bounds.map(scale))
    }

    fn quantize(&self, graph: &mut Graph, [keys, values]: [Tensor; 2]) {
        let draft = graph.node(self.node).draft().input(SCALES[0], keys).input(SCALES[1], values);
        let draft = draft.attribute("k_quant_type", "PER_CHANNEL").attribute("v_quant_type", "PER_CHANNEL");
        rewrite::redraft(graph, self.node, &draft.attribute("kv_cache_bit_width", 8));
        self.past.into_iter().chain(self.present).for_each(|port| retype_port(graph, port, DType::I8));
    }
}

impl Rotation {
    fn of_keys(attention: Node) -> Option<Self> {
        let pairs = |table: Option<Value>, is_interleaved| {
            let width = 2 * table?.shape().ok()?.last()?.fixed()? as usize;
            Some(Self::Pairs { width, is_interleaved })
        };
        if attention.flag("do_rotary") {
            return pairs(attention.optional_input(7), attention.flag("rotary_interleaved"));
        }
        let mut node = attention.optional_input(1)?.any_producer()?;
        let is_norm = |op: Op| op.slot_of(Role::Gain).is_some();
        while node.op().class() == Class::View || matches!(node.op(), Op::Split | Op::Transpose) || is_norm(node.op()) {
            node = node.input(0).any_producer()?;
        }
        let is_layer = |node: Node| matches!(node.op(), Op::Gemm | Op::MatMul | Op::MatMulNBits);
        let is_biased = |sum: Node| {
            sum.inputs().any(|it| it.constant().is_ok()) && sum.inputs().filter_map(Value::any_producer).any(is_layer)
        };
        match node.op() {
            Op::RotaryEmbedding => pairs(node.optional_input(1), node.flag("interleaved")),
            Op::Add => is_biased(node).then_some(Self::None),
            _ => is_layer(node).then_some(Self::None),
        }
    }

    /// The most that a channel holds at any position. The slowest pairs, which also tend to be the largest, hardly
    /// turn within the calibration. Thousands of tokens later, each channel holds what its partner did.
    fn bound(self, peaks: &[f32], channel: usize) -> f32 {
        let largest = || peaks.iter().copied().fold(0.0, f32::max);
        let partner = match self {
            Self::Pairs { width, .. } if width > peaks.len() => largest(),
            Self::Pairs { width, is_interleaved: true } if channel < width => peaks[channel ^ 1],
            Self::Pairs { width, .. } if channel < width => peaks[(channel + width / 2) % width],
            Self::Pairs { .. } | Self::None => 0.0,
            Self::Unknown => largest(),
        };
        peaks[channel].hypot(partner)
    }
}
