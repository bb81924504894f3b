//! The one way to watch a model run: name values, and get their statistics.
//!
//! A copy of the model gets nodes that reduce each value to a short list, so that no activation has to be kept. Those
//! lists become its only outputs, and the host runs it.

use indexmap::IndexMap;

use crate::ir::{DType, Declaration, Graph, Model, NodeId, Op, ScopeId, Tensor, ValueId};
use crate::passes::dce;
use crate::proto::{self, Placement};
use crate::rewrite::{self, Builder, Ledger, Term};
use crate::{Host, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Statistic {
    /// Each channel's share of each row's squares, summed over the rows. `trailing` axes follow the channels: 0 or 1.
    Shares { channels: i64, trailing: usize },
    /// How far its numbers go below 0, and how far above.
    Range,
}

/// A value as a node reads it, or as it is made.
#[derive(Clone, Copy)]
pub struct Probe {
    pub reader: Option<NodeId>,
    pub value: ValueId,
    pub statistic: Statistic,
}

/// What each probe saw in all runs together. It sees zeros in a branch that is not taken, and nothing in a loop.
pub fn observe(model: &Model, probes: &[Probe], host: &dyn Host) -> Result<Vec<Option<Vec<f32>>>> {
    let (mut model, mut outputs) = (model.clone(), IndexMap::new());
    let graph = &mut model.graph;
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
    let seen = |(probe, index): (&Probe, Option<usize>)| {
        let lists = index.into_iter().flat_map(|index| runs.iter().map(move |run| run[index].clone()));
        lists.reduce(|all, next| all.into_iter().zip(next).map(|(a, b)| probe.statistic.combine(a, b)).collect())
    };
    Ok(probes.iter().zip(indices).map(seen).collect())
}

/// Makes the statistic the model's next output, by way of a new output of each If around it.
fn expose(graph: &mut Graph, probe: &Probe) {
    let reader = probe.reader.unwrap_or_else(|| add_reader(graph, probe.value));
    let builder = Builder::new(graph.node(reader));
    let dtype = graph.value(probe.value).dtype().unwrap_or(DType::F32);
    let list = probe.statistic.of(builder.term(graph.value(probe.value), dtype).cast(DType::F32)).into();
    let (mut value, length) = (rewrite::insert(graph, reader, &list), probe.statistic.length());
    let floats = || Some(Declaration::of_tensor(Some(DType::F32), None));
    while let Some(choice) = graph.value(value).scope().owner().map(|choice| choice.id) {
        for branch in graph.node(choice).subgraphs().map(|branch| branch.id).collect::<Vec<_>>() {
            let zeros = Tensor::from_floats(DType::F32, &[length], (0..length).map(|_| 0.0));
            let is_own = graph.value(value).scope().id == branch;
            let given = if is_own { value } else { graph.add_constant(branch, "unseen".into(), zeros) };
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
            Self::Shares { channels, trailing } => {
                let squares = x * x;
                let shares = squares / (squares.along(Op::ReduceSum, &[-1 - trailing as i64]) + 1e-30);
                let rows = if trailing > 0 { shares.along(Op::ReduceSum, &[-1]) } else { shares };
                rows.reshape(&[-1, channels]).along(Op::ReduceSum, &[0]).reshape(&[channels])
            }
            Self::Range => {
                // With a 0, since the value may be empty.
                let all = x.reshape(&[-1]).concat(&[x.number(0.0).reshape(&[1])], 0);
                all.along(Op::ReduceMin, &[0]).map(Op::Neg).concat(&[all.along(Op::ReduceMax, &[0])], 0)
            }
        }
    }

    fn length(self) -> i64 {
        match self {
            Self::Shares { channels, .. } => channels,
            Self::Range => 2,
        }
    }

    fn combine(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Shares { .. } => a + b,
            Self::Range => a.max(b),
        }
    }
}
