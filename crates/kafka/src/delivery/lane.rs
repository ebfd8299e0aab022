//! Rows with their destination.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::filter_record_batch,
};
use bqferry_client::Table;
use bqferry_engine::write::digest;
use bqferry_model::{Error, Result, Schema, Share, TableRef};
use chrono::NaiveDate;

use super::{fault::Fault, ledger::Spans, state::LaneId};
use crate::batch::{Batch, Partition, Record};

/// A table, or one day of it, and the method by which rows go there.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub table: TableRef,
    pub day: Option<NaiveDate>,
    pub is_loaded: bool,
}

/// The rows of one batch for one lane.
#[derive(Clone)]
pub struct Portion {
    pub lane: Lane,
    pub table: Arc<Table>,
    pub schema: Arc<Schema>,
    pub rows: RecordBatch,
    pub deletes: Option<BooleanBuffer>,
    pub origin: Origin,
}

/// The records that some rows came from, for their offsets and in case a row is refused.
#[derive(Clone)]
pub struct Origin {
    pub batch: Arc<Batch>,
    /// Each row's record, ascending.
    pub indexes: Vec<u32>,
    pub share: Share,
}

impl Lane {
    /// With its partition decorator.
    pub fn decorated(&self) -> TableRef {
        let decorator = self.day.map(|day| format!("${}", day.to_string().replace('-', ""))).unwrap_or_default();
        TableRef { table: format!("{}{decorator}", self.table.table), ..self.table.clone() }
    }

    pub fn failed(&self, error: Error) -> Fault {
        Fault::Write(Box::new(self.table.clone()), error)
    }

    pub fn id(&self) -> LaneId {
        digest(&[&self.decorated().to_string()])[..12].into()
    }
}

impl Portion {
    pub fn keep(mut self, keeps: impl FnMut(usize) -> bool) -> Result<Self> {
        let kept = BooleanBuffer::collect_bool(self.origin.indexes.len(), keeps);
        if kept.count_set_bits() < kept.len() {
            self.origin.indexes = kept.set_indices().map(|row| self.origin.indexes[row]).collect();
            self.deletes = self.deletes.map(|deletes| kept.set_indices().map(|row| deletes.value(row)).collect());
            self.rows = filter_record_batch(&self.rows, &BooleanArray::new(kept, None))?;
        }
        Ok(self)
    }
}

impl Origin {
    pub fn record(&self, row: usize) -> Record<'_> {
        self.batch.get(self.indexes[row] as usize)
    }

    /// The rows of each stretch of records from one partition.
    pub fn runs(&self) -> impl Iterator<Item = (&Partition, Range<usize>)> {
        let row_of = |index: usize| self.indexes.partition_point(|&at| (at as usize) < index);
        let runs = self.batch.runs().map(move |(partition, run)| (partition, row_of(run.start)..row_of(run.end)));
        runs.filter(|(_, rows)| !rows.is_empty())
    }

    pub fn spans(&self) -> Spans {
        let mut spans = Spans::new();
        for (partition, rows) in self.runs() {
            let span = self.record(rows.start).offset..self.record(rows.end - 1).offset + 1;
            spans.entry(partition.clone()).and_modify(|earlier| earlier.end = span.end).or_insert(span);
        }
        spans
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self { batch: self.batch.clone(), indexes: self.indexes[rows].to_vec(), share: self.share.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Commits hold these, so a change would repeat rows after an upgrade.
    #[test]
    fn a_lanes_id_never_changes() {
        let lane = Lane { table: "bq://p/d/t".parse().unwrap(), day: None, is_loaded: false };
        let dated = Lane { day: NaiveDate::from_ymd_opt(2025, 3, 9), is_loaded: true, ..lane.clone() };
        assert_eq!(dated.decorated().table, "t$20250309");
        assert_eq!([lane.id(), dated.id()], ["be49c5f86b24", "2498a8bf2b7a"]);
    }
}
