//! Patterns of names, of which there may be one for each layer.

use std::cmp::Reverse;

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

/// Each pattern is filed under one piece of its text, and is tried only on names that hold that piece.
pub struct Patterns<'p> {
    texts: &'p [String],
    by_piece: FxHashMap<&'p [u8], Vec<usize>>,
    /// Of those pieces, each once.
    lengths: Vec<usize>,
}

impl<'p> Patterns<'p> {
    pub fn new(texts: &'p [String]) -> Self {
        let pieces = |text: &'p String| text.split('*').filter(|piece| !piece.is_empty()).map(str::as_bytes);
        let mut counts = FxHashMap::<_, usize>::default();
        texts.iter().flat_map(pieces).for_each(|piece| *counts.entry(piece).or_default() += 1);
        let mut by_piece = FxHashMap::<_, Vec<_>>::default();
        for (index, text) in texts.iter().enumerate() {
            let rarest = pieces(text).min_by_key(|piece| (counts[piece], Reverse(piece.len())));
            by_piece.entry(rarest.unwrap_or_default()).or_default().push(index);
        }
        let mut lengths: Vec<_> = by_piece.keys().map(|piece| piece.len()).collect();
        lengths.sort_unstable();
        lengths.dedup();
        Self { texts, by_piece, lengths }
    }

    pub fn text(&self, index: usize) -> &'p str {
        &self.texts[index]
    }

    /// The indices of the patterns that match, of which some may come several times.
    pub fn matching(&self, name: &[u8]) -> impl Iterator<Item = usize> {
        let pieces = self.lengths.iter().flat_map(move |&length| {
            let places = if length == 0 { 1 } else { (name.len() + 1).saturating_sub(length) };
            (0..places).map(move |start| &name[start..][..length])
        });
        let candidates = pieces.filter_map(|piece| self.by_piece.get(piece)).flatten().copied();
        candidates.filter(move |&index| matches(self.text(index), name))
    }
}

/// In a pattern, `*` stands for any text. Nothing else is special: names are full of dots and brackets.
fn matches(pattern: &str, name: &[u8]) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern.as_bytes() == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start.as_bytes()).and_then(|rest| rest.strip_suffix(end.as_bytes()));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(&rest[rest.find(part)? + part.len()..])))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_any_text_and_nothing_else_is_special() {
        let name = b"layers[0].mlp.up";
        assert!(
            ["*", "layers[0].mlp.up", "*up", "layers*", "*[0]*up*", "l**s*.*.up"].iter().all(|it| matches(it, name))
        );
        assert!(
            !["", "layers", "*mlp", "layers.0*", "*up*mlp*", "layers[0].mlp*mlp.up"].iter().any(|it| matches(it, name))
        );
    }

    #[test]
    fn the_index_finds_what_trying_each_pattern_does() {
        let texts = ["", "*", "**", "a", "a*", "*a", "a*b", "*ab*", "b*a*b", "abab", "*é*", "a"].map(String::from);
        let patterns = Patterns::new(&texts);
        for name in ["", "a", "b", "ab", "ba", "bab", "abab", "aéb"].map(str::as_bytes) {
            let found: std::collections::BTreeSet<_> = patterns.matching(name).collect();
            assert!(found.into_iter().eq((0..texts.len()).filter(|&index| matches(&texts[index], name))));
        }
    }
}
