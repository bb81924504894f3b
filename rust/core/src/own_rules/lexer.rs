//! The words of ONNX's text syntax.

use std::str::FromStr;

use super::Checked;
use crate::ir::Name;

/// A place in a text. It never rests on a space or a comment.
#[derive(Clone, Copy)]
pub struct Lexer<'t> {
    text: &'t str,
    rest: &'t str,
    /// The length of what followed the last word, with its spaces.
    after_last: usize,
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str) -> Self {
        let mut this = Self { text, rest: text, after_last: 0 };
        this.advance(0);
        this
    }

    fn advance(&mut self, bytes: usize) -> &'t str {
        let (word, rest) = self.rest.split_at(bytes);
        (self.rest, self.after_last) = (rest.trim_start(), rest.len());
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').unwrap_or_default().1.trim_start();
        }
        word
    }

    /// The line of the last word.
    pub fn line(&self) -> usize {
        self.text[..self.text.len() - self.after_last].matches('\n').count() + 1
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn sees(&self, sign: &str) -> bool {
        self.rest.starts_with(sign)
    }

    pub fn takes(&mut self, sign: &str) -> bool {
        self.sees(sign).then(|| self.advance(sign.len())).is_some()
    }

    pub fn expect(&mut self, sign: &str) -> Checked {
        if self.takes(sign) { Ok(()) } else { self.expected(&format!("`{sign}`")) }
    }

    pub fn expected<T>(&mut self, what: &str) -> Checked<T> {
        let found: String = self.rest.chars().take_while(|letter| !letter.is_whitespace()).take(20).collect();
        if found.is_empty() {
            return Err(format!("expected {what}, but the text ends"));
        }
        self.advance(0);
        Err(format!("expected {what}, but found `{found}`"))
    }

    fn run(&self, is_part: fn(char) -> bool) -> &'t str {
        self.rest.split(|letter| !is_part(letter)).next().unwrap_or_default()
    }

    /// The identifier that comes next, which is empty if there is none.
    pub fn peek_word(&self) -> &'t str {
        let word = self.run(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if word.starts_with(|first: char| first.is_ascii_digit()) { "" } else { word }
    }

    pub fn sees_name(&self) -> bool {
        self.sees("\"") || !self.peek_word().is_empty()
    }

    /// An identifier, or any text in quotes.
    pub fn name(&mut self) -> Checked<Name> {
        match self.peek_word() {
            "" if self.sees("\"") => self.string(),
            "" => self.expected("a name"),
            word => Ok(self.advance(word.len()).into()),
        }
    }

    pub fn string(&mut self) -> Checked<Name> {
        let Some(inner) = self.rest.strip_prefix('"') else { return self.expected("a string") };
        let (mut letters, mut text) = (inner.char_indices(), String::new());
        while let Some((at, letter)) = letters.next() {
            match letter {
                '"' => {
                    self.advance(at + 2);
                    return Ok(text.into());
                }
                '\\' => text.extend(letters.next().map(|(_, escaped)| escaped)),
                _ => text.push(letter),
            }
        }
        Err("a string is not closed".into())
    }

    /// The next word as a number of this type, if it is one.
    pub fn try_number<T: FromStr>(&mut self) -> Option<T> {
        let word = self.run(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
        word.parse().ok().inspect(|_| _ = self.advance(word.len()))
    }

    pub fn number<T: FromStr>(&mut self, what: &str) -> Checked<T> {
        self.try_number().map_or_else(|| self.expected(what), Ok)
    }

    /// Items with commas between them, from `open` to `close`.
    pub fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Checked<T>,
    ) -> Checked<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.takes(close) {
            if !items.is_empty() && !self.takes(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in angle brackets, which may be left out.
    pub fn angled<T>(&mut self, item: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        if self.sees("<") { self.list("<", ">", item) } else { Ok(Vec::new()) }
    }
}
