//! Operators that a factor can pass, in either direction: `f(x) * scale = f(x * scale)`.

use super::channels::{MISFIT, PerChannel};
use crate::ir::{Class, Known, Node, Op, Reason, Trait, ensure, matches};
use crate::ops::axes;

#[derive(Clone, Copy)]
pub struct Carrier<'g> {
    pub node: Node<'g>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It only moves elements, so an offset passes too.
    Moves,
    Averages,
    /// It compares, so only a factor that keeps the order passes. 0 would make NaN of an infinity that loses.
    Compares,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Toward {
    Operand,
    Result,
}

impl<'g> Carrier<'g> {
    pub fn of(node: Node<'g>) -> Known<Self> {
        matches(node.output_slots().len() == 1)?;
        let kind = match node.op() {
            op if op.is(Trait::Linear) => Kind::Averages,
            op if op.is(Trait::Homogeneous) => Kind::Compares,
            op => {
                matches(op.class() == Class::View || matches!(op, Op::Slice | Op::Transpose)).map(|()| Kind::Moves)?
            }
        };
        Ok(Self { node, kind })
    }

    pub fn passes_offset(self) -> bool {
        self.kind == Kind::Moves
    }

    /// The numbers that do the same on the node's other side.
    pub fn carry(self, numbers: PerChannel, toward: Toward) -> Known<PerChannel> {
        let (node, operand, result) = (self.node, self.node.input(0), self.node.output());
        let keeps_order = || numbers.values().iter().all(|&factor| factor > 0.0);
        ensure(self.kind != Kind::Compares || keeps_order(), "only a positive factor can pass a Relu or a MaxPool")?;
        let Some(trailing) = numbers.trailing() else { return Ok(numbers) };
        let (from, to) = if toward == Toward::Operand { (result, operand) } else { (operand, result) };
        if node.op().class() == Class::View {
            return numbers.reshaped(from, to);
        }
        let axis = from.rank()?.checked_sub(trailing + 1).ok_or(Reason(MISFIT))?;
        let moved = match toward {
            Toward::Operand => axes::source(node, 0, axis).ok().flatten(),
            Toward::Result => axes::destination(node, axis).ok(),
        };
        let moved = moved.ok_or(Reason("a Slice or a pool on the way works along its channels"))?;
        Ok(numbers.at(to.rank()? - 1 - moved))
    }
}
