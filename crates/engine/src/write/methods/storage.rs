//! Storage Write: pipelined appends over as many connections as it takes to keep up.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bqferry_client::{
    Ack, AppendError, AppendOptions, Appender, MAX_APPEND_BYTES, Patience, StreamKind, default_stream,
};
use bqferry_formats::encode::ProtoEncoder;
use bqferry_model::{Chunk, Error, Result};
use bytes::Bytes;
use futures::StreamExt;
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{Chunks, Delivered, Delivery, Parcel, Streaming};
use crate::{pool, write::StreamType};

const REQUEST_BYTES: usize = 256 << 10;
/// The requests that a connection keeps under way: enough for 6 MB/s at a round trip of 50 ms.
const PIPELINE: usize = 3;
const MOST_CONNECTIONS: usize = 128;
/// One more connection is opened each time that rows have waited this long in all.
const WAIT_PER_CONNECTION: Duration = Duration::from_millis(25);
/// A stream that has been idle for longer is not used again, long before it would expire.
const FRESHNESS: Duration = Duration::from_secs(3600);

/// A stream that can take more rows. Using it again spares the quota for new streams.
pub struct OpenStream {
    name: String,
    /// How many rows it holds; `None` for the default stream, which has no offsets.
    rows: Option<u64>,
    last_used: Instant,
}

type Queue = Arc<Mutex<mpsc::Receiver<Parcel>>>;

pub(super) async fn deliver(
    delivery: Delivery,
    kind: StreamType,
    mut idle: Vec<OpenStream>,
    chunks: Chunks,
) -> Result<Delivered> {
    let encoder = ProtoEncoder::new(&delivery.schema);
    let descriptor = encoder.descriptor();
    // A request is held twice, encoded and as rows.
    let most = (delivery.room / (2 * PIPELINE * REQUEST_BYTES)).clamp(1, MOST_CONNECTIONS.min(delivery.most_at_once));
    let pack = Arc::new(move |chunk: &Chunk| {
        encoder.encode(&chunk.batch, REQUEST_BYTES).into_iter().map(|part| (part.bytes, part.rows)).collect()
    });
    let streaming = Arc::new(Streaming { delivery, pack, most_bytes: MAX_APPEND_BYTES });
    idle.retain(|stream| stream.last_used.elapsed() < FRESHNESS);

    let (sender, queue) = mpsc::channel(PIPELINE);
    let (queue, mut connections) = (Arc::new(Mutex::new(queue)), JoinSet::new());
    let (mut parcels, mut until_next) = (streaming.parcels(chunks), Duration::ZERO);
    // A connection ends early only by failing.
    let failure = |ended| pool::joined::<Result<OpenStream>>(ended).err().unwrap_or(Error::failed("a stream ended"));
    loop {
        let parcel = tokio::select! {
            Some(ended) = connections.join_next() => return Err(failure(ended)),
            parcel = parcels.next() => match parcel {
                Some(parcel) => parcel,
                None => break,
            },
        };
        let place = loop {
            if until_next.is_zero() && connections.len() < most {
                connections.spawn(append_all(streaming.clone(), kind, idle.pop(), descriptor.clone(), queue.clone()));
                // The first needs time to open its stream before a wait says anything about its speed.
                until_next = WAIT_PER_CONNECTION * if connections.len() == 1 { 8 } else { 1 };
            }
            let start = Instant::now();
            let place = tokio::select! {
                biased;
                Some(ended) = connections.join_next() => return Err(failure(ended)),
                place = sender.reserve() => place.ok(),
                () = sleep(until_next), if connections.len() < most => None,
            };
            until_next = until_next.saturating_sub(start.elapsed());
            if let Some(place) = place {
                break place;
            }
        };
        place.send(parcel);
    }
    drop(sender);
    while let Some(ended) = connections.join_next().await {
        idle.push(pool::joined(ended)?);
    }
    Ok(match kind {
        StreamType::Pending => {
            Delivered::Pending(idle.into_iter().filter(|stream| stream.rows != Some(0)).map(|s| s.name).collect())
        }
        _ => Delivered::InTable(idle),
    })
}

/// One connection's life: appends what it can get from the queue, until that is closed.
async fn append_all(
    streaming: Arc<Streaming>,
    kind: StreamType,
    stream: Option<OpenStream>,
    descriptor: Bytes,
    queue: Queue,
) -> Result<OpenStream> {
    let stream = match stream {
        Some(stream) => stream,
        None => open(&streaming, kind).await?,
    };
    let options = AppendOptions { stream: stream.name.clone(), descriptor, use_column_defaults: false };
    let mut connection = Connection {
        appender: streaming.delivery.client.appender(options.clone()),
        patience: streaming.patience(),
        streaming: &streaming,
        options,
        stream,
        unanswered: VecDeque::new(),
        again: VecDeque::new(),
    };
    connection.drain(queue).await?;
    let stream = OpenStream { last_used: Instant::now(), ..connection.stream };
    if kind == StreamType::Pending {
        finalize(&streaming, &stream).await?;
    }
    Ok(stream)
}

async fn open(streaming: &Streaming, kind: StreamType) -> Result<OpenStream> {
    let (Delivery { client, table, .. }, last_used) = (&streaming.delivery, Instant::now());
    let kind = match kind {
        StreamType::Default => return Ok(OpenStream { name: default_stream(table), rows: None, last_used }),
        StreamType::Committed => StreamKind::Committed,
        StreamType::Pending => StreamKind::Pending,
    };
    let mut patience = streaming.patience();
    loop {
        match client.create_write_stream(table, kind).await {
            Ok(stream) => return Ok(OpenStream { name: stream.name, rows: Some(0), last_used }),
            Err(error) => streaming.wait_until_known(error, &mut patience).await?,
        }
    }
}

async fn finalize(streaming: &Streaming, stream: &OpenStream) -> Result<()> {
    match streaming.delivery.client.finalize_write_stream(&stream.name).await {
        Ok(rows) if Some(rows) == stream.rows => Ok(()),
        Ok(rows) => Err(Error::failed(format!("{} holds {rows} rows, which is not what was sent", stream.name))),
        // The reply to an earlier try was lost.
        Err(error) if error.is_stream_finalized() => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct Connection<'a> {
    streaming: &'a Streaming,
    options: AppendOptions,
    appender: Appender,
    stream: OpenStream,
    unanswered: VecDeque<(Parcel, Ack)>,
    again: VecDeque<Parcel>,
    patience: Patience,
}

impl Connection<'_> {
    async fn drain(&mut self, queue: Queue) -> Result<()> {
        let mut is_open = true;
        loop {
            while let Some(parcel) = self.again.pop_front() {
                self.send(parcel);
            }
            let (has_room, is_busy) = (self.unanswered.len() < PIPELINE, !self.unanswered.is_empty());
            tokio::select! {
                parcel = async { queue.lock().await.recv().await }, if is_open && has_room => match parcel {
                    Some(parcel) => self.send(parcel),
                    None => is_open = false,
                },
                outcome = async { (&mut self.unanswered[0].1).await }, if is_busy => {
                    let (parcel, _) = self.unanswered.pop_front().expect("it was just answered");
                    match outcome {
                        Ok(_) => self.count(&parcel),
                        Err(error) => self.recover(parcel, error).await?,
                    }
                }
                else => return Ok(()),
            }
        }
    }

    fn send(&mut self, parcel: Parcel) {
        let under_way: usize = self.unanswered.iter().map(|(parcel, _)| parcel.rows.len()).sum();
        let ack = self.appender.append(parcel.body.clone(), self.stream.rows.map(|rows| rows + under_way as u64));
        self.unanswered.push_back((parcel, ack));
    }

    fn count(&mut self, written: &Parcel) {
        self.stream.rows = self.stream.rows.map(|rows| rows + written.rows.len() as u64);
        self.patience = self.streaming.patience();
    }

    /// Offsets are planned anew only once every request that used the old ones has been answered.
    async fn recover(&mut self, failed: Parcel, error: AppendError) -> Result<()> {
        while let Some((parcel, ack)) = self.unanswered.pop_front() {
            match ack.await {
                Ok(_) => self.count(&parcel),
                Err(_) => self.again.push_back(parcel),
            }
        }
        match error {
            AppendError::Rows(bad) => self.again.extend(self.streaming.sort_out(&failed, &bad, |_| true)?),
            AppendError::Failed(error) => {
                self.streaming.wait_until_known(error, &mut self.patience).await?;
                self.again.push_back(failed);
            }
            AppendError::Skipped => return Err(error.into()),
        }
        self.appender = self.streaming.delivery.client.appender(self.options.clone());
        Ok(())
    }
}
