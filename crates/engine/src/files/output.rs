//! One file or pipe being written: batches are encoded on the pool and appended in order by a thread of its own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bqferry_formats::encode::{Encoder, FileWriter, Piece};
use bqferry_model::{Error, Result, Share};
use futures::{FutureExt, executor::block_on, future::BoxFuture};
use tokio::{sync::mpsc, task::JoinHandle};

use super::location::Draft;
use crate::{Durable, pool};

/// Dropping it leaves no file.
pub struct Output {
    encoder: Arc<Encoder>,
    orders: mpsc::Sender<Order>,
    writer: Option<JoinHandle<Result<()>>>,
}

enum Order {
    Append(BoxFuture<'static, Result<Piece>>, Share),
    Commit,
}

impl Output {
    pub fn new(encoder: Arc<Encoder>, draft: Box<dyn Draft>, name: String, memory: usize) -> Self {
        let (orders, mut queue) = mpsc::channel(pool::depth());
        let shared = encoder.clone();
        let write = move || {
            // The other half is for an upload, or for what the allocator keeps of the last row group.
            let mut file = FileWriter::new(shared, draft, memory / 2)?;
            while let Some(order) = queue.blocking_recv() {
                match order {
                    Order::Append(piece, _share) => file.append(block_on(piece)?)?,
                    Order::Commit => return file.finish()?.commit(),
                }
            }
            Ok(())
        };
        let named = move |error: Error| if error.message.contains(&name) { error } else { error.at(name) };
        Self { encoder, orders, writer: Some(tokio::task::spawn_blocking(move || write().map_err(named))) }
    }

    pub async fn write(&mut self, batch: RecordBatch, share: Share) -> Result<()> {
        let encoder = self.encoder.clone();
        match self.orders.send(Order::Append(pool::run(move || encoder.encode(&batch)).boxed(), share)).await {
            Ok(()) => Ok(()),
            Err(_) => Self::outcome(self.writer.take()).await,
        }
    }

    pub async fn commit(self) -> Result<Durable> {
        // If the writer has already failed, its outcome says why.
        let _ = self.orders.send(Order::Commit).await;
        Self::outcome(self.writer).await.map(|()| Durable::reached())
    }

    /// Returns once the half-written file is gone.
    pub async fn abandon(self) {
        drop(self.orders);
        let _ = Self::outcome(self.writer).await;
    }

    async fn outcome(writer: Option<JoinHandle<Result<()>>>) -> Result<()> {
        pool::joined(writer.ok_or_else(|| Error::failed("the file was written to after a failure"))?.await)
    }
}
