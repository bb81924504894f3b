//! Putting the nodes of a scope in topological order.

use crate::Result;
use crate::error::invalid;
use crate::ir::{Graph, NodeId, Place, ScopeId};

/// Moves a node only if it must: each comes right after those that it waits for.
///
/// `nodes` have consecutive ids, and `dependencies` pairs each, in that order, with those that it reads.
pub fn sort(graph: &mut Graph, scope: ScopeId, nodes: &[NodeId], dependencies: &[(NodeId, NodeId)]) -> Result<()> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        Unseen,
        Waiting,
        Placed,
    }

    if dependencies.iter().all(|(reader, read)| read < reader) {
        return Ok(());
    }
    let index = |node: NodeId| node.index() - nodes[0].index();
    let reads = |node: NodeId| {
        let rest = &dependencies[dependencies.partition_point(|pair| pair.0 < node)..];
        rest.iter().take_while(move |pair| pair.0 == node).map(|pair| pair.1)
    };
    let mut marks = vec![Mark::Unseen; nodes.len()];
    let mut path = Vec::new();
    for &root in nodes {
        let mut next = Some(root);
        loop {
            match next.map(|node| (node, marks[index(node)])) {
                Some((_, Mark::Placed)) => {}
                Some((node, Mark::Waiting)) => {
                    invalid!("the graph has a cycle through {}", graph.node(node).describe())
                }
                Some((node, Mark::Unseen)) => {
                    marks[index(node)] = Mark::Waiting;
                    path.push((node, reads(node)));
                }
                None => {
                    let (node, _) = path.pop().expect("a node has run out of dependencies");
                    marks[index(node)] = Mark::Placed;
                    graph.move_node(node, Place::End(scope));
                }
            }
            let Some((_, rest)) = path.last_mut() else { break };
            next = rest.next();
        }
    }
    Ok(())
}
