//! The text of dates and times, and time zones.

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::decimal;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// 0001-01-01 and 9999-12-31.
pub const FIRST_DAY: i64 = -719_162;
pub const LAST_DAY: i64 = 2_932_896;

pub fn civil(micros: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc()
}

pub fn micros(civil: NaiveDateTime) -> i64 {
    civil.and_utc().timestamp_micros()
}

/// A number of at most `width` digits.
fn digits(text: &str, width: usize) -> Option<i64> {
    (text.len() <= width && !text.starts_with(['+', '-'])).then(|| text.parse().ok())?
}

pub fn days(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
    Some(date.to_epoch_days().into())
}

pub fn parse_date(text: &str) -> Option<i64> {
    let (year, rest) = text.split_at_checked(4)?;
    let (month, day) = rest.strip_prefix('-')?.split_once('-')?;
    days(digits(year, 4)?, digits(month, 2)?, digits(day, 2)?)
}

/// Up to six digits after a decimal point, in microseconds.
pub fn parse_fraction(text: &str) -> Option<i64> {
    Some(digits(text, 6)? * 10i64.pow(6 - text.len() as u32))
}

pub fn parse_time(text: &str) -> Option<i64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let (hour, rest) = clock.split_once(':')?;
    let (minute, second) = rest.split_once(':')?;
    let (hour, minute, second) = (digits(hour, 2)?, digits(minute, 2)?, digits(second, 2)?);
    // A leap second is the start of the next minute.
    let fraction = parse_fraction(fraction)? * i64::from(second < 60);
    (hour < 24 && minute < 60 && second <= 60).then_some(hour * HOUR + minute * MINUTE + second * SECOND + fraction)
}

pub fn parse_datetime(text: &str) -> Option<i64> {
    match text.split_once([' ', 'T', 't']) {
        Some((date, time)) => Some(parse_date(date)? * DAY + parse_time(time)?),
        None => Some(parse_date(text)? * DAY),
    }
}

/// Splits a timestamp into its date, its time (perhaps empty) and its zone (perhaps empty).
fn split_timestamp(text: &str) -> (&str, &str, &str) {
    let (date, rest) = text.split_once([' ', 'T', 't']).unwrap_or((text, ""));
    let (time, zone) = rest.split_at(rest.find(|c| !matches!(c, '0'..='9' | ':' | '.')).unwrap_or(rest.len()));
    (date, time, zone.trim_ascii_start())
}

pub fn parse_timestamp(text: &str, default_zone: &str) -> Option<i64> {
    let (date, time, zone) = split_timestamp(text);
    let local = parse_date(date)? * DAY + if time.is_empty() { 0 } else { parse_time(time)? };
    from_zone(local, if zone.is_empty() { default_zone } else { zone })
}

pub fn parse_loaded_timestamp(text: &str) -> Option<i64> {
    parse_timestamp(text, "UTC").or_else(|| decimal::parse(text, 6)?.to_i128()?.try_into().ok()).or_else(|| {
        let (date, time, zone) = split_timestamp(text);
        let seconds = if time.matches(':').count() == 1 { ":00" } else { "" };
        parse_timestamp(&format!("{} {time}{seconds} {zone}", date.replace('/', "-")), "UTC")
    })
}

fn fixed_offset(zone: &str) -> Option<i64> {
    if matches!(zone, "Z" | "z" | "UTC" | "utc") {
        return Some(0);
    }
    let offset = zone.strip_prefix("UTC").unwrap_or(zone);
    let clock = offset.strip_prefix(['+', '-'])?;
    let unseparated = || clock.split_at_checked(2).filter(|_| clock.len() == 4);
    let (hours, minutes) = clock.split_once(':').or_else(unseparated).unwrap_or((clock, "0"));
    let size = digits(hours, 2).filter(|&h| h <= 14)? * HOUR + digits(minutes, 2).filter(|&m| m < 60)? * MINUTE;
    Some(if offset.starts_with('-') { -size } else { size })
}

/// The instant at which clocks in `zone` show `local`. A skipped or repeated hour takes the earlier offset.
pub fn from_zone(local: i64, zone: &str) -> Option<i64> {
    let named = || {
        let zone: Tz = zone.parse().ok()?;
        let offset = |civil| zone.offset_from_local_datetime(&civil).earliest();
        let offset = offset(civil(local)).or_else(|| offset(civil(local) - TimeDelta::days(1)))?;
        Some(i64::from(offset.fix().local_minus_utc()) * SECOND)
    };
    Some(local - fixed_offset(zone).or_else(named)?)
}

/// What clocks in `zone` show at `instant`.
pub fn to_zone(instant: i64, zone: &str) -> Option<i64> {
    let named = || {
        let offset = zone.parse::<Tz>().ok()?.offset_from_utc_datetime(&civil(instant));
        Some(i64::from(offset.fix().local_minus_utc()) * SECOND)
    };
    Some(instant + fixed_offset(zone).or_else(named)?)
}
