//! Reading an Einsum.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use crate::dim::{Dim, broadcast};
use crate::ir::{Known, Node, Reason, ensure};

/// The label of an ellipsis, which stands for any number of axes.
pub const ELLIPSIS: u8 = b'.';
pub const MISFIT: Reason = Reason("its inputs do not fit its equation");

/// The labels of the axes.
pub struct Equation {
    pub operands: Vec<Vec<u8>>,
    pub result: Vec<u8>,
}

impl Equation {
    pub fn of(node: Node) -> Self {
        let text = node.text_or("equation", "").replace(" ", "").replace("...", [ELLIPSIS]);
        let (terms, result) = text.split_once_str("->").map_or((&text[..], None), |(terms, it)| (terms, Some(it)));
        let is_single = |label: &u8| label.is_ascii_alphabetic() && terms.iter().filter(|it| *it == label).count() == 1;
        let implied = || std::iter::once(ELLIPSIS).chain((0..=u8::MAX).filter(is_single)).collect();
        Self {
            operands: terms.split_str(",").map(<[u8]>::to_vec).collect(),
            result: result.map_or_else(implied, Vec::from),
        }
    }

    /// The axes that each label stands for, after broadcasting.
    pub fn sizes(&self, node: Node) -> Known<BTreeMap<u8, Vec<Dim>>> {
        let mut sizes = BTreeMap::from([(ELLIPSIS, Vec::new())]);
        for (term, input) in self.operands.iter().zip(node.inputs()) {
            let mut rest = input.shape()?;
            let unnamed = (rest.len() + 1).saturating_sub(term.len());
            for &label in term {
                let dims = rest.split_off(..if label == ELLIPSIS { unnamed } else { 1 }).ok_or(MISFIT)?;
                let known = sizes.entry(label).or_default();
                *known = broadcast(known, dims).ok_or(MISFIT)?;
            }
            ensure(rest.is_empty(), MISFIT.0)?;
        }
        Ok(sizes)
    }
}
