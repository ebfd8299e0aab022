//! A shortcut through the objects of a JSON row, where the parser would spend most of its time on keys that are
//! known in advance. Any value but a plain one is handed to the parser, and so is a whole row in which anything is amiss.

use bqferry_model::Type;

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
        let (mut rest, mut mark) = (text, b'{');
        self.keys.start_object();
        // Predicting the whole lead makes the place of each value a constant away from the end of the last.
        while rest.first() == Some(&mark) {
            let (index, lead) = match self.keys.predict(rest) {
                Some(found) => found,
                None => self.read_lead(rest)?,
            };
            rest = &rest[lead..];
            let length = match index.map(|index| &mut self.columns[index]) {
                Some(column) if column.len <= row => column.read_quickly(row, rest, rules)?,
                None if unknown == UnknownKeys::Ignore => skip(rest)?,
                _ => return None,
            };
            (rest, mark) = (&rest[length..], b',');
        }
        after(b'}', rest).filter(|_| mark == b',' && self.check_required(row..row + 1).is_ok())
    }

    /// Reads from a brace or a comma up to a value. Returns the value's column and that length.
    #[inline(never)]
    fn read_lead(&mut self, text: &[u8]) -> Option<(Option<usize>, usize)> {
        let rest = after(b'"', &text[1..])?;
        let key = &rest[..plain_string(rest).or_else(|| unescaped_string(rest))?];
        let index = self.keys.find(key, |name| self.lookup.find(name)).ok()?;
        let rest = after(b':', &rest[key.len() + 1..])?;
        let lead = &text[..text.len() - rest.strip_prefix(b" ").unwrap_or(rest).len()];
        self.keys.remember_lead(key, lead);
        Some((index, lead.len()))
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
            [b't', b'r', b'u', b'e', ..] => Some((Kind::Bool, Span { rest: text, len: 4 }, 4)),
            [b'f', b'a', b'l', b's', b'e', ..] => Some((Kind::Bool, Span { rest: text, len: 5 }, 5)),
            [b'{', b'"', ..] if matches!(self.ty, Type::Struct(_)) => return self.read_record(row, text, rules),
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

    #[inline(never)]
    fn read_record(&mut self, row: usize, text: &[u8], rules: JsonRules) -> Option<usize> {
        self.reach(row);
        let Values::Record(record) = &mut self.values else { return None };
        let rest = record.read_quickly(row, text, rules.unknown_keys, rules)?;
        self.len += 1;
        Some(text.len() - rest.len())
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

/// The length of the run of bytes from `-` to `9`. An exponent stays behind, and sends the row to the parser.
#[inline(always)]
fn number_length(text: &[u8]) -> usize {
    const NARROW: u64 = BYTES as u64;
    let short = text.first_chunk().map_or(0, |bytes| {
        let word = u64::from_le_bytes(*bytes);
        (word | word.wrapping_sub(0x2D * NARROW) | word.wrapping_add(0x46 * NARROW)) & (0x80 * NARROW)
    });
    match short {
        0 => find(text, |word| word | word.wrapping_sub(0x2D * BYTES) | word.wrapping_add(0x46 * BYTES)),
        found => found.trailing_zeros() as usize / 8,
    }
}
