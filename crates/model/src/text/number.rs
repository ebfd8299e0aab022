//! BOOL, INT64 and FLOAT64.

use super::{
    Parsed,
    decimal::{parse_plain, parse_scaled},
    digits::{append_prefix, print_billionths, print_whole},
};

pub fn parse_bool(text: &[u8]) -> Parsed<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match text {
        b"true" => Ok(true),
        b"false" => Ok(false),
        _ if among(["true", "t", "yes", "y", "1"]) => Ok(true),
        _ if among(["false", "f", "no", "n", "0"]) => Ok(false),
        _ => Err("not true or false"),
    }
}

#[inline]
pub fn print_bool(value: bool, out: &mut Vec<u8>) {
    append_prefix(if value { b"true    " } else { b"false   " }, 5 - usize::from(value), out);
}

/// Takes any spelling of a whole number, such as `5.0` or `1e3`.
#[inline]
pub fn parse_int(text: &[u8]) -> Parsed<i64> {
    parse_plain(text).filter(|plain| plain.scale == 0).map_or_else(|| parse_unusual_int(text), |plain| Ok(plain.digits))
}

#[cold]
fn parse_unusual_int(text: &[u8]) -> Parsed<i64> {
    let value = parse_scaled(text, 0)?.to_i128();
    value.and_then(|value| value.try_into().ok()).ok_or("outside the range of INT64")
}

#[inline(always)]
pub fn print_int(value: i64, out: &mut Vec<u8>) {
    print_whole(value < 0, value.unsigned_abs(), out);
}

/// The nearest double. Takes `NaN`, `inf` and `Infinity` in any letter case, but no finite number that overflows.
#[inline]
pub fn parse_float(text: &[u8]) -> Parsed<f64> {
    match fast_float2::parse::<f64, _>(text) {
        Ok(value) if value.is_infinite() && text.iter().any(u8::is_ascii_digit) => Err("outside the range of FLOAT64"),
        Ok(value) => Ok(value),
        Err(_) => Err("not a number"),
    }
}

/// The shortest text that parses back to the same double, or `NaN`, `Infinity` or `-Infinity`.
#[inline]
pub fn print_float(value: f64, out: &mut Vec<u8>) {
    // Most doubles were typed as short decimals. No two decimals of 15 digits share a double, so one that fits is it.
    let scaled = (value.abs() * 1e4 + 0.5) as i64;
    if scaled < 10_i64.pow(15) && scaled as f64 / 1e4 == value.abs() {
        print_whole(value.is_sign_negative(), scaled as u64 / 10_000, out);
        print_billionths((scaled as u64 % 10_000) as u32 * 100_000, 2, out);
    } else {
        print_any_float(value, out);
    }
}

fn print_any_float(value: f64, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    let text = match value {
        _ if value.is_finite() => buffer.format_finite(value),
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    };
    out.extend_from_slice(text.as_bytes());
}
