//! A shortcut through the top level of a JSON row, where the parser would spend most of its time on keys that are
//! known in advance. Any value but a plain one is handed to the parser, and so is a whole row in which anything is amiss.

use super::{
    column::{Column, Record, Values},
    infer::Kind,
    json::{JsonRules, UnknownKeys, parser},
    plain::Span,
};

const BYTES: u128 = u128::MAX / 255;

impl Record {
    /// Reads the object that starts the text, and returns what follows it. After None the row has to be truncated.
    pub fn read_quickly<'a>(
        &mut self,
        row: usize,
        text: &'a [u8],
        unknown: UnknownKeys,
        rules: JsonRules,
    ) -> Option<&'a [u8]> {
        let mut rest = after(b'{', text)?;
        self.keys.start_object();
        loop {
            rest = after(b'"', rest)?;
            let (index, length) = match self.keys.predict(rest) {
                Some(found) => found,
                None => {
                    let length = plain_string(rest).or_else(|| unescaped_string(rest))?;
                    (self.keys.find(&rest[..length], |name| self.lookup.find(name)).ok()?, length)
                }
            };
            rest = after(b':', &rest[length + 1..])?;
            rest = rest.strip_prefix(b" ").unwrap_or(rest);
            let length = match index.map(|index| &mut self.columns[index]) {
                Some(column) if column.len <= row => column.read_quickly(row, rest, rules)?,
                None if unknown == UnknownKeys::Ignore => skip(rest)?,
                _ => return None,
            };
            match after(b',', &rest[length..]) {
                Some(next) => rest = next,
                None => return after(b'}', &rest[length..]).filter(|_| self.check_required(row..row + 1).is_ok()),
            }
        }
    }
}

impl Column {
    /// Returns the length of the value.
    #[inline(always)]
    fn read_quickly(&mut self, row: usize, text: &[u8], rules: JsonRules) -> Option<usize> {
        let plain = match text {
            [b'"', rest @ ..] => plain_string(rest).map(|len| (Kind::String, Span { rest, len }, len + 2)),
            [b'0'..=b'9' | b'-', ..] if self.takes_only_plain_numbers() => {
                let len = number_length(text);
                Some((Kind::Number, Span { rest: text, len }, len))
            }
            [b'n', b'u', b'l', b'l', ..] if !matches!(self.values, Values::Json(_)) => return Some(4),
            _ => None,
        };
        match plain {
            Some((kind, span, length))
                if self.guess.is_none_or(|guess| guess.saw(kind)) && self.push_plain(row, span) == 1 =>
            {
                Some(length)
            }
            _ => self.read_by_parser(row, text, rules),
        }
    }

    /// Every plain number is valid JSON, so these columns check the syntax as they parse.
    #[inline(always)]
    fn takes_only_plain_numbers(&self) -> bool {
        matches!(self.values, Values::Int(_) | Values::Numeric(..) | Values::BigNumeric(..))
    }

    #[inline(never)]
    fn read_by_parser(&mut self, row: usize, text: &[u8], rules: JsonRules) -> Option<usize> {
        let mut jiter = parser(text);
        let peek = jiter.peek().ok()?;
        self.read(row, &mut jiter, peek, rules).ok().map(|()| jiter.current_index())
    }
}

#[inline(never)]
fn skip(text: &[u8]) -> Option<usize> {
    let mut jiter = parser(text);
    let peek = jiter.peek().ok()?;
    super::checks::skip_value(&mut jiter, peek).ok().map(|_| jiter.current_index())
}

/// The text after a mark, which one space may precede.
#[inline(always)]
fn after(mark: u8, text: &[u8]) -> Option<&[u8]> {
    match text {
        [first, rest @ ..] if *first == mark => Some(rest),
        [b' ', second, rest @ ..] if *second == mark => Some(rest),
        _ => None,
    }
}

/// The position of the first byte whose top bit `marks` sets, sixteen bytes at a time. The text's end counts as NUL.
/// Carries between bytes can only set bits after the first.
#[inline(always)]
fn find(text: &[u8], marks: impl Fn(u128) -> u128) -> usize {
    let mut at = 0;
    loop {
        let word = text[at..].first_chunk().copied().unwrap_or_else(|| padded(&text[at..]));
        let found = marks(u128::from_le_bytes(word)) & (0x80 * BYTES);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += word.len();
    }
}

#[inline(never)]
fn padded(text: &[u8]) -> [u8; 16] {
    let mut word = [0; 16];
    word[..text.len()].copy_from_slice(text);
    word
}

/// The length up to the closing quote, if all of it is printable ASCII without an escape.
#[inline(always)]
fn plain_string(text: &[u8]) -> Option<usize> {
    let equal = |word: u128, byte: u8| (word ^ (u128::from(byte) * BYTES)).wrapping_sub(BYTES);
    let end = find(text, |word| word | word.wrapping_sub(0x20 * BYTES) | equal(word, b'"') | equal(word, b'\\'));
    (text.get(end) == Some(&b'"')).then_some(end)
}

fn unescaped_string(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'"', b'\\', text).filter(|&end| text[end] == b'"')
}

/// The length of the run of bytes from `-` to `9`.
#[inline(always)]
fn number_length(text: &[u8]) -> usize {
    let end = find(text, |word| word | word.wrapping_sub(0x2D * BYTES) | word.wrapping_add(0x46 * BYTES));
    // An exponent belongs to the number, which then is not plain.
    end + usize::from(matches!(text.get(end), Some(b'e' | b'E')))
}
