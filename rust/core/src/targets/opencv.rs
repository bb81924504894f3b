//! OpenCV's module dnn. A result is for both 4.13 and 5.1, so this is what both take.

use super::{BASE, IMPORTER, Importer, Operators, Target, forms};
use crate::ir::Op::*;
use crate::ir::{DType, Known, Node, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::On::Ops;
use crate::rewrite::{Patch, Rewrite, Rule};
use crate::{Options, Quantize};

pub static TARGET: Target = Target {
    name: "opencv",
    title: "OpenCV",
    importer: Some(Importer {
        operators: Operators::Beyond(OPERATORS),
        takes,
        misreads,
        best_opset: forms::AXES_AS_ATTRIBUTES,
        ..IMPORTER
    }),
    fails_in_half: |node| (node.op() == LayerNormalization).then_some("OpenCV 5 has no kernel for float16"),
    off: &["expand-before-broadcast", "merge-constants"],
    rules: &[&forms::STATE_DEFAULTS, &forms::TRIM_CONSTANTS, &COPY_CONSTANTS, &EXPAND_RESIDUAL, &GELU_ORDER],
    ..BASE
};

const OPERATORS: &str = "ArgMax ArgMin Cast Celu ConstantOfShape CumSum DepthToSpace DequantizeLinear Equal \
    GatherElements Greater GreaterOrEqual GroupNormalization GRU Less LessOrEqual LSTM Mean Mish Mod Not QLinearConv \
    QLinearMatMul QuantizeLinear Range Scatter ScatterElements ScatterND Shape Shrink Softsign SpaceToDepth Swish \
    ThresholdedRelu Tile TopK Upsample Where";

fn misreads(options: &Options) -> Option<&'static str> {
    (options.quantize == Some(Quantize::Int4))
        .then_some("4-bit weights in OpenCV 4; {quantize=int8} is what both releases take")
}

fn takes(node: Node) -> Known<()> {
    match node.op() {
        Concat => ensure(
            !(node.inputs().any(Value::is_input) && node.inputs().any(|part| part.constant().is_ok())),
            "of an input and a constant",
        ),
        Einsum => ensure(node.inputs().all(|operand| operand.rank() != Ok(1)), "of a vector"),
        InstanceNormalization => ensure(node.input(0).rank() != Ok(3), "of rank 3"),
        Pad => forms::plain_pad(node),
        Resize => forms::plain_resize(node)
            .and(forms::nearest_rounds_down(node, false))
            .and(ensure(!node.input(0).rank().is_ok_and(|rank| rank != 4), "of another rank than 4")),
        ArgMax | ArgMin => ensure(node.input(0).dtype().is_ok_and(DType::is_float), "of integers"),
        AveragePool | MaxPool => forms::plain_pool(node),
        Tile => {
            let repeats = node.input(1).constant().and_then(Tensor::integers).unwrap_or_default();
            ensure(repeats.iter().filter(|&&count| count > 1).count() <= 1, "along several axes")
        }
        Where => ensure(node.input(0).constant().is_err(), "with a constant condition"),
        Slice => forms::forward_slice(node),
        Unsqueeze => ensure(!node.unsqueezed_axes().is_ok_and(|axes| axes.len() > 1), "of several axes"),
        GRU => forms::reset_after_product(node)
            .and(ensure(!node.optional_output(1).is_some_and(Value::is_used), "that returns its state"))
            .and(ensure(node.optional_input(5).is_some(), "without a state")),
        _ => forms::softmax_on_one_axis(node),
    }
}

#[rustfmt::skip]
static COPY_CONSTANTS: Rule = Rule::new("copy-constants", Ops(&[Add, Concat, GatherElements, MatMul]), copy_constants,
    "For OpenCV, copy a shared constant that is a part of a Concat, the indices of a GatherElements, or the bias or left operand of a MatMul");

/// OpenCV 4 makes a layer of a constant for one reader, and then trips over it at the next.
fn copy_constants(node: Node) -> Rewrite {
    const MAX_ELEMENTS: u64 = 1 << 18;
    let slots = match node.op() {
        Add if node.inputs().all(|input| input.produced_by(MatMul).is_err()) => 0,
        MatMul => 1,
        _ => node.input_slots().len(),
    };
    let is_shared = |&slot: &usize| node.input(slot).constant().is_ok() && node.input(slot).use_count() > 1;
    let slot = (0..slots).find(is_shared).ok_or(Reason::NO_MATCH)?;
    let constant = node.input(slot).constant()?;
    ensure(constant.count() <= MAX_ELEMENTS, "it is too large to copy")?;
    Ok(Patch::rewire(node, slot, constant.clone()).even_if_larger())
}

#[rustfmt::skip]
static EXPAND_RESIDUAL: Rule = Rule::new("expand-residual", Ops(&[Add]), expand_residual,
    "For OpenCV, expand what is added to a convolution's result to the same shape");

/// OpenCV 5 takes into a convolution what has been computed before it, and then cannot broadcast that.
fn expand_residual(add: Node) -> Rewrite {
    let is_residual = |&slot: &usize| {
        let (residual, layer) = (add.input(slot), add.input(1 - slot).produced_by(Conv));
        let is_earlier =
            |layer: Node| residual.any_producer().is_none_or(|it| it.scope() != layer.scope() || it.precedes(layer));
        layer.is_ok_and(is_earlier) && residual.constant().is_err() && residual.shape() != add.output().shape()
    };
    let slot = (0..2).find(is_residual).ok_or(Reason::NO_MATCH)?;
    let shape = add.output().fixed_shape().map_err(|_| Reason("its shape is not fixed"))?;
    matches(add.input(slot).produced_by(Expand).is_err())?;
    let expanded = add.make(Expand, [add.input(slot)]).input(1, Tensor::list(&shape));
    Ok(Patch::rewire(add, slot, expanded).even_if_larger())
}

#[rustfmt::skip]
static GELU_ORDER: Rule = Rule::new("gelu-order", Ops(&[Mul]), gelu_order,
    "For OpenCV, halve a written-out Gelu last").rounds();

/// Both releases crash as they match `x * (0.5 * (erf + 1))`, which the dynamo exporter writes.
fn gelu_order(outer: Node) -> Rewrite {
    let operands = |node: Node<'_>| [[node.input(0).id, node.input(1).id], [node.input(1).id, node.input(0).id]];
    let value = |id| outer.graph.value(id);
    let is_curve =
        |sum: Value| sum.produced_by(Add).is_ok_and(|add| add.inputs().any(|it| it.produced_by(Erf).is_ok()));
    let found = operands(outer).into_iter().find_map(|[x, gate]| {
        let halved = operands(value(gate).produced_by(Mul).ok()?);
        let [sum, half] =
            halved.into_iter().find(|&[sum, half]| is_curve(value(sum)) && value(half).scalar().is_ok())?;
        value(x).constant().is_err().then_some([x, gate, sum, half].map(value))
    });
    let [x, gate, sum, half] = found.filter(|found| found[3].constant().is_ok()).ok_or(Reason::NO_MATCH)?;
    gate.ensure_private()?;
    Ok(outer.make(Mul, [outer.make(Mul, [x, sum])]).input(1, half).into())
}
