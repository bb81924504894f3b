//! Constant folding, in topological order.
//!
//! What is cheap and shrinks the model is folded during the sweep: integers that inference already knows, new dims
//! for a weight, and what [`native`] can compute. The rest is planned as a whole once the sweeps have converged, and
//! goes to the host's runtime in batches. Either way the decision comes first, from inferred sizes.

mod bands;
mod budget;
mod evaluate;
mod halves;
mod lazy;
mod lazy_slice;
mod native;
mod obstacles;
mod plan;
mod size;
mod work;

use bands::Chain;
use halves::rounds;
pub use obstacles::Obstacles;
pub use size::{Budget, footprint};

use crate::ir::{
    Class, DType, Graph, Known, Node, Op, OpsetImport, Reason, Role, Tensor, Trait, Value, ensure, fixed_dims,
};
use crate::passes::names::{FOLD, FOLD_HALF};
use crate::rewrite::{Ledger, Patch};
use crate::{Host, Result};

/// A result this small takes no more room than a node does.
const FREE_BYTES: u64 = 64;
/// A node whose operands and results take more is evaluated only if it [`streams`].
const MAX_WORKING_BYTES: u64 = 1 << 30;
/// A node that touches more elements waits for the plan, which counts its work.
const MAX_ELEMENTS_AT_ONCE: u64 = 1 << 15;

/// Whether a node may be computed ahead, given constant inputs.
pub fn ensure_foldable(node: Node, ledger: &Ledger) -> Known<()> {
    ensure(node.is_open() && !matches!(node.op(), Op::Constant | Op::Identity), Reason::NO_MATCH.0)?;
    ensure(!node.may_be_random(), "it is random")?;
    ensure(!node.op().is(Trait::ControlFlow), "control flow is not run ahead")?;
    let divides_u64 = matches!(node.op(), Op::Div | Op::Mod) && node.output().dtype() == Ok(DType::U64);
    ensure(!divides_u64, "integers are divided ahead only as far as int64 holds them")?;
    ensure(
        !node.op().is(Trait::Quantizes) || ledger.policy.folds_quantize,
        "TensorRT needs a weight's QuantizeLinear: {fold_quantize} folds it",
    )?;
    let widens_adapter = node.op() == Op::Cast && node.output().readers().any(crate::ops::weights::is_adapter);
    ensure(!dequantizes(node) && !widens_adapter, "quantized weights stay quantized")?;
    ensure(!unpacks_blocks(node), "its scales stay float16, and onnxruntime then needs its codes computed too")?;
    ensure(!rounds(node) || ledger.allows(&FOLD_HALF), "folding half-precision arithmetic rounds")?;
    let size = |value| size::of_value(value).ok_or(Reason("the size of its result is not known beforehand"));
    let add = |bytes: u64, value| Known::Ok(bytes.saturating_add(size(value)?));
    let (read, written) = (node.inputs().try_fold(0, add)?, node.outputs().try_fold(0, add)?);
    // The product of two thin matrices is the update that is added to a weight.
    let may_be_large = written <= read || matches!(node.op(), Op::Gemm | Op::MatMul);
    let is_manageable = read.saturating_add(written) <= MAX_WORKING_BYTES || (may_be_large && streams(node));
    ensure(is_manageable, "folding it would take more than 1 GiB of memory")?;
    for input in node.inputs().filter(|input| input.constant().is_ok()) {
        if node.op().class() != Class::View {
            input.editable()?;
        }
        let is_copy = is_metadata(node) || matches!(node.op(), Op::Cast);
        ensure(
            !is_copy || input.use_count() == 1 || input.constant()?.is_small(),
            "its weight is tied to another node, and stays tied",
        )?;
    }
    Ok(())
}

/// Whether folding only relabels a weight, and reads none of it.
fn is_metadata(node: Node) -> bool {
    node.op().class() == Class::View || node.op() == Op::Transpose
}

/// Whether the node reads stored weights piece by piece, whatever their size.
fn streams(node: Node) -> bool {
    let is_spliced = matches!(node.op(), Op::Concat | Op::Gather | Op::Slice | Op::Split)
        && node.output().dtype().is_ok_and(|dtype| dtype.width().is_some());
    is_metadata(node) || is_spliced || Chain::of(node).is_some()
}

fn dequantizes(node: Node) -> bool {
    let bits =
        |value: Value| value.dtype().ok().filter(|&dtype| dtype != DType::BOOL).and_then(DType::bits).unwrap_or(64);
    match node.op() {
        Op::Cast | Op::CastLike => {
            bits(node.input(0)) <= 8 && bits(node.output()) > 8 && size::of_value(node.input(0)) > Some(FREE_BYTES)
        }
        op => op.is(Trait::Dequantizes),
    }
}

/// Whether the node widens the scales of a weight in blocks, or reshapes the codes that go with such scales. Were only
/// the codes constants, a session without the optimiser would pack them with no scales, and give wrong numbers.
fn unpacks_blocks(node: Node) -> bool {
    let has_narrow_scales = |(reader, slot): (Node, usize)| {
        let scales =
            reader.op().slot_of(Role::Scales).filter(|&own| slot == own || (slot, reader.op()) == (1, Op::MatMulNBits));
        let cast = scales.and_then(|slot| reader.optional_input(slot)?.any_producer()).filter(|it| it.op() == Op::Cast);
        cast.is_some_and(|cast| cast.input(0).dtype() == Ok(DType::F16))
    };
    matches!(node.op(), Op::Cast | Op::Reshape) && node.output().reads().any(has_narrow_scales)
}

/// The fold of one node, if it is quick, needs no runtime and does not grow the model.
pub fn at_once(node: Node, ledger: &Ledger) -> Option<Patch> {
    let is_known =
        |output: Value| output.contents().is_ok_and(|contents| contents.iter().all(|dim| dim.fixed().is_some()));
    let results: Vec<Tensor> =
        if node.outputs().all(is_known) && !matches!(node.op(), Op::Constant | Op::Identity) && !node.may_be_random() {
            ensure(size::growth(node)? <= FREE_BYTES as i64, Reason::NO_MATCH.0).ok()?;
            node.outputs().map(known_tensor).collect::<Option<_>>()?
        } else {
            let operands: Vec<Tensor> =
                node.inputs().map(|input| input.constant().ok().cloned()).collect::<Option<_>>()?;
            ensure_foldable(node, ledger)
                .ok()
                .filter(|()| !rounds(node) && work::elements(node) <= MAX_ELEMENTS_AT_ONCE)
                .filter(|()| size::growth(node) <= Some(FREE_BYTES as i64))?;
            let results = native::evaluate(node, &operands).ok()?;
            halves::ensure_may_store(node.output(), &results[0], operands.first()).ok().map(|()| results)?
        };
    let mut results = results.into_iter();
    Some(Patch::forward_each(node.output_slots().map(|slot| slot.and_then(|_| results.next()))))
}

fn known_tensor(value: Value) -> Option<Tensor> {
    Some(Tensor::from_integers(value.dtype().ok()?, &value.fixed_shape().ok()?, &fixed_dims(value.contents().ok()?)?))
}

/// Folds what the sweeps have left. Says whether another plan might find more.
pub fn planned(
    graph: &mut Graph,
    imports: &[OpsetImport],
    budget: Budget,
    obstacles: &mut Obstacles,
    ledger: &mut Ledger,
    host: &dyn Host,
) -> Result<bool> {
    if !ledger.allows(&FOLD) || ledger.is_spent() {
        return Ok(false);
    }
    let (groups, known_obstacles) = (plan::plan(graph, budget, obstacles, ledger)?, obstacles.count());
    let nodes: Vec<Node> = groups.iter().flat_map(|group| &group.nodes).map(|&id| graph.node(id)).collect();
    let mut results = evaluate::evaluate(&nodes, imports, &mut obstacles.failures, host)?;
    for group in &groups {
        for (&id, tensor) in group.results.iter().filter_map(|id| Some((id, results.get(id)?))) {
            let producer = graph.value(id).any_producer();
            if let Err(Reason(why)) = ledger.policy.ensure_readers_take(graph.value(id), tensor) {
                obstacles.failures.extend(producer.map(|node| (node.id, why.into())));
            }
            let source = producer.and_then(|node| node.optional_input(0)?.constant().ok());
            if let Err(reason) = halves::ensure_may_store(graph.value(id), tensor, source) {
                obstacles.roundings.extend(halves::sources(graph.value(id)).into_iter().map(|node| (node.id, reason)));
            }
        }
        if group.nodes.iter().any(|&node| obstacles.blocks(node)) {
            continue;
        }
        let rule = if group.nodes.iter().any(|&node| rounds(graph.node(node))) { &FOLD_HALF } else { &FOLD };
        for &id in &group.results {
            if let (Some(node), Some(tensor)) = (graph.value(id).any_producer(), results.remove(&id)) {
                let node = node.id;
                ledger.edit_node(graph, rule, node, |graph| {
                    let value = graph.value(id);
                    let constant = graph.add_constant(value.scope().id, value.name().clone(), tensor);
                    graph.replace_value(id, constant);
                    graph.remove_unused(vec![id]);
                });
            }
        }
    }
    Ok(obstacles.count() > known_obstacles)
}
