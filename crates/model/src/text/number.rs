//! BOOL, INT64 and FLOAT64.

use super::{Parsed, decimal::parse_scaled, split_sign};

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
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

/// Takes any spelling of a whole number, such as `5.0` or `1e3`.
#[inline]
pub fn parse_int(text: &[u8]) -> Parsed<i64> {
    let (negative, digits) = split_sign(text);
    if !(1..=18).contains(&digits.len()) {
        return parse_unusual_int(text);
    }
    let mut value = 0;
    for byte in digits {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + i64::from(digit),
            _ => return parse_unusual_int(text),
        }
    }
    Ok(if negative { -value } else { value })
}

#[cold]
fn parse_unusual_int(text: &[u8]) -> Parsed<i64> {
    let value = parse_scaled(text, 0)?.to_i128();
    value.and_then(|value| value.try_into().ok()).ok_or("outside the range of INT64")
}

#[inline]
pub fn print_int(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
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
    let mut buffer = zmij::Buffer::new();
    let text = match value {
        _ if value.is_finite() => buffer.format_finite(value),
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    };
    out.extend_from_slice(text.as_bytes());
}
