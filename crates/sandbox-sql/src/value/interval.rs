//! INTERVAL values and their two text forms.

use std::fmt;

use super::time::{DAY, HOUR, MINUTE, SECOND, parse_fraction};
use super::unreadable;
use crate::{Result, Type};

/// Three independent signed parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl Interval {
    /// Reads `Y-M D H:M:S[.f]`, a run of those parts, or ISO 8601.
    pub fn parse(text: &str) -> Result<Self> {
        let parsed = text.strip_prefix('P').map_or_else(|| parse_canonical(text), parse_iso);
        parsed.filter(Self::is_in_range).ok_or_else(|| unreadable(text, &Type::Interval))
    }

    pub(crate) fn is_in_range(&self) -> bool {
        self.months.unsigned_abs() <= 120_000
            && self.days.unsigned_abs() <= 3_660_000
            && self.micros.unsigned_abs() <= 87_840_000 * HOUR as u64
    }

    /// The length by which intervals compare: a month is 30 days.
    pub(crate) fn length(&self) -> i64 {
        (self.months * 30 + self.days) * DAY + self.micros
    }
}

fn split_sign(text: &str) -> (i64, &str) {
    (if text.starts_with('-') { -1 } else { 1 }, text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn count(digits: &str, unit: i64) -> Option<i64> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse::<i64>().ok()?.checked_mul(unit))?
}

fn seconds(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    count(whole, SECOND)?.checked_add(parse_fraction(fraction)?)
}

fn parse_canonical(text: &str) -> Option<Interval> {
    let months = |text| {
        let (sign, text) = split_sign(text);
        let (years, months) = text.split_once('-')?;
        Some(sign * count(years, 12)?.checked_add(count(months, 1)?)?)
    };
    let micros = |text| {
        let (sign, text) = split_sign(text);
        let (hours, rest) = text.split_once(':')?;
        let (minutes, rest) = rest.split_once(':')?;
        Some(sign * count(hours, HOUR)?.checked_add(count(minutes, MINUTE)?)?.checked_add(seconds(rest)?)?)
    };
    let (year_month, day, time) = match text.split(' ').collect::<Vec<_>>()[..] {
        [year_month, day, time] => (year_month, day, time),
        [day, time] if time.contains(':') => ("0-0", day, time),
        [year_month, day] => (year_month, day, "0:0:0"),
        [time] if time.contains(':') => ("0-0", "0", time),
        [year_month] => (year_month, "0", "0:0:0"),
        _ => return None,
    };
    Some(Interval { months: months(year_month)?, days: day.parse().ok()?, micros: micros(time)? })
}

fn parse_iso(text: &str) -> Option<Interval> {
    let mut interval = Interval::default();
    let mut in_time = false;
    for part in text.split_inclusive(|c: char| c.is_ascii_alphabetic()) {
        let (number, unit) = part.split_at_checked(part.len() - 1)?;
        let (sign, number) = split_sign(number);
        let (total, amount) = match (unit, in_time) {
            ("T", false) if part == "T" => {
                in_time = true;
                continue;
            }
            ("Y", false) => (&mut interval.months, count(number, 12)?),
            ("M", false) => (&mut interval.months, count(number, 1)?),
            ("W", false) => (&mut interval.days, count(number, 7)?),
            ("D", false) => (&mut interval.days, count(number, 1)?),
            ("H", true) => (&mut interval.micros, count(number, HOUR)?),
            ("M", true) => (&mut interval.micros, count(number, MINUTE)?),
            ("S", true) => (&mut interval.micros, seconds(number)?),
            _ => return None,
        };
        *total = total.checked_add(sign * amount)?;
    }
    (!text.is_empty()).then_some(interval)
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = |n: i64| if n < 0 { "-" } else { "" };
        let (months, micros) = (self.months.saturating_abs(), self.micros.saturating_abs());
        write!(f, "{}{}-{} {} ", sign(self.months), months / 12, months % 12, self.days)?;
        write!(f, "{}{}:{}:{}", sign(self.micros), micros / HOUR, micros / MINUTE % 60, micros / SECOND % 60)?;
        match micros % SECOND {
            0 => Ok(()),
            fraction if fraction % 1000 == 0 => write!(f, ".{:03}", fraction / 1000),
            fraction => write!(f, ".{fraction:06}"),
        }
    }
}
