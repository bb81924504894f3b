//! Nodes and their attributes.

use smallvec::SmallVec;

use super::decode::Decoder;
use super::reader::{Field, Message};
use super::{attribute, node, sharding};
use crate::Result;
use crate::error::invalid;
use crate::ir::{Attribute, AttributeValue, Foreign, Label, Name, NodeId, Op, Operation, Place, ScopeId};

/// What follows a node's doc string may also be a large attribute.
const MAX_RESERVED: u64 = 16 << 10;

impl Decoder<'_> {
    /// Adds a node that has only its outputs so far, which are still to be bound.
    pub fn node_outputs(&mut self, scope: ScopeId, mut message: Message) -> Result<NodeId> {
        let id = self.graph.add_node(Place::End(scope), Op::Identity.into(), Label::default());
        while let Some(field) = self.reader.find(&mut message, node::OUTPUT)? {
            let name = self.reader.name(&field)?;
            if name.is_empty() {
                self.graph.add_omitted_output(id);
            } else {
                self.graph.add_node_output(id, name);
            }
        }
        Ok(id)
    }

    pub fn node_body(&mut self, id: NodeId, mut message: Message) -> Result<()> {
        let (mut inputs, mut attributes, mut label) = (SmallVec::<[_; 8]>::new(), Vec::new(), Label::default());
        let [mut domain, mut name, mut overload]: [Name; 3] = Default::default();
        let mut is_sharded = false;
        while let Some(field) = self.reader.next(&mut message)? {
            is_sharded |= field.number == node::DEVICE_CONFIGURATION;
            match field.number {
                node::INPUT => inputs.push(self.operand(&field)?),
                node::OUTPUT => {}
                node::NAME => label.name = self.reader.name(&field)?,
                node::OP_TYPE => name = self.reader.name(&field)?,
                node::DOMAIN => domain = self.reader.domain(&field)?,
                node::OVERLOAD => overload = self.reader.name(&field)?,
                node::ATTRIBUTE => {
                    // Most nodes that have any have one.
                    attributes.reserve_exact(usize::from(attributes.is_empty()));
                    attributes.push(self.attribute(field.message()?)?);
                }
                _ => {
                    // An exporter's stack traces come last, in many fields.
                    label.unmodelled.reserve_exact((message.end - field.start).min(MAX_RESERVED) as usize);
                    self.reader.keep(&field, &mut label.unmodelled)?;
                }
            }
        }
        attributes.shrink_to_fit();
        let op = if overload.is_empty() { Op::named(&domain, &name, self.opset) } else { Op::Unknown };
        let foreign = (op == Op::Unknown).then(|| Box::new(Foreign { domain, name, overload }));
        self.graph.set_operation(id, Operation { op, foreign, attributes });
        self.graph.set_inputs(id, &inputs);
        if is_sharded {
            label.unmodelled = sharding::bind(self.graph.node(id), &label.unmodelled)?;
        }
        self.graph.set_label(id, label);
        Ok(())
    }

    pub fn attribute(&mut self, mut message: Message) -> Result<Attribute> {
        let mut result = Attribute::new("", AttributeValue::Other);
        let (mut values, mut declared) = (SmallVec::<[Field; 4]>::new(), None);
        while let Some(field) = self.reader.next(&mut message)? {
            match field.number {
                attribute::NAME => result.name = self.reader.name(&field)?,
                attribute::REFERENCE if !field.body.is_empty() => {
                    result.value = AttributeValue::Reference(self.reader.name(&field)?);
                }
                attribute::TYPE => declared = Some(field),
                number if attribute::BY_TYPE.contains(&number) => values.push(field),
                _ => self.reader.keep(&field, &mut result.unmodelled)?,
            }
        }
        let holder = match declared.as_ref().map(|field| self.reader.int(field)).transpose()? {
            // The earliest exporters state no type.
            None | Some(0) => values.first().map(|field| field.number),
            Some(code) => attribute::BY_TYPE.get((code as usize).wrapping_sub(1)).copied(),
        };
        match (holder, &result.value) {
            (Some(holder), AttributeValue::Other) => {
                values.retain(|field| field.number == holder);
                result.value = self.attribute_value(&result.name, holder, &values)?;
            }
            _ => declared.map_or(Ok(()), |field| self.reader.keep(&field, &mut result.unmodelled))?,
        }
        Ok(result)
    }

    fn attribute_value(&mut self, name: &Name, holder: u32, fields: &[Field]) -> Result<AttributeValue> {
        Ok(match (holder, fields.last()) {
            (attribute::FLOAT | attribute::FLOATS, _) => {
                let mut floats = Vec::new();
                fields.iter().try_for_each(|field| self.reader.floats(field, &mut floats))?;
                if holder == attribute::FLOAT {
                    floats.pop().unwrap_or(0.0).into()
                } else {
                    AttributeValue::Floats(floats)
                }
            }
            (attribute::INT, last) => last.map_or(Ok(0), |field| self.reader.int(field))?.into(),
            (attribute::INTS, _) => {
                let mut ints = Vec::new();
                fields.iter().try_for_each(|field| self.reader.ints(field, &mut ints))?;
                ints.into()
            }
            (attribute::STRING, None) => "".into(),
            (attribute::STRING, Some(field)) => AttributeValue::String(self.reader.name(field)?),
            (attribute::STRINGS, _) => {
                AttributeValue::Strings(self.each(fields, |this, field| this.reader.name(field))?)
            }
            (attribute::TENSOR, Some(field)) => AttributeValue::Tensor(self.tensor(field.message()?)?),
            (attribute::TENSORS, _) => {
                AttributeValue::Tensors(self.each(fields, |this, field| this.tensor(field.message()?))?)
            }
            (attribute::SPARSE, Some(field)) => AttributeValue::Sparse(self.sparse(field.message()?)?),
            (attribute::GRAPH, Some(_)) => {
                let messages = self.each(fields, |_, field| field.message())?;
                AttributeValue::Graph(self.subgraph(&messages)?)
            }
            (attribute::GRAPHS, _) => {
                AttributeValue::Graphs(self.each(fields, |this, field| this.subgraph(&[field.message()?]))?)
            }
            _ => invalid!("the attribute {name:?} has no value"),
        })
    }

    fn each<T>(&mut self, fields: &[Field], read: fn(&mut Self, &Field) -> Result<T>) -> Result<Vec<T>> {
        fields.iter().map(|field| read(self, field)).collect()
    }
}
