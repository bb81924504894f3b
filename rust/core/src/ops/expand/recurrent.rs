//! RNN, GRU and LSTM of a fixed length, unrolled.

use super::{Expansion, ensure_few_steps, fixed_size};
use crate::ir::{AttributeValue, Known, Node, Op, Reason, Trait, ensure};
use crate::rewrite::{Builder, Rewrite, Term};

pub fn of(op: Op) -> Option<Expansion> {
    op.is(Trait::Recurrent).then_some(unroll)
}

/// One direction of a layer. States are `[1, batch, hidden]`, and `None` while they are still zeros.
struct Cell<'s> {
    node: Node<'s>,
    hidden: i64,
    /// Transposed, so that the gates run along its columns. A GRU's is in two parts, of which the last is the candidate's.
    recurrence: Vec<Term<'s>>,
    /// A GRU's bias for the candidate's recurrence, which the reset gate may scale.
    inner_bias: Option<Term<'s>>,
    peepholes: Option<Vec<Term<'s>>>,
    activations: Vec<Op>,
    state: Option<Term<'s>>,
    memory: Option<Term<'s>>,
}

fn unroll(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    ensure(!node.flag("input_forget"), "its input and forget gates are coupled")?;
    let batch_first = node.flag("layout");
    let by_step = |term| if batch_first { Term::transpose(term, &[1, 0, 2]) } else { term };
    let (steps, hidden) = (fixed_size(node.input(0), batch_first.into())?, fixed_size(node.input(2), 2)?);
    let (directions, width) = (fixed_size(node.input(2), 0)?, fixed_size(node.input(2), 1)?);
    let is_whole = node.optional_input(4).is_none_or(|lengths| lengths.is_filled_with(steps as f64));
    ensure(is_whole, "its sequences have lengths of their own")?;
    ensure_few_steps(steps).and(ensure(directions <= 2, "it has more than two directions"))?;
    let (mut sequences, mut states, mut memories) = (Vec::new(), Vec::new(), Vec::new());
    for direction in 0..directions {
        let own = |slot| builder.optional_input(slot).map(|it| it.map(|all| all.at(0, direction)));
        let initial = |slot| -> Known<_> {
            let given = node.optional_input(slot).filter(|state| !state.is_filled_with(0.0));
            given.map(|all| Ok(by_step(builder.value(all)?).slice(0, direction, direction + 1, 1))).transpose()
        };
        let weight = |slot| builder.input(slot).map(|all| all.at(0, direction).transpose(&[1, 0]));
        let (mut gates, mut inner_bias) = (by_step(builder.input(0)?).with(Op::MatMul, weight(1)?), None);
        if let Some(bias) = own(3)? {
            let mut recurrent = bias.slice(0, width, 2 * width, 1);
            if node.op() == Op::GRU && node.flag("linear_before_reset") {
                inner_bias = Some(recurrent.slice(0, 2 * hidden, width, 1));
                recurrent =
                    recurrent.slice(0, 0, 2 * hidden, 1).concat(&[builder.filled(bias.dtype, &[hidden], 0.0)], 0);
            }
            gates = gates + (bias.slice(0, 0, width, 1) + recurrent);
        }
        let (activations, state, memory) = (activations(node, direction as usize)?, initial(5)?, initial(6)?);
        let recurrence = match node.op() {
            Op::GRU => weight(2)?.split(1, &[2 * hidden, hidden]),
            _ => vec![weight(2)?],
        };
        let peepholes = own(7)?.map(|all| all.split(0, &[hidden; 3]));
        let mut cell = Cell { node, hidden, recurrence, inner_bias, peepholes, activations, state, memory };
        let mut inputs = gates.split(0, &vec![1; steps as usize]);
        let is_reverse = direction == 1 || node.text_or("direction", "") == "reverse";
        let turn = |terms: &mut Vec<Term>| {
            if is_reverse {
                terms.reverse()
            }
        };
        turn(&mut inputs);
        let mut outputs: Vec<Term> = inputs.into_iter().map(|gates| cell.step(gates)).collect();
        turn(&mut outputs);
        sequences.push(builder.concat(&outputs, 0).unsqueeze([1]));
        states.extend(cell.state);
        memories.extend(cell.memory.or(cell.state));
    }
    let sequence = builder.concat(&sequences, 1);
    let sequence = if batch_first { sequence.transpose(&[2, 0, 1, 3]) } else { sequence };
    Ok(builder.outputs(&[sequence, by_step(builder.concat(&states, 0)), by_step(builder.concat(&memories, 0))]))
}

fn activations(node: Node, direction: usize) -> Known<Vec<Op>> {
    let defaults: &[Op] = match node.op() {
        Op::RNN => &[Op::Tanh],
        Op::GRU => &[Op::Sigmoid, Op::Tanh],
        _ => &[Op::Sigmoid, Op::Tanh, Op::Tanh],
    };
    let Some(AttributeValue::Strings(names)) = node.attribute("activations") else { return Ok(defaults.to_vec()) };
    let plain = |name: &[u8]| {
        [Op::Relu, Op::Sigmoid, Op::Softplus, Op::Softsign, Op::Tanh]
            .into_iter()
            .find(|op| name.eq_ignore_ascii_case(op.name().as_bytes()))
    };
    let own = names.chunks_exact(defaults.len()).nth(direction);
    own.and_then(|own| own.iter().map(|name| plain(name)).collect())
        .ok_or(Reason("an activation of it takes parameters"))
}

impl<'s> Cell<'s> {
    /// `input` is what the step's input gives to all gates.
    fn step(&mut self, input: Term<'s>) -> Term<'s> {
        let all_gates = || self.state.map_or(input, |state| input + state.with(Op::MatMul, self.recurrence[0]));
        let state = match self.node.op() {
            Op::RNN => self.activate(0, all_gates()),
            Op::GRU => self.gated(input),
            _ => self.remembering(all_gates()),
        };
        *self.state.insert(state)
    }

    fn activate(&self, index: usize, x: Term<'s>) -> Term<'s> {
        let clipped = |bound: f32| x.apply(Op::Clip, &[x.number((-bound).into()), x.number(bound.into())], |clip| clip);
        self.node.float("clip").map_or(x, clipped).map(self.activations[index])
    }

    fn gated(&self, input: Term<'s>) -> Term<'s> {
        let plus = |a: Term<'s>, b: Option<Term<'s>>| b.map_or(a, |b| a + b);
        let (inputs, weights) = (input.split(2, &[2 * self.hidden, self.hidden]), &self.recurrence);
        let recurrent = |state: Option<Term<'s>>, part: usize| state.map(|state| state.with(Op::MatMul, weights[part]));
        let gates = self.activate(0, plus(inputs[0], recurrent(self.state, 0))).split(2, &[self.hidden; 2]);
        let (update, reset) = (gates[0], gates[1]);
        let carried = match self.node.flag("linear_before_reset") {
            true => {
                recurrent(self.state, 1).map(|it| plus(it, self.inner_bias)).or(self.inner_bias).map(|it| reset * it)
            }
            false => recurrent(self.state.map(|state| reset * state), 1),
        };
        let candidate = self.activate(1, plus(inputs[1], carried));
        plus((update.number(1.0) - update) * candidate, self.state.map(|state| update * state))
    }

    fn remembering(&mut self, gates: Term<'s>) -> Term<'s> {
        const INPUT: usize = 0;
        const OUTPUT: usize = 1;
        const FORGET: usize = 2;
        let gates = gates.split(2, &[self.hidden; 4]);
        let gate = |index: usize, memory: Option<Term<'s>>| {
            let seen = self.peepholes.as_ref().zip(memory).map(|(peepholes, memory)| memory * peepholes[index]);
            self.activate(0, seen.map_or(gates[index], |seen| gates[index] + seen))
        };
        let added = gate(INPUT, self.memory) * self.activate(1, gates[3]);
        let memory = self.memory.map_or(added, |memory| gate(FORGET, Some(memory)) * memory + added);
        let state = gate(OUTPUT, Some(memory)) * memory.map(self.activations[2]);
        self.memory = Some(memory);
        state
    }
}
