//! Pairs of features, each turned by an angle that depends on its token, as one RotaryEmbedding.

use super::heads::{BATCH, BY_HEAD, BY_TOKEN, FEATURES, HEADS, Heads, Order, Passing, TOKENS, transposed, unmerged};
use super::pairs::{Pairing, UNEQUAL, cut_from};
use super::{ensure_usual_type, needs_no_expand, padded, unviewed, views_of, widens};
use crate::dim::Dim;
use crate::ir::{Class, Known, Node, Op, Param, Reason, Tensor, Value, ensure, matches};
use crate::rewrite::{Expr, Patch, Policy, Rewrite};
use crate::rules::in_either_order;

/// A cosine and a sine for each pair of `x`.
struct Rotation<'g> {
    x: Value<'g>,
    /// How the tables see `x`, which may be any view of that.
    shape: [Dim; 4],
    pairing: Pairing,
    tables: [Value<'g>; 2],
    /// Whether the tables have an entry for each feature, and so each twice.
    is_doubled: bool,
}

pub fn rotary_embedding(anchor: Node, policy: &Policy) -> Rewrite {
    if let Ok((rotation, whole)) = Rotation::of_a_part(anchor) {
        return rotation.patch(anchor, policy, whole, padded(whole.shape()?)?);
    }
    let result = anchor.output();
    let rotation = Rotation::at(result)?;
    let views = result.readers().filter(|reader| reader.op().class() == Class::View).map(Node::output);
    let will_be_joined = views.chain([result]).flat_map(Value::readers).any(|next| Rotation::of_a_part(next).is_ok());
    matches(!will_be_joined)?;
    rotation.patch(anchor, policy, rotation.x, rotation.shape.clone())
}

/// The other factor of a product in which `known` accepts one, and what it made of that.
fn factor_beside<'g, T>(product: Value<'g>, known: impl Fn(Value<'g>) -> Known<T>) -> Known<(T, Value<'g>)> {
    in_either_order(product.only_from(Op::Mul)?, |one, other| Ok((known(one)?, other)))
}

impl<'g> Rotation<'g> {
    /// `value` may have its pairs on a fifth axis.
    fn at(value: Value<'g>) -> Known<Self> {
        let shape = match value.shape()? {
            [a, b, c, features] => [a.clone(), b.clone(), c.clone(), features.clone()],
            [a, b, c, pairs, two] if *two == 2 => [a.clone(), b.clone(), c.clone(), pairs * 2],
            _ => return Err(Reason::NO_MATCH),
        };
        let size = shape[FEATURES].fixed().ok_or(Reason::NO_MATCH)?;
        match value.produced_by(Op::Add) {
            Ok(sum) => Self::of_whole(sum, shape, size),
            Err(_) => Self::of_members(Pairing::joined_at(value, size)?, shape, size),
        }
    }

    /// `x * cos + join(-second, first) * sin`.
    fn of_whole(sum: Node<'g>, shape: [Dim; 4], size: i64) -> Known<Self> {
        in_either_order(sum, |straight, crossed| {
            let ((pairing, source), sin) = factor_beside(crossed, |turned| {
                let (pairing, [negated, first]) = Pairing::joined_at(turned, size)?;
                let second = unviewed(negated).produced_by(Op::Neg)?.input(0);
                let source = unviewed(pairing.source(first, 0, size)?);
                matches(unviewed(pairing.source(second, 1, size)?) == source && widens(sum, turned.shape()?, &shape))?;
                Ok((pairing, source))
            })?;
            let (x, cos) = factor_beside(straight, |x| {
                matches(unviewed(x) == source && widens(sum, x.shape()?, &shape)).map(|()| x)
            })?;
            Ok(Self { x, shape: padded(x.shape()?)?, pairing, tables: [cos, sin], is_doubled: true })
        })
    }

    /// `join(first * cos - second * sin, second * cos + first * sin)`.
    fn of_members((pairing, members): (Pairing, [Value<'g>; 2]), shape: [Dim; 4], size: i64) -> Known<Self> {
        let [difference, sum] = members.map(unviewed);
        let difference = difference.only_from(Op::Sub)?;
        let half = [&shape[..FEATURES], &[(size / 2).into()]].concat();
        let term = |product: Value<'g>, which| {
            let member = |part: Value<'g>| {
                matches(widens(difference, part.shape()?, &half))?;
                Ok((pairing.source(part, which, size)?, part.shape()?))
            };
            matches(widens(difference, product.shape()?, &half)).and_then(|()| factor_beside(product, member))
        };
        let ((x, cos), (also_x, sin)) = (term(difference.input(0), 0)?, term(difference.input(1), 1)?);
        in_either_order(sum.only_from(Op::Add)?, |straight, crossed| {
            matches(
                unviewed(also_x.0) == unviewed(x.0)
                    && also_x.1 == x.1
                    && term(straight, 1)? == (also_x, cos)
                    && term(crossed, 0)? == (x, sin),
            )
        })?;
        let shape = padded(&[&x.1[..FEATURES], &[size.into()]].concat())?;
        Ok(Self { x: x.0, shape, pairing, tables: [cos, sin], is_doubled: false })
    }

    /// The rotation of the first features of a tensor that `concat` joins to the rest of them, and that tensor.
    fn of_a_part(concat: Node<'g>) -> Known<(Self, Value<'g>)> {
        matches(concat.op() == Op::Concat && concat.input_slots().len() <= 3 && concat.output().rank()? == 4)?;
        let operands: Vec<Value> = concat.inputs().collect();
        matches(concat.axis_or(0)? == FEATURES && operands.iter().all(|operand| operand.rank() == Ok(4)))?;
        let (whole, rest, step) = cut_from(operands[operands.len() - 1])?;
        let rotation = match operands[..] {
            [turned, _] => Self::at(turned)?,
            [first, second, _] => {
                let mut shape = padded(concat.output().shape()?)?;
                shape[FEATURES] = rest.start.into();
                Self::of_members((Pairing::Halves, [first, second]), shape, rest.start)?
            }
            _ => return Err(Reason::NO_MATCH),
        };
        concat.input(0).ensure_private()?;
        matches(whole.rank()? == 4 && step == 1 && whole.shape()?[FEATURES] == rest.end)?;
        matches(rotation.shape[..FEATURES] == whole.shape()?[..FEATURES])?;
        matches(cut_from(unviewed(rotation.x))? == (whole, 0..rest.start, 1)).map(|()| (rotation, whole))
    }

    /// The arrangement of `x` in which the tables are the same for all heads.
    fn order(&self) -> Known<Order> {
        let (shape, tables) = (&self.shape, [self.tables[0].shape()?, self.tables[1].shape()?]);
        let is_heads = |axis: usize| {
            shape[axis].fixed() > Some(0) && tables.iter().all(|table| padded::<4>(table).is_ok_and(|it| it[axis] == 1))
        };
        let order = [BY_HEAD, BY_TOKEN].into_iter().find(|order| is_heads(order[HEADS]));
        order.ok_or(Reason("its angles differ from head to head"))
    }

    /// `whole` is `x`, or has it as its first features. It is seen in `shape`.
    fn patch(&self, anchor: Node, policy: &Policy, whole: Value<'g>, shape: [Dim; 4]) -> Rewrite {
        ensure_usual_type(whole)?;
        let order = self.order()?;
        let sizes = order.map(|axis| shape[axis].clone());
        let fixed = |dim: &Dim| dim.fixed().filter(|&size| size > 0).ok_or(Reason::NO_MATCH);
        let (heads, features, turned) =
            (fixed(&sizes[HEADS])?, fixed(&sizes[FEATURES])?, fixed(&self.shape[FEATURES])?);
        ensure(features % 2 == 0, "its heads have an odd size")?;
        let trail = Heads::new(whole, sizes, order).trail(Passing::default());
        let merged = trail.merged(anchor);
        let is_merged = merged.is_some();
        let (input, source) = merged.or_else(|| trail.split(anchor)).ok_or(Reason::NO_MATCH)?;
        // The batch and the tokens are read from the earliest tensor, so that the later ones can go.
        let target = vec![source.size(anchor, BATCH)?, source.size(anchor, TOKENS)?, Tensor::list(&[1]).into()];
        let target = anchor.list_of(target);
        let table = |table| self.table(anchor, policy, table, order, turned, &target);
        let mut node = anchor.make(Op::RotaryEmbedding, [input, table(self.tables[0])?, table(self.tables[1])?]);
        if self.pairing == Pairing::Interleaved {
            node = node.attribute("interleaved", 1);
        }
        if turned < features {
            node = node.attribute("rotary_embedding_dim", turned);
        }
        // onnxruntime wants the heads stated for a partial rotation, too.
        if is_merged || turned < features {
            node = node.attribute("num_heads", heads);
        }
        if is_merged {
            node = unmerged(anchor, node, heads, features);
        }
        if is_merged == (order == BY_HEAD) {
            node = transposed(anchor, node, BY_TOKEN);
        }
        if anchor.output().rank()? == 5 {
            node = anchor.make(Op::Reshape, [node]).input(1, Tensor::list(&[0, 0, 0, features / 2, 2]));
        }
        let mut patch = Patch::from(node);
        for table in self.tables.into_iter().filter(|_| self.is_doubled) {
            let pairing = self.pairing;
            if let Some(constant) = pairing.doubles(table).map_err(|_| Reason(UNEQUAL))? {
                patch = patch.provided(move || pairing.ensure_doubled(&constant));
            }
        }
        Ok(patch.sharing_work())
    }

    /// A table as `[batch, tokens, pairs]`. Runtimes do not broadcast it, so it is expanded to `target` if need be.
    fn table(
        &self,
        near: Node,
        policy: &Policy,
        table: Value,
        order: Order,
        turned: i64,
        target: &Expr,
    ) -> Known<Expr> {
        let (own, shape) = (padded::<4>(table.shape()?)?, &self.shape);
        ensure(
            own[FEATURES] == if self.is_doubled { turned } else { turned / 2 },
            "its angles are broadcast over the features",
        )?;
        let wanted = [0, order[2], FEATURES].map(|axis| own[axis].clone());
        let fits = |view: &Value| view.shape().and_then(padded::<3>).is_ok_and(|shape| shape == wanted);
        let (mut result, rank) = match views_of(table).filter(fits).last() {
            Some(view) => (Expr::from(view), view.rank()?),
            None => {
                (near.make(Op::Squeeze, [table]).axes([order[HEADS] + table.rank()? - 4]).into(), table.rank()? - 1)
            }
        };
        if self.is_doubled {
            let (end, step) = if self.pairing == Pairing::Halves { (turned / 2, 1) } else { (turned, 2) };
            let first = near.make(Op::Slice, [result]).param(Param::Starts, vec![0]).param(Param::Ends, vec![end]);
            result = first.param(Param::Axes, vec![-1]).param(Param::Steps, vec![step]).into();
        }
        let is_full = rank == 3
            && needs_no_expand(near, policy, &wanted[0], &shape[0])
            && needs_no_expand(near, policy, &wanted[1], &shape[order[2]]);
        Ok(if is_full { result } else { near.make(Op::Expand, [result, target.clone()]).into() })
    }
}
