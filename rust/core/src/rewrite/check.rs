//! The conditions that hold for every patch, so that no rule has to state them.

use rustc_hash::FxHashSet;

use super::{Expr, Patch};
use crate::ir::{Class, Graph, Known, Node, Op, Tensor, User, Value, ensure};

const OUTPUT_NEEDS_NODE: &str = "an output needs a node of its own";

impl Patch {
    pub fn check(&self, node: Node) -> Known<()> {
        ensure(
            node.op() == Op::Constant || !self.exposes_zero_divisor(node),
            "it would leave a constant divisor of 0",
        )?;
        match self {
            Self::Become(draft) => {
                let op = draft.operation.op;
                let is_new_move = op != node.op() && (op.class() == Class::View || op == Op::Transpose);
                ensure(!(is_new_move && node.output().is_narrow()), "runtimes lack the operator for its type")
            }
            Self::Forward(values) => {
                let existing =
                    |new: &Expr| if let Expr::Existing(new) = new { Some(node.graph.value(*new)) } else { None };
                let copies = count_copies(node, values.iter().map(existing), Value::needs_identity_for)?;
                let added = copies + values.iter().map(|new| new.count(|_| true)).sum::<usize>();
                ensure(added <= usize::from(node.op() != Op::Identity), OUTPUT_NEEDS_NODE)
            }
            Self::Inline(scope) => {
                let branch = node.graph.scope(*scope);
                count_copies(node, branch.outputs().map(Some), |_, new| new.scope() != branch).map(drop)
            }
        }
    }

    fn exposes_zero_divisor(&self, node: Node) -> bool {
        let traps = |(old, new): (Option<Value>, &Expr)| {
            old.is_some_and(|old| is_divisor(old) && holds_integer_zero(node.graph, new))
        };
        match self {
            Self::Become(draft) => {
                divides(draft.operation.op)
                    && holds_integer_zero(node.graph, &draft.inputs[1])
                    && !holds_integer_zero(node.graph, &node.optional_input(1).into())
            }
            Self::Forward(values) => node.output_slots().zip(values).any(traps),
            Self::Inline(scope) => {
                node.output_slots().zip(node.graph.scope(*scope).outputs()).any(|(old, new)| traps((old, &new.into())))
            }
        }
    }
}

/// How many Identity nodes it takes for `values` to stand in for the outputs of `node`.
fn count_copies<'g>(
    node: Node<'g>,
    values: impl Iterator<Item = Option<Value<'g>>>,
    needs_copy: impl Fn(Value<'g>, Value<'g>) -> bool,
) -> Known<usize> {
    let (mut copies, mut named) = (0, FxHashSet::default());
    for (old, new) in node.output_slots().zip(values).filter_map(|(old, new)| old.zip(new)) {
        if old.is_output() && (!named.insert(new.id) || needs_copy(old, new)) {
            ensure(old.is_copyable(), OUTPUT_NEEDS_NODE)?;
            copies += 1;
        }
    }
    Ok(copies)
}

/// onnxruntime refuses a model that divides integers by a constant 0, even in a branch that is never taken.
pub fn traps_at_load(old: Value, new: &Tensor) -> bool {
    is_divisor(old) && holds_integer_zero(old.graph, &new.clone().into())
}

fn divides(op: Op) -> bool {
    matches!(op, Op::Div | Op::Mod)
}

fn is_divisor(value: Value) -> bool {
    value
        .uses()
        .any(|(user, slot)| matches!(user, User::Node(user) if slot == 1 && divides(value.graph.node(user).op())))
}

fn holds_integer_zero(graph: &Graph, expr: &Expr) -> bool {
    let tensor = match expr {
        Expr::Constant(tensor) => Ok(tensor.clone()),
        Expr::Existing(value) => {
            let value = graph.value(*value);
            value.constant().cloned().or_else(|_| value.produced_by(Op::Constant)?.constant_value())
        }
        _ => return false,
    };
    tensor.is_ok_and(|tensor| !tensor.dtype().is_float() && tensor.integers().is_ok_and(|values| values.contains(&0)))
}
