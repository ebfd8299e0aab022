//! The arguments of `logicalStartTime`: a pattern of Java's SimpleDateFormat, and an offset.

use bqferry_model::{
    Error, Result,
    text::{PatternPart, split_date_pattern},
};
use chrono::{DateTime, Datelike, FixedOffset, TimeDelta, Timelike};

/// Of a number in a pattern.
const WIDEST: usize = 100;

/// Such as `1d-4h+30m`.
pub fn offset(text: &str) -> Result<TimeDelta> {
    let term = |term: &str| {
        let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
        let (count, seconds) = units.iter().find_map(|(unit, seconds)| Some((term.strip_suffix(unit)?, seconds)))?;
        TimeDelta::try_seconds(count.parse::<i64>().ok()?.checked_mul(*seconds)?)
    };
    let terms = text.replace(' ', "");
    let sum = terms
        .split_inclusive(char::is_alphabetic)
        .try_fold(TimeDelta::zero(), |sum, next| sum.checked_add(&term(next)?));
    sum.ok_or_else(|| Error::invalid(format!("`{text}` is not an offset")).remedy("write it like 1d-4h+30m"))
}

pub fn format(time: &DateTime<FixedOffset>, pattern: &str) -> Result<String> {
    let refuse = || {
        Error::invalid(format!("`{pattern}` is not a date pattern that bqferry knows"))
            .remedy("write it like yyyy-MM-dd'T'HH")
    };
    let print = |part| match part {
        PatternPart::Literal(literal) => Some(literal.to_string()),
        PatternPart::Field(letter, width) => field(time, letter, width),
    };
    split_date_pattern(pattern).and_then(|parts| parts.into_iter().map(print).collect()).ok_or_else(refuse)
}

fn field(time: &DateTime<FixedOffset>, letter: char, width: usize) -> Option<String> {
    let like = |pattern| Some(time.format(pattern).to_string());
    // Weeks start on Sunday, and belong to the year of their Saturday, as in Java's US locale.
    let saturday = time.checked_add_signed(TimeDelta::days(6 - i64::from(time.weekday().num_days_from_sunday())))?;
    let number = match (letter, width) {
        ('y', 2) => time.year().unsigned_abs() % 100,
        ('y', _) => time.year().unsigned_abs(),
        ('Y', 2) => saturday.year().unsigned_abs() % 100,
        ('Y', _) => saturday.year().unsigned_abs(),
        ('w', _) => saturday.ordinal0() / 7 + 1,
        ('M' | 'L', 1 | 2) => time.month(),
        ('d', _) => time.day(),
        ('D', _) => time.ordinal(),
        ('u', _) => time.weekday().number_from_monday(),
        ('H', _) => time.hour(),
        ('k', _) => (time.hour() + 23) % 24 + 1,
        ('K', _) => time.hour() % 12,
        ('h', _) => time.hour12().1,
        ('m', _) => time.minute(),
        ('s', _) => time.second(),
        ('S', _) => time.timestamp_subsec_millis(),
        ('M' | 'L', 3) => return like("%b"),
        ('M' | 'L', _) => return like("%B"),
        ('E', 1..=3) => return like("%a"),
        ('E', _) => return like("%A"),
        ('a', _) => return like("%p"),
        ('X', _) if time.offset().local_minus_utc() == 0 => return like("Z"),
        ('X', 1) => return like("%:::z"),
        ('X', 2) | ('Z', _) => return like("%z"),
        ('X', 3) => return like("%:z"),
        _ => return None,
    };
    (width <= WIDEST).then(|| format!("{number:0width$}"))
}
