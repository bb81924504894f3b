//! Dims as text.

use super::polynomial::{Atom, Function, Term};
use super::{Dim, Symbol};

impl Dim {
    /// A formula such as `past+2*(height//4)`, or `None` if `name` has none for one of the symbols.
    pub fn formula(&self, name: &impl Fn(Symbol) -> Option<String>) -> Option<String> {
        if let Some(value) = self.fixed() {
            return Some(value.to_string());
        }
        let terms = self.terms();
        let (constant, varying): (Vec<&Term>, Vec<&Term>) = terms.iter().partition(|term| term.factors.is_empty());
        let mut text = String::new();
        for term in varying.into_iter().chain(constant) {
            let magnitude = term.coefficient.unsigned_abs();
            let mut factors: Vec<String> = term.factors.iter().map(|atom| atom.formula(name)).collect::<Option<_>>()?;
            if magnitude != 1 || factors.is_empty() {
                factors.insert(0, magnitude.to_string());
            }
            if term.coefficient < 0 {
                text.push('-');
            } else if !text.is_empty() {
                text.push('+');
            }
            text += &factors.join("*");
        }
        Some(text)
    }
}

impl Atom {
    fn formula(&self, name: &impl Fn(Symbol) -> Option<String>) -> Option<String> {
        let enclosed = |text: &str| {
            let is_word = text.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            if is_word { text.to_owned() } else { format!("({text})") }
        };
        let (function, operands) = match self {
            Self::Symbol(symbol) => return Some(enclosed(&name(*symbol)?)),
            Self::Apply(function, operands) => (function, operands),
        };
        let operands: Vec<String> = operands.iter().map(|operand| operand.formula(name)).collect::<Option<_>>()?;
        Some(match function {
            Function::FloorDiv => format!("({}//{})", enclosed(&operands[0]), enclosed(&operands[1])),
            Function::Min => format!("min({})", operands.join(",")),
            Function::Max => format!("max({})", operands.join(",")),
            Function::Either => return None,
            Function::Or => format!("({} or {})", operands[0], operands[1]),
            Function::Broadcast => format!("broadcast({})", operands.join(",")),
        })
    }
}
