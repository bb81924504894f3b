//! onnxruntime-genai 0.18, on the CPU.

use crate::ir::Op::*;
use crate::ir::{DType, Known, Node, Param, Reason, Value, ensure, matches};
use crate::rewrite::On::Ops;
use crate::rewrite::{Expr, Patch, Rewrite, Rule};
use crate::targets::Target;

pub static TARGET: Target = Target {
    name: "onnxruntime-genai",
    title: "onnxruntime-genai",
    generates: true,
    is_offered: false,
    rules: &[&super::RESIDUAL_SUM, &PACK_PROJECTIONS, &SKIP_NORM],
    ..super::CPU
};

#[rustfmt::skip]
static PACK_PROJECTIONS: Rule = Rule::new("pack-projections", Ops(&[GroupQueryAttention]), pack_projections,
    "For onnxruntime-genai, compute an attention's queries, keys and values by one product").rounds();

#[rustfmt::skip]
static SKIP_NORM: Rule = Rule::new("skip-norm", Ops(&[RMSNormalization]), skip_norm,
    "For onnxruntime-genai, add a quantized layer's result to the stream in the RMS norm that follows").rounds().finally();

/// Between quantized layers, calling a kernel is much of what a token takes. A stream of floats may yet be rotated.
fn skip_norm(norm: Node) -> Rewrite {
    let (sum, gain) = (norm.input(0), norm.input(1));
    let add = sum.produced_by(Add)?;
    ensure(add.inputs().any(|operand| operand.produced_by(MatMulNBits).is_ok()), "no quantized layer is added")?;
    let shape @ [_, _, width] = sum.shape()? else { return Err(Reason::NO_MATCH) };
    ensure(add.inputs().all(|operand| operand.shape() == Ok(shape)), "the Add may broadcast")?;
    matches(norm.axis_or(-1)? == 2 && gain.shape()? == std::slice::from_ref(width))?;
    matches(
        sum.dtype()? == DType::F32
            && gain.dtype()? == DType::F32
            && norm.dtype_attribute("stash_type").is_none_or(|it| it == DType::F32),
    )?;
    let epsilon = norm.float("epsilon").unwrap_or(1e-5);
    ensure(epsilon >= 0.0, "onnxruntime would refuse its epsilon")?;
    let fused = norm.make(SkipSimplifiedLayerNormalization, [add.input(0), add.input(1), gain]);
    let results = fused.attribute("epsilon", epsilon).outputs(4);
    Ok(Patch::forward(results[0].clone()).absorbing(sum, results[3].clone()))
}

/// A product with a matrix of weights, and the bias that may follow it.
struct Projection<'g> {
    product: Node<'g>,
    bias: Option<Value<'g>>,
    result: Value<'g>,
}

impl<'g> Projection<'g> {
    /// The one that `operand` is made of, by views, norms and a rotation.
    fn before(operand: Value<'g>) -> Known<Self> {
        let passes = [LayerNormalization, Reshape, RMSNormalization, RotaryEmbedding, Transpose];
        let earlier = |value: &Value<'g>| Some(value.producer().ok().filter(|it| passes.contains(&it.op()))?.input(0));
        let result = std::iter::successors(Some(operand), earlier).take(8).last().unwrap_or(operand);
        let biased = result.produced_by(Add).ok().and_then(|add| {
            let slot = (0..2).find(|&slot| add.input(slot).constant().is_ok())?;
            Some((add.input(1 - slot).only_from(MatMul).ok()?, Some(add.input(slot))))
        });
        let (product, bias) = biased.map_or_else(|| result.produced_by(MatMul).map(|it| (it, None)), Ok)?;
        let this = Self { product, bias, result };
        ensure(product.input(1).use_count() == 1, "a weight is read elsewhere too")?;
        matches(bias.is_none_or(|bias| bias.fixed_shape().ok() == this.width().ok().map(|it| vec![it]))).map(|()| this)
    }

    fn width(&self) -> Known<i64> {
        let [_, width] = self.product.input(1).editable()?.dims() else { return Err(Reason::NO_MATCH) };
        Ok(*width)
    }
}

fn pack_projections(attention: Node) -> Rewrite {
    let projection = |slot| Projection::before(attention.optional_input(slot).ok_or(Reason::NO_MATCH)?);
    let all = [projection(0)?, projection(1)?, projection(2)?];
    let source = all[0].product.input(0);
    ensure(all.iter().all(|it| it.product.input(0) == source), "its operands come from different tensors")?;
    matches((0..3).all(|slot| all[slot].result != all[(slot + 1) % 3].result))?;
    let joined = |parts: Vec<Value>| attention.make(Concat, parts).attribute("axis", -1);
    let weight = joined(all.iter().map(|it| it.product.input(1)).collect());
    let mut packed = attention.make(MatMul, [Expr::from(source), weight.into()]);
    let biases: Option<Vec<Value>> = all.iter().map(|it| it.bias).collect();
    let results = all.each_ref().map(|it| if biases.is_some() { it.result } else { it.product.output() });
    if let Some(biases) = biases {
        packed = attention.make(Add, [packed, joined(biases)]);
    }
    let widths = all.iter().map(Projection::width).collect::<Known<_>>()?;
    let parts = attention.make(Split, [packed]).attribute("axis", -1).param(Param::Split, widths).outputs(3);
    let direct = (0..3).filter(|&slot| attention.input(slot) == results[slot]);
    let heir = direct.fold(attention.draft(), |heir, slot| heir.input(slot, parts[slot].clone()));
    let absorb = |patch: Patch, (old, new)| patch.absorbing(old, new);
    Ok(results.into_iter().zip(parts).fold(heir.into(), absorb).even_if_larger())
}
