//! GoogleSQL over the warehouse.

use serde_json::Value as Json;

use crate::{Catalog, Error, Result, Rows, Scanned, Schema, Table, TableId, Type, Value, Warehouse};

/// A statement or a script, with what its job adds to it.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub sql: String,
    /// The job's project, which table names default to.
    pub project: String,
    /// Project and dataset.
    pub default_dataset: Option<(String, String)>,
    pub parameters: Vec<Parameter>,
    /// Checks and estimates, but changes nothing and returns no rows.
    pub dry_run: bool,
    /// A statement that would bill more fails, with no effect.
    pub maximum_bytes_billed: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    /// `None` for `?`.
    pub name: Option<String>,
    pub ty: Type,
    pub value: Value,
}

impl Parameter {
    /// Reads one of a job's `queryParameters`.
    pub fn from_json(_json: &Json) -> Result<Self> {
        Err(Error::unsupported("query parameters"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmlCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// As in job statistics: `SELECT`, `MERGE`, `CREATE_TABLE`, `SCRIPT` and so on.
    pub statement_type: &'static str,
    /// The result of a SELECT, or of a script's last statement if that is one. A dry run has the schema alone.
    pub rows: Option<Rows>,
    /// Absent for a script, as in the service.
    pub dml: Option<DmlCounts>,
    pub bytes_processed: u64,
    pub bytes_billed: u64,
    /// The tables read, through views too.
    pub referenced_tables: Vec<TableId>,
    /// The tables that DML or DDL changed.
    pub changed_tables: Vec<TableId>,
}

impl Warehouse {
    /// Each statement or transaction is atomic. When a script fails, its earlier statements stay done.
    pub fn run(&self, _query: &Query) -> Result<Outcome> {
        Err(Error::unsupported("SQL"))
    }
}

pub(crate) fn describe(_catalog: &Catalog, _project: &str, _sql: &str) -> Result<Schema> {
    Err(Error::unsupported("views"))
}

pub(crate) fn restricted_scan(_: &Catalog, _: &Table, _time: i64, _: Schema, _restriction: &str) -> Result<Scanned> {
    Err(Error::unsupported("row restrictions"))
}
