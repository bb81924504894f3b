//! onnxruntime's providers for WebGPU and CUDA. A node for which one has no kernel runs on the CPU, between copies.
//! Nothing has been run on CUDA.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::ir::Op::*;
use crate::ir::{DType, Known, Node, Reason, Value, ensure};
use crate::ops::expand::Operands;
use crate::rewrite::{Builder, Expr, Rewrite, Term};
use crate::targets::{IMPORTER, Importer, Operators, Target};

const PROVIDER: Target = Target {
    gains_by: &[Attention, LayerNormalization, RotaryEmbedding],
    // It would only be written out again.
    off: &["rms-norm"],
    rules: &[],
    is_offered: false,
    needs_wide_scales: false,
    needs: |_| None,
    ..super::CPU
};
/// Both lose kernels for pools and much else at opset 22.
const KERNELS: Importer =
    Importer { own_operator: Some(own_operator), newest_opset: 21, folds_sizes: true, ..IMPORTER };

pub static WEBGPU: Target = Target {
    name: "onnxruntime-webgpu",
    title: "onnxruntime's WebGPU provider",
    importer: Some(Importer { operators: Operators::Kernels(&WEBGPU_KERNELS), ..KERNELS }),
    ..PROVIDER
};

pub static CUDA: Target = Target {
    name: "onnxruntime-cuda",
    title: "onnxruntime's CUDA provider",
    importer: Some(Importer {
        operators: Operators::Kernels(&CUDA_KERNELS),
        misreads: |options| (options.block_size > 128).then_some("blocks of more than 128 weights"),
        ..KERNELS
    }),
    ..PROVIDER
};

static WEBGPU_KERNELS: LazyLock<Kernels> = LazyLock::new(|| Kernels::parse(include_str!("webgpu.txt")));
static CUDA_KERNELS: LazyLock<Kernels> = LazyLock::new(|| Kernels::parse(include_str!("cuda.txt")));

/// For each operator by its domain and name, its versions in order, each with its types. The files say how.
pub struct Kernels(FxHashMap<(&'static [u8], &'static [u8]), Vec<Version>>);

type Version = (i64, &'static str);

impl Kernels {
    fn parse(text: &'static str) -> Self {
        let version =
            |word: &'static str| word.split_once(':').and_then(|(since, types)| Some((since.parse().ok()?, types)));
        let rows = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
        Self(
            rows.map(|(name, all)| (crate::targets::split_name(name), all.split(' ').filter_map(version).collect()))
                .collect(),
        )
    }

    pub fn has(&self, domain: &[u8], name: &[u8]) -> bool {
        self.0.contains_key(&(domain, name))
    }

    /// Only floats count. Integers and booleans are little work, which onnxruntime itself leaves to the CPU.
    pub fn is_of_floats(node: Node) -> bool {
        node.subgraphs().next().is_none() && Self::float_type(node).is_some()
    }

    fn float_type(node: Node) -> Option<DType> {
        node.inputs().chain(node.outputs()).filter_map(|value: Value| value.dtype().ok()).find(|dtype| dtype.is_float())
    }

    pub fn takes(&self, node: Node) -> Known<()> {
        let (domain, name): (&[u8], &[u8]) = (node.domain(), node.op_type());
        let version = self.0.get(&(domain, name)).into_iter().flatten().rfind(|(since, _)| *since <= node.opset());
        let code = Self::float_type(node).map_or(0, |dtype| dtype.0);
        let has_type = |types: &str| types.split(',').any(|it| it == "0" || it.parse() == Ok(code));
        ensure(version.is_some_and(|(_, types)| has_type(types)), "of this opset and type")
    }
}

fn own_operator(node: Node) -> Rewrite {
    match node.op() {
        Attention => multi_head(node),
        RotaryEmbedding => rotation(node),
        _ => Err(Reason::NO_MATCH),
    }
}

/// MultiHeadAttention takes any mask, which GroupQueryAttention does not.
fn multi_head(node: Node) -> Rewrite {
    let is_plain = !node.flag("is_causal") && node.float("softcap").is_none_or(|cap| cap == 0.0);
    ensure(is_plain && node.optional_output(3).is_none(), "it is causal by itself, caps its scores or returns them")?;
    let builder = Builder::new(node);
    let operands = Operands::of(&builder, node)?;
    let ([(heads, size), (shared_heads, _), (_, value_size)], merged) =
        (operands.counts_and_sizes()?, operands.merged()?);
    ensure(size == value_size, "its values have another size than its keys")?;
    let past = [builder.optional_input(4)?, builder.optional_input(5)?];
    let present = [0, 1].map(|slot| {
        let new = operands.heads[slot + 1].term;
        past[slot].map_or(new, |past| past.concat(&[new], 2))
    });
    let [keys, values] = match past {
        [None, None] if heads == shared_heads => [merged[1], merged[2]],
        _ => [operands.for_each_head(&builder, present[0])?, operands.for_each_head(&builder, present[1])?],
    };
    let mask = node.optional_input(3).map(|mask| finite_mask(&builder, mask, keys.dtype)).transpose()?;
    let mut attention = node.make(MultiHeadAttention, [merged[0], keys, values]).attribute("num_heads", heads);
    attention = attention.input(5, mask.map_or(Expr::Omitted, |(bias, _)| bias.into()));
    attention = node.float("scale").into_iter().fold(attention, |it, scale| it.attribute("scale", scale));
    let mut result = builder.term(attention, keys.dtype);
    if let Some((_, is_open)) = mask {
        let by_token = is_open.transpose(&[0, 2, 1, 3]);
        result = match node.input(3).shape()?.iter().nth_back(2).is_none_or(|heads| *heads == 1) {
            true => result * by_token.along(Squeeze, &[3]),
            false => (result.reshape(&[0, 0, heads, size]) * by_token).reshape(&[0, 0, heads * size]),
        };
    }
    Ok(builder.outputs(&[operands.like_queries(result)?, present[0], present[1]]))
}

/// A bias of rank 4, and for each of its rows 1, or 0 if it is wholly masked. Attention gives zeros for such a row.
fn finite_mask<'s>(builder: &'s Builder, mask: Value, dtype: DType) -> Known<(Term<'s>, Term<'s>)> {
    let given = builder.value(mask)?.unsqueeze(0..4_usize.saturating_sub(mask.rank()?));
    let number = |number| builder.filled(dtype, &[], number);
    let lowest = number(-dtype.float().map_or(0.0, |float| float.largest()));
    let bias = if given.dtype == DType::BOOL {
        given.select(number(0.0), lowest)
    } else {
        given.cast(dtype).with(Max, lowest)
    };
    let is_open = bias.along(ReduceMax, &[3]).compare(Greater, lowest).cast(dtype);
    Ok((bias * is_open, is_open))
}

/// onnxruntime's own looks its angles up, so each token gets a row of the tables.
fn rotation(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (x, mut tables) = (builder.input(0)?, [builder.input(1)?, builder.input(2)?]);
    let positions = builder.optional_input(3)?.unwrap_or_else(|| {
        let lead = tables[0].shape().slice(0, 0, 2, 1);
        let rows = (lead.at(0, 0) * lead.at(0, 1)).range().with(Reshape, lead);
        tables = tables.map(|table| table.apply(Flatten, &[], |flatten| flatten.attribute("axis", 2)));
        rows
    });
    let rotation = node.make(OrtRotaryEmbedding, [x, positions, tables[0], tables[1]]);
    let stated = ["interleaved", "num_heads", "rotary_embedding_dim"]
        .into_iter()
        .filter_map(|name| Some((name, node.int(name)?)));
    Ok(stated.fold(rotation, |it, (name, value)| it.attribute(name, value)).into())
}
