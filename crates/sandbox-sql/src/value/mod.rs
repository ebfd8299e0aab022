//! Single values of the 17 types, with their text forms and their place in Arrow columns.

mod column;
pub(crate) mod decimal;
pub(crate) mod geography;
mod interval;
pub(crate) mod json;
mod rest;
pub(crate) mod time;

use std::fmt;
use std::ops::RangeInclusive;

use arrow::datatypes::i256;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

pub(crate) use column::values;
pub use column::{build_column, parse_column};
pub use interval::Interval;
pub use rest::Rows;

use crate::{Error, Result, Type};

/// `Display` prints the text of `CAST(value AS STRING)`, with BYTES in base64.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int64(i64),
    Float64(f64),
    /// The number times 10^9.
    Numeric(i128),
    /// The number times 10^38.
    BigNumeric(i256),
    String(String),
    Bytes(Vec<u8>),
    /// Days since the epoch.
    Date(i64),
    /// Microseconds since midnight.
    Time(i64),
    Datetime(i64),
    Timestamp(i64),
    /// WKT.
    Geography(String),
    Json(String),
    Interval(Interval),
    /// Start and end; NULL is unbounded.
    Range(Box<[Value; 2]>),
    Array(Vec<Value>),
    Struct(Vec<Value>),
}

/// The legal values of a type that counts days or microseconds.
pub(crate) fn bounds(ty: &Type) -> Option<RangeInclusive<i64>> {
    match ty {
        Type::Date => Some(time::FIRST_DAY..=time::LAST_DAY),
        Type::Time => Some(0..=time::DAY - 1),
        Type::Datetime | Type::Timestamp => Some(time::FIRST_DAY * time::DAY..=(time::LAST_DAY + 1) * time::DAY - 1),
        _ => None,
    }
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Reads text as `CAST(text AS ty)` or a typed literal does.
    pub fn parse(text: &str, ty: &Type) -> Result<Self> {
        let trimmed = text.trim_ascii();
        let value = match ty {
            Type::String => Some(Self::String(text.into())),
            Type::Bytes => Some(Self::Bytes(text.into())),
            Type::Bool => text.to_ascii_lowercase().parse().ok().map(Self::Bool),
            Type::Int64 => parse_integer(trimmed).map(Self::Int64),
            Type::Float64 => trimmed.parse().ok().map(Self::Float64),
            Type::Numeric => decimal::parse(trimmed, 9).and_then(i256::to_i128).map(Self::Numeric),
            Type::BigNumeric => decimal::parse(trimmed, 38).map(Self::BigNumeric),
            Type::Date => time::parse_date(trimmed).map(Self::Date),
            Type::Time => time::parse_time(trimmed).map(Self::Time),
            Type::Datetime => time::parse_datetime(trimmed).map(Self::Datetime),
            Type::Timestamp => time::parse_timestamp(trimmed, "UTC").map(Self::Timestamp),
            Type::Geography => return geography::normalize(text).map(Self::Geography),
            Type::Json => return json::parse(text, json::WideNumbers::Round).map(|json| Self::Json(json.to_string())),
            Type::Interval => return Interval::parse(text).map(Self::Interval),
            Type::Range(bound) => parse_range(trimmed, |text| Self::parse(text, bound)),
            Type::Array(_) | Type::Struct(_) => None,
        };
        value.and_then(|value| value.checked().ok()).ok_or_else(|| unreadable(text, ty))
    }

    /// Reads text as load jobs and insertAll do. Beyond [`Self::parse`]: BYTES are base64, BOOL has short spellings,
    /// and a TIMESTAMP may have slashes, lack seconds, or be a number of seconds.
    pub fn parse_loaded(text: &str, ty: &Type) -> Result<Self> {
        let value = match ty {
            Type::Bytes => BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok().map(Self::Bytes),
            Type::Bool => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Some(Self::Bool(true)),
                "false" | "f" | "no" | "n" | "0" => Some(Self::Bool(false)),
                _ => None,
            },
            Type::Int64 => text.trim_ascii().parse().ok().map(Self::Int64),
            Type::Timestamp => time::parse_loaded_timestamp(text.trim_ascii()).map(Self::Timestamp),
            _ => return Self::parse(text, ty),
        };
        value.and_then(|value| value.checked().ok()).ok_or_else(|| unreadable(text, ty))
    }

    /// A GEOGRAPHY from well-known binary.
    pub fn from_wkb(bytes: &[u8]) -> Result<Self> {
        geography::from_wkb(bytes).map(Self::Geography)
    }

    /// The count of days or microseconds in a date or time.
    pub(crate) fn ticks(&self) -> Option<i64> {
        match self {
            Self::Date(n) | Self::Time(n) | Self::Datetime(n) | Self::Timestamp(n) => Some(*n),
            _ => None,
        }
    }

    /// The value itself, if it lies within its type's range.
    pub fn checked(self) -> Result<Self> {
        let within = |ty: Type, n: &i64| (bounds(&ty).is_some_and(|range| range.contains(n)), ty);
        let (legal, ty) = match &self {
            Self::Numeric(n) => (n.unsigned_abs() < 10u128.pow(38), Type::Numeric),
            Self::Date(n) => within(Type::Date, n),
            Self::Time(n) => within(Type::Time, n),
            Self::Datetime(n) => within(Type::Datetime, n),
            Self::Timestamp(n) => within(Type::Timestamp, n),
            Self::Interval(interval) => (interval.is_in_range(), Type::Interval),
            Self::Range(range) if range[0].ticks().zip(range[1].ticks()).is_some_and(|(start, end)| start >= end) => {
                return Err(Error::invalid("Range start element must be smaller than range end element"));
            }
            _ => return Ok(self),
        };
        if legal { Ok(self) } else { Err(Error::invalid(format!("{ty} value is out of range"))) }
    }
}

fn unreadable(text: &str, ty: &Type) -> Error {
    Error::invalid(format!("Could not parse '{}' as {ty}", text.chars().take(200).collect::<String>()))
}

fn parse_integer(text: &str) -> Option<i64> {
    match text.split_once(['x', 'X']) {
        Some((sign @ ("0" | "-0" | "+0"), hex)) if hex.starts_with(|c: char| c.is_ascii_hexdigit()) => {
            i64::from_str_radix(&format!("{sign}{hex}"), 16).ok()
        }
        _ => text.parse().ok(),
    }
}

fn parse_range(text: &str, parse: impl Fn(&str) -> Result<Value>) -> Option<Value> {
    let (start, end) = text.strip_prefix('[')?.strip_suffix(')')?.split_once(',')?;
    let bound = |text: &str| match text.trim_ascii().to_ascii_uppercase().as_str() {
        "UNBOUNDED" | "NULL" => Some(Value::Null),
        _ => parse(text).ok(),
    };
    Some(Value::Range(Box::new([bound(start)?, bound(end)?])))
}

/// The shortest digits that read back exactly, laid out like C's `%.15g`.
fn float_text(x: f64) -> String {
    let scientific = format!("{x:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>().unwrap_or(0))) {
        None => scientific.to_lowercase(),
        Some((_, -4..15)) => x.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[Self]| values.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(b) => write!(f, "{b}"),
            Self::Int64(n) => write!(f, "{n}"),
            Self::Float64(x) => f.write_str(&float_text(*x)),
            Self::Numeric(n) => f.write_str(&decimal::text(n, 9)),
            Self::BigNumeric(n) => f.write_str(&decimal::text(n, 38)),
            Self::String(text) | Self::Geography(text) | Self::Json(text) => f.write_str(text),
            Self::Bytes(bytes) => f.write_str(&BASE64_STANDARD.encode(bytes)),
            Self::Date(days) => write!(f, "{}", time::civil(days.saturating_mul(time::DAY)).date()),
            Self::Time(micros) => write!(f, "{}", time::civil(*micros).time()),
            Self::Datetime(micros) => write!(f, "{}", time::civil(*micros)),
            Self::Timestamp(micros) => write!(f, "{}+00", time::civil(*micros)),
            Self::Interval(interval) => write!(f, "{interval}"),
            Self::Range(range) => f.write_str(&range_text(range, Self::to_string)),
            Self::Array(items) => write!(f, "[{}]", list(items)),
            Self::Struct(fields) => write!(f, "({})", list(fields)),
        }
    }
}

fn range_text(range: &[Value; 2], text: impl Fn(&Value) -> String) -> String {
    let [start, end] = range.each_ref().map(|bound| if bound.is_null() { "UNBOUNDED".into() } else { text(bound) });
    format!("[{start}, {end})")
}
