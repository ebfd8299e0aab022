//! The thread that copies records out of librdkafka into batches, as fast as memory is given back.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bqferry_engine::Context;
use bqferry_model::{Error, Result, Share};
use rdkafka::error::RDKafkaErrorCode;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
};
use tokio_util::sync::CancellationToken;

use super::{fault::Fault, group::Term, native::Message, topics};
use crate::batch::{Batch, Header, Partition, Record};

const BATCH_BYTES: usize = 1 << 20;
/// Each batch costs some work for each column, so a batch of wide records grows until it has this many.
const BATCH_RECORDS: usize = 2000;
/// However wide they are, the memory for chunks holds this many batches.
const LEAST_BATCHES: usize = 3;
/// A batch is held as records, as rows and encoded.
const COPIES: usize = 3;
const WAIT: Duration = Duration::from_millis(20);

pub struct Polled {
    pub batch: Batch,
    /// Partitions that were read to their end, which can lie past their last record.
    pub ends: Vec<(Partition, i64)>,
    pub share: Share,
}

pub struct Reader {
    pub context: Context,
    pub term: Term,
    pub starts: Vec<(Partition, Option<i64>)>,
    pub linger: Duration,
    pub paused: watch::Receiver<bool>,
    pub enough: CancellationToken,
}

/// The partitions, each with the least offset that its next record can have.
struct Cursor {
    next: BTreeMap<Partition, i64>,
    /// The one that is being read, whose entry in `next` is out of date.
    current: Option<(Partition, i64)>,
    headers: Vec<Header>,
}

impl Reader {
    /// The channel closes after an error, or once there has been `enough`.
    pub fn start(self) -> mpsc::Receiver<Result<Polled, Fault>> {
        let ((batches, receiver), runtime) = (mpsc::channel(1), Handle::current());
        std::thread::spawn(move || {
            let send = |batch: Batch, ends| {
                runtime.block_on(self.enough.run_until_cancelled(async {
                    let share = self.context.budget.reserve(batch.size() * COPIES).await;
                    batches.send(Ok(Polled { batch, ends, share })).await.ok()
                }));
            };
            if let Err(fault) = self.run(send) {
                batches.blocking_send(Err(fault)).ok();
            }
        });
        receiver
    }

    fn run(&self, send: impl Fn(Batch, Vec<(Partition, i64)>)) -> Result<(), Fault> {
        let mut inbox = self.term.start_reading(&self.starts)?;
        let next = self.starts.iter().map(|(partition, offset)| (partition.clone(), offset.unwrap_or(0))).collect();
        let mut cursor = Cursor { next, current: None, headers: Vec::new() };
        let (mut batch, mut ends, mut since) = (Batch::default(), Vec::new(), None);
        let pass_on = |batch: &mut Batch, ends: &mut Vec<_>| {
            let next = Batch::sized_like(batch);
            send(std::mem::replace(batch, next), std::mem::take(ends));
        };
        let most_bytes = self.context.budget.for_chunks() / (COPIES * LEAST_BATCHES);
        // What is left unsent has not been counted anywhere, and the next owner reads it again.
        while !self.enough.is_cancelled() {
            if *self.paused.borrow() {
                std::thread::sleep(WAIT);
                continue;
            }
            let mut origin = None;
            for message in inbox.read(WAIT.min(self.linger)) {
                if let Some((code, text)) = message.error() {
                    ends.extend(cursor.hear(&self.context, message, code, &text)?);
                    continue;
                }
                if origin.replace(message.origin()) != origin {
                    cursor.turn_to(message)?;
                }
                cursor.copy(message, &mut batch)?;
                if batch.size() >= BATCH_BYTES && (batch.len() >= BATCH_RECORDS || batch.size() >= most_bytes) {
                    pass_on(&mut batch, &mut ends);
                    since = None;
                }
            }
            let is_due = (!batch.is_empty() || !ends.is_empty())
                && since.get_or_insert_with(Instant::now).elapsed() >= self.linger;
            // Records that came while a pause was being asked for stay here until it ends.
            if is_due && !*self.paused.borrow() {
                pass_on(&mut batch, &mut ends);
                since = None;
            }
        }
        Ok(())
    }
}

impl Cursor {
    fn find(&self, message: Message) -> Option<(&Partition, &i64)> {
        self.next.get_key_value(&Partition { topic: message.topic()?.into(), number: message.origin().1 })
    }

    fn turn_to(&mut self, message: Message) -> Result<()> {
        self.next.extend(self.current.take());
        let (partition, next) = self.find(message).ok_or_else(|| Error::failed("a record has no known partition"))?;
        self.current = Some((partition.clone(), *next));
        Ok(())
    }

    #[inline]
    fn copy(&mut self, message: Message, batch: &mut Batch) -> Result<()> {
        let ((partition, next), offset) = (self.current.as_mut().expect("it has been turned to"), message.offset());
        if offset < *next {
            let cause = format!("{partition} has gone back from offset {next} to {offset}");
            return Err(Error::invalid(format!("{cause}, so it was truncated or made anew"))
                .remedy("set the group's offset for it to where consuming should go on"));
        }
        *next = offset + 1;
        message.read_headers(&mut self.headers);
        let (timestamp, key, value) = (message.timestamp(), message.key(), message.value());
        batch.push(Record { partition, offset, timestamp, key, value, headers: &self.headers });
        Ok(())
    }

    /// Returns the end of a partition, if that is the news.
    fn hear(
        &self,
        context: &Context,
        message: Message,
        code: RDKafkaErrorCode,
        text: &str,
    ) -> Result<Option<(Partition, i64)>> {
        use RDKafkaErrorCode::*;
        let partition = self.find(message).map(|(partition, _)| partition.clone());
        let place = partition.as_ref().map_or_else(|| "a partition".into(), Partition::to_string);
        match code {
            PartitionEOF => Ok(partition.map(|partition| (partition, message.offset()))),
            // After the first three librdkafka goes on past the records that it could not read.
            BadCompression
            | BadMessage
            | NotImplemented
            | InvalidMessage
            | MessageSizeTooLarge
            | AutoOffsetReset
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed => Err(topics::refusal(&format!("read {place}"), Some(code), text)),
            _ => {
                context.notice(format_args!("cannot read {place} for now: {text}"));
                Ok(None)
            }
        }
    }
}
