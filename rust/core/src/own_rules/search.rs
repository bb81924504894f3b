//! Finding a function's nodes in the graph, by their operators and how they are wired.

use super::side::{Call, Role, Side};
use crate::ir::{Known, Node, Op, Reason, Status, Tensor, User, Value, ensure, matches};

/// How many nodes one search may try. Each commutative node can double them.
const MAX_TRIES: usize = 20_000;
/// Passing over so many readers of a value takes about as long as one try.
const READERS_PER_TRY: usize = 32;

/// What stands for each call and each value of a function, as far as it is found.
#[derive(Clone)]
pub struct Found<'g> {
    /// The last of the nodes.
    pub anchor: Node<'g>,
    nodes: Vec<Option<Node<'g>>>,
    values: Vec<Option<Value<'g>>>,
    /// Each place at which the function reads a constant. Equal constants need not be one value in the model.
    pub constants: Vec<Literal<'g>>,
}

#[derive(Clone)]
pub struct Literal<'g> {
    /// Among the function's values.
    pub index: usize,
    /// Whether the function casts it to the type of another value.
    pub is_cast: bool,
    pub tensor: Tensor,
    pub reader: Node<'g>,
    pub slot: usize,
}

impl<'g> Found<'g> {
    /// Each with the index of its call.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, Node<'g>)> {
        self.nodes.iter().enumerate().filter_map(|(call, node)| Some((call, (*node)?)))
    }

    pub fn has(&self, node: Node<'g>) -> bool {
        self.nodes.contains(&Some(node))
    }

    pub fn value(&self, index: usize) -> Option<Value<'g>> {
        self.values[index]
    }

    fn bind(&mut self, index: usize, value: Value<'g>) -> Known<()> {
        matches(*self.values[index].get_or_insert(value) == value)
    }
}

/// The first match that ends at `anchor` and that `accept` takes, or else the first reason that it gave.
/// `charge` is told of the tries beyond those that a straight match takes, and may end the search.
pub fn first<'g, T>(
    side: &Side,
    anchor: Node<'g>,
    charge: &dyn Fn(usize) -> Known<()>,
    accept: impl Fn(&Found<'g>) -> Known<T>,
) -> Known<T> {
    let (nodes, values) = (vec![None; side.calls.len()], vec![None; side.values.len()]);
    let nothing = Found { anchor, nodes, values, constants: Vec::new() };
    let mut search = Search { side, accept: &accept, charge, tries: 0 };
    any(side.roots().rev(), |root| search.place(&nothing, root, anchor))
}

fn any<I, T>(choices: impl IntoIterator<Item = I>, mut attempt: impl FnMut(I) -> Known<T>) -> Known<T> {
    let mut reason = Reason::NO_MATCH;
    for choice in choices {
        match attempt(choice) {
            Err(other) => reason = reason.or(other.0),
            success => return success,
        }
    }
    Err(reason)
}

struct Search<'a, 'g, T> {
    side: &'a Side,
    accept: &'a dyn Fn(&Found<'g>) -> Known<T>,
    charge: &'a dyn Fn(usize) -> Known<()>,
    tries: usize,
}

impl<'g, T> Search<'_, 'g, T> {
    /// Goes on with `node` standing for the call `at`.
    fn place(&mut self, found: &Found<'g>, at: usize, node: Node<'g>) -> Known<T> {
        let call = &self.side.calls[at];
        matches(node.op_type() == call.op_type && node.domain() == call.domain && node.status() == Status::Sound)?;
        matches(node.scope() == found.anchor.scope() && !found.anchor.precedes(node) && !found.has(node))?;
        self.tries += 1;
        ensure(self.tries <= MAX_TRIES, "the search for its nodes has too many ways to go")?;
        (self.charge)(usize::from(self.tries > 2 * self.side.calls.len()))?;
        // Equal operands, on either side, would only repeat the search.
        let is_commutative = commutes(node.op())
            && matches!(call.inputs[..], [first, second] if first != second)
            && node.optional_input(0) != node.optional_input(1);
        any([false, true].into_iter().filter(|&is_swapped| is_commutative || !is_swapped), |is_swapped| {
            let mut found = found.clone();
            found.nodes[at] = Some(node);
            self.bind_outputs(&mut found, call, node)?;
            self.bind_inputs(&mut found, call, node, is_swapped)?;
            self.extend(&found)
        })
    }

    fn extend(&mut self, found: &Found<'g>) -> Known<T> {
        let calls = self.side.calls.iter().enumerate().rev();
        let mut open = calls.filter(|&(at, call)| found.nodes[at].is_none() && self.cast_constant(call).is_none());
        let bound = |slots: &[Option<usize>]| slots.iter().flatten().find_map(|&index| found.values[index]);
        // A value has one producer and many readers, so the search goes backwards for as long as it can.
        if let Some((at, result)) = open.clone().find_map(|(at, call)| Some((at, bound(&call.outputs)?))) {
            return self.place(found, at, result.any_producer().ok_or(Reason::NO_MATCH)?);
        }
        let Some((at, operand)) = open.clone().find_map(|(at, call)| Some((at, bound(&call.inputs)?))) else {
            return matches(open.next().is_none()).and_then(|()| (self.accept)(found));
        };
        let readers = operand.uses().filter_map(|(user, _)| if let User::Node(id) = user { Some(id) } else { None });
        let mut readers: Vec<Node> = readers.map(|id| operand.graph.node(id)).collect();
        (self.charge)(readers.len() / READERS_PER_TRY)?;
        readers.retain(|reader| reader.scope() == found.anchor.scope());
        readers.sort_by(|a, b| a.precedes(*b).cmp(&b.precedes(*a)));
        readers.dedup();
        any(readers, |reader| self.place(found, at, reader))
    }

    fn bind_outputs(&self, found: &mut Found<'g>, call: &Call, node: Node<'g>) -> Known<()> {
        let count_matters = matches!(node.op(), Op::BatchNormalization | Op::Split | Op::Unknown);
        matches(!count_matters || node.output_slots().len() == call.outputs.len())?;
        let mut named = call.outputs.iter().enumerate().filter_map(|(slot, index)| Some((slot, (*index)?)));
        named.try_for_each(|(slot, index)| found.bind(index, node.optional_output(slot).ok_or(Reason::NO_MATCH)?))
    }

    fn bind_inputs(&self, found: &mut Found<'g>, call: &Call, node: Node<'g>, is_swapped: bool) -> Known<()> {
        matches(node.input_slots().skip(call.inputs.len()).all(|extra| extra.is_none()))?;
        for (position, &index) in call.inputs.iter().enumerate() {
            let slot = position ^ usize::from(is_swapped);
            let (Some(index), Some(value)) = (index, node.optional_input(slot)) else {
                matches(index.is_none() && node.optional_input(slot).is_none())?;
                continue;
            };
            let literal = match self.side.values[index] {
                Role::Input => None,
                Role::Constant(_) => Some((index, false)),
                Role::Result(at) => self.cast_constant(&self.side.calls[at]).map(|constant| (constant, true)),
            };
            let Some((index, is_cast)) = literal else {
                found.bind(index, value)?;
                continue;
            };
            let tensor =
                constant(value).or_else(|_| if is_cast { cast_constant(value) } else { Err(Reason::NO_MATCH) })?;
            found.constants.push(Literal { index, is_cast, tensor, reader: node, slot });
        }
        Ok(())
    }

    /// `CastLike(constant, x)` is how a function writes a constant of any type. It stands for no node of its own.
    fn cast_constant(&self, call: &Call) -> Option<usize> {
        let is_inner = !call.outputs.iter().flatten().any(|output| self.side.outputs.contains(output));
        let source = call.inputs.first()?.filter(|_| call.is(Op::CastLike) && is_inner)?;
        matches!(self.side.values[source], Role::Constant(_)).then_some(source)
    }
}

fn constant(value: Value) -> Known<Tensor> {
    value.constant().cloned().or_else(|_| value.produced_by(Op::Constant)?.constant_value())
}

/// What a model has for `CastLike(constant, x)` before that is folded.
fn cast_constant(value: Value) -> Known<Tensor> {
    let source = constant(value.produced_by(Op::CastLike)?.input(0))?;
    matches(source.is_small() && source.dtype().is_float() && value.dtype().is_ok_and(|it| it.is_float()))?;
    Ok(Tensor::from_numbers(value.dtype()?, source.dims(), source.numbers()?))
}

fn commutes(op: Op) -> bool {
    use Op::*;
    matches!(op, Add | And | BitwiseAnd | BitwiseOr | BitwiseXor | Equal | Max | Mean | Min | Mul | Or | Sum | Xor)
}
