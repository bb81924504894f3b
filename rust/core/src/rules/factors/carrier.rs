//! Operators that a factor can pass, in either direction: `f(x) * scale = f(x * scale)`.

use super::channels::PerChannel;
use crate::ir::{Class, Known, Node, Op, Slicing, ensure, matches};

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
            Op::AveragePool | Op::GlobalAveragePool => Kind::Averages,
            Op::GlobalMaxPool | Op::LeakyRelu | Op::MaxPool | Op::PRelu | Op::Relu => Kind::Compares,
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
        let is_whole = match (node.op(), toward) {
            (Op::LeakyRelu | Op::PRelu | Op::Relu, _) => true,
            (Op::Transpose, Toward::Operand) => return numbers.transposed(&node.permutation()?.inverse()),
            (Op::Transpose, Toward::Result) => return numbers.transposed(&node.permutation()?),
            (Op::Slice, _) => {
                let (from, to) = (operand.shape()?, result.shape()?);
                let keeps = |Slicing { axis, step, .. }| {
                    axis + trailing + 1 != from.len() || (step == 1 && from[axis] == to[axis])
                };
                node.slicings()?.into_iter().all(keeps)
            }
            (_, Toward::Operand) if self.kind == Kind::Moves => return numbers.reshaped(result, operand),
            (_, Toward::Result) if self.kind == Kind::Moves => return numbers.reshaped(operand, result),
            _ => trailing + 2 == operand.rank()?,
        };
        ensure(is_whole, "a Slice or a pool on the way works along its channels").map(|()| numbers)
    }
}
