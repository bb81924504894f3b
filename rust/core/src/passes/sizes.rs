//! Integer tensors with equal symbolic contents are one value, whichever tensor's Shape they came from.
//!
//! Values are shared within a scope only. A merged decoder's unused cache is fed with dummy sizes, so a branch may
//! take a dim only from an input that it reads itself.

use rustc_hash::FxHashMap;

use crate::dim::Dim;
use crate::ir::{DType, Fact, Node, Op, ScopeId, Tensor, Value, ValueId};
use crate::rewrite::{Expr, Patch};
use crate::targets::protected::frames_group_norm;

/// Longer lists are not shapes, and are not rebuilt.
const MAX_ENTRIES: usize = 16;
/// How far back the search for nodes that would die goes.
const MAX_SAVINGS: usize = 32;

#[derive(Default)]
pub struct Sizes {
    by_fact: FxHashMap<(ScopeId, Fact), ValueId>,
    /// For each dim, the output of a Shape node that has it.
    holders: FxHashMap<(ScopeId, Dim), ValueId>,
}

/// The output of a node, if its contents are known and not all fixed.
fn symbolic_output(node: Node<'_>) -> Option<(Value<'_>, &[Dim])> {
    let output = node.optional_output(0).filter(|_| node.output_slots().len() == 1 && node.op() != Op::Identity)?;
    let contents = output.contents().ok().filter(|contents| contents.iter().any(|dim| dim.fixed().is_none()))?;
    Some((output, contents))
}

impl Sizes {
    pub fn remember(&mut self, node: Node) {
        let Some((output, contents)) = symbolic_output(node) else { return };
        self.by_fact.insert((node.scope().id, output.fact().clone()), output.id);
        for dim in contents.iter().filter(|_| node.op() == Op::Shape) {
            let holder = self.holders.entry((node.scope().id, dim.clone())).or_insert(output.id);
            if node.graph.value(*holder).is_removed() {
                *holder = output.id;
            }
        }
    }

    fn find<'g>(&self, near: Node<'g>, fact: Fact) -> Option<Value<'g>> {
        self.by_fact.get(&(near.scope().id, fact)).map(|&id| near.graph.value(id)).filter(|value| !value.is_removed())
    }

    fn find_list<'g>(&self, near: Node<'g>, dims: &[Dim]) -> Option<Value<'g>> {
        let list = Fact::tensor(Some(DType::I64), Some([Dim::from(dims.len() as i64)].into()));
        self.find(near, Fact { contents: Some(dims.into()), ..list })
    }

    pub fn reuse(&self, node: Node) -> Option<Patch> {
        let twin = self.find(node, symbolic_output(node)?.0.fact().clone());
        twin.filter(|_| !frames_group_norm(node)).map(Patch::forward)
    }

    /// Another way to the same result, if it takes fewer nodes.
    pub fn shorten(&self, node: Node) -> Option<Patch> {
        let Some((output, contents)) = symbolic_output(node) else { return self.resolved_target(node) };
        if output.dtype() != Ok(DType::I64) || contents.len() > MAX_ENTRIES || frames_group_norm(node) {
            return None;
        }
        let routes = match output.rank().ok()? {
            0 => [self.picked(node, &contents[..1], &[]), None],
            1 => [false, true].map(|picks_runs| self.list(node, contents, picks_runs)),
            _ => return None,
        };
        let patches = routes.into_iter().flatten().map(Patch::from).map(|patch| (patch.gain(node, MAX_SAVINGS), patch));
        patches.filter(|(gain, _)| *gain > 0).max_by_key(|(gain, _)| *gain).map(|(_, patch)| patch)
    }

    /// A Reshape's target with -1 worked out is often a Shape that is there already.
    fn resolved_target(&self, reshape: Node) -> Option<Patch> {
        let target = reshape.optional_input(1).filter(|target| {
            reshape.op() == Op::Reshape && target.constant().is_err() && !frames_group_norm(reshape)
        })?;
        let (stated, from, to) =
            (target.contents().ok()?, reshape.input(0).shape().ok()?, reshape.output().shape().ok()?);
        let is_safe =
            |axis: usize| stated[axis] == to[axis] || to[axis].is_nonzero() || from.get(axis) == Some(&to[axis]);
        let resolved = self.find_list(reshape, to).filter(|_| **stated != *to && (0..to.len()).all(is_safe))?;
        Some(Patch::rewire(reshape, 1, resolved))
    }

    /// One Gather from a Shape that has all of `dims`.
    fn picked(&self, near: Node, dims: &[Dim], index_dims: &[i64]) -> Option<Expr> {
        let holder = near.graph.value(*self.holders.get(&(near.scope().id, dims[0].clone()))?);
        let held = holder.contents().ok()?;
        let indices: Vec<i64> =
            dims.iter().map(|dim| held.iter().position(|own| own == dim).map(|at| at as i64)).collect::<Option<_>>()?;
        Some(near.make(Op::Gather, [holder]).input(1, Tensor::from_integers(DType::I64, index_dims, &indices)).into())
    }

    /// `dims` as a Concat of the longest pieces at hand.
    fn list(&self, near: Node, mut dims: &[Dim], picks_runs: bool) -> Option<Expr> {
        let mut pieces = Vec::new();
        while !dims.is_empty() {
            let piece = |run: &[Dim]| {
                let constant = || crate::ir::fixed_dims(run).map(|values| Tensor::list(&values).into());
                let picked = || (picks_runs || run.len() == 1).then(|| self.picked(near, run, &[run.len() as i64]))?;
                let unsqueezed = || {
                    let scalar = Fact { contents: Some(run.into()), ..Fact::tensor(Some(DType::I64), Some([].into())) };
                    Some(near.make(Op::Unsqueeze, [self.find(near, scalar)?]).axes([0]).into())
                };
                constant().or_else(|| self.find_list(near, run).map(Expr::from)).or_else(picked).or_else(unsqueezed)
            };
            let (length, piece) = (1..=dims.len()).rev().find_map(|length| Some((length, piece(&dims[..length])?)))?;
            pieces.push(piece);
            dims = &dims[length..];
        }
        if pieces.len() == 1 { pieces.pop() } else { Some(near.make(Op::Concat, pieces).attribute("axis", 0).into()) }
    }
}
