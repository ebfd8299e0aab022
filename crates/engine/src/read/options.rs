//! What to read and how, declared once for every front end.

use bqferry_model::{DatasetRef, Spelled};
use clap::ValueEnum;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{ByteSize, Window};

/// The options that decide which rows and columns a source has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct RowChoice {
    /// Only these columns, in this order
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub select: Vec<String>,
    /// Only the rows of a table for which this GoogleSQL condition holds
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub window: Window,
    /// The table as it was at this time (UTC unless it names a zone)
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct ReadOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub rows: RowChoice,
    /// How rows travel from a table
    #[arg(long, value_enum, default_value_t, help_heading = "How to read")]
    pub read_via: ReadVia,
    /// How they travel once --cursor has read its first snapshot [default: as --read-via says]
    #[arg(long, value_enum, value_name = "READ_VIA", help_heading = "How to read")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll_via: Option<ReadVia>,
    /// Where a result too large for BigQuery's own cache waits to be read [default: the source's dataset]
    #[arg(long, value_name = "bq://P/D", help_heading = "How to read")]
    #[serde(deserialize_with = "dataset")]
    pub temp_dataset: Option<DatasetRef>,
    /// Encrypt a bucket that an extract creates with this Cloud KMS key
    #[arg(long, value_name = "KEY", help_heading = "How to read")]
    pub kms_key: Option<String>,
    /// Query a table with a one-column key in ranges of this size, each a checkpoint [default: 32GiB, where the
    /// table is clustered on its key]
    #[arg(long, value_name = "SIZE", help_heading = "How to read")]
    pub range_size: Option<ByteSize>,
    /// A table that requires a partition filter may be exported whole, which BigQuery allows.
    #[arg(skip)]
    #[serde(skip)]
    pub exports_unfiltered: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ReadVia {
    /// Storage Read where it can serve, else a query
    #[default]
    Auto,
    /// The Storage Read API
    Storage,
    /// A query job
    Query,
    /// An export job into Cloud Storage
    Extract,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct Increment {
    /// Read only the rows that have come since the last run, by a column that grows
    #[arg(long, value_name = "COLUMN")]
    pub cursor: Option<String>,
    /// Also find rows that arrive this far behind the cursor: a time such as 5m, or a number
    #[arg(long, value_name = "SPAN", requires = "cursor")]
    pub lookback: Option<String>,
    /// Read what has changed since the last run, from BigQuery's change history
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    #[arg(value_name = "KIND", conflicts_with = "cursor")]
    pub changes: Option<Changes>,
    /// On the first run, pass over the rows that are already there
    #[arg(long)]
    pub from_now: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Changes {
    /// Inserts, updates and deletes; the table needs enable_change_history
    All,
    /// Inserts only, from any table
    Appends,
}

fn dataset<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DatasetRef>, D::Error> {
    let spelled = Option::<Spelled<DatasetRef>>::deserialize(deserializer)?;
    spelled.map(|spelled| spelled.read(|stored| stored)).transpose().map_err(serde::de::Error::custom)
}

impl ReadOptions {
    /// One of the given options that only a table can honour.
    pub fn table_option(&self) -> Option<&'static str> {
        let given = [
            ("--where", self.rows.filter.is_some()),
            ("--as-of", self.rows.as_of.is_some()),
            ("--from or --until", !self.rows.window.is_open()),
            ("--read-via", self.read_via != ReadVia::Auto),
        ];
        given.into_iter().find_map(|(option, given)| given.then_some(option))
    }

    #[must_use]
    pub fn without_table_options(&self) -> Self {
        let rows = RowChoice { select: self.rows.select.clone(), limit: self.rows.limit, ..RowChoice::default() };
        Self { rows, ..Self::default() }
    }
}

impl Increment {
    pub fn is_on(&self) -> bool {
        self.cursor.is_some() || self.changes.is_some()
    }
}
