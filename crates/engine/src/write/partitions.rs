//! How a table is partitioned, and which of its partitions the input touches.

use std::{collections::BTreeSet, ops::RangeInclusive, str::FromStr};

use arrow::{
    array::{Array, AsArray, Int64Array},
    compute::cast,
    datatypes::{DataType, Int64Type},
};
use bqferry_client::{Layout, PartitionRange, PartitionUnit, RangePartitioning, TimePartitioning};
use bqferry_model::{
    Error, Field, Mode, Result, Schema, Type,
    text::{MICROS_PER_DAY, MICROS_RANGE},
};
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, Utc};
use serde::{Deserialize, Serialize};

/// The pseudo-column of a table that is partitioned by time of arrival.
pub const ARRIVAL: &str = "_PARTITIONTIME";

#[derive(Clone, Debug, PartialEq)]
pub struct Partitioning {
    pub column: String,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Time(PartitionUnit),
    Integers { start: i64, end: i64, interval: i64 },
}

impl FromStr for Partitioning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split(':').map(str::trim).collect();
        let step = match parts[1..] {
            [] => Some(Step::Time(PartitionUnit::Day)),
            [period] => serde_json::from_value(period.to_uppercase().into()).ok().map(Step::Time),
            [start, end, interval] => match [start, end, interval].map(str::parse) {
                [Ok(start), Ok(end), Ok(interval)] if start < end && interval > 0 => {
                    Some(Step::Integers { start, end, interval })
                }
                _ => None,
            },
            _ => None,
        };
        let column = if parts[0].eq_ignore_ascii_case(ARRIVAL) { ARRIVAL } else { parts[0] }.into();
        step.map(|step| Self { column, step }).ok_or_else(|| {
            Error::invalid(format!("--partition-by {text} is not a partitioning"))
                .remedy("write COLUMN, COLUMN:hour, :day, :month or :year, or COLUMN:START:END:STEP for integers")
        })
    }
}

impl Partitioning {
    pub fn of(layout: &Layout) -> Option<Self> {
        if let Some(by_time) = &layout.time_partitioning {
            let column = by_time.field.as_deref().unwrap_or(ARRIVAL).into();
            return Some(Self { column, step: Step::Time(by_time.unit) });
        }
        let RangePartitioning { field, range } = layout.range_partitioning.as_ref()?;
        let step = Step::Integers { start: range.start?, end: range.end?, interval: range.interval? };
        Some(Self { column: field.clone(), step })
    }

    pub fn layout(&self) -> Layout {
        let field = self.column.clone();
        match self.step {
            Step::Time(unit) => {
                let field = (!self.is_by_arrival()).then_some(field);
                let by_time = TimePartitioning { unit, field, ..TimePartitioning::default() };
                Layout { time_partitioning: Some(by_time), ..Layout::default() }
            }
            Step::Integers { start, end, interval } => {
                let range = PartitionRange { start: Some(start), end: Some(end), interval: Some(interval) };
                Layout { range_partitioning: Some(RangePartitioning { field, range }), ..Layout::default() }
            }
        }
    }

    pub fn is_by_arrival(&self) -> bool {
        self.column == ARRIVAL
    }

    pub fn is_by_time(&self) -> bool {
        !matches!(self.step, Step::Integers { .. })
    }

    /// The column or pseudo-column, if its type suits the step.
    pub fn field(&self, schema: &Schema) -> Result<Field> {
        let field = match self.is_by_arrival() {
            true => Field::new(ARRIVAL, Type::Timestamp),
            false => schema.fields[schema.index_of(&self.column).map_err(|error| error.at("--partition-by"))?].clone(),
        };
        let remedy = match (&field.ty, self.step) {
            _ if field.mode == Mode::Repeated => "choose a column that is not an array",
            (Type::Int64, Step::Integers { .. }) => return Ok(field),
            (Type::Int64, _) => "give its range, as COLUMN:START:END:STEP",
            (_, Step::Integers { .. }) => "a range needs an INT64 column",
            (Type::Date, Step::Time(PartitionUnit::Hour)) => "a DATE has no hours; choose day, month or year",
            (Type::Date | Type::DateTime | Type::Timestamp, _) => return Ok(field),
            _ => "choose a DATE, DATETIME, TIMESTAMP or INT64 column, or declare its type with --schema",
        };
        Err(Error::invalid(format!("cannot partition by `{}`, which is {}", field.name, field.type_text()))
            .remedy(remedy))
    }
}

/// A partitioning column as numbers: an INT64 as it is, a date or a time in microseconds since 1970.
pub fn numbers(column: &dyn Array) -> Result<Int64Array> {
    let unit = if *column.data_type() == DataType::Date32 { MICROS_PER_DAY } else { 1 };
    Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().unary(|number| number.wrapping_mul(unit)))
}

/// Whether streams would refuse any of these dates, now or within a week.
pub fn any_distant(column: &dyn Array, now: DateTime<Utc>) -> Result<bool> {
    let (now, day) = (now.timestamp_micros(), MICROS_PER_DAY);
    let accepted = now - (10 * 365 - 7) * day..now + 365 * day;
    Ok(numbers(column)?.iter().flatten().any(|micros| !accepted.contains(&micros)))
}

impl Step {
    /// The values that share a partition with this one. Integers outside the range count as two partitions,
    /// those below and those above.
    fn around(self, value: i64) -> RangeInclusive<i64> {
        let aligned = |length: i64| value - value.rem_euclid(length)..=value - value.rem_euclid(length) + length - 1;
        let months = |length: u32| {
            let day = DateTime::from_timestamp_micros(value)?.date_naive();
            let first = NaiveDate::from_ymd_opt(day.year(), day.month0() / length * length + 1, 1)?;
            let micros = |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp_micros();
            Some(micros(first)..=micros(first.checked_add_months(Months::new(length))?) - 1)
        };
        match self {
            Self::Integers { start, .. } if value < start => i64::MIN..=start - 1,
            Self::Integers { end, .. } if value >= end => end..=i64::MAX,
            Self::Integers { start, end, interval } => {
                let first = value - (value.abs_diff(start) % interval.unsigned_abs()) as i64;
                first..=first.saturating_add(interval - 1).min(end - 1)
            }
            _ if !MICROS_RANGE.contains(&value) => value..=value,
            Self::Time(PartitionUnit::Hour) => aligned(MICROS_PER_DAY / 24),
            Self::Time(PartitionUnit::Day) => aligned(MICROS_PER_DAY),
            Self::Time(PartitionUnit::Month) => months(1).unwrap_or(value..=value),
            Self::Time(PartitionUnit::Year) => months(12).unwrap_or(value..=value),
        }
    }
}

/// The partitions that some rows fall in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Touched {
    /// The first and last value of each.
    spans: BTreeSet<(i64, i64)>,
    pub null: bool,
}

impl Touched {
    /// BigQuery's limit on the partitions that one job changes.
    const MOST: usize = 4000;

    pub fn add(&mut self, step: Step, values: &Int64Array) -> Result<()> {
        self.null |= values.null_count() > 0;
        let mut last = None;
        for value in values.iter().flatten() {
            if !last.as_ref().is_some_and(|span: &RangeInclusive<i64>| span.contains(&value)) {
                let span = step.around(value);
                self.spans.insert((*span.start(), *span.end()));
                last = Some(span);
            }
        }
        self.check_count()
    }

    pub fn unite(&mut self, other: Self) -> Result<()> {
        self.null |= other.null;
        self.spans.extend(other.spans);
        self.check_count()
    }

    fn check_count(&self) -> Result<()> {
        if self.spans.len() + usize::from(self.null) > Self::MOST {
            return Err(Error::invalid(format!(
                "the input has rows for more than {} partitions, which is BigQuery's limit for one job",
                Self::MOST
            ))
            .remedy("copy it in several parts, or partition the table by a longer period"));
        }
        Ok(())
    }

    /// The first and last value of each run of neighbouring partitions.
    pub fn runs(&self) -> Vec<(i64, i64)> {
        let mut runs: Vec<(i64, i64)> = Vec::new();
        for &(first, last) in &self.spans {
            match runs.last_mut() {
                Some(run) if run.1.checked_add(1) == Some(first) => run.1 = last,
                _ => runs.push((first, last)),
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use bqferry_model::text::parse_timestamp;

    use super::*;

    fn runs(step: Step, values: &[i64]) -> Vec<(i64, i64)> {
        let mut touched = Touched::default();
        touched.add(step, &values.to_vec().into()).unwrap();
        touched.runs()
    }

    #[test]
    fn options_and_resources_agree() {
        for text in ["at", "at:Month", "_partitiontime:hour", "id:-10:100:5"] {
            let partitioning: Partitioning = text.parse().unwrap();
            assert_eq!(Partitioning::of(&partitioning.layout()), Some(partitioning));
        }
        for text in ["at:week", "id:0:10", "id:5:1:1", "id:0:10:0", "id:integers"] {
            assert!(text.parse::<Partitioning>().is_err(), "{text}");
        }
    }

    #[test]
    fn neighbouring_partitions_join() {
        let at = |text: &str| parse_timestamp(text.as_bytes()).unwrap();
        let values = ["1969-12-31 23:59:59", "1970-01-05", "2024-02-29"].map(at);
        let months = [(at("1969-12-01"), at("1970-02-01") - 1), (at("2024-02-01"), at("2024-03-01") - 1)];
        assert_eq!(runs(Step::Time(PartitionUnit::Month), &values), months);
        assert_eq!(runs(Step::Time(PartitionUnit::Day), &values[..1]), [(at("1969-12-31"), -1)]);
        let tens = Step::Integers { start: -5, end: 22, interval: 10 };
        assert_eq!(runs(tens, &[i64::MIN, 4, 21]), [(i64::MIN, 4), (15, 21)]);
    }

    #[test]
    fn fuzz_partitionings() {
        bqferry_model::fuzz::text(10_000, &["at:month", "id:-10:100:5", "id:0:10:1"], |text| {
            let Ok(Partitioning { step, .. }) = text.parse() else { return false };
            let holds = |value: i64| step.around(value).contains(&value);
            assert!([i64::MIN, i64::MIN + 1, -1, 0, 1 << 40, i64::MAX - 1, i64::MAX].into_iter().all(holds));
            true
        });
    }

    #[test]
    fn too_many_partitions_are_refused() {
        let days: Vec<i64> = (0..4001).map(|day| day * MICROS_PER_DAY).collect();
        assert!(Touched::default().add(Step::Time(PartitionUnit::Day), &days.into()).is_err());
    }
}
