//! Which types hold a scalar. A column takes the narrowest type that holds all of its values.

use bqferry_model::{
    Digits, Type,
    text::{self, Plain},
};

use crate::decode::checks::survives_double;

/// A set of types, one bit each, narrowest first.
pub type Fits = u16;

const TYPES: [Type; 9] = [
    Type::Bool,
    Type::Int64,
    Type::NUMERIC,
    Type::BIGNUMERIC,
    Type::Float64,
    Type::Date,
    Type::Time,
    Type::DateTime,
    Type::Timestamp,
];
const BOOL: Fits = 1;
const INT64: Fits = 1 << 1;
const NUMERIC: Fits = 1 << 2;
const BIGNUMERIC: Fits = 1 << 3;
const FLOAT64: Fits = 1 << 4;
const DATE: Fits = 1 << 5;
const TIME: Fits = 1 << 6;
const DATETIME: Fits = 1 << 7;
const TIMESTAMP: Fits = 1 << 8;
pub const NUMBERS: Fits = INT64 | NUMERIC | BIGNUMERIC | FLOAT64;
pub const DATES: Fits = DATE | DATETIME | TIMESTAMP;

/// How a scalar was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String = 1,
    Number = 2,
    Bool = 4,
    /// In CSV, which does not say.
    Cell = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evidence {
    kinds: u8,
    fits: Fits,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { kinds: 0, fits: Fits::MAX }
    }
}

impl Evidence {
    pub const TEXT: Self = Self { kinds: Kind::Cell as u8, fits: 0 };

    pub fn of_json(kind: Kind, text: &[u8]) -> Self {
        let fits = match kind {
            Kind::Bool => BOOL,
            Kind::Number if is_non_finite(text) => FLOAT64,
            Kind::Number => number_fits(text),
            _ => temporal_fits(text),
        };
        Self { kinds: kind as u8, fits }
    }

    /// Markers such as NA and NaN suit some types, but alone they are text.
    pub fn of_cell(text: &[u8]) -> Self {
        let fits = match text {
            _ if let Some(plain) = text::parse_plain(text) => plain_fits(plain, text),
            _ if is_non_finite(text) => return Self { kinds: 0, fits: FLOAT64 },
            [b'0'..=b'9' | b'-' | b'.', ..] if is_like_id(text) => 0,
            [b'0'..=b'9' | b'-' | b'.', ..] => number_fits(text) | temporal_fits(text),
            _ if is_missing_marker(text) => return Self { kinds: 0, fits: NUMBERS | DATES | TIME },
            _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => BOOL,
            _ => 0,
        };
        Self { kinds: Kind::Cell as u8, fits }
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { kinds: self.kinds | other.kinds, fits: self.fits & other.fits }
    }

    pub fn ty(self) -> Type {
        self.choice().map_or(Type::Json, |index| TYPES.get(index).cloned().unwrap_or(Type::STRING))
    }

    /// The index of the narrowest type, which is past the end for STRING, or None for JSON's mixed kinds.
    fn choice(self) -> Option<usize> {
        let index = if self.is_empty() { TYPES.len() } else { TYPES.len().min(self.fits.trailing_zeros() as usize) };
        ((self.kinds & !(Kind::Cell as u8)).count_ones() < 2).then_some(index)
    }

    /// Whether the value would have led to the same type, had it been in the sample.
    pub fn admits(self, value: Self) -> bool {
        self.and(value).choice() == self.choice()
    }

    pub fn is_empty(self) -> bool {
        self.kinds == 0
    }

    /// Whether only STRING is left.
    pub fn is_text(self) -> bool {
        self.fits == 0
    }

    /// Whether there were values, and one of these types holds them all.
    #[inline]
    pub fn allows(self, types: Fits) -> bool {
        !self.is_empty() && self.fits & types != 0
    }

    /// Whether both hold values, of one type other than STRING.
    pub fn is_like(self, other: Self) -> bool {
        !other.is_empty() && self.allows(other.fits)
    }

    #[inline]
    pub fn saw(self, kind: Kind) -> bool {
        self.kinds & kind as u8 != 0
    }
}

/// The ways in which R, spreadsheets and databases write a missing number or date.
pub fn is_missing_marker(text: &[u8]) -> bool {
    ["NA", "N/A", "#N/A", "NULL", "None", "\\N"].iter().any(|marker| text.eq_ignore_ascii_case(marker.as_bytes()))
}

fn is_non_finite(text: &[u8]) -> bool {
    matches!(text, b"NaN" | b"nan") || matches!(text.strip_prefix(b"-").unwrap_or(text), b"Infinity" | b"inf" | b"Inf")
}

/// Programs write an exponent with a point or a sign. Without either, as in 12e345, it is more likely a code.
fn is_like_id(text: &[u8]) -> bool {
    let mut others = text.strip_prefix(b"-").unwrap_or(text).iter().filter(|byte| !byte.is_ascii_digit());
    matches!((others.next(), others.next()), (Some(b'e' | b'E'), None))
}

fn when(fits: bool, ty: Fits) -> Fits {
    if fits { ty } else { 0 }
}

fn plain_fits(plain: Plain, text: &[u8]) -> Fits {
    let double = plain.digits.unsigned_abs() < 10_u64.pow(15) || survives_double(text);
    when(plain.scale == 0, INT64) | when(plain.scale <= 9, NUMERIC) | BIGNUMERIC | when(double, FLOAT64)
}

fn number_fits(text: &[u8]) -> Fits {
    if let Some(plain) = text::parse_plain(text) {
        return plain_fits(plain, text);
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
    // A leading zero, a plus sign or a closing point would be lost.
    if matches!(unsigned, [b'0', b'0'..=b'9', ..] | [b'+', ..] | [.., b'.'] | [_, _, _, _, b'-', _, _, b'-', ..])
        || !unsigned.iter().all(numeric)
    {
        return 0;
    }
    let is_numeric = text::parse_numeric(text, Digits::NUMERIC).is_ok();
    when(is_numeric && unsigned.iter().all(u8::is_ascii_digit) && text::parse_int(text).is_ok(), INT64)
        | when(is_numeric, NUMERIC)
        | when(is_numeric || text::parse_bignumeric(text, Digits::BIGNUMERIC).is_ok(), BIGNUMERIC)
        | when(survives_double(text), FLOAT64)
}

/// The one temporal type that the text could be, judged by its outline.
#[inline]
pub fn temporal_form(text: &[u8]) -> Fits {
    match text {
        [_, _, b':', _, _, b':', _, _, ..] => TIME,
        [_, _, _, _, b'-', _, _, b'-', _, _] => DATE,
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, rest @ ..] => {
            if rest.iter().rev().all(|byte| matches!(byte, b'0'..=b':' | b'.')) { DATETIME } else { TIMESTAMP }
        }
        _ => 0,
    }
}

fn temporal_fits(text: &[u8]) -> Fits {
    match temporal_form(text) {
        DATE if text::parse_date(text).is_ok() => DATE,
        TIME if text::parse_time(text).is_ok() => TIME,
        DATETIME if text::parse_datetime(text).is_ok() => DATETIME,
        TIMESTAMP if text::parse_timestamp(text).is_ok() => TIMESTAMP,
        _ => 0,
    }
}
