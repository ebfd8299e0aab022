//! Where the objects of a JSON file start and end.

use std::ops::{ControlFlow, Range};

use bqferry_model::{Error, Result};
use jiter::{JiterErrorType, JsonErrorType};

use super::cutter::{Piece, after_last_line, count_line_ends};
use crate::decode::json::parser;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// One a line, so that a broken one spoils no other.
    Lines,
    /// One after another, on any number of lines.
    Indented,
    Array,
}

impl Framing {
    pub fn of(head: &[u8]) -> Self {
        let head = head.trim_ascii_start();
        let mut jiter = parser(head);
        let first_value = match jiter.next_skip() {
            Ok(()) => jiter.slice_to_current(0),
            Err(error) => match error.error_type {
                JiterErrorType::JsonError(JsonErrorType::EofWhileParsingString) => head,
                _ if error.index >= head.len().saturating_sub(1) => head,
                _ => head.strip_prefix(b"{").filter(|rest| matches!(rest, [b'\r' | b'\n', ..])).unwrap_or_default(),
            },
        };
        match head.first() {
            Some(b'[') => Self::Array,
            _ if memchr::memchr2(b'\n', b'\r', first_value).is_some() => Self::Indented,
            _ => Self::Lines,
        }
    }

    pub fn boundary(self, text: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => after_last_line(text),
            // The last value may be incomplete, so the cut is at its start.
            _ => values(text).skip(1).last().map(|value| value.start),
        }
    }

    /// Counts the rows where lines do not. An array without its closing bracket was cut off, even if its rows are whole.
    pub fn inspect(self, piece: &mut Piece) -> Result<()> {
        let mut end = 0;
        if self != Self::Lines {
            (piece.rows, end) = values(&piece.text).fold((0, 0), |(rows, _), value| (rows + 1, value.end));
        }
        if self == Self::Array && piece.is_last && !piece.text[end..].contains(&b']') {
            return Err(Error::invalid("the JSON array has no closing bracket")
                .remedy("the file is cut short or a bracket is missing; get it again"));
        }
        Ok(())
    }

    /// Visits each row's text with the number of its first line.
    pub fn each_row(self, piece: &Piece, mut visit: impl FnMut(&[u8], u64) -> ControlFlow<()>) -> ControlFlow<()> {
        let (text, mut line, mut start) = (&piece.text[..], piece.line, 0);
        if self != Self::Lines {
            return values(text).try_for_each(|value| {
                line += count_line_ends(&text[start..value.start]) as u64;
                start = value.start;
                visit(&text[value], line)
            });
        }
        for end in memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]) {
            let row = text[start..end].trim_ascii();
            if !row.is_empty() {
                visit(row, line)?;
            }
            line += u64::from(!text[end..].starts_with(b"\r\n"));
            start = end + 1;
        }
        ControlFlow::Continue(())
    }
}

/// The objects, and whatever else stands among them, by their brackets alone.
fn values(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        at += text[at..].iter().position(|byte| !b" \t\r\n,[]".contains(byte))?;
        let (start, mut depth) = (at, 0_usize);
        while let Some(&byte) = text.get(at) {
            match byte {
                b',' | b']' | b'\r' | b'\n' if depth == 0 => break,
                b'"' => at = closing_quote(text, at + 1),
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => {
                    at += 1;
                    break;
                }
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at = text.len().min(at + 1);
        }
        Some(start..at)
    })
}

fn closing_quote(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + found] == b'"' {
            return at + found;
        }
        at += found + 2;
    }
    text.len()
}
