//! Splits text into rows and fields. Unlike the CSV libraries it tells `""` from an empty field, and copies nothing.

use std::{borrow::Cow, ops::Range};

use crate::decode::files::cutter::after_last_line;

const UNCLOSED: &str = "a quote is never closed; if quotes are ordinary characters here, pass --no-quotes";
const AFTER_QUOTE: &str = "text follows a closing quote; double each quote inside a quoted field, or pass --no-quotes";
const WINDOW: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub quotes: bool,
    /// Whether a space follows each delimiter.
    pub padded: bool,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    /// Without the enclosing quotes, and with the inner ones still doubled.
    pub raw: &'a [u8],
    pub quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Bare,
    Quoted,
    /// Quoted, with quotes inside.
    Escaped,
}

pub struct Row {
    /// Without the line end.
    pub span: Range<usize>,
    pub line: u64,
    pub flaw: Option<&'static str>,
}

impl<'a> Cell<'a> {
    pub fn text(&self) -> Cow<'a, [u8]> {
        if self.quoting != Quoting::Escaped {
            return self.raw.into();
        }
        let mut second = false;
        let keep = |byte: &u8| {
            second = *byte == b'"' && !second;
            *byte != b'"' || second
        };
        self.raw.iter().copied().filter(keep).collect()
    }

    pub fn is_blank(&self) -> bool {
        self.raw.trim_ascii().is_empty()
    }
}

impl Dialect {
    /// A quote is special only at the start of a field.
    #[inline]
    fn opens_field(self, text: &[u8], quote: usize) -> bool {
        match text[..quote] {
            [] | [.., b'\n' | b'\r'] => true,
            [.., before, b' '] if self.padded => before == self.delimiter,
            [.., before] => before == self.delimiter,
        }
    }

    /// The position after the last line end outside quotes.
    pub fn boundary(self, text: &[u8]) -> Option<usize> {
        let mut outside = Vec::new();
        let mut start = Some(0);
        let mut quotes = memchr::memchr_iter(b'"', if self.quotes { text } else { &[] }).peekable();
        while let Some(quote) = quotes.next() {
            match start {
                Some(from) if self.opens_field(text, quote) => {
                    outside.push(from..quote + 1);
                    start = None;
                }
                None if quotes.next_if_eq(&(quote + 1)).is_none() => start = Some(quote + 1),
                _ => {}
            }
        }
        outside.extend(start.map(|from| from..text.len()));
        outside.into_iter().rev().find_map(|span| Some(span.start + after_last_line(&text[span])?))
    }
}

pub struct Splitter<'a> {
    text: &'a [u8],
    dialect: Dialect,
    /// Where the next row starts.
    pub position: usize,
    line: u64,
    specials: Specials,
}

/// The delimiters, quotes and line ends not yet visited in a window of the text.
#[derive(Clone, Copy)]
struct Specials {
    window: usize,
    bits: u64,
}

impl Specials {
    /// Plain loops, which the compiler turns into vector instructions.
    #[inline(never)]
    fn at(window: usize, text: &[u8], dialect: Dialect) -> Self {
        let rest = &text[window..];
        let mut padded = [b'0'; WINDOW];
        let bytes = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let (delimiter, quote) = (dialect.delimiter, if dialect.quotes { b'"' } else { b'\n' });
        let mut flags = [0; WINDOW];
        for (flag, &byte) in flags.iter_mut().zip(bytes) {
            *flag = u8::from((byte == delimiter) | (byte == quote) | (byte == b'\n') | (byte == b'\r'));
        }
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let bits = flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight));
        Self { window, bits }
    }

    /// The position of the next one, or the length of the text.
    #[inline(always)]
    fn next(&mut self, text: &[u8], dialect: Dialect) -> usize {
        while self.bits == 0 {
            if self.window + WINDOW >= text.len() {
                return text.len();
            }
            *self = Self::at(self.window + WINDOW, text, dialect);
        }
        let position = self.window + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        position
    }
}

impl<'a> Splitter<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect, line: u64) -> Self {
        Self { text, dialect, position: 0, line, specials: Specials::at(0, text, dialect) }
    }

    /// Appends the cells of the next row. A blank line has one.
    #[inline(never)]
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Option<Row> {
        let (text, dialect, mut specials) = (self.text, self.dialect, self.specials);
        if self.position >= text.len() {
            return None;
        }
        let first = cells.len();
        let mut row = Row { span: self.position..text.len(), line: self.line, flaw: None };
        let mut start = self.position;
        loop {
            let mut end = specials.next(text, dialect);
            if text.get(end) == Some(&dialect.delimiter) {
                cells.push(Cell { raw: &text[start..end], quoting: Quoting::Bare });
                start = end + 1;
                continue;
            }
            let mut quoted = None;
            while text.get(end) == Some(&b'"') {
                if quoted.is_none() && dialect.opens_field(text, end) {
                    quoted = Some(self.quoted(end + 1, &mut specials, &mut row));
                }
                end = specials.next(text, dialect);
            }
            if quoted.is_some_and(|(_, after)| after < end && !text[after..end].trim_ascii().is_empty()) {
                row.flaw = Some(AFTER_QUOTE);
            }
            cells.push(quoted.map_or(Cell { raw: &text[start..end], quoting: Quoting::Bare }, |(cell, _)| cell));
            start = end + 1;
            if text.get(end) != Some(&dialect.delimiter) {
                row.span.end = end;
                break;
            }
        }
        if text[row.span.end..].starts_with(b"\r\n") {
            start = specials.next(text, dialect) + 1;
        }
        if dialect.padded {
            for cell in cells[first + 1..].iter_mut().filter(|cell| cell.quoting == Quoting::Bare) {
                cell.raw = cell.raw.strip_prefix(b" ").unwrap_or(cell.raw);
            }
        }
        (self.position, self.line, self.specials) = (start.min(text.len()), self.line + 1, specials);
        Some(row)
    }

    /// The field that starts after a quote, and the position after its closing quote.
    #[inline(always)]
    fn quoted(&mut self, start: usize, specials: &mut Specials, row: &mut Row) -> (Cell<'a>, usize) {
        let mut quoting = Quoting::Quoted;
        loop {
            let at = specials.next(self.text, self.dialect);
            match self.text[at..] {
                [b'"', b'"', ..] => {
                    specials.next(self.text, self.dialect);
                    quoting = Quoting::Escaped;
                }
                [b'"', ..] | [] => {
                    row.flaw = row.flaw.or((at == self.text.len()).then_some(UNCLOSED));
                    return (Cell { raw: &self.text[start..at], quoting }, at + 1);
                }
                [b'\r', b'\n', ..] => {}
                [b'\r' | b'\n', ..] => self.line += 1,
                _ => {}
            }
        }
    }
}
