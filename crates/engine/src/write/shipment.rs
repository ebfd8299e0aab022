//! One cycle's rows for a caller that manages the table itself, and has somewhere of its own to record an intent.

use std::sync::Arc;

use arrow::{
    array::{Array, RecordBatch},
    buffer::BooleanBuffer,
};
use bqferry_client::{Destination, LoadJob, Table, WriteDisposition};
use bqferry_model::{Chunk, Error, ErrorKind, GcsPath, Reject, Result, Schema, TableRef, text::MICROS_PER_DAY};
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

use super::{
    NewColumns, StreamType, Target, WriteOptions,
    log_merge::{LogMerge, MergeRule},
    methods::{Delivered, Delivery, Refusals, Segment, Way, load},
    partitions::numbers,
    publish::direct_load,
    series::{Ending, Landed, Series},
    staging::Leftovers,
    verdict::Role,
};
use crate::{Context, Window};

/// BigQuery remembers a job for six months.
const JOB_HISTORY_MS: i64 = 170 * 24 * 3600 * 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum ShipVia {
    /// PENDING streams, which the caller commits; for a merge, the staging table's default stream.
    Storage,
    /// Without a merge, chunks may end with a column named [`INSERT_ID`](super::INSERT_ID).
    Insert,
    /// Files in a new folder under this prefix.
    Load(GcsPath),
}

pub struct ShipOptions {
    pub via: ShipVia,
    pub merge: Option<MergeRule>,
    /// The table's name with a partition decorator, or without. A merge does not use it.
    pub decorated: TableRef,
    /// The most bytes to hold, and the most connections or uploads.
    pub room: usize,
    pub most_at_once: usize,
}

/// Takes chunks of one schema, which the table can hold already.
pub struct Shipment {
    method: Segment,
    refusals: Arc<Refusals>,
    job: PendingJob,
}

/// Where a shipment's rows are when all have been sent.
pub enum Shipped {
    InTable,
    /// Finalized, and waiting for a commit.
    Streams(Vec<String>),
    Job(Box<PendingJob>),
}

/// The load or the merge that shows a shipment's rows.
pub struct PendingJob {
    target: Target,
    decorated: TableRef,
    columns: Schema,
    series: Series,
    rows: u64,
    uris: Vec<String>,
    merge: Option<LogMerge>,
    staged: Staged,
}

/// What is enough to learn, after a crash, whether a [`PendingJob`] has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    series: Series,
    leftovers: Leftovers,
    /// Milliseconds since the epoch.
    at: i64,
}

/// Removes the staging of a shipment that is given up before anybody could be waiting for its job.
struct Staged {
    context: Context,
    leftovers: Leftovers,
    is_announced: bool,
}

impl Shipment {
    pub async fn open(context: &Context, table: &TableRef, columns: &Schema, options: ShipOptions) -> Result<Self> {
        let ShipOptions { via, merge, decorated, room, most_at_once } = options;
        let frozen = WriteOptions { new_columns: NewColumns::Refuse, ..WriteOptions::default() };
        let target = Target::find(context, table.clone(), &frozen, &Window::default()).await?;
        check_exists(&target)?;
        let series = Series::fresh(&target, table);
        let mut staged = Staged { context: context.clone(), leftovers: Leftovers::default(), is_announced: false };
        let by_load = matches!(via, ShipVia::Load(_));
        let merge = match merge {
            Some(rule) => Some(LogMerge::begin(&target, &series, columns, rule, by_load, &mut staged.leftovers).await?),
            None => None,
        };
        let (to, schema) = merge.as_ref().map_or((&decorated, columns), |it| (&it.staging.table, &it.staging.schema));
        let way = match via {
            ShipVia::Storage if merge.is_some() => Way::Storage { kind: StreamType::Default, idle: Vec::new() },
            ShipVia::Storage => Way::Storage { kind: StreamType::Pending, idle: Vec::new() },
            ShipVia::Insert => Way::Insert,
            ShipVia::Load(prefix) => {
                let folder = GcsPath { name: format!("{}{}/", prefix.name, series.stem()), ..prefix };
                staged.leftovers.add_folder(folder.clone());
                Way::Gcs { folder, format: load::format(&target, schema) }
            }
        };
        let (client, table, schema, refusals) = (context.client.clone(), to.clone(), schema.clone(), Arc::default());
        let delivery = Delivery { client, table, schema, room, most_at_once, refusals: Arc::clone(&refusals) };
        let (columns, uris) = (columns.clone(), Vec::new());
        let job = PendingJob { target, decorated, columns, series, rows: 0, uris, merge, staged };
        Ok(Self { method: Segment::start(way, delivery), refusals, job })
    }

    /// Waits only while the method's buffers are full. After an error the shipment is gone.
    pub async fn write(mut self, mut chunk: Chunk) -> Result<Self> {
        self.job.rows += chunk.rows() as u64;
        if let Some(merge) = &mut self.job.merge {
            chunk = merge.stage(chunk)?;
        }
        if self.method.write(chunk).await {
            return Ok(self);
        }
        self.method.finish().await?;
        Err(Error::failed("the rows stopped being sent"))
    }

    /// The rows that BigQuery has refused since the last call.
    pub fn take_rejects(&self) -> Vec<Reject> {
        self.refusals.take()
    }

    /// Waits until every row has been sent. Returns the last of the rejects too.
    pub async fn close(self) -> Result<(Shipped, Vec<Reject>)> {
        let Self { method, refusals, mut job } = self;
        let delivered = method.finish().await?;
        job.rows -= refusals.take_unwritten();
        let shipped = match delivered {
            Delivered::Pending(streams) => Shipped::Streams(streams),
            Delivered::Objects(objects) => {
                job.uris = objects.uris();
                job.load_staging().await?;
                Shipped::Job(Box::new(job))
            }
            _ if job.merge.is_some() && job.rows > 0 => Shipped::Job(Box::new(job)),
            _ => Shipped::InTable,
        };
        Ok((shipped, refusals.take()))
    }
}

impl PendingJob {
    async fn load_staging(&self) -> Result<()> {
        let Some(LogMerge { staging, .. }) = &self.merge else { return Ok(()) };
        let destination = Destination::new(staging.table.clone(), WriteDisposition::WriteAppend);
        let job = LoadJob::new(destination, load::format(&self.target, &staging.schema), staging.schema.clone());
        let job = LoadJob { source_uris: self.uris.clone(), ..job };
        let series = Series::fresh(&self.target, &staging.table);
        series.run(&self.target.context.client, Role::Rows, self.rows, job.into()).await?.check_count()
    }

    /// From here on the staging stays until the job has run, or its receipt is settled.
    pub fn receipt(&mut self) -> Receipt {
        self.staged.is_announced = true;
        let at = self.target.context.client.now().timestamp_millis();
        Receipt { series: self.series.clone(), leftovers: self.staged.leftovers.clone(), at }
    }

    /// False if somebody has settled the receipt first. After an error it can be called again.
    pub async fn run(&mut self) -> Result<bool> {
        let context = self.target.context.clone();
        let landed = match self.submit().await {
            Ok(landed) => landed,
            Err(error) => match self.series.look(&context.client).await? {
                Some(Ending::Landed(landed)) => landed,
                Some(Ending::Fenced) => return Ok(false),
                None => return Err(error),
            },
        };
        if self.merge.is_none() {
            landed.check_count().map_err(|error| Error { kind: ErrorKind::Failed, ..error })?;
        }
        context.meter.bytes_billed.add(landed.bytes_billed);
        self.staged.leftovers.remove(&context).await;
        Ok(true)
    }

    async fn submit(&mut self) -> Result<Landed> {
        self.target.refresh().await?;
        check_exists(&self.target)?;
        let config = match &mut self.merge {
            Some(merge) => merge.job(&self.target, &self.columns, self.rows).await?,
            None => {
                let mut job = direct_load(&self.target, &self.columns, load::format(&self.target, &self.columns))?;
                (job.source_uris, job.destination.table) = (self.uris.clone(), self.decorated.clone());
                job.into()
            }
        };
        self.series.run(&self.target.context.client, Role::Rows, self.rows, config).await
    }
}

impl Receipt {
    /// Whether the job has succeeded; if not, it now never can. `None` if BigQuery may have forgotten.
    pub async fn settle(&self, context: &Context) -> Result<Option<bool>> {
        if context.client.now().timestamp_millis() - self.at > JOB_HISTORY_MS {
            return Ok(None);
        }
        let ending = self.series.fence(&context.client).await?;
        self.leftovers.remove(context).await;
        Ok(Some(matches!(ending, Ending::Landed(_))))
    }

    pub fn table(&self) -> &TableRef {
        &self.series.table
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.is_announced, tokio::runtime::Handle::try_current()) {
            let (context, leftovers) = (self.context.clone(), std::mem::take(&mut self.leftovers));
            runtime.spawn(async move { leftovers.remove(&context).await });
        }
    }
}

fn check_exists(target: &Target) -> Result<()> {
    let missing = || Error::new(ErrorKind::NotFound, format!("there is no table {}", target.table));
    target.existing.as_ref().map(drop).ok_or_else(missing)
}

/// The rows that a streamed write to this table, or to one day of it, would refuse for their date; and why.
pub fn outside_stream_window(
    table: &Table,
    day: Option<NaiveDate>,
    columns: &Schema,
    rows: &RecordBatch,
    now: DateTime<Utc>,
) -> Result<Option<(BooleanBuffer, String)>> {
    if let Some(day) = day.filter(|&day| !(-31..=16).contains(&(day - now.date_naive()).num_days())) {
        let why = format!("streams reach partitions from 31 days ago to 16 days ahead, and not {day}; a load does");
        return Ok(Some((BooleanBuffer::new_set(rows.num_rows()), why)));
    }
    let column = table.layout.time_partitioning.as_ref().and_then(|by| by.field.as_deref());
    let Some((name, at)) = column.and_then(|name| Some((name, columns.index_of(name).ok()?))) else { return Ok(None) };
    // At the very edges BigQuery decides.
    let now = now.timestamp_micros();
    let (accepted, dates) = (now - 3655 * MICROS_PER_DAY..now + 368 * MICROS_PER_DAY, numbers(rows.column(at))?);
    let outside =
        BooleanBuffer::collect_bool(dates.len(), |row| dates.is_valid(row) && !accepted.contains(&dates.value(row)));
    let why =
        format!("column `{name}` is not between ten years ago and one year ahead, as streams need; a load takes it");
    Ok((outside.count_set_bits() > 0).then_some((outside, why)))
}
