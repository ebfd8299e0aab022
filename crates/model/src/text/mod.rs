//! One parser and one printer for the text form of each type.
//!
//! A parser returns the exact value or the reason why there is none; it never rounds, except to FLOAT64.
//! A printer appends to a buffer, and what it prints parses back to the same value.

mod date_pattern;
mod decimal;
mod digits;
mod interval;
mod number;
mod temporal;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT},
};

pub use self::{
    date_pattern::{PatternPart, split_date_pattern},
    decimal::{
        Plain, fits_bignumeric, fits_numeric, parse_bignumeric, parse_numeric, parse_plain, parse_plain_prefix,
        print_bignumeric, print_numeric,
    },
    digits::append_prefix,
    interval::Interval,
    number::{parse_bool, parse_float, parse_int, print_bool, print_float, print_int},
    temporal::{
        Civil, DATE_RANGE, MICROS_PER_DAY, MICROS_RANGE, parse_date, parse_datetime, parse_time, parse_timestamp,
        print_date, print_datetime, print_time, print_timestamp,
    },
};

/// The error completes the sentence "the value is ...".
pub type Parsed<T> = Result<T, &'static str>;

/// Appends the bytes that the base64 text stands for.
pub fn parse_bytes(text: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    let start = out.len();
    STANDARD_PAD_INDIFFERENT.decode_vec(text, out).map_err(|_| {
        out.truncate(start);
        "not base64"
    })
}

pub fn print_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made for the text");
}

/// Splits `[start, end)` into the texts of its bounds, each `None` when unbounded.
pub fn split_range(text: &[u8]) -> Parsed<[Option<&[u8]>; 2]> {
    const SHAPE: &str = "not a range such as [2024-01-01, UNBOUNDED)";
    let inner = text.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b")")).ok_or(SHAPE)?;
    let comma = inner.iter().position(|&byte| byte == b',').ok_or(SHAPE)?;
    let bounded = |bound: &&[u8]| !bound.eq_ignore_ascii_case(b"UNBOUNDED") && !bound.eq_ignore_ascii_case(b"NULL");
    Ok([&inner[..comma], &inner[comma + 1..]].map(|bound| Some(bound.trim_ascii()).filter(bounded)))
}

pub fn print_range<T>(bounds: [Option<T>; 2], print: impl Fn(T, &mut Vec<u8>), out: &mut Vec<u8>) {
    for (opening, bound) in [&b"["[..], b", "].into_iter().zip(bounds) {
        out.extend_from_slice(opening);
        match bound {
            Some(bound) => print(bound, out),
            None => out.extend_from_slice(b"UNBOUNDED"),
        }
    }
    out.push(b')');
}

/// What a printer prints, as a string.
pub fn to_string<T>(value: T, print: impl FnOnce(T, &mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    print(value, &mut out);
    String::from_utf8(out).expect("printers print ASCII")
}

/// Splits off a leading sign; true means negative.
#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

#[cfg(test)]
mod tests;
