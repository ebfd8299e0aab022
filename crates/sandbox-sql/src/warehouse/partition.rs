//! Which partition a row belongs to.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::Datelike;
use serde_json::Value as Json;

use crate::schema::json_int;
use crate::value::time::{self, DAY, HOUR};
use crate::{Error, Result, Schema, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Hour,
    Day,
    Month,
    Year,
}

impl Period {
    /// The start of the period that holds `micros`.
    pub(crate) fn floor(self, micros: i64) -> i64 {
        let first_of = |month: u32| time::days(time::civil(micros).year().into(), month.into(), 1).unwrap_or(0) * DAY;
        match self {
            Self::Hour => micros - micros.rem_euclid(HOUR),
            Self::Day => micros - micros.rem_euclid(DAY),
            Self::Month => first_of(time::civil(micros).month()),
            Self::Year => first_of(1),
        }
    }

    /// The start of the partition that a decorator such as `20250101` names.
    fn parse(self, text: &str) -> Option<i64> {
        let rest = match self {
            Self::Hour => "",
            Self::Day => "00",
            Self::Month => "0100",
            Self::Year => "010100",
        };
        chrono::NaiveDateTime::parse_from_str(&format!("{text}{rest}00"), "%Y%m%d%H%M")
            .ok()
            .filter(|_| text.len() + rest.len() == 10)
            .map(time::micros)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitioning {
    Ingestion(Period),
    Time { column: String, period: Period },
    Range { column: String, start: i64, end: i64, interval: i64 },
}

/// The start of a partition's time or range; `None` is the partition of NULLs.
pub(crate) type Key = Option<i64>;
const OUT_OF_RANGE: Key = Some(i64::MIN);

impl Partitioning {
    pub(super) fn from_resource(resource: &Json, schema: &Schema) -> Result<Option<Self>> {
        let (by_time, by_range) = (&resource["timePartitioning"], &resource["rangePartitioning"]);
        let column = |spec: &Json, allowed: &[Type]| {
            let name = spec["field"].as_str().unwrap_or_default();
            match schema.field(name) {
                Some(field) if allowed.contains(&field.ty) => Ok(field.name.clone()),
                Some(field) => Err(Error::invalid(format!(
                    "The field specified for partitioning, {name}, cannot be of type {}",
                    field.ty
                ))),
                None => Err(Error::invalid(format!(
                    "The field specified for partitioning cannot be found in the schema: {name}"
                ))),
            }
        };
        if by_range.is_object() {
            let [start, end, interval] = ["start", "end", "interval"].map(|key| json_int(&by_range["range"][key]));
            return match (start, end, interval) {
                (Some(start), Some(end), Some(interval)) if start < end && interval > 0 && by_time.is_null() => {
                    Ok(Some(Self::Range { column: column(by_range, &[Type::Int64])?, start, end, interval }))
                }
                _ => Err(Error::invalid("Invalid range partitioning specification")),
            };
        }
        let period = match by_time["type"].as_str() {
            _ if by_time.is_null() => return Ok(None),
            Some("HOUR") => Period::Hour,
            Some("DAY") | None => Period::Day,
            Some("MONTH") => Period::Month,
            Some("YEAR") => Period::Year,
            Some(other) => return Err(Error::invalid(format!("Invalid time partitioning type: {other}"))),
        };
        if by_time["field"].is_null() {
            return Ok(Some(Self::Ingestion(period)));
        }
        let types = [Type::Timestamp, Type::Datetime, Type::Date];
        Ok(Some(Self::Time { column: column(by_time, &types[..if period == Period::Hour { 2 } else { 3 }])?, period }))
    }

    pub fn column(&self) -> Option<&str> {
        match self {
            Self::Ingestion(_) => None,
            Self::Time { column, .. } | Self::Range { column, .. } => Some(column),
        }
    }

    /// The partition of each value of the partitioning column, or of `_PARTITIONTIME`.
    pub(crate) fn keys(&self, column: &dyn Array) -> Result<Vec<Key>> {
        let unit = if *column.data_type() == DataType::Date32 { DAY } else { 1 };
        let key = |n: i64| match *self {
            Self::Ingestion(period) | Self::Time { period, .. } => Some(period.floor(n * unit)),
            Self::Range { start, end, interval, .. } if (start..end).contains(&n) => {
                Some(n - (n.abs_diff(start) % interval as u64) as i64)
            }
            Self::Range { .. } => OUT_OF_RANGE,
        };
        Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(|n| n.and_then(key)).collect())
    }

    pub(crate) fn parse_decorator(&self, text: &str) -> Result<Key> {
        let start = match self {
            _ if text == "__NULL__" => return Ok(None),
            Self::Ingestion(period) | Self::Time { period, .. } => period.parse(text),
            Self::Range { .. } => text.parse().ok(),
        };
        start.map(Some).ok_or_else(|| Error::invalid(format!("Invalid partition decorator: {text}")))
    }
}
