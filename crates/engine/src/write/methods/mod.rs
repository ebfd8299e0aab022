//! The four ways to get rows to BigQuery. Each takes chunks of one schema for one table, and knows nothing of modes.

mod gcs;
mod insert;
pub mod load;
mod parquet;
pub mod storage;

use std::{
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arrow::buffer::BooleanBuffer;
use bqferry_client::{ApiError, Client, FileFormat, LoadJob, Patience, RowError};
use bqferry_model::{Chunk, Error, Reject, Result, Schema, TableRef};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use self::{load::HeldUpload, storage::OpenStream};
use super::{StreamType, screen::refused, series::Series};
use crate::{ByteSize, pool};

pub use self::{gcs::Objects, insert::INSERT_ID};

/// A method, with what it alone needs.
pub enum Way {
    Load { job: Box<LoadJob>, series: Series },
    Gcs { folder: bqferry_model::GcsPath, format: FileFormat },
    Storage { kind: StreamType, idle: Vec<OpenStream> },
    Insert,
}

/// What every method needs.
pub struct Delivery {
    pub client: Client,
    pub table: TableRef,
    pub schema: Schema,
    /// The most bytes to hold.
    pub room: usize,
    /// The most connections or uploads.
    pub most_at_once: usize,
    pub refusals: Arc<Refusals>,
}

/// Where the rows are when a method has finished.
pub enum Delivered {
    /// All but the end of the upload is sent; the end starts the job.
    Upload(Box<HeldUpload>),
    Objects(Objects),
    /// Finalized, and waiting for a commit.
    Pending(Vec<String>),
    /// In the table, by way of these streams, which can take more.
    InTable(Vec<OpenStream>),
}

/// The rows that BigQuery would not take.
#[derive(Default)]
pub struct Refusals {
    rejects: Mutex<Vec<Reject>>,
    /// How many of the rows that were sent are among them.
    unwritten: AtomicU64,
}

impl Refusals {
    pub fn add(&self, rejects: impl IntoIterator<Item = Reject>) {
        self.rejects.lock().expect("no holder panics").extend(rejects);
    }

    pub fn take(&self) -> Vec<Reject> {
        std::mem::take(&mut self.rejects.lock().expect("no holder panics"))
    }

    pub fn take_unwritten(&self) -> u64 {
        self.unwritten.swap(0, Relaxed)
    }
}

/// A method at work, on a task of its own so that rows keep moving while the caller waits for more.
pub struct Segment {
    chunks: mpsc::Sender<Chunk>,
    task: AbortOnDropHandle<Result<Delivered>>,
}

impl Segment {
    pub fn start(way: Way, delivery: Delivery) -> Self {
        let (chunks, incoming) = mpsc::channel(1);
        let incoming = ReceiverStream::new(incoming);
        let task = tokio::spawn(async move {
            match way {
                Way::Load { job, series } => load::deliver(delivery, *job, series, incoming).await,
                Way::Gcs { folder, format } => gcs::deliver(delivery, folder, format, incoming).await,
                Way::Storage { kind, idle } => storage::deliver(delivery, kind, idle, incoming).await,
                Way::Insert => insert::deliver(delivery, incoming).await,
            }
        });
        Self { chunks, task: AbortOnDropHandle::new(task) }
    }

    /// False if the method has failed; [`Self::finish`] says why.
    pub async fn write(&self, chunk: Chunk) -> bool {
        self.chunks.send(chunk).await.is_ok()
    }

    pub async fn finish(self) -> Result<Delivered> {
        drop(self.chunks);
        pool::joined(self.task.await)
    }
}

type Chunks = ReceiverStream<Chunk>;

/// Encodes on the pool, in source order.
fn encoded<T: Send + 'static>(
    chunks: impl Stream<Item = Chunk> + Send + Unpin,
    encode: impl Fn(Chunk) -> T + Send + Sync + 'static,
) -> impl Stream<Item = T> + Send + Unpin {
    let encode = Arc::new(encode);
    let start = move |chunk| {
        let encode = encode.clone();
        pool::run(move || encode(chunk))
    };
    chunks.map(start).buffered(pool::depth())
}

/// The body of one streamed request. It keeps its rows, because BigQuery may refuse some of them.
struct Parcel {
    chunk: Arc<Chunk>,
    rows: Range<usize>,
    body: Bytes,
}

/// Cuts a chunk into request bodies, each with its number of rows.
type Pack = Arc<dyn Fn(&Chunk) -> Vec<(Bytes, usize)> + Send + Sync>;

/// What the two streaming methods share.
struct Streaming {
    delivery: Delivery,
    pack: Pack,
    /// The API's limit on a request.
    most_bytes: usize,
}

impl Streaming {
    fn parcels(self: &Arc<Self>, chunks: Chunks) -> impl Stream<Item = Parcel> + Send + Unpin + use<> {
        let streaming = self.clone();
        encoded(chunks, move |chunk| streaming.packed(chunk)).flat_map(stream::iter)
    }

    /// From here on the rows count against the destination's room, and no longer against the source's, unless so
    /// many writers share the room that it would not hold them.
    fn packed(&self, mut chunk: Chunk) -> Vec<Parcel> {
        const LEAST_ROOM: usize = 8 << 20;
        chunk.share.take_if(|_| self.delivery.room >= LEAST_ROOM);
        let (chunk, mut first, mut parcels) = (Arc::new(chunk), 0, Vec::new());
        for (body, rows) in (self.pack)(&chunk) {
            if body.len() > self.most_bytes {
                let [size, most] = [body.len(), self.most_bytes].map(|bytes| ByteSize(bytes as u64));
                self.refuse(
                    &chunk,
                    first,
                    None,
                    format!("it is {size}, and this method takes {most}; a load takes more"),
                );
            } else {
                parcels.push(Parcel { chunk: chunk.clone(), rows: first..first + rows, body });
            }
            first += rows;
        }
        parcels
    }

    fn refuse(&self, chunk: &Chunk, row: usize, column: Option<String>, reason: String) {
        let Delivery { schema, refusals, .. } = &self.delivery;
        refusals.add([Reject { column, ..refused(&schema.fields, chunk, row, reason) }]);
        refusals.unwritten.fetch_add(1, Relaxed);
    }

    /// Sets aside the parcel's bad rows, and packs again those that `resend` picks by their place in it.
    fn sort_out(&self, parcel: &Parcel, bad: &[RowError], resend: impl Fn(usize) -> bool) -> Result<Vec<Parcel>> {
        let mut is_bad = vec![false; parcel.rows.len()];
        for error in bad {
            let seen = is_bad.get_mut(error.index).ok_or_else(|| Error::failed("BigQuery refused a row not sent"))?;
            if !std::mem::replace(seen, true) {
                let column = Some(error.location.clone()).filter(|location| !location.is_empty());
                let reason = format!("BigQuery refused it: {}", error.message);
                self.refuse(&parcel.chunk, parcel.rows.start + error.index, column, reason);
            }
        }
        let goes_again = |row: usize| {
            parcel.rows.contains(&row) && {
                let place = row - parcel.rows.start;
                !is_bad[place] && resend(place)
            }
        };
        let again = BooleanBuffer::collect_bool(parcel.chunk.rows(), goes_again);
        Ok(self.packed(Chunk::clone(&parcel.chunk).filter(&again)?))
    }

    fn patience(&self) -> Patience {
        self.delivery.client.patience(self.delivery.client.settings().retry_time)
    }

    async fn wait_until_known(&self, error: ApiError, patience: &mut Patience) -> Result<()> {
        wait_until_known(&self.delivery.client, &self.delivery.table, error, patience).await
    }
}

/// Waits out an error that only means that streams have not yet heard of a new table or column.
pub async fn wait_until_known(
    client: &Client,
    table: &TableRef,
    error: ApiError,
    patience: &mut Patience,
) -> Result<()> {
    if error.is_table_unseen() {
        client.get_table(table).await?;
    } else if !error.is_schema_mismatch() {
        return Err(error.into());
    }
    Ok(patience.wait(error).await?)
}

/// Runs `work` on each item, so many at a time, each on a task of its own.
async fn in_parallel<T, F>(items: impl Stream<Item = Result<T>>, at_once: usize, work: impl Fn(T) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let spawned = |item| {
        let task = AbortOnDropHandle::new(tokio::spawn(work(item)));
        async { pool::joined(task.await) }
    };
    items.try_for_each_concurrent(at_once.max(1), spawned).await
}
