//! Times without a zone, taken as those of a given one.

use std::{fmt, str::FromStr, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, TimestampMicrosecondArray, timezone::Tz},
    datatypes::{DataType, Date32Type, TimestampMicrosecondType},
};
use bqferry_model::{Error, Result, text};
use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use serde::{Deserialize, Serialize};

use super::mask::map_text;

/// A name from the IANA database, or an offset such as `+05:30`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone {
    name: Arc<str>,
    rules: Tz,
}

impl Zone {
    pub fn rules(&self) -> Tz {
        self.rules
    }

    /// Both in microseconds since 1970. A time that the clocks skip or repeat has the offset from before they changed.
    pub fn to_utc(&self, local: i64) -> i64 {
        // The slot of a NULL may hold anything.
        let time = DateTime::from_timestamp_micros(local).filter(|_| text::MICROS_RANGE.contains(&local));
        let Some(time) = time.map(|time| time.naive_utc()) else { return local };
        let offset = self.rules.offset_from_local_datetime(&time).earliest();
        let offset = offset.unwrap_or_else(|| self.rules.offset_from_utc_datetime(&(time - TimeDelta::days(1))));
        local - i64::from(offset.fix().local_minus_utc()) * 1_000_000
    }

    /// DATETIME and DATE become TIMESTAMP. Text stays text, and changes only where it is a time without a zone.
    pub(super) fn apply(&self, array: &ArrayRef) -> ArrayRef {
        let instants: TimestampMicrosecondArray = match array.data_type() {
            DataType::Utf8 => return map_text(array.as_string(), |text, out| self.write_in_utc(text, out)),
            DataType::Date32 => {
                let midnight = |days: i32| i64::from(days).saturating_mul(text::MICROS_PER_DAY);
                array.as_primitive::<Date32Type>().unary(|days| self.to_utc(midnight(days)))
            }
            _ => array.as_primitive::<TimestampMicrosecondType>().unary(|local| self.to_utc(local)),
        };
        Arc::new(instants.with_timezone("UTC"))
    }

    fn write_in_utc(&self, given: &str, out: &mut String) {
        match text::parse_datetime(given.trim().as_bytes()).map(|local| self.to_utc(local)) {
            Ok(utc) if text::MICROS_RANGE.contains(&utc) => out.push_str(&text::to_string(utc, text::print_timestamp)),
            Ok(_) => out.extend([given, " in ", &self.name, ", outside the years 1 to 9999 in UTC"]),
            Err(_) => out.push_str(given),
        }
    }
}

impl FromStr for Zone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let rules = name.parse().map_err(|_| {
            Error::invalid(format!("`{name}` is not a time zone")).remedy("write it like Europe/Berlin, UTC or -03:00")
        })?;
        Ok(Self { name: name.into(), rules })
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.to_string()
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
