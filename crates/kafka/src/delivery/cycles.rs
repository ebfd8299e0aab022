//! Every method but streaming: a lane's rows are gathered in a shipment, which is then shown in one step.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bqferry_client::{StreamKind, Table};
use bqferry_engine::write::{INSERT_ID, PendingJob, ShipOptions, ShipVia, Shipment, Shipped, digest};
use bqferry_model::{Chunk, Error, Positions, Reject, Result, Schema, Unit};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{
    Pause,
    connection::{Connection, Rows},
    dead_letters::refused,
    fault::{Fault, may_pass},
    lane::{Lane, Origin, Portion},
    ledger::WriteId,
    pace::Quota,
    settings::Method,
    state::Carrier,
    streams,
    tenure::Tenure,
};
use crate::{batch::Partition, records::Stage};

const TICK: Duration = Duration::from_millis(100);
const MOST_STREAMS: usize = 4;
const MOST_REQUESTS: usize = 32;
/// A job that takes longer shows as blocked.
const USUAL_JOB: Duration = Duration::from_secs(600);

/// One shipment, from its first rows until they show.
struct Cycle {
    tenure: Arc<Tenure>,
    id: WriteId,
    lane: Lane,
    table: Arc<Table>,
    schema: Arc<Schema>,
    via: ShipVia,
    due: Option<Instant>,
    rows: u64,
    topics: BTreeSet<Arc<str>>,
    /// In batch mode, the row that is held back, with its record's place.
    seal: Option<(Rows, (Partition, i64))>,
    /// The records of the chunks under way, by the name in their positions.
    under_way: Vec<(Arc<str>, Origin)>,
    chunks: u64,
}

/// One cycle gathers while the one before it is published. They are published in order.
pub async fn run(tenure: Arc<Tenure>, mut queue: mpsc::Receiver<(WriteId, Portion)>) -> Result<(), Fault> {
    let (mut carried, mut previous) = (None, None::<oneshot::Receiver<()>>);
    loop {
        if carried.is_none() {
            carried = queue.recv().await;
        }
        let Some((id, first)) = carried.take() else { return Ok(()) };
        let (mut cycle, shipment) = Cycle::open(&tenure, id, &first).await?;
        let (mut shipment, mut is_closed) = (cycle.write(shipment, first).await?, false);
        loop {
            previous.take_if(|published| published.try_recv().is_ok());
            if carried.is_some() || is_closed || (previous.is_none() && cycle.is_due()) {
                break;
            }
            tokio::select! {
                next = queue.recv() => match next {
                    Some((id, portion)) if portion.schema == cycle.schema => {
                        tenure.journal.change(|ledger| ledger.join(cycle.id, id));
                        shipment = cycle.write(shipment, portion).await?;
                    }
                    other => (is_closed, carried) = (other.is_none(), other),
                },
                () = sleep(TICK) => cycle.hear(shipment.take_rejects()).await?,
            }
        }
        let (published, receiver) = oneshot::channel();
        if let Some(previous) = previous.replace(receiver) {
            // If that one failed, it has said why.
            let Ok(()) = previous.await else { return Ok(()) };
        }
        tenure.spawn(async move {
            cycle.publish(shipment).await?;
            published.send(()).ok();
            Ok(())
        });
    }
}

impl Cycle {
    async fn open(tenure: &Arc<Tenure>, id: WriteId, first: &Portion) -> Result<(Self, Shipment), Fault> {
        let (shared, Portion { lane, table, schema, .. }) = (&tenure.shared, first.clone());
        let (via, interval) = match shared.settings.method(lane.is_loaded) {
            Method::Shipping { via, interval } => (via.clone(), Some(*interval)),
            Method::Streaming => (ShipVia::Storage, None),
        };
        let merging = shared.settings.merging.as_ref();
        let due = merging.map_or(interval, |merging| merging.interval).map(|interval| Instant::now() + interval);
        let options = ShipOptions {
            most_at_once: if via == ShipVia::Insert { MOST_REQUESTS } else { MOST_STREAMS },
            via: via.clone(),
            merge: merging.map(|merging| merging.rule.clone()),
            decorated: lane.decorated(),
            room: tenure.room(),
        };
        let open = async {
            if lane.is_loaded {
                shared.ready_bucket(&table).await?;
            }
            Shipment::open(&shared.context, &lane.table, &schema, options).await
        };
        let shipment = shared.watch(format!("staging rows for {}", lane.table), open).await;
        let (tenure, (rows, topics, seal, under_way, chunks)) = (tenure.clone(), Default::default());
        let cycle = Self { tenure, id, lane, table, schema, via, due, rows, topics, seal, under_way, chunks };
        let shipment = shipment.map_err(|error| cycle.lane.failed(error))?;
        Ok((cycle, shipment))
    }

    fn merges(&self) -> bool {
        self.tenure.shared.settings.merging.is_some()
    }

    fn quota(&self) -> Option<Quota> {
        match self.via {
            _ if self.merges() => Some(Quota::merges(&self.table)),
            ShipVia::Storage => Some(Quota::NEW_STREAMS),
            ShipVia::Load(_) => Some(Quota::loads(&self.table)),
            ShipVia::Insert => None,
        }
    }

    /// While the quota is spent, the cycle goes on gathering.
    fn is_due(&self) -> bool {
        let enough = self.tenure.shared.settings.merging.as_ref().and_then(|merging| merging.records);
        (self.due.is_some_and(|due| due <= Instant::now()) || enough.is_some_and(|enough| self.rows >= enough))
            && self.quota().is_none_or(|quota| self.tenure.shared.quota_wait(&quota).is_zero())
    }

    async fn write(&mut self, shipment: Shipment, mut portion: Portion) -> Result<Shipment, Fault> {
        self.rows += portion.origin.indexes.len() as u64;
        self.topics.extend(portion.origin.runs().map(|(partition, _)| partition.topic.clone()));
        if self.via == ShipVia::Storage && !self.merges() && self.seal.is_none() {
            let request = streams::requests(&portion.clone().keep(|row| row == 0)?).swap_remove(0);
            let record = portion.origin.record(0);
            self.seal = Some((request.checked()?.rows, (record.partition.clone(), record.offset)));
            portion = portion.keep(|row| row > 0)?;
        }
        if portion.origin.indexes.is_empty() {
            return Ok(shipment);
        }
        self.chunks += 1;
        let name = Arc::<str>::from(self.chunks.to_string());
        let chunk = Chunk::new(self.with_origin(&portion)?, Positions::counting(name.clone(), Unit::Row, 0));
        let written = shipment.write(Chunk { deletes: portion.deletes, ..chunk });
        self.under_way.push((name, portion.origin));
        let written = self.tenure.shared.watch(format!("sending rows for {}", self.lane.table), written).await;
        let shipment = written.map_err(|error| self.lane.failed(error))?;
        self.hear(shipment.take_rejects()).await?;
        Ok(shipment)
    }

    /// Adds the columns by which a merge, or insertAll, knows a record that it has seen before.
    fn with_origin(&self, Portion { rows, origin, .. }: &Portion) -> Result<RecordBatch> {
        let records = || (0..origin.indexes.len()).map(|row| origin.record(row));
        let per_partition = |name: &dyn Fn(&Partition) -> String| -> Vec<_> {
            origin.runs().map(|(partition, rows)| (name(partition), rows)).collect()
        };
        let added: Vec<(&str, ArrayRef)> = if self.merges() {
            let logs = per_partition(&|partition| self.tenure.journal.log_name(partition));
            let logs: Vec<&str> = logs.iter().flat_map(|(log, rows)| rows.clone().map(move |_| &**log)).collect();
            let offsets = Int64Array::from_iter_values(records().map(|record| record.offset));
            let times = Int64Array::from_iter_values(records().map(|record| record.timestamp.unwrap_or(-1)));
            vec![("log", Arc::new(StringArray::from(logs))), ("offset", Arc::new(offsets)), ("time", Arc::new(times))]
        } else if self.via == ShipVia::Insert {
            // An insertId has at most 128 characters.
            let stems =
                per_partition(&|it| if it.topic.len() > 90 { digest(&[&it.to_string()]) } else { it.to_string() });
            let id = |stem: &str, row| format!("{stem}-{}", origin.record(row).offset);
            let ids: Vec<_> = stems.iter().flat_map(|(stem, rows)| rows.clone().map(|row| id(stem, row))).collect();
            vec![(INSERT_ID, Arc::new(StringArray::from(ids)))]
        } else {
            return Ok(rows.clone());
        };
        let own = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().to_vec());
        Ok(RecordBatch::try_from_iter(own.chain(added))?)
    }

    /// Sets aside what BigQuery has refused, and lets go of the records that can no longer be refused.
    async fn hear(&mut self, rejects: Vec<Reject>) -> Result<(), Fault> {
        let shared = &self.tenure.shared;
        for (name, origin) in &self.under_way {
            let own = rejects.iter().filter(|reject| reject.position.source == *name);
            let own: Vec<(usize, &str)> = own.map(|it| (it.position.number as usize, &*it.reason)).collect();
            if own.is_empty() {
                continue;
            }
            if !shared.settings.errors.lets_pass(Stage::TaskPut) {
                let place = |&(row, why): &(usize, &str)| {
                    (origin.record(row).partition.clone(), origin.record(row).offset, why.to_owned())
                };
                return Err(Fault::Refused(own.iter().map(place).collect()));
            }
            let failure =
                |&(row, why): &(usize, &str)| refused(origin.indexes[row], format!("{}: {why}", self.lane.table));
            shared.set_aside(&origin.batch, &own.iter().map(failure).collect::<Vec<_>>()).await?;
            self.rows -= own.len() as u64;
        }
        drop(rejects);
        // A chunk and each of its rejects hold the name.
        self.under_way.retain(|(name, _)| Arc::strong_count(name) > 1);
        Ok(())
    }

    async fn publish(mut self, shipment: Shipment) -> Result<(), Fault> {
        let closed = self.tenure.shared.watch(format!("sending rows for {}", self.lane.table), shipment.close()).await;
        let (shipped, rejects) = closed.map_err(|error| self.lane.failed(error))?;
        self.hear(rejects).await?;
        self.under_way.clear();
        match shipped {
            Shipped::InTable => {}
            Shipped::Streams(streams) => self.commit_streams(streams).await?,
            Shipped::Job(job) => self.run_job(*job).await?,
        }
        self.tenure.land(self.id, self.rows);
        Ok(())
    }

    async fn commit_streams(&mut self, others: Vec<String>) -> Result<(), Fault> {
        let (rows, place) = self.seal.take().expect("a cycle has a first row");
        let (tenure, client) = (&self.tenure, &self.tenure.shared.context.client);
        let seal = streams::open(tenure, &self.lane, StreamKind::Pending).await?;
        tenure.shared.pacer.spend(&Quota::NEW_STREAMS, others.len(), tenure.share(|_| true), Instant::now());
        let all = [&others[..], std::slice::from_ref(&seal.name)].concat();
        let mut connection = Connection::new(&tenure.shared, &self.lane, &seal);
        tenure.journal.announce(self.id, &Carrier::Batch { seal: seal.clone(), others }, 1).await;
        tenure.journal.cleared(self.id).await;
        connection.send(rows, 0, ());
        while connection.backlog() > 0 {
            let outcome = connection.answer().await;
            connection.settle(outcome, |(), _| Some(place.clone())).await?;
        }
        let commit = async {
            match client.finalize_write_stream(&seal.name).await {
                Err(error) if !error.is_stream_finalized() => Err(error),
                _ => client.commit_write_streams(&self.lane.decorated(), &all).await,
            }
        };
        let committed = tenure.shared.watch(format!("committing streams to {}", self.lane.table), commit).await;
        committed.map_err(|error| self.lane.failed(error.into()))
    }

    async fn run_job(&self, mut job: PendingJob) -> Result<(), Fault> {
        let (tenure, quota) = (&self.tenure, self.quota().expect("every job has one"));
        tenure.wait_for(&quota).await;
        let receipt = serde_json::to_value(job.receipt()).map_err(Error::failed)?;
        tenure.journal.announce(self.id, &Carrier::Job(receipt), 1).await;
        tenure.journal.cleared(self.id).await;
        let mut pause = Pause::default();
        loop {
            tenure.shared.pacer.spend(&quota, 1, tenure.share(|topic| self.topics.contains(topic)), Instant::now());
            match tenure.shared.board.watch(USUAL_JOB, || format!("a job on {}", self.lane.table), job.run()).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(Fault::Fenced),
                Err(error) if may_pass(&error) && !tenure.leaving.is_cancelled() => {
                    tenure.leaving.run_until_cancelled(pause.after(&tenure.shared, &error)).await;
                    tenure.wait_for(&quota).await;
                }
                Err(error) => return Err(self.lane.failed(error)),
            }
        }
    }
}
