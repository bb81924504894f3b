//! Holding a function against the opset that it is written for, and moving it to the model's.

use std::mem::discriminant;

use super::Checked;
use super::side::{Call, Role, Side, find};
use crate::ir::{Attribute, AttributeValue, Name, Op, OpsetImport, Param};
use crate::ops::schema::{Signature, history, in_force, resembling};

/// Operators that mean something else from that opset on, in ways that their signatures do not show.
const CHANGES: &[(Op, i64)] = &[
    (Op::Attention, 24),
    (Op::DFT, 20),
    (Op::GridSample, 20),
    (Op::GroupNormalization, 21),
    (Op::Hardmax, 13),
    (Op::LogSoftmax, 13),
    (Op::Resize, 11),
    (Op::RoiAlign, 16),
    (Op::Softmax, 13),
];

impl Side {
    /// A function that imports no standard opset is taken to mean the model's.
    fn opset_or(&self, opset: i64) -> i64 {
        OpsetImport::version_of(&self.imports, b"").unwrap_or(opset)
    }

    /// Returns the operators of the default domain that ONNX lacks, which may be misspelt or a runtime's plugins.
    pub fn hold_against_signatures(&mut self, opset: i64) -> Checked<Vec<Name>> {
        let (opset, mut strangers) = (self.opset_or(opset), Vec::new());
        for call in &mut self.calls {
            let fault = if !call.domain.is_empty() {
                let is_imported = OpsetImport::version_of(&self.imports, &call.domain).is_some();
                (!is_imported).then(|| format!("needs \"{}\" in opset_import", call.domain))
            } else if let Some(signature) = in_force(history(&call.op_type), opset) {
                call.conform(signature).err().map(|fault| format!("{fault} at opset {opset}"))
            } else {
                strangers.push(call.op_type.clone());
                let meant = resembling(&call.op_type).filter(|meant| call.op_type != *meant);
                meant.map(|meant| format!("is no operator; did you mean {meant}?"))
            };
            if let Some(fault) = fault {
                return Err(format!("in {}, {} {fault}", self.name, call.op_type));
            }
        }
        Ok(strangers)
    }

    pub fn move_to_opset(&mut self, opset: i64) -> Checked {
        let written = self.opset_or(opset);
        let mut calls = std::mem::take(&mut self.calls);
        for call in calls.iter_mut().filter(|call| call.domain.is_empty()) {
            if self.move_call(call, written, opset).is_none() {
                let op = &call.op_type;
                return Err(format!(
                    "it is written for opset {written}, where {op} differs from the model's, at {opset}"
                ));
            }
        }
        self.calls = calls;
        Ok(())
    }

    fn move_call(&mut self, call: &mut Call, written: i64, opset: i64) -> Option<()> {
        let (old, new) = match [written, opset].map(|opset| in_force(history(&call.op_type), opset)) {
            [Some(old), Some(new)] => (old, new),
            [old, new] => return (old.is_none() && new.is_none()).then_some(()),
        };
        let op = call.operation(written).op;
        for param in [Param::Starts, Param::Ends, Param::Axes, Param::Steps, Param::Pads, Param::Split] {
            match (param.slot(op, written), param.slot(op, opset)) {
                (None, Some(slot)) => self.turn_into_input(call, param, slot)?,
                (Some(slot), None) => self.turn_into_attribute(call, param, slot)?,
                _ => {}
            }
        }
        while call.inputs.pop_if(|slot| slot.is_none()).is_some() {}
        // What was left to a default is spelt out where that has changed, and what only repeats one may go.
        call.attributes.retain(|given| new.has_attribute(given) || !old.has_as_default(given));
        for default in old.defaults().filter(|default| new.has_attribute(default) && !new.has_as_default(default)) {
            if find(&call.attributes, &default.name).is_none() {
                call.attributes.push(default);
            }
        }
        let crosses = |since: i64| (written >= since) != (opset >= since);
        let is_on_last_axis = find(&call.attributes, b"axis").is_some_and(|axis| axis.is_same(&(-1).into()));
        let has_changed = CHANGES.iter().any(|&(changed, since)| changed == op && crosses(since));
        let lacks_count = op == Op::Split && crosses(18) && call.inputs.len() < 2;
        let is_same = !lacks_count && (!has_changed || (op != Op::DFT && is_on_last_axis));
        call.conform(new).ok().filter(|()| is_same && (opset >= written || opset >= call.needs_opset()))
    }

    fn turn_into_input(&mut self, call: &mut Call, param: Param, slot: usize) -> Option<()> {
        let Some(at) = call.attributes.iter().position(|it| it.name == param.attribute()) else { return Some(()) };
        let constant = Role::Constant(Attribute::new("value_ints", call.attributes.remove(at).value));
        let value = self.define(format!("\0{}", self.values.len()).into(), constant).ok()?;
        call.inputs.resize(call.inputs.len().max(slot + 1), None);
        call.inputs[slot] = Some(value);
        Some(())
    }

    fn turn_into_attribute(&self, call: &mut Call, param: Param, slot: usize) -> Option<()> {
        let Some(value) = call.inputs.get_mut(slot).and_then(Option::take) else { return Some(()) };
        let list = match &self.values[value] {
            Role::Constant(Attribute { value: reference @ AttributeValue::Reference(_), name, .. }) => {
                (name == "value_ints").then(|| reference.clone())?
            }
            Role::Constant(constant) => constant.value.tensor()?.integers().ok()?.into(),
            _ => return None,
        };
        call.attributes.push(Attribute::new(param.attribute(), list));
        Some(())
    }
}

impl Call {
    /// Also takes the defaults from `signature`.
    fn conform(&mut self, signature: &Signature) -> Checked {
        if !(signature.arity().required..=signature.arity().most_inputs).contains(&self.inputs.len()) {
            return Err(format!("cannot take {} inputs", self.inputs.len()));
        }
        self.defaults = signature.defaults().collect();
        for attribute in &mut self.attributes {
            if !signature.has_attribute(attribute) {
                return Err(format!("has no attribute {}", attribute.name));
            }
            match (find(&self.defaults, &attribute.name), &attribute.value) {
                (None, _) | (_, AttributeValue::Reference(_)) => {}
                (Some(AttributeValue::Float(_)), &AttributeValue::Int(whole)) => {
                    attribute.value = (whole as f32).into()
                }
                (Some(default), given) if discriminant(default) == discriminant(given) => {}
                _ => return Err(format!("takes another type for {}", attribute.name)),
            }
        }
        Ok(())
    }

    /// The first opset that allows the values of its attributes, where that is later than the attributes are.
    fn needs_opset(&self) -> i64 {
        let needs = |attribute: &Attribute| match (&attribute.name[..], &attribute.value) {
            (b"axis", &AttributeValue::Int(..0)) => 11,
            (b"axes", AttributeValue::Ints(axes)) if axes.iter().any(|&axis| axis < 0) => 11,
            (b"reduction", AttributeValue::String(mode)) if mode == "max" || mode == "min" => 18,
            (_, AttributeValue::String(mode)) if mode == "wrap" || mode == "half_pixel_symmetric" => 19,
            _ => 0,
        };
        self.attributes.iter().map(needs).max().unwrap_or(0)
    }
}
