//! A table's rows through time: immutable blocks, each visible between two instants.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::{filter_record_batch, not};
use serde_json::json;

use super::catalog::merged;
use super::partition::Key;
use super::{Catalog, Partitioning, Table, TableId, TableKind};
use crate::value::time::DAY;
use crate::value::values;
use crate::{Error, Reason, Result, RowError, Schema, Type, Value};

pub const TIME_TRAVEL: i64 = 7 * DAY;
const MAX_PARTITIONS_PER_JOB: usize = 4000;

/// How rows arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// A load, copy or query job.
    #[default]
    Job,
    /// Fresh rows resist all DML.
    InsertAll,
    /// Fresh rows resist DML in a transaction or under change history.
    StorageWrite,
}

/// New rows for [`Catalog::write`].
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// They must have passed [`Schema::conform`], for the table's schema or an earlier one.
    pub batches: Vec<RecordBatch>,
    pub origin: Origin,
    /// Removes the rows that are there: all, or those of `partition`.
    pub replace: bool,
    /// The decorator after `$`, to which every row must belong.
    pub partition: Option<String>,
    /// The table's new schema. When a whole table is replaced it can be any, and constraints are dropped, as by
    /// WRITE_TRUNCATE; otherwise it must be a legal patch.
    pub schema: Option<Schema>,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub batch: RecordBatch,
    /// `_PARTITIONTIME`, in a table partitioned by ingestion time.
    pub partition_time: Option<i64>,
    pub origin: Origin,
    pub arrived: i64,
}

impl Block {
    pub fn is_buffered(&self, catalog: &Catalog) -> bool {
        self.origin != Origin::Job && catalog.now - self.arrived < catalog.streaming_buffer
    }

    pub fn partition_times(&self) -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from(vec![self.partition_time; self.batch.num_rows()]).with_timezone("UTC"))
    }

    pub fn keys(&self, partitioning: &Partitioning) -> Result<Vec<Key>> {
        let schema = self.batch.schema();
        let at = |name| schema.fields().iter().position(|field| crate::schema::same_name(field.name(), name));
        match partitioning.column().and_then(at) {
            Some(at) => partitioning.keys(self.batch.column(at)),
            None => Ok(vec![self.partition_time; self.batch.num_rows()]),
        }
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        Ok(Self { batch: filter_record_batch(&self.batch, keep)?, ..self.clone() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Insert,
    Update,
    Delete,
    /// The old version of an updated row.
    DeleteForUpdate,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub time: i64,
    pub kind: ChangeKind,
    pub batch: RecordBatch,
}

#[derive(Clone, Debug)]
struct Version {
    block: Arc<Block>,
    from: i64,
    until: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Storage {
    versions: Vec<Version>,
    pub changes: Vec<Arc<Change>>,
    /// When transactions that changed the table were committed.
    pub transactions: Vec<i64>,
    /// Each schema that a truncating write replaced, and when.
    replaced_schemas: Vec<(i64, Arc<Schema>)>,
}

impl Storage {
    pub fn blocks_at(&self, time: i64) -> impl Iterator<Item = &Block> {
        self.versions.iter().filter(move |v| (v.from..v.until).contains(&time)).map(|v| &*v.block)
    }

    pub fn add(&mut self, now: i64, block: Block, kind: ChangeKind) {
        self.record(now, kind, &block);
        self.keep(now, block);
    }

    fn keep(&mut self, now: i64, block: Block) {
        if block.batch.num_rows() > 0 {
            self.versions.push(Version { block: Arc::new(block), from: now, until: i64::MAX });
        }
    }

    pub fn record(&mut self, time: i64, kind: ChangeKind, block: &Block) {
        if block.batch.num_rows() > 0 {
            self.changes.push(Arc::new(Change { time, kind, batch: block.batch.clone() }));
        }
    }

    /// Removes the rows that `select` marks in each current block, in the order of [`Self::blocks_at`].
    /// Returns the blocks that lost rows, each with its marks.
    pub fn remove(
        &mut self,
        now: i64,
        mut select: impl FnMut(&Block) -> Result<BooleanArray>,
    ) -> Result<Vec<(Arc<Block>, BooleanArray)>> {
        self.versions.retain(|version| version.until > now - TIME_TRAVEL);
        self.changes.retain(|change| change.time >= now - TIME_TRAVEL);
        let mut touched = Vec::new();
        for version in self.versions.iter_mut().filter(|v| (v.from..v.until).contains(&now)) {
            let marks = select(&version.block)?;
            if marks.true_count() > 0 {
                version.until = now;
                touched.push((version.block.clone(), marks));
            }
        }
        for (block, marks) in &touched {
            self.keep(now, block.filter(&not(marks)?)?);
        }
        Ok(touched)
    }
}

impl Table {
    /// The schema that a read at `time` sees, if time travel reaches that far.
    pub(crate) fn schema_at(&self, time: i64, now: i64) -> Result<&Schema> {
        // The service keeps creation times in milliseconds.
        let earliest = (self.created / 1000 * 1000).max(now - TIME_TRAVEL);
        if !(earliest..=now).contains(&time) {
            let limit =
                if time > now { format!("after {}", now / 1000) } else { format!("before {}", earliest / 1000) };
            return Err(Error::invalid(format!(
                "Invalid snapshot time {} for table {}. Cannot read {limit}",
                time / 1000,
                self.id
            )));
        }
        let replaced = self.storage.replaced_schemas.iter().find(|(replaced_at, _)| time < *replaced_at);
        Ok(replaced.map_or(&self.schema, |(_, schema)| schema))
    }

    /// The conformed rows that streaming refuses, because their partition lies over 10 years back or 1 year ahead.
    pub fn check_streamed(&self, batch: &RecordBatch, now: i64) -> Vec<RowError> {
        let Some(Partitioning::Time { column, .. }) = &self.partitioning else { return Vec::new() };
        let Some((field, cells)) = self.schema.field(column).zip(batch.column_by_name(column)) else {
            return Vec::new();
        };
        let unit = if field.ty == Type::Date { DAY } else { 1 };
        let check = |(row, value): (usize, Value)| {
            let days_ahead = (value.ticks()? * unit).div_euclid(DAY) - now.div_euclid(DAY);
            (!(-3650..=366).contains(&days_ahead)).then(|| RowError {
                row,
                field: column.clone(),
                message: format!(
                    "Value {value} for field {column} of the destination table {} is outside the allowed bounds. You can only stream to date range within 3650 days in the past and 366 days in the future relative to the current date.",
                    self.id
                ),
            })
        };
        values(cells, &field.ty).into_iter().enumerate().filter_map(check).collect()
    }

    /// A block of rows that arrive now, in the given ingestion-time partition or else the current one.
    pub(crate) fn new_block(&self, batch: RecordBatch, origin: Origin, partition: Key, now: i64) -> Block {
        let partition_time = match self.partitioning {
            Some(Partitioning::Ingestion(period)) => Some(partition.unwrap_or(period.floor(now))),
            _ => None,
        };
        Block { batch, partition_time, origin, arrived: now }
    }

    /// The partitions that `blocks` fall into, if one job may write that many.
    pub(crate) fn partitions_written(&self, blocks: &[Block]) -> Result<HashSet<Key>> {
        let mut keys = HashSet::new();
        for (block, partitioning) in blocks.iter().zip(self.partitioning.iter().cycle()) {
            let mut in_block = block.keys(partitioning)?;
            in_block.dedup();
            keys.extend(in_block);
        }
        if keys.len() > MAX_PARTITIONS_PER_JOB {
            let message = format!(
                "Too many partitions produced by query, allowed 4000, query produces at least {} partitions",
                keys.len()
            );
            return Err(Error::new(Reason::QuotaExceeded, message));
        }
        Ok(keys)
    }
}

impl Catalog {
    pub fn write(&mut self, id: &TableId, write: Write) -> Result<()> {
        let now = self.now;
        let mut table = Table::clone(self.table(id)?);
        if table.query().is_some() || (table.kind == TableKind::Snapshot && table.created != now) {
            let kind = table.kind.as_str();
            return Err(Error::invalid(format!(
                "{id} is not allowed for this operation because it is currently a {kind}."
            )));
        }
        let partition = match (&write.partition, &table.partitioning) {
            (None, _) => None,
            (Some(text), Some(partitioning)) => Some((partitioning.parse_decorator(text)?, partitioning.clone())),
            (Some(_), None) => {
                return Err(Error::invalid(format!(
                    "Cannot use a partition decorator on {id}, which is not partitioned"
                )));
            }
        };
        if let Some(schema) = write.schema.filter(|schema| *schema != table.schema) {
            let mut patch = json!({ "schema": schema });
            if write.replace && partition.is_none() {
                table.storage.replaced_schemas.push((now, Arc::new(table.schema.clone())));
                patch["tableConstraints"] = json!(null);
            } else {
                table.check_schema_change(&schema)?;
            }
            table.configure(merged(table.settings(), &patch))?;
        }
        let (key, stored) = (partition.as_ref().and_then(|(key, _)| *key), table.schema.arrow());
        let block = |batch| Ok(table.new_block(crate::conform::adapt(batch, &stored)?, write.origin, key, now));
        let blocks = write.batches.iter().map(block).collect::<Result<Vec<_>>>()?;
        if (write.origin == Origin::Job || partition.is_some())
            && table.partitions_written(&blocks)?.iter().any(|written| partition.is_some() && *written != key)
        {
            return Err(Error::invalid("Some rows belong to different partitions rather than destination partition"));
        }
        if write.replace {
            let removed = table.storage.remove(now, |block| match &partition {
                Some((_, partitioning)) => Ok(block.keys(partitioning)?.iter().map(|k| Some(*k == key)).collect()),
                None => Ok(vec![true; block.batch.num_rows()].into()),
            })?;
            for (block, marks) in removed {
                table.storage.record(now, ChangeKind::Delete, &block.filter(&marks)?);
            }
        }
        for block in blocks {
            table.storage.add(now, block, ChangeKind::Insert);
        }
        if write.origin == Origin::Job {
            table.modified = now;
        }
        self.put(table);
        Ok(())
    }
}
