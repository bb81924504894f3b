//! A node's `sharding_spec` refers to one of its inputs or outputs by name, and names are only labels.
//!
//! So among the node's unmodelled fields the name is replaced by a reference to the value. When the node is written,
//! a spec gets the name that its value has by then, or is dropped if the node no longer has that value.

use bstr::ByteSlice;

use super::names::{tag, untag};
use super::node::DEVICE_CONFIGURATION;
use super::reader::{Field, Reader, Wire};
use super::writer::Writer;
use crate::Result;
use crate::ir::{Label, Name, Node, Unmodelled, Value, ValueId};
use crate::weights::Source;

const SHARDING_SPEC: u32 = 2;
const TENSOR_NAME: u32 = 1;

/// Starts a reference, so that a search tells whether a node has any.
const MARK: &[u8] = b"\0sharded";

fn reference(value: ValueId) -> Name {
    [MARK, &tag(value.index())].concat().into()
}

fn ports(node: Node<'_>) -> impl Iterator<Item = Value<'_>> {
    node.inputs().chain(node.outputs())
}

/// The unmodelled fields of a node that has just been read.
pub(super) fn bind(node: Node, fields: &[u8]) -> Result<Unmodelled> {
    rename(fields, &|name| ports(node).find(|port| port.name() == name).map(|port| reference(port.id)))
}

/// The unmodelled fields to write, if they are not the node's own.
pub(super) fn resolve(node: Node, name_of: impl Fn(Value) -> Name) -> Option<Unmodelled> {
    follow(&node.label().unmodelled, |id| ports(node).find(|port| port.id == id).map(&name_of))
}

/// For the label of a node that is copied, along with its values.
pub fn retarget(label: &mut Label, copy_of: impl Fn(ValueId) -> Option<ValueId>) {
    if let Some(fields) = follow(&label.unmodelled, |id| copy_of(id).map(reference)) {
        label.unmodelled = fields;
    }
}

fn follow(fields: &[u8], new: impl Fn(ValueId) -> Option<Name>) -> Option<Unmodelled> {
    // A search for one byte needs no preparing.
    fields[fields.find_byte(MARK[0])?..].find(MARK)?;
    let renamed = rename(fields, &|name| new(ValueId::new(untag(name.strip_prefix(MARK)?)?)));
    Some(renamed.expect("these fields have been read before"))
}

type Renaming<'a> = &'a dyn Fn(&[u8]) -> Option<Name>;

fn rename(fields: &[u8], new: Renaming) -> Result<Unmodelled> {
    let (mut reader, mut out) = (Reader::new(Source::memory(fields.to_vec()))?, Writer::default());
    let mut node = reader.everything();
    while let Some(field) = reader.next(&mut node)? {
        if field.number != DEVICE_CONFIGURATION || field.wire != Wire::Delimited {
            out.raw(reader.bytes(field.whole())?);
            continue;
        }
        let (mut configuration, open) = (field.message()?, out.open(field.number));
        while let Some(field) = reader.next(&mut configuration)? {
            match field.number {
                SHARDING_SPEC => rename_in_spec(&mut reader, &field, new, &mut out)?,
                _ => out.raw(reader.bytes(field.whole())?),
            }
        }
        out.close(open);
    }
    out.finish().to_vec()
}

fn rename_in_spec(reader: &mut Reader, spec: &Field, new: Renaming, out: &mut Writer) -> Result<()> {
    let (mut message, mut name, mut rest) = (spec.message()?, None, Vec::new());
    while let Some(field) = reader.next(&mut message)? {
        match field.number {
            TENSOR_NAME => name = new(reader.text(&field)?),
            _ => reader.keep(&field, &mut rest)?,
        }
    }
    if let Some(name) = name {
        out.message(SHARDING_SPEC, |out| {
            out.text(TENSOR_NAME, &name);
            out.raw(&rest);
        });
    }
    Ok(())
}
