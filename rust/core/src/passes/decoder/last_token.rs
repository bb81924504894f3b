//! Logits for the last token alone. It is selected from the logits, and then as early as tokens are computed apart.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::Tokens;
use crate::ir::{
    DType, Extent, Fact, Graph, Known, Node, NodeId, Op, Place, Reason, ScopeId, Slicing, Tensor, User, Value,
};
use crate::ir::{ValueId, ensure, matches, suffixed};
use crate::ops::axes;
use crate::passes::names::SELECT_EARLY;
use crate::rewrite::{self, Builder, Draft, Expr, Ledger};

const TOKENS: usize = 1;

fn logits(graph: &Graph) -> Known<(usize, Value<'_>)> {
    let found = graph.main().outputs().enumerate().find(|(_, output)| output.name() == "logits");
    found.ok_or(Reason("the model has no output `logits`"))
}

/// With `skips_padding`, each sequence's last token is the last one that the mask keeps.
pub fn keep_last_token(graph: &mut Graph, skips_padding: bool) -> Known<()> {
    let (slot, all) = logits(graph)?;
    let (mut declaration, name, all) =
        (all.scope().declared_outputs().find(|it| it.0 == all).map(|it| it.1.clone()), all.name().to_owned(), all.id);
    let shape = declaration.as_mut().and_then(|it| it.tensor.as_mut()?.shape.as_mut()).filter(|shape| shape.len() == 3);
    let tokens = &mut shape.ok_or(Reason("`logits` is not declared as a batch of tokens of scores"))?[TOKENS].extent;
    if std::mem::replace(tokens, Extent::Value(1)) == Extent::Value(1) {
        return Ok(());
    }
    ensure(graph.value(all).any_producer().is_some(), "`logits` is not computed")?;
    graph.rename(all, suffixed(&name, "of_all_tokens"));
    let last = graph.add_simple_node(Place::End(ScopeId::MAIN), Op::Identity.into(), &[Some(all)], name);
    graph.redirect(User::Output(ScopeId::MAIN), slot, last);
    graph.declare_output(ScopeId::MAIN, slot, declaration);

    let selector = graph.value(last).any_producer().expect("it has just been added").id;
    let draft = match Tokens::of(graph).ok().filter(|_| skips_padding && graph.opset >= 12) {
        Some(tokens) => {
            let first = graph.main().nodes().next().expect("there is the selector");
            let (first, position) = (first.id, last_kept(first, tokens));
            let position = rewrite::insert(graph, first, &position);
            let gather = graph.node(selector).draft().op(Op::GatherND).attribute("batch_dims", 1);
            gather.input(1, graph.value(position))
        }
        None => {
            graph.node(selector).draft().op(Op::Gather).attribute("axis", TOKENS as i64).input(1, Tensor::list(&[-1]))
        }
    };
    rewrite::redraft(graph, selector, &draft);
    Ok(())
}

/// Among the new tokens, as `[batch, 1, 1]`.
fn last_kept(near: Node, tokens: Tokens) -> Expr {
    let builder = Builder::new(near);
    let count = builder.term(tokens.new, DType::I64).shape().slice(0, 1, 2, 1);
    let bounds = [count.map(Op::Neg), builder.list(&[i64::MAX]), builder.list(&[1])];
    let kept = builder.term(tokens.mask, DType::I64).apply(Op::Slice, &bounds, |slice| slice).cast(DType::F32);
    kept.apply(Op::ArgMax, &[], |it| it.attribute("axis", 1).attribute("select_last_index", 1)).unsqueeze([2]).into()
}

/// In one of the forms that [`keep_last_token`] or a user writes, or that the rules make of those.
pub fn selects_last_token(node: Node) -> bool {
    let has_one_token = || node.output().shape().is_ok_and(|shape| shape.len() == 3 && shape[TOKENS] == 1);
    match node.op() {
        Op::GatherND => node.int("batch_dims") == Some(1) && node.input(1).rank() == Ok(3) && has_one_token(),
        Op::Gather => node.axis_or(0) == Ok(TOKENS) && node.input(1).rank() == Ok(1) && has_one_token(),
        Op::Slice => {
            let is_last = |cut: &Slicing| cut.axis == TOKENS && (cut.start == -1 || has_one_token());
            node.input(0).rank() == Ok(3) && matches!(node.slicings().as_deref(), Ok([cut]) if is_last(cut))
        }
        _ => false,
    }
}

/// Moves the selection ahead of all that only the logits need. The graph has its facts.
pub fn select_early(graph: &mut Graph, ledger: &mut Ledger) {
    let Ok(Plan { selector, draft, region, borders }) = Plan::of(graph) else { return };
    ledger.edit_node(graph, &SELECT_EARLY, selector, |graph| {
        for (value, reads) in borders {
            let first = reads.last().expect("a border is read").0;
            let selected = rewrite::insert(graph, first, &draft.clone().input(0, graph.value(value)).into());
            reads.into_iter().for_each(|(reader, slot)| graph.redirect(User::Node(reader), slot, selected));
        }
        for value in region.into_iter().map(|node| graph.node(node).output().id).collect::<Vec<_>>() {
            graph.set_fact(value, Fact::tensor(graph.value(value).fact().dtype, None));
        }
        let patch = rewrite::Patch::forward(graph.node(selector).input(0));
        rewrite::apply(graph, selector, patch);
    });
}

struct Plan {
    selector: NodeId,
    draft: Draft,
    /// The nodes that will see one token.
    region: FxHashSet<NodeId>,
    /// Their operands from outside that have all tokens, each with its reads, the latest first.
    borders: IndexMap<ValueId, Vec<(NodeId, usize)>>,
}

impl Plan {
    fn of(graph: &Graph) -> Known<Self> {
        let selector = logits(graph)?.1.producer()?;
        let is_ready = |value: Value, reader: Node| value.any_producer().is_none_or(|it| it.precedes(reader));
        matches(selects_last_token(selector))?;
        let mut region = FxHashSet::default();
        let mut borders = IndexMap::from([(selector.input(0).id, vec![(selector.id, 0)])]);
        for node in graph.main().nodes().collect::<Vec<_>>().into_iter().rev() {
            let is_wanted =
                |output: Value| borders.get(&output.id).is_some_and(|reads| reads.len() == output.use_count());
            if node.outputs().count() == 1
                && is_wanted(node.output())
                && selector.inputs().skip(1).all(|position| is_ready(position, node))
                && let Ok(slots) = slots_by_token(node)
            {
                borders.shift_remove(&node.output().id);
                region.insert(node.id);
                slots
                    .into_iter()
                    .for_each(|slot| borders.entry(node.input(slot).id).or_default().push((node.id, slot)));
            }
        }
        matches(!region.is_empty()).map(|()| Self { selector: selector.id, draft: selector.draft(), region, borders })
    }
}

/// For a node that computes each token from the same token of the inputs at these slots.
fn slots_by_token(node: Node) -> Known<Vec<usize>> {
    // These state the number of tokens.
    matches(
        node.is_open() && !matches!(node.op(), Op::Expand | Op::Reshape | Op::Slice) && node.output().rank()? == 3,
    )?;
    let mut slots = Vec::new();
    for (slot, input) in node.input_slots().enumerate().filter_map(|(slot, input)| Some((slot, input?))) {
        if let Some(axis) = axes::source(node, slot, TOKENS)? {
            let lead = |value: Value| {
                value.shape().map(|it| it[..2].iter().map(|dim| node.graph.by_name(dim)).collect::<Vec<_>>())
            };
            matches(axis == TOKENS && input.rank()? == 3 && lead(input)? == lead(node.output())?)?;
            slots.push(slot);
        }
    }
    Ok(slots)
}
