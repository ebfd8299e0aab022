//! Functions of strings and bytes, and between text and GEOGRAPHY.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Overload;
use crate::value::geography;
use crate::{Error, Result, Type, Value};

const MAX_REPEATED_BYTES: usize = 1 << 20;

pub fn overloads(name: &str) -> Vec<Overload> {
    overloads! { name;
        "||" | "CONCAT" (String a, String b) -> String = format!("{a}{b}");
        "||" | "CONCAT" (Bytes a, Bytes b) -> Bytes = [&a[..], &b[..]].concat();
        "LENGTH" | "CHAR_LENGTH" (String s) -> Int64 = s.chars().count() as i64;
        "BYTE_LENGTH" (String s) -> Int64 = s.len() as i64;
        "LENGTH" | "BYTE_LENGTH" (Bytes b) -> Int64 = b.len() as i64;
        "LOWER" (String s) -> String = s.to_lowercase();
        "UPPER" (String s) -> String = s.to_uppercase();
        "TRIM" (String s) -> String = s.trim().into();
        "STARTS_WITH" (String s, String prefix) -> Bool = s.starts_with(prefix);
        "ENDS_WITH" (String s, String suffix) -> Bool = s.ends_with(suffix);
        "REPLACE" (String s, String from, String to) -> String = if from.is_empty() { s.clone() } else { s.replace(from, to) };
        "REPEAT" (String s, Int64 times) -> String = repeat(s, *times)?;
        "SUBSTR" (String s, Int64 position) -> String = substring(s, *position, i64::MAX)?;
        "SUBSTR" (String s, Int64 position, Int64 length) -> String = substring(s, *position, *length)?;
        "TO_HEX" (Bytes b) -> String = b.iter().map(|byte| format!("{byte:02x}")).collect();
        "TO_BASE64" (Bytes b) -> String = BASE64_STANDARD.encode(b);
        "FROM_BASE64" (String s) -> Bytes = BASE64_STANDARD.decode(s).map_err(|_| Error::invalid_query("Failed to decode invalid base64 string"))?;
        "ST_GEOGFROMTEXT" | "ST_GEOGFROMGEOJSON" | "ST_GEOGFROM" (String s) -> Geography = geography::normalize(s)?;
        "ST_GEOGPOINT" (Float64 x, Float64 y) -> Geography = geography::normalize(&format!("POINT({x} {y})"))?;
        "ST_ASTEXT" (Geography wkt) -> String = wkt.clone();
    }
}

fn repeat(text: &str, times: i64) -> Result<String> {
    match usize::try_from(times) {
        Ok(times) if text.len().saturating_mul(times) <= MAX_REPEATED_BYTES => Ok(text.repeat(times)),
        _ => Err(Error::invalid_query("REPEAT needs a count that is not negative and an output of at most 1MB")),
    }
}

fn substring(text: &str, position: i64, length: i64) -> Result<String> {
    let length =
        usize::try_from(length).map_err(|_| Error::invalid_query("Third argument in SUBSTR() cannot be negative"))?;
    let start = if position < 0 { text.chars().count() as i64 + position } else { position - 1 };
    Ok(text.chars().skip(start.max(0) as usize).take(length).collect())
}
