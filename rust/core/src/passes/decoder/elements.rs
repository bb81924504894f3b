//! What one element of a computed mask can be, for all sizes at once.
//!
//! The element is that of one query and one key, of which only their distance and the key's padding are known. It is
//! followed back to the inputs: positions as formulas, and all else as intervals.

use std::cell::Cell;

use super::Tokens;
use crate::dim::{Bounds, Dim, MAX_SIZE};
use crate::ir::{Class, DType, Known, Node, Op, Reason, Value, matches};

/// No mask is followed through more values.
const MAX_VISITS: usize = 4096;

/// The least and the greatest number. True is 1.
pub type Interval = (f64, f64);
const ANY: Interval = (f64::NEG_INFINITY, f64::INFINITY);
pub const EITHER: Interval = (0.0, 1.0);

#[derive(Clone)]
enum Element {
    Whole(Dim),
    Within(Interval),
}

/// The sizes of a run, which all inputs share, and a place in its scores.
pub struct Frame<'g> {
    tokens: Tokens<'g>,
    pub batch: Dim,
    pub new: Dim,
    past: Dim,
    sequence: Dim,
    query: Dim,
    /// From the key to the query. Unlike other symbols it may be negative, so only `Case::interval` bounds it.
    distance: Dim,
    visits: Cell<usize>,
}

/// What is known of the pair.
#[derive(Clone, Copy)]
pub struct Case<'f> {
    pub frame: &'f Frame<'f>,
    /// How many tokens the key lies before the query.
    pub distance: Bounds,
    /// The key's entry in the input mask.
    pub is_kept: Interval,
}

impl<'g> Frame<'g> {
    pub(super) fn new(tokens: Tokens<'g>) -> Self {
        let size = |axis: usize| tokens.new.shape().ok()?.get(axis).filter(|size| size.fixed().is_some()).cloned();
        let [batch, new] = [0, 1].map(|axis| size(axis).unwrap_or_else(|| Dim::opaque().into_nonzero_size()));
        let [sequence, query] = [&batch, &new].map(|size| if *size == 1 { Dim::ZERO } else { Dim::fresh_size() });
        let (past, distance) = (Dim::fresh_size(), Dim::fresh_size());
        Self { tokens, batch, new, past, sequence, query, distance, visits: Cell::new(0) }
    }

    pub fn total(&self) -> Dim {
        &self.past + &self.new
    }

    fn key(&self) -> Dim {
        &(&self.past + &self.query) - &self.distance
    }

    /// In terms of this frame's sizes.
    fn sized(&self, dim: &Dim) -> Dim {
        let (graph, mask) = (self.tokens.mask.graph, self.tokens.mask.id);
        dim.substitute(&|symbol| {
            let origin = graph.origins.get(&symbol)?;
            match (origin.axis, graph.value(origin.input).rank().ok()?) {
                (0, 2..) => Some(self.batch.clone()),
                (1, 2) if origin.input == mask => Some(self.total()),
                (1, 2 | 3) => Some(self.new.clone()),
                (2, 4) => Some(self.past.clone()),
                _ => None,
            }
        })
    }

    pub fn shape(&self, value: Value) -> Known<Vec<Dim>> {
        Ok(value.shape()?.iter().map(|dim| self.sized(dim)).collect())
    }
}

impl Case<'_> {
    /// The element of a mask that is broadcast to the scores of all heads.
    pub fn of_mask(self, mask: Value) -> Interval {
        let Frame { batch, new, sequence, query, visits, .. } = self.frame;
        visits.set(0);
        let scores = [batch.clone(), Dim::ONE, new.clone(), self.frame.total()];
        let index = [sequence.clone(), Dim::ZERO, query.clone(), self.frame.key()];
        self.interval(&self.broadcast(mask, &scores, &index))
    }

    fn interval(self, element: &Element) -> Interval {
        let whole = match element {
            Element::Whole(whole) => whole,
            Element::Within(interval) => return *interval,
        };
        let at =
            |distance: i64| whole.substitute(&|it| (Dim::from(it) == self.frame.distance).then(|| distance.into()));
        let slope = (&at(1) - &at(0)).fixed().filter(|&slope| &at(0) + &(&self.frame.distance * slope) == *whole);
        let bounds = slope.map_or(Bounds::ANY, |slope| at(0).bounds() + Bounds::exactly(slope) * self.distance);
        (bounds.min as f64, bounds.max as f64)
    }

    fn at(self, value: Value, index: &[Dim]) -> Element {
        let is_affordable = self.frame.visits.replace(self.frame.visits.get() + 1) < MAX_VISITS;
        let unknown = Element::Within(if value.dtype() == Ok(DType::BOOL) { EITHER } else { ANY });
        matches(is_affordable).and_then(|()| self.computed(value, index)).unwrap_or(unknown)
    }

    /// For an operand of a result that has this shape.
    fn broadcast(self, operand: Value, shape: &[Dim], index: &[Dim]) -> Element {
        let aligned = |own: Vec<Dim>| {
            let skipped = shape.len().checked_sub(own.len()).ok_or(Reason::NO_MATCH)?;
            let position = |(own, (size, position)): (&Dim, (&Dim, &Dim))| match own {
                _ if *own == 1 => Ok(Dim::ZERO),
                _ => matches(own == size).map(|()| position.clone()),
            };
            own.iter().zip(shape.iter().zip(index).skip(skipped)).map(position).collect::<Known<Vec<_>>>()
        };
        self.frame.shape(operand).and_then(aligned).map_or(Element::Within(ANY), |index| self.at(operand, &index))
    }

    /// By its place in row-major order, which views and Casts keep.
    fn at_offset(self, value: Value, offset: &Dim) -> Known<Element> {
        let Frame { tokens, sequence, .. } = self.frame;
        if value == tokens.mask {
            let is_of_key = *offset == &(sequence * &self.frame.total()) + &self.frame.key();
            return Ok(Element::Within(if is_of_key { self.is_kept } else { EITHER }));
        }
        if let (Ok(contents), Some(offset)) = (value.contents(), offset.fixed()) {
            return Ok(Element::Whole(self.frame.sized(contents.get(offset as usize).ok_or(Reason::NO_MATCH)?)));
        }
        if let Ok(number) = value.fill().map(|number| number.to_f64()) {
            return Ok(Element::Within((number, number)));
        }
        let node = value.producer()?;
        match node.op() {
            Op::Cast => self.cast(node, self.at_offset(node.input(0), offset)?),
            op => matches(op.class() == Class::View).and_then(|()| self.at_offset(node.input(0), offset)),
        }
    }

    fn computed(self, value: Value, index: &[Dim]) -> Known<Element> {
        let shape = self.frame.shape(value)?;
        let offset = shape.iter().zip(index).fold(Dim::ZERO, |offset, (size, position)| &(&offset * size) + position);
        if let Ok(element) = self.at_offset(value, &offset) {
            return Ok(element);
        }
        let node = value.producer()?;
        let operand = |slot| self.broadcast(node.input(slot), &shape, index);
        let source = |index: &[Dim]| self.at(node.input(0), index);
        match node.op() {
            Op::Cast => self.cast(node, source(index)),
            Op::Expand => Ok(operand(0)),
            Op::Transpose => Ok(source(&node.permutation()?.inverse().apply(index))),
            op if op.class() == Class::View => {
                let (from, mut kept) =
                    (self.frame.shape(node.input(0))?, shape.iter().zip(index).filter(|it| *it.0 != 1));
                let position = |size: &Dim| match size {
                    _ if *size == 1 => Ok(Dim::ZERO),
                    _ => kept.next().filter(|it| it.0 == size).map(|it| it.1.clone()).ok_or(Reason::NO_MATCH),
                };
                Ok(source(&from.iter().map(position).collect::<Known<Vec<_>>>()?))
            }
            Op::Slice => {
                let mut index = index.to_vec();
                for cut in node.slicings()? {
                    let start = self.frame.sized(&cut.start);
                    matches(cut.step == 1 && start.is_nonnegative())?;
                    index[cut.axis] = &index[cut.axis] + &start;
                }
                Ok(source(&index))
            }
            Op::Concat => self.joined(node, index),
            Op::Gather => {
                let (axis, rank) = (node.axis_or(0)?, node.input(1).rank()?);
                let position = self.wrapped(node, axis, self.position(node.input(1), &index[axis..axis + rank])?)?;
                Ok(source(&[&index[..axis], &[position], &index[axis + rank..]].concat()))
            }
            Op::GatherND if !node.flag("batch_dims") => {
                let tuples = self.frame.shape(node.input(1))?;
                let (depth, lead) = tuples.split_last().ok_or(Reason::NO_MATCH)?;
                let (tuple, rest) = index.split_at(lead.len());
                let position = |axis: i64| {
                    self.wrapped(node, axis as usize, self.position(node.input(1), &[tuple, &[axis.into()]].concat())?)
                };
                let positions = (0..depth.fixed().ok_or(Reason::NO_MATCH)?).map(position).collect::<Known<Vec<_>>>()?;
                Ok(source(&[&positions, rest].concat()))
            }
            Op::Range if self.position(node.input(2), &[])? == 1 => {
                Ok(Element::Whole(&self.position(node.input(0), &[])? + &index[0]))
            }
            Op::Trilu => {
                let [.., row, column] = index else { return Err(Reason::NO_MATCH) };
                let border = node.optional_input(1).map_or(Ok(Dim::ZERO), |it| self.position(it, &[]))?;
                let beyond = &(column - row) - &border;
                let (low, high) =
                    self.interval(&Element::Whole(if node.int("upper") == Some(0) { -&beyond } else { beyond }));
                Ok(self.choice(truth(low >= 0.0, high < 0.0), || source(index), || Element::Within((0.0, 0.0))))
            }
            // Only the rows of kept tokens matter, and each has its own token among its keys.
            Op::ReduceMax | Op::ReduceMin if node.keeps_dims() && node.reduced_axes()? == [index.len() - 1] => {
                matches(self.frame.shape(node.input(0))?.last() == Some(&self.frame.total()))?;
                let index = [&index[..index.len() - 1], &[self.frame.key()]].concat();
                let range = |distance, is_kept| {
                    let case = Self { distance, is_kept, ..self };
                    case.interval(&case.at(node.input(0), &index))
                };
                let (own, all) = (
                    range(Bounds::exactly(0), (1.0, 1.0)),
                    hull(range(EVERYWHERE, (0.0, 0.0)), range(EVERYWHERE, (1.0, 1.0))),
                );
                Ok(Element::Within(if node.op() == Op::ReduceMax { (own.0, all.1) } else { (all.0, own.1) }))
            }
            Op::Where => Ok(self.choice(self.interval(&operand(0)), || operand(1), || operand(2))),
            Op::Not => Ok(Element::Within(combine(Op::Sub, (1.0, 1.0), self.interval(&operand(0)))?)),
            _ => matches(node.input_slots().len() == 2).and_then(|()| self.binary(node, operand(0), operand(1))),
        }
    }

    /// An index into this axis of the node's input, which counts from the end if it is negative.
    fn wrapped(self, node: Node, axis: usize, index: Dim) -> Known<Dim> {
        let Frame { past, query, distance, .. } = self.frame;
        // Any key has a position that is not negative.
        let of_key = &(past + query) - &Dim::fresh_size();
        match index.substitute(&|it| (Dim::from(it) == *distance).then(|| of_key.clone())).less_than(&Dim::ZERO) {
            Some(true) => Ok(&index + &self.frame.shape(node.input(0))?[axis]),
            sign => matches(sign.is_some()).map(|()| index),
        }
    }

    fn position(self, value: Value, index: &[Dim]) -> Known<Dim> {
        self.whole(self.at(value, index)).ok_or(Reason::NO_MATCH)
    }

    fn whole(self, element: Element) -> Option<Dim> {
        match element {
            Element::Whole(whole) => Some(whole),
            Element::Within((low, high)) => {
                (low == high && low.fract() == 0.0 && low.abs() <= MAX_SIZE as f64).then(|| (low as i64).into())
            }
        }
    }

    fn choice(self, condition: Interval, yes: impl Fn() -> Element, no: impl Fn() -> Element) -> Element {
        match condition {
            (1.0, _) => yes(),
            (_, 0.0) => no(),
            _ => Element::Within(hull(self.interval(&yes()), self.interval(&no()))),
        }
    }

    fn joined(self, concat: Node, index: &[Dim]) -> Known<Element> {
        let (axis, mut index, mut found) = (concat.axis_or(0)?, index.to_vec(), None);
        for (slot, part) in concat.inputs().enumerate() {
            let beyond = &index[axis] - &self.frame.shape(part)?[axis];
            let (low, high) = self.interval(&Element::Whole(beyond.clone()));
            let is_last = slot + 1 == concat.input_slots().len();
            if low < 0.0 || is_last {
                let own = self.at(part, &index);
                let both = |earlier| Element::Within(hull(self.interval(&earlier), self.interval(&own)));
                found = Some(found.map_or(own.clone(), both));
            }
            if high < 0.0 {
                break;
            }
            index[axis] = beyond;
        }
        found.ok_or(Reason::NO_MATCH)
    }

    fn cast(self, cast: Node, element: Element) -> Known<Element> {
        let (low, high) = self.interval(&element);
        Ok(match cast.output().dtype()? {
            DType::BOOL => Element::Within(truth(low > 0.0 || high < 0.0, (low, high) == (0.0, 0.0))),
            DType::I32 | DType::I64 if !cast.input(0).dtype()?.is_float() => element,
            dtype => matches(dtype.is_float() || cast.input(0).dtype()? == DType::BOOL)
                .map(|()| Element::Within((low, high)))?,
        })
    }

    fn binary(self, node: Node, a: Element, b: Element) -> Known<Element> {
        let is_exact = matches!(node.input(0).dtype()?, DType::I32 | DType::I64);
        let wholes = self.whole(a.clone()).zip(self.whole(b.clone())).filter(|_| is_exact);
        Ok(match (node.op(), wholes) {
            (Op::Add, Some((a, b))) => Element::Whole(&a + &b),
            (Op::Sub, Some((a, b))) => Element::Whole(&a - &b),
            (Op::Mul, Some((a, b))) => Element::Whole(&a * &b),
            (op, Some((a, b))) if node.output().dtype()? == DType::BOOL => {
                Element::Within(combine(op, self.interval(&Element::Whole(&a - &b)), (0.0, 0.0))?)
            }
            (op, _) => Element::Within(combine(op, self.interval(&a), self.interval(&b))?),
        })
    }
}

pub const EVERYWHERE: Bounds = Bounds { min: -MAX_SIZE, max: MAX_SIZE };

fn truth(is_always: bool, is_never: bool) -> Interval {
    (f64::from(u8::from(is_always)), f64::from(u8::from(!is_never)))
}

fn hull(a: Interval, b: Interval) -> Interval {
    (a.0.min(b.0), a.1.max(b.1))
}

fn combine(op: Op, a: Interval, b: Interval) -> Known<Interval> {
    let corners = |apply: fn(f64, f64) -> f64| {
        let all = [apply(a.0, b.0), apply(a.0, b.1), apply(a.1, b.0), apply(a.1, b.1)];
        matches(!all.iter().any(|it| it.is_nan()))
            .map(|()| all.into_iter().map(|it| (it, it)).fold((all[0], all[0]), hull))
    };
    match op {
        Op::Add => corners(|a, b| a + b),
        Op::Sub => corners(|a, b| a - b),
        Op::Mul => corners(|a, b| a * b),
        Op::And | Op::Min => corners(f64::min),
        Op::Max | Op::Or => corners(f64::max),
        Op::Equal => Ok(truth(a == b && a.0 == a.1, a.1 < b.0 || b.1 < a.0)),
        Op::Less => Ok(truth(a.1 < b.0, a.0 >= b.1)),
        Op::LessOrEqual => Ok(truth(a.1 <= b.0, a.0 > b.1)),
        Op::Greater => combine(Op::Less, b, a),
        Op::GreaterOrEqual => combine(Op::LessOrEqual, b, a),
        _ => Err(Reason::NO_MATCH),
    }
}
