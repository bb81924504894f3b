//! Finding the data files of a model without building its graph. Every save asks this of the models beside it.

use std::sync::Arc;

use indexmap::IndexSet;

use super::reader::{Message, Reader};
use super::{attribute, function, graph, model, node, sparse, tensor};
use crate::Result;
use crate::error::invalid;
use crate::ir::{MAX_NESTING, Name};
use crate::weights::Source;

/// The messages that may hold a tensor.
#[derive(Clone, Copy)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Sparse,
    Tensor,
}

pub fn data_locations(source: Arc<Source>) -> Result<IndexSet<Name>> {
    let (mut reader, mut found) = (Reader::new(source)?, IndexSet::new());
    let mut path = vec![(Kind::Model, reader.everything())];
    while let Some((kind, message)) = path.last_mut() {
        let Some(field) = reader.next(message)? else {
            path.pop();
            continue;
        };
        match kind.of_field(field.number) {
            Some(Kind::Tensor) => found.extend(location(&mut reader, field.message()?)?),
            Some(inner) => path.push((inner, field.message()?)),
            None => {}
        }
        // A graph, a node and an attribute make one level.
        if path.len() > 3 * (MAX_NESTING + 2) {
            invalid!("subgraphs are nested more than {MAX_NESTING} deep");
        }
    }
    Ok(found)
}

impl Kind {
    fn of_field(self, number: u32) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, model::FUNCTION) => Self::Function,
            (Self::Model, model::GRAPH) | (Self::Attribute, attribute::GRAPH | attribute::GRAPHS) => Self::Graph,
            (Self::Function, function::NODE) | (Self::Graph, graph::NODE) => Self::Node,
            (Self::Function, function::DEFAULT) | (Self::Node, node::ATTRIBUTE) => Self::Attribute,
            (Self::Graph, graph::SPARSE_INITIALIZER) | (Self::Attribute, attribute::SPARSE) => Self::Sparse,
            (Self::Graph, graph::INITIALIZER)
            | (Self::Attribute, attribute::TENSOR | attribute::TENSORS)
            | (Self::Sparse, sparse::VALUES | sparse::INDICES) => Self::Tensor,
            _ => return None,
        })
    }
}

fn location(reader: &mut Reader, mut message: Message) -> Result<Option<Name>> {
    let (mut location, mut is_external) = (None, false);
    while let Some(field) = reader.next(&mut message)? {
        match field.number {
            tensor::DATA_LOCATION => is_external = reader.int(&field)? == 1,
            tensor::EXTERNAL_DATA => {
                let (key, value) = reader.entry(&field)?;
                location = (key == "location").then_some(value).or(location);
            }
            _ => {}
        }
    }
    Ok(location.filter(|_| is_external))
}
