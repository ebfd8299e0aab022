//! A table as insertAll and Storage Write see it: they learn of changes late.

use crate::error::{Error, Result};
use crate::state::{Caller, DAY, SECOND};
use bqferry_sandbox_sql::{Catalog, Partitioning, Period, Schema, Table, TableId, TableKind};
use chrono::NaiveDate;
use std::collections::HashMap;
use std::sync::Arc;

const RECREATION_LAG: i64 = 60 * SECOND;

/// Tables are told from their namesakes by creation time.
#[derive(Default)]
pub struct Lag {
    /// Each earlier schema, and when it was replaced.
    schemas: HashMap<(TableId, i64), Vec<(i64, Schema)>>,
    streamed_to: HashMap<TableId, i64>,
    /// When each `insertId` was seen.
    pub insert_ids: HashMap<(TableId, String), i64>,
}

pub fn note_change(caller: &Caller, before: &Table, catalog: &Catalog) {
    if catalog.table(&before.id).is_ok_and(|after| after.schema != before.schema) {
        let mut lag = caller.state.lag.lock();
        lag.schemas
            .entry((before.id.clone(), before.created))
            .or_default()
            .push((catalog.now(), before.schema.clone()));
    }
}

pub struct Target {
    pub table: Arc<Table>,
    pub partition: Option<String>,
    /// The table's schema without the columns that are too new.
    pub schema: Schema,
    /// The name still leads to a deleted table.
    pub is_stale: bool,
}

impl Target {
    pub fn find(caller: &Caller, decorated: &TableId) -> Result<Target> {
        let ((id, partition), settings, catalog) = (decorated.split_decorator(), caller.settings(), caller.catalog());
        caller.require("bigquery.tables.updateData", "Table", &id)?;
        let (table, now) = (catalog.table(&id)?.clone(), catalog.now());
        if now < table.created + i64::from(settings.new_table_delay_seconds) * SECOND {
            return Err(Error::not_found(format!("Not found: Table {id}")));
        }
        if table.kind != TableKind::Table || table.schema.fields.is_empty() {
            return Err(Error::invalid(format!("Cannot stream to {id}, which is not a table with a schema")));
        }
        if let Some(partition) = &partition {
            check_partition(&table, partition, now)?;
        }
        let mut lag = caller.state.lag.lock();
        let known = lag.streamed_to.entry(id.clone()).or_insert(table.created);
        let is_stale = settings.quotas && *known != table.created && now < table.created + RECREATION_LAG;
        if !is_stale {
            *known = table.created;
        }
        let delay = i64::from(settings.new_column_delay_seconds) * SECOND;
        let mut earlier = lag.schemas.get(&(id, table.created)).into_iter().flatten();
        let lingering =
            earlier.find(|(replaced, schema)| now < replaced + delay && schema.check_patch(&table.schema).is_ok());
        let schema = lingering.map_or(&table.schema, |(_, schema)| schema).clone();
        Ok(Target { table, partition, schema, is_stale })
    }
}

fn check_partition(table: &Table, partition: &str, now: i64) -> Result<()> {
    let day = NaiveDate::parse_from_str(partition, "%Y%m%d")
        .ok()
        .filter(|_| table.partitioning == Some(Partitioning::Ingestion(Period::Day)));
    match day.map(|day| i64::from(day.to_epoch_days()) - now / DAY) {
        Some(-31..=16) => Ok(()),
        Some(_) => Err(Error::invalid(format!(
            "The destination table's partition {}${partition} is outside the allowed bounds. You can only stream to partitions within 31 days in the past and 16 days in the future relative to the current date.",
            table.id
        ))),
        None => Err(Error::invalid(
            "Streaming with a partition decorator needs a table that is partitioned by day of ingestion.",
        )),
    }
}
