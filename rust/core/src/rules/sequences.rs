//! Sequences and optionals whose elements are known.

use crate::ir::{Container, DType, Known, Node, Op, Param, Reason, Tensor, Value, ensure, matches, normalize_axis};
use crate::rewrite::{Patch, Rewrite};

/// Longer sequences are left alone, or building one would copy it for each element.
const MAX_ELEMENTS: usize = 256;
/// The most elements that are listed again while the sequence itself stays.
const MAX_COPIED: usize = 16;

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
        let index = Tensor::from_integers(DType::I64, if split.keeps_dims() { &[1] } else { &[] }, &[index]);
        return Ok(at.make(Op::Gather, [source]).input(1, index).attribute("axis", axis as i64).into());
    };
    // With lengths, the specification ignores `keepdims` and onnxruntime does not.
    matches(split.keeps_dims())?;
    let (start, length) = match (lengths.rank()?, &lengths.integers()?[..]) {
        (0, &[each]) => ensure(index >= 0, "it counts from the end").map(|()| (index.saturating_mul(each), each))?,
        (_, lengths) => {
            let position = position(index, lengths.len())?;
            (lengths[..position].iter().fold(0, |sum: i64, &length| sum.saturating_add(length)), lengths[position])
        }
    };
    let slice = at.make(Op::Slice, [source]).param(Param::Starts, vec![start]);
    Ok(slice.param(Param::Ends, vec![start.saturating_add(length)]).axes([axis]).into())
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
