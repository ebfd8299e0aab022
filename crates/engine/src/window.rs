//! `--from` and `--until`: a span of a table's time partitions.

use bqferry_model::{Error, Result, Type, text};
use serde::{Deserialize, Serialize};

use crate::sql;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Window {
    /// The first partition: a date, or a date and time (UTC)
    #[arg(long, value_name = "DATE")]
    pub from: Option<String>,
    /// The partition to stop before
    #[arg(long, value_name = "DATE")]
    pub until: Option<String>,
}

impl Window {
    pub fn is_open(&self) -> bool {
        self.from.is_none() && self.until.is_none()
    }

    /// `[from, until)` in microseconds since 1970.
    pub fn bounds(&self) -> Result<[Option<i64>; 2]> {
        let parse = |option: &str, bound: &Option<String>| {
            let refuse = |given, cause| {
                Error::invalid(format!("{option} {given} is {cause}")).remedy("write it like 2024-01-31")
            };
            bound
                .as_ref()
                .map(|given| text::parse_timestamp(given.as_bytes()).map_err(|cause| refuse(given, cause)))
                .transpose()
        };
        match [parse("--from", &self.from)?, parse("--until", &self.until)?] {
            [Some(from), Some(until)] if until < from => {
                Err(Error::invalid("--until is earlier than --from").remedy("swap them"))
            }
            bounds => Ok(bounds),
        }
    }

    /// The conditions on `column`, an SQL expression of type DATE, DATETIME or TIMESTAMP. They compare the bare
    /// column with constants, so that BigQuery prunes partitions.
    pub fn conditions(&self, column: &str, ty: &Type) -> Result<Vec<String>> {
        let constant = |micros: i64| match ty {
            Type::Timestamp => Ok(text::to_string(micros, text::print_timestamp)),
            Type::DateTime => Ok(text::to_string(micros, text::print_datetime)),
            _ if micros % text::MICROS_PER_DAY == 0 => {
                Ok(text::to_string((micros / text::MICROS_PER_DAY) as i32, text::print_date))
            }
            _ => Err(Error::invalid(format!("--from and --until have a time of day, but {column} is a DATE"))
                .remedy("give whole dates")),
        };
        let given =
            [">=", "<"].into_iter().zip(self.bounds()?).filter_map(|(operator, bound)| Some((operator, bound?)));
        given
            .map(|(operator, bound)| Ok(format!("{column} {operator} {}", sql::literal(ty, &constant(bound)?))))
            .collect()
    }
}
