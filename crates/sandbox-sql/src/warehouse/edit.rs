//! Applying the outcome of a DML statement to a table.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::TimestampMicrosecondType;

use super::storage::{Block, ChangeKind};
use super::{Catalog, Origin, Partitioning, Table, TableId};
use crate::{DmlCounts, Error, Result};

pub const PARTITION_TIME: &str = "_PARTITIONTIME";
/// A join's output comes in crumbs; they are stored in blocks of about this many rows.
const BLOCK_ROWS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Updated,
    Deleted,
}

/// New rows have the table's columns and, if it is partitioned by ingestion time, [`PARTITION_TIME`] after them.
pub struct Edit {
    pub table: TableId,
    /// By the row's number, counting through the current blocks.
    pub removed: HashMap<usize, Fate>,
    pub updated: Vec<RecordBatch>,
    pub inserted: Vec<RecordBatch>,
}

impl Edit {
    pub fn new(table: &Table) -> Self {
        Self { table: table.id.clone(), removed: HashMap::new(), updated: Vec::new(), inserted: Vec::new() }
    }

    pub fn truncate(table: &Table, now: i64) -> Self {
        let rows = table.storage.blocks_at(now).map(|block| block.batch.num_rows()).sum();
        Self { removed: (0..rows).map(|row| (row, Fate::Deleted)).collect(), ..Self::new(table) }
    }
}

impl Catalog {
    pub(crate) fn edit(&mut self, edit: Edit, in_transaction: bool) -> Result<DmlCounts> {
        let (now, mut table) = (self.now, Table::clone(self.table(&edit.table)?));
        let (updated, inserted) = (table.blocks_of(&edit.updated, now)?, table.blocks_of(&edit.inserted, now)?);
        table.partitions_written(&[&updated[..], &inserted[..]].concat())?;
        let count = |blocks: &[Block]| blocks.iter().map(|block| block.batch.num_rows() as u64).sum();
        let (inserted_rows, updated_rows) = (count(&inserted), count(&updated));
        let counts = DmlCounts {
            inserted: inserted_rows,
            updated: updated_rows,
            deleted: edit.removed.len() as u64 - updated_rows,
        };

        let grpc_rows_resist = in_transaction || table.change_history_since.is_some();
        let (mut first_row, mut gone) = (0, Vec::new());
        if !edit.removed.is_empty() {
            table.storage.remove(now, |block| {
                let rows = first_row..first_row + block.batch.num_rows();
                first_row = rows.end;
                let fates: Vec<_> = rows.map(|row| edit.removed.get(&row).copied()).collect();
                let marks: BooleanArray = fates.iter().map(|fate| Some(fate.is_some())).collect();
                if marks.true_count() == 0 {
                    return Ok(marks);
                }
                if block.is_buffered(self) && (block.origin == Origin::InsertAll || grpc_rows_resist) {
                    let TableId { project, dataset, table } = &edit.table;
                    return Err(Error::invalid_query(format!(
                        "UPDATE or DELETE statement over table {project}.{dataset}.{table} would affect rows in the streaming buffer, which is not supported"
                    )));
                }
                for (fate, kind) in [(Fate::Deleted, ChangeKind::Delete), (Fate::Updated, ChangeKind::DeleteForUpdate)] {
                    gone.push((kind, block.filter(&fates.iter().map(|own| Some(*own == Some(fate))).collect())?));
                }
                Ok(marks)
            })?;
        }
        gone.iter().for_each(|(kind, block)| table.storage.record(now, *kind, block));
        updated.into_iter().for_each(|block| table.storage.add(now, block, ChangeKind::Update));
        inserted.into_iter().for_each(|block| table.storage.add(now, block, ChangeKind::Insert));
        table.storage.transactions.extend(in_transaction.then_some(now));
        table.modified = now;
        self.put(table);
        Ok(counts)
    }
}

impl Table {
    /// Checks rows that SQL computed, and sorts them into ingestion-time partitions.
    fn blocks_of(&self, batches: &[RecordBatch], now: i64) -> Result<Vec<Block>> {
        let mut rows = 0;
        let groups = batches.chunk_by(|before, _| {
            rows += before.num_rows();
            rows = if rows < BLOCK_ROWS { rows } else { 0 };
            rows > 0
        });
        let mut blocks = Vec::new();
        for group in groups {
            let mut batch = concat_batches(group[0].schema_ref(), group)?;
            let Some(Partitioning::Ingestion(period)) = self.partitioning else {
                blocks.push(self.new_block(self.schema.store(&batch)?, Origin::Job, None, now));
                continue;
            };
            let times = batch.remove_column(self.schema.fields.len());
            let (times, batch) = (times.as_primitive::<TimestampMicrosecondType>(), self.schema.store(&batch)?);
            for time in times.iter().collect::<BTreeSet<_>>() {
                if time.is_some_and(|time| period.floor(time) != time) {
                    return Err(Error::invalid_query("_PARTITIONTIME must be the start of a partition"));
                }
                let rows = filter_record_batch(&batch, &times.iter().map(|own| Some(own == time)).collect())?;
                blocks.push(self.new_block(rows, Origin::Job, time, now));
            }
        }
        Ok(blocks)
    }
}
