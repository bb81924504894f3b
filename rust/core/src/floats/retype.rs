//! Giving every float the type that its site has, with a Cast wherever a reader wants another.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::sites::{Hold, Site};
use super::{Ranges, attention};
use crate::ir::{
    Attribute, AttributeValue, DType, Declaration, Definition, Elements, Fact, Graph, NodeId, Op, Operation, Place,
    ScopeId, Tensor, User, ValueId, suffixed,
};
use crate::weights::Converted;

/// A use, with the type that it wants.
type Want = (User, usize, DType);

/// Whether [`retype`] would change anything.
pub fn is_needed(graph: &Graph, sites: &[Site], target: DType) -> bool {
    let changes = |site: &Site| {
        let reads = site.reads.iter().map(|read| read.value);
        let reads = reads.filter(|&value| !takes_any_type(site.op) || graph.value(value).constant().is_ok());
        let mut dtypes = reads.chain(site.gives.iter().copied()).map(|value| own(graph, value));
        dtypes.any(|own| Hold::dtype(site.hold, own, target) != own)
    };
    sites.iter().any(changes)
}

fn takes_any_type(op: Op) -> bool {
    matches!(op, Op::Cast | Op::Shape | Op::Size)
}

pub fn retype(graph: &mut Graph, sites: &[Site], ranges: &Ranges, target: DType) {
    let mut wanted = FxHashMap::default();
    // Each float, with its former type: that is what a use wants which belongs to no site.
    let mut floats = IndexMap::new();
    for site in sites {
        for read in &site.reads {
            let former = *floats.entry(read.value).or_insert(own(graph, read.value));
            let dtype = Hold::dtype(site.hold, former, target);
            wanted.insert((read.value, read.user, read.slot), dtype);
            if let User::Output(scope) = read.user {
                declare_output(graph, scope, read.slot, dtype);
            }
        }
        for &value in &site.gives {
            let former = *floats.entry(value).or_insert(own(graph, value));
            let dtype = Hold::dtype(site.hold, former, target);
            if dtype != former {
                set_dtype(graph, value, dtype);
                set_result_type(graph, site.node, dtype);
            }
        }
    }
    for (id, former) in floats {
        let value = graph.value(id);
        let want = |(user, slot)| (user, slot, wanted.get(&(id, user, slot)).copied().unwrap_or(former));
        let mut wants: Vec<Want> = value.uses().map(want).collect();
        if value.constant().is_ok() {
            let is_clamped = |dtype: DType| {
                ranges.get(id).zip(dtype.float()).is_some_and(|(range, float)| range.magnitude() > float.largest())
            };
            convert_constant(graph, id, &mut wants, is_clamped);
        }
        cast_for(graph, id, &wants);
    }
    for site in sites.iter().filter(|site| site.is_parameter && site.op == Op::Attention) {
        attention::fit_mask(graph, site.node, site.reads[0].slot);
    }
}

fn own(graph: &Graph, value: ValueId) -> DType {
    graph.value(value).dtype().expect("sites hold only floats")
}

fn with_dtype(declaration: &Declaration, dtype: DType) -> Declaration {
    let mut declaration = declaration.clone();
    declaration.tensor.iter_mut().for_each(|tensor| tensor.dtype = Some(dtype));
    declaration
}

pub fn set_dtype(graph: &mut Graph, id: ValueId, dtype: DType) {
    let value = graph.value(id);
    let declaration = value.declaration().map(|declared| with_dtype(declared, dtype));
    graph.set_fact(id, Fact::tensor(Some(dtype), value.fact().shape.clone()));
    graph.declare(id, declaration);
}

pub fn declare_output(graph: &mut Graph, scope: ScopeId, slot: usize, dtype: DType) {
    let declaration = graph.scope(scope).exposed().nth(slot).and_then(|(_, declared)| declared);
    graph.declare_output(scope, slot, declaration.map(|declared| with_dtype(declared, dtype)));
}

/// For the operators whose result does not take the type of an input.
pub fn set_result_type(graph: &mut Graph, id: NodeId, dtype: DType) {
    use Op::*;
    let node = graph.node(id);
    let (name, value) = match node.op() {
        Cast => ("to", dtype.into()),
        Bernoulli | EyeLike | RandomNormal | RandomNormalLike | RandomUniform | RandomUniformLike => {
            ("dtype", dtype.into())
        }
        DequantizeLinear if node.dtype_attribute("output_dtype").is_some() => ("output_dtype", dtype.into()),
        ConstantOfShape => ("value", AttributeValue::Tensor(converted(&node.fill_value(), dtype, true))),
        _ => return,
    };
    let mut operation = node.operation().clone();
    operation.attributes.retain(|attribute| attribute.name != name);
    operation.attributes.push(Attribute::new(name, value));
    graph.set_operation(id, operation);
}

/// A tensor of floats as one of other floats.
pub fn converted(tensor: &Tensor, dtype: DType, is_clamped: bool) -> Tensor {
    let (Ok(data), Some(from), Some(to)) = (tensor.data(), tensor.dtype().float(), dtype.float()) else {
        unreachable!("both types are floats")
    };
    let mut data = Converted::over(data, from, to, is_clamped);
    if tensor.is_small()
        && let Ok(bytes) = data.read_all()
    {
        data = bytes.into_owned().into();
    }
    Tensor::from_parts(dtype, tensor.dims(), Elements::Raw(data), tensor.name().clone(), tensor.unmodelled().into())
}

/// Stores a constant in the widest type that is wanted of it. For other types, a small one is copied, as is a mask.
/// The `wants` that are left need a Cast.
fn convert_constant(graph: &mut Graph, id: ValueId, wants: &mut Vec<Want>, is_clamped: impl Fn(DType) -> bool) {
    let value = graph.value(id);
    let (Ok(tensor), name, scope) = (value.constant().cloned(), value.name().clone(), value.scope().id) else { return };
    let widest = wants.iter().map(|want| want.2).max_by_key(|&dtype| (dtype.bits(), dtype == tensor.dtype()));
    let stored = widest.unwrap_or(tensor.dtype());
    if stored != tensor.dtype() {
        graph.define(id, Definition::Dense(converted(&tensor, stored, is_clamped(stored))));
        set_dtype(graph, id, stored);
    }
    let mut copies = FxHashMap::default();
    wants.retain(|&(user, slot, dtype)| {
        let is_copied = dtype != stored && matches!(user, User::Node(_)) && (tensor.is_small() || is_clamped(dtype));
        if is_copied {
            let copy =
                || graph.add_constant(scope, suffixed(&name, dtype), converted(&tensor, dtype, is_clamped(dtype)));
            let copy = *copies.entry(dtype).or_insert_with(copy);
            graph.redirect(user, slot, copy);
        }
        !is_copied
    });
}

fn add_cast(graph: &mut Graph, place: Place, source: ValueId, dtype: DType) -> ValueId {
    let operation = Operation { attributes: vec![Attribute::new("to", dtype)], ..Op::Cast.into() };
    let (name, shape) = (suffixed(graph.value(source).name(), dtype), graph.value(source).fact().shape.clone());
    let cast = graph.add_simple_node(place, operation, &[Some(source)], name);
    graph.set_fact(cast, Fact::tensor(Some(dtype), shape));
    cast
}

/// Lets each use that wants another type read a Cast. One serves all nodes, and one each graph that returns it.
pub fn cast_for(graph: &mut Graph, id: ValueId, wants: &[Want]) {
    let value = graph.value(id);
    let (own, name) = (value.dtype(), value.name().clone());
    let early = value.place_after_producer();
    let mut casts = FxHashMap::default();
    let mut renamed = Vec::new();
    for &(user, slot, dtype) in wants.iter().filter(|want| Ok(want.2) != own) {
        let returner = match user {
            User::Node(node) if takes_any_type(graph.node(node).op()) => continue,
            User::Node(_) => None,
            User::Output(scope) => Some(scope),
        };
        let place = returner.map_or(early, Place::End);
        let cast = *casts.entry((returner, dtype)).or_insert_with(|| add_cast(graph, place, id, dtype));
        graph.redirect(user, slot, cast);
        if returner == Some(ScopeId::MAIN) {
            renamed.push(cast);
        }
    }
    // An output keeps its name.
    for cast in renamed {
        graph.rename(cast, name.clone());
        own.into_iter().for_each(|own| graph.rename(id, suffixed(&name, own)));
    }
}
