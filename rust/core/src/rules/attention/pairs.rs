//! The last axis of a tensor as pairs of features: its two halves, or its even and odd places.

use std::ops::Range;

use super::{MAX_STEPS, scaled, unviewed};
use crate::dim::Dim;
use crate::ir::{Known, Node, Op, Reason, Tensor, Value, matches};
use crate::ops::axes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    Halves,
    Interleaved,
}

fn last_size(value: Value) -> Known<i64> {
    value.shape()?.last().and_then(Dim::fixed).ok_or(Reason::NO_MATCH)
}

/// The tensor that `value` is cut from along the last axis, with the range and the step of the cut.
pub fn cut_from(value: Value<'_>) -> Known<(Value<'_>, Range<i64>, i64)> {
    let node = value.producer()?;
    matches(matches!(node.op(), Op::Gather | Op::Slice | Op::Split))?;
    let source = node.input(0);
    let (last, size) = (source.rank()?.checked_sub(1).ok_or(Reason::NO_MATCH)?, last_size(source)?);
    let place = |index: &Dim| index.fixed().map(|index| if index < 0 { index + size } else { index }.clamp(0, size));
    if node.op() == Op::Slice {
        let [cut] = &node.slicings()?[..] else { return Err(Reason::NO_MATCH) };
        let (start, end) = place(&cut.start).zip(place(&cut.end)).ok_or(Reason::NO_MATCH)?;
        return matches(cut.axis == last && cut.step > 0).map(|()| (source, start..end, cut.step));
    }
    matches(node.axis_or(0)? == last)?;
    if node.op() == Op::Gather {
        let [index] = &node.input(1).contents()?[..] else { return Err(Reason::NO_MATCH) };
        return place(index).map(|index| (source, index..index + 1, 1)).ok_or(Reason::NO_MATCH);
    }
    let start: i64 = node.outputs().take_while(|&part| part != value).map(last_size).sum::<Known<_>>()?;
    Ok((source, start..start + last_size(value)?, 1))
}

impl Pairing {
    /// The tensor in which `part` is member `which` of every pair, if each head has `size` features.
    pub fn source(self, part: Value<'_>, which: i64, size: i64) -> Known<Value<'_>> {
        let (source, range, step) = cut_from(unviewed(part))?;
        let own = last_size(source)?;
        matches(match (self, step) {
            (Self::Halves, 1) => own == size && range == (which * size / 2..(which + 1) * size / 2),
            (Self::Interleaved, 1) => own == 2 && range == (which..which + 1),
            (Self::Interleaved, 2) => own == size && range.start == which && range.end >= size - 1 + which,
            _ => false,
        })?;
        Ok(source)
    }

    /// The first and the second members of the pairs that `value` is put together from.
    pub fn joined_at(value: Value<'_>, size: i64) -> Known<(Self, [Value<'_>; 2])> {
        let joined = unviewed(value);
        let concat = joined.produced_by(Op::Concat)?;
        matches(concat.input_slots().len() == 2 && concat.axis_or(0)? + 1 == joined.rank()?)?;
        let members = [concat.input(0), concat.input(1)];
        let sizes = [last_size(members[0])?, last_size(members[1])?];
        matches(sizes[0] == sizes[1] && size % 2 == 0)?;
        if 2 * sizes[0] == size {
            return Ok((Self::Halves, members));
        }
        matches(sizes[0] == 1).map(|()| (Self::Interleaved, members))
    }

    /// Whether both members of every pair of `table` are one number. That may rest on a constant, which is returned
    /// for [`Self::ensure_doubled`], since reading it takes time.
    pub fn doubles(self, mut table: Value<'_>) -> Known<Option<Tensor>> {
        let size = last_size(table)?;
        for _ in 0..MAX_STEPS {
            if let Ok(tensor) = table.constant() {
                return Ok(Some(tensor.clone()));
            }
            let is_joined = Self::joined_at(table, size).is_ok_and(|(pairing, [a, b])| pairing == self && a == b);
            if is_joined || self.repeats_at(table, size) == Ok(true) {
                return Ok(None);
            }
            table = keeping_pairs(table.producer()?)?;
            matches(last_size(table)? == size)?;
        }
        Err(Reason::NO_MATCH)
    }

    /// Whether `table` is a view of an Expand or a Tile that makes each pair of one number.
    fn repeats_at(self, table: Value, size: i64) -> Known<bool> {
        let copies = unviewed(table);
        let node = copies.producer().ok().filter(|node| matches!(node.op(), Op::Expand | Op::Tile));
        let sizes = (last_size(node.ok_or(Reason::NO_MATCH)?.input(0))?, last_size(copies)?);
        Ok(sizes == if self == Self::Halves { (size / 2, size) } else { (1, 2) })
    }

    pub fn ensure_doubled(self, table: &Tensor) -> Known<()> {
        let width = table.dtype().width().ok_or(Reason::NO_MATCH)?;
        let row = table.dims().last().map_or(0, |&size| size as usize * width);
        let pair = if self == Self::Halves { row } else { 2 * width };
        let is_doubled = |pair: &[u8]| pair[..pair.len() / 2] == pair[pair.len() / 2..];
        crate::ir::ensure(pair > 0 && table.data()?.read_all()?.chunks(pair).all(is_doubled), UNEQUAL)
    }
}

pub const UNEQUAL: &str = "the two features of a pair may be turned by different angles";

/// The operand of a node that treats every place on the last axis alike.
fn keeping_pairs(node: Node<'_>) -> Known<Value<'_>> {
    if matches!(node.op(), Op::Div | Op::Mul) {
        return scaled(node).map(|(x, _)| x);
    }
    let last = |value: Value| value.rank().ok()?.checked_sub(1);
    matches(axes::data_slots(node).len() == 1)?;
    let source = axes::source(node, 0, last(node.output()).ok_or(Reason::NO_MATCH)?)?;
    matches(source.is_some() && source == last(node.input(0))).map(|()| node.input(0))
}
