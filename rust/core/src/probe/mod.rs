//! The one way to watch a model run: name values, and get their statistics.
//!
//! A copy of the model gets nodes that turn each value into a list of floats. Those lists become its only outputs, and
//! the host runs it. It sets them aside in a file as they come, so a list may be as long as an activation.

use indexmap::IndexMap;

use crate::ir::{DType, Declaration, Graph, Model, NodeId, Op, ScopeId, Tensor, ValueId};
use crate::passes::dce;
use crate::proto::{self, Placement};
use crate::rewrite::{self, Builder, Ledger, Term};
use crate::weights::Data;
use crate::{Host, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Statistic {
    /// All its numbers, row by row. `trailing` axes follow the channels: 0 or 1.
    Rows { rank: usize, trailing: usize },
    /// The mean square of each row along the last axis.
    MeanSquares,
    /// How far its numbers go below 0, and how far above.
    Range,
    /// The largest magnitude in each channel of each head, for `[batch, heads, tokens, channels]`.
    CachePeaks,
}

/// A value as a node reads it, or as it is made.
#[derive(Clone, Copy)]
pub struct Probe {
    pub reader: Option<NodeId>,
    pub value: ValueId,
    pub statistic: Statistic,
}

/// The float32 that each probe saw in each run. A list is empty for a branch that is not taken. A loop has no runs.
pub fn observe(mut model: Model, probes: &[Probe], host: &dyn Host) -> Result<Vec<Vec<Data>>> {
    let (graph, mut outputs) = (&mut model.graph, IndexMap::new());
    graph.take_outputs(ScopeId::MAIN);
    let mut attach = |probe: &Probe| {
        let scope = probe.reader.map_or(graph.value(probe.value).scope(), |reader| graph.node(reader).scope());
        let is_reached = scope.ancestors().filter_map(|scope| scope.owner()).all(|owner| owner.op() == Op::If);
        let entry = is_reached.then(|| outputs.entry((scope.id, probe.value, probe.statistic)))?;
        let index = entry.index();
        entry.or_insert_with(|| expose(graph, probe));
        Some(index)
    };
    let indices: Vec<Option<usize>> = probes.iter().map(&mut attach).collect();
    dce::remove_dead_code(graph, &mut Ledger::unrestricted());
    let runs = if outputs.is_empty() { Vec::new() } else { host.observe(proto::encode(&model, &Placement::Indexed))? };
    let seen = |index: usize| runs.iter().map(|run| run[index].clone()).collect();
    Ok(indices.into_iter().map(|index| index.map(seen).unwrap_or_default()).collect())
}

/// The numbers of a short list.
pub fn numbers(list: &Data) -> Result<Vec<f32>> {
    Ok(list.read_all()?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}

/// The largest number that any run has at each place, and at least 0.
pub fn largest(runs: &[Data]) -> Result<Vec<f32>> {
    let mut largest = Vec::new();
    for run in runs {
        let numbers = numbers(run)?;
        largest.resize(largest.len().max(numbers.len()), 0.0);
        largest.iter_mut().zip(numbers).for_each(|(known, number)| *known = number.max(*known));
    }
    Ok(largest)
}

/// Makes the statistic the model's next output, by way of a new output of each If around it.
fn expose(graph: &mut Graph, probe: &Probe) {
    let reader = probe.reader.unwrap_or_else(|| add_reader(graph, probe.value));
    let builder = Builder::new(graph.node(reader));
    let dtype = graph.value(probe.value).dtype().unwrap_or(DType::F32);
    let list = probe.statistic.of(builder.term(graph.value(probe.value), dtype).cast(DType::F32)).into();
    let mut value = rewrite::insert(graph, reader, &list);
    let floats = || Some(Declaration::of_tensor(Some(DType::F32), None));
    while let Some(choice) = graph.value(value).scope().owner().map(|choice| choice.id) {
        for branch in graph.node(choice).subgraphs().map(|branch| branch.id).collect::<Vec<_>>() {
            let empty = Tensor::from_floats(DType::F32, &[0], []);
            let is_own = graph.value(value).scope().id == branch;
            let given = if is_own { value } else { graph.add_constant(branch, "unseen".into(), empty) };
            graph.add_output(branch, given, floats());
        }
        value = graph.add_node_output(choice, "seen".into());
    }
    graph.add_output(ScopeId::MAIN, value, floats());
}

/// A node that reads the value as soon as there is one, and is itself dead.
fn add_reader(graph: &mut Graph, id: ValueId) -> NodeId {
    let place = graph.value(id).place_after_producer();
    let copy = graph.add_simple_node(place, Op::Identity.into(), &[Some(id)], "probe".into());
    graph.value(copy).any_producer().expect("it was just computed").id
}

impl Statistic {
    fn of(self, x: Term) -> Term {
        match self {
            Self::Rows { trailing: 0, .. } => x.reshape(&[-1]),
            Self::Rows { rank, .. } => {
                let rank = rank as i64;
                x.transpose(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>()).reshape(&[-1])
            }
            Self::MeanSquares => (x * x).along(Op::ReduceMean, &[-1]).reshape(&[-1]),
            Self::CachePeaks => x.map(Op::Abs).along(Op::ReduceMax, &[0, 2]).reshape(&[-1]),
            Self::Range => {
                // With a 0, since the value may be empty.
                let all = x.reshape(&[-1]).concat(&[x.number(0.0).reshape(&[1])], 0);
                all.along(Op::ReduceMin, &[0]).map(Op::Neg).concat(&[all.along(Op::ReduceMax, &[0])], 0)
            }
        }
    }
}
