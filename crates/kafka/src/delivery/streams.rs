//! Streaming: each request gets a place in a COMMITTED stream, and is sent once that place is in a commit.
//!
//! A place is never given to other rows. After any failure the stream is left for the takeover to finalize.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bqferry_client::{MAX_APPEND_BYTES, StreamKind};
use bqferry_engine::{ByteSize, write::wait_until_known};
use bqferry_formats::encode::{ProtoEncoder, ProtoRows};
use bqferry_model::Result;
use tokio::{sync::mpsc, time::Instant};

use super::{
    connection::{Connection, Rows},
    fault::Fault,
    lane::{Lane, Origin, Portion},
    ledger::WriteId,
    pace::Quota,
    state::{Carrier, StreamRef},
    tenure::Tenure,
};

const REQUEST_BYTES: usize = 2 << 20;
/// A lane gets another stream when each of its own has this much waiting for BigQuery.
const BACKLOG_BYTES: usize = 2 << 20;
const MOST_STREAMS: usize = 8;
/// A stream that has been idle for longer is not used again, long before it would expire.
const FRESHNESS: Duration = Duration::from_secs(3600);

pub struct Request {
    pub lane: Lane,
    pub origin: Origin,
    pub rows: Rows,
}

/// The streams of each lane. They can serve the next tenure if all that was planned for them has landed.
#[derive(Default)]
pub struct Streams(HashMap<Lane, Vec<Stream>>);

struct Stream {
    reference: StreamRef,
    /// How many rows have a place in it.
    planned: u64,
    last_used: Instant,
    backlog: Arc<AtomicUsize>,
    queue: Option<mpsc::UnboundedSender<Placed>>,
}

struct Placed {
    id: WriteId,
    offset: u64,
    request: Request,
}

pub fn requests(portion: &Portion) -> Vec<Request> {
    let (encoder, mut first) = (ProtoEncoder::new(&portion.schema), 0);
    let request = |ProtoRows { bytes, rows }| {
        first += rows;
        let origin = portion.origin.slice(first - rows..first);
        Request { lane: portion.lane.clone(), origin, rows: Rows { descriptor: encoder.descriptor(), bytes } }
    };
    encoder.encode(&portion.rows, REQUEST_BYTES).into_iter().map(request).collect()
}

impl Request {
    /// Only a request of one row can be too large.
    pub fn checked(self) -> Result<Self, Fault> {
        if self.rows.bytes.len() > MAX_APPEND_BYTES {
            let (record, size) = (self.origin.record(0), ByteSize(self.rows.bytes.len() as u64));
            let why = format!("the row is {size}, which is more than Storage Write takes; a load takes more");
            return Err(Fault::Refused(vec![(record.partition.clone(), record.offset, why)]));
        }
        Ok(self)
    }
}

impl Streams {
    pub async fn send(&mut self, tenure: &Arc<Tenure>, id: WriteId, request: Request) -> Result<(), Fault> {
        let request = request.checked()?;
        let stream = self.choose(tenure, &request.lane).await?;
        let offset = stream.planned;
        (stream.planned, stream.last_used) = (offset + request.origin.indexes.len() as u64, Instant::now());
        tenure.journal.announce(id, &Carrier::Stream(stream.reference.clone()), stream.planned).await;
        let queue = stream.queue.get_or_insert_with(|| {
            let (queue, placed) = mpsc::unbounded_channel();
            let connection = Connection::new(&tenure.shared, &request.lane, &stream.reference);
            tenure.spawn(pump(tenure.clone(), connection, placed, stream.backlog.clone()));
            queue
        });
        // A pump that has ended has reported why.
        queue.send(Placed { id, offset, request }).ok();
        Ok(())
    }

    /// Lets go of the connections, whose tasks belong to one tenure.
    pub fn disconnect(&mut self) {
        self.0.values_mut().flatten().for_each(|stream| stream.queue = None);
    }

    async fn choose(&mut self, tenure: &Tenure, lane: &Lane) -> Result<&mut Stream, Fault> {
        let is_fresh = |stream: &Stream| stream.last_used.elapsed() < FRESHNESS;
        if !self.0.get(lane).is_some_and(|streams| streams.iter().all(is_fresh)) {
            self.0.retain(|_, streams| {
                streams.retain(is_fresh);
                !streams.is_empty()
            });
        }
        let streams = self.0.entry(lane.clone()).or_default();
        let is_behind = streams.iter().all(|stream| stream.backlog.load(Relaxed) >= BACKLOG_BYTES);
        let has_quota = || tenure.shared.pacer.wait(&Quota::NEW_STREAMS, Instant::now()).is_zero();
        if streams.is_empty() || (is_behind && streams.len() < MOST_STREAMS && has_quota()) {
            let reference = open(tenure, lane, StreamKind::Committed).await?;
            let (last_used, backlog) = (Instant::now(), Arc::default());
            streams.push(Stream { reference, planned: 0, last_used, backlog, queue: None });
        }
        let load = |stream: &&mut Stream| (stream.backlog.load(Relaxed) / REQUEST_BYTES, stream.last_used);
        Ok(streams.iter_mut().min_by_key(load).expect("there is one"))
    }
}

pub async fn open(tenure: &Tenure, lane: &Lane, kind: StreamKind) -> Result<StreamRef, Fault> {
    let (shared, client) = (&tenure.shared, &tenure.shared.context.client);
    tenure.wait_for(&Quota::NEW_STREAMS).await;
    shared.pacer.spend(&Quota::NEW_STREAMS, 1, tenure.share(|_| true), Instant::now());
    let open = async {
        let mut patience = client.patience(client.settings().retry_time);
        let name = loop {
            match client.create_write_stream(&lane.decorated(), kind).await {
                Ok(stream) => break stream.name,
                Err(error) => wait_until_known(client, &lane.table, error, &mut patience).await?,
            }
        };
        // Looked up afterwards, so that a different time later proves that the stream's table is gone.
        Ok(StreamRef { name, table_created: client.get_table(&lane.table).await?.creation_time.unwrap_or(0) })
    };
    let opened = shared.watch(format!("opening a stream to {}", lane.table), open).await;
    opened.map_err(|error| lane.failed(error))
}

async fn pump(
    tenure: Arc<Tenure>,
    mut connection: Connection<(WriteId, Origin)>,
    mut queue: mpsc::UnboundedReceiver<Placed>,
    backlog: Arc<AtomicUsize>,
) -> Result<(), Fault> {
    let mut next = None::<Placed>;
    loop {
        let sendable = next.as_ref().filter(|placed| connection.takes(&placed.request.rows)).map(|placed| placed.id);
        tokio::select! {
            Some(placed) = queue.recv(), if next.is_none() => next = Some(placed),
            () = async { tenure.journal.cleared(sendable.unwrap_or_default()).await }, if sendable.is_some() => {
                let Placed { id, offset, request } = next.take().expect("it is sendable");
                connection.send(request.rows, offset, (id, request.origin));
            }
            outcome = connection.answer(), if connection.backlog() > 0 => {
                let locate = |(_, origin): &(WriteId, Origin), row| {
                    (row < origin.indexes.len()).then(|| origin.record(row)).map(|it| (it.partition.clone(), it.offset))
                };
                if let Some((id, origin)) = connection.settle(outcome, locate).await? {
                    tenure.land(id, origin.indexes.len() as u64);
                }
            }
            else => return Ok(()),
        }
        backlog.store(connection.backlog(), Relaxed);
    }
}
