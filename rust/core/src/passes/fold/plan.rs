//! Deciding what to fold, before anything is evaluated.
//!
//! The nodes that depend only on constants fall into connected groups. Only what a group hands to the rest of the
//! graph is stored, so a large intermediate costs nothing, and three Slices of one weight together free it.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::budget::Cutoff;
use super::{Budget, FREE_BYTES, Obstacles, ensure_foldable, footprint, size, work};
use crate::Result;
use crate::ir::{Graph, Node, NodeId, User, Value, ValueId};
use crate::passes::open_scopes;
use crate::rewrite::Ledger;
use crate::weights::checkpoint;

#[derive(Default)]
pub struct Group {
    /// In topological order.
    pub nodes: Vec<NodeId>,
    /// The values that become initializers.
    pub results: Vec<ValueId>,
    growth: i64,
}

/// Foldable nodes in topological order, each with the most bytes that its results can have freed.
type Candidates = IndexMap<NodeId, u64, FxBuildHasher>;

pub fn plan(graph: &Graph, budget: Budget, obstacles: &mut Obstacles, ledger: &Ledger) -> Result<Vec<Group>> {
    obstacles.growth.clear();
    obstacles.crowding.clear();
    let mut candidates = candidates(graph, budget, obstacles, ledger)?;
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let size = footprint(graph);
    let room = budget.limit().saturating_sub(size);
    let mut groups = groups_without(budget.per_result(), graph, &mut candidates, obstacles)?;
    if groups.iter().map(Group::added).sum::<u64>() > room {
        // A result that no run could store must not hold up the small ones that it is connected to.
        groups = groups_without(room.max(budget.renewed(size).allowance()), graph, &mut candidates, obstacles)?;
    }
    let groups = within_growth(groups, graph, room, |added| budget.renewed(size + added).allowance(), obstacles);
    Ok(within_work(groups, graph, budget, budget.renewed(size), obstacles))
}

fn within_growth(
    groups: Vec<Group>,
    graph: &Graph,
    room: u64,
    renewed: impl Fn(u64) -> u64,
    obstacles: &mut Obstacles,
) -> Vec<Group> {
    let cutoff = Cutoff::of(groups.iter().map(Group::added), room, renewed);
    let crowd = groups.iter().map(Group::added).filter(|&added| added <= room).sum();
    let (mut taken, left): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| cutoff.covers(group.added()));
    for group in left {
        for node in group.nodes.iter().map(|&id| graph.node(id)) {
            if node.inputs().all(|input| input.constant().is_ok()) && size::growth(node) <= Some(FREE_BYTES as i64) {
                let results = node.outputs().filter(|it| it.is_used()).map(|it| it.id).collect();
                taken.push(Group { nodes: vec![node.id], results, growth: 0 });
            } else {
                obstacles.growth.insert(node.id, group.added());
                obstacles.crowding.extend((group.added() <= room).then_some((node.id, crowd)));
            }
        }
    }
    taken
}

fn within_work(
    groups: Vec<Group>,
    graph: &Graph,
    budget: Budget,
    next: Budget,
    obstacles: &mut Obstacles,
) -> Vec<Group> {
    let of_group =
        |group: &Group| group.nodes.iter().map(|&id| work::of_node(graph.node(id))).fold(0, u64::saturating_add);
    let (costs, limit): (Vec<u64>, _) = (groups.iter().map(of_group).collect(), work::run_limit(budget.limit()));
    let total = costs.iter().copied().fold(obstacles.work_done, u64::saturating_add);
    let cutoff =
        Cutoff::of(costs.iter().copied(), limit.saturating_sub(obstacles.work_done).max(work::PLAN_FLOOR), |_| {
            work::run_limit(next.limit())
        });
    let mut taken = Vec::new();
    for (group, cost) in groups.into_iter().zip(costs) {
        if cutoff.covers(cost) {
            obstacles.work_done += cost;
            taken.push(group);
        } else {
            group.nodes.iter().for_each(|&node| obstacles.blame_work(node, "this model's folds", total, limit));
        }
    }
    taken
}

fn candidates(graph: &Graph, budget: Budget, obstacles: &mut Obstacles, ledger: &Ledger) -> Result<Candidates> {
    let (mut candidates, most_work) = (Candidates::default(), work::run_limit(budget.limit()).min(work::NODE_LIMIT));
    for node in open_scopes(graph).into_iter().flat_map(|scope| graph.scope(scope).nodes()) {
        let credit = |input: Value| match input.any_producer() {
            Some(producer) => candidates.get(&producer.id).copied(),
            None => input.constant().is_ok().then(|| size::of_constant(input)),
        };
        if let Some(credit) = node.inputs().try_fold(0, |sum: u64, input| Some(sum.saturating_add(credit(input)?)))
            && !node.is_unused()
            && !obstacles.blocks(node.id)
            && ensure_foldable(node, ledger).is_ok()
        {
            checkpoint()?;
            match work::of_node(node) {
                steps if steps > most_work => obstacles.blame_work(node.id, "it", steps, most_work),
                _ => drop(candidates.insert(node.id, credit.saturating_add(size::of_node(node)))),
            }
        }
    }
    Ok(candidates)
}

/// The groups that are left without the results that add more than `most` bytes.
fn groups_without(
    most: u64,
    graph: &Graph,
    candidates: &mut Candidates,
    obstacles: &mut Obstacles,
) -> Result<Vec<Group>> {
    while drop_large_results(graph, candidates, most, obstacles) {
        checkpoint()?;
    }
    Ok(groups(graph, candidates))
}

fn is_read_outside(value: Value, is_inside: impl Fn(NodeId) -> bool) -> bool {
    value.uses().any(|(user, _)| !matches!(user, User::Node(user) if is_inside(user)))
}

/// Backwards, because leaving a node in the graph makes results of its inputs. Says whether any was dropped.
fn drop_large_results(graph: &Graph, candidates: &mut Candidates, most: u64, obstacles: &mut Obstacles) -> bool {
    let before = candidates.len();
    for (&id, &credit) in candidates.iter().rev() {
        let is_inside = |user| candidates.contains_key(&user) && !obstacles.growth.contains_key(&user);
        let stored =
            graph.node(id).outputs().filter(|&output| is_read_outside(output, is_inside)).filter_map(size::of_value);
        let added = stored.sum::<u64>().saturating_sub(credit);
        if added > most {
            obstacles.growth.insert(id, added);
        }
    }
    // Whatever reads a node that stays, stays too.
    candidates.retain(|&id, _| {
        let mut producers = graph.node(id).inputs().filter_map(Value::any_producer);
        if let Some(added) = producers.find_map(|producer| obstacles.growth.get(&producer.id).copied()) {
            obstacles.growth.entry(id).or_insert(added);
        }
        !obstacles.growth.contains_key(&id)
    });
    candidates.len() < before
}

fn groups(graph: &Graph, candidates: &Candidates) -> Vec<Group> {
    let mut sets = DisjointSets((0..candidates.len()).collect());
    let mut first_readers = FxHashMap::default();
    // Small constants such as axes are shared by nodes that have nothing else in common.
    let binds = |input: &Value| input.constant().is_ok_and(|tensor| !tensor.is_small() || input.use_count() == 1);
    for (index, node) in candidates.keys().map(|&id| graph.node(id)).enumerate() {
        for input in node.inputs() {
            match input.any_producer().and_then(|producer| candidates.get_index_of(&producer.id)) {
                Some(producer) => sets.join(producer, index),
                None if binds(&input) => sets.join(*first_readers.entry(input.id).or_insert(index), index),
                None => {}
            }
        }
    }

    let mut groups: IndexMap<usize, Group, FxBuildHasher> = IndexMap::default();
    let is_stored = |value: &Value| is_read_outside(*value, |user| candidates.contains_key(&user));
    for (index, node) in candidates.keys().map(|&id| graph.node(id)).enumerate() {
        let group = groups.entry(sets.root(index)).or_default();
        group.add(node, node.outputs().filter(is_stored));
        let dying = node.inputs().filter(|input| first_readers.remove(&input.id).is_some() && !is_stored(input));
        group.growth -= dying.map(size::of_constant).sum::<u64>() as i64;
    }
    groups.into_values().collect()
}

impl Group {
    fn added(&self) -> u64 {
        self.growth.max(0) as u64
    }

    fn add<'g>(&mut self, node: Node, stored: impl Iterator<Item = Value<'g>>) {
        self.nodes.push(node.id);
        self.growth -= size::of_node(node) as i64;
        for value in stored {
            self.results.push(value.id);
            self.growth += size::as_constant(value).unwrap_or(0) as i64;
        }
    }
}

struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
