//! Unique names for values and nodes. In the IR, names are only labels.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Name, Node, NodeId, Scope, Value, ValueId, suffixed};

pub enum Names {
    /// The labels, but for those that had to change.
    Own { values: FxHashMap<ValueId, Name>, nodes: FxHashMap<NodeId, Name> },
    /// Ids, by which the entities can be recognised in what another tool makes of the model.
    Tags,
}

pub fn tag(index: usize) -> Name {
    format!("#{index}").into()
}

pub fn untag(name: &[u8]) -> Option<usize> {
    str::from_utf8(name.strip_prefix(b"#")?).ok()?.parse().ok()
}

impl Names {
    pub fn unique<'g>(roots: impl Iterator<Item = Scope<'g>>) -> Self {
        let mut namer = Namer::default();
        roots.for_each(|root| namer.scope(root));
        Self::Own { values: namer.values, nodes: namer.nodes }
    }

    pub fn of_value<'a>(&'a self, value: Value<'a>) -> Cow<'a, Name> {
        match self {
            Self::Own { values, .. } => Cow::Borrowed(values.get(&value.id).unwrap_or(value.name())),
            Self::Tags => Cow::Owned(tag(value.id.index())),
        }
    }

    pub fn of_node<'a>(&'a self, node: Node<'a>) -> Cow<'a, Name> {
        match self {
            Self::Own { nodes, .. } => Cow::Borrowed(nodes.get(&node.id).unwrap_or(&node.label().name)),
            Self::Tags => Cow::Owned(tag(node.id.index())),
        }
    }
}

/// The names of one scope.
struct Level<'g> {
    labels: FxHashSet<&'g Name>,
    made: FxHashSet<Name>,
}

impl Level<'_> {
    fn has(&self, name: &Name) -> bool {
        self.labels.contains(name) || self.made.contains(name)
    }
}

#[derive(Default)]
struct Namer<'g> {
    /// The names of the scope being named and of those around it. Sibling scopes may share names.
    visible: Vec<Level<'g>>,
    /// The last suffix given to each stem.
    suffixes: FxHashMap<&'g Name, u64>,
    values: FxHashMap<ValueId, Name>,
    nodes: FxHashMap<NodeId, Name>,
}

impl<'g> Namer<'g> {
    fn scope(&mut self, scope: Scope<'g>) {
        let named_nodes = scope.nodes().filter(|node| !node.label().name.is_empty());
        let outer = std::mem::take(&mut self.visible);
        let renamed = self.claim(named_nodes.map(|node| (node.id, &node.label().name)).collect());
        self.nodes.extend(renamed);
        self.visible = outer;

        // The interface comes first, and older values before those that rewrites have added.
        let mut values: Vec<_> =
            scope.values().map(|value| (!value.is_input() && !value.is_output(), value.id, value.name())).collect();
        values.sort_unstable_by_key(|&(is_inner, id, _)| (is_inner, id));
        let renamed = self.claim(values.into_iter().map(|(_, id, name)| (id, name)).collect());
        self.values.extend(renamed);
        scope.nodes().flat_map(Node::subgraphs).for_each(|subgraph| self.scope(subgraph));
        self.visible.pop();
    }

    /// Opens a level of names. Each goes to the first who wants it; the others are returned with new ones.
    fn claim<Id>(&mut self, mut wishes: Vec<(Id, &'g Name)>) -> Vec<(Id, Name)> {
        let labels = FxHashSet::with_capacity_and_hasher(wishes.len(), Default::default());
        let mut level = Level { labels, made: FxHashSet::default() };
        let is_visible = |name: &Name| self.visible.iter().any(|outer| outer.has(name));
        wishes.retain(|(_, name)| is_visible(name) || !level.labels.insert(name));
        let mut renamed = Vec::new();
        for (id, stem) in wishes {
            let suffix = self.suffixes.entry(stem).or_default();
            let name = loop {
                *suffix += 1;
                let candidate = suffixed(stem, *suffix);
                if !is_visible(&candidate) && !level.has(&candidate) {
                    break candidate;
                }
            };
            level.made.insert(name.clone());
            renamed.push((id, name));
        }
        self.visible.push(level);
        renamed
    }
}
