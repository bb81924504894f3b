//! The inputs and attributes that each standard operator has at each opset.

use super::lexer::Lexer;
use super::parse;
use crate::ir::{AttributeValue, Name};

/// A line for each change, oldest first. `tests/own_rules/signatures.py` writes it from the `onnx` package.
const TABLE: &str = include_str!("signatures.txt");

pub struct Signature {
    pub inputs: std::ops::RangeInclusive<usize>,
    /// Each with its default, if it has one.
    pub attributes: Vec<(Name, Option<AttributeValue>)>,
}

impl Signature {
    pub fn of(op_type: &[u8], opset: i64) -> Option<Self> {
        let rows = TABLE.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| name.as_bytes() == op_type);
        rows.rev().find_map(|(_, row)| {
            let mut lexer = Lexer::new(row);
            lexer.try_number().filter(|&since: &i64| since <= opset)?;
            let inputs = lexer.try_number()?..=lexer.try_number()?;
            Some(Self { inputs, attributes: parse::parameters(&mut lexer).expect("the table is well formed") })
        })
    }

    /// The standard operator that has this name, but for its case.
    pub fn resembling(op_type: &[u8]) -> Option<&'static str> {
        TABLE
            .lines()
            .filter_map(|line| line.split(' ').next())
            .find(|name| name.as_bytes().eq_ignore_ascii_case(op_type))
    }

    /// `None` if the operator has no such attribute, and `Some(None)` if that has no default.
    pub fn default_of(&self, name: &Name) -> Option<Option<&AttributeValue>> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, default)| default.as_ref())
    }
}
