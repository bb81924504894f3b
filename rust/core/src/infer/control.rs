//! Control flow, and the operators that pass on whole values, which need not be tensors.

use smallvec::smallvec;

use super::{Facts, Inference, fresh_sizes, sizes};
use crate::Result;
use crate::dim::Dim;
use crate::ir::{Container, DType, Fact, Graph, Known, Node, NodeId, Op, Value};
use crate::ops::control::{Iteration, scan_axis};

/// A body is inferred several times to find its shapes, so loops nested deeper than this carry no shapes.
const MAX_SEARCH_DEPTH: usize = 4;
const MAX_WIDENINGS: usize = 3;

impl Inference<'_> {
    /// Starts from the shapes of the first trip, and forgets each dim that the body changes until none does.
    pub(super) fn bind_body(&mut self, graph: &mut Graph, id: NodeId) -> Result<()> {
        let node = graph.node(id);
        let Ok(iteration) = Iteration::of(node) else { return Ok(()) };
        let ids = |values: &[Value]| values.iter().map(|value| value.id).collect::<Vec<_>>();
        let (body, carried, returned) = (iteration.body.id, ids(&iteration.carried), ids(&iteration.returned));
        let declared = |input: Value| input.declaration().map(Fact::of_type).unwrap_or_default();
        let first_trip = |(initial, input): (&Value, &Value)| Fact {
            dtype: initial.fact().dtype.or(declared(*input).dtype),
            shape: initial.fact().shape.clone(),
            contents: None,
            is_loose_scalar: false,
            container: declared(*input).container.or(initial.fact().container),
        };
        let first: Vec<Fact> = iteration.initial.iter().zip(&iteration.carried).map(first_trip).collect();
        let searches = if iteration.body.ancestors().count() > MAX_SEARCH_DEPTH { 0 } else { MAX_WIDENINGS };
        for (input, fact) in uncarried_inputs(node, &iteration) {
            graph.set_fact(input, fact);
        }

        let mut assumed = first.clone();
        for _ in 0..searches {
            carried.iter().zip(&assumed).for_each(|(&input, fact)| graph.set_fact(input, fact.clone()));
            if assumed.iter().all(|fact| fact.shape.is_none()) {
                return Ok(());
            }
            // What is claimed on these facts may not hold in later trips.
            let claimed = self.claims.len();
            self.scope(graph, body)?;
            self.claims.truncate(claimed);
            let mut is_stable = true;
            for ((assumed, first), &returned) in assumed.iter_mut().zip(&first).zip(&returned) {
                is_stable &= !widen(assumed, first, graph.value(returned).fact());
            }
            if is_stable {
                return Ok(());
            }
        }
        carried.iter().zip(first).for_each(|(&input, fact)| graph.set_fact(input, Fact { shape: None, ..fact }));
        Ok(())
    }
}

/// Forgets what `returned` contradicts, and says whether there was anything.
fn widen(assumed: &mut Fact, first: &Fact, returned: &Fact) -> bool {
    let (Some(shape), Some(first)) = (&assumed.shape, &first.shape) else { return false };
    let widened = returned.shape.as_ref().filter(|returned| returned.len() == shape.len()).map(|returned| {
        let is_broken = |axis: usize| shape[axis] == first[axis] && shape[axis] != returned[axis];
        (0..shape.len()).map(|axis| if is_broken(axis) { Dim::fresh_size() } else { shape[axis].clone() }).collect()
    });
    std::mem::replace(&mut assumed.shape, widened) != assumed.shape
}

/// A Loop's counter and condition, or the slices that a Scan hands to its body.
fn uncarried_inputs(node: Node, iteration: &Iteration) -> Vec<(crate::ir::ValueId, Fact)> {
    let inputs = iteration.body.inputs();
    if node.op() == Op::Loop {
        // onnxruntime makes the counter a scalar or a vector, as it is declared.
        let counter = inputs.clone().next().and_then(|counter| Some(counter.declaration()?.shape()?.len()));
        let counter = counter.filter(|&rank| rank <= 1).map(|rank| vec![Dim::ONE; rank].into());
        return inputs
            .map(|input| input.id)
            .zip([Fact::tensor(Some(DType::I64), counter), Fact::tensor(Some(DType::BOOL), None)])
            .collect();
    }
    let slice = |(index, (input, operand)): (usize, (Value, Value))| {
        let shape = scan_axis(node, "scan_input_axes", index, operand.rank()).ok().zip(operand.shape().ok());
        let shape = shape.map(|(axis, shape)| sizes([&shape[..axis], &shape[axis + 1..]].concat()));
        (input.id, Fact::tensor(operand.dtype().ok(), shape))
    };
    inputs.zip(node.inputs()).skip(iteration.carried.len()).enumerate().map(slice).collect()
}

/// `None` for an operator of another family.
pub fn facts(node: Node) -> Option<Facts> {
    let first = || node.optional_input(0).map(|input| input.fact().clone()).unwrap_or_default();
    let sequence = |dtype| Fact::container(Container::Sequence(dtype));
    let fact = match node.op() {
        Op::If => return Some(branches(node).unwrap_or_default()),
        Op::Loop | Op::Scan => return Some(iterated(node).unwrap_or_default()),
        Op::Identity if node.is_kept() => Fact { contents: None, ..first() },
        Op::Identity | Op::SequenceErase => first(),
        Op::Constant => match node.attribute("sparse_value") {
            Some(crate::ir::AttributeValue::Sparse(sparse)) => Fact::of_sparse(sparse),
            _ => node.constant_value().map(|tensor| Fact::of_constant(&tensor)).unwrap_or_default(),
        },
        Op::SequenceEmpty => sequence(node.dtype_attribute("dtype").or(Some(DType::F32))),
        Op::SequenceConstruct | Op::SplitToSequence => sequence(first().dtype),
        Op::SequenceInsert => sequence(node.input(1).dtype().ok()),
        Op::Optional => match first().container {
            Some(Container::Sequence(dtype)) => Fact::container(Container::OptionalSequence(dtype)),
            _ => first().dtype.map(|dtype| Fact::container(Container::OptionalTensor(Some(dtype)))).unwrap_or_default(),
        },
        Op::ConcatFromSequence | Op::OptionalGetElement | Op::SequenceAt => match first().container {
            Some(Container::OptionalSequence(dtype)) => sequence(dtype),
            Some(Container::Sequence(_)) | None if node.op() == Op::OptionalGetElement => first(),
            Some(Container::Sequence(dtype) | Container::OptionalTensor(dtype)) => Fact::tensor(dtype, None),
            None => Fact::default(),
        },
        _ => return None,
    };
    Some(smallvec![fact])
}

fn branches(node: Node) -> Known<Facts> {
    let (yes, no) = (node.subgraph("then_branch")?, node.subgraph("else_branch")?);
    Ok(yes.outputs().zip(no.outputs()).map(|(yes, no)| yes.fact().join(no.fact())).collect())
}

fn iterated(node: Node) -> Known<Facts> {
    let iteration = Iteration::of(node)?;
    let last = iteration
        .initial
        .iter()
        .zip(&iteration.returned)
        .map(|(initial, returned)| initial.fact().join(returned.fact()));
    let trips = iteration.trips();
    let declarations =
        iteration.body.declared_outputs().skip(iteration.layout.leading_outputs + iteration.carried.len());
    let stacked = iteration.stacked.iter().zip(declarations).enumerate().map(|(index, (value, (_, declared)))| {
        let mut shape = value.shape().ok().map(|shape| shape.iter().map(Dim::unconditional).collect::<Vec<_>>());
        if node.op() == Op::Loop && !trips.is_nonzero() {
            // After no trips, onnxruntime has only the declaration to go by.
            shape = shape.filter(|shape| declared.shape().is_some_and(|declared| declared.len() == shape.len()));
            shape = shape.map(|shape| fresh_sizes(shape.len()).collect());
        }
        let shape = shape.and_then(|mut shape| {
            shape.insert(scan_axis(node, "scan_output_axes", index, Ok(shape.len() + 1)).ok()?, trips.clone());
            Some(sizes(shape))
        });
        Fact::tensor(value.dtype().ok(), shape)
    });
    Ok(last.chain(stacked).collect())
}
