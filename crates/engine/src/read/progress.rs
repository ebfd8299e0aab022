//! What is left of a read. It is part of every checkpoint, and so a stored format.

use std::collections::VecDeque;

use bqferry_client::JobRef;
use bqferry_formats::FileKind;
use bqferry_model::{Schema, TableRef};
use serde::{Deserialize, Serialize};

use super::staging::Staging;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub schema: Schema,
    /// The moment at which the table is read, in microseconds since 1970, where it is known.
    pub snapshot: Option<i64>,
    /// The rows handed out so far.
    pub rows: u64,
    pub current: Option<Tasks>,
    /// The queries that will give further tasks.
    pub queries: VecDeque<String>,
    pub temp_table: Option<TableRef>,
    pub staging: Option<Staging>,
}

/// Independent pieces of one result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tasks {
    pub carrier: Carrier,
    pub open: Vec<Task>,
    pub expected_rows: u64,
    /// What reading the rest will bill.
    pub unbilled_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carrier {
    /// Each task is a stream of a read session, whose Arrow schema is here in base64.
    Streams { arrow_schema: String },
    /// One task reads the job's REST pages.
    Pages { job: JobRef, rows: u64 },
    /// Each task is an exported object.
    Objects { bucket: String, kind: FileKind },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    /// How many of its rows have been handed out.
    pub offset: u64,
}

impl Tasks {
    pub fn new(carrier: Carrier, names: impl IntoIterator<Item = String>, expected_rows: u64) -> Self {
        let open = names.into_iter().map(|name| Task { name, offset: 0 }).collect();
        Self { carrier, open, expected_rows, unbilled_bytes: 0 }
    }
}
