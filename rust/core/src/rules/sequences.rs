//! Sequences and optionals whose elements are known.

use crate::dim::{Dim, MAX_SIZE};
use crate::ir::{Container, DType, Known, Node, Op, Param, Reason, Tensor, Value, ensure, matches, normalize_axis};
use crate::rewrite::{Expr, Patch, Rewrite};

/// Longer sequences are left alone, or building one would copy it for each element.
const MAX_ELEMENTS: usize = 256;
/// The most elements that are listed again while the sequence itself stays.
const MAX_COPIED: usize = 16;
const FROM_THE_END: Reason = Reason("it counts from the end");

fn elements(sequence: Value<'_>) -> Known<Vec<Value<'_>>> {
    let node = sequence.producer().ok().filter(|node| matches!(node.op(), Op::SequenceConstruct | Op::SequenceEmpty));
    let node = node.filter(|node| node.input_slots().len() <= MAX_ELEMENTS);
    Ok(node.ok_or(Reason("the sequence's elements are known only at run time"))?.inputs().collect())
}

fn index(node: Node, slot: usize) -> Known<Option<i64>> {
    node.optional_input(slot).map(|index| Ok(index.scalar()?.to_f64() as i64)).transpose()
}

fn position(index: i64, length: usize) -> Known<usize> {
    normalize_axis(index, length).map_err(|_| Reason("its index is out of range"))
}

pub fn known_sequence(node: Node) -> Rewrite {
    if let (Op::SequenceLength, Ok(split)) = (node.op(), node.input(0).produced_by(Op::SplitToSequence)) {
        return Ok(Patch::forward(Tensor::from_integers(DType::I64, &[], &[length_of_split(split)?])));
    }
    let mut elements = elements(node.input(0))?;
    let length = elements.len();
    let is_lookup = matches!(node.op(), Op::SequenceAt | Op::SequenceLength);
    ensure(
        is_lookup || length <= MAX_COPIED || node.input(0).use_count() == 1,
        "a copy of the sequence would grow the file",
    )?;
    match node.op() {
        Op::SequenceLength => return Ok(Patch::forward(Tensor::from_integers(DType::I64, &[], &[length as i64]))),
        Op::SequenceAt => return Ok(Patch::forward(elements[position(index(node, 1)?.unwrap_or(-1), length)?])),
        Op::ConcatFromSequence => {
            ensure(length > 0 && !node.flag("new_axis"), "stacking would take a node for each element")?;
            return Ok(node.draft().op(Op::Concat).without_attribute("new_axis").inputs(elements).into());
        }
        Op::SequenceErase => drop(elements.remove(position(index(node, 1)?.unwrap_or(-1), length)?)),
        _ => match index(node, 2)?.filter(|&index| index != length as i64) {
            Some(index) => elements.insert(position(index, length)?, node.input(1)),
            None => elements.push(node.input(1)),
        },
    }
    if elements.is_empty() {
        let dtype = node.input(0).producer()?.input(0).dtype()?;
        return Ok(node.make(Op::SequenceEmpty, elements).attribute("dtype", dtype).into());
    }
    Ok(node.make(Op::SequenceConstruct, elements).into())
}

pub fn element_of_split(at: Node) -> Rewrite {
    let split = at.input(0).produced_by(Op::SplitToSequence)?;
    let (source, axis, index) = (split.input(0), split.axis_or(0)?, index(at, 1)?.unwrap_or(-1));
    let Some(lengths) = split.optional_input(1) else {
        super::indexing::ensure_gather_takes(source)?;
        let index = Tensor::from_integers(DType::I64, if split.keeps_dims() { &[1] } else { &[] }, &[index]);
        return Ok(at.make(Op::Gather, [source]).input(1, index).attribute("axis", axis as i64).into());
    };
    // With lengths, the specification ignores `keepdims` and onnxruntime does not.
    matches(split.keeps_dims())?;
    let size = source.shape().map_or_else(|_| Dim::fresh_size(), |shape| shape[axis].clone());
    let (start, end) = if lengths.rank()? == 0 {
        let each = lengths.integers()?[0];
        let index = if index < 0 { index + length_of_split(split).map_err(|_| FROM_THE_END)? } else { index };
        (index.saturating_mul(each).into(), index.saturating_add(1).saturating_mul(each).into())
    } else {
        // Each reader of a long list would add it up again.
        let lengths = match lengths.constant() {
            Ok(list) if at.input(0).use_count() <= MAX_COPIED => list.integers()?.into_iter().map(Dim::from).collect(),
            _ => lengths.elements()?,
        };
        let (position, sum) =
            (position(index, lengths.len())?, |parts: &[Dim]| parts.iter().fold(Dim::ZERO, |a, b| a + b));
        // The lengths add up to the size, so a bound is also the size less all that follows it.
        let bound = |at: usize| {
            let (before, after) = (sum(&lengths[..at]), sum(&lengths[at..]));
            match (before.fixed(), after.fixed().or((&size - &before).fixed())) {
                (None, Some(0)) => i64::MAX.into(),
                (None, Some(after)) => (-after).into(),
                _ => before,
            }
        };
        (bound(position), bound(position + 1))
    };
    let (start, end) = Dim::fixed(&start).zip(Dim::fixed(&end)).ok_or(Reason("its bounds depend on a dynamic dim"))?;
    let slice = at.make(Op::Slice, [source]).param(Param::Starts, vec![start]);
    Ok(slice.param(Param::Ends, vec![end]).axes([axis]).into())
}

/// How many elements a SplitToSequence yields. If one length is given for all, the last may be shorter.
fn length_of_split(split: Node) -> Known<i64> {
    let size = || Known::Ok(&split.input(0).shape()?[split.axis_or(0)?]);
    let length = match split.optional_input(1) {
        None => size()?.clone(),
        Some(each) if each.rank()? == 0 => size()?.ceil_div(each.integers()?[0].clamp(1, MAX_SIZE)),
        Some(lengths) => lengths.shape()?[0].clone(),
    };
    length.fixed().ok_or(Reason("the sequence's elements are known only at run time"))
}

/// For lists of lengths that are too long, or too dynamic, for each element to become a Slice.
pub fn sequence_to_split(last: Node) -> Rewrite {
    let sequence = last.input(0);
    let cut = sequence.produced_by(Op::SplitToSequence)?;
    let lengths = cut.optional_input(1).filter(|lengths| lengths.rank() == Ok(1)).ok_or(Reason::NO_MATCH)?;
    matches(cut.keeps_dims())?;
    ensure(is_last_reader(last, sequence), "the sequence is read later too")?;
    let is_lookup = |node: Node| node.op() == Op::SequenceAt && node.scope() == cut.scope();
    ensure(!sequence.is_output() && sequence.readers().all(is_lookup), "the sequence is read as a whole too")?;
    let split = last.make(Op::Split, [cut.input(0)]).attribute("axis", cut.int("axis").unwrap_or(0));
    let split = match Param::Split.slot(Op::Split, last.opset()) {
        Some(slot) if lengths.dtype()? == DType::I64 => split.input(slot, lengths),
        _ => split.param(Param::Split, lengths.integers()?),
    };
    // Each output takes room in the file.
    let count = length_of_split(cut)? as usize;
    ensure(count <= MAX_COPIED.max(4 * sequence.use_count()), "few of its elements are read")?;
    let parts = split.outputs(count);
    let part = |at: Node| Ok(parts[position(index(at, 1)?.unwrap_or(-1), count)?].clone());
    let results: Vec<Expr> = sequence.readers().map(part).collect::<Known<_>>()?;
    Ok(Patch::replacing(last, sequence.readers().map(Node::output).zip(results)))
}

/// A later reader is looked for among the next nodes and among the uses in turn. It is soon found in one or the
/// other, so thousands of readers can each ask.
fn is_last_reader(node: Node, value: Value) -> bool {
    let mut following = std::iter::successors(node.next(), |node| node.next());
    value.readers().all(|reader| {
        let is_later = reader.scope() == node.scope() && node.precedes(reader);
        !is_later && following.next().is_none_or(|next| next.optional_input(0) != Some(value))
    })
}

pub fn known_optional(node: Node) -> Rewrite {
    let element = match node.optional_input(0) {
        Some(plain) if plain.dtype().is_ok() || matches!(plain.fact().container, Some(Container::Sequence(_))) => {
            Some(plain)
        }
        Some(optional) => optional.produced_by(Op::Optional)?.optional_input(0),
        None => None,
    };
    if node.op() == Op::OptionalHasElement {
        return Ok(Patch::forward(Tensor::from_integers(DType::BOOL, &[], &[element.is_some().into()])));
    }
    Ok(Patch::forward(element.ok_or(Reason("the optional is empty"))?))
}
