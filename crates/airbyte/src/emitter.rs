//! A stream's records, and the states that follow them.

use std::{
    collections::VecDeque,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use bqferry_engine::Durable;
use bqferry_model::{Result, Share};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    message::{self, Descriptor},
    output::Receipt,
    records::RecordEncoder,
    state::StreamState,
    sync::Sync,
};

/// States come after 2, 4, 8... chunks, and then this far apart: a retry repeats at most half of a short read.
const MOST_CHUNKS_APART: u64 = 256;
const MOST_TIME_APART: Duration = Duration::from_secs(60);
/// How far the records may run ahead of the news that a write has failed.
const MOST_RECEIPTS: usize = 64;

pub struct Emitter<'a> {
    sync: &'a Sync,
    stream: &'a Descriptor,
    encoder: Arc<RecordEncoder>,
    receipts: VecDeque<Receipt>,
    /// On sockets, ties the records since the last state to the next one.
    partition: Option<Arc<str>>,
    records_since_state: u64,
    states: u64,
    chunks: u64,
    due: (u64, Instant),
}

#[derive(Serialize)]
struct StateMessage<'a> {
    r#type: &'static str,
    state: State<'a>,
}

#[derive(Serialize)]
struct State<'a> {
    r#type: &'static str,
    stream: Stream<'a>,
    #[serde(rename = "sourceStats")]
    source_stats: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition_id: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
}

#[derive(Serialize)]
struct Stream<'a> {
    stream_descriptor: &'a Descriptor,
    stream_state: StreamState,
}

impl<'a> Emitter<'a> {
    pub fn new(sync: &'a Sync, stream: &'a Descriptor, encoder: RecordEncoder) -> Self {
        Self {
            sync,
            stream,
            encoder: Arc::new(encoder),
            receipts: VecDeque::new(),
            partition: sync.output.on_sockets.then(partition_id),
            records_since_state: 0,
            states: 0,
            chunks: 0,
            due: (2, Instant::now() + MOST_TIME_APART),
        }
    }

    pub async fn records(&mut self, batch: RecordBatch, share: Share) -> Result<()> {
        let (rows, mut start) = (batch.num_rows(), 0);
        if self.chunks == 0 && rows > 0 {
            self.sync.announce_status(self.stream, "RUNNING").await?;
        }
        self.chunks += u64::from(rows > 0);
        self.records_since_state += rows as u64;
        while start < rows {
            let piece = batch.slice(start, self.encoder.rows_per_piece().min(rows - start));
            start += piece.num_rows();
            let (encoder, partition) = (self.encoder.clone(), self.partition.clone());
            let encode = move |buffer| encoder.encode(&piece, partition.as_deref(), buffer);
            self.receipts.push_back(self.sync.output.send(encode, share.clone()).await?);
            if self.receipts.len() > MOST_RECEIPTS
                && let Some(oldest) = self.receipts.pop_front()
            {
                let _written = oldest.wait().await?;
            }
        }
        Ok(())
    }

    pub fn is_due(&self) -> bool {
        self.records_since_state > 0 && (self.chunks >= self.due.0 || Instant::now() >= self.due.1)
    }

    /// Waits until every record so far has left this process, on whichever socket.
    pub async fn settle(&mut self) -> Result<Durable> {
        while let Some(receipt) = self.receipts.pop_front() {
            let _written = receipt.wait().await?;
        }
        self.sync.output.write(Vec::new()).await
    }

    /// Sends the state that covers the records so far, if there is one.
    pub async fn checkpoint(&mut self, state: impl FnOnce(&Durable) -> Option<StreamState>) -> Result<()> {
        let durable = self.settle().await?;
        self.due = (self.chunks + self.chunks.min(MOST_CHUNKS_APART), Instant::now() + MOST_TIME_APART);
        let Some(stream_state) = state(&durable) else { return Ok(()) };
        self.states += 1;
        let partition_id = self.partition.as_mut().map(|id| std::mem::replace(id, partition_id()));
        let state = State {
            r#type: "STREAM",
            stream: Stream { stream_descriptor: self.stream, stream_state },
            source_stats: json!({"recordCount": std::mem::take(&mut self.records_since_state) as f64}),
            id: partition_id.is_some().then_some(self.states),
            partition_id,
        };
        self.sync.output.announce(message::line(&StateMessage { r#type: "STATE", state })).await
    }
}

/// Four letters and digits. They count up from a random start, since two partitions with one id would share a count.
fn partition_id() -> Arc<str> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..1 << 30)));
    let number = NEXT.fetch_add(1, Relaxed);
    (0..4).filter_map(|place| char::from_digit(number / 36_u32.pow(place) % 36, 36)).collect::<String>().into()
}
