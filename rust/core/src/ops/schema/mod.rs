//! What holds for an operator whatever its node: its name, its signatures, its traits and the roles of its inputs.

mod signature;
mod table;
mod traits;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub use signature::{Signature, history, in_force, resembling};
pub use table::Op;
pub use traits::{Class, Role, Trait};

/// Before this, operators had other rules of broadcasting.
pub const OLDEST_OPSET: i64 = 7;
/// The last opset whose changes this code has been read against.
pub const NEWEST_OPSET: i64 = 29;

const MANY: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Row {
    domain: &'static str,
    class: Class,
    traits: u32,
    roles: &'static [(usize, Role)],
    arity: Option<Arity>,
}

impl Row {
    const UNKNOWN: Self =
        Self { domain: "", class: Class::Other, traits: 0, roles: &[], arity: Some(Arity::new(0..=MANY, MANY)) };
}

/// What any version of an operator allows.
#[derive(Clone, Copy)]
pub struct Arity {
    /// So many of the first inputs may not be omitted.
    pub required: usize,
    pub most_inputs: usize,
    pub most_outputs: usize,
    /// Whether the inputs are any number of the same thing, so that none may be omitted.
    pub is_variadic: bool,
}

impl Arity {
    const fn new(inputs: RangeInclusive<usize>, most_outputs: usize) -> Self {
        Self { required: *inputs.start(), most_inputs: *inputs.end(), most_outputs, is_variadic: false }
    }

    fn or(self, other: Self) -> Self {
        Self {
            required: self.required.min(other.required),
            most_inputs: self.most_inputs.max(other.most_inputs),
            most_outputs: self.most_outputs.max(other.most_outputs),
            is_variadic: self.is_variadic && other.is_variadic,
        }
    }
}

/// Each operator's arity and first opset.
static SIGNED: LazyLock<Vec<(Arity, i64)>> = LazyLock::new(|| {
    let sign = |(name, row): &(&str, Row)| {
        let versions = if row.arity.is_none() { history(name.as_bytes()) } else { &[] };
        let oldest = versions.iter().rposition(|version| version.since <= OLDEST_OPSET).unwrap_or(0);
        let arity = row.arity.or(versions[oldest..].iter().map(Signature::arity).reduce(Arity::or));
        (arity.expect("an operator has a signature or states its arity"), versions.first().map_or(1, |it| it.since))
    };
    table::ROWS.iter().map(sign).collect()
});

impl Op {
    /// A name that `opset` does not have yet belongs to some runtime's plugin, and is unknown.
    pub fn named(domain: &[u8], name: &[u8], opset: i64) -> Self {
        let op = str::from_utf8(name).map_or(Self::Unknown, |name| Self::look_up(domain, name));
        let is_known = match op {
            // onnxruntime had it before ONNX did.
            Self::LayerNormalization => true,
            // Its first version is another operator, with a batch axis.
            Self::Scan => opset > op.since(),
            _ => op.since() <= opset.max(OLDEST_OPSET),
        };
        if is_known { op } else { Self::Unknown }
    }

    fn row(self) -> &'static Row {
        &table::ROWS[self as usize].1
    }

    pub fn name(self) -> &'static str {
        table::ROWS[self as usize].0
    }

    pub fn domain(self) -> &'static str {
        self.row().domain
    }

    pub fn class(self) -> Class {
        self.row().class
    }

    pub fn is(self, wanted: Trait) -> bool {
        self.row().traits & 1 << wanted as u32 != 0
    }

    pub fn role(self, slot: usize) -> Option<Role> {
        self.row().roles.iter().find(|(own, _)| *own == slot).map(|&(_, role)| role)
    }

    pub fn slot_of(self, role: Role) -> Option<usize> {
        self.row().roles.iter().find(|(_, own)| *own == role).map(|&(slot, _)| slot)
    }

    pub fn arity(self) -> Arity {
        SIGNED[self as usize].0
    }

    /// The opset that introduced it.
    pub fn since(self) -> i64 {
        SIGNED[self as usize].1
    }

    /// Whether ONNX defines this operator at `opset`, rather than onnxruntime.
    pub fn is_standard(self, opset: i64) -> bool {
        self.row().arity.is_none() && self.since() <= opset.max(OLDEST_OPSET)
    }

    /// Whether every element of its result is one of an input, or a constant.
    pub fn only_moves(self) -> bool {
        matches!(self.class(), Class::Move | Class::View)
    }

    /// Whether it does a little arithmetic on each element at most, and so is no layer.
    pub fn is_light(self) -> bool {
        !matches!(self.class(), Class::Other | Class::Random)
    }

    /// An Add and a norm in one. The first output is the norm's, and the fourth is the sum.
    pub fn is_skip_norm(self) -> bool {
        matches!(self, Self::SkipLayerNormalization | Self::SkipSimplifiedLayerNormalization)
    }
}
