//! One law: a constant factor or offset for each channel moves through whatever commutes with it, into the nearest
//! constant that can take it.
//!
//! A rule first finds its route, which reads no element of any constant, and then rebuilds the nodes on it.

mod affine;
mod carrier;
mod channels;
mod layer;
mod scaling;
mod vectors;

use affine::{Affine, Arithmetic};
use carrier::{Carrier, Toward};
use channels::PerChannel;
use layer::Layer;
use scaling::Scaling;
use vectors::Room;

use super::in_either_order;
use super::transposes::ensure_gemm_can;
use crate::dim::broadcast;
use crate::ir::{Known, Node, Op, Reason, Value, ensure, matches};
use crate::ops::precision::{Magnifier, ensure_may_round, may_sum_exactly, passes_errors};
use crate::rewrite::{Draft, Expr, Patch, Rewrite};
use crate::targets::protected;

/// The most nodes on a route, so that a rule's work does not grow with the graph.
const MAX_STOPS: usize = 8;

/// A node that a factor or an offset meets on its way back.
#[derive(Clone, Copy)]
enum Stop<'g> {
    Carrier(Carrier<'g>),
    /// An Add or Sub. It takes an offset; a factor scales its constant and goes on.
    Offset(Arithmetic<'g>),
    Factor(Arithmetic<'g>),
    Layer(Layer<'g>),
}

impl<'g> Stop<'g> {
    fn at(value: Value<'g>) -> Known<Self> {
        let node = value.producer()?;
        let arithmetic = |step: Arithmetic<'g>| if step.is_factor() { Self::Factor(step) } else { Self::Offset(step) };
        Arithmetic::of(node)
            .map(arithmetic)
            .or(Carrier::of(node).map(Self::Carrier))
            .or(Layer::of(node).map(Self::Layer))
    }

    fn node(self) -> Node<'g> {
        match self {
            Self::Carrier(Carrier { node, .. }) | Self::Layer(Layer { node }) => node,
            Self::Offset(step) | Self::Factor(step) => step.node,
        }
    }

    /// Whether an offset may enter it, to stay or to pass.
    fn admits_offset(self) -> bool {
        match self {
            Self::Carrier(carrier) => carrier.passes_offset(),
            Self::Offset(_) => true,
            Self::Factor(_) => false,
            Self::Layer(layer) => layer.takes_offset(),
        }
    }
}

/// The nodes from `value` back to the first one that `is_end` accepts. Each may be read by the next alone.
fn route<'g>(mut value: Value<'g>, is_end: impl Fn(Stop) -> bool) -> Known<Vec<Stop<'g>>> {
    let mut stops = Vec::new();
    while stops.len() < MAX_STOPS {
        let stop = Stop::at(value)?;
        ensure(!protected::closes_group_norm(value), "it is part of a GroupNormalization")?;
        stops.push(stop);
        value = match stop {
            _ if is_end(stop) => {
                return stops.iter().try_for_each(|stop| stop.node().output().ensure_private()).map(|()| stops);
            }
            Stop::Carrier(carrier) => carrier.node.input(0),
            Stop::Offset(step) => step.source(),
            Stop::Factor(_) | Stop::Layer(_) => break,
        };
    }
    Err(Reason::NO_MATCH)
}

fn takes_factor(stop: Stop) -> bool {
    matches!(stop, Stop::Factor(_) | Stop::Layer(_))
}

/// A layer that takes a constant rounds no worse than it did, unless it adds up whole numbers. Anywhere else, merged
/// constants bring in an error where there may have been none.
fn ensure_may_merge(anchor: Node, route: &[Stop]) -> Known<()> {
    match route.last() {
        Some(Stop::Layer(Layer { node })) if passes_errors(*node) || may_sum_exactly(*node) => {
            ensure_may_round(anchor.output(), Magnifier::ALL)
        }
        Some(Stop::Layer(_)) if anchor.op() == Op::BatchNormalization => Ok(()),
        Some(Stop::Layer(_)) => ensure_may_round(anchor.output(), &[Magnifier::WholeNumber]),
        _ => ensure_may_round(anchor.output(), Magnifier::ALL),
    }
}

/// Rebuilds a route so that it also does the work of the node after it.
#[derive(Default)]
struct Absorber {
    room: Room,
    scaling: Option<Scaling>,
}

impl Absorber {
    fn absorb(anchor: Node, route: &[Stop], change: Affine) -> Rewrite {
        let mut absorber = Self::default();
        anchor.inputs().for_each(|operand| absorber.room.free(operand));
        if let Some(Stop::Layer(layer)) =
            route.last().filter(|end| matches!(end, Stop::Layer(layer) if !layer.is_norm()))
        {
            absorber.room.allow_bias_for(layer.weight());
        }
        let patch = Patch::from(absorber.rebuild(route, change)?);
        Ok(patch.provided(move || absorber.scaling.as_ref().map_or(Ok(()), Scaling::ensure_in_range)))
    }

    /// The first node of `route`, made to yield `change` of what it yields now.
    fn rebuild(&mut self, route: &[Stop], mut change: Affine) -> Known<Draft> {
        let (&stop, earlier) = route.split_first().ok_or(Reason::NO_MATCH)?;
        if let Some(shift) = change.shift.take_if(|_| !stop.admits_offset()) {
            let offset = self.room.store(stop.node().output().dtype()?, &shift.dims(), shift.values())?;
            return Ok(stop.node().make(Op::Add, [self.rebuild(route, change)?]).input(1, offset));
        }
        match stop {
            Stop::Carrier(carrier) => {
                let change = change.try_map(|numbers| carrier.carry(numbers, Toward::Operand))?;
                Ok(carrier.node.draft().input(0, self.rebuild(earlier, change)?))
            }
            Stop::Offset(step) => {
                let draft = step.followed_by(&change, &mut self.room)?;
                Ok(match change.scale {
                    None => draft,
                    scale => draft.input(step.source_slot(), self.rebuild(earlier, Affine { scale, shift: None })?),
                })
            }
            Stop::Factor(step) => {
                protected::ensure_factor_may_change(step.node, step.source())?;
                step.scaled(&change.scale.ok_or(Reason::NO_MATCH)?, &mut self.room)
            }
            Stop::Layer(layer) => {
                let fused;
                (fused, self.scaling) = layer.followed_by(&change, &mut self.room)?;
                Ok(fused)
            }
        }
    }
}

/// Where the offset cannot follow the factor, it stays behind as an Add.
pub fn fuse_batch_norm(norm: Node) -> Rewrite {
    ensure(layer::is_inference(norm), "it is in training mode")?;
    let route = route(norm.input(0), takes_factor).map_err(|reason| reason.or("no weight before it can take it"))?;
    ensure_may_merge(norm, &route)?;
    Absorber::absorb(norm, &route, Affine::of_batch_norm(norm)?)
}

pub fn fuse_add(node: Node) -> Rewrite {
    let step = Arithmetic::of(node)?;
    let route =
        route(step.source(), |stop| takes_factor(stop) || (step.is_offset() && matches!(stop, Stop::Offset(_))))?;
    // An Add right behind a MatMul is the matter of `matmul_add`, which takes any addend.
    let is_plain_bias = step.is_offset() && node.op() == Op::Add && step.source().produced_by(Op::MatMul).is_ok();
    matches(!is_plain_bias && route.iter().all(|stop| stop.admits_offset()))?;
    ensure_may_merge(node, &route)?;
    Absorber::absorb(node, &route, step.affine()?)
}

pub fn fuse_mul(node: Node) -> Rewrite {
    let step = Arithmetic::of(node)?;
    let route = route(step.source(), takes_factor)?;
    protected::ensure_factor_may_change(step.node, step.source())?;
    ensure_may_merge(node, &route)?;
    Absorber::absorb(node, &route, step.affine()?)
}

/// Only a factor goes forward: an offset would have to change the layer's padding too.
pub fn fuse_mul_before(node: Node) -> Rewrite {
    let layer = Layer::of(node)?;
    let route = route(node.input(0), |stop| !matches!(stop, Stop::Carrier(_)))?;
    let Some((&Stop::Factor(step), carriers)) = route.split_last() else { return Err(Reason::NO_MATCH) };
    layer.weight().replaceable()?;
    protected::ensure_factor_may_leave(step.node, step.source())?;
    ensure_may_merge(node, &[Stop::Layer(layer)])?;
    let mut scale: PerChannel = step.affine()?.scale.ok_or(Reason::NO_MATCH)?;
    let mut operand = Expr::from(step.source());
    for stop in carriers.iter().rev() {
        scale = Carrier::of(stop.node())?.carry(scale, Toward::Result)?;
        operand = stop.node().draft().input(0, operand).into();
    }
    let (fused, scaling) = layer.preceded_by(&scale)?;
    Ok(Patch::from(fused.input(0, operand)).provided(move || scaling.ensure_in_range()))
}

pub fn matmul_add(add: Node) -> Rewrite {
    in_either_order(add, |product, addend| {
        let matmul = product.producer()?;
        matches(matmul.op() == Op::MatMul || (matmul.op() == Op::Gemm && matmul.optional_input(2).is_none()))?;
        product.ensure_private()?;
        ensure_gemm_can(matmul)?;
        let (shape, added) = (product.shape()?, addend.shape()?);
        ensure(broadcast(shape, added).is_some_and(|sum| sum == shape), "the addend may enlarge the product")?;
        Ok(matmul.draft().op(Op::Gemm).input(2, addend).without_attribute("beta").into())
    })
}
