//! Computing planned folds: here where that is exact, and otherwise in the host's runtime, many nodes at a time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::bands::{self, Chain};
use super::{native, size};
use crate::ir::{DType, Declaration, Node, NodeId, Op, OpsetImport, Tensor, User, Value, ValueId};
use crate::proto::excerpt::Excerpt;
use crate::weights::checkpoint;
use crate::{Answer, Evaluated, Host, Result};

/// A batch is run once its operands and results take this much.
const BATCH_BYTES: u64 = 16 << 20;

/// Returns the values that could be computed. `nodes` come after those that they read.
pub fn evaluate(
    nodes: &[Node],
    imports: &[OpsetImport],
    failures: &mut FxHashMap<NodeId, String>,
    host: &dyn Host,
) -> Result<FxHashMap<ValueId, Tensor>> {
    let (values, batch, batch_bytes) = Default::default();
    let mut evaluator = Evaluator { values, batch, batch_bytes, imports, failures, host };
    let needs_runtime: Vec<Node> = nodes.iter().copied().filter(|&node| !is_native_only(node)).collect();
    let chains = bands::chains(&needs_runtime, BATCH_BYTES);
    let chained: FxHashSet<NodeId> = chains.values().flat_map(Chain::nodes).map(|node| node.id).collect();
    for &node in nodes {
        checkpoint()?;
        match chains.get(&node.id) {
            Some(chain) => evaluator.chain(chain)?,
            None if chained.contains(&node.id) => {}
            None => evaluator.node(node)?,
        }
    }
    evaluator.flush()?;
    Ok(evaluator.values)
}

/// A runtime may be killed by a signal where integers are divided by zero.
fn is_native_only(node: Node) -> bool {
    matches!(node.op(), Op::Div | Op::Mod) && node.output().dtype().is_ok_and(|dtype| !dtype.is_float())
}

fn form(value: Value) -> (DType, Vec<i64>) {
    value.dtype().ok().zip(value.fixed_shape().ok()).expect("only what has a known size is planned")
}

struct Evaluator<'a, 'g> {
    values: FxHashMap<ValueId, Tensor>,
    /// The nodes that wait for the runtime.
    batch: Vec<Node<'g>>,
    batch_bytes: u64,
    imports: &'a [OpsetImport],
    failures: &'a mut FxHashMap<NodeId, String>,
    host: &'a dyn Host,
}

impl<'g> Evaluator<'_, 'g> {
    fn tensor(&self, value: Value) -> Option<Tensor> {
        value.constant().ok().or_else(|| self.values.get(&value.id)).cloned()
    }

    fn operands(&self, node: Node) -> Option<Vec<Tensor>> {
        node.inputs().map(|input| self.tensor(input)).collect()
    }

    fn node(&mut self, node: Node<'g>) -> Result<()> {
        let (needs, is_waiting) = (size::touched(node), self.operands(node).is_none());
        // A batch had better end where nothing is half done, since what the next one reads of it must be stored.
        let room = if is_waiting { BATCH_BYTES } else { BATCH_BYTES / 4 };
        if self.batch_bytes + needs > room || (is_waiting && is_native_only(node)) {
            self.flush()?;
        }
        match self.operands(node).map(|operands| native::evaluate(node, &operands)) {
            Some(Ok(results)) => self.values.extend(node.outputs().map(|output| output.id).zip(results)),
            Some(Err(reason)) if is_native_only(node) => drop(self.failures.insert(node.id, reason.0.into())),
            None if is_native_only(node) => {}
            _ => {
                self.batch.push(node);
                self.batch_bytes += needs;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        self.run(&batch)
    }

    /// A batch that fails is halved until the nodes to blame are found.
    fn run(&mut self, batch: &[Node<'g>]) -> Result<()> {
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

    /// A chain that fails is run a node at a time, to find the one to blame.
    fn chain(&mut self, chain: &Chain<'g>) -> Result<()> {
        self.flush()?;
        let Err(refusal) = self.run_in_bands(chain)? else { return Ok(()) };
        if let [node] = chain.nodes().collect::<Vec<_>>()[..] {
            match self.operands(node).map(|operands| native::evaluate(node, &operands)) {
                Some(Ok(mut results)) => self.values.extend(results.pop().map(|result| (node.output().id, result))),
                _ => drop(self.failures.insert(node.id, refusal)),
            }
            return Ok(());
        }
        chain.nodes().try_for_each(|node| match Chain::of(node) {
            Some(alone) => self.chain(&alone),
            None => self.node(node),
        })
    }

    fn run_in_bands(&mut self, chain: &Chain<'g>) -> Answer<()> {
        let operands: Option<Vec<_>> = chain.operands().map(|value| Some((value.id, self.tensor(value)?))).collect();
        let Some(operands) = operands else { return Ok(Ok(())) };
        let (result, (dtype, dims), mut refusal) = (chain.result(), form(chain.result()), None);
        let outputs = vec![(result.id, Declaration::of_tensor(Some(dtype), None))];
        let mut excerpt = Excerpt { nodes: chain.nodes().collect(), outputs, ..Excerpt::default() };
        let data = result.graph.scratch.collect(dtype.size_of(&dims).unwrap_or(0), |append| {
            for band in chain.bands() {
                let cut = |(id, operand): &(ValueId, Tensor)| Ok((*id, chain.cut(*id, operand, &band)?));
                excerpt.constants = operands.iter().map(cut).collect::<Result<_>>()?;
                match self.ask(&excerpt, &[(dtype, chain.result_dims(&band))])? {
                    Ok(results) => append(&results[0].bytes)?,
                    Err(cause) => {
                        refusal = Some(cause);
                        break;
                    }
                }
            }
            Ok(())
        })?;
        Ok(refusal.map_or(Ok(()), Err).map(|()| drop(self.values.insert(result.id, Tensor::new(dtype, &dims, data)))))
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
    fn excerpt(&self, batch: &[Node<'g>]) -> (Excerpt<'g>, Vec<Value<'g>>) {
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
