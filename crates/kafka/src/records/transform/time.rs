//! TimestampConverter. Like Java's dates, it counts milliseconds.

use arrow::datatypes::TimeUnit;
use bqferry_model::Result;

use super::{Edit, date_format::DateFormat};
use crate::{
    batch::Batch,
    config::Properties,
    records::{
        data::{
            Attempt, Column, Group, Node, Read, Scalar, Ty,
            schema::{Clock, DATE, TIME, TIMESTAMP},
        },
        settings::choice,
    },
};

const DAY: i64 = 86_400_000;

pub struct TimestampConverter {
    /// `None` for the whole key or value.
    field: Option<String>,
    target: Target,
    format: Option<DateFormat>,
    /// In one tick of a Unix time.
    nanos: i128,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    String,
    Unix,
    Date,
    Time,
    Timestamp,
}

impl TimestampConverter {
    pub const OPTIONS: &[&str] = &["field", "target.type", "format", "unix.precision"];

    pub fn new(options: &Properties) -> Result<Self> {
        use Target::*;
        let targets = [("string", String), ("unix", Unix), ("Date", Date), ("Time", Time), ("Timestamp", Timestamp)];
        let precisions =
            [("seconds", 1_000_000_000), ("milliseconds", 1_000_000), ("microseconds", 1000), ("nanoseconds", 1)];
        options.require("target.type")?;
        let target = choice(options, "target.type", &targets)?.unwrap_or(Timestamp);
        let pattern = if target == String { Some(options.require("format")?) } else { options.get("format") };
        Ok(Self {
            field: options.get("field").map(Into::into),
            target,
            format: pattern.map(|pattern| DateFormat::new(options, "format", pattern)).transpose()?,
            nanos: choice(options, "unix.precision", &precisions)?.unwrap_or(1_000_000),
        })
    }

    fn convert(&self, column: &Column) -> Attempt<Column> {
        let node = match self.target {
            Target::String => Node::required(Ty::String),
            Target::Unix => Node::required(Ty::Int),
            Target::Date => Node::required(Ty::Int).named(DATE),
            Target::Time => Node::required(Ty::Int).named(TIME),
            Target::Timestamp => Node::required(Ty::Int).named(TIMESTAMP),
        };
        let clock = column.node.connect_clock();
        column.map(node.or_null(column.node.optional), |value| self.write(self.read(value, clock)?))
    }

    fn format(&self) -> Read<&DateFormat> {
        self.format.as_ref().ok_or_else(|| "it is a string, and the transform has no format".into())
    }

    fn read(&self, value: Scalar, clock: Option<Clock>) -> Read<i64> {
        use TimeUnit::Microsecond;
        match (value, clock) {
            (Scalar::Text(text), _) => self.format()?.parse(&text),
            (Scalar::Int(ticks), None) => narrow(i128::from(ticks) * self.nanos / 1_000_000),
            (Scalar::Int(days), Some(Clock::Date)) => narrow(i128::from(days) * i128::from(DAY)),
            (Scalar::Int(micros), Some(Clock::Time(Microsecond) | Clock::Instant(Microsecond))) => {
                Ok(micros.div_euclid(1000))
            }
            (Scalar::Int(millis), _) => Ok(millis),
            _ => Err("it is neither a time, an integer nor a string".into()),
        }
    }

    fn write(&self, millis: i64) -> Read<Scalar<'static>> {
        Ok(match self.target {
            Target::String => Scalar::Text(self.format()?.print(millis)?.into()),
            Target::Unix => Scalar::Int(narrow(i128::from(millis) * 1_000_000 / self.nanos)?),
            Target::Date => Scalar::Int(millis.div_euclid(DAY)),
            Target::Time => Scalar::Int(millis.rem_euclid(DAY)),
            Target::Timestamp => Scalar::Int(millis),
        })
    }
}

fn narrow(ticks: i128) -> Read<i64> {
    ticks.try_into().map_err(|_| "a time too far from 1970".into())
}

impl Edit for TimestampConverter {
    fn apply(&self, column: &Column, _: &Group, _: &Batch) -> Attempt<Column> {
        let Some(field) = &self.field else { return self.convert(column) };
        let mut members = column.members()?;
        for (_, values) in members.iter_mut().filter(|member| *member.0 == **field) {
            *values = self.convert(values).map_err(|refusal| refusal.at(format_args!("field `{field}`")))?;
        }
        column.with_members(members)
    }
}
