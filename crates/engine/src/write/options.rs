//! How to write, declared once for every front end.

use std::{fmt, time::Duration};

use bqferry_client::Labels;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, rename_all = "kebab-case")]
pub struct WriteOptions {
    /// What happens to the rows that the destination already has
    #[arg(long, value_enum, default_value_t)]
    pub mode: WriteMode,
    /// The columns that identify a row in an upsert [default: the table's primary key]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// In an upsert, a BOOL column that is true where a row deletes its key; the column is not written
    #[arg(long, value_name = "COLUMN")]
    pub delete_when: Option<String>,
    /// Let an overwrite from an input with no rows empty the destination
    #[arg(long)]
    pub allow_empty: bool,
    /// What to do with a column that the table lacks
    #[arg(long, value_enum, default_value_t)]
    pub new_columns: NewColumns,
    /// How rows travel to a table
    #[arg(long, value_enum, default_value_t)]
    pub write_via: WriteVia,
    /// The kind of Storage Write stream [default: pending where it saves staging, else committed]
    #[arg(long, value_enum)]
    pub stream_type: Option<StreamType>,
    /// Partition a new table by COLUMN[:hour|day|month|year], by COLUMN:START:END:STEP for integers, or by
    /// _PARTITIONTIME for the time of arrival; in a folder, make a subfolder for each value
    #[arg(long, value_name = "COLUMN")]
    pub partition_by: Option<String>,
    /// Cluster a new table by up to four columns [default: an upsert's key]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub cluster_by: Vec<String>,
    /// Create a missing dataset here, such as US or europe-west1
    #[arg(long)]
    pub location: Option<String>,
    #[arg(skip)]
    #[serde(skip)]
    pub extras: Extras,
}

/// What the replaced connectors can ask for, and `copy` cannot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    /// For a table that [`Target::make_room_for`](super::Target::make_room_for) creates.
    pub labels: Labels,
    /// For a new table that is partitioned by time.
    pub partition_expiry: Option<Duration>,
    /// In an upsert, a cycle's row with the greatest value here wins its key; source order settles ties.
    pub newest_by: Option<String>,
    /// Files for a load from the bucket are gzipped JSON lines, and stay under `FOLDER/extracted_date=DATE/`.
    pub lake_folder: Option<String>,
    /// The most connections or uploads at a time.
    pub most_at_once: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum WriteMode {
    /// Keep them
    #[default]
    Append,
    /// Replace them all; a table keeps its schema and settings
    Overwrite,
    /// Update the rows whose key is in the input, and add the rest
    Upsert,
    /// Replace the partitions that the input has rows for
    ReplacePartitions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum WriteVia {
    /// A load job, or Storage Write for a continuous source
    #[default]
    Auto,
    /// A load job, uploaded directly (free)
    Load,
    /// A load job, from files staged in --bucket
    Gcs,
    /// The Storage Write API
    Storage,
    /// The insertAll API
    Insert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum StreamType {
    /// Rows show together, when the streams are committed
    Pending,
    /// Rows show as they are acknowledged, each once
    Committed,
    /// The table's shared stream, which uses no quota for new streams
    Default,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum NewColumns {
    /// Add it to the table
    #[default]
    Add,
    /// Stop, and name it
    Refuse,
    /// Leave it out, and say so
    Ignore,
}

impl fmt::Display for WriteMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no mode is hidden").get_name())
    }
}
