//! A rule's second function as a patch, over the values that the first has found.

use super::Pair;
use super::conditions::Bindings;
use super::search::Found;
use super::side::Role;
use crate::ir::{Attribute, AttributeValue, Reason, ensure};
use crate::rewrite::{Expr, Patch, Rewrite};

pub fn patch(Pair { from, to }: &Pair, found: &Found, bindings: &Bindings) -> Rewrite {
    let anchor = found.anchor;
    let resolve = |value: &AttributeValue| match value {
        AttributeValue::Reference(name) => bindings.get(name).or_else(|| to.default_of(name)).cloned(),
        _ => Some(value.clone()),
    };
    let mut values = Vec::new();
    for (index, role) in to.values.values().enumerate() {
        values.push(match role {
            Role::Input => found.value(index).ok_or(Reason("an input is read only by a CastLike"))?.into(),
            Role::Constant(attribute) => {
                let tensor = resolve(&attribute.value).as_ref().and_then(AttributeValue::tensor);
                tensor.ok_or(Reason("an @name that it makes a constant of has no numeric value"))?.into()
            }
            Role::Result(_) => Expr::Omitted,
        });
    }
    for call in &to.calls {
        let mut operation = call.operation(anchor.opset());
        let resolved = |it: &Attribute| Some(Attribute::new(&it.name.to_string(), resolve(&it.value)?));
        operation.attributes = call.attributes.iter().filter_map(resolved).collect();
        ensure(operation.attributes.iter().all(|it| it.scopes().is_empty()), "an @name stands for a subgraph")?;
        let inputs = call.inputs.iter().map(|input| input.map(|index| values[index].clone()));
        let results = anchor.make(operation, inputs).outputs(call.outputs.len());
        for (output, result) in call.outputs.iter().zip(results) {
            output.inspect(|&index| values[index] = result);
        }
    }
    let pairs = from.outputs.iter().zip(&to.outputs).filter_map(|(&old, &new)| Some((found.value(old)?, &values[new])));
    let (own, earlier): (Vec<_>, Vec<_>) = pairs.partition(|(old, _)| old.any_producer() == Some(anchor));
    let stand_in = |slot| own.iter().find(|&&(old, _)| Some(old) == slot).map(|&(_, new)| new.clone());
    let patch = Patch::forward_each(anchor.output_slots().map(stand_in)).even_if_larger();
    Ok(earlier.into_iter().fold(patch, |patch, (old, new)| patch.absorbing(old, new.clone())))
}
