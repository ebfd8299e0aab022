//! From a batch to what is to be written: shapes it, sets bad records aside, and leaves out what has landed before.

use std::{collections::BTreeMap, sync::Arc};

use arrow::array::Array;
use bqferry_engine::{
    pool,
    write::{ShipVia, outside_stream_window},
};
use bqferry_model::{Error, Field, Mode, Result};
use chrono::{DateTime, NaiveDate};

use super::{
    Shared,
    dead_letters::{halt, refused},
    lane::{Lane, Origin, Portion},
    reader::Polled,
    settings::Method,
    state::Mark,
    streams::{Request, requests},
    verdict::has_landed,
};
use crate::{
    batch::{Batch, Partition},
    records::{Failure, Shaped, TableRows},
};

/// What an owner knows of records that it has yet to read.
#[derive(Default)]
pub struct Hindsight {
    pub landed: BTreeMap<Partition, Vec<Mark>>,
    /// Why BigQuery refused a record's row, by offset.
    pub refused: BTreeMap<Partition, BTreeMap<i64, String>>,
}

pub enum Parcel {
    Streamed(Request),
    Shipped(Portion),
}

pub struct Sorted {
    pub batch: Arc<Batch>,
    /// In the order of their first records.
    pub parcels: Vec<Parcel>,
    /// To be set aside.
    pub failures: Vec<Failure>,
    /// The offsets that the partitions reach with this batch.
    pub reached: Vec<(Partition, i64)>,
    pub records: usize,
    pub skipped: usize,
    /// The connector stops at a record. This batch has been cut off before it.
    pub halt: Option<Error>,
}

struct Sorter<'a> {
    shared: &'a Shared,
    hindsight: &'a Hindsight,
    failures: Vec<Failure>,
}

pub async fn sort(shared: Arc<Shared>, hindsight: Arc<Hindsight>, polled: Polled) -> Result<Sorted> {
    let Polled { batch, ends, share } = polled;
    let origin = Origin { batch: Arc::new(batch), indexes: Vec::new(), share };
    let shaped = match origin.batch.is_empty() {
        true => Shaped { tables: Vec::new(), failures: Vec::new() },
        false => shared.persist(|| shared.watch("preparing rows", shared.shaper.shape(origin.batch.clone()))).await?,
    };
    let Shaped { tables, failures } = shaped;
    pool::run(move || Sorter { shared: &shared, hindsight: &hindsight, failures }.sort(origin, tables, ends)).await
}

impl Sorter<'_> {
    fn sort(mut self, origin: Origin, tables: Vec<TableRows>, ends: Vec<(Partition, i64)>) -> Result<Sorted> {
        let (batch, settings) = (origin.batch.clone(), &self.shared.settings);
        let rows: usize = tables.iter().map(|table| table.indexes.len()).sum();
        let skipped = batch.len().saturating_sub(rows + self.failures.len());
        let mut portions = Vec::new();
        for TableRows { name, table, schema, rows, indexes, deletes } in tables {
            let lane = Lane { table: name, day: None, is_loaded: false };
            let whole = Portion { lane, table, schema, rows, deletes, origin: Origin { indexes, ..origin.clone() } };
            for portion in self.by_method(whole)? {
                for portion in self.by_day(portion)? {
                    let portion = self.unwritten(portion)?;
                    portions.push(self.screen(portion)?);
                }
            }
        }

        let mut failures = self.failures;
        failures.sort_by_key(|failure| failure.index);
        failures.dedup_by_key(|failure| failure.index);
        let fatal = failures.iter().position(|failure| !settings.errors.lets_pass(failure.stage));
        let fatal = fatal.map(|at| failures.split_off(at).swap_remove(0));
        let records = fatal.as_ref().map_or(batch.len(), |failure| failure.index as usize);
        let runs = batch.runs().filter(|(_, run)| run.start < records);
        let after = |(partition, run): (&Partition, std::ops::Range<usize>)| {
            (partition.clone(), batch.get(run.end.min(records) - 1).offset + 1)
        };
        let reached = runs.map(after).chain(ends.into_iter().filter(|_| fatal.is_none())).collect();

        let mut parcels = Vec::new();
        for mut portion in portions {
            if fatal.is_some() {
                let before = portion.origin.indexes.partition_point(|&index| (index as usize) < records);
                portion = portion.keep(|row| row < before)?;
            }
            match settings.method(portion.lane.is_loaded) {
                _ if portion.origin.indexes.is_empty() => {}
                Method::Streaming if settings.merging.is_none() => {
                    parcels.extend(requests(&portion).into_iter().map(Parcel::Streamed));
                }
                _ => parcels.push(Parcel::Shipped(portion)),
            }
        }
        parcels.sort_by_key(|parcel| parcel.parts().1.indexes[0]);
        let halt = fatal.map(|failure| halt(batch.get(records), &failure));
        Ok(Sorted { batch, parcels, failures, reached, records, skipped: skipped.min(records), halt })
    }

    fn by_method(&self, portion: Portion) -> Result<Vec<Portion>> {
        let mut loaded = Vec::new();
        for (partition, rows) in portion.origin.runs().filter(|_| self.shared.settings.loads.is_some()) {
            loaded.resize(rows.end, self.shared.settings.is_loaded(&partition.topic, &portion.lane.table));
        }
        split(portion, &loaded, |lane, is_loaded| lane.is_loaded = is_loaded)
    }

    /// Without message time no decorator is needed: BigQuery puts a row in the partition of the present.
    fn by_day(&mut self, portion: Portion) -> Result<Vec<Portion>> {
        if !self.shared.settings.by_message_time {
            return Ok(vec![portion]);
        }
        let by = portion.table.layout.time_partitioning.as_ref();
        if !by.is_some_and(|by| by.field.is_none() && by.unit == bqferry_client::PartitionUnit::Day) {
            let cause = format!("{} is not partitioned by day of ingestion", portion.lane.table);
            return Err(Error::invalid(cause).remedy("switch bigQueryMessageTimePartitioning off"));
        }
        let day_of = |origin: &Origin, row| {
            let micros = origin.record(row).timestamp?.checked_mul(1000)?;
            let is_valid = bqferry_model::text::MICROS_RANGE.contains(&micros);
            DateTime::from_timestamp_micros(micros).filter(|_| is_valid).map(|time| time.date_naive())
        };
        let untimed = |portion: &Portion, row| {
            day_of(&portion.origin, row).is_none().then(|| "the record has no timestamp to partition by".into())
        };
        let portion = self.refuse(portion, untimed)?;
        // A merge sets the partition of each new row itself.
        let rows = if self.shared.settings.merging.is_some() { 0 } else { portion.origin.indexes.len() };
        let days: Vec<Option<NaiveDate>> = (0..rows).map(|row| day_of(&portion.origin, row)).collect();
        split(portion, &days, |lane, day| lane.day = day)
    }

    fn unwritten(&self, portion: Portion) -> Result<Portion> {
        let mut landed = Vec::new();
        for (partition, rows) in portion.origin.runs() {
            let first = portion.origin.record(rows.start).offset;
            let Some(marks) = self.hindsight.landed.get(partition) else { continue };
            if marks.iter().any(|mark| mark.offsets().end > first) {
                let lane = portion.lane.id();
                landed.resize(rows.start, false);
                landed.extend(rows.map(|row| has_landed(marks, &lane, portion.origin.record(row).offset)));
            }
        }
        if landed.is_empty() { Ok(portion) } else { portion.keep(|row| landed.get(row) != Some(&true)) }
    }

    /// Refuses here what BigQuery would, since there a bad row costs a stream or fails a whole job.
    fn screen(&mut self, mut portion: Portion) -> Result<Portion> {
        let (settings, hindsight) = (&self.shared.settings, self.hindsight);
        if portion.origin.runs().any(|(partition, _)| hindsight.refused.contains_key(partition)) {
            portion = self.refuse(portion, |portion, row| {
                let record = portion.origin.record(row);
                hindsight.refused.get(record.partition)?.get(&record.offset).cloned()
            })?;
        }
        if let Some(merging) = &settings.merging {
            for (at, field) in portion.schema.clone().fields.iter().enumerate() {
                let is_key = Field::fold(&field.name) == Field::fold(&merging.rule.key);
                let held = &portion.table.schema.fields;
                let is_required =
                    || Field::position(held, &field.name).is_some_and(|at| held[at].mode == Mode::Required);
                if portion.rows.column(at).null_count() > 0 && (is_key || is_required()) {
                    portion = self.refuse(portion, |portion, row| {
                        let deletes = portion.deletes.as_ref().is_some_and(|deletes| deletes.value(row));
                        let why = if is_key { "holds the key" } else { "is REQUIRED" };
                        (portion.rows.column(at).is_null(row) && (is_key || !deletes))
                            .then(|| format!("column `{}` is NULL, and it {why}", field.name))
                    })?;
                }
            }
        } else if !matches!(settings.method(portion.lane.is_loaded), Method::Shipping { via: ShipVia::Load(_), .. }) {
            let now = self.shared.context.client.now();
            let outside = outside_stream_window(&portion.table, portion.lane.day, &portion.schema, &portion.rows, now)?;
            if let Some((rows, why)) = outside {
                portion = self.refuse(portion, |_, row| rows.value(row).then(|| why.clone()))?;
            }
        }
        Ok(portion)
    }

    fn refuse(&mut self, portion: Portion, why: impl Fn(&Portion, usize) -> Option<String>) -> Result<Portion> {
        let mut is_good = vec![true; portion.origin.indexes.len()];
        for (row, &index) in portion.origin.indexes.iter().enumerate() {
            if let Some(why) = why(&portion, row) {
                self.failures.push(refused(index, format!("{}: {why}", portion.lane.table)));
                is_good[row] = false;
            }
        }
        portion.keep(|row| is_good[row])
    }
}

/// One portion for each of the rows' kinds; with no kinds, the portion as it is.
fn split<K: Copy + Ord>(portion: Portion, kinds: &[K], label: impl Fn(&mut Lane, K)) -> Result<Vec<Portion>> {
    if kinds.is_empty() {
        return Ok(vec![portion]);
    }
    let distinct: std::collections::BTreeSet<K> = kinds.chunk_by(K::eq).map(|run| run[0]).collect();
    let part = |kind| {
        let mut part = portion.clone().keep(|row| kinds[row] == kind)?;
        label(&mut part.lane, kind);
        Ok(part)
    };
    distinct.into_iter().map(part).collect()
}

impl Parcel {
    pub fn parts(&self) -> (&Lane, &Origin) {
        match self {
            Self::Streamed(request) => (&request.lane, &request.origin),
            Self::Shipped(portion) => (&portion.lane, &portion.origin),
        }
    }
}
