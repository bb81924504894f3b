//! Computing planned folds: here where that is exact, and otherwise in the host's runtime, many nodes at a time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::bands::Bands;
use super::{native, size};
use crate::ir::{DType, Declaration, Node, NodeId, Op, OpsetImport, Tensor, User, Value, ValueId};
use crate::proto::excerpt::Excerpt;
use crate::{Answer, Evaluated, Host, Result};

/// A batch is run once its operands and results take this much.
const BATCH_BYTES: u64 = 32 << 20;

/// Returns the values that could be computed. `nodes` come after those that they read.
pub fn evaluate<'g>(
    nodes: impl Iterator<Item = Node<'g>>,
    imports: &[OpsetImport],
    failures: &mut FxHashMap<NodeId, String>,
    host: &dyn Host,
) -> Result<FxHashMap<ValueId, Tensor>> {
    let mut evaluator = Evaluator { values: FxHashMap::default(), imports, failures, host };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for node in nodes {
        host.poll()?;
        // A runtime may be killed by a signal where integers are divided by zero.
        let is_native_only =
            matches!(node.op(), Op::Div | Op::Mod) && node.output().dtype().is_ok_and(|dtype| !dtype.is_float());
        let needs = node.inputs().chain(node.outputs()).filter_map(size::of_value).sum::<u64>();
        if bytes + needs > BATCH_BYTES || (is_native_only && evaluator.operands(node).is_none()) {
            evaluator.run(&std::mem::take(&mut batch))?;
            bytes = 0;
        }
        match evaluator.operands(node).map(|operands| native::evaluate(node, &operands)) {
            Some(Ok(results)) => evaluator.values.extend(node.outputs().map(|output| output.id).zip(results)),
            Some(Err(reason)) if is_native_only => drop(evaluator.failures.insert(node.id, reason.0.into())),
            None if is_native_only => {}
            attempt => match Bands::of(node).filter(|_| needs > BATCH_BYTES && attempt.is_some()) {
                Some(bands) => evaluator.run_in_bands(node, &bands)?,
                None => {
                    batch.push(node);
                    bytes += needs;
                }
            },
        }
    }
    evaluator.run(&batch)?;
    Ok(evaluator.values)
}

fn form(value: Value) -> (DType, Vec<i64>) {
    value.dtype().ok().zip(value.fixed_shape().ok()).expect("only what has a known size is planned")
}

struct Evaluator<'a> {
    values: FxHashMap<ValueId, Tensor>,
    imports: &'a [OpsetImport],
    failures: &'a mut FxHashMap<NodeId, String>,
    host: &'a dyn Host,
}

impl Evaluator<'_> {
    fn tensor(&self, value: Value) -> Option<Tensor> {
        value.constant().ok().or_else(|| self.values.get(&value.id)).cloned()
    }

    fn operands(&self, node: Node) -> Option<Vec<Tensor>> {
        node.inputs().map(|input| self.tensor(input)).collect()
    }

    /// A batch that fails is halved until the nodes to blame are found.
    fn run(&mut self, batch: &[Node]) -> Result<()> {
        let (excerpt, wanted) = self.excerpt(batch);
        let Some(first) = excerpt.nodes.first() else { return Ok(()) };
        let expected: Vec<_> = wanted.iter().map(|&value| form(value)).collect();
        match (self.ask(&excerpt, &expected)?, &excerpt.nodes[..]) {
            (Ok(results), _) => {
                for ((value, (dtype, dims)), result) in wanted.into_iter().zip(expected).zip(results) {
                    self.values.insert(value.id, Tensor::new(dtype, &dims, first.graph.scratch.keep(&result.bytes)?));
                }
            }
            (Err(refusal), [node]) => drop(self.failures.insert(node.id, refusal)),
            (Err(_), nodes) => nodes.chunks(nodes.len().div_ceil(2)).try_for_each(|half| self.run(half))?,
        }
        Ok(())
    }

    fn run_in_bands(&mut self, node: Node, bands: &Bands) -> Result<()> {
        let (mut excerpt, _) = self.excerpt(&[node]);
        let (operands, (dtype, dims)) = (std::mem::take(&mut excerpt.constants), form(node.output()));
        let mut refusal = None;
        let data = node.graph.scratch.collect(dtype.size_of(&dims).unwrap_or(0), |append| {
            for band in bands.iter() {
                let cut = |(id, operand): &(ValueId, Tensor)| Ok((*id, bands.cut(operand, &band)?));
                excerpt.constants = operands.iter().map(cut).collect::<Result<_>>()?;
                match self.ask(&excerpt, &[(dtype, bands.result_dims(&band))])? {
                    Ok(results) => append(&results[0].bytes)?,
                    Err(cause) => {
                        refusal = Some(cause);
                        break;
                    }
                }
            }
            Ok(())
        })?;
        match refusal {
            Some(refusal) => drop(self.failures.insert(node.id, refusal)),
            None => drop(self.values.insert(node.output().id, Tensor::new(dtype, &dims, data))),
        }
        Ok(())
    }

    /// The outputs of `excerpt`, if the runtime computes them in the `expected` types and dims.
    fn ask(&self, excerpt: &Excerpt, expected: &[(DType, Vec<i64>)]) -> Answer<Vec<Evaluated>> {
        let fits = |((dtype, dims), result): (&(DType, Vec<i64>), &Evaluated)| {
            *dims == result.dims && dtype.size_of(dims) == Some(result.bytes.len() as u64)
        };
        Ok(self.host.evaluate(&excerpt.encode(excerpt.nodes[0].graph, self.imports)?)?.and_then(|results| {
            let is_expected = results.len() == expected.len() && expected.iter().zip(&results).all(fits);
            is_expected
                .then_some(results)
                .ok_or_else(|| "the runtime's result has another shape than ONNX specifies".into())
        }))
    }

    /// The nodes of `batch` that can be computed, and their outputs that are read beyond it.
    fn excerpt<'g>(&self, batch: &[Node<'g>]) -> (Excerpt<'g>, Vec<Value<'g>>) {
        let (mut excerpt, mut members, mut given) = (Excerpt::default(), FxHashSet::default(), FxHashSet::default());
        for &node in batch {
            let is_computed =
                |input: &Value| input.any_producer().is_some_and(|producer| members.contains(&producer.id));
            let outer: Option<Vec<_>> = node
                .inputs()
                .filter(|input| !is_computed(input))
                .map(|input| Some((input.id, self.tensor(input)?)))
                .collect();
            if let Some(outer) = outer {
                excerpt.constants.extend(outer.into_iter().filter(|(id, _)| given.insert(*id)));
                excerpt.nodes.push(node);
                members.insert(node.id);
            }
        }
        let is_wanted =
            |value: &Value| value.uses().any(|(user, _)| !matches!(user, User::Node(user) if members.contains(&user)));
        let wanted: Vec<Value> = excerpt.nodes.iter().flat_map(|node| node.outputs()).filter(is_wanted).collect();
        excerpt.outputs =
            wanted.iter().map(|value| (value.id, Declaration::of_tensor(value.dtype().ok(), None))).collect();
        (excerpt, wanted)
    }
}
