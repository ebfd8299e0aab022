//! Functions of dates, times and intervals. The default time zone is UTC.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Months, NaiveTime, Timelike};

use super::Overload;
use super::math::fits;
use crate::value::time::{self, DAY, HOUR, MINUTE, SECOND, civil};
use crate::{Error, Interval, Period, Result, Type, Value};

pub fn overloads(name: &str) -> Vec<Overload> {
    overloads! { name;
        "DATE" (Timestamp t) -> Date = t.div_euclid(DAY);
        "DATE" (Timestamp t, String zone) -> Date = in_zone(time::to_zone(*t, zone), zone)?.div_euclid(DAY);
        "DATE" (Date d) -> Date = *d;
        "DATE" (Datetime t) -> Date = t.div_euclid(DAY);
        "DATE" (Int64 y, Int64 m, Int64 d) -> Date = time::days(*y, *m, *d).ok_or_else(|| Error::invalid_query("Input calculates to invalid date"))?;
        "DATETIME" (Datetime t) -> Datetime = *t;
        "DATETIME" (Timestamp t) -> Datetime = *t;
        "DATETIME" (Timestamp t, String zone) -> Datetime = in_zone(time::to_zone(*t, zone), zone)?;
        "DATETIME" (Date d, Time t) -> Datetime = d * DAY + t;
        "TIME" (Timestamp t) -> Time = t.rem_euclid(DAY);
        "TIME" (Datetime t) -> Time = t.rem_euclid(DAY);
        "TIMESTAMP" (Timestamp t) -> Timestamp = *t;
        "TIMESTAMP" (Datetime t) -> Timestamp = *t;
        "TIMESTAMP" (Datetime t, String zone) -> Timestamp = in_zone(time::from_zone(*t, zone), zone)?;
        "TIMESTAMP" (String s) -> Timestamp = time::parse_timestamp(s, "UTC").ok_or_else(|| Error::invalid_query(format!("Invalid timestamp: '{s}'")))?;
        "PARSE_TIMESTAMP" (String format, String s) -> Timestamp = parse_by(format, s).ok_or_else(|| Error::invalid_query(format!("Failed to parse input string \"{s}\"")))?;
        "TIMESTAMP_MICROS" (Int64 n) -> Timestamp = *n;
        "TIMESTAMP_MILLIS" (Int64 n) -> Timestamp = fits(n.checked_mul(1000))?;
        "TIMESTAMP_SECONDS" (Int64 n) -> Timestamp = fits(n.checked_mul(SECOND))?;
        "DATE_FROM_UNIX_DATE" (Int64 n) -> Date = *n;
        "UNIX_MICROS" (Timestamp t) -> Int64 = *t;
        "UNIX_MILLIS" (Timestamp t) -> Int64 = t.div_euclid(1000);
        "UNIX_SECONDS" (Timestamp t) -> Int64 = t.div_euclid(SECOND);
        "UNIX_DATE" (Date d) -> Int64 = *d;

        "DATE_ADD" (Date d, Int64 n, String unit) -> Date = shift(d * DAY, *n, date_unit(unit)?)?.div_euclid(DAY);
        "DATE_SUB" (Date d, Int64 n, String unit) -> Date = shift(d * DAY, n.saturating_neg(), date_unit(unit)?)?.div_euclid(DAY);
        "DATE_TRUNC" (Date d, String unit) -> Date = truncate(d * DAY, date_unit(unit)?)?.div_euclid(DAY);
        "DATE_DIFF" (Date a, Date b, String unit) -> Int64 = boundaries(a * DAY, b * DAY, date_unit(unit)?)?;
        "TIMESTAMP_ADD" | "DATE_ADD" (Timestamp t, Int64 n, String unit) -> Timestamp = elapse(*t, *n, unit)?;
        "TIMESTAMP_SUB" | "DATE_SUB" (Timestamp t, Int64 n, String unit) -> Timestamp = elapse(*t, n.saturating_neg(), unit)?;
        "TIMESTAMP_TRUNC" | "DATE_TRUNC" (Timestamp t, String unit) -> Timestamp = truncate(*t, unit)?;
        "TIMESTAMP_TRUNC" (Timestamp t, String unit, String zone) -> Timestamp =
            in_zone(time::from_zone(truncate(in_zone(time::to_zone(*t, zone), zone)?, unit)?, zone), zone)?;
        "TIMESTAMP_DIFF" (Timestamp a, Timestamp b, String unit) -> Int64 = (a - b) / length(unit)?;
        "DATETIME_ADD" | "DATE_ADD" | "TIMESTAMP_ADD" (Datetime t, Int64 n, String unit) -> Datetime = shift(*t, *n, unit)?;
        "DATETIME_SUB" | "DATE_SUB" | "TIMESTAMP_SUB" (Datetime t, Int64 n, String unit) -> Datetime = shift(*t, n.saturating_neg(), unit)?;
        "DATETIME_TRUNC" | "DATE_TRUNC" | "TIMESTAMP_TRUNC" (Datetime t, String unit) -> Datetime = truncate(*t, unit)?;
        "DATETIME_DIFF" (Datetime a, Datetime b, String unit) -> Int64 = boundaries(*a, *b, unit)?;
        "EXTRACT" (Date d, String unit) -> Int64 = extract(d * DAY, date_unit(unit)?)?;
        "EXTRACT" (Datetime t, String unit) -> Int64 = extract(*t, unit)?;
        "EXTRACT" (Timestamp t, String unit) -> Int64 = extract(*t, unit)?;

        "INTERVAL" (Int64 n, String unit) -> Interval = interval(*n, unit)?;
        "INTERVAL" (String text, String from, String to) -> Interval = interval_literal(text, from, to)?;
        "+" (Date d, Int64 n) -> Date = fits(d.checked_add(*n))?;
        "-" (Date d, Int64 n) -> Date = fits(d.checked_sub(*n))?;
        "+" (Timestamp t, Interval i) -> Timestamp = add(*t, without_months(i)?, 1)?;
        "-" (Timestamp t, Interval i) -> Timestamp = add(*t, without_months(i)?, -1)?;
        "+" (Datetime t, Interval i) -> Datetime = add(*t, i, 1)?;
        "-" (Datetime t, Interval i) -> Datetime = add(*t, i, -1)?;
    }
}

fn in_zone(converted: Option<i64>, zone: &str) -> Result<i64> {
    converted.ok_or_else(|| Error::invalid_query(format!("Invalid time zone: {zone}")))
}

fn wrong_unit(unit: &str) -> Error {
    Error::invalid_query(format!("The {unit} date part is not supported here"))
}

/// The microseconds in a unit that always has the same number.
fn length(unit: &str) -> Result<i64> {
    let units = [
        ("MICROSECOND", 1),
        ("MILLISECOND", 1000),
        ("SECOND", SECOND),
        ("MINUTE", MINUTE),
        ("HOUR", HOUR),
        ("DAY", DAY),
    ];
    units.into_iter().find(|(name, _)| *name == unit).map(|(_, length)| length).ok_or_else(|| wrong_unit(unit))
}

fn months(unit: &str) -> Option<i64> {
    [("MONTH", 1), ("QUARTER", 3), ("YEAR", 12)].into_iter().find(|(name, _)| *name == unit).map(|(_, months)| months)
}

fn date_unit(unit: &str) -> Result<&str> {
    if length(unit).is_ok_and(|length| length < DAY) { Err(wrong_unit(unit)) } else { Ok(unit) }
}

fn interval(count: i64, unit: &str) -> Result<Interval> {
    let (times, zero) = (|size: i64| fits(count.checked_mul(size)), Interval::default());
    Ok(match (months(unit), unit) {
        (Some(size), _) => Interval { months: times(size)?, ..zero },
        (_, "WEEK") => Interval { days: times(7)?, ..zero },
        (_, "DAY") => Interval { days: count, ..zero },
        _ => Interval { micros: times(length(unit)?)?, ..zero },
    })
}

fn interval_literal(text: &str, from: &str, to: &str) -> Result<Interval> {
    let parts = match (from, to) {
        ("YEAR", "SECOND") => 3,
        ("YEAR", "DAY") | ("DAY", "SECOND") => 2,
        ("YEAR", "MONTH") | ("HOUR", "SECOND") => 1,
        _ => return Err(Error::unsupported(format!("INTERVAL ... {from} TO {to}"))),
    };
    if text.split(' ').count() != parts || text.contains(':') != (to == "SECOND") {
        return Err(Error::invalid_query(format!("Invalid INTERVAL value '{text}' for {from} TO {to}")));
    }
    Interval::parse(text)
}

fn without_months(interval: &Interval) -> Result<&Interval> {
    if interval.months == 0 { Ok(interval) } else { Err(wrong_unit("MONTH")) }
}

fn add(micros: i64, interval: &Interval, sign: i64) -> Result<i64> {
    let step = Months::new(fits(interval.months.unsigned_abs().try_into().ok())?);
    let start = civil(micros);
    let moved =
        if interval.months.signum() == sign { start.checked_add_months(step) } else { start.checked_sub_months(step) };
    let rest = (i128::from(interval.days) * i128::from(DAY) + i128::from(interval.micros)) * i128::from(sign);
    fits((i128::from(time::micros(fits(moved)?)) + rest).try_into().ok())
}

fn shift(micros: i64, count: i64, unit: &str) -> Result<i64> {
    add(micros, &interval(count, unit)?, 1)
}

/// A TIMESTAMP moves only by units of a fixed length.
fn elapse(micros: i64, count: i64, unit: &str) -> Result<i64> {
    length(unit).and_then(|_| shift(micros, count, unit))
}

fn truncate(micros: i64, unit: &str) -> Result<i64> {
    let day = Period::Day.floor(micros);
    match unit {
        "YEAR" => Ok(Period::Year.floor(micros)),
        "QUARTER" => shift(Period::Month.floor(micros), -i64::from(civil(micros).month0() % 3), "MONTH"),
        "MONTH" => Ok(Period::Month.floor(micros)),
        "WEEK" => Ok(day - DAY * i64::from(civil(day).weekday().num_days_from_sunday())),
        "ISOWEEK" => Ok(day - DAY * i64::from(civil(day).weekday().num_days_from_monday())),
        _ => Ok(micros - micros.rem_euclid(length(unit)?)),
    }
}

/// How many starts of `unit` lie between `b` and `a`.
fn boundaries(a: i64, b: i64, unit: &str) -> Result<i64> {
    let (a, b) = (truncate(a, unit)?, truncate(b, unit)?);
    let month = |micros| i64::from(civil(micros).year()) * 12 + i64::from(civil(micros).month());
    Ok(match months(unit) {
        Some(size) => (month(a) - month(b)) / size,
        None => (a - b) / length(unit).unwrap_or(7 * DAY),
    })
}

fn extract(micros: i64, unit: &str) -> Result<i64> {
    let time = civil(micros);
    Ok(i64::from(match unit {
        "YEAR" => time.year() as u32,
        "QUARTER" => time.quarter(),
        "MONTH" => time.month(),
        "DAY" => time.day(),
        "DAYOFWEEK" => time.weekday().number_from_sunday(),
        "DAYOFYEAR" => time.ordinal(),
        "HOUR" => time.hour(),
        "MINUTE" => time.minute(),
        "SECOND" => time.second(),
        "MILLISECOND" => time.nanosecond() / 1_000_000,
        "MICROSECOND" => time.nanosecond() / 1000,
        _ => return Err(Error::unsupported(format!("EXTRACT({unit} FROM ...)"))),
    }))
}

/// Takes formats that give a whole date, and perhaps a time and an offset.
fn parse_by(format: &str, text: &str) -> Option<i64> {
    let (format, mut parsed) = (format.replace("%E*S", "%S%.f").replace("%Ez", "%:z"), Parsed::new());
    chrono::format::parse(&mut parsed, text.trim(), StrftimeItems::new(&format)).ok()?;
    let time = if parsed.hour_mod_12().is_some() { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    let local = parsed.to_naive_date().ok()?.and_time(time).and_utc().timestamp_micros();
    Some(local - i64::from(parsed.offset().unwrap_or(0)) * SECOND)
}
