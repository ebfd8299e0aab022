//! What BigQuery takes as JSON and GEOGRAPHY. A load job cannot list the rows that it refuses, so we find them first.

use bqferry_model::text::{self, Parsed};
use jiter::{Jiter, Peek};

use super::fault::{Checked, Fault};

/// BigQuery's limit on the nesting of a JSON value.
const MAX_JSON_DEPTH: usize = 500;
/// A double keeps any number of this many digits.
const SAFE_DIGITS: usize = 15;

/// Passes over a value, and returns its text.
pub fn skip_value<'j>(jiter: &mut Jiter<'j>, peek: Peek) -> Checked<&'j [u8]> {
    let start = jiter.current_index();
    walk::<false>(jiter, peek, 0)?;
    Ok(jiter.slice_to_current(start))
}

/// The same for a value that a JSON column has to hold exactly.
pub fn json_value<'j>(jiter: &mut Jiter<'j>, peek: Peek) -> Checked<&'j [u8]> {
    let start = jiter.current_index();
    walk::<true>(jiter, peek, 0)?;
    Ok(jiter.slice_to_current(start))
}

fn walk<const STORED: bool>(jiter: &mut Jiter, peek: Peek, depth: usize) -> Checked {
    match peek {
        Peek::Array | Peek::Object if depth == MAX_JSON_DEPTH => {
            return Err(Fault::new(format!("nested deeper than the {MAX_JSON_DEPTH} levels that BigQuery allows")));
        }
        Peek::Array => {
            let mut next = jiter.known_array()?;
            while let Some(peek) = next {
                walk::<STORED>(jiter, peek, depth + 1)?;
                next = jiter.array_step()?;
            }
        }
        Peek::Object => {
            let mut more = jiter.known_object()?.is_some();
            while more {
                let peek = jiter.peek()?;
                walk::<STORED>(jiter, peek, depth + 1)?;
                more = jiter.next_key()?.is_some();
            }
        }
        Peek::String => _ = jiter.known_str()?,
        Peek::Null => jiter.known_null()?,
        Peek::True | Peek::False => _ = jiter.known_bool(peek)?,
        _ => {
            let number = number(jiter, peek)?;
            if STORED && !fits_json(number) {
                return Err(Fault::of(
                    number,
                    "a number that BigQuery's JSON cannot keep exactly; a STRING column can",
                ));
            }
        }
    }
    Ok(())
}

#[inline]
pub fn number<'a>(jiter: &'a mut Jiter, peek: Peek) -> Checked<&'a [u8]> {
    Ok(jiter.known_number_bytes(peek)?)
}

/// BigQuery keeps a JSON number as a 64-bit integer or as a double.
pub fn fits_json(number: &[u8]) -> bool {
    let short = number.len() <= SAFE_DIGITS && number.iter().all(|byte| !byte.is_ascii_alphabetic());
    let whole = |text: &str| text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    short || str::from_utf8(number).is_ok_and(whole) || survives_double(number)
}

/// Whether the nearest double prints back as the same finite number.
pub fn survives_double(number: &[u8]) -> bool {
    fn significant(number: &[u8]) -> impl Iterator<Item = &u8> {
        let mantissa = number.split(|byte| matches!(byte, b'e' | b'E')).next().unwrap_or_default();
        let counts = |byte: &u8| matches!(byte, b'1'..=b'9');
        let digits = mantissa.iter().position(counts).zip(mantissa.iter().rposition(counts));
        digits.map_or(&[][..], |(first, last)| &mantissa[first..=last]).iter().filter(|&&byte| byte != b'.')
    }
    const MOST_DIGITS: usize = 17;
    significant(number).nth(MOST_DIGITS).is_none()
        && text::parse_float(number).is_ok_and(|value| {
            value.is_finite()
                && significant(text::to_string(value, text::print_float).as_bytes()).eq(significant(number))
        })
}

/// Appends valid JSON on one line, so that it can be written into any format as it is.
pub fn append_json(json: &[u8], out: &mut Vec<u8>) {
    if memchr::memchr2(b'\n', b'\r', json).is_none() {
        return out.extend_from_slice(json);
    }
    let (mut in_string, mut escaped) = (false, false);
    out.extend(json.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    }));
}

/// Refuses what is plainly no geography. Whether the shape itself is valid is for BigQuery to say.
pub fn check_geography(text: &[u8]) -> Parsed<()> {
    let text = text.trim_ascii();
    let plausible = match text {
        [b'{', ..] => serde_json::from_slice::<serde_json::Value>(text).is_ok_and(|json| json["type"].is_string()),
        [b'0', b'0' | b'1', ..] => {
            text.len() >= 18 && text.len().is_multiple_of(2) && text.iter().all(u8::is_ascii_hexdigit)
        }
        _ => looks_like_wkt(text),
    };
    if plausible { Ok(()) } else { Err("not a geography in WKT, GeoJSON or hexadecimal WKB") }
}

fn looks_like_wkt(text: &[u8]) -> bool {
    const SHAPES: [&str; 8] = [
        "POINT",
        "LINESTRING",
        "POLYGON",
        "MULTIPOINT",
        "MULTILINESTRING",
        "MULTIPOLYGON",
        "GEOMETRYCOLLECTION",
        "FULLGLOBE",
    ];
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let is_shape = |word: &[u8]| SHAPES.iter().any(|shape| is(word, shape));
    let count = |bracket: u8| memchr::memchr_iter(bracket, text).count();
    let mut words = text.split(|byte| b"(), \t\r\n".contains(byte)).filter(|word| !word.is_empty());
    let ends_well = text.ends_with(b")") || is(text, "FULLGLOBE") || is(&text[text.len().saturating_sub(5)..], "EMPTY");
    ends_well
        && count(b'(') == count(b')')
        && words.next().is_some_and(is_shape)
        && words.all(|word| text::parse_float(word).is_ok_and(f64::is_finite) || is_shape(word) || is(word, "EMPTY"))
}
