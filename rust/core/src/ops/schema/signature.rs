//! What each version of each standard operator accepts. `signatures.txt` has the data, and says how it is written.

use std::sync::LazyLock;

use bstr::BStr;
use rustc_hash::FxHashMap;

use super::{Arity, MANY};

pub struct Signature {
    pub since: i64,
    pub inputs: &'static str,
    pub outputs: &'static str,
    variables: &'static str,
    attributes: &'static str,
}

/// All versions of an operator, oldest first. None for a name that ONNX does not define.
pub fn history(name: &[u8]) -> &'static [Signature] {
    all().get(name).map_or(&[], Vec::as_slice)
}

/// The standard operator that has this name, but for its case.
pub fn resembling(name: &[u8]) -> Option<&'static BStr> {
    all().keys().find(|known| known.eq_ignore_ascii_case(name)).map(|&known| known.into())
}

fn all() -> &'static FxHashMap<&'static [u8], Vec<Signature>> {
    static ALL: LazyLock<FxHashMap<&[u8], Vec<Signature>>> = LazyLock::new(|| {
        let mut all = FxHashMap::<_, Vec<_>>::default();
        for line in include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#')) {
            let (name, signature) = Signature::parse(line).expect("the list is well formed");
            all.entry(name.as_bytes()).or_default().push(signature);
        }
        all
    });
    &ALL
}

pub fn in_force(history: &[Signature], opset: i64) -> Option<&Signature> {
    history.iter().rfind(|signature| signature.since <= opset)
}

impl Signature {
    fn parse(line: &'static str) -> Option<(&'static str, Self)> {
        let parts: Vec<&str> = line.split(';').map(str::trim).collect();
        let [head, inputs, outputs, variables, attributes] = parts[..] else { return None };
        let (name, since) = head.split_once(' ')?;
        Some((name, Self { since: since.parse().ok()?, inputs, outputs, variables, attributes }))
    }

    pub fn arity(&self) -> Arity {
        let most = |ports: &str| if ports.ends_with('*') { MANY } else { ports.split_whitespace().count() };
        let required = self.inputs.split_whitespace().take_while(|port| !port.ends_with('?')).count();
        let is_variadic = required == 1 && most(self.inputs) == MANY && most(self.outputs) == 1;
        Arity { is_variadic, ..Arity::new(required..=most(self.inputs), most(self.outputs)) }
    }

    /// Each with its default, if that is one number or string.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        entries(self.attributes)
    }

    /// Whether a type variable may be the element type of this `code`, in the container of this index.
    pub fn allows(&self, variable: &str, container: usize, code: i32) -> bool {
        let codes = entries(self.variables)
            .find(|(name, _)| *name == variable)
            .and_then(|(_, all)| all?.split('/').nth(container));
        codes.unwrap_or_default().split(',').any(|run| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&code))
        })
    }
}

/// Of a list of `name` and `name=value`.
fn entries(list: &'static str) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    list.split_whitespace()
        .map(|entry| entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value))))
}
