//! Giving the rows of a head, and of the table that is tied to it, a mean of zero and the same variance everywhere.
//!
//! Most of a trained table lies in a few directions, which would set the step of every block. A token's row `t` is
//! `B u + m`, and only `u` is quantized. The small matrix `B` goes behind the lookup, and ahead of the head.

use super::Context;
use super::budget::VOCABULARY_RATIO;
use super::kinds::{self, Kind};
use super::plan::{is_exact, matrix_of};
use super::readers::{self, Reader, Use};
use super::rotate::tensor_of;
use crate::Result;
use crate::ir::{DType, Graph, Op, Tensor, Value, ValueId, suffixed};
use crate::rewrite::{self, Builder, Expr, Rule};
use crate::weights::dense::{self, Dense};

pub static WHITEN_HEAD: Rule =
    Rule::pass("whiten-head", "Before calibrated quantizing, centre and whiten the weight that scores the tokens")
        .lossy();

/// This share of the mean variance is added in every direction, so that none is stretched without bound.
const FLOOR: f32 = 1e-3;

struct Whitened {
    /// A row for each token.
    table: Tensor,
    basis: Dense,
    mean: Vec<f32>,
}

/// Says whether it changed the graph, whose values have their facts.
pub fn whiten(graph: &mut Graph, context: &mut Context) -> Result<bool> {
    let (found, mut is_changed) = (readers::find(graph), false);
    for ((kind, _), (&id, readers)) in kinds::classify(graph, &found).into_iter().zip(&found) {
        if kind != Kind::Head || !context.ledger.allows(&WHITEN_HEAD) || !suits(graph.value(id), readers, context) {
            continue;
        }
        let Some(whitened) = whitened(graph.value(id), readers[0].axis)? else { continue };
        let subject = |graph: &Graph| format!("the weight {:?}", graph.value(id).name());
        let adapters = context.ledger.edit(graph, &WHITEN_HEAD, subject, |graph| replace(graph, id, readers, whitened));
        is_changed |= adapters.is_some();
        context.adapters.extend(adapters.into_iter().flatten());
    }
    Ok(is_changed)
}

fn suits(weight: Value, readers: &[Reader], context: &Context) -> bool {
    let is_plain = |reader: &Reader| {
        let node = weight.graph.node(reader.node);
        let is_alike = reader.axis == readers[0].axis && weight.dtype() == Ok(reader.dtype);
        let is_bare =
            node.optional_input(2).is_none() && !node.flag("transA") && node.float("alpha").is_none_or(|it| it == 1.0);
        let bears_it = reader.role == Use::Right || (reader.role == Use::Table && !is_exact(node.output()));
        is_alike && bears_it && is_bare && !context.excluded.includes(node)
    };
    let is_large = |it: &Tensor| kinds::is_wider(it, readers[0].axis, VOCABULARY_RATIO) && it.dtype() != DType::F64;
    weight.constant().is_ok_and(is_large)
        && !context.excluded.includes_weight(weight)
        && readers::count_reads(weight) == readers.len()
        && readers.iter().all(is_plain)
}

/// `None` for a weight that is not finite, or whose rows are all the same.
fn whitened(weight: Value, axis: usize) -> Result<Option<Whitened>> {
    let Ok((tensor, matrix)) = weight.constant().and_then(|it| Ok((it, matrix_of(it, axis)?))) else { return Ok(None) };
    let (mean, size) = (matrix.mean()?, matrix.rows);
    let mut covariance = Dense::zeros(size, size);
    matrix.add_squares(&mut covariance, &mean, |_| 1.0)?;
    let variance = dense::mean_diagonal(&covariance);
    let relative = |row, column| covariance[(row, column)] / variance + if row == column { FLOOR } else { 0.0 };
    let root = variance.is_normal().then(|| dense::cholesky(Dense::from_fn(size, size, relative))).flatten();
    let Some(root) = root else { return Ok(None) };
    let turn = dense::rotation(size);
    let inverse = dense::product(turn.transpose(), dense::invert_triangle(&root).as_ref());
    let data = matrix.transformed(inverse.as_ref(), &mean, &weight.graph.scratch)?;
    let table = Tensor::new(tensor.dtype(), &[matrix.columns as i64, size as i64], data);
    Ok(Some(Whitened { table, basis: dense::product(root.as_ref(), turn.as_ref()), mean }))
}

/// Returns the adapters.
fn replace(graph: &mut Graph, weight: ValueId, readers: &[Reader], whitened: Whitened) -> Vec<ValueId> {
    let Whitened { table, basis, mean } = whitened;
    let (name, scope, dtype) = (graph.value(weight).name().clone(), graph.value(weight).scope().id, table.dtype());
    let (table, mut adapters) = (graph.add_constant(scope, name.clone(), table), Vec::new());
    let mean = Tensor::from_floats(dtype, &[mean.len() as i64], mean.iter().map(|&it| it.into()));
    for reader in readers {
        let (basis, mean) = match reader.role {
            Use::Table => (basis.transpose(), mean.clone()),
            _ => (basis.as_ref(), mean.reshaped(&[mean.dims()[0], 1])),
        };
        let basis = graph.add_constant(scope, suffixed(&name, "basis"), tensor_of(basis, dtype));
        let mean = graph.add_constant(scope, suffixed(&name, "mean"), mean);
        adapters.extend([basis, mean]);
        let node = graph.node(reader.node);
        let builder = Builder::new(node);
        let [table, basis, mean] = [table, basis, mean].map(|id| builder.term(Expr::Existing(id), dtype));
        let patch = if reader.role == Use::Table {
            table.gather(builder.term(node.input(1), DType::I64), 0).with(Op::MatMul, basis) + mean
        } else {
            let x = builder.term(node.input(0), dtype);
            x.with(Op::MatMul, basis).with(Op::MatMul, table.transpose(&[1, 0])) + x.with(Op::MatMul, mean)
        }
        .into();
        rewrite::apply(graph, reader.node, patch);
    }
    adapters
}
